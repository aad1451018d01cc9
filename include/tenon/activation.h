/* The activations beyond those of pointwise.h, and other small functions of PyTorch's
 * nn.functional. Each takes real floating-point values. */
#ifndef TENON_ACTIVATION_H
#define TENON_ACTIVATION_H

#include <tenon/join.h>

/** x where it is positive, and else `negative_slope` times x. */
TN_API tn_tensor *tn_leaky_relu(tn_tensor *x, double negative_slope);
/** A leaky ReLU whose slope is `weight`: one value, or one for each entry of axis 1. */
TN_API tn_tensor *tn_prelu(tn_tensor *x, tn_tensor *weight);
/** x where it is positive, and else alpha (exp(x) - 1). */
TN_API tn_tensor *tn_elu(tn_tensor *x, double alpha);
/** x where it is positive, and else alpha (exp(x / alpha) - 1). */
TN_API tn_tensor *tn_celu(tn_tensor *x, double alpha);
/** The ELU that is scaled to keep a mean of 0 and a variance of 1. */
TN_API tn_tensor *tn_selu(tn_tensor *x);
/** x, limited to the range from `min_val` to `max_val`. At either end its derivative is 0. */
TN_API tn_tensor *tn_hardtanh(tn_tensor *x, double min_val, double max_val);
/** x, limited to the range from 0 to 6. */
TN_API tn_tensor *tn_relu6(tn_tensor *x);
/** x / 6 + 1 / 2, limited to the range from 0 to 1. */
TN_API tn_tensor *tn_hardsigmoid(tn_tensor *x);
/** x times its hard sigmoid. */
TN_API tn_tensor *tn_hardswish(tn_tensor *x);
/** x tanh(softplus(x)). */
TN_API tn_tensor *tn_mish(tn_tensor *x);
/** The logarithm of the sigmoid, accurate where that would round to 0 or 1. */
TN_API tn_tensor *tn_logsigmoid(tn_tensor *x);
/** x / (1 + |x|). */
TN_API tn_tensor *tn_softsign(tn_tensor *x);
/** The first half of an axis times the sigmoid of its second half. */
TN_API tn_tensor *tn_glu(tn_tensor *x, int axis);

/** Dropout of whole channels, in an input with `spatial` axes after those. */
TN_API tn_tensor *tn_channel_dropout(tn_tensor *x, int spatial, double p, bool training);

/** tn_pad with PyTorch's widths: a (before, after) pair for the last axis, then one for the axis
 * before that, and so on. A negative width cuts entries off. It takes any dtype. */
TN_API tn_tensor *tn_nn_pad(tn_tensor *x, tn_ints widths, const tn_pad_options *options);

/** tn_embedding in which the row `padding_idx` gets no gradient. TN_NONE stands for no row. */
TN_API tn_tensor *tn_padded_embedding(tn_tensor *indices, tn_tensor *weight, int64_t padding_idx);

#endif
