/* Normalization, with PyTorch's arguments and defaults. */
#ifndef TENON_NORM_H
#define TENON_NORM_H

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

#endif
