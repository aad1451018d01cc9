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

const tn_panel_kernels TN_SIMD(TN_PASTE(tn_panel, DTYPE)) = {substitute, eliminate_columns,
                                                             largest_part, largest_place};

#endif
