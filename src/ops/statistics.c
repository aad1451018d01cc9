/* Means, spreads and comparisons of whole tensors, on top of the reductions. */
#include "backend/cpu/pointwise.h"
#include "graph/write.h"
#include "ops/fused.h"
#include "ops/reduce.h"
#include "ops/sort.h"

#include <math.h>
#include <string.h>
#include <tenon/tenon.h>

/* Integers go through f64, which keeps the differences between large ones. */
static tn_dtype statistic_dtype(const tn_tensor *x) {
    return tn_isdtype(x->dtype, TN_KIND_INEXACT) ? x->dtype : TN_F64;
}

/* Ends the scope with a statistic of `x` in the dtype that callers get. */
static tn_tensor *end_with_statistic(const tn_tensor *x, tn_tensor *statistic) {
    if (!tn_isdtype(x->dtype, TN_KIND_INEXACT))
        statistic = tn_astype(statistic, tn_get_default_dtype());
    else if (tn_isdtype(x->dtype, TN_KIND_FLOAT) && tn_dtype_of(statistic) != x->dtype)
        statistic = tn_astype(statistic, x->dtype);
    return tn_scope_end_with(statistic);
}

tn_tensor *tn_mean(tn_tensor *x, tn_ints axes, bool keepdims) {
    tn_reduce_params params = {.kind = TN_REDUCE_SUM, .keepdims = keepdims};
    if (tn_check_reduction("mean", x, TN_KIND_ANY, axes, &params.axes))
        return tn_failure();
    params.divisor = (double)tn_reduced_count(x, params.axes);
    params.dtype = statistic_dtype(x);
    tn_scope_begin();
    return end_with_statistic(x, tn_reduce("mean", x, params));
}

/* The variances of the two parts, added up. The parts are one tensor where an axis is left for
 * them, so that the gradient is made in one piece. */
static tn_tensor *complex_variance(const char *op, tn_tensor *x, tn_reduce_params params) {
    if (x->rank == TN_MAX_RANK || x->conj)
        return tn_add(tn_reduce(op, tn_real(x), params), tn_reduce(op, tn_imag(x), params));
    return tn_sum(tn_reduce(op, tn_view_as_real(x), params), TN_AXES(-1), false);
}

/* The variance, or its square root, which is taken before rounding to 16 bits. */
static tn_tensor *dispersion(const char *op, tn_tensor *x, tn_ints axes, double correction,
                             bool keepdims, bool root) {
    tn_reduce_params params = {.kind = TN_REDUCE_SQUARES, .keepdims = keepdims};
    if (tn_check_reduction(op, x, TN_KIND_ANY, axes, &params.axes))
        return tn_failure();
    double count = (double)tn_reduced_count(x, params.axes);
    params.divisor = count > 0 && count > correction ? count - correction : NAN;
    params.dtype = tn_compute_dtype(tn_real_dtype(statistic_dtype(x)));
    tn_scope_begin();
    tn_tensor *variance = tn_isdtype(x->dtype, TN_KIND_COMPLEX) ? complex_variance(op, x, params)
                                                                : tn_reduce(op, x, params);
    return end_with_statistic(x, root ? tn_sqrt(variance) : variance);
}

tn_tensor *tn_var(tn_tensor *x, tn_ints axes, double correction, bool keepdims) {
    return dispersion("var", x, axes, correction, keepdims, false);
}

tn_tensor *tn_std(tn_tensor *x, tn_ints axes, double correction, bool keepdims) {
    return dispersion("std", x, axes, correction, keepdims, true);
}

/* What to take from the values before exp. The result does not depend on it, so it is a constant.
 */
static tn_tensor *exp_shift(tn_tensor *x, tn_ints axes) {
    tn_tensor *largest = tn_astype(tn_max(tn_detach(x), axes, true), tn_compute_dtype(x->dtype));
    return tn_where(tn_isfinite(largest), largest, tn_scalar_like(largest, 0));
}

/* exp(x - shift), in the compute dtype. */
static tn_tensor *shifted_exp(tn_tensor *x, tn_tensor *shift) {
    enum { X, SHIFT };
    tn_program room, *program = &room;
    tn_begin_formula(program, TN_TENSORS(x, shift));
    tn_emit_store(program, EXP(SUB(CAST(X, program->dtype), SHIFT)));
    return tn_apply_fused("logsumexp", program, TN_TENSORS(x, shift));
}

tn_tensor *tn_logsumexp(tn_tensor *x, tn_ints axes, bool keepdims) {
    uint64_t mask;
    if (tn_check_reduction("logsumexp", x, TN_KIND_FLOAT, axes, &mask))
        return tn_failure();
    tn_scope_begin();
    if (x->count == 0)
        return tn_scope_end_with(tn_log(tn_sum(x, axes, keepdims)));
    tn_tensor *shift = exp_shift(x, axes);
    tn_tensor *total = tn_sum(shifted_exp(x, shift), axes, keepdims);
    return end_with_statistic(x, tn_add(tn_log(total), tn_reshape(shift, tn_shape(total))));
}

tn_tensor *tn_median(tn_tensor *x, tn_ints axes, bool keepdims) {
    uint64_t mask;
    if (tn_check_reduction("median", x, TN_KIND_BOOL | TN_KIND_REAL, axes, &mask) ||
        tn_check_not_empty("median", x, mask))
        return tn_failure();
    int64_t count = tn_reduced_count(x, mask);
    tn_dims shape;
    tn_reduced_shape(x, mask, keepdims, &shape);
    tn_scope_begin();
    tn_tensor *rows = tn_merge_axes_last(x, mask);
    tn_tensor *middle = tn_sorted_window("median", rows, (count - 1) / 2, 2 - count % 2);
    middle = tn_astype(middle, tn_compute_dtype(statistic_dtype(x)));
    tn_tensor *median = tn_mean(middle, TN_AXES(-1), false);
    if (tn_isdtype(x->dtype, TN_KIND_FLOAT)) {
        /* Halving first serves where the sum overflows. */
        tn_tensor *halves = tn_multiply(middle, tn_scalar_like(middle, 0.5));
        median = tn_where(tn_isinf(median), tn_sum(halves, TN_AXES(-1), false), median);
        tn_tensor *spoiled = tn_isnan(tn_max(tn_detach(rows), TN_AXES(-1), false));
        median = tn_where(spoiled, tn_scalar_like(median, NAN), median);
    }
    return end_with_statistic(x, tn_reshape(median, tn_dims_ints(&shape)));
}

static bool comparable(const char *op, tn_tensor *a, tn_tensor *b) {
    return !tn_check_tensors(op, TN_TENSORS(a, b)) && tn_ints_equal(tn_shape_of(a), tn_shape_of(b));
}

/* Ends the scope with whether all of `tests` are true. */
static bool end_with_verdict(tn_tensor *tests) {
    double verdict = tn_item(tn_all(tests, TN_ALL_AXES, false));
    return !tn_scope_end_status() && verdict == 1;
}

bool tn_allclose(tn_tensor *a, tn_tensor *b, double rtol, double atol, bool equal_nan) {
    if (!comparable("allclose", a, b))
        return false;
    tn_scope_begin();
    return end_with_verdict(
        tn_isclose(a, b, TN_ISCLOSE(.rtol = rtol, .atol = atol, .equal_nan = equal_nan)));
}

enum { PROBED = 1024 };

/* Compares the first few elements of two row-major tensors in main memory, which mostly settles
 * whether they are equal. Returns false if it does not. */
static bool probe_equality(tn_tensor *a, tn_tensor *b, bool *equal) {
    tn_pointwise_kernel *compare = tn_find_pointwise(TN_OP_equal, tn_compute_dtype(a->dtype));
    if (a->dtype != b->dtype || a->dtype != tn_compute_dtype(a->dtype) ||
        !tn_may_load_directly(a) || !tn_may_load_directly(b) ||
        !tn_is_contiguous(a, TN_ROW_MAJOR) || !tn_is_contiguous(b, TN_ROW_MAJOR))
        return false;
    char matches[PROBED];
    int64_t count = a->count < PROBED ? a->count : PROBED;
    compare(count, matches, tn_address(a), tn_address(b), NULL);
    *equal = !memchr(matches, 0, (size_t)count);
    return !*equal || count == a->count;
}

bool tn_array_equal(tn_tensor *a, tn_tensor *b) {
    if (!comparable("array_equal", a, b))
        return false;
    bool equal;
    if (probe_equality(a, b, &equal))
        return equal;
    tn_scope_begin();
    return end_with_verdict(tn_equal(a, b));
}
