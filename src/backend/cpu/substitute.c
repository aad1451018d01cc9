/* Dividing by a triangle, on our own product and threads: each half is solved in turn, and a
 * product takes the first to the second. Products only add, so the solution is kept negated. */
#include "backend/cpu/factor.h"

enum { COLUMN_UNIT = 16 };

typedef struct {
    tn_panel x, triangle;
    bool upper, unit;
    char *space; /* TN_GEMM_SPACE for each part */
} division;

/* The matrix whose first row, and perhaps first column, is the last of `x`. */
static tn_matrix reversed(tn_panel x, bool columns_too) {
    return (tn_matrix){tn_entry(x, x.rows - 1, columns_too ? x.columns - 1 : 0), -x.row_stride,
                       columns_too ? -x.column_stride : x.column_stride};
}

static void solve_rows(const division *d, int first, int count) {
    if (count <= TN_SMALL_TRIANGLE) {
        tn_panel x = tn_part_of(d->x, first, 0, count, d->x.columns);
        tn_panel t = tn_part_of(d->triangle, first, first, count, count);
        tn_find_panel_kernels(x.dtype)->substitute(d->upper ? reversed(x, false) : tn_matrix_of(x),
                                                   d->upper ? reversed(t, true) : tn_matrix_of(t),
                                                   count, x.columns, d->unit);
        return;
    }
    int later = (count / TN_SMALL_TRIANGLE + 1) / 2 * TN_SMALL_TRIANGLE, sooner = count - later;
    int sooner_row = d->upper ? first + later : first,
        later_row = d->upper ? first : first + sooner;
    solve_rows(d, sooner_row, sooner);
    tn_multiply_panels(tn_part_of(d->x, later_row, 0, later, d->x.columns), TN_ADD_PRODUCT,
                       tn_part_of(d->triangle, later_row, sooner_row, later, sooner),
                       tn_part_of(d->x, sooner_row, 0, sooner, d->x.columns), d->space);
    solve_rows(d, later_row, later);
}

static void solve_columns(void *context, int64_t begin, int64_t end, int part) {
    division d = *(const division *)context;
    int first = (int)begin * COLUMN_UNIT;
    d.x =
        tn_part_of(d.x, 0, first, d.x.rows, (int)tn_least(end * COLUMN_UNIT, d.x.columns) - first);
    d.space += (int64_t)part * TN_GEMM_SPACE;
    solve_rows(&d, 0, d.x.rows);
}

void tn_divide_negated(const tn_factoring *f, tn_panel x, tn_panel triangle, bool upper,
                       bool unit) {
    int64_t units = (x.columns - 1) / COLUMN_UNIT + 1;
    double nanoseconds = (double)tn_panel_bytes(x) * x.rows / 1000;
    tn_parallel(tn_parts(tn_least(f->threads, units), nanoseconds), units, solve_columns,
                &(division){x, triangle, upper, unit, f->product_space});
}
