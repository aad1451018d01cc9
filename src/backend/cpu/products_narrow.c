/* Products of fewer than 32 bits that go at the speed of memory: a factor meets only a few vectors,
 * or the sums are short. That operand is converted a block at a time, in the cache. */
#include "backend/cpu/lines.h"
#include "backend/cpu/products.h"
#include "core/integer.h"

enum { A, B, C };
enum { WIDE = 4, BLOCK = TN_WIDENING_SPACE / 3 / WIDE, WIDEST_RESULT = BLOCK / 12 };

/* A factor with a column for each place along k. */
typedef struct {
    tn_matrix values;
    tn_dtype dtype, wide;
    int64_t rows;
    char *buffer;
} factor;

/* Blocks are long in the direction that is adjacent in memory. */
static int64_t best_depth(const factor *x) {
    if (x->dtype == x->wide)
        return INT64_MAX;
    return BLOCK / tn_least(x->rows, x->values.column_stride == 1 ? 4 : 192);
}

static int64_t rows_in_block(const factor *x, int64_t depth) {
    return x->dtype == x->wide || x->rows * depth <= BLOCK ? x->rows : BLOCK / depth & -4;
}

static tn_matrix widen(const factor *x, int64_t row, int64_t rows, int64_t column,
                       int64_t columns) {
    tn_matrix from = tn_matrix_from(x->values, row, column, tn_itemsize(x->dtype));
    if (x->dtype == x->wide)
        return from;
    bool turned = from.column_stride != 1 || (columns == 1 && from.row_stride == 1);
    tn_strided_block block = {from.data,       x->dtype, rows,
                              from.row_stride, columns,  from.column_stride};
    if (turned)
        block = (tn_strided_block){from.data,          x->dtype, columns,
                                   from.column_stride, rows,     from.row_stride};
    tn_load_tile(x->buffer, x->wide, &block);
    tn_matrix dense = {x->buffer, block.columns, 1};
    return turned ? tn_transposed(dense) : dense;
}

void tn_multiply_narrow(const tn_products *p, const tn_gemm *whole, char *space) {
    factor a = {whole->a, p->stored[A], p->dtype, whole->m, space};
    factor b = {tn_transposed(whole->b), p->stored[B], p->dtype, whole->n, space + BLOCK * WIDE};
    int64_t depth = tn_least(whole->k, tn_least(best_depth(&a), best_depth(&b)));
    int64_t height = rows_in_block(&a, depth), width = rows_in_block(&b, depth);
    bool narrow_c = p->stored[C] != p->dtype;
    if (narrow_c) {
        width = tn_least(width, WIDEST_RESULT);
        height = tn_least(height, BLOCK / width);
    }
    tn_gemm g = *whole;
    for (int64_t i = 0; i < whole->m; i += height) {
        g.m = tn_least(whole->m - i, height);
        for (int64_t j = 0; j < whole->n; j += width) {
            g.n = tn_least(whole->n - j, width);
            tn_matrix c = tn_matrix_from(whole->c, i, j, tn_itemsize(p->stored[C]));
            g.c = narrow_c ? (tn_matrix){space + 2 * BLOCK * WIDE, g.n, 1} : c;
            for (int64_t l = 0; l < whole->k; l += depth) {
                g.k = tn_least(whole->k - l, depth);
                g.a = widen(&a, i, g.m, l, g.k);
                g.b = tn_transposed(widen(&b, j, g.n, l, g.k));
                g.bias = whole->bias && l == 0 ? whole->bias + j * WIDE : NULL;
                g.accumulate = whole->accumulate || l > 0;
                p->kernels->multiply(&g, space + TN_WIDENING_SPACE);
            }
            if (narrow_c)
                tn_store_tile(&(tn_strided_block){c.data, p->stored[C], g.m, c.row_stride, g.n, 1},
                              g.c.data, p->dtype);
        }
    }
}
