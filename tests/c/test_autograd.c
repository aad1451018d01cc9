/* Backward, tangents, hooks, and the transforms in every nesting. */
#include "support.h"

#include <pthread.h>

static tn_tensor *total(tn_tensor *x) {
    return tn_sum(x, TN_ALL_AXES, false);
}

static tn_tensor *number(double value) {
    return tn_scalar(value, TN_F64);
}

static tn_tensor *gradient(tn_tensor *y, tn_tensor *x) {
    tn_tensor *grad;
    return tn_autograd_grad(TN_TENSORS(y), TN_TENSORS(x), &grad, TN_BACKWARD(.create_graph = true))
               ? tn_failure()
               : grad;
}

/* sum(exp(w x)), for a matrix w and a vector x. */
static tn_tensor *model(tn_tensor *const *inputs, void *context) {
    (void)context;
    return total(tn_exp(tn_matmul(inputs[0], inputs[1])));
}

TEST_CASE(gradients_accumulate_until_they_are_dropped) {
    tn_tensor *x = variable(VECTOR(1, 2));
    tn_tensor *loss = total(tn_multiply(x, x));
    assert_string_equal(tn_grad_fn(loss), "sum");
    assert_ok(tn_autograd_backward(TN_TENSORS(loss), TN_BACKWARD(.retain_graph = true)));
    assert_ok(tn_backward(loss));
    assert_values(tn_grad(x), 0, 4, 8);
    assert_fails(tn_backward(loss), TN_ERROR_NO_DERIVATIVE, "retain_graph");
    assert_ok(tn_set_grad(x, NULL));
    assert_ok(tn_backward(total(tn_floor(x))));
    assert_values(tn_grad(x), 0, 0, 0);
}

TEST_CASE(leaves_never_share_a_gradient_with_each_other_or_the_seed) {
    tn_tensor *x = variable(VECTOR(1)), *z = variable(VECTOR(2)), *seed = VECTOR(3);
    for (int i = 0; i < 2; i++)
        assert_ok(
            tn_autograd_backward(TN_TENSORS(tn_add(x, z)), TN_BACKWARD(.seeds = TN_TENSORS(seed))));
    assert_values(tn_grad(x), 0, 6);
    assert_values(tn_grad(z), 0, 6);
    assert_values(seed, 0, 3);
}

TEST_CASE(backward_refuses_what_it_cannot_do) {
    tn_tensor *x = variable(VECTOR(1, 2)), *grad;
    assert_fails(tn_backward(x), TN_ERROR_NOT_A_SCALAR, "[2]");
    assert_fails(tn_backward(number(1)), TN_ERROR_NO_DERIVATIVE, "does not require");
    assert_fails(tn_backward(tn_astype(total(x), TN_C128)), TN_ERROR_UNEXPECTED_DTYPE, "seed");
    assert_fails((tn_no_grad(), tn_backward(total(x))), TN_ERROR_NO_DERIVATIVE, "does not require");
    assert_fails(
        tn_autograd_grad(TN_TENSORS(total(x)), TN_TENSORS(variable(number(1))), &grad, NULL),
        TN_ERROR_NO_DERIVATIVE, "allow_unused");
    assert_fails(tn_set_requires_grad(tn_scalar(1, TN_I64), true), TN_ERROR_UNSUPPORTED_DTYPE,
                 "i64");
    assert_fails(tn_set_tangent(x, VECTOR(1)), TN_ERROR_SHAPE_MISMATCH, "[1]");
    assert_fails(tn_set_tangent(x, tn_astype(x, TN_F32)), TN_ERROR_DTYPE_MISMATCH, "f32");
    assert_fails(tn_set_tangent(x, tn_to(x, TN_META)), TN_ERROR_DEVICE_MISMATCH, "meta");
}

TEST_CASE(backward_works_on_meta_tensors) {
    tn_tensor *w =
        variable(tn_empty_on(TN_META, TN_SHAPE(1LL << 20, 1LL << 20), TN_F32, TN_ROW_MAJOR));
    assert_ok(tn_backward(model((tn_tensor *[]){w, tn_select(w, 0, 0)}, NULL)));
    assert_true(tn_is_meta(tn_grad(w)));
    assert_shape(tn_grad(w), 1LL << 20, 1LL << 20);
}

TEST_CASE(a_zero_upstream_gradient_gives_zero_and_keeps_hessians_right) {
    tn_tensor *x = variable(VECTOR(-1, -4));
    assert_values(gradient(total(tn_where(tn_greater(x, number(0)), tn_sqrt(x), x)), x), 0, 1, 1);
    x = variable(number(0));
    assert_values(gradient(gradient(tn_square(tn_sin(x)), x), x), 0, 2);
}

TEST_CASE(tangents_and_histories_of_the_default_level_nest_both_ways) {
    tn_tensor *x = variable(number(0.5));
    assert_ok(tn_set_tangent(x, number(2)));
    tn_tensor *y = tn_exp(tn_multiply(x, x));
    assert_values(tn_tangent(y), 1e-15, 2 * exp(0.25));
    assert_values(gradient(tn_tangent(y), x), 1e-15, 6 * exp(0.25));
    assert_values(tn_tangent(gradient(y, x)), 1e-15, 6 * exp(0.25));
    assert_false(tn_has_tangent(tn_detach_tangent(y)));
    assert_true(tn_requires_grad(tn_detach_tangent(y)));
}

TEST_CASE(vmap_of_grad_gives_each_samples_gradient) {
    tn_tensor *w = TENSOR(TN_F64, TN_SHAPE(1, 2), 1, -1),
              *xs = TENSOR(TN_F64, TN_SHAPE(2, 3), 1, 2, 3, 1, 0, 4);
    for (int chunk = 0; chunk < 3; chunk++) {
        tn_function *each =
            tn_func_vmap(tn_func_grad(tn_function_of(model, NULL), NULL),
                         TN_VMAP(.in_axes = TN_AXES(TN_NONE, 1), .chunk_size = chunk));
        assert_values(tn_invoke(each, TN_TENSORS(w, xs)), 1e-15, 1, 1, 2 * exp(2), 0, 3 * exp(-1),
                      4 * exp(-1));
    }
}

TEST_CASE(every_route_to_a_second_derivative_agrees) {
    tn_tensor *w = TENSOR(TN_F64, TN_SHAPE(1, 2), 1, 2), *x = VECTOR(1, -0.5);
    tn_function *f = tn_function_of(model, NULL);
    const tn_grad_options *by_x = TN_GRAD(.argnums = TN_INTS(1));
    tn_function *hessians[] = {
        tn_func_hessian(f, by_x), tn_func_jacrev(tn_func_jacfwd(f, by_x), by_x),
        tn_func_jacfwd(tn_func_jacfwd(f, by_x), by_x), tn_func_jacrev(tn_func_grad(f, by_x), by_x)};
    for (int i = 0; i < 4; i++)
        assert_values(tn_invoke(hessians[i], TN_TENSORS(w, x)), 1e-15, 1, 2, 2, 4);
    assert_values(tn_list_at(tn_func_hvp(f, TN_TENSORS(w, x), TN_TENSORS(NULL, VECTOR(1, 1))), 0),
                  1e-15, 3, 6);
}

static tn_tensor *plus_captured(tn_tensor *const *inputs, void *captured) {
    return tn_add(inputs[0], captured);
}

static tn_tensor *times_inner_derivative(tn_tensor *const *inputs, void *context) {
    (void)context;
    return tn_multiply(inputs[0],
                       tn_invoke(tn_func_grad(tn_function_of(plus_captured, inputs[0]), NULL),
                                 TN_TENSORS(inputs[0])));
}

TEST_CASE(nested_levels_are_not_confused) {
    tn_function *f = tn_function_of(times_inner_derivative, NULL);
    assert_values(tn_invoke(tn_func_grad(f, NULL), TN_TENSORS(number(3))), 0, 1);
    tn_tensor *outer = variable(number(3));
    tn_no_grad();
    tn_tensor *inside = tn_invoke(tn_func_value_and_grad(f, NULL), TN_TENSORS(outer));
    assert_values(inside, 0, 3);
    assert_false(tn_requires_grad(inside));
}

static tn_tensor *square(tn_tensor *const *inputs, void *context) {
    (void)context;
    return tn_square(inputs[0]);
}

TEST_CASE(a_jacobian_treats_complex_values_as_pairs) {
    tn_tensor *z = tn_scalar(tn_complex_number(1, 2), TN_C128);
    tn_function *f = tn_function_of(square, NULL);
    assert_values(tn_invoke(tn_func_jacrev(f, NULL), TN_TENSORS(z)), 0, 2, -4, 4, 2);
    assert_values(tn_invoke(tn_func_jacfwd(f, NULL), TN_TENSORS(z)), 0, 2, -4, 4, 2);
}

static tn_tensor *leak(tn_tensor *const *inputs, void *slot) {
    tn_assign(slot, inputs[0]);
    return inputs[0];
}

static tn_tensor *write_captured(tn_tensor *const *inputs, void *captured) {
    tn_copy_from(captured, inputs[0]);
    return captured;
}

TEST_CASE(transforms_refuse_what_would_be_wrong) {
    tn_tensor *leaked = NULL;
    tn_invoke(tn_func_vmap(tn_function_of(leak, &leaked), NULL), TN_TENSORS(VECTOR(1, 2)));
    assert_fails(tn_exp(leaked), TN_ERROR_BAD_ARGUMENT, "outlived");
    tn_release(leaked);
    tn_function *f = tn_function_of(write_captured, number(0));
    assert_fails(tn_invoke(tn_func_grad(f, NULL), TN_TENSORS(number(1))),
                 TN_ERROR_CANNOT_SET_VARIABLE, "outside");
    assert_fails(tn_invoke(tn_func_vmap(f, NULL), TN_TENSORS(VECTOR(1))),
                 TN_ERROR_CANNOT_SET_VARIABLE, "not mapped");
    f = tn_function_of(square, NULL);
    assert_fails(tn_invoke(tn_func_grad(f, NULL), TN_TENSORS(VECTOR(1))), TN_ERROR_NOT_A_SCALAR,
                 "[1]");
    assert_fails(tn_invoke(tn_func_vmap(f, NULL), TN_TENSORS(VECTOR(1), VECTOR(1, 2))),
                 TN_ERROR_SHAPE_MISMATCH, "size 2");
}

static tn_tensor *doubled(tn_tensor *grad, void *calls) {
    ++*(int *)calls;
    return tn_add(grad, grad);
}

TEST_CASE(hooks_see_and_replace_whole_gradients) {
    int calls = 0;
    tn_tensor *x = variable(number(3)), *y = tn_square(x);
    tn_hook *hook = tn_register_hook(y, doubled, &calls, NULL);
    assert_ok(tn_retain_grad(y));
    assert_ok(tn_autograd_backward(TN_TENSORS(tn_add(y, y)), TN_BACKWARD(.retain_graph = true)));
    assert_values(tn_grad(y), 0, 4);
    assert_values(tn_grad(x), 0, 24);
    tn_remove_hook(hook);
    assert_values(gradient(y, x), 0, 6);
    assert_int_equal(calls, 1);
}

/* From (y, seed), the derivative of exp, times a factor. */
static tn_tensor *exp_rule(tn_tensor *const *inputs, void *factor) {
    return tn_multiply(tn_multiply(inputs[0], inputs[1]), factor);
}

static tn_tensor *custom_exp(tn_tensor *const *inputs, void *factor) {
    tn_tensor *y = tn_exp(inputs[0]);
    tn_function *rule = tn_function_of(exp_rule, factor);
    return tn_list_at(tn_with_derivative(TN_TENSORS(inputs[0]), TN_TENSORS(y),
                                         TN_DERIVATIVE(.name = "my_exp", .saved = TN_TENSORS(y),
                                                       .backward = rule, .jvp = rule)),
                      0);
}

TEST_CASE(a_users_derivative_is_used_to_any_order_and_under_vmap) {
    tn_function *f = tn_function_of(custom_exp, number(3)), *mapped = tn_func_vmap(f, NULL);
    tn_tensor *x = variable(VECTOR(0, 1));
    assert_string_equal(tn_grad_fn(tn_invoke(f, TN_TENSORS(x))), "my_exp");
    assert_values(tn_invoke(tn_func_vmap(tn_func_hessian(f, NULL), NULL), TN_TENSORS(x)), 1e-15, 9,
                  9 * exp(1));
    assert_values(tn_invoke(tn_func_jacrev(mapped, NULL), TN_TENSORS(x)), 1e-15, 3, 0, 0,
                  3 * exp(1));
    assert_values(tn_invoke(tn_func_jacfwd(mapped, NULL), TN_TENSORS(x)), 1e-15, 3, 0, 0,
                  3 * exp(1));
    assert_fails(tn_gradcheck(f, TN_TENSORS(x), NULL), TN_ERROR_NO_DERIVATIVE,
                 "reverse mode gives 3 and");
    assert_ok(tn_gradcheck(tn_function_of(custom_exp, number(1)), TN_TENSORS(x),
                           TN_GRADCHECK(.check_forward_ad = true)));
}

static tn_tensor *noisy_layers(tn_tensor *const *inputs, void *weight) {
    tn_tensor *x = inputs[0];
    for (int i = 0; i < 4; i++)
        x = tn_dropout(tn_tanh(tn_multiply(x, weight)), 0.25, true);
    return total(x);
}

TEST_CASE(a_checkpoint_saves_nothing_and_replays_the_same_draws) {
    tn_tensor *weight = variable(number(1.5)), *x = variable(noise(TN_F64, TN_SHAPE(1000), 1));
    tn_function *plain = tn_function_of(noisy_layers, weight), *lean = tn_func_checkpoint(plain);
    tn_function *functions[] = {plain, lean, tn_func_checkpoint(lean)};
    tn_tensor *expected[3];
    for (int i = 0; i < 3; i++) {
        tn_manual_seed(7);
        size_t before = tn_memory_stats().live_bytes;
        tn_tensor *loss = tn_invoke(functions[i], TN_TENSORS(x));
        assert_true((tn_memory_stats().live_bytes - before < 1000) == (i > 0));
        tn_tensor *found[3] = {gradient(gradient(loss, weight), weight)};
        found[1] = tn_invoke(tn_func_grad(functions[i], NULL), TN_TENSORS(x));
        found[2] = tn_get_rng_state(NULL);
        for (int k = 0; k < 3; k++)
            assert_close(found[k], expected[k] = i ? expected[k] : found[k], 1e-12);
    }
    tn_tensor *loss = tn_invoke(lean, TN_TENSORS(x));
    assert_ok(tn_set_value(weight, number(2)));
    assert_fails(tn_backward(loss), TN_ERROR_NO_DERIVATIVE, "changed in place");
}

TEST_CASE(the_debug_mode_names_the_op_that_first_made_a_nan) {
    tn_set_detect_anomaly(true);
    assert_fails(tn_exp(tn_log(VECTOR(-1))), TN_ERROR_BAD_ARGUMENT, "log: made a NaN");
    tn_tensor *x = variable(VECTOR(0));
    assert_fails(tn_backward(total(tn_subtract(tn_sqrt(x), tn_sqrt(x)))), TN_ERROR_BAD_ARGUMENT,
                 "in the derivative of sqrt");
}

static void *differentiate_a_long_chain(void *result) {
    tn_scope_begin();
    tn_tensor *x = tn_scalar(1, TN_F64), *y = tn_retain(x);
    tn_set_requires_grad(x, true);
    for (int i = 0; i < 1000000; i++) {
        tn_scope_begin();
        tn_assign(&y, tn_negative(y));
        if (tn_scope_end())
            break;
    }
    tn_autograd_backward(TN_TENSORS(y), TN_BACKWARD(.retain_graph = true));
    tn_release(y);
    double grad = tn_item(tn_grad(x));
    *(double *)result = tn_scope_end() ? NAN : grad;
    return NULL;
}

TEST_CASE(a_million_ops_need_no_deep_stack) {
    pthread_attr_t attributes;
    pthread_t thread;
    double grad = 0;
    pthread_attr_init(&attributes);
    assert_int_equal(pthread_attr_setstacksize(&attributes, 256 << 10), 0);
    assert_int_equal(pthread_create(&thread, &attributes, differentiate_a_long_chain, &grad), 0);
    pthread_join(thread, NULL);
    pthread_attr_destroy(&attributes);
    assert_true(grad == 1);
}

TEST_CASE(a_differentiable_backward_leaves_no_cycle) {
    size_t before = tn_memory_stats().live_bytes;
    tn_scope_begin();
    tn_tensor *x = variable(VECTOR(1, 2));
    assert_ok(tn_set_tangent(x, VECTOR(1, 1)));
    assert_ok(tn_autograd_backward(TN_TENSORS(total(tn_exp(tn_multiply(x, x)))),
                                   TN_BACKWARD(.create_graph = true)));
    assert_true(tn_requires_grad(tn_grad(x)));
    assert_ok(tn_scope_end());
    assert_int_equal(tn_memory_stats().live_bytes, before);
}

static tn_tensor *overwrite(tn_tensor *const *inputs, void *source) {
    tn_tensor *own = tn_copy(inputs[0]);
    tn_copy_from(own, source);
    return total(own);
}

static tn_tensor *overwrite_each_row(tn_tensor *const *inputs, void *rows) {
    return tn_invoke(tn_func_vmap(tn_function_of(overwrite, inputs[0]), NULL), TN_TENSORS(rows));
}

TEST_CASE(a_value_that_is_not_mapped_brings_its_tangent_into_each_entry) {
    tn_function *f = tn_function_of(overwrite_each_row, noise(TN_F64, TN_SHAPE(2, 2), 1));
    tn_list *both = tn_func_jvp(f, TN_TENSORS(VECTOR(1, 2)), TN_TENSORS(VECTOR(1, 10)));
    assert_values(tn_list_at(both, 1), 0, 11, 11);
}

static tn_tensor *shifted_sines(tn_tensor *const *inputs, void *shift) {
    return total(tn_sin(tn_sin(tn_add(inputs[0], shift))));
}

TEST_CASE(a_checkpoint_notices_a_change_to_a_tensor_that_no_op_saved) {
    tn_tensor *x = variable(VECTOR(1, 2)), *shift = VECTOR(0, 0);
    tn_tensor *y =
        tn_invoke(tn_func_checkpoint(tn_function_of(shifted_sines, shift)), TN_TENSORS(x));
    assert_ok(tn_fill_(shift, 5));
    assert_fails(tn_backward(y), TN_ERROR_NO_DERIVATIVE, "changed in place");
}

TEST_CASE(a_checkpoints_value_and_gradient_are_differentiated_together) {
    tn_function *f = tn_function_of(shifted_sines, VECTOR(1, 0));
    tn_tensor *x[] = {variable(VECTOR(1, 2)), variable(VECTOR(1, 2))};
    for (int i = 0; i < 2; i++) {
        tn_list *both = tn_invoke_all(tn_func_value_and_grad(i ? tn_func_checkpoint(f) : f, NULL),
                                      TN_TENSORS(x[i]));
        assert_ok(tn_backward(tn_add(tn_list_at(both, 0), total(tn_list_at(both, 1)))));
    }
    assert_close(tn_grad(x[1]), tn_grad(x[0]), 1e-15);
}

TEST_CASE(a_write_to_a_users_identity_leaves_its_input_alone) {
    tn_tensor *x = tn_copy(variable(VECTOR(1, 2)));
    tn_tensor *y = tn_list_at(tn_with_derivative(TN_TENSORS(x), TN_TENSORS(x), TN_DERIVATIVE()), 0);
    assert_ok(tn_multiply_(y, number(2)));
    assert_values(x, 0, 1, 2);
}

static tn_tensor *add_draw(tn_tensor *const *inputs, void *generator) {
    return tn_add(inputs[0], tn_rand(TN_NO_AXES, TN_F64, generator));
}

TEST_CASE(the_chunks_of_a_vmap_share_a_draw_from_any_generator) {
    tn_tensor *x = VECTOR(1, 2, 3);
    tn_generator *generator = tn_generator_new(7);
    tn_function *f = tn_func_vmap(tn_function_of(add_draw, generator),
                                  TN_VMAP(.randomness = TN_RANDOMNESS_SAME, .chunk_size = 2));
    assert_close(tn_invoke(f, TN_TENSORS(x)), add_draw(&x, tn_generator_new(7)), 0);
    assert_values(tn_get_rng_state(generator), 0, 7, 1);
}

static void *differentiate_often(void *shared) {
    tn_tensor **tensors = shared, *w = tensors[0], *view = tensors[1];
    for (int i = 0; i < 200; i++) {
        tn_scope_begin();
        tn_function *f = tn_func_checkpoint(tn_function_of(shifted_sines, tn_detach(w)));
        tn_invoke(tn_func_hessian(f, NULL), TN_TENSORS(w));
        tn_backward(total(tn_add(w, view)));
        if (tn_scope_end())
            break;
    }
    return NULL;
}

TEST_CASE(threads_share_a_leaf_and_a_stale_view) {
    tn_tensor *w = variable(VECTOR(1, 2)), *base = VECTOR(0, 0, 0);
    tn_tensor *shared[] = {w, tn_narrow(base, 0, 0, 2)};
    assert_ok(tn_copy_from(tn_narrow(base, 0, 1, 2), w));
    pthread_t other;
    assert_int_equal(pthread_create(&other, NULL, differentiate_often, shared), 0);
    differentiate_often(shared);
    pthread_join(other, NULL);
    assert_values(tn_grad(w), 0, 800, 400);
}

TEST_CASE(any_allocation_may_fail) {
    tn_tensor *w = variable(noise(TN_F64, TN_SHAPE(3, 2), 1)),
              *xs = noise(TN_F64, TN_SHAPE(4, 2), 2);
    size_t before = tn_memory_stats().live_bytes;
    FAIL_EACH_ALLOCATION() {
        assert_int_equal(tn_memory_stats().live_bytes, before);
        tn_function *f = tn_func_checkpoint(tn_function_of(model, NULL));
        tn_function *each =
            tn_func_vmap(tn_func_hessian(f, NULL), TN_VMAP(.in_axes = TN_AXES(TN_NONE, 0)));
        tn_tensor *hessians = tn_copy(tn_invoke(each, TN_TENSORS(w, xs)));
        tn_add_(tn_select(hessians, 0, 1), w);
        tn_backward(total(hessians));
        tn_set_grad(w, NULL);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED_TEST(gradients_accumulate_until_they_are_dropped),
        SCOPED_TEST(leaves_never_share_a_gradient_with_each_other_or_the_seed),
        SCOPED_TEST(backward_refuses_what_it_cannot_do),
        SCOPED_TEST(backward_works_on_meta_tensors),
        SCOPED_TEST(a_zero_upstream_gradient_gives_zero_and_keeps_hessians_right),
        SCOPED_TEST(tangents_and_histories_of_the_default_level_nest_both_ways),
        SCOPED_TEST(vmap_of_grad_gives_each_samples_gradient),
        SCOPED_TEST(every_route_to_a_second_derivative_agrees),
        SCOPED_TEST(nested_levels_are_not_confused),
        SCOPED_TEST(a_jacobian_treats_complex_values_as_pairs),
        SCOPED_TEST(transforms_refuse_what_would_be_wrong),
        SCOPED_TEST(hooks_see_and_replace_whole_gradients),
        SCOPED_TEST(a_users_derivative_is_used_to_any_order_and_under_vmap),
        SCOPED_TEST(a_checkpoint_saves_nothing_and_replays_the_same_draws),
        SCOPED_TEST(the_debug_mode_names_the_op_that_first_made_a_nan),
        SCOPED_TEST(a_million_ops_need_no_deep_stack),
        SCOPED_TEST(a_differentiable_backward_leaves_no_cycle),
        SCOPED_TEST(a_value_that_is_not_mapped_brings_its_tangent_into_each_entry),
        SCOPED_TEST(a_checkpoint_notices_a_change_to_a_tensor_that_no_op_saved),
        SCOPED_TEST(a_checkpoints_value_and_gradient_are_differentiated_together),
        SCOPED_TEST(a_write_to_a_users_identity_leaves_its_input_alone),
        SCOPED_TEST(the_chunks_of_a_vmap_share_a_draw_from_any_generator),
        SCOPED_TEST(threads_share_a_leaf_and_a_stale_view),
        SCOPED_TEST(any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
