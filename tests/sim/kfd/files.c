/* Diverts the driver's files. Everything else goes to libc, and nothing is set up until a device is
 * opened, because the library is also loaded into shells and into the monitor. */
#undef _FORTIFY_SOURCE /* It defines `open` inline. */
#include "kfd.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static const char TOPOLOGY[] = "/sys/devices/virtual/kfd/kfd/topology";
static const char RENDER_NODE[] = "/dev/dri/renderD";

/* Known by its inode, so that `dup` and `close` need no wrappers. */
struct device {
    int fd;
    struct stat identity;
};

static struct device kfd, render_node;
static _Atomic bool devices_exist;
uint64_t *doorbells;

static struct device make_device(const char *name, off_t bytes)
{
    struct device device = {.fd = memfd_create(name, MFD_CLOEXEC)};
    if (device.fd < 0 || ftruncate(device.fd, bytes) || fstat(device.fd, &device.identity))
        UNSUPPORTED("cannot create %s: %m", name);
    return device;
}

static void make_devices(void)
{
    kfd = make_device("sim-kfd", KFD_FILE_BYTES);
    render_node = make_device("sim-render-node", 0);
    doorbells = mmap64(NULL, DOORBELL_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, kfd.fd, 0);
    if (doorbells == MAP_FAILED)
        UNSUPPORTED("cannot map the doorbells: %m");
    devices_exist = true;
}

static int open_device(const struct device *device)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_devices);
    return fcntl(device->fd, F_DUPFD_CLOEXEC, 0);
}

static bool refers_to(int fd, const struct device *device)
{
    struct stat file;
    return devices_exist && fd >= 0 && !fstat(fd, &file) && file.st_dev == device->identity.st_dev &&
           file.st_ino == device->identity.st_ino;
}

int open_render_node(void)
{
    return open_device(&render_node);
}

static const char *divert(const char *path, char buffer[PATH_MAX])
{
    if (strncmp(path, TOPOLOGY, strlen(TOPOLOGY)))
        return path;
    const char *folder = getenv("SIM_KFD_TOPOLOGY");
    if (!folder)
        UNSUPPORTED("SIM_KFD_TOPOLOGY is not set");
    snprintf(buffer, PATH_MAX, "%s%s", folder, path + strlen(TOPOLOGY));
    return buffer;
}

EXPORT FILE *fopen(const char *path, const char *mode)
{
    char buffer[PATH_MAX];
    return fopen64(divert(path, buffer), mode);
}

EXPORT DIR *opendir(const char *path)
{
    char buffer[PATH_MAX];
    DIR *(*next)(const char *) = dlsym(RTLD_NEXT, "opendir");
    return next(divert(path, buffer));
}

EXPORT int open(const char *path, int flags, ...)
{
    if (!strcmp(path, "/dev/kfd"))
        return open_device(&kfd);
    if (!strncmp(path, RENDER_NODE, strlen(RENDER_NODE)))
        return open_render_node();

    va_list rest;
    va_start(rest, flags);
    mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    return open64(path, flags, mode);
}

EXPORT void *mmap(void *address, size_t bytes, int protection, int flags, int fd, off_t offset)
{
    if (!refers_to(fd, &render_node))
        return mmap64(address, bytes, protection, flags, fd, offset);
    /* The queue threads play the GPU, so its memory must be accessible whatever the host asked for. */
    int plain = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    return mmap64(address, bytes, PROT_READ | PROT_WRITE, (flags & MAP_FIXED) | plain, -1, 0);
}

EXPORT int ioctl(int fd, unsigned long request, ...)
{
    va_list rest;
    va_start(rest, request);
    void *argument = va_arg(rest, void *);
    va_end(rest);

    if (!refers_to(fd, &kfd))
        return syscall(SYS_ioctl, fd, request, argument);
    int error = driver_ioctl(request, argument);
    if (error)
        errno = error;
    return error ? -1 : 0;
}
