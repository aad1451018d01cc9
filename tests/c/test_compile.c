/* A compiled function does what the eager one does, and is never stale. */
#include "support.h"

#include <jansson.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static tn_tensor *total(tn_tensor *x) {
    return tn_sum(x, TN_ALL_AXES, false);
}

static tn_compile_info stats(tn_function *f) {
    tn_compile_info info;
    assert_ok(tn_compile_stats(f, &info));
    return info;
}

static tn_function *compile(tn_tensor *(*body)(tn_tensor *const *, void *), void *context) {
    return tn_compile(tn_function_of(body, context));
}

static tn_tensor *chain(tn_tensor *const *inputs, void *context) {
    (void)context;
    tn_tensor *y = tn_exp(tn_multiply(inputs[0], tn_scalar_like(inputs[0], 2)));
    tn_sin(y);
    return tn_divide(y, tn_sum(tn_exp(tn_add(inputs[0], inputs[0])), TN_AXES(-1), true));
}

TEST_CASE(a_chain_with_a_row_sum_is_one_launch_whose_results_last) {
    tn_function *f = compile(chain, NULL);
    tn_tensor *data = noise(TN_F32, TN_SHAPE(3, 9, 20), 1), *results[3];
    for (int i = 0; i < 3; i++)
        results[i] = tn_invoke(f, TN_TENSORS(tn_select(data, 0, i)));
    for (int i = 0; i < 3; i++)
        assert_close(results[i],
                     tn_softmax(tn_add(tn_select(data, 0, i), tn_select(data, 0, i)), -1), 1e-6);
    assert_int_equal(stats(f).recordings, 1);
    assert_int_equal(stats(f).launches, 1);
}

TEST_CASE(shapes_dtypes_layouts_and_modes_get_plans_from_a_bounded_cache) {
    tn_function *f = compile(chain, NULL);
    tn_tensor *x = noise(TN_F32, TN_SHAPE(4, 4), 1);
    tn_tensor *inputs[] = {x, tn_matrix_transpose(x), tn_astype(x, TN_F64), tn_narrow(x, 0, 0, 3)};
    for (int i = 0; i < 8; i++)
        assert_close(tn_invoke(f, TN_TENSORS(inputs[i % 4])), chain(&inputs[i % 4], NULL), 1e-6);
    tn_no_grad();
    tn_invoke(f, TN_TENSORS(x));
    assert_int_equal(stats(f).recordings, 5);
    for (int n = 1; n < 30; n++)
        tn_invoke(f, TN_TENSORS(noise(TN_F32, TN_SHAPE(n), 1)));
    assert_int_equal(stats(f).plans, 16);
    tn_empty_cache();
    assert_int_equal(stats(f).plans, 0);
}

/* Adds 1 to the first input, and returns the sum of the second and of a captured tensor. */
static tn_tensor *bump(tn_tensor *const *inputs, void *captured) {
    tn_add_(inputs[0], tn_scalar_like(inputs[0], 1));
    return tn_add(total(inputs[1]), total(captured));
}

TEST_CASE(arguments_may_alias_each_other_or_a_captured_tensor) {
    tn_tensor *captured = VECTOR(0, 0);
    tn_function *f = compile(bump, captured);
    for (int i = 0; i < 2; i++) {
        tn_tensor *a = VECTOR(1, 2), *three = VECTOR(1, 2, 3);
        double data[2] = {1, 2};
        assert_ok(tn_fill_(captured, 0));
        assert_values(tn_invoke(f, TN_TENSORS(a, VECTOR(1, 2))), 0, 3);
        assert_values(tn_invoke(f, TN_TENSORS(a, a)), 0, 7);
        assert_values(
            tn_invoke(f, TN_TENSORS(tn_narrow(three, 0, 0, 2), tn_narrow(three, 0, 1, 2))), 0, 6);
        assert_values(tn_invoke(f, TN_TENSORS(tn_wrap(data, TN_SHAPE(2), TN_F64, NULL),
                                              tn_wrap(data, TN_SHAPE(2), TN_F64, NULL))),
                      0, 5);
        assert_values(tn_invoke(f, TN_TENSORS(captured, a)), 0, 9);
    }
    assert_int_equal(stats(f).recordings, 4);
}

typedef struct {
    tn_module *net;
    tn_optimizer *optimizer;
} trainer;

static trainer make_trainer(void) {
    tn_manual_seed(3);
    tn_module *net = tn_nn_sequential(
        TN_MODULES(tn_nn_conv2d(1, 8, TN_SHAPE(3, 3), TN_NN_CONV(.padding = {1, 1})), tn_nn_relu(),
                   tn_nn_max_pool2d(TN_SHAPE(2, 2), NULL), tn_nn_flatten(1, -1),
                   tn_nn_dropout(0.25), tn_nn_linear(8 * 6 * 6, 5, NULL)));
    return (trainer){net, tn_adamw(tn_parameters(net), TN_ADAMW(.lr = 0.01, .eps = 1e-3))};
}

static tn_tensor *accumulate(tn_tensor *const *inputs, void *context) {
    tn_tensor *loss =
        tn_cross_entropy(tn_forward(((trainer *)context)->net, inputs[0]), inputs[1], NULL);
    tn_backward(loss);
    return loss;
}

static tn_tensor *train(tn_tensor *const *inputs, void *context) {
    tn_optimizer_zero_grad(((trainer *)context)->optimizer);
    tn_tensor *loss = accumulate(inputs, context);
    tn_optimizer_step(((trainer *)context)->optimizer);
    return loss;
}

static tn_tensor *images(uint64_t seed) {
    return noise(TN_F32, TN_SHAPE(37, 1, 12, 12), seed);
}

static tn_tensor *labels(int64_t classes) {
    return tn_remainder(tn_arange(0, 37, 1, TN_I64), tn_scalar(classes, TN_I64));
}

static tn_tensor *weights(const trainer *t) {
    tn_tensors parameters = tn_parameters(t->net);
    tn_tensor *all = tn_empty(TN_SHAPE(0), TN_F32);
    for (int i = 0; i < parameters.count; i++)
        all = tn_concat(TN_TENSORS(all, tn_flatten(tn_detach(parameters.values[i]), 0, -1)), 0);
    return all;
}

/* The weights after a run in which everything that a plan could be stale about changes. */
static tn_tensor *eventful_run(bool compiled, uint64_t *recordings) {
    trainer t = make_trainer();
    tn_function *step = tn_function_of(train, &t), *gather = tn_function_of(accumulate, &t);
    step = compiled ? tn_compile(step) : step;
    gather = compiled ? tn_compile(gather) : gather;
    tn_tensor *first = tn_parameters(t.net).values[0];
    for (uint64_t i = 0; i < 16; i++) {
        tn_optimizer_set_lr(t.optimizer, 0.01 / (double)(1 + i));
        (i / 2 == 2 ? tn_eval : tn_train)(t.net);
        tn_set_requires_grad(first, i / 2 != 4);
        if (i == 3)
            tn_set_value(first, noise(TN_F32, tn_shape(first), 9));
        if (i < 12) {
            tn_invoke(step, TN_TENSORS(images(i), labels(5)));
            continue;
        }
        tn_optimizer_zero_grad(t.optimizer);
        for (uint64_t k = 0; k < 3; k++)
            tn_invoke(gather, TN_TENSORS(images(i + k), labels(5)));
        tn_optimizer_step(t.optimizer);
    }
    *recordings = compiled ? stats(step).recordings + stats(gather).recordings : 0;
    return weights(&t);
}

TEST_CASE(rates_modes_freezing_loading_dropout_and_accumulation_take_effect) {
    uint64_t recordings;
    tn_tensor *expected = eventful_run(false, &recordings);
    assert_close(eventful_run(true, &recordings), expected, 1e-5);
    assert_int_equal(recordings, 5);
}

static tn_tensor *write_then_look_up(tn_tensor *const *inputs, void *state) {
    tn_add_(state, state);
    return tn_take(state, inputs[0], 0);
}

TEST_CASE(a_bad_index_leaves_everything_as_it_was) {
    trainer t = make_trainer();
    tn_function *step = compile(train, &t);
    for (int i = 0; i < 2; i++) {
        tn_tensor *before = weights(&t), *draws = tn_get_rng_state(NULL);
        assert_fails(tn_invoke(step, TN_TENSORS(images(0), labels(6))), TN_ERROR_INDEX_OUT_OF_RANGE,
                     "5");
        assert_close(weights(&t), before, 0);
        assert_close(tn_get_rng_state(NULL), draws, 0);
        assert_ok(tn_status_of(tn_invoke(step, TN_TENSORS(images(0), labels(5)))));
    }
    tn_tensor *state = VECTOR(1, 2);
    tn_function *f = compile(write_then_look_up, state);
    assert_values(tn_invoke(f, TN_TENSORS(tn_scalar(1, TN_I64))), 0, 4);
    assert_fails(tn_invoke(f, TN_TENSORS(tn_scalar(2, TN_I64))), TN_ERROR_INDEX_OUT_OF_RANGE, "2");
    assert_values(state, 0, 2, 4);
}

static tn_tensor *train_and_read(tn_tensor *const *inputs, void *context) {
    return tn_scalar(tn_item(train(inputs, context)), TN_F64);
}

static tn_tensor *positives(tn_tensor *const *inputs, void *context) {
    (void)context;
    return tn_masked_select(inputs[0], tn_greater(inputs[0], tn_scalar_like(inputs[0], 0)));
}

TEST_CASE(reading_a_value_while_recording_is_an_error_that_loses_nothing) {
    trainer t = make_trainer();
    tn_tensor *before = weights(&t);
    assert_fails(tn_invoke(compile(train_and_read, &t), TN_TENSORS(images(0), labels(5))),
                 TN_ERROR_BAD_ARGUMENT, "item: inside a compiled");
    assert_close(weights(&t), before, 0);
    assert_true(isfinite(tn_item(train((tn_tensor *[]){images(0), labels(5)}, &t))));
    assert_fails(tn_invoke(compile(positives, NULL), TN_TENSORS(VECTOR(1))), TN_ERROR_BAD_ARGUMENT,
                 "masked_select: inside a compiled");
}

static tn_tensor *scale(tn_tensor *const *inputs, void *weight) {
    return tn_tanh(tn_multiply(inputs[0], weight));
}

static tn_tensor *twice(tn_tensor *const *inputs, void *f) {
    return total(tn_invoke(f, TN_TENSORS(tn_invoke(f, TN_TENSORS(inputs[0])))));
}

TEST_CASE(a_compiled_function_can_be_differentiated) {
    tn_tensor *weight = variable(VECTOR(0.5, 2)), *x = VECTOR(1, -1), *expected;
    tn_function *plain = tn_function_of(twice, tn_function_of(scale, weight));
    tn_function *outer = tn_function_of(twice, compile(scale, weight));
    assert_ok(tn_autograd_grad(TN_TENSORS(tn_invoke(plain, TN_TENSORS(x))), TN_TENSORS(weight),
                               &expected, NULL));
    for (int i = 0; i < 3; i++) {
        assert_ok(tn_set_grad(weight, NULL));
        assert_ok(tn_backward(tn_invoke(outer, TN_TENSORS(x))));
        assert_close(tn_grad(weight), expected, 1e-15);
        assert_close(tn_invoke(tn_compile(tn_func_hessian(outer, NULL)), TN_TENSORS(x)),
                     tn_invoke(tn_func_hessian(plain, NULL), TN_TENSORS(x)), 1e-15);
    }
}

static tn_tensor *differentiate_argument(tn_tensor *const *inputs, void *context) {
    (void)context;
    tn_tensor *loss = total(tn_square(inputs[0]));
    tn_backward(loss);
    return loss;
}

TEST_CASE(each_argument_collects_its_own_gradient) {
    tn_function *f = compile(differentiate_argument, NULL);
    for (int i = 1; i < 4; i++) {
        tn_tensor *x = variable(VECTOR(i, 1));
        tn_invoke(f, TN_TENSORS(x));
        assert_fails(tn_backward(tn_invoke(f, TN_TENSORS(x))), TN_ERROR_NO_DERIVATIVE, "freed");
        assert_values(tn_grad(x), 0, 4 * i, 4);
    }
    assert_int_equal(stats(f).recordings, 2);
}

static tn_tensor *carry(tn_tensor *const *inputs, void *slot) {
    tn_assign(slot, tn_add(*(tn_tensor **)slot, inputs[0]));
    return *(tn_tensor **)slot;
}

TEST_CASE(a_function_that_keeps_what_it_makes_is_never_replayed) {
    tn_tensor *sum = tn_retain(VECTOR(0));
    tn_function *f = compile(carry, &sum);
    for (int i = 1; i < 6; i++)
        assert_values(tn_invoke(f, TN_TENSORS(VECTOR(i))), 0, i * (i + 1) / 2.0);
    assert_int_equal(stats(f).eager_calls, 2);
    tn_release(sum);
}

/* The gradients of an unrolled recurrent cell, by its two weights and its bias. */
static tn_tensor *recurrent_loss(tn_tensor *const *inputs, void *context) {
    (void)context;
    tn_tensor *h = inputs[4];
    for (int64_t t = 0; t < tn_size(inputs[3], 0); t++) {
        tn_tensor *gates = tn_add(tn_linear(tn_select(inputs[3], 0, t), inputs[0], inputs[2]),
                                  tn_linear(h, inputs[1], NULL));
        h = tn_multiply(tn_sigmoid(tn_narrow(gates, 1, 0, 40)),
                        tn_tanh(tn_narrow(gates, 1, 40, 40)));
    }
    return total(tn_square(h));
}

TEST_CASE(an_unrolled_loop_has_the_same_gradients) {
    tn_function *f =
        tn_func_grad(tn_function_of(recurrent_loss, NULL), TN_GRAD(.argnums = TN_INTS(0, 1, 2)));
    tn_function *fast = tn_compile(f);
    for (uint64_t seed = 0; seed < 2; seed++) {
        tn_tensors inputs =
            TN_TENSORS(noise(TN_F64, TN_SHAPE(80, 7), seed), noise(TN_F64, TN_SHAPE(80, 40), 2),
                       noise(TN_F64, TN_SHAPE(80), 3), noise(TN_F64, TN_SHAPE(9, 23, 7), 4),
                       noise(TN_F64, TN_SHAPE(23, 40), 5));
        tn_list *expected = tn_invoke_all(f, inputs), *found = tn_invoke_all(fast, inputs);
        for (int i = 0; i < 3; i++)
            assert_close(tn_list_at(found, i), tn_list_at(expected, i), 1e-10);
    }
    assert_true(2 * stats(fast).launches < stats(fast).launches_recorded);
}

static void *call_often(void *f) {
    bool right = true;
    for (uint64_t i = 0; i < 50; i++) {
        tn_scope_begin();
        tn_tensor *x = tn_astype(tn_arange(0, 100 + i % 20, 1, TN_I64), TN_F64);
        right &= tn_allclose(tn_invoke(f, TN_TENSORS(x)), chain(&x, NULL), 1e-12, 0, false);
        right &= tn_scope_end() == TN_OK;
    }
    return right ? f : NULL;
}

TEST_CASE(threads_share_a_compiled_function) {
    tn_function *f = compile(chain, NULL);
    pthread_t threads[3];
    for (int i = 0; i < 3; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, call_often, f), 0);
    for (int i = 0; i < 3; i++) {
        void *result;
        pthread_join(threads[i], &result);
        assert_ptr_equal(result, f);
    }
}

static tn_tensor *draw(tn_tensor *const *inputs, void *context) {
    (void)context;
    /* A lookup follows the draw, so each call also copies the generator's state, to undo it. */
    tn_tensor *kept = tn_dropout(inputs[0], 0.5, true);
    return tn_take(tn_reshape(kept, TN_SHAPE(1)), tn_scalar(0, TN_I64), 0);
}

static void *draw_often(void *f) {
    for (int i = 0; i < 2000; i++) {
        tn_scope_begin();
        tn_invoke(f, TN_TENSORS(tn_scalar(1, TN_F32)));
        if (tn_scope_end())
            break;
    }
    return NULL;
}

TEST_CASE(threads_that_replay_never_share_a_draw) {
    tn_manual_seed(5);
    tn_function *f = compile(draw, NULL);
    pthread_t other;
    assert_int_equal(pthread_create(&other, NULL, draw_often, f), 0);
    draw_often(f);
    pthread_join(other, NULL);
    assert_values(tn_get_rng_state(NULL), 0, 5, 4000);
}

static void expect_text(char *text, const char *part) {
    assert_non_null(text);
    if (!strstr(text, part))
        fail_msg("no \"%s\" in:\n%s", part, text);
    free(text);
}

TEST_CASE(a_plan_can_be_read_and_profiled) {
    tn_function *f = compile(chain, NULL);
    tn_tensor *x = noise(TN_F32, TN_SHAPE(9, 20), 1);
    assert_fails(tn_compile_dump(f, TN_DUMP_TEXT), TN_ERROR_BAD_ARGUMENT,
                 "call the function first");
    tn_profile *profile = tn_profile_begin();
    assert_fails(tn_profile_begin(), TN_ERROR_BAD_ARGUMENT, "another profile");
    for (int i = 0; i < 3; i++)
        tn_invoke(f, TN_TENSORS(x));
    tn_cos(x);
    assert_ok(tn_profile_end(profile));
    tn_cos(x);
    expect_text(tn_compile_dump(f, TN_DUMP_TEXT), "x0 = in0 f32[9, 20]");
    expect_text(tn_compile_dump(f, TN_DUMP_TEXT), "= row_sum(");
    expect_text(tn_compile_dump(f, TN_DUMP_GRAPHVIZ), "b0_0 -> c0 [label=\"[9, 20]\"];");
    expect_text(tn_profile_table(profile, false), "fused                    program            3 ");
    expect_text(tn_profile_table(profile, true), "cos                      program            1 ");

    char path[] = "/tmp/tenon-trace-XXXXXX";
    close(mkstemp(path));
    assert_ok(tn_profile_save(profile, path));
    json_t *events = json_load_file(path, 0, NULL);
    unlink(path);
    assert_int_equal(json_array_size(events), 4);
    assert_string_equal(json_string_value(json_object_get(json_array_get(events, 3), "name")),
                        "cos");
    json_decref(events);
}

static tn_tensor *track_argument(tn_tensor *const *inputs, void *context) {
    return tn_detach(differentiate_argument((tn_tensor *[]){variable(inputs[0])}, context));
}

TEST_CASE(an_argument_that_the_function_makes_a_leaf_stays_one) {
    tn_function *f = compile(track_argument, NULL);
    for (int i = 0; i < 3; i++) {
        tn_tensor *x = VECTOR(i, 1);
        for (int call = 1; call < 3; call++) {
            tn_invoke(f, TN_TENSORS(x));
            assert_values(tn_grad(x), 0, 2 * call * i, 2 * call);
        }
    }
    assert_int_equal(stats(f).recordings, 2);
    assert_int_equal(stats(f).replays, 2);
}

static tn_list *part_and_whole(tn_tensors inputs, void *context) {
    (void)context;
    tn_tensor *y = tn_square(inputs.values[0]);
    return tn_list_of(TN_TENSORS(tn_select(y, 0, 1), y, tn_flip(y, TN_ALL_AXES)));
}

TEST_CASE(results_that_are_views_of_one_tensor_follow_a_write_to_any) {
    tn_function *f = tn_compile(tn_function_new(part_and_whole, NULL, NULL));
    for (int i = 0; i < 2; i++) {
        tn_tensor *w = variable(tn_scalar(3, TN_F64));
        tn_list *results = tn_invoke_all(f, TN_TENSORS(VECTOR(1, 2)));
        assert_ok(tn_copy_from(tn_list_at(results, 0), w));
        assert_ok(tn_backward(total(tn_square(tn_list_at(results, 1 + i)))));
        assert_values(tn_grad(w), 0, 6);
    }
    assert_int_equal(stats(f).replays, 1);
}

static tn_tensor *differentiate_last_two(tn_tensor *const *inputs, void *context) {
    (void)context;
    tn_tensor *loss = total(tn_add(inputs[1], tn_square(inputs[2])));
    tn_backward(loss);
    return loss;
}

TEST_CASE(two_leaves_in_one_memory_are_not_taken_for_one) {
    tn_function *f = compile(differentiate_last_two, NULL);
    tn_tensor *data = VECTOR(3), *a = variable(tn_detach(data)), *b = variable(tn_detach(data));
    tn_invoke(f, TN_TENSORS(data, a, a));
    assert_ok(tn_set_grad(a, NULL));
    tn_invoke(f, TN_TENSORS(data, a, b));
    assert_values(tn_grad(a), 0, 1);
    assert_values(tn_grad(b), 0, 6);
}

/* Three column sums, which are merged. The second's terms are the parts of complex numbers. */
static tn_tensor *add_column_sums(tn_tensor *const *inputs, void *context) {
    (void)context;
    tn_tensor *parts = tn_reshape(tn_view_as_real(tn_square(inputs[1])), TN_SHAPE(2, 3));
    tn_tensor *sum = tn_sum(tn_sin(inputs[0]), TN_AXES(0), false);
    sum = tn_add(sum, tn_sum(parts, TN_AXES(0), false));
    return tn_add(sum, tn_sum(tn_cos(inputs[0]), TN_AXES(0), false));
}

TEST_CASE(complex_values_keep_their_place_in_a_merged_sum) {
    tn_tensor *inputs[] = {noise(TN_F64, TN_SHAPE(3, 3), 1), noise(TN_C128, TN_SHAPE(3), 2)};
    assert_close(tn_invoke(compile(add_column_sums, NULL), (tn_tensors){inputs, 2}),
                 add_column_sums(inputs, NULL), 1e-14);
}

TEST_CASE(any_allocation_may_fail) {
    trainer t = make_trainer();
    tn_tensor *x = images(0), *y = labels(5);
    FAIL_EACH_ALLOCATION() {
        tn_function *step = compile(train, &t);
        tn_invoke(step, TN_TENSORS(x, y));
        tn_invoke(step, TN_TENSORS(x, y));
    }
    assert_true(isfinite(tn_item(total(weights(&t)))));
}

static tn_list *two_heads(tn_tensors inputs, void *weight) {
    tn_tensor *h = tn_tanh(tn_multiply(inputs.values[0], weight)), *y = tn_multiply(h, h);
    return tn_list_of(TN_TENSORS(tn_exp(h), y, tn_narrow(y, 0, 1, 1)));
}

TEST_CASE(any_allocation_may_fail_in_a_derivative_from_outside) {
    tn_tensor *weight = variable(VECTOR(0.5, 1));
    FAIL_EACH_ALLOCATION() {
        tn_function *f = tn_compile(tn_function_new(two_heads, weight, NULL));
        for (int call = 0; call < 3; call++) {
            tn_list *results = tn_invoke_all(f, TN_TENSORS(tn_sin(weight)));
            tn_tensor *loss = total(tn_add(tn_list_at(results, 0), tn_list_at(results, 2))), *slope;
            tn_autograd_grad(TN_TENSORS(loss), TN_TENSORS(weight), &slope,
                             TN_BACKWARD(.create_graph = call == 2));
        }
    }
}

static tn_tensor *apply_layer(tn_tensor *const *inputs, void *layer) {
    tn_no_grad();
    return tn_forward(layer, inputs[0]);
}

TEST_CASE(packed_weights_follow_their_source_and_any_allocation_may_fail) {
    tn_module *layer = tn_nn_conv2d(24, 20, TN_INTS(3), TN_NN_CONV(.padding = {1, 1}));
    tn_tensor *weight = tn_detach(tn_module_tensor(layer, "weight"));
    static const int64_t sides[] = {1, 5, 11}; /* one for each kind of packing */
    for (int i = 0; i < 3; i++) {
        tn_tensor *x = noise(TN_F32, TN_SHAPE(1, 24, sides[i], sides[i]), 1);
        FAIL_EACH_ALLOCATION() {
            tn_function *f = compile(apply_layer, layer);
            tn_invoke(f, TN_TENSORS(x));
            tn_copy_from(weight, tn_negative(weight));
            tn_tensor *y = tn_invoke(f, TN_TENSORS(x));
            if (!pause_failures())
                assert_true(tn_item(total(tn_square(tn_subtract(y, tn_forward(layer, x))))) < 1e-7);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED_TEST(a_chain_with_a_row_sum_is_one_launch_whose_results_last),
        SCOPED_TEST(shapes_dtypes_layouts_and_modes_get_plans_from_a_bounded_cache),
        SCOPED_TEST(arguments_may_alias_each_other_or_a_captured_tensor),
        SCOPED_TEST(rates_modes_freezing_loading_dropout_and_accumulation_take_effect),
        SCOPED_TEST(a_bad_index_leaves_everything_as_it_was),
        SCOPED_TEST(reading_a_value_while_recording_is_an_error_that_loses_nothing),
        SCOPED_TEST(a_compiled_function_can_be_differentiated),
        SCOPED_TEST(each_argument_collects_its_own_gradient),
        SCOPED_TEST(a_function_that_keeps_what_it_makes_is_never_replayed),
        SCOPED_TEST(an_unrolled_loop_has_the_same_gradients),
        SCOPED_TEST(threads_share_a_compiled_function),
        SCOPED_TEST(threads_that_replay_never_share_a_draw),
        SCOPED_TEST(a_plan_can_be_read_and_profiled),
        SCOPED_TEST(an_argument_that_the_function_makes_a_leaf_stays_one),
        SCOPED_TEST(results_that_are_views_of_one_tensor_follow_a_write_to_any),
        SCOPED_TEST(two_leaves_in_one_memory_are_not_taken_for_one),
        SCOPED_TEST(complex_values_keep_their_place_in_a_merged_sum),
        SCOPED_TEST(any_allocation_may_fail),
        SCOPED_TEST(any_allocation_may_fail_in_a_derivative_from_outside),
        SCOPED_TEST(packed_weights_follow_their_source_and_any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
