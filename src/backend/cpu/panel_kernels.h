/* The vector loops of the routines for one larger matrix. */
#ifndef TN_BACKEND_CPU_PANEL_KERNELS_H
#define TN_BACKEND_CPU_PANEL_KERNELS_H

#include "backend/cpu/gemm.h"

enum { TN_SMALL_TRIANGLE = 12 };

/* One pass over real columns a[j] that does the products of two reflections:
 *
 *     y[j] = -tau (y[j] + a[j] . v);   row[j] += a[j][0] + y[j];   sums = the sum of row[j] a[j] */
typedef struct {
    const void *a, *v;
    int64_t rows, column_stride;
    double tau;
    void *y, *row;
    bool backwards; /* the order of the columns */
} tn_reflection_pass;

typedef struct {
    /* x = -l^-1 x, for a lower triangle of up to TN_SMALL_TRIANGLE rows. x has adjacent columns. */
    void (*substitute)(tn_matrix x, tn_matrix l, int64_t rows, int64_t columns, bool unit);
    /* LU with partial pivoting of a dense column-major matrix that is not wide, and has up to
     * TN_SMALL_TRIANGLE columns. Sets the row that each of the first was swapped with, and returns
     * whether a pivot was 0. */
    bool (*eliminate)(void *values, int64_t rows, int64_t columns, int *partners);
    /* Does the columns from `begin` to before `end`. NULL for complex dtypes. */
    void (*reflect)(const tn_reflection_pass *pass, int64_t begin, int64_t end, void *sums);
    /* The greatest real or imaginary part of some adjacent values, in modulus, or a NaN. */
    double (*largest_part)(const void *values, int64_t count);
    /* The place of the first value with the greatest modulus. They are at most about 1. */
    int64_t (*largest_place)(const void *values, int64_t count);
} tn_panel_kernels;

TN_SIMD_DECLARE(tn_panel_kernels, tn_panel_f32);
TN_SIMD_DECLARE(tn_panel_kernels, tn_panel_f64);
TN_SIMD_DECLARE(tn_panel_kernels, tn_panel_c64);
TN_SIMD_DECLARE(tn_panel_kernels, tn_panel_c128);

static inline const tn_panel_kernels *tn_find_panel_kernels(tn_dtype dtype) {
    return dtype == TN_F32   ? TN_SIMD_PICK(tn_panel_f32)
           : dtype == TN_F64 ? TN_SIMD_PICK(tn_panel_f64)
           : dtype == TN_C64 ? TN_SIMD_PICK(tn_panel_c64)
                             : TN_SIMD_PICK(tn_panel_c128);
}

#endif
