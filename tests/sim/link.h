/* What the simulated libraries share. libcupti finds libcuda at run time, as the real one
 * does, so a process can have the driver without CUPTI. */
#pragma once

#include "sim.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define UNPACK(...) __VA_ARGS__
#define LENGTH(array) (sizeof(array) / sizeof *(array))

enum { SIM_MAX_DEVICES = 8, SIM_LEGACY_STREAM_ID = 7, SIM_CLOCK_KHZ = 1410000 };

struct CUstream_st {
    CUcontext context;
    uint32_t id;
    int priority;
    _Atomic uint64_t busy_until;
    CUgraph capture;
};

struct CUctx_st {
    uint32_t id;
    CUdevice device;
    _Atomic uint64_t busy_until;
    struct CUstream_st legacy_stream;
};

/* An API call in progress. */
struct sim_call {
    CUpti_CallbackDomain domain;
    CUpti_CallbackId cbid;
    const char *name;
    const void *params;
    CUfunction function; /* set by kernel launches only */

    /* Filled in by libcuda. */
    struct sim_call *outer;
    CUcontext context;
    const char *symbol;
    uint64_t correlation;
    int result;

    /* libcupti's own. */
    uint64_t start;
    uint64_t client_data;
};

/* How libcuda tells libcupti what happens. */
struct sim_tool {
    void (*enter)(struct sim_call *call);
    void (*leave)(struct sim_call *call);
    void (*record)(const struct sim_record *record);
    void (*resource)(CUpti_CallbackIdResource cbid, CUpti_ResourceData *data);
    void (*external_id)(uint64_t id);
};

/* Exported by libcuda as `simDriver`. */
struct sim_driver {
    void (*enter)(struct sim_call *call);
    int (*leave)(struct sim_call *call, int result);
    void (*attach)(const struct sim_tool *tool);
    CUcontext (*current_context)(void);
    CUstream (*stream)(CUstream handle, bool per_thread);
    bool (*context_exists)(void);
    bool (*exiting)(void);
    void (*serialize)(void);
};

extern const struct sim_driver simDriver;

static inline uint64_t env_number(const char *name, uint64_t fallback)
{
    const char *text = getenv(name);
    return text && *text ? strtoull(text, NULL, 0) : fallback;
}

/* How long a framework's kernel runs. */
static inline uint64_t framework_kernel_ns(void)
{
    return env_number("SIM_KERNEL_NS", 3000);
}

static inline void *allocated(void *pointer)
{
    if (!pointer) {
        fputs("sim: out of memory\n", stderr);
        abort();
    }
    return pointer;
}

#define NEW(type) ((type *)allocated(calloc(1, sizeof(type))))
