/* The simulated libcublasLt. Descriptors keep only what picks a kernel and its grid. */
#include "product.h"

#include <cublasLt.h>

struct operation {
    cublasOperation_t transpose_a, transpose_b;
};

struct layout {
    cudaDataType type;
    uint64_t rows, columns;
    int32_t batches;
};

static cublasStatus_t release(void *descriptor)
{
    free(descriptor);
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t set(void *field, size_t field_size, const void *value, size_t size)
{
    if (!value || size != field_size)
        return CUBLAS_STATUS_INVALID_VALUE;
    memcpy(field, value, size);
    return CUBLAS_STATUS_SUCCESS;
}

size_t cublasLtGetVersion(void)
{
    return CUBLAS_VERSION;
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *out, cublasComputeType_t compute,
                                        cudaDataType_t scale)
{
    *out = (cublasLtMatmulDesc_t)NEW(struct operation);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t descriptor,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              const void *value, size_t size)
{
    struct operation *operation = (struct operation *)descriptor;
    if (attribute == CUBLASLT_MATMUL_DESC_TRANSA)
        return set(&operation->transpose_a, sizeof operation->transpose_a, value, size);
    if (attribute == CUBLASLT_MATMUL_DESC_TRANSB)
        return set(&operation->transpose_b, sizeof operation->transpose_b, value, size);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t descriptor)
{
    return release(descriptor);
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *out, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t stride)
{
    struct layout *layout = NEW(struct layout);
    *layout = (struct layout){type, rows, columns, 1};
    *out = (cublasLtMatrixLayout_t)layout;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t descriptor,
                                                cublasLtMatrixLayoutAttribute_t attribute,
                                                const void *value, size_t size)
{
    struct layout *layout = (struct layout *)descriptor;
    if (attribute == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT)
        return set(&layout->batches, sizeof layout->batches, value, size);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t descriptor)
{
    return release(descriptor);
}

/* There is one algorithm, so preferences have no effect. */
cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *out)
{
    *out = NEW(cublasLtMatmulPreferenceOpaque_t);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void *value, size_t size)
{
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference)
{
    return release(preference);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t results[], int *found)
{
    if (wanted < 1)
        return CUBLAS_STATUS_INVALID_VALUE;
    results[0] = (cublasLtMatmulHeuristicResult_t){.state = CUBLAS_STATUS_SUCCESS};
    *found = 1;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t descriptor,
                              const void *alpha, const void *a, cublasLtMatrixLayout_t a_layout,
                              const void *b, cublasLtMatrixLayout_t b_layout, const void *beta,
                              const void *c, cublasLtMatrixLayout_t c_layout, void *d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t *algorithm,
                              void *workspace, size_t workspace_size, cudaStream_t stream)
{
    const struct operation *operation = (struct operation *)descriptor;
    const struct layout *input = (struct layout *)a_layout;
    const struct layout *output = (struct layout *)d_layout;
    struct product product = {.form = WITH_EPILOGUE,
                              .type = input->type,
                              .transpose_a = operation->transpose_a,
                              .transpose_b = operation->transpose_b,
                              .rows = output->rows,
                              .columns = output->columns,
                              .batches = output->batches};
    return simLaunchProduct(&product, stream);
}
