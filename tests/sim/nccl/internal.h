/* What the parts of the stand-in share. */
#pragma once

#include "nccl.h"
#include "sim.h"

struct communicator {
    uint64_t hash;
    int rank, size;
    void *profiler_context;
};

struct task {
    const char *function;
    unsigned schema;
    bool is_transfer;
    size_t count;
    ncclDataType_t type;
    /* The peer, the root or the kind of reduction. */
    int argument;
    ncclComm_t communicator;
    CUstream stream;
    void *call_handle;
};

void range_push(const char *name, unsigned schema, const void *payload, size_t size);
void range_pop(unsigned schema, const void *payload, size_t size);

void profiler_init(ncclComm_t communicator);
void profiler_finalize(ncclComm_t communicator);
void profiler_call(struct task *task, unsigned depth);
void profiler_end_group(void);
void *profiler_start_launch(ncclComm_t communicator);
void profiler_stop(void *handle);
void profiler_plan(const struct task *tasks, size_t count);
