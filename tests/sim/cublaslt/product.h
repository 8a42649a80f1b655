/* A matrix product, for both simulated cuBLAS libraries. It is one launch, and computes nothing. */
#pragma once

#include "link.h"

#include <cublas_api.h>

/* Nothing is computed, so most of cuBLAS's parameters go unread. */
#pragma GCC diagnostic ignored "-Wunused-parameter"

/* Each has a kernel of its own for every type and pair of transpositions. */
enum product_form { PLAIN, BATCHED, WITH_EPILOGUE, WITH_VECTOR, PRODUCT_FORMS };

struct product {
    enum product_form form;
    cudaDataType type;
    cublasOperation_t transpose_a, transpose_b;
    uint64_t rows, columns, batches;
};

/* Exported by libcublasLt, on which libcublas depends as NVIDIA's does. */
cublasStatus_t simLaunchProduct(const struct product *product, cudaStream_t stream);
