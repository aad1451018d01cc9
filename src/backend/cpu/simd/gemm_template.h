/* The matrix product of gemm.h for one element type: see element.h.
 *
 * b is cut into blocks that fit the second-level cache, and each block into panels one tile wide,
 * which are packed where that pays. Each band of rows of a then sweeps all the block's panels. */
#ifndef TN_BACKEND_CPU_SIMD_GEMM_TEMPLATE_H
#define TN_BACKEND_CPU_SIMD_GEMM_TEMPLATE_H

#include "backend/cpu/simd/gemm_across.h"
#include "backend/cpu/simd/gemm_dots.h"
#include "backend/cpu/simd/gemm_rows.h"
#include "backend/cpu/simd/gemm_tiles.h"

#include <stdlib.h>

enum {
    /* The limits of a block. CPUs with the widest vectors also have the largest caches. */
    DEPTH = VECTOR_BYTES == 64 ? 512 : 256,
    BLOCK_BYTES = VECTOR_BYTES == 64 ? 384 << 10 : 256 << 10,
    BLOCK = BLOCK_BYTES / T_BYTES,
    MAX_PANELS = 64,
    BAND = 8 * ROWS,
    FEW_ROWS = 4 * ROWS,
    LAST_BANDS = 6, /* of a block, during which the next one is fetched */
    IN_PLACE_ROWS = VECTOR_BYTES == 64 ? 400 : 96 /* for more rows of a, packing always pays */
};
_Static_assert(BLOCK_BYTES + BAND * DEPTH * T_BYTES <= TN_GEMM_SPACE, "a block and a band fit");

/* Some rows and columns of b, counted in real values. */
typedef struct {
    int64_t row, depth, column, width;
} block;

typedef struct {
    const T *b;
    int64_t step, column, width;
    T *copy; /* where the first tile is to pack it, or NULL */
} panel;

/* How to go about a product. Sizes count real values. */
typedef struct {
    int64_t n, k, depth, width, leg;
    bool pack_a, pack_b;
    bool keeps_a; /* some columns of a stay in the cache, and meet one panel after another */
} plan;

/* The size of even pieces of `size`: up to `limit`, and a multiple of `unit` if there are several.
 */
INLINE int64_t even_piece(int64_t size, int64_t limit, int64_t unit) {
    if (size <= limit)
        return size;
    int64_t pieces = (size + limit - 1) / limit;
    return ((size + pieces - 1) / pieces + unit - 1) / unit * unit;
}

/* Rows of b can be read in place by many tiles if vectors stay within cache lines, and the rows
 * spread over the cache's sets. */
INLINE bool is_well_placed(tn_matrix b) {
    int64_t row_bytes = b.row_stride * T_BYTES;
    return ((uintptr_t)b.data | (uintptr_t)row_bytes) % VECTOR_BYTES == 0 && row_bytes % 1024 != 0;
}

INLINE plan make_plan(const tn_gemm *g) {
    plan p = {.n = g->complex ? 2 * g->n : g->n, .k = g->complex ? 2 * g->k : g->k};
    int64_t b_step = llabs(g->b.row_stride);
    bool compact = b_step <= PANEL || p.k * b_step * T_BYTES <= 32 << 10;
    p.pack_b = g->complex || g->b.column_stride != 1 ||
               (!compact && g->m > (is_well_placed(g->b) ? IN_PLACE_ROWS : FEW_ROWS));
    /* For a few rows, the time goes in reading b, which is fastest as a few long streams. */
    bool streams = g->m <= FEW_ROWS && !p.pack_b && !compact && p.n > 2 * PANEL;
    p.depth = even_piece(p.k, streams ? 32 : DEPTH, 4);
    /* If a stays in the cache, each panel is best used as soon as it is packed. */
    p.leg = g->m > 2 * BAND ? 32 : 8;
    p.keeps_a = g->m > FEW_ROWS && g->m * p.depth <= BLOCK;
    if (p.n <= PANEL || p.keeps_a)
        p.width = tn_least(p.n, PANEL);
    else
        p.width = even_piece(p.n, tn_least(BLOCK / p.depth / PANEL, MAX_PANELS) * PANEL, PANEL);
    /* Else each column of a band of a would be on a page of its own. */
    p.pack_a = tn_is_plain_gemm(g) && g->a.row_stride == 1 && g->m > BAND && p.width > 64 &&
               p.depth > 64 && g->a.column_stride * T_BYTES >= 4096;
    return p;
}

/* Cuts a block into panels, packing those that need it. Returns how many there are. */
INLINE int make_panels(const tn_gemm *g, block at, bool pack, T *space, panel *panels) {
    int count = 0;
    for (int64_t j = at.column, end = j + at.width; j < end; count++) {
        /* A last panel of one vector would be slow, so the one before it gives way. */
        bool gives_way = VECTORS > 2 && end - j > PANEL && end - j <= PANEL + W;
        int64_t width = tn_least(end - j, gives_way ? PANEL - W : PANEL),
                step = (width + W - 1) & -W;
        tn_matrix from = tn_matrix_from(g->b, at.row, j, T_BYTES);
        panels[count] = (panel){(const T *)from.data, from.row_stride, j, width, NULL};
        if (pack || width != step) {
            if (g->complex)
                pack_complex(space, step, from, at.depth, width, g->conj_b, g->conj_a);
            else if (from.column_stride == 1 && width == PANEL)
                panels[count].copy = space;
            else
                pack_real(space, step, from, at.depth, width);
            if (!panels[count].copy)
                panels[count].b = space, panels[count].step = step;
            space += at.depth * step;
        }
        j += width;
    }
    return count;
}

/* `count` offsets from number `first`: those of `table`, or else made in `made` from the stride.
 * `made` has room to the end of a vector. */
INLINE const int64_t *offsets(const int64_t *table, int64_t stride, int64_t first, int64_t count,
                              int64_t *made) {
    if (table)
        return table + first;
    vu64 next = (vu64)(numbers_i64() + first) * (uint64_t)stride;
    for (int64_t i = 0; i < count; i += LANES(u64), next += (uint64_t)stride * LANES(u64))
        store_u64(made + i, next);
    return made;
}

INLINE const int64_t *column_offsets(const tn_gemm *g, const plan *p, block at, int64_t *made) {
    if (p->pack_a)
        return offsets(NULL, BAND, 0, at.depth, made);
    if (!g->complex)
        return offsets(g->a_columns, g->a.column_stride, at.row, at.depth, made);
    for (int64_t k = 0; k < at.depth; k++)
        made[k] = (at.row + (k & -2)) * g->a.column_stride + (k & 1);
    return made;
}

INLINE block block_at(const plan *p, int64_t row, int64_t column) {
    return (block){row, tn_least(p->k - row, p->depth), column, tn_least(p->n - column, p->width)};
}

INLINE block next_block(const plan *p, block at) {
    if (p->keeps_a)
        return at.column + at.width < p->n ? block_at(p, at.row, at.column + at.width)
                                           : block_at(p, at.row + at.depth, 0);
    return at.row + at.depth < p->k ? block_at(p, at.row + at.depth, at.column)
                                    : block_at(p, 0, at.column + at.width);
}

INLINE bool exists(block at) {
    return at.depth > 0 && at.width > 0;
}

/* How often the tiles of some rows of a stop to fetch, as they sweep a block. */
INLINE int64_t legs_of(const plan *p, int64_t rows, block at) {
    return ((rows + 2) / ROWS + (rows < 4)) * ((at.width + PANEL - 1) / PANEL) *
           ((at.depth + p->leg - 1) / p->leg);
}

/* `rows` by `columns` elements of `size` bytes, to be fetched within so many legs. */
INLINE lookahead look_at(tn_matrix x, int64_t rows, int64_t columns, int64_t size, int64_t legs) {
    bool by_rows = x.column_stride == 1;
    if (!by_rows && x.row_stride != 1)
        return (lookahead){0};
    lookahead next = {.at = (uintptr_t)x.data,
                      .step = (by_rows ? x.row_stride : x.column_stride) * size,
                      .runs = by_rows ? rows : columns,
                      .length = (by_rows ? columns : rows) * size};
    if (next.step == next.length)
        next.length *= next.runs, next.runs = 1;
    if ((next.at | (uintptr_t)next.step) % LINE)
        next.length += LINE - T_BYTES;
    next.end = next.at + (uintptr_t)next.length;
    next.rate = (next.runs * ((next.length + LINE - 1) / LINE) + legs - 1) / legs;
    return next;
}

/* The block of b that follows `at`, if it may come from beyond the caches. */
INLINE lookahead look_at_b(const tn_gemm *g, const plan *p, block at, int64_t rows) {
    block next = next_block(p, at);
    int64_t parts = g->complex ? 2 : 1;
    if (g->next_b && !exists(next))
        return look_at((tn_matrix){(char *)g->next_b, g->b.row_stride, 1}, at.depth, at.width,
                       T_BYTES, legs_of(p, rows, at));
    if (!exists(next) || (!g->next_b && p->n * p->k <= 2 * BLOCK))
        return (lookahead){0};
    return look_at(tn_matrix_from(g->b, next.row, next.column, T_BYTES), next.depth / parts,
                   next.width / parts, parts * T_BYTES, legs_of(p, rows, at));
}

/* The band of a that follows the one at `row`, unless it was used a moment ago. */
INLINE lookahead look_at_a(const tn_gemm *g, const plan *p, block at, int64_t row) {
    block of = row + BAND < g->m ? at : next_block(p, at);
    int64_t first = row + BAND < g->m ? row + BAND : 0, parts = g->complex ? 2 : 1;
    if (!exists(of) || (p->keeps_a && of.column > 0) || g->m * p->k <= BLOCK || g->a_rows ||
        g->a_columns)
        return (lookahead){0};
    return look_at(tn_matrix_from(g->a, first * parts, of.row, T_BYTES),
                   tn_least(g->m - first, BAND), of.depth / parts, parts * T_BYTES,
                   legs_of(p, tn_least(g->m - row, BAND), at));
}

INLINE void multiply_block(const tn_gemm *g, const plan *p, block at, T *space) {
    panel panels[MAX_PANELS];
    int64_t a_columns[DEPTH], a_rows[BAND + 8], c_rows[BAND + 8], parts = g->complex ? 2 : 1;
    int count = make_panels(g, at, p->pack_b, space, panels);
    sweep s;
    s.a = p->pack_a ? space + BLOCK : (const T *)g->a.data;
    s.a_columns = column_offsets(g, p, at, a_columns);
    s.depth = at.depth, s.leg = p->leg;
    s.accumulate = at.row > 0 || g->accumulate;
    s.next_b.runs = 0;
    for (int64_t i = 0; i < g->m; i += s.rows) {
        s.rows = tn_least(g->m - i, BAND);
        s.next_a = look_at_a(g, p, at, i);
        if (g->m - i <= LAST_BANDS * BAND && (i == 0 || g->m - i > (LAST_BANDS - 1) * BAND))
            s.next_b = look_at_b(g, p, at, g->m - i);
        s.c_rows = offsets(g->c_rows, g->c.row_stride * parts, i, s.rows, c_rows);
        s.a_rows = offsets(g->a_rows, g->a.row_stride * parts, p->pack_a ? 0 : i, s.rows, a_rows);
        if (p->pack_a)
            pack_real(space + BLOCK, BAND, tn_transposed(tn_matrix_from(g->a, i, at.row, T_BYTES)),
                      at.depth, s.rows);
        for (panel *q = panels; q < panels + count; q++) {
            s.b = q->b, s.b_step = q->step, s.width = q->width, s.copy = q->copy;
            s.c = (T *)g->c.data + q->column;
            s.bias = g->bias && at.row == 0 ? (const T *)g->bias + q->column : NULL;
            run_sweep(&s);
            q->b = s.b, q->step = s.b_step, q->copy = NULL;
        }
    }
}

static __attribute__((noinline)) void multiply_by_tiles(const tn_gemm *g, void *space) {
    plan p = make_plan(g);
    for (block at = block_at(&p, 0, 0); exists(at); at = next_block(&p, at))
        multiply_block(g, &p, at, space);
}

/* The columns of c that fit the space after a block. */
INLINE int64_t turned_width(const tn_gemm *g) {
    return even_piece(g->n, BAND * DEPTH / ((g->m + W - 1) & -W) / ROWS * ROWS, ROWS);
}

/* Packing a transposed b can cost more than packing a and transposing c. The costs are in cycles
 * for each vector of b. */
INLINE bool suits_turning(const tn_gemm *g) {
    if (g->b.row_stride != 1 || g->b.column_stride == 1 || g->m > 2 * BAND || g->m <= W ||
        g->n <= 64 || !tn_is_plain_gemm(g))
        return false;
    int64_t idle = -g->m & (W - 1);
    return idle / 2 + 6 * g->m / turned_width(g) + 8 * g->m / g->k < 4;
}

static __attribute__((noinline)) void multiply_turned(const tn_gemm *g, T *space) {
    int64_t width = turned_width(g), step = (g->m + W - 1) & -W;
    tn_gemm turned = tn_transposed_gemm(*g);
    turned.c = (tn_matrix){(char *)(space + BLOCK), step, 1};
    turned.accumulate = g->accumulate || g->bias, turned.bias = NULL;
    for (int64_t j = 0; j < g->n; j += width) {
        tn_matrix c = tn_matrix_from(g->c, 0, j, T_BYTES);
        turned.m = tn_least(g->n - j, width);
        turned.a = tn_transposed(tn_matrix_from(g->b, 0, j, T_BYTES));
        if (turned.accumulate)
            tn_move_matrix(turned.c,
                           g->bias ? (tn_matrix){(char *)g->bias + j * T_BYTES, 1, 0}
                                   : tn_transposed(c),
                           turned.m, g->m, T_BYTES);
        multiply_by_tiles(&turned, space);
        tn_move_matrix(c, tn_transposed(turned.c), g->m, turned.m, T_BYTES);
    }
}

static void multiply(const tn_gemm *g, void *space) {
    if (is_tiny(g))
        multiply_tiny(*g);
    else if (is_one_dot(g) && g->complex)
        multiply_vectors(true, g);
    else if (is_one_dot(g))
        multiply_vectors(false, g);
    else if (has_many_short_rows(g))
        multiply_rows_across(*g);
    else if (suits_dots(g))
        multiply_by_dots(g);
    else if (is_long_row(g))
        multiply_row(g, space);
    else if (suits_turning(g))
        multiply_turned(g, space);
    else
        multiply_by_tiles(g, space);
}

#ifndef KERNELS
#define KERNELS TN_SIMD(OF_T(tn_gemm))
#endif
const tn_gemm_kernels KERNELS = {multiply, multiply_across, settle};

#endif
