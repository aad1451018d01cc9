/* For kernels that are written once for any element type. The includer defines T, a type of
 * vector.h, and T_BYTES, its size of 4 or 8; V is then its vector, of W lanes. */
#ifndef TN_BACKEND_CPU_SIMD_ELEMENT_H
#define TN_BACKEND_CPU_SIMD_ELEMENT_H

#include "backend/cpu/simd/lanes.h"

#include <stdbool.h>

/* With a check on every access, each inlined tile would take many seconds to compile. */
#if SANITIZED
#undef INLINE
#define INLINE static inline __attribute__((unused))
#endif

#define W (VECTOR_BYTES / T_BYTES)
#define OF_T(name) TN_PASTE(name, T)
/* I is the integer of T's size, and VI its vector: the type of masks and of lanes' numbers. */
#if T_BYTES == 4
#define I i32
#else
#define I i64
#endif
#define OF_I(name) TN_PASTE(name, I)

typedef VECTOR_OF(T) V;
typedef VECTOR_OF(I) VI;

/* The same pointer, from which the compiler can work nothing out ahead of time. Else it keeps the
 * address of every element of an unrolled loop in a register of its own, and runs out of them. */
INLINE void *opaque(const void *pointer) {
    __asm__ volatile("" : "+r"(pointer));
    return (void *)pointer;
}

INLINE V load(const T *from) {
    return OF_T(load)(from);
}

INLINE void store(T *to, V v) {
    OF_T(store)(to, v);
}

INLINE V splat(T value) {
    return OF_T(splat)(value);
}

/* These two move the first `count` lanes, from 1 to W. On AVX2 they use its masks, as the call that
 * vector.h makes there would spill a whole tile's registers. */
INLINE V load_first(const T *from, int64_t count) {
    if ((__builtin_constant_p(count) || VECTOR_BYTES == 16) && count == W)
        return load(from);
#if VECTOR_BYTES == 32
    return (V)_mm256_maskload_epi32((const int *)from, (__m256i)(OF_I(numbers)() < (I)count));
#else
    return OF_T(load_part)(from, count);
#endif
}

INLINE void store_first(T *to, V v, int64_t count) {
    if ((__builtin_constant_p(count) || VECTOR_BYTES < 64) && count == W) {
        store(to, v);
        return;
    }
#if VECTOR_BYTES == 32
    _mm256_maskstore_epi32((int *)to, (__m256i)(OF_I(numbers)() < (I)count), (__m256i)v);
#else
    OF_T(store_part)(to, v, count);
#endif
}

/* store_first, or with `accumulate` adds to what is there. */
INLINE void store_sum(T *to, V sum, bool accumulate, int64_t count) {
    store_first(to, accumulate ? sum + load_first(to, count) : sum, count);
}

INLINE V multiply_add(V a, V b, V c) {
    /* clang-format off */
    return _Generic((T)0, f32: (V)fma_f32((vf32)a, (vf32)b, (vf32)c),
                          f64: (V)fma_f64((vf64)a, (vf64)b, (vf64)c),
                          default: a * b + c);
    /* clang-format on */
}

/* Lane i is lane from[i] of `a` followed by `b`. */
INLINE V shuffle(V a, V b, VI from) {
    return (V)OF_I(shuffle)((VI)a, (VI)b, from);
}

/* These two move `count` complex values, from 1 to W, between their pairs and two vectors. Lanes
 * past them load as 0. */
INLINE void load_pairs(V *re, V *im, const T *from, int64_t count) {
    V low = load_first(from, tn_least(2 * count, W));
    V high = 2 * count > W ? load_first(from + W, 2 * count - W) : (V){0};
    VI even = 2 * OF_I(numbers)();
    *re = shuffle(low, high, even), *im = shuffle(low, high, even + 1);
}

INLINE void store_pairs(T *to, V re, V im, int64_t count) {
    VI lane = OF_I(numbers)(), low = (lane >> 1) + (lane & 1) * W;
    store_first(to, shuffle(re, im, low), tn_least(2 * count, W));
    if (2 * count > W)
        store_first(to + W, shuffle(re, im, low + W / 2), 2 * count - W);
}

/* Adds neighbouring runs of `run` lanes. The sums from `a` and from `b` take turns. */
INLINE V add_runs(V a, V b, int run) {
    VI lane = OF_I(numbers)(), even = lane + (((lane & run) != 0) & (W - run));
    return shuffle(a, b, even) + shuffle(a, b, even + run);
}

#endif
