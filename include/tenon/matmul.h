/* Matrix products. Operands have one numeric dtype, except that a real one may meet a complex one
 * of the same precision. 16-bit floats accumulate in f32, and integers wrap. Up to 512 terms are
 * added in a row, and beyond that the relative error does not grow with the length. */
#ifndef TENON_MATMUL_H
#define TENON_MATMUL_H

#include <tenon/tensor.h>

/** The matrix product over the last two axes; the other axes broadcast. A 1-d `a` is a row and a
 * 1-d `b` a column, and the result lacks that axis. */
TN_API tn_tensor *tn_matmul(tn_tensor *a, tn_tensor *b);
/** `x` times the transpose of `weight`, plus `bias`. `x` is [..., in], `weight` is [out, in] or
 * [in], and `bias` is [out], a single value, or NULL. */
TN_API tn_tensor *tn_linear(tn_tensor *x, tn_tensor *weight, tn_tensor *bias);
/** Sums the products of `a` and `b` over pairs of axes, `a_axes[i]` with `b_axes[i]`. The result
 * has the other axes of `a` and then those of `b`. */
TN_API tn_tensor *tn_tensordot(tn_tensor *a, tn_tensor *b, tn_ints a_axes, tn_ints b_axes);
/** The sum of conj(a) * b along `axis`, which is best counted from the end: it names an axis of
 * each operand. The other axes broadcast. */
TN_API tn_tensor *tn_vecdot(tn_tensor *a, tn_tensor *b, int axis);
/** The matrix of a[i] * b[j], from two 1-d tensors. */
TN_API tn_tensor *tn_outer(tn_tensor *a, tn_tensor *b);

#endif
