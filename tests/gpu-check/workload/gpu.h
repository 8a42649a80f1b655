/* One stream and one kernel, through the runtime if RUNTIME is defined and else through the driver. */
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define LENGTH(array) (sizeof(array) / sizeof *(array))
#define CHECK(call) check(call, #call)
#ifdef RUNTIME
#define EITHER(runtime_call, driver_call) CHECK(runtime_call)
#else
#define EITHER(runtime_call, driver_call) CHECK(driver_call)
#endif

/* The demo's kernel that runs for a given time. */
#define SPIN "_ZN4demo4spinEy"

enum { MEMORY_BYTES = 1 << 20 };

static CUstream stream;
static void *kernel, *host;
static CUdeviceptr device;

static inline void check(int result, const char *call)
{
    if (result) {
        fprintf(stderr, "%s failed with error %d\n", call, result);
        exit(1);
    }
}

static inline const char *read_ptx(void)
{
    static char text[1 << 16];
    FILE *file = fopen(getenv("CHECK_PTX") ?: "kernels.ptx", "r");
    CHECK(!file || !fread(text, 1, sizeof text - 1, file) || fclose(file));
    return text;
}

static inline void open_gpu(const char *ptx)
{
#ifdef RUNTIME
    CHECK(cudaSetDevice(0));
    /* The runtime launches a library's kernel like one of its own, which spares us nvcc. */
    CUlibrary library;
    CHECK(cuLibraryLoadData(&library, ptx, NULL, NULL, 0, NULL, NULL, 0));
    CHECK(cuLibraryGetKernel((CUkernel *)&kernel, library, SPIN));
#else
    CUcontext context;
    CUmodule module;
    CHECK(cuInit(0));
    CHECK(cuDevicePrimaryCtxRetain(&context, 0));
    CHECK(cuCtxSetCurrent(context));
    CHECK(cuModuleLoadData(&module, ptx));
    CHECK(cuModuleGetFunction((CUfunction *)&kernel, module, SPIN));
#endif
    EITHER(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking),
           cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    EITHER(cudaMalloc((void **)&device, MEMORY_BYTES), cuMemAlloc(&device, MEMORY_BYTES));
    EITHER(cudaMallocHost(&host, MEMORY_BYTES), cuMemHostAlloc(&host, MEMORY_BYTES, 0));
}

static inline void launch(dim3 grid, dim3 block, uint64_t nanoseconds)
{
    void *arguments[] = {&nanoseconds};
    EITHER(cudaLaunchKernel(kernel, grid, block, arguments, 0, stream),
           cuLaunchKernel(kernel, grid.x, grid.y, grid.z, block.x, block.y, block.z, 0, stream,
                          arguments, NULL));
}

static inline void upload(size_t bytes)
{
    EITHER(cudaMemcpyAsync((void *)device, host, bytes, cudaMemcpyHostToDevice, stream),
           cuMemcpyHtoDAsync(device, host, bytes, stream));
}

static inline void download(size_t bytes)
{
    EITHER(cudaMemcpyAsync(host, (void *)device, bytes, cudaMemcpyDeviceToHost, stream),
           cuMemcpyDtoHAsync(host, device, bytes, stream));
}

static inline void fill(size_t bytes)
{
    EITHER(cudaMemsetAsync((void *)device, 7, bytes, stream),
           cuMemsetD8Async(device, 7, bytes, stream));
}

static inline void begin_capture(enum cudaStreamCaptureMode mode)
{
    EITHER(cudaStreamBeginCapture(stream, mode),
           cuStreamBeginCapture(stream, (CUstreamCaptureMode)mode));
}

static inline CUgraphExec end_capture(void)
{
    CUgraph graph;
    CUgraphExec exec;
    EITHER(cudaStreamEndCapture(stream, &graph), cuStreamEndCapture(stream, &graph));
    EITHER(cudaGraphInstantiate(&exec, graph, 0), cuGraphInstantiateWithFlags(&exec, graph, 0));
    return exec;
}

static inline void replay(CUgraphExec exec)
{
    EITHER(cudaGraphLaunch(exec, stream), cuGraphLaunch(exec, stream));
}

static inline void synchronize(void)
{
    EITHER(cudaStreamSynchronize(stream), cuStreamSynchronize(stream));
}
