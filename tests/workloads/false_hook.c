/* false_hook PROTOCOL scribble|flood|unsealed|honest|connections
 *
 * Speaks the hook's protocol on MONITOR_SOCKET, badly. Prints one number, described at each case. */
#include <fcntl.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { CONTROL_WORDS = 512, HEAD = 0, TAIL = 16, WORDS = 1 << 17, BYTES = 8 * (CONTROL_WORDS + WORDS) };
enum { LAST_TAG = 34, UNKNOWN_TAG = 999 };

static _Atomic uint64_t *ring;

static void require(bool holds, const char *what)
{
    if (!holds) {
        perror(what);
        exit(1);
    }
}

static int make_ring(bool sealed)
{
    int file = memfd_create("false-ring", MFD_ALLOW_SEALING);
    require(file >= 0 && !ftruncate(file, BYTES), "memfd");
    require(!sealed || !fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK), "seal");
    ring = mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    require(ring != MAP_FAILED, "mmap");
    return file;
}

static int connect_to_monitor(void)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    const char *path = getenv("MONITOR_SOCKET");
    require(path && strlen(path) < sizeof address.sun_path, "MONITOR_SOCKET");
    strcpy(address.sun_path, path);
    int link = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    require(!connect(link, (struct sockaddr *)&address, sizeof address), "connect");
    return link;
}

/* The monitor may have hung up already, which the answer shows. */
static int say_hello(uint32_t protocol, int file)
{
    _Alignas(struct cmsghdr) char space[CMSG_SPACE(sizeof file)] = {0};
    struct iovec body = {&protocol, sizeof protocol};
    struct msghdr message = {
        .msg_iov = &body, .msg_iovlen = 1, .msg_control = space, .msg_controllen = sizeof space};
    struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
    *rights = (struct cmsghdr){CMSG_LEN(sizeof file), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(rights), &file, sizeof file);
    int link = connect_to_monitor();
    sendmsg(link, &message, MSG_NOSIGNAL);
    return link;
}

static bool is_welcomed(int link)
{
    uint32_t answer;
    return read(link, &answer, sizeof answer) == sizeof answer;
}

/* Small numbers get past more of the decoder's checks than large ones. */
static uint64_t noise(void)
{
    uint64_t bits = (uint64_t)mrand48() << 32 ^ (uint32_t)mrand48();
    return bits >> lrand48() % 64;
}

/* Appends a well-framed record of noise, once there is room. */
static void push(uint64_t tag, uint64_t words)
{
    uint64_t head = ring[HEAD];
    while (head + 1 + words - ring[TAIL] > WORDS)
        usleep(1000);
    for (uint64_t i = 1; i <= words; i++)
        ring[CONTROL_WORDS + (head + i) % WORDS] = noise();
    ring[CONTROL_WORDS + head % WORDS] = 3ull << 62 | tag << 32 | 8 * words;
    ring[HEAD] = head + 1 + words;
}

/* Fills records of every type with noise, then the whole file. Returns the number of records. */
static unsigned scribble(void)
{
    unsigned records = 0;
    for (; records < 50000; records++)
        push(1 + lrand48() % LAST_TAG, lrand48() % 16);
    while (ring[TAIL] != ring[HEAD])
        usleep(1000);
    for (size_t i = 0; i < BYTES / 8; i++)
        ring[i] = noise() | 1ull << 60;
    return records;
}

/* Keeps the ring full of records of no known type. Returns their number. */
static unsigned flood(void)
{
    unsigned records = 0;
    for (; records < 2000000; records++)
        push(UNKNOWN_TAG, 0);
    return records;
}

/* Holds 1,000 connections, every other one silent. Returns how many were welcomed. */
static unsigned connections(uint32_t protocol, int file)
{
    int spoken[500];
    for (size_t i = 0; i < 500; i++) {
        connect_to_monitor();
        spoken[i] = say_hello(protocol, file);
    }
    unsigned welcomed = 0;
    for (size_t i = 0; i < 500; i++)
        welcomed += is_welcomed(spoken[i]);
    return welcomed;
}

int main(int argc, char **argv)
{
    require(argc == 3, "usage: false_hook PROTOCOL CASE");
    alarm(100);
    uint32_t protocol = atoi(argv[1]);
    const char *name = argv[2];
    int file = make_ring(strcmp(name, "unsealed"));
    /* The other cases print whether they were welcomed. */
    unsigned result = !strcmp(name, "connections") ? connections(protocol, file)
                                                   : is_welcomed(say_hello(protocol, file));
    if (result && !strcmp(name, "scribble"))
        result = scribble();
    if (result && !strcmp(name, "flood"))
        result = flood();
    printf("%u\n", result);
}
