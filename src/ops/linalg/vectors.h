/* What the derivatives of eigenvectors and singular vectors share. A factorization leaves some
 * things open: each vector's phase, the basis of a repeated value's subspace, and the columns that
 * complete a factor. The phase is fixed by a rule, which is differentiated. The others do not turn
 * in forward mode, and in reverse mode a gradient that would turn them is refused. */
#ifndef TN_OPS_LINALG_VECTORS_H
#define TN_OPS_LINALG_VECTORS_H

#include "ops/linalg/routine.h"

/* Raises unless the mode is one, and the broadening is finite and not negative. */
tn_status tn_check_factors(const char *op, tn_factors mode, double broadening);

typedef struct {
    tn_tensor *tolerance;    /* [..., 1, 1]: values that differ by no more count as equal */
    tn_tensor *close;        /* [..., k, k]: whether two do, as on the diagonal */
    tn_tensor *inverse_gaps; /* 1 / (value j - value i) at [i, j], or 0 where they are close */
} tn_spectrum;

tn_spectrum tn_spectrum_of(tn_tensor *values, double broadening);

/* Value j - value i, at [i, j]. */
static inline tn_tensor *gaps_of(tn_tensor *values) {
    return tn_subtract(as_row(values), as_column(values));
}

static inline tn_tensor *sums_of(tn_tensor *values) {
    return tn_add(as_row(values), as_column(values));
}

/* `close` without its diagonal. */
tn_tensor *tn_repeated(const tn_spectrum *spectrum);

/* 1 / x, or 0 where `vanishes`; or broadened throughout. */
tn_tensor *tn_inverse_unless(tn_tensor *x, tn_tensor *vanishes, double broadening);

/* Where `among` is true and `x` is more than the rounding of values of about `size`. */
tn_tensor *tn_significant(tn_tensor *x, tn_tensor *among, tn_tensor *size);

/* Refuses a gradient that turns the vectors of a repeated value, as `turn` says, or that has
 * vectors in it and tells such values apart. `by_values` may be NULL. */
void tn_refuse_mixing(const char *name, const tn_spectrum *spectrum, tn_tensor *turn,
                      tn_tensor *size, tn_tensor *by_values);

/* The row of singular values that count as zero. */
tn_tensor *tn_zero_values(const tn_spectrum *spectrum, tn_tensor *values);

/* [..., k, k]: the columns of repeated values, and of zero `singular` ones, have a true entry. */
tn_tensor *tn_kinks(tn_tensor *values, bool singular);

/* `derivative` as matrices, which is an error to differentiate again if such values are in it. Each
 * vector's derivative has them all. A gradient by the values alone has those whose seed is not a
 * constant zero. */
tn_tensor *tn_once_at_repeats(const tn_rule *rule, tn_tensor *derivative, bool by_vectors);

/* The row of factors by which complex `vectors` must turn, beside `tangent`, for their largest
 * entries to stay real. */
tn_tensor *tn_phase_tangent(tn_tensor *vectors, tn_tensor *tangent);

/* The gradient for `vectors` that comes of that turn, where `overlap` is the row of the sums of
 * conj(vector) * gradient over all that turn with it. */
tn_tensor *tn_phase_gradient(tn_tensor *vectors, tn_tensor *overlap);

static inline tn_tensor *column_dots(tn_tensor *a, tn_tensor *b) {
    return tn_sum(tn_multiply(tn_conj(a), b), TN_AXES(-2), true);
}

/* The tangent of a unitary `factor`, from that of its first columns. */
tn_tensor *tn_complete_tangent(tn_tensor *factor, tn_tensor *tangent);

/* The gradient for the first `k` columns of a unitary `factor`, from that for all. */
tn_tensor *tn_reduced_gradient(const char *name, tn_tensor *factor, tn_tensor *gradient, int64_t k);

#endif
