/* profiler STEP...
 *
 * A program with a CUPTI client of its own. It takes the steps in order, and each is described above
 * its function. Kernels have grid_x counting from 1, and the last line is how many it launched.
 * Built as libkineto.so, it is taken for PyTorch's profiler. */
#include "common.h"

#include <dlfcn.h>
#include <signal.h>
#include <sys/mman.h>

enum { BUFFER_BYTES = 4096, KERNEL_NS = 1000, CYCLES_PER_NS = 3, TOLERANCE_NS = 20 * MILLISECOND };

#define UNUSED __attribute__((unused))
/* Looks each function up once, as clients do. */
#define CUPTI(name)                    \
    ({                                 \
        static typeof(name) *function; \
        if (!function)                 \
            function = find(#name);    \
        function;                      \
    })

static CUfunction kernel, slow;
static CUstream stream;
static unsigned launches;

static typeof(cuptiSubscribe) *early_subscribe;
static CUpti_SubscriberHandle subscriber;
static bool has_own_clock;
static uint64_t enabled_at;
static atomic_bool is_flushing, tears_down;
static atomic_uint kernels, first_grid, mistimed, callbacks, unasked_buffers;
static atomic_int buffers_out;

static void *find(const char *name)
{
    void *cupti = dlopen(CUDA_VERSION >= 13000 ? "libcupti.so.13" : "libcupti.so.12", RTLD_NOW);
    CHECK(cupti == NULL);
    return dlsym(cupti, name);
}

/* The client's clock: the wall clock, or one that counts cycles. */
static uint64_t now(void)
{
    struct timespec wall;
    clock_gettime(CLOCK_REALTIME, &wall);
    return has_own_clock ? sim_now() * CYCLES_PER_NS : (uint64_t)wall.tv_sec * SECOND + wall.tv_nsec;
}

static void on_callback(UNUSED void *user, UNUSED CUpti_CallbackDomain domain,
                        UNUSED CUpti_CallbackId id, const void *data)
{
    const CUpti_CallbackData *call = data;
    if (call->callbackSite != CUPTI_API_EXIT)
        return;
    callbacks += !strcmp(call->functionName, "cuLaunchKernel");
    if (atomic_exchange(&tears_down, false)) {
        CHECK(CUPTI(cuptiUnsubscribe)(subscriber));
        CHECK(CUPTI(cuptiFinalize)());
    }
}

static void request(uint8_t **buffer, size_t *size, size_t *max_records)
{
    *buffer = malloc(*size = BUFFER_BYTES);
    *max_records = 0;
    buffers_out++;
}

static void count_kernel(const CUpti_ActivityKernel9 *record)
{
    uint64_t rate = has_own_clock ? CYCLES_PER_NS : 1;
    uint64_t nanoseconds = (record->end - record->start) / rate;
    bool is_in_period = record->start + TOLERANCE_NS * rate > enabled_at &&
                        record->end < now() + TOLERANCE_NS * rate;
    mistimed += !is_in_period || nanoseconds < KERNEL_NS * 0.95 || nanoseconds > KERNEL_NS * 1.05;
    if (!kernels++ || (unsigned)record->gridX < first_grid)
        first_grid = record->gridX;
}

static void complete(UNUSED CUcontext context, UNUSED uint32_t stream_id, uint8_t *buffer,
                     size_t size, size_t valid)
{
    CUpti_Activity *record = NULL;
    while (CUPTI(cuptiActivityGetNextRecord)(buffer, valid, &record) == CUPTI_SUCCESS)
        if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL)
            count_kernel((CUpti_ActivityKernel9 *)record);
    unasked_buffers += !is_flushing && valid < size / 2;
    buffers_out--;
    free(buffer);
}

/* Looks cuptiSubscribe up, which also loads libcupti. */
static void look_up(void)
{
    early_subscribe = find("cuptiSubscribe");
}

/* Leaves a debugger's breakpoint on a function that is never called. */
static void set_breakpoint(void)
{
    uint8_t *function = find("cuptiFinalize");
    uintptr_t page_bytes = getpagesize();
    void *page = (void *)((uintptr_t)function & -page_bytes);
    CHECK(mprotect(page, page_bytes, PROT_READ | PROT_WRITE | PROT_EXEC));
    *function = 0xcc;
}

/* Starts CUDA, which loads the hook. */
static void start(void)
{
    use_device(0);
    CUmodule module = load_module();
    kernel = function_in(module, "quick");
    slow = function_in(module, "slow");
    simSetDuration(slow, 100ull * SECOND);
    stream = new_stream();
}

/* Runs 10 kernels. */
static void run(void)
{
    for (int i = 0; i < 10; i++)
        launch(kernel, ++launches, 1, stream);
    CHECK(cuStreamSynchronize(stream));
}

/* Runs 100 kernels over a second, during which the hook would flush ten times. */
static void run_slowly(void)
{
    for (int i = 0; i < 10; i++) {
        run();
        sleep_for(100 * MILLISECOND);
    }
}

/* Launches a kernel that outlasts the program, on a stream of its own. */
static void hang(void)
{
    launch(slow, ++launches, 1, new_stream());
}

/* Runs a graph of one kernel, which counts as no launch. */
static void replay(void)
{
    static CUgraphExec executable;
    if (!executable) {
        CUgraph graph;
        CHECK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
        launch(kernel, 1, 1, stream);
        CHECK(cuStreamEndCapture(stream, &graph));
        CHECK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    }
    CHECK(cuGraphLaunch(executable, stream));
    CHECK(cuStreamSynchronize(stream));
}

/* Subscribes, and follows the driver's calls. */
static void subscribe(void)
{
    CHECK((early_subscribe ?: CUPTI(cuptiSubscribe))(&subscriber, on_callback, NULL));
    CHECK(CUPTI(cuptiEnableDomain)(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API));
}

/* Prints CUPTI's answer to a subscription. */
static void try_to_subscribe(void)
{
    printf("%d\n", CUPTI(cuptiSubscribe)(&subscriber, on_callback, NULL));
}

static void unsubscribe(void)
{
    CHECK(CUPTI(cuptiUnsubscribe)(subscriber));
}

/* Unsubscribes and finalises CUPTI from the exit of the next call. */
static void tear_down(void)
{
    tears_down = true;
    CHECK(cuStreamSynchronize(stream));
    CHECK(tears_down);
}

static void give_clock(void)
{
    has_own_clock = true;
    CHECK(CUPTI(cuptiActivityRegisterTimestampCallback)(now));
}

static void give_buffers(void)
{
    CHECK(CUPTI(cuptiActivityRegisterCallbacks)(request, complete));
}

static void enable(void)
{
    enabled_at = enabled_at ?: now();
    CHECK(CUPTI(cuptiActivityEnable)(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL));
}

static void disable(void)
{
    CHECK(CUPTI(cuptiActivityDisable)(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL));
}

static void flush_with(uint32_t flags)
{
    is_flushing = true;
    CHECK(CUPTI(cuptiActivityFlushAll)(flags));
    is_flushing = false;
}

static void flush(void)
{
    flush_with(0);
}

static void force_flush(void)
{
    flush_with(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
}

#if CUPTI_API_VERSION >= 130300
static void request_v2(uint8_t **buffer, size_t *size, size_t *max_records,
                       UNUSED CUpti_BufferCallbackRequestInfo *info)
{
    request(buffer, size, max_records);
}

static void complete_v2(uint8_t *buffer, size_t size, size_t valid,
                        UNUSED CUpti_BufferCallbackCompleteInfo *info)
{
    CUpti_Activity *record = NULL;
    while (CUPTI(cuptiActivityGetNextRecord_v2)(subscriber, buffer, valid, &record) == CUPTI_SUCCESS)
        count_kernel((CUpti_ActivityKernel9 *)record);
    unasked_buffers += !is_flushing && valid < size / 2;
    buffers_out--;
    free(buffer);
}

/* Subscribes and collects kernels through the interface of CUPTI 13.3. */
static void start_v2(void)
{
    enabled_at = now();
    CHECK(CUPTI(cuptiSubscribe_v2)(&subscriber, on_callback, NULL, NULL));
    CHECK(CUPTI(cuptiActivityRegisterCallbacks_v2)(subscriber, request_v2, complete_v2));
    CHECK(CUPTI(cuptiActivityEnable_v2)(subscriber, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, NULL));
}
#endif

/* Prints what the client has got since it last did. */
static void report(void)
{
    printf("{\"kernels\":%u,\"first\":%u,\"mistimed\":%u,\"callbacks\":%u,\"unasked\":%u,\"out\":%d}\n",
           kernels, first_grid, mistimed, callbacks, unasked_buffers, buffers_out);
    kernels = first_grid = mistimed = callbacks = unasked_buffers = 0;
    enabled_at = 0;
}

/* Waits for longer than the hook needs to come back. */
static void pause_long(void)
{
    sleep_for(1500 * MILLISECOND);
}

/* Waits until the hook traces again, and the monitor has heard of it. */
static void await_hook(void)
{
    bool (*is_tracing)(void) = find("simIsTracing");
    for (uint64_t deadline = sim_now() + 30ull * SECOND; !is_tracing(); sleep_for(MILLISECOND))
        CHECK(sim_now() > deadline);
    sleep_for(500 * MILLISECOND);
}

/* Waits until its input ends. */
static void await_input(void)
{
    while (getchar() != EOF)
        continue;
}

/* Releases the primary context, and dies before any exit handler can flush. */
static void release_and_die(void)
{
    CHECK(cuDevicePrimaryCtxRelease_v2(0));
    raise(SIGKILL);
}

static const struct {
    const char *name;
    void (*take)(void);
} steps[] = {
    {"look-up", look_up},
    {"breakpoint", set_breakpoint},
    {"start", start},
    {"run", run},
    {"run-slowly", run_slowly},
    {"hang", hang},
    {"replay", replay},
    {"subscribe", subscribe},
    {"try-to-subscribe", try_to_subscribe},
    {"unsubscribe", unsubscribe},
    {"tear-down", tear_down},
    {"clock", give_clock},
    {"buffers", give_buffers},
    {"enable", enable},
    {"disable", disable},
    {"flush", flush},
    {"force-flush", force_flush},
#if CUPTI_API_VERSION >= 130300
    {"start-v2", start_v2},
#endif
    {"report", report},
    {"pause", pause_long},
    {"await-hook", await_hook},
    {"await-input", await_input},
    {"release-and-die", release_and_die},
};

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        size_t step = 0;
        while (strcmp(argv[i], steps[step].name))
            if (++step == LENGTH(steps))
                usage("profiler STEP...");
        steps[step].take();
    }
    printf("%u\n", launches);
    return 0;
}
