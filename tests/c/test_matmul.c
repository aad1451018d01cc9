/* Matrix products against a plain loop, at sizes on both sides of each kernel's edges. */
#include "layouts.h"

static tn_tensor *plain_product(tn_tensor *a, tn_tensor *b) {
    int64_t m = tn_size(a, 0), k = tn_size(a, 1), n = tn_size(b, 1);
    const double complex *x = values_of(a), *y = values_of(b);
    tn_tensor *c = tn_zeros(TN_SHAPE(m, n), TN_C128);
    double complex *z = tn_write_begin(c);
    for (int64_t i = 0; i < m; i++)
        for (int64_t l = 0; l < k; l++)
            for (int64_t j = 0; j < n; j++)
                z[i * n + j] += x[i * k + l] * y[l * n + j];
    tn_write_end(c);
    return c;
}

static void check_product(tn_dtype dtype, int64_t m, int64_t n, int64_t k, int layouts) {
    tn_scope_begin();
    tn_tensor *a = noise(dtype, TN_SHAPE(m, k), 1), *b = noise(dtype, TN_SHAPE(k, n), 2);
    tn_tensor *bias = noise(dtype, TN_SHAPE(n), 3), *expected = plain_product(a, b);
    double tolerance = dtype == TN_F32 || dtype == TN_C64 ? 3e-5 : 1e-12;
    for (int i = 0; i < layouts * layouts; i++) {
        tn_tensor *x = in_layout(a, i / layouts), *y = in_layout(b, i % layouts);
        tn_tensor *c =
            i % 3 ? tn_subtract(tn_linear(x, tn_matrix_transpose(y), bias), bias) : tn_matmul(x, y);
        assert_close(c, expected, tolerance);
    }
    assert_ok(tn_scope_end());
}

TEST_CASE(multiplies_by_hand) {
    tn_tensor *a = TENSOR(TN_F64, TN_SHAPE(2, 3), 1, 2, 3, 4, 5, 6);
    assert_values(tn_matmul(a, tn_matrix_transpose(a)), 0, 14, 32, 32, 77);
    assert_values(tn_matmul(a, VECTOR(1, 0, -1)), 0, -2, -2);
    assert_shape(tn_matmul(VECTOR(1, 1), a), 3);
    assert_true(tn_is_scalar(tn_matmul(VECTOR(1, 2), VECTOR(3, 4))));
    assert_values(tn_linear(VECTOR(1, 1, 1), a, VECTOR(10, 20)), 0, 16, 35);
    assert_values(tn_linear(a, a, VECTOR(1)), 0, 15, 33, 33, 78);
    assert_values(tn_outer(VECTOR(1, 2), VECTOR(3, 4, 5)), 0, 3, 4, 5, 6, 8, 10);
    assert_values(tn_vecdot(a, VECTOR(1, 2), 0), 0, 9, 12, 15);
    assert_values(tn_tensordot(a, tn_matrix_transpose(a), TN_AXES(0, 1), TN_AXES(-1, 0)), 0, 91);
}

TEST_CASE(covers_every_tile) {
    for (int64_t m = 1; m <= 14; m++)
        for (int64_t n = 1; n <= 84; n += 6 + m % 3)
            check_product(m % 2 ? TN_F32 : TN_F64, m, n, 1 + (m + n) % 19, 2);
}

TEST_CASE(takes_any_layout) {
    const tn_dtype dtypes[] = {TN_F32, TN_F64, TN_C64, TN_C128};
    const int64_t sizes[][3] = {{1, 1, 70}, {19, 1, 33}, {1, 21, 40}, {9, 35, 1}, {13, 18, 17}};
    for (int d = 0; d < 4; d++)
        for (int i = 0; i < 5; i++)
            check_product(dtypes[d], sizes[i][0], sizes[i][1], sizes[i][2], LAYOUTS);
}

TEST_CASE(cuts_large_products) {
    const int64_t sizes[][3] = {{101, 70, 60}, {250, 450, 620}, {20, 17, 1500},
                                {3, 700, 90},  {1, 1290, 523},  {5, 6, 9000}};
    int threads = tn_get_num_threads();
    for (int i = 0; i < 6; i++) {
        assert_ok(tn_set_num_threads(1 + i));
        check_product(TN_F32, sizes[i][0], sizes[i][1], sizes[i][2], 2);
    }
    check_product(TN_C128, 30, 40, 300, 2);
    check_product(TN_F32, 47, 1100, 200, 2); /* a transposed b changes places with a */
    assert_ok(tn_set_num_threads(threads));
    /* The columns of a are whole pages apart, so it is packed. */
    tn_tensor *a = tn_matrix_transpose(tn_narrow(noise(TN_F64, TN_SHAPE(140, 512), 1), 1, 0, 125));
    tn_tensor *b = noise(TN_F64, TN_SHAPE(140, 70), 2);
    assert_close(tn_matmul(a, b), plain_product(a, b), 1e-12);
}

/* The same as a sum of pointwise products. */
static tn_tensor *broadcast_product(tn_tensor *a, tn_tensor *b) {
    return tn_sum(tn_multiply(tn_unsqueeze(a, -1), tn_unsqueeze(b, -3)), TN_AXES(-2), false);
}

TEST_CASE(broadcasts_batches_and_their_gradients) {
    const tn_ints shapes[][2] = {
        {TN_SHAPE(4, 5), TN_SHAPE(5, 3)},          {TN_SHAPE(2, 3, 4, 5), TN_SHAPE(5, 6)},
        {TN_SHAPE(4, 5), TN_SHAPE(2, 3, 5, 1)},    {TN_SHAPE(2, 1, 4, 5), TN_SHAPE(3, 5, 6)},
        {TN_SHAPE(3, 1, 1, 5), TN_SHAPE(2, 5, 1)}, {TN_SHAPE(1, 1, 2, 5), TN_SHAPE(3, 5, 2)},
        {TN_SHAPE(7, 9, 1), TN_SHAPE(7, 1, 20)},   {TN_SHAPE(0, 2, 3), TN_SHAPE(1, 3, 2)}};
    for (int i = 0; i < 8 * LAYOUTS; i++) {
        tn_tensor *a = variable(in_layout(noise(TN_C128, shapes[i / LAYOUTS][0], 1), i % LAYOUTS));
        tn_tensor *b =
            variable(in_layout(noise(TN_C128, shapes[i / LAYOUTS][1], 2), i / 2 % LAYOUTS));
        tn_tensor *c = tn_matmul(a, b), *expected = broadcast_product(a, b), *got[2], *want[2];
        assert_close(c, expected, 1e-12);
        tn_backward_options seeded = {.seeds = TN_TENSORS(noise(TN_C128, tn_shape(c), 3))};
        assert_ok(tn_autograd_grad(TN_TENSORS(c), TN_TENSORS(a, b), got, &seeded));
        assert_ok(tn_autograd_grad(TN_TENSORS(expected), TN_TENSORS(a, b), want, &seeded));
        assert_close(got[0], want[0], 1e-12);
        assert_close(got[1], want[1], 1e-12);
    }
}

/* `batch_last` makes the batch the fastest axis in memory. */
static void check_batch(tn_dtype dtype, const int64_t sizes[4], int layout, bool batch_last) {
    tn_scope_begin();
    tn_tensor *a = noise(dtype, TN_SHAPE(sizes[0], sizes[1], sizes[3]), 1);
    tn_tensor *b = noise(dtype, TN_SHAPE(sizes[0], sizes[3], sizes[2]), 2);
    tn_tensor *expected = broadcast_product(tn_astype(a, TN_C128), tn_astype(b, TN_C128));
    assert_close(tn_matmul(in_layout(a, batch_last ? REVERSED_AXES : layout), in_layout(b, layout)),
                 expected,
                 dtype == TN_F16    ? 1e-3
                 : dtype == TN_C128 ? 1e-12
                                    : 3e-5);
    assert_ok(tn_scope_end());
}

TEST_CASE(takes_batches_of_tiny_products) {
    const tn_dtype dtypes[] = {TN_F32, TN_C64, TN_C128, TN_F16};
    const int64_t sizes[][4] = {
        {301, 3, 3, 3}, {37, 1, 1, 5}, {19, 8, 1, 8}, {21, 2, 3, 70}, {9, 1, 1, 1100}};
    for (int i = 0; i < 5 * 4 * LAYOUTS; i++)
        check_batch(dtypes[i / LAYOUTS % 4], sizes[i / LAYOUTS / 4], i % LAYOUTS, i % 3 == 0);
}

TEST_CASE(takes_thin_products) {
    const tn_dtype dtypes[] = {TN_F32, TN_C64, TN_C128};
    const int64_t sizes[][3] = {{1, 1, 4200}, {3, 2, 1500}, {1, 3, 700}, {21, 3, 90},
                                {2, 23, 90},  {300, 1, 3},  {1, 70, 19}};
    for (int i = 0; i < 7 * 3; i++)
        check_product(dtypes[i % 3], sizes[i / 3][0], sizes[i / 3][1], sizes[i / 3][2], LAYOUTS);
}

TEST_CASE(keeps_long_dots_accurate_across_a_batch) {
    tn_tensor *tenths = tn_full(TN_SHAPE(50003, 40), 0.1, TN_F32);
    assert_close(tn_vecdot(tenths, tn_ones_like(tenths), 0), tn_full(TN_SHAPE(40), 5000.3, TN_F64),
                 1e-6);
}

TEST_CASE(streams_narrow_integers) {
    tn_tensor *a = tn_astype(tn_multiply(noise(TN_F64, TN_SHAPE(2, 333), 1), VECTOR(127)), TN_I8);
    tn_tensor *b = tn_astype(tn_multiply(noise(TN_F64, TN_SHAPE(333, 201), 2), VECTOR(127)), TN_I8);
    for (int layout = PLAIN; layout <= TRANSPOSED; layout++)
        assert_close(tn_matmul(a, in_layout(b, layout)), tn_astype(broadcast_product(a, b), TN_I8),
                     0);
}

TEST_CASE(gives_gradients_in_their_inputs_order) {
    for (int layout = PLAIN; layout <= TRANSPOSED; layout++) {
        tn_tensor *weight = variable(in_layout(noise(TN_F32, TN_SHAPE(6, 5), 1), layout)), *grad;
        tn_tensor *y = tn_linear(noise(TN_F32, TN_SHAPE(2, 4, 5), 2), weight, NULL);
        assert_ok(tn_autograd_grad(TN_TENSORS(tn_sum(y, TN_ALL_AXES, false)), TN_TENSORS(weight),
                                   &grad, NULL));
        assert_true(tn_is_contiguous(grad, layout == PLAIN ? TN_ROW_MAJOR : TN_COLUMN_MAJOR));
    }
}

static tn_tensor *linear_layer(tn_tensor *const *inputs, void *context) {
    (void)context;
    return tn_linear(inputs[0], inputs[1], inputs[2]);
}

TEST_CASE(maps_over_a_batch) {
    check_vmap(linear_layer,
               (tn_ints[]){TN_SHAPE(3, 5), TN_SHAPE(3, 4, 5), TN_SHAPE(3, 4), TN_SHAPE(3, 4)}, 4);
    check_vmap(
        linear_layer,
        (tn_ints[]){TN_SHAPE(3, 2, 6, 5), TN_SHAPE(3, 4, 5), TN_SHAPE(3, 4), TN_SHAPE(3, 2, 6, 4)},
        4);
}

TEST_CASE(wraps_integers_and_widens_halves) {
    for (tn_dtype dtype = TN_I8; dtype <= TN_U64; dtype++) {
        tn_tensor *a =
            tn_astype(tn_multiply(noise(TN_F64, TN_SHAPE(7, 37), 1), VECTOR(9e18)), TN_I64);
        a = tn_astype(
            tn_add(a, tn_astype(tn_multiply(noise(TN_F64, TN_SHAPE(37), 2), VECTOR(999)), TN_I64)),
            dtype);
        for (int layout = PLAIN; layout <= TRANSPOSED; layout++) {
            tn_tensor *b = in_layout(tn_matrix_transpose(a), layout);
            tn_tensor *equal =
                tn_equal(tn_matmul(a, tn_copy_in_order(b, layout ? TN_COLUMN_MAJOR : TN_ROW_MAJOR)),
                         tn_astype(broadcast_product(a, b), dtype));
            assert_values(tn_all(equal, TN_ALL_AXES, false), 0, 1);
        }
    }
    for (tn_dtype dtype = TN_F16; dtype <= TN_BF16; dtype++) {
        tn_tensor *ones = tn_ones(TN_SHAPE(2, 4096), dtype);
        assert_values(tn_linear(ones, ones, NULL), 0, 4096, 4096, 4096, 4096);
        assert_values(tn_vecdot(ones, ones, -1), 0, 4096, 4096);
    }
}

TEST_CASE(takes_large_halves) {
    const int64_t sizes[][3] = {
        {3, 259, 1600}, {300, 1, 257}, {20, 70, 66}, {18, 19, 33}, {37, 531, 9}};
    for (int i = 0; i < 5 * 4; i++) {
        const int64_t *size = sizes[i / 4];
        tn_dtype dtype = i % 4 == 3 ? TN_F16 : TN_BF16;
        tn_tensor *a = noise(dtype, TN_SHAPE(1, size[0], size[2]), 1),
                  *bias = noise(dtype, TN_SHAPE(size[1]), 3);
        tn_tensor *b = noise(dtype, TN_SHAPE(size[1], size[2]), 2);
        if (size[1] > 1)
            a = tn_concat(TN_TENSORS(a, tn_negative(a)), 0);
        tn_tensor *expected =
            tn_linear(tn_astype(a, TN_F64), tn_astype(b, TN_F64), tn_astype(bias, TN_F64));
        assert_close(tn_linear(in_layout(a, i % 2), in_layout(b, i / 2 % 2), bias), expected,
                     0x1p-8);
    }
}

TEST_CASE(mixes_real_and_complex) {
    tn_tensor *a = noise(TN_F64, TN_SHAPE(3, 4), 1), *b = noise(TN_C128, TN_SHAPE(4, 2), 2);
    assert_close(tn_matmul(a, b), plain_product(a, b), 1e-14);
    tn_tensor *i = tn_reshape(tn_scalar(tn_complex_number(0, 1), TN_C64), TN_SHAPE(1));
    assert_values(tn_real(tn_vecdot(i, i, -1)), 0, 1);
}

TEST_CASE(sums_nothing_to_zero) {
    tn_tensor *empty = tn_empty(TN_SHAPE(2, 0), TN_F64);
    assert_values(tn_linear(empty, empty, NULL), 0, 0, 0, 0, 0);
    assert_values(tn_linear(empty, empty, VECTOR(1, 2)), 0, 1, 2, 1, 2);
    assert_shape(tn_matmul(tn_matrix_transpose(empty), empty), 0, 0);
    assert_true(tn_is_meta(tn_linear(tn_to(empty, TN_META), tn_to(empty, TN_META), NULL)));
}

TEST_CASE(refuses_what_does_not_fit) {
    tn_tensor *a = noise(TN_F32, TN_SHAPE(2, 3), 1), *flags = tn_astype(a, TN_BOOL);
    assert_fails(tn_matmul(a, a), TN_ERROR_SHAPE_MISMATCH,
                 "matmul: shapes [2, 3] and [2, 3] do not fit: 3 != 2");
    assert_fails(tn_matmul(a, tn_scalar(1, TN_F32)), TN_ERROR_WRONG_RANK, "multiply");
    assert_fails(tn_matmul(a, VECTOR(1, 2, 3)), TN_ERROR_DTYPE_MISMATCH, "astype");
    assert_fails(tn_linear(flags, flags, NULL), TN_ERROR_UNSUPPORTED_DTYPE, "bool");
    assert_fails(tn_matmul(a, NULL), TN_ERROR_NULL_ARGUMENT, "matmul");
    assert_fails(
        tn_matmul(tn_empty(TN_SHAPE(2, 1, 1), TN_F32), tn_empty(TN_SHAPE(3, 1, 1), TN_F32)),
        TN_ERROR_BROADCAST, "[3, 1, 1]");
    assert_fails(tn_linear(a, a, a), TN_ERROR_SHAPE_MISMATCH, "bias of shape [2]");
    assert_fails(tn_tensordot(a, a, TN_AXES(0), TN_AXES(1)), TN_ERROR_SHAPE_MISMATCH, "axis 1");
    assert_fails(tn_tensordot(a, a, TN_AXES(0), TN_NO_AXES), TN_ERROR_BAD_ARGUMENT, "pairs");
    assert_fails(tn_vecdot(a, tn_narrow(a, 1, 0, 1), -1), TN_ERROR_SHAPE_MISMATCH, "axis -1");
    assert_fails(tn_outer(a, a), TN_ERROR_WRONG_RANK, "1-d");
}

static void differentiate_a_product(void) {
    tn_tensor *x = tn_ones(TN_SHAPE(2, 3, 300), TN_F16), *w = tn_ones(TN_SHAPE(5, 300), TN_F16);
    tn_set_requires_grad(w, true);
    tn_backward(tn_sum(tn_linear(x, w, tn_ones(TN_SHAPE(5), TN_F16)), TN_ALL_AXES, false));
    tn_tensordot(x, w, TN_AXES(2), TN_AXES(1));
    tn_vecdot(x, x, 0);
}

TEST_CASE(survives_failed_allocations) {
    FAIL_EACH_ALLOCATION()
        differentiate_a_product();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED_TEST(multiplies_by_hand),
        SCOPED_TEST(covers_every_tile),
        SCOPED_TEST(takes_any_layout),
        SCOPED_TEST(cuts_large_products),
        SCOPED_TEST(broadcasts_batches_and_their_gradients),
        SCOPED_TEST(takes_batches_of_tiny_products),
        SCOPED_TEST(takes_thin_products),
        SCOPED_TEST(keeps_long_dots_accurate_across_a_batch),
        SCOPED_TEST(streams_narrow_integers),
        SCOPED_TEST(gives_gradients_in_their_inputs_order),
        SCOPED_TEST(maps_over_a_batch),
        SCOPED_TEST(wraps_integers_and_widens_halves),
        SCOPED_TEST(takes_large_halves),
        SCOPED_TEST(mixes_real_and_complex),
        SCOPED_TEST(sums_nothing_to_zero),
        SCOPED_TEST(refuses_what_does_not_fit),
        SCOPED_TEST(survives_failed_allocations),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
