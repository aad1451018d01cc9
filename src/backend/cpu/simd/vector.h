/* The vector types of the instruction set being compiled for, and the few operations that GCC's and
 * Clang's vector extensions lack. */
#ifndef TN_BACKEND_CPU_SIMD_VECTOR_H
#define TN_BACKEND_CPU_SIMD_VECTOR_H

#include "backend/cpu/isa.h"
#include "core/integer.h"

#include <stdint.h>
#include <string.h>

#ifdef __x86_64__
#include <immintrin.h>
#else
#include <arm_neon.h>
#endif

#ifdef __has_feature
#define SANITIZED (__has_feature(address_sanitizer) || __has_feature(thread_sanitizer))
#elif defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SANITIZED 1
#else
#define SANITIZED 0
#endif

/* For a loop whose count is a constant once it is inlined. Given a number, Clang would unroll it
 * before that. The bound must be a plain variable: GCC drops the pragma if UBSan checks it. With a
 * check on every access, unrolled loops would take many seconds to compile. */
#if SANITIZED
#define UNROLLED
#elif defined(__clang__)
#pragma clang diagnostic ignored "-Wpass-failed"
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define UNROLLED _Pragma("GCC unroll 64")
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

#if VECTOR_BYTES == 64
INLINE vbytes load_bytes(const void *from, int64_t bytes) {
    return (vbytes)_mm512_maskz_loadu_epi8(_bzhi_u64(~0ULL, (unsigned)bytes), from);
}

INLINE void store_bytes(void *to, vbytes v, int64_t bytes) {
    _mm512_mask_storeu_epi8(to, _bzhi_u64(~0ULL, (unsigned)bytes), (__m512i)v);
}
#else
/* Without masks, a part is moved as words. Building it in memory would stall the load after it. */
typedef uint64_t vwords __attribute__((vector_size(VECTOR_BYTES)));

/* The word at `offset` of a run of `bytes`, padded with zeros. */
INLINE uint64_t load_word(const unsigned char *run, int64_t offset, int64_t bytes) {
    int64_t left = bytes - offset;
    if (left <= 0)
        return 0;
    const unsigned char *from = run + offset;
    if (left >= 8) {
        uint64_t word;
        memcpy(&word, from, 8);
        return word;
    }
    if (left >= 4) {
        uint32_t first, last;
        memcpy(&first, from, 4);
        memcpy(&last, from + left - 4, 4);
        return first | (uint64_t)last << 8 * (left - 4);
    }
    return from[0] | (uint64_t)from[left / 2] << 8 * (left / 2) |
           (uint64_t)from[left - 1] << 8 * (left - 1);
}

static __attribute__((noinline, unused)) vbytes load_bytes(const void *from, int64_t bytes) {
#if VECTOR_BYTES == 32
    return (vbytes)(vwords){load_word(from, 0, bytes), load_word(from, 8, bytes),
                            load_word(from, 16, bytes), load_word(from, 24, bytes)};
#else
    return (vbytes)(vwords){load_word(from, 0, bytes), load_word(from, 8, bytes)};
#endif
}

static __attribute__((noinline, unused)) void store_bytes(void *to, vbytes v, int64_t bytes) {
#pragma GCC unroll 6
    for (size_t piece = VECTOR_BYTES; piece; piece /= 2)
        if ((size_t)bytes & piece) {
            size_t done = (size_t)bytes & (VECTOR_BYTES - 1) & -(2 * piece);
            memcpy((char *)to + done, (const char *)&v + done, piece);
        }
}
#endif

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
