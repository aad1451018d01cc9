/* The pieces of derivative rules that vectors.h describes. */
#include "ops/linalg/vectors.h"

tn_status tn_check_factors(const char *op, tn_factors mode, double broadening) {
    if (mode != TN_FACTORS_REDUCED && mode != TN_FACTORS_COMPLETE)
        return tn_fail(TN_ERROR_BAD_ARGUMENT, op, "mode %d is no tn_factors", (int)mode);
    if (!(broadening >= 0 && isfinite(broadening)))
        return tn_fail(TN_ERROR_BAD_ARGUMENT, op,
                       "the broadening must be finite and at least 0, not %g", broadening);
    return TN_OK;
}

tn_tensor *tn_inverse_unless(tn_tensor *x, tn_tensor *vanishes, double broadening) {
    if (broadening > 0) {
        tn_tensor *square = tn_real(tn_multiply(x, tn_conj(x)));
        return tn_divide(tn_conj(x), tn_add(square, number(x, broadening)));
    }
    return tn_masked_fill(tn_reciprocal(tn_masked_fill(x, vanishes, 1)), vanishes, 0);
}

tn_spectrum tn_spectrum_of(tn_tensor *values, double broadening) {
    /* Complex values are eig's, whose rounding parts equal ones further. */
    double ulps = (is_complex(values) ? 8 : 1) * (16 + sqrt(fabs((double)tn_size(values, -1))));
    tn_tensor *tolerance = scale(largest_entry(as_row(values)), ulps * epsilon_of(values));
    tn_tensor *gaps = gaps_of(values), *close = tn_less_equal(tn_abs(tn_detach(gaps)), tolerance);
    return (tn_spectrum){tolerance, close, tn_inverse_unless(gaps, close, broadening)};
}

tn_tensor *tn_repeated(const tn_spectrum *spectrum) {
    return tn_logical_and(spectrum->close, tn_logical_not(identity_like(spectrum->close)));
}

tn_tensor *tn_significant(tn_tensor *x, tn_tensor *among, tn_tensor *size) {
    return tn_logical_and(among,
                          tn_greater(tn_abs(tn_detach(x)), scale(size, sqrt(epsilon_of(x)))));
}

void tn_refuse_mixing(const char *name, const tn_spectrum *spectrum, tn_tensor *turn,
                      tn_tensor *size, tn_tensor *by_values) {
    tn_tensor *repeated = tn_repeated(spectrum), *mixed = tn_significant(turn, repeated, size);
    if (by_values)
        mixed = tn_logical_or(
            mixed, tn_significant(gaps_of(by_values), repeated, largest_entry(as_row(by_values))));
    tn_refuse(name, TN_MATRIX_MIXED_VECTORS, mixed);
}

tn_tensor *tn_zero_values(const tn_spectrum *spectrum, tn_tensor *values) {
    return tn_less_equal(scale(as_row(tn_detach(values)), 2), spectrum->tolerance);
}

tn_tensor *tn_kinks(tn_tensor *values, bool singular) {
    tn_spectrum spectrum = tn_spectrum_of(tn_detach(values), 0);
    tn_tensor *repeated = tn_repeated(&spectrum);
    return singular ? tn_logical_or(repeated, tn_zero_values(&spectrum, values)) : repeated;
}

tn_tensor *tn_once_at_repeats(const tn_rule *rule, tn_tensor *derivative, bool by_vectors) {
    const tn_linalg_params *params = rule->call->attrs;
    tn_tensor *values = rule->outputs[0];
    if (params->broadening > 0 || !tn_is_differentiated(values))
        return derivative;
    tn_tensor *where = tn_kinks(values, params->routine == TN_LINALG_SVD);
    if (rule->wanted && !by_vectors && !tn_is_differentiated(rule->seeds[0]))
        where = tn_logical_and(where, as_row(tn_astype(rule->seeds[0], TN_BOOL)));
    return tn_first_order_only(rule->call->name, derivative, values, where);
}

/* One over the largest entry of each column in its place, and zeros elsewhere. */
static tn_tensor *anchors(tn_tensor *vectors) {
    tn_tensor *real = tn_real(vectors),
              *rows = as_column(tn_arange(0, tn_size(real, -2), 1, TN_I64));
    tn_tensor *chosen = tn_astype(tn_equal(rows, tn_argmax(real, TN_AXES(-2), true)), real->dtype);
    return tn_divide(chosen, column_dots(chosen, real));
}

tn_tensor *tn_phase_tangent(tn_tensor *vectors, tn_tensor *tangent) {
    return times_i(tn_negative(column_dots(anchors(vectors), tn_imag(tangent))));
}

tn_tensor *tn_phase_gradient(tn_tensor *vectors, tn_tensor *overlap) {
    return times_i(tn_multiply(anchors(vectors), tn_negative(tn_imag(overlap))));
}

tn_tensor *tn_complete_tangent(tn_tensor *factor, tn_tensor *tangent) {
    int64_t k = tn_size(tangent, -1);
    if (k == tn_size(factor, -1))
        return tangent;
    tn_tensor *overlap = tn_matmul(adjoint(tangent), tn_slice(factor, -1, k, TN_NONE, 1));
    return tn_concat(TN_TENSORS(tangent, tn_matmul(first_columns(factor, k), tn_negative(overlap))),
                     -1);
}

tn_tensor *tn_reduced_gradient(const char *name, tn_tensor *factor, tn_tensor *gradient,
                               int64_t k) {
    if (k == tn_size(factor, -1))
        return gradient;
    tn_tensor *rest = tn_slice(factor, -1, k, TN_NONE, 1);
    tn_tensor *by_rest = tn_slice(gradient, -1, k, TN_NONE, 1);
    tn_tensor *turn = skew_part(tn_matmul(adjoint(rest), by_rest));
    tn_refuse(name, TN_MATRIX_FREE_COLUMNS,
              tn_significant(turn, tn_scalar(1, TN_BOOL), largest_entry(gradient)));
    return tn_subtract(first_columns(gradient, k),
                       tn_matmul(rest, tn_matmul(adjoint(by_rest), first_columns(factor, k))));
}
