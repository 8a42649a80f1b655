/* stress THREADS LAUNCHES [RATE]
 *
 * Each thread launches the kernel "stress" LAUNCHES times on its own stream, with grid (sequence
 * number from 1, thread index + 1, 1), then waits for the stream. RATE is launches per second and
 * thread; 0 means flat out. Prints one line per thread: {"thread", "tid", "stream_handle"}. */
#include "common.h"

static uint64_t launches, rate;
static CUcontext context;
static CUfunction kernel;

static void *run(void *argument)
{
    unsigned index = (uintptr_t)argument;
    CHECK(cuCtxSetCurrent(context));
    CUstream stream = new_stream();

    uint64_t start = sim_now();
    for (uint64_t i = 0; i < launches; i++) {
        /* Sleeping only when well ahead keeps the pacing itself cheap. */
        uint64_t due = rate ? start + i * SECOND / rate : 0;
        if (rate && due > sim_now() + MILLISECOND / 2)
            sim_sleep_until(due);
        launch(kernel, i + 1, index + 1, stream);
    }
    CHECK(cuStreamSynchronize(stream));
    printf("{\"thread\":%u,\"tid\":%d,\"stream_handle\":%lu}\n", index, gettid(),
           (uintptr_t)stream);
    return NULL;
}

int main(int argc, char **argv)
{
    if (argc < 3 || argc > 4 || !number(argv[1]))
        usage("stress THREADS LAUNCHES [RATE]");
    pthread_t threads[number(argv[1])];
    launches = number(argv[2]);
    rate = argc > 3 ? number(argv[3]) : 0;

    context = use_device(0);
    kernel = function_in(load_module(), "stress");
    for (size_t i = 0; i < LENGTH(threads); i++)
        threads[i] = spawn(run, (void *)i);
    for (size_t i = 0; i < LENGTH(threads); i++)
        pthread_join(threads[i], NULL);
}
