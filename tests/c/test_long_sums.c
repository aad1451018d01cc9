/* Sums that are long enough to be taken in stretches, or in a wider table. */
#include "support.h"

TEST_CASE(a_long_product_counts_each_term_once) {
    for (int64_t batch = 1; batch <= 2; batch++) {
        tn_tensor *a = tn_ones(TN_SHAPE(batch, 3, 70001), TN_F32);
        tn_tensor *c = tn_matmul(a, tn_ones(TN_SHAPE(batch, 70001, 5), TN_F32));
        assert_values(tn_min(c, TN_ALL_AXES, false), 0, 70001);
        assert_values(tn_max(c, TN_ALL_AXES, false), 0, 70001);
    }
}

TEST_CASE(the_gradient_of_a_filter_counts_each_window_once) {
    tn_tensor *weight = tn_zeros(TN_SHAPE(1, 1, 1, 3), TN_F32);
    tn_set_requires_grad(weight, true);
    tn_tensor *y = tn_conv2d(tn_ones(TN_SHAPE(301, 1, 30, 33), TN_F32), weight, NULL, NULL);
    tn_backward(tn_sum(y, TN_ALL_AXES, false));
    assert_values(tn_grad(weight), 0, 301 * 30 * 31, 301 * 30 * 31, 301 * 30 * 31);
}

/* In f32, 2^24 + 1 is 2^24. */
TEST_CASE(small_values_add_up_at_one_index) {
    tn_tensor *table = tn_multiply(tn_ones(TN_SHAPE(2, 11), TN_F32), tn_scalar(1 << 24, TN_F32));
    tn_tensor *sums = tn_index_add(table, 0, tn_ones(TN_SHAPE(2000), TN_I64),
                                   tn_ones(TN_SHAPE(2000, 11), TN_F32));
    assert_values(tn_min(sums, TN_AXES(1), false), 0, 1 << 24, (1 << 24) + 2000);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED_TEST(a_long_product_counts_each_term_once),
        SCOPED_TEST(the_gradient_of_a_filter_counts_each_window_once),
        SCOPED_TEST(small_values_add_up_at_one_index),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
