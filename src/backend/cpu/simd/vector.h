/* The vector types of the instruction set being compiled for, and the few operations that GCC's and
 * Clang's vector extensions lack. */
#ifndef TN_BACKEND_CPU_SIMD_VECTOR_H
#define TN_BACKEND_CPU_SIMD_VECTOR_H

#include "backend/cpu/isa.h"

#include <stdint.h>
#include <string.h>

#ifdef __x86_64__
#include <immintrin.h>
#else
#include <arm_neon.h>
#endif

#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#define VECTOR_REGISTERS 32
#define X86(name) _mm512_##name
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#define VECTOR_REGISTERS 16
#define X86(name) _mm256_##name
#elif defined(__x86_64__)
#define VECTOR_BYTES 16
#define VECTOR_REGISTERS 16
#define X86(name) _mm_##name
#else
#define VECTOR_BYTES 16
#define VECTOR_REGISTERS 32
#endif

#define INLINE static inline __attribute__((always_inline, unused))
#define LANES(type) ((int)(VECTOR_BYTES / sizeof(type)))

/* For each element type T: its vector vT, and load_T, store_T, splat_T and select_T. `mask` is the
 * type of a comparison of two vT. load_part_T and store_part_T move the first `count` lanes, from 0
 * to all, and touch no memory past them; the other lanes load as 0. */
#define VECTOR_TYPE(T, element, mask)                                      \
    typedef element T;                                                     \
    typedef element v##T __attribute__((vector_size(VECTOR_BYTES)));       \
    INLINE v##T load_##T(const void *from) {                               \
        v##T v;                                                            \
        memcpy(&v, from, sizeof v);                                        \
        return v;                                                          \
    }                                                                      \
    INLINE void store_##T(void *to, v##T v) {                              \
        memcpy(to, &v, sizeof v);                                          \
    }                                                                      \
    INLINE v##T load_part_##T(const void *from, int64_t count) {           \
        return (v##T)load_bytes(from, count * (int64_t)sizeof(T));         \
    }                                                                      \
    INLINE void store_part_##T(void *to, v##T v, int64_t count) {          \
        store_bytes(to, (vbytes)v, count *(int64_t)sizeof(T));             \
    }                                                                      \
    INLINE v##T splat_##T(T value) {                                       \
        return value - (v##T){0}; /* subtracting keeps the sign of -0.0 */ \
    }                                                                      \
    INLINE v##T select_##T(mask condition, v##T yes, v##T no) {            \
        return (v##T)((condition & (mask)yes) | (~condition & (mask)no));  \
    }

typedef char vbytes __attribute__((vector_size(VECTOR_BYTES)));

INLINE vbytes load_bytes(const void *from, int64_t bytes) {
#if VECTOR_BYTES == 64
    return (vbytes)_mm512_maskz_loadu_epi8(_bzhi_u64(~0ULL, (unsigned)bytes), from);
#else
    vbytes v = {0};
    memcpy(&v, from, (size_t)bytes);
    return v;
#endif
}

INLINE void store_bytes(void *to, vbytes v, int64_t bytes) {
#if VECTOR_BYTES == 64
    _mm512_mask_storeu_epi8(to, _bzhi_u64(~0ULL, (unsigned)bytes), (__m512i)v);
#else
    memcpy(to, &v, (size_t)bytes);
#endif
}

VECTOR_TYPE(i8, int8_t, vi8)
VECTOR_TYPE(i16, int16_t, vi16)
VECTOR_TYPE(i32, int32_t, vi32)
VECTOR_TYPE(i64, int64_t, vi64)
VECTOR_TYPE(u8, uint8_t, vi8)
VECTOR_TYPE(u16, uint16_t, vi16)
VECTOR_TYPE(u32, uint32_t, vi32)
VECTOR_TYPE(u64, uint64_t, vi64)
VECTOR_TYPE(f32, float, vi32)
VECTOR_TYPE(f64, double, vi64)

/* a * b + c, rounded once; twice on SSE2, which has no such instruction. */
INLINE vf32 fma_f32(vf32 a, vf32 b, vf32 c) {
#if defined(__FMA__)
    return X86(fmadd_ps)(a, b, c);
#elif defined(__aarch64__)
    return vfmaq_f32(c, a, b);
#else
    return a * b + c;
#endif
}

INLINE vf64 fma_f64(vf64 a, vf64 b, vf64 c) {
#if defined(__FMA__)
    return X86(fmadd_pd)(a, b, c);
#elif defined(__aarch64__)
    return vfmaq_f64(c, a, b);
#else
    return a * b + c;
#endif
}

#endif
