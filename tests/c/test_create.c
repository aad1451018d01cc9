/* Creation: constants, ranges, triangles and grids. */
#include "support.h"

static tn_number element(tn_tensor *t, int64_t index) {
    assert_ok(tn_status_of(t));
    return element_of(t, index);
}

TEST_CASE(constants_in_every_dtype) {
    for (tn_dtype dtype = 0; dtype < TN_DTYPE_COUNT; dtype++) {
        assert_values(tn_zeros(TN_SHAPE(3), dtype), 0, 0, 0, 0);
        assert_values(tn_ones(TN_NO_AXES, dtype), 0, 1);
        assert_values(tn_eye(2, 3, 1, dtype), 0, 0, 1, 0, 0, 0, 1);
        assert_int_equal(tn_dtype_of(tn_full(TN_SHAPE(0, 2), 1, dtype)), dtype);
    }
    assert_true(element(tn_full(TN_SHAPE(70), UINT64_MAX, TN_U64), 69).u == UINT64_MAX);
    assert_true(element(tn_full(TN_SHAPE(2), tn_complex_number(1, -2), TN_C64), 1).imag == -2);
    assert_values(tn_eye(2, 2, INT64_MAX, TN_F32), 0, 0, 0, 0, 0);
    assert_values(tn_eye(2, 2, INT64_MIN, TN_F32), 0, 0, 0, 0, 0);
    assert_fails(tn_full(TN_SHAPE(2), 300, TN_U8), TN_ERROR_OVERFLOW, "full: u8 cannot hold 300");
    assert_fails(tn_zeros(TN_SHAPE(-1), TN_F32), TN_ERROR_BAD_ARGUMENT, "zeros: shape [-1]");
}

TEST_CASE(like_keeps_order_and_device_but_no_history) {
    tn_tensor *x = variable(noise(TN_F32, TN_SHAPE(2, 3), 1));
    tn_tensor *ones = tn_ones_like(tn_matrix_transpose(x));
    assert_values(ones, 0, 1, 1, 1, 1, 1, 1);
    assert_true(tn_is_contiguous(ones, TN_COLUMN_MAJOR));
    assert_false(tn_requires_grad(ones));
    assert_true(tn_is_meta(tn_zeros_like(tn_to(x, TN_META))));
    tn_tensor *sevens = tn_full_like(tn_broadcast_to(VECTOR(1), TN_SHAPE(3)), 7, TN_I8);
    assert_ok(tn_fill_(tn_slice(sevens, 0, 0, TN_NONE, 2), -1));
    assert_values(sevens, 0, -1, 7, -1);
}

TEST_CASE(ranges) {
    assert_values(tn_arange(0, 10, 3, TN_I32), 0, 0, 3, 6, 9);
    assert_values(tn_arange(5, 0, -2, TN_U8), 0, 5, 3, 1);
    assert_values(tn_arange(1, 2, 0.25, TN_F16), 0, 1, 1.25, 1.5, 1.75);
    assert_values(tn_arange(-1e308, 1.1e308, 1.5e308, TN_F64), 1e-15, -1e308, 0.5e308);
    assert_shape(tn_arange(3, 3, 1, TN_I64), 0);
    assert_shape(tn_arange(3, 5, -1, TN_F32), 0);
    assert_true(element(tn_arange(UINT64_MAX - 3, UINT64_MAX, 1, TN_U64), 2).u == UINT64_MAX - 1);
    assert_true(element(tn_arange(INT64_MIN, INT64_MAX, INT64_MAX, TN_I64), 2).i == INT64_MAX - 1);
    assert_true(element(tn_arange(0, 300001, 1, TN_I64), 300000).i == 300000);
    assert_fails(tn_arange(0, 1, 0, TN_I64), TN_ERROR_BAD_ARGUMENT, "step cannot be 0");
    assert_fails(tn_arange(0, 257, 1, TN_U8), TN_ERROR_OVERFLOW, "u8 cannot hold 256");
    assert_fails(tn_arange(0, NAN, 1, TN_F32), TN_ERROR_BAD_ARGUMENT, "finite");
    assert_fails(tn_arange(0, 1e300, 1, TN_F32), TN_ERROR_OVERFLOW, "overflows");
}

TEST_CASE(even_spacing) {
    assert_values(tn_linspace(0, 1, 5, true, TN_F32), 0, 0, 0.25, 0.5, 0.75, 1);
    assert_values(tn_linspace(0, 1, 4, false, TN_F64), 0, 0, 0.25, 0.5, 0.75);
    assert_values(tn_linspace(3, 9, 1, true, TN_F64), 0, 3);
    assert_values(tn_linspace(-1.7e308, 1.7e308, 2, true, TN_F64), 0, -1.7e308, 1.7e308);
    assert_values(tn_linspace(-2, 1, 3, true, TN_I64), 0, -2, -1, 1);
    assert_true(value_of(tn_linspace(0.1, 0.7, 38, true, TN_F64), 37) == 0.7);
    assert_true(element(tn_linspace(0, tn_complex_number(2, 4), 3, true, TN_C64), 1).imag == 2);
    assert_shape(tn_linspace(0, 1, 0, true, TN_F32), 0);
    assert_fails(tn_linspace(0, 1, -1, true, TN_F32), TN_ERROR_BAD_ARGUMENT, "-1 values");
}

TEST_CASE(triangles) {
    tn_tensor *x = TENSOR(TN_F32, TN_SHAPE(1, 2, 3), 1, NAN, 3, 4, 5, 6);
    assert_values(tn_tril(x, 0), 0, 1, 0, 0, 4, 5, 0);
    assert_values(tn_triu(x, 2), 0, 0, 0, 3, 0, 0, 0);
    assert_values(tn_tril(tn_matrix_transpose(x), -1), 0, 0, 0, NAN, 0, 3, 6);
    assert_close(tn_tril(x, INT64_MAX), x, 0);
    assert_close(tn_triu(x, INT64_MIN), x, 0);
    assert_values(tn_triu(tn_ones(TN_SHAPE(2, 2), TN_BOOL), 1), 0, 0, 1, 0, 0);
    assert_ok(tn_backward(tn_sum(tn_triu(variable(x), 0), TN_ALL_AXES, false)));
    assert_values(tn_grad(x), 0, 1, 1, 1, 0, 1, 1);
    assert_fails(tn_tril(VECTOR(1), 0), TN_ERROR_WRONG_RANK, "two axes");
}

TEST_CASE(grids_and_one_hot) {
    tn_tensor *grids[2];
    assert_ok(tn_meshgrid(TN_TENSORS(VECTOR(1, 2, 3), VECTOR(4, 5)), TN_GRID_XY, grids));
    assert_values(grids[0], 0, 1, 2, 3, 1, 2, 3);
    assert_values(grids[1], 0, 4, 4, 4, 5, 5, 5);
    assert_ok(tn_meshgrid(TN_TENSORS(VECTOR(1, 2, 3), VECTOR(4, 5)), TN_GRID_IJ, grids));
    assert_values(grids[1], 0, 4, 5, 4, 5, 4, 5);
    tn_tensor *labels = TENSOR(TN_I8, TN_SHAPE(2), 1, -1);
    assert_values(tn_one_hot(labels, 3, TN_F32), 0, 0, 1, 0, 0, 0, 1);
    assert_fails(tn_one_hot(labels, 1, TN_F32), TN_ERROR_INDEX_OUT_OF_RANGE, "one_hot: index 1");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED_TEST(constants_in_every_dtype),
        SCOPED_TEST(like_keeps_order_and_device_but_no_history),
        SCOPED_TEST(ranges),
        SCOPED_TEST(even_spacing),
        SCOPED_TEST(triangles),
        SCOPED_TEST(grids_and_one_hot),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
