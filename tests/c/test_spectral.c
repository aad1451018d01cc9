/* einsum and the FFT from C: values by hand, each method against the defining sum, and mistakes. */
#include "layouts.h"

#include "core/memo.h"

static tn_tensor *total(tn_tensor *x) {
    return tn_sum(x, TN_ALL_AXES, false);
}

TEST_CASE(agrees_with_hand_calculations) {
    tn_tensor *a = TENSOR(TN_F64, TN_SHAPE(2, 2), 1, 2, 3, 4), *x = VECTOR(1, 2, 3, 4);
    assert_values(tn_einsum("ii", TN_TENSORS(a)), 0, 5);
    assert_values(tn_einsum("ij,jk,k->i", TN_TENSORS(a, a, VECTOR(1, -1))), 0, -3, -7);
    tn_ints labels[] = {TN_INTS(TN_ELLIPSIS_LABEL, 1000), TN_INTS(-5, 1000)};
    assert_values(tn_einsum_labels(TN_TENSORS(a, a), labels, TN_ALL_AXES), 0, 5, 11, 11, 25);
    assert_values(tn_view_as_real(tn_fft_rfft(x, NULL)), 0, 10, 0, -2, 2, -2, 0);
    assert_values(tn_real(tn_fft_fftn(a, TN_FFTN(.norm = TN_FFT_ORTHO))), 1e-15, 5, -1, -2, 0);
    assert_values(tn_fft_fftshift(tn_fft_fftfreq(5, 0.1, TN_F64), TN_ALL_AXES), 0, -4, -2, 0, 2, 4);
}

static tn_tensor *fourier_matrix(int64_t n) {
    tn_tensor *k = tn_arange(0, n, 1, TN_I64);
    tn_tensor *powers = tn_remainder(tn_outer(k, k), tn_scalar(n, TN_I64));
    tn_tensor *step = tn_scalar(tn_complex_number(0, -2 * acos(-1) / (double)n), TN_C128);
    return tn_take(tn_exp(tn_multiply(tn_astype(k, TN_C128), step)), powers, 0);
}

static void check_length(tn_tensor *matrix, tn_dtype dtype, int64_t lines) {
    int64_t n = tn_size(matrix, 0);
    double tolerance = dtype == TN_C64 ? 2e-5 : 1e-13;
    tn_tensor *z = noise(dtype, TN_SHAPE(lines, n), 1), *x = tn_copy(tn_real(z));
    tn_tensor *expected = tn_astype(tn_matmul(tn_astype(z, TN_C128), matrix), dtype);
    assert_close(tn_fft_fft(z, NULL), expected, tolerance);
    tn_tensor *columns = tn_contiguous(tn_matrix_transpose(expected));
    assert_close(tn_fft_ifft(columns, TN_FFT(.axis = 0)), tn_matrix_transpose(z), tolerance);
    tn_tensor *half = tn_fft_rfft(x, NULL);
    assert_close(half, tn_narrow(tn_fft_fft(x, NULL), 1, 0, n / 2 + 1), tolerance);
    assert_close(tn_fft_irfft(half, TN_FFT(.n = n)), x, tolerance);
}

TEST_CASE(each_method_is_the_defining_sum) {
    static const int64_t lengths[] = {1, 2, 16, 22, 67, 105, 134, 264};
    for (size_t i = 0; i < sizeof lengths / sizeof *lengths; i++) {
        tn_tensor *matrix = fourier_matrix(lengths[i]);
        for (int64_t lines = 1; lines < 20; lines += 16) {
            check_length(matrix, TN_C64, lines);
            check_length(matrix, TN_C128, lines);
        }
    }
}

TEST_CASE(refuses_what_does_not_fit) {
    tn_tensor *x = VECTOR(1, 2), *narrow = tn_astype(x, TN_F32);
    assert_fails(tn_einsum(NULL, TN_TENSORS(x)), TN_ERROR_NULL_ARGUMENT, "subscripts");
    assert_fails(tn_einsum("i,i", TN_TENSORS(x, NULL)), TN_ERROR_NULL_ARGUMENT, "einsum");
    assert_fails(tn_einsum("i,i", TN_TENSORS(x, narrow)), TN_ERROR_DTYPE_MISMATCH, "tn_astype");
    assert_fails(tn_einsum_labels(TN_TENSORS(x), &TN_INTS(4), TN_INTS(5)), TN_ERROR_BAD_ARGUMENT,
                 "label 5");
    assert_fails(tn_fft_fft(tn_astype(x, TN_I32), NULL), TN_ERROR_UNSUPPORTED_DTYPE, "fft");
    assert_fails(tn_fft_fft(x, TN_FFT(.norm = (tn_fft_norm)3)), TN_ERROR_BAD_ARGUMENT, "norm");
    assert_fails(tn_fft_fftn(NULL, NULL), TN_ERROR_NULL_ARGUMENT, "fftn");
}

static int plans_made;

static const void *make_copy(tn_memo *memo, const void *key) {
    int *copy = tn_memo_alloc(memo, 1, sizeof *copy);
    *copy = *(const int *)key;
    plans_made++;
    return copy;
}

static void use_plan(int key) {
    tn_memo *memo = tn_memo_get(make_copy, &key, sizeof key);
    assert_int_equal(*(const int *)memo->value, key);
    tn_memo_release(memo);
}

TEST_CASE(the_cache_keeps_the_plans_that_were_used_last) {
    for (int key = 1; key <= 600; key++) {
        use_plan(key);
        use_plan(0);
    }
    assert_int_equal(plans_made, 601);
    use_plan(1);
    assert_int_equal(plans_made, 602);
    tn_memo *held = tn_memo_get(make_copy, &(int){600}, sizeof(int));
    tn_empty_cache();
    assert_int_equal(*(const int *)held->value, 600);
    tn_memo_release(held);
    use_plan(0);
    assert_int_equal(plans_made, 603);
}

static void plan_and_differentiate(void) {
    tn_empty_cache();
    tn_tensor *x = tn_ones(TN_SHAPE(2, 2), TN_F32);
    tn_set_requires_grad(x, true);
    tn_tensor *y = tn_einsum("ij,jk,kk,lm->il", TN_TENSORS(x, x, x, x));
    tn_backward(total(tn_real(tn_fft_rfftn(y, TN_FFTN(.s = TN_INTS(2, 134))))));
    tn_tensor *v = tn_ones(TN_SHAPE(2), TN_F32);
    tn_einsum("i,i,i,i,i,i,i,i,i,i,i", TN_TENSORS(v, v, v, v, v, v, v, v, v, v, v));
}

TEST_CASE(survives_failed_allocations) {
    FAIL_EACH_ALLOCATION()
        plan_and_differentiate();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED_TEST(agrees_with_hand_calculations),
        SCOPED_TEST(each_method_is_the_defining_sum),
        SCOPED_TEST(refuses_what_does_not_fit),
        SCOPED_TEST(the_cache_keeps_the_plans_that_were_used_last),
        SCOPED_TEST(survives_failed_allocations),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
