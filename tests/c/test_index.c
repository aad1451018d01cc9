/* Indexing, gathering and scattering: by hand, and against plain loops on awkward sizes. */
#include "support.h"

#define INDICES(...) tensor_of(TN_I64, TN_ALL_AXES, DOUBLES(__VA_ARGS__))
#define MASK(...) tensor_of(TN_BOOL, TN_ALL_AXES, DOUBLES(__VA_ARGS__))

static tn_tensor *counting(tn_ints shape) {
    tn_tensor *like = tn_empty_on(TN_META, shape, TN_F64, TN_ROW_MAJOR);
    return tn_copy(tn_reshape(tn_arange(0, tn_count(like), 1, TN_F64), shape));
}

/* From -size to below size, so with repeats and negative ones. */
static tn_tensor *any_indices(tn_ints shape, int64_t size, uint64_t seed) {
    tn_tensor *spread = tn_multiply(noise(TN_F64, shape, seed), tn_scalar(size, TN_F64));
    return tn_astype(tn_floor(spread), TN_I64);
}

static int64_t index_at(tn_tensor *indices, int64_t i, int64_t size) {
    return (element_of(indices, i).i + size) % size;
}

static void backward_with(tn_tensor *y, tn_tensor *seed) {
    assert_ok(tn_autograd_backward(TN_TENSORS(y), TN_BACKWARD(.seeds = TN_TENSORS(seed))));
}

TEST_CASE(basic_items_make_views) {
    tn_tensor *x = counting(TN_SHAPE(2, 3, 4));
    tn_tensor *view = tn_index(x, TN_AT(-1, TN_SLICE(1, TN_NONE), TN_NEW_AXIS, TN_SLICE(3, 0, -2)));
    assert_shape(view, 2, 1, 2);
    assert_values(view, 0, 19, 17, 23, 21);
    assert_true(tn_shares_storage(view, x));
    assert_values(tn_index(x, TN_AT(TN_ELLIPSIS, 0, 1)), 0, 1, 13);
    assert_fails(tn_index(x, TN_AT(0, 3)), TN_ERROR_INDEX_OUT_OF_RANGE,
                 "index 3 is out of range for axis 1 of size 3");
    assert_fails(tn_index(x, TN_AT(0, 0, 0, 0)), TN_ERROR_INDEX_OUT_OF_RANGE, "too many indices");
    assert_fails(tn_index(x, TN_AT(TN_ELLIPSIS, TN_ELLIPSIS)), TN_ERROR_INDEX_OUT_OF_RANGE,
                 "one ellipsis");
    assert_fails(tn_index(x, TN_AT((tn_tensor *)NULL)), TN_ERROR_NULL_ARGUMENT, "index");
}

TEST_CASE(advanced_axes_go_where_numpy_puts_them) {
    tn_tensor *x = counting(TN_SHAPE(2, 3, 4)), *pair = INDICES(1, -1);
    assert_values(tn_index(x, TN_AT(TN_ALL, pair, pair)), 0, 5, 11, 17, 23);
    tn_tensor *apart = tn_index(x, TN_AT(0, TN_ALL, pair));
    assert_shape(apart, 2, 3);
    assert_values(apart, 0, 1, 5, 9, 3, 7, 11);
    assert_values(tn_index(x, TN_AT(TN_ALL, pair, TN_ELLIPSIS, pair)), 0, 5, 17, 11, 23);
    assert_shape(tn_index(x, TN_AT(TN_ALL, tn_unsqueeze(pair, 1), INDICES(0, 1, 2))), 2, 2, 3);
    assert_shape(tn_index(x, TN_AT(TN_ALL, (bool)true)), 2, 1, 3, 4);
    assert_shape(tn_index(x, TN_AT(tn_scalar(0, TN_BOOL))), 0, 2, 3, 4);
    assert_values(tn_index(x, TN_AT(1, MASK(1, 0, 1), pair)), 0, 13, 23);
    assert_fails(tn_index(x, TN_AT(pair, INDICES(0, 1, 2))), TN_ERROR_BROADCAST, "2 != 3");
    assert_fails(tn_index(x, TN_AT(VECTOR(0))), TN_ERROR_UNEXPECTED_DTYPE, "not f64");
    assert_fails(tn_index(x, TN_AT(MASK(1, 0, 1))), TN_ERROR_SHAPE_MISMATCH, "mask of shape [3]");
}

TEST_CASE(every_index_is_checked_before_any_write) {
    tn_tensor *x = counting(TN_SHAPE(2, 3)), *bad = INDICES(0, 1, 0, 1, 0, 1, 0, 1, 0, -4, 0);
    assert_fails(tn_index_fill_(x, TN_AT(0, bad), 9), TN_ERROR_INDEX_OUT_OF_RANGE,
                 "index -4 is out of range for axis 1 of size 3");
    assert_values(x, 0, 0, 1, 2, 3, 4, 5);
    assert_fails(tn_take(x, tn_full(TN_SHAPE(40), UINT64_MAX, TN_U64), 0),
                 TN_ERROR_INDEX_OUT_OF_RANGE, "index 18446744073709551615 ");
    assert_fails(tn_take(x, tn_full(TN_SHAPE(40), INT64_MIN, TN_I64), 0),
                 TN_ERROR_INDEX_OUT_OF_RANGE, "index -9223372036854775808 ");
    assert_fails(tn_take(x, tn_full(TN_SHAPE(40), INT64_MAX, TN_I64), 0),
                 TN_ERROR_INDEX_OUT_OF_RANGE, "index 9223372036854775807 ");
    assert_fails(tn_index(x, TN_AT(INDICES(2), MASK(0, 0, 0))), TN_ERROR_INDEX_OUT_OF_RANGE,
                 "size 2");
    tn_tensor *rows = tn_zeros(TN_SHAPE(100000, 1), TN_I64),
              *wide = tn_broadcast_to(VECTOR(1, 2), TN_SHAPE(100000, 2));
    assert_ok(tn_set_element(rows, TN_INTS(-1, 0), 2));
    assert_fails(tn_gather(wide, 1, rows), TN_ERROR_INDEX_OUT_OF_RANGE, "index 2 ");
    assert_fails(tn_scatter_add(wide, 1, rows, wide), TN_ERROR_INDEX_OUT_OF_RANGE, "index 2 ");
    tn_tensor *empty = tn_zeros(TN_SHAPE(3, 0), TN_F32);
    assert_shape(tn_take(empty, INDICES(2, 2), 0), 2, 0);
    assert_fails(tn_take(empty, INDICES(3), 0), TN_ERROR_INDEX_OUT_OF_RANGE, "size 3");
    assert_fails(tn_index_fill_(empty, TN_AT(TN_ALL, INDICES(0)), 1), TN_ERROR_INDEX_OUT_OF_RANGE,
                 "size 0");
}

TEST_CASE(assignment) {
    tn_tensor *x = counting(TN_SHAPE(2, 3));
    assert_ok(tn_index_put_(x, TN_AT(TN_ALL, INDICES(0, 2, 0)), VECTOR(7, 8, 9)));
    assert_values(x, 0, 9, 1, 8, 9, 4, 8);
    assert_ok(tn_index_fill_(x, TN_AT(tn_less(x, tn_scalar_like(x, 5))), -1));
    assert_ok(tn_index_put_(x, TN_AT(tn_less(x, tn_scalar_like(x, 0))), VECTOR(2, 3)));
    assert_values(x, 0, 9, 2, 8, 9, 3, 8);
    assert_ok(tn_index_put_(x, TN_AT(INDICES(1, 0)), x));
    assert_ok(tn_index_put_(x, TN_AT(0, TN_SLICE(0, 1)), TENSOR(TN_F64, TN_SHAPE(1, 1, 1), 6)));
    assert_ok(tn_set_element(x, TN_INTS(-1, -1), 0.5));
    assert_values(x, 0, 6, 3, 8, 9, 2, 0.5);
    tn_number value;
    assert_ok(tn_get_element(x, TN_INTS(0, 2), &value));
    assert_true(value.real == 8);
    assert_fails(tn_get_element(x, TN_INTS(0), &value), TN_ERROR_WRONG_RANK, "each axis");
    assert_fails(tn_index_put_(x, TN_AT(INDICES(0)), VECTOR(1, 2)), TN_ERROR_SHAPE_MISMATCH,
                 "[2] do not broadcast to the indexed shape [1, 3]");
}

TEST_CASE(conjugated_tables_and_values) {
    tn_tensor *z = noise(TN_C64, TN_SHAPE(3, 9), 1), *rows = INDICES(2, 1, 0);
    assert_close(tn_take(tn_conj(z), rows, 0), tn_conj(tn_flip(z, TN_AXES(0))), 0);
    tn_tensor *target = tn_zeros_like(z);
    assert_ok(tn_index_put_(tn_conj(target), TN_AT(rows), z));
    assert_close(target, tn_conj(tn_flip(z, TN_AXES(0))), 0);
    assert_close(tn_index_add(z, 0, INDICES(0, 1, 2), tn_conj(z)), tn_add(z, tn_conj(z)), 0);
}

static void check_rows(tn_dtype dtype, int64_t rows, int64_t width, bool transposed) {
    enum { SIZE = 11 };
    tn_tensor *scale = tn_scalar(5, TN_F64), *indices = any_indices(TN_SHAPE(rows), SIZE, 2);
    tn_tensor *x = tn_round(tn_multiply(noise(TN_F64, TN_SHAPE(SIZE, width), 1), scale));
    tn_tensor *source = tn_round(tn_multiply(noise(TN_F64, TN_SHAPE(rows, width), 3), scale));
    tn_tensor *table =
        tn_copy_in_order(tn_astype(x, dtype), transposed ? TN_COLUMN_MAJOR : TN_ROW_MAJOR);
    tn_tensor *taken = tn_take(table, indices, 0);
    tn_tensor *sum = tn_index_add(table, 0, indices, tn_astype(source, dtype));
    assert_ok(tn_index_put_(table, TN_AT(indices), tn_astype(source, dtype)));
    tn_tensor *expected_sum = tn_copy(x), *expected_set = tn_copy(x);
    double *sums = tn_write_begin(expected_sum), *sets = tn_write_begin(expected_set);
    for (int64_t i = 0; i < rows * width; i++) {
        int64_t place = index_at(indices, i / width, SIZE) * width + i % width;
        assert_true(value_of(taken, i) == value_of(x, place));
        sums[place] += sets[place] = value_of(source, i);
    }
    tn_write_end(expected_sum);
    tn_write_end(expected_set);
    assert_close(sum, expected_sum, 0);
    assert_close(table, expected_set, 0);
}

TEST_CASE(rows_of_every_width) {
    const tn_dtype dtypes[] = {TN_I8, TN_F16, TN_F32, TN_I64, TN_C128};
    const int64_t widths[] = {1, 2, 3, 5, 9, 17, 33, 70, 1100};
    for (size_t d = 0; d < sizeof dtypes / sizeof *dtypes; d++)
        for (size_t w = 0; w < sizeof widths / sizeof *widths; w++)
            check_rows(dtypes[d], 23, widths[w], w == 4);
    check_rows(TN_F32, 1000, 333, false);
    check_rows(TN_F32, 50000, 3, true);
}

TEST_CASE(along_each_axis) {
    const int64_t sizes[] = {37, 41, 29}, strides[] = {41 * 29, 29, 1};
    tn_tensor *x = noise(TN_F64, (tn_ints){sizes, 3}, 1), *source = noise(TN_F64, tn_shape(x), 2);
    for (int axis = 0; axis < 3; axis++) {
        tn_tensor *indices = any_indices(tn_shape(x), sizes[axis], 3);
        tn_tensor *taken = tn_gather(x, axis, tn_astype(indices, TN_I16));
        tn_tensor *expected[] = {tn_copy(x), tn_copy(x), tn_copy(x)};
        double *set = tn_write_begin(expected[0]), *sum = tn_write_begin(expected[1]),
               *max = tn_write_begin(expected[2]);
        for (int64_t i = 0; i < tn_count(x); i++) {
            int64_t place =
                i + (index_at(indices, i, sizes[axis]) - i / strides[axis] % sizes[axis]) *
                        strides[axis];
            assert_true(value_of(taken, i) == value_of(x, place));
            sum[place] += set[place] = value_of(source, i);
            max[place] = fmax(max[place], set[place]);
        }
        for (int k = 0; k < 3; k++)
            tn_write_end(expected[k]);
        assert_close(tn_scatter(x, axis, indices, source), expected[0], 0);
        assert_close(tn_scatter_add(x, axis, indices, source), expected[1], 0);
        assert_close(tn_scatter_max(x, axis, indices, source), expected[2], 0);
    }
}

TEST_CASE(other_axes_broadcast_or_are_cut) {
    tn_tensor *x = counting(TN_SHAPE(2, 3)), *row = TENSOR(TN_U8, TN_SHAPE(1, 2), 2, 0);
    assert_values(tn_take_along_axis(x, row, 1), 0, 2, 0, 5, 3);
    assert_values(tn_gather(x, 1, row), 0, 2, 0);
    assert_values(tn_scatter(x, 1, row, tn_negative(x)), 0, -1, 1, -0.0, 3, 4, 5);
    assert_values(tn_scatter_max(x, 1, row, tn_scalar(NAN, TN_F64)), 0, NAN, 1, NAN, 3, 4, 5);
    assert_fails(tn_gather(x, 1, tn_zeros(TN_SHAPE(3, 1), TN_I64)), TN_ERROR_SHAPE_MISMATCH,
                 "do not fit");
    assert_fails(tn_take_along_axis(x, INDICES(0), 1), TN_ERROR_WRONG_RANK, "as many axes");
    assert_true(tn_is_meta(tn_embedding(row, tn_to(x, TN_META))));
}

TEST_CASE(short_floats_are_summed_in_f32) {
    tn_tensor *sum =
        tn_index_add(tn_zeros(TN_SHAPE(1), TN_F16), 0, tn_zeros(TN_SHAPE(4096), TN_I32),
                     tn_ones(TN_SHAPE(4096), TN_F16));
    assert_values(sum, 0, 4096);
}

TEST_CASE(masks_and_positions) {
    tn_tensor *x = noise(TN_F32, TN_SHAPE(67, 3, 1031), 1),
              *mask = tn_less(x, tn_scalar_like(x, -0.3));
    tn_tensor *positions = tn_argwhere(mask), *selected = tn_masked_select(x, mask);
    int64_t found = 0;
    for (int64_t i = 0; i < tn_count(x); i++) {
        if (!element_of(mask, i).i)
            continue;
        int64_t row =
            element_of(positions, 3 * found).i * 3 + element_of(positions, 3 * found + 1).i;
        assert_int_equal(row * 1031 + element_of(positions, 3 * found + 2).i, i);
        assert_true(value_of(selected, found++) == value_of(x, i));
    }
    assert_shape(positions, found, 3);
    tn_tensor *small = tn_matrix_transpose(TENSOR(TN_F32, TN_SHAPE(2, 2), -0.0, NAN, 2, 3)),
              *indices[2];
    assert_ok(tn_nonzero(small, indices));
    assert_values(indices[0], 0, 0, 1, 1);
    assert_values(indices[1], 0, 1, 0, 1);
    assert_values(tn_masked_select(small, MASK(0, 1)), 0, 2, 3);
    assert_values(tn_masked_fill(small, MASK(1, 0), 7), 0, 7, 2, 7, 3);
    assert_shape(tn_argwhere(tn_scalar(1, TN_I8)), 1, 0);
    assert_shape(tn_argwhere(tn_zeros(TN_SHAPE(0, 2), TN_I8)), 0, 2);
    assert_fails(tn_argwhere(tn_to(small, TN_META)), TN_ERROR_META_TENSOR, "argwhere");
    assert_fails(tn_masked_fill(small, small, 0), TN_ERROR_UNEXPECTED_DTYPE, "must be bool");
}

TEST_CASE(repeated_indices_add_their_gradients) {
    tn_tensor *x = variable(VECTOR(1, 2));
    backward_with(tn_take(x, INDICES(0, 0), 0), VECTOR(0.2, 0.3));
    assert_values(tn_grad(x), 0, 0.5, 0);
}

TEST_CASE(only_the_last_write_gets_the_gradient) {
    tn_tensor *x = variable(counting(TN_SHAPE(3, 2))), *values = variable(counting(TN_SHAPE(3, 2)));
    tn_tensor *y = tn_copy(x);
    assert_ok(tn_index_put_(y, TN_AT(INDICES(2, 0, -1)), values));
    backward_with(y, TENSOR(TN_F64, TN_SHAPE(3, 2), 1, 2, 3, 4, 5, 6));
    assert_values(tn_grad(x), 0, 0, 0, 3, 4, 0, 0);
    assert_values(tn_grad(values), 0, 0, 0, 1, 2, 5, 6);
}

TEST_CASE(ties_share_the_gradient_of_a_maximum) {
    tn_tensor *x = variable(VECTOR(5, 1, 9)), *values = variable(VECTOR(5, 5, 2, 0));
    assert_ok(tn_set_tangent(values, VECTOR(3, 6, 1, 1)));
    tn_tensor *y = tn_scatter_max(x, 0, INDICES(0, 0, 1, 2), values);
    assert_values(tn_tangent(y), 1e-15, 3, 1, 0);
    backward_with(y, VECTOR(3, 4, 5));
    assert_values(tn_grad(x), 1e-15, 1, 0, 5);
    assert_values(tn_grad(values), 1e-15, 1, 1, 4, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED_TEST(basic_items_make_views),
        SCOPED_TEST(advanced_axes_go_where_numpy_puts_them),
        SCOPED_TEST(every_index_is_checked_before_any_write),
        SCOPED_TEST(assignment),
        SCOPED_TEST(conjugated_tables_and_values),
        SCOPED_TEST(rows_of_every_width),
        SCOPED_TEST(along_each_axis),
        SCOPED_TEST(other_axes_broadcast_or_are_cut),
        SCOPED_TEST(short_floats_are_summed_in_f32),
        SCOPED_TEST(masks_and_positions),
        SCOPED_TEST(repeated_indices_add_their_gradients),
        SCOPED_TEST(only_the_last_write_gets_the_gradient),
        SCOPED_TEST(ties_share_the_gradient_of_a_maximum),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
