/* Inlined math on vectors of f32 and f64: exp_f32, log_f64, tanh_f32, sigmoid_f32, maximum_f32 and
 * so on. Each is within 4 ULP over its whole range, and no lane's result depends on another lane.
 *
 * Each polynomial is a near-minimax fit for the relative error of the function that uses it, with
 * the constant term first. */
#ifndef TN_BACKEND_CPU_SIMD_MATH_H
#define TN_BACKEND_CPU_SIMD_MATH_H

#include "backend/cpu/simd/words/template.h"
#include "kernel/words.h"

#include <float.h>
#include <math.h>

#define UNSIGNED BY_WIDTH(vu32, vu64)
#define EPSILON BY_WIDTH(FLT_EPSILON, DBL_EPSILON)
#define TRUE_MIN BY_WIDTH(FLT_TRUE_MIN, DBL_TRUE_MIN)
/* Between this and its reciprocal, sums of squares neither overflow nor underflow. */
#define LARGE BY_WIDTH(0x1p50f, 0x1p400)
#define POLYNOMIAL(x, terms) OP(polynomial)(x, terms, (int)(sizeof(terms) / sizeof(T)))

#define T f32
#include "backend/cpu/simd/words/real.h"

/* (exp(r) - 1 - r) / r^2, for |r| <= log(2) / 2. */
static const f32 exp_terms_f32[] = {0.49999997f, 0.16666546f, 0.041667435f, 0.008366259f,
                                    0.0013870646f};

/* log(1 + f), for f from -1/4 to 1/2. */
INLINE V log1p_reduced_f32(V f) {
    static const f32 terms[] = {-0.5000006f,  0.3333355f,  -0.24993494f, 0.19977106f,
                                -0.16822092f, 0.14983027f, -0.12069934f, 0.054172292f};
    return FMA(POLYNOMIAL(f, terms), f * f, f);
}

#include "backend/cpu/simd/words/exponential.h"

INLINE V erf_f32(V x) {
    /* -log(erfc(a)) / a - 1, for a from 0 to 4, where erf rounds to 1. */
    static const f32 terms[] = {0.12837917f,    0.63661957f,     0.102776304f,
                                -0.019147823f,  -0.00016950347f, 0.0016756739f,
                                -0.0006373606f, 0.00011886002f,  -9.387747e-06f};
    V a = at_most_f32(abs_f32(x), SPLAT(4));
    return copysign_f32(expm1_of_bounded_f32(-FMA(POLYNOMIAL(a, terms), a, a)), x);
}

INLINE V normal_cdf_f32(V x) {
    /* The tail beyond a, over exp(-a^2 / 2), for a from 0 to 14.5, where the tail rounds to 0. */
    static const f32 above[] = {0.5f, 0.437595f, 0.18269016f, 0.040441815f, 0.004085601f};
    static const f32 below[] = {1, 1.6730748f, 1.2002971f, 0.4680249f, 0.10137919f, 0.010240959f};
    V a = at_most_f32(abs_f32(x), SPLAT(14.5));
    /* exp would magnify the rounding of a^2, so square 12 bits exactly and keep the rest apart. */
    V head = (V)((vu32)a & 0xfffff000u);
    V most = head * head * -0.5f, rest = (head - a) * (head + a) * 0.5f;
    V n = octave_f32(most + rest), gaussian = exp_reduced_f32(reduce_f32(most, n) + rest);
    V tail = scale_f32(gaussian * (POLYNOMIAL(a, above) / POLYNOMIAL(a, below)), n);
    return IF(x < 0, tail, 1 - tail);
}
#undef T

#define T f64
#include "backend/cpu/simd/words/real.h"

static const f64 exp_terms_f64[] = {
    0.5000000000000001,    0.16666666666666669,    0.04166666666662403,  0.008333333333329997,
    0.001388888891726128,  0.00019841269863288475, 2.48015212220707e-05, 2.7557268151821757e-06,
    2.762012357888969e-07, 2.5100517067561994e-08};

INLINE V log1p_reduced_f64(V f) {
    /* log(1 + f) is 2 atanh(s), and this is (2 atanh(s) - 2s) / s^3 in powers of s^2. */
    static const f64 terms[] = {0.6666666666666693,  0.3999999999934565,  0.2857142883267973,
                                0.22222183180681265, 0.18184588603804439, 0.15284232657100633,
                                0.151136808935312};
    V s = f / (2 + f), square = s * s;
    return FMA(s, FMA(POLYNOMIAL(square, terms), square, -f), f);
}

#include "backend/cpu/simd/words/exponential.h"
#undef T

#endif
