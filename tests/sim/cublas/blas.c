/* The simulated libcublas: handles, and the real-valued products that PyTorch calls. */
#include "cublaslt/product.h"

struct cublasContext {
    cudaStream_t stream;
    cublasMath_t math_mode;
    cublasPointerMode_t pointer_mode;
};

cublasStatus_t cublasCreate_v2(cublasHandle_t *handle)
{
    *handle = NEW(struct cublasContext);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy_v2(cublasHandle_t handle)
{
    free(handle);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace_v2(cublasHandle_t handle, void *workspace, size_t size)
{
    return CUBLAS_STATUS_SUCCESS;
}

#define SETTING(getter, setter, type, field)                  \
    cublasStatus_t getter(cublasHandle_t handle, type *value) \
    {                                                         \
        *value = handle->field;                               \
        return CUBLAS_STATUS_SUCCESS;                         \
    }                                                         \
    cublasStatus_t setter(cublasHandle_t handle, type value)  \
    {                                                         \
        handle->field = value;                                \
        return CUBLAS_STATUS_SUCCESS;                         \
    }

SETTING(cublasGetStream_v2, cublasSetStream_v2, cudaStream_t, stream)
SETTING(cublasGetMathMode, cublasSetMathMode, cublasMath_t, math_mode)
SETTING(cublasGetPointerMode_v2, cublasSetPointerMode_v2, cublasPointerMode_t, pointer_mode)

/* What follows `parameters` are the members of a `struct product`, in their order. */
#define PRODUCT(api, parameters, ...)                            \
    cublasStatus_t api(cublasHandle_t handle, UNPACK parameters) \
    {                                                            \
        struct product product = {__VA_ARGS__};                  \
        return simLaunchProduct(&product, handle->stream);       \
    }

#define SHAPE cublasOperation_t op_a, cublasOperation_t op_b, int m, int n, int k

#define PRODUCTS_OF(letter, real, type)                                                          \
    PRODUCT(cublas##letter##gemm_v2,                                                             \
            (SHAPE, const real *alpha, const real *a, int lda, const real *b, int ldb,           \
             const real *beta, real *c, int ldc),                                                \
            PLAIN, type, op_a, op_b, m, n, 1)                                                    \
    PRODUCT(cublas##letter##gemmStridedBatched,                                                  \
            (SHAPE, const real *alpha, const real *a, int lda, long long stride_a, const real *b, \
             int ldb, long long stride_b, const real *beta, real *c, int ldc, long long stride_c, \
             int batches),                                                                       \
            BATCHED, type, op_a, op_b, m, n, batches)                                            \
    PRODUCT(cublas##letter##gemv_v2,                                                             \
            (cublasOperation_t op_a, int m, int n, const real *alpha, const real *a, int lda,    \
             const real *x, int step_x, const real *beta, real *y, int step_y),                  \
            WITH_VECTOR, type, op_a, CUBLAS_OP_N, op_a == CUBLAS_OP_N ? m : n, 1, 1)             \
    PRODUCT(cublas##letter##dot_v2,                                                              \
            (int n, const real *x, int step_x, const real *y, int step_y, real *result),         \
            WITH_VECTOR, type, CUBLAS_OP_T, CUBLAS_OP_N, 1, 1, 1)

PRODUCTS_OF(S, float, CUDA_R_32F)
PRODUCTS_OF(D, double, CUDA_R_64F)

PRODUCT(cublasSgemmEx,
        (SHAPE, const float *alpha, const void *a, cudaDataType a_type, int lda, const void *b,
         cudaDataType b_type, int ldb, const float *beta, void *c, cudaDataType c_type, int ldc),
        PLAIN, a_type, op_a, op_b, m, n, 1)
PRODUCT(cublasGemmEx,
        (SHAPE, const void *alpha, const void *a, cudaDataType a_type, int lda, const void *b,
         cudaDataType b_type, int ldb, const void *beta, void *c, cudaDataType c_type, int ldc,
         cublasComputeType_t compute, cublasGemmAlgo_t algorithm),
        PLAIN, a_type, op_a, op_b, m, n, 1)
PRODUCT(cublasGemmStridedBatchedEx,
        (SHAPE, const void *alpha, const void *a, cudaDataType a_type, int lda, long long stride_a,
         const void *b, cudaDataType b_type, int ldb, long long stride_b, const void *beta, void *c,
         cudaDataType c_type, int ldc, long long stride_c, int batches, cublasComputeType_t compute,
         cublasGemmAlgo_t algorithm),
        BATCHED, a_type, op_a, op_b, m, n, batches)
PRODUCT(cublasDotEx,
        (int n, const void *x, cudaDataType x_type, int step_x, const void *y, cudaDataType y_type,
         int step_y, void *result, cudaDataType result_type, cudaDataType compute),
        WITH_VECTOR, x_type, CUBLAS_OP_T, CUBLAS_OP_N, 1, 1, 1)
