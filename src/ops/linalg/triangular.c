/* The factorizations into triangles: Cholesky, LU and QR. */
#include "ops/linalg/vectors.h"

/* The lower triangle, with half of the diagonal. */
static tn_tensor *lower_half(tn_tensor *x) {
    return scale(tn_add(tn_tril(x, 0), tn_tril(x, -1)), 0.5);
}

static void cholesky_jvp(const tn_rule *rule, tn_tensor **tangents) {
    const char *name = rule->call->name;
    tn_tensor *l = rule->outputs[0];
    tn_tensor *inner = tn_left_divide(name, l, hermitian_part(rule->seeds[0]), false, false);
    tangents[0] = tn_matmul(l, lower_half(tn_right_divide(name, inner, adjoint(l), true, false)));
}

static void cholesky_vjp(const tn_rule *rule, tn_tensor **grads) {
    const char *name = rule->call->name;
    tn_tensor *l = rule->outputs[0], *inner = lower_half(tn_matmul(adjoint(l), rule->seeds[0]));
    inner = tn_left_divide(name, adjoint(l), inner, true, false);
    grads[0] = hermitian_part(tn_right_divide(name, inner, l, false, false));
}

static const tn_op cholesky_op = {TN_LINALG_OP, .saves = tn_saves_outputs, .vjp = cholesky_vjp,
                                  .jvp = cholesky_jvp};

tn_tensor *tn_linalg_cholesky(tn_tensor *x, bool upper) {
    if (tn_check_matrices("cholesky", x, true))
        return tn_failure();
    tn_linalg_begin(x);
    /* The transpose is the conjugate, whose factor is the transpose of the upper one. */
    tn_tensor *l = tn_linalg_result(&cholesky_op, "cholesky",
                                    (tn_linalg_params){.routine = TN_LINALG_CHOLESKY},
                                    TN_TENSORS(upper ? tn_matrix_transpose(x) : x));
    return tn_scope_end_with(upper ? tn_matrix_transpose(l) : l);
}

/* `x` with zeros after it, to `size` along an axis that is counted from the end. */
static tn_tensor *extended(tn_tensor *x, int axis, int64_t size) {
    if (x->error || tn_size(x, axis) == size)
        return x;
    tn_dims shape;
    tn_dims_set(&shape, tn_shape(x));
    shape.sizes[x->rank + axis] = size - tn_size(x, axis);
    return tn_concat(TN_TENSORS(x, tn_zeros(tn_dims_ints(&shape), x->dtype)), axis);
}

static tn_tensor *reorder_rows(tn_tensor *x, tn_tensor *rows) {
    return tn_take_along_axis(x, as_column(rows), -2);
}

/* The leading square of an upper triangle, for a rule to divide by. A diagonal entry that is only
 * the rounding of its column would give a derivative of pure noise. */
static tn_tensor *leading_square(const char *name, tn_tensor *triangle, int64_t k) {
    tn_tensor *square = first_columns(first_rows(triangle, k), k),
              *sizes = tn_abs(tn_detach(square));
    if (k) {
        tn_tensor *noise = scale(tn_max(sizes, TN_AXES(-2), true), 4 * epsilon_of(sizes));
        tn_refuse(name, TN_MATRIX_DEPENDENT, tn_less_equal(as_row(diagonal_of(sizes)), noise));
    }
    return square;
}

/* With b the reordered tangent, and l1 and u1 the leading squares, the two triangles of
 * l1^-1 b u1^-1 are the relative changes of the two factors. */
static void lu_jvp(const tn_rule *rule, tn_tensor **tangents) {
    const char *name = rule->call->name;
    tn_tensor *l = rule->outputs[1], *u = rule->outputs[2];
    int64_t k = tn_size(l, -1);
    tn_tensor *b = reorder_rows(rule->seeds[0], rule->outputs[0]);
    tn_tensor *l1 = first_rows(l, k), *u1 = leading_square(name, u, k);
    tn_tensor *top = tn_left_divide(name, l1, first_rows(b, k), false, true);
    tn_tensor *side = tn_right_divide(name, first_columns(b, k), u1, true, false);
    tn_tensor *change = tn_right_divide(name, first_columns(top, k), u1, true, false);
    tangents[1] = tn_tril(tn_subtract(side, tn_matmul(l, tn_triu(change, 0))), -1);
    tangents[2] = tn_triu(tn_subtract(top, tn_matmul(tn_tril(change, -1), u)), 0);
}

static void lu_vjp(const tn_rule *rule, tn_tensor **grads) {
    const char *name = rule->call->name;
    tn_tensor *l = rule->outputs[1], *u = rule->outputs[2];
    int64_t m = tn_size(l, -2), k = tn_size(l, -1), n = tn_size(u, -1);
    tn_tensor *gl = tn_tril(seed_or_zeros(rule, 1), -1), *gu = tn_triu(seed_or_zeros(rule, 2), 0);
    tn_tensor *l1 = adjoint(first_rows(l, k)), *u1 = adjoint(leading_square(name, u, k));
    tn_tensor *change =
        tn_add(tn_tril(tn_matmul(gu, adjoint(u)), -1), tn_triu(tn_matmul(adjoint(l), gl), 0));
    tn_tensor *top =
        tn_subtract(gu, extended(tn_right_divide(name, change, u1, false, false), -1, n));
    tn_tensor *b = tn_add(extended(tn_left_divide(name, l1, top, true, true), -2, m),
                          extended(tn_right_divide(name, gl, u1, false, false), -1, n));
    grads[0] = reorder_rows(b, tn_argsort(rule->outputs[0], -1, false));
}

static const tn_op lu_op = {TN_LINALG_OP, .saves = tn_saves_outputs, .vjp = lu_vjp, .jvp = lu_jvp};

tn_status tn_linalg_lu(tn_tensor *x, tn_tensor **p, tn_tensor **l, tn_tensor **u) {
    tn_linalg_begin(x);
    if (tn_check_matrices("lu", x, false))
        return tn_linalg_end(TN_NO_RESULTS(3), TN_POINTERS(p, l, u));
    tn_tensor *parts[3];
    tn_apply_linalg(&lu_op, "lu", (tn_linalg_params){.routine = TN_LINALG_LU}, TN_TENSORS(x), parts,
                    3);
    if (p) {
        tn_tensor *places = as_column(tn_arange(0, tn_size(x, -2), 1, TN_I64));
        parts[0] = tn_stepwise("lu", x, tn_astype(tn_equal(places, as_row(parts[0])), x->dtype));
    }
    return tn_linalg_end((tn_tensors){parts, 3}, TN_POINTERS(p, l, u));
}

/* What lies below the diagonal of `x`, and the imaginary part of the diagonal. */
static tn_tensor *free_entries(tn_tensor *x) {
    tn_tensor *below = tn_tril(x, -1);
    return is_complex(x) ? tn_add(below, times_i(diagonal_matrix(tn_imag(diagonal_of(x))))) : below;
}

/* q turns by the skew matrix that keeps r a triangle with a real diagonal. */
static void qr_jvp(const tn_rule *rule, tn_tensor **tangents) {
    int64_t m = tn_size(rule->inputs[0], -2), k = tn_least(m, tn_size(rule->inputs[0], -1));
    tn_tensor *q = first_columns(rule->outputs[0], k), *r = first_rows(rule->outputs[1], k);
    tn_tensor *da = rule->seeds[0];
    tn_tensor *moved = tn_right_divide(rule->call->name, first_columns(da, k),
                                       leading_square(rule->call->name, r, k), true, false);
    tn_tensor *within = tn_matmul(adjoint(q), moved);
    tn_tensor *turn = tn_subtract(free_entries(within), adjoint(tn_tril(within, -1)));
    tn_tensor *dr = tn_triu(tn_subtract(tn_matmul(adjoint(q), da), tn_matmul(turn, r)), 0);
    tangents[0] = tn_complete_tangent(rule->outputs[0],
                                      tn_add(moved, tn_matmul(q, tn_subtract(turn, within))));
    tangents[1] = extended(dr, -2, tn_size(rule->outputs[1], -2));
}

static void qr_vjp(const tn_rule *rule, tn_tensor **grads) {
    const char *name = rule->call->name;
    int64_t n = tn_size(rule->inputs[0], -1), k = tn_least(n, tn_size(rule->inputs[0], -2));
    tn_tensor *q = first_columns(rule->outputs[0], k), *r = first_rows(rule->outputs[1], k);
    tn_tensor *gq = tn_reduced_gradient(name, rule->outputs[0], seed_or_zeros(rule, 0), k);
    tn_tensor *gr = tn_triu(first_rows(seed_or_zeros(rule, 1), k), 0);
    tn_tensor *within = tn_matmul(adjoint(q), gq);
    tn_tensor *turn = tn_subtract(within, tn_matmul(gr, adjoint(r)));
    turn = free_entries(tn_subtract(turn, tn_tril(adjoint(turn), -1)));
    tn_tensor *moved = tn_add(gq, tn_matmul(q, tn_subtract(turn, within)));
    moved = tn_right_divide(name, moved, adjoint(leading_square(name, r, k)), false, false);
    grads[0] = tn_add(tn_matmul(q, gr), extended(moved, -1, n));
}

static const tn_op qr_op = {TN_LINALG_OP, .saves = tn_saves_outputs, .vjp = qr_vjp, .jvp = qr_jvp};

tn_status tn_linalg_qr(tn_tensor *x, tn_factors mode, tn_tensor **q, tn_tensor **r) {
    tn_linalg_begin(x);
    tn_tensor *parts[2] = {0};
    tn_linalg_params params = {.routine = TN_LINALG_QR, .complete = mode == TN_FACTORS_COMPLETE};
    if (!tn_check_matrices("qr", x, false) && !tn_check_factors("qr", mode, 0))
        tn_apply_linalg(&qr_op, "qr", params, TN_TENSORS(x), parts, 2);
    return tn_linalg_end((tn_tensors){parts, 2}, TN_POINTERS(q, r));
}
