/* What rounding a slice, 32 adjacent values, to small integers takes. */
#ifndef TN_BACKEND_CPU_SIMD_SLICE_H
#define TN_BACKEND_CPU_SIMD_SLICE_H

#include "backend/cpu/simd/lanes.h"
#include "kernel/quantized.h"

#include <stdbool.h>

INLINE vi32 greater(vi32 a, vi32 b) {
#if VECTOR_BYTES > 16
    typedef long long operand __attribute__((vector_size(VECTOR_BYTES)));
    return (vi32)X86(max_epi32)((operand)a, (operand)b);
#else
    return select_i32(a > b, a, b);
#endif
}

/* The greatest of the lanes, or else their sum. */
INLINE i32 fold_lanes(vi32 v, bool greatest) {
    int rounds = __builtin_ctz(LANES(i32));
    UNROLLED for (int round = 0; round < rounds; round++) {
        vi32 other = shuffle_i32(v, v, numbers_i32() ^ (1 << round));
        v = greatest ? greater(v, other) : v + other;
    }
    return v[0];
}

/* These are in the order of the magnitudes, with NaN last. */
INLINE vi32 magnitude_bits(vf32 x) {
    return (vi32)x & INT32_MAX;
}

INLINE f32 largest_magnitude(const f32 *values) {
    vi32 largest = magnitude_bits(load_f32(values));
    UNROLLED for (int i = LANES(f32); i < TN_SLICE_VALUES; i += LANES(f32)) {
        largest = greater(largest, magnitude_bits(load_f32(values + i)));
    }
    return ((vf32)splat_i32(fold_lanes(largest, true)))[0];
}

/* Stores the low byte of each lane. */
INLINE void store_codes(void *to, vi32 codes) {
#if VECTOR_BYTES == 32
    __m256i bytes = _mm256_shuffle_epi8((__m256i)codes, _mm256_set1_epi32(0x0c080400));
    _mm_storel_epi64(
        to, _mm_unpacklo_epi32(_mm256_castsi256_si128(bytes), _mm256_extracti128_si256(bytes, 1)));
#else
    typedef i8 narrow __attribute__((vector_size(LANES(i32))));
    narrow bytes = __builtin_convertvector(codes, narrow);
    memcpy(to, &bytes, sizeof bytes);
#endif
}

#endif
