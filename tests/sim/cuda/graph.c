/* Graphs, built by stream capture. Their nodes run one after another. */
#include "driver.h"

struct CUgraph_st {
    struct operation *nodes;
    size_t count, capacity;
};

struct CUgraphExec_st {
    uint32_t id;
    size_t count;
    struct operation nodes[];
};

static _Atomic uint32_t instantiations;

static CUgraphNodeType node_type(enum sim_kind kind)
{
    switch (kind) {
    case SIM_KERNEL:
        return CU_GRAPH_NODE_TYPE_KERNEL;
    case SIM_MEMSET:
        return CU_GRAPH_NODE_TYPE_MEMSET;
    case SIM_HOST_NODE:
        return CU_GRAPH_NODE_TYPE_HOST;
    default:
        return CU_GRAPH_NODE_TYPE_MEMCPY;
    }
}

void add_node(CUgraph graph, const struct operation *operation)
{
    if (graph->count == graph->capacity) {
        graph->capacity = graph->capacity * 2 + 16;
        graph->nodes = allocated(realloc(graph->nodes, graph->capacity * sizeof *graph->nodes));
    }
    graph->nodes[graph->count++] = *operation;

    /* Nothing accepts a node handle, so it only has to be distinct within its graph. */
    CUpti_GraphData data = {.graph = graph,
                            .node = (CUgraphNode)(graph->count * 8),
                            .nodeType = node_type(operation->record.kind)};
    report_resource(CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED, NULL, &data);
}

static CUresult begin_capture(CUstream stream)
{
    if (stream == &stream->context->legacy_stream)
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (stream->capture)
        return CUDA_ERROR_ILLEGAL_STATE;
    stream->capture = NEW(struct CUgraph_st);
    report_resource(CUPTI_CBID_RESOURCE_GRAPH_CREATED, NULL,
                    &(CUpti_GraphData){.graph = stream->capture});
    return CUDA_SUCCESS;
}

static CUresult end_capture(CUstream stream, CUgraph *out)
{
    CUgraph graph = stream->capture;
    stream->capture = NULL;
    return graph ? ANSWER(out, graph) : CUDA_ERROR_ILLEGAL_STATE;
}

static CUresult instantiate(CUgraphExec *out, CUgraph graph)
{
    if (!out || !graph)
        return CUDA_ERROR_INVALID_VALUE;
    CUgraphExec exec = allocated(malloc(sizeof *exec + graph->count * sizeof *graph->nodes));
    /* Graphs and executable graphs share one series of ids; the odd ones stand for the sources. */
    exec->id = 2 * ++instantiations;
    exec->count = graph->count;
    for (size_t i = 0; i < graph->count; i++) {
        exec->nodes[i] = graph->nodes[i];
        exec->nodes[i].record.graph = exec->id;
        exec->nodes[i].record.node = i;
    }
    return ANSWER(out, exec);
}

static CUresult replay(CUgraphExec exec, CUstream stream)
{
    if (!exec)
        return CUDA_ERROR_INVALID_VALUE;
    for (size_t i = 0; i < exec->count; i++) {
        struct operation node = exec->nodes[i];
        submit(stream, &node);
    }
    return CUDA_SUCCESS;
}

static CUresult destroy_graph(CUgraph graph)
{
    if (!graph)
        return CUDA_ERROR_INVALID_VALUE;
    free(graph->nodes);
    free(graph);
    return CUDA_SUCCESS;
}

static CUresult destroy_exec(CUgraphExec exec)
{
    free(exec);
    return CUDA_SUCCESS;
}

TWINS(cuStreamBeginCapture_v2, _ptsz, (CUstream stream, CUstreamCaptureMode mode), (stream, mode),
      begin_capture(STREAM(stream)))
TWINS(cuStreamEndCapture, _ptsz, (CUstream stream, CUgraph *graph), (stream, graph),
      end_capture(STREAM(stream), graph))
TWINS(cuStreamIsCapturing, _ptsz, (CUstream stream, CUstreamCaptureStatus *state), (stream, state),
      ANSWER(state, STREAM(stream)->capture ? CU_STREAM_CAPTURE_STATUS_ACTIVE
                                            : CU_STREAM_CAPTURE_STATUS_NONE))
API(cuGraphInstantiateWithFlags, (CUgraphExec *exec, CUgraph graph, unsigned long long flags),
    (exec, graph, flags), instantiate(exec, graph))
TWINS(cuGraphUpload, _ptsz, (CUgraphExec exec, CUstream stream), (exec, stream), CUDA_SUCCESS)
TWINS(cuGraphLaunch, _ptsz, (CUgraphExec exec, CUstream stream), (exec, stream),
      replay(exec, STREAM(stream)))
API(cuGraphDestroy, (CUgraph graph), (graph), destroy_graph(graph))
API(cuGraphExecDestroy, (CUgraphExec exec), (exec), destroy_exec(exec))
