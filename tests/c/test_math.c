/* The accuracy and the special cases of the floating-point kernels, against libm in long double. */
#include "backend/cpu/pointwise.h"
#include "support.h"

#include <complex.h>
#include <float.h>
#include <string.h>

typedef long double wide;
typedef long double complex wide_complex;

enum { SAMPLES = 12000 };

/* clang-format off */
static const double landmarks[] = {
    0, 1, 2, 3, 0.5, 0.1, 1.5, 2.5, 7, 88.7, 89.4, 103.9, 709.7, 710.4, 745, 1e10, 1e30, 1e300,
    1 - 0x1p-24, 1 + 0x1p-23, 1 - 0x1p-53, 1 + 0x1p-52, 0x1p23 - 0.5, 0x1p52 - 0.5, 1e-20, 1e-40,
    1e-310, FLT_TRUE_MIN, FLT_MIN, FLT_MAX, DBL_TRUE_MIN, DBL_MIN, DBL_MAX, INFINITY, NAN};
/* clang-format on */
enum { SPECIALS = 2 * sizeof landmarks / sizeof *landmarks };

static wide get(const void *values, tn_dtype dtype, int i) {
    return dtype == TN_F32 ? ((const float *)values)[i] : ((const double *)values)[i];
}

/* Operand 0 or 1 of sample `i`. The samples are every pair of special values, and then in turn a
 * stride through all bit patterns and one through the sizes from 1/16 to 128. */
static void put_sample(void *values, int place, tn_dtype dtype, int i, int operand) {
    uint64_t bits = (uint64_t)i * (operand ? 0xc13fa9a902a6328f : 0x9e3779b97f4a7c15);
    uint32_t high = (uint32_t)(bits >> 32);
    int special = operand ? i / SPECIALS : i % SPECIALS;
    double value;
    float single;
    memcpy(&value, &bits, sizeof value);
    memcpy(&single, &high, sizeof single);
    if (i < SPECIALS * SPECIALS)
        value = special % 2 ? -landmarks[special / 2] : landmarks[special / 2];
    else if (i % 2)
        value = ldexp((double)(int64_t)bits, (int)(high % 8) - 63);
    else if (dtype == TN_F32)
        value = single;
    if (dtype == TN_F32)
        ((float *)values)[place] = (float)value;
    else
        ((double *)values)[place] = value;
}

static wide rounded(wide value, tn_dtype dtype) {
    return dtype == TN_F32 ? (float)value : (double)value;
}

static wide ulp(wide value, tn_dtype dtype) {
    wide least = dtype == TN_F32 ? FLT_MIN : DBL_MIN;
    return ldexpl(dtype == TN_F32 ? FLT_EPSILON : DBL_EPSILON, ilogbl(fmaxl(fabsl(value), least)));
}

/* The error in ULP of `size`; infinite for a wrong NaN, infinity or sign of zero. */
static double error_of(wide actual, wide exact, wide size, tn_dtype dtype) {
    if (isnan(exact) || isnan(actual))
        return isnan(exact) && isnan(actual) ? 0 : INFINITY;
    if (exact == 0 && actual == 0)
        return !signbit(exact) == !signbit(actual) ? 0 : INFINITY;
    if (actual == rounded(exact, dtype))
        return 0;
    return isinf(exact) ? INFINITY : (double)(fabsl(actual - exact) / ulp(size, dtype));
}

/* clang-format off */
static wide rsqrt(wide x)      { return 1 / sqrtl(x); }
static wide sigmoid(wide x)    { return 1 / (1 + expl(-x)); }
static wide softplus(wide x)   { return x > 50 ? x : log1pl(expl(x)); }
static wide relu(wide x)       { return x <= 0 ? 0 : x; }
static wide sign(wide x)       { return x > 0 ? 1 : x < 0 ? -1 : x == 0 ? 0 : x; }
static wide chain(wide x, wide z) { return x == 0 || z == 0 ? 0 : x * z; }
/* clang-format on */

static wide gelu(wide x) {
    return fmaxl(x, -100) * erfcl(-x / sqrtl(2)) / 2;
}

static wide python_remainder(wide x, wide z) {
    wide rest = fmodl(x, z);
    return rest == 0 ? copysignl(0, z) : (rest < 0) != (z < 0) ? rest + z : rest;
}

static wide floor_divide(wide x, wide z) {
    if (isinf(z) || !(fabsl(x / z) < 0x1p60))
        return x / z;
    return copysignl(roundl((x - python_remainder(x, z)) / z), x / z);
}

typedef struct {
    tn_opcode row;
    double ulps;
    wide (*unary)(wide);
    wide (*binary)(wide, wide);
} real_function;

#define ONE(row, ulps, exact) \
    { TN_OP_##row, ulps, exact, NULL }
#define TWO(row, ulps, exact) \
    { TN_OP_##row, ulps, NULL, exact }
/* clang-format off */
static const real_function real_functions[] = {
    ONE(floor, 0, floorl), ONE(ceil, 0, ceill), ONE(trunc, 0, truncl), ONE(round, 0, rintl),
    ONE(abs, 0, fabsl), ONE(sign, 0, sign), ONE(relu, 0, relu), TWO(copysign, 0, copysignl),
    ONE(sqrt, 0.501, sqrtl), ONE(rsqrt, 2, rsqrt), TWO(hypot, 2, hypotl), TWO(pow, 2, powl),
    TWO(chain, 0.501, chain), TWO(remainder, 0.501, python_remainder),
    TWO(floor_divide, 2, floor_divide),
    ONE(exp, 2, expl), ONE(expm1, 4, expm1l), ONE(log, 2, logl), ONE(log1p, 4, log1pl),
    ONE(log2, 4, log2l), ONE(log10, 2, log10l),
    ONE(sin, 4, sinl), ONE(cos, 4, cosl), ONE(tan, 4, tanl),
    ONE(asin, 4, asinl), ONE(acos, 4, acosl), ONE(atan, 4, atanl), TWO(atan2, 4, atan2l),
    ONE(sinh, 4, sinhl), ONE(cosh, 4, coshl), ONE(tanh, 4, tanhl),
    ONE(asinh, 4, asinhl), ONE(acosh, 4, acoshl), ONE(atanh, 4, atanhl),
    ONE(erf, 4, erfl), ONE(sigmoid, 4, sigmoid), ONE(softplus, 4, softplus),
    ONE(gelu, 4, gelu)};
/* clang-format on */

static double xs[2 * SAMPLES], zs[SAMPLES], ys[2 * SAMPLES];

/* Whether every sample is within the bound. Prints the worst if not. */
static bool sweep(const real_function *f, tn_dtype dtype) {
    tn_find_pointwise(f->row, dtype)(SAMPLES, ys, xs, zs, NULL);
    double worst = 0;
    int at = 0;
    for (int i = f->unary ? SPECIALS * (SPECIALS - 1) : 0; i < SAMPLES; i++) {
        wide x = get(xs, dtype, i);
        wide exact = f->unary ? f->unary(x) : f->binary(x, get(zs, dtype, i));
        double error = error_of(get(ys, dtype, i), exact, exact, dtype);
        at = error > worst ? i : at;
        worst = fmax(worst, error);
    }
    if (worst > f->ulps)
        print_error("%s %s(%.17Lg, %.17Lg) = %.17Lg is off by %g ULP\n", tn_dtype_name(dtype),
                    tn_rows[f->row].name, get(xs, dtype, at), get(zs, dtype, at),
                    get(ys, dtype, at), worst);
    return worst <= f->ulps;
}

TEST_CASE(real_functions_are_within_their_bounds) {
    bool good = true;
    for (tn_dtype dtype = TN_F32; dtype <= TN_F64; dtype++) {
        for (int i = 0; i < SAMPLES; i++) {
            put_sample(xs, i, dtype, i, 0);
            put_sample(zs, i, dtype, i, 1);
        }
        for (size_t i = 0; i < sizeof real_functions / sizeof *real_functions; i++)
            good &= sweep(&real_functions[i], dtype);
    }
    assert_true(good);
}

static void set(void *values, tn_dtype dtype, int i, wide value) {
    if (dtype == TN_F32)
        ((float *)values)[i] = (float)value;
    else
        ((double *)values)[i] = (double)value;
}

/* Exponents that have formulas of their own, and then those that take each base near overflow or
 * underflow, where the error of its logarithm counts most. */
TEST_CASE(powers_are_within_their_bound) {
    static const double simple[] = {-2, -1, -0.5, 0.5, 2, 3};
    const real_function power = TWO(pow, 2, powl);
    for (tn_dtype dtype = TN_F32; dtype <= TN_F64; dtype++) {
        for (int k = 0; k < 6; k++) {
            for (int i = 0; i < SAMPLES; i++) {
                put_sample(xs, i, dtype, i, 0);
                set(zs, dtype, i, simple[k]);
            }
            assert_true(sweep(&power, dtype));
        }
        for (int i = 0; i < SAMPLES; i++) {
            wide base = i % 4 < 2 ? 0.6 + 1.01 * i / SAMPLES : 0.951 + 0.1 * i / SAMPLES,
                 limit = dtype == TN_F32 ? 87 : 708;
            set(xs, dtype, i, base);
            set(zs, dtype, i, (i % 2 ? limit : -limit) / logl(base));
        }
        assert_true(sweep(&power, dtype));
    }
}

/* Just under a multiple, the rounded quotient is one too large. */
TEST_CASE(remainders_beside_multiples_are_exact) {
    const real_function rest = TWO(remainder, 0.501, python_remainder);
    const real_function whole = TWO(floor_divide, 0, floor_divide);
    for (tn_dtype dtype = TN_F32; dtype <= TN_F64; dtype++) {
        for (int i = 0; i < SAMPLES; i++) {
            set(zs, dtype, i, (i % 2 ? 0.1 : -0.7) * (1 + i % 97));
            wide multiple = get(zs, dtype, i) * (i % 3 ? i : -50 * i);
            set(xs, dtype, i, multiple + (i % 5 - 2) * ulp(multiple, dtype) / 2);
        }
        assert_true(sweep(&rest, dtype) && sweep(&whole, dtype));
    }
}

TEST_CASE(whole_powers_are_exact_where_they_fit) {
    for (tn_dtype dtype = TN_F32; dtype <= TN_F64; dtype++) {
        int64_t exact[SAMPLES], most = dtype == TN_F32 ? 1LL << 24 : 1LL << 53;
        int count = 0;
        for (int64_t base = 2; base < 500; base++)
            for (int64_t n = 1, power = base; power <= most; n++, power *= base) {
                set(xs, dtype, count, base);
                set(zs, dtype, count, n);
                exact[count++] = power;
            }
        tn_find_pointwise(TN_OP_pow, dtype)(count, ys, xs, zs, NULL);
        for (int i = 0; i < count; i++)
            assert_true(get(ys, dtype, i) == exact[i]);
    }
}

static wide_complex pair(wide re, wide im) {
    wide_complex value;
    memcpy(&value, (wide[]){re, im}, sizeof value);
    return value;
}

static wide_complex standard_tanh(wide_complex x) {
    bool saturated = isinf(creall(x)) && isfinite(cimagl(x));
    return saturated ? pair(copysignl(1, creall(x)), copysignl(0, cimagl(x))) : ctanhl(x);
}

static wide_complex standard_tan(wide_complex x) {
    wide_complex y = standard_tanh(pair(-cimagl(x), creall(x)));
    return pair(cimagl(y), -creall(y));
}

static wide_complex complex_expm1(wide_complex x) {
    wide_complex half = pair(creall(x) / 2, cimagl(x) / 2), y = cexpl(x) - 1;
    wide_complex small = 2 * cexpl(half) * csinhl(half);
    return cabsl(x) < 0.01 && x != 0 ? pair(creall(small), cimagl(y)) : y;
}

static wide_complex complex_log1p(wide_complex x) {
    wide re = creall(x), im = cimagl(x);
    wide_complex y = clogl(pair(1 + re, im));
    return cabsl(x) < 0.01 ? pair(log1pl(re * (2 + re) + im * im) / 2, cimagl(y)) : y;
}

/* clang-format off */
static const struct {
    tn_opcode row;
    wide_complex (*exact)(wide_complex);
} complex_functions[] = {
    {TN_OP_sqrt, csqrtl}, {TN_OP_exp, cexpl}, {TN_OP_expm1, complex_expm1}, {TN_OP_log, clogl},
    {TN_OP_log1p, complex_log1p}, {TN_OP_sin, csinl}, {TN_OP_cos, ccosl}, {TN_OP_tan, standard_tan},
    {TN_OP_sinh, csinhl}, {TN_OP_cosh, ccoshl}, {TN_OP_tanh, standard_tanh},
    {TN_OP_asin, casinl}, {TN_OP_acos, cacosl}, {TN_OP_atan, catanl},
    {TN_OP_asinh, casinhl}, {TN_OP_acosh, cacoshl}, {TN_OP_atanh, catanhl}};
/* clang-format on */

static wide_complex get_complex(const void *values, tn_dtype part, int i) {
    return pair(get(values, part, 2 * i), get(values, part, 2 * i + 1));
}

/* The error of the worse part, in ULP of the larger. Beside a NaN, a sign means nothing. */
static double complex_error(wide_complex actual, wide_complex exact, tn_dtype part) {
    wide a = creall(actual), b = cimagl(actual), c = creall(exact), d = cimagl(exact);
    wide size = fmaxl(isfinite(c) ? fabsl(c) : 0, isfinite(d) ? fabsl(d) : 0);
    if (isnan(c) || isnan(d))
        a = fabsl(a), b = fabsl(b), c = fabsl(c), d = fabsl(d);
    return fmax(error_of(a, c, size, part), error_of(b, d, size, part));
}

static void put_complex_samples(tn_dtype part) {
    for (int i = 0; i < 2 * SAMPLES; i++)
        put_sample(xs, i, part, i / 2, i % 2);
}

static bool complex_sweep(tn_opcode row, wide_complex (*exact)(wide_complex), tn_dtype part) {
    enum { COUNT = SPECIALS * SPECIALS + 2000 };
    tn_find_pointwise(row, tn_complex_dtype(part))(COUNT, ys, xs, NULL, NULL);
    for (int i = 0; i < COUNT; i++) {
        wide_complex x = get_complex(xs, part, i), y = get_complex(ys, part, i);
        double error = complex_error(y, exact(x), part);
        if (error > 8) {
            print_error("complex %s %s(%.17Lg, %.17Lg) = (%.17Lg, %.17Lg) is off by %g ULP\n",
                        tn_dtype_name(part), tn_rows[row].name, creall(x), cimagl(x), creall(y),
                        cimagl(y), error);
            return false;
        }
    }
    return true;
}

TEST_CASE(complex_functions_keep_their_cuts_and_special_cases) {
    bool good = true;
    for (tn_dtype part = TN_F32; part <= TN_F64; part++) {
        put_complex_samples(part);
        for (size_t i = 0; i < sizeof complex_functions / sizeof *complex_functions; i++)
            good &= complex_sweep(complex_functions[i].row, complex_functions[i].exact, part);
    }
    assert_true(good);
}

TEST_CASE(complex_division_is_stable_at_every_size) {
    for (tn_dtype part = TN_F32; part <= TN_F64; part++) {
        put_complex_samples(part);
        const char *next = (const char *)xs + 2 * tn_itemsize(part);
        tn_find_pointwise(TN_OP_divide, tn_complex_dtype(part))(SAMPLES - 1, ys, xs, next, NULL);
        for (int i = 0; i < SAMPLES - 1; i++) {
            wide_complex x = get_complex(xs, part, i), z = get_complex(next, part, i);
            wide size = cabsl(x / z);
            if (isfinite(cabsl(x) + cabsl(z)) && isfinite(rounded(2 * size, part)))
                assert_true(cabsl(get_complex(ys, part, i) - x / z) <= 4 * ulp(size, part));
        }
    }
}

TEST_CASE(next_float_is_nextafter) {
    for (tn_dtype dtype = TN_F32; dtype <= TN_F64; dtype++) {
        for (int i = 0; i < SAMPLES; i++) {
            put_sample(xs, i, dtype, i, 0);
            put_sample(zs, i, dtype, i, 1);
        }
        tn_find_pointwise(TN_OP_next_float, dtype)(SAMPLES, ys, xs, zs, NULL);
        for (int i = 0; i < SAMPLES; i++) {
            double x = (double)get(xs, dtype, i), z = (double)get(zs, dtype, i);
            wide exact = dtype == TN_F32 ? nextafterf((float)x, (float)z) : nextafter(x, z);
            assert_true(error_of(get(ys, dtype, i), exact, exact, dtype) == 0);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(real_functions_are_within_their_bounds),
        cmocka_unit_test(powers_are_within_their_bound),
        cmocka_unit_test(remainders_beside_multiples_are_exact),
        cmocka_unit_test(whole_powers_are_exact_where_they_fit),
        cmocka_unit_test(complex_functions_keep_their_cuts_and_special_cases),
        cmocka_unit_test(complex_division_is_stable_at_every_size),
        cmocka_unit_test(next_float_is_nextafter),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
