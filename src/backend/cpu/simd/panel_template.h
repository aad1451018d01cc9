/* The kernels of panel_kernels.h for one dtype. The includer defines what linalg_lanes.h needs. */
#ifndef TN_BACKEND_CPU_SIMD_PANEL_TEMPLATE_H
#define TN_BACKEND_CPU_SIMD_PANEL_TEMPLATE_H

#include "backend/cpu/panel_kernels.h"
#include "backend/cpu/simd/linalg_lanes.h"

/* These two move `count` adjacent values, from 1 to W. */
INLINE entry load_entries(const void *from, int64_t count) {
#if COMPLEX
    entry a;
    load_pairs(&a.re, &a.im, from, count);
    return a;
#else
    return real(load_first(from, count));
#endif
}

INLINE void store_entries(void *to, entry a, int64_t count) {
#if COMPLEX
    store_pairs(to, a.re, a.im, count);
#else
    store_first(to, a.re, count);
#endif
}

INLINE T *value_at(tn_matrix x, int64_t row, int64_t column) {
    return (T *)tn_matrix_from(x, row, column, PARTS * T_BYTES).data;
}

INLINE entry splat_entry(tn_matrix x, int64_t row, int64_t column) {
    const T *at = value_at(x, row, column);
    return ENTRY(splat(at[0]), splat(at[1]));
}

static void substitute(tn_matrix x, tn_matrix l, int64_t rows, int64_t columns, bool unit) {
    for (int64_t j = 0; j < columns; j += W) {
        int64_t count = tn_least(columns - j, W);
        entry solved[TN_SMALL_TRIANGLE];
        for (int64_t i = 0; i < rows; i++) {
            T *at = value_at(x, i, j);
            entry rest = load_entries(at, count);
            for (int64_t k = 0; k < i; k++)
                rest = add_product(rest, splat_entry(l, i, k), solved[k]);
            solved[i] = negated(unit ? rest : over(rest, splat_entry(l, i, i)));
            store_entries(at, solved[i], count);
        }
    }
}

/* Without their signs, floats are in the order of their bits, with NaN last. */
INLINE V later_bits(V a, V b) {
    return choose((VI)a > (VI)b, a, b);
}

INLINE V greatest_lane(V sizes) {
    UNROLLED for (int level = 0; level < __builtin_ctz(W); level++) {
        sizes = later_bits(sizes, shuffle(sizes, sizes, OF_I(numbers)() ^ (1 << level)));
    }
    return sizes;
}

static double largest_part(const void *values, int64_t count) {
    V largest = {0};
    for (int64_t i = 0; i < count * PARTS; i += W)
        largest = later_bits(
            largest, absolute(load_first((const T *)values + i, tn_least(count * PARTS - i, W))));
    return greatest_lane(largest)[0];
}

INLINE V sizes_at(bool squares, const T *values, int64_t first, int64_t count) {
    entry a = load_entries(values + first * PARTS, tn_least(count - first, W));
    return COMPLEX && squares ? squared(a) : size_of(a);
}

INLINE int64_t place_of_largest(bool squares, const T *values, int64_t count) {
    V largest = {0};
    for (int64_t i = 0; i < count; i += W)
        largest = later_bits(largest, sizes_at(squares, values, i, count));
    largest = greatest_lane(largest);
    for (int64_t i = 0; i < count; i += W) {
        VI found = sizes_at(squares, values, i, count) == largest;
        if (any(found))
            return i + first_true_byte((vbytes)found) / T_BYTES;
    }
    return 0;
}

static int64_t largest_place(const void *values, int64_t count) {
    return place_of_largest(true, values, count);
}

/* Clears `count` entries of column k from `row`, with the entries of row k in `head`. */
INLINE void clear_entries(tn_matrix a, const entry *head, int64_t k, int64_t columns, int64_t row,
                          int64_t count) {
    entry factor = over(load_entries(value_at(a, row, k), count), head[k]);
    store_entries(value_at(a, row, k), factor, count);
    for (int64_t j = k + 1; j < columns; j++) {
        T *at = value_at(a, row, j);
        store_entries(at, add_product(load_entries(at, count), negated(factor), head[j]), count);
    }
}

static bool eliminate_columns(void *values, int64_t rows, int64_t columns, int *partners) {
    tn_matrix a = {values, 1, rows};
    bool singular = false;
    for (int64_t k = 0; k < columns; k++) {
        partners[k] = (int)(k + place_of_largest(false, value_at(a, k, k), rows - k));
        entry head[TN_SMALL_TRIANGLE];
        for (int64_t j = 0; j < columns; j++) {
            T pivot_row[PARTS];
            head[j] = splat_entry(a, partners[k], j);
            memcpy(pivot_row, value_at(a, partners[k], j), sizeof pivot_row);
            memmove(value_at(a, partners[k], j), value_at(a, k, j), sizeof pivot_row);
            memcpy(value_at(a, k, j), pivot_row, sizeof pivot_row);
        }
        if (size_of(head[k])[0] == 0) {
            singular = true;
            continue;
        }
        int64_t row = k + 1;
        for (; row + W <= rows; row += W)
            clear_entries(a, head, k, columns, row, W);
        if (row < rows)
            clear_entries(a, head, k, columns, row, rows - row);
    }
    return singular;
}

#if COMPLEX
#define REFLECT NULL
#else
#define REFLECT reflect_columns

enum { AT_ONCE = 4 };

INLINE T sum_of_lanes(V v) {
    UNROLLED for (int level = 0; level < __builtin_ctz(W); level++) {
        v = add_runs(v, v, 1 << level);
    }
    return v[0];
}

/* Some columns that are being read for the first time, and the ones before, for the second. */
typedef struct {
    const T *fresh[AT_ONCE], *stale[AT_ONCE];
    V dots[AT_ONCE], factors[AT_ONCE];
} column_group;

INLINE void reflect_step(column_group *g, const T *v, T *sums, int64_t i, int64_t count) {
    V x = load_first(v + i, count), sum = load_first(sums + i, count);
    UNROLLED for (int k = 0; k < AT_ONCE; k++) {
        g->dots[k] = multiply_add(load_first(g->fresh[k] + i, count), x, g->dots[k]);
        sum = multiply_add(load_first(g->stale[k] + i, count), g->factors[k], sum);
    }
    store_first(sums + i, sum, count);
}

/* Where a group lacks a column it reads v, with a factor of 0. */
static void reflect_columns(const tn_reflection_pass *pass, int64_t begin, int64_t end,
                            void *sums) {
    const tn_reflection_pass p = *pass;
    T *y = p.y, *row = p.row;
    column_group g = {.fresh = {p.v, p.v, p.v, p.v}};
    memset(sums, 0, (size_t)p.rows * T_BYTES);
    for (int64_t done = 0; done < end - begin + AT_ONCE; done += AT_ONCE) {
        int64_t first = p.backwards ? end - 1 - done : begin + done, step = p.backwards ? -1 : 1,
                i = 0;
        UNROLLED for (int k = 0; k < AT_ONCE; k++) {
            g.stale[k] = g.fresh[k], g.dots[k] = (V){0};
            g.fresh[k] = done + k < end - begin
                             ? (const T *)p.a + (first + k * step) * p.column_stride
                             : p.v;
        }
        for (; i + W <= p.rows; i += W)
            reflect_step(&g, p.v, sums, i, W);
        if (i < p.rows)
            reflect_step(&g, p.v, sums, i, p.rows - i);
        UNROLLED for (int k = 0; k < AT_ONCE; k++) {
            int64_t j = first + k * step;
            g.factors[k] = (V){0};
            if (done + k >= end - begin)
                continue;
            y[j] = (T)-p.tau * (y[j] + sum_of_lanes(g.dots[k]));
            g.factors[k] = splat(row[j] += g.fresh[k][0] + y[j]);
        }
    }
}
#endif

const tn_panel_kernels TN_SIMD(TN_PASTE(tn_panel, DTYPE)) = {substitute, eliminate_columns, REFLECT,
                                                             largest_part, largest_place};

#endif
