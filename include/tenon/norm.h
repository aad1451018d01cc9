/* Normalization, with PyTorch's arguments and defaults. */
#ifndef TENON_NORM_H
#define TENON_NORM_H

#include <math.h>
#include <tenon/tensor.h>

typedef struct {
    double eps; /**< added to the variance */
} tn_layer_norm_options;
#define TN_LAYER_NORM(...) TN_OPTIONS(tn_layer_norm_options, .eps = 1e-5, __VA_ARGS__)

/** (x - mean) / sqrt(variance + eps) * weight + bias, over the last axes of `x`, whose sizes are
 * `normalized_shape`. The variance has no correction. The weight and the bias have that shape and
 * the dtype of `x`, and either may be left out. */
TN_API tn_tensor *tn_layer_norm(tn_tensor *x, tn_ints normalized_shape, tn_tensor *weight,
                                tn_tensor *bias, const tn_layer_norm_options *options);

typedef struct {
    double eps; /**< added to the mean square; NAN for the epsilon of the compute dtype */
} tn_rms_norm_options;
#define TN_RMS_NORM(...) TN_OPTIONS(tn_rms_norm_options, .eps = NAN, __VA_ARGS__)

/** x / sqrt(mean(x^2) + eps) * weight, over the last axes of `x`, whose sizes are
 * `normalized_shape`. The weight has that shape and the dtype of `x`, and may be left out. */
TN_API tn_tensor *tn_rms_norm(tn_tensor *x, tn_ints normalized_shape, tn_tensor *weight,
                              const tn_rms_norm_options *options);

typedef struct {
    bool training;   /**< use the batch's own mean and variance, and update the running ones */
    double momentum; /**< the batch's share in those; NAN for an even average of all batches */
    double eps;      /**< added to the variance */
    tn_tensor *num_batches_tracked; /**< a 0-d count that training adds 1 to, or NULL */
} tn_batch_norm_options;
#define TN_BATCH_NORM(...) \
    TN_OPTIONS(tn_batch_norm_options, .momentum = 0.1, .eps = 1e-5, __VA_ARGS__)

/** (x - mean) / sqrt(variance + eps) * weight + bias, for each channel of x [batch, channels, ...].
 * The other tensors have a value for each channel, and may be f32 beside a 16-bit `x`. The weight
 * and the bias may be left out, and in training so may both running statistics. The running
 * variance is the unbiased one. The result has the layout of `x`. */
TN_API tn_tensor *tn_batch_norm(tn_tensor *x, tn_tensor *running_mean, tn_tensor *running_var,
                                tn_tensor *weight, tn_tensor *bias,
                                const tn_batch_norm_options *options);

/** Normalizes each of `num_groups` groups of consecutive channels in each sample of x [batch,
 * channels, ...], and then applies a weight and a bias as batch normalization does. With a group
 * for each channel, it is instance normalization. */
TN_API tn_tensor *tn_group_norm(tn_tensor *x, int64_t num_groups, tn_tensor *weight,
                                tn_tensor *bias, const tn_layer_norm_options *options);

#endif
