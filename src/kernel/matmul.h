/* TN_PRIMITIVE_MATMUL: output = a b + bias.
 *
 * The inputs are a [..., m, k], b [..., k, n] and perhaps a bias, and the output is [..., m, n].
 * The leading axes of a and b, and the whole bias, broadcast to the output's. All have one numeric
 * dtype. 16-bit floats accumulate in f32, and integers wrap. k may be 0. The output overlaps no
 * input. */
#ifndef TN_KERNEL_MATMUL_H
#define TN_KERNEL_MATMUL_H

#include <stdbool.h>

typedef struct {
    bool transposed[2]; /* a or b is given with its last two axes exchanged */
} tn_matmul_params;

#endif
