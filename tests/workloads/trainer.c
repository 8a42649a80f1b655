/* trainer [FAULT]
 *
 * 40 steps of one rank of a training job: a copy, two kernels and an all-reduce. All is queued ahead,
 * so the device is never idle, however busy the host. FAULT plants one of these:
 *
 *   slow-rank   rank 2 computes half as long again, and the others wait for it in the all-reduce
 *   pageable    the batches come from pageable memory
 *   sync-stall  half-way, it waits 400 ms for another device
 *   outlier     one run of backward takes 2 s
 *   settling    no fault: it loads weights from pageable memory, and its large pool grows a little
 *   leak        each step allocates 1 MiB
 *   error       it frees a bad address
 *   changed     forward is 20% slower, backward runs twice, and fused_adam replaces adam
 *   gaps        nothing but a gap of 200 ms for each cause, before a kernel named after it */
#include "common.h"

enum { STEPS = 40, BATCH = 20 << 20, GAP = 200 * MILLISECOND };

static const char *fault;
static CUmodule module;
static CUstream stream;

static bool has(const char *name)
{
    return !strcmp(fault, name);
}

static void run(const char *name, uint64_t microseconds, CUstream on)
{
    CUfunction kernel = function_in(module, name);
    simSetDuration(kernel, microseconds * 1000);
    launch(kernel, 1, 1, on);
}

static void wait_for_other_device(uint64_t nanoseconds)
{
    CHECK(cuStreamSynchronize(stream));
    use_device(1);
    CUstream other = new_stream();
    run("elsewhere", nanoseconds / 1000, other);
    CHECK(cuStreamSynchronize(other));
    use_device(0);
}

static void train(CUdeviceptr weights, unsigned rank)
{
    void *batch = calloc(1, BATCH);
    if (!has("pageable"))
        CHECK(cuMemAllocHost_v2(&batch, BATCH));
    uint64_t late = has("slow-rank") ? 7000 : 0;
    if (has("settling")) {
        CHECK(cuMemAlloc_v2(&(CUdeviceptr){0}, 15ull << 30));
        for (int shard = 0; shard < 20; shard++)
            CHECK(cuMemcpyHtoDAsync_v2(weights, calloc(1, BATCH), BATCH, stream));
    }
    run("warm_up", 300000, stream);
    for (int step = 0; step < STEPS; step++) {
        CHECK(cuMemcpyHtoDAsync_v2(weights, batch, BATCH, stream));
        run("_Z7forwardILi4EEvPf", has("changed") ? 6000 : 5000, stream);
        for (int pass = 0; pass <= has("changed"); pass++)
            run("backward", has("outlier") && step == 9 ? 2000000 : 8000 + (rank == 2 ? late : 0), stream);
        run("ncclDevKernel_AllReduce_Sum_f32_RING_LL", 1000 + (rank == 2 ? 0 : late), stream);
        run(has("changed") ? "fused_adam" : "adam", 500, stream);
        if (has("sync-stall") && step == STEPS / 2)
            wait_for_other_device(2 * GAP);
        if (has("leak") || has("settling")) {
            CHECK(cuMemAlloc_v2(&(CUdeviceptr){0}, 1 << 20));
            sleep_for(10 * MILLISECOND);
        }
    }
    if (has("error"))
        CHECK(cuMemFree_v2(8) != CUDA_ERROR_INVALID_VALUE);
}

static void slow_down_next_call(void)
{
    simDictate(NULL, 0, sim_now() + GAP);
}

static void gaps(CUdeviceptr weights)
{
    run("first", 10, stream);
    sleep_for(GAP);
    run("nothing_submitted", 10, stream);
    wait_for_other_device(GAP);
    run("blocked_in_sync", 10, stream);
    slow_down_next_call();
    CHECK(cuMemcpyHtoDAsync_v2(weights, &weights, 8, stream));
    run("copy", 10, stream);
    slow_down_next_call();
    CHECK(cuMemAlloc_v2(&weights, 8));
    run("allocation", 10, stream);
    slow_down_next_call();
    load_module();
    run("module_load", 10, stream);
    uint64_t start = sim_now() + GAP;
    struct sim_record late = {.timing = SIM_FINISHED, .start = start, .end = start + 1000, .name = "unknown"};
    CUfunction kernel = function_in(module, "unknown");
    simDictate(&late, 1, 0);
    launch(kernel, 1, 1, stream);
}

int main(int argc, char **argv)
{
    fault = argc > 1 ? argv[1] : "";
    use_device(0);
    module = load_module();
    stream = new_stream();
    CUdeviceptr weights;
    CHECK(cuMemAlloc_v2(&weights, BATCH));
    if (has("gaps"))
        gaps(weights);
    else
        train(weights, getenv("RANK") ? number(getenv("RANK")) : 0);
    CHECK(cuStreamSynchronize(stream));
}
