/* Reductions, statistics and scans. A reduction takes its axes as TN_AXES(...), TN_ALL_AXES or
 * TN_NO_AXES, and drops them from the result unless `keepdims` leaves them with size 1. Sums keep
 * their accuracy along any axis and at any length, and do not depend on the thread count. */
#ifndef TENON_REDUCE_H
#define TENON_REDUCE_H

#include <tenon/tensor.h>

/** The sum; 0 of no elements. Bool and signed integers give i64, and unsigned ones u64. */
TN_API tn_tensor *tn_sum(tn_tensor *x, tn_ints axes, bool keepdims);
/** The product; 1 of no elements. Bool and signed integers give i64, and unsigned ones u64. */
TN_API tn_tensor *tn_prod(tn_tensor *x, tn_ints axes, bool keepdims);
/** The largest value, or NaN if there is one. Ties share the gradient. An empty axis is an error.
 */
TN_API tn_tensor *tn_max(tn_tensor *x, tn_ints axes, bool keepdims);
/** The smallest value, or NaN if there is one. Ties share the gradient. An empty axis is an error.
 */
TN_API tn_tensor *tn_min(tn_tensor *x, tn_ints axes, bool keepdims);
/** Whether any value is not zero, as bool; false of no elements. */
TN_API tn_tensor *tn_any(tn_tensor *x, tn_ints axes, bool keepdims);
/** Whether no value is zero, as bool; true of no elements. */
TN_API tn_tensor *tn_all(tn_tensor *x, tn_ints axes, bool keepdims);
/** How many values are not zero, as i64. */
TN_API tn_tensor *tn_count_nonzero(tn_tensor *x, tn_ints axes, bool keepdims);

/** The i64 index of the first largest value along one axis, or with TN_ALL_AXES in row-major order.
 * NaN wins. An empty axis is an error. */
TN_API tn_tensor *tn_argmax(tn_tensor *x, tn_ints axes, bool keepdims);
/** The i64 index of the first smallest value along one axis, or with TN_ALL_AXES in row-major
 * order. NaN wins. An empty axis is an error. */
TN_API tn_tensor *tn_argmin(tn_tensor *x, tn_ints axes, bool keepdims);

/** The mean; NaN of no elements. Bool and integers give the default floating-point dtype. */
TN_API tn_tensor *tn_mean(tn_tensor *x, tn_ints axes, bool keepdims);
/** The variance: the sum of squared distances from the mean, over the count less `correction` (0
 * for a population, 1 for a sample); NaN unless that is positive. The result is real, and bool and
 * integers give the default floating-point dtype. */
TN_API tn_tensor *tn_var(tn_tensor *x, tn_ints axes, double correction, bool keepdims);
/** The standard deviation: the square root of the variance. */
TN_API tn_tensor *tn_std(tn_tensor *x, tn_ints axes, double correction, bool keepdims);
/** log(sum(exp(x))) of real floating-point values, without overflow; -inf of no elements. */
TN_API tn_tensor *tn_logsumexp(tn_tensor *x, tn_ints axes, bool keepdims);
/** The middle value, or the mean of the two middle ones, as in NumPy; NaN if there is one. Bool and
 * integers give the default floating-point dtype. An empty axis is an error. */
TN_API tn_tensor *tn_median(tn_tensor *x, tn_ints axes, bool keepdims);

/** Whether the shapes are equal and every |a - b| <= atol + rtol * |b|. NumPy's tolerances are 1e-5
 * and 1e-8. NaN is close to NaN only with `equal_nan`. False after an error. */
TN_API bool tn_allclose(tn_tensor *a, tn_tensor *b, double rtol, double atol, bool equal_nan);
/** Whether the shapes and all the values are equal. False after an error. */
TN_API bool tn_array_equal(tn_tensor *a, tn_tensor *b);

/** The running sum along an axis, in the dtype that tn_sum gives. `include_initial` puts a 0 first.
 */
TN_API tn_tensor *tn_cumulative_sum(tn_tensor *x, int axis, bool include_initial);
/** The running product along an axis, in the dtype that tn_prod gives. `include_initial` puts a 1
 * first. */
TN_API tn_tensor *tn_cumulative_prod(tn_tensor *x, int axis, bool include_initial);
/** The difference of neighbours along an axis, taken `n` times; of bools, whether they differ.
 * `prepend` and `append`, unless NULL, are first joined to `x` along that axis. */
TN_API tn_tensor *tn_diff(tn_tensor *x, int axis, int64_t n, tn_tensor *prepend, tn_tensor *append);

#endif
