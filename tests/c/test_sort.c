/* Sorting, searching and sets, against qsort and values worked out by hand. */
#include "support.h"

#include <stdlib.h>

typedef struct {
    double value;
    int64_t index;
} entry;

static int by_value(const entry *a, const entry *b) {
    if (isnan(a->value) || isnan(b->value))
        return !isnan(b->value) - !isnan(a->value);
    return (a->value > b->value) - (a->value < b->value);
}

static int or_by_index(int order, const entry *a, const entry *b) {
    return order ? order : (a->index > b->index) - (a->index < b->index);
}

static int rising(const void *a, const void *b) {
    return or_by_index(by_value(a, b), a, b);
}

static int falling(const void *a, const void *b) {
    return or_by_index(by_value(b, a), a, b);
}

static bool identical(double a, double b) {
    return isnan(a) ? isnan(b) : a == b && !signbit(a) == !signbit(b);
}

/* Checks sort, argsort and topk along the last axis. */
static void check_rows(tn_tensor *x, bool descending) {
    tn_scope_begin();
    int64_t length = tn_size(x, -1), k = length > 600 ? 5 : (length + 2) / 3;
    tn_tensor *values = tn_sort(x, -1, descending), *indices = tn_argsort(x, -1, descending);
    tn_tensor *top_values, *top_indices;
    assert_ok(tn_topk(x, k, -1, descending, &top_values, NULL));
    assert_ok(tn_topk(x, k, -1, descending, NULL, &top_indices));
    entry *entries = test_malloc((size_t)length * sizeof *entries);
    for (int64_t row = 0; row < tn_count(x) / length; row++) {
        for (int64_t i = 0; i < length; i++)
            entries[i] = (entry){value_of(x, row * length + i), i};
        qsort(entries, (size_t)length, sizeof *entries, descending ? falling : rising);
        for (int64_t i = 0; i < length; i++) {
            assert_true(identical(value_of(values, row * length + i), entries[i].value));
            assert_int_equal(element_of(indices, row * length + i).i, entries[i].index);
        }
        for (int64_t i = 0; i < k; i++) {
            assert_true(identical(value_of(top_values, row * k + i), entries[i].value));
            assert_int_equal(element_of(top_indices, row * k + i).i, entries[i].index);
        }
    }
    test_free(entries);
    assert_ok(tn_scope_end());
}

static tn_tensor *scaled_noise(tn_ints shape, double scale) {
    return tn_multiply(noise(TN_F64, shape, 1), tn_scalar(scale, TN_F64));
}

TEST_CASE(every_length) {
    for (int64_t length = 1; length < 1200; length += 1 + length / 16) {
        check_rows(noise(TN_F32, TN_SHAPE(length), (uint64_t)length), length % 2);
        check_rows(noise(TN_F64, TN_SHAPE(length), (uint64_t)length), length % 3);
    }
}

TEST_CASE(every_dtype) {
    for (tn_dtype dtype = TN_BOOL; dtype <= TN_F64; dtype++) {
        double scale = ldexp(1, 8 * (int)tn_dtype_size(dtype));
        check_rows(tn_astype(scaled_noise(TN_SHAPE(700), scale), dtype), false);
        check_rows(tn_astype(tn_round(scaled_noise(TN_SHAPE(700), 3)), dtype), true);
    }
}

TEST_CASE(many_rows_and_odd_layouts) {
    tn_tensor *x = noise(TN_F32, TN_SHAPE(300, 5, 7), 2);
    check_rows(x, false);
    check_rows(tn_swapaxes(x, 0, 2), true);
    check_rows(tn_flip(tn_swapaxes(x, 1, 2), TN_AXES(0, 2)), false);
    check_rows(tn_broadcast_to(tn_narrow(x, 2, 0, 1), tn_shape(x)), true);
    assert_values(tn_sort(TENSOR(TN_I16, TN_SHAPE(2, 2), 3, 1, 2, 4), 0, false), 0, 2, 1, 3, 4);
    assert_shape(tn_argsort(tn_empty(TN_SHAPE(3, 0), TN_F32), 1, false), 3, 0);
}

TEST_CASE(one_row_on_several_threads) {
    int threads = tn_get_num_threads();
    for (int count = 2; count <= 3; count++) {
        assert_ok(tn_set_num_threads(count));
        check_rows(tn_astype(tn_round(scaled_noise(TN_SHAPE(20000), count == 2 ? 1e6 : 2)), TN_F32),
                   false);
    }
    assert_ok(tn_set_num_threads(threads));
}

TEST_CASE(special_values) {
    tn_tensor *x = VECTOR(1, NAN, 0, -0.0, -INFINITY, -NAN, 0, INFINITY, -5e-324, -0.0);
    for (int descending = 0; descending < 2; descending++) {
        check_rows(x, descending);
        check_rows(tn_tile(tn_astype(x, TN_F32), TN_INTS(60)), descending);
    }
}

/* An index takes the place of a key's low bits, so these keys tie at first. */
TEST_CASE(keys_that_differ_in_their_last_bits) {
    tn_tensor *near_one = tn_add(tn_scalar(1, TN_F64), scaled_noise(TN_SHAPE(900), 1e-13));
    tn_tensor *x = tn_concat(TN_TENSORS(near_one, VECTOR(-1e300), tn_negative(near_one)), 0);
    check_rows(x, false);
    check_rows(x, true);
    const int64_t large[] = {INT64_MAX, INT64_MIN + 1, INT64_MAX - 1, INT64_MIN, INT64_MAX};
    assert_values(tn_argsort(tn_from_data(large, sizeof large, TN_SHAPE(5), TN_I64), 0, false), 0,
                  3, 1, 2, 0, 4);
}

TEST_CASE(searchsorted) {
    tn_tensor *sorted = VECTOR(1, 2, 2, 4, NAN), *values = VECTOR(0, 2, 3, INFINITY, NAN);
    assert_values(tn_searchsorted(sorted, values, TN_SIDE_LEFT, NULL), 0, 0, 1, 3, 4, 4);
    assert_values(tn_searchsorted(sorted, values, TN_SIDE_RIGHT, NULL), 0, 0, 3, 3, 4, 5);
    assert_values(
        tn_searchsorted(VECTOR(3, 1), VECTOR(2), TN_SIDE_LEFT, TENSOR(TN_I64, TN_SHAPE(2), 1, 0)),
        0, 1);
    for (int length = 0; length < 40; length++) {
        tn_tensor *places = tn_arange(0, length + 1, 1, TN_U8);
        assert_close(tn_searchsorted(tn_arange(0, length, 1, TN_U8), places, TN_SIDE_LEFT, NULL),
                     tn_astype(places, TN_I64), 0);
    }
}

TEST_CASE(sets) {
    tn_tensor *x = TENSOR(TN_F32, TN_SHAPE(2, 3), 3, NAN, 1, 3, NAN, 3), *values, *indices,
              *inverse, *counts;
    assert_ok(tn_unique_all(x, &values, &indices, &inverse, &counts));
    assert_values(values, 0, 1, 3, NAN, NAN);
    assert_values(indices, 0, 2, 0, 1, 4);
    assert_values(inverse, 0, 1, 2, 0, 1, 3, 1);
    assert_shape(inverse, 2, 3);
    assert_values(counts, 0, 1, 3, 1, 1);
    assert_ok(tn_unique_counts(tn_empty(TN_SHAPE(0), TN_I8), NULL, &counts));
    assert_shape(counts, 0);
    assert_values(tn_isin(x, TENSOR(TN_F32, TN_SHAPE(3), NAN, 3, 0), false), 0, 1, 0, 0, 1, 0, 1);
    assert_values(tn_isin(VECTOR(1), tn_empty(TN_SHAPE(0), TN_F64), true), 0, 1);

    tn_tensor *z = tn_complex_from_pairs(TENSOR(TN_F64, TN_SHAPE(4, 2), 2, 1, 1, 5, 2, 0, 2, 1));
    assert_values(tn_view_as_real(tn_unique_values(z)), 0, 1, 5, 2, 0, 2, 1);
    assert_values(tn_isin(z, tn_slice(z, 0, 1, 3, 1), false), 0, 0, 1, 1, 0);
}

TEST_CASE(bincount) {
    tn_tensor *x = TENSOR(TN_U8, TN_SHAPE(4), 3, 0, 3, 1);
    assert_values(tn_bincount(x, NULL, 0), 0, 1, 1, 0, 2);
    assert_values(tn_bincount(x, VECTOR(0.5, 1, 2, 4), 5), 0, 1, 4, 0, 2.5, 0);
    assert_values(tn_bincount(tn_empty(TN_SHAPE(0), TN_I64), NULL, 2), 0, 0, 0);
}

TEST_CASE(values_are_differentiable) {
    tn_tensor *x = variable(VECTOR(3, 1, 2)), *best;
    assert_ok(tn_topk(x, 1, 0, true, &best, NULL));
    assert_ok(tn_backward(
        tn_sum(tn_multiply(tn_sort(x, 0, false), VECTOR(10, 20, 30)), TN_ALL_AXES, false)));
    assert_ok(tn_backward(best));
    assert_values(tn_grad(x), 0, 31, 10, 20);
}

TEST_CASE(mistakes) {
    tn_tensor *x = VECTOR(1, 2), *result = x;
    assert_fails(tn_topk(x, 3, 0, true, &result, NULL), TN_ERROR_BAD_ARGUMENT, "k is 3");
    assert_null(result);
    assert_fails(tn_sort(x, 1, false), TN_ERROR_AXIS_OUT_OF_RANGE, "sort");
    assert_fails(tn_sort(tn_astype(x, TN_C64), 0, false), TN_ERROR_UNSUPPORTED_DTYPE, "c64");
    assert_fails(tn_searchsorted(tn_unsqueeze(x, 0), x, TN_SIDE_LEFT, NULL), TN_ERROR_WRONG_RANK,
                 "[1, 2]");
    assert_fails(tn_bincount(TENSOR(TN_I32, TN_SHAPE(2), 1, -4), NULL, 0),
                 TN_ERROR_INDEX_OUT_OF_RANGE, "-4");
    assert_fails(tn_unique_values(tn_to(x, TN_META)), TN_ERROR_META_TENSOR, "unique_values");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED_TEST(every_length),
        SCOPED_TEST(every_dtype),
        SCOPED_TEST(many_rows_and_odd_layouts),
        SCOPED_TEST(one_row_on_several_threads),
        SCOPED_TEST(special_values),
        SCOPED_TEST(keys_that_differ_in_their_last_bits),
        SCOPED_TEST(searchsorted),
        SCOPED_TEST(sets),
        SCOPED_TEST(bincount),
        SCOPED_TEST(values_are_differentiable),
        SCOPED_TEST(mistakes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
