/* What the ops that run along axes share. Sets of axes are masks, as tn_check_axes gives them. */
#ifndef TN_OPS_REDUCE_H
#define TN_OPS_REDUCE_H

#include "graph/op.h"
#include "kernel/reduce.h"

/* The dtype of a sum or product of `dtype`. */
static inline tn_dtype tn_sum_dtype(tn_dtype dtype) {
    return tn_isdtype(dtype, TN_KIND_BOOL | TN_KIND_SIGNED) ? TN_I64
           : tn_isdtype(dtype, TN_KIND_UNSIGNED)            ? TN_U64
                                                            : dtype;
}

/* Checks the arguments that every reduction has, and gives the mask of `axes`. */
tn_status tn_check_reduction(const char *op, tn_tensor *x, unsigned kinds, tn_ints axes,
                             uint64_t *mask);

/* Raises TN_ERROR_EMPTY_INPUT if one of the axes is empty. */
tn_status tn_check_not_empty(const char *op, const tn_tensor *x, uint64_t axes);

/* How many elements go into each result. */
int64_t tn_reduced_count(const tn_tensor *x, uint64_t axes);

/* The shape of the results. */
void tn_reduced_shape(const tn_tensor *x, uint64_t axes, bool keepdims, tn_dims *shape);

/* TN_PRIMITIVE_REDUCE as an op, on checked arguments. */
tn_tensor *tn_reduce(const char *op, tn_tensor *x, tn_reduce_params params);

/* The same on `x` cast to `dtype`, which is bool or the real dtype of the result. The CPU casts as
 * it reads. Needs a scope. */
tn_tensor *tn_reduce_cast(const char *op, tn_tensor *x, tn_dtype dtype, tn_reduce_params params);

/* `x` with the axes merged, in row-major order, into a new last axis. Needs a scope. */
tn_tensor *tn_merge_axes_last(tn_tensor *x, uint64_t axes);

#endif
