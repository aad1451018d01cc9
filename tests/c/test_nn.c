/* Modules: their names, modes, layers and state. */
#include "support.h"

static tn_module *small_network(int64_t hidden) {
    return tn_nn_sequential(TN_MODULES(tn_nn_linear(2, hidden, NULL), tn_nn_relu(),
                                       tn_nn_linear(hidden, 1, TN_NN_LINEAR(.bias = false))));
}

static tn_dict *known_weights(void) {
    tn_dict *state = tn_dict_new();
    tn_dict_set(state, "0.weight", TENSOR(TN_F64, TN_SHAPE(2, 2), 1, 2, -3, -4));
    tn_dict_set(state, "0.bias", VECTOR(0.5, 1));
    tn_dict_set(state, "2.weight", TENSOR(TN_F64, TN_SHAPE(1, 2), 2, 10));
    return state;
}

static void assert_names(const tn_dict *dict, const char *const *names) {
    int count = 0;
    for (; names[count]; count++)
        assert_string_equal(tn_dict_name(dict, count), names[count]);
    assert_int_equal(tn_dict_count(dict), count);
}
#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

TEST_CASE(forward_and_backward_use_loaded_weights) {
    tn_module *net = small_network(2);
    assert_names(tn_state_dict(net), NAMES("0.weight", "0.bias", "2.weight"));
    assert_ok(tn_load_state_dict(net, known_weights()));
    tn_tensor *y = tn_forward(net, TENSOR(TN_F32, TN_SHAPE(1, 2), 1, 1));
    assert_values(y, 0, 7);
    assert_ok(tn_backward(y));
    assert_values(tn_grad(tn_module_tensor(net, "0.weight")), 0, 2, 2, 0, 0);
    assert_values(tn_grad(tn_module_tensor(net, "2.weight")), 0, 3.5, 0);
    assert_false(tn_requires_grad(tn_dict_get(tn_state_dict(net), "0.bias")));
}

TEST_CASE(a_state_that_does_not_fit_changes_nothing) {
    tn_module *net = small_network(2);
    tn_tensor *weight = tn_module_tensor(net, "0.weight"), *before = tn_copy(weight);
    tn_dict *given = tn_dict_new();
    tn_dict_set(given, "0.weight", tn_zeros(TN_SHAPE(2, 2), TN_F32));
    tn_dict_set(given, "0.bias", VECTOR(1, 2, 3));
    tn_dict_set(given, "3.weight", VECTOR(1));
    assert_fails(tn_load_state_dict(net, given), TN_ERROR_NAME_NOT_FOUND,
                 "missing: \"2.weight\"; unexpected: \"3.weight\"; "
                 "misshapen: \"0.bias\" ([3], not [2])");
    assert_fails(tn_load_state_into(tn_state_dict(net), given, false), TN_ERROR_SHAPE_MISMATCH,
                 "0.bias");
    tn_dict_set(given, "0.bias", tn_empty_on(TN_META, TN_SHAPE(2), TN_F32, TN_ROW_MAJOR));
    assert_fails(tn_load_state_into(tn_state_dict(net), given, false), TN_ERROR_META_TENSOR,
                 "0.bias");
    assert_close(weight, before, 0);
    tn_dict_set(given, "0.bias", VECTOR(1, 2));
    assert_ok(tn_load_state_into(tn_state_dict(net), given, false));
    assert_values(weight, 0, 0, 0, 0, 0);
}

static tn_tensor *scaled_residual(tn_module *self, tn_tensor *x) {
    tn_tensor *inner = tn_forward(tn_module_child(self, "inner"), x);
    return tn_add(x, tn_multiply(inner, tn_module_tensor(self, "scale")));
}

static void count_release(void *count) {
    ++*(int *)count;
}

TEST_CASE(own_modules_have_children_buffers_and_a_context) {
    int releases = 0;
    tn_scope_begin();
    tn_module *block = tn_module_new(scaled_residual, &releases, count_release);
    tn_module_set_child(block, "inner", small_network(2));
    tn_module_set_buffer(block, "seen", VECTOR(0));
    tn_module_set_parameter(block, "scale", tn_scalar(2, TN_F32));
    tn_load_state_dict(tn_module_child(block, "inner"), known_weights());
    assert_values(tn_forward(block, TENSOR(TN_F32, TN_SHAPE(2), 1, 1)), 0, 15, 15);
    assert_names(tn_state_dict(block),
                 NAMES("scale", "seen", "inner.0.weight", "inner.0.bias", "inner.2.weight"));
    assert_int_equal(tn_parameters(block).count, 4);
    assert_ptr_equal(tn_module_context(block), &releases);
    assert_fails(tn_module_set_child(tn_module_child(block, "inner.0"), "loop", block),
                 TN_ERROR_BAD_ARGUMENT, "contains");
    assert_fails(tn_module_set_buffer(block, "scale", VECTOR(1)), TN_ERROR_BAD_ARGUMENT,
                 "parameter already");
    assert_fails(tn_module_set_buffer(block, "a.b", VECTOR(1)), TN_ERROR_BAD_ARGUMENT, "dot");
    assert_fails(tn_module_tensor(block, "inner.7.weight"), TN_ERROR_NAME_NOT_FOUND, "\"inner.7\"");
    assert_ok(tn_scope_end());
    assert_int_equal(releases, 1);
}

TEST_CASE(tied_weights_count_once_and_are_saved_twice) {
    tn_module *first = tn_nn_linear(2, 2, NULL), *second = tn_nn_linear(2, 2, NULL);
    tn_module *net = tn_nn_sequential(TN_MODULES(first, second));
    tn_tensors untied = tn_parameters(net);
    assert_int_equal(untied.count, 4);
    assert_ptr_equal(tn_parameters(net).values, untied.values);
    tn_module_set_parameter(second, "weight", tn_module_tensor(first, "weight"));
    assert_int_equal(tn_parameters(net).count, 3);
    assert_names(tn_named_parameters(net), NAMES("0.weight", "0.bias", "1.bias"));
    assert_names(tn_state_dict(net), NAMES("0.weight", "0.bias", "1.weight", "1.bias"));
}

TEST_CASE(dropout_follows_the_mode) {
    tn_module *net = tn_nn_sequential(TN_MODULES(tn_nn_dropout(1)));
    assert_values(tn_forward(net, VECTOR(1, 2)), 0, 0, 0);
    assert_ok(tn_eval(net));
    assert_false(tn_is_training(tn_module_child(net, "0")));
    assert_values(tn_forward(net, VECTOR(1, 2)), 0, 1, 2);
    assert_ok(tn_train(net));
    assert_values(tn_forward(net, VECTOR(1, 2)), 0, 0, 0);
}

TEST_CASE(image_layers_pass_their_options_on) {
    tn_module *conv = tn_nn_conv2d(4, 6, TN_INTS(3, 1),
                                   TN_NN_CONV(.stride = {1, 2}, .padding = {1, 0}, .groups = 2));
    assert_shape(tn_module_tensor(conv, "weight"), 6, 2, 3, 1);
    assert_shape(tn_forward(conv, noise(TN_F32, TN_SHAPE(2, 4, 5, 8), 1)), 2, 6, 5, 4);
    tn_tensor *image = TENSOR(TN_F32, TN_SHAPE(1, 1, 2, 4), 1, 2, 3, 4, 5, 6, 7, 8);
    assert_values(tn_forward(tn_nn_max_pool2d(TN_INTS(2), NULL), image), 0, 6, 8);
    assert_values(tn_forward(tn_nn_avg_pool2d(TN_INTS(2), TN_AVG_POOL2D(.stride = {1, 1})), image),
                  0, 3.5, 4.5, 5.5);
    assert_shape(tn_forward(tn_nn_flatten(1, -1), image), 1, 8);
    assert_values(tn_forward(tn_nn_sigmoid(), VECTOR(0)), 0, 0.5);
    assert_values(tn_forward(tn_nn_tanh(), VECTOR(1)), 1e-15, 0.7615941559557649);
}

TEST_CASE(weights_start_within_one_over_the_root_of_the_fan_in) {
    tn_tensors drawn = tn_parameters(tn_nn_conv2d(4, 200, TN_INTS(5), NULL));
    for (int i = 0; i < drawn.count; i++) {
        double least = tn_item(tn_min(drawn.values[i], TN_ALL_AXES, false));
        double most = tn_item(tn_max(drawn.values[i], TN_ALL_AXES, false));
        assert_true(least >= -0.1F && least < -0.09 && most <= 0.1F && most > 0.09);
    }
    assert_values(tn_module_tensor(tn_nn_linear(0, 2, NULL), "bias"), 0, 0, 0);
}

TEST_CASE(a_nested_construction_needs_one_check) {
    tn_scope_begin();
    tn_module *net = small_network(-1);
    assert_null(net);
    assert_null(tn_adamw(tn_parameters(net), NULL));
    assert_non_null(tn_error_of(tn_forward(net, VECTOR(1))));
    check_failure(tn_scope_end(), TN_ERROR_BAD_ARGUMENT, "nn_linear: 2 inputs and -1 outputs",
                  __FILE__, __LINE__);
    assert_fails(tn_nn_conv2d(3, 4, TN_INTS(3), TN_NN_CONV(.groups = 2)), TN_ERROR_BAD_ARGUMENT,
                 "2 equal groups");
    assert_fails(tn_nn_max_pool2d(TN_INTS(1, 2, 3), NULL), TN_ERROR_BAD_ARGUMENT, "[1, 2, 3]");
    assert_fails(tn_nn_dropout(1.5), TN_ERROR_BAD_ARGUMENT, "1.5");
    assert_fails(tn_forward(small_network(2), noise(TN_F32, TN_SHAPE(3), 1)),
                 TN_ERROR_SHAPE_MISMATCH, "3");
}

TEST_CASE(training_survives_the_failure_of_any_allocation) {
    tn_tensor *x = noise(TN_F32, TN_SHAPE(4, 2), 1);
    FAIL_EACH_ALLOCATION() {
        tn_module *net = small_network(3);
        tn_optimizer *optimizer = tn_adamw(tn_parameters(net), NULL);
        tn_tensor *batch = NULL;
        tn_loader_next(tn_loader_new(TN_TENSORS(x), TN_LOADER(.shuffle = true)), &batch);
        tn_backward(tn_forward(net, batch));
        tn_optimizer_step(optimizer);
        tn_load_state_dict(net, tn_state_dict(net));
        tn_optimizer_load_state_dict(optimizer, tn_optimizer_state_dict(optimizer));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED_TEST(forward_and_backward_use_loaded_weights),
        SCOPED_TEST(a_state_that_does_not_fit_changes_nothing),
        SCOPED_TEST(own_modules_have_children_buffers_and_a_context),
        SCOPED_TEST(tied_weights_count_once_and_are_saved_twice),
        SCOPED_TEST(dropout_follows_the_mode),
        SCOPED_TEST(image_layers_pass_their_options_on),
        SCOPED_TEST(weights_start_within_one_over_the_root_of_the_fan_in),
        SCOPED_TEST(a_nested_construction_needs_one_check),
        SCOPED_TEST(training_survives_the_failure_of_any_allocation),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
