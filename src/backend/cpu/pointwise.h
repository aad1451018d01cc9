/* The kernels that run one row of the op table on dense vectors. */
#ifndef TN_BACKEND_CPU_POINTWISE_H
#define TN_BACKEND_CPU_POINTWISE_H

#include "backend/cpu/isa.h"
#include "kernel/table.h"

/* Sets `count` elements of `y` from those of `x`, `z` and `w`; operands past the row's arity are
 * not read. Any count and alignment will do, nothing past the end is touched, and `y` may be one of
 * the operands. Complex values are interleaved. Any nonzero byte is true, and true is stored as 1.
 */
typedef void tn_pointwise_kernel(int64_t count, void *y, const void *x, const void *z,
                                 const void *w);

typedef struct {
    /* By the compute dtype of the row's last operand; NULL where the row does not take it. */
    tn_pointwise_kernel *const *by_dtype[TN_DTYPE_COUNT];
    /* For 16-bit floats as they are stored; NULL unless the row only picks and changes bits. */
    tn_pointwise_kernel *const *narrow;
} tn_pointwise_kernels;

TN_SIMD_DECLARE(tn_pointwise_kernels, tn_pointwise_kernels);

static inline tn_pointwise_kernel *tn_find_pointwise(tn_opcode row, tn_dtype compute_dtype) {
    return TN_SIMD_PICK(tn_pointwise_kernels)->by_dtype[compute_dtype][row];
}

/* The kernel that needs no operand widened, given their dtypes, of which the last is repeated past
 * the row's arity. NULL unless they are 16-bit floats, and there is one. */
static inline tn_pointwise_kernel *tn_find_narrow(tn_opcode row, tn_dtype x, tn_dtype z,
                                                  tn_dtype w) {
    bool narrow = tn_compute_dtype(w) != w && z == w && (x == w || x == TN_BOOL);
    return narrow ? TN_SIMD_PICK(tn_pointwise_kernels)->narrow[row] : NULL;
}

#endif
