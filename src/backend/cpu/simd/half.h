/* Loading and storing 16-bit floats as vectors of f32: load_f16, store_part_bf16 and so on, as
 * vector.h has for the other types. A store rounds to nearest even. */
#ifndef TN_BACKEND_CPU_SIMD_HALF_H
#define TN_BACKEND_CPU_SIMD_HALF_H

#include "backend/cpu/simd/vector.h"

/* As many as a vector has of f32. */
typedef u16 halves __attribute__((vector_size(VECTOR_BYTES / 2)));
typedef long long x86_halves __attribute__((vector_size(VECTOR_BYTES / 2)));

INLINE vu32 spread_halves(halves h) {
#if VECTOR_BYTES > 16
    return (vu32)X86(cvtepu16_epi32)((x86_halves)h);
#else
    return __builtin_convertvector(h, vu32);
#endif
}

/* Each word must fit. */
INLINE halves pack_halves(vu32 words) {
#if VECTOR_BYTES == 64
    return (halves)_mm512_cvtepi32_epi16((__m512i)words);
#elif VECTOR_BYTES == 32
    return (halves)_mm_packus_epi32(_mm256_castsi256_si128((__m256i)words),
                                    _mm256_extracti128_si256((__m256i)words, 1));
#else
    return __builtin_convertvector(words, halves);
#endif
}

INLINE vf32 widen_bf16(halves h) {
    return (vf32)(spread_halves(h) << 16);
}

INLINE halves round_to_bf16(vf32 x) {
    vf32 same = x;
    vu32 bits = (vu32)x;
    return pack_halves(select_u32(x != same, bits | 0x400000, bits + 0x7fff + (bits >> 16 & 1)) >>
                       16);
}

#if defined(__F16C__)
INLINE vf32 widen_f16(halves h) {
    return X86(cvtph_ps)((x86_halves)h);
}

INLINE halves round_to_f16(vf32 x) {
    return (halves)X86(cvtps_ph)(x, _MM_FROUND_TO_NEAREST_INT);
}
#elif defined(__aarch64__)
INLINE vf32 widen_f16(halves h) {
    return vcvt_f32_f16((float16x4_t)h);
}

INLINE halves round_to_f16(vf32 x) {
    return (halves)vcvt_f16_f32(x);
}
#else
enum { REBIAS = (127 - 15) << 23 }; /* the difference between the exponents of f32 and f16 */

INLINE vf32 widen_f16(halves h) {
    vu32 x = spread_halves(h);
    vi32 bits = (vi32)(x & 0x7fff);
    vf32 normal = (vf32)((bits << 13) + REBIAS + ((bits >= 0x7c00) & REBIAS));
    vf32 size = select_f32(bits < 0x400, __builtin_convertvector(bits, vf32) * 0x1p-24f, normal);
    return (vf32)((x & 0x8000) << 16 | (vu32)size);
}

INLINE halves round_to_f16(vf32 x) {
    vu32 bits = (vu32)x & 0x7fffffff, sign = (vu32)x >> 16 & 0x8000;
    vu32 normal = (bits - REBIAS + 0xfff + (bits >> 13 & 1)) >> 13;
    /* The last place of a number just above 0.5 is that of a subnormal f16. */
    vu32 subnormal = (vu32)((vf32)bits + 0.5f) - (vu32)splat_f32(0.5f);
    vu32 special =
        select_u32((vi32)bits > 0x7f800000, 0x7e00 | (bits >> 13 & 0x3ff), splat_u32(0x7c00));
    vu32 finite = select_u32((vf32)bits < 0x1p-14f, subnormal, normal);
    return pack_halves(sign | select_u32((vf32)bits < 0x1p16f, finite, special));
}
#endif

typedef union {
    vu16 whole;
    halves first;
} vector_of_halves;

#define HALF_TYPE(T)                                                                   \
    typedef u16 T;                                                                     \
    typedef vf32 v##T;                                                                 \
    INLINE vf32 load_##T(const void *from) {                                           \
        halves h;                                                                      \
        memcpy(&h, from, sizeof h);                                                    \
        return widen_##T(h);                                                           \
    }                                                                                  \
    INLINE void store_##T(void *to, vf32 x) {                                          \
        halves h = round_to_##T(x);                                                    \
        memcpy(to, &h, sizeof h);                                                      \
    }                                                                                  \
    INLINE vf32 load_part_##T(const void *from, int64_t count) {                       \
        return widen_##T((vector_of_halves){load_part_u16(from, count)}.first);        \
    }                                                                                  \
    INLINE void store_part_##T(void *to, vf32 x, int64_t count) {                      \
        store_part_u16(to, (vector_of_halves){.first = round_to_##T(x)}.whole, count); \
    }

HALF_TYPE(f16)
HALF_TYPE(bf16)

#endif
