#include "backend/cpu/panel.h"

#include "core/integer.h"

#include <math.h>

void tn_copy_panel(tn_panel to, tn_panel from) {
    if (to.dtype == from.dtype && to.row_stride == 1 && from.row_stride == 1) {
        for (int j = 0; j < to.columns; j++)
            memcpy(tn_entry(to, 0, j), tn_entry(from, 0, j),
                   (size_t)(to.rows * tn_itemsize(to.dtype)));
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

/* Without their signs, floats are in the order of their bits, with NaN last. */
double tn_largest_part(tn_panel x, bool lower_half) {
    bool narrow = tn_real_dtype(x.dtype) == TN_F32;
    uint64_t largest = 0;
    for (int j = 0; j < x.columns; j++) {
        const char *end = tn_entry(x, x.rows, j);
        for (const char *at = tn_entry(x, lower_half ? j : 0, j); at < end; at += narrow ? 4 : 8) {
            double value = fabs(narrow ? *(const float *)at : *(const double *)at);
            uint64_t bits;
            memcpy(&bits, &value, sizeof bits);
            largest = bits > largest ? bits : largest;
        }
    }
    double value;
    memcpy(&value, &largest, sizeof value);
    return value;
}
