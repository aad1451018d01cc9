/* Products too thin for register tiles. Nothing is packed, so a matrix times a vector goes at the
 * speed of memory. Part of gemm_template.h. */
#ifndef TN_BACKEND_CPU_SIMD_GEMM_THIN_H
#define TN_BACKEND_CPU_SIMD_GEMM_THIN_H

#include "backend/cpu/gemm.h"
#include "backend/cpu/simd/element.h"

enum {
    FEW = VECTOR_REGISTERS / 8, /* rows of the small operand in a tile */
    MANY = 4,                   /* rows of the large one */
    DOT_DEPTH = 256 * W         /* longer sums are cut, which keeps their accuracy */
};

/* Leaves the sum of the lanes of v[i] in v[i / W][i % W]. */
INLINE void sum_lanes(V v[MANY]) {
    UNROLLED for (int level = 0; level < __builtin_ctz(W); level++) {
        int count = MANY >> level;
        UNROLLED for (int i = 0; i < (count > 1 ? count : 1); i += 2) {
            v[i / 2] = add_runs(v[i], v[count > 1 ? i + 1 : i], 1 << level);
        }
    }
}

INLINE void dot_step(int rows, V sums[FEW][MANY], const T *few, int64_t few_step,
                     const T *const many[MANY], int64_t k, int64_t count, int64_t ahead) {
    V y[MANY];
    UNROLLED for (int j = 0; j < MANY; j++) {
        y[j] = load_first(many[j] + k, count);
        if (rows > 1) /* alone, the hardware does better */
            __builtin_prefetch((const void *)((uintptr_t)(many[j] + k) + (uintptr_t)ahead));
    }
    UNROLLED for (int i = 0; i < rows; i++) {
        V x = load_first(few + i * few_step + k, count);
        UNROLLED for (int j = 0; j < MANY; j++) {
            sums[i][j] = multiply_add(x, y[j], sums[i][j]);
        }
    }
}

/* Sets or adds to `rows` rows of c from `row`, in MANY columns from `column`, `gap` apart. */
INLINE void dot_tile(int rows, const tn_gemm *g, int64_t row, int64_t column, int64_t gap) {
    const T *few = (const T *)g->a.data + row * g->a.row_stride, *many[MANY];
    V sums[FEW][MANY];
    UNROLLED for (int j = 0; j < MANY; j++) {
        many[j] = (const T *)g->b.data + tn_least(column + j * gap, g->n - 1) * g->b.column_stride;
        UNROLLED for (int i = 0; i < rows; i++) {
            sums[i][j] = (V){0};
        }
    }
    int64_t k = 0, ahead = g->b.column_stride * T_BYTES;
    for (; k + W <= g->k; k += W)
        dot_step(rows, sums, few, g->a.row_stride, many, k, W, ahead);
    if (k < g->k)
        dot_step(rows, sums, few, g->a.row_stride, many, k, g->k - k, ahead);
    UNROLLED for (int i = 0; i < rows; i++) {
        sum_lanes(sums[i]);
        T *c = (T *)tn_matrix_from(g->c, row + i, column, T_BYTES).data;
        UNROLLED for (int j = 0; j < MANY; j++) {
            T sum = sums[i][j / W][j % W], *to = c + j * gap * g->c.column_stride;
            if (column + j * gap < g->n)
                *to = g->accumulate ? *to + sum : sum;
        }
    }
}

/* Here c may have any strides, and there is no bias. A tile's columns are far apart, so that b is
 * read as a few long streams. */
static void dot_columns(const tn_gemm *g) {
    int64_t gap = (g->n + MANY - 1) / MANY;
    for (int64_t j = 0; j < gap; j++) {
        int64_t i = 0;
        for (; i + FEW <= g->m; i += FEW)
            dot_tile(FEW, g, i, j, gap);
        for (; FEW > 2 && i + 2 <= g->m; i += 2)
            dot_tile(2, g, i, j, gap);
        if (i < g->m)
            dot_tile(1, g, i, j, gap);
    }
}

/* Few rows or few columns, where both operands run along k. */
INLINE bool suits_dots(const tn_gemm *g) {
    int64_t few = tn_least(g->m, g->n);
    return g->a.column_stride == 1 && g->b.row_stride == 1 && few <= W && g->k >= few * W / 2 &&
           g->k > 4 && tn_is_plain_gemm(g);
}

static void multiply_by_dots(const tn_gemm *whole) {
    tn_gemm g = *whole;
    if (g.m > g.n) {
        g.m = whole->n, g.a = tn_transposed(whole->b);
        g.n = whole->m, g.b = tn_transposed(whole->a);
        g.c = tn_transposed(whole->c);
    }
    for (int64_t k = 0; k < whole->k; k += DOT_DEPTH) {
        g.k = tn_least(whole->k - k, DOT_DEPTH);
        dot_columns(&g);
        g.a.data += g.k * T_BYTES;
        g.b.data += g.k * T_BYTES;
        g.accumulate = true;
    }
    for (int64_t i = 0; whole->bias && i < whole->m; i++) {
        T *c = (T *)whole->c.data + i * whole->c.row_stride;
        for (int64_t j = 0; j < whole->n; j++)
            c[j] += ((const T *)whole->bias)[j];
    }
}

enum { STREAMS = 8, ROW_DEPTH = 64 * STREAMS, ROW_WIDTH = 16384 };

INLINE bool is_long_row(const tn_gemm *g) {
    return g->m == 1 && g->n >= 256 && g->k >= STREAMS && g->b.column_stride == 1 &&
           tn_is_plain_gemm(g);
}

INLINE void add_scaled(int rows, T *sums, const V scales[STREAMS], const T *b, int64_t step,
                       int64_t count) {
    V sum = {0};
    UNROLLED for (int i = 0; i < rows; i++) {
        sum = multiply_add(scales[i], load_first(b + i * step, count), sum);
    }
    store(sums, load(sums) + sum);
}

/* Adds `rows` rows of b from `row`, each times its element of a, to `sums`. */
INLINE void add_rows(int rows, T *sums, const tn_gemm *g, int64_t row, int64_t column,
                     int64_t width) {
    V scales[STREAMS];
    UNROLLED for (int i = 0; i < rows; i++) {
        scales[i] = splat(((const T *)g->a.data)[(row + i) * g->a.column_stride]);
    }
    const T *b = (const T *)tn_matrix_from(g->b, row, column, T_BYTES).data;
    int64_t j = 0, step = g->b.row_stride;
    for (; j + W <= width; j += W)
        add_scaled(rows, sums + j, scales, b + j, step, W);
    if (j < width)
        add_scaled(rows, sums + j, scales, b + j, step, width - j);
}

static void multiply_row(const tn_gemm *g, T *sums) {
    for (int64_t column = 0; column < g->n; column += ROW_WIDTH) {
        int64_t width = tn_least(g->n - column, ROW_WIDTH);
        T *c = (T *)g->c.data + column;
        for (int64_t row = 0; row < g->k;) {
            int64_t end = tn_least(row + ROW_DEPTH, g->k);
            bool accumulate = g->accumulate || row > 0;
            memset(sums, 0, (size_t)(width + W) * T_BYTES);
            if (g->bias && row == 0)
                memcpy(sums, (const T *)g->bias + column, (size_t)width * T_BYTES);
            for (; row + STREAMS <= end; row += STREAMS)
                add_rows(STREAMS, sums, g, row, column, width);
            for (; row < end; row++)
                add_rows(1, sums, g, row, column, width);
            for (int64_t j = 0; j < width; j += W)
                store_sum(c + j, load(sums + j), accumulate, tn_least(width - j, W));
        }
    }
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
