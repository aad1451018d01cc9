/* What convolution and pooling share. */
#ifndef TN_OPS_IMAGE_H
#define TN_OPS_IMAGE_H

#include "kernel/conv.h"
#include "ops/rules.h"

/* Raises unless `x` is [batch, channels, ...] or [channels, ...], with `spatial` more axes. */
tn_status tn_check_image(const char *op, const tn_tensor *x, int spatial);

/* Raises unless a window is valid, and its places along an axis of `size` cannot overflow. */
tn_status tn_check_window(const char *op, const tn_window *w, int64_t size);

/* Checks windows over the last `spatial` axes of `x`, and counts them. With `partial`, a last one
 * may run past the padding, if it starts before that. */
tn_status tn_count_windows(const char *op, const tn_tensor *x, int spatial,
                           const tn_window *windows, bool partial, int64_t *counts);

/* Joins the first axis of `x` to what is otherwise its axis `axis`, as the slower of the two. */
tn_tensor *tn_merge_batch(tn_tensor *x, int axis);

/* Undoes that, for a batch of `size` in which the axis had `length` entries. */
tn_tensor *tn_split_batch(tn_tensor *x, int axis, int64_t size, int64_t length);

/* The batch rule of an op with one input and one output, which treats their first axis as a batch.
 */
void tn_batch_images(const tn_call *call, const bool *batched, int64_t size, tn_tensor **outputs);

/* tn_conv2d over 1 to 3 spatial axes. The windows' taps are taken from the weight. */
tn_tensor *tn_convolve(const char *op, tn_tensor *x, tn_tensor *weight, tn_tensor *bias,
                       int spatial, const tn_window *windows, int64_t groups);

/* tn_max_pool2d and tn_avg_pool2d over 1 to 3 spatial axes. */
tn_tensor *tn_max_pool(const char *op, tn_tensor *x, int spatial, tn_ints kernel_size,
                       const tn_max_pool_options *options);
tn_tensor *tn_avg_pool(const char *op, tn_tensor *x, int spatial, tn_ints kernel_size,
                       const tn_avg_pool_options *options);

/* The values of `x` along one axis, with `spatial` axes of size 1 after it. */
tn_tensor *tn_per_channel(tn_tensor *x, int spatial);

#endif
