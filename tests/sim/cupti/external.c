/* External correlation ids: a stack per thread and kind, of which only the top is reported. */
#include "tool.h"

enum { MAX_DEPTH = 16 };

static __thread struct {
    uint64_t ids[MAX_DEPTH];
    size_t depth;
} stacks[CUPTI_EXTERNAL_CORRELATION_KIND_SIZE];

static bool is_valid(CUpti_ExternalCorrelationKind kind)
{
    return kind > CUPTI_EXTERNAL_CORRELATION_KIND_INVALID &&
           kind < CUPTI_EXTERNAL_CORRELATION_KIND_SIZE;
}

static CUptiResult push(CUpti_ExternalCorrelationKind kind, uint64_t id)
{
    if (!is_valid(kind) || stacks[kind].depth == MAX_DEPTH)
        return CUPTI_ERROR_INVALID_PARAMETER;
    stacks[kind].ids[stacks[kind].depth++] = id;
    return CUPTI_SUCCESS;
}

static CUptiResult pop(CUpti_ExternalCorrelationKind kind, uint64_t *id)
{
    if (!is_valid(kind))
        return CUPTI_ERROR_INVALID_PARAMETER;
    if (!stacks[kind].depth)
        return CUPTI_ERROR_QUEUE_EMPTY;
    stacks[kind].depth--;
    if (id)
        *id = stacks[kind].ids[stacks[kind].depth];
    return CUPTI_SUCCESS;
}

void push_or_pop_external_id(uint64_t id)
{
    if (id)
        push(CUPTI_EXTERNAL_CORRELATION_KIND_CUSTOM0, id);
    else
        pop(CUPTI_EXTERNAL_CORRELATION_KIND_CUSTOM0, NULL);
}

void record_external_ids(uint64_t correlation)
{
    if (!kind_is_enabled(CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION))
        return;
    struct sim_record record = {.correlation = correlation};
    for (size_t kind = 0; kind < LENGTH(stacks); kind++) {
        if (!stacks[kind].depth)
            continue;
        struct source source = {.record = &record,
                                .detail = kind,
                                .external_id = stacks[kind].ids[stacks[kind].depth - 1]};
        produce(CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION, &source);
    }
}

CUptiResult cuptiActivityPushExternalCorrelationId(CUpti_ExternalCorrelationKind kind, uint64_t id)
{
    BEGIN(CLASSIC);
    return push(kind, id);
}

CUptiResult cuptiActivityPopExternalCorrelationId(CUpti_ExternalCorrelationKind kind, uint64_t *id)
{
    BEGIN(CLASSIC);
    return pop(kind, id);
}

#if SINCE(V13_3)
CUptiResult cuptiActivityPushExternalCorrelationId_v2(CUpti_SubscriberHandle subscriber,
                                                      CUpti_ExternalCorrelationKind kind,
                                                      uint64_t id)
{
    BEGIN(V2);
    check_subscriber(__func__, subscriber);
    return push(kind, id);
}

CUptiResult cuptiActivityPopExternalCorrelationId_v2(CUpti_SubscriberHandle subscriber,
                                                     CUpti_ExternalCorrelationKind kind,
                                                     uint64_t *id)
{
    BEGIN(V2);
    check_subscriber(__func__, subscriber);
    return pop(kind, id);
}
#endif
