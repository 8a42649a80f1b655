/* orphaned_hello PROTOCOL
 *
 * Has a child hand MONITOR_SOCKET a ring, as a hook does, and end. It keeps the child's connection
 * open, gives the child's pid to another child of the same user, and prints "ready". Then it prints
 * whether the connection was welcomed. It must run in a pid namespace of its own. */
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

enum { RING_BYTES = 4096 + (1 << 20) };

static void require(bool holds, const char *what)
{
    if (!holds) {
        perror(what);
        exit(1);
    }
}

static void say_hello(int link, uint32_t protocol)
{
    int ring = memfd_create("ring", MFD_ALLOW_SEALING);
    require(!ftruncate(ring, RING_BYTES) && !fcntl(ring, F_ADD_SEALS, F_SEAL_SHRINK), "ring");
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", getenv("MONITOR_SOCKET"));
    require(!connect(link, (struct sockaddr *)&address, sizeof address), "connect");

    _Alignas(struct cmsghdr) char space[CMSG_SPACE(sizeof ring)] = {0};
    struct iovec body = {&protocol, sizeof protocol};
    struct msghdr message = {
        .msg_iov = &body, .msg_iovlen = 1, .msg_control = space, .msg_controllen = sizeof space};
    struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
    *rights = (struct cmsghdr){CMSG_LEN(sizeof ring), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(rights), &ring, sizeof ring);
    require(sendmsg(link, &message, 0) > 0, "sendmsg");
}

int main(int argc, char **argv)
{
    require(argc == 2, "usage: orphaned_hello PROTOCOL");
    int link = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    pid_t first = fork();
    if (!first) {
        say_hello(link, atoi(argv[1]));
        return 0;
    }
    int status;
    require(waitpid(first, &status, 0) == first && !status, "the first child");

    FILE *counter = fopen("/proc/sys/kernel/ns_last_pid", "w");
    require(counter && fprintf(counter, "%d", first - 1) > 0 && !fclose(counter), "ns_last_pid");
    pid_t second = fork();
    if (!second)
        return pause();
    require(second == first, "the pid was not reused");
    puts("ready");
    fflush(stdout);
    uint32_t answer;
    printf("%d\n", read(link, &answer, sizeof answer) > 0);
    kill(second, SIGKILL);
    wait(NULL);
}
