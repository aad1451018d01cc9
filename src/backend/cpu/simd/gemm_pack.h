/* Copying matrices into the layout that the register tiles read: rows `step` apart, and filled
 * with zeros to whole vectors. Part of gemm_template.h. */
#ifndef TN_BACKEND_CPU_SIMD_GEMM_PACK_H
#define TN_BACKEND_CPU_SIMD_GEMM_PACK_H

#include "backend/cpu/gemm.h"

#include "backend/cpu/simd/element.h"

enum { STAGE = (32 << 10) / T_BYTES }; /* the values in a buffer on the stack */

/* Asks for memory that need not exist. */
INLINE void fetch_past(const T *at, int64_t bytes) {
    __builtin_prefetch((const void *)((uintptr_t)at + (uintptr_t)bytes));
}

/* `re` and `im` in turn. */
INLINE V splat_pairs(T re, T im) {
    VI lane = OF_I(numbers)();
    return shuffle(splat(re), splat(im), lane + (lane & 1) * W);
}

INLINE V swap_pairs(V v) {
    return shuffle(v, v, OF_I(numbers)() ^ 1);
}

INLINE void pack_real(T *to, int64_t step, tn_matrix from, int64_t rows, int64_t columns) {
    int64_t last = (columns - 1) & -W;
    if (from.column_stride == 1) {
        const T *row = (const T *)from.data;
        for (int64_t i = 0; i < rows; i++, to += step, row += from.row_stride) {
            for (int64_t j = 0; j < last; j += W)
                store(to + j, load(row + j));
            store(to + last, load_first(row + last, columns - last));
        }
        return;
    }
    /* The spare lanes reach no result, but a subnormal left in one would be slow. */
    for (int64_t i = 0; columns % W && i < rows; i++)
        store(to + i * step + last, (V){0});
    tn_move_matrix((tn_matrix){(char *)to, step, 1}, from, rows, columns, T_BYTES);
}

/* A complex product is a real one of twice the depth and width, in which each element of b has
 * become the rows (re, im) and (-im, re). Their signs also conjugate it, or the `other` factor.
 * `rows` and `columns` count real values. */
static void pack_complex(T *to, int64_t step, tn_matrix from, int64_t rows, int64_t columns,
                         bool conj, bool conj_other) {
    V conjugate = splat_pairs(1, conj ? (T)-1 : 1);
    V turn = conj_other ? splat_pairs(1, (T)-1) : splat_pairs((T)-1, 1);
    if (from.column_stride != 1) {
        tn_move_matrix((tn_matrix){(char *)to, step, 1}, from, rows / 2, columns / 2, 2 * T_BYTES);
        from = (tn_matrix){(char *)to, step, 1};
    }
    for (int64_t i = 0; i < rows; i += 2, to += 2 * step) {
        const T *row = (const T *)from.data + i * from.row_stride;
        for (int64_t j = 0; j < columns; j += W) {
            V v = load_first(row + j, tn_least(columns - j, W)) * conjugate;
            store(to + j, v);
            store(to + step + j, swap_pairs(v) * turn);
        }
    }
}

#endif
