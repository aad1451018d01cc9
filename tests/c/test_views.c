/* Views, and writes through them, with their derivatives. */
#include "support.h"

#include <string.h>

static tn_tensor *counting(tn_ints shape) {
    int64_t count = tn_count(tn_empty_on(TN_META, shape, TN_F64, TN_ROW_MAJOR));
    return tn_reshape(tn_arange(0, count, 1, TN_F64), shape);
}

static tn_tensor *total(tn_tensor *x) {
    return tn_sum(x, TN_ALL_AXES, false);
}

TEST_CASE(views_pick_the_right_elements) {
    tn_tensor *x = counting(TN_SHAPE(2, 3));
    assert_values(tn_matrix_transpose(x), 0, 0, 3, 1, 4, 2, 5);
    assert_values(tn_slice(x, 1, TN_NONE, TN_NONE, -2), 0, 2, 0, 5, 3);
    assert_values(tn_slice(x, -1, -100, 2, 1), 0, 0, 1, 3, 4);
    assert_shape(tn_slice(x, 0, 5, 9, 1), 0, 3);
    assert_values(tn_narrow(x, 1, -2, 1), 0, 1, 4);
    assert_values(tn_select(x, 0, -1), 0, 3, 4, 5);
    assert_values(tn_diagonal(x, 1, 0, 1), 0, 1, 5);
    assert_values(tn_diagonal(x, -1, 0, 1), 0, 3);
    tn_tensor *longest = tn_empty_on(TN_META, TN_SHAPE(1, INT64_MAX), TN_U8, TN_ROW_MAJOR);
    assert_shape(tn_diagonal(longest, 0, 0, 1), 1);
    assert_values(tn_sliding_window_view(x, 1, 2, 1), 0, 0, 1, 1, 2, 3, 4, 4, 5);
    assert_shape(tn_moveaxis(counting(TN_SHAPE(2, 3, 4)), TN_AXES(0, -1), TN_AXES(-1, 1)), 3, 4, 2);
    assert_shape(tn_squeeze(tn_expand_dims(x, TN_AXES(0, -1)), TN_AXES(0)), 2, 3, 1);
}

TEST_CASE(reshape_is_a_view_whenever_the_strides_allow) {
    tn_tensor *x = counting(TN_SHAPE(4, 6));
    tn_tensor *left = tn_narrow(x, 1, 0, 4);
    assert_true(tn_shares_storage(x, tn_reshape(left, TN_SHAPE(2, 2, 1, 2, -1))));
    assert_true(tn_shares_storage(x, tn_flatten(tn_slice(x, 1, 0, TN_NONE, 2), 0, -1)));
    assert_true(tn_shares_storage(x, tn_flatten(tn_flip(x, TN_ALL_AXES), 0, -1)));
    assert_false(tn_shares_storage(x, tn_reshape(left, TN_SHAPE(2, 8))));
    assert_values(tn_flatten(tn_matrix_transpose(counting(TN_SHAPE(2, 2))), 0, 1), 0, 0, 2, 1, 3);
    assert_shape(tn_reshape(counting(TN_SHAPE(0, 3)), TN_SHAPE(2, -1)), 2, 0);
}

TEST_CASE(bad_views_are_errors) {
    tn_tensor *x = counting(TN_SHAPE(2, 3));
    assert_fails(tn_reshape(x, TN_SHAPE(4, -1)), TN_ERROR_BAD_RESHAPE,
                 "[2, 3] cannot become [4, -1]");
    assert_fails(tn_reshape(x, TN_SHAPE(-1, -1)), TN_ERROR_BAD_RESHAPE, "[-1, -1]");
    assert_fails(tn_permute_dims(x, TN_AXES(0, -2)), TN_ERROR_REPEATED_AXIS, "axis 0");
    assert_fails(tn_permute_dims(x, TN_AXES(0)), TN_ERROR_WRONG_RANK, "[0]");
    assert_fails(tn_squeeze(x, TN_AXES(1)), TN_ERROR_BAD_ARGUMENT, "axis 1");
    assert_fails(tn_narrow(x, 1, 2, 2), TN_ERROR_BAD_ARGUMENT, "2 entries from 2");
    assert_fails(tn_select(x, 1, 3), TN_ERROR_INDEX_OUT_OF_RANGE, "index 3");
    assert_fails(tn_slice(x, 0, 0, 1, 0), TN_ERROR_BAD_ARGUMENT, "step");
    assert_fails(tn_broadcast_to(x, TN_SHAPE(3, 3)), TN_ERROR_BROADCAST, "[3, 3]");
    assert_fails(tn_add_(tn_broadcast_to(x, TN_SHAPE(2, 2, 3)), x), TN_ERROR_CANNOT_SET_VARIABLE,
                 "broadcast");
}

TEST_CASE(a_write_acts_as_if_its_inputs_were_copied_first) {
    tn_tensor *a = counting(TN_SHAPE(2, 2));
    assert_ok(tn_add_(a, tn_matrix_transpose(a)));
    assert_values(a, 0, 0, 3, 3, 6);
    tn_tensor *b = counting(TN_SHAPE(4));
    assert_ok(tn_copy_from(tn_narrow(b, 0, 1, 3), tn_narrow(b, 0, 0, 3)));
    assert_values(b, 0, 0, 0, 1, 2);
}

TEST_CASE(a_write_through_a_view_reaches_the_base_and_older_views) {
    tn_tensor *x = variable(VECTOR(1, 2));
    tn_tensor *out = tn_zeros(TN_SHAPE(2, 2), TN_F64);
    tn_tensor *column = tn_select(out, 1, 1);
    assert_ok(tn_copy_from(tn_select(out, 0, 0), tn_multiply(x, x)));
    assert_ok(tn_add_(tn_select(out, 0, 1), x));
    assert_true(tn_requires_grad(column));
    assert_ok(tn_backward(total(column)));
    assert_values(tn_grad(x), 0, 0, 5);
}

TEST_CASE(changing_what_backward_needs_is_an_error) {
    tn_tensor *x = variable(VECTOR(1, 2));
    tn_tensor *y = tn_exp(x), *loss = total(y);
    assert_ok(tn_add_(tn_narrow(tn_detach(y), 0, 1, 1), VECTOR(1)));
    assert_fails(tn_backward(loss), TN_ERROR_NO_DERIVATIVE, "exp: its result");
    assert_null(tn_grad(x));

    tn_tensor *factor = VECTOR(3, 4);
    loss = total(tn_multiply(x, factor));
    ((double *)tn_write_begin(factor))[0] = 0;
    tn_write_end(factor);
    assert_fails(tn_backward(loss), TN_ERROR_NO_DERIVATIVE, "multiply: its input 1");
    assert_fails(tn_add_(tn_flip(x, TN_ALL_AXES), factor), TN_ERROR_CANNOT_SET_VARIABLE, "no_grad");
    assert_fails(tn_write_begin(x), TN_ERROR_CANNOT_SET_VARIABLE, "no_grad");
    assert_fails(tn_set_value(y, factor), TN_ERROR_CANNOT_SET_VARIABLE, "result of exp");
    assert_ok(tn_set_value(x, factor));
    assert_values(x, 0, 0, 4);
}

static uint64_t next(uint64_t *state, uint64_t bound) {
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (*state >> 33) % bound;
}

/* A chain of views that can be written. */
static tn_tensor *random_view(tn_tensor *x, uint64_t *state) {
    for (uint64_t steps = next(state, 4); steps > 0 && tn_rank(x) > 0 && tn_count(x) > 1; steps--) {
        int axis = (int)next(state, (uint64_t)tn_rank(x));
        tn_tensor *flat = tn_flatten(x, 0, -1);
        tn_tensor *choices[] = {
            tn_swapaxes(x, axis, -1),
            tn_flip(x, TN_AXES(axis)),
            tn_slice(x, axis, 0, TN_NONE, 2),
            tn_select(x, axis, -1),
            tn_conj(x),
            tn_real(x),
            tn_shares_storage(flat, x) ? flat : x,
            tn_rank(x) > 1 ? tn_diagonal(x, 0, 0, 1) : x,
        };
        x = choices[next(state, sizeof choices / sizeof *choices)];
    }
    return x;
}

/* Writes through random views of a base in a random layout, and reads through an older one. */
static tn_tensor *scribble(tn_tensor *const *inputs, void *seed) {
    uint64_t state = *(uint64_t *)seed;
    tn_tensor *base = tn_copy_in_order(inputs[0], (tn_order)next(&state, 2));
    if (next(&state, 3) == 0) {
        /* A base with gaps, that starts with no history. */
        tn_tensor *wide = tn_zeros_like(tn_concat(TN_TENSORS(base, base), 1));
        base = tn_detach(tn_slice(wide, 1, TN_NONE, TN_NONE, -2));
    }
    tn_tensor *older = random_view(base, &state);
    for (int i = 0; i < 3; i++) {
        tn_tensor *view = random_view(base, &state),
                  *source = tn_astype(inputs[1], tn_dtype_of(view));
        uint64_t kind = next(&state, 3);
        if (kind == 0)
            tn_copy_from(view, source);
        else if (kind == 1)
            tn_multiply_(view, tn_add(view, source));
        else
            tn_add_(view, tn_flip(tn_multiply(tn_copy(view), source), TN_ALL_AXES));
    }
    tn_tensor *windows = tn_sliding_window_view(tn_flatten(base, 0, -1), 0, 3, 2);
    return tn_concat(TN_TENSORS(tn_flatten(windows, 0, -1),
                                tn_astype(tn_flatten(older, 0, -1), tn_dtype_of(base))),
                     0);
}

TEST_CASE(random_writes_through_views_have_the_right_derivatives) {
    for (uint64_t seed = 0; seed < 60; seed++) {
        tn_scope_begin();
        tn_dtype dtype = seed % 3 ? TN_F64 : TN_C128;
        tn_tensor *x = variable(noise(dtype, TN_SHAPE(2, 3, 2), seed));
        tn_tensor *z = variable(noise(dtype, TN_NO_AXES, seed + 100));
        tn_function *f = tn_function_of(scribble, &seed);
        assert_ok(tn_gradcheck(f, TN_TENSORS(x, z), TN_GRADCHECK(.check_forward_ad = true)));

        /* The default level agrees with the transforms, which that has checked. */
        tn_tensor *dz = noise(dtype, TN_NO_AXES, 1);
        tn_tensor *tangent = tn_list_at(tn_func_jvp(f, TN_TENSORS(x, z), TN_TENSORS(NULL, dz)), 1);
        tn_function *pullback;
        tn_tensor *seed_y = noise(dtype, tn_shape(tangent), 2);
        tn_func_vjp(f, TN_TENSORS(x, z), &pullback, NULL);
        tn_tensor *grad = tn_list_at(tn_invoke_all(pullback, TN_TENSORS(seed_y)), 1);
        assert_ok(tn_set_tangent(z, dz));
        tn_tensor *y = tn_invoke(f, TN_TENSORS(x, z));
        assert_close(tn_tangent(y), tangent, 1e-12);
        assert_ok(tn_autograd_backward(TN_TENSORS(y), TN_BACKWARD(.seeds = TN_TENSORS(seed_y))));
        assert_close(tn_grad(z), grad, 1e-12);

        tn_tensor *xs = noise(dtype, TN_SHAPE(2, 2, 3, 2), 3), *zs = noise(dtype, TN_SHAPE(2), 4);
        tn_tensor *mapped = tn_invoke(tn_func_vmap(f, NULL), TN_TENSORS(xs, zs));
        assert_close(tn_select(mapped, 0, 1),
                     tn_invoke(f, TN_TENSORS(tn_select(xs, 0, 1), tn_select(zs, 0, 1))), 1e-12);
        assert_ok(tn_scope_end());
    }
}

TEST_CASE(a_write_that_would_miss_a_conjugated_tensor_is_refused) {
    tn_tensor *z = tn_conj(tn_full(TN_SHAPE(2), tn_complex_number(1, 2), TN_C128));
    assert_fails(tn_fill_(tn_imag(z), 9), TN_ERROR_CANNOT_SET_VARIABLE, "read-only");
    assert_fails(tn_fill_(tn_view_as_real(z), 9), TN_ERROR_CANNOT_SET_VARIABLE, "read-only");
    assert_ok(tn_fill_(tn_real(z), 9));
    assert_values(tn_view_as_real(z), 0, 9, -2, 9, -2);

    tn_tensor *pair = variable(VECTOR(1, 2));
    assert_ok(tn_backward(tn_imag(tn_conj(tn_complex_from_pairs(pair)))));
    assert_ok(tn_add_(tn_grad(pair), VECTOR(1, 1)));
    assert_values(tn_grad(pair), 0, 1, 0);
}

TEST_CASE(complex_tensors_of_the_highest_rank_have_parts) {
    int64_t sizes[TN_MAX_RANK];
    for (int i = 0; i < TN_MAX_RANK; i++)
        sizes[i] = i == 5 ? 2 : 1;
    tn_ints shape = {sizes, TN_MAX_RANK};
    tn_tensor *x = variable(VECTOR(3, 4)), *z = tn_zeros(shape, TN_C128);
    assert_ok(tn_copy_from(tn_imag(z), tn_reshape(x, shape)));
    assert_int_equal(tn_rank(tn_real(z)), TN_MAX_RANK);
    assert_ok(tn_backward(total(tn_prod(tn_real(tn_multiply(z, z)), TN_NO_AXES, false))));
    assert_values(tn_grad(x), 0, -6, -8);
    memset(sizes, 0, sizeof sizes);
    assert_int_equal(tn_rank(tn_imag(tn_zeros(shape, TN_C64))), TN_MAX_RANK);
}

TEST_CASE(overlapping_windows_add_16_bit_gradients_in_f32) {
    tn_tensor *x = variable(tn_ones(TN_SHAPE(1023), TN_BF16));
    assert_ok(tn_backward(total(tn_sliding_window_view(x, 0, 512, 1))));
    assert_values(tn_slice(tn_grad(x), 0, 0, TN_NONE, 511), 0, 1, 512, 1);
}

TEST_CASE(the_write_is_the_op_that_made_a_written_tensor) {
    tn_tensor *y = tn_zeros(TN_SHAPE(2, 2), TN_F64);
    assert_ok(tn_copy_from(tn_select(y, 0, 1), variable(VECTOR(1, 2))));
    assert_string_equal(tn_grad_fn(y), "copy_from");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED_TEST(views_pick_the_right_elements),
        SCOPED_TEST(reshape_is_a_view_whenever_the_strides_allow),
        SCOPED_TEST(bad_views_are_errors),
        SCOPED_TEST(a_write_acts_as_if_its_inputs_were_copied_first),
        SCOPED_TEST(a_write_through_a_view_reaches_the_base_and_older_views),
        SCOPED_TEST(changing_what_backward_needs_is_an_error),
        SCOPED_TEST(random_writes_through_views_have_the_right_derivatives),
        SCOPED_TEST(a_write_that_would_miss_a_conjugated_tensor_is_refused),
        SCOPED_TEST(complex_tensors_of_the_highest_rank_have_parts),
        SCOPED_TEST(overlapping_windows_add_16_bit_gradients_in_f32),
        SCOPED_TEST(the_write_is_the_op_that_made_a_written_tensor),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
