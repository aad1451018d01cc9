/* Products with few rows or few columns, as dot products along k. A large factor is read where it
 * lies, so a matrix times a vector goes at the speed of memory. Part of gemm_template.h. */
#ifndef TN_BACKEND_CPU_SIMD_GEMM_DOTS_H
#define TN_BACKEND_CPU_SIMD_GEMM_DOTS_H

#include "backend/cpu/simd/gemm_pack.h"

enum {
    FEW = VECTOR_REGISTERS / 8, /* rows of the small operand in a tile */
    MANY = 4,                   /* rows of the large one */
    MOST_PACKED = 4,            /* rows of an operand that does not run along k */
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
            fetch_past(many[j] + k, ahead);
    }
    UNROLLED for (int i = 0; i < rows; i++) {
        V x = load_first(few + i * few_step + k, count);
        UNROLLED for (int j = 0; j < MANY; j++) {
            sums[i][j] = multiply_add(x, y[j], sums[i][j]);
        }
    }
}

/* In a complex product, two real rows of a make the two parts of one row of c. */
INLINE void put_sum(const tn_gemm *g, int64_t row, int64_t column, T sum) {
    int64_t first = (g->complex ? (row & -2) * g->c.row_stride + (row & 1) : row * g->c.row_stride);
    T *to = (T *)g->c.data + first + column * g->c.column_stride;
    *to = g->accumulate ? *to + sum : sum;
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
        UNROLLED for (int j = 0; j < MANY; j++) {
            if (column + j * gap < g->n)
                put_sum(g, row + i, column + j * gap, sums[i][j / W][j % W]);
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

INLINE bool is_one_dot(const tn_gemm *g) {
    return g->m == 1 && g->n == 1 && g->a.column_stride == 1 && g->b.row_stride == 1 &&
           !tn_has_tables(g);
}

/* Sums of x y, and for complex values of x times y with its parts exchanged. Several take turns,
 * so that none waits for its last addition. */
typedef struct {
    V straight[MANY], crossed[MANY];
} dot_sums;

INLINE void add_products(bool is_complex, dot_sums *sums, int turn, const T *x, const T *y,
                         int64_t count) {
    V a = load_first(x, count), b = load_first(y, count);
    sums->straight[turn] = multiply_add(a, b, sums->straight[turn]);
    if (is_complex)
        sums->crossed[turn] = multiply_add(a, swap_pairs(b), sums->crossed[turn]);
}

/* The dot product of `count` real values from `first`, in its first lanes. */
INLINE V dot(bool is_complex, const tn_gemm *g, int64_t first, int64_t count) {
    const T *x = (const T *)g->a.data + first, *y = (const T *)g->b.data + first;
    dot_sums sums = {0};
    int64_t k = 0;
    for (; k + MANY * W <= count; k += MANY * W) {
        UNROLLED for (int j = 0; j < MANY; j++) {
            add_products(is_complex, &sums, j, x + k + j * W, y + k + j * W, W);
        }
    }
    for (; k + W <= count; k += W)
        add_products(is_complex, &sums, 0, x + k, y + k, W);
    if (k < count)
        add_products(is_complex, &sums, 1, x + k, y + k, count - k);
    V re = (sums.straight[0] + sums.straight[1]) + (sums.straight[2] + sums.straight[3]), im = re;
    if (is_complex) {
        T a_sign = g->conj_a ? (T)-1 : 1, b_sign = g->conj_b ? (T)-1 : 1;
        im = (sums.crossed[0] + sums.crossed[1]) + (sums.crossed[2] + sums.crossed[3]);
        re *= splat_pairs(1, -a_sign * b_sign), im *= splat_pairs(b_sign, a_sign);
    }
    V sum = add_runs(re, im, 1);
    UNROLLED for (int level = 1; level < __builtin_ctz(W); level++) {
        sum = add_runs(sum, sum, 1 << level);
    }
    return sum;
}

INLINE void multiply_vectors(bool is_complex, const tn_gemm *g) {
    int64_t parts = 1 + is_complex, count = g->k * parts;
    V sum = g->bias ? load_first((const T *)g->bias, parts) : (V){0};
    for (int64_t k = 0; k < count; k += DOT_DEPTH)
        sum += dot(is_complex, g, k, tn_least(count - k, DOT_DEPTH));
    for (int64_t i = 0; i < parts; i++)
        ((T *)g->c.data)[i] = g->accumulate ? ((T *)g->c.data)[i] + sum[i] : sum[i];
}

INLINE bool suits_dots(const tn_gemm *g) {
    int64_t few = tn_least(g->m, g->n), parts = 1 + g->complex;
    if (few > W || g->k <= 4 || g->k < few * W / 2 || tn_has_tables(g))
        return false;
    bool a_runs = g->a.column_stride == 1, b_runs = g->b.row_stride == 1;
    if (a_runs && b_runs && !g->complex)
        return true;
    /* Tiles do as well if the columns fill most of a vector. */
    bool fills = g->b.column_stride == 1 && 2 * g->n * parts > W;
    return few <= MOST_PACKED && !fills && g->k * parts >= W &&
           ((g->m > g->n ? a_runs : b_runs) || g->m + g->n - few <= MOST_PACKED);
}

/* The real product of some of k, in which both factors run along k. */
INLINE tn_gemm along_k(tn_gemm g, T *stage, int64_t step) {
    int64_t parts = 1 + g.complex, size = parts * T_BYTES;
    if (g.b.row_stride != 1) {
        tn_move_matrix((tn_matrix){(char *)stage, step / parts, 1}, tn_transposed(g.b), g.n, g.k,
                       size);
        g.b = (tn_matrix){(char *)stage, 1, step / parts};
        stage += g.n * step;
    }
    if (g.complex)
        pack_complex(stage, step, g.a, 2 * g.m, 2 * g.k, g.conj_a == g.conj_b, g.conj_b);
    else if (g.a.column_stride != 1)
        pack_real(stage, step, g.a, g.m, g.k);
    else
        return g;
    g.a = (tn_matrix){(char *)stage, step, 1};
    g.m *= parts, g.k *= parts, g.b.column_stride *= parts, g.c.column_stride *= parts;
    return g;
}

static __attribute__((noinline)) void multiply_by_dots(const tn_gemm *whole) {
    _Alignas(64) T stage[STAGE];
    tn_gemm g = whole->m > whole->n ? tn_transposed_gemm(*whole) : *whole;
    int64_t parts = 1 + g.complex, size = parts * T_BYTES;
    int64_t staged =
        (g.complex || g.a.column_stride != 1) * g.m * parts + (g.b.row_stride != 1) * g.n;
    int64_t step = staged ? tn_least(STAGE / staged & -W, DOT_DEPTH) : DOT_DEPTH;
    for (int64_t k = 0, depth = step >> g.complex; k < whole->k; k += depth) {
        tn_gemm piece = g;
        piece.k = tn_least(whole->k - k, depth);
        piece.a = tn_matrix_from(g.a, 0, k, size), piece.b = tn_matrix_from(g.b, k, 0, size);
        piece.accumulate |= k > 0, piece.bias = NULL;
        if (staged)
            piece = along_k(piece, stage, step);
        if (is_one_dot(&piece))
            multiply_vectors(false, &piece);
        else
            dot_columns(&piece);
    }
    for (int64_t i = 0; whole->bias && i < whole->m; i++) {
        T *c = (T *)tn_matrix_from(whole->c, i, 0, size).data;
        for (int64_t j = 0; j < whole->n * parts; j++)
            c[j] += ((const T *)whole->bias)[j];
    }
}

#endif
