/* loop CASE
 *
 * A program that repeats its work and marks no step.
 *
 *   plain     20 steps of 100 ms, all queued ahead: a copy, two kernels, an all-reduce and an update
 *   extra     the same, with three more updates in each step
 *   endless   as plain, for an hour
 *   synced    as plain, but the host waits for each step
 *   slowhost  as synced, and the host first spends 40 ms in the range dataloader.next
 *   serve     replays a graph of 8 ms. Now and then a prompt takes 90 ms, the host pauses for 150 ms,
 *             or a load of code takes 300 ms.
 *   copies    each kernel of 2 ms is followed by a copy of 2 GiB
 *   retry     it recovers from a failed allocation, and later exits after another error
 *   random    its kernels come in no order */
#include "common.h"

#include <nvtx3/nvToolsExt.h>

static const char *name;
static CUmodule module;
static CUstream stream;

static bool is(const char *wanted)
{
    return !strcmp(name, wanted);
}

static void run(const char *kernel, uint64_t milliseconds)
{
    CUfunction function = function_in(module, kernel);
    simSetDuration(function, milliseconds * MILLISECOND);
    launch(function, 1, 1, stream);
}

static void upload(size_t bytes)
{
    static CUdeviceptr device;
    static void *host;
    if (!host) {
        CHECK(cuMemAlloc_v2(&device, bytes));
        CHECK(cuMemAllocHost_v2(&host, bytes));
    }
    CHECK(cuMemcpyHtoDAsync_v2(device, host, bytes, stream));
}

static void train(void)
{
    run("warm_up", 200);
    for (int step = 0; step < (is("endless") ? 36000 : 20); step++) {
        if (is("slowhost")) {
            nvtxRangePushA("dataloader.next");
            sleep_for(40 * MILLISECOND);
            nvtxRangePop();
        }
        upload(1 << 20);
        run("forward", 30);
        run("backward", 55);
        for (int update = 0; update < 3 * is("extra"); update++)
            run("adam", 5);
        run("ncclDevKernel_AllReduce_Sum_bf16_RING_LL", 10);
        run("adam", 5);
        if (is("synced") || is("slowhost") || (is("endless") && step % 10 == 9))
            CHECK(cuStreamSynchronize(stream));
    }
}

static void serve(void)
{
    CUgraph graph;
    CUgraphExec decode;
    CHECK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    for (int layer = 0; layer < 4; layer++) {
        run("paged_attention", 1);
        run("gemm_decode", 1);
    }
    CHECK(cuStreamEndCapture(stream, &graph));
    CHECK(cuGraphInstantiateWithFlags(&decode, graph, 0));
    for (int token = 1; token <= 300; token++) {
        if (token % 10 == 0)
            run("prefill", token % 70 == 0 ? 90 : 5);
        if (token % 40 == 15)
            sleep_for(150 * MILLISECOND);
        if (token % 100 == 33) {
            simDictate(NULL, 0, sim_now() + 300 * MILLISECOND);
            load_module();
        }
        CHECK(cuGraphLaunch(decode, stream));
        CHECK(cuStreamSynchronize(stream));
    }
}

static int retry(void)
{
    const size_t bytes = 50ull << 30;
    CUdeviceptr cached, fresh;
    CHECK(cuMemAlloc_v2(&cached, bytes));
    CHECK(cuMemAlloc_v2(&fresh, bytes) != CUDA_ERROR_OUT_OF_MEMORY);
    CHECK(cuMemFree_v2(cached));
    CHECK(cuMemAlloc_v2(&fresh, bytes));
    run("forward", 1);
    CHECK(cuStreamSynchronize(stream));
    return cuEventSynchronize(NULL) != CUDA_SUCCESS;
}

int main(int argc, char **argv)
{
    if (argc != 2)
        usage("loop CASE");
    name = argv[1];
    use_device(0);
    module = load_module();
    stream = new_stream();
    if (is("retry"))
        return retry();
    if (is("serve")) {
        serve();
    } else if (is("copies")) {
        for (int step = 0; step < 10; step++) {
            run("forward", 2);
            upload(2ull << 30);
        }
    } else if (is("random")) {
        for (int index = 0; index < 200; index++)
            run((char[]){'a' + lrand48() % 8, 0}, 2);
    } else {
        train();
    }
    CHECK(cuStreamSynchronize(stream));
}
