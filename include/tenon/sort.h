/* Sorting, searching and sets. One order holds throughout: NaN is greater than every number, and
 * -0 equals 0. Indices and counts are i64. A function with several results stores them through
 * pointers, of which any may be NULL; on failure each result is NULL. */
#ifndef TENON_SORT_H
#define TENON_SORT_H

#include <tenon/tensor.h>

/** The real or bool values in order along an axis. The sort is stable. NaN is last, or first if
 * `descending`. */
TN_API tn_tensor *tn_sort(tn_tensor *x, int axis, bool descending);
/** The indices that sort `x` along an axis. Equal values keep their order, in either direction. */
TN_API tn_tensor *tn_argsort(tn_tensor *x, int axis, bool descending);
/** The `k` largest values along an axis, or the `k` smallest, in order from the most extreme, and
 * their indices. Of equal values the earlier is taken first. */
TN_API tn_status tn_topk(tn_tensor *x, int64_t k, int axis, bool largest, tn_tensor **values,
                         tn_tensor **indices);

/** Which end of a run of equal values a search finds. */
typedef enum { TN_SIDE_LEFT, TN_SIDE_RIGHT } tn_side;

/** For each of `values`, the place in the rising 1-d `sorted` where it could be inserted in order.
 * `sorter`, unless NULL, holds the indices that put `sorted` in order. */
TN_API tn_tensor *tn_searchsorted(tn_tensor *sorted, tn_tensor *values, tn_side side,
                                  tn_tensor *sorter);
/** Whether each element of `x` equals some element of `set`, or with `invert` none. */
TN_API tn_tensor *tn_isin(tn_tensor *x, tn_tensor *set, bool invert);

/** The distinct values, in rising order (complex ones by their real parts first). Each NaN is
 * distinct. The result's shape depends on the data. */
TN_API tn_tensor *tn_unique_values(tn_tensor *x);
/** The distinct values, and how often each occurs. */
TN_API tn_status tn_unique_counts(tn_tensor *x, tn_tensor **values, tn_tensor **counts);
/** The distinct values, and in the shape of `x` the place of each element among them. */
TN_API tn_status tn_unique_inverse(tn_tensor *x, tn_tensor **values, tn_tensor **inverse_indices);
/** The distinct values, the row-major index at which each first occurs, the place of each element
 * among them, and how often each occurs. */
TN_API tn_status tn_unique_all(tn_tensor *x, tn_tensor **values, tn_tensor **indices,
                               tn_tensor **inverse_indices, tn_tensor **counts);

/** How often each of 0, 1, 2 and so on occurs in a 1-d tensor of integers that are not negative;
 * or, unless `weights` is NULL, the sum of each one's weights. The result reaches to the largest
 * value, and has at least `minlength` entries. */
TN_API tn_tensor *tn_bincount(tn_tensor *x, tn_tensor *weights, int64_t minlength);

#endif
