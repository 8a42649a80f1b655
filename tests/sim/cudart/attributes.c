/* What the driver knows of kernels and memory. */
#include "runtime.h"

static CUresult describe_function(struct cudaFuncAttributes *out, CUfunction function)
{
    *out = (struct cudaFuncAttributes){0};
    cuFuncGetAttribute(&out->maxThreadsPerBlock, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function);
    cuFuncGetAttribute(&out->numRegs, CU_FUNC_ATTRIBUTE_NUM_REGS, function);
    cuFuncGetAttribute(&out->ptxVersion, CU_FUNC_ATTRIBUTE_PTX_VERSION, function);
    return cuFuncGetAttribute(&out->binaryVersion, CU_FUNC_ATTRIBUTE_BINARY_VERSION, function);
}

API(cudaFuncGetAttributes, v3020, (struct cudaFuncAttributes *out, const void *kernel),
    (out, kernel), describe_function(out, function_of(kernel)))
API(cudaFuncSetAttribute, v9000, (const void *kernel, enum cudaFuncAttribute attribute, int value),
    (kernel, attribute, value),
    cuFuncSetAttribute(function_of(kernel), (CUfunction_attribute)attribute, value))
API(cudaOccupancyMaxActiveBlocksPerMultiprocessor, v6050,
    (int *blocks, const void *kernel, int size, size_t shared), (blocks, kernel, size, shared),
    cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks, function_of(kernel), size, shared))
API(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, v7000,
    (int *blocks, const void *kernel, int size, size_t shared, unsigned flags),
    (blocks, kernel, size, shared, flags),
    cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks, function_of(kernel), size, shared))

static CUresult describe_pointer(struct cudaPointerAttributes *out, const void *pointer)
{
    CUdeviceptr address = (CUdeviceptr)pointer;
    *out = (struct cudaPointerAttributes){.type = cudaMemoryTypeUnregistered,
                                          .device = cudaInvalidDeviceId,
                                          .hostPointer = (void *)pointer};
    unsigned type, managed;
    if (cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address) != CUDA_SUCCESS)
        return CUDA_SUCCESS;
    cuPointerGetAttribute(&managed, CU_POINTER_ATTRIBUTE_IS_MANAGED, address);
    cuPointerGetAttribute(&out->device, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address);
    out->devicePointer = (void *)pointer;
    if (managed) {
        out->type = cudaMemoryTypeManaged;
    } else if (type == CU_MEMORYTYPE_HOST) {
        out->type = cudaMemoryTypeHost;
    } else {
        out->type = cudaMemoryTypeDevice;
        out->hostPointer = NULL;
    }
    return CUDA_SUCCESS;
}

API(cudaPointerGetAttributes, v4000, (struct cudaPointerAttributes *out, const void *pointer),
    (out, pointer), describe_pointer(out, pointer))
API(cudaMemGetInfo, v3020, (size_t *available, size_t *total), (available, total),
    cuMemGetInfo_v2(available, total))
