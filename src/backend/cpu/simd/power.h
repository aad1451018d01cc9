/* |x|^z for vectors of f32 and f64. The logarithm needs more bits than the result has, since the
 * exponential magnifies its error; with them, a power that can be exact is. */
#ifndef TN_BACKEND_CPU_SIMD_POWER_H
#define TN_BACKEND_CPU_SIMD_POWER_H

#include "backend/cpu/simd/doubles.h"
#include "backend/cpu/simd/math.h"

#if VECTOR_BYTES == 64
#define T f32

/* At i % 32, for i from 24 to 48: a number near 32 / i with so few bits that its product with an
 * f32 near i / 32, less 1, is exact. Then its -log2, as a multiple of 2^-16 and the rest. */
static const float short_inverses[32] = {
    1.0f,      0.96875f, 0.9375f,   0.921875f, 0.890625f, 0.859375f, 0.84375f,  0.828125f,
    0.796875f, 0.78125f, 0.765625f, 0.75f,     0.734375f, 0.71875f,  0.703125f, 0.6875f,
    0.671875f, 1.0f,     1.0f,      1.0f,      1.0f,      1.0f,      1.0f,      1.0f,
    1.34375f,  1.28125f, 1.21875f,  1.1875f,   1.15625f,  1.09375f,  1.0625f,   1.03125f};
static const float log2_heads[32] = {
    0.0f,        0.045806885f, 0.09310913f,  0.11735535f,  0.16711426f, 0.21864319f, 0.24511719f,
    0.27207947f, 0.32757568f,  0.35614014f,  0.38528442f,  0.41503906f, 0.44540405f, 0.47644043f,
    0.5081482f,  0.5405731f,   0.57373047f,  0.0f,         0.0f,        0.0f,        0.0f,
    0.0f,        0.0f,         0.0f,         -0.42626953f, -0.3575592f, -0.2854004f, -0.2479248f,
    -0.2094574f, -0.12928772f, -0.08746338f, -0.044387817f};
static const float log2_rests[32] = {0.0f,
                                     -3.1951524e-06f,
                                     2.735321e-07f,
                                     1.6039585e-06f,
                                     -4.271977e-06f,
                                     -2.9020011e-06f,
                                     -4.6896635e-06f,
                                     7.7663366e-08f,
                                     -1.0255652e-06f,
                                     3.6735066e-06f,
                                     5.7320567e-06f,
                                     -1.5632212e-06f,
                                     7.095588e-06f,
                                     -2.3857444e-06f,
                                     -1.2896891e-06f,
                                     -4.7387543e-06f,
                                     4.776548e-06f,
                                     0.0f,
                                     0.0f,
                                     0.0f,
                                     0.0f,
                                     0.0f,
                                     0.0f,
                                     0.0f,
                                     4.776548e-06f,
                                     7.1994837e-06f,
                                     -1.8282373e-06f,
                                     -2.708756e-06f,
                                     4.031832e-06f,
                                     4.7027816e-06f,
                                     5.376559e-07f,
                                     -6.3019756e-06f};

/* 2^(i / 32), rounded, and the rest. */
static const float exp2_heads[32] = {
    1.0f,       1.0218972f, 1.0442737f, 1.0671405f, 1.0905077f, 1.1143868f, 1.1387886f, 1.1637249f,
    1.1892071f, 1.2152474f, 1.2418578f, 1.269051f,  1.2968396f, 1.3252367f, 1.3542556f, 1.38391f,
    1.4142135f, 1.4451808f, 1.4768262f, 1.5091645f, 1.5422108f, 1.5759809f, 1.6104903f, 1.6457555f,
    1.6817929f, 1.7186193f, 1.7562522f, 1.7947091f, 1.8340081f, 1.8741677f, 1.9152066f, 1.9571441f};
static const float exp2_rests[32] = {0.0f,
                                     -4.81156e-08f,
                                     4.83347e-08f,
                                     -5.933752e-08f,
                                     -1.307754e-08f,
                                     -5.43554e-08f,
                                     5.3862223e-08f,
                                     -4.0514415e-08f,
                                     3.7976353e-08f,
                                     -3.267395e-08f,
                                     4.496838e-08f,
                                     1.4193333e-09f,
                                     -4.0189995e-08f,
                                     -3.4963733e-08f,
                                     -1.0123349e-08f,
                                     -5.8755774e-08f,
                                     2.4203235e-08f,
                                     3.3242e-08f,
                                     -4.500899e-08f,
                                     -2.4959373e-08f,
                                     8.070905e-09f,
                                     -5.6610254e-08f,
                                     9.836217e-09f,
                                     -5.124972e-08f,
                                     -2.4755327e-08f,
                                     -4.8496176e-08f,
                                     -9.23577e-09f,
                                     -1.1415045e-08f,
                                     -1.1239278e-08f,
                                     -4.6630056e-08f,
                                     9.845328e-09f,
                                     -1.7021804e-08f};

/* Taylor series of log2(1 + r) / r, less log2(e) as an f32, and of (2^r - 1) / r. */
static const float short_log2_terms[] = {1.925963e-08f, -0.7213475f, 0.48089835f,
                                         -0.36067376f,  0.28853902f, -0.24044918f};
static const float short_exp2_terms[] = {0.6931472f, 0.2402265f, 0.05550411f};

/* By the low five bits of each lane. */
INLINE V look_up(const float table[32], V index) {
    return _mm512_permutex2var_ps(load_f32(table), (__m512i)index, load_f32(table + 16));
}

/* log2(x) to about 30 bits, as the result and `*rest`. */
INLINE V long_log2(V x, V *rest) {
    V exponent, mantissa = split_f32(x, &exponent), index = FMA(mantissa, SPLAT(32), SHIFTER);
    V r = FMA(mantissa, look_up(short_inverses, index), SPLAT(-1));
    V coarse = exponent + look_up(log2_heads, index), linear = FMA(r, SPLAT(TN_LOG2_E), coarse);
    V small = FMA(POLYNOMIAL(r, short_log2_terms), r, look_up(log2_rests, index));
    V head = linear + small;
    *rest = ((linear - head) + small) + FMA(r, SPLAT(TN_LOG2_E), coarse - linear);
    return head;
}

/* Two registers hold a table, which makes pairs of f32 faster than f64. */
INLINE V power_of_size_f32(V size, V z) {
    V rest, head = long_log2(size, &rest), octaves = z * head;
    V bounded = at_most_f32(at_least_f32(octaves, SPLAT(-200)), SPLAT(200));
    V index = bounded + SHIFTER / 32, n = index - SHIFTER / 32;
    V r = IF(bounded == octaves, FMA(z, rest, FMA(z, head, -n)), SPLAT(0));
    V step = look_up(exp2_heads, index);
    V y = step + FMA(step, POLYNOMIAL(r, short_exp2_terms) * r, look_up(exp2_rests, index));
    return _mm512_scalef_ps(y, n); /* which rounds n down */
}

#undef T
#endif

#define T f64

#if VECTOR_BYTES < 64
/* To about 32 bits, and only over the range of f32. */
INLINE V rough_power(V size, V z) {
    V exponent, mantissa = split_f64(size, &exponent), s = (mantissa - 1) / (mantissa + 1);
    V octaves = z * FMA(s, SPLIT_POLYNOMIAL(s * s, rough_log2_terms), exponent);
    octaves = at_most_f64(at_least_f64(octaves, SPLAT(-200)), SPLAT(200));
    V n = (octaves + SHIFTER) - SHIFTER, r = octaves - n;
    return FMA(SPLIT_POLYNOMIAL(r, rough_exp2_terms), r, SPLAT(1)) * power_of_two_f64(n);
}

INLINE vf32 power_of_size_f32(vf32 size, vf32 z) {
    return from_doubles(rough_power(to_doubles(size, false), to_doubles(z, false)),
                        rough_power(to_doubles(size, true), to_doubles(z, true)));
}
#endif

#if defined(__FMA__) || defined(__aarch64__)
#define HAS_POWER_OF_SIZE_F64

/* A number held as a sum. */
typedef struct {
    V head, rest;
} long_number;

/* `a` must be 0, or have an exponent no lower than that of `b`. */
INLINE long_number exact_sum(V a, V b) {
    V sum = a + b;
    return (long_number){sum, (a - sum) + b};
}

INLINE long_number long_product(V a, long_number b) {
    V product = a * b.head;
    return (long_number){product, FMA(a, b.rest, FMA(a, b.head, -product))};
}

/* log(m) for m from 3/4 to 3/2, as 2 atanh(s) = 2s + 2s^3 / 3 + ... */
INLINE long_number long_log_reduced(V m) {
    long_number divisor = exact_sum(SPLAT(1), m);
    V inverse = 1 / divisor.head, s = (m - 1) * inverse;
    V s_rest = FMA(-s, divisor.rest, FMA(-s, divisor.head, m - 1)) * inverse;
    V square = s * s;
    long_number cube = long_product(s, (long_number){square, FMA(s, s, -square)});
    long_number second = long_product(SPLAT(2.0 / 3), cube);
    V later = FMA(SPLIT_POLYNOMIAL(square, long_log_terms), square, SPLAT(0x1p-53 / 3));
    V small = FMA(s_rest + s_rest, FMA(square, square + 1, SPLAT(1)), second.rest);
    long_number sum = exact_sum(s + s, second.head);
    return (long_number){sum.head, FMA(cube.head, later, small + sum.rest)};
}

INLINE long_number long_log(V x) {
    V exponent;
    long_number reduced = long_log_reduced(split_f64(x, &exponent));
    long_number sum = exact_sum(exponent * LN2_HEAD, reduced.head);
    sum = exact_sum(sum.head, FMA(exponent, LN2_REST, sum.rest) + reduced.rest);
    return (long_number){IF(finite_f64(exponent), sum.head, exponent), sum.rest};
}

INLINE V power_of_size_f64(V size, V z) {
    long_number power = long_product(z, long_log(size));
    V head = at_most_f64(at_least_f64(power.head, -EXP_LIMIT), EXP_LIMIT), n = octave_f64(head);
    V r_head = FMA(n, -LN2_HEAD, head);
    V r_rest = FMA(n, -LN2_REST, IF(head == power.head, power.rest, SPLAT(0))), r = r_head + r_rest;
    long_number linear = exact_sum(SPLAT(1), r_head);
    V rest = FMA(SPLIT_POLYNOMIAL(r, exp_terms_f64), r * r, linear.rest + r_rest);
    return scale_f64(linear.head + rest, n);
}
#endif

#undef T

#endif
