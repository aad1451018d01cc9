/* The kernels that place values in a row that rises. */
#ifndef TN_BACKEND_CPU_SEARCH_H
#define TN_BACKEND_CPU_SEARCH_H

#include "backend/cpu/isa.h"

#include <tenon/dtype.h>

/* Sets each place to how many entries are below its value, or with `right` not above it. NaN is
 * above every number. The length must fit a signed integer of an entry's size. */
typedef void tn_searcher(int64_t *places, const void *values, int64_t count, const void *row,
                         int64_t length, bool right);

typedef struct {
    tn_searcher *by_dtype[TN_DTYPE_COUNT]; /* for f32, f64, i32, i64 and u64 */
} tn_search_kernels;

TN_SIMD_DECLARE(tn_search_kernels, tn_search_kernels);

#endif
