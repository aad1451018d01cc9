/* Random draws: the stream against Random123's Philox, and the distributions by their statistics.
 * Each bound is about five standard errors, and the seeds are fixed. */
#include "support.h"

#include <Random123/philox.h>
#include <pthread.h>
#include <stdlib.h>

#define SEED 0x123456789abcdef1U
#define LATE_DRAW 0x500000007U

static uint64_t reference_word(uint64_t key, uint64_t number, int64_t i, int bits) {
    int64_t per_block = 128 / bits, at = i % per_block;
    philox4x32_ctr_t counter = {
        {(uint32_t)(i / per_block), 0, (uint32_t)number, (uint32_t)(number >> 32)}};
    philox4x32_ctr_t block =
        philox4x32(counter, ((philox4x32_key_t){{(uint32_t)key, (uint32_t)(key >> 32)}}));
    return bits == 32 ? block.v[at] : block.v[2 * at] | (uint64_t)block.v[2 * at + 1] << 32;
}

static double mean_of(tn_tensor *x) {
    return tn_item(tn_mean(tn_astype(x, TN_F64), TN_ALL_AXES, false));
}

static double share_below(tn_tensor *x, double bound) {
    return mean_of(tn_less(tn_astype(x, TN_F64), tn_scalar(bound, TN_F64)));
}

TEST_CASE(the_stream_is_philox) {
    enum { COUNT = 70001 };
    const uint64_t words[] = {SEED, LATE_DRAW};
    assert_ok(tn_set_rng_state(NULL, tn_from_data(words, sizeof words, TN_SHAPE(2), TN_U64)));
    tn_tensor *singles = tn_rand(TN_SHAPE(COUNT), TN_F32, NULL);
    tn_tensor *doubles = tn_rand(TN_SHAPE(COUNT), TN_F64, NULL);
    tn_tensor *dice = tn_randint(TN_SHAPE(COUNT), 1, 7, TN_I8, NULL);
    tn_tensor *dropped =
        tn_dropout(tn_matrix_transpose(tn_ones(TN_SHAPE(7, 100), TN_F32)), 0.75, true);
    for (int64_t i = 0; i < COUNT; i++) {
        assert_true(value_of(singles, i) ==
                    (double)(reference_word(SEED, LATE_DRAW, i, 32) >> 8) * 0x1p-24);
        assert_true(value_of(doubles, i) ==
                    (double)(reference_word(SEED, LATE_DRAW + 1, i, 64) >> 11) * 0x1p-53);
        assert_int_equal(element_of(dice, i).i,
                         1 + ((__uint128_t)reference_word(SEED, LATE_DRAW + 2, i, 64) * 6 >> 64));
    }
    for (int64_t i = 0; i < 700; i++)
        assert_true(value_of(dropped, i) ==
                    (reference_word(SEED, LATE_DRAW + 3, i, 32) >= 0xc0000000 ? 4 : 0));
}

TEST_CASE(a_state_repeats_its_draws_on_any_number_of_threads) {
    tn_generator *generator = tn_generator_new(5);
    tn_tensor *before = tn_get_rng_state(generator),
              *first = tn_randn(TN_SHAPE(100001), TN_F32, generator);
    assert_values(tn_get_rng_state(generator), 0, 5, 1);
    int threads = tn_get_num_threads();
    assert_ok(tn_set_num_threads(3));
    assert_ok(tn_set_rng_state(generator, before));
    assert_close(tn_randn(TN_SHAPE(100001), TN_F32, generator), first, 0);
    assert_ok(tn_set_num_threads(threads));
    assert_ok(tn_manual_seed(5));
    assert_close(tn_randn(TN_SHAPE(100001), TN_F32, NULL), first, 0);
    assert_fails(tn_set_rng_state(NULL, first), TN_ERROR_BAD_ARGUMENT, "u64 of shape [2]");
}

enum { THREADS = 4, DRAWS = 200 };

static void *draw_many(void *values) {
    for (int i = 0; i < DRAWS; i++) {
        tn_tensor *t = tn_rand(TN_NO_AXES, TN_F64, NULL);
        ((double *)values)[i] = tn_item(t);
        tn_release(t);
    }
    return NULL;
}

TEST_CASE(threads_never_share_a_draw) {
    double values[THREADS][DRAWS];
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, draw_many, values[i]), 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    assert_shape(
        tn_unique_values(tn_from_data(values, sizeof values, TN_SHAPE(THREADS, DRAWS), TN_F64)),
        (int64_t)THREADS * DRAWS);
}

TEST_CASE(uniform_values_stay_below_the_upper_end) {
    assert_ok(tn_manual_seed(1));
    for (tn_dtype dtype = TN_F16; dtype <= TN_F64; dtype++) {
        tn_tensor *x = tn_uniform(TN_SHAPE(40000), -1, 3, dtype, NULL);
        assert_true(share_below(x, -1) == 0 && share_below(x, 3) == 1);
        assert_float_equal(share_below(x, 0), 0.25, 0.012);
        assert_true(share_below(tn_rand(TN_SHAPE(40000), dtype, NULL), 1) == 1);
    }
    assert_float_equal(mean_of(tn_imag(tn_rand(TN_SHAPE(40000), TN_C64, NULL))), 0.5, 0.008);
    assert_values(tn_uniform(TN_SHAPE(2), 2, 2, TN_F32, NULL), 0, 2, 2);
    assert_fails(tn_uniform(TN_SHAPE(2), 0, 1e6, TN_F16, NULL), TN_ERROR_BAD_ARGUMENT,
                 "finite in f16");
    assert_fails(tn_rand(TN_SHAPE(2), TN_I32, NULL), TN_ERROR_UNSUPPORTED_DTYPE, "rand");
}

TEST_CASE(normal_values) {
    assert_ok(tn_manual_seed(2));
    for (tn_dtype dtype = TN_F16; dtype <= TN_F64; dtype++) {
        tn_tensor *x = tn_normal(TN_SHAPE(40001), 1, 2, dtype, NULL);
        for (int z = -2; z <= 2; z++)
            assert_float_equal(share_below(x, 1 + 2 * z), erfc(-z / sqrt(2)) / 2, 0.013);
    }
    tn_tensor *halves = tn_square(tn_randn(TN_SHAPE(2, 40000), TN_F64, NULL));
    assert_float_equal(mean_of(tn_prod(halves, TN_AXES(0), false)), 1, 0.07);
    tn_tensor *z = tn_normal(TN_SHAPE(40000), 3, 1, TN_C128, NULL);
    assert_float_equal(mean_of(tn_real(z)), 3, 0.02);
    assert_float_equal(mean_of(tn_square(tn_imag(z))), 0.5, 0.02);
    assert_ok(tn_manual_seed(SEED));
    double u = (double)(reference_word(SEED, 0, 0, 64) >> 11) * 0x1p-53,
           v = (double)(reference_word(SEED, 0, 1, 64) >> 11) * 0x1p-53;
    assert_values(tn_randn(TN_NO_AXES, TN_F64, NULL), 1e-14,
                  sqrt(-2 * log(1 - u)) * cos(2 * M_PI * v));
    assert_fails(tn_normal(TN_SHAPE(2), 0, -1, TN_F32, NULL), TN_ERROR_BAD_ARGUMENT,
                 "deviation -1");
}

/* Without rejection, a third of a range of 3 * 2^62 would get half of the draws. */
TEST_CASE(integers_are_unbiased) {
    assert_ok(tn_manual_seed(3));
    tn_tensor *x = tn_randint(TN_SHAPE(30000), INT64_MIN, INT64_MAX / 2 + 1, TN_I64, NULL);
    tn_tensor *residues = tn_remainder(x, tn_scalar(3, TN_I64));
    assert_float_equal(share_below(residues, 1), 1.0 / 3, 0.014);
    assert_float_equal(share_below(residues, 2), 2.0 / 3, 0.014);
    assert_fails(tn_randint(TN_SHAPE(1), 3, 3, TN_I64, NULL), TN_ERROR_BAD_ARGUMENT, "no integer");
    assert_fails(tn_randint(TN_SHAPE(1), 0, 257, TN_U8, NULL), TN_ERROR_OVERFLOW,
                 "u8 cannot hold 256");
}

TEST_CASE(choices) {
    assert_ok(tn_manual_seed(4));
    tn_tensor *order = tn_randperm(1000, NULL), *all = tn_arange(0, 1000, 1, TN_I64);
    assert_close(tn_sort(order, 0, false), all, 0);
    assert_true(mean_of(tn_equal(order, all)) < 0.01);
    tn_tensor *chances = tn_broadcast_to(VECTOR(0, 0.3, 1), TN_SHAPE(20000, 3));
    assert_values(tn_mean(tn_bernoulli(chances, NULL), TN_AXES(0), false), 0.013, 0, 0.3, 1);
    assert_fails(tn_bernoulli(VECTOR(NAN), NULL), TN_ERROR_BAD_ARGUMENT, "from 0 to 1");

    tn_tensor *weights = VECTOR(0, 1, 0, 3, 4, 0),
              *rows = tn_broadcast_to(weights, TN_SHAPE(20000, 6));
    tn_tensor *with = tn_multinomial(weights, 20000, true, NULL),
              *without = tn_multinomial(rows, 3, false, NULL);
    tn_tensor *draws[] = {with, tn_select(without, 1, 0)};
    for (int i = 0; i < 2; i++) {
        assert_true(mean_of(tn_equal(tn_take(weights, draws[i], 0), VECTOR(0))) == 0);
        assert_values(tn_mean(tn_one_hot(draws[i], 6, TN_F64), TN_AXES(0), false), 0.013, 0, 0.125,
                      0, 0.375, 0.5, 0);
    }
    assert_close(tn_sort(without, 1, false), tn_broadcast_to(VECTOR(1, 3, 4), tn_shape(without)),
                 0);
    assert_fails(tn_multinomial(weights, 4, false, NULL), TN_ERROR_BAD_ARGUMENT, "positive weight");
    assert_fails(tn_multinomial(VECTOR(1, -1), 1, true, NULL), TN_ERROR_BAD_ARGUMENT,
                 "not negative");
}

TEST_CASE(dropout_and_its_derivatives) {
    tn_tensor *x = variable(tn_ones(TN_SHAPE(40000), TN_F32));
    assert_ok(tn_set_tangent(x, tn_ones_like(x)));
    tn_tensor *y = tn_dropout(x, 0.2, true);
    assert_float_equal(share_below(y, 1), 0.2, 0.01);
    assert_close(tn_tangent(y), y, 0);
    assert_ok(tn_backward(tn_sum(y, TN_ALL_AXES, false)));
    assert_close(tn_grad(x), y, 0);
    assert_ptr_equal(tn_dropout(x, 0.2, false), x);
    assert_values(tn_dropout(VECTOR(INFINITY, 1), 1, true), 0, 0, 0);
    assert_true(tn_is_meta(tn_dropout(tn_to(x, TN_META), 0.5, true)));
    assert_fails(tn_dropout(x, 1.5, true), TN_ERROR_BAD_ARGUMENT, "not 1.5");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED_TEST(the_stream_is_philox),
        SCOPED_TEST(a_state_repeats_its_draws_on_any_number_of_threads),
        SCOPED_TEST(threads_never_share_a_draw),
        SCOPED_TEST(uniform_values_stay_below_the_upper_end),
        SCOPED_TEST(normal_values),
        SCOPED_TEST(integers_are_unbiased),
        SCOPED_TEST(choices),
        SCOPED_TEST(dropout_and_its_derivatives),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
