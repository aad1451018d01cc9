/* The singular value decomposition. With p = u^H da v, the Hermitian part of p over the gaps turns
 * u and v together, and its skew part over the sums turns them apart. The longer factor also leaves
 * its own span. */
#include "ops/linalg/svd.h"

#include "ops/linalg/basis.h"

typedef struct {
    tn_tensor *u, *v; /* with k columns */
    tn_spectrum spectrum;
    tn_tensor *null;         /* where both of two values are zero */
    tn_tensor *inverse_sums; /* 1 / (value i + value j), or 0 there */
    tn_tensor *inverses;     /* 1 / value as a row, or 0 */
} frame;

static frame frame_of(const tn_rule *rule) {
    double broadening = ((const tn_linalg_params *)rule->call->attrs)->broadening;
    tn_tensor *s = rule->outputs[0], *sums = sums_of(s);
    int64_t k = tn_size(s, -1);
    frame f = {.u = first_columns(rule->outputs[1], k),
               .v = adjoint(first_rows(rule->outputs[2], k)),
               .spectrum = tn_spectrum_of(s, broadening)};
    f.null = tn_less_equal(tn_detach(sums), f.spectrum.tolerance);
    f.inverse_sums = tn_inverse_unless(sums, f.null, broadening);
    f.inverses = tn_inverse_unless(as_row(s), as_row(diagonal_of(f.null)), broadening);
    return f;
}

static void svd_jvp(const tn_rule *rule, tn_tensor **tangents) {
    if (rule->inputs[0]->count == 0)
        return;
    frame f = frame_of(rule);
    tn_tensor *da = rule->seeds[0], *da_v = tn_matmul(da, f.v);
    tn_tensor *p = tn_once_at_repeats(rule, tn_matmul(adjoint(f.u), da_v), true);
    tn_tensor *together = tn_multiply(hermitian_part(p), f.spectrum.inverse_gaps);
    tn_tensor *apart = tn_multiply(skew_part(p), f.inverse_sums);
    tn_tensor *du = tn_matmul(f.u, tn_add(together, apart));
    tn_tensor *dv = tn_matmul(f.v, tn_subtract(together, apart));
    if (is_tall(f.u))
        du = tn_add(du, tn_multiply(outside(f.u, da_v, p), f.inverses));
    if (is_tall(f.v))
        dv = tn_add(dv,
                    tn_multiply(outside(f.v, tn_matmul(adjoint(da), f.u), adjoint(p)), f.inverses));
    if (is_complex(da)) {
        tn_tensor *phase = tn_phase_tangent(f.u, du);
        du = tn_add(du, tn_multiply(f.u, phase));
        dv = tn_add(dv, tn_multiply(f.v, phase));
    }
    tangents[0] = diagonal_of(p);
    tangents[1] = tn_complete_tangent(rule->outputs[1], du);
    tangents[2] = adjoint(tn_complete_tangent(adjoint(rule->outputs[2]), dv));
}

/* A zero value's vectors are tied neither to each other nor to their span. */
static void refuse_at_zeros(const tn_rule *rule, const frame *f, tn_tensor *apart, tn_tensor *away,
                            tn_tensor *size) {
    const char *name = rule->call->name;
    tn_tensor *zero = as_row(diagonal_of(f->null));
    tn_refuse(name, TN_MATRIX_MIXED_VECTORS, tn_significant(apart, f->null, size));
    if (away)
        tn_refuse(name, TN_MATRIX_MIXED_VECTORS, tn_significant(away, zero, size));
    if (rule->seeds[0] && (away || is_complex(apart))) {
        tn_tensor *by_values = as_row(rule->seeds[0]);
        tn_refuse(name, TN_MATRIX_MIXED_VECTORS,
                  tn_significant(by_values, zero, largest_entry(by_values)));
    }
}

static tn_tensor *gradient_with_vectors(const tn_rule *rule) {
    const char *name = rule->call->name;
    frame f = frame_of(rule);
    int64_t k = tn_size(rule->outputs[0], -1);
    tn_tensor *gu = seed_or_zeros(rule, 1), *gv = adjoint(seed_or_zeros(rule, 2));
    tn_tensor *size = tn_add(largest_entry(gu), largest_entry(gv));
    gu = tn_reduced_gradient(name, rule->outputs[1], gu, k);
    gv = tn_reduced_gradient(name, adjoint(rule->outputs[2]), gv, k);
    if (is_complex(gu))
        gu = tn_add(gu, tn_phase_gradient(f.u, tn_add(column_dots(f.u, gu), column_dots(f.v, gv))));
    tn_tensor *left = tn_matmul(adjoint(f.u), gu), *right = tn_matmul(adjoint(f.v), gv);
    tn_tensor *together = skew_part(tn_add(left, right));
    tn_tensor *apart = skew_part(tn_subtract(left, right));
    tn_tensor *away = is_tall(f.u)   ? outside(f.u, gu, left)
                      : is_tall(f.v) ? outside(f.v, gv, right)
                                     : NULL;
    if (((const tn_linalg_params *)rule->call->attrs)->broadening == 0) {
        tn_refuse_mixing(name, &f.spectrum, together, size, rule->seeds[0]);
        refuse_at_zeros(rule, &f, apart, away, size);
    }
    tn_tensor *p =
        tn_add(tn_multiply(together, f.spectrum.inverse_gaps), tn_multiply(apart, f.inverse_sums));
    p = rule->seeds[0] ? tn_add(p, diagonal_matrix(rule->seeds[0])) : p;
    away = away ? tn_multiply(away, f.inverses) : NULL;
    tn_tensor *gradient = is_tall(f.v)
                              ? tn_matmul(f.u, tn_add(tn_matmul(p, adjoint(f.v)), adjoint(away)))
                              : tn_matmul(tn_add_terms(tn_matmul(f.u, p), away), adjoint(f.v));
    return tn_once_at_repeats(rule, gradient, true);
}

static void svd_vjp(const tn_rule *rule, tn_tensor **grads) {
    int64_t k = tn_size(rule->outputs[0], -1);
    if (rule->inputs[0]->count == 0)
        return;
    if (rule->seeds[1] || rule->seeds[2]) {
        grads[0] = gradient_with_vectors(rule);
        return;
    }
    tn_tensor *left = tn_multiply(first_columns(rule->outputs[1], k), as_row(rule->seeds[0]));
    grads[0] = tn_once_at_repeats(rule, tn_matmul(left, first_rows(rule->outputs[2], k)), false);
}

#define SVD_RULES .saves = tn_saves_outputs, .vjp = svd_vjp, .jvp = svd_jvp

static void in_chosen_basis(const tn_call *call, tn_tensor **outputs) {
    static const tn_op rules = {TN_STAND_IN_OP, SVD_RULES};
    tn_factor_in_chosen_basis(call, &rules, outputs);
}

/* For vectors that the caller gets. */
static const tn_op public_op = {TN_LINALG_OP, .expand = in_chosen_basis};

static tn_svd svd_by(const tn_op *op, const char *name, tn_tensor *x, bool complete,
                     double broadening) {
    tn_linalg_params params = {
        .routine = TN_LINALG_SVD, .complete = complete, .broadening = broadening};
    tn_tensor *parts[3];
    tn_apply_linalg(op, name, params, TN_TENSORS(x), parts, 3);
    return (tn_svd){parts[0], parts[1], parts[2]};
}

tn_svd tn_svd_of(const char *name, tn_tensor *x) {
    static const tn_op op = {TN_LINALG_OP, SVD_RULES};
    return svd_by(&op, name, x, false, 0);
}

static void values_by_vectors(const tn_call *call, tn_tensor **outputs) {
    outputs[0] = tn_svd_of(call->name, call->inputs.values[0]).s;
}

tn_tensor *tn_singular_values(const char *name, tn_tensor *x) {
    static const tn_op op = {TN_LINALG_OP, .expand = values_by_vectors};
    return tn_linalg_result(&op, name, (tn_linalg_params){.routine = TN_LINALG_SVD}, TN_TENSORS(x));
}

tn_tensor *tn_linalg_svdvals(tn_tensor *x) {
    return tn_check_matrices("svdvals", x, false) ? tn_failure() : tn_singular_values("svdvals", x);
}

tn_status tn_linalg_svd(tn_tensor *x, tn_factors mode, tn_tensor **u, tn_tensor **s, tn_tensor **vh,
                        const tn_vectors_options *options) {
    tn_linalg_begin(x);
    double broadening = options ? options->broadening : 0;
    tn_svd d = {0};
    if (!tn_check_matrices("svd", x, false) && !tn_check_factors("svd", mode, broadening))
        d = svd_by(&public_op, "svd", x, mode == TN_FACTORS_COMPLETE, broadening);
    return tn_linalg_end(TN_TENSORS(d.u, d.s, d.vh), TN_POINTERS(u, s, vh));
}

static tn_status check_truncation(const char *name, tn_tensor *x, const tn_truncation_options *o) {
    TN_TRY(tn_check_matrices(name, x, false));
    TN_TRY(tn_check_factors(name, TN_FACTORS_REDUCED, o->broadening));
    if (o->rank < 0 && o->rank != TN_NONE)
        return tn_fail(TN_ERROR_BAD_ARGUMENT, name, "the rank must be at least 0, not %lld",
                       (long long)o->rank);
    if (!(o->rtol >= 0))
        return tn_fail(TN_ERROR_BAD_ARGUMENT, name, "rtol must be at least 0, not %g", o->rtol);
    return TN_OK;
}

/* How many values any matrix has above the tolerance. NaN is kept, so that it shows. */
static int64_t count_kept(const char *name, tn_tensor *s, double rtol) {
    if (s->error || tn_check_readable(name, s) || s->count == 0)
        return 0;
    s = tn_detach(s);
    tn_tensor *kept = tn_logical_not(tn_less_equal(s, scale(first_columns(s, 1), rtol)));
    double most = tn_item(tn_max(tn_count_nonzero(kept, TN_AXES(-1), false), TN_ALL_AXES, false));
    return isnan(most) ? 0 : (int64_t)most;
}

tn_status tn_linalg_truncated_svd(tn_tensor *x, tn_tensor **u, tn_tensor **s, tn_tensor **vh,
                                  tn_tensor **discarded, const tn_truncation_options *options) {
    const char *name = "truncated_svd";
    tn_truncation_options o = options ? *options : *TN_TRUNCATION();
    tn_linalg_begin(x);
    if (check_truncation(name, x, &o))
        return tn_linalg_end(TN_NO_RESULTS(4), TN_POINTERS(u, s, vh, discarded));
    tn_svd d = svd_by(&public_op, name, x, false, o.broadening);
    int64_t rank = o.rtol > 0 ? count_kept(name, d.s, o.rtol) : tn_size(d.s, -1);
    rank = o.rank == TN_NONE ? rank : tn_least(rank, o.rank);
    tn_tensor *weight = tn_sum(tn_square(tn_slice(d.s, -1, rank, TN_NONE, 1)), TN_AXES(-1), false);
    return tn_linalg_end(TN_TENSORS(first_columns(d.u, rank), first_columns(d.s, rank),
                                    first_rows(d.vh, rank), weight),
                         TN_POINTERS(u, s, vh, discarded));
}
