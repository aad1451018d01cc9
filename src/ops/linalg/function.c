/* The matrix exponential and square root. Their derivatives use no eigenvectors, so they hold to
 * any order at repeated eigenvalues. */
#include "ops/linalg/vectors.h"

static tn_tensor *one_norm(tn_tensor *x) {
    return tn_linalg_matrix_norm(x, TN_NORM_1, true);
}

static tn_tensor *times_power_of_two(tn_tensor *x, tn_tensor *exponent) {
    return tn_multiply(x, tn_pow(number(x, 2), exponent));
}

/* Taylor's series in groups of four terms, by Horner's rule in the fourth power. `powers` has the
 * first three. The first term left out is 1 / 12! in f32, and 1 / 20! in f64. */
static tn_tensor *taylor_series(tn_tensor *const *powers) {
    tn_tensor *fourth = tn_matmul(powers[1], powers[1]), *one = identity_like(fourth), *sum = NULL;
    int terms = tn_real_dtype(fourth->dtype) == TN_F32 ? 12 : 20;
    double factorials[20] = {1};
    for (int i = 1; i < terms; i++)
        factorials[i] = i * factorials[i - 1];
    for (int first = terms - 4; first >= 0; first -= 4) {
        tn_scope_begin();
        sum = sum ? tn_matmul(sum, fourth) : NULL;
        for (int i = 3; i >= 0; i--)
            sum = tn_add_terms(sum, scale(i ? powers[i - 1] : one, 1 / factorials[first + i]));
        sum = tn_scope_end_with(sum);
    }
    return sum;
}

/* Halves each matrix to a norm of 1, sums the series, and squares as often. Squaring loses digits,
 * so halvings are taken back as far as the second and third powers, which bound the rest, allow. */
static tn_tensor *exponential(const char *name, tn_tensor *a) {
    tn_tensor *norm = one_norm(a);
    tn_tensor *halvings =
        tn_where(tn_isfinite(norm), tn_relu(tn_ceil(tn_log2(norm))), number(a, 0));
    tn_tensor *powers[3] = {times_power_of_two(a, tn_negative(halvings))};
    powers[1] = tn_matmul(powers[0], powers[0]);
    powers[2] = tn_matmul(powers[1], powers[0]);
    tn_tensor *spare = tn_minimum(scale(tn_log2(one_norm(powers[1])), -1.0 / 2),
                                  scale(tn_log2(one_norm(powers[2])), -1.0 / 3));
    /* No more than 40, whose cube is still in the range of f32. */
    spare = tn_clip(tn_floor(spare), number(a, 0), tn_minimum(halvings, number(a, 40)));
    for (int i = 0; i < 3; i++)
        powers[i] = times_power_of_two(powers[i], scale(spare, i + 1));
    tn_tensor *squarings = tn_squeeze(tn_subtract(halvings, spare), MATRIX_AXES);
    return tn_plain_routine(name, TN_LINALG_SQUARINGS,
                            TN_TENSORS(taylor_series(powers), squarings));
}

/* The derivative at `a` along `d` is a corner of exp([a d; 0 a]). Scaling d keeps it from adding to
 * the squarings. */
static tn_tensor *exponential_slope(tn_tensor *a, tn_tensor *d) {
    if (a->count == 0)
        return NULL;
    int64_t n = tn_size(a, -1);
    tn_tensor *unit = tn_maximum(largest_entry(d), number(d, 1));
    tn_tensor *top = tn_concat(TN_TENSORS(a, tn_divide(d, unit)), -1);
    tn_tensor *bottom = tn_concat(TN_TENSORS(tn_zeros_like(a), a), -1);
    tn_tensor *whole = tn_linalg_matrix_exp(tn_concat(TN_TENSORS(top, bottom), -2));
    return tn_multiply(tn_narrow(first_rows(whole, n), -1, n, n), unit);
}

static void exponential_jvp(const tn_rule *rule, tn_tensor **tangents) {
    tangents[0] = exponential_slope(rule->inputs[0], rule->seeds[0]);
}

static void exponential_vjp(const tn_rule *rule, tn_tensor **grads) {
    grads[0] = exponential_slope(adjoint(rule->inputs[0]), rule->seeds[0]);
}

tn_tensor *tn_linalg_matrix_exp(tn_tensor *x) {
    static const tn_op op = {TN_STAND_IN_OP, .saves = tn_saves_first_input, .vjp = exponential_vjp,
                             .jvp = exponential_jvp};
    if (tn_check_matrices("matrix_exp", x, true))
        return tn_failure();
    tn_linalg_begin(x);
    tn_tensor *value = exponential("matrix_exp", tn_detach(x));
    if (tn_is_differentiated(x))
        value = tn_linalg_result(&op, "matrix_exp", (tn_linalg_params){0}, TN_TENSORS(x, value));
    return tn_scope_end_with(value);
}

static const tn_op sylvester_op;

/* The z for which a z + z a = c. */
static tn_tensor *sylvester(const tn_rule *rule, tn_tensor *a, tn_tensor *c) {
    return tn_linalg_result(&sylvester_op, rule->call->name,
                            (tn_linalg_params){.routine = TN_LINALG_SYLVESTER}, TN_TENSORS(a, c));
}

static tn_tensor *minus_both_products(tn_tensor *a, tn_tensor *b) {
    return tn_negative(tn_add(tn_matmul(a, b), tn_matmul(b, a)));
}

static void sylvester_jvp(const tn_rule *rule, tn_tensor **tangents) {
    tn_tensor *da = rule->seeds[0];
    tn_tensor *side = da ? minus_both_products(da, rule->outputs[0]) : NULL;
    tangents[0] = sylvester(rule, rule->inputs[0], tn_add_terms(side, rule->seeds[1]));
}

static void sylvester_vjp(const tn_rule *rule, tn_tensor **grads) {
    grads[1] = sylvester(rule, adjoint(rule->inputs[0]), rule->seeds[0]);
    if (rule->wanted[0])
        grads[0] = minus_both_products(grads[1], adjoint(rule->outputs[0]));
}

static const tn_op sylvester_op = {TN_LINALG_OP, .saves = tn_saves_everything, .vjp = sylvester_vjp,
                                   .jvp = sylvester_jvp};

static void root_jvp(const tn_rule *rule, tn_tensor **tangents) {
    tn_tensor *root = rule->outputs[0], *da = rule->seeds[0];
    if (root->count == 0)
        return;
    tangents[0] = sylvester(rule, root, da);
    /* The equation has no solution if the tangent raises the rank. */
    tn_tensor *missed = tn_add(da, minus_both_products(root, tangents[0]));
    tn_tensor *size =
        tn_add(largest_entry(da), tn_multiply(largest_entry(root), largest_entry(tangents[0])));
    tn_refuse(rule->call->name, TN_MATRIX_SINGULAR_ROOT,
              tn_significant(missed, tn_scalar(1, TN_BOOL), size));
}

static void root_vjp(const tn_rule *rule, tn_tensor **grads) {
    grads[0] = sylvester(rule, adjoint(rule->outputs[0]), rule->seeds[0]);
}

tn_tensor *tn_linalg_matrix_sqrt(tn_tensor *x) {
    static const tn_op op = {TN_LINALG_OP, .saves = tn_saves_outputs, .vjp = root_vjp,
                             .jvp = root_jvp};
    if (tn_check_matrices("matrix_sqrt", x, true))
        return tn_failure();
    return tn_linalg_result(&op, "matrix_sqrt", (tn_linalg_params){.routine = TN_LINALG_SQRT},
                            TN_TENSORS(x));
}
