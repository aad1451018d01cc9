/* Attention, against its formula in plain ops. */
#include "layouts.h"

#define attention tn_scaled_dot_product_attention

enum { NO_MASK, RANDOM_MASK, ADDED_MASK, BAND_MASK, PADDING_MASK, MASKS };

static tn_tensor *make_mask(int kind, int64_t queries, int64_t keys, tn_dtype dtype) {
    tn_tensor *values = noise(dtype, TN_SHAPE(queries, keys), 9);
    tn_tensor *positive = tn_greater(values, tn_scalar(0, dtype));
    tn_tensor *band = tn_triu(tn_tril(tn_ones(TN_SHAPE(queries, keys), TN_BOOL), -2), -20);
    return kind == RANDOM_MASK    ? positive
           : kind == ADDED_MASK   ? tn_where(band, values, tn_scalar(-INFINITY, dtype))
           : kind == BAND_MASK    ? band
           : kind == PADDING_MASK ? tn_select(positive, 0, 0)
                                  : NULL;
}

/* Scores are small here, so their powers need no shift. */
static tn_tensor *by_formula(tn_tensor *const *in, void *context) {
    const tn_attention_options *o = context;
    tn_tensor *scores = tn_matmul(in[0], tn_matrix_transpose(in[1]));
    tn_tensor *powers =
        tn_exp(tn_divide(scores, tn_scalar_like(scores, sqrt((double)tn_size(in[0], -1)))));
    if (o->attn_mask) {
        tn_tensor *mask = tn_astype(o->attn_mask, TN_F64);
        powers = tn_multiply(powers, tn_dtype_of(o->attn_mask) == TN_BOOL ? mask : tn_exp(mask));
    }
    powers = o->is_causal ? tn_tril(powers, 0) : powers;
    tn_tensor *totals = tn_maximum(tn_sum(powers, TN_AXES(-1), true), tn_scalar(1e-30, TN_F64));
    return tn_matmul(tn_divide(powers, totals), in[2]);
}

static tn_tensor *by_library(tn_tensor *const *in, void *context) {
    return attention(in[0], in[1], in[2], context);
}

static tn_function *with_gradients(tn_tensor *(*body)(tn_tensor *const *, void *),
                                   const tn_attention_options *o) {
    return tn_function_new(result_and_gradients, tn_function_of(body, (void *)o), NULL);
}

/* `sizes` are the queries, the keys, and the sizes of a key and a value. */
static void check_sizes(const int64_t sizes[4], tn_dtype dtype, int mask, bool causal, int layout) {
    static const int rows[] = {0, 1, 1, 0}, columns[] = {2, 2, 3, 3};
    tn_scope_begin();
    tn_tensor *in[4], *wide[4];
    for (int i = 0; i < 4; i++) {
        in[i] = in_layout(noise(dtype, TN_SHAPE(2, sizes[rows[i]], sizes[columns[i]]), (uint64_t)i),
                          layout);
        wide[i] = tn_astype(in[i], TN_F64);
    }
    const tn_attention_options *o =
        TN_ATTENTION(.attn_mask = make_mask(mask, sizes[0], sizes[1], dtype), .is_causal = causal);
    assert_close(tn_astype(tn_invoke(with_gradients(by_library, o), (tn_tensors){in, 4}), TN_F64),
                 tn_invoke(with_gradients(by_formula, o), (tn_tensors){wide, 4}),
                 dtype == TN_F32 ? 5e-6 : 1e-13);
    assert_ok(tn_scope_end());
}

TEST_CASE(values_and_gradients_follow_the_formula) {
    static const int64_t sizes[][4] = {{2, 90, 4, 3},    {4, 1, 1, 1},    {17, 33, 5, 19},
                                       {64, 64, 32, 16}, {131, 70, 3, 9}, {35, 201, 17, 2},
                                       {170, 170, 8, 8}};
    int turn = 0;
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++)
        for (int mask = 0; mask < MASKS; mask++, turn++)
            for (int causal = 0; causal < 2; causal++)
                check_sizes(sizes[i], turn % 3 ? TN_F32 : TN_F64, mask, causal, turn % LAYOUTS);
}

TEST_CASE(large_scores_do_not_overflow) {
    tn_tensor *query = tn_full(TN_SHAPE(9, 1), 1000, TN_F32),
              *ramp = tn_unsqueeze(tn_arange(0, 200, 1, TN_F32), 1);
    assert_values(attention(query, ramp, ramp, NULL), 0, 199, 199, 199, 199, 199, 199, 199, 199,
                  199);
    assert_values(attention(query, ramp, ramp, TN_ATTENTION(.is_causal = true)), 0, 0, 1, 2, 3, 4,
                  5, 6, 7, 8);
    assert_close(attention(query, ramp, ramp, TN_ATTENTION(.scale = 0)),
                 tn_full(TN_SHAPE(9, 1), 99.5, TN_F32), 1e-6);
}

TEST_CASE(a_query_that_sees_nothing_gives_zeros) {
    for (int64_t keys = 7; keys < 100; keys += 90) {
        tn_tensor *x = variable(noise(TN_F32, TN_SHAPE(3, 2), 1));
        tn_tensor *other = noise(TN_F32, TN_SHAPE(keys, 2), 2);
        tn_tensor *y = attention(x, other, other, TN_ATTENTION(.attn_mask = tn_scalar(0, TN_BOOL)));
        assert_ok(tn_backward(tn_sum(y, TN_ALL_AXES, false)));
        assert_close(y, tn_zeros(tn_shape(x), TN_F32), 0);
        assert_close(tn_grad(x), y, 0);
        tn_tensor *none = tn_narrow(x, 0, 0, 0);
        assert_close(attention(x, none, none, NULL), y, 0);
    }
}

TEST_CASE(a_nan_spreads_to_the_queries_that_see_it) {
    tn_tensor *ones = tn_ones(TN_SHAPE(4, 1), TN_F32),
              *key = TENSOR(TN_F32, TN_SHAPE(4, 1), 1, 2, NAN, 3);
    assert_values(attention(ones, key, ones, TN_ATTENTION(.is_causal = true)), 1e-6, 1, 1, NAN,
                  NAN);
}

TEST_CASE(heads_share_keys_in_groups) {
    tn_tensor *query = noise(TN_F64, TN_SHAPE(2, 6, 5, 3), 1),
              *key = noise(TN_F64, TN_SHAPE(2, 2, 7, 3), 2);
    for (int64_t heads = 2; heads <= 3; heads++) {
        tn_tensor *value = noise(TN_F64, TN_SHAPE(1, heads, 7, 4), 3);
        tn_tensor *y = attention(query, key, value, TN_ATTENTION(.enable_gqa = true));
        assert_close(
            y, attention(query, tn_repeat(key, 3, 1), tn_repeat(value, 6 / heads, 1), NULL), 1e-14);
        assert_true(tn_is_contiguous(tn_swapaxes(y, 1, 2), TN_ROW_MAJOR));
        y = attention(tn_narrow(query, 1, 0, 0), key, value, TN_ATTENTION(.enable_gqa = true));
        assert_shape(y, 2, 0, 5, 4);
    }
}

TEST_CASE(gradients_lie_like_their_inputs) {
    tn_tensor *x = tn_swapaxes(variable(noise(TN_F32, TN_SHAPE(2, 5, 3, 4), 1)), 1, 2), *grad;
    tn_tensor *other = tn_detach(x), *y = attention(other, x, other, NULL);
    assert_ok(
        tn_autograd_grad(TN_TENSORS(tn_sum(y, TN_ALL_AXES, false)), TN_TENSORS(x), &grad, NULL));
    assert_true(tn_is_contiguous(tn_swapaxes(y, 1, 2), TN_ROW_MAJOR));
    assert_true(tn_is_contiguous(tn_swapaxes(grad, 1, 2), TN_ROW_MAJOR));
}

static double mean_of(tn_tensor *x) {
    return tn_item(tn_mean(x, TN_ALL_AXES, false));
}

/* With an identity as the value, the result is the weights. */
TEST_CASE(dropout_drops_weights_independently) {
    tn_manual_seed(0);
    tn_tensor *zeros = tn_zeros(TN_SHAPE(2, 150, 1), TN_F32), *eye = tn_eye(150, 150, 0, TN_F32);
    const tn_attention_options *quarter = TN_ATTENTION(.dropout_p = 0.25);
    tn_tensor *weights = attention(zeros, zeros, eye, quarter), *kept = tn_sign(weights);
    assert_close(weights, tn_divide(kept, tn_scalar(150 * 0.75, TN_F32)), 1e-8);
    assert_float_equal(mean_of(kept), 0.75, 0.01);
    for (int axis = 0; axis < 3; axis++)
        assert_float_equal(mean_of(tn_multiply(tn_slice(kept, axis, 1, TN_NONE, 1),
                                               tn_slice(kept, axis, 0, -1, 1))),
                           0.75 * 0.75, 0.015);
    assert_float_equal(mean_of(tn_multiply(kept, tn_sign(attention(zeros, zeros, eye, quarter)))),
                       0.75 * 0.75, 0.015);
    assert_true(mean_of(attention(zeros, zeros, eye, TN_ATTENTION(.dropout_p = 1))) == 0);
}

static tn_tensor *loss_with_the_same_draws(tn_tensor *const *in, void *mask) {
    tn_manual_seed(1);
    tn_tensor *y = attention(in[0], in[1], in[2],
                             TN_ATTENTION(.attn_mask = mask, .dropout_p = 0.3, .is_causal = true));
    return tn_sum(tn_sin(y), TN_ALL_AXES, false);
}

TEST_CASE(every_derivative_drops_the_same_weights) {
    tn_tensor *in[3], *band = make_mask(BAND_MASK, 37, 37, TN_F64);
    for (int i = 0; i < 3; i++)
        in[i] = variable(noise(TN_F64, TN_SHAPE(37, 1), (uint64_t)i));
    tn_function *loss = tn_function_of(loss_with_the_same_draws, band);
    assert_ok(tn_gradcheck(loss, (tn_tensors){in, 3}, TN_GRADCHECK(.check_forward_ad = true)));
    assert_ok(tn_gradcheck(tn_func_grad(loss, NULL), (tn_tensors){in, 3}, NULL));
}

static tn_tensor *causal(tn_tensor *const *in, void *context) {
    (void)context;
    return attention(in[0], in[1], in[2], TN_ATTENTION(.is_causal = true));
}

TEST_CASE(vmap_agrees_with_a_loop) {
    check_vmap(
        causal,
        (tn_ints[]){TN_SHAPE(2, 5, 3), TN_SHAPE(2, 4, 3), TN_SHAPE(2, 4, 2), TN_SHAPE(2, 5, 2)}, 4);
}

TEST_CASE(compiled_agrees_with_eager) {
    tn_tensor *in[4];
    for (int i = 0; i < 4; i++)
        in[i] = tn_swapaxes(noise(TN_F32, TN_SHAPE(6, 40, 3, 24), (uint64_t)i), 1, 2);
    tn_function *eager = with_gradients(causal, NULL), *compiled = tn_compile(eager);
    for (int call = 0; call < 2; call++)
        assert_close(tn_invoke(compiled, (tn_tensors){in, 4}),
                     tn_invoke(eager, (tn_tensors){in, 4}), 1e-6);
}

TEST_CASE(mistakes_are_named) {
    tn_tensor *x = tn_ones(TN_SHAPE(3, 5, 4), TN_F32), *two = tn_narrow(x, 0, 0, 2);
    assert_fails(attention(x, NULL, x, NULL), TN_ERROR_NULL_ARGUMENT, "attention");
    assert_fails(attention(x, x, tn_astype(x, TN_F64), NULL), TN_ERROR_DTYPE_MISMATCH, "tn_astype");
    assert_fails(attention(x, tn_flatten(x, 0, -1), x, NULL), TN_ERROR_WRONG_RANK, "[60]");
    assert_fails(attention(x, tn_matrix_transpose(x), x, NULL), TN_ERROR_SHAPE_MISMATCH,
                 "key [3, 4, 5]");
    assert_fails(attention(x, two, two, NULL), TN_ERROR_BROADCAST, "attention");
    assert_fails(attention(x, two, two, TN_ATTENTION(.enable_gqa = true)), TN_ERROR_SHAPE_MISMATCH,
                 "3 query heads");
    assert_fails(attention(x, x, x, TN_ATTENTION(.attn_mask = x)), TN_ERROR_BROADCAST, "[3, 5, 5]");
    assert_fails(attention(x, x, x, TN_ATTENTION(.dropout_p = 2)), TN_ERROR_BAD_ARGUMENT,
                 "dropout_p 2");
}

static void train_in_groups(void) {
    tn_tensor *query = tn_ones(TN_SHAPE(1, 4, 5, 3), TN_F16),
              *key = tn_ones(TN_SHAPE(1, 2, 6, 3), TN_F16);
    tn_set_requires_grad(key, true);
    tn_tensor *y = attention(
        query, key, key,
        TN_ATTENTION(.attn_mask = tn_scalar(1, TN_BOOL), .dropout_p = 0.5, .enable_gqa = true));
    tn_backward(tn_sum(y, TN_ALL_AXES, false));
}

TEST_CASE(running_out_of_memory_leaks_nothing) {
    FAIL_EACH_ALLOCATION()
        train_in_groups();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED_TEST(values_and_gradients_follow_the_formula),
        SCOPED_TEST(large_scores_do_not_overflow),
        SCOPED_TEST(a_query_that_sees_nothing_gives_zeros),
        SCOPED_TEST(a_nan_spreads_to_the_queries_that_see_it),
        SCOPED_TEST(heads_share_keys_in_groups),
        SCOPED_TEST(gradients_lie_like_their_inputs),
        SCOPED_TEST(dropout_drops_weights_independently),
        SCOPED_TEST(every_derivative_drops_the_same_weights),
        SCOPED_TEST(vmap_agrees_with_a_loop),
        SCOPED_TEST(compiled_agrees_with_eager),
        SCOPED_TEST(mistakes_are_named),
        SCOPED_TEST(running_out_of_memory_leaks_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
