/* replay SCRIPT [--fast]
 *
 * Plays a script that the rig made from a Kineto trace: each recorded thread makes its calls, and
 * each call's device records are dictated to the simulated driver. Calls start and return at their
 * recorded times; with --fast nothing waits. Prints a count of skipped calls on stderr.
 *
 * A script has three kinds of line. Times are nanoseconds from the start of the trace.
 *
 *   call THREAD API START END STREAM
 *   record RECORD      belongs to the call above it
 *   unmatched RECORD
 *
 * RECORD is: kernel|copy|memset START END DEVICE STREAM GRID*3 BLOCK*3 BYTES COPY_KIND SOURCE_KIND
 * DESTINATION_KIND NAME_LENGTH:NAME */
#include "common.h"

#include <sys/prctl.h>

enum { ALLOCATION = 1 << 20, MAX_STREAMS = 4096, SPIN_TIME = 100000 };

struct call {
    unsigned thread;
    char api[128];
    uint64_t start, end;
    uint32_t stream_id;
    CUstream stream;
    size_t first_record, records;
};

struct list {
    void *items;
    size_t count;
};

static struct list calls, records, unmatched;
static unsigned thread_count;
static bool fast;
static uint64_t origin;
static _Atomic size_t skipped;

static CUcontext context;
static CUfunction kernel;
static CUgraphExec graph;
static CUevent event;
static void *device_memory, *host_memory;

static void *append(struct list *list, size_t size)
{
    /* The capacity is the next power of two. */
    if (!(list->count & (list->count - 1)))
        list->items = realloc(list->items, (list->count ? 2 * list->count : 1) * size);
    CHECK(list->items == NULL);
    return memset((char *)list->items + size * list->count++, 0, size);
}

static CUstream stream_with_id(uint32_t id)
{
    static struct {
        uint32_t id;
        CUstream handle;
    } streams[MAX_STREAMS];
    static size_t count;
    for (size_t i = 0; i < count; i++)
        if (streams[i].id == id)
            return streams[i].handle;
    CHECK(count == MAX_STREAMS);
    streams[count].id = id;
    streams[count].handle = new_stream();
    simSetStreamId(streams[count].handle, id);
    return streams[count++].handle;
}

static bool read_record(FILE *script, struct sim_record *r)
{
    char kind[16];
    size_t length;
    if (fscanf(script, "%15s %lu %lu %u %u %u %u %u %u %u %u %lu %u %u %u %zu:", kind, &r->start,
               &r->end, &r->device, &r->stream, &r->grid[0], &r->grid[1], &r->grid[2], &r->block[0],
               &r->block[1], &r->block[2], &r->bytes, &r->copy_kind, &r->source_kind,
               &r->destination_kind, &length) != 16)
        return false;
    if (!strcmp(kind, "copy"))
        r->kind = r->copy_kind == CUPTI_ACTIVITY_MEMCPY_KIND_PTOP ? SIM_PEER_COPY : SIM_COPY;
    else
        r->kind = strcmp(kind, "memset") ? SIM_KERNEL : SIM_MEMSET;
    r->timing = fast ? SIM_FINISHED : SIM_TIMELINE;
    r->context = r->device + 1;
    r->source_device = r->destination_device = r->device;

    char *name = calloc(length + 1, 1);
    r->name = name;
    return name && fread(name, 1, length, script) == length;
}

static bool read_call(FILE *script, struct call *call)
{
    call->first_record = records.count;
    if (fscanf(script, "%u %127s %lu %lu %u", &call->thread, call->api, &call->start, &call->end,
               &call->stream_id) != 5)
        return false;
    if (call->thread >= thread_count)
        thread_count = call->thread + 1;
    call->stream = call->stream_id ? stream_with_id(call->stream_id) : NULL;
    return true;
}

static bool read_script(FILE *script)
{
    struct call *call = NULL;
    char word[16];
    bool ok = true;
    while (ok && fscanf(script, "%15s", word) == 1) {
        if (!strcmp(word, "call")) {
            call = append(&calls, sizeof *call);
            ok = read_call(script, call);
        } else if (!strcmp(word, "record") && call) {
            struct sim_record *record = append(&records, sizeof *record);
            ok = read_record(script, record);
            if (strstr(call->api, "GraphLaunch")) {
                record->graph = 2;
                record->node = call->records;
            }
            call->records++;
        } else {
            ok = !strcmp(word, "unmatched") &&
                 read_record(script, append(&unmatched, sizeof(struct sim_record)));
        }
    }
    return ok;
}

static enum cudaMemcpyKind direction(const struct sim_record *r)
{
    switch (r->copy_kind) {
    case CUPTI_ACTIVITY_MEMCPY_KIND_HTOD:
        return cudaMemcpyHostToDevice;
    case CUPTI_ACTIVITY_MEMCPY_KIND_DTOH:
        return cudaMemcpyDeviceToHost;
    case CUPTI_ACTIVITY_MEMCPY_KIND_DTOD:
        return cudaMemcpyDeviceToDevice;
    default:
        return cudaMemcpyDefault;
    }
}

/* Makes the call with arguments that agree with its first record. False if it is not simulated. */
static bool perform(const struct call *call, const struct sim_record *own)
{
    static const struct sim_record nothing = {.grid = {1, 1, 1}, .block = {1, 1, 1}};
    /* A trace has neither sizes nor addresses, so a free takes the thread's last allocation. */
    static __thread void *allocation;
    const struct sim_record *r = call->records ? own : &nothing;
    dim3 grid = {r->grid[0], r->grid[1], r->grid[2]},
         block = {r->block[0], r->block[1], r->block[2]};
    enum cudaMemcpyKind kind = direction(r);
    void *to = kind == cudaMemcpyDeviceToHost ? host_memory : device_memory;
    void *from = kind == cudaMemcpyHostToDevice ? host_memory : device_memory;
    CUstream stream = call->stream;
    void *pinned;

#define PLAY(function, ...)                                            \
    if (!strcmp(call->api, #function)) {                               \
        simDictate(own, call->records, fast ? 0 : origin + call->end); \
        CHECK(function(__VA_ARGS__));                                  \
        if (strstr(#function, "Free"))                                 \
            allocation = NULL;                                         \
        return true;                                                   \
    }
#define SHAPE grid.x, grid.y, grid.z, block.x, block.y, block.z, 0, stream

    PLAY(cudaLaunchKernel, kernel, grid, block, NULL, 0, stream)
    PLAY(cudaLaunchKernel_ptsz, kernel, grid, block, NULL, 0, stream)
    PLAY(cudaLaunchCooperativeKernel, kernel, grid, block, NULL, 0, stream)
    PLAY(cudaLaunchKernelExC,
         &(cudaLaunchConfig_t){.gridDim = grid, .blockDim = block, .stream = stream}, kernel, NULL)
    PLAY(cudaGraphLaunch, graph, stream)
    PLAY(cudaMemcpy, to, from, r->bytes, kind)
    PLAY(cudaMemcpyAsync, to, from, r->bytes, kind, stream)
    PLAY(cudaMemcpy2DAsync, to, r->bytes, from, r->bytes, r->bytes, 1, kind, stream)
    PLAY(cudaMemcpyPeerAsync, to, 0, from, 0, r->bytes, stream)
    PLAY(cudaMemset, device_memory, 0, r->bytes)
    PLAY(cudaMemsetAsync, device_memory, 0, r->bytes, stream)
    PLAY(cudaEventRecord, event, stream)
    PLAY(cudaStreamWaitEvent, stream, event, 0)
    PLAY(cudaEventSynchronize, event)
    PLAY(cudaStreamSynchronize, stream)
    PLAY(cudaDeviceSynchronize)
    PLAY(cudaMalloc, &allocation, ALLOCATION)
    PLAY(cudaMallocAsync, &allocation, ALLOCATION, stream)
    PLAY(cudaMallocHost, &pinned, ALLOCATION)
    PLAY(cudaHostAlloc, &pinned, ALLOCATION, 0)
    PLAY(cudaFree, allocation)
    PLAY(cudaFreeAsync, allocation, stream)
    PLAY(cuLaunchKernel, kernel, SHAPE, NULL, NULL)
    PLAY(cuLaunchCooperativeKernel, kernel, SHAPE, NULL)
    PLAY(cuLaunchKernelEx, &(CUlaunchConfig){SHAPE, NULL, 0}, kernel, NULL, NULL)
    PLAY(cuGraphLaunch, graph, stream)
    PLAY(cuMemcpyAsync, (CUdeviceptr)to, (CUdeviceptr)from, r->bytes, stream)
    PLAY(cuMemsetD8Async, (CUdeviceptr)device_memory, 0, r->bytes, stream)
    PLAY(cuStreamSynchronize, stream)
    PLAY(cuCtxSynchronize)
    return false;
}

/* A sleep overshoots, and a late call would seem to follow its own kernel. */
static void wait_precisely(uint64_t time)
{
    sim_sleep_until(time - SPIN_TIME);
    while (sim_now() < time)
        continue;
}

static void *play_thread(void *index)
{
    CHECK(cuCtxSetCurrent(context));
    for (size_t i = 0; i < calls.count; i++) {
        const struct call *call = (struct call *)calls.items + i;
        if (call->thread != (uintptr_t)index)
            continue;
        const struct sim_record *own = (struct sim_record *)records.items + call->first_record;
        if (!fast)
            wait_precisely(origin + call->start);
        if (perform(call, own))
            continue;
        skipped++;
        for (size_t k = 0; k < call->records; k++)
            simEmitUnmatched(&own[k]);
    }
    return NULL;
}

/* Uses no call that a monitor would count, apart from one load and one allocation. */
static void make_stand_ins(void)
{
    static char pageable[64];
    host_memory = pageable;
    kernel = function_in(load_module(), "replay");
    CHECK(cuMemAlloc_v2((CUdeviceptr *)&device_memory, ALLOCATION));
    CHECK(cuEventCreate(&event, 0));

    CUgraph empty;
    CUstream stream = new_stream();
    CHECK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CHECK(cuStreamEndCapture(stream, &empty));
    CHECK(cuGraphInstantiateWithFlags(&graph, empty, 0));
}

/* Moves the records to the present and returns when the last of them ends. */
static uint64_t shift(struct list *list, uint64_t last_end)
{
    for (size_t i = 0; i < list->count; i++) {
        struct sim_record *record = (struct sim_record *)list->items + i;
        record->start += origin;
        record->end += origin;
        if (record->end > last_end)
            last_end = record->end;
    }
    return last_end;
}

int main(int argc, char **argv)
{
    fast = argc == 3 && !strcmp(argv[2], "--fast");
    if (argc != 2 && !fast)
        usage("replay SCRIPT [--fast]");
    FILE *script = fopen(argv[1], "r");
    if (!script) {
        perror(argv[1]);
        return 1;
    }
    context = use_device(0);
    if (!read_script(script)) {
        fprintf(stderr, "%s: not a replay script (at byte %ld)\n", argv[1], ftell(script));
        return 1;
    }
    make_stand_ins();

    prctl(PR_SET_TIMERSLACK, 1);
    origin = sim_now() + 50 * MILLISECOND;
    uint64_t last_end = shift(&unmatched, shift(&records, 0));
    for (size_t i = 0; i < unmatched.count; i++)
        simEmitUnmatched((struct sim_record *)unmatched.items + i);

    pthread_t threads[thread_count + 1];
    for (size_t i = 0; i < thread_count; i++)
        threads[i] = spawn(play_thread, (void *)i);
    for (size_t i = 0; i < thread_count; i++)
        pthread_join(threads[i], NULL);
    if (!fast)
        sim_sleep_until(last_end);
    fprintf(stderr, "replay: made %zu calls, skipped %zu that are not simulated\n",
            calls.count - skipped, skipped);
}
