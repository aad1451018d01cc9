/* The matrix product of gemm.h for one element type: see element.h.
 *
 * b is cut into blocks that fit the second-level cache, and each block into panels one tile wide,
 * which are packed where that pays. Each band of rows of a then sweeps all the block's panels. */
#ifndef TN_BACKEND_CPU_SIMD_GEMM_TEMPLATE_H
#define TN_BACKEND_CPU_SIMD_GEMM_TEMPLATE_H

#include "backend/cpu/simd/gemm_dots.h"
#include "backend/cpu/simd/gemm_lanes.h"
#include "backend/cpu/simd/gemm_pack.h"
#include "backend/cpu/simd/gemm_tiles.h"

#ifndef XD
#define XD 512
#endif
#ifndef XB
#define XB (VECTOR_BYTES == 64 ? 512 : 256)
#endif
#ifndef XG
#define XG 48
#endif
#ifndef XM
#define XM 400
#endif
#ifndef XA
#define XA 256
#endif
#ifndef XS
#define XS 1024
#endif
enum {
    DEPTH = XD,                                              /* the most rows in a block */
    BLOCK = XB * 1024 / T_BYTES, /* its most elements */
    MAX_PANELS = 64,                                          /* and its most panels */
    BAND = XG
};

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

/* The size of even pieces of `size`: up to `limit`, and a multiple of `unit` if there are several. */
INLINE int64_t even_piece(int64_t size, int64_t limit, int64_t unit) {
    if (size <= limit)
        return size;
    int64_t pieces = (size + limit - 1) / limit;
    return ((size + pieces - 1) / pieces + unit - 1) / unit * unit;
}

INLINE plan make_plan(const tn_gemm *g) {
    plan p = {.n = g->complex ? 2 * g->n : g->n, .k = g->complex ? 2 * g->k : g->k};
    int64_t row_bytes = g->b.row_stride * T_BYTES;
    bool compact = g->b.row_stride <= PANEL || p.k * row_bytes <= (32 << 10);
    bool friendly = row_bytes % VECTOR_BYTES == 0 && (uintptr_t)g->b.data % VECTOR_BYTES == 0 && row_bytes % XS != 0;
    p.pack_b = g->complex || g->b.column_stride != 1 || (!compact && g->m > (friendly ? XM : 24));
    /* A wide b that is read in place is read as a few long streams. */
    p.depth = even_piece(p.k, p.pack_b || compact || p.n <= 2 * PANEL || g->m > 24 ? DEPTH : 32, 16);
    p.width = p.n <= PANEL ? p.n : even_piece(p.n, least(BLOCK / p.depth / PANEL, MAX_PANELS) * PANEL, PANEL);
    if (g->m * p.depth * T_BYTES <= XA * 1024 && g->m > 24)
        p.width = least(p.width, PANEL);
#ifndef NOPA
    p.pack_a = !g->a_rows && !g->a_columns && !g->complex && g->a.row_stride == 1 && p.n > 64 &&
               p.depth > 64 && g->m > BAND && g->a.column_stride * T_BYTES % 4096 == 0;
#endif
    return p;
}

/* Cuts a block into panels, packing those that need it. Returns how many there are. */
INLINE int make_panels(const tn_gemm *g, block at, bool pack, T *space, panel *panels) {
    int count = 0;
    for (int64_t j = at.column, end = j + at.width; j < end; count++) {
        /* A last panel of one vector would be slow, so the one before it gives way. */
        bool gives_way = VECTORS > 2 && end - j > PANEL && end - j <= PANEL + W;
        int64_t width = least(end - j, gives_way ? PANEL - W : PANEL), step = (width + W - 1) & -W;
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
    return (block){row, least(p->k - row, p->depth), column, least(p->n - column, p->width)};
}

INLINE block next_block(const plan *p, block at) {
    return at.row + at.depth < p->k ? block_at(p, at.row + at.depth, at.column)
                                    : block_at(p, 0, at.column + at.width);
}

INLINE lookahead look_at(const tn_gemm *g, block at) {
    bool by_rows = g->b.column_stride == 1;
    int64_t parts = g->complex ? 2 : 1;
    return (lookahead){
        .start = (uintptr_t)tn_matrix_from(g->b, at.row, at.column, T_BYTES).data,
        .step = (by_rows ? g->b.row_stride : g->b.column_stride) * parts * T_BYTES,
        .runs = (by_rows ? at.depth : at.width) / parts,
        .length = (by_rows ? at.width : at.depth) * T_BYTES + 64 - T_BYTES};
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
#ifndef NOPB
    if (next.width > 0 && p->n * p->k > 4 * BLOCK)
        s.next = look_at(g, next);
#endif
    for (int64_t i = 0; i < g->m; i += s.rows) {
        s.rows = least(g->m - i, BAND);
        s.c_rows = offsets(g->c_rows, g->c.row_stride * parts, i, s.rows, c_rows);
        s.a_rows = offsets(g->a_rows, g->a.row_stride * parts, p->pack_a ? 0 : i, s.rows, a_rows);
        if (p->pack_a)
            pack_real(space + BLOCK, BAND, tn_transposed(tn_matrix_from(g->a, i, at.row, T_BYTES)), at.depth, s.rows);
        for (const panel *q = panels; q < panels + count; q++) {
            s.b = q->b, s.b_step = q->step, s.width = q->width;
            s.c = (T *)g->c.data + q->column;
            s.bias = g->bias && at.row == 0 ? (const T *)g->bias + q->column : NULL;
            run_sweep(&s);
        }
    }
}

static void multiply(const tn_gemm *g, void *space) {
    if (suits_dots(g)) {
        multiply_by_dots(g);
        return;
    }
    plan p = make_plan(g);
    for (block at = block_at(&p, 0, 0); at.width > 0; at = next_block(&p, at))
        multiply_block(g, &p, at, space);
}

const tn_gemm_kernels TN_SIMD(OF_T(tn_gemm)) = {multiply, multiply_lanes};

#endif
