/* The simulated libcudart: a thin layer over libcuda's exported functions. A kernel's `func` is a
 * registered host stub or else a CUfunction, and the errors that can occur have the same numbers in
 * both APIs. */
#pragma once

#include "link.h"

/* The driver starts before the call does, so an injected tool sees the very first one. */
#define TRACED(api, version, call_params, kernel, body)                         \
    CUresult status = start_runtime();                                          \
    struct sim_call call = {.domain = CUPTI_CB_DOMAIN_RUNTIME_API,              \
                            .cbid = CUPTI_RUNTIME_TRACE_CBID_##api##_##version, \
                            .name = #api,                                       \
                            .params = call_params,                              \
                            .function = function_of(kernel)};                   \
    simDriver.enter(&call);                                                     \
    return remember(simDriver.leave(&call, status ? status : (body)))

/* `noipa` keeps a statically linked copy a function of its own, as in NVIDIA's archive. */
#define ENTRY_POINT(api, version, is_per_thread, kernel, signature, arguments, body) \
    __attribute__((noipa)) cudaError_t api signature                                 \
    {                                                                                \
        __attribute__((unused)) const bool per_thread = is_per_thread;               \
        api##_##version##_params params = {UNPACK arguments};                        \
        TRACED(api, version, &params, kernel, body);                                 \
    }

#define API(api, version, ...) ENTRY_POINT(api, version, false, NULL, __VA_ARGS__)
#define TWINS(api, version, suffix, twin_version, ...) \
    API(api, version, __VA_ARGS__)                     \
    ENTRY_POINT(api##suffix, twin_version, true, NULL, __VA_ARGS__)
#define LAUNCH_TWINS(api, version, ...)                     \
    ENTRY_POINT(api, version, false, function, __VA_ARGS__) \
    ENTRY_POINT(api##_ptsz, version, true, function, __VA_ARGS__)

/* The driver function that matches the twin in hand. */
#define PTSZ(api) (per_thread ? api##_ptsz : api)
#define PTDS(api) (per_thread ? api##_ptds : api)

/* runtime.c */
CUresult start_runtime(void);

/* errors.c: keeps a failure for cudaGetLastError, and returns the status. */
cudaError_t remember(int status);

/* kernels.c */
CUfunction function_of(const void *kernel);
