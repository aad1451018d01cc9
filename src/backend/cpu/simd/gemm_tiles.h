/* The register tiles of a matrix product. A tile of c stays in registers while elements of a,
 * broadcast from wherever they lie, meet vectors of b. Part of gemm_template.h. */
#ifndef TN_BACKEND_CPU_SIMD_GEMM_TILES_H
#define TN_BACKEND_CPU_SIMD_GEMM_TILES_H

#include "backend/cpu/simd/gemm_pack.h"

enum {
    ROWS = 6,                       /* of a tile */
    VECTORS = VECTOR_REGISTERS / 8, /* across a tile */
    PANEL = VECTORS * W
};

/* Memory to fetch while the tiles work: `runs` runs of `length` bytes, `step` apart. The tiles take
 * `rate` lines before each leg of their steps, since a burst of them would hold up their own loads.
 */
typedef struct {
    uintptr_t at, end; /* within the present run */
    int64_t step, runs, length, rate;
} lookahead;

enum { LINE = 64, ROWS_AHEAD = 8 };

/* Some rows of a, times a panel of b that is at most a tile wide. Offsets count elements. */
typedef struct {
    const T *a;
    const int64_t *a_rows, *a_columns;
    const T *b; /* whole vectors can be read from it */
    int64_t b_step;
    T *copy; /* if not NULL, the first tile packs b there as it goes, and the others read that */
    T *c;
    const int64_t *c_rows;
    int64_t rows, depth, width;
    const T *bias;
    bool accumulate;
    lookahead next_a, next_b;
    int64_t leg;
} sweep;

INLINE void fetch_lines(lookahead *next) {
    for (int64_t left = next->rate; left > 0 && next->runs > 0; left--) {
        __builtin_prefetch((const void *)next->at, 0, 2);
        next->at += LINE;
        if (next->at >= next->end) {
            next->end += (uintptr_t)next->step;
            next->at = next->end - (uintptr_t)next->length;
            next->runs--;
        }
    }
}

/* What a tile does besides. */
typedef enum { NOTHING, FETCHES, COPIES } chore;

INLINE void accumulate_tile(int rows, int vectors, chore does, V sums[ROWS][VECTORS], sweep *s,
                            int64_t row) {
    const T *a[ROWS], *b = s->b;
    UNROLLED for (int i = 0; i < rows; i++) {
        a[i] = opaque(s->a + s->a_rows[row + i]);
    }
    const int64_t *column = s->a_columns, *end = column + s->depth;
    int64_t b_step = s->b_step;
    T *copy = s->copy;
    do {
        const int64_t *stop = end;
        if (does == FETCHES) {
            fetch_lines(&s->next_a);
            fetch_lines(&s->next_b);
            stop = column + tn_least(end - column, s->leg);
        }
        do {
            V y[VECTORS];
            UNROLLED for (int v = 0; v < vectors; v++) {
                y[v] = load(b + v * W);
                if (does == COPIES) {
                    fetch_past(b + v * W, ROWS_AHEAD * b_step * T_BYTES);
                    store(copy + v * W, y[v]);
                }
            }
            if (does == COPIES)
                copy += PANEL;
            UNROLLED for (int i = 0; i < rows; i++) {
                V x = splat(a[i][*column]);
                UNROLLED for (int v = 0; v < vectors; v++) {
                    sums[i][v] = multiply_add(x, y[v], sums[i][v]);
                }
            }
            b += b_step;
        } while (++column < stop);
    } while (column < end);
}

INLINE void tile(int rows, int vectors, chore does, sweep *s, int64_t row) {
    s = opaque(s);
    if (s->depth >= 64) {
        UNROLLED for (int i = 0; i < rows; i++) {
            UNROLLED for (int v = 0; v < vectors; v += 64 / VECTOR_BYTES) {
                __builtin_prefetch(s->c + s->c_rows[row + i] + v * W, 1);
            }
        }
    }
    V sums[ROWS][VECTORS];
    int64_t last = s->width - (vectors - 1) * W;
    UNROLLED for (int v = 0; v < vectors; v++) {
        V bias = s->bias ? load_first(s->bias + v * W, v + 1 < vectors ? W : last) : (V){0};
        UNROLLED for (int i = 0; i < rows; i++) {
            sums[i][v] = bias;
        }
    }
    accumulate_tile(rows, vectors, does, sums, s, row);

    s = opaque(s);
    last = s->width - (vectors - 1) * W;
    T *c[ROWS];
    UNROLLED for (int i = 0; i < rows; i++) {
        c[i] = opaque(s->c + s->c_rows[row + i]);
    }
    if (s->accumulate) {
        UNROLLED for (int i = 0; i < rows; i++) {
            UNROLLED for (int v = 0; v < vectors; v++) {
                sums[i][v] += load_first(c[i] + v * W, v + 1 < vectors ? W : last);
            }
        }
    }
    UNROLLED for (int i = 0; i < rows; i++) {
        UNROLLED for (int v = 0; v < vectors; v++) {
            store_first(c[i] + v * W, sums[i][v], v + 1 < vectors ? W : last);
        }
    }
}

INLINE void sweep_rows(int vectors, sweep *s) {
    int64_t row = 0, rows = s->rows;
    /* Two tiles of four rows are faster than one of six and one of two. */
    int64_t whole = rows > ROWS && (rows % ROWS == 1 || rows % ROWS == 2) ? rows - ROWS : rows;
    if (vectors == VECTORS && s->copy) {
        tile(ROWS, VECTORS, COPIES, s, 0);
        s->b = s->copy, s->b_step = PANEL, row = ROWS;
    }
    for (; row + ROWS <= whole && (s->next_a.runs | s->next_b.runs); row += ROWS)
        tile(ROWS, vectors, FETCHES, s, row);
    for (; row + ROWS <= whole; row += ROWS)
        tile(ROWS, vectors, NOTHING, s, row);
    for (; rows - row >= 4 && rows - row != 5; row += 4)
        tile(4, vectors, vectors == VECTORS ? FETCHES : NOTHING, s, row);
    if (rows - row == 5)
        tile(5, vectors, NOTHING, s, row);
    else if (rows - row == 3)
        tile(3, vectors, NOTHING, s, row);
    else if (rows - row == 2)
        tile(2, vectors, NOTHING, s, row);
    else if (rows - row == 1)
        tile(1, vectors, NOTHING, s, row);
}

static __attribute__((noinline)) void run_sweep(sweep *s) {
    if (s->width <= W)
        sweep_rows(1, s);
    else if (VECTORS == 2 || s->width <= 2 * W)
        sweep_rows(2, s);
    else if (s->width <= 3 * W)
        sweep_rows(VECTORS - 1, s);
    else
        sweep_rows(VECTORS, s);
}

#endif
