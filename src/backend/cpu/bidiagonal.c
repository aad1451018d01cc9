/* Reducing a real matrix to two diagonals. That goes at the speed of memory, and LAPACK reads the
 * matrix twice for each pair of reflections. Here the second one's product is made in the same
 * pass, from the row that the first leaves, and is scaled once that row's length is known. */
#include "backend/cpu/factor.h"
#include "backend/cpu/pointwise.h"

enum { BLOCK = 16, MOST_PARTS = 64 };

/* Within a block the matrix stands for a + left right^T, and each reflection adds a column to both.
 */
typedef struct {
    const tn_factoring *f;
    tn_panel a, left, right;
    int count;      /* of those columns so far */
    tn_panel sums;  /* a column for each part of a pass */
    tn_panel inner; /* room for a product with the columns of `left` or `right` */
    tn_reflection_pass pass;
} reduction;

static tn_panel column_from(tn_panel x, int row, int column) {
    return tn_part_of(x, row, column, x.rows - row, 1);
}

/* The columns of `left` or `right` so far, from a row on. */
static tn_panel rest_of(const reduction *r, tn_panel x, int row) {
    return tn_part_of(x, row, 0, x.rows - row, r->count);
}

static void add_product(const reduction *r, tn_panel sum, tn_panel x, tn_panel vector) {
    if (r->count)
        tn_multiply_panels(sum, TN_ADD_PRODUCT, x, vector, r->f->product_space);
}

/* sum += outer inner^T vector */
static void add_through(const reduction *r, tn_panel sum, tn_panel outer, tn_panel inner,
                        tn_panel vector) {
    tn_panel small = tn_part_of(r->inner, 0, 0, r->count, 1);
    if (r->count)
        tn_multiply_panels(small, TN_ADJOINT_PRODUCT, inner, vector, r->f->product_space);
    add_product(r, sum, outer, small);
}

static tn_panel cleared(tn_panel column) {
    memset(column.data, 0, tn_panel_bytes(column));
    return column;
}

/* Turns a column into the vector of the reflection that leaves only `head` of it. */
static void make_reflection(tn_panel x, void *head, void *tau) {
    int one = 1;
    TN_LAPACK(larfg, x.dtype, &x.rows, x.data, tn_entry(x, x.rows > 1, 0), &one, tau);
    memcpy(head, x.data, (size_t)tn_itemsize(x.dtype));
    tn_put(x, 0, 0, 1);
}

static void run_pass(void *context, int64_t begin, int64_t end, int part) {
    const reduction *r = context;
    tn_find_panel_kernels(r->a.dtype)->reflect(&r->pass, begin, end, tn_entry(r->sums, 0, part));
}

/* Applies the reflection `v` of column i. Leaves row i in `row`, and the product of `a` and that in
 * the first column of the sums. Passes go to and fro, to find the last columns in the cache. */
static void reflect_rows(reduction *r, int i, tn_panel v, double tau, tn_panel row) {
    tn_panel y = cleared(column_from(r->right, i + 1, r->count)),
             right = rest_of(r, r->right, i + 1);
    add_through(r, y, right, rest_of(r, r->left, i), v);
    add_product(r, cleared(row), right, tn_turned(tn_part_of(r->left, i, 0, 1, r->count)));
    r->pass = (tn_reflection_pass){
        tn_entry(r->a, i, i + 1), v.data, v.rows, r->a.column_stride, tau, y.data, row.data, i % 2};
    int parts =
        tn_parts(tn_least(r->sums.columns, y.rows), (double)tn_panel_bytes(v) * y.rows / 200);
    tn_parallel(parts, y.rows, run_pass, r);
    for (int part = 1; part < parts; part++)
        tn_find_pointwise(TN_OP_add, v.dtype)(v.rows, r->sums.data, r->sums.data,
                                              tn_entry(r->sums, 0, part), NULL);
    r->count++;
}

/* Applies the reflection of row i, whose vector is (row - head e) / (row[0] - head). */
static void reflect_columns(reduction *r, int i, tn_panel row, const tn_band *band) {
    double first = creal(tn_get(row, 0, 0));
    make_reflection(row, tn_entry(band->beside, i, 0), tn_entry(band->right_taus, i, 0));
    double head = creal(tn_get(band->beside, i, 0)), tau = creal(tn_get(band->right_taus, i, 0));
    tn_panel x = column_from(r->left, i + 1, r->count);
    tn_panel rest = tn_part_of(r->a, i + 1, i + 1, x.rows, row.rows);
    if (tau != 0 && fabs(head) > 0x1p-60) {
        tn_panel factor = tn_part_of(r->inner, 0, 0, 1, 1);
        tn_copy_panel(x, tn_part_of(r->sums, 1, 0, x.rows, 1));
        tn_put(factor, 0, 0, -head);
        add_product(r, x, column_from(rest, 0, 0), factor);
        tn_scale_column(x, 0, 0, 1 / (first - head));
    } else if (tau != 0) { /* products with so short a row may have underflowed */
        tn_multiply_panels(x, TN_PRODUCT, rest, row, r->f->product_space);
    } else {
        cleared(x);
    }
    add_through(r, x, rest_of(r, r->left, i + 1), rest_of(r, r->right, i + 1), row);
    tn_scale_column(x, 0, 0, -tau);
    r->count++;
}

static void reduce_block(reduction *r, int first, int end, const tn_band *band) {
    tn_panel a = r->a;
    r->count = 0;
    for (int i = first; i < end; i++) {
        tn_panel v = column_from(a, i, i);
        add_product(r, v, rest_of(r, r->left, i),
                    tn_turned(tn_part_of(r->right, i, 0, 1, r->count)));
        make_reflection(v, tn_entry(band->diagonal, i, 0), tn_entry(band->left_taus, i, 0));
        if (i + 1 == a.columns)
            break;
        tn_panel row = column_from(r->right, i + 1, r->count + 1);
        tn_copy_panel(column_from(r->left, i, r->count), v);
        reflect_rows(r, i, v, creal(tn_get(band->left_taus, i, 0)), row);
        reflect_columns(r, i, row, band);
    }
    for (int i = first; i < end && i + 1 < a.columns; i++)
        tn_copy_panel(tn_part_of(a, i, i + 1, 1, a.columns - i - 1),
                      tn_turned(column_from(r->right, i + 1, 2 * (i - first) + 1)));
    if (end < a.columns)
        tn_add_shared_product(tn_part_of(a, end, end, a.rows - end, a.columns - end),
                              rest_of(r, r->left, end), tn_turned(rest_of(r, r->right, end)),
                              r->f->threads, r->f->product_space);
}

void tn_bidiagonalize(tn_factoring f, tn_panel a, const tn_band *band) {
    if (a.columns < 3 * BLOCK || tn_isdtype(a.dtype, TN_KIND_COMPLEX)) {
        int info;
        TN_LAPACK(gebrd, a.dtype, &a.rows, &a.columns, a.data, &a.rows, band->diagonal.data,
                  band->beside.data, band->left_taus.data, band->right_taus.data, f.work,
                  &f.work_size, &info);
        return;
    }
    reduction r = {.f = &f, .a = a};
    r.left = tn_take_panel(&f, a.rows, 2 * BLOCK, a.dtype);
    r.right = tn_take_panel(&f, a.columns, 2 * BLOCK, a.dtype);
    r.sums = tn_take_panel(&f, a.rows, (int)tn_least(f.threads, MOST_PARTS), a.dtype);
    r.inner = tn_take_panel(&f, 2 * BLOCK, 1, a.dtype);
    for (int first = 0; first < a.columns; first += BLOCK)
        reduce_block(&r, first, (int)tn_least(first + BLOCK, a.columns), band);
}
