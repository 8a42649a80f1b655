/* Each thread's last error, and the names of errors. */
#include "runtime.h"

static __thread cudaError_t last_error;

cudaError_t remember(int status)
{
    if (status != cudaSuccess && status != cudaErrorNotReady)
        last_error = status;
    return status;
}

cudaError_t cudaPeekAtLastError(void)
{
    return last_error;
}

cudaError_t cudaGetLastError(void)
{
    cudaError_t error = last_error;
    last_error = cudaSuccess;
    return error;
}

/* The driver's name of the same number. */
const char *cudaGetErrorName(cudaError_t error)
{
    const char *name;
    if (cuGetErrorName((CUresult)error, &name) != CUDA_SUCCESS)
        return "unrecognized error code";
    return name;
}

const char *cudaGetErrorString(cudaError_t error)
{
    return cudaGetErrorName(error);
}
