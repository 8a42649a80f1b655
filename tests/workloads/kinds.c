/* kinds
 *
 * Makes records of all twelve kinds. The device work is: the kernel "kinds" with grid (3, 5, 7),
 * block (32, 2, 1) and 256 bytes of dynamic shared memory, launched through the runtime under
 * external id 4242; a pinned 4096-byte copy to device 0; a 2048-byte peer copy to device 1; a
 * 1024-byte memset to 0x5a; and a graph of one host node. There is one module load, one event and
 * one wait of each of the four types. Prints nothing. */
#include "common.h"

static void do_nothing(__attribute__((unused)) void *data)
{
}

static void run_host_node(CUstream stream)
{
    CUgraph graph;
    CUgraphExec exec;
    CHECK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CHECK(cuLaunchHostFunc(stream, do_nothing, NULL));
    CHECK(cuStreamEndCapture(stream, &graph));
    CHECK(cuGraphInstantiateWithFlags(&exec, graph, 0));
    CHECK(cuGraphLaunch(exec, stream));
}

static void wait_in_every_way(CUstream stream)
{
    CUevent event;
    CHECK(cuEventCreate(&event, 0));
    CHECK(cuEventRecord(event, stream));
    CHECK(cuStreamWaitEvent(new_stream(), event, 0));
    CHECK(cuEventSynchronize(event));
    CHECK(cuStreamSynchronize(stream));
    CHECK(cuCtxSynchronize());
}

int main(void)
{
    CUdeviceptr local, remote;
    void *host;
    CUcontext there = use_device(1);
    CHECK(cuMemAlloc_v2(&remote, 4096));
    CUcontext here = use_device(0);
    CHECK(cuMemAlloc_v2(&local, 4096));
    CHECK(cuMemAllocHost_v2(&host, 4096));
    CUstream stream = new_stream();
    CUfunction kernel = function_in(load_module(), "kinds");

    simExternalId(4242);
    CHECK(cudaLaunchKernel(kernel, (dim3){3, 5, 7}, (dim3){32, 2, 1}, NULL, 256, stream));
    simExternalId(0);
    CHECK(cuMemcpyHtoDAsync_v2(local, host, 4096, stream));
    CHECK(cuMemcpyPeerAsync(remote, there, local, here, 2048, stream));
    CHECK(cuMemsetD8Async(local, 0x5a, 1024, stream));
    run_host_node(stream);
    wait_in_every_way(stream);
}
