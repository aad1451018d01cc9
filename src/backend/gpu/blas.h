/* A matmul launch in the form that BLAS libraries take. */
#ifndef TN_BACKEND_GPU_BLAS_H
#define TN_BACKEND_GPU_BLAS_H

#include "backend/gpu/gpu.h"

/* A batch of row-major matrices. Steps are in elements. */
typedef struct {
    char *address;
    int64_t row_step, batch_step;
    bool transposed; /* what lies in memory is its transpose */
} tn_blas_matrix;

/* c [m, n] = a [m, k] b [k, n] + addend + row, of a floating-point or complex dtype. No size is 0,
 * and each size and row step fits an int. */
typedef struct {
    const char *op;
    tn_dtype dtype, result_dtype; /* of a and b; of the others, which may be f32 for 16 bits */
    int64_t batch, m, n, k;
    tn_blas_matrix a, b, c;
    char *addend; /* laid out as c, which it may be; or NULL */
    char *row;    /* n adjacent elements that are added to each row; or NULL */
} tn_blas_product;

typedef struct {
    /* Sets `*done`, unless it has no kernel for the product. */
    tn_status (*multiply)(tn_gpu *gpu, const tn_blas_product *product, bool *done);
    bool has_epilogue; /* it takes a `row` of a real dtype, and an `addend` that is not c */
} tn_blas;

/* The multiplications in a matmul launch. */
double tn_matmul_work(const tn_launch *launch);

/* Whether each matrix is far smaller than a library's tile, however many there are. */
bool tn_matmul_is_tiny(const tn_launch *launch);

/* As a tn_gpu_library, copying those operands whose layouts BLAS cannot describe. */
tn_status tn_blas_matmul(tn_gpu *gpu, const tn_blas *blas, const tn_launch *launch, bool *done);

#endif
