/* file_server FOLDER FILE
 *
 * Mounts a FUSE file system on FOLDER, in which every name is a read-only copy of FILE, and prints
 * "ready". While it is stopped, the file system is like one whose server is down: pages that have
 * been read stay, and all else waits. It ends after three minutes, even if it is stopped. */
#include <errno.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

static int device, file;
static char data[1 << 20];

static void require(bool holds, const char *what)
{
    if (!holds) {
        perror(what);
        exit(1);
    }
}

static void answer(const struct fuse_in_header *request, int error, void *body, size_t size)
{
    struct fuse_out_header header = {sizeof header + size, -error, request->unique};
    struct iovec parts[] = {{&header, sizeof header}, {body, size}};
    /* The asker may have been killed. */
    require(writev(device, parts, 2) > 0 || errno == ENOENT, "answer");
}

static struct fuse_attr attributes(uint64_t node)
{
    return (struct fuse_attr){
        .ino = node,
        .size = lseek(file, 0, SEEK_END),
        .mode = 0555 | (node == FUSE_ROOT_ID ? S_IFDIR : S_IFREG),
        .nlink = 1,
    };
}

static uint64_t node_of(const char *name)
{
    uint32_t hash = 0;
    while (*name)
        hash = 31 * hash + *name++;
    return FUSE_ROOT_ID + 1 + hash;
}

/* No attribute is valid for any time, so each `stat` and `open` asks again. */
static void serve(const struct fuse_in_header *request, const void *body)
{
    switch (request->opcode) {
    case FUSE_INIT: {
        struct fuse_init_out out = {.major = 7, .minor = 26, .max_write = 4096};
        return answer(request, 0, &out, sizeof out);
    }
    case FUSE_LOOKUP: {
        struct fuse_entry_out out = {.nodeid = node_of(body), .attr = attributes(node_of(body))};
        return answer(request, 0, &out, sizeof out);
    }
    case FUSE_GETATTR: {
        struct fuse_attr_out out = {.attr = attributes(request->nodeid)};
        return answer(request, 0, &out, sizeof out);
    }
    case FUSE_OPEN: {
        const struct fuse_open_in *in = body;
        struct fuse_open_out out = {.open_flags = in->flags & O_SYNC ? FOPEN_DIRECT_IO : FOPEN_KEEP_CACHE};
        return answer(request, 0, &out, sizeof out);
    }
    case FUSE_READ: {
        const struct fuse_read_in *in = body;
        ssize_t size = pread(file, data, in->size < sizeof data ? in->size : sizeof data, in->offset);
        require(size >= 0, "pread");
        return answer(request, 0, data, size);
    }
    /* After ENOSYS, the kernel would not ask again at each `close`. */
    case FUSE_FLUSH:
    case FUSE_RELEASE:
        return answer(request, 0, NULL, 0);
    case FUSE_FORGET:
    case FUSE_BATCH_FORGET:
    case FUSE_INTERRUPT:
        return;
    default:
        return answer(request, ENOSYS, NULL, 0);
    }
}

/* Whatever waits for the server, a failed test must not leave it waiting for ever. */
static void limit_lifetime(void)
{
    timer_t timer;
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
    struct itimerspec lifetime = {.it_value.tv_sec = 180};
    require(!timer_create(CLOCK_MONOTONIC, &event, &timer), "timer_create");
    require(!timer_settime(timer, 0, &lifetime, NULL), "timer_settime");
}

int main(int argc, char **argv)
{
    require(argc == 3, "usage: file_server FOLDER FILE");
    limit_lifetime();
    require((file = open(argv[2], O_RDONLY)) >= 0, argv[2]);
    require((device = open("/dev/fuse", O_RDWR)) >= 0, "/dev/fuse");
    char options[128];
    snprintf(options, sizeof options, "fd=%d,rootmode=40000,user_id=0,group_id=0,allow_other", device);
    require(!mount("file_server", argv[1], "fuse", MS_RDONLY, options), "mount");
    puts("ready");
    fflush(stdout);
    static union {
        struct fuse_in_header header;
        char bytes[1 << 16];
    } request;
    for (;;)
        if (read(device, &request, sizeof request) > 0)
            serve(&request.header, &request.header + 1);
        else
            require(errno == EINTR || errno == ENOENT, "read");
}
