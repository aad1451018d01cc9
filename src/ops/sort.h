/* Partial sorting, for other ops. */
#ifndef TN_OPS_SORT_H
#define TN_OPS_SORT_H

#include <tenon/tensor.h>

/* The `count` values from place `first` on of each row of `x` in rising order. They must exist. */
tn_tensor *tn_sorted_window(const char *op, tn_tensor *x, int64_t first, int64_t count);

#endif
