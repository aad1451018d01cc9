/* Working across the lanes of a vector: numbering, shuffling and finding them. */
#ifndef TN_BACKEND_CPU_SIMD_LANES_H
#define TN_BACKEND_CPU_SIMD_LANES_H

#include "backend/cpu/simd/vector.h"

#define VECTOR_OF_NOW(T) v##T
#define VECTOR_OF(T) VECTOR_OF_NOW(T)

#define COUNT_2(n) (n), (n) + 1
#define COUNT_4(n) COUNT_2(n), COUNT_2((n) + 2)
#define COUNT_8(n) COUNT_4(n), COUNT_4((n) + 4)
#define COUNT_16(n) COUNT_8(n), COUNT_8((n) + 8)
#define COUNT_64 COUNT_16(0), COUNT_16(16), COUNT_16(32), COUNT_16(48)

/* Clang has no shuffle by a vector. It makes one of a loop over the lanes, but only late, and until
 * then that is too large to unroll a sorting network of. */
#define PICK_LANES(result, a, b, from, lanes)               \
    UNROLLED for (int i = 0; i < (lanes); i++)(result)[i] = \
        (from)[i] < (lanes) ? (a)[(from)[i]] : (b)[(from)[i] - (lanes)]

#if !defined(__clang__)
#define SHUFFLE_INTO(result, a, b, from, T) (result) = __builtin_shuffle(a, b, from)
#elif VECTOR_BYTES == 16
#define SHUFFLE_INTO(result, a, b, from, T) PICK_LANES(result, a, b, from, LANES(T))
#else
INLINE vi32 shuffle_words(vi32 a, vi32 b, vi32 from) {
#if VECTOR_BYTES == 64
    return (vi32)_mm512_permutex2var_epi32((__m512i)a, (__m512i)from, (__m512i)b);
#else
    return select_i32(from < LANES(i32),
                      (vi32)_mm256_permutevar8x32_epi32((__m256i)a, (__m256i)from),
                      (vi32)_mm256_permutevar8x32_epi32((__m256i)b, (__m256i)from));
#endif
}

/* The two words of each of the 64-bit lanes `from`. */
INLINE vi32 words_of(vi64 from) {
    return (vi32)(2 * from | (2 * from + 1) << 32);
}

#define SHUFFLE_INTO(result, a, b, from, T)                                                     \
    if (sizeof(T) < 4) {                                                                        \
        PICK_LANES(result, a, b, from, LANES(T));                                               \
    } else {                                                                                    \
        (result) = (v##T)shuffle_words((vi32)(a), (vi32)(b),                                    \
                                       sizeof(T) == 4 ? (vi32)(from) : words_of((vi64)(from))); \
    }
#endif

/* For each signed integer type T: numbers_T() is 0, 1, 2 and so on, and lane i of shuffle_T(a, b,
 * from) is lane from[i] of `a` followed by `b`. `from` should be a constant. */
#define LANE_TYPE(T)                                     \
    INLINE v##T numbers_##T(void) {                      \
        static const T numbers[] = {COUNT_64};           \
        return load_##T(numbers);                        \
    }                                                    \
    INLINE v##T shuffle_##T(v##T a, v##T b, v##T from) { \
        v##T result = a;                                 \
        SHUFFLE_INTO(result, a, b, from, T);             \
        return result;                                   \
    }

LANE_TYPE(i8)
LANE_TYPE(i16)
LANE_TYPE(i32)
LANE_TYPE(i64)

/* load_some_T and store_some_T move `count` lanes, or a whole vector if that is more. */
#define SOME_LANES(T)                                                           \
    INLINE v##T load_some_##T(const void *from, int64_t count) {                \
        return count >= LANES(T) ? load_##T(from) : load_part_##T(from, count); \
    }                                                                           \
    INLINE void store_some_##T(void *to, v##T v, int64_t count) {               \
        if (count >= LANES(T))                                                  \
            store_##T(to, v);                                                   \
        else                                                                    \
            store_part_##T(to, v, count);                                       \
    }

SOME_LANES(i8)
SOME_LANES(u8)
SOME_LANES(i16)
SOME_LANES(i32)
SOME_LANES(i64)
SOME_LANES(u64)
SOME_LANES(f32)
SOME_LANES(f64)

/* Asks for the memory a page past `at`, which need not exist: the hardware stops at each page. */
INLINE void fetch_ahead(const void *at) {
    __builtin_prefetch((const char *)at + 4096);
}

/* The first byte of a comparison's result that is true; VECTOR_BYTES if none is. */
INLINE int first_true_byte(vbytes mask) {
#if VECTOR_BYTES == 64
    uint64_t bits = _mm512_movepi8_mask((__m512i)mask);
#elif VECTOR_BYTES == 32
    uint64_t bits = (uint32_t)_mm256_movemask_epi8((__m256i)mask);
#elif defined(__x86_64__)
    uint64_t bits = (uint32_t)_mm_movemask_epi8((__m128i)mask);
#else
    uint64_t bits = (uint64_t)vshrn_n_u16((uint16x8_t)mask, 4); /* four for each byte */
    return bits ? __builtin_ctzll(bits) / 4 : VECTOR_BYTES;
#endif
    return bits ? __builtin_ctzll(bits) : VECTOR_BYTES;
}

#endif
