/* Reads buffers as NVIDIA's headers say, to count their records or print them beside the bytes. */
#include "client.h"

#include <pthread.h>

enum column {
    START, END, CORRELATION, DEVICE, STREAM, GRAPH, GRAPH_NODE,
    GRID_X, GRID_Y, GRID_Z, BLOCK_X, BLOCK_Y, BLOCK_Z, NAME,
    BYTES, COPY_KIND, COLUMNS
};

static const char *const column_names[COLUMNS] = {
    "start", "end", "correlation", "device", "stream", "graph", "graph_node",
    "grid_x", "grid_y", "grid_z", "block_x", "block_y", "block_z", "name_pointer",
    "bytes", "copy_kind"};

const CUpti_ActivityKind kinds[KINDS] = {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
                                         CUPTI_ACTIVITY_KIND_MEMCPY, CUPTI_ACTIVITY_KIND_MEMSET};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint64_t counts[KINDS], untimed, first_untimed, delays, delay_sum, delay_max, most_records;

#if USER_DEFINED
typedef CUpti_BufferCallbackCompleteInfo Info;

#define ID(kind, column) [column] = kind##_FIELD_##column
#define SHARED(kind)                                                          \
    [START] = kind##_FIELD_START, [END] = kind##_FIELD_END,                   \
    [CORRELATION] = kind##_FIELD_CORRELATION_ID, [DEVICE] = kind##_FIELD_DEVICE_ID, \
    [STREAM] = kind##_FIELD_STREAM_ID, [GRAPH] = kind##_FIELD_GRAPH_ID,       \
    [GRAPH_NODE] = kind##_FIELD_GRAPH_NODE_ID

/* 0 where the kind lacks the column. */
static const int field_ids[KINDS][COLUMNS] = {
    {SHARED(KERNEL), ID(KERNEL, GRID_X), ID(KERNEL, GRID_Y), ID(KERNEL, GRID_Z),
     ID(KERNEL, BLOCK_X), ID(KERNEL, BLOCK_Y), ID(KERNEL, BLOCK_Z), ID(KERNEL, NAME)},
    {SHARED(MEMCPY), ID(MEMCPY, BYTES), ID(MEMCPY, COPY_KIND)},
    {SHARED(MEMSET), ID(MEMSET, BYTES)},
};

size_t select_fields(int kind_index, bool all, int ids[MAX_FIELDS])
{
    static const int limits[KINDS] = {KERNEL_FIELD_MAX, MEMCPY_FIELD_MAX, MEMSET_FIELD_MAX};
    size_t count = 0;
    for (int id = 0; id < limits[kind_index]; id++) {
        bool wanted = all || !id;
        for (int column = 0; column < COLUMNS; column++)
            wanted |= field_ids[kind_index][column] == id;
        if (wanted)
            ids[count++] = id;
    }
    return count;
}

static void read_record(const Info *info, int kind_index, const void *record, uint64_t *values)
{
    size_t kind = kinds[kind_index];
    const CUpti_ActivityRecordLayout *layout =
        kind < info->numRecordLayouts ? info->ppRecordLayouts[kind] : NULL;
    for (size_t i = 0; layout && i < layout->numFields; i++) {
        const CUpti_ActivityFieldLayoutEntry *entry = &layout->pEntries[i];
        for (int column = 0; entry->fieldId && column < COLUMNS; column++)
            if (field_ids[kind_index][column] == entry->fieldId && entry->size <= sizeof *values)
                memcpy(&values[column], (const char *)record + entry->offset, entry->size);
    }
}

static void print_layouts(const Info *info)
{
    const char *comma = "";
    for (size_t kind = 0; kind < info->numRecordLayouts; kind++) {
        const CUpti_ActivityRecordLayout *layout = info->ppRecordLayouts[kind];
        if (!layout)
            continue;
        printf("%s\"%zu\":{\"record_size\":%zu,\"fields\":[", comma, kind, layout->recordSize);
        for (size_t i = 0; i < layout->numFields; i++)
            printf("%s{\"id\":%d,\"offset\":%zu,\"size\":%zu}", i ? "," : "",
                   layout->pEntries[i].fieldId, layout->pEntries[i].offset,
                   layout->pEntries[i].size);
        printf("]}");
        comma = ",";
    }
}

#define NEXT_FUNCTION cuptiActivityGetNextRecord_v2
#define NEXT_ARGUMENTS(...) (subscriber, __VA_ARGS__)
#else
typedef void Info;

#define READ_SHARED(from)                                                              \
    values[START] = from->start, values[END] = from->end,                              \
    values[CORRELATION] = from->correlationId, values[DEVICE] = from->deviceId,        \
    values[STREAM] = from->streamId, values[GRAPH] = from->graphId,                    \
    values[GRAPH_NODE] = from->graphNodeId

static void read_record(__attribute__((unused)) const Info *info, int kind_index,
                        const void *record, uint64_t *values)
{
    const CUpti_ActivityKernel10 *kernel = record;
    const CUpti_ActivityMemcpy6 *copy = record;
    const CUpti_ActivityMemset4 *set = record;
    if (kinds[kind_index] == CUPTI_ACTIVITY_KIND_MEMCPY) {
        READ_SHARED(copy);
        values[BYTES] = copy->bytes, values[COPY_KIND] = copy->copyKind;
    } else if (kinds[kind_index] == CUPTI_ACTIVITY_KIND_MEMSET) {
        READ_SHARED(set);
        values[BYTES] = set->bytes;
    } else {
        READ_SHARED(kernel);
        values[GRID_X] = kernel->gridX, values[BLOCK_X] = kernel->blockX;
        values[GRID_Y] = kernel->gridY, values[BLOCK_Y] = kernel->blockY;
        values[GRID_Z] = kernel->gridZ, values[BLOCK_Z] = kernel->blockZ;
        values[NAME] = (uintptr_t)kernel->name;
    }
}

static void print_layouts(__attribute__((unused)) const Info *info) {}

#define NEXT_FUNCTION cuptiActivityGetNextRecord
#define NEXT_ARGUMENTS(...) (__VA_ARGS__)
#endif

/* Expands the function's name before CUPTI() quotes it. */
#define LOOK_UP(name) CUPTI(name)

static void count(int kind_index, const uint64_t *values, uint64_t now)
{
    counts[kind_index]++;
    if (!values[START] || values[END] < values[START]) {
        if (!untimed++)
            first_untimed = counts[0] + counts[1] + counts[2];
    } else if (now >= values[END]) {
        uint64_t delay = now - values[END];
        delays++;
        delay_sum += delay;
        delay_max = delay > delay_max ? delay : delay_max;
    }
}

static void print_record(size_t offset, CUpti_ActivityKind kind, const uint64_t *values)
{
    printf("%s{\"offset\":%zu,\"kind\":%d", offset ? "," : "", offset, kind);
    for (int column = 0; column < COLUMNS; column++)
        printf(",\"%s\":%lu", column_names[column], values[column]);
    /* The workload's symbols need no escaping. */
    if (values[NAME])
        printf(",\"name\":\"%s\"", (const char *)values[NAME]);
    printf("}");
}

static void walk(uint8_t *buffer, size_t valid, const Info *info)
{
    __auto_type next = LOOK_UP(NEXT_FUNCTION);
    uint64_t now = boot_time();
    CUpti_Activity *record = NULL;
    uint64_t records = 0;
    while (next NEXT_ARGUMENTS(buffer, valid, &record) == CUPTI_SUCCESS) {
        if (++records > most_records)
            most_records = records;
        uint64_t values[COLUMNS] = {0};
        for (int i = 0; i < KINDS; i++)
            if (kinds[i] == record->kind) {
                read_record(info, i, record, values);
                count(i, values, now);
            }
        if (dumping)
            print_record((uint8_t *)record - buffer, record->kind, values);
    }
}

static void take(uint8_t *buffer, size_t valid, const Info *info)
{
    pthread_mutex_lock(&lock);
    if (valid && dumping) {
        flockfile(stdout);
        printf("{\"is\":\"buffer\",\"hex\":\"");
        for (size_t i = 0; i < valid; i++)
            printf("%02x", buffer[i]);
        printf("\",\"layouts\":{");
        print_layouts(info);
        printf("},\"records\":[");
        walk(buffer, valid, info);
        printf("]}\n");
        funlockfile(stdout);
    } else if (valid) {
        walk(buffer, valid, info);
    }
    pthread_mutex_unlock(&lock);
    buffers_held--;
    free(buffer);
}

#if USER_DEFINED
void complete(uint8_t *buffer, __attribute__((unused)) size_t size, size_t valid, Info *info)
{
    take(buffer, valid, info);
}
#else
void complete(__attribute__((unused)) CUcontext context, __attribute__((unused)) uint32_t stream,
              uint8_t *buffer, __attribute__((unused)) size_t size, size_t valid)
{
    take(buffer, valid, NULL);
}
#endif

void print_flush(const char *moment, CUptiResult result, uint64_t took_ns)
{
    pthread_mutex_lock(&lock);
    printf("{\"is\":\"flush\",\"moment\":\"%s\",\"code\":%d,\"took_ns\":%lu,\"kernels\":%lu,"
           "\"untimed\":%lu,\"held\":%d}\n",
           moment, result, took_ns, counts[0], untimed, buffers_held);
    pthread_mutex_unlock(&lock);
}

void print_totals(size_t dropped)
{
    uint32_t version = 0;
    CUPTI(cuptiGetVersion)(&version);
    pthread_mutex_lock(&lock);
    printf("{\"is\":\"totals\",\"cupti\":%u,\"kernels\":%lu,\"copies\":%lu,\"memsets\":%lu,"
           "\"dropped\":%zu,\"untimed\":%lu,\"first_untimed\":%lu,\"mean_delay_ns\":%lu,"
           "\"max_delay_ns\":%lu,\"most_records\":%lu}\n",
           version, counts[0], counts[1], counts[2], dropped, untimed, first_untimed,
           delays ? delay_sum / delays : 0, delay_max, most_records);
    pthread_mutex_unlock(&lock);
}
