/* Streams, events and the timeline. No thread plays the GPU: work gets its start and end when it
 * is submitted, and waiting for it means sleeping until that end. */
#include "driver.h"

enum { LAUNCH_LATENCY = 3000 };

struct CUevent_st {
    uint32_t id;
    bool timed;
    _Atomic uint64_t time; /* 0 until recorded */
    _Atomic uint64_t sync_id;
};

static _Atomic uint32_t next_stream_id = 13, next_event_id = 1;
static _Atomic uint64_t next_sync_id = 1;
static __thread struct CUstream_st thread_streams[SIM_MAX_DEVICES];

CUstream stream_of(CUstream handle, bool per_thread)
{
    if (handle && handle != CU_STREAM_LEGACY && handle != CU_STREAM_PER_THREAD)
        return handle;
    CUcontext context = active_context();
    if (!context)
        return NULL;
    if (handle == CU_STREAM_LEGACY || (!handle && !per_thread))
        return &context->legacy_stream;

    CUstream stream = &thread_streams[context->device];
    if (stream->context != context) {
        stream->context = context;
        stream->id = next_stream_id++;
    }
    return stream;
}

struct sim_record record_on(CUstream stream, enum sim_kind kind)
{
    return (struct sim_record){.kind = kind,
                               .device = stream->context->device,
                               .context = stream->context->id,
                               .stream = stream->id};
}

static void raise_to(_Atomic uint64_t *time, uint64_t least)
{
    uint64_t seen = *time;
    while (seen < least && !atomic_compare_exchange_weak(time, &seen, least))
        continue;
}

static _Atomic bool is_serialized;

void serialize_kernels(void)
{
    is_serialized = true;
}

/* Books the stream's next free stretch and returns its start. */
static uint64_t book(CUstream stream, uint64_t duration)
{
    uint64_t earliest = sim_now() + LAUNCH_LATENCY;
    uint64_t busy = stream->busy_until, start;
    do
        start = busy > earliest ? busy : earliest;
    while (!atomic_compare_exchange_weak(&stream->busy_until, &busy, start + duration));
    raise_to(&stream->context->busy_until, start + duration);
    return start;
}

static uint64_t overlap;

__attribute__((constructor)) static void read_overlap(void)
{
    overlap = env_number("SIM_OVERLAP_NS", 0);
}

CUresult submit(CUstream stream, struct operation *operation)
{
    if (call_is_dictated())
        return CUDA_SUCCESS;
    if (stream->capture) {
        add_node(stream->capture, operation);
        return CUDA_SUCCESS;
    }

    struct sim_record *record = &operation->record;
    record->device = stream->context->device;
    record->context = stream->context->id;
    record->stream = stream->id;
    if (is_serialized && record->kind == SIM_KERNEL)
        raise_to(&stream->busy_until, stream->context->busy_until);
    record->start = book(stream, operation->duration);
    record->end = record->start + operation->duration;
    if (overlap && record->kind == SIM_KERNEL && record->start > sim_now() + overlap)
        record->start -= overlap;

    if (record->kind == SIM_HOST_NODE) {
        /* Host functions run on the submitting thread, which therefore waits its turn. */
        sim_sleep_until(record->start);
        operation->host_function(operation->host_data);
        if (!record->graph)
            return CUDA_SUCCESS;
    } else if (record->kind != SIM_KERNEL) {
        move_data(operation);
    }
    report_record(record);
    return CUDA_SUCCESS;
}

static CUresult create_stream(CUstream *out, int priority)
{
    if (!out)
        return CUDA_ERROR_INVALID_VALUE;
    CUstream stream = NEW(struct CUstream_st);
    stream->context = active_context();
    stream->id = next_stream_id++;
    stream->priority = priority;
    report_resource(CUPTI_CBID_RESOURCE_STREAM_CREATED, stream, NULL);
    return ANSWER(out, stream);
}

static CUresult destroy_stream(CUstream stream)
{
    if (!stream || stream != stream_of(stream, false))
        return CUDA_ERROR_INVALID_HANDLE;
    report_resource(CUPTI_CBID_RESOURCE_STREAM_DESTROY_STARTING, stream, NULL);
    free(stream);
    return CUDA_SUCCESS;
}

static CUresult poll_for(uint64_t time)
{
    return time <= sim_now() ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

void simSetStreamId(CUstream stream, uint32_t id)
{
    stream->id = id;
}

API(cuStreamCreate, (CUstream *stream, unsigned flags), (stream, flags), create_stream(stream, 0))
API(cuStreamCreateWithPriority, (CUstream *stream, unsigned flags, int priority),
    (stream, flags, priority), create_stream(stream, priority))
API(cuStreamDestroy_v2, (CUstream stream), (stream), destroy_stream(stream))
TWINS(cuStreamQuery, _ptsz, (CUstream stream), (stream), poll_for(STREAM(stream)->busy_until))

static CUresult create_event(CUevent *out, unsigned flags)
{
    if (!out)
        return CUDA_ERROR_INVALID_VALUE;
    CUevent event = NEW(struct CUevent_st);
    event->id = next_event_id++;
    event->timed = !(flags & CU_EVENT_DISABLE_TIMING);
    return ANSWER(out, event);
}

static CUresult destroy_event(CUevent event)
{
    free(event);
    return CUDA_SUCCESS;
}

static CUresult record_event(CUevent event, CUstream stream)
{
    if (stream->capture)
        return CUDA_SUCCESS;
    struct sim_record record = record_on(stream, SIM_EVENT);
    event->time = record.start = record.end = book(stream, 0);
    event->sync_id = record.event_sync = next_sync_id++;
    record.event = event->id;
    report_record(&record);
    return CUDA_SUCCESS;
}

static CUresult elapsed(float *milliseconds, CUevent from, CUevent to)
{
    if (!from || !to || !from->timed || !to->timed || !from->time || !to->time)
        return CUDA_ERROR_INVALID_HANDLE;
    if (poll_for(from->time) || poll_for(to->time))
        return CUDA_ERROR_NOT_READY;
    return ANSWER(milliseconds, (int64_t)(to->time - from->time) / 1e6);
}

#define WITH_EVENT(body) (event ? (body) : CUDA_ERROR_INVALID_HANDLE)

API(cuEventCreate, (CUevent *event, unsigned flags), (event, flags), create_event(event, flags))
API(cuEventDestroy_v2, (CUevent event), (event), WITH_EVENT(destroy_event(event)))
API(cuEventQuery, (CUevent event), (event), WITH_EVENT(poll_for(event->time)))
TWINS(cuEventRecord, _ptsz, (CUevent event, CUstream stream), (event, stream),
      WITH_EVENT(record_event(event, STREAM(stream))))
API(cuEventElapsedTime, (float *milliseconds, CUevent from, CUevent to), (milliseconds, from, to),
    elapsed(milliseconds, from, to))
#if CUDA_VERSION >= 12080
API(cuEventElapsedTime_v2, (float *milliseconds, CUevent from, CUevent to),
    (milliseconds, from, to), elapsed(milliseconds, from, to))
#endif

/* Sleeps until `time` and reports the wait. The stream and the event may be null. */
static CUresult wait_for(uint64_t time, CUpti_ActivitySynchronizationType type, CUstream stream,
                         CUevent event)
{
    struct sim_record record = record_on(stream_of(stream, false), SIM_SYNC);
    record.sync_type = type;
    record.stream = stream ? stream->id : (uint32_t)CUPTI_SYNCHRONIZATION_INVALID_VALUE;
    record.event = event ? event->id : (uint32_t)CUPTI_SYNCHRONIZATION_INVALID_VALUE;
    record.event_sync = event ? event->sync_id : UINT64_MAX;
    record.start = sim_now();
    sim_sleep_until(time);
    record.end = sim_now();
    report_record(&record);
    return CUDA_SUCCESS;
}

static CUresult sync_stream(CUstream stream)
{
    if (stream->capture)
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    return wait_for(stream->busy_until, CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_STREAM_SYNCHRONIZE,
                    stream, NULL);
}

static CUresult sync_context(CUcontext context)
{
    if (!context)
        context = active_context();
    return wait_for(context->busy_until, CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_CONTEXT_SYNCHRONIZE,
                    NULL, NULL);
}

static CUresult sync_event(CUevent event)
{
    return wait_for(event->time, CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_EVENT_SYNCHRONIZE, NULL,
                    event);
}

static CUresult order_after(CUstream stream, CUevent event)
{
    if (stream->capture)
        return CUDA_SUCCESS;
    raise_to(&stream->busy_until, event->time);
    return wait_for(0, CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_STREAM_WAIT_EVENT, stream, event);
}

TWINS(cuStreamSynchronize, _ptsz, (CUstream stream), (stream), sync_stream(STREAM(stream)))
TWINS(cuStreamWaitEvent, _ptsz, (CUstream stream, CUevent event, unsigned flags),
      (stream, event, flags), WITH_EVENT(order_after(STREAM(stream), event)))
API(cuEventSynchronize, (CUevent event), (event), WITH_EVENT(sync_event(event)))
#if CUDA_VERSION >= 13000
API(cuCtxSynchronize_v2, (CUcontext context), (context), sync_context(context))
#endif

/* Without arguments there is no params struct, and the callback gets null. */
CUresult cuCtxSynchronize(void)
{
    struct sim_call call = {.domain = CUPTI_CB_DOMAIN_DRIVER_API,
                            .cbid = CUPTI_DRIVER_TRACE_CBID_cuCtxSynchronize,
                            .name = "cuCtxSynchronize"};
    call_enter(&call);
    CUresult status = need_context();
    return call_leave(&call, status ? status : sync_context(NULL));
}
