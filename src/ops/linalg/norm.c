/* Norms, and the other composites that factor nothing. */
#include "ops/linalg/svd.h"

/* The squares of values up to 2 to this power, either way, add up safely in f32. */
enum { SAFE_EXPONENT = 28 };

/* The greatest of values that are not negative, which of none is 0. */
static tn_tensor *greatest(tn_tensor *sizes, tn_ints axes, bool keepdims) {
    return sizes->count ? tn_max(sizes, axes, keepdims) : tn_sum(sizes, axes, keepdims);
}

/* What to divide by so that the powers stay in range: the modulus that weighs most, or else 1. For
 * squares it is 1 wherever that will do, which adds no rounding. */
static tn_tensor *unit_for(tn_tensor *x, double ord, tn_ints axes) {
    if (x->count == 0)
        return number(x, 1);
    tn_scope_begin();
    tn_tensor *sizes = tn_abs(tn_detach(x));
    tn_tensor *unit = ord > 0 ? tn_max(sizes, axes, true) : tn_min(sizes, axes, true);
    double reach = ord == 2 ? SAFE_EXPONENT : -1;
    tn_tensor *exponent = tn_abs(tn_log2(unit));
    tn_tensor *needed =
        tn_logical_and(tn_isfinite(exponent), tn_greater(exponent, number(x, reach)));
    return tn_scope_end_with(tn_where(needed, unit, number(x, 1)));
}

static tn_tensor *in_units(tn_tensor *x, tn_tensor *unit) {
    return unit ? tn_divide(x, unit) : x;
}

/* The powers of the moduli over `unit`, which may be NULL. Only real values are divided: a complex
 * quotient of an infinity has a NaN part. */
static tn_tensor *powers_of(tn_tensor *x, double ord, tn_tensor *unit) {
    if (ord == 2 && is_complex(x))
        return tn_add(powers_of(tn_real(x), ord, unit), powers_of(tn_imag(x), ord, unit));
    return ord == 2 ? tn_square(in_units(x, unit))
                    : tn_pow(in_units(tn_abs(x), unit), number(x, ord));
}

static tn_tensor *root_of(tn_tensor *sums, double ord) {
    return ord == 2 ? tn_sqrt(sums) : tn_pow(sums, number(sums, 1 / ord));
}

/* The sums of squares as dot products, in one pass, if the axes are one or a dense run at the end.
 * Else NULL. */
static tn_tensor *dots_with_itself(tn_tensor *x, tn_ints axes, bool keepdims) {
    if (axes.count == 0 || tn_is_differentiated(x))
        return NULL;
    int first = (int)axes.values[0];
    if (axes.count > 1 && (first + axes.count < x->rank || !tn_is_contiguous(x, TN_ROW_MAJOR)))
        return NULL;
    tn_tensor *rows = axes.count > 1 ? tn_flatten(x, first, -1) : x;
    tn_tensor *sums = tn_vecdot(rows, rows, first);
    sums = is_complex(x) ? tn_real(sums) : sums;
    return keepdims ? tn_expand_dims(sums, axes) : sums;
}

/* Whether sums of powers can be seen to have lost nothing to the range. Far from 1, any root but
 * the square root would magnify the rounding of its exponent. */
static bool are_safe(tn_tensor *sums, double ord) {
    sums = tn_detach(sums);
    double reach = sums->count == 1 ? fabs(log2(tn_item(sums)))
                                    : tn_item(tn_max(tn_abs(tn_log2(sums)), TN_ALL_AXES, false));
    return reach < (ord == 2 ? 2 * SAFE_EXPONENT : 16);
}

/* The norm without scaling, or NULL unless its sums can be seen at no cost to be in range. */
static tn_tensor *plain_norm(tn_tensor *x, double ord, tn_ints axes, bool keepdims) {
    if (x->error || x->count == 0 || tn_device_of(x) != TN_CPU || !tn_is_readable(x))
        return NULL;
    tn_tensor *sums = ord == 2 ? dots_with_itself(x, axes, keepdims) : NULL;
    if (!sums)
        sums = tn_sum(powers_of(x, ord, NULL), axes, keepdims);
    return are_safe(sums, ord) ? root_of(sums, ord) : NULL;
}

static tn_tensor *power_norm(tn_tensor *x, double ord, tn_ints axes, bool keepdims) {
    tn_tensor *unit = unit_for(x, ord, axes), *powers = powers_of(x, ord, unit);
    /* The root's slope is infinite at 0, where the norm's gradient is taken as 0. */
    tn_tensor *sum = tn_sum(powers, axes, true);
    if (ord > 0)
        sum = tn_masked_fill(sum, tn_equal(sum, number(x, 0)), 0);
    tn_tensor *norm = tn_multiply(root_of(sum, ord), unit);
    return keepdims ? norm : tn_squeeze(norm, axes);
}

static tn_tensor *vector_norm(tn_tensor *x, double ord, tn_ints axes, bool keepdims) {
    if (ord == 0)
        return tn_stepwise("vector_norm", x,
                           tn_astype(tn_count_nonzero(x, axes, keepdims), tn_real_dtype(x->dtype)));
    if (ord == 1)
        return tn_sum(tn_abs(x), axes, keepdims);
    if (isinf(ord))
        return ord > 0 ? greatest(tn_abs(x), axes, keepdims) : tn_min(tn_abs(x), axes, keepdims);
    tn_tensor *plain = ord >= 2 ? plain_norm(x, ord, axes, keepdims) : NULL;
    return plain ? plain : power_norm(x, ord, axes, keepdims);
}

tn_tensor *tn_linalg_vector_norm(tn_tensor *x, double ord, tn_ints axes, bool keepdims) {
    TN_REQUIRE("vector_norm", x);
    uint64_t mask;
    if (tn_check_dtype("vector_norm", x->dtype, TN_KIND_INEXACT) ||
        tn_check_axes("vector_norm", axes, x->rank, &mask))
        return tn_failure();
    if (isnan(ord))
        return tn_error_tensor(TN_ERROR_BAD_ARGUMENT, "vector_norm", "ord must not be NaN");
    tn_linalg_begin(x);
    tn_dims listed;
    tn_axes_of_mask(mask, &listed);
    tn_tensor *wide = tn_astype(x, tn_compute_dtype(x->dtype));
    tn_tensor *norm = vector_norm(wide, ord, tn_dims_ints(&listed), keepdims);
    return tn_scope_end_with(tn_astype(norm, tn_real_dtype(x->dtype)));
}

tn_tensor *tn_linalg_matrix_norm(tn_tensor *x, tn_matrix_norm ord, bool keepdims) {
    const char *name = "matrix_norm";
    TN_REQUIRE(name, x);
    if ((unsigned)ord > TN_NORM_MINUS_INF)
        return tn_error_tensor(TN_ERROR_BAD_ARGUMENT, name, "%d is no tn_matrix_norm", (int)ord);
    if (tn_check_dtype(name, x->dtype, TN_KIND_INEXACT) || tn_check_axes_of_matrix(name, x, false))
        return tn_failure();
    if (ord == TN_NORM_FROBENIUS)
        return tn_linalg_vector_norm(x, 2, MATRIX_AXES, keepdims);
    tn_linalg_begin(x);
    tn_tensor *wide = tn_astype(x, tn_compute_dtype(x->dtype));
    tn_tensor *sizes = ord < TN_NORM_1
                           ? tn_singular_values(name, wide)
                           : tn_sum(tn_abs(wide), TN_AXES(ord < TN_NORM_INF ? -2 : -1), false);
    bool least = ord == TN_NORM_MINUS_2 || ord == TN_NORM_MINUS_1 || ord == TN_NORM_MINUS_INF;
    tn_tensor *norm = ord == TN_NORM_NUCLEAR ? tn_sum(sizes, TN_AXES(-1), false)
                      : least                ? tn_min(sizes, TN_AXES(-1), false)
                                             : greatest(sizes, TN_AXES(-1), false);
    return tn_scope_end_with(tn_astype(keepdims ? as_1_by_1(norm) : norm, tn_real_dtype(x->dtype)));
}

tn_tensor *tn_linalg_diagonal(tn_tensor *x, int64_t offset) {
    return tn_check_axes_of_matrix("diagonal", x, false) ? tn_failure()
                                                         : tn_diagonal(x, offset, -2, -1);
}

tn_tensor *tn_linalg_trace(tn_tensor *x, int64_t offset) {
    if (tn_check_axes_of_matrix("trace", x, false))
        return tn_failure();
    tn_scope_begin();
    return tn_scope_end_with(tn_sum(tn_diagonal(x, offset, -2, -1), TN_AXES(-1), false));
}
