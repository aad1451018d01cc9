/* The register tiles of a matrix product. A tile of c stays in registers while elements of a,
 * broadcast from wherever they lie, meet vectors of b. Part of gemm_template.h. */
#ifndef TN_BACKEND_CPU_SIMD_GEMM_TILES_H
#define TN_BACKEND_CPU_SIMD_GEMM_TILES_H

#include "backend/cpu/simd/element.h"

enum {
    ROWS = 6,                       /* of a tile */
    VECTORS = VECTOR_REGISTERS / 8, /* across a tile */
    PANEL = VECTORS * W
};

/* Memory to fetch while the tiles work: `runs` runs of `length` bytes, `step` apart. Each tile
 * takes one line from each of as many runs as it has steps. */
typedef struct {
    uintptr_t start;
    int64_t step, runs, length;
    int64_t offset; /* within each run, of the next tile's lines */
} lookahead;

/* Some rows of a, times a panel of b that is at most a tile wide. Offsets count elements. */
typedef struct {
    const T *a;
    const int64_t *a_rows, *a_columns;
    const T *b; /* whole vectors can be read from it */
    int64_t b_step;
    T *c;
    const int64_t *c_rows;
    int64_t rows, depth, width;
    const T *bias;
    bool accumulate;
    lookahead next;
} sweep;

INLINE uintptr_t take_lines(lookahead *next, int64_t count) {
    uintptr_t first = next->start + (uintptr_t)next->offset;
    next->offset += 64;
    if (next->offset >= next->length) {
        next->start += (uintptr_t)(count * next->step);
        next->runs -= count;
        next->offset = 0;
    }
    return first;
}

/* `fetch` counts the lines to fetch at each step. */
INLINE void accumulate_tile(int rows, int vectors, int fetch, V sums[ROWS][VECTORS], sweep *s,
                            int64_t row) {
    const T *a[ROWS], *b = s->b;
    UNROLLED for (int i = 0; i < rows; i++) {
        a[i] = opaque(s->a + s->a_rows[row + i]);
    }
    const int64_t *column = s->a_columns, *end = column + s->depth;
    uintptr_t ahead = fetch ? take_lines(&s->next, s->depth) : 0;
    do {
        if (fetch) {
            __builtin_prefetch((const void *)ahead, 0, 2);
            if (fetch > 1)
                __builtin_prefetch((const void *)(ahead + 64), 0, 2);
            ahead += (uintptr_t)s->next.step;
        }
        V y[VECTORS];
        UNROLLED for (int v = 0; v < vectors; v++) {
            y[v] = load(b + v * W);
        }
        UNROLLED for (int i = 0; i < rows; i++) {
            V x = splat(a[i][*column]);
            UNROLLED for (int v = 0; v < vectors; v++) {
                sums[i][v] = multiply_add(x, y[v], sums[i][v]);
            }
        }
        b += s->b_step;
    } while (++column < end);
}

INLINE void tile(int rows, int vectors, int fetch, sweep *s, int64_t row) {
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
    accumulate_tile(rows, vectors, fetch, sums, s, row);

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
    for (; vectors == VECTORS && s->next.runs > 0 && row + ROWS <= whole; row += ROWS)
        tile(ROWS, vectors, 1, s, row);
    for (; row + ROWS <= whole; row += ROWS)
        tile(ROWS, vectors, 0, s, row);
    for (; rows - row >= 4 && rows - row != 5; row += 4)
        tile(4, vectors, 0, s, row);
    if (rows - row == 5)
        tile(5, vectors, 0, s, row);
    else if (rows - row == 3)
        tile(3, vectors, 0, s, row);
    else if (rows - row == 2)
        tile(2, vectors, 0, s, row);
    else if (rows - row == 1)
        tile(1, vectors, 0, s, row);
}

/* A whole panel, while `next` is one run that takes two lines a step to keep up with. */
static __attribute__((noinline)) void run_hungry_sweep(sweep *s) {
    int64_t row = 0;
    for (; s->rows - row >= ROWS && s->rows - row != ROWS + 2; row += ROWS)
        tile(ROWS, VECTORS, 2, s, row);
    for (; s->rows - row >= 4; row += 4)
        tile(4, VECTORS, 2, s, row);
    for (; row < s->rows; row++)
        tile(1, VECTORS, 0, s, row);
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
