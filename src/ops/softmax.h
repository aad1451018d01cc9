/* The softmax that attention needs. */
#ifndef TN_OPS_SOFTMAX_H
#define TN_OPS_SOFTMAX_H

#include <tenon/tensor.h>

/* The softmax along the last axis, except that a row of nothing but -inf gives zeros. */
tn_tensor *tn_masked_softmax(const char *op, tn_tensor *x);

#endif
