/* Softmax and the losses, against their formulas written with other ops. */
#include "support.h"

static tn_tensor *gradient(tn_tensor *y, tn_tensor *x) {
    tn_tensor *grad = NULL, *seed = noise(tn_dtype_of(y), tn_shape(y), 9);
    assert_ok(tn_autograd_grad(TN_TENSORS(y), TN_TENSORS(x), &grad,
                               TN_BACKWARD(.seeds = TN_TENSORS(seed), .create_graph = true)));
    return grad;
}

/* Logits that carry both a gradient and a tangent. */
static tn_tensor *logits_of(tn_ints shape) {
    tn_tensor *x = variable(noise(TN_F64, shape, 1));
    assert_ok(tn_set_tangent(x, noise(TN_F64, shape, 2)));
    return x;
}

/* The same value, tangent, gradient and second derivative. */
static void check_same_function(tn_tensor *actual, tn_tensor *expected, tn_tensor *x) {
    assert_close(actual, expected, 1e-13);
    assert_close(tn_tangent(actual), tn_tangent(expected), 1e-13);
    tn_tensor *first = gradient(actual, x), *expected_first = gradient(expected, x), *fused;
    assert_close(first, expected_first, 1e-13);
    assert_close(gradient(first, x), gradient(expected_first, x), 1e-13);
    tn_tensor *seed = noise(TN_F64, tn_shape(actual), 9);
    assert_ok(tn_autograd_grad(TN_TENSORS(actual), TN_TENSORS(x), &fused,
                               TN_BACKWARD(.seeds = TN_TENSORS(seed), .retain_graph = true)));
    assert_close(fused, expected_first, 1e-13);
}

static tn_tensor *plain_softmax(tn_tensor *x, int axis) {
    return tn_divide(tn_exp(x), tn_sum(tn_exp(x), TN_AXES(axis), true));
}

TEST_CASE(softmax_along_each_axis) {
    tn_tensor *x = logits_of(TN_SHAPE(40, 21, 5));
    for (int axis = 0; axis < 3; axis++) {
        check_same_function(tn_softmax(x, axis), plain_softmax(x, axis), x);
        check_same_function(tn_log_softmax(x, axis), tn_log(plain_softmax(x, axis)), x);
    }
}

TEST_CASE(softmax_is_stable) {
    tn_tensor *x = variable(TENSOR(TN_F32, TN_SHAPE(4), 1e4, -INFINITY, 1e4, 0));
    assert_values(tn_softmax(x, 0), 0, 0.5, 0, 0.5, 0);
    assert_values(tn_log_softmax(x, 0), 1e-7, -log(2), -INFINITY, -log(2), -1e4 - log(2));
    tn_tensor *loss = tn_cross_entropy(x, tn_scalar(2, TN_I64), NULL);
    assert_values(loss, 1e-7, log(2));
    assert_ok(tn_backward(loss));
    assert_values(tn_grad(x), 0, 0.5, 0, -0.5, 0);
    assert_values(tn_cross_entropy(x, TENSOR(TN_F32, TN_SHAPE(4), 0.5, 0, 0.5, 0), NULL), 1e-7,
                  log(2));
    assert_values(tn_softmax(tn_astype(x, TN_F16), 0), 0, 0.5, 0, 0.5, 0);
    assert_shape(tn_softmax(tn_empty(TN_SHAPE(2, 0), TN_F32), 1), 2, 0);
}

/* The loss of logits [2, 4, 3] for labels 1, ignored, 3, 0, 0, 2, with the targets spelled out. */
static tn_tensor *plain_entropy(tn_tensor *x, const tn_cross_entropy_options *options) {
    tn_tensor *hot = TENSOR(TN_F64, TN_SHAPE(2, 4, 3), 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 0,
                            0, 0, 0, 0, 0, 1, 0, 0, 0);
    tn_tensor *weight = options->weight ? tn_unsqueeze(options->weight, 1) : tn_scalar(1, TN_F64);
    tn_tensor *even =
        tn_multiply(tn_sum(hot, TN_AXES(1), true), tn_scalar(options->label_smoothing / 4, TN_F64));
    tn_tensor *targets =
        tn_add(tn_multiply(hot, tn_scalar(1 - options->label_smoothing, TN_F64)), even);
    tn_tensor *terms = tn_multiply(tn_multiply(targets, weight), tn_log(plain_softmax(x, 1)));
    tn_tensor *losses = tn_negative(tn_sum(terms, TN_AXES(1), false));
    if (options->reduction == TN_REDUCTION_NONE)
        return losses;
    tn_tensor *total = tn_sum(losses, TN_ALL_AXES, false);
    if (options->reduction == TN_REDUCTION_SUM)
        return total;
    return tn_divide(total, tn_sum(tn_multiply(hot, weight), TN_ALL_AXES, false));
}

TEST_CASE(cross_entropy_with_every_option) {
    tn_tensor *x = logits_of(TN_SHAPE(2, 4, 3));
    tn_tensor *labels = TENSOR(TN_I8, TN_SHAPE(2, 3), 1, -100, 3, 0, 0, 2);
    for (int i = 0; i < 12; i++) {
        tn_tensor *weight = i & 1 ? VECTOR(1, 2, 0.5, 3) : NULL;
        const tn_cross_entropy_options *options =
            TN_CROSS_ENTROPY(.weight = weight, .label_smoothing = i & 2 ? 0.2 : 0,
                             .reduction = (tn_reduction)(i / 4));
        check_same_function(tn_cross_entropy(x, labels, options), plain_entropy(x, options), x);
        if (options->label_smoothing == 0)
            check_same_function(
                tn_nll_loss(tn_log_softmax(x, 1), labels,
                            TN_NLL_LOSS(.weight = weight, .reduction = options->reduction)),
                plain_entropy(x, options), x);
    }
}

TEST_CASE(cross_entropy_with_probabilities) {
    tn_tensor *x = TENSOR(TN_F64, TN_SHAPE(2, 2), 0, log(3), 5, 5);
    tn_tensor *targets = TENSOR(TN_F64, TN_SHAPE(2, 2), 1, 0, 0.5, 0.5);
    assert_values(tn_cross_entropy(x, targets, NULL), 1e-15, (log(4) + log(2)) / 2);
    assert_values(tn_cross_entropy(x, targets,
                                   TN_CROSS_ENTROPY(.weight = VECTOR(1, 2), .label_smoothing = 0.5,
                                                    .reduction = TN_REDUCTION_NONE)),
                  1e-15, 0.75 * log(4) + 0.5 * log(4.0 / 3), 1.5 * log(2));
}

TEST_CASE(an_ignored_sample_may_hold_anything) {
    tn_tensor *x = variable(TENSOR(TN_BF16, TN_SHAPE(2, 2), NAN, INFINITY, 1, 1));
    tn_tensor *loss = tn_cross_entropy(x, TENSOR(TN_U8, TN_SHAPE(2), 255, 1),
                                       TN_CROSS_ENTROPY(.ignore_index = 255));
    assert_int_equal(tn_dtype_of(loss), TN_BF16);
    assert_values(loss, 4e-3, log(2));
    assert_ok(tn_backward(loss));
    assert_values(tn_grad(x), 0, 0, 0, 0.5, -0.5);
}

static tn_tensor *sample_loss(tn_tensor *const *inputs, void *context) {
    (void)context;
    return tn_cross_entropy(inputs[0], inputs[1], NULL);
}

TEST_CASE(gradients_of_single_samples) {
    tn_tensor *x = noise(TN_F64, TN_SHAPE(3, 4), 1), *labels = TENSOR(TN_I64, TN_SHAPE(3), 2, 0, 3);
    tn_function *each = tn_func_vmap(tn_func_grad(tn_function_of(sample_loss, NULL), NULL), NULL);
    assert_close(tn_invoke(each, TN_TENSORS(x, labels)),
                 tn_subtract(plain_softmax(x, 1), tn_one_hot(labels, 4, TN_F64)), 1e-15);
}

TEST_CASE(mse_loss) {
    tn_tensor *x = variable(VECTOR(1, 2)), *target = VECTOR(0, 5);
    assert_values(tn_mse_loss(x, target, TN_REDUCTION_NONE), 0, 1, 9);
    assert_values(tn_mse_loss(x, target, TN_REDUCTION_SUM), 0, 10);
    assert_ok(tn_backward(tn_mse_loss(x, target, TN_REDUCTION_MEAN)));
    assert_values(tn_grad(x), 0, 1, -3);
}

TEST_CASE(mistakes) {
    tn_tensor *x = noise(TN_F32, TN_SHAPE(2, 3), 1), *labels = TENSOR(TN_I64, TN_SHAPE(2), 0, -1);
    assert_fails(tn_cross_entropy(x, labels, NULL), TN_ERROR_INDEX_OUT_OF_RANGE,
                 "cross_entropy: index -1");
    assert_fails(tn_nll_loss(x, TENSOR(TN_I32, TN_SHAPE(2), 3, 0), NULL),
                 TN_ERROR_INDEX_OUT_OF_RANGE, "index 3");
    assert_fails(tn_cross_entropy(x, tn_unsqueeze(labels, 1), NULL), TN_ERROR_SHAPE_MISMATCH,
                 "labels of shape [2], not [2, 1]");
    assert_fails(tn_cross_entropy(x, tn_astype(labels, TN_F32), NULL), TN_ERROR_SHAPE_MISMATCH,
                 "labels must be integers");
    assert_fails(tn_cross_entropy(x, labels, TN_CROSS_ENTROPY(.weight = x)),
                 TN_ERROR_SHAPE_MISMATCH, "weights of shape [3]");
    assert_fails(tn_cross_entropy(x, labels, TN_CROSS_ENTROPY(.label_smoothing = 2)),
                 TN_ERROR_BAD_ARGUMENT, "not 2");
    assert_fails(tn_softmax(labels, 0), TN_ERROR_UNSUPPORTED_DTYPE, "i64");
    assert_fails(tn_mse_loss(x, tn_select(x, 0, 0), TN_REDUCTION_MEAN), TN_ERROR_SHAPE_MISMATCH,
                 "[2, 3] and [3]");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED_TEST(softmax_along_each_axis),
        SCOPED_TEST(softmax_is_stable),
        SCOPED_TEST(cross_entropy_with_every_option),
        SCOPED_TEST(cross_entropy_with_probabilities),
        SCOPED_TEST(an_ignored_sample_may_hold_anything),
        SCOPED_TEST(gradients_of_single_samples),
        SCOPED_TEST(mse_loss),
        SCOPED_TEST(mistakes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
