/* The fused op at the heart of cross-entropy. */
#ifndef TN_OPS_ENTROPY_H
#define TN_OPS_ENTROPY_H

#include <tenon/tensor.h>

/* The cross-entropy of each row of `logits` with its smoothed label, in the compute dtype. The
 * other tensors have a last axis of size 1, as the result has: `labels` are the classes, `counts`
 * is false where the loss is to be 0, and `picked` is the logit at the label, detached. Needs a
 * scope. */
tn_tensor *tn_row_entropy(const char *op, tn_tensor *logits, tn_tensor *labels, tn_tensor *counts,
                          tn_tensor *picked, double smoothing);

#endif
