/* Every cast between dtypes, against arithmetic in long double, which holds every source exactly.
 */
#include "support.h"

#include "backend/cpu/cast.h"

#include <float.h>
#include <string.h>

enum { MAX_SAMPLES = 4096 };

typedef struct {
    int digits, least_exponent, most_exponent; /* as in float.h */
} format;

static format format_of(tn_dtype dtype) {
    switch (tn_real_dtype(dtype)) {
    case TN_F16:
        return (format){11, -13, 16};
    case TN_BF16:
        return (format){8, FLT_MIN_EXP, FLT_MAX_EXP};
    case TN_F32:
        return (format){FLT_MANT_DIG, FLT_MIN_EXP, FLT_MAX_EXP};
    default:
        return (format){DBL_MANT_DIG, DBL_MIN_EXP, DBL_MAX_EXP};
    }
}

static long double round_to(format f, long double x) {
    if (!isfinite(x) || x == 0)
        return x;
    int exponent;
    frexpl(x, &exponent);
    int last_place = (exponent < f.least_exponent ? f.least_exponent : exponent) - f.digits;
    long double rounded = ldexpl(rintl(ldexpl(x, -last_place)), last_place);
    return fabsl(rounded) >= ldexpl(1, f.most_exponent) ? copysignl(INFINITY, x) : rounded;
}

static long double real_part(tn_number n) {
    return n.kind == TN_NUMBER_INT    ? (long double)n.i
           : n.kind == TN_NUMBER_UINT ? (long double)n.u
                                      : (long double)n.real;
}

static long double to_integer(tn_number n, tn_dtype from, tn_dtype to) {
    int bits = 8 * (int)tn_itemsize(to);
    long double span = ldexpl(1, bits), least = tn_isdtype(to, TN_KIND_SIGNED) ? -span / 2 : 0;
    long double most = least + span - 1;
    if (tn_isdtype(from, TN_KIND_INEXACT))
        return isnan(n.real) ? 0 : fminl(fmaxl(truncl(n.real), least), most) + 0.0L;
    long double wrapped = (long double)(n.u & UINT64_MAX >> (64 - bits));
    return wrapped > most ? wrapped - span : wrapped;
}

static bool same(long double a, long double b) {
    return isnan(a) ? isnan(b) : a == b && !signbit(a) == !signbit(b);
}

static void check_cast(tn_dtype from, tn_dtype to, const char *source, int64_t count) {
    static _Alignas(16) char target[(65536 + 1) * 4];
    memset(target + count * tn_itemsize(to), 0x5a, 4);
    tn_convert(target, to, source, from, count);
    assert_memory_equal(target + count * tn_itemsize(to), "\x5a\x5a\x5a\x5a", 4);
    for (int64_t i = 0; i < count; i++) {
        tn_number x = tn_load_number(source + i * tn_itemsize(from), from);
        tn_number y = tn_load_number(target + i * tn_itemsize(to), to);
        long double real = to == TN_BOOL ? real_part(x) != 0 || x.imag != 0
                           : tn_isdtype(to, TN_KIND_INTEGER)
                               ? to_integer(x, from, to)
                               : round_to(format_of(to), real_part(x));
        long double imag = tn_isdtype(to, TN_KIND_COMPLEX) ? round_to(format_of(to), x.imag) : 0;
        if (!same(real_part(y), real) || !same(y.imag, imag))
            fail_msg("%s to %s: %La gives %La, not %La", tn_dtype_name(from), tn_dtype_name(to),
                     real_part(x), real_part(y), real);
    }
}

/* Powers of two and the ties of each float format above them, with their neighbours, in both signs.
 */
static int64_t integer_samples(uint64_t *samples) {
    static const int ties[] = {64, 8, 11, 24, 53};
    int64_t count = 0;
    for (int power = 0; power < 64; power++)
        for (int t = 0; t < 5; t++)
            for (int nudge = -1; nudge <= 1; nudge++) {
                uint64_t tie =
                    power >= ties[t] ? (uint64_t)(power % 2 ? 3 : 1) << (power - ties[t]) : 0;
                uint64_t value = (1ULL << power) + tie + (uint64_t)nudge;
                samples[count++] = value;
                samples[count++] = -value;
            }
    return count;
}

static int64_t float_samples(double *samples) {
    static const double specials[] = {0,     NAN,   INFINITY, 65504, 65519.999999, 65520,   0.5,
                                      127.5, 255.5, FLT_MAX,  1e300, DBL_MIN,      32767.5, 1e-46};
    static const int powers[] = {-150, -149, -134, -133, -127, -126, -26, -25, -24, -23, -15, -14,
                                 -1,   0,    7,    8,    15,   16,   31,  32,  63,  64,  127, 128};
    static const double factors[] = {1,           1.5,         1 + 0x1p-8,  1 + 0x3p-8, 1 + 0x1p-11,
                                     1 + 0x3p-11, 1 + 0x1p-24, 1 + 0x3p-24, 1 - 0x1p-24};
    int64_t count = 0;
    for (size_t p = 0; p < sizeof powers / sizeof *powers; p++)
        for (size_t f = 0; f < sizeof factors / sizeof *factors; f++)
            for (int nudge = -1; nudge <= 1; nudge++)
                samples[count++] = ldexp(factors[f] + nudge * 0x1p-50, powers[p]);
    memcpy(samples + count, specials, sizeof specials);
    count += sizeof specials / sizeof *specials;
    for (int64_t i = 0; i < count; i++)
        samples[count + i] = -samples[i];
    return 2 * count;
}

static int64_t write_samples(tn_dtype dtype, char *source) {
    uint64_t integers[MAX_SAMPLES];
    double floats[MAX_SAMPLES];
    bool inexact = tn_isdtype(dtype, TN_KIND_INEXACT);
    int64_t count = inexact ? float_samples(floats) : integer_samples(integers);
    for (int64_t i = 0; i < count; i++) {
        char *element = source + i * tn_itemsize(dtype);
        if (inexact) {
            bool has_imag = tn_isdtype(dtype, TN_KIND_COMPLEX) && i % 3;
            tn_number value = tn_complex_number(floats[i], has_imag ? floats[count - 1 - i] : 0);
            assert_ok(tn_store_number("test", element, dtype, value));
        } else {
            integers[i] &= dtype == TN_BOOL ? 1 : UINT64_MAX;
            memcpy(element, &integers[i], (size_t)tn_itemsize(dtype));
        }
    }
    return count;
}

TEST_CASE(every_pair_of_dtypes_at_the_edges) {
    static _Alignas(16) char source[MAX_SAMPLES * 16];
    for (tn_dtype from = 0; from < TN_DTYPE_COUNT; from++) {
        int64_t count = write_samples(from, source);
        for (tn_dtype to = 0; to < TN_DTYPE_COUNT; to++) {
            check_cast(from, to, source, count);
            check_cast(from, to, source + (count - 65) * tn_itemsize(from), 65);
            check_cast(from, to, source + (count - 15) * tn_itemsize(from), 15);
        }
    }
}

TEST_CASE(every_sixteen_bit_float) {
    static uint16_t patterns[65536];
    for (int i = 0; i < 65536; i++)
        patterns[i] = (uint16_t)i;
    check_cast(TN_F16, TN_F32, (const char *)patterns, 65536);
    check_cast(TN_F16, TN_BF16, (const char *)patterns, 65536);
    check_cast(TN_BF16, TN_F32, (const char *)patterns, 65536);
    check_cast(TN_BF16, TN_F16, (const char *)patterns, 65536);
}

TEST_CASE(values_worked_out_by_hand) {
    uint16_t half;
    /* Just above a tie: by way of f32 it would become the tie, and then round down to even. */
    tn_convert(&half, TN_F16, &(double){1 + 0x1p-11 + 0x1p-40}, TN_F64, 1);
    assert_int_equal(half, 0x3c01);
    tn_convert(&half, TN_BF16, &(int64_t){(1LL << 62) + (1LL << 54) + 1}, TN_I64, 1);
    assert_int_equal(half, 0x5e81);
    /* A NaN whose payload is all in the bits that are dropped. */
    tn_convert(&half, TN_BF16, &(uint32_t){0x7f800001}, TN_F32, 1);
    assert_int_equal(half, 0x7fc0);
    float truth;
    tn_convert(&truth, TN_F32, &(uint8_t){200}, TN_BOOL, 1);
    assert_true(truth == 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED_TEST(every_pair_of_dtypes_at_the_edges),
        SCOPED_TEST(every_sixteen_bit_float),
        SCOPED_TEST(values_worked_out_by_hand),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
