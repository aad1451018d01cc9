/* Optimizers, against plain loops in f64 that follow PyTorch's documented algorithms. */
#include "support.h"

enum { COUNT = 37, STEPS = 6 };

static tn_tensor *gradient_at(int step, tn_dtype dtype) {
    return tn_astype(noise(TN_F32, TN_SHAPE(COUNT), 100 + (uint64_t)step), dtype);
}

static void step_with(tn_optimizer *optimizer, tn_tensor *parameter, tn_tensor *gradient) {
    assert_ok(tn_set_grad(parameter, gradient));
    assert_ok(tn_optimizer_step(optimizer));
    tn_optimizer_zero_grad(optimizer);
    assert_null(tn_grad(parameter));
}

static double reference_sgd(double p, const double *gradients, const tn_sgd_options *o) {
    double velocity = 0;
    for (int t = 0; t < STEPS; t++) {
        double g = (o->maximize ? -gradients[t] : gradients[t]) + o->weight_decay * p;
        if (o->momentum != 0) {
            velocity = t ? o->momentum * velocity + (1 - o->dampening) * g : g;
            g = o->nesterov ? g + o->momentum * velocity : velocity;
        }
        p -= o->lr * g;
    }
    return p;
}

static double reference_adamw(double p, const double *gradients, const tn_adamw_options *o) {
    double m = 0, v = 0, largest = 0;
    for (int t = 1; t <= STEPS; t++) {
        double g = o->maximize ? -gradients[t - 1] : gradients[t - 1];
        p -= o->lr * o->weight_decay * p;
        m = o->beta1 * m + (1 - o->beta1) * g;
        v = o->beta2 * v + (1 - o->beta2) * g * g;
        largest = fmax(largest, v);
        p -= o->lr * m / (1 - pow(o->beta1, t)) /
             (sqrt((o->amsgrad ? largest : v) / (1 - pow(o->beta2, t))) + o->eps);
    }
    return p;
}

/* A copy that lies backwards in memory, which no single loop takes. */
static tn_tensor *reversed_copy(tn_tensor *t) {
    return tn_detach(tn_flip(tn_contiguous(tn_flip(t, TN_AXES(0))), TN_AXES(0)));
}

/* One of the two sets of options is given. */
static void check_method(const tn_sgd_options *sgd, const tn_adamw_options *adamw) {
    for (tn_dtype dtype = TN_F32; dtype <= TN_F64; dtype++) {
        tn_tensor *start = noise(dtype, TN_SHAPE(COUNT), 1), *gradients[STEPS];
        tn_tensor *p = variable(tn_copy(start)), *twin = variable(reversed_copy(start));
        tn_tensors both = TN_TENSORS(p, twin);
        tn_optimizer *optimizer = sgd ? tn_sgd(both, sgd) : tn_adamw(both, adamw);
        for (int t = 0; t < STEPS; t++) {
            tn_set_grad(twin, gradient_at(t, dtype));
            step_with(optimizer, p, gradients[t] = gradient_at(t, dtype));
        }
        double expected[COUNT], g[STEPS];
        for (int i = 0; i < COUNT; i++) {
            for (int t = 0; t < STEPS; t++)
                g[t] = value_of(gradients[t], i);
            expected[i] = sgd ? reference_sgd(value_of(start, i), g, sgd)
                              : reference_adamw(value_of(start, i), g, adamw);
        }
        assert_close(p, tensor_of(dtype, tn_shape(p), expected, COUNT),
                     dtype == TN_F32 ? 1e-6 : 1e-13);
        assert_close(twin, p, 0);
    }
}

TEST_CASE(layouts_threads_and_neighbours_change_no_bit) {
    tn_tensor *start = noise(TN_F32, TN_SHAPE(203, 301), 1), *g = noise(TN_F32, tn_shape(start), 2);
    tn_tensor *rows = variable(tn_copy(start)), *beside_f64 = variable(tn_copy(start));
    tn_tensor *columns = variable(tn_copy_in_order(start, TN_COLUMN_MAJOR));
    tn_optimizer *optimizer = tn_adamw(TN_TENSORS(rows, columns), NULL);
    tn_optimizer_add_group(optimizer, TN_TENSORS(beside_f64, variable(VECTOR(1))));
    for (tn_order order = TN_ROW_MAJOR; order <= TN_COLUMN_MAJOR; order++) {
        tn_set_grad(columns, tn_copy_in_order(g, order));
        tn_set_grad(beside_f64, g);
        step_with(optimizer, rows, g);
    }
    assert_close(columns, rows, 0);
    assert_close(beside_f64, rows, 0);
}

TEST_CASE(sgd_follows_its_formula) {
    check_method(TN_SGD(), NULL);
    check_method(TN_SGD(.lr = 0.1, .weight_decay = 0.2, .maximize = true), NULL);
    check_method(TN_SGD(.lr = 0.1, .momentum = 0.9, .dampening = 0.3, .weight_decay = 0.1), NULL);
    check_method(
        TN_SGD(.lr = 0.1, .momentum = 0.8, .nesterov = true, .weight_decay = 0.1, .maximize = true),
        NULL);
}

TEST_CASE(adamw_follows_its_formula) {
    check_method(NULL, TN_ADAMW());
    check_method(NULL, TN_ADAMW(.lr = 0.1, .beta1 = 0, .beta2 = 0, .weight_decay = 0));
    check_method(NULL, TN_ADAMW(.lr = 0.1, .beta2 = 0.5, .eps = 0.1, .amsgrad = true,
                                .weight_decay = 0.3, .maximize = true));
}

TEST_CASE(complex_parameters_are_real_pairs) {
    for (int conjugated = 0; conjugated < 2; conjugated++) {
        tn_tensor *z = noise(TN_C64, TN_SHAPE(5), 1);
        z = conjugated ? tn_detach(tn_conj(z)) : z;
        tn_tensor *pairs = variable(tn_copy(tn_view_as_real(z)));
        tn_optimizer *optimizer = tn_adamw(TN_TENSORS(variable(z), pairs), TN_ADAMW(.lr = 0.1));
        for (uint64_t t = 0; t < 3; t++) {
            tn_tensor *g = tn_conj(noise(TN_C64, TN_SHAPE(5), 2 + t));
            tn_set_grad(pairs, tn_view_as_real(g));
            step_with(optimizer, z, g);
        }
        assert_close(tn_view_as_real(z), pairs, 0);
    }
}

TEST_CASE(sixteen_bit_parameters_add_up_moves_too_small_for_them) {
    for (tn_dtype dtype = TN_F16; dtype <= TN_BF16; dtype++) {
        tn_tensor *p = variable(tn_ones(TN_SHAPE(2), dtype));
        tn_optimizer *optimizer =
            tn_adamw(TN_TENSORS(p), TN_ADAMW(.lr = 0x1p-13, .weight_decay = 0));
        tn_tensor *g = TENSOR(dtype, TN_SHAPE(2), 1e-4, -1e-4); /* its square is 0 in f16 */
        for (int t = 0; t < 128; t++)
            step_with(optimizer, p, g);
        assert_values(p, 0, 1 - 0x1p-6, 1 + 0x1p-6);
        tn_set_value(p, tn_zeros_like(p));
        step_with(optimizer, p, g);
        assert_values(p, 1e-6, -0x1p-13, 0x1p-13);
    }
}

TEST_CASE(a_parameter_without_a_gradient_keeps_its_step_count) {
    tn_tensor *a = variable(VECTOR(1)), *b = variable(VECTOR(1));
    tn_optimizer *optimizer = tn_adamw(TN_TENSORS(a, b), TN_ADAMW(.lr = 0.5, .eps = 0));
    step_with(optimizer, a, VECTOR(3));
    step_with(optimizer, a, VECTOR(3));
    assert_values(b, 0, 1);
    step_with(optimizer, b, VECTOR(3));
    assert_values(b, 1e-14, 0.995 - 0.5);
    assert_values(tn_dict_get(tn_optimizer_state_dict(optimizer), "state.0.step"), 0, 2);
}

TEST_CASE(groups_have_their_own_options) {
    tn_tensor *a = variable(VECTOR(1)), *b = variable(VECTOR(1));
    tn_optimizer *optimizer = tn_sgd(TN_TENSORS(a, a), TN_SGD(.lr = 0.5));
    assert_int_equal(tn_optimizer_parameters(optimizer, 0).count, 1);
    assert_fails(tn_optimizer_add_group(optimizer, TN_TENSORS(b, a)), TN_ERROR_BAD_ARGUMENT,
                 "parameter 1 is in another group");
    assert_ok(tn_optimizer_add_group(optimizer, TN_TENSORS(b)));
    assert_int_equal(tn_optimizer_group_count(optimizer), 2);
    assert_ok(tn_optimizer_set_option(optimizer, 1, "weight_decay", 2));
    assert_ok(tn_optimizer_set_lr(optimizer, 0.25));
    tn_set_grad(b, VECTOR(1));
    step_with(optimizer, a, VECTOR(1));
    assert_values(a, 0, 0.75);
    assert_values(b, 0, 0.25);
    assert_true(tn_optimizer_option(optimizer, 1, "lr") == 0.25);
}

TEST_CASE(decayed_state_is_never_subnormal) {
    tn_tensor *p = variable(tn_zeros(TN_SHAPE(3), TN_F32)), *zeros = tn_zeros(TN_SHAPE(3), TN_F32);
    tn_optimizer *optimizer = tn_adamw(TN_TENSORS(p), TN_ADAMW(.beta1 = 0.6, .beta2 = 0.6));
    step_with(optimizer, p, TENSOR(TN_F32, TN_SHAPE(3), 1, -1, 0));
    tn_tensors kept = tn_dict_values(tn_dict_under(tn_optimizer_state_dict(optimizer), "state."));
    for (int t = 0; t < 250; t++) {
        step_with(optimizer, p, zeros);
        for (int i = 0; i < 2 * 3; i++)
            assert_int_not_equal(fpclassify((float)value_of(kept.values[i / 3], i % 3)),
                                 FP_SUBNORMAL);
    }
    assert_true(fabs(value_of(kept.values[0], 0)) < 1e-30 && value_of(p, 2) == 0);
}

TEST_CASE(a_loaded_optimizer_continues_bit_for_bit) {
    tn_tensor *a = variable(noise(TN_BF16, TN_SHAPE(COUNT), 1));
    tn_optimizer *first = tn_adamw(TN_TENSORS(a), TN_ADAMW(.lr = 0.01, .amsgrad = true));
    tn_dict *fresh = tn_optimizer_state_dict(first);
    step_with(first, a, gradient_at(0, TN_BF16));
    tn_tensor *b = variable(tn_copy(tn_detach(a)));
    tn_optimizer *second = tn_adamw(TN_TENSORS(b), NULL);

    tn_dict *broken = tn_optimizer_state_dict(first);
    tn_dict_set(broken, "state.0.exp_avg", VECTOR(1));
    assert_fails(tn_optimizer_load_state_dict(second, broken), TN_ERROR_SHAPE_MISMATCH,
                 "\"state.0.exp_avg\" ([1], not [37])");
    tn_dict_set(broken, "param_groups.0.beta1", tn_scalar(2, TN_F64));
    assert_fails(tn_optimizer_load_state_dict(second, broken), TN_ERROR_BAD_ARGUMENT, "beta1 is 2");
    assert_fails(tn_optimizer_load_state_dict(tn_sgd(TN_TENSORS(b), NULL), fresh),
                 TN_ERROR_NAME_NOT_FOUND, "missing: \"param_groups.0.momentum\"");
    assert_int_equal(tn_dict_count(tn_optimizer_state_dict(second)), tn_dict_count(fresh));

    assert_ok(tn_optimizer_load_state_dict(second, tn_optimizer_state_dict(first)));
    for (int t = 1; t < STEPS; t++) {
        step_with(first, a, gradient_at(t, TN_BF16));
        step_with(second, b, gradient_at(t, TN_BF16));
    }
    assert_close(b, a, 0);
    assert_ok(tn_optimizer_load_state_dict(second, fresh));
    assert_values(tn_dict_get(tn_optimizer_state_dict(second), "state.0.step"), 0, 0);
}

TEST_CASE(a_pending_error_stops_a_step_but_not_zero_grad) {
    tn_tensor *p = variable(VECTOR(1));
    tn_optimizer *optimizer = tn_sgd(TN_TENSORS(p), NULL);
    tn_set_grad(p, VECTOR(1));
    tn_fail(TN_ERROR_USER, "test", "earlier");
    assert_fails(tn_optimizer_step(optimizer), TN_ERROR_USER, "optimizer_step: refused");
    tn_optimizer_zero_grad(optimizer);
    tn_clear_error();
    assert_null(tn_grad(p));
    assert_values(p, 0, 1);
}

TEST_CASE(bad_arguments_are_named) {
    tn_tensor *p = variable(VECTOR(1));
    assert_fails(tn_adamw(TN_TENSORS(p), TN_ADAMW(.lr = NAN)), TN_ERROR_BAD_ARGUMENT, "lr is nan");
    assert_fails(tn_sgd(TN_TENSORS(p), TN_SGD(.nesterov = true)), TN_ERROR_BAD_ARGUMENT,
                 "nesterov");
    assert_fails(tn_sgd(TN_TENSORS(tn_exp(p)), NULL), TN_ERROR_CANNOT_SET_VARIABLE, "exp");
    assert_fails(tn_sgd(TN_TENSORS(tn_scalar(1, TN_I32)), NULL), TN_ERROR_UNSUPPORTED_DTYPE, "i32");
    tn_optimizer *optimizer = tn_sgd(TN_TENSORS(p), NULL);
    assert_fails(tn_optimizer_set_option(optimizer, 0, "eps", 1), TN_ERROR_NAME_NOT_FOUND, "eps");
    assert_fails(tn_optimizer_option(optimizer, 1, "lr"), TN_ERROR_INDEX_OUT_OF_RANGE, "group 1");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED_TEST(layouts_threads_and_neighbours_change_no_bit),
        SCOPED_TEST(sgd_follows_its_formula),
        SCOPED_TEST(adamw_follows_its_formula),
        SCOPED_TEST(complex_parameters_are_real_pairs),
        SCOPED_TEST(sixteen_bit_parameters_add_up_moves_too_small_for_them),
        SCOPED_TEST(a_parameter_without_a_gradient_keeps_its_step_count),
        SCOPED_TEST(groups_have_their_own_options),
        SCOPED_TEST(decayed_state_is_never_subnormal),
        SCOPED_TEST(a_loaded_optimizer_continues_bit_for_bit),
        SCOPED_TEST(a_pending_error_stops_a_step_but_not_zero_grad),
        SCOPED_TEST(bad_arguments_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
