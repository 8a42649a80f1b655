/* The counters of the links between GPUs. With SIM_SYSFS, they also go to each card's gpu_metrics there. */
#include "kfd.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

/* In table version 1.5, in KiB. A link has the number of the GPU at its other end. */
enum { READ_OFFSET = 176, WRITE_OFFSET = 240 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic uint64_t link_bytes[GPU_COUNT][GPU_COUNT];

EXPORT uint64_t sim_link_bytes(unsigned from, unsigned to)
{
    return from < GPU_COUNT && to < GPU_COUNT ? link_bytes[from][to] : 0;
}

static void publish(const char *sysfs, unsigned card, off_t offset, uint64_t value)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/class/drm/card%u/device/gpu_metrics", sysfs, card);
    int file = open(path, O_WRONLY | O_CLOEXEC);
    if (file < 0 || pwrite(file, &value, sizeof value, offset) != sizeof value)
        BREACH("cannot write %s", path);
    close(file);
}

void link_count(unsigned from, unsigned to, uint64_t bytes)
{
    pthread_mutex_lock(&lock);
    uint64_t kibibytes = (link_bytes[from][to] += bytes) / 1024;
    const char *sysfs = getenv("SIM_SYSFS");
    if (sysfs) {
        publish(sysfs, from, WRITE_OFFSET + 8 * to, kibibytes);
        publish(sysfs, to, READ_OFFSET + 8 * from, kibibytes);
    }
    pthread_mutex_unlock(&lock);
}
