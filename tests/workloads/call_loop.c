/* call_loop LIBRARY N [PACE_NS]
 *
 * Times cuLaunchKernel in any libcuda, which without a GPU returns an error at once. Calls cuInit,
 * prints "ready", waits for a line or the end of stdin, makes N calls with grid_x from 1, and
 * prints {"calls", "ns_per_call"}. With PACE_NS, calls come in bursts of 64 at that mean interval,
 * and the pauses are left out of the time. Needs no NVIDIA header. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { BURST = 64, SECOND = 1000000000 };

typedef int launch_function(void *kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                            unsigned block_x, unsigned block_y, unsigned block_z,
                            unsigned shared_bytes, void *stream, void **arguments, void **extra);

static uint64_t now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * SECOND + time.tv_nsec;
}

/* Returns how long the pause took. */
static uint64_t pause_until(uint64_t due)
{
    uint64_t before = now();
    struct timespec until = {due / SECOND, due % SECOND};
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL);
    return now() - before;
}

int main(int argc, char **argv)
{
    if (argc < 3 || argc > 4) {
        fputs("usage: call_loop LIBRARY N [PACE_NS]\n", stderr);
        return 2;
    }
    uint64_t calls = strtoull(argv[2], NULL, 10), pace = argc > 3 ? strtoull(argv[3], NULL, 10) : 0;
    void *library = dlopen(argv[1], RTLD_NOW);
    int (*initialize)(unsigned) = library ? dlsym(library, "cuInit") : NULL;
    launch_function *launch = initialize ? dlsym(library, "cuLaunchKernel") : NULL;
    if (!launch) {
        fprintf(stderr, "%s\n", dlerror());
        return 1;
    }

    initialize(0);
    puts("ready");
    fflush(stdout);
    for (int c = 0; c != '\n' && c != EOF;)
        c = getchar();

    uint64_t start = now(), paused = 0;
    for (uint64_t i = 0; i < calls; i++) {
        if (pace && i % BURST == 0)
            paused += pause_until(start + i * pace);
        launch(NULL, i + 1, 1, 1, 128, 1, 1, 0, NULL, NULL, NULL);
    }
    double elapsed = now() - start - paused;
    printf("{\"calls\":%lu,\"ns_per_call\":%.1f}\n", calls, calls ? elapsed / calls : 0);
}
