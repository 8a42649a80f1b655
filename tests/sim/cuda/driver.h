/* The insides of the simulated libcuda. */
#pragma once

#include "link.h"

/* Defines one exported entry point. `body` runs between the callbacks if `ready` is CUDA_SUCCESS.
 */
#define ENTRY_POINT(api, is_per_thread, ready, kernel, signature, arguments, body) \
    CUresult api signature                                                         \
    {                                                                              \
        __attribute__((unused)) const bool per_thread = is_per_thread;             \
        api##_params params = {UNPACK arguments};                                  \
        struct sim_call call = {.domain = CUPTI_CB_DOMAIN_DRIVER_API,              \
                                .cbid = CUPTI_DRIVER_TRACE_CBID_##api,             \
                                .name = #api,                                      \
                                .params = &params,                                 \
                                .function = kernel};                               \
        call_enter(&call);                                                         \
        CUresult status = ready;                                                   \
        return call_leave(&call, status ? status : (body));                        \
    }

/* Entry points that need nothing, a finished cuInit, or a current context. */
#define EARLY_API(api, ...) ENTRY_POINT(api, false, CUDA_SUCCESS, NULL, __VA_ARGS__)
#define DEVICE_API(api, ...) ENTRY_POINT(api, false, need_driver(), NULL, __VA_ARGS__)
#define API(api, ...) ENTRY_POINT(api, false, need_context(), NULL, __VA_ARGS__)

/* An entry point and its twin, for which a null stream means the per-thread one. */
#define TWINS(api, suffix, ...) \
    API(api, __VA_ARGS__)       \
    ENTRY_POINT(api##suffix, true, need_context(), NULL, __VA_ARGS__)

#define STREAM(handle) stream_of(handle, per_thread)

/* Stores a result through the caller's pointer. */
#define ANSWER(pointer, value) \
    ((pointer) ? (*(pointer) = (value), CUDA_SUCCESS) : CUDA_ERROR_INVALID_VALUE)

#define DEVICE_MEMORY (80ull << 30)

struct CUfunc_st {
    const char *name;
    uint64_t duration;
    uint64_t (*duration_rule)(void **arguments);
    bool from_ptx;
    CUfunction next;
    void (*body)(void **arguments);
    const size_t *parameter_sizes;
    size_t parameter_count;
};

/* One side of a copy, or the target of a memset. */
struct region {
    char *base;
    size_t row_pitch, slice_pitch;
};

/* Work for a stream: run at once, or kept as a graph node while the stream is capturing. */
struct operation {
    struct sim_record record;
    uint64_t duration;
    struct region destination, source;
    size_t width, height, depth; /* width in bytes */
    size_t element_size;
    CUhostFn host_function;
    void *host_data;
};

/* calls.c */
void call_enter(struct sim_call *call);
int call_leave(struct sim_call *call, int result);
bool call_is_dictated(void);
void report_record(struct sim_record *record);
void report_resource(CUpti_CallbackIdResource cbid, CUstream stream, void *descriptor);

/* counts.c */
void count_work(enum sim_kind kind);

/* init.c */
CUresult need_driver(void);
bool in_forked_child(void);
bool exit_has_begun(void);
void watch_for_exit(void);

/* device.c */
void find_devices(void);
int device_count(void);
CUresult need_context(void);
CUcontext active_context(void);
bool context_exists(void);

/* stream.c */
CUstream stream_of(CUstream handle, bool per_thread);
struct sim_record record_on(CUstream stream, enum sim_kind kind);
CUresult submit(CUstream stream, struct operation *operation);

void serialize_kernels(void);

/* graph.c */
void add_node(CUgraph graph, const struct operation *operation);

/* memory.c */
CUpti_ActivityMemoryKind memory_kind(const void *address, uint32_t *device);

/* copy.c */
void move_data(const struct operation *operation);

/* ptx.c */
uint64_t ptx_duration(const struct sim_record *kernel, void **arguments);
void ptx_run(const char *name, void **arguments);
