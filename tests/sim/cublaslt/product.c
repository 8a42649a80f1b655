/* Launches a product under a name like those of cuBLAS's kernels for an A100. */
#include "product.h"

enum { TILE = 128, THREADS = 128, DURATION_FACTOR = 4 };

static const struct {
    cudaDataType type;
    const char *family;
} types[] = {
    {CUDA_R_32F, "sgemm"},
    {CUDA_R_64F, "dgemm"},
    {CUDA_R_16F, "fp16_s16816gemm_fp16"},
    {CUDA_R_16BF, "bf16_s16816gemm_bf16"},
};

static const char *const tilings[PRODUCT_FORMS] = {
    [PLAIN] = "128x128_ldg8_f2f",
    [BATCHED] = "64x64_ldg8_f2f",
    [WITH_EPILOGUE] = "128x64_ldg8_relu_f2f",
    [WITH_VECTOR] = "32x32_sliced1x4",
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static CUfunction functions[LENGTH(types)][PRODUCT_FORMS][2][2];

static CUfunction load(const char *name)
{
    CUlibrary library;
    CUkernel kernel;
    if (cuLibraryLoadData(&library, "", NULL, NULL, 0, NULL, NULL, 0) != CUDA_SUCCESS)
        return NULL;
    if (cuLibraryGetKernel(&kernel, library, name) != CUDA_SUCCESS)
        return NULL;
    simSetDuration((CUfunction)kernel, DURATION_FACTOR * framework_kernel_ns());
    return (CUfunction)kernel;
}

static CUfunction function_for(const struct product *product, size_t type)
{
    bool a = product->transpose_a != CUBLAS_OP_N;
    bool b = product->transpose_b != CUBLAS_OP_N;
    CUfunction *slot = &functions[type][product->form][a][b];
    pthread_mutex_lock(&lock);
    if (!*slot) {
        char name[96];
        snprintf(name, sizeof name, "ampere_%s_%s_%c%c", types[type].family, tilings[product->form],
                 a ? 't' : 'n', b ? 't' : 'n');
        *slot = load(name);
    }
    CUfunction function = *slot;
    pthread_mutex_unlock(&lock);
    return function;
}

static unsigned tiles(uint64_t length)
{
    return (length + TILE - 1) / TILE;
}

cublasStatus_t simLaunchProduct(const struct product *product, cudaStream_t stream)
{
    size_t type = 0;
    while (type < LENGTH(types) && types[type].type != product->type)
        type++;
    if (type == LENGTH(types)) {
        fprintf(stderr, "sim: a matrix product of cudaDataType %d is not simulated\n", product->type);
        return CUBLAS_STATUS_NOT_SUPPORTED;
    }
    if (!product->rows || !product->columns || !product->batches)
        return CUBLAS_STATUS_SUCCESS;
    CUresult status =
        cuLaunchKernel(function_for(product, type), tiles(product->rows), tiles(product->columns),
                       product->batches, THREADS, 1, 1, 0, stream, NULL, NULL);
    return status ? CUBLAS_STATUS_EXECUTION_FAILED : CUBLAS_STATUS_SUCCESS;
}
