/* The kernels that reduce one block of dense rows. */
#ifndef TN_BACKEND_CPU_REDUCE_H
#define TN_BACKEND_CPU_REDUCE_H

#include "backend/cpu/isa.h"
#include "kernel/reduce.h"

#include <tenon/dtype.h>

/* `rows` rows of `width` adjacent elements, at least one of each. Steps count elements. */
typedef struct {
    const void *x;
    int64_t rows, width, step;
    void *y;          /* dense results */
    int64_t *indices; /* in a search: where each result is, counted from `first` */
    int64_t first;

    /* TN_REDUCE_SQUARES measures from these means. Those of a row's columns are adjacent;
     * `center_step` leads to the next row's, or the next batch's. */
    const void *center;
    int64_t center_step;

    /* For column kernels: this many such blocks, whose results follow one another. */
    int64_t batches, batch_step;
    bool resume; /* `y` and `indices` hold the results of earlier rows */
} tn_reduce_block;

typedef void tn_reduce_kernel(const tn_reduce_block *block);

typedef struct {
    tn_reduce_kernel *rows;    /* one result for each row */
    tn_reduce_kernel *columns; /* one result for each column */
} tn_reducer;

/* NULL where a dtype has no kernel of its own. Those of under 4 bytes search only rows. */
typedef struct {
    tn_reducer reduce[TN_DTYPE_COUNT][TN_REDUCE_SQUARES + 1];
    tn_reducer search[TN_DTYPE_COUNT][TN_REDUCE_MIN + 1];
    /* y = y * factor / divisor, for `count` values that are f32, f64, or u64 with no divisor. */
    void (*scale[TN_DTYPE_COUNT])(void *y, int64_t count, int64_t factor, double divisor);
} tn_reduce_kernels;

TN_SIMD_DECLARE(tn_reduce_kernels, tn_reduce_kernels);

#endif
