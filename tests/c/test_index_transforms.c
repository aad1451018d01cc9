/* Indexing, joining and random draws under the transforms, and when memory runs out. */
#include "support.h"

enum { BATCH = 3, ARGUMENTS = 3 };

/* Each takes `x` of shape [4, 3], `indices` of shape [2, 3] from -3 to 2, and `values` likewise. */
typedef tn_tensor *formula(tn_tensor *x, tn_tensor *indices, tn_tensor *values);

static tn_tensor *take(tn_tensor *x, tn_tensor *indices, tn_tensor *values) {
    return tn_multiply(tn_take(x, indices, 1), values);
}

static tn_tensor *two_indices(tn_tensor *x, tn_tensor *indices, tn_tensor *values) {
    return tn_multiply(tn_index(x, TN_AT(indices, TN_ELLIPSIS, tn_select(indices, 0, 1))), values);
}

static tn_tensor *along(tn_tensor *x, tn_tensor *indices, tn_tensor *values) {
    return tn_multiply(tn_take_along_axis(tn_narrow(x, 1, 0, 1), indices, 0), values);
}

static tn_tensor *set(tn_tensor *x, tn_tensor *indices, tn_tensor *values) {
    return tn_square(tn_scatter(x, 1, indices, values));
}

static tn_tensor *add(tn_tensor *x, tn_tensor *indices, tn_tensor *values) {
    return tn_square(tn_index_add(x, 0, indices, tn_select(values, 0, 0)));
}

static tn_tensor *largest(tn_tensor *x, tn_tensor *indices, tn_tensor *values) {
    return tn_square(tn_scatter_max(x, 0, indices, values));
}

static tn_tensor *assign(tn_tensor *x, tn_tensor *indices, tn_tensor *values) {
    tn_tensor *result = tn_zeros_like(tn_scatter(x, 0, indices, values));
    tn_index_put_(result, TN_AT(TN_SLICE(1, TN_NONE)), tn_select(x, 0, 0));
    tn_index_put_(result, TN_AT(TN_SLICE(TN_NONE, TN_NONE, -2), tn_select(indices, 0, 0)), values);
    tn_index_fill_(result, TN_AT(tn_less(tn_select(x, 1, 0), tn_scalar_like(x, -0.5))), 2);
    return tn_square(result);
}

static tn_tensor *rearrange(tn_tensor *x, tn_tensor *indices, tn_tensor *values) {
    tn_tensor *joined = tn_concat(TN_TENSORS(tn_tril(x, 0), values, tn_astype(indices, TN_F64)), 0);
    tn_tensor *padded = tn_pad(joined, TN_INTS(1, 0, 0, 2), TN_PAD(.value = tn_int(3)));
    tn_tensor *mirrored = tn_pad(padded, TN_INTS(0, 0, 2, 0), TN_PAD(.mode = TN_PAD_REFLECT));
    tn_tensor *both = tn_stack(TN_TENSORS(mirrored, tn_roll(mirrored, TN_INTS(2), TN_AXES(1))), 1);
    return tn_square(tn_repeat(both, 2, 1));
}

static formula *const formulas[] = {take, two_indices, along, set, add, largest, assign, rearrange};
#define FORMULAS (sizeof formulas / sizeof *formulas)

static tn_tensor *evaluate(tn_tensor *const *inputs, void *which) {
    return (*(formula *const *)which)(inputs[0], inputs[1], inputs[2]);
}

static tn_function *function_of(size_t i) {
    return tn_function_of(evaluate, (void *)&formulas[i]);
}

/* The arguments of a formula, with a batch axis first. */
static void make_batches(tn_tensor **batches) {
    tn_tensor *spread = tn_multiply(noise(TN_F64, TN_SHAPE(BATCH, 2, 3), 2), VECTOR(3));
    batches[0] = noise(TN_F64, TN_SHAPE(BATCH, 4, 3), 1);
    batches[1] = tn_astype(tn_floor(spread), TN_I32);
    batches[2] = noise(TN_F64, TN_SHAPE(BATCH, 2, 3), 3);
}

static void select_entry(tn_tensor *const *batches, int entry, tn_tensor **inputs) {
    for (int k = 0; k < ARGUMENTS; k++)
        inputs[k] = tn_copy(tn_select(batches[k], 0, entry));
}

static void check_against_loop(tn_function *f, tn_tensor *const *batches, unsigned mapped) {
    tn_tensor *inputs[ARGUMENTS], *single[ARGUMENTS];
    int64_t axes[ARGUMENTS];
    for (int k = 0; k < ARGUMENTS; k++) {
        axes[k] = mapped >> k & 1 ? 0 : TN_NONE;
        inputs[k] = axes[k] ? tn_select(batches[k], 0, 0) : batches[k];
    }
    tn_function *whole = tn_func_vmap(f, TN_VMAP(.in_axes = {axes, ARGUMENTS}));
    tn_tensor *results = tn_invoke(whole, (tn_tensors){inputs, ARGUMENTS});
    for (int entry = 0; entry < BATCH; entry++) {
        for (int k = 0; k < ARGUMENTS; k++)
            single[k] = tn_select(batches[k], 0, axes[k] ? 0 : entry);
        assert_close(tn_select(results, 0, entry), tn_invoke(f, (tn_tensors){single, ARGUMENTS}),
                     1e-14);
    }
}

TEST_CASE(vmap_equals_a_loop_whichever_arguments_are_mapped) {
    tn_tensor *batches[ARGUMENTS];
    make_batches(batches);
    for (size_t i = 0; i < FORMULAS; i++)
        for (unsigned mapped = 1; mapped < 1U << ARGUMENTS; mapped++) {
            check_against_loop(function_of(i), batches, mapped);
            check_against_loop(tn_func_jacrev(function_of(i), TN_GRAD(.argnums = TN_AXES(2))),
                               batches, mapped);
        }
}

/* The formulas are piecewise quadratic, so a central difference is exact but for rounding. */
TEST_CASE(both_modes_equal_finite_differences) {
    tn_tensor *batches[ARGUMENTS], *inputs[ARGUMENTS], *step = tn_scalar(1e-5, TN_F64);
    make_batches(batches);
    select_entry(batches, 0, inputs);
    for (size_t i = 0; i < FORMULAS; i++)
        for (int k = 0; k < ARGUMENTS; k += 2) {
            tn_tensor *direction = tn_select(batches[k], 0, 1),
                      *moved[] = {inputs[0], inputs[1], inputs[2]};
            moved[k] = tn_add(inputs[k], tn_multiply(step, direction));
            tn_tensor *ahead = formulas[i](moved[0], moved[1], moved[2]);
            moved[k] = tn_subtract(inputs[k], tn_multiply(step, direction));
            tn_tensor *slope = tn_divide(
                tn_subtract(ahead, formulas[i](moved[0], moved[1], moved[2])), tn_add(step, step));
            const tn_grad_options *by = TN_GRAD(.argnums = {(int64_t[]){k}, 1});
            tn_function *modes[] = {tn_func_jacrev(function_of(i), by),
                                    tn_func_jacfwd(function_of(i), by)};
            for (int mode = 0; mode < 2; mode++) {
                tn_tensor *jacobian = tn_invoke(modes[mode], (tn_tensors){inputs, ARGUMENTS});
                assert_close(tn_sum(tn_multiply(jacobian, direction), TN_AXES(-2, -1), false),
                             slope, 1e-9);
            }
        }
}

static tn_tensor *noisy(tn_tensor *const *inputs, void *context) {
    (void)context;
    return tn_add(inputs[0], tn_randn(TN_SHAPE(5), TN_F32, NULL));
}

TEST_CASE(draws_inside_vmap) {
    tn_function *f = tn_function_of(noisy, NULL);
    tn_tensor *zeros = tn_zeros(TN_SHAPE(2, BATCH), TN_F32);
    assert_fails(tn_invoke(tn_func_vmap(f, NULL), TN_TENSORS(tn_select(zeros, 0, 0))),
                 TN_ERROR_BAD_ARGUMENT, "randomness");
    tn_function *each = tn_func_vmap(f, TN_VMAP(.randomness = TN_RANDOMNESS_DIFFERENT));
    assert_ok(tn_manual_seed(7));
    tn_tensor *draws =
        tn_invoke(tn_func_vmap(each, TN_VMAP(.randomness = TN_RANDOMNESS_SAME)), TN_TENSORS(zeros));
    assert_values(tn_get_rng_state(NULL), 0, 7, BATCH);
    assert_ok(tn_manual_seed(7));
    for (int entry = 0; entry < BATCH; entry++)
        assert_close(tn_select(draws, 1, entry),
                     tn_broadcast_to(tn_randn(TN_SHAPE(5), TN_F32, NULL), TN_SHAPE(2, 5)), 1e-6);
}

static void use_everything(tn_tensor *const *inputs) {
    tn_tensor *x = tn_copy(inputs[0]), *parts[3];
    tn_set_requires_grad(x, true);
    for (size_t i = 0; i < FORMULAS; i++)
        tn_backward(tn_sum(formulas[i](x, inputs[1], inputs[2]), TN_ALL_AXES, false));
    tn_generator *generator = tn_generator_new(1);
    tn_multinomial(tn_abs(x), 2, true, generator);
    tn_multinomial(tn_abs(x), 2, false, generator);
    tn_dropout(tn_randn(TN_SHAPE(3), TN_F16, generator), 0.5, true);
    tn_bernoulli(tn_linspace(0, 1, 3, true, TN_F32), generator);
    tn_repeat_each(tn_eye(2, 2, 0, TN_F32), tn_randperm(2, generator), 0);
    tn_masked_select(x, tn_signbit(x));
    tn_nonzero(x, parts);
    tn_unstack(x, 1, parts);
    tn_one_hot(inputs[1], 3, TN_I8);
}

TEST_CASE(any_allocation_may_fail) {
    tn_tensor *batches[ARGUMENTS], *inputs[ARGUMENTS];
    make_batches(batches);
    select_entry(batches, 0, inputs);
    FAIL_EACH_ALLOCATION()
        use_everything(inputs);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED_TEST(vmap_equals_a_loop_whichever_arguments_are_mapped),
        SCOPED_TEST(both_modes_equal_finite_differences),
        SCOPED_TEST(draws_inside_vmap),
        SCOPED_TEST(any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
