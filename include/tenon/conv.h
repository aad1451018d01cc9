/* Convolution, pooling and resizing, with PyTorch's arguments. An input is [batch, channels, ...]
 * or [channels, ...], in any layout, with as many more axes as the function's name says. A list of
 * options has an entry for each of those, from the first: {height, width} in two dimensions. */
#ifndef TENON_CONV_H
#define TENON_CONV_H

#include <tenon/join.h>
#include <tenon/view.h>

/** As a padding: as much as keeps an axis's size, with any odd entry at the end. */
#define TN_SAME (INT64_MIN + 1)
/** Among options, one value for all three axes of a field: `TN_EACH_AXIS(.padding, 1)`. */
#define TN_EACH_AXIS(field, value) field[0] = (value), field[1] = (value), field[2] = (value)

typedef struct {
    int64_t stride[3];         /**< the step from one window to the next */
    int64_t padding[3];        /**< entries on each side of the input, or with stride 1 TN_SAME */
    int64_t dilation[3];       /**< the step from one tap of a window to the next */
    int64_t groups;            /**< the channels form this many groups, which are convolved apart */
    tn_pad_mode padding_mode;  /**< what the padding holds: zeros by default, and if transposed */
    int64_t output_padding[3]; /**< transposed: more entries at the end of the result */
} tn_conv_options, tn_conv2d_options;
#define TN_CONV(...)                                                                               \
    TN_OPTIONS(tn_conv_options, TN_EACH_AXIS(.stride, 1), TN_EACH_AXIS(.dilation, 1), .groups = 1, \
               __VA_ARGS__)
#define TN_CONV2D TN_CONV

/** The cross-correlation of `x` with `weight`, which is [out channels, in channels / groups,
 * height, width], plus `bias`, which is [out channels] or NULL. The result has its channels last in
 * memory. The dtype is floating-point or complex. A weight that is not finite can put NaN in the
 * gradient of `x` where PyTorch's has none. */
TN_API tn_tensor *tn_conv2d(tn_tensor *x, tn_tensor *weight, tn_tensor *bias,
                            const tn_conv_options *options);
/** tn_conv2d over one axis. */
TN_API tn_tensor *tn_conv1d(tn_tensor *x, tn_tensor *weight, tn_tensor *bias,
                            const tn_conv_options *options);
/** tn_conv2d over three axes. */
TN_API tn_tensor *tn_conv3d(tn_tensor *x, tn_tensor *weight, tn_tensor *bias,
                            const tn_conv_options *options);

/** The transpose of tn_conv2d, plus `bias`. `weight` is [in channels, out channels / groups,
 * height, width]. An axis of n entries gets (n - 1) stride - 2 padding + dilation (taps - 1) +
 * output_padding + 1. */
TN_API tn_tensor *tn_conv_transpose2d(tn_tensor *x, tn_tensor *weight, tn_tensor *bias,
                                      const tn_conv_options *options);
/** tn_conv_transpose2d over one axis. */
TN_API tn_tensor *tn_conv_transpose1d(tn_tensor *x, tn_tensor *weight, tn_tensor *bias,
                                      const tn_conv_options *options);
/** tn_conv_transpose2d over three axes. */
TN_API tn_tensor *tn_conv_transpose3d(tn_tensor *x, tn_tensor *weight, tn_tensor *bias,
                                      const tn_conv_options *options);

typedef struct {
    int64_t stride[3];   /**< the step from one window to the next; TN_NONE for the kernel's size */
    int64_t padding[3];  /**< ignored places on each side, at most half the kernel's size */
    int64_t dilation[3]; /**< the step from one tap of a window to the next */
    bool ceil_mode;      /**< keep a last window that runs past the end */
} tn_max_pool_options, tn_max_pool2d_options;
#define TN_MAX_POOL(...)                                                                        \
    TN_OPTIONS(tn_max_pool_options, TN_EACH_AXIS(.stride, TN_NONE), TN_EACH_AXIS(.dilation, 1), \
               __VA_ARGS__)
#define TN_MAX_POOL2D TN_MAX_POOL

/** The largest value of each window, or NaN if it has one. `kernel_size` is a height and a width,
 * or one size for both. Of equal values, the first takes the gradient. */
TN_API tn_tensor *tn_max_pool2d(tn_tensor *x, tn_ints kernel_size,
                                const tn_max_pool_options *options);
/** tn_max_pool2d over one axis. */
TN_API tn_tensor *tn_max_pool1d(tn_tensor *x, tn_ints kernel_size,
                                const tn_max_pool_options *options);
/** tn_max_pool2d over three axes. */
TN_API tn_tensor *tn_max_pool3d(tn_tensor *x, tn_ints kernel_size,
                                const tn_max_pool_options *options);

typedef struct {
    int64_t stride[3];  /**< the step from one window to the next; TN_NONE for the kernel's size */
    int64_t padding[3]; /**< zeros on each side, at most half the kernel's size */
    bool ceil_mode;     /**< keep a last window that runs past the end */
    bool count_include_pad; /**< count the padding in the divisor */
} tn_avg_pool_options, tn_avg_pool2d_options;
#define TN_AVG_POOL(...)                                                                       \
    TN_OPTIONS(tn_avg_pool_options, TN_EACH_AXIS(.stride, TN_NONE), .count_include_pad = true, \
               __VA_ARGS__)
#define TN_AVG_POOL2D TN_AVG_POOL

/** The mean of each window. `kernel_size` is a height and a width, or one size for both. */
TN_API tn_tensor *tn_avg_pool2d(tn_tensor *x, tn_ints kernel_size,
                                const tn_avg_pool_options *options);
/** tn_avg_pool2d over one axis. */
TN_API tn_tensor *tn_avg_pool1d(tn_tensor *x, tn_ints kernel_size,
                                const tn_avg_pool_options *options);
/** tn_avg_pool2d over three axes. */
TN_API tn_tensor *tn_avg_pool3d(tn_tensor *x, tn_ints kernel_size,
                                const tn_avg_pool_options *options);

/** The means of as many windows as give `output_size`: a height and a width, or one size for both.
 * TN_NONE keeps an axis's size. Of m windows on n entries, window i runs from floor(i n / m) to
 * below ceil((i + 1) n / m). */
TN_API tn_tensor *tn_adaptive_avg_pool2d(tn_tensor *x, tn_ints output_size);
/** tn_adaptive_avg_pool2d over one axis. */
TN_API tn_tensor *tn_adaptive_avg_pool1d(tn_tensor *x, tn_ints output_size);
/** tn_adaptive_avg_pool2d over three axes. */
TN_API tn_tensor *tn_adaptive_avg_pool3d(tn_tensor *x, tn_ints output_size);
/** The largest value of each of the windows of tn_adaptive_avg_pool2d. */
TN_API tn_tensor *tn_adaptive_max_pool2d(tn_tensor *x, tn_ints output_size);
/** tn_adaptive_max_pool2d over one axis. */
TN_API tn_tensor *tn_adaptive_max_pool1d(tn_tensor *x, tn_ints output_size);
/** tn_adaptive_max_pool2d over three axes. */
TN_API tn_tensor *tn_adaptive_max_pool3d(tn_tensor *x, tn_ints output_size);

/** Where a resized entry comes from, along each axis. */
typedef enum {
    TN_RESIZE_NEAREST,       /**< the old entry that its start lies in */
    TN_RESIZE_NEAREST_EXACT, /**< the old entry that its middle lies in */
    TN_RESIZE_LINEAR,        /**< the two nearest: bilinear in two dimensions */
    TN_RESIZE_CUBIC,         /**< the four nearest */
    TN_RESIZE_AREA           /**< adaptive average pooling */
} tn_resize_mode;

typedef struct {
    tn_ints size;           /**< of each new axis, or one for all */
    double scale_factor[3]; /**< or else this multiplies each old size, or one value all of them */
    tn_resize_mode mode;
    bool align_corners; /**< the middles of the first and last entries stay where they are */
    bool antialias;     /**< when shrinking, widen the filter to take in every old entry */
} tn_interpolate_options;
#define TN_INTERPOLATE(...) \
    TN_OPTIONS(tn_interpolate_options, .mode = TN_RESIZE_NEAREST, __VA_ARGS__)

/** Resizes the one to three axes that follow [batch, channels]. The nearest modes take any dtype,
 * and the others real floats. */
TN_API tn_tensor *tn_interpolate(tn_tensor *x, const tn_interpolate_options *options);

#endif
