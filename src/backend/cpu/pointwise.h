/* The kernels that run one row of the op table on dense vectors. */
#ifndef TN_BACKEND_CPU_POINTWISE_H
#define TN_BACKEND_CPU_POINTWISE_H

#include "backend/cpu/isa.h"
#include "kernel/program.h"

/* Sets `count` elements of `y` from those of `x`, `z` and `w`; operands past the row's arity are
 * not read. Any count and alignment will do, nothing past the end is touched, and `y` may be one of
 * the operands. Complex values are interleaved. Any nonzero byte is true, and true is stored as 1.
 */
typedef void tn_pointwise_kernel(int64_t count, void *y, const void *x, const void *z,
                                 const void *w);

typedef struct {
    /* By the dtype of the row's last operand; NULL where the row does not take it, and for most
     * rows of 16-bit floats. */
    tn_pointwise_kernel *const *by_dtype[TN_DTYPE_COUNT];
    /* For either 16-bit float; NULL unless the row only picks and changes bits. */
    tn_pointwise_kernel *const *on_bits;
} tn_pointwise_kernels;

TN_SIMD_DECLARE(tn_pointwise_kernels, tn_pointwise_kernels);

static inline tn_pointwise_kernel *tn_find_pointwise(tn_opcode row, tn_dtype compute_dtype) {
    return TN_SIMD_PICK(tn_pointwise_kernels)->by_dtype[compute_dtype][row];
}

/* A kernel that reads 16-bit floats as they are and rounds its result, so it suits only a row that
 * goes straight to an output; NULL if there is none. The last operand's dtype is repeated past the
 * row's arity. */
static inline tn_pointwise_kernel *tn_find_narrow(const tn_instruction *row, tn_dtype x, tn_dtype z,
                                                  tn_dtype w) {
    if (tn_compute_dtype(w) == w || z != w || (x != w && x != TN_BOOL) ||
        row->dtype != tn_row_dtype(row->code, w))
        return NULL;
    const tn_pointwise_kernels *kernels = TN_SIMD_PICK(tn_pointwise_kernels);
    return kernels->on_bits[row->code] ? kernels->on_bits[row->code]
                                       : kernels->by_dtype[w][row->code];
}

#endif
