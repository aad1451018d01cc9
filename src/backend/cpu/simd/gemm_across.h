/* A batch of tiny products, one in each lane. Their elements are moved into a buffer in which the
 * batch is the fastest axis, and back. Part of gemm_template.h. */
#ifndef TN_BACKEND_CPU_SIMD_GEMM_ACROSS_H
#define TN_BACKEND_CPU_SIMD_GEMM_ACROSS_H

#include "backend/cpu/simd/gemm_pack.h"

enum {
    ACROSS_DEPTH = 32,                  /* of k that is moved at once */
    ACROSS_STRETCH = 16 * ACROSS_DEPTH, /* and that is summed before it is settled */
    MOST_ACROSS = 256,                  /* products in the buffer */
    FEWEST_ACROSS = 8,
    SMALL_PRODUCT = 96 /* elements in all three matrices */
};

static void settle(void *totals, void *recents, int64_t count) {
    T *total = totals, *recent = recents;
    for (int64_t i = 0; i < count; i += W) {
        int64_t lanes = tn_least(count - i, W);
        V old = load_first(total + i, lanes), added = load_first(recent + i, lanes);
        V sum = old + added, lost = added - (sum - old);
        VI finite = lost * 0 == 0; /* else an infinite total would turn into NaN */
        store_first(total + i, sum, lanes);
        store_first(recent + i, (V)((VI)lost & finite), lanes);
    }
}

/* Each is a row-major array of [rows, columns, parts, width] real values. */
typedef struct {
    T *a, *b, *c;
    T *recent; /* like c, for what follows the first stretch */
    int64_t parts, width;
    int64_t count; /* of products, up to `width` */
} lanes;

/* `stride` leads from one product's matrix to the next one's. */
static void move_lanes(const lanes *l, T *buffer, tn_matrix x, int64_t rows, int64_t columns,
                       int64_t stride, bool back) {
    int64_t size = l->parts * T_BYTES, run = l->width * T_BYTES;
    tn_span spans[] = {{l->parts, run, T_BYTES},
                       {columns, l->parts * run, x.column_stride * size},
                       {rows, columns * l->parts * run, x.row_stride * size},
                       {l->count, T_BYTES, stride * size}};
    /* The spare lanes reach no result, but a subnormal left in one would be slow. */
    for (int64_t i = 0; !back && l->count % W && i < rows * columns * l->parts; i++)
        store(buffer + i * l->width + (l->count & -W), (V){0});
    tn_move_either_way(buffer, x.data, T_BYTES, spans, 4, back);
}

/* Sets or adds to one element of c in all the lanes. `a` and `b` are its row and its column. */
INLINE void dot_lanes(bool is_complex, const tn_gemm *g, lanes l, int64_t depth, bool adds) {
    int64_t a_step = l.parts * l.width, b_step = g->n * a_step;
    V a_sign = splat(g->conj_a ? (T)-1 : 1), b_sign = splat(g->conj_b ? (T)-1 : 1);
    for (int64_t at = 0; at < l.count; at += W) {
        V re = {0}, im = {0};
        for (const T *a = l.a + at, *b = l.b + at, *end = a + depth * a_step; a < end;
             a += a_step, b += b_step) {
            re = multiply_add(load(a), load(b), re);
            if (is_complex) {
                V a_im = load(a + l.width) * a_sign, b_im = load(b + l.width) * b_sign;
                re = multiply_add(-a_im, b_im, re);
                im = multiply_add(load(a), b_im, multiply_add(a_im, load(b), im));
            }
        }
        store_sum(l.c + at, re, adds, W);
        if (is_complex)
            store_sum(l.c + l.width + at, im, adds, W);
    }
}

static void multiply_lanes(const tn_gemm *g, const lanes *all, T *sums, int64_t depth, bool adds) {
    lanes l = *all;
    int64_t step = l.parts * l.width;
    for (int64_t i = 0; i < g->m; i++) {
        for (int64_t j = 0; j < g->n; j++) {
            l.a = all->a + i * depth * step, l.b = all->b + j * step;
            l.c = sums + (i * g->n + j) * step;
            if (g->complex)
                dot_lanes(true, g, l, depth, adds);
            else
                dot_lanes(false, g, l, depth, adds);
        }
    }
}

static void multiply_group(const tn_gemm *g, const lanes *l, const int64_t *strides) {
    int64_t size = l->parts * T_BYTES, sums = g->m * g->n * l->parts * l->width;
    if (g->k > ACROSS_STRETCH) {
        memset(l->c, 0, (size_t)sums * T_BYTES);
        memset(l->recent, 0, (size_t)sums * T_BYTES);
    }
    if (g->accumulate)
        move_lanes(l, l->c, g->c, g->m, g->n, strides[2], false);
    else if (g->bias)
        move_lanes(l, l->c, (tn_matrix){(char *)g->bias, 0, 1}, g->m, g->n, 0, false);
    for (int64_t k = 0; k < g->k; k += ACROSS_DEPTH) {
        int64_t depth = tn_least(g->k - k, ACROSS_DEPTH);
        bool later = k >= ACROSS_STRETCH;
        move_lanes(l, l->a, tn_matrix_from(g->a, 0, k, size), g->m, depth, strides[0], false);
        move_lanes(l, l->b, tn_matrix_from(g->b, k, 0, size), depth, g->n, strides[1], false);
        multiply_lanes(g, l, later ? l->recent : l->c, depth, k > 0 || g->accumulate || g->bias);
        if (later && ((k + depth) % ACROSS_STRETCH == 0 || k + depth == g->k))
            settle(l->c, l->recent, sums);
    }
    move_lanes(l, l->c, g->c, g->m, g->n, strides[2], true);
}

static __attribute__((noinline)) void multiply_in_groups(tn_gemm g, const tn_batch_axis *axis) {
    _Alignas(64) T stage[STAGE];
    int64_t depth = tn_least(g.k, ACROSS_DEPTH);
    lanes l = {.a = stage, .parts = 1 + g.complex};
    l.width = tn_least(STAGE / (((g.m + g.n) * depth + 2 * g.m * g.n) * l.parts), MOST_ACROSS) & -W;
    l.b = l.a + g.m * depth * l.parts * l.width;
    l.c = l.b + depth * g.n * l.parts * l.width;
    l.recent = l.c + g.m * g.n * l.parts * l.width;
    for (int64_t done = 0; done < axis->size; done += l.width) {
        tn_gemm first = g;
        first.a.data += done * axis->strides[0] * l.parts * T_BYTES;
        first.b.data += done * axis->strides[1] * l.parts * T_BYTES;
        first.c.data += done * axis->strides[2] * l.parts * T_BYTES;
        l.count = tn_least(axis->size - done, l.width);
        multiply_group(&first, &l, axis->strides);
    }
}

static bool multiply_across(const tn_gemm *g, const tn_batch_axis *axis) {
    int64_t parts = 1 + g->complex;
    if (axis->size < FEWEST_ACROSS || g->m + g->n > SMALL_PRODUCT)
        return false;
    bool small = (g->m + g->n) * g->k + g->m * g->n <= SMALL_PRODUCT;
    bool interleaved =
        (axis->strides[0] == 1 || axis->strides[1] == 1) && (g->m + g->n) * parts <= 12;
    if (small || interleaved)
        multiply_in_groups(*g, axis);
    return small || interleaved;
}

/* A matrix times a short vector is a batch of such products. */
INLINE bool has_many_short_rows(const tn_gemm *g) {
    return g->n == 1 && g->m >= 4 * W && g->k < 16 && !tn_has_tables(g);
}

INLINE void multiply_rows_across(tn_gemm g) {
    tn_batch_axis rows = {g.m, {g.a.row_stride, 0, g.c.row_stride}};
    g.m = 1;
    multiply_in_groups(g, &rows);
}

#endif
