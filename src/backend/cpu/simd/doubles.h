/* Between a vector of f32 and the two vectors of f64 that hold its lanes. */
#ifndef TN_BACKEND_CPU_SIMD_DOUBLES_H
#define TN_BACKEND_CPU_SIMD_DOUBLES_H

#include "backend/cpu/simd/vector.h"

INLINE vf64 to_doubles(vf32 x, bool high) {
#if VECTOR_BYTES == 64
    return _mm512_cvtps_pd(high ? _mm512_extractf32x8_ps(x, 1) : _mm512_castps512_ps256(x));
#elif VECTOR_BYTES == 32
    return _mm256_cvtps_pd(high ? _mm256_extractf128_ps(x, 1) : _mm256_castps256_ps128(x));
#elif defined(__x86_64__)
    return _mm_cvtps_pd(high ? _mm_movehl_ps(x, x) : (__m128)x);
#else
    return high ? vcvt_high_f64_f32(x) : vcvt_f64_f32(vget_low_f32(x));
#endif
}

INLINE vf32 from_doubles(vf64 low, vf64 high) {
#if VECTOR_BYTES == 64
    return _mm512_insertf32x8(_mm512_castps256_ps512(_mm512_cvtpd_ps(low)), _mm512_cvtpd_ps(high),
                              1);
#elif VECTOR_BYTES == 32
    return _mm256_set_m128(_mm256_cvtpd_ps(high), _mm256_cvtpd_ps(low));
#elif defined(__x86_64__)
    return _mm_movelh_ps(_mm_cvtpd_ps(low), _mm_cvtpd_ps(high));
#else
    return vcvt_high_f32_f64(vcvt_f32_f64(low), high);
#endif
}

#endif
