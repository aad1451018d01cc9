/* Pooling and its derivatives against a plain loop over every tap. */
#include "layouts.h"

#include "kernel/conv.h"

typedef struct {
    int64_t shape[4];
    tn_window windows[2];
    bool ceil_mode, count_include_pad;
} problem;

static tn_tensor *pooled(const problem *p, bool max, tn_tensor *x) {
    const tn_window *w = p->windows;
    tn_ints kernel = TN_INTS(w[0].taps, w[1].taps);
    if (max)
        return tn_max_pool2d(x, kernel,
                             &(tn_max_pool2d_options){{w[0].stride, w[1].stride},
                                                      {w[0].padding, w[1].padding},
                                                      {w[0].dilation, w[1].dilation},
                                                      p->ceil_mode});
    return tn_avg_pool2d(x, kernel,
                         &(tn_avg_pool2d_options){{w[0].stride, w[1].stride},
                                                  {w[0].padding, w[1].padding},
                                                  p->ceil_mode,
                                                  p->count_include_pad});
}

/* Lists the pixels of one plane that a window takes, and returns how many. */
static int window_pixels(const problem *p, const double complex *max_of, int64_t row,
                         int64_t column, int64_t *pixels, int *divisor) {
    const tn_window *w = p->windows;
    int count = *divisor = 0;
    for (int64_t tap = 0; tap < w[0].taps * w[1].taps; tap++) {
        int64_t i = row * w[0].stride + tap / w[1].taps * w[0].dilation - w[0].padding;
        int64_t j = column * w[1].stride + tap % w[1].taps * w[1].dilation - w[1].padding;
        bool inside = i >= 0 && j >= 0 && i < p->shape[2] && j < p->shape[3];
        bool padding = i < p->shape[2] + w[0].padding && j < p->shape[3] + w[1].padding;
        *divisor += p->count_include_pad ? padding : inside;
        if (inside)
            pixels[count++] = i * p->shape[3] + j;
    }
    if (!max_of)
        return count;
    for (int i = 1; i < count; i++)
        if (creal(max_of[pixels[i]]) > creal(max_of[pixels[0]]))
            pixels[0] = pixels[i];
    return *divisor = 1;
}

static void check_problem(const problem *p, bool max, tn_dtype dtype, int layout) {
    tn_scope_begin();
    tn_ints shape = {p->shape, 4};
    tn_tensor *x = variable(in_layout(noise(dtype, shape, 1), layout)),
              *tangent = noise(dtype, shape, 2);
    assert_ok(tn_set_tangent(x, tangent));
    tn_tensor *y = pooled(p, max, x), *seed = in_layout(noise(dtype, tn_shape(y), 3), layout),
              *grad;
    assert_ok(tn_autograd_grad(TN_TENSORS(y), TN_TENSORS(x), &grad,
                               &(tn_backward_options){.seeds = TN_TENSORS(seed)}));
    tn_no_grad();
    const double complex *xs = values_of(x), *ts = values_of(tangent), *gs = values_of(seed);
    tn_tensor *actual[] = {y, tn_tangent(y), grad}, *expected[3];
    double complex *sums[3];
    for (int i = 0; i < 3; i++)
        sums[i] = tn_write_begin(expected[i] = tn_zeros(tn_shape(actual[i]), TN_C128));
    int64_t height = tn_size(y, 2), width = tn_size(y, 3), pixels[256] = {0};
    for (int64_t i = 0; i < tn_count(y); i++) {
        int64_t plane = i / height / width * p->shape[2] * p->shape[3];
        int divisor, count = window_pixels(p, max ? xs + plane : NULL, i / width % height,
                                           i % width, pixels, &divisor);
        for (int t = 0; t < count; t++) {
            sums[0][i] += xs[plane + pixels[t]] / divisor;
            sums[1][i] += ts[plane + pixels[t]] / divisor;
            sums[2][plane + pixels[t]] += gs[i] / divisor;
        }
    }
    for (int i = 0; i < 3; i++) {
        tn_write_end(expected[i]);
        assert_close(actual[i], expected[i], dtype == TN_F16 ? 1e-3 : 1e-6);
    }
    assert_ok(tn_scope_end());
}

TEST_CASE(takes_any_windows) {
    const problem problems[] = {
        {{2, 35, 6, 8}, {{2, 2, 0, 1}, {2, 2, 0, 1}}, false, true},
        {{1, 16, 7, 9}, {{2, 2, 0, 1}, {2, 2, 0, 1}}, false, true},
        {{2, 3, 7, 8}, {{3, 2, 1, 1}, {3, 2, 1, 1}}, true, true},
        {{2, 1, 7, 8}, {{3, 2, 1, 1}, {2, 2, 1, 1}}, true, false},
        {{1, 9, 8, 11}, {{2, 3, 0, 1}, {1, 4, 0, 1}}, true, false},
        {{1, 5, 9, 9}, {{2, 1, 1, 2}, {3, 2, 0, 3}}, false, true},
        {{1, 18, 13, 14}, {{12, 1, 0, 1}, {13, 2, 1, 1}}, false, false}, /* too many taps for u8 */
        {{1, 33, 41, 30}, {{3, 2, 1, 1}, {3, 1, 1, 1}}, false, true},  /* threads share an image */
        {{1, 1, 3, 2300}, {{2, 1, 0, 1}, {3, 2, 1, 1}}, false, false}, /* windows share vectors */
        {{1, 3, 4, 70}, {{2, 2, 0, 1}, {2, 2, 0, 1}}, false, true},
        {{2, 2, 3, 90}, {{2, 2, 1, 1}, {3, 1, 1, 1}}, false, false},
        {{1, 2, 3, 99}, {{1, 1, 0, 2}, {3, 2, 1, 2}}, false, true},
        {{301, 3, 2, 5}, {{2, 1, 1, 1}, {3, 2, 1, 1}}, true, false},   /* images share vectors */
        {{2, 3, 5, 69}, {{3, 2, 1, 1}, {33, 33, 0, 1}}, false, false}, /* rows are reduced */
        {{9, 2, 7, 3}, {{3, 2, 1, 1}, {1, 1, 0, 1}}, true, false},     /* rows are pixels */
        {{3, 1, 9, 5}, {{2, 1, 1, 1}, {1, 1, 0, 1}}, false, true},
    };
    const tn_dtype dtypes[] = {TN_F32, TN_F64, TN_F16};
    for (int i = 0; i < 16 * 3; i++) {
        const problem *p = &problems[i / 3];
        check_problem(p, true, dtypes[i % 3], i % LAYOUTS);
        if (p->windows[0].dilation == 1)
            check_problem(p, false, dtypes[i % 3], i % LAYOUTS);
    }
}

TEST_CASE(counts_windows_as_pytorch_does) {
    tn_tensor *x = noise(TN_F32, TN_SHAPE(1, 5, 6), 1);
    assert_shape(tn_max_pool2d(x, TN_INTS(2), NULL), 1, 2, 3);
    assert_shape(tn_max_pool2d(x, TN_INTS(2), TN_MAX_POOL2D(.ceil_mode = true)), 1, 3, 3);
    /* A window may not start in the padding. */
    assert_shape(tn_avg_pool2d(x, TN_INTS(2), TN_AVG_POOL2D(.padding = {1, 1}, .ceil_mode = true)),
                 1, 3, 4);
}

TEST_CASE(spreads_nan_and_breaks_ties) {
    tn_tensor *x = variable(
        TENSOR(TN_F32, TN_SHAPE(1, 1, 9), 1, NAN, 2, 3, 5, 5, -INFINITY, -INFINITY, -INFINITY));
    tn_tensor *y = tn_max_pool2d(x, TN_INTS(1, 3), NULL);
    assert_values(y, 0, NAN, 5, -INFINITY);
    assert_ok(tn_backward(tn_sum(y, TN_ALL_AXES, false)));
    assert_values(tn_grad(x), 0, 0, 1, 0, 0, 1, 0, 1, 0, 0);
}

TEST_CASE(lets_its_result_be_changed) {
    tn_tensor *x = variable(TENSOR(TN_F64, TN_SHAPE(1, 1, 2), 1, 3));
    tn_tensor *y = tn_max_pool2d(x, TN_INTS(1, 2), NULL);
    assert_ok(tn_copy_from(y, tn_add(y, y)));
    assert_ok(tn_backward(y));
    assert_values(tn_grad(x), 0, 0, 2);
}

static tn_tensor *both_poolings(tn_tensor *const *inputs, void *context) {
    (void)context;
    return tn_avg_pool2d(tn_max_pool2d(inputs[0], TN_INTS(2), NULL), TN_INTS(2, 1), NULL);
}

TEST_CASE(maps_over_a_batch) {
    check_vmap(both_poolings, (tn_ints[]){TN_SHAPE(3, 2, 5, 4, 6), TN_SHAPE(3, 2, 5, 1, 3)}, 2);
}

TEST_CASE(takes_the_maximum_of_integers) {
    assert_values(
        tn_max_pool2d(TENSOR(TN_I8, TN_SHAPE(1, 2, 2), -5, -3, -128, -4), TN_INTS(2), NULL), 0, -3);
    assert_values(tn_max_pool2d(TENSOR(TN_U64, TN_SHAPE(1, 1, 2), 1, 0x1p63), TN_INTS(1, 2), NULL),
                  0, 0x1p63);
}

TEST_CASE(has_second_derivatives) {
    tn_tensor *x = variable(TENSOR(TN_F64, TN_SHAPE(1, 1, 3), 1, 3, 2)), *first, *second;
    tn_tensor *y = tn_max_pool2d(x, TN_INTS(1, 2), TN_MAX_POOL2D(.stride = {1, 1}));
    tn_tensor *cubes = tn_sum(tn_multiply(y, tn_multiply(y, y)), TN_ALL_AXES, false);
    assert_ok(tn_autograd_grad(TN_TENSORS(cubes), TN_TENSORS(x), &first,
                               TN_BACKWARD(.create_graph = true)));
    assert_ok(tn_autograd_grad(TN_TENSORS(tn_sum(first, TN_ALL_AXES, false)), TN_TENSORS(x),
                               &second, NULL));
    assert_values(first, 0, 0, 54, 0);
    assert_values(second, 0, 0, 36, 0);
}

TEST_CASE(refuses_what_does_not_fit) {
    tn_tensor *x = noise(TN_F32, TN_SHAPE(1, 4, 4), 1);
    assert_fails(tn_max_pool2d(x, TN_INTS(5), NULL), TN_ERROR_BAD_ARGUMENT, "a window of 5");
    assert_fails(tn_max_pool2d(x, TN_INTS(0), NULL), TN_ERROR_BAD_ARGUMENT, "kernel size");
    assert_fails(tn_max_pool2d(x, TN_INTS(1, 1, 1), NULL), TN_ERROR_BAD_ARGUMENT, "[1, 1, 1]");
    assert_fails(tn_avg_pool2d(x, TN_INTS(2), TN_AVG_POOL2D(.padding = {2, 0})),
                 TN_ERROR_BAD_ARGUMENT, "more than half");
    assert_fails(tn_avg_pool2d(tn_narrow(x, 1, 0, 0), TN_INTS(1), NULL), TN_ERROR_EMPTY_INPUT,
                 "no pixels");
    assert_fails(tn_avg_pool2d(tn_astype(x, TN_I32), TN_INTS(2), NULL), TN_ERROR_UNSUPPORTED_DTYPE,
                 "i32");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED_TEST(takes_any_windows),           SCOPED_TEST(counts_windows_as_pytorch_does),
        SCOPED_TEST(spreads_nan_and_breaks_ties), SCOPED_TEST(takes_the_maximum_of_integers),
        SCOPED_TEST(lets_its_result_be_changed),  SCOPED_TEST(maps_over_a_batch),
        SCOPED_TEST(has_second_derivatives),      SCOPED_TEST(refuses_what_does_not_fit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
