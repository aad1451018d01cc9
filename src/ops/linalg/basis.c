/* Choosing the vectors of repeated and zero values: see basis.h. */
#include "ops/linalg/basis.h"

#include "core/thread.h"
#include "ops/linalg/svd.h"

typedef struct {
    const char *name;
    tn_linalg_params params;
    tn_tensor *x;        /* with its tangent, in forward mode */
    tn_tensor *parts[3]; /* the values, and the vectors that are turned */
} factors;

/* Rows of the first index of each value's group, and of whether it has other members. */
typedef struct {
    tn_tensor *first, *shared;
    tn_tensor *same; /* [..., k, k]: whether two values are in one group */
} groups;

static tn_tensor *indices(int64_t count) {
    return tn_arange(0, count, 1, TN_I64);
}

static groups groups_by(tn_tensor *first) {
    tn_tensor *same = tn_equal(first, tn_matrix_transpose(first));
    tn_tensor *others = tn_logical_and(same, tn_logical_not(identity_like(same)));
    return (groups){first, tn_any(others, TN_AXES(-2), true), same};
}

/* A value joins the first that it is close to, so no group is wider than rounding. */
static tn_tensor *first_close(const tn_spectrum *spectrum) {
    tn_tensor *close = tn_logical_or(spectrum->close, identity_like(spectrum->close));
    return tn_argmax(tn_astype(close, TN_U8), TN_AXES(-2), true);
}

/* The matrices in which `where` has a true entry. The others are NaN, which kernels pass over. */
static tn_tensor *only(tn_tensor *x, tn_tensor *where) {
    return tn_masked_fill(x, tn_logical_not(tn_any(where, MATRIX_AXES, true)), NAN);
}

/* Opens a scope in which that NaN is no fault. */
static void begin_with_nan(const tn_tensor *x) {
    tn_linalg_begin(x);
    tn_this_thread.modes.detect_nan = false;
}

static void factor_some(const factors *f, tn_linalg_routine routine, tn_tensor *x, tn_tensor *where,
                        tn_tensor **parts) {
    tn_plain_factors(f->name,
                     (tn_linalg_params){.routine = routine, .complete = f->params.complete},
                     only(x, where), parts, routine == TN_LINALG_SVD ? 3 : 2);
}

/* Values with no pattern that a loss could share, which draw on no generator. */
static tn_tensor *scattered(tn_tensor *x, double factor) {
    int64_t m = tn_size(x, -2), n = tn_size(x, -1);
    tn_tensor *counts = tn_reshape(tn_arange(1, m * n + 1, 1, TN_F32), TN_SHAPE(m, n));
    return tn_astype(tn_sin(scale(tn_sin(counts), factor)), x->dtype);
}

/* The change that is to be diagonal within each group, with entries of at most about 1. */
static tn_tensor *guide_of(tn_tensor *x) {
    if (!x->tangent)
        return tn_add_terms(scattered(x, 1000), is_complex(x) ? times_i(scattered(x, 777)) : NULL);
    tn_tensor *guide = tn_divide(tn_detach(x->tangent), largest_entry(x->tangent));
    return tn_masked_fill(guide, tn_logical_not(tn_isfinite(guide)), 0);
}

static tn_tensor *at_most_unit(tn_tensor *x, tn_matrix_norm norm) {
    return tn_divide(x, tn_maximum(tn_linalg_matrix_norm(x, norm, true), number(x, 1)));
}

/* The eigenvectors of each group's block of `p`, in its place. One factorization finds them all,
 * once the blocks' values are moved apart and into the order of the groups. */
static tn_tensor *turn_for(const factors *f, const groups *g, tn_tensor *p) {
    tn_tensor *parts[2];
    tn_tensor *levels = tn_multiply(identity_like(p), scale(tn_astype(g->first, p->dtype), 3));
    tn_tensor *blocks =
        tn_add(levels, at_most_unit(tn_multiply(p, tn_astype(g->same, p->dtype)), TN_NORM_1));
    bool general = f->params.routine == TN_LINALG_EIG;
    factor_some(f, general ? TN_LINALG_EIG : TN_LINALG_EIGH, blocks, g->shared, parts);
    if (general) {
        tn_tensor *ranks = tn_argsort(tn_argsort(g->first, -1, false), -1, false);
        tn_tensor *order = tn_argsort(as_row(tn_real(parts[0])), -1, false);
        parts[1] = tn_take_along_axis(parts[1], tn_take_along_axis(order, ranks, -1), -1);
    }
    return tn_masked_fill(parts[1], tn_logical_not(g->same), 0);
}

/* The row of factors that make the largest entry of each column real and positive. */
static tn_tensor *phases_for(tn_tensor *v) {
    return tn_conj(tn_sign(tn_take_along_axis(v, tn_argmax(tn_abs(v), TN_AXES(-2), true), -2)));
}

static void choose_eigh(factors *f, const groups *g) {
    tn_tensor *v = f->parts[1];
    tn_tensor *p = hermitian_part(product_of_three(adjoint(v), guide_of(f->x), v));
    tn_tensor *turned = tn_matmul(v, turn_for(f, g, p));
    f->parts[1] = tn_where(g->shared, tn_multiply(turned, phases_for(turned)), v);
}

/* Whether the unit columns of `v` are within `margin` of dependent, as [..., 1, 1]. */
static tn_tensor *are_dependent(tn_tensor *v, double margin) {
    return tn_less(tn_linalg_matrix_norm(v, TN_NORM_MINUS_2, true), number(v, margin));
}

static tn_tensor *lack_vectors(const groups *g, tn_tensor *vectors) {
    return are_dependent(only(vectors, g->shared), sqrt(epsilon_of(vectors)));
}

void tn_refuse_defective(const char *name, tn_tensor *values, tn_tensor *vectors) {
    begin_with_nan(values);
    tn_spectrum spectrum = tn_spectrum_of(tn_detach(values), 0);
    groups g = groups_by(first_close(&spectrum));
    if (tn_may_have(g.shared))
        tn_refuse(name, TN_MATRIX_DEFECTIVE, lack_vectors(&g, tn_detach(vectors)));
    tn_scope_end_status();
}

/* If the matrix, or the tangent within a group, has too few eigenvectors, the basis stays. */
static void choose_eig(factors *f, const groups *g) {
    tn_tensor *v = f->parts[1], *guide = tn_astype(guide_of(f->x), v->dtype);
    tn_tensor *stays = lack_vectors(g, v);
    tn_tensor *turns = tn_logical_and(g->shared, tn_logical_not(stays));
    tn_tensor *p = f->x->tangent ? tn_solve_for(f->name, only(v, turns), tn_matmul(guide, v))
                                 : hermitian_part(guide);
    tn_tensor *turn = turn_for(f, g, p), *turned = tn_matmul(v, turn);
    turned = tn_divide(turned, tn_linalg_vector_norm(turned, 2, TN_AXES(-2), true));
    turns = tn_logical_and(turns, tn_logical_not(are_dependent(turn, pow(epsilon_of(v), 0.25))));
    f->parts[1] = tn_where(turns, tn_multiply(turned, phases_for(turned)), v);
}

/* `factor` with those of its first columns replaced that `where` marks. */
static tn_tensor *with_columns(tn_tensor *factor, tn_tensor *where, tn_tensor *columns) {
    int64_t k = tn_size(columns, -1);
    columns = tn_where(where, columns, first_columns(factor, k));
    return tn_concat(TN_TENSORS(columns, tn_slice(factor, -1, k, TN_NONE, 1)), -1);
}

static void choose_svd(factors *f, const groups *g) {
    int64_t k = tn_size(f->parts[0], -1);
    tn_tensor *u = first_columns(f->parts[1], k), *v = adjoint(first_rows(f->parts[2], k));
    tn_tensor *p = hermitian_part(product_of_three(adjoint(u), guide_of(f->x), v));
    tn_tensor *turn = turn_for(f, g, tn_negative(p)); /* since singular values fall */
    u = tn_matmul(u, turn);
    tn_tensor *phases = phases_for(u);
    f->parts[1] = with_columns(f->parts[1], g->shared, tn_multiply(u, phases));
    v = with_columns(adjoint(f->parts[2]), g->shared, tn_multiply(tn_matmul(v, turn), phases));
    f->parts[2] = adjoint(v);
}

/* The two vectors of a zero value are free of each other, and may be any that the other values
 * leave. They become the singular vectors of what is left of the guide. */
static void choose_at_zeros(factors *f, tn_tensor *zero) {
    int64_t k = tn_size(f->parts[0], -1);
    tn_tensor *u = tn_masked_fill(first_columns(f->parts[1], k), zero, 0);
    tn_tensor *v = tn_masked_fill(adjoint(first_rows(f->parts[2], k)), zero, 0);
    tn_tensor *rest = guide_of(f->x), *parts[3];
    rest = adjoint(outside(u, rest, tn_matmul(adjoint(u), rest)));
    rest = adjoint(outside(v, rest, tn_matmul(adjoint(v), rest)));
    factor_some(f, TN_LINALG_SVD,
                tn_add(scale(tn_matmul(u, adjoint(v)), 2), at_most_unit(rest, TN_NORM_FROBENIUS)),
                zero, parts);
    /* The columns that complete a factor go with the last value. */
    tn_tensor *last = tn_scalar(k - 1, TN_I64);
    tn_tensor *left = tn_take(zero, tn_minimum(indices(tn_size(parts[1], -1)), last), -1);
    tn_tensor *right = tn_take(zero, tn_minimum(indices(tn_size(parts[2], -2)), last), -1);
    f->parts[1] = tn_where(left, parts[1], f->parts[1]);
    f->parts[2] = tn_where(tn_matrix_transpose(right), parts[2], f->parts[2]);
}

static void choose(factors *f) {
    tn_spectrum spectrum = tn_spectrum_of(f->parts[0], 0);
    tn_tensor *first = first_close(&spectrum);
    if (f->params.routine == TN_LINALG_SVD) {
        tn_tensor *zero = tn_zero_values(&spectrum, f->parts[0]);
        if (tn_may_have(zero))
            choose_at_zeros(f, zero);
        first = tn_where(zero, indices(tn_size(zero, -1)), first);
    }
    groups g = groups_by(first);
    if (!tn_may_have(g.shared))
        return;
    if (f->params.routine == TN_LINALG_SVD)
        choose_svd(f, &g);
    else if (f->params.routine == TN_LINALG_EIG)
        choose_eig(f, &g);
    else
        choose_eigh(f, &g);
}

void tn_factor_in_chosen_basis(const tn_call *call, const tn_op *rules, tn_tensor **outputs) {
    factors f = {call->name, *(const tn_linalg_params *)call->attrs, call->inputs.values[0], {0}};
    int count = call->output_count;
    begin_with_nan(f.x);
    tn_plain_factors(f.name, f.params, tn_detach(f.x), f.parts, count);
    if (f.x->count && f.params.broadening == 0)
        choose(&f);
    if (tn_scope_end_with_tensors(f.parts, count))
        f.parts[0] = f.parts[1] = f.parts[2] = tn_failure();
    tn_tensor *inputs[] = {f.x, f.parts[0], f.parts[1], f.parts[2]};
    tn_apply_linalg(rules, f.name, f.params, (tn_tensors){inputs, 1 + count}, outputs, count);
}
