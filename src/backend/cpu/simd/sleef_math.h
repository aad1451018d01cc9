/* The vector math that SLEEF supplies, for f32 and f64. */
#ifndef TN_BACKEND_CPU_SIMD_SLEEF_MATH_H
#define TN_BACKEND_CPU_SIMD_SLEEF_MATH_H

#include "backend/cpu/simd/math.h"

#include <sleef.h>

/* The variants named finz and cinz, with and without FMA, give a lane the same result whatever its
 * neighbours hold. The plain ones do not, and a layout would then change a result. */
#if VECTOR_BYTES == 64
#define SLEEF_NAME(name, ulp) \
    BY_WIDTH(Sleef_finz_##name##f16_##ulp##avx512f, Sleef_finz_##name##d8_##ulp##avx512f)
#elif VECTOR_BYTES == 32
#define SLEEF_NAME(name, ulp) \
    BY_WIDTH(Sleef_finz_##name##f8_##ulp##avx2, Sleef_finz_##name##d4_##ulp##avx2)
#elif defined(__x86_64__)
#define SLEEF_NAME(name, ulp) \
    BY_WIDTH(Sleef_cinz_##name##f4_##ulp##sse2, Sleef_cinz_##name##d2_##ulp##sse2)
#else
#define SLEEF_NAME(name, ulp) \
    BY_WIDTH(Sleef_finz_##name##f4_##ulp##advsimd, Sleef_finz_##name##d2_##ulp##advsimd)
#endif

/* Within 3.5 ULP for f32, and 1 ULP for f64. */
#define SLEEF(name) BY_WIDTH(SLEEF_NAME(name, u35), SLEEF_NAME(name, u10))

/* In f64, the logarithm has bits enough to spare for an f32 power, and is far faster than SLEEF's
 * pairs of floats. */
INLINE vf32 power_of_size(vf32 x, vf32 z) {
    typedef f64 wide __attribute__((vector_size(2 * VECTOR_BYTES)));
    union {
        wide whole;
        vf64 halves[2];
    } base = {__builtin_convertvector(abs_f32(x), wide)},
      power = {__builtin_convertvector(z, wide)};
    power.halves[0] = exp_f64(power.halves[0] * log_f64(base.halves[0]));
    power.halves[1] = exp_f64(power.halves[1] * log_f64(base.halves[1]));
    return __builtin_convertvector(power.whole, vf32);
}

#define T f32
#include "backend/cpu/simd/words/sleef.h"

INLINE V general_pow_f32(V x, V z) {
    MASK whole = trunc_f32(z) == z, odd = whole & (trunc_f32(z * 0.5f) * 2 != z);
    MASK one = (x == 1) | ((x == -1) & whole);
    V y = IF(one, SPLAT(1), power_of_size(x, z));
    /* Clang 14 miscompiles a choice between `y` and copysign(y, x) for AVX-512. */
    y *= IF(odd & signbit_f32(x), SPLAT(-1), SPLAT(1));
    return IF((x < 0) & finite_f32(x) & ~whole, SPLAT(NAN), y);
}
#undef T

#define T f64
#include "backend/cpu/simd/words/sleef.h"

/* SLEEF's overflows a little early. */
INLINE V general_pow_f64(V x, V z) {
    V y = SLEEF_NAME(pow, u10)(x, z);
    return mend_f64(y, isinf_f64(y), pow, x, z);
}
#undef T

#endif
