/* The driver's own count of its work, for SIM_COUNTS. It lies in a shared mapping of a file, so it
 * is up to date however the process ends, and goes on across an exec. */
#include "driver.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/mman.h>
#include <unistd.h>

struct counts {
    _Atomic uint64_t kernels, copies, memsets;
};

static char *folder;
static struct counts *counts;

/* Copied, because setproctitle overwrites the environment. */
__attribute__((constructor)) static void read_environment(void)
{
    const char *text = getenv("SIM_COUNTS");
    if (text && *text)
        folder = allocated(strdup(text));
}

static void map_file(void)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%d", folder, getpid());
    int file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0644);
    void *mapping = MAP_FAILED;
    if (file >= 0 && ftruncate(file, sizeof *counts) == 0)
        mapping = mmap(NULL, sizeof *counts, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (mapping == MAP_FAILED) {
        fprintf(stderr, "sim: cannot keep counts in %s: %m\n", path);
        abort();
    }
    close(file);
    counts = mapping;
}

static struct counts *mapped_counts(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, map_file);
    return counts;
}

void count_work(enum sim_kind kind)
{
    if (!folder)
        return;
    if (kind == SIM_KERNEL)
        mapped_counts()->kernels++;
    else if (kind == SIM_COPY || kind == SIM_PEER_COPY)
        mapped_counts()->copies++;
    else if (kind == SIM_MEMSET)
        mapped_counts()->memsets++;
}
