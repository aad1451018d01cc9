/* Convolution and pooling, with PyTorch's arguments. An input is [batch, channels, height, width]
 * or [channels, height, width], in any layout. Each pair of options is {height, width}. */
#ifndef TENON_CONV_H
#define TENON_CONV_H

#include <tenon/view.h>

typedef struct {
    int64_t stride[2];   /**< the step from one window to the next */
    int64_t padding[2];  /**< zeros on each side of the input */
    int64_t dilation[2]; /**< the step from one tap of a window to the next */
    int64_t groups;      /**< the channels form this many groups, which are convolved apart */
} tn_conv2d_options;
#define TN_CONV2D(...) \
    TN_OPTIONS(tn_conv2d_options, .stride = {1, 1}, .dilation = {1, 1}, .groups = 1, __VA_ARGS__)

/** The cross-correlation of `x` with `weight`, which is [out channels, in channels / groups,
 * height, width], plus `bias`, which is [out channels] or NULL. The result has its channels last in
 * memory. The dtype is floating-point or complex. A weight that is not finite can put NaN in the
 * gradient of `x` where PyTorch's has none. */
TN_API tn_tensor *tn_conv2d(tn_tensor *x, tn_tensor *weight, tn_tensor *bias,
                            const tn_conv2d_options *options);

typedef struct {
    int64_t stride[2];   /**< the step from one window to the next; TN_NONE for the kernel's size */
    int64_t padding[2];  /**< ignored places on each side, at most half the kernel's size */
    int64_t dilation[2]; /**< the step from one tap of a window to the next */
    bool ceil_mode;      /**< keep a last window that runs past the end */
} tn_max_pool2d_options;
#define TN_MAX_POOL2D(...) \
    TN_OPTIONS(tn_max_pool2d_options, .stride = {TN_NONE, TN_NONE}, .dilation = {1, 1}, __VA_ARGS__)

/** The largest value of each window, or NaN if it has one. `kernel_size` is a height and a width,
 * or one size for both. Of equal values, the first takes the gradient. */
TN_API tn_tensor *tn_max_pool2d(tn_tensor *x, tn_ints kernel_size,
                                const tn_max_pool2d_options *options);

typedef struct {
    int64_t stride[2];  /**< the step from one window to the next; TN_NONE for the kernel's size */
    int64_t padding[2]; /**< zeros on each side, at most half the kernel's size */
    bool ceil_mode;     /**< keep a last window that runs past the end */
    bool count_include_pad; /**< count the padding in the divisor */
} tn_avg_pool2d_options;
#define TN_AVG_POOL2D(...)                                                                     \
    TN_OPTIONS(tn_avg_pool2d_options, .stride = {TN_NONE, TN_NONE}, .count_include_pad = true, \
               __VA_ARGS__)

/** The mean of each window. `kernel_size` is a height and a width, or one size for both. */
TN_API tn_tensor *tn_avg_pool2d(tn_tensor *x, tn_ints kernel_size,
                                const tn_avg_pool2d_options *options);

#endif
