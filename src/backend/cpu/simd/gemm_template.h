/* The matrix product of gemm.h for one element type: see element.h.
 *
 * b is cut into blocks that fit the second-level cache, and each block into panels one tile wide,
 * which are packed where that pays. Each band of rows of a then sweeps all the block's panels. */
#ifndef TN_BACKEND_CPU_SIMD_GEMM_TEMPLATE_H
#define TN_BACKEND_CPU_SIMD_GEMM_TEMPLATE_H

#include "backend/cpu/simd/gemm_thin.h"

#include "backend/cpu/simd/gemm_pack.h"
#include "backend/cpu/simd/gemm_tiles.h"

#include <stdlib.h>

enum {
    /* The limits of a block. CPUs with the widest vectors also have the largest caches. */
    DEPTH = VECTOR_BYTES == 64 ? 512 : 256,
    BLOCK_BYTES = VECTOR_BYTES == 64 ? 512 << 10 : 256 << 10,
    BLOCK = BLOCK_BYTES / T_BYTES,
    MAX_PANELS = 64,
    BAND = 8 * ROWS,
    FEW_ROWS = 4 * ROWS,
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
} panel;

/* How to go about a product. Sizes count real values. */
typedef struct {
    int64_t n, k, depth, width;
    bool pack_a, pack_b;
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
    if (p.n <= PANEL || (g->m > FEW_ROWS && g->m * p.depth <= BLOCK / 2))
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
        if (pack || width != step) {
            if (g->complex)
                pack_complex(space, step, g, from, at.depth, width);
            else
                pack_real(space, step, from, at.depth, width);
            panels[count] = (panel){space, step, j, width};
            space += at.depth * step;
        } else {
            panels[count] = (panel){(const T *)from.data, from.row_stride, j, width};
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
    return at.row + at.depth < p->k ? block_at(p, at.row + at.depth, at.column)
                                    : block_at(p, 0, at.column + at.width);
}

INLINE lookahead look_at(const tn_gemm *g, block at) {
    bool by_rows = g->b.column_stride == 1;
    int64_t parts = g->complex ? 2 : 1;
    return (lookahead){.start = (uintptr_t)tn_matrix_from(g->b, at.row, at.column, T_BYTES).data,
                       .step = (by_rows ? g->b.row_stride : g->b.column_stride) * parts * T_BYTES,
                       .runs = (by_rows ? at.depth : at.width) / parts,
                       .length = (by_rows ? at.width : at.depth) * T_BYTES + 64 - T_BYTES};
}

/* What follows a block in a series of panels, as one run that is spread over the block's tiles. */
INLINE lookahead look_along(const tn_gemm *g, const plan *p, block at, int panels) {
    int64_t row = at.row + at.depth, row_bytes = g->b.row_stride * T_BYTES;
    int64_t tiles = (g->m + ROWS - 3) / ROWS * panels + (g->m < 3);
    const char *start = row < p->k ? g->b.data + row * row_bytes : g->next_b;
    int64_t share = (at.width * T_BYTES + tiles - 1) / tiles;
    return (lookahead){(uintptr_t)start + (uintptr_t)(at.column * T_BYTES * at.depth), share,
                       tiles * at.depth, 1, 0};
}

INLINE void multiply_block(const tn_gemm *g, const plan *p, block at, T *space) {
    panel panels[MAX_PANELS];
    int64_t a_columns[DEPTH], a_rows[BAND + 8], c_rows[BAND + 8], parts = g->complex ? 2 : 1;
    int count = make_panels(g, at, p->pack_b, space, panels);
    block next = next_block(p, at);
    sweep s;
    s.a = p->pack_a ? space + BLOCK : (const T *)g->a.data;
    s.a_columns = column_offsets(g, p, at, a_columns);
    s.depth = at.depth;
    s.accumulate = at.row > 0 || g->accumulate;
    s.next.runs = 0;

    if (g->next_b)
        s.next = look_along(g, p, at, count);
    else if (next.width > 0 && p->n * p->k > 4 * BLOCK)
        s.next = look_at(g, next);
    bool hungry = T_BYTES == 4 && g->next_b && s.next.step > 64;
    for (int64_t i = 0; i < g->m; i += s.rows) {
        s.rows = tn_least(g->m - i, BAND);
        if (p->pack_a && s.next.runs <= 0 && i + BAND < g->m)
            s.next =
                (lookahead){(uintptr_t)tn_matrix_from(g->a, i + BAND, at.row, T_BYTES).data,
                            g->a.column_stride * T_BYTES, at.depth, (BAND - 1) * T_BYTES + 64, 0};
        s.c_rows = offsets(g->c_rows, g->c.row_stride * parts, i, s.rows, c_rows);
        s.a_rows = offsets(g->a_rows, g->a.row_stride * parts, p->pack_a ? 0 : i, s.rows, a_rows);
        if (p->pack_a)
            pack_real(space + BLOCK, BAND, tn_transposed(tn_matrix_from(g->a, i, at.row, T_BYTES)),
                      at.depth, s.rows);
        for (const panel *q = panels; q < panels + count; q++) {
            s.b = q->b, s.b_step = q->step, s.width = q->width;
            s.c = (T *)g->c.data + q->column;
            s.bias = g->bias && at.row == 0 ? (const T *)g->bias + q->column : NULL;
            (hungry && s.width == PANEL ? run_hungry_sweep : run_sweep)(&s);
        }
    }
}

static __attribute__((noinline)) void multiply_by_tiles(const tn_gemm *g, void *space) {
    plan p = make_plan(g);
    for (block at = block_at(&p, 0, 0); at.width > 0; at = next_block(&p, at))
        multiply_block(g, &p, at, space);
}

static void multiply(const tn_gemm *g, void *space) {
    if (is_tiny(g))
        multiply_tiny(*g);
    else if (suits_dots(g))
        multiply_by_dots(g);
    else if (is_long_row(g))
        multiply_row(g, space);
    else
        multiply_by_tiles(g, space);
}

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

#ifndef KERNELS
#define KERNELS TN_SIMD(OF_T(tn_gemm))
#endif
const tn_gemm_kernels KERNELS = {multiply, settle};

#endif
