/* Printing and iterating. The expected rows are what NumPy 2.5 prints. */
#include "support.h"

#include <stdlib.h>
#include <string.h>

#define assert_text(t, options, expected)      \
    do {                                       \
        char *text = tn_to_string(t, options); \
        assert_non_null(text);                 \
        assert_string_equal(text, expected);   \
        free(text);                            \
    } while (0)

#define LINE TN_PRINT(.style = TN_PRINT_LINE)
#define DEBUG TN_PRINT(.style = TN_PRINT_DEBUG)

static tn_tensor *complex_vector(void) {
    const double parts[] = {1, 2.5, -10.25, NAN};
    return tn_from_data(parts, sizeof parts, TN_SHAPE(2), TN_C128);
}

TEST_CASE(rows_line_up) {
    assert_text(TENSOR(TN_F32, TN_SHAPE(2, 2), 1, -2.5, 0.1, 300), NULL,
                "[[ 1.0e+00 -2.5e+00]\n [ 1.0e-01  3.0e+02]]");
    assert_text(VECTOR(1, -2.25, 1.0 / 3), NULL, "[ 1.         -2.25        0.33333333]");
    assert_text(VECTOR(1, NAN, -INFINITY), NULL, "[  1.  nan -inf]");
    assert_text(TENSOR(TN_I8, TN_SHAPE(2, 1, 2), 1, -20, 3, 4), NULL,
                "[[[  1 -20]]\n\n [[  3   4]]]");
    assert_text(TENSOR(TN_BOOL, TN_SHAPE(2), 1, 0), NULL, "[ True False]");
    assert_text(tn_conj(complex_vector()), NULL, "[  1.  -2.5j -10.25+nanj]");
    assert_text(tn_empty(TN_SHAPE(2, 0), TN_F32), NULL, "[]");
    assert_text(tn_scalar(1, TN_F32), NULL, "1.0");
    assert_text(VECTOR(10, 20, 30), TN_PRINT(.separator = ", ", .indent = 2, .line_width = 12),
                "[10., 20.,\n   30.]");
}

TEST_CASE(a_huge_tensor_is_read_only_where_it_is_shown) {
    tn_tensor *huge = tn_broadcast_to(tn_scalar(7, TN_U8), TN_SHAPE(1 << 30, 1 << 30));
    assert_text(huge, TN_PRINT(.edge_items = 1), "[[7 ... 7]\n ...\n [7 ... 7]]");
}

TEST_CASE(one_line_has_eight_decimals_or_the_shortest_form) {
    assert_text(TENSOR(TN_F32, TN_SHAPE(2, 2), 1, 2, 3, 4), LINE,
                "[[1.00000000, 2.00000000], [3.00000000, 4.00000000]]");
    assert_text(TENSOR(TN_BOOL, TN_SHAPE(2), 1, 0), LINE, "[true, false]");
    assert_text(complex_vector(), LINE, "[1.00000000+2.50000000j, -10.25000000+nanj]");
    assert_text(tn_empty(TN_SHAPE(2, 0), TN_F32), LINE, "[[], []]");
    assert_text(tn_scalar(3, TN_F64), LINE, "3");
    assert_text(tn_scalar(0.1, TN_F32), LINE, "0.1");
    assert_text(tn_scalar(0.1, TN_BF16), LINE, "0.1");
    assert_text(tn_scalar(-1.5e300, TN_F64), LINE, "-1.5e+300");
    assert_text(tn_scalar(UINT64_MAX, TN_U64), LINE, "18446744073709551615");
}

TEST_CASE(the_debug_style_shows_the_gradient) {
#define START "Tensor(shape=[2], device=cpu, dtype=f32, data=[1.00000000, 2.00000000], "
    tn_tensor *t = TENSOR(TN_F32, TN_SHAPE(2), 1, 2);
    assert_text(t, DEBUG, START "requires_grad=false)");
    assert_text(variable(t), DEBUG, START "requires_grad=true, grad=None)");
    tn_set_grad(t, TENSOR(TN_F32, TN_SHAPE(2), 3, 4));
    assert_text(t, DEBUG, START "requires_grad=true, grad=[3.00000000, 4.00000000])");
}

TEST_CASE(meta_and_error_tensors_print) {
    tn_tensor *meta = tn_empty_on(TN_META, TN_SHAPE(2, 3), TN_I8, TN_ROW_MAJOR);
    assert_text(meta, NULL, "Tensor(shape=[2, 3], device=meta, dtype=i8)");
    assert_text(meta, DEBUG,
                "Tensor(shape=[2, 3], device=meta, dtype=i8, data=..., requires_grad=false)");
    tn_tensor *error = tn_error_tensor(TN_ERROR_SHAPE_MISMATCH, "mine", "2 != 3");
    tn_clear_error();
    assert_text(error, LINE, "Error(shape mismatch: mine: 2 != 3)");
    assert_fails(tn_to_string(meta, TN_PRINT(.precision = -1)), TN_ERROR_BAD_ARGUMENT, "-1");
    assert_fails(tn_print(NULL), TN_ERROR_NULL_ARGUMENT, "print");
}

TEST_CASE(a_stream_gets_the_same_text_and_a_newline) {
    tn_tensor *t = noise(TN_F32, TN_SHAPE(100, 100), 1);
    const tn_print_options *all = TN_PRINT(.threshold = INT64_MAX);
    char *written, *text = tn_to_string(t, all);
    size_t length;
    FILE *stream = open_memstream(&written, &length);
    assert_ok(tn_fprint(stream, t, all));
    assert_int_equal(fclose(stream), 0);
    assert_true(length == strlen(text) + 1 && written[length - 1] == '\n');
    assert_memory_equal(written, text, length - 1);
    stream = fmemopen(text, 1, "r");
    assert_fails(tn_fprint(stream, t, NULL), TN_ERROR_IO, "stream");
    assert_int_equal(fclose(stream), 0);
    free(written);
    free(text);
}

TEST_CASE(iteration_is_row_major_whatever_the_layout) {
    tn_tensor *stored = TENSOR(TN_I32, TN_SHAPE(2, 3), 10, 11, 12, 13, 14, 15);
    const int64_t places[] = {2, 5, 1, 4, 0, 3};
    tn_iterator it = tn_iterate_rank(tn_flip(tn_matrix_transpose(stored), TN_AXES(0)), 2);
    for (int i = 0; i < 6; i++) {
        assert_true(tn_next(&it));
        assert_true(it.index == i && it.coordinates[0] == i / 2 && it.coordinates[1] == i % 2);
        assert_true(it.storage_index == places[i] && tn_iterator_item(&it) == 10 + places[i]);
    }
    assert_false(tn_next(&it) || tn_next(&it));
    assert_fails(tn_iterator_item(&it), TN_ERROR_INDEX_OUT_OF_RANGE, "no element");
}

TEST_CASE(iteration_takes_every_kind_of_tensor) {
    tn_iterator it = tn_iterate(tn_scalar(4, TN_F16));
    assert_true(tn_next(&it) && tn_iterator_item(&it) == 4 && !tn_next(&it));
    it = tn_iterate(tn_empty(TN_SHAPE(3, 0), TN_F32));
    assert_false(tn_next(&it));
    tn_number value;
    it = tn_iterate(tn_conj(complex_vector()));
    assert_true(tn_next(&it) && !tn_iterator_number(&it, &value) && value.imag == -2.5);
    assert_fails(tn_iterator_item(&it), TN_ERROR_UNEXPECTED_DTYPE, "c128");
    it = tn_iterate(tn_empty_on(TN_META, TN_SHAPE(1), TN_F32, TN_ROW_MAJOR));
    assert_true(tn_next(&it));
    assert_fails(tn_iterator_item(&it), TN_ERROR_META_TENSOR, "meta");
    assert_fails(it = tn_iterate_rank(VECTOR(1), 2), TN_ERROR_WRONG_RANK, "[1] has 1 axes, not 2");
    assert_false(tn_next(&it));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED_TEST(rows_line_up),
        SCOPED_TEST(a_huge_tensor_is_read_only_where_it_is_shown),
        SCOPED_TEST(one_line_has_eight_decimals_or_the_shortest_form),
        SCOPED_TEST(the_debug_style_shows_the_gradient),
        SCOPED_TEST(meta_and_error_tensors_print),
        SCOPED_TEST(a_stream_gets_the_same_text_and_a_newline),
        SCOPED_TEST(iteration_is_row_major_whatever_the_layout),
        SCOPED_TEST(iteration_takes_every_kind_of_tensor),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
