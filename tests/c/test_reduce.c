/* Reductions, statistics and scans, against plain loops. */
#include "support.h"

typedef enum { SUM, MAX, MIN, VAR, ARGMAX, ARGMIN } statistic;

/* Whole numbers from -50 to 50, or 0 to 100: their sums are exact, and they tie often. */
static tn_tensor *integers(tn_dtype dtype, tn_ints shape) {
    tn_tensor *x = tn_round(tn_multiply(noise(TN_F64, shape, 1), tn_scalar(50, TN_F64)));
    if (tn_isdtype(dtype, TN_KIND_UNSIGNED))
        x = tn_add(x, tn_scalar(50, TN_F64));
    return tn_astype(x, dtype);
}

static double reference(statistic what, const double *x, int64_t count) {
    double sum = 0, squares = 0;
    int64_t high = 0, low = 0;
    for (int64_t i = 0; i < count; i++) {
        sum += x[i];
        high = x[i] > x[high] ? i : high;
        low = x[i] < x[low] ? i : low;
    }
    for (int64_t i = 0; what == VAR && i < count; i++)
        squares += (x[i] - sum / (double)count) * (x[i] - sum / (double)count);
    return (double[]){
        sum, x[high], x[low], squares / (double)count, (double)high, (double)low}[what];
}

/* Checks every statistic over the axes in `mask`. */
static void check_axes(tn_tensor *x, unsigned mask) {
    tn_scope_begin();
    int64_t list[8], order[8], count = 1;
    int reduced = 0, kept = 0;
    for (int i = 0; i < tn_rank(x); i++)
        if (mask >> i & 1) {
            list[reduced++] = i;
            count *= tn_size(x, i);
        } else {
            order[kept++] = i;
        }
    for (int i = 0; i < reduced; i++)
        order[kept + i] = list[i];
    tn_ints axes = {list, reduced};
    tn_tensor *rows =
        tn_contiguous(tn_astype(tn_permute_dims(x, (tn_ints){order, tn_rank(x)}), TN_F64));
    bool keep = mask & 2, rounds = tn_dtype_of(x) == TN_F16;
    tn_tensor *results[] = {tn_sum(x, axes, keep),
                            tn_max(x, axes, keep),
                            tn_min(x, axes, keep),
                            tn_var(x, axes, 0, keep),
                            reduced == 1 ? tn_argmax(x, axes, keep) : NULL,
                            reduced == 1 ? tn_argmin(x, axes, keep) : NULL};
    for (statistic what = SUM; what <= ARGMIN && results[what]; what++) {
        tn_tensor *expected = tn_empty(tn_shape(results[what]), TN_F64);
        assert_int_equal(tn_count(expected) * count, tn_count(x));
        double *values = tn_write_begin(expected);
        for (int64_t i = 0; i < tn_count(expected); i++)
            values[i] = reference(what, (const double *)tn_data(rows) + i * count, count);
        tn_write_end(expected);
        double tolerance = rounds && (what == SUM || what == VAR) ? 1e-3 : what == VAR ? 3e-6 : 0;
        assert_close(tn_astype(results[what], TN_F64), expected, tolerance);
    }
    assert_ok(tn_scope_end());
}

static void check_all_axes(tn_tensor *x) {
    for (unsigned mask = 0; mask < 1U << tn_rank(x); mask++)
        check_axes(x, mask);
}

TEST_CASE(awkward_shapes) {
    const int64_t shapes[][3] = {{1, 1, 1},    {2, 3, 5},    {37, 1, 70}, {3, 4500, 3},
                                 {300, 2, 67}, {2, 2, 4200}, {700, 3, 2}, {2, 130, 16}};
    for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++)
        check_all_axes(integers(TN_F32, (tn_ints){shapes[i], 3}));
    check_all_axes(tn_scalar(3, TN_F32));
}

TEST_CASE(every_dtype) {
    for (tn_dtype dtype = TN_BOOL; dtype <= TN_F64; dtype++)
        if (dtype != TN_BF16) {
            check_all_axes(integers(dtype, TN_SHAPE(9, 83)));
            check_axes(integers(dtype, TN_SHAPE(2300, 3)), 1);
        }
}

TEST_CASE(odd_layouts) {
    tn_tensor *x = integers(TN_F32, TN_SHAPE(3, 140, 4, 9));
    check_all_axes(tn_permute_dims(tn_flip(x, TN_AXES(1, 3)), TN_AXES(2, 0, 3, 1)));
    check_all_axes(tn_slice(tn_slice(x, 3, 1, 8, 2), 1, 0, 131, 1));
    check_all_axes(tn_broadcast_to(integers(TN_I64, TN_SHAPE(5, 1, 7, 1)), TN_SHAPE(5, 3, 7, 4)));
    check_all_axes(tn_sliding_window_view(integers(TN_F64, TN_SHAPE(200)), 0, 20, 1));
    check_all_axes(tn_slice(integers(TN_F32, TN_SHAPE(20, 1400)), 1, 0, TN_NONE, 2));
}

TEST_CASE(sums_keep_their_accuracy) {
    tn_tensor *tenths = tn_copy(tn_broadcast_to(tn_scalar(0.1, TN_F32), TN_SHAPE(500000, 2)));
    assert_values(tn_mean(tenths, TN_ALL_AXES, false), 3e-7, 0.1);
    assert_values(tn_sum(tenths, TN_AXES(0), false), 1e-6, 50000, 50000);
    assert_values(tn_select(tn_cumulative_sum(tenths, 0, false), 0, -1), 1e-7, 50000, 50000);
    assert_values(tn_mean(tn_ones(TN_SHAPE(70000), TN_F16), TN_ALL_AXES, false), 0, 1);
    assert_values(tn_sum(tn_ones(TN_SHAPE(1024), TN_BF16), TN_ALL_AXES, false), 0, 1024);
    assert_values(tn_var(TENSOR(TN_F32, TN_SHAPE(3), 1e7, 1e7 + 1, 1e7 + 2), TN_ALL_AXES, 1, false),
                  0, 1);
    assert_values(tn_std(TENSOR(TN_F16, TN_SHAPE(2), -1000, 1000), TN_ALL_AXES, 0, false), 0, 1000);
}

TEST_CASE(sums_do_not_depend_on_the_thread_count) {
    int threads = tn_get_num_threads();
    tn_tensor *x = noise(TN_F32, TN_SHAPE(100, 1500), 2), *sums[2][3];
    for (int i = 0; i < 2; i++) {
        assert_ok(tn_set_num_threads(i ? 3 : 1));
        for (int axis = 0; axis < 3; axis++)
            sums[i][axis] = tn_sum(x, axis < 2 ? TN_AXES(axis) : TN_ALL_AXES, false);
    }
    assert_ok(tn_set_num_threads(threads));
    for (int axis = 0; axis < 3; axis++)
        assert_close(sums[0][axis], sums[1][axis], 0);
}

TEST_CASE(broadcasts_are_not_walked) {
    tn_tensor *x = tn_broadcast_to(TENSOR(TN_I8, TN_SHAPE(2), 1, 2), TN_SHAPE(1LL << 40, 2));
    assert_values(tn_sum(x, TN_AXES(0), false), 0, 0x1p40, 0x1p41);
    assert_values(tn_var(x, TN_ALL_AXES, 0, false), 0, 0.25);
    assert_values(tn_prod(tn_narrow(x, 0, 0, 10), TN_AXES(0), false), 0, 1, 1024);
}

TEST_CASE(complex_values) {
    tn_tensor *z =
        tn_complex_from_pairs(TENSOR(TN_F32, TN_SHAPE(2, 2, 2), 1, 2, 3, 4, 0, 1, 2, -1));
    assert_values(tn_view_as_real(tn_sum(z, TN_AXES(1), false)), 0, 4, 6, 2, 0);
    assert_values(tn_view_as_real(tn_mean(tn_conj(z), TN_AXES(0), false)), 0, 0.5, -1.5, 2.5, -1.5);
    assert_values(tn_view_as_real(tn_prod(z, TN_AXES(0), false)), 0, -2, 1, 10, 5);
    assert_values(tn_view_as_real(tn_prod(tn_conj(z), TN_AXES(1), false)), 0, -5, -10, 1, -2);
    assert_values(tn_var(z, TN_AXES(1), 0, false), 0, 2, 2);
    assert_values(tn_view_as_real(tn_cumulative_prod(tn_conj(z), 1, false)), 0, 1, -2, -5, -10, 0,
                  -1, 1, -2);
    assert_values(tn_all(z, TN_ALL_AXES, false), 0, 1);
}

TEST_CASE(nan_spreads_and_wins) {
    for (int64_t place = 0; place < 5000; place += 1249) {
        tn_tensor *x = noise(TN_F32, TN_SHAPE(2, 5000), 3);
        assert_ok(tn_index_fill_(x, TN_AT(1, TN_SLICE(place, TN_NONE, 77)), NAN));
        tn_tensor *layouts[] = {x, tn_copy_in_order(x, TN_COLUMN_MAJOR)};
        for (int i = 0; i < 2; i++) {
            assert_values(tn_isnan(tn_max(layouts[i], TN_AXES(1), false)), 0, 0, 1);
            assert_values(tn_isnan(tn_min(layouts[i], TN_AXES(1), false)), 0, 0, 1);
            assert_true(value_of(tn_argmax(layouts[i], TN_AXES(1), false), 1) == (double)place);
            assert_values(tn_argmin(layouts[i], TN_ALL_AXES, true), 0, 5000 + (double)place);
        }
    }
}

TEST_CASE(truth_and_counts) {
    tn_tensor *x = TENSOR(TN_F32, TN_SHAPE(3, 2), 0, -0.0, 0.5, 0, NAN, 256);
    assert_values(tn_any(x, TN_AXES(1), false), 0, 0, 1, 1);
    assert_values(tn_all(x, TN_AXES(1), false), 0, 0, 0, 1);
    assert_values(tn_count_nonzero(x, TN_AXES(0), false), 0, 2, 1);
    assert_int_equal(tn_dtype_of(tn_sum(tn_astype(x, TN_U8), TN_ALL_AXES, false)), TN_U64);
    assert_true(tn_allclose(x, x, 0, 0, true));
    assert_false(tn_array_equal(x, x));
    assert_true(tn_allclose(VECTOR(1, 2), VECTOR(1, 2.00001), 1e-5, 0, false));
    assert_false(tn_allclose(VECTOR(1, 1), VECTOR(1), 1e-5, 1e-8, false));
}

TEST_CASE(empty_and_meta) {
    tn_tensor *x = tn_empty(TN_SHAPE(0, 2), TN_F32);
    assert_values(tn_sum(x, TN_AXES(0), false), 0, 0, 0);
    assert_values(tn_prod(x, TN_AXES(0), false), 0, 1, 1);
    assert_values(tn_mean(x, TN_ALL_AXES, false), 0, NAN);
    assert_values(tn_var(VECTOR(1), TN_ALL_AXES, 1, false), 0, NAN);
    assert_values(tn_any(x, TN_ALL_AXES, false), 0, 0);
    assert_values(tn_all(x, TN_ALL_AXES, false), 0, 1);
    assert_values(tn_logsumexp(x, TN_ALL_AXES, false), 0, -INFINITY);
    assert_values(tn_cumulative_prod(x, 0, true), 0, 1, 1);
    assert_shape(tn_max(x, TN_AXES(1), true), 0, 1);
    tn_tensor *meta = tn_empty_on(TN_META, TN_SHAPE(2, 3, 4), TN_F32, TN_ROW_MAJOR);
    assert_shape(tn_median(meta, TN_AXES(0, 2), true), 1, 3, 1);
    assert_shape(tn_logsumexp(meta, TN_AXES(1), false), 2, 4);
}

TEST_CASE(mistakes) {
    tn_tensor *x = tn_empty(TN_SHAPE(0, 2), TN_F32);
    assert_fails(tn_max(x, TN_ALL_AXES, false), TN_ERROR_EMPTY_INPUT, "axis 0 of shape [0, 2]");
    assert_fails(tn_argmin(x, TN_AXES(0), false), TN_ERROR_EMPTY_INPUT, "argmin");
    assert_fails(tn_argmax(integers(TN_F32, TN_SHAPE(2, 2)), TN_AXES(0, 1), false),
                 TN_ERROR_ONE_AXIS_ONLY, "[0, 1]");
    assert_fails(tn_sum(x, TN_AXES(2), false), TN_ERROR_AXIS_OUT_OF_RANGE, "sum");
    assert_fails(tn_mean(x, TN_AXES(1, -1), false), TN_ERROR_REPEATED_AXIS, "mean");
    assert_fails(tn_min(tn_scalar(1, TN_C64), TN_ALL_AXES, false), TN_ERROR_UNSUPPORTED_DTYPE,
                 "c64");
    assert_fails(tn_sum(NULL, TN_ALL_AXES, false), TN_ERROR_NULL_ARGUMENT, "sum");
    assert_fails(tn_diff(x, 0, -1, NULL, NULL), TN_ERROR_BAD_ARGUMENT, "-1");
}

TEST_CASE(logsumexp_and_median) {
    tn_tensor *x =
        TENSOR(TN_F64, TN_SHAPE(4, 2), 1000, 1000, -INFINITY, -INFINITY, INFINITY, 0, NAN, 0);
    assert_values(tn_logsumexp(x, TN_AXES(1), false), 1e-15, 1000 + log(2), -INFINITY, INFINITY,
                  NAN);
    assert_values(tn_median(x, TN_AXES(1), false), 0, 1000, -INFINITY, INFINITY, NAN);
    assert_values(tn_median(VECTOR(5, NAN, 1, 2, 3), TN_ALL_AXES, false), 0, NAN);
    assert_values(tn_median(VECTOR(1e308, 1e308), TN_ALL_AXES, false), 0, 1e308);
    assert_values(tn_median(TENSOR(TN_I8, TN_SHAPE(2, 2), 127, 1, 126, 127), TN_ALL_AXES, false), 0,
                  126.5);
    assert_values(tn_median(tn_arange(3000, -1, -1, TN_F32), TN_AXES(0), false), 0, 1500);
}

static void check_running_sums(tn_tensor *x) {
    int64_t rows = tn_size(x, 0), columns = tn_size(x, 1);
    tn_tensor *down = tn_cumulative_sum(x, 0, false), *across = tn_cumulative_sum(x, 1, false);
    for (int64_t i = 0; i < rows * columns; i++) {
        assert_true(value_of(down, i) ==
                    value_of(x, i) + (i < columns ? 0 : value_of(down, i - columns)));
        assert_true(value_of(across, i) ==
                    value_of(x, i) + (i % columns ? value_of(across, i - 1) : 0));
    }
}

TEST_CASE(scans) {
    check_running_sums(integers(TN_F32, TN_SHAPE(9, 4301)));
    check_running_sums(integers(TN_I8, TN_SHAPE(2100, 3)));
    check_running_sums(integers(TN_I64, TN_SHAPE(70, 41)));
    check_running_sums(tn_flip(integers(TN_F64, TN_SHAPE(300, 13)), TN_AXES(0, 1)));
    check_running_sums(tn_broadcast_to(integers(TN_F32, TN_SHAPE(20)), TN_SHAPE(11, 20)));
    assert_values(tn_cumulative_prod(VECTOR(2, 0, 1e200, 1e200), 0, true), 0, 1, 2, 0, 0, 0);
    assert_values(tn_diff(VECTOR(1, 4, 9), 0, 2, VECTOR(0), VECTOR(16)), 0, 2, 2, 2);
    assert_values(tn_diff(TENSOR(TN_BOOL, TN_SHAPE(3), 1, 1, 0), 0, 1, NULL, NULL), 0, 0, 1);
    assert_shape(tn_diff(VECTOR(1, 2), 0, INT64_MAX, NULL, NULL), 0);
}

static tn_tensor *gradient(tn_tensor *y, tn_tensor *x) {
    tn_tensor *grad = NULL;
    assert_ok(tn_autograd_grad(TN_TENSORS(tn_sum(y, TN_ALL_AXES, false)), TN_TENSORS(x), &grad,
                               TN_BACKWARD(.create_graph = true)));
    return grad;
}

TEST_CASE(gradients) {
    tn_tensor *x = variable(TENSOR(TN_F64, TN_SHAPE(2, 3), 3, 1, 3, 2, 0, 7));
    assert_values(gradient(tn_max(x, TN_AXES(1), false), x), 0, 0.5, 0, 0.5, 0, 0, 1);
    assert_values(gradient(tn_mean(x, TN_AXES(0), true), x), 0, 0.5, 0.5, 0.5, 0.5, 0.5, 0.5);
    assert_values(gradient(tn_var(x, TN_AXES(0), 1, false), x), 0, 1, 1, -4, -1, -1, 4);
    assert_values(gradient(tn_prod(x, TN_AXES(0), false), x), 0, 2, 0, 7, 3, 1, 3);
    assert_values(gradient(tn_median(x, TN_ALL_AXES, false), x), 0, 0.5, 0, 0, 0.5, 0, 0);
    assert_values(gradient(tn_cumulative_sum(x, 1, true), x), 0, 3, 2, 1, 3, 2, 1);
    tn_tensor *same = variable(VECTOR(2, 2));
    assert_values(gradient(tn_std(same, TN_ALL_AXES, 0, false), same), 0, 0, 0);
}

TEST_CASE(products_have_two_derivatives_at_zeros) {
    tn_tensor *x = variable(VECTOR(2, 0, 0, 5));
    tn_tensor *first = gradient(tn_prod(x, TN_ALL_AXES, false), x);
    assert_values(first, 0, 0, 0, 0, 0);
    assert_values(gradient(tn_select(first, 0, 1), x), 0, 0, 0, 10, 0);
    /* a + ab + abc + abcd */
    first = gradient(tn_cumulative_prod(x, 0, false), x);
    assert_values(first, 0, 1, 2, 0, 0);
    assert_values(gradient(tn_select(first, 0, 1), x), 0, 1, 0, 12, 0);
}

TEST_CASE(tangents) {
    tn_tensor *x = VECTOR(2, 0, 2, 1);
    assert_ok(tn_set_tangent(x, VECTOR(1, 10, 3, 100)));
    assert_values(tn_tangent(tn_max(x, TN_ALL_AXES, false)), 0, 2);
    assert_values(tn_tangent(tn_prod(x, TN_ALL_AXES, false)), 0, 40);
    assert_values(tn_tangent(tn_var(x, TN_ALL_AXES, 2, false)), 0, -34.5);
    assert_values(tn_tangent(tn_cumulative_prod(x, 0, false)), 0, 1, 20, 40, 40);
}

static void use_temporaries(tn_tensor *x) {
    tn_tensor *values, *counts;
    tn_var(x, TN_ALL_AXES, 0, false);
    tn_argmax(x, TN_ALL_AXES, true);
    tn_sum(tn_astype(x, TN_F16), TN_AXES(0), false);
    tn_median(x, TN_AXES(0), false);
    tn_diff(x, 0, 2, x, NULL);
    tn_unique_counts(x, &values, &counts);
    tn_isin(x, x, false);
    tn_tensor *logits = tn_copy(tn_narrow(x, 0, 0, 2));
    tn_set_requires_grad(logits, true);
    tn_tensor *products =
        tn_prod(tn_cumulative_prod(tn_softmax(logits, 0), 1, false), TN_ALL_AXES, false);
    tn_tensor *loss =
        tn_cross_entropy(logits, tn_zeros(TN_SHAPE(2), TN_I32),
                         TN_CROSS_ENTROPY(.weight = tn_select(x, 0, 0), .label_smoothing = 0.1));
    tn_backward(tn_add(tn_add(loss, products), tn_max(logits, TN_ALL_AXES, false)));
}

TEST_CASE(any_allocation_may_fail) {
    tn_tensor *x = integers(TN_F32, TN_SHAPE(1400, 3));
    FAIL_EACH_ALLOCATION()
        use_temporaries(x);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED_TEST(awkward_shapes),
        SCOPED_TEST(every_dtype),
        SCOPED_TEST(odd_layouts),
        SCOPED_TEST(sums_keep_their_accuracy),
        SCOPED_TEST(sums_do_not_depend_on_the_thread_count),
        SCOPED_TEST(broadcasts_are_not_walked),
        SCOPED_TEST(complex_values),
        SCOPED_TEST(nan_spreads_and_wins),
        SCOPED_TEST(truth_and_counts),
        SCOPED_TEST(empty_and_meta),
        SCOPED_TEST(mistakes),
        SCOPED_TEST(logsumexp_and_median),
        SCOPED_TEST(scans),
        SCOPED_TEST(gradients),
        SCOPED_TEST(products_have_two_derivatives_at_zeros),
        SCOPED_TEST(tangents),
        SCOPED_TEST(any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
