/* variants [runtime]
 *
 * Calls each launch, copy, memset, sync, allocation, free and load entry point of the simulated
 * driver (or runtime) by its exported name, with prime dimensions and sizes that no other call
 * has, and makes one allocation that fails. Prints a line for every such call, in order:
 *
 *   api            the exported name
 *   stream_handle  the stream argument, or null if the call has none
 *   bytes          size of the allocation, copy or memset (all rows, without padding), or null
 *   address        the pointer allocated or freed, the target of a 1D copy or memset, or null
 *   result         what the call returned
 *   records        how many kernel, copy and memset records it makes
 *   grid, block    a kernel launch's dimensions, or null
 *
 * The runtime has no loader, so both modes start with the driver's cuModuleLoadData. */
#include "common.h"

enum { BUFFER_SIZE = 1 << 22, PITCH = 4096 };

/* Zero stands for null. */
struct expected {
    CUstream stream;
    uint64_t bytes, address;
    int records;
    dim3 grid, block;
};

static CUstream stream;
static CUfunction kernel;

static unsigned next_prime(void)
{
    static unsigned last = 1;
    for (unsigned divisor = 0; divisor != last;) {
        last++;
        for (divisor = 2; last % divisor; divisor++)
            continue;
    }
    return last;
}

static dim3 prime_dimensions(void)
{
    unsigned x = next_prime(), y = next_prime(), z = next_prime();
    return (dim3){x, y, z};
}

static void print_number(const char *key, uint64_t value)
{
    if (value)
        printf(",\"%s\":%lu", key, value);
    else
        printf(",\"%s\":null", key);
}

static void print_dimensions(const char *key, dim3 value)
{
    if (value.x)
        printf(",\"%s\":[%u,%u,%u]", key, value.x, value.y, value.z);
    else
        printf(",\"%s\":null", key);
}

static void report(const char *api, int result, struct expected call)
{
    printf("{\"api\":\"%s\"", api);
    print_number("stream_handle", (uintptr_t)call.stream);
    print_number("bytes", call.bytes);
    print_number("address", call.address);
    printf(",\"result\":%d,\"records\":%d", result, call.records);
    print_dimensions("grid", call.grid);
    print_dimensions("block", call.block);
    puts("}");
}

#define UNPACK(...) __VA_ARGS__
#define XYZ(dimensions) dimensions.x, dimensions.y, dimensions.z

/* The expectation is evaluated after the call, so it can name what the call returned. */
#define CALL(api, arguments, ...)                             \
    do {                                                      \
        int result = api arguments;                           \
        report(#api, result, (struct expected){__VA_ARGS__}); \
    } while (0)

/* Arguments may use `grid` and `block`. */
#define LAUNCH(api, arguments, count)                                                           \
    do {                                                                                        \
        dim3 grid = prime_dimensions(), block = prime_dimensions();                             \
        CALL(api, arguments, .stream = stream, .records = count, .grid = grid, .block = block); \
    } while (0)

/* Arguments and expectations may use `n`, a fresh prime. */
#define SIZED(api, arguments, ...)         \
    do {                                   \
        size_t n = next_prime();           \
        CALL(api, arguments, __VA_ARGS__); \
    } while (0)

/* The four spellings of a copy or memset. */
#define TRANSFER(blocking, async, arguments, size, target)                                      \
    do {                                                                                        \
        SIZED(blocking, arguments, .bytes = size, .address = (uint64_t)target, .records = 1);   \
        SIZED(blocking##_ptds, arguments, .bytes = size, .address = (uint64_t)target,           \
              .records = 1);                                                                    \
        SIZED(async, (UNPACK arguments, stream), stream, size, (uint64_t)target, .records = 1); \
        SIZED(async##_ptsz, (UNPACK arguments, stream), stream, size, (uint64_t)target,         \
              .records = 1);                                                                    \
    } while (0)

static void do_nothing(__attribute__((unused)) void *data)
{
}

static void driver_launches(void)
{
    LAUNCH(cuLaunchKernel, (kernel, XYZ(grid), XYZ(block), 0, stream, NULL, NULL), 1);
    LAUNCH(cuLaunchKernel_ptsz, (kernel, XYZ(grid), XYZ(block), 0, stream, NULL, NULL), 1);
    LAUNCH(cuLaunchCooperativeKernel, (kernel, XYZ(grid), XYZ(block), 0, stream, NULL), 1);
    LAUNCH(cuLaunchCooperativeKernel_ptsz, (kernel, XYZ(grid), XYZ(block), 0, stream, NULL), 1);
#define CONFIG (&(CUlaunchConfig){XYZ(grid), XYZ(block), 0, stream, NULL, 0})
    LAUNCH(cuLaunchKernelEx, (CONFIG, kernel, NULL, NULL), 1);
    LAUNCH(cuLaunchKernelEx_ptsz, (CONFIG, kernel, NULL, NULL), 1);
    CALL(cuLaunchHostFunc, (stream, do_nothing, NULL), .stream = stream);
    CALL(cuLaunchHostFunc_ptsz, (stream, do_nothing, NULL), .stream = stream);

    CUgraph graph;
    CUgraphExec exec;
    CHECK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    for (int i = 0; i < 2; i++)
        LAUNCH(cuLaunchKernel, (kernel, XYZ(grid), XYZ(block), 0, stream, NULL, NULL), 0);
    CHECK(cuStreamEndCapture(stream, &graph));
    CHECK(cuGraphInstantiateWithFlags(&exec, graph, 0));
    CALL(cuGraphLaunch, (exec, stream), .stream = stream, .records = 2);
    CALL(cuGraphLaunch_ptsz, (exec, stream), .stream = stream, .records = 2);
}

#define SHAPE(type, ...)                            \
    (&(type){.srcMemoryType = CU_MEMORYTYPE_DEVICE, \
             .srcDevice = from,                     \
             .srcPitch = PITCH,                     \
             .dstMemoryType = CU_MEMORYTYPE_DEVICE, \
             .dstDevice = to,                       \
             .dstPitch = PITCH,                     \
             .WidthInBytes = n,                     \
             .Height = 3,                           \
             __VA_ARGS__})

static void driver_transfers(void)
{
    CUdeviceptr to, from, remote;
    void *host;
    CUcontext there = use_device(1);
    SIZED(cuMemAlloc_v2, (&remote, BUFFER_SIZE + n), .bytes = BUFFER_SIZE + n, .address = remote);
    CUcontext here = use_device(0);
    SIZED(cuMemAlloc_v2, (&to, BUFFER_SIZE + n), .bytes = BUFFER_SIZE + n, .address = to);
    SIZED(cuMemAlloc_v2, (&from, BUFFER_SIZE + n), .bytes = BUFFER_SIZE + n, .address = from);
    SIZED(cuMemAllocHost_v2, (&host, BUFFER_SIZE + n), .bytes = BUFFER_SIZE + n,
          .address = (uint64_t)host);

    TRANSFER(cuMemcpy, cuMemcpyAsync, (to, from, n), n, to);
    TRANSFER(cuMemcpyHtoD_v2, cuMemcpyHtoDAsync_v2, (to, host, n), n, to);
    TRANSFER(cuMemcpyDtoH_v2, cuMemcpyDtoHAsync_v2, (host, from, n), n, host);
    TRANSFER(cuMemcpyDtoD_v2, cuMemcpyDtoDAsync_v2, (to, from, n), n, to);
    TRANSFER(cuMemcpyPeer, cuMemcpyPeerAsync, (remote, there, from, here, n), n, remote);
    TRANSFER(cuMemcpy2D_v2, cuMemcpy2DAsync_v2, (SHAPE(CUDA_MEMCPY2D, )), n * 3, 0);
    TRANSFER(cuMemcpy3D_v2, cuMemcpy3DAsync_v2,
             (SHAPE(CUDA_MEMCPY3D, .Depth = 5, .srcHeight = 3, .dstHeight = 3)), n * 15, 0);

    TRANSFER(cuMemsetD8_v2, cuMemsetD8Async, (to, 8, n), n, to);
    TRANSFER(cuMemsetD16_v2, cuMemsetD16Async, (to, 16, n), n * 2, to);
    TRANSFER(cuMemsetD32_v2, cuMemsetD32Async, (to, 32, n), n * 4, to);
    TRANSFER(cuMemsetD2D8_v2, cuMemsetD2D8Async, (to, PITCH, 8, n, 3), n * 3, 0);
    TRANSFER(cuMemsetD2D16_v2, cuMemsetD2D16Async, (to, PITCH, 16, n, 3), n * 6, 0);
    TRANSFER(cuMemsetD2D32_v2, cuMemsetD2D32Async, (to, PITCH, 32, n, 3), n * 12, 0);
}

static void driver_allocations(void)
{
    CUdeviceptr device;
    void *host;
    size_t pitch;
    SIZED(cuMemAllocManaged, (&device, n, CU_MEM_ATTACH_GLOBAL), .bytes = n, .address = device);
    CALL(cuMemFree_v2, (device), .address = device);
    SIZED(cuMemAllocPitch_v2, (&device, &pitch, n, 3, 4), .bytes = n * 3, .address = device);
    SIZED(cuMemHostAlloc, (&host, n, 0), .bytes = n, .address = (uint64_t)host);
    CALL(cuMemFreeHost, (host), .address = (uint64_t)host);
    SIZED(cuMemAllocAsync, (&device, n, stream), .stream = stream, .bytes = n, .address = device);
    CALL(cuMemFreeAsync, (device, stream), .stream = stream, .address = device);
    SIZED(cuMemAllocAsync_ptsz, (&device, n, stream), .stream = stream, .bytes = n,
          .address = device);
    CALL(cuMemFreeAsync_ptsz, (device, stream), .stream = stream, .address = device);
    CALL(cuMemAlloc_v2, (&device, 1ull << 50), .bytes = 1ull << 50);
}

static void driver_loads(void)
{
    CUmodule module;
    CUlibrary library;
    CALL(cuModuleLoad, (&module, "/proc/self/exe"), .records = 0);
    CALL(cuModuleLoadDataEx, (&module, "image", 0, NULL, NULL), .records = 0);
    CALL(cuModuleLoadFatBinary, (&module, "image"), .records = 0);
    CALL(cuLibraryLoadData, (&library, "image", NULL, NULL, 0, NULL, NULL, 0), .records = 0);
    CALL(cuLibraryLoadFromFile, (&library, "/proc/self/exe", NULL, NULL, 0, NULL, NULL, 0),
         .records = 0);
}

static void driver_syncs(CUevent event)
{
    CHECK(cuEventRecord(event, stream));
    CALL(cuEventSynchronize, (event), .records = 0);
    CALL(cuStreamSynchronize, (stream), .stream = stream);
    CALL(cuStreamSynchronize_ptsz, (stream), .stream = stream);
    CALL(cuCtxSynchronize, (), .records = 0);
#if CUDA_VERSION >= 13000
    CALL(cuCtxSynchronize_v2, (NULL), .records = 0);
#endif
}

static void runtime_launches(void)
{
    LAUNCH(cudaLaunchKernel, (kernel, grid, block, NULL, 0, stream), 1);
    LAUNCH(cudaLaunchKernel_ptsz, (kernel, grid, block, NULL, 0, stream), 1);
    LAUNCH(cudaLaunchCooperativeKernel, (kernel, grid, block, NULL, 0, stream), 1);
    LAUNCH(cudaLaunchCooperativeKernel_ptsz, (kernel, grid, block, NULL, 0, stream), 1);
#define RUNTIME_CONFIG (&(cudaLaunchConfig_t){.gridDim = grid, .blockDim = block, .stream = stream})
    LAUNCH(cudaLaunchKernelExC, (RUNTIME_CONFIG, kernel, NULL), 1);
    LAUNCH(cudaLaunchKernelExC_ptsz, (RUNTIME_CONFIG, kernel, NULL), 1);

    cudaGraph_t graph;
    cudaGraphExec_t exec;
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    for (int i = 0; i < 2; i++)
        LAUNCH(cudaLaunchKernel, (kernel, grid, block, NULL, 0, stream), 0);
    CHECK(cudaStreamEndCapture(stream, &graph));
    CHECK(cudaGraphInstantiate(&exec, graph, 0));
    CALL(cudaGraphLaunch, (exec, stream), .stream = stream, .records = 2);
    CALL(cudaGraphLaunch_ptsz, (exec, stream), .stream = stream, .records = 2);
}

static void runtime_transfers(void)
{
    void *to, *from, *remote, *host;
    CHECK(cudaSetDevice(1));
    SIZED(cudaMalloc, (&remote, BUFFER_SIZE + n), .bytes = BUFFER_SIZE + n,
          .address = (uint64_t)remote);
    CHECK(cudaSetDevice(0));
    SIZED(cudaMalloc, (&to, BUFFER_SIZE + n), .bytes = BUFFER_SIZE + n, .address = (uint64_t)to);
    SIZED(cudaMalloc, (&from, BUFFER_SIZE + n), .bytes = BUFFER_SIZE + n,
          .address = (uint64_t)from);
    SIZED(cudaMallocHost, (&host, BUFFER_SIZE + n), .bytes = BUFFER_SIZE + n,
          .address = (uint64_t)host);

    TRANSFER(cudaMemcpy, cudaMemcpyAsync, (to, host, n, cudaMemcpyHostToDevice), n, to);
    TRANSFER(cudaMemcpy2D, cudaMemcpy2DAsync,
             (to, PITCH, from, PITCH, n, 3, cudaMemcpyDeviceToDevice), n * 3, 0);
    SIZED(cudaMemcpyPeer, (remote, 1, from, 0, n), .bytes = n, .address = (uint64_t)remote,
          .records = 1);
    SIZED(cudaMemcpyPeerAsync, (remote, 1, from, 0, n, stream), stream, n, (uint64_t)remote,
          .records = 1);
    TRANSFER(cudaMemset, cudaMemsetAsync, (to, 8, n), n, to);
}

static void runtime_allocations(void)
{
    void *base;
    SIZED(cudaMallocManaged, (&base, n, cudaMemAttachGlobal), .bytes = n,
          .address = (uint64_t)base);
    CALL(cudaFree, (base), .address = (uint64_t)base);
    SIZED(cudaHostAlloc, (&base, n, 0), .bytes = n, .address = (uint64_t)base);
    CALL(cudaFreeHost, (base), .address = (uint64_t)base);
    SIZED(cudaMallocAsync, (&base, n, stream), .stream = stream, .bytes = n,
          .address = (uint64_t)base);
    CALL(cudaFreeAsync, (base, stream), .stream = stream, .address = (uint64_t)base);
    SIZED(cudaMallocAsync_ptsz, (&base, n, stream), .stream = stream, .bytes = n,
          .address = (uint64_t)base);
    CALL(cudaFreeAsync_ptsz, (base, stream), .stream = stream, .address = (uint64_t)base);
    CALL(cudaMalloc, (&base, 1ull << 50), .bytes = 1ull << 50);
}

static void runtime_syncs(cudaEvent_t event)
{
    CHECK(cudaEventRecord(event, stream));
    CALL(cudaEventSynchronize, (event), .records = 0);
    CALL(cudaStreamSynchronize, (stream), .stream = stream);
    CALL(cudaStreamSynchronize_ptsz, (stream), .stream = stream);
    CALL(cudaDeviceSynchronize, (), .records = 0);
}

int main(int argc, char **argv)
{
    bool runtime = argc == 2 && !strcmp(argv[1], "runtime");
    if (argc != 1 && !runtime)
        usage("variants [runtime]");

    use_device(0);
    stream = new_stream();
    CUevent event;
    CHECK(cuEventCreate(&event, 0));
    CUmodule module;
    CALL(cuModuleLoadData, (&module, "image"), .records = 0);
    kernel = function_in(module, "variant");

    if (runtime) {
        runtime_launches();
        runtime_transfers();
        runtime_allocations();
        runtime_syncs(event);
    } else {
        driver_launches();
        driver_transfers();
        driver_allocations();
        driver_loads();
        driver_syncs(event);
    }
}
