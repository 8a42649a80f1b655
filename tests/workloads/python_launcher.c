/* A library for Python to call, which launches kernels on the simulated driver. */
#include "common.h"

#include <sched.h>

static CUcontext context;
static CUfunction kernel;
static CUstream stream;

void start(void)
{
    context = use_device(0);
    kernel = function_in(load_module(), "from_python");
    stream = new_stream();
}

/* The kernel's grid tells the launch from all others. */
void launch_numbered(unsigned number)
{
    CHECK(cuCtxSetCurrent(context));
    launch(kernel, number, 1, stream);
}

void launch_for_ever(void)
{
    /* It ends with an error once the process has shut its driver down. */
    CHECK(cuCtxSetCurrent(context));
    while (!cuLaunchKernel(kernel, 1, 2, 1, 1, 1, 1, 0, stream, NULL, NULL))
        sleep_for(20000);
}

void synchronise(void)
{
    CHECK(cuStreamSynchronize(stream));
}

/* The mean nanoseconds of a launch. One that was preempted is left out. */
static void *time_launches(void *mean)
{
    enum { CALLS = 660, PACE_NS = 20000, PREEMPTED_NS = 50000 };
    uint64_t total = 0, count = 0;
    CHECK(cuCtxSetCurrent(context));
    for (int call = 0; call < CALLS; call++) {
        uint64_t before = sim_now();
        launch(kernel, 1, 1, stream);
        uint64_t taken = sim_now() - before;
        total += taken < PREEMPTED_NS ? taken : 0;
        count += taken < PREEMPTED_NS;
        while (sim_now() < before + PACE_NS)
            continue;
    }
    *(double *)mean = (double)total / count;
    return NULL;
}

static pthread_barrier_t turn;
static double bare_ns;
enum { ROUNDS = 40 };

static void *take_turns(void *unused)
{
    for (int round = 0; round < ROUNDS; round++) {
        pthread_barrier_wait(&turn);
        time_launches(&bare_ns);
        pthread_barrier_wait(&turn);
    }
    return unused;
}

/* By how many nanoseconds the caller's launches outlast those of a thread that Python does not know.
 * The two take turns on one core, so that both meet the same machine. */
double added_ns(void)
{
    double sum = 0, own_ns;
    cpu_set_t one = {};
    CPU_SET(sched_getcpu(), &one);
    CHECK(sched_setaffinity(0, sizeof one, &one));
    pthread_barrier_init(&turn, NULL, 2);
    pthread_t bare = spawn(take_turns, NULL);
    for (int round = 0; round < ROUNDS; round++) {
        time_launches(&own_ns);
        pthread_barrier_wait(&turn);
        pthread_barrier_wait(&turn);
        sum += own_ns - bare_ns;
    }
    pthread_join(bare, NULL);
    return sum / ROUNDS;
}
