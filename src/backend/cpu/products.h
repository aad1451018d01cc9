/* Matrix products on the thread pool. */
#ifndef TN_BACKEND_CPU_PRODUCTS_H
#define TN_BACKEND_CPU_PRODUCTS_H

#include "backend/cpu/gemm.h"

enum { TN_SHORT_SUM = 32 };

/* A batch of products of one size. They share the bias. */
typedef struct {
    tn_gemm gemm; /* the first */
    const tn_gemm_kernels *kernels;
    tn_dtype dtype; /* of the sums and the bias */
    /* Of a, b and c in memory: that, or a narrower one which is converted in the cache. A narrow c
     * needs a k of at most TN_SHORT_SUM, and cannot be added to. */
    tn_dtype stored[3];
    int64_t itemsize, count;
    int rank;
    tn_batch_axis batch[TN_MAX_RANK]; /* the fastest first */
} tn_products;

tn_status tn_run_products(const tn_products *products);

/* One of those with a narrow operand. It takes this much more space than the kernels. */
enum { TN_WIDENING_SPACE = 3 * 6144 * 4 };
void tn_multiply_narrow(const tn_products *products, const tn_gemm *whole, char *space);

#endif
