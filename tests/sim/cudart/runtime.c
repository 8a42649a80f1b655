/* Launches, copies, allocations and waits: the calls that the monitor follows. */
#include "runtime.h"

static CUresult use_device(int device)
{
    CUcontext context;
    CUresult status = cuDevicePrimaryCtxRetain(&context, device);
    return status ? status : cuCtxSetCurrent(context);
}

CUresult start_runtime(void)
{
    if (simDriver.current_context())
        return CUDA_SUCCESS;
    CUresult status = cuInit(0);
    return status ? status : use_device(0);
}

#define XYZ(dimensions) dimensions.x, dimensions.y, dimensions.z
#define POINTER(address) ((CUdeviceptr)(address))

static CUresult launch_ex(const cudaLaunchConfig_t *config, const void *function, void **arguments,
                          bool per_thread)
{
    if (!config)
        return CUDA_ERROR_INVALID_VALUE;
    CUlaunchConfig driver_config = {XYZ(config->gridDim),
                                    XYZ(config->blockDim),
                                    config->dynamicSmemBytes,
                                    config->stream,
                                    NULL,
                                    0};
    return PTSZ(cuLaunchKernelEx)(&driver_config, function_of(function), arguments, NULL);
}

LAUNCH_TWINS(cudaLaunchKernel, v7000,
             (const void *function, dim3 grid, dim3 block, void **arguments, size_t shared,
              cudaStream_t stream),
             (function, grid, block, arguments, shared, stream),
             PTSZ(cuLaunchKernel)(function_of(function), XYZ(grid), XYZ(block), shared, stream,
                                  arguments, NULL))
LAUNCH_TWINS(cudaLaunchCooperativeKernel, v9000,
             (const void *function, dim3 grid, dim3 block, void **arguments, size_t shared,
              cudaStream_t stream),
             (function, grid, block, arguments, shared, stream),
             PTSZ(cuLaunchCooperativeKernel)(function_of(function), XYZ(grid), XYZ(block), shared,
                                             stream, arguments))
LAUNCH_TWINS(cudaLaunchKernelExC, v11060,
             (const cudaLaunchConfig_t *config, const void *function, void **arguments),
             (config, function, arguments), launch_ex(config, function, arguments, per_thread))

TWINS(cudaStreamBeginCapture, v10000, _ptsz, v10000,
      (cudaStream_t stream, enum cudaStreamCaptureMode mode), (stream, mode),
      PTSZ(cuStreamBeginCapture_v2)(stream, (CUstreamCaptureMode)mode))
TWINS(cudaStreamEndCapture, v10000, _ptsz, v10000, (cudaStream_t stream, cudaGraph_t *graph),
      (stream, graph), PTSZ(cuStreamEndCapture)(stream, graph))
API(cudaGraphInstantiate, v12000,
    (cudaGraphExec_t *exec, cudaGraph_t graph, unsigned long long flags), (exec, graph, flags),
    cuGraphInstantiateWithFlags(exec, graph, flags))
TWINS(cudaGraphLaunch, v10000, _ptsz, v10000, (cudaGraphExec_t exec, cudaStream_t stream),
      (exec, stream), PTSZ(cuGraphLaunch)(exec, stream))

static CUresult copy(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind,
                     bool per_thread)
{
    switch (kind) {
    case cudaMemcpyHostToDevice:
        return PTDS(cuMemcpyHtoD_v2)(POINTER(to), from, bytes);
    case cudaMemcpyDeviceToHost:
        return PTDS(cuMemcpyDtoH_v2)(to, POINTER(from), bytes);
    case cudaMemcpyDeviceToDevice:
        return PTDS(cuMemcpyDtoD_v2)(POINTER(to), POINTER(from), bytes);
    default:
        return PTDS(cuMemcpy)(POINTER(to), POINTER(from), bytes);
    }
}

static CUresult copy_async(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind,
                           CUstream stream, bool per_thread)
{
    switch (kind) {
    case cudaMemcpyHostToDevice:
        return PTSZ(cuMemcpyHtoDAsync_v2)(POINTER(to), from, bytes, stream);
    case cudaMemcpyDeviceToHost:
        return PTSZ(cuMemcpyDtoHAsync_v2)(to, POINTER(from), bytes, stream);
    case cudaMemcpyDeviceToDevice:
        return PTSZ(cuMemcpyDtoDAsync_v2)(POINTER(to), POINTER(from), bytes, stream);
    default:
        return PTSZ(cuMemcpyAsync)(POINTER(to), POINTER(from), bytes, stream);
    }
}

#define SHAPE_2D                                              \
    (&(CUDA_MEMCPY2D){.dstMemoryType = CU_MEMORYTYPE_UNIFIED, \
                      .dstDevice = POINTER(to),               \
                      .dstPitch = to_pitch,                   \
                      .srcMemoryType = CU_MEMORYTYPE_UNIFIED, \
                      .srcDevice = POINTER(from),             \
                      .srcPitch = from_pitch,                 \
                      .WidthInBytes = width,                  \
                      .Height = height})

TWINS(cudaMemcpy, v3020, _ptds, v7000,
      (void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind), (to, from, bytes, kind),
      copy(to, from, bytes, kind, per_thread))
TWINS(cudaMemcpyAsync, v3020, _ptsz, v7000,
      (void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind, cudaStream_t stream),
      (to, from, bytes, kind, stream), copy_async(to, from, bytes, kind, stream, per_thread))
TWINS(cudaMemcpy2D, v3020, _ptds, v7000,
      (void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t width, size_t height,
       enum cudaMemcpyKind kind),
      (to, to_pitch, from, from_pitch, width, height, kind), PTDS(cuMemcpy2D_v2)(SHAPE_2D))
TWINS(cudaMemcpy2DAsync, v3020, _ptsz, v7000,
      (void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t width, size_t height,
       enum cudaMemcpyKind kind, cudaStream_t stream),
      (to, to_pitch, from, from_pitch, width, height, kind, stream),
      PTSZ(cuMemcpy2DAsync_v2)(SHAPE_2D, stream))
/* The simulated driver finds each side's device from its address and needs no contexts. */
API(cudaMemcpyPeer, v4000,
    (void *to, int to_device, const void *from, int from_device, size_t bytes),
    (to, to_device, from, from_device, bytes),
    cuMemcpyPeer(POINTER(to), NULL, POINTER(from), NULL, bytes))
API(cudaMemcpyPeerAsync, v4000,
    (void *to, int to_device, const void *from, int from_device, size_t bytes, cudaStream_t stream),
    (to, to_device, from, from_device, bytes, stream),
    cuMemcpyPeerAsync(POINTER(to), NULL, POINTER(from), NULL, bytes, stream))
TWINS(cudaMemset, v3020, _ptds, v7000, (void *to, int value, size_t bytes), (to, value, bytes),
      PTDS(cuMemsetD8_v2)(POINTER(to), value, bytes))
TWINS(cudaMemsetAsync, v3020, _ptsz, v7000,
      (void *to, int value, size_t bytes, cudaStream_t stream), (to, value, bytes, stream),
      PTSZ(cuMemsetD8Async)(POINTER(to), value, bytes, stream))

API(cudaMalloc, v3020, (void **out, size_t size), (out, size),
    cuMemAlloc_v2((CUdeviceptr *)out, size))
API(cudaMallocManaged, v6000, (void **out, size_t size, unsigned flags), (out, size, flags),
    cuMemAllocManaged((CUdeviceptr *)out, size, flags))
API(cudaMallocHost, v3020, (void **out, size_t size), (out, size), cuMemHostAlloc(out, size, 0))
API(cudaHostAlloc, v3020, (void **out, size_t size, unsigned flags), (out, size, flags),
    cuMemHostAlloc(out, size, flags))
TWINS(cudaMallocAsync, v11020, _ptsz, v11020, (void **out, size_t size, cudaStream_t stream),
      (out, size, stream), PTSZ(cuMemAllocAsync)((CUdeviceptr *)out, size, stream))
API(cudaFree, v3020, (void *base), (base), cuMemFree_v2(POINTER(base)))
API(cudaFreeHost, v3020, (void *base), (base), cuMemFreeHost(base))
TWINS(cudaFreeAsync, v11020, _ptsz, v11020, (void *base, cudaStream_t stream), (base, stream),
      PTSZ(cuMemFreeAsync)(POINTER(base), stream))

API(cudaSetDevice, v3020, (int device), (device), use_device(device))
API(cudaStreamCreate, v3020, (cudaStream_t *stream), (stream), cuStreamCreate(stream, 0))
API(cudaStreamCreateWithFlags, v5000, (cudaStream_t *stream, unsigned flags), (stream, flags),
    cuStreamCreate(stream, flags))
API(cudaStreamDestroy, v5050, (cudaStream_t stream), (stream), cuStreamDestroy_v2(stream))
API(cudaEventCreate, v3020, (cudaEvent_t *event), (event), cuEventCreate(event, 0))
API(cudaEventDestroy, v3020, (cudaEvent_t event), (event), cuEventDestroy_v2(event))
TWINS(cudaEventRecord, v3020, _ptsz, v7000, (cudaEvent_t event, cudaStream_t stream),
      (event, stream), PTSZ(cuEventRecord)(event, stream))
TWINS(cudaStreamWaitEvent, v3020, _ptsz, v7000,
      (cudaStream_t stream, cudaEvent_t event, unsigned flags), (stream, event, flags),
      PTSZ(cuStreamWaitEvent)(stream, event, flags))
TWINS(cudaStreamSynchronize, v3020, _ptsz, v7000, (cudaStream_t stream), (stream),
      PTSZ(cuStreamSynchronize)(stream))
API(cudaEventSynchronize, v3020, (cudaEvent_t event), (event), cuEventSynchronize(event))

__attribute__((noipa)) cudaError_t cudaDeviceSynchronize(void)
{
    TRACED(cudaDeviceSynchronize, v3020, NULL, NULL, cuCtxSynchronize());
}
