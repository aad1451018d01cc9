/* Sums and maxima of rows. A row is first folded into one vector; the lanes of as many rows as a
 * vector has lanes are then folded together, which is what makes short rows fast. Every function is
 * inlined for each kind of fold. */
#include "backend/cpu/row_fold.h"

#include "backend/cpu/simd/zip.h"

#include <math.h>

/* A longer row is halved, so that the error of a sum grows with the logarithm of its length. */
enum { LEAF_BYTES = 64 * VECTOR_BYTES };

typedef struct {
    int size; /* of an element */
    bool max;
    vbytes (*long_row)(const char *x, int64_t bytes);
} fold;

#if VECTOR_BYTES == 64
#define MAXIMUM(T, suffix, a, b) \
    (v##T) _mm512_mask_max_##suffix(a, _mm512_cmp_##suffix##_mask(a, a, _CMP_ORD_Q), a, b)
#elif defined(__x86_64__)
#define MAXIMUM(T, suffix, a, b) (v##T)((vbytes)X86(max_##suffix)(a, b) | (vbytes)(a != a))
#else
#define MAXIMUM(T, suffix, a, b) (v##T) vmaxq_##T(a, b)
#endif

INLINE vbytes combine(fold f, vbytes a, vbytes b) {
    if (f.size == 4)
        return (vbytes)(f.max ? MAXIMUM(f32, ps, (vf32)a, (vf32)b) : (vf32)a + (vf32)b);
    return (vbytes)(f.max ? MAXIMUM(f64, pd, (vf64)a, (vf64)b) : (vf64)a + (vf64)b);
}

INLINE vbytes identity(fold f) {
    f32 value = f.max ? -INFINITY : 0;
    return f.size == 4 ? (vbytes)splat_f32(value) : (vbytes)splat_f64(value);
}

/* The first `bytes` of `v`, and the identity in the other lanes. */
INLINE vbytes keep_first(fold f, vbytes v, int64_t bytes) {
    static const i32 offsets[] = {0, 4, 8, 12, 16, 20, 24, 28, 32, 36, 40, 44, 48, 52, 56, 60};
    return (vbytes)select_i32(load_i32(offsets) < (i32)bytes, (vi32)v, (vi32)identity(f));
}

/* `readable` bytes from `x` on may be read, though only `bytes` are the row's. */
INLINE vbytes fold_leaf(fold f, const char *x, int64_t bytes, int64_t readable) {
    int64_t whole = bytes & -VECTOR_BYTES, i = 0;
    vbytes total = identity(f);
    if (whole < bytes) {
        bool fits = whole + VECTOR_BYTES <= readable;
        total = fits ? (vbytes)load_u8(x + whole) : load_bytes(x + whole, bytes - whole);
        total = keep_first(f, total, bytes - whole);
    }
    if (whole >= 4 * VECTOR_BYTES) {
        vbytes totals[4] = {total, identity(f), identity(f), identity(f)};
        for (; i + 4 * VECTOR_BYTES <= whole; i += 4 * VECTOR_BYTES) {
            UNROLLED for (int k = 0; k < 4; k++) {
                totals[k] = combine(f, (vbytes)load_u8(x + i + k * VECTOR_BYTES), totals[k]);
            }
        }
        total = combine(f, combine(f, totals[0], totals[1]), combine(f, totals[2], totals[3]));
    }
    for (; i < whole; i += VECTOR_BYTES)
        total = combine(f, (vbytes)load_u8(x + i), total);
    return total;
}

INLINE vbytes fold_long_row(fold f, const char *x, int64_t bytes) {
    if (bytes <= LEAF_BYTES)
        return fold_leaf(f, x, bytes, bytes);
    int64_t half = (bytes / 2 + LEAF_BYTES - 1) / LEAF_BYTES * LEAF_BYTES;
    vbytes first = f.long_row(x, half);
    return combine(f, first, f.long_row(x + half, bytes - half));
}

INLINE vbytes fold_pair(fold f, vbytes a, vbytes b, int size) {
    return combine(f, zip(a, b, size, false), zip(a, b, size, true));
}

/* A transpose in which each round combines the two halves that it makes. */
INLINE vbytes fold_items(fold f, vbytes *v, int count, int size) {
    int rounds = __builtin_ctz((unsigned)count);
    UNROLLED for (int round = 1; round <= rounds; round++) {
        int half = count >> round;
        UNROLLED for (int i = 0; i < half; i++) {
            v[i] = fold_pair(f, v[i], v[i + half], size);
        }
    }
    return v[0];
}

/* Lane i of the result is the fold of the lanes of v[i]. */
INLINE vbytes fold_across(fold f, vbytes *v) {
    int in_group = GROUP_BYTES / f.size;
    vbytes groups[GROUPS];
    UNROLLED for (int g = 0; g < GROUPS; g++) {
        groups[g] = fold_items(f, v + g * in_group, in_group, f.size);
    }
    return fold_items(f, groups, GROUPS, GROUP_BYTES);
}

/* The lanes of one vector, folded in the same order. */
INLINE vbytes fold_lanes(fold f, vbytes v) {
    for (int count = GROUP_BYTES / f.size; count > 1; count /= 2)
        v = fold_pair(f, v, v, f.size);
    for (int count = GROUPS; count > 1; count /= 2)
        v = fold_pair(f, v, v, GROUP_BYTES);
    return v;
}

INLINE vbytes fold_row(fold f, const char *x, int64_t bytes, int64_t readable) {
    return bytes <= LEAF_BYTES ? fold_leaf(f, x, bytes, readable) : f.long_row(x, bytes);
}

INLINE void fold_rows(fold f, int64_t rows, int64_t length, char *y, int64_t step, const char *x) {
    int64_t bytes = length * f.size, lanes = VECTOR_BYTES / f.size, r = 0;
    for (; step == 1 && r + lanes <= rows; r += lanes) {
        vbytes v[LANES(f32)];
        for (int64_t i = 0; i < lanes; i++)
            v[i] = fold_row(f, x + (r + i) * bytes, bytes, (rows - r - i) * bytes);
        store_u8(y + r * f.size, (vu8)fold_across(f, v));
    }
    for (; r < rows; r++) {
        vbytes total = fold_lanes(f, fold_row(f, x + r * bytes, bytes, (rows - r) * bytes));
        memcpy(y + r * step * f.size, &total, (size_t)f.size);
    }
}

#define FOLD(name, T, is_max)                                                              \
    static vbytes long_##name(const char *x, int64_t bytes) {                              \
        return fold_long_row((fold){sizeof(T), is_max, long_##name}, x, bytes);            \
    }                                                                                      \
    static void name(int64_t rows, int64_t length, void *y, int64_t step, const void *x) { \
        fold_rows((fold){sizeof(T), is_max, long_##name}, rows, length, y, step, x);       \
    }
FOLD(sum_f32, f32, false)
FOLD(sum_f64, f64, false)
FOLD(max_f32, f32, true)
FOLD(max_f64, f64, true)

const tn_row_folds TN_SIMD(tn_row_folds) = {
    .sum = {[TN_F32] = sum_f32, [TN_F64] = sum_f64},
    .max = {[TN_F32] = max_f32, [TN_F64] = max_f64},
};
