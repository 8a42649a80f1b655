/* Set-up and error handling that the workloads share. */
#pragma once

#include "sim.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LENGTH(array) (sizeof(array) / sizeof *(array))
#define CHECK(call) check(call, #call)

enum { MILLISECOND = 1000000, SECOND = 1000000000 };

static inline void check(int result, const char *call)
{
    if (result) {
        fprintf(stderr, "%s failed with error %d\n", call, result);
        exit(1);
    }
}

__attribute__((noreturn)) static inline void usage(const char *text)
{
    fprintf(stderr, "usage: %s\n", text);
    exit(2);
}

static inline uint64_t number(const char *text)
{
    char *end = NULL;
    uint64_t value = text ? strtoull(text, &end, 10) : 0;
    if (!text || end == text || *end) {
        fprintf(stderr, "expected a whole number, found \"%s\"\n", text ? text : "");
        exit(2);
    }
    return value;
}

static inline void sleep_for(uint64_t nanoseconds)
{
    sim_sleep_until(sim_now() + nanoseconds);
}

/* Makes the device's primary context the calling thread's. */
static inline CUcontext use_device(int ordinal)
{
    CUcontext context;
    CHECK(cuInit(0));
    CHECK(cuDevicePrimaryCtxRetain(&context, ordinal));
    CHECK(cuCtxSetCurrent(context));
    return context;
}

static inline CUmodule load_module(void)
{
    CUmodule module;
    CHECK(cuModuleLoadData(&module, "simulated image"));
    return module;
}

static inline CUfunction function_in(CUmodule module, const char *name)
{
    CUfunction function;
    CHECK(cuModuleGetFunction(&function, module, name));
    return function;
}

static inline CUstream new_stream(void)
{
    CUstream stream;
    CHECK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    return stream;
}

/* Launches blocks of 128 threads. */
static inline void launch(CUfunction function, unsigned grid_x, unsigned grid_y, CUstream stream)
{
    CHECK(cuLaunchKernel(function, grid_x, grid_y, 1, 128, 1, 1, 0, stream, NULL, NULL));
}

static inline pthread_t spawn(void *(*run)(void *), void *argument)
{
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, run, argument));
    return thread;
}
