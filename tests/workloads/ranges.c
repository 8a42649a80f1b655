/* ranges CASE
 *
 * Launches kernels within NVTX ranges. Each kernel is named after the range that it must be given,
 * or "none". With LEGACY defined, it calls libnvToolsExt instead of NVTX 3's own code. */
#include "common.h"

#ifdef LEGACY
#include <nvToolsExt.h>
#else
#include <nvtx3/nvToolsExt.h>
#include <nvtx3/nvToolsExtPayload.h>
#endif
#include <poll.h>
#include <sys/wait.h>

static CUcontext context;
static CUmodule module;
static CUstream stream;

static void start(void)
{
    context = use_device(0);
    module = load_module();
    stream = new_stream();
}

static void expect(const char *range)
{
    launch(function_in(module, range), 1, 1, stream);
}

static nvtxEventAttributes_t event(nvtxMessageType_t type, nvtxMessageValue_t message)
{
    return (nvtxEventAttributes_t){.version = NVTX_VERSION,
                                   .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
                                   .messageType = type,
                                   .message = message};
}

static void *other_thread(void *started)
{
    CHECK(cuCtxSetCurrent(context));
    expect("none");
    nvtxRangePushA("worker");
    expect("worker");
    nvtxRangePop();
    nvtxRangeEnd(*(nvtxRangeId_t *)started);
    return NULL;
}

/* Every way to open a range. The first is opened before the GPU is, and the last is never closed. */
static void spellings(void)
{
    nvtxRangePushA("before the GPU");
    start();
    expect("before the GPU");
    nvtxRangePushW(L"wide \u00e9");
    expect("wide \u00e9");
    nvtxEventAttributes_t ascii = event(NVTX_MESSAGE_TYPE_ASCII, (nvtxMessageValue_t){.ascii = "_Z1fv"});
    nvtxRangePushEx(&ascii);
    CUdeviceptr memory;
    CHECK(cuMemAlloc_v2(&memory, 64));
    CHECK(cuMemsetD8Async(memory, 0, 64, stream));
    nvtxRangePop();
    nvtxRangePop();

    nvtxDomainHandle_t domain = nvtxDomainCreateA("NCCL");
    nvtxStringHandle_t text = nvtxDomainRegisterStringA(domain, "allreduce");
    nvtxEventAttributes_t registered =
        event(NVTX_MESSAGE_TYPE_REGISTERED, (nvtxMessageValue_t){.registered = text});
    nvtxDomainRangePushEx(domain, &registered);
    nvtxRangePop();
    expect("NCCL:allreduce");
    nvtxDomainRangePop(nvtxDomainCreateW(L"NCCL"));
    nvtxRangePop();
    expect("none");

    nvtxRangeId_t started = nvtxRangeStartA("started");
    expect("started");
    CHECK(pthread_join(spawn(other_thread, &started), NULL));
    expect("none");
    nvtxRangePushA(NULL);
    nvtxRangePop();
    nvtxRangePushA("never closed");
    expect("never closed");
}

/* 300 nested ranges, with a launch in the 256th and in the last; then a range in a forked child. */
static void deep(void)
{
    start();
    for (int depth = 0; depth < 300; depth++) {
        nvtxRangePushA(depth == 0 ? "outermost" : depth == 255 ? "last kept" : "nested");
        if (depth == 255 || depth == 299)
            expect(depth == 255 ? "last kept" : "none");
    }
    for (int depth = 1; depth < 300; depth++)
        nvtxRangePop();
    expect("outermost");
    nvtxRangePop();
    if (!fork()) {
        nvtxRangePushA("child");
        nvtxRangePop();
        _exit(0);
    }
    int status;
    CHECK(wait(&status) < 0 || status);
}

#ifndef LEGACY
/* As NCCL does when it makes a communicator; then a range for each of many open requests. */
static void server(void)
{
    start();
    nvtxDomainHandle_t domain = nvtxDomainCreateA("NCCL");
    nvtxEventAttributes_t init = event(NVTX_MESSAGE_TYPE_ASCII, (nvtxMessageValue_t){.ascii = "init"});
    nvtxPayloadData_t payload = {1 << 24, sizeof domain, &domain};
    nvtxDomainRangePushEx(domain, &init);
    nvtxRangePushPayload(domain, &payload, 1);
    nvtxDomainRangePop(domain);
    expect("NCCL:init");
    nvtxRangePopPayload(domain, &payload, 1);
    nvtxRangeEndPayload(domain, nvtxRangeStartPayload(domain, &payload, 1), &payload, 1);
    expect("none");
    for (int request = 0; request < 300; request++)
        nvtxRangeStartA(request < 299 ? "earlier" : "latest");
    expect("latest");
    nvtxRangePushA("step");
    expect("step");
}
#endif

static CUgraphExec capture(void)
{
    CUgraph graph;
    CUgraphExec first, second;
    CHECK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    nvtxRangePushA("attention");
    expect("attention");
    nvtxRangePushA("softmax");
    expect("softmax");
    nvtxRangePop();
    nvtxRangePop();
    expect("replay");
    CHECK(cuStreamEndCapture(stream, &graph));
    nvtxRangePushA("instantiate");
    CHECK(cuGraphInstantiateWithFlags(&first, graph, 0));
    CHECK(cuGraphInstantiateWithFlags(&second, graph, 0));
    nvtxRangePop();
    CHECK(cuGraphDestroy(graph));
    return second;
}

/* Replays a graph, and launches one kernel, every 10 ms until stdin is closed. Prints how often. */
static void replays(void)
{
    start();
    CUgraphExec exec = capture();
    unsigned count = 0;
    nvtxRangePushA("replay");
    do {
        CHECK(cuGraphLaunch(exec, stream));
        expect("replay");
    } while (++count < 3 || !poll(&(struct pollfd){.events = POLLIN}, 1, 10));
    nvtxRangePop();
    CHECK(cuGraphExecDestroy(exec));
    printf("%u\n", count);
}

int main(int argc, char **argv)
{
    const char *name = argc == 2 ? argv[1] : "";
    if (!strcmp(name, "spellings"))
        spellings();
    else if (!strcmp(name, "deep"))
        deep();
    else if (!strcmp(name, "replays"))
        replays();
#ifndef LEGACY
    else if (!strcmp(name, "server"))
        server();
#endif
    else
        usage("ranges spellings|deep|replays|server");
    CHECK(cuStreamSynchronize(stream));
}
