/* The product in which each column of c has an `a` of its own, as in a depthwise convolution. Part
 * of gemm_template.h. */
#ifndef TN_BACKEND_CPU_SIMD_GEMM_LANES_H
#define TN_BACKEND_CPU_SIMD_GEMM_LANES_H

#include "backend/cpu/gemm.h"
#include "backend/cpu/simd/element.h"

enum { LANE_ROWS = 9 }; /* enough sums to hide their latency, and all those of a 3 x 3 kernel */

/* `count` columns from `column`, in the rows from `row`. */
INLINE void lane_tile(const tn_gemm *g, const T *const a[LANE_ROWS], int64_t row, int64_t column,
                      int64_t count) {
    V sums[LANE_ROWS], bias = g->bias ? load_first((const T *)g->bias + column, count) : (V){0};
    UNROLLED for (int i = 0; i < LANE_ROWS; i++) sums[i] = bias;
    const T *b = (const T *)g->b.data + column;
    for (int64_t k = 0; k < g->k; k++, b += g->b.row_stride) {
        V y = load_first(b, count);
        int64_t offset = g->a_columns[k] + column;
        UNROLLED for (int i = 0; i < LANE_ROWS; i++)
            sums[i] = multiply_add(load_first(a[i] + offset, count), y, sums[i]);
    }
    UNROLLED for (int i = 0; i < LANE_ROWS; i++) {
        if (row + i >= g->m)
            break;
        T *c = (T *)g->c.data + column + (g->c_rows ? g->c_rows[row + i] : (row + i) * g->c.row_stride);
        store_first(c, g->accumulate ? sums[i] + load_first(c, count) : sums[i], count);
    }
}

static void multiply_lanes(const tn_gemm *gemm) {
    const tn_gemm g = *gemm;
    for (int64_t row = 0; row < g.m; row += LANE_ROWS) {
        const T *a[LANE_ROWS];
        UNROLLED for (int i = 0; i < LANE_ROWS; i++)
            a[i] = (const T *)g.a.data + g.a_rows[least(row + i, g.m - 1)];
        int64_t column = 0;
        for (; column + W <= g.n; column += W)
            lane_tile(&g, a, row, column, W);
        if (column < g.n)
            lane_tile(&g, a, row, column, g.n % W);
    }
}

#endif
