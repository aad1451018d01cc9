/* Products that make one row of c at a time, as a sum of rows of b. Nothing is packed, so a vector
 * times a matrix goes at the speed of memory. Part of gemm_template.h. */
#ifndef TN_BACKEND_CPU_SIMD_GEMM_ROWS_H
#define TN_BACKEND_CPU_SIMD_GEMM_ROWS_H

#include "backend/cpu/simd/gemm_pack.h"

enum { STREAMS = 8, ROW_DEPTH = 64 * STREAMS, ROW_WIDTH = 16384 };

INLINE bool is_long_row(const tn_gemm *g) {
    return g->m == 1 && g->n >= (g->complex ? W : 256) && g->k >= STREAMS &&
           g->b.column_stride == 1 && !tn_has_tables(g);
}

/* Some elements of a. A complex one is two factors: for b, and for b with its parts exchanged. */
typedef struct {
    V straight[STREAMS], crossed[STREAMS];
} scales;

INLINE void add_scaled(int rows, bool is_complex, T *sums, const scales *by, const T *b,
                       int64_t step, int64_t count) {
    V sum = {0}, crossed = {0};
    UNROLLED for (int i = 0; i < rows; i++) {
        V y = load_first(b + i * step, count);
        sum = multiply_add(by->straight[i], y, sum);
        if (is_complex)
            crossed = multiply_add(by->crossed[i], y, crossed);
    }
    store(sums, load(sums) + (is_complex ? sum + swap_pairs(crossed) : sum));
}

/* Adds `rows` rows of b from `row`, each times its element of a, to `sums`. `column` and `width`
 * count real values. */
INLINE void add_rows(int rows, bool is_complex, T *sums, const tn_gemm *g, int64_t row,
                     int64_t column, int64_t width) {
    int64_t parts = 1 + is_complex, j = 0, step = g->b.row_stride * parts;
    T a_sign = g->conj_a ? (T)-1 : 1, b_sign = g->conj_b ? (T)-1 : 1;
    scales by;
    UNROLLED for (int i = 0; i < rows; i++) {
        const T *x = (const T *)g->a.data + (row + i) * g->a.column_stride * parts;
        by.straight[i] = is_complex ? splat(x[0]) * splat_pairs(1, b_sign) : splat(x[0]);
        if (is_complex)
            by.crossed[i] = splat(x[1]) * splat_pairs(a_sign, -a_sign * b_sign);
    }
    const T *b = (const T *)g->b.data + row * step + column;
    for (; j + W <= width; j += W)
        add_scaled(rows, is_complex, sums + j, &by, b + j, step, W);
    if (j < width)
        add_scaled(rows, is_complex, sums + j, &by, b + j, step, width - j);
}

INLINE void multiply_row_as(bool is_complex, const tn_gemm *g, T *sums) {
    for (int64_t column = 0, n = g->n * (1 + is_complex); column < n; column += ROW_WIDTH) {
        int64_t width = tn_least(n - column, ROW_WIDTH);
        T *c = (T *)g->c.data + column;
        for (int64_t row = 0; row < g->k;) {
            int64_t end = tn_least(row + ROW_DEPTH, g->k);
            bool accumulate = g->accumulate || row > 0;
            memset(sums, 0, (size_t)(width + W) * T_BYTES);
            if (g->bias && row == 0)
                memcpy(sums, (const T *)g->bias + column, (size_t)width * T_BYTES);
            for (; row + STREAMS <= end; row += STREAMS)
                add_rows(STREAMS, is_complex, sums, g, row, column, width);
            for (; row < end; row++)
                add_rows(1, is_complex, sums, g, row, column, width);
            for (int64_t j = 0; j < width; j += W)
                store_sum(c + j, load(sums + j), accumulate, tn_least(width - j, W));
        }
    }
}

static void multiply_row(const tn_gemm *g, T *sums) {
    if (g->complex)
        multiply_row_as(true, g, sums);
    else
        multiply_row_as(false, g, sums);
}

INLINE bool is_tiny(const tn_gemm *g) {
    return g->n <= W && g->m <= 8 && g->k <= 8 && g->b.column_stride == 1 && tn_is_plain_gemm(g);
}

/* Each row of c is one vector, and planning would cost more than the arithmetic. */
INLINE void multiply_tiny(tn_gemm g) {
    V bias = g.bias ? load_first((const T *)g.bias, g.n) : (V){0};
    for (int64_t i = 0; i < g.m; i++) {
        const T *a = (const T *)g.a.data + i * g.a.row_stride, *b = (const T *)g.b.data;
        T *c = (T *)g.c.data + i * g.c.row_stride;
        V sum = bias;
        for (int64_t l = 0; l < g.k; l++, a += g.a.column_stride, b += g.b.row_stride)
            sum = multiply_add(splat(*a), load_first(b, g.n), sum);
        store_sum(c, sum, g.accumulate, g.n);
    }
}

#endif
