/* Questions about the driver and its devices. They make no context, and CUPTI is not told of them. */
#include "runtime.h"

static CUresult check_device(int device)
{
    CUresult status = cuInit(0);
    CUdevice found;
    return status ? status : cuDeviceGet(&found, device);
}

cudaError_t cudaDriverGetVersion(int *version)
{
    return remember(cuDriverGetVersion(version));
}

cudaError_t cudaRuntimeGetVersion(int *version)
{
    *version = CUDART_VERSION;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count)
{
    *count = 0;
    CUresult status = cuInit(0);
    return remember(status ? status : cuDeviceGetCount(count));
}

cudaError_t cudaGetDevice(int *device)
{
    CUcontext context = simDriver.current_context();
    *device = context ? context->device : 0;
    return context ? cudaSuccess : remember(cuInit(0));
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int device)
{
    CUresult status = cuInit(0);
    if (status)
        return remember(status);
    return remember(cuDeviceGetAttribute(value, (CUdevice_attribute)attribute, device));
}

cudaError_t cudaDeviceGetPCIBusId(char *text, int length, int device)
{
    CUresult status = cuInit(0);
    return remember(status ? status : cuDeviceGetPCIBusId(text, length, device));
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest)
{
    if (least)
        *least = 0;
    if (greatest)
        *greatest = -5;
    return cudaSuccess;
}

/* Copies between devices work without it. */
cudaError_t cudaDeviceCanAccessPeer(int *can_access, int device, int peer)
{
    *can_access = false;
    CUresult status = check_device(device);
    return remember(status ? status : check_device(peer));
}

static int read_attribute(CUdevice_attribute attribute, int device)
{
    int value = 0;
    cuDeviceGetAttribute(&value, attribute, device);
    return value;
}

#define GET(name) read_attribute(CU_DEVICE_ATTRIBUTE_##name, device)

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device)
{
    CUresult status = check_device(device);
    if (status)
        return remember(status);
    *properties = (struct cudaDeviceProp){
        .major = GET(COMPUTE_CAPABILITY_MAJOR),
        .minor = GET(COMPUTE_CAPABILITY_MINOR),
        .pciBusID = GET(PCI_BUS_ID),
        .multiProcessorCount = GET(MULTIPROCESSOR_COUNT),
        .warpSize = GET(WARP_SIZE),
        .maxThreadsPerBlock = GET(MAX_THREADS_PER_BLOCK),
        .maxThreadsPerMultiProcessor = GET(MAX_THREADS_PER_MULTIPROCESSOR),
        .maxBlocksPerMultiProcessor = GET(MAX_BLOCKS_PER_MULTIPROCESSOR),
        .maxThreadsDim = {GET(MAX_BLOCK_DIM_X), GET(MAX_BLOCK_DIM_Y), GET(MAX_BLOCK_DIM_Z)},
        .maxGridSize = {GET(MAX_GRID_DIM_X), GET(MAX_GRID_DIM_Y), GET(MAX_GRID_DIM_Z)},
        .sharedMemPerBlock = GET(MAX_SHARED_MEMORY_PER_BLOCK),
        .sharedMemPerBlockOptin = GET(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
        .sharedMemPerMultiprocessor = GET(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
        .regsPerBlock = GET(MAX_REGISTERS_PER_BLOCK),
        .regsPerMultiprocessor = GET(MAX_REGISTERS_PER_MULTIPROCESSOR),
        .l2CacheSize = GET(L2_CACHE_SIZE),
        .memoryBusWidth = GET(GLOBAL_MEMORY_BUS_WIDTH),
        .unifiedAddressing = GET(UNIFIED_ADDRESSING),
        .cooperativeLaunch = GET(COOPERATIVE_LAUNCH),
        .memoryPoolsSupported = GET(MEMORY_POOLS_SUPPORTED),
    };
    cuDeviceGetName(properties->name, sizeof properties->name, device);
    cuDeviceGetUuid_v2(&properties->uuid, device);
    cuDeviceTotalMem_v2(&properties->totalGlobalMem, device);
    return cudaSuccess;
}

#if CUDART_VERSION >= 12050
/* A function that the driver lacks is no error here: the caller gets a null address. */
cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **address, unsigned version,
                                             unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *found)
{
    CUresult status =
        cuGetProcAddress_v2(name, address, version, flags, (CUdriverProcAddressQueryResult *)found);
    return status == CUDA_ERROR_NOT_FOUND ? cudaSuccess : remember(status);
}
#endif
