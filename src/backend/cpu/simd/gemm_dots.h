/* Products with few rows or few columns whose operands both run along k, as dot products. Nothing
 * is packed, so a matrix times a vector goes at the speed of memory. Part of gemm_template.h. */
#ifndef TN_BACKEND_CPU_SIMD_GEMM_DOTS_H
#define TN_BACKEND_CPU_SIMD_GEMM_DOTS_H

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
        __builtin_prefetch((const void *)((uintptr_t)(many[j] + k) + (uintptr_t)ahead));
    }
    UNROLLED for (int i = 0; i < rows; i++) {
        V x = load_first(few + i * few_step + k, count);
        UNROLLED for (int j = 0; j < MANY; j++) sums[i][j] = multiply_add(x, y[j], sums[i][j]);
    }
}

/* Sets or adds to `rows` rows of c from `row`, in the MANY columns from `column`. */
INLINE void dot_tile(int rows, const tn_gemm *g, int64_t row, int64_t column) {
    const T *few = (const T *)g->a.data + row * g->a.row_stride, *many[MANY];
    V sums[FEW][MANY];
    UNROLLED for (int j = 0; j < MANY; j++) {
        many[j] = (const T *)g->b.data + least(column + j, g->n - 1) * g->b.column_stride;
        UNROLLED for (int i = 0; i < rows; i++) sums[i][j] = (V){0};
    }
    int64_t k = 0, ahead = MANY * g->b.column_stride * T_BYTES;
    for (; k + W <= g->k; k += W)
        dot_step(rows, sums, few, g->a.row_stride, many, k, W, ahead);
    if (k < g->k)
        dot_step(rows, sums, few, g->a.row_stride, many, k, g->k - k, ahead);
    UNROLLED for (int i = 0; i < rows; i++) {
        sum_lanes(sums[i]);
        T *c = (T *)tn_matrix_from(g->c, row + i, column, T_BYTES).data;
        UNROLLED for (int j = 0; j < MANY; j++) {
            T sum = sums[i][j / W][j % W], *to = c + j * g->c.column_stride;
            if (column + j < g->n)
                *to = g->accumulate ? *to + sum : sum;
        }
    }
}

/* Here c may have any strides, and there is no bias. */
static void dot_columns(const tn_gemm *g) {
    for (int64_t j = 0; j < g->n; j += MANY) {
        int64_t i = 0;
        for (; i + FEW <= g->m; i += FEW)
            dot_tile(FEW, g, i, j);
        for (; FEW > 2 && i + 2 <= g->m; i += 2)
            dot_tile(2, g, i, j);
        if (i < g->m)
            dot_tile(1, g, i, j);
    }
}

INLINE bool suits_dots(const tn_gemm *g) {
    int64_t few = least(g->m, g->n);
    return g->a.column_stride == 1 && g->b.row_stride == 1 && few <= W && g->k >= few * W / 2 &&
           g->k > 4 && !g->complex && !g->a_rows && !g->a_columns && !g->c_rows;
}

static void multiply_by_dots(const tn_gemm *whole) {
    tn_gemm g = *whole;
    if (g.m > g.n) {
        g.m = whole->n, g.a = tn_transposed(whole->b);
        g.n = whole->m, g.b = tn_transposed(whole->a);
        g.c = tn_transposed(whole->c);
    }
    for (int64_t k = 0; k < whole->k; k += DOT_DEPTH) {
        g.k = least(whole->k - k, DOT_DEPTH);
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

#endif
