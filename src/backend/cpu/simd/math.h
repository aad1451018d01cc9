/* Inlined math on vectors of f32 and f64: exp_f32, log_f64, tanh_f32, sigmoid_f32, maximum_f32 and
 * so on. Each is within 4 ULP over its whole range, but for gelu_tanh and the slopes, and no lane's
 * result depends on another lane. */
#ifndef TN_BACKEND_CPU_SIMD_MATH_H
#define TN_BACKEND_CPU_SIMD_MATH_H

#include "backend/cpu/simd/polynomials.h"
#include "backend/cpu/simd/words/template.h"
#include "kernel/words.h"

#include <float.h>
#include <math.h>

#define UNSIGNED BY_WIDTH(vu32, vu64)
#define EPSILON BY_WIDTH(FLT_EPSILON, DBL_EPSILON)
#define TRUE_MIN BY_WIDTH(FLT_TRUE_MIN, DBL_TRUE_MIN)
/* Between this and its reciprocal, sums of squares neither overflow nor underflow. */
#define LARGE BY_WIDTH(0x1p50f, 0x1p400)
#define TERMS(terms) terms, (int)(sizeof(terms) / sizeof(T))
#define POLYNOMIAL(x, terms) OP(polynomial)(x, TERMS(terms))
#define SPLIT_POLYNOMIAL(x, terms) OP(split_polynomial)(x, TERMS(terms))

#define T f32
#include "backend/cpu/simd/words/real.h"

/* log(1 + f), for f from -1/4 to 1/2. */
INLINE V log1p_reduced_f32(V f) {
    return FMA(POLYNOMIAL(f, log_terms_f32), f * f, f);
}

#include "backend/cpu/simd/words/angle.h"
#include "backend/cpu/simd/words/exponential.h"
#include "backend/cpu/simd/words/gelu.h"
#undef T

#define T f64
#include "backend/cpu/simd/words/real.h"

/* The same, as 2 atanh(s). */
INLINE V log1p_reduced_f64(V f) {
    V s = f / (2 + f), square = s * s;
    return FMA(s, FMA(POLYNOMIAL(square, log_terms_f64), square, -f), f);
}

#include "backend/cpu/simd/words/angle.h"
#include "backend/cpu/simd/words/exponential.h"
#include "backend/cpu/simd/words/gelu.h"
#undef T

#endif
