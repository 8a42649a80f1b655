/* The calls on streams, events and graphs that give the device no work. */
#include "runtime.h"

static CUresult get_priority(cudaStream_t stream, int *priority)
{
    *priority = simDriver.stream(stream, false)->priority;
    return CUDA_SUCCESS;
}

API(cudaStreamCreateWithPriority, v5050, (cudaStream_t *stream, unsigned flags, int priority),
    (stream, flags, priority), cuStreamCreateWithPriority(stream, flags, priority))
API(cudaStreamGetPriority, v5050, (cudaStream_t stream, int *priority), (stream, priority),
    get_priority(stream, priority))
API(cudaStreamQuery, v3020, (cudaStream_t stream), (stream), cuStreamQuery(stream))

API(cudaEventCreateWithFlags, v3020, (cudaEvent_t *event, unsigned flags), (event, flags),
    cuEventCreate(event, flags))
API(cudaEventRecordWithFlags, v11010, (cudaEvent_t event, cudaStream_t stream, unsigned flags),
    (event, stream, flags), cuEventRecord(event, stream))
API(cudaEventQuery, v3020, (cudaEvent_t event), (event), cuEventQuery(event))

/* Not traced: its callback id differs between releases. */
cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t from, cudaEvent_t to)
{
    CUresult status = start_runtime();
    return remember(status ? status : cuEventElapsedTime(milliseconds, from, to));
}

API(cudaStreamIsCapturing, v10000, (cudaStream_t stream, enum cudaStreamCaptureStatus *state),
    (stream, state), cuStreamIsCapturing(stream, (CUstreamCaptureStatus *)state))
API(cudaGraphGetNodes, v10000, (cudaGraph_t graph, cudaGraphNode_t *nodes, size_t *count),
    (graph, nodes, count), cuGraphGetNodes(graph, nodes, count))
API(cudaGraphInstantiateWithFlags, v11040,
    (cudaGraphExec_t *exec, cudaGraph_t graph, unsigned long long flags), (exec, graph, flags),
    cuGraphInstantiateWithFlags(exec, graph, flags))
API(cudaGraphDestroy, v10000, (cudaGraph_t graph), (graph), cuGraphDestroy(graph))
API(cudaGraphExecDestroy, v10000, (cudaGraphExec_t exec), (exec), cuGraphExecDestroy(exec))

/* The mode is kept but forbids nothing. */
cudaError_t cudaThreadExchangeStreamCaptureMode(enum cudaStreamCaptureMode *mode)
{
    static __thread enum cudaStreamCaptureMode current = cudaStreamCaptureModeGlobal;
    enum cudaStreamCaptureMode previous = current;
    current = *mode;
    *mode = previous;
    return cudaSuccess;
}

/* CUDA 12 gives the name other arguments. A simulated graph has no edges to report. */
#if CUDART_VERSION >= 13000
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, enum cudaStreamCaptureStatus *state,
                                     unsigned long long *id, cudaGraph_t *graph,
                                     const cudaGraphNode_t **dependencies,
                                     const cudaGraphEdgeData **edges, size_t *count)
{
    cudaError_t status = cudaStreamIsCapturing(stream, state);
    if (status || *state != cudaStreamCaptureStatusActive)
        return status;
    CUgraph capture = simDriver.stream(stream, false)->capture;
    if (id)
        *id = simGraphId(capture);
    if (graph)
        *graph = capture;
    if (dependencies)
        *dependencies = NULL;
    if (edges)
        *edges = NULL;
    if (count)
        *count = 0;
    return cudaSuccess;
}
#endif
