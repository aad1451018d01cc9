/* Optimizers, with PyTorch's defaults and arithmetic. Their options, step counts and state live in
 * tensors that are updated in place, so a recorded step stays right when it is replayed. */
#ifndef TENON_OPTIM_H
#define TENON_OPTIM_H

#include <tenon/io.h>

/** A counted handle: groups of parameters, the options of each group, and the state of each
 * parameter. It holds a reference to each parameter. */
typedef struct tn_optimizer tn_optimizer;

typedef struct {
    double lr;           /**< the learning rate */
    double momentum;     /**< the share of its velocity that a parameter keeps */
    double dampening;    /**< the share of the gradient that does not join the velocity */
    double weight_decay; /**< this times the parameter is added to the gradient */
    bool nesterov;       /**< look one step ahead; needs momentum, and no dampening */
    bool maximize;       /**< climb the gradient */
} tn_sgd_options;
#define TN_SGD(...) TN_OPTIONS(tn_sgd_options, .lr = 1e-3, __VA_ARGS__)

typedef struct {
    double lr;           /**< the learning rate */
    double beta1;        /**< the decay of the gradient's running mean */
    double beta2;        /**< the decay of the running mean of its square */
    double eps;          /**< added to the denominator */
    double weight_decay; /**< each step scales the parameter by 1 - lr * weight_decay */
    bool amsgrad;        /**< divide by the largest mean square so far */
    bool maximize;       /**< climb the gradient */
} tn_adamw_options;
#define TN_ADAMW(...)                                                                   \
    TN_OPTIONS(tn_adamw_options, .lr = 1e-3, .beta1 = 0.9, .beta2 = 0.999, .eps = 1e-8, \
               .weight_decay = 1e-2, __VA_ARGS__)

/** Stochastic gradient descent on floating-point or complex leaves, which become group 0. */
TN_API tn_optimizer *tn_sgd(tn_tensors parameters, const tn_sgd_options *options);
/** Adam with decoupled weight decay on floating-point or complex leaves, which become group 0. */
TN_API tn_optimizer *tn_adamw(tn_tensors parameters, const tn_adamw_options *options);

/** Updates each parameter that has a gradient. The others keep their state and their step count.
 * While an error is pending it changes nothing, and returns that error's code. */
TN_API tn_status tn_optimizer_step(tn_optimizer *optimizer);
/** Drops the gradient of every parameter. It always runs. */
TN_API void tn_optimizer_zero_grad(tn_optimizer *optimizer);

/** Adds a last group, with the options that the optimizer was made with. No parameter may be in two
 * groups; one that is listed twice in a group counts once. */
TN_API tn_status tn_optimizer_add_group(tn_optimizer *optimizer, tn_tensors parameters);
/** The number of groups. */
TN_API int tn_optimizer_group_count(const tn_optimizer *optimizer);
/** The parameters of a group, lent for as long as the optimizer lives. */
TN_API tn_tensors tn_optimizer_parameters(const tn_optimizer *optimizer, int group);

/** Sets the learning rate of every group. */
TN_API tn_status tn_optimizer_set_lr(tn_optimizer *optimizer, double lr);
/** Sets one option of one group, by its name in the options struct. A bool is 0 or 1. */
TN_API tn_status tn_optimizer_set_option(tn_optimizer *optimizer, int group, const char *name,
                                         double value);
/** The value of one option of one group; NaN, and an error, if there is none. */
TN_API double tn_optimizer_option(const tn_optimizer *optimizer, int group, const char *name);

/** All that a run needs to resume: "param_groups.0.lr" and the other options, and "state.0.step",
 * "state.0.exp_avg" and so on, for each parameter that has had a step. Parameters are numbered
 * across the groups. The state is shared with the optimizer, and not copied. */
TN_API tn_dict *tn_optimizer_state_dict(const tn_optimizer *optimizer);
/** Copies in the state of an optimizer of the same kind, groups and shapes. After an error nothing
 * has changed. */
TN_API tn_status tn_optimizer_load_state_dict(tn_optimizer *optimizer, const tn_dict *state);

#endif
