/* Softmax and the losses, with PyTorch's arguments and defaults. */
#ifndef TENON_FUNCTIONAL_H
#define TENON_FUNCTIONAL_H

#include <tenon/tensor.h>

/** exp(x) over its sum along an axis, without overflow. An entry of -inf gives 0. */
TN_API tn_tensor *tn_softmax(tn_tensor *x, int axis);
/** The logarithm of the softmax, accurate where that would round to 0. */
TN_API tn_tensor *tn_log_softmax(tn_tensor *x, int axis);

/** What a loss does with the losses of the single samples. */
typedef enum {
    TN_REDUCTION_MEAN,
    TN_REDUCTION_SUM,
    TN_REDUCTION_NONE,
    TN_REDUCTION_BATCH_MEAN /**< for tn_kl_div: the sum, over the size of the first axis */
} tn_reduction;

typedef struct {
    tn_tensor *weight;      /**< one for each class, in the input's dtype; NULL for all 1 */
    int64_t ignore_index;   /**< samples with this label add nothing, and count in no mean */
    tn_reduction reduction; /**< with labels, the mean is over the sum of their weights */
} tn_nll_loss_options;
#define TN_NLL_LOSS(...) TN_OPTIONS(tn_nll_loss_options, .ignore_index = -100, __VA_ARGS__)

/** The negative log-likelihood of integer labels. The classes of `log_probs` lie along axis 1, or
 * axis 0 if it is the only one, and `labels` has the other axes. A label that is neither a class
 * nor `ignore_index` is an error. */
TN_API tn_tensor *tn_nll_loss(tn_tensor *log_probs, tn_tensor *labels,
                              const tn_nll_loss_options *options);

typedef struct {
    tn_tensor *weight;      /**< one for each class, in the logits' dtype; NULL for all 1 */
    int64_t ignore_index;   /**< samples with this label add nothing, and count in no mean */
    tn_reduction reduction; /**< with labels, the mean is over the sum of their weights */
    double label_smoothing; /**< the share of each target that is spread over all classes */
} tn_cross_entropy_options;
#define TN_CROSS_ENTROPY(...) \
    TN_OPTIONS(tn_cross_entropy_options, .ignore_index = -100, __VA_ARGS__)

/** The cross-entropy between the softmax of `logits` and `targets`. The classes lie along axis 1,
 * or axis 0 if it is the only one. The targets are integer labels, with the other axes of the
 * logits, or probabilities, with their shape and dtype. A label that is neither a class nor
 * `ignore_index` is an error. */
TN_API tn_tensor *tn_cross_entropy(tn_tensor *logits, tn_tensor *targets,
                                   const tn_cross_entropy_options *options);

/** The squared difference of two floating-point tensors of one shape. */
TN_API tn_tensor *tn_mse_loss(tn_tensor *x, tn_tensor *target, tn_reduction reduction);

/** The absolute difference of two floating-point tensors of one shape. */
TN_API tn_tensor *tn_l1_loss(tn_tensor *x, tn_tensor *target, tn_reduction reduction);
/** Half the squared difference up to `delta`, which is positive, and from there a straight line. */
TN_API tn_tensor *tn_huber_loss(tn_tensor *x, tn_tensor *target, double delta,
                                tn_reduction reduction);
/** The Huber loss with `beta` as its delta, over `beta`. With 0 it is the L1 loss. */
TN_API tn_tensor *tn_smooth_l1_loss(tn_tensor *x, tn_tensor *target, double beta,
                                    tn_reduction reduction);

typedef struct {
    tn_tensor *weight;      /**< multiplies the losses, and broadcasts to them; or NULL */
    tn_tensor *pos_weight;  /**< likewise, but only the part of each that the target weighs */
    tn_reduction reduction; /**< the mean is over the count */
} tn_bce_options;
#define TN_BCE(...) TN_OPTIONS(tn_bce_options, .reduction = TN_REDUCTION_MEAN, __VA_ARGS__)

/** The cross-entropy between the sigmoid of each of the `logits` and the probability in `target`,
 * which has their shape. It neither overflows nor loses small losses. */
TN_API tn_tensor *tn_binary_cross_entropy_with_logits(tn_tensor *logits, tn_tensor *target,
                                                      const tn_bce_options *options);
/** The cross-entropy between probabilities of one shape. No logarithm counts as below -100. An
 * input outside the range from 0 to 1 gives NaN. */
TN_API tn_tensor *tn_binary_cross_entropy(tn_tensor *probabilities, tn_tensor *target,
                                          const tn_bce_options *options);

/** target (log target - log_probs), for tensors of one shape. With `log_target`, the target holds
 * logarithms too. The mean over the batch is the Kullback-Leibler divergence. */
TN_API tn_tensor *tn_kl_div(tn_tensor *log_probs, tn_tensor *target, bool log_target,
                            tn_reduction reduction);

#endif
