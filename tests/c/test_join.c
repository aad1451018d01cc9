/* Joining, splitting, repeating and padding. */
#include "support.h"

#define MATRIX() TENSOR(TN_F64, TN_SHAPE(2, 3), 1, 2, 3, 4, 5, 6)

TEST_CASE(concat_and_stack) {
    tn_tensor *x = MATRIX(), *none = tn_zeros(TN_SHAPE(2, 0), TN_F64);
    assert_values(tn_concat(TN_TENSORS(x, none, tn_flip(x, TN_ALL_AXES)), -1), 0, 1, 2, 3, 6, 5, 4,
                  4, 5, 6, 3, 2, 1);
    assert_values(tn_stack(TN_TENSORS(VECTOR(1, 2), VECTOR(3, 4)), 1), 0, 1, 3, 2, 4);
    assert_shape(tn_stack(TN_TENSORS(x, x, x, x), -2), 2, 4, 3);
    assert_true(tn_is_meta(tn_concat(TN_TENSORS(x, tn_to(x, TN_META)), 0)));
    assert_fails(tn_concat(TN_TENSORS(x, x, none), 0), TN_ERROR_SHAPE_MISMATCH,
                 "tensor 2 has shape [2, 0]");
    assert_fails(tn_stack(TN_TENSORS(x, none), 1), TN_ERROR_SHAPE_MISMATCH, "tensor 1");
    assert_fails(tn_concat(TN_TENSORS(x, tn_astype(x, TN_F32)), 0), TN_ERROR_DTYPE_MISMATCH,
                 "tn_astype");
    assert_fails(tn_concat((tn_tensors){NULL, 0}, 0), TN_ERROR_TOO_FEW_TENSORS, "at least one");
}

TEST_CASE(many_pieces_and_their_gradients) {
    enum { COUNT = 5000 };
    static tn_tensor *pieces[COUNT];
    for (int i = 0; i < COUNT; i++)
        pieces[i] = variable(VECTOR(i));
    tn_tensor *whole = tn_concat((tn_tensors){pieces, COUNT}, 0);
    assert_close(whole, tn_arange(0, COUNT, 1, TN_F64), 0);
    assert_ok(tn_backward(tn_sum(tn_square(whole), TN_ALL_AXES, false)));
    assert_values(tn_grad(pieces[4321]), 0, 8642);
}

TEST_CASE(splits) {
    tn_tensor *x = VECTOR(0, 1, 2, 3, 4, 5), *parts[6];
    int count;
    assert_ok(tn_split(x, 3, 0, parts));
    assert_values(parts[2], 0, 4, 5);
    assert_ok(tn_split_at(x, TN_INTS(1, -2, 9), 0, parts));
    assert_values(parts[1], 0, 1, 2, 3);
    assert_shape(parts[3], 0);
    assert_ok(tn_split_with_sizes(x, TN_INTS(4, 0, 2, 0), 0, parts));
    assert_values(parts[2], 0, 4, 5);
    assert_ok(tn_chunk(x, 4, 0, parts, &count));
    assert_int_equal(count, 3);
    assert_ok(tn_unstack(MATRIX(), 1, parts));
    assert_values(parts[2], 0, 3, 6);
    assert_fails(tn_split(x, 4, 0, parts), TN_ERROR_UNEVEN_SPLIT, "size 6");
    assert_fails(tn_split(x, 0, 0, parts), TN_ERROR_BAD_ARGUMENT, "at least one");
    assert_fails(tn_split_with_sizes(x, TN_INTS(7, -1), 0, parts), TN_ERROR_UNEVEN_SPLIT,
                 "[7, -1]");
}

TEST_CASE(repeats_and_tiles) {
    tn_tensor *x = MATRIX();
    assert_values(tn_repeat(x, 2, 0), 0, 1, 2, 3, 1, 2, 3, 4, 5, 6, 4, 5, 6);
    assert_false(tn_shares_storage(tn_repeat(x, 1, 1), x));
    assert_values(tn_repeat_each(x, TENSOR(TN_U8, TN_SHAPE(3), 2, 0, 1), 1), 0, 1, 1, 3, 4, 4, 6);
    assert_values(tn_tile(x, TN_INTS(2)), 0, 1, 2, 3, 1, 2, 3, 4, 5, 6, 4, 5, 6);
    assert_shape(tn_tile(x, TN_INTS(2, 0, 3)), 2, 0, 9);
    int64_t ones[TN_MAX_RANK];
    for (int i = 0; i < TN_MAX_RANK; i++)
        ones[i] = 1;
    assert_values(tn_tile(tn_ones((tn_ints){ones, TN_MAX_RANK}, TN_I8), TN_INTS(3)), 0, 1, 1, 1);
    assert_fails(tn_repeat(x, -1, 0), TN_ERROR_BAD_ARGUMENT, "-1 times");
    assert_fails(tn_repeat(x, INT64_MAX, 0), TN_ERROR_OVERFLOW, "overflows");
    assert_fails(tn_repeat_each(x, tn_ones(TN_SHAPE(2), TN_I64), 1), TN_ERROR_SHAPE_MISMATCH,
                 "do not fit");
}

TEST_CASE(rolls) {
    tn_tensor *x = MATRIX();
    assert_values(tn_roll(x, TN_INTS(1), TN_ALL_AXES), 0, 6, 1, 2, 3, 4, 5);
    assert_values(tn_roll(x, TN_INTS(-4, 3), TN_AXES(1, 0)), 0, 5, 6, 4, 2, 3, 1);
    assert_values(tn_roll(x, TN_INTS(INT64_MIN), TN_AXES(0)), 0, 1, 2, 3, 4, 5, 6);
    assert_shape(tn_roll(tn_zeros(TN_SHAPE(0), TN_F32), TN_INTS(1), TN_AXES(0)), 0);
    assert_fails(tn_roll(x, TN_INTS(1, 2), TN_AXES(0)), TN_ERROR_BAD_ARGUMENT, "an axis each");
}

TEST_CASE(pads) {
    tn_tensor *x = VECTOR(1, 2, 3);
    assert_values(tn_pad(x, TN_INTS(2, 1), TN_PAD(.mode = TN_PAD_EDGE)), 0, 1, 1, 1, 2, 3, 3);
    assert_values(tn_pad(x, TN_INTS(5, 1), TN_PAD(.mode = TN_PAD_REFLECT)), 0, 2, 1, 2, 3, 2, 1, 2,
                  3, 2);
    assert_values(tn_pad(x, TN_INTS(4, 1), TN_PAD(.mode = TN_PAD_SYMMETRIC)), 0, 3, 3, 2, 1, 1, 2,
                  3, 3);
    assert_values(tn_pad(x, TN_INTS(4, 1), TN_PAD(.mode = TN_PAD_WRAP)), 0, 3, 1, 2, 3, 1, 2, 3, 1);
    assert_values(tn_pad(VECTOR(7), TN_INTS(1), TN_PAD(.mode = TN_PAD_REFLECT)), 0, 7, 7, 7);
    tn_tensor *matrix = variable(MATRIX());
    tn_tensor *padded = tn_pad(matrix, TN_INTS(1, 0, 0, 1), TN_PAD(.value = tn_int(9)));
    assert_values(padded, 0, 9, 9, 9, 9, 1, 2, 3, 9, 4, 5, 6, 9);
    assert_ok(tn_backward(tn_sum(tn_square(padded), TN_ALL_AXES, false)));
    assert_values(tn_grad(matrix), 0, 2, 4, 6, 8, 10, 12);
    assert_fails(tn_pad(x, TN_INTS(-1), NULL), TN_ERROR_BAD_ARGUMENT, "negative");
    assert_fails(tn_pad(x, TN_INTS(INT64_MAX), NULL), TN_ERROR_OVERFLOW, "overflows");
    assert_fails(tn_pad(tn_narrow(x, 0, 0, 0), TN_INTS(1), TN_PAD(.mode = TN_PAD_WRAP)),
                 TN_ERROR_EMPTY_INPUT, "axis 0");
}

/* Bit i of each value is its index along one axis. */
TEST_CASE(more_axes_than_one_pass_takes) {
    tn_tensor *x = variable(tn_reshape(tn_arange(0, 32, 1, TN_F32), TN_SHAPE(2, 2, 2, 2, 2)));
    tn_tensor *rolled = tn_roll(x, TN_INTS(1), TN_AXES(0, 1, 2, 3, 4, -1, 4));
    for (int i = 0; i < 32; i++)
        assert_true(value_of(rolled, i) == 31 - i);
    tn_tensor *padded = tn_pad(x, TN_INTS(1, 0), TN_PAD(.mode = TN_PAD_REFLECT));
    assert_shape(padded, 3, 3, 3, 3, 3);
    for (int i = 0; i < 243; i++) {
        int expected = 0;
        for (int bit = 0, rest = i; bit < 5; bit++, rest /= 3)
            expected |= (rest % 3 != 1) << bit;
        assert_true(value_of(padded, i) == expected);
    }
    assert_ok(tn_backward(tn_sum(padded, TN_ALL_AXES, false)));
    for (int i = 0; i < 32; i++)
        assert_true(value_of(tn_grad(x), i) == 1 << __builtin_popcount((unsigned)i));
}

TEST_CASE(broadcasts) {
    tn_tensor *views[2];
    assert_ok(tn_broadcast_arrays(TN_TENSORS(VECTOR(7, 8, 9), MATRIX()), views));
    assert_values(views[0], 0, 7, 8, 9, 7, 8, 9);
    int64_t sizes[2];
    int rank;
    assert_ok(tn_broadcast_shapes((tn_ints[]){TN_SHAPE(5, 1), TN_SHAPE(0)}, 2, sizes, &rank));
    assert_true(rank == 2 && sizes[0] == 5 && sizes[1] == 0);
    assert_fails(tn_broadcast_shapes((tn_ints[]){TN_SHAPE(2), TN_SHAPE(3)}, 2, sizes, &rank),
                 TN_ERROR_BROADCAST, "2 != 3");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED_TEST(concat_and_stack),
        SCOPED_TEST(many_pieces_and_their_gradients),
        SCOPED_TEST(splits),
        SCOPED_TEST(repeats_and_tiles),
        SCOPED_TEST(rolls),
        SCOPED_TEST(pads),
        SCOPED_TEST(more_axes_than_one_pass_takes),
        SCOPED_TEST(broadcasts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
