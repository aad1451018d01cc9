/* The kernels that scan one dense run. */
#ifndef TN_BACKEND_CPU_SCAN_H
#define TN_BACKEND_CPU_SCAN_H

#include "backend/cpu/isa.h"
#include "kernel/reduce.h"

#include <tenon/dtype.h>

/* Scans `count` elements, at least one, into `y`, which may be `x`. `carry` receives the last
 * result in 64-bit precision; with `resume` it holds the one before the first. */
typedef void tn_scan_kernel(int64_t count, void *y, const void *x, const void *z, void *carry,
                            bool resume);

typedef struct {
    /* For u64, f64 and c128, and for sums of f32; else NULL. */
    tn_scan_kernel *by_dtype[TN_DTYPE_COUNT][TN_SCAN_AFFINE + 1];
    /* One step of `count` running sums: adds `x` to the f64 `totals`, and rounds them into `y`. The
     * next rows, which it fetches, are the steps' bytes further. */
    void (*advance_f32)(int64_t count, float *y, const float *x, double *totals, int64_t y_step,
                        int64_t x_step);
} tn_scan_kernels;

TN_SIMD_DECLARE(tn_scan_kernels, tn_scan_kernels);

#endif
