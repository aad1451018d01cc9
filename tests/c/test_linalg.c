/* Linear algebra from C: values by hand, both kinds of kernel in each dtype, and mistakes. */
#include "layouts.h"

static const tn_dtype dtypes[] = {TN_F32, TN_F64, TN_C64, TN_C128};

static tn_tensor *adjoint(tn_tensor *x) {
    return tn_matrix_transpose(tn_conj(x));
}

static double tolerance_of(tn_dtype dtype) {
    return dtype == TN_F32 || dtype == TN_C64 ? 1e-4 : 1e-12;
}

/* u diag(s) vh */
static tn_tensor *rebuilt(tn_tensor *u, tn_tensor *s, tn_tensor *vh) {
    return tn_matmul(tn_multiply(u, tn_unsqueeze(s, -2)), vh);
}

TEST_CASE(agrees_with_hand_calculations) {
    tn_tensor *a = TENSOR(TN_F64, TN_SHAPE(2, 2), 4, 2, 2, 10), *sign, *logarithm, *discarded;
    assert_values(tn_linalg_solve(a, VECTOR(8, 22)), 1e-15, 1, 2);
    assert_values(tn_linalg_solve_triangular(a, VECTOR(8, 20), true, NULL), 1e-15, 1, 2);
    assert_values(tn_linalg_cholesky(a, false), 1e-15, 2, 0, 1, 3);
    assert_values(tn_linalg_det(a), 1e-15, 36);
    assert_ok(tn_linalg_slogdet(tn_flip(a, TN_AXES(0)), &sign, &logarithm));
    assert_values(sign, 0, -1);
    assert_values(logarithm, 1e-15, log(36));
    assert_values(tn_linalg_eigvalsh(a), 1e-15, 7 - sqrt(13), 7 + sqrt(13));
    assert_ok(tn_linalg_truncated_svd(a, NULL, NULL, NULL, &discarded, TN_TRUNCATION(.rank = 1)));
    assert_values(discarded, 1e-14, pow(7 - sqrt(13), 2));
    assert_values(tn_linalg_matrix_norm(a, TN_NORM_NUCLEAR, false), 1e-15, 14);
    assert_values(tn_linalg_cross(VECTOR(1, 0, 0), VECTOR(0, 1, 0), -1), 0, 0, 0, 1);
}

static void check_factors(tn_tensor *x) {
    double tolerance = tolerance_of(tn_dtype_of(x));
    tn_tensor *first, *second, *third;
    assert_ok(tn_linalg_lu(x, &first, &second, &third));
    assert_close(tn_matmul(first, tn_matmul(second, third)), x, tolerance);
    assert_ok(tn_linalg_qr(x, TN_FACTORS_COMPLETE, &first, &second));
    assert_close(tn_matmul(first, second), x, tolerance);
    assert_ok(tn_linalg_svd(x, TN_FACTORS_REDUCED, &first, &second, &third, NULL));
    assert_close(rebuilt(first, second, third), x, tolerance);
}

static void check_positive(tn_tensor *a, tn_tensor *b) {
    double tolerance = tolerance_of(tn_dtype_of(a));
    tn_tensor *values, *vectors, *l = tn_linalg_cholesky(a, false);
    tn_tensor *root = tn_linalg_matrix_sqrt(a);
    assert_close(tn_matmul(a, tn_linalg_solve(a, b)), b, tolerance);
    assert_close(tn_matmul(l, adjoint(l)), a, tolerance);
    assert_close(tn_matmul(root, root), a, tolerance);
    assert_ok(tn_linalg_eigh(a, &values, &vectors, NULL));
    assert_close(rebuilt(vectors, values, adjoint(vectors)), a, tolerance);
    assert_ok(tn_linalg_eig(a, &values, &vectors, NULL));
    assert_close(tn_matmul(a, vectors), tn_multiply(vectors, tn_unsqueeze(values, -2)), tolerance);
}

/* A batch that ends inside a vector, both ways round, and then one for LAPACK. */
TEST_CASE(factors_multiply_back) {
    needs_lapack();
    const int64_t shapes[][3] = {{19, 5, 3}, {9, 2, 7}, {2, 11, 9}};
    for (int i = 0; i < 12; i++) {
        const int64_t *shape = shapes[i / 4];
        tn_tensor *x = noise(dtypes[i % 4], (tn_ints){shape, 3}, (uint64_t)i);
        check_factors(x);
        tn_tensor *one = tn_eye(shape[1], shape[1], 0, dtypes[i % 4]);
        check_positive(tn_add(tn_matmul(x, adjoint(x)), one), x);
    }
}

TEST_CASE(refuses_what_does_not_fit) {
    tn_tensor *wide = noise(TN_F32, TN_SHAPE(2, 3), 0), *eye = tn_eye(2, 2, 0, TN_F32), *out = eye;
    assert_fails(tn_linalg_inv(wide), TN_ERROR_SHAPE_MISMATCH, "[2, 3] are not square");
    assert_fails(tn_linalg_det(VECTOR(1)), TN_ERROR_WRONG_RANK, "two axes");
    assert_fails(tn_linalg_svdvals(tn_astype(eye, TN_F16)), TN_ERROR_UNSUPPORTED_DTYPE, "astype");
    assert_fails(tn_linalg_solve(eye, VECTOR(1, 2)), TN_ERROR_DTYPE_MISMATCH, "tn_astype");
    assert_fails(tn_linalg_solve(eye, adjoint(wide)), TN_ERROR_SHAPE_MISMATCH, "[3, 2]");
    assert_fails(tn_linalg_pinv(eye, wide), TN_ERROR_BROADCAST, "rtol");
    assert_fails(tn_linalg_eigh(eye, NULL, NULL, TN_VECTORS(.broadening = -1)),
                 TN_ERROR_BAD_ARGUMENT, "-1");
    assert_fails(tn_linalg_qr(NULL, TN_FACTORS_REDUCED, &out, NULL), TN_ERROR_NULL_ARGUMENT, "qr");
    assert_null(out);
    tn_tensor *pair = tn_stack(TN_TENSORS(eye, tn_negative(eye)), 0);
    assert_fails(tn_linalg_cholesky(pair, false), TN_ERROR_BAD_MATRIX, "at [1] of a batch");
}

static tn_tensor *total(tn_tensor *x) {
    return tn_sum(x, TN_ALL_AXES, false);
}

static void differentiate_some_functions(void) {
    tn_tensor *x = tn_add(tn_eye(2, 2, 0, TN_F64), tn_eye(2, 2, 1, TN_F64)), *u;
    tn_set_requires_grad(x, true);
    tn_linalg_svd(x, TN_FACTORS_COMPLETE, &u, NULL, NULL, NULL);
    tn_tensor *large = tn_linalg_inv(tn_eye(9, 9, 0, TN_F64));
    tn_tensor *sum = tn_add(tn_linalg_matrix_exp(x), tn_linalg_pinv(x, NULL));
    tn_backward(tn_add(total(u ? tn_add(sum, u) : sum), tn_add(tn_linalg_det(x), total(large))));
}

static void differentiate_at_repeated_values(void) {
    tn_tensor *x = tn_matmul(tn_eye(3, 2, 0, TN_F64), tn_eye(2, 3, 0, TN_F64)), *s, *w;
    tn_set_requires_grad(x, true);
    tn_linalg_svd(x, TN_FACTORS_COMPLETE, NULL, &s, NULL, NULL);
    tn_linalg_eig(x, &w, NULL, NULL);
    if (s && w)
        tn_backward(total(tn_add(s, tn_real(w))));
}

TEST_CASE(survives_failed_allocations) {
    needs_lapack();
    FAIL_EACH_ALLOCATION()
        differentiate_at_repeated_values();
    FAIL_EACH_ALLOCATION()
        differentiate_some_functions();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED_TEST(agrees_with_hand_calculations),
        SCOPED_TEST(factors_multiply_back),
        SCOPED_TEST(refuses_what_does_not_fit),
        SCOPED_TEST(survives_failed_allocations),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
