/* Kernel and host function launches. */
#include "driver.h"

enum { HOST_FUNCTION_TIME = 2000 };

static CUresult launch(CUfunction function, const CUlaunchConfig *config, void **arguments,
                       bool cooperative, bool per_thread)
{
    if (!function)
        return CUDA_ERROR_INVALID_HANDLE;
    if (!config || !config->gridDimX || !config->gridDimY || !config->gridDimZ ||
        !config->blockDimX || !config->blockDimY || !config->blockDimZ)
        return CUDA_ERROR_INVALID_VALUE;

    CUstream stream = STREAM(config->hStream);
    struct operation operation = {
        .record = {.kind = SIM_KERNEL,
                   .name = function->name,
                   .grid = {config->gridDimX, config->gridDimY, config->gridDimZ},
                   .block = {config->blockDimX, config->blockDimY, config->blockDimZ},
                   .shared_bytes = config->sharedMemBytes,
                   .cooperative = cooperative},
        .duration = function->duration};
    if (function->from_ptx && arguments) {
        operation.duration = ptx_duration(&operation.record, arguments);
        if (!stream->capture)
            ptx_run(function->name, arguments);
    }
    if (function->duration_rule && arguments)
        operation.duration = function->duration_rule(arguments);
    if (function->body && !stream->capture)
        function->body(arguments);
    return submit(stream, &operation);
}

static CUresult launch_host(CUstream stream, CUhostFn function, void *data)
{
    struct operation operation = {.record.kind = SIM_HOST_NODE,
                                  .duration = HOST_FUNCTION_TIME,
                                  .host_function = function,
                                  .host_data = data};
    return function ? submit(stream, &operation) : CUDA_ERROR_INVALID_VALUE;
}

#define LAUNCH_TWINS(api, ...)                                     \
    ENTRY_POINT(api, false, need_context(), function, __VA_ARGS__) \
    ENTRY_POINT(api##_ptsz, true, need_context(), function, __VA_ARGS__)

#define SHAPE_SIGNATURE                                                                    \
    unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y, \
        unsigned block_z, unsigned shared_bytes, CUstream stream
#define SHAPE grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes, stream

LAUNCH_TWINS(cuLaunchKernel, (CUfunction function, SHAPE_SIGNATURE, void **arguments, void **extra),
             (function, SHAPE, arguments, extra),
             launch(function, &(CUlaunchConfig){SHAPE, NULL, 0}, arguments, false, per_thread))
LAUNCH_TWINS(cuLaunchCooperativeKernel, (CUfunction function, SHAPE_SIGNATURE, void **arguments),
             (function, SHAPE, arguments),
             launch(function, &(CUlaunchConfig){SHAPE, NULL, 0}, arguments, true, per_thread))
LAUNCH_TWINS(cuLaunchKernelEx,
             (const CUlaunchConfig *config, CUfunction function, void **arguments, void **extra),
             (config, function, arguments, extra),
             launch(function, config, arguments, false, per_thread))
TWINS(cuLaunchHostFunc, _ptsz, (CUstream stream, CUhostFn function, void *data),
      (stream, function, data), launch_host(STREAM(stream), function, data))
