/* Starts and stops tracing, and follows the driver's calls. */
#include "client.h"

#include <dlfcn.h>
#include <pthread.h>
#include <time.h>
#include <unistd.h>

/* The small buffers and the period are the hook's, so that costs and delays compare. */
enum { LARGE_BUFFER_BYTES = 120 << 10, LEAST_BUFFER_BYTES = 1024, RECORD_BYTES = 256, FLUSH_PERIOD_US = 100000 };

#define UNUSED __attribute__((unused))
#define TRY(name, ...)                                  \
    do {                                                \
        if (refused(#name, CUPTI(name)(__VA_ARGS__)))   \
            return false;                               \
    } while (0)

CUpti_SubscriberHandle subscriber;
bool dumping;
atomic_int buffers_held;

static size_t buffer_bytes = LARGE_BUFFER_BYTES;
static size_t records_per_buffer;
static unsigned flush_period_us = FLUSH_PERIOD_US;
static void *library;
/* A visitor keeps the clock that it finds, as most tools do. */
static bool is_visiting;
static pthread_mutex_t flushing = PTHREAD_MUTEX_INITIALIZER;
static __thread unsigned nodes_created;

void *cupti_symbol(const char *name)
{
    void *address = library ? dlsym(library, name) : NULL;
    if (!address) {
        fprintf(stderr, "client: cannot get %s from libcupti: %s\n", name, dlerror());
        _Exit(3);
    }
    return address;
}

uint64_t boot_time(void)
{
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return (uint64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static bool refused(const char *function, CUptiResult result)
{
    if (result)
        printf("{\"is\":\"refusal\",\"function\":\"%s\",\"code\":%d}\n", function, result);
    return result;
}

static void on_callback(UNUSED void *user, CUpti_CallbackDomain domain, UNUSED CUpti_CallbackId id,
                        const void *data)
{
    const CUpti_CallbackData *call = data;
    if (domain == CUPTI_CB_DOMAIN_RESOURCE)
        nodes_created++;
    else if (call->callbackSite == CUPTI_API_ENTER)
        nodes_created = 0;
    else if (dumping)
        printf("{\"is\":\"call\",\"name\":\"%s\",\"correlation\":%u,\"nodes_created\":%u}\n",
               call->functionName, call->correlationId, nodes_created);
}

static bool follow_calls(void)
{
    static const char *const prefixes[] = {"cuLaunch", "cuGraphLaunch", "cuMemcpy", "cuMemset"};
    for (uint32_t id = 1; id < CUPTI_DRIVER_TRACE_CBID_SIZE; id++) {
        const char *name = NULL;
        if (CUPTI(cuptiGetCallbackName)(CUPTI_CB_DOMAIN_DRIVER_API, id, &name) || !name)
            continue;
        for (size_t i = 0; i < sizeof prefixes / sizeof *prefixes; i++)
            if (!strncmp(name, prefixes[i], strlen(prefixes[i])))
                TRY(cuptiEnableCallback, 1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, id);
    }
    TRY(cuptiEnableCallback, 1, subscriber, CUPTI_CB_DOMAIN_RESOURCE,
        CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED);
    return true;
}

static void request(uint8_t **buffer, size_t *size, size_t *max_records)
{
    /* Zeroed, or padding would carry old heap contents into the fixtures. */
    *buffer = dumping ? calloc(1, buffer_bytes) : malloc(buffer_bytes);
    *size = buffer_bytes;
    *max_records = records_per_buffer;
    buffers_held++;
}

#if USER_DEFINED
#define SET(attribute, type, value)                                               \
    TRY(cuptiActivitySetAttribute_v2, subscriber, CUPTI_ACTIVITY_ATTR_##attribute, \
        &(size_t){sizeof(type)}, &(type){value})

static void request_v2(uint8_t **buffer, size_t *size, size_t *max_records,
                       UNUSED CUpti_BufferCallbackRequestInfo *info)
{
    request(buffer, size, max_records);
}

static bool start(int kind_count)
{
    CUpti_SubscriberParams params = {.structSize = CUpti_SubscriberParams_STRUCT_SIZE,
                                     .subscriberName = "gpu-check",
                                     .allowMultipleSubscribers = !!getenv("CHECK_MULTIPLE")};
    TRY(cuptiSubscribe_v2, &subscriber, on_callback, NULL, &params);
    SET(USER_DEFINED_RECORDS, uint8_t, 1);
    /* 13.3 gives its clock only to a sole subscriber. */
    if (!params.allowMultipleSubscribers && !is_visiting)
        SET(TIMESTAMP_CALLBACK, CUpti_TimestampCallbackFunc, boot_time);
    if (getenv("CHECK_SMALL_POOL"))
        SET(DEVICE_BUFFER_POOL_LIMIT, size_t, 8);
    TRY(cuptiActivityRegisterCallbacks_v2, subscriber, request_v2, complete);
    for (int i = 0; i < kind_count; i++) {
        static int ids[KINDS][MAX_FIELDS];
        size_t count = select_fields(i, getenv("CHECK_ALL_FIELDS"), ids[i]);
        CUpti_ActivityConfig config = {
            .structSize = CUpti_ActivityConfig_STRUCT_SIZE,
            .fieldSelection = {sizeof config.fieldSelection, count, ids[i]}};
        TRY(cuptiActivityEnable_v2, subscriber, kinds[i], &config);
    }
    return true;
}

static bool disable_kernels(void)
{
    TRY(cuptiActivityDisable_v2, subscriber, kinds[0], NULL);
    return true;
}

static bool count_dropped(size_t *dropped)
{
    TRY(cuptiActivityGetNumDroppedRecords_v2, subscriber, NULL, 0, dropped);
    return true;
}
#else
static bool start(int kind_count)
{
    if (!getenv("CHECK_TAKE_BUFFERS")) {
        TRY(cuptiSubscribe, &subscriber, on_callback, NULL);
        if (!is_visiting)
            TRY(cuptiActivityRegisterTimestampCallback, boot_time);
    }
    if (getenv("CHECK_SMALL_POOL"))
        TRY(cuptiActivitySetAttribute, CUPTI_ACTIVITY_ATTR_DEVICE_BUFFER_POOL_LIMIT,
            &(size_t){sizeof(size_t)}, &(size_t){8});
    TRY(cuptiActivityRegisterCallbacks, request, complete);
    for (int i = 0; i < kind_count; i++)
        TRY(cuptiActivityEnable, kinds[i]);
    return true;
}

static bool disable_kernels(void)
{
    TRY(cuptiActivityDisable, kinds[0]);
    return true;
}

static bool count_dropped(size_t *dropped)
{
    TRY(cuptiActivityGetNumDroppedRecords, NULL, 0, dropped);
    return true;
}
#endif

static void *flush_regularly(UNUSED void *argument)
{
    for (bool failed = false; !failed;) {
        usleep(flush_period_us);
        pthread_mutex_lock(&flushing);
        failed = refused("cuptiActivityFlushAll", CUPTI(cuptiActivityFlushAll)(0));
        pthread_mutex_unlock(&flushing);
    }
    return NULL;
}

static void flush_and_print(const char *moment, uint32_t flags)
{
    uint64_t start = boot_time();
    CUptiResult result = CUPTI(cuptiActivityFlushAll)(flags);
    print_flush(moment, result, boot_time() - start);
    refused("cuptiActivityFlushAll", result);
}

/* A plain flush, for a workload that looks this function up. */
void flush_now(const char *moment)
{
    pthread_mutex_lock(&flushing);
    flush_and_print(moment, 0);
    pthread_mutex_unlock(&flushing);
}

static void finish(void)
{
    /* Held for good, which keeps the other thread out of a library that is shutting down. */
    pthread_mutex_lock(&flushing);
    flush_and_print("forced", CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    size_t dropped = 0;
    count_dropped(&dropped);
    print_totals(dropped);
}

static void read_settings(void)
{
    dumping = getenv("CHECK_DUMP");
    const char *limit = getenv("CHECK_MAX_RECORDS");
    if (limit) {
        /* As the hook sizes them. Without a limit, it is the hook's largest. */
        records_per_buffer = atoi(limit);
        buffer_bytes = (records_per_buffer ?: 32) * RECORD_BYTES;
        if (buffer_bytes < LEAST_BUFFER_BYTES)
            buffer_bytes = LEAST_BUFFER_BYTES;
    }
    const char *period = getenv("CHECK_FLUSH_PERIOD_US");
    if (period)
        flush_period_us = atoi(period);
}

/* Traces the kernels of `work`, and leaves CUPTI as it found it. */
void visit(void (*work)(void))
{
    is_visiting = true;
    library = dlopen(getenv("CHECK_CUPTI") ?: "libcupti.so.13", RTLD_NOW);
    if (!start(1))
        return;
    work();
    if (disable_kernels())
        finish();
    refused("cuptiUnsubscribe", CUPTI(cuptiUnsubscribe)(subscriber));
}

int InitializeInjection(void)
{
    read_settings();
    library = dlopen(getenv("CHECK_CUPTI") ?: "libcupti.so.13", RTLD_NOW);
    if (!start(getenv("CHECK_KERNELS_ONLY") ? 1 : KINDS))
        return 1;
    if (getenv("CHECK_CALLBACKS") && !follow_calls())
        return 1;
    pthread_t thread;
    if (flush_period_us && pthread_create(&thread, NULL, flush_regularly, NULL))
        abort();
    if (atexit(finish))
        abort();
    return 1;
}
