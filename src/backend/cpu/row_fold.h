/* The row reductions of kernel programs. */
#ifndef TN_BACKEND_CPU_ROW_FOLD_H
#define TN_BACKEND_CPU_ROW_FOLD_H

#include "backend/cpu/isa.h"
#include "core/dtype.h"

/* Folds each of `rows` adjacent rows of `length` elements in `x`; row i gives y[i * step]. An empty
 * row gives 0 or -infinity. A row's result does not depend on the other rows or on their number. */
typedef void tn_row_fold(int64_t rows, int64_t length, void *y, int64_t step, const void *x);

typedef struct {
    tn_row_fold *sum[TN_DTYPE_COUNT], *max[TN_DTYPE_COUNT]; /* for f32 and f64 */
} tn_row_folds;

TN_SIMD_DECLARE(tn_row_folds, tn_row_folds);

#endif
