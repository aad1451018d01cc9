/* Householder reflections in blocks, on our own product and threads. LAPACK's blocks are too narrow
 * for this to pay there, and much of its work between the products is on one thread. */
#include "backend/cpu/factor.h"

enum { NARROW = 16 };

/* The product of some reflections, as 1 + y v^H. */
typedef struct {
    tn_panel v, y;
    tn_panel target, overlap; /* what it is being applied to, and room for v^H times that */
    char *space;              /* TN_GEMM_SPACE for each part */
} block;

static block make_block(tn_factoring *f, tn_panel reflectors, tn_panel taus, bool adjoint) {
    int rows = reflectors.rows, count = taus.rows;
    tn_dtype dtype = reflectors.dtype;
    block b = {.space = f->product_space};
    b.v = tn_take_panel(f, rows, count, dtype);
    b.y = tn_take_panel(f, rows, count, dtype);
    tn_panel gram = tn_take_panel(f, count, count, dtype),
             t = tn_take_panel(f, count, count, dtype);
    tn_copy_panel(b.v, reflectors);
    for (int j = 0; j < count; j++) {
        memset(tn_entry(b.v, 0, j), 0, (size_t)(j * tn_itemsize(dtype)));
        tn_put(b.v, j, j, 1);
    }
    /* The product is 1 + v t v^H, where each column of the triangle t follows from those before. */
    tn_multiply_panels(gram, TN_ADJOINT_PRODUCT, b.v, b.v, b.space);
    memset(t.data, 0, tn_panel_bytes(t));
    for (int j = 0, one = 1; j < count; j++) {
        tn_wide minus_tau = -tn_get(taus, j, 0);
        TN_LAPACK(gemv, dtype, "N", &j, &j, TN_BLAS_NUMBER(dtype, minus_tau), t.data, &count,
                  tn_entry(gram, 0, j), &one, TN_BLAS_NUMBER(dtype, 0), tn_entry(t, 0, j), &one);
        tn_put(t, j, j, minus_tau);
    }
    if (adjoint)
        tn_conjugate_panel(t);
    tn_multiply_panels(b.y, TN_PRODUCT, b.v, adjoint ? tn_turned(t) : t, b.space);
    return b;
}

static void apply_to_columns(void *context, int64_t begin, int64_t end, int part) {
    const block *b = context;
    char *space = b->space + (int64_t)part * TN_GEMM_SPACE;
    tn_panel target = tn_part_of(b->target, 0, (int)begin, b->target.rows, (int)(end - begin));
    tn_panel overlap = tn_part_of(b->overlap, 0, (int)begin, b->v.columns, target.columns);
    tn_multiply_panels(overlap, TN_ADJOINT_PRODUCT, b->v, target, space);
    tn_multiply_panels(target, TN_ADD_PRODUCT, b->y, overlap, space);
}

/* `f` is a copy, so the space that this takes from it is free again afterwards. */
static void apply_block(tn_factoring f, tn_panel reflectors, tn_panel taus, bool adjoint,
                        tn_panel target) {
    if (target.columns == 0)
        return;
    block b = make_block(&f, reflectors, taus, adjoint);
    b.target = target;
    b.overlap = target.row_stride == 1
                    ? tn_take_panel(&f, taus.rows, target.columns, target.dtype)
                    : tn_turned(tn_take_panel(&f, target.columns, taus.rows, target.dtype));
    double work = (double)tn_panel_bytes(target) * taus.rows;
    tn_parallel(tn_parts(tn_least(f.threads, target.columns), work / 1000), target.columns,
                apply_to_columns, &b);
}

void tn_reflect(const tn_factoring *f, tn_panel reflectors, tn_panel taus, tn_panel target,
                bool from_identity) {
    for (int end = taus.rows, first; end > 0; end = first) {
        first = (end - 1) / TN_REFLECTIONS * TN_REFLECTIONS;
        int rows = reflectors.rows - first, skipped = from_identity ? first : 0;
        apply_block(*f, tn_part_of(reflectors, first, first, rows, end - first),
                    tn_part_of(taus, first, 0, end - first, 1), false,
                    tn_part_of(target, first, skipped, rows, target.columns - skipped));
    }
}

tn_panel tn_triangulate(tn_factoring *f, tn_panel a) {
    tn_panel taus = tn_take_panel(f, (int)tn_least(a.rows, a.columns), 1, a.dtype);
    for (int first = 0, count, info; first < taus.rows; first += count) {
        count = (int)tn_least(taus.rows - first, TN_REFLECTIONS);
        int rows = a.rows - first, rest = a.columns - first - count;
        tn_panel panel = tn_part_of(a, first, first, rows, count);
        tn_panel own_taus = tn_part_of(taus, first, 0, count, 1);
        /* Narrow pieces are factored a column at a time, and the rest follows by products. */
        for (int done = 0, width; done < count; done += width) {
            width = (int)tn_least(count - done, NARROW);
            tn_panel piece = tn_part_of(panel, done, done, rows - done, width);
            TN_LAPACK(geqr2, a.dtype, &piece.rows, &width, piece.data, &a.rows,
                      tn_entry(own_taus, done, 0), f->work, &info);
            apply_block(*f, piece, tn_part_of(own_taus, done, 0, width, 1), true,
                        tn_part_of(panel, done, done + width, piece.rows, count - done - width));
        }
        apply_block(*f, panel, own_taus, true, tn_part_of(a, first, first + count, rows, rest));
    }
    return taus;
}
