/* Modules that move, clone and fill from meta, the cache, autocast and schedules, from C. The
 * values of each layer and optimizer are compared with PyTorch's in tests/python. */
#include "support.h"

#include <stdlib.h>
#include <string.h>

static bool near(tn_tensor *a, tn_tensor *b) {
    return tn_allclose(a, b, 1e-5, 1e-5, false);
}

static tn_module *tied(void) {
    tn_module *net = tn_nn_sequential(
        TN_MODULES(tn_nn_linear(4, 4, NULL), tn_nn_batch_norm(4, NULL), tn_nn_linear(4, 4, NULL)));
    tn_module_set_parameter(tn_module_child(net, "2"), "weight", tn_module_tensor(net, "0.weight"));
    return net;
}

static bool is_tied(tn_module *net) {
    return tn_module_tensor(net, "0.weight") == tn_module_tensor(net, "2.weight");
}

static void step(tn_module *net, tn_optimizer *optimizer, tn_tensor *x) {
    tn_module_zero_grad(net);
    tn_backward(tn_huber_loss(tn_forward(net, x), x, 1, TN_REDUCTION_MEAN));
    tn_clip_grad_norm(tn_parameters(net), 0.1, 2);
    tn_optimizer_step(optimizer);
}

TEST_CASE(a_converted_module_trains_on_like_its_clone) {
    tn_module *net = tied(), *twin = tn_module_clone(net);
    tn_optimizer *optimizers[] = {tn_sgd(tn_parameters(net), TN_SGD(.lr = 1, .momentum = 0.9)),
                                  tn_sgd(tn_parameters(twin), TN_SGD(.lr = 1, .momentum = 0.9))};
    tn_tensor *x = tn_randn(TN_SHAPE(6, 4), TN_F32, NULL),
              *weight = tn_module_tensor(net, "0.weight");
    for (int i = 0; i < 3; i++) {
        step(net, optimizers[0], tn_astype(x, tn_dtype_of(weight)));
        step(twin, optimizers[1], x);
        tn_module_astype(net, TN_F64);
    }
    assert_int_equal(tn_dtype_of(tn_grad(weight)), TN_F64);
    assert_true(is_tied(net) && is_tied(twin));
    assert_true(near(tn_astype(weight, TN_F32), tn_module_tensor(twin, "0.weight")));
    assert_true(tn_item(tn_module_tensor(net, "1.num_batches_tracked")) == 3);
    tn_module_requires_grad(tn_module_child(net, "1"), false);
    char *summary = tn_module_summary(net);
    assert_non_null(strstr(summary, "32 parameters, 24 trained, in 256 bytes"));
    free(summary);
}

TEST_CASE(a_meta_module_is_filled_by_loading) {
    tn_module *source = tied();
    tn_use_device(TN_META);
    tn_module *net = tied();
    tn_use_device(TN_CPU);
    assert_true(tn_is_meta(tn_module_tensor(net, "1.running_var")));
    tn_load_state_dict(net, tn_state_dict(source));
    tn_tensor *x = tn_randn(TN_SHAPE(3, 4), TN_F32, NULL);
    assert_true(is_tied(net) && tn_array_equal(tn_forward(net, x), tn_forward(source, x)));
    assert_false(
        tn_shares_storage(tn_module_tensor(net, "0.bias"), tn_module_tensor(source, "0.bias")));
}

static tn_tensor *forward_of(tn_tensor *const *inputs, void *module) {
    return tn_forward(module, inputs[0]);
}

TEST_CASE(a_cache_decodes_with_one_plan_until_it_is_full) {
    tn_no_grad();
    tn_module *layer =
        tn_nn_multihead_attention(8, 4,
                                  TN_NN_ATTENTION(.num_kv_heads = 2, .batch_first = true,
                                                  .is_causal = true, .rope = TN_ROPE()));
    tn_tensor *x = tn_randn(TN_SHAPE(1, 9, 8), TN_F32, NULL), *whole = tn_forward(layer, x);
    tn_module_set_child(layer, "cache", tn_nn_kv_cache(1, 2, 9, 2));
    assert_int_equal(tn_dict_count(tn_state_dict(layer)), 4);
    assert_true(near(tn_forward(layer, tn_narrow(x, 1, 0, 5)), tn_narrow(whole, 1, 0, 5)));
    tn_function *decode = tn_compile(tn_function_of(forward_of, layer));
    for (int i = 5; i < 9; i++)
        assert_true(near(tn_invoke(decode, TN_TENSORS(tn_copy(tn_narrow(x, 1, i, 1)))),
                         tn_narrow(whole, 1, i, 1)));
    tn_compile_info info;
    tn_compile_stats(decode, &info);
    assert_int_equal(info.recordings, 1);
    assert_int_equal(tn_status_of(tn_forward(layer, tn_narrow(x, 1, 0, 1))),
                     TN_ERROR_INDEX_OUT_OF_RANGE);
    tn_clear_error();
    assert_true(tn_item(tn_module_tensor(layer, "cache.position")) == 9);
}

TEST_CASE(autocast_lets_a_residual_mix_dtypes_until_its_scope_ends) {
    tn_scope_begin();
    tn_module *net =
        tn_nn_sequential(TN_MODULES(tn_nn_linear(4, 4, NULL), tn_nn_rms_norm(TN_SHAPE(4), NULL)));
    tn_tensor *x = tn_randn(TN_SHAPE(3, 4), TN_F32, NULL);
    tn_set_autocast(TN_BF16);
    tn_tensor *y = tn_forward(net, x), *sum = tn_add(x, y);
    assert_true(tn_dtype_of(y) == TN_BF16 && tn_dtype_of(sum) == TN_F32);
    tn_backward(tn_mse_loss(y, sum, TN_REDUCTION_SUM));
    assert_int_equal(tn_dtype_of(tn_grad(tn_module_tensor(net, "0.weight"))), TN_F32);
    assert_int_equal(tn_scope_end(), TN_OK);
    assert_int_equal(tn_get_autocast(), TN_F32);
}

static tn_tensor *distance_from_three(tn_tensor *const *inputs, void *x) {
    (void)inputs;
    tn_set_grad(x, NULL);
    tn_tensor *loss = tn_cosh(tn_subtract(x, tn_scalar_like(x, 3)));
    tn_backward(loss);
    return loss;
}

TEST_CASE(lbfgs_finds_a_minimum_and_a_schedule_warms_up) {
    tn_tensor *x = tn_scalar(0, TN_F64);
    tn_set_requires_grad(x, true);
    tn_optimizer *optimizer = tn_lbfgs(TN_TENSORS(x), TN_LBFGS(.strong_wolfe = true));
    tn_optimizer_step_with(optimizer, tn_function_of(distance_from_three, x));
    assert_true(fabs(tn_item(x) - 3) < 1e-4);
    tn_scheduler *warm_up = tn_linear_lr(optimizer, 0.5, 1, 2);
    tn_scheduler *schedule = tn_sequential_lr(warm_up, 2, tn_cosine_annealing_lr(optimizer, 2, 0));
    const double rates[] = {0.5, 0.75, 1, 0.5, 0};
    for (int i = 0; i < 5; i++, tn_scheduler_step(schedule))
        assert_true(fabs(tn_optimizer_option(optimizer, 0, "lr") - rates[i]) < 1e-12);
}

static void use_the_kit(void) {
    tn_module *net = tn_nn_sequential(TN_MODULES(
        tn_nn_conv_transpose1d(2, 2, TN_SHAPE(2), NULL), tn_nn_batch_norm(2, NULL),
        tn_nn_upsample(TN_INTERPOLATE(.scale_factor = {1.5}, .mode = TN_RESIZE_LINEAR)),
        tn_nn_adaptive_pool(tn_adaptive_max_pool1d, TN_SHAPE(3)), tn_nn_rnn(TN_LSTM, 3, 2, NULL),
        tn_nn_multihead_attention(2, 1, TN_NN_ATTENTION(.rope = TN_ROPE()))));
    tn_optimizer *optimizer = tn_rmsprop(tn_parameters(net), NULL);
    step(net, optimizer, tn_ones(TN_SHAPE(1, 2, 2), TN_F32));
    tn_scheduler_step(tn_multi_step_lr(optimizer, TN_INTS(1), 0.5));
    tn_module_astype(tn_module_clone(tn_module_child(net, "1")), TN_F64);
    tn_tensor *x = tn_scalar(0, TN_F64);
    tn_set_requires_grad(x, true);
    tn_optimizer_step_with(tn_lbfgs(TN_TENSORS(x), TN_LBFGS(.max_iter = 3, .strong_wolfe = true)),
                           tn_function_of(distance_from_three, x));
}

TEST_CASE(any_allocation_may_fail) {
    FAIL_EACH_ALLOCATION()
        use_the_kit();
}

TEST_CASE(any_allocation_may_fail_in_a_whole_lstm_or_a_blend) {
    tn_module *lstm = tn_nn_rnn(TN_LSTM, 3, 2, NULL);
    tn_tensor *x = tn_ones(TN_SHAPE(1, 2, 2, 3), TN_F32);
    tn_set_requires_grad(x, true);
    FAIL_EACH_ALLOCATION() {
        tn_tensor *y = tn_interpolate(tn_permute_dims(x, TN_AXES(0, 3, 1, 2)),
                                      TN_INTERPOLATE(.size = TN_INTS(3), .mode = TN_RESIZE_LINEAR));
        tn_backward(tn_sum(tn_forward(lstm, tn_select(y, 0, 0)), TN_ALL_AXES, false));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED_TEST(a_converted_module_trains_on_like_its_clone),
        SCOPED_TEST(a_meta_module_is_filled_by_loading),
        SCOPED_TEST(a_cache_decodes_with_one_plan_until_it_is_full),
        SCOPED_TEST(autocast_lets_a_residual_mix_dtypes_until_its_scope_ends),
        SCOPED_TEST(lbfgs_finds_a_minimum_and_a_schedule_warms_up),
        SCOPED_TEST(any_allocation_may_fail),
        SCOPED_TEST(any_allocation_may_fail_in_a_whole_lstm_or_a_blend),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
