/* What interpolation and adaptive pooling share. */
#ifndef TN_OPS_RESIZE_H
#define TN_OPS_RESIZE_H

#include "ops/taps.h"

/* Raises unless `sizes` has one entry, or one for each spatial axis. */
tn_status tn_check_size_count(const char *op, tn_ints sizes, int spatial);

/* Raises if one of the last `spatial` axes of `x` is empty, or would become so. */
tn_status tn_check_resizing(const char *op, const tn_tensor *x, int spatial,
                            const tn_resizing *axes);

/* Resizes those axes. The axes keep their order in memory. */
tn_tensor *tn_resize(const char *op, tn_tensor *x, int spatial, const tn_resizing *axes);

#endif
