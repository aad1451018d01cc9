/* New tensors with set values. A value that an integer or bool dtype cannot hold is an error. */
#ifndef TENON_CREATE_H
#define TENON_CREATE_H

#include <tenon/tensor.h>

/** A new tensor of zeros. */
TN_API tn_tensor *tn_zeros(tn_ints shape, tn_dtype dtype);
/** A new tensor of ones. */
TN_API tn_tensor *tn_ones(tn_ints shape, tn_dtype dtype);
/** A new tensor with `value` everywhere. */
TN_API tn_tensor *tn_full_number(tn_ints shape, tn_number value, tn_dtype dtype);

/** Zeros with the shape, dtype and device of `x`, and its axes in the same order in memory. The
 * result has no history; inside a vmap it is batched if `x` is. */
TN_API tn_tensor *tn_zeros_like(tn_tensor *x);
/** Ones with the shape, dtype and device of `x`. */
TN_API tn_tensor *tn_ones_like(tn_tensor *x);
/** `value` everywhere, with the shape and device of `x`, and `dtype`. */
TN_API tn_tensor *tn_full_like_number(tn_tensor *x, tn_number value, tn_dtype dtype);

/** Sets every element of `x` to `value`. The write is differentiated, as tn_copy_from's is. */
TN_API tn_status tn_fill_number_(tn_tensor *x, tn_number value);

/** The real numbers from `start`, `step` apart, that come before `stop`. If all three are integers
 * the count is exact, and so are the values of an integer dtype. */
TN_API tn_tensor *tn_arange_numbers(tn_number start, tn_number stop, tn_number step,
                                    tn_dtype dtype);
/** `count` evenly spaced values from `start`: to exactly `stop` with `endpoint`, else to one step
 * before it. An integer dtype rounds them down. */
TN_API tn_tensor *tn_linspace_numbers(tn_number start, tn_number stop, int64_t count, bool endpoint,
                                      tn_dtype dtype);

/* The same functions on any C number or tn_number: `tn_arange(0, 10, 2, TN_I64)`. */
#define tn_full(shape, value, dtype) tn_full_number(shape, TN_NUMBER(value), dtype)
#define tn_full_like(x, value, dtype) tn_full_like_number(x, TN_NUMBER(value), dtype)
#define tn_fill_(x, value) tn_fill_number_(x, TN_NUMBER(value))
#define tn_arange(start, stop, step, dtype) \
    tn_arange_numbers(TN_NUMBER(start), TN_NUMBER(stop), TN_NUMBER(step), dtype)
#define tn_linspace(start, stop, count, endpoint, dtype) \
    tn_linspace_numbers(TN_NUMBER(start), TN_NUMBER(stop), count, endpoint, dtype)

/** A matrix with ones on diagonal `k` and zeros elsewhere. A positive `k` is above the main one. */
TN_API tn_tensor *tn_eye(int64_t rows, int64_t columns, int64_t k, tn_dtype dtype);
/** The matrices in the last two axes of `x`, with zeros above diagonal `k`. */
TN_API tn_tensor *tn_tril(tn_tensor *x, int64_t k);
/** The matrices in the last two axes of `x`, with zeros below diagonal `k`. */
TN_API tn_tensor *tn_triu(tn_tensor *x, int64_t k);
/** A new last axis of size `classes`, which is 1 at each of the integer `labels` and 0 elsewhere.
 * A negative label counts from the end. */
TN_API tn_tensor *tn_one_hot(tn_tensor *labels, int64_t classes, tn_dtype dtype);

/** Vector i runs along axis i of a grid; TN_GRID_XY exchanges the first two, as plots want. */
typedef enum { TN_GRID_XY, TN_GRID_IJ } tn_grid_indexing;

/** Sets `grids[i]` to a view that repeats vector i over the grid that all the `vectors` span. */
TN_API tn_status tn_meshgrid(tn_tensors vectors, tn_grid_indexing indexing, tn_tensor **grids);

#endif
