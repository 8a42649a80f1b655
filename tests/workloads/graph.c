/* graph NODES REPLAYS [runtime]
 *
 * Captures NODES launches of the kernel "node", with grid_x = node index + 1, replays the graph
 * REPLAYS times and waits, all through the driver API or the runtime API. Prints nothing. */
#include "common.h"

static void through_driver(CUfunction kernel, CUstream stream, unsigned nodes, unsigned replays)
{
    CUgraph graph;
    CUgraphExec exec;
    CHECK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    for (unsigned i = 0; i < nodes; i++)
        launch(kernel, i + 1, 1, stream);
    CHECK(cuStreamEndCapture(stream, &graph));
    CHECK(cuGraphInstantiateWithFlags(&exec, graph, 0));
    for (unsigned i = 0; i < replays; i++)
        CHECK(cuGraphLaunch(exec, stream));
    CHECK(cuStreamSynchronize(stream));
}

static void through_runtime(CUfunction kernel, cudaStream_t stream, unsigned nodes,
                            unsigned replays)
{
    cudaGraph_t graph;
    cudaGraphExec_t exec;
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    for (unsigned i = 0; i < nodes; i++)
        CHECK(cudaLaunchKernel(kernel, (dim3){i + 1, 1, 1}, (dim3){128, 1, 1}, NULL, 0, stream));
    CHECK(cudaStreamEndCapture(stream, &graph));
    CHECK(cudaGraphInstantiate(&exec, graph, 0));
    for (unsigned i = 0; i < replays; i++)
        CHECK(cudaGraphLaunch(exec, stream));
    CHECK(cudaStreamSynchronize(stream));
}

int main(int argc, char **argv)
{
    bool runtime = argc == 4 && !strcmp(argv[3], "runtime");
    if (argc != 3 && !runtime)
        usage("graph NODES REPLAYS [runtime]");
    use_device(0);
    CUfunction kernel = function_in(load_module(), "node");
    (runtime ? through_runtime : through_driver)(kernel, new_stream(), number(argv[1]),
                                                 number(argv[2]));
}
