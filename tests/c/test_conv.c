/* Convolution and its gradients against a plain loop over every product. */
#include "layouts.h"

#include "ops/image.h"

enum { X, WEIGHT, Y };

typedef struct {
    int64_t batch, groups, in, out; /* channels in a group */
    int spatial;
    int64_t sizes[TN_MAX_SPATIAL];
    tn_window windows[TN_MAX_SPATIAL];
} problem;

/* The pixel of x under a tap of a window, all numbered in row-major order; -1 in the padding. */
static int64_t pixel_under(const problem *p, tn_tensor *const *given, int64_t window, int64_t tap) {
    int64_t pixel = 0, stride = 1;
    for (int i = p->spatial - 1; i >= 0; i--) {
        tn_window w = p->windows[i];
        int64_t windows = given[Y]->shape[i + 2], taps = given[WEIGHT]->shape[i + 2];
        int64_t at = window % windows * w.stride + tap % taps * w.dilation - w.padding;
        if (at < 0 || at >= p->sizes[i])
            return -1;
        pixel += at * stride;
        stride *= p->sizes[i], window /= windows, tap /= taps;
    }
    return pixel;
}

/* From x, the weight and y's gradient: their gradients, and y. */
static void plain_convolution(const problem *p, tn_tensor *const *given, tn_tensor **made) {
    const double complex *x = values_of(given[X]), *w = values_of(given[WEIGHT]),
                         *g = values_of(given[Y]);
    double complex *sums[3];
    for (int i = 0; i < 3; i++)
        sums[i] = tn_write_begin(made[i] = tn_zeros(tn_shape(given[i]), TN_C128));
    int64_t in = p->groups * p->in, out = p->groups * p->out,
            taps = given[WEIGHT]->count / out / p->in;
    int64_t pixels = given[X]->count / p->batch / in, windows = given[Y]->count / p->batch / out;
    for (int64_t i = 0; i < windows * taps; i++) {
        int64_t pixel = pixel_under(p, given, i / taps, i % taps);
        for (int64_t j = 0; pixel >= 0 && j < p->batch * out; j++) {
            int64_t xi = (j / out * in + j % out / p->out * p->in) * pixels + pixel;
            int64_t wi = j % out * p->in * taps + i % taps, yi = j * windows + i / taps;
            for (int64_t c = 0; c < p->in; c++, xi += pixels, wi += taps) {
                sums[X][xi] += g[yi] * conj(w[wi]);
                sums[WEIGHT][wi] += g[yi] * conj(x[xi]);
                sums[Y][yi] += x[xi] * w[wi];
            }
        }
    }
    for (int i = 0; i < 3; i++)
        tn_write_end(made[i]);
}

/* The tolerance is relative to the largest value. */
static void check_scaled(tn_tensor *actual, tn_tensor *expected, double tolerance) {
    tn_tensor *scale =
        tn_add(tn_max(tn_abs(expected), TN_ALL_AXES, false), tn_scalar(1e-9, TN_F64));
    assert_close(tn_divide(tn_astype(actual, TN_C128), scale), tn_divide(expected, scale),
                 tolerance);
}

static tn_tensor *channels_last(tn_tensor *t) {
    tn_tensor *moved = tn_contiguous(tn_moveaxis(t, TN_AXES(1), TN_AXES(-1)));
    return tn_moveaxis(moved, TN_AXES(-1), TN_AXES(1));
}

/* A layout of LAYOUTS stands for channels last. */
static tn_tensor *operand(tn_dtype dtype, const int64_t *shape, int rank, int seed, int layout) {
    tn_tensor *t = noise(dtype, (tn_ints){shape, rank}, (uint64_t)seed);
    return layout == LAYOUTS ? channels_last(t) : in_layout(t, layout);
}

static void check_problem(problem p, tn_dtype dtype, int layout, double tolerance) {
    tn_scope_begin();
    int rank = p.spatial + 2;
    int64_t x_shape[5] = {p.batch, p.groups * p.in}, weight_shape[5] = {p.groups * p.out, p.in};
    for (int i = 0; i < p.spatial; i++)
        x_shape[i + 2] = p.sizes[i], weight_shape[i + 2] = p.windows[i].taps;
    tn_tensor *x = operand(dtype, x_shape, rank, 1, layout),
              *weight = operand(dtype, weight_shape, rank, 2, layout);
    tn_tensor *bias = noise(dtype, TN_SHAPE(p.groups * p.out), 3), *grads[2], *expected[3];
    tn_tensor *y =
        tn_convolve("conv", variable(x), variable(weight), bias, p.spatial, p.windows, p.groups);
    assert_ok(tn_status_of(y));
    tn_tensor *seed = operand(dtype, y->shape, rank, 4, layout);
    assert_ok(tn_autograd_grad(TN_TENSORS(y), TN_TENSORS(x, weight), grads,
                               &(tn_backward_options){.seeds = TN_TENSORS(seed)}));
    tn_no_grad();
    plain_convolution(&p, (tn_tensor *[]){x, weight, seed}, expected);
    bias = tn_reshape(tn_astype(bias, TN_C128), (tn_ints){(int64_t[]){-1, 1, 1, 1}, rank - 1});
    check_scaled(y, tn_add(expected[Y], bias), tolerance);
    check_scaled(grads[X], expected[X], tolerance);
    check_scaled(grads[WEIGHT], expected[WEIGHT], tolerance);
    assert_ok(tn_scope_end());
}

TEST_CASE(convolves_by_hand) {
    tn_tensor *x = TENSOR(TN_F64, TN_SHAPE(1, 2, 3), 1, 2, 3, 4, 5, 6);
    tn_tensor *weight = TENSOR(TN_F64, TN_SHAPE(1, 1, 2, 2), 1, 0, 0, 10);
    tn_tensor *y = tn_conv2d(x, weight, VECTOR(0.5), NULL);
    assert_shape(y, 1, 1, 2);
    assert_values(y, 0, 51.5, 62.5);
    assert_values(tn_conv2d(x, weight, NULL, TN_CONV2D(.padding = {1, 0}, .stride = {2, 1})), 0, 20,
                  30, 4, 5);
}

static int64_t draw(uint64_t *seed, int64_t low, int64_t high) {
    *seed = *seed * 6364136223846793005U + 1442695040888963407U;
    return low + (int64_t)(*seed >> 33) % (high - low + 1);
}

TEST_CASE(takes_any_windows) {
    const tn_dtype dtypes[] = {TN_F32, TN_F64, TN_F32, TN_C128, TN_F64, TN_F16, TN_C64};
    const double tolerances[] = {1e-6, 1e-14, 1e-6, 1e-14, 1e-14, 1e-3, 1e-6};
    uint64_t seed = 1;
    for (int i = 0; i < 105; i++) {
        problem p = {.spatial = 1 + i % 3, .in = 1, .out = 1};
        p.batch = draw(&seed, 1, 2);
        p.groups = draw(&seed, 1, i % 4 ? 3 : 21);
        if (i % 4) {
            p.in = draw(&seed, 1, 4);
            p.out = draw(&seed, 1, 5);
        }
        for (int axis = 0; axis < p.spatial; axis++) {
            tn_window *w = &p.windows[axis];
            w->taps = draw(&seed, 1, 3);
            w->stride = draw(&seed, 1, 3);
            w->padding = draw(&seed, 0, 3) / p.spatial;
            w->dilation = draw(&seed, 1, 2);
            p.sizes[axis] = (w->taps - 1) * w->dilation + draw(&seed, 1, 12 / p.spatial);
        }
        check_problem(p, dtypes[i % 7], i % (LAYOUTS + 1), tolerances[i % 7]);
    }
}

TEST_CASE(shares_large_problems) {
    const tn_window same = {3, 1, 1, 1}, valid = {3, 1, 0, 1}, point = {1, 1, 0, 1};
    const problem problems[] = {
        {3, 1, 1, 20, 2, {37, 35}, {same, same}},       /* several boxes in an image */
        {1, 1, 2, 3, 1, {5000}, {{5, 2, 1, 1}}},        /* and in a row */
        {2, 150, 1, 1, 2, {11, 12}, {same, same}},      /* depthwise */
        {1, 19, 1, 1, 2, {7, 9}, {same, {3, 2, 1, 1}}}, /* and with a stride */
        {1, 40, 12, 5, 2, {6, 6}, {valid, point}},      /* cut by groups */
        {1, 1, 256, 200, 2, {3, 3}, {point, valid}},    /* cut by columns */
    };
    int threads = tn_get_num_threads();
    assert_ok(tn_set_num_threads(3));
    for (int i = 0; i < 6; i++)
        check_problem(problems[i], TN_F32, i % 2 ? LAYOUTS : PLAIN, 2e-6);
    assert_ok(tn_set_num_threads(threads));
}

TEST_CASE(takes_pairs_of_bf16) {
    const tn_window same = {3, 1, 1, 1}, halving = {3, 2, 1, 1}, point = {1, 1, 0, 1};
    for (int layout = PLAIN; layout <= LAYOUTS; layout += LAYOUTS) {
        check_problem((problem){2, 1, 18, 70, 2, {7, 9}, {same, halving}}, TN_BF16, layout, 0x1p-8);
        check_problem((problem){1, 3, 4, 6, 2, {5, 4}, {point, point}}, TN_BF16, layout, 0x1p-8);
    }
}

TEST_CASE(filters_few_channels) {
    const tn_window wide = {5, 1, 2, 1}, spaced = {3, 1, 0, 2};
    for (int64_t groups = 1; groups <= 7; groups += 2)
        check_problem((problem){2, groups, 1, 1, 2, {9, 43}, {spaced, wide}},
                      groups == 3 ? TN_F64 : TN_F32, groups % LAYOUTS, 2e-6);
}

TEST_CASE(keeps_accuracy_with_winograd) {
    const tn_window same = {3, 1, 1, 1}, valid = {3, 1, 0, 1};
    check_problem((problem){3, 1, 17, 19, 2, {15, 18}, {same, same}}, TN_F32, PLAIN, 4e-6);
    check_problem((problem){2, 1, 16, 32, 2, {18, 22}, {valid, valid}}, TN_F32, LAYOUTS, 4e-6);
    check_problem((problem){1, 1, 12, 130, 2, {20, 20}, {same, same}}, TN_F32, LAYOUTS, 4e-6);
}

TEST_CASE(keeps_an_infinity_in_its_windows) {
    tn_tensor *x = tn_ones(TN_SHAPE(4, 16, 16, 16), TN_F32);
    ((float *)tn_write_begin(x))[5 * 16 + 5] = INFINITY;
    tn_write_end(x);
    tn_tensor *y =
        tn_conv2d(x, tn_ones(TN_SHAPE(16, 16, 3, 3), TN_F32), NULL, TN_CONV2D(.padding = {1, 1}));
    tn_tensor *row = tn_select(tn_select(tn_select(y, 0, 0), 0, 7), 0, 4);
    assert_values(tn_narrow(row, 0, 3, 5), 0, 144, INFINITY, INFINITY, INFINITY, 144);
}

/* The gradient of |dy/dx + dy/dweight|^2, along a direction, against a central difference. */
static tn_tensor *gradient_norm(tn_tensor *x, tn_tensor *weight) {
    tn_tensor *y =
        tn_conv2d(x, weight, NULL, TN_CONV2D(.stride = {2, 1}, .padding = {1, 1}, .groups = 2));
    tn_tensor *loss = tn_sum(tn_multiply(y, y), TN_ALL_AXES, false), *g[2];
    assert_ok(tn_autograd_grad(TN_TENSORS(loss), TN_TENSORS(x, weight), g,
                               TN_BACKWARD(.create_graph = true)));
    return tn_add(tn_sum(tn_multiply(g[0], g[0]), TN_ALL_AXES, false),
                  tn_sum(tn_multiply(g[1], g[1]), TN_ALL_AXES, false));
}

TEST_CASE(has_second_derivatives) {
    tn_tensor *at[] = {noise(TN_F64, TN_SHAPE(2, 4, 5, 4), 1),
                       noise(TN_F64, TN_SHAPE(6, 2, 3, 2), 2)},
              *grads[2];
    tn_tensor *norm = gradient_norm(variable(at[0]), variable(at[1]));
    assert_ok(tn_autograd_grad(TN_TENSORS(norm), TN_TENSORS(at[0], at[1]), grads, NULL));
    for (int i = 0; i < 2; i++) {
        tn_tensor *step = tn_multiply(noise(TN_F64, tn_shape(at[i]), 3), VECTOR(1e-6));
        tn_tensor *up[] = {at[0], at[1]}, *down[] = {at[0], at[1]};
        up[i] = tn_add(at[i], step), down[i] = tn_subtract(at[i], step);
        double change =
            tn_item(gradient_norm(up[0], up[1])) - tn_item(gradient_norm(down[0], down[1]));
        double predicted = tn_item(tn_sum(tn_multiply(grads[i], step), TN_ALL_AXES, false));
        assert_true(fabs(change / 2 / predicted - 1) < 1e-6);
    }
}

static tn_tensor *strided_convolution(tn_tensor *const *inputs, void *context) {
    (void)context;
    int64_t groups = tn_size(inputs[0], 1) / tn_size(inputs[1], 1);
    return tn_conv2d(inputs[0], inputs[1], inputs[2],
                     TN_CONV2D(.stride = {1, 2}, .groups = groups));
}

TEST_CASE(maps_over_a_batch) {
    for (int64_t in = 2; in <= 4; in += 2) {
        const tn_ints shapes[] = {TN_SHAPE(3, 2, 4, 4, 5), TN_SHAPE(3, 6, in, 2, 3), TN_SHAPE(3, 6),
                                  TN_SHAPE(3, 2, 6, 3, 2)};
        check_vmap(strided_convolution, shapes, 4);
    }
}

TEST_CASE(takes_empty_tensors) {
    tn_tensor *weight = variable(noise(TN_F64, TN_SHAPE(2, 1, 1, 1), 1));
    tn_tensor *y = tn_conv2d(tn_empty(TN_SHAPE(0, 1, 3, 3), TN_F64), weight, NULL, NULL);
    assert_shape(y, 0, 2, 3, 3);
    assert_ok(tn_backward(tn_sum(y, TN_ALL_AXES, false)));
    assert_values(tn_grad(weight), 0, 0, 0);
    y = tn_conv2d(tn_empty(TN_SHAPE(0, 1, 2), TN_F64), tn_empty(TN_SHAPE(2, 0, 1, 1), TN_F64),
                  VECTOR(1, 2), NULL);
    assert_values(y, 0, 1, 1, 2, 2);
}

TEST_CASE(refuses_what_does_not_fit) {
    tn_tensor *x = noise(TN_F32, TN_SHAPE(1, 4, 5, 5), 1),
              *w = noise(TN_F32, TN_SHAPE(6, 4, 3, 3), 2);
    assert_fails(tn_conv2d(x, w, NULL, TN_CONV2D(.groups = 2)), TN_ERROR_SHAPE_MISMATCH,
                 "2 channels in a group != 4");
    assert_fails(tn_conv2d(x, w, NULL, TN_CONV2D(.groups = 0)), TN_ERROR_BAD_ARGUMENT, "0 groups");
    assert_fails(tn_conv2d(x, w, NULL, TN_CONV2D(.stride = {2, 0})), TN_ERROR_BAD_ARGUMENT,
                 "stride");
    assert_fails(tn_conv2d(x, w, NULL, TN_CONV2D(.dilation = {1, 3})), TN_ERROR_BAD_ARGUMENT,
                 "a window of 7");
    assert_fails(tn_conv2d(x, w, NULL, TN_CONV2D(.padding = {INT64_MAX, 0})), TN_ERROR_OVERFLOW,
                 "padding");
    assert_fails(tn_conv2d(x, w, x, NULL), TN_ERROR_SHAPE_MISMATCH, "bias of shape [6]");
    assert_fails(tn_conv2d(tn_flatten(x, 0, 2), w, NULL, NULL), TN_ERROR_WRONG_RANK, "[20, 5]");
    assert_fails(tn_conv2d(tn_astype(x, TN_F64), w, NULL, NULL), TN_ERROR_DTYPE_MISMATCH, "astype");
    assert_fails(tn_conv2d(tn_astype(x, TN_U8), w, NULL, NULL), TN_ERROR_UNSUPPORTED_DTYPE, "u8");
}

static void differentiate_a_convolution(void) {
    tn_tensor *x = tn_ones(TN_SHAPE(4, 16, 16, 16), TN_BF16),
              *w = tn_ones(TN_SHAPE(16, 16, 3, 3), TN_BF16);
    tn_set_requires_grad(x, true);
    tn_set_requires_grad(w, true);
    tn_tensor *y = tn_conv2d(x, w, tn_ones(TN_SHAPE(16), TN_BF16), TN_CONV2D(.padding = {1, 1}));
    tn_backward(tn_sum(tn_max_pool2d(y, TN_INTS(2), NULL), TN_ALL_AXES, false));
}

TEST_CASE(survives_failed_allocations) {
    FAIL_EACH_ALLOCATION()
        differentiate_a_convolution();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED_TEST(convolves_by_hand),
        SCOPED_TEST(takes_any_windows),
        SCOPED_TEST(shares_large_problems),
        SCOPED_TEST(takes_pairs_of_bf16),
        SCOPED_TEST(filters_few_channels),
        SCOPED_TEST(keeps_accuracy_with_winograd),
        SCOPED_TEST(keeps_an_infinity_in_its_windows),
        SCOPED_TEST(has_second_derivatives),
        SCOPED_TEST(maps_over_a_batch),
        SCOPED_TEST(takes_empty_tensors),
        SCOPED_TEST(refuses_what_does_not_fit),
        SCOPED_TEST(survives_failed_allocations),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
