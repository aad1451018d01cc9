/* Kernels for the 16-bit float DTYPE, which widen and round as they go. Only rows that take less
 * time than a separate pass to do that have one. */
#include "backend/cpu/simd/half.h"
#include "backend/cpu/simd/sleef_math.h"

/* clang-format off */
#define HAS_KERNEL(row)                                                                          \
    (row == TN_OP_add || row == TN_OP_subtract || row == TN_OP_multiply || row == TN_OP_chain || \
     row == TN_OP_divide || row == TN_OP_reciprocal || row == TN_OP_square ||                    \
     row == TN_OP_sqrt || row == TN_OP_maximum || row == TN_OP_minimum || row == TN_OP_clamp ||  \
     row == TN_OP_relu || row == TN_OP_sign || row == TN_OP_floor || row == TN_OP_ceil ||        \
     row == TN_OP_trunc || row == TN_OP_round || row == TN_OP_equal || row == TN_OP_not_equal || \
     row == TN_OP_less || row == TN_OP_less_equal || row == TN_OP_greater ||                     \
     row == TN_OP_greater_equal || row == TN_OP_leaky || row == TN_OP_hard_sigmoid ||            \
     row == TN_OP_hard_silu || row == TN_OP_relu_slope)
/* clang-format on */

#define CHOOSE(row, kernel) (HAS_KERNEL(row) ? kernel : NULL)
#define FAMILY IF_FLOAT
#define T f32
#include "backend/cpu/simd/rows.h"
