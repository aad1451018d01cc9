/* The batch loader. */
#include "support.h"

enum { SAMPLES = 50 };

TEST_CASE(batches_come_in_order_with_a_short_last_one) {
    tn_loader *loader = tn_loader_new(TN_TENSORS(VECTOR(1, 2, 3)), TN_LOADER(.batch_size = 2));
    assert_int_equal(tn_loader_length(loader), 2);
    tn_tensor *batch;
    for (int epoch = 0; epoch < 2; epoch++) {
        assert_int_equal(tn_loader_epoch(loader), epoch);
        assert_true(tn_loader_next(loader, &batch));
        tn_loader_restart(loader);
        assert_true(tn_loader_next(loader, &batch));
        assert_values(batch, 0, 1, 2);
        assert_true(tn_loader_next(loader, &batch));
        assert_values(batch, 0, 3);
        assert_false(tn_loader_next(loader, &batch));
    }
}

TEST_CASE(an_epoch_may_have_no_batch) {
    tn_tensor *batch;
    tn_loader *dropping =
        tn_loader_new(TN_TENSORS(VECTOR(1, 2, 3)), TN_LOADER(.batch_size = 4, .drop_last = true));
    assert_int_equal(tn_loader_length(dropping), 0);
    assert_false(tn_loader_next(dropping, &batch));
    tn_tensor *empty = tn_empty(TN_SHAPE(0, 2), TN_F32);
    assert_false(
        tn_loader_next(tn_loader_new(TN_TENSORS(empty), TN_LOADER(.shuffle = true)), &batch));
}

static tn_loader *shuffling_loader(uint64_t seed) {
    tn_tensor *labels = tn_arange(0, SAMPLES, 1, TN_U8),
              *rows = tn_arange(0, 2 * SAMPLES, 1, TN_F32);
    return tn_loader_new(
        TN_TENSORS(labels, tn_reshape(rows, TN_SHAPE(SAMPLES, 2))),
        TN_LOADER(.batch_size = 7, .shuffle = true, .generator = tn_generator_new(seed)));
}

/* Checks that each sample comes once, beside its row. */
static void read_epoch(tn_loader *loader, int order[SAMPLES]) {
    tn_tensor *batch[2];
    uint64_t seen = 0;
    int count = 0;
    while (tn_loader_next(loader, batch))
        for (int i = 0; i < tn_size(batch[0], 0); i++) {
            int label = order[count++] = (int)value_of(batch[0], i);
            assert_true(value_of(batch[1], 2 * i + 1) == 2 * label + 1);
            seen |= (uint64_t)1 << label;
        }
    assert_true(count == SAMPLES && seen == ((uint64_t)1 << SAMPLES) - 1);
}

TEST_CASE(a_seed_fixes_a_new_order_for_each_epoch) {
    int first[SAMPLES], second[SAMPLES], again[SAMPLES];
    tn_loader *loader = shuffling_loader(1);
    read_epoch(loader, first);
    read_epoch(loader, second);
    assert_memory_not_equal(first, second, sizeof first);
    read_epoch(shuffling_loader(1), again);
    assert_memory_equal(first, again, sizeof first);
    read_epoch(shuffling_loader(2), again);
    assert_memory_not_equal(first, again, sizeof first);
}

TEST_CASE(bad_arguments_are_named) {
    assert_fails(tn_loader_new(TN_TENSORS(VECTOR(1, 2), VECTOR(1)), NULL), TN_ERROR_SHAPE_MISMATCH,
                 "tensor 1 has shape [1] and tensor 0 has [2]");
    assert_fails(tn_loader_new(TN_TENSORS(tn_scalar(1, TN_F32)), NULL), TN_ERROR_WRONG_RANK,
                 "tensor 0");
    assert_fails(tn_loader_new(TN_TENSORS(VECTOR(1)), TN_LOADER(.batch_size = 0)),
                 TN_ERROR_BAD_ARGUMENT, "batch_size is 0");
    assert_fails(tn_loader_next(NULL, NULL), TN_ERROR_NULL_ARGUMENT, "loader");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED_TEST(batches_come_in_order_with_a_short_last_one),
        SCOPED_TEST(an_epoch_may_have_no_batch),
        SCOPED_TEST(a_seed_fixes_a_new_order_for_each_epoch),
        SCOPED_TEST(bad_arguments_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
