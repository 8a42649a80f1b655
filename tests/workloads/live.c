/* live busy block|poll MICROSECONDS     healthy: always a step of ten kernels queued ahead
 * live slows block|poll                 healthy: very short kernels, and then some of 0.6 s
 * live stuck block|poll|sleep|graph     150 steps, and then a kernel that does not end
 * live stuck collective                 the same, but it is the next step's all-reduce that does not end
 * live pause SECONDS [abort]            a kernel that takes so long, amid short ones
 * live cold                             healthy: it loads each of its kernels slowly at first use
 *
 * Each but the last two prints a line once it is in that state. The healthy ones go on until stdin closes. */
#include "common.h"

#include <poll.h>

enum { STEPS = 150, STEP_KERNELS = 10 };
static const uint64_t FOREVER = 3600ull * SECOND;

static CUmodule module;
static CUstream stream;

static void run(const char *name, uint64_t nanoseconds)
{
    CUfunction kernel = function_in(module, name);
    simSetDuration(kernel, nanoseconds);
    launch(kernel, 1, 1, stream);
}

static void say_ready(void)
{
    printf("%d\n", getpid());
    fflush(stdout);
}

static bool is_wanted(void)
{
    return !poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, 0);
}

static CUevent record_event(void)
{
    CUevent event;
    CHECK(cuEventCreate(&event, 0));
    CHECK(cuEventRecord(event, stream));
    return event;
}

static void wait_for(CUevent event, const char *how)
{
    if (!strcmp(how, "poll")) {
        while (cuEventQuery(event) == CUDA_ERROR_NOT_READY)
            sleep_for(5 * MILLISECOND);
    } else if (!strcmp(how, "sleep")) {
        sleep_for(FOREVER);
    } else {
        CHECK(cuEventSynchronize(event));
    }
}

static void stay_busy(const char *how, uint64_t nanoseconds, int kernels)
{
    CUevent before = record_event();
    say_ready();
    while (is_wanted()) {
        for (int i = 0; i < kernels; i++)
            run("gemm", nanoseconds);
        CUevent after = record_event();
        wait_for(before, how);
        before = after;
    }
}

static void step(uint64_t collective_nanoseconds)
{
    run("forward", 2 * MILLISECOND);
    run("backward", 3 * MILLISECOND);
    run("ncclDevKernel_AllReduce_Sum_f32_RING_LL", collective_nanoseconds);
}

static void steps(int count)
{
    for (int i = 0; i < count; i++) {
        step(MILLISECOND);
        CHECK(cuStreamSynchronize(stream));
    }
}

static void launch_graph_that_sticks(void)
{
    CUgraph graph;
    CUgraphExec exec;
    CHECK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    for (int i = 0; i < 3; i++)
        step(MILLISECOND);
    run("never_ends", FOREVER);
    step(MILLISECOND);
    CHECK(cuStreamEndCapture(stream, &graph));
    CHECK(cuGraphInstantiateWithFlags(&exec, graph, 0));
    CHECK(cuGraphLaunch(exec, stream));
}

static void get_stuck(const char *how)
{
    steps(STEPS);
    if (!strcmp(how, "graph")) {
        launch_graph_that_sticks();
        how = "poll";
    } else if (!strcmp(how, "collective")) {
        step(FOREVER);
    } else {
        run("never_ends", FOREVER);
        step(MILLISECOND);
    }
    say_ready();
    wait_for(record_event(), how);
}

static void start_cold(void)
{
    const char *names[] = {"embed", "attend", "project"};
    for (int pass = 0; pass < 20; pass++) {
        for (size_t i = 0; i < LENGTH(names); i++) {
            if (pass == 0) {
                simDictate(NULL, 0, sim_now() + 600 * MILLISECOND);
                load_module();
            }
            run(names[i], 5 * MILLISECOND);
        }
    }
}

int main(int argc, char **argv)
{
    const char *mode = argc > 1 ? argv[1] : "";
    use_device(0);
    module = load_module();
    stream = new_stream();
    if (!strcmp(mode, "busy") && argc == 4) {
        stay_busy(argv[2], number(argv[3]) * 1000, STEP_KERNELS);
    } else if (!strcmp(mode, "slows") && argc == 3) {
        for (int i = 0; i < 20000; i++)
            run("tiny", 1000);
        stay_busy(argv[2], 600 * MILLISECOND, 1);
    } else if (!strcmp(mode, "stuck") && argc == 3) {
        get_stuck(argv[2]);
    } else if (!strcmp(mode, "pause") && argc >= 3) {
        steps(20);
        run("takes_long", number(argv[2]) * SECOND);
        CHECK(cuStreamSynchronize(stream));
        if (argc == 4)
            abort();
        steps(20);
    } else if (!strcmp(mode, "cold")) {
        start_cold();
    } else {
        usage("live busy|slows|stuck|pause|cold ...");
    }
    CHECK(cuStreamSynchronize(stream));
}
