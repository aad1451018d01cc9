/* |x|^z for vectors of f32 and f64. The logarithm needs more bits than the result has, since the
 * exponential magnifies its error; with them, a power that can be exact is. */
#ifndef TN_BACKEND_CPU_SIMD_POWER_H
#define TN_BACKEND_CPU_SIMD_POWER_H

#include "backend/cpu/simd/doubles.h"
#include "backend/cpu/simd/math.h"

#define T f64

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
