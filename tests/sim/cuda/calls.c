/* Brackets every API call: correlation ids, dictated records, and the way to libcupti. */
#include "driver.h"

struct dictation {
    bool given;
    const struct sim_record *records;
    size_t count;
    uint64_t return_at;
};

static const struct sim_tool *_Atomic attached_tool;
static _Atomic uint64_t next_correlation;
static __thread struct sim_call *open_call;
static __thread struct dictation dictation;

__attribute__((constructor)) static void seed_correlation(void)
{
    next_correlation = env_number("SIM_FIRST_CORRELATION_ID", 1);
}

/* Callbacks and classic records see the low 32 bits, where 0 would mean "uncorrelated". */
static uint64_t new_correlation(void)
{
    uint64_t id;
    do
        id = atomic_fetch_add_explicit(&next_correlation, 1, memory_order_relaxed);
    while ((uint32_t)id == 0);
    return id;
}

static const struct sim_tool *find_tool(void)
{
    return in_forked_child() ? NULL : attached_tool;
}

static void emit(struct sim_record record, uint64_t correlation)
{
    const struct sim_tool *tool = find_tool();
    record.correlation = correlation;
    count_work(record.kind);
    if (tool)
        tool->record(&record);
}

void call_enter(struct sim_call *call)
{
    /* Only launches have a symbol name. Elsewhere the field faults if it is followed. */
    call->symbol = call->function ? call->function->name : (const char *)0xdead0001;
    call->context = active_context();
    call->outer = open_call;
    call->correlation = open_call ? open_call->correlation : new_correlation();
    open_call = call;

    const struct sim_tool *tool = find_tool();
    if (tool)
        tool->enter(call);
}

int call_leave(struct sim_call *call, int result)
{
    if (dictation.given && !call->outer) {
        dictation.given = false;
        for (size_t i = 0; i < dictation.count; i++)
            emit(dictation.records[i], call->correlation);
        sim_sleep_until(dictation.return_at);
    }
    call->result = result;
    call->context = active_context();

    const struct sim_tool *tool = find_tool();
    if (tool)
        tool->leave(call);
    open_call = call->outer;
    return result;
}

bool call_is_dictated(void)
{
    return dictation.given;
}

void report_record(struct sim_record *record)
{
    emit(*record, open_call->correlation);
}

void report_resource(CUpti_CallbackIdResource cbid, CUstream stream, void *descriptor)
{
    CUpti_ResourceData data = {.context = stream ? stream->context : active_context(),
                               .resourceHandle.stream = stream,
                               .resourceDescriptor = descriptor};
    const struct sim_tool *tool = find_tool();
    if (tool)
        tool->resource(cbid, &data);
}

void simDictate(const struct sim_record *records, size_t count, uint64_t return_at)
{
    dictation = (struct dictation){true, records, count, return_at};
}

void simCallAbandoned(void)
{
    open_call = NULL;
}

void simEmitUnmatched(const struct sim_record *record)
{
    emit(*record, new_correlation());
}

void simExternalId(uint64_t id)
{
    const struct sim_tool *tool = find_tool();
    if (tool)
        tool->external_id(id);
}

static void attach(const struct sim_tool *tool)
{
    attached_tool = tool;
}

const struct sim_driver simDriver = {
    .enter = call_enter,
    .leave = call_leave,
    .attach = attach,
    .current_context = active_context,
    .stream = stream_of,
    .context_exists = context_exists,
    .exiting = exit_has_begun,
    .serialize = serialize_kernels,
};
