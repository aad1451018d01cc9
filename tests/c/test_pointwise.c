/* The pointwise functions on tensors: composites, special cases, and every row's derivatives. */
#include "ops/program.h"
#include "support.h"

#include <float.h>

static tn_tensor *complex_scalar(double re, double im) {
    return tn_from_number(tn_complex_number(re, im), TN_C128);
}

static void assert_parts(tn_tensor *t, double re, double im) {
    assert_values(tn_view_as_real(t), 1e-15, re, im);
}

/* The derivative of the sum of `y` by `x`, itself differentiable. */
static tn_tensor *gradient(tn_tensor *y, tn_tensor *x) {
    tn_tensor *grad = NULL, *ones = tn_broadcast_to(tn_scalar_like(y, 1), tn_shape(y));
    if (tn_requires_grad(y))
        assert_ok(tn_autograd_grad(
            TN_TENSORS(y), TN_TENSORS(x), &grad,
            TN_BACKWARD(.seeds = TN_TENSORS(ones), .create_graph = true, .allow_unused = true)));
    return grad ? grad : tn_broadcast_to(tn_scalar_like(x, 0), tn_shape(x));
}

/* A real number that depends on both parts of `t`. */
static tn_tensor *probe(tn_tensor *t, int seed) {
    return tn_real(tn_multiply(t, noise(tn_dtype_of(t), TN_NO_AXES, (uint64_t)seed)));
}

/* A real function of a row's result, or for order 1, of all its first derivatives. */
static tn_tensor *objective(tn_opcode row, tn_tensor *const *operands, int order) {
    tn_tensor *value = probe(tn_apply_row(row, operands), 9), *sum = tn_scalar(0, TN_F64);
    for (int i = tn_rows[row].form == TN_FORM_SELECT; order && i < tn_rows[row].arity; i++)
        sum = tn_add(sum, probe(gradient(value, operands[i]), i + 1));
    return order ? sum : value;
}

static void check_derivative(tn_opcode row, tn_tensor *const *operands, int input, int order) {
    tn_tensor *x = operands[input], *direction = noise(tn_dtype_of(x), TN_NO_AXES, 7);
    tn_tensor *grad = gradient(objective(row, operands, order), x);
    double actual = value_of(tn_real(tn_multiply(tn_conj(grad), direction)), 0), expected = 0;
    for (int side = -1; side <= 1; side += 2) {
        tn_tensor *moved[3] = {operands[0], operands[1], operands[2]};
        moved[input] = tn_add(x, tn_multiply(direction, tn_scalar_like(x, side * 1e-6)));
        expected += side * value_of(objective(row, moved, order), 0) / 2e-6;
    }
    if (!(fabs(actual - expected) <= 1e-7 * (1 + fabs(expected))))
        fail_msg("%s %s, input %d, derivative %d: %.10g, not %.10g", tn_dtype_name(tn_dtype_of(x)),
                 tn_rows[row].name, input, order + 1, actual, expected);
}

/* Returns whether the point is in the row's domain. */
static bool check_derivatives_at(tn_opcode row, tn_dtype dtype, const double point[3]) {
    int first = tn_rows[row].form == TN_FORM_SELECT;
    tn_tensor *operands[3];
    tn_scope_begin();
    for (int i = 0; i < 3; i++)
        operands[i] = i < first         ? tn_scalar(point[0] > 0, TN_BOOL)
                      : dtype == TN_F64 ? variable(tn_scalar(point[i], dtype))
                                        : variable(complex_scalar(point[i], point[(i + 1) % 3]));
    bool defined = !value_of(tn_isnan(tn_apply_row(row, operands)), 0);
    for (int input = first; defined && input < tn_rows[row].arity; input++)
        for (int order = 0; order < 2; order++)
            check_derivative(row, operands, input, order);
    assert_ok(tn_scope_end());
    return defined;
}

TEST_CASE(every_row_matches_finite_differences_to_second_order) {
    const double points[][3] = {
        {0.3, 0.7, 0.9}, {-0.6, -1.3, 0.4}, {1.8, -0.4, 1.1}, {0.7, 1.6, -0.2}};
    for (tn_opcode row = 0; row < TN_ROW_COUNT; row++)
        for (tn_dtype dtype = TN_F64; dtype <= TN_C128; dtype += TN_C128 - TN_F64) {
            if (tn_rows[row].form == TN_FORM_TEST || !tn_isdtype(dtype, tn_rows[row].kinds))
                continue;
            bool checked = false;
            for (size_t i = 0; i < sizeof points / sizeof *points; i++)
                checked |= check_derivatives_at(row, dtype, points[i]);
            assert_true(checked);
        }
}

TEST_CASE(kinks_follow_pytorch) {
    tn_tensor *x = variable(VECTOR(-1, 0, 1, 2)), *z = variable(VECTOR(0, 0, 0, 2));
    assert_values(gradient(tn_relu(x), x), 0, 0, 0, 1, 1);
    assert_values(gradient(tn_abs(x), x), 0, -1, 0, 1, 1);
    assert_values(gradient(tn_maximum(x, z), x), 0, 0, 0.5, 1, 0.5);
    assert_values(gradient(tn_minimum(x, z), x), 0, 1, 0.5, 0, 0.5);
    assert_values(gradient(tn_clip(x, VECTOR(0), VECTOR(1)), x), 0, 0, 1, 1, 0);
    assert_values(gradient(tn_clip(x, z, NULL), z), 0, 1, 0, 0, 0);

    tn_tensor *base = variable(VECTOR(0, 0, 0)), *power = variable(VECTOR(0, 1, 2));
    tn_tensor *slope = gradient(tn_pow(base, power), base);
    assert_values(slope, 0, 0, 1, 0);
    assert_values(gradient(slope, base), 0, 0, 0, 2);
    assert_values(gradient(tn_pow(base, power), power), 0, 0, 0, 0);
}

TEST_CASE(a_zero_upstream_gradient_stays_zero) {
    tn_tensor *x = variable(VECTOR(-1, -4, 4));
    assert_values(gradient(tn_where(tn_greater(x, VECTOR(0)), tn_sqrt(x), x), x), 0, 1, 1, 0.25);
    x = variable(VECTOR(0));
    assert_values(gradient(gradient(tn_square(tn_sin(x)), x), x), 0, 2);
}

TEST_CASE(activations_and_their_slopes_reach_their_limits) {
    tn_tensor *(*const activations[])(tn_tensor *) = {tn_relu, tn_softplus, tn_silu, tn_gelu,
                                                      tn_gelu_tanh};
    for (size_t i = 0; i < sizeof activations / sizeof *activations; i++) {
        tn_tensor *x = variable(
            TENSOR(TN_F32, TN_SHAPE(6), -INFINITY, -0x1p100, -200, 100, 0x1p100, INFINITY));
        tn_tensor *y = activations[i](x), *slope = gradient(y, x);
        assert_values(y, 0, 0, 0, 0, 100, 0x1p100, INFINITY);
        assert_values(slope, 0, 0, 0, 0, 1, 1, 1);
        assert_values(gradient(slope, x), 1e-30, 0, 0, 0, 0, 0, 0);
        assert_values(activations[i](VECTOR(NAN)), 0, NAN);
    }
    assert_values(tn_silu(VECTOR(1)), 1e-15, 0.7310585786300049);
    assert_values(tn_gelu(VECTOR(1)), 1e-15, 0.8413447460685429);
    assert_values(tn_gelu_tanh(VECTOR(1)), 1e-15, 0.8411919906082768);
}

TEST_CASE(nan_spreads_and_infinities_meet) {
    tn_tensor *x = VECTOR(NAN, 1, -INFINITY, INFINITY, 1000),
              *z = VECTOR(1, NAN, -INFINITY, INFINITY, 1000);
    assert_values(tn_maximum(x, z), 0, NAN, NAN, -INFINITY, INFINITY, 1000);
    assert_values(tn_minimum(x, z), 0, NAN, NAN, -INFINITY, INFINITY, 1000);
    assert_values(tn_clip(x, NULL, z), 0, NAN, NAN, -INFINITY, INFINITY, 1000);
    assert_values(tn_logaddexp(x, z), 1e-15, NAN, NAN, -INFINITY, INFINITY, 1000 + M_LN2);
    assert_values(tn_isfinite(x), 0, 0, 1, 0, 0, 1);
    assert_values(tn_floor_divide(VECTOR(1, 1, INFINITY), VECTOR(0.1, -INFINITY, 2)), 0, 9, 0,
                  INFINITY);
}

TEST_CASE(complex_powers_signs_and_tests) {
    assert_parts(tn_pow(complex_scalar(1, 2), complex_scalar(3, 0)), -11, -2);
    assert_parts(tn_pow(complex_scalar(1, 1), complex_scalar(-2, 0)), 0, -0.5);
    assert_parts(tn_pow(complex_scalar(0, 1), complex_scalar(0, 1)), exp(-M_PI / 2), 0);
    assert_parts(tn_pow(complex_scalar(0, 0), complex_scalar(0.5, 1)), 0, 0);
    assert_parts(tn_pow(complex_scalar(NAN, 0), complex_scalar(0, 0)), 1, 0);
    assert_parts(tn_sign(complex_scalar(DBL_MAX, -DBL_MAX)), M_SQRT1_2, -M_SQRT1_2);
    assert_parts(tn_sign(complex_scalar(0, 0)), 0, 0);
    assert_parts(tn_round(complex_scalar(2.5, -3.5)), 2, -4);
    assert_parts(tn_log10(complex_scalar(-100, 0)), 2, M_PI * M_LOG10E);
    assert_parts(tn_divide(complex_scalar(1, -1), complex_scalar(0, 0)), INFINITY, -INFINITY);
    assert_values(tn_abs(complex_scalar(3e300, 4e300)), 1e-15, 5e300);
    assert_values(tn_isinf(complex_scalar(NAN, -INFINITY)), 0, 1);
    assert_values(tn_isnan(complex_scalar(1, NAN)), 0, 1);
}

TEST_CASE(clip_takes_missing_bounds) {
    tn_tensor *x = TENSOR(TN_I8, TN_SHAPE(3), -128, 0, 127), *five = tn_scalar(5, TN_I8);
    assert_values(tn_clip(x, five, NULL), 0, 5, 5, 127);
    assert_values(tn_clip(x, NULL, five), 0, -128, 0, 5);
    assert_values(tn_clip(x, NULL, NULL), 0, -128, 0, 127);
    assert_values(tn_clip(VECTOR(0, 9), VECTOR(3), VECTOR(2)), 0, 2, 2);
    assert_true(element_of(tn_clip(tn_scalar(UINT64_MAX, TN_U64), NULL, NULL), 0).u == UINT64_MAX);
    assert_int_equal(tn_dtype_of(tn_clip(tn_scalar(1, TN_F16), NULL, NULL)), TN_F16);
    assert_fails(tn_clip(x, NULL, VECTOR(1)), TN_ERROR_DTYPE_MISMATCH, "clip: ");
    assert_fails(tn_clip(VECTOR(1, 2), VECTOR(1, 2, 3), NULL), TN_ERROR_BROADCAST, "clip: ");
    assert_fails(tn_clip(complex_scalar(1, 1), NULL, NULL), TN_ERROR_UNSUPPORTED_DTYPE, "c128");
    assert_fails(tn_clip(NULL, x, x), TN_ERROR_NULL_ARGUMENT, "clip");
}

static uint16_t next_bits(uint16_t bits, uint16_t infinity, bool up) {
    uint16_t size = bits & 0x7fff;
    bool outward = up != (bits >> 15);
    if (size == 0)
        return up ? 1 : 0x8001;
    return (uint16_t)(!outward ? bits - 1 : size == infinity ? bits : bits + 1);
}

TEST_CASE(nextafter_steps_through_every_16_bit_float) {
    static uint16_t all[1 << 16];
    for (int i = 0; i < 1 << 16; i++)
        all[i] = (uint16_t)i;
    for (tn_dtype dtype = TN_F16; dtype <= TN_BF16; dtype++) {
        uint16_t infinity = dtype == TN_F16 ? 0x7c00 : 0x7f80;
        tn_tensor *x = tn_from_data(all, sizeof all, TN_SHAPE(1 << 16), dtype);
        for (int up = 0; up < 2; up++) {
            const uint16_t *y =
                tn_data(tn_nextafter(x, tn_scalar(up ? INFINITY : -INFINITY, dtype)));
            for (int i = 0; i < 1 << 16; i++)
                if ((i & 0x7fff) > infinity)
                    assert_true((y[i] & 0x7fff) > infinity);
                else
                    assert_int_equal(y[i], next_bits(all[i], infinity, up));
        }
    }
    assert_values(tn_nextafter(VECTOR(1), VECTOR(2)), 0, 1 + DBL_EPSILON);
    assert_fails(tn_nextafter(tn_scalar(1, TN_I8), tn_scalar(1, TN_I8)), TN_ERROR_UNSUPPORTED_DTYPE,
                 "nextafter");
}

TEST_CASE(isclose_follows_numpy) {
    tn_tensor *x = VECTOR(1, 1, INFINITY, 1, INFINITY, NAN, 0),
              *z = VECTOR(1 + 1e-6, 1.1, INFINITY, INFINITY, -INFINITY, NAN, 1e-9);
    assert_values(tn_isclose(x, z, NULL), 0, 1, 0, 1, 0, 0, 0, 1);
    assert_values(tn_isclose(x, z, TN_ISCLOSE(.rtol = 0.1, .atol = 0, .equal_nan = true)), 0, 1, 1,
                  1, 0, 0, 1, 0);
    assert_values(tn_isclose(VECTOR(1, 2), complex_scalar(1, 1e-7), NULL), 0, 1, 0);
    assert_values(tn_isclose(TENSOR(TN_I8, TN_SHAPE(2), -128, 126), tn_scalar(127, TN_I8),
                             TN_ISCLOSE(.atol = 1)),
                  0, 0, 1);
    assert_values(tn_isclose(tn_scalar(INT64_MAX, TN_I64), tn_scalar(INT64_MAX - 1, TN_I64),
                             TN_ISCLOSE(.rtol = 0)),
                  0, 0);
    assert_values(tn_isclose(TENSOR(TN_BOOL, TN_SHAPE(2), 0, 1), tn_scalar(1, TN_BOOL), NULL), 0, 0,
                  1);
    assert_values(tn_isclose(TENSOR(TN_F16, TN_SHAPE(2), 60000, 1), tn_scalar(1, TN_F16), NULL), 0,
                  0, 1);
    assert_values(tn_isclose(variable(x), z, NULL), 0, 1, 0, 1, 0, 0, 0, 1);
    assert_fails(tn_isclose(x, z, TN_ISCLOSE(.rtol = -1)), TN_ERROR_BAD_ARGUMENT, "rtol is -1");
    assert_fails(tn_isclose(x, tn_scalar(1, TN_F32), NULL), TN_ERROR_DTYPE_MISMATCH, "tn_astype");
}

TEST_CASE(in_place_forms_write_their_first_operand) {
    tn_tensor *a = TENSOR(TN_I32, TN_SHAPE(2, 2), 0, 1, 2, 3), *two = tn_scalar(2, TN_I32);
    assert_ok(tn_add_(a, tn_matrix_transpose(a)));
    assert_values(a, 0, 0, 3, 3, 6);
    assert_ok(tn_pow_(a, two));
    assert_ok(tn_bitwise_right_shift_(a, two));
    assert_values(a, 0, 0, 2, 2, 9);
    assert_fails(tn_divide_(a, two), TN_ERROR_UNSUPPORTED_DTYPE, "divide");
    assert_fails(tn_subtract_(a, NULL), TN_ERROR_NULL_ARGUMENT, "subtract");
    assert_values(a, 0, 0, 2, 2, 9);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED_TEST(every_row_matches_finite_differences_to_second_order),
        SCOPED_TEST(kinks_follow_pytorch),
        SCOPED_TEST(a_zero_upstream_gradient_stays_zero),
        SCOPED_TEST(activations_and_their_slopes_reach_their_limits),
        SCOPED_TEST(nan_spreads_and_infinities_meet),
        SCOPED_TEST(complex_powers_signs_and_tests),
        SCOPED_TEST(clip_takes_missing_bounds),
        SCOPED_TEST(nextafter_steps_through_every_16_bit_float),
        SCOPED_TEST(isclose_follows_numpy),
        SCOPED_TEST(in_place_forms_write_their_first_operand),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
