/* LU with partial pivoting, on our own product and threads. The columns are halved until a few are
 * left, and products bring each right half up to date. */
#include "backend/cpu/factor.h"
#include "backend/cpu/pointwise.h"

enum { NARROW = 8, SWAP_BYTES = 4096 };

static void swap_rows(tn_panel a, int first, int second) {
    char held[SWAP_BYTES], *x = tn_entry(a, first, 0), *y = tn_entry(a, second, 0);
    for (int64_t done = 0, bytes = a.columns * tn_itemsize(a.dtype); done < bytes;
         done += SWAP_BYTES) {
        size_t count = (size_t)tn_least(bytes - done, SWAP_BYTES);
        memcpy(held, x + done, count);
        memcpy(x + done, y + done, count);
        memcpy(y + done, held, count);
    }
}

/* `f` is a copy, so the space that this takes from it is free again afterwards. */
static bool eliminate_narrow(tn_factoring f, int first, int count) {
    tn_panel strip = tn_part_of(f.a, first, first, f.a.rows - first, count);
    tn_panel turned = tn_take_panel(&f, strip.rows, count, strip.dtype);
    int *partners = f.integers + first;
    tn_copy_panel(turned, strip);
    bool singular =
        tn_find_panel_kernels(strip.dtype)->eliminate(turned.data, strip.rows, count, partners);
    for (int i = 0; i < count; i++)
        if ((partners[i] += first) != first + i)
            swap_rows(f.a, first + i, partners[i]);
    tn_copy_panel(strip, turned);
    return singular;
}

/* Applies the factored columns from `first` to before `middle` to those from there to before `end`.
 */
static void update_columns(const tn_factoring *f, int first, int middle, int end) {
    int count = middle - first, rows = f->a.rows - middle;
    tn_panel beside = tn_part_of(f->a, first, middle, count, end - middle);
    tn_divide_negated(f, beside, tn_part_of(f->a, first, first, count, count), false, true);
    if (rows > 0)
        tn_add_shared_product(tn_part_of(f->a, middle, middle, rows, beside.columns),
                              tn_part_of(f->a, middle, first, rows, count), beside, f->threads,
                              f->product_space);
    tn_pointwise_kernel *negate = tn_find_pointwise(TN_OP_negative, beside.dtype);
    for (int i = 0; i < count; i++)
        negate(beside.columns, tn_entry(beside, i, 0), tn_entry(beside, i, 0), NULL, NULL);
}

static bool eliminate_columns(const tn_factoring *f, int first, int end) {
    if (end - first <= NARROW)
        return eliminate_narrow(*f, first, end - first);
    int middle = first + ((end - first) / NARROW + 1) / 2 * NARROW;
    bool singular = eliminate_columns(f, first, middle);
    update_columns(f, first, middle, end);
    return eliminate_columns(f, middle, end) || singular;
}

tn_matrix_fault tn_eliminate(const tn_factoring *f) {
    int square = (int)tn_least(f->a.rows, f->a.columns);
    bool singular = eliminate_columns(f, 0, square);
    if (square < f->a.columns)
        update_columns(f, 0, square, f->a.columns);
    return singular ? TN_MATRIX_SINGULAR : TN_MATRIX_FINE;
}
