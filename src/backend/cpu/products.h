/* Matrix products on the thread pool. */
#ifndef TN_BACKEND_CPU_PRODUCTS_H
#define TN_BACKEND_CPU_PRODUCTS_H

#include "backend/cpu/gemm.h"

typedef struct {
    int64_t size;
    int64_t strides[3]; /* of a, b and c, in elements */
} tn_batch_axis;

/* A batch of products of one size. They share the bias. */
typedef struct {
    tn_gemm gemm; /* the first */
    const tn_gemm_kernels *kernels;
    tn_dtype dtype; /* of c */
    int64_t itemsize, count;
    int rank;
    tn_batch_axis batch[TN_MAX_RANK]; /* the fastest first */
} tn_products;

tn_status tn_run_products(const tn_products *products);

/* One f32 product whose b alone is of a 16-bit `dtype`, and has adjacent rows or columns. */
tn_status tn_multiply_by_halves(const tn_gemm *gemm, tn_dtype dtype);

#endif
