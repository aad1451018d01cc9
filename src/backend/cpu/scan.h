/* The kernels that scan a block of lines. */
#ifndef TN_BACKEND_CPU_SCAN_H
#define TN_BACKEND_CPU_SCAN_H

#include "backend/cpu/isa.h"
#include "kernel/reduce.h"

#include <tenon/dtype.h>

/* Steps count elements. */
typedef struct {
    void *data;
    int64_t along, across;
} tn_scan_operand;

/* At least one element of at least one line. `y` may be `x`, and only TN_SCAN_AFFINE reads `z`. */
typedef struct {
    int64_t lines, length;
    tn_scan_operand x, y, z;
    /* Receives each line's last result in 64-bit precision, and has room for a vector more. With
     * `resume` it holds the one before the first. */
    void *carry;
    bool resume;
} tn_scan_block;

typedef void tn_scan_kernel(const tn_scan_block *block);

typedef struct {
    tn_scan_kernel *any;     /* takes any steps */
    tn_scan_kernel *columns; /* needs steps across of 1; NULL for complex products */
    tn_scan_kernel *rows;    /* needs steps along of 1; only for sums of f32 */
} tn_scanner;

typedef struct {
    tn_scanner by_dtype[TN_DTYPE_COUNT][TN_SCAN_AFFINE + 1]; /* u64, f32, f64, c64 and c128 */
} tn_scan_kernels;

TN_SIMD_DECLARE(tn_scan_kernels, tn_scan_kernels);

#endif
