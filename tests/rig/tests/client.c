/* A CUPTI client that tests the simulation, injected through CUDA_INJECTION64_PATH.
 *
 * It enables every kind, with user-defined records where the version has them unless
 * CLIENT_CLASSIC is set, and prints {"totals": ...} at exit. CLIENT_BREACH names a rule to break.
 */
#include "sim.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define HAS_V2 (CUPTI_API_VERSION >= 130300)
#define CHECK(call) check(call, #call)

enum { BUFFER_SIZE = 32768 };

static CUpti_SubscriberHandle subscriber;
static bool v2;
static const char *rule = "";
static uint64_t by_kind[CUPTI_ACTIVITY_KIND_COUNT];
static uint64_t kernel_ns, grid_x_sum, kernel_id_sum, name_bytes, unfinished, bytes_copied;
static _Atomic uint64_t launch_id_sum, captured_nodes;

static void check(int result, const char *call)
{
    if (result) {
        fprintf(stderr, "client: %s gave %d\n", call, result);
        _Exit(3);
    }
}

static bool breaking(const char *name)
{
    return !strcmp(rule, name);
}

static void count_kernel(uint64_t start, uint64_t end, uint32_t grid_x, uint32_t id,
                         const char *name)
{
    unfinished += !end;
    kernel_ns += end ? end - start : 0;
    grid_x_sum += grid_x;
    kernel_id_sum += id;
    name_bytes += name ? strlen(name) : 0;
}

static void on_callback(__attribute__((unused)) void *user, CUpti_CallbackDomain domain,
                        CUpti_CallbackId cbid, const void *data)
{
    const CUpti_CallbackData *call = data;
    if (domain == CUPTI_CB_DOMAIN_RESOURCE)
        /* A clone is reported as created too. */
        captured_nodes +=
            (cbid == CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED) - (cbid == CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED);
    else if (call->callbackSite == CUPTI_API_EXIT)
        launch_id_sum += call->correlationId;
}

static void request(uint8_t **buffer, size_t *size, size_t *max_records)
{
    static _Alignas(8) uint8_t only[1024];
    *buffer =
        breaking("outstanding") ? only : (uint8_t *)malloc(BUFFER_SIZE) + breaking("misaligned");
    *size = breaking("outstanding") ? sizeof only : BUFFER_SIZE;
    *max_records = 0;
}

static void complete(__attribute__((unused)) CUcontext context,
                     __attribute__((unused)) uint32_t stream, uint8_t *buffer,
                     __attribute__((unused)) size_t size, size_t valid)
{
    if (breaking("flush-in-callback"))
        cuptiActivityFlushAll(0);
    CUpti_Activity *record = NULL;
    while (cuptiActivityGetNextRecord(buffer, valid, &record) == CUPTI_SUCCESS) {
        by_kind[record->kind]++;
        CUpti_ActivityKernel9 *kernel = (void *)record;
        if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL)
            count_kernel(kernel->start, kernel->end, kernel->gridX, kernel->correlationId,
                         kernel->name);
        if (record->kind == CUPTI_ACTIVITY_KIND_MEMCPY)
            bytes_copied += ((CUpti_ActivityMemcpy5 *)record)->bytes;
    }
    free(buffer);
}

#if HAS_V2
#define KIND(name, prefix) {CUPTI_ACTIVITY_KIND_##name, prefix##_FIELD_MAX}
#else
#define KIND(name, prefix) {CUPTI_ACTIVITY_KIND_##name, 0}
#endif

static const struct {
    CUpti_ActivityKind kind;
    size_t fields;
} kinds[] = {
    KIND(CONCURRENT_KERNEL, KERNEL),
    KIND(MEMCPY, MEMCPY),
    KIND(MEMCPY2, MEMCPY2),
    KIND(MEMSET, MEMSET),
    KIND(DRIVER, API),
    KIND(RUNTIME, API),
    KIND(EXTERNAL_CORRELATION, EXTERNAL_CORRELATION),
    KIND(OVERHEAD, OVERHEAD),
    KIND(CUDA_EVENT, CUDA_EVENT),
    KIND(SYNCHRONIZATION, SYNCHRONIZATION),
    KIND(ENVIRONMENT, ENVIRONMENT),
#if CUPTI_API_VERSION >= 130100
    KIND(GRAPH_HOST_NODE, GRAPH_HOST_NODE),
#endif
};

static void start_classic(void)
{
    CHECK(cuptiSubscribe(&subscriber, on_callback, NULL));
    CHECK(cuptiActivityRegisterCallbacks(request, complete));
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++)
        if (kinds[i].kind != CUPTI_ACTIVITY_KIND_MEMCPY2)
            CHECK(cuptiActivityEnable(kinds[i].kind));
}

#if HAS_V2
static uint64_t field(const CUpti_ActivityRecordLayout *layout, const CUpti_Activity *record,
                      int id)
{
    uint64_t value = 0;
    for (size_t i = 0; i < layout->numFields; i++)
        if (layout->pEntries[i].fieldId == id)
            memcpy(&value, (const char *)record + layout->pEntries[i].offset,
                   layout->pEntries[i].size);
    return value;
}

static void request_v2(uint8_t **buffer, size_t *size, size_t *max_records,
                       __attribute__((unused)) CUpti_BufferCallbackRequestInfo *info)
{
    request(buffer, size, max_records);
}

static void complete_v2(uint8_t *buffer, __attribute__((unused)) size_t size, size_t valid,
                        CUpti_BufferCallbackCompleteInfo *info)
{
    if (breaking("flush-in-callback"))
        cuptiActivityFlushAll(0);
    CUpti_Activity *record = NULL;
    while (cuptiActivityGetNextRecord_v2(subscriber, buffer, valid, &record) == CUPTI_SUCCESS) {
        by_kind[record->kind]++;
#define GET(id) field(info->ppRecordLayouts[record->kind], record, id)
        if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL)
            count_kernel(GET(KERNEL_FIELD_START), GET(KERNEL_FIELD_END), GET(KERNEL_FIELD_GRID_X),
                         GET(KERNEL_FIELD_CORRELATION_ID), (const char *)GET(KERNEL_FIELD_NAME));
        if (record->kind == CUPTI_ACTIVITY_KIND_MEMCPY)
            bytes_copied += GET(MEMCPY_FIELD_BYTES);
    }
    free(buffer);
}

static void start_v2(void)
{
    CUpti_SubscriberParams params = {.structSize = CUpti_SubscriberParams_STRUCT_SIZE};
    CHECK(cuptiSubscribe_v2(&subscriber, on_callback, NULL, &params));
    CHECK(cuptiActivitySetAttribute_v2(subscriber, CUPTI_ACTIVITY_ATTR_USER_DEFINED_RECORDS,
                                       &(size_t){1}, &(uint8_t){1}));
    CHECK(cuptiActivityRegisterCallbacks_v2(subscriber, request_v2, complete_v2));

    int ids[64];
    for (int i = 0; i < 64; i++)
        ids[i] = i + breaking("kind-not-first");
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) {
        /* Every field that the header lists, except the overhead pointer, which is its kind's last.
         */
        size_t count = kinds[i].fields - (kinds[i].kind == CUPTI_ACTIVITY_KIND_OVERHEAD);
        CUpti_ActivityConfig config = {
            .structSize = CUpti_ActivityConfig_STRUCT_SIZE + breaking("struct-size"),
            .fieldSelection = {sizeof config.fieldSelection, count + breaking("new-field"), ids}};
        CHECK(cuptiActivityEnable_v2(subscriber, kinds[i].kind, &config));
    }
}
#endif

static void print_totals(void)
{
    CHECK(cuptiActivityFlushAll(0));
    uint64_t before_force = by_kind[CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL];
    CHECK(cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED));
    size_t dropped = 0;
#if HAS_V2
    if (v2)
        CHECK(cuptiActivityGetNumDroppedRecords_v2(subscriber, NULL, 0, &dropped));
#endif
    if (!v2)
        CHECK(cuptiActivityGetNumDroppedRecords(NULL, 0, &dropped));

    printf("{\"totals\":{");
    for (size_t kind = 0; kind < CUPTI_ACTIVITY_KIND_COUNT; kind++)
        printf("\"%zu\":%lu,", kind, by_kind[kind]);
#define PRINT(total) printf("\"" #total "\":%lu,", (uint64_t)total)
    PRINT(kernel_ns);
    PRINT(grid_x_sum);
    PRINT(kernel_id_sum);
    PRINT(launch_id_sum);
    PRINT(name_bytes);
    PRINT(unfinished);
    PRINT(bytes_copied);
    PRINT(captured_nodes);
    PRINT(before_force);
    printf("\"dropped\":%zu}}\n", dropped);
}

int InitializeInjection(void)
{
    rule = getenv("CLIENT_BREACH") ?: "";
    v2 = HAS_V2 && !getenv("CLIENT_CLASSIC");
    CHECK(cuDeviceGetCount(&(int){0}) != CUDA_ERROR_NOT_INITIALIZED);
#if HAS_V2
    if (v2)
        start_v2();
#endif
    if (!v2)
        start_classic();
    CHECK(cuptiSubscribe(&(CUpti_SubscriberHandle){0}, NULL, NULL) !=
          CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED);
    CHECK(cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API,
                              CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel));
    CHECK(cuptiEnableDomain(1, subscriber, CUPTI_CB_DOMAIN_RESOURCE));

    if (breaking("finalize"))
        cuptiFinalize();
    if (breaking("early-force"))
        cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    if (breaking("serial-kernels"))
        cuptiActivityEnable(CUPTI_ACTIVITY_KIND_KERNEL);
    if (breaking("late-setting"))
        cuptiSetThreadIdType(CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM);
    atexit(print_totals);
    return 1;
}
