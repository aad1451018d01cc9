/* Sums of products in Einstein's notation. Operands have dtypes as in matmul.h. */
#ifndef TENON_EINSUM_H
#define TENON_EINSUM_H

#include <tenon/tensor.h>

/** Multiplies the operands, whose axes the `subscripts` name with letters, and sums over the
 * letters that the result lacks: "ij,jk->ik". A letter that is repeated in an operand takes a
 * diagonal, "..." stands for any other axes, and a size of 1 broadcasts. With no "->" the result
 * has those axes, and then the letters that occur once, in their order in ASCII. Operands are
 * contracted in pairs, in the cheapest order for up to ten and a greedy one for more. The result
 * has any layout, and is a view if there is one operand and nothing to sum. */
TN_API tn_tensor *tn_einsum(const char *subscripts, tn_tensors operands);

/** As a label, stands for "...". */
#define TN_ELLIPSIS_LABEL INT64_MIN

/** tn_einsum with any integers for letters: `labels[i]` names the axes of operand i, and `result`
 * those of the result. If that is TN_ALL_AXES, they are the labels that occur once, rising. */
TN_API tn_tensor *tn_einsum_labels(tn_tensors operands, const tn_ints *labels, tn_ints result);

#endif
