/* A few rows times a large matrix of 16-bit floats. Such a product goes at the speed of memory, so
 * the matrix is widened a block at a time, in the cache, and never as a whole. */
#include "backend/cpu/products.h"

#include "backend/cpu/cast.h"
#include "backend/cpu/threads.h"
#include "core/integer.h"
#include "core/memory.h"

enum { HALF = 2, SINGLE = 4, BLOCK = 6144, LONGEST_RUN = 1536, COLUMN_UNIT = 64 };
enum { PART_BYTES = BLOCK * SINGLE + TN_GEMM_SPACE };

typedef struct {
    const tn_gemm *gemm;
    tn_dtype dtype;
    char *space;
} product;

/* `rows` by `columns` values whose columns are adjacent, as f32 in `buffer`. */
static tn_matrix widen_block(tn_matrix from, tn_dtype dtype, int64_t rows, int64_t columns,
                             char *buffer) {
    if (from.row_stride == columns)
        tn_convert(buffer, TN_F32, from.data, dtype, rows * columns);
    else
        for (int64_t i = 0; i < rows; i++)
            tn_convert(buffer + i * columns * SINGLE, TN_F32,
                       from.data + i * from.row_stride * HALF, dtype, columns);
    return (tn_matrix){buffer, columns, 1};
}

static void multiply_block(const product *p, int64_t row, int64_t depth, int64_t column,
                           int64_t width, char *buffer) {
    tn_gemm g = *p->gemm;
    tn_matrix b = tn_matrix_from(g.b, row, column, HALF);
    g.b = b.row_stride == 1
              ? tn_transposed(widen_block(tn_transposed(b), p->dtype, width, depth, buffer))
              : widen_block(b, p->dtype, depth, width, buffer);
    g.k = depth, g.a = tn_matrix_from(g.a, 0, row, SINGLE);
    g.n = width, g.c = tn_matrix_from(g.c, 0, column, SINGLE);
    g.bias = g.bias && row == 0 ? g.bias + column * SINGLE : NULL;
    g.accumulate |= row > 0;
    tn_find_gemm(TN_F32)->multiply(&g, buffer + BLOCK * SINGLE);
}

static void run_columns(void *context, int64_t begin, int64_t end, int part) {
    const product *p = context;
    int64_t k = p->gemm->k, last = tn_least(end * COLUMN_UNIT, p->gemm->n);
    int64_t depth = tn_least(k, p->gemm->b.row_stride == 1 ? LONGEST_RUN : 16),
            width = BLOCK / depth & -4;
    for (int64_t j = begin * COLUMN_UNIT; j < last; j += width)
        for (int64_t l = 0; l < k; l += depth)
            multiply_block(p, l, tn_least(k - l, depth), j, tn_least(last - j, width),
                           p->space + part * PART_BYTES);
}

tn_status tn_multiply_by_halves(const tn_gemm *gemm, tn_dtype dtype) {
    int64_t units = (gemm->n - 1) / COLUMN_UNIT + 1;
    int parts = tn_parts(units, (double)gemm->n * (double)gemm->k / 20);
    product p = {gemm, dtype, tn_block_alloc((size_t)parts * PART_BYTES)};
    if (!p.space)
        return TN_ERROR_OUT_OF_MEMORY;
    tn_parallel(parts, units, run_columns, &p);
    tn_block_free(p.space);
    return TN_OK;
}
