/* Sums and maxima of rows. A row is first folded into one vector, and then its lanes are. Every
 * function is inlined for each kind of fold. */
#include "backend/cpu/row_fold.h"

#include "backend/cpu/simd/extremes.h"
#include "backend/cpu/simd/fold.h"

#include <math.h>

/* A longer row is halved, so that the error of a sum grows with the logarithm of its length. */
enum { LEAF_BYTES = 64 * VECTOR_BYTES };

typedef vbytes long_row_fold(const char *x, int64_t bytes);

INLINE vbytes combine(folding f, vbytes a, vbytes b) {
    bool max = f.kind == TN_REDUCE_MAX;
    if (f.size == 4)
        return (vbytes)(max ? higher_f32((vf32)a, (vf32)b) : (vf32)a + (vf32)b);
    return (vbytes)(max ? higher_f64((vf64)a, (vf64)b) : (vf64)a + (vf64)b);
}

INLINE vbytes identity(folding f) {
    f32 value = f.kind == TN_REDUCE_MAX ? -INFINITY : 0;
    return f.size == 4 ? (vbytes)splat_f32(value) : (vbytes)splat_f64(value);
}

/* The first `bytes` of `v`, and the identity in the other lanes. */
INLINE vbytes keep_first(folding f, vbytes v, int64_t bytes) {
    static const i32 offsets[] = {0, 4, 8, 12, 16, 20, 24, 28, 32, 36, 40, 44, 48, 52, 56, 60};
    return (vbytes)select_i32(load_i32(offsets) < (i32)bytes, (vi32)v, (vi32)identity(f));
}

/* `readable` bytes from `x` on may be read, though only `bytes` are the row's. */
INLINE vbytes fold_leaf(folding f, const char *x, int64_t bytes, int64_t readable) {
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

INLINE vbytes fold_long_row(folding f, long_row_fold *long_row, const char *x, int64_t bytes) {
    if (bytes <= LEAF_BYTES)
        return fold_leaf(f, x, bytes, bytes);
    int64_t half = (bytes / 2 + LEAF_BYTES - 1) / LEAF_BYTES * LEAF_BYTES;
    vbytes first = long_row(x, half);
    return combine(f, first, long_row(x + half, bytes - half));
}

INLINE vbytes fold_row(folding f, long_row_fold *long_row, const char *x, int64_t bytes,
                       int64_t readable) {
    return bytes <= LEAF_BYTES ? fold_leaf(f, x, bytes, readable) : long_row(x, bytes);
}

INLINE void fold_rows(folding f, long_row_fold *long_row, int64_t rows, int64_t length, char *y,
                      int64_t step, const char *x) {
    int64_t bytes = length * f.size, lanes = VECTOR_BYTES / f.size, r = 0;
    for (; step == 1 && r + lanes <= rows; r += lanes) {
        vbytes v[LANES(f32)];
        for (int64_t i = 0; i < lanes; i++)
            v[i] = fold_row(f, long_row, x + (r + i) * bytes, bytes, (rows - r - i) * bytes);
        store_u8(y + r * f.size, (vu8)fold_across(combine, f, v));
    }
    for (; r < rows; r++) {
        vbytes total =
            fold_lanes(combine, f, fold_row(f, long_row, x + r * bytes, bytes, (rows - r) * bytes));
        memcpy(y + r * step * f.size, &total, (size_t)f.size);
    }
}

#define FOLD(name, T, kind)                                                                \
    static vbytes long_##name(const char *x, int64_t bytes) {                              \
        return fold_long_row((folding){sizeof(T), kind}, long_##name, x, bytes);           \
    }                                                                                      \
    static void name(int64_t rows, int64_t length, void *y, int64_t step, const void *x) { \
        fold_rows((folding){sizeof(T), kind}, long_##name, rows, length, y, step, x);      \
    }
FOLD(sum_f32, f32, TN_REDUCE_SUM)
FOLD(sum_f64, f64, TN_REDUCE_SUM)
FOLD(max_f32, f32, TN_REDUCE_MAX)
FOLD(max_f64, f64, TN_REDUCE_MAX)

const tn_row_folds TN_SIMD(tn_row_folds) = {
    .sum = {[TN_F32] = sum_f32, [TN_F64] = sum_f64},
    .max = {[TN_F32] = max_f32, [TN_F64] = max_f64},
};
