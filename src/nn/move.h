/* Changing what a variable holds while it stays the same tensor, so that ties, hooks and optimizers
 * keep hold of it. */
#ifndef TN_NN_MOVE_H
#define TN_NN_MOVE_H

#include "core/tensor.h"

/* Gives each of `variables`, which are leaves, the storage, layout, dtype and device of the value
 * in its place, which has its shape. Its gradient is converted to match. After an error nothing has
 * changed. */
tn_status tn_replace_values(const char *op, tn_tensors variables, tn_tensors values);

#endif
