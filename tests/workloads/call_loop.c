/* call_loop LIBRARY N [PACE_NS]
 *
 * Times cuLaunchKernel in any libcuda; without a GPU, NVIDIA's returns an error at once. Calls cuInit,
 * prints "ready", waits for a line or the end of stdin, makes N calls with grid_x from 1, one every
 * PACE_NS, and prints {"calls", "ns_per_call"}. Needs no NVIDIA header. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

/* A call that takes longer than this lost its core, which says nothing of the call. */
enum { SECOND = 1000000000, PREEMPTED_NS = 200000 };

typedef int launch_function(void *kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                            unsigned block_x, unsigned block_y, unsigned block_z,
                            unsigned shared_bytes, void *stream, void **arguments, void **extra);

static uint64_t now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * SECOND + time.tv_nsec;
}

/* Returns a kernel of the simulated driver, or null where there is no device. */
static void *start(void *library)
{
    int (*initialize)(unsigned) = dlsym(library, "cuInit");
    int (*retain)(void **, int) = dlsym(library, "cuDevicePrimaryCtxRetain");
    int (*set_current)(void *) = dlsym(library, "cuCtxSetCurrent");
    int (*load)(void **, const void *) = dlsym(library, "cuModuleLoadData");
    int (*get_function)(void **, void *, const char *) = dlsym(library, "cuModuleGetFunction");
    void *context, *module, *kernel;
    int failed = initialize(0) || retain(&context, 0) || set_current(context) || load(&module, "") ||
                 get_function(&kernel, module, "call_loop");
    return failed ? NULL : kernel;
}

int main(int argc, char **argv)
{
    if (argc < 3 || argc > 4) {
        fputs("usage: call_loop LIBRARY N [PACE_NS]\n", stderr);
        return 2;
    }
    uint64_t calls = strtoull(argv[2], NULL, 10), pace = argc > 3 ? strtoull(argv[3], NULL, 10) : 0;
    void *library = dlopen(argv[1], RTLD_NOW);
    launch_function *launch = library ? dlsym(library, "cuLaunchKernel") : NULL;
    if (!launch) {
        fprintf(stderr, "%s\n", dlerror());
        return 1;
    }

    void *kernel = start(library);
    puts("ready");
    fflush(stdout);
    for (int c = 0; c != '\n' && c != EOF;)
        c = getchar();

    uint64_t total = 0, timed = 0, due = 0;
    for (uint64_t i = 0; i < calls; i++) {
        uint64_t before;
        do
            before = now();
        while (before < due);
        launch(kernel, i + 1, 1, 1, 128, 1, 1, 0, NULL, NULL, NULL);
        uint64_t taken = now() - before;
        if (taken < PREEMPTED_NS) {
            total += taken;
            timed++;
        }
        due = before + pace;
    }
    printf("{\"calls\":%lu,\"ns_per_call\":%.1f}\n", calls, timed ? (double)total / timed : 0);
}
