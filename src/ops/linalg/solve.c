/* Linear systems, inverses, determinants and powers. */
#include "ops/linalg/routine.h"

static const tn_op solve_op;

/* Up to this size, factoring one matrix anew for each right side costs less than joining those. */
enum { TINY = 8 };

/* Solves for all the right sides along the first axis of `b` at once, as more columns. */
static tn_tensor *solve_joined(const char *name, tn_linalg_params params, tn_tensor *a,
                               tn_tensor *b) {
    tn_tensor *sides = tn_flatten(tn_moveaxis(b, TN_AXES(0), TN_AXES(-2)), -2, -1);
    tn_tensor *x = tn_linalg_result(&solve_op, name, params, TN_TENSORS(a, sides));
    if (x->error || tn_check_rank(name, x->rank + 1))
        return tn_failure();
    tn_dims shape;
    tn_dims_set(&shape, tn_shape(x));
    shape.sizes[shape.rank - 1] = tn_size(b, 0);
    shape.sizes[shape.rank++] = tn_size(b, -1);
    return tn_moveaxis(tn_reshape(x, tn_dims_ints(&shape)), TN_AXES(-2), TN_AXES(0));
}

static tn_tensor *solve(const char *name, tn_linalg_params params, tn_tensor *a, tn_tensor *b) {
    if (a->rank != 2 || b->rank <= 2 || a->shape[0] <= TINY)
        return tn_linalg_result(&solve_op, name, params, TN_TENSORS(a, b));
    return tn_reshape(solve_joined(name, params, a, tn_flatten(b, 0, -3)), tn_shape(b));
}

static void solve_batch(const tn_call *call, const bool *batched, int64_t size,
                        tn_tensor **outputs) {
    tn_tensor *a = call->inputs.values[0], *b = call->inputs.values[1];
    if (batched[0] || tn_size(a, -1) <= TINY)
        tn_batch_broadcast(call, batched, size, outputs);
    else
        outputs[0] = solve_joined(call->name, *(const tn_linalg_params *)call->attrs, a, b);
}

/* Zeros in place of the entries that the routine does not read. */
static tn_tensor *part_read(tn_tensor *a, const tn_linalg_params *params) {
    if (params->routine == TN_LINALG_SOLVE)
        return a;
    return params->upper ? tn_triu(a, params->unit) : tn_tril(a, -params->unit);
}

static unsigned solve_saves(const tn_call *call, const bool *wanted) {
    (void)call;
    return TN_SAVE_INPUT(0) | (wanted[0] ? TN_SAVE_OUTPUTS : 0);
}

static void solve_vjp(const tn_rule *rule, tn_tensor **grads) {
    tn_linalg_params params = *(const tn_linalg_params *)rule->call->attrs, transposed = params;
    transposed.upper = !params.upper;
    grads[1] = solve(rule->call->name, transposed, adjoint(rule->inputs[0]), rule->seeds[0]);
    if (rule->wanted[0])
        grads[0] = part_read(tn_matmul(tn_negative(grads[1]), adjoint(rule->outputs[0])), &params);
}

static void solve_jvp(const tn_rule *rule, tn_tensor **tangents) {
    const tn_linalg_params *params = rule->call->attrs;
    tn_tensor *da = rule->seeds[0], *side = rule->seeds[1];
    if (da)
        side = tn_add_terms(side, tn_negative(tn_matmul(part_read(da, params), rule->outputs[0])));
    tangents[0] = solve(rule->call->name, *params, rule->inputs[0], side);
}

static const tn_op solve_op = {.infer = tn_infer_linalg,
                               .primitive = TN_PRIMITIVE_LINALG,
                               .saves = solve_saves,
                               .vjp = solve_vjp,
                               .jvp = solve_jvp,
                               .batch = solve_batch};

tn_tensor *tn_solve_for(const char *name, tn_tensor *a, tn_tensor *b) {
    return solve(name, (tn_linalg_params){.routine = TN_LINALG_SOLVE}, a, b);
}

tn_tensor *tn_invert(const char *name, tn_tensor *a) {
    return tn_solve_for(name, a, identity_like(a));
}

tn_tensor *tn_left_divide(const char *name, tn_tensor *a, tn_tensor *b, bool upper, bool unit) {
    tn_linalg_params params = {.routine = TN_LINALG_SUBSTITUTE, .upper = upper, .unit = unit};
    return solve(name, params, a, b);
}

tn_tensor *tn_right_divide(const char *name, tn_tensor *b, tn_tensor *a, bool upper, bool unit) {
    return tn_matrix_transpose(
        tn_left_divide(name, tn_matrix_transpose(a), tn_matrix_transpose(b), !upper, unit));
}

static tn_tensor *solve_checked(const char *name, tn_linalg_params params, tn_tensor *a,
                                tn_tensor *b) {
    tn_dtype dtype;
    if (tn_check_system(name, a, b, true, &dtype))
        return tn_failure();
    tn_linalg_begin(a);
    tn_tensor *sides = tn_astype(b->rank == 1 ? as_column(b) : b, dtype);
    tn_tensor *x = solve(name, params, tn_astype(a, dtype), sides);
    return tn_scope_end_with(b->rank == 1 ? tn_squeeze(x, TN_AXES(-1)) : x);
}

tn_tensor *tn_linalg_solve(tn_tensor *a, tn_tensor *b) {
    return solve_checked("solve", (tn_linalg_params){.routine = TN_LINALG_SOLVE}, a, b);
}

tn_tensor *tn_linalg_solve_triangular(tn_tensor *a, tn_tensor *b, bool upper,
                                      const tn_triangular_options *options) {
    const char *name = "solve_triangular";
    tn_triangular_options o = options ? *options : *TN_TRIANGULAR();
    tn_linalg_params params = {
        .routine = TN_LINALG_SUBSTITUTE, .upper = upper == o.left, .unit = o.unitriangular};
    if (o.left)
        return solve_checked(name, params, a, b);
    TN_REQUIRE(name, a, b);
    if (tn_check_matrices(name, a, true))
        return tn_failure();
    if (tn_size_from_end(tn_shape(b), 1) != tn_size(a, -1))
        return tn_error_tensor(TN_ERROR_SHAPE_MISMATCH, name,
                               "shapes %s and %s do not fit: their last axes differ",
                               TN_SHAPE_TEXT(a), TN_SHAPE_TEXT(b));
    tn_scope_begin();
    tn_tensor *x = solve_checked(name, params, tn_matrix_transpose(a),
                                 b->rank > 1 ? tn_matrix_transpose(b) : b);
    return tn_scope_end_with(b->rank > 1 ? tn_matrix_transpose(x) : x);
}

tn_tensor *tn_linalg_inv(tn_tensor *x) {
    if (tn_check_matrices("inv", x, true))
        return tn_failure();
    tn_linalg_begin(x);
    return tn_scope_end_with(tn_invert("inv", x));
}

/* Determinants. */

static tn_tensor *trace_of_product(tn_tensor *a, tn_tensor *b) {
    return tn_sum(tn_multiply(tn_matrix_transpose(a), b), MATRIX_AXES, false);
}

/* The adjugate's own derivative needs the inverse, so it is an error at a singular matrix. */
static void adjugate_jvp(const tn_rule *rule, tn_tensor **tangents) {
    tn_tensor *adjugate = rule->outputs[0], *da = rule->seeds[0];
    tn_tensor *inverse = tn_invert(rule->call->name, rule->inputs[0]);
    tangents[0] = tn_subtract(tn_multiply(as_1_by_1(trace_of_product(adjugate, da)), inverse),
                              product_of_three(adjugate, da, inverse));
}

static void adjugate_vjp(const tn_rule *rule, tn_tensor **grads) {
    tn_tensor *left = adjoint(rule->outputs[0]), *g = rule->seeds[0];
    tn_tensor *right = adjoint(tn_invert(rule->call->name, rule->inputs[0]));
    grads[0] = tn_subtract(tn_multiply(as_1_by_1(trace_of_product(right, g)), left),
                           product_of_three(left, g, right));
}

static const tn_op adjugate_op = {TN_LINALG_OP, .saves = tn_saves_everything, .vjp = adjugate_vjp,
                                  .jvp = adjugate_jvp};

/* The differential of a determinant is trace(slope da). For its logarithm, the slope is the inverse
 * and the attrs name that routine. */
static tn_tensor *slope(const tn_rule *rule) {
    const tn_linalg_params *params = rule->call->attrs;
    if (params->routine == TN_LINALG_SOLVE)
        return tn_invert(rule->call->name, rule->inputs[0]);
    return tn_linalg_result(&adjugate_op, rule->call->name, *params, TN_TENSORS(rule->inputs[0]));
}

static void determinant_jvp(const tn_rule *rule, tn_tensor **tangents) {
    tangents[0] = trace_of_product(slope(rule), rule->seeds[0]);
}

static void determinant_vjp(const tn_rule *rule, tn_tensor **grads) {
    grads[0] = tn_multiply(as_1_by_1(rule->seeds[0]), adjoint(slope(rule)));
}

static const tn_op determinant_op = {TN_STAND_IN_OP, .saves = tn_saves_first_input,
                                     .vjp = determinant_vjp, .jvp = determinant_jvp};

static tn_tensor *pivots(const char *name, tn_tensor *x) {
    return tn_plain_routine(name, TN_LINALG_PIVOTS, TN_TENSORS(tn_detach(x)));
}

static tn_tensor *sign_of_product(tn_tensor *factors) {
    return tn_sign(tn_prod(tn_sign(factors), TN_AXES(-1), false));
}

static tn_tensor *logarithm_of_product(tn_tensor *factors) {
    return tn_sum(tn_log(tn_abs(factors)), TN_AXES(-1), false);
}

/* Logarithms lose digits, so they serve only where the product left the range on its way. */
static tn_tensor *product_in_range(tn_tensor *factors) {
    tn_tensor *product = tn_prod(factors, TN_AXES(-1), false);
    tn_tensor *lost =
        tn_logical_not(tn_logical_and(tn_isfinite(product), tn_astype(product, TN_BOOL)));
    if (!tn_may_have(lost))
        return product;
    return tn_where(lost,
                    tn_multiply(sign_of_product(factors), tn_exp(logarithm_of_product(factors))),
                    product);
}

tn_tensor *tn_linalg_det(tn_tensor *x) {
    if (tn_check_matrices("det", x, true))
        return tn_failure();
    tn_linalg_begin(x);
    tn_tensor *factors = tn_astype(pivots("det", x), is_complex(x) ? TN_C128 : TN_F64);
    tn_tensor *value = tn_astype(product_in_range(factors), x->dtype);
    if (tn_is_differentiated(x))
        value = tn_linalg_result(&determinant_op, "det",
                                 (tn_linalg_params){.routine = TN_LINALG_ADJUGATE},
                                 TN_TENSORS(x, value));
    return tn_scope_end_with(value);
}

tn_status tn_linalg_slogdet(tn_tensor *x, tn_tensor **sign, tn_tensor **logabsdet) {
    tn_linalg_begin(x);
    if (tn_check_matrices("slogdet", x, true))
        return tn_linalg_end(TN_NO_RESULTS(2), TN_POINTERS(sign, logabsdet));
    tn_tensor *factors = pivots("slogdet", x);
    tn_tensor *phase = sign_of_product(factors), *logarithm = logarithm_of_product(factors);
    if (tn_is_differentiated(x)) {
        logarithm = tn_linalg_result(&determinant_op, "slogdet",
                                     (tn_linalg_params){.routine = TN_LINALG_SOLVE},
                                     TN_TENSORS(x, tn_astype(logarithm, x->dtype)));
        /* Its imaginary part is 0, with the derivative of the phase's angle. */
        if (is_complex(x)) {
            phase = tn_multiply(phase, tn_exp(times_i(tn_imag(logarithm))));
            logarithm = tn_copy(tn_real(logarithm));
        } else {
            phase = tn_stepwise("slogdet", x, phase);
        }
    }
    return tn_linalg_end(TN_TENSORS(phase, logarithm), TN_POINTERS(sign, logabsdet));
}

tn_tensor *tn_linalg_matrix_power(tn_tensor *x, int64_t n) {
    const char *name = "matrix_power";
    TN_REQUIRE(name, x);
    if (n < 0 ? tn_check_matrices(name, x, true)
              : tn_check_dtype(name, x->dtype, TN_KIND_NUMERIC) ||
                    tn_check_axes_of_matrix(name, x, true))
        return tn_failure();
    tn_linalg_begin(x);
    tn_tensor *square = n < 0 ? tn_invert(name, x) : x, *result = NULL;
    for (uint64_t rest = n < 0 ? -(uint64_t)n : (uint64_t)n; rest; rest /= 2) {
        if (rest % 2)
            result = result ? tn_matmul(result, square) : square;
        if (rest > 1)
            square = tn_matmul(square, square);
    }
    result = result ? result : tn_broadcast_to(identity_like(x), tn_shape(x));
    return tn_scope_end_with(n == 0 || n == 1 ? tn_copy_in_order(result, TN_ROW_MAJOR) : result);
}
