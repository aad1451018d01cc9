/* Masks, the results of comparing vectors: every bit of a lane is set, or none. `size` is the bytes
 * in a lane, and is known at compile time. */
#ifndef TN_BACKEND_CPU_SIMD_MASKS_H
#define TN_BACKEND_CPU_SIMD_MASKS_H

#include "backend/cpu/simd/vector.h"

#include <stdbool.h>

INLINE bool any_bit(vi8 mask) {
#if VECTOR_BYTES == 64
    return _mm512_test_epi32_mask((__m512i)mask, (__m512i)mask) != 0;
#elif VECTOR_BYTES == 32
    return _mm256_movemask_epi8((__m256i)mask) != 0;
#elif defined(__x86_64__)
    return _mm_movemask_epi8((__m128i)mask) != 0;
#else
    return vmaxvq_u32((uint32x4_t)mask) != 0;
#endif
}
#define ANY_LANE(mask) any_bit((vi8)(mask))

/* The first byte of each lane, side by side at the start of the vector. */
INLINE vi8 narrow_mask(vi8 mask, int size) {
#if VECTOR_BYTES == 64
    __m512i lanes = (__m512i)mask;
    return size == 1   ? mask
           : size == 2 ? (vi8)_mm512_castsi256_si512(_mm512_cvtepi16_epi8(lanes))
           : size == 4 ? (vi8)_mm512_castsi128_si512(_mm512_cvtepi32_epi8(lanes))
                       : (vi8)_mm512_castsi128_si512(_mm512_cvtepi64_epi8(lanes));
#elif VECTOR_BYTES == 32
    __m128i packed = _mm_packs_epi16(_mm256_castsi256_si128((__m256i)mask),
                                     _mm256_extracti128_si256((__m256i)mask, 1));
    packed = size > 2 ? _mm_packs_epi16(packed, packed) : packed;
    packed = size > 4 ? _mm_packs_epi16(packed, packed) : packed;
    return size == 1 ? mask : (vi8)_mm256_castsi128_si256(packed);
#else
#ifdef __x86_64__
#define HALVE(v) (vi8) _mm_packs_epi16((__m128i)(v), (__m128i)(v))
#else
#define HALVE(v) (vi8) vuzp1q_s8(v, v)
#endif
    mask = size > 1 ? HALVE(mask) : mask;
    mask = size > 2 ? HALVE(mask) : mask;
    return size > 4 ? HALVE(mask) : mask;
#undef HALVE
#endif
}

/* The reverse, of which only whether a lane is zero means anything. */
INLINE vi8 widen_bytes(vi8 bytes, int size) {
#if VECTOR_BYTES > 16
    __m128i low;
    memcpy(&low, &bytes, sizeof low);
#if VECTOR_BYTES == 64
    __m256i half = _mm512_castsi512_si256((__m512i)bytes);
#else
    __m128i half = low;
#endif
    return size == 1   ? bytes
           : size == 2 ? (vi8)X86(cvtepi8_epi16)(half)
           : size == 4 ? (vi8)X86(cvtepi8_epi32)(low)
                       : (vi8)X86(cvtepi8_epi64)(low);
#else
#ifdef __x86_64__
#define DOUBLE(v) (vi8) _mm_unpacklo_epi8((__m128i)(v), (__m128i)(v))
#else
#define DOUBLE(v) (vi8) vzip1q_s8(v, v)
#endif
    bytes = size > 1 ? DOUBLE(bytes) : bytes;
    bytes = size > 2 ? DOUBLE(bytes) : bytes;
    return size > 4 ? DOUBLE(bytes) : bytes;
#undef DOUBLE
#endif
}

/* A byte for each lane, without the call that load_part may make. Other bytes mean nothing. */
INLINE vi8 load_lane_bytes(const void *from, int size) {
    int bytes = VECTOR_BYTES / size;
    if (size == 1)
        return load_i8(from);
#if VECTOR_BYTES == 32
    if (bytes == 16)
        return (vi8)_mm256_castsi128_si256(_mm_loadu_si128(from));
#endif
    if (bytes > 8)
        return load_part_i8(from, bytes);
    const uint8_t *at = from;
    if (bytes == 2)
        return (vi8)(vu32){at[0] | (uint32_t)at[1] << 8};
    uint32_t first, last;
    memcpy(&first, at, sizeof first);
    memcpy(&last, at + bytes - sizeof last, sizeof last);
    return (vi8)(vu64){first | (uint64_t)last << 32};
}

/* The mask of `count` bools, with the lanes after them false. */
INLINE vi8 load_mask(const void *from, int64_t count, int size) {
    bool whole = count == VECTOR_BYTES / size;
    vi8 lanes = widen_bytes(whole ? load_lane_bytes(from, size) : load_part_i8(from, count), size);
    return size == 1   ? (vi8)(lanes != 0)
           : size == 2 ? (vi8)((vi16)lanes != 0)
           : size == 4 ? (vi8)((vi32)lanes != 0)
                       : (vi8)((vi64)lanes != 0);
}

/* Stores the first `count` lanes as bools. */
INLINE void store_mask(void *to, vi8 mask, int64_t count, int size) {
    vi8 bools = narrow_mask(mask, size) & 1;
    if (count == VECTOR_BYTES / size)
        memcpy(to, &bools, (size_t)(VECTOR_BYTES / size));
    else
        store_part_i8(to, bools, count);
}

#endif
