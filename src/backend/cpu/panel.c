/* Copying, scaling and measuring panels. */
#include "backend/cpu/panel.h"

#include "backend/cpu/threads.h"
#include "core/integer.h"

#include <math.h>

void tn_copy_panel(tn_panel to, tn_panel from) {
    if (to.dtype == from.dtype) {
        int64_t size = tn_itemsize(to.dtype);
        tn_span spans[] = {{to.rows, to.row_stride * size, from.row_stride * size},
                           {to.columns, to.column_stride * size, from.column_stride * size}};
        tn_move(to.data, from.data, size, spans, 2);
        return;
    }
    /* A few rows at a time, so that a transpose uses the whole of each cache line. */
    for (int64_t first = 0; first < to.rows; first += 16)
        for (int j = 0; j < to.columns; j++)
            for (int64_t i = first; i < tn_least(first + 16, to.rows); i++)
                tn_put(to, i, j, tn_get(from, i, j));
}

void tn_conjugate_panel(tn_panel x) {
    for (int j = 0; tn_isdtype(x.dtype, TN_KIND_COMPLEX) && j < x.columns; j++)
        for (int i = 0; i < x.rows; i++)
            tn_put(x, i, j, conj(tn_get(x, i, j)));
}

void tn_shift_panel(tn_panel x, int exponent) {
    /* In two steps, since the whole factor may be out of range. */
    double first = ldexp(1, exponent / 2), second = ldexp(1, exponent - exponent / 2);
    for (int j = 0; exponent && j < x.columns; j++)
        for (int i = 0; i < x.rows; i++)
            tn_put(x, i, j, tn_get(x, i, j) * first * second);
}

void tn_multiply_panels(tn_panel c, tn_panel_product what, tn_panel a, tn_panel b, void *space) {
    bool is_complex = tn_isdtype(c.dtype, TN_KIND_COMPLEX), adjoint = what == TN_ADJOINT_PRODUCT;
    a = adjoint ? tn_turned(a) : a;
    tn_gemm g = {c.rows,
                 c.columns,
                 a.columns,
                 tn_matrix_of(a),
                 tn_matrix_of(b),
                 tn_matrix_of(c),
                 .accumulate = what == TN_ADD_PRODUCT,
                 .complex = is_complex,
                 .conj_a = adjoint && is_complex};
    if (c.column_stride != 1 || (c.columns == 1 && c.row_stride == 1 && a.row_stride == 1))
        g = tn_transposed_gemm(g);
    tn_find_gemm(c.dtype)->multiply(&g, space);
}

typedef struct {
    tn_panel c, a, b;
    char *space;
} shared_product;

static void add_rows(void *context, int64_t begin, int64_t end, int part) {
    const shared_product *p = context;
    int rows = (int)(end - begin);
    tn_multiply_panels(tn_part_of(p->c, (int)begin, 0, rows, p->c.columns), TN_ADD_PRODUCT,
                       tn_part_of(p->a, (int)begin, 0, rows, p->a.columns), p->b,
                       p->space + (int64_t)part * TN_GEMM_SPACE);
}

void tn_add_shared_product(tn_panel c, tn_panel a, tn_panel b, int threads, char *space) {
    shared_product p = {c, a, b, space};
    if (c.column_stride != 1)
        p = (shared_product){tn_turned(c), tn_turned(b), tn_turned(a), space};
    double nanoseconds = (double)tn_panel_bytes(c) * a.columns / 500;
    tn_parallel(tn_parts(tn_least(threads, p.c.rows), nanoseconds), p.c.rows, add_rows, &p);
}

void tn_set_identity(tn_panel x) {
    memset(x.data, 0, tn_panel_bytes(x));
    for (int i = 0; i < x.rows && i < x.columns; i++)
        tn_put(x, i, i, 1);
}

void tn_copy_triangle(tn_panel to, tn_panel from, bool upper) {
    memset(to.data, 0, tn_panel_bytes(to));
    for (int j = 0; j < to.columns; j++) {
        int64_t first = upper ? 0 : j, end = upper ? tn_least(j + 1, to.rows) : to.rows;
        memcpy(tn_entry(to, first, j), tn_entry(from, first, j),
               (size_t)((end - first) * tn_itemsize(to.dtype)));
    }
}

void tn_scale_column(tn_panel x, int first_row, int column, tn_wide factor) {
    int count = x.rows - first_row, step = 1;
    TN_LAPACK(scal, x.dtype, &count, TN_BLAS_NUMBER(x.dtype, factor),
              tn_entry(x, first_row, column), &step);
}

double tn_largest_part(tn_panel x, bool lower_half) {
    double largest = 0;
    for (int j = 0; j < x.columns && !isnan(largest); j++) {
        int first = lower_half ? j : 0;
        double own =
            tn_find_panel_kernels(x.dtype)->largest_part(tn_entry(x, first, j), x.rows - first);
        largest = own <= largest ? largest : own;
    }
    return largest;
}
