/* PyTorch's initializers. Each writes a tensor in place, unseen by autograd, and draws on its
 * device from `generator`, or from the default one if that is NULL. A meta tensor draws nothing.
 *
 * A weight is [outputs, inputs, taps...]. Its fan in is inputs times taps, and its fan out outputs
 * times taps. */
#ifndef TENON_INIT_H
#define TENON_INIT_H

#include <tenon/random.h>

/** Sets every element to `value`. */
TN_API tn_status tn_nn_init_constant(tn_tensor *t, double value);
/** Draws uniformly from `low` to below `high`. */
TN_API tn_status tn_nn_init_uniform(tn_tensor *t, double low, double high, tn_generator *generator);
/** Draws from a normal distribution. */
TN_API tn_status tn_nn_init_normal(tn_tensor *t, double mean, double std, tn_generator *generator);
/** Draws from the part of a normal distribution that lies from `low` to `high`. */
TN_API tn_status tn_nn_init_trunc_normal(tn_tensor *t, double mean, double std, double low,
                                         double high, tn_generator *generator);

/** The gain that keeps the variance through a function: "linear", "conv1d" and the like, "sigmoid",
 * "tanh", "relu", "selu", or "leaky_relu" with `negative_slope`. NaN, and an error, for any other.
 */
TN_API double tn_nn_calculate_gain(const char *nonlinearity, double negative_slope);

/** Draws uniformly, with a deviation of gain sqrt(2 / (fan in + fan out)). */
TN_API tn_status tn_nn_init_xavier_uniform(tn_tensor *t, double gain, tn_generator *generator);
/** Draws from the normal distribution with that deviation. */
TN_API tn_status tn_nn_init_xavier_normal(tn_tensor *t, double gain, tn_generator *generator);

/** The pass whose variance an initializer keeps: forward, or backward. */
typedef enum { TN_FAN_IN, TN_FAN_OUT } tn_fan;

/** Draws uniformly, with a deviation of gain / sqrt(fan). */
TN_API tn_status tn_nn_init_kaiming_uniform(tn_tensor *t, double gain, tn_fan fan,
                                            tn_generator *generator);
/** Draws from the normal distribution with that deviation. */
TN_API tn_status tn_nn_init_kaiming_normal(tn_tensor *t, double gain, tn_fan fan,
                                           tn_generator *generator);

/** Draws `gain` times a matrix [outputs, fan in] whose rows, or else columns, are orthonormal. */
TN_API tn_status tn_nn_init_orthogonal(tn_tensor *t, double gain, tn_generator *generator);
/** Draws a matrix from a normal distribution about 0, but for that share of each column, which is
 * 0.
 */
TN_API tn_status tn_nn_init_sparse(tn_tensor *t, double sparsity, double std,
                                   tn_generator *generator);
/** Makes a matrix the identity. */
TN_API tn_status tn_nn_init_eye(tn_tensor *t);
/** Makes a convolution's weight pass on as many channels of each group as it can, unchanged. */
TN_API tn_status tn_nn_init_dirac(tn_tensor *t, int64_t groups);

/** Draws a linear or convolution layer's weight, and then its bias unless that is NULL, as those
 * layers do: uniformly within 1 / sqrt(fan in) of 0, from the default generator. */
TN_API tn_status tn_nn_init_default(tn_tensor *weight, tn_tensor *bias);

#endif
