/* What convolution and pooling share. */
#ifndef TN_OPS_IMAGE_H
#define TN_OPS_IMAGE_H

#include "kernel/conv.h"
#include "ops/rules.h"

/* Raises unless `x` is [batch, channels, ...] or [channels, ...], with `spatial` more axes. */
tn_status tn_check_image(const char *op, const tn_tensor *x, int spatial);

/* Checks windows over the last `spatial` axes of `x`, and counts them. With `partial`, a last one
 * may run past the padding, if it starts before that. */
tn_status tn_count_windows(const char *op, const tn_tensor *x, int spatial,
                           const tn_window *windows, bool partial, int64_t *counts);

/* Joins the first axis of `x` to what is otherwise its axis `axis`, as the slower of the two. */
tn_tensor *tn_merge_batch(tn_tensor *x, int axis);

/* Undoes that, for a batch of `size` in which the axis had `length` entries. */
tn_tensor *tn_split_batch(tn_tensor *x, int axis, int64_t size, int64_t length);

/* tn_conv2d over 1 to 3 spatial axes. The windows' taps are taken from the weight. */
tn_tensor *tn_convolve(const char *op, tn_tensor *x, tn_tensor *weight, tn_tensor *bias,
                       int spatial, const tn_window *windows, int64_t groups);

#endif
