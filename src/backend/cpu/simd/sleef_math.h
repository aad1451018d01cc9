/* The vector math that SLEEF supplies, for f32 and f64. */
#ifndef TN_BACKEND_CPU_SIMD_SLEEF_MATH_H
#define TN_BACKEND_CPU_SIMD_SLEEF_MATH_H

#include "backend/cpu/simd/power.h"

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

#define T f32
#include "backend/cpu/simd/words/sleef.h"

#include "backend/cpu/simd/words/pow.h"
#undef T

#define T f64
#include "backend/cpu/simd/words/sleef.h"

#ifndef HAS_POWER_OF_SIZE_F64
/* SLEEF's overflows a little early. */
INLINE V power_of_size_f64(V size, V z) {
    V y = SLEEF_NAME(pow, u10)(size, z);
    return mend_f64(y, isinf_f64(y), pow, size, z);
}
#endif

#include "backend/cpu/simd/words/pow.h"
#undef T

#endif
