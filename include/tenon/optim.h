/* Optimizers, with PyTorch's defaults and arithmetic. Their options, step counts and state live in
 * tensors that are updated in place, so a recorded step stays right when it is replayed. */
#ifndef TENON_OPTIM_H
#define TENON_OPTIM_H

#include <tenon/func.h>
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
    double weight_decay; /**< in Adam, as in SGD; AdamW scales the parameter by 1 - lr * this */
    bool amsgrad;        /**< divide by the largest mean square so far */
    bool maximize;       /**< climb the gradient */
} tn_adam_options, tn_adamw_options;
#define TN_ADAM(...) \
    TN_OPTIONS(tn_adam_options, .lr = 1e-3, .beta1 = 0.9, .beta2 = 0.999, .eps = 1e-8, __VA_ARGS__)
#define TN_ADAMW(...) TN_ADAM(.weight_decay = 1e-2, __VA_ARGS__)

typedef struct {
    double lr;           /**< the learning rate */
    double alpha;        /**< the decay of the running mean of the gradient's square */
    double eps;          /**< added to the denominator */
    double weight_decay; /**< as in SGD */
    double momentum;     /**< likewise */
    bool centered;       /**< divide by the gradient's deviation, and not its root mean square */
    bool maximize;       /**< climb the gradient */
} tn_rmsprop_options;
#define TN_RMSPROP(...) \
    TN_OPTIONS(tn_rmsprop_options, .lr = 1e-2, .alpha = 0.99, .eps = 1e-8, __VA_ARGS__)

typedef struct {
    double lr;                        /**< the learning rate */
    double lr_decay;                  /**< after n steps that is divided by 1 + n * lr_decay */
    double weight_decay;              /**< as in SGD */
    double initial_accumulator_value; /**< what the sum of squared gradients starts from */
    double eps;                       /**< added to the denominator */
    bool maximize;                    /**< climb the gradient */
} tn_adagrad_options;
#define TN_ADAGRAD(...) TN_OPTIONS(tn_adagrad_options, .lr = 1e-2, .eps = 1e-10, __VA_ARGS__)

typedef struct {
    double lr;           /**< the learning rate */
    double weight_decay; /**< as in AdamW */
    double momentum;     /**< the decay of the gradient's running mean */
    bool nesterov;       /**< look one step ahead */
    double ns_a, ns_b,
        ns_c;     /**< a Newton-Schulz step maps a singular value s to as + bs^3 + cs^5 */
    double eps;   /**< the least norm that the matrix is first divided by */
    int ns_steps; /**< how many such steps are made */
    /** Scale the move by 0.2 sqrt(max(rows, columns)), which suits AdamW's learning rates, and not
     * by sqrt(max(1, rows / columns)). */
    bool match_rms_adamw;
} tn_muon_options;
#define TN_MUON(...)                                                                          \
    TN_OPTIONS(tn_muon_options, .lr = 1e-3, .weight_decay = 0.1, .momentum = 0.95,            \
               .nesterov = true, .ns_a = 3.4445, .ns_b = -4.775, .ns_c = 2.0315, .eps = 1e-7, \
               .ns_steps = 5, __VA_ARGS__)

typedef struct {
    double lr;               /**< the length of a move, or the first that a line search tries */
    int max_iter;            /**< the most moves in a step */
    int max_eval;            /**< about the most evaluations in a step; 0 for 1.25 max_iter */
    double tolerance_grad;   /**< a step ends when no entry of the gradient is larger */
    double tolerance_change; /**< or when the loss or the parameters change by less */
    int history_size;        /**< how many earlier moves shape the next */
    bool strong_wolfe;       /**< search each line for a point that meets those conditions */
} tn_lbfgs_options;
#define TN_LBFGS(...)                                                             \
    TN_OPTIONS(tn_lbfgs_options, .lr = 1, .max_iter = 20, .tolerance_grad = 1e-7, \
               .tolerance_change = 1e-9, .history_size = 100, __VA_ARGS__)

/** Stochastic gradient descent on floating-point or complex leaves, which become group 0. */
TN_API tn_optimizer *tn_sgd(tn_tensors parameters, const tn_sgd_options *options);
/** Adam with decoupled weight decay on floating-point or complex leaves, which become group 0. */
TN_API tn_optimizer *tn_adamw(tn_tensors parameters, const tn_adamw_options *options);
/** Adam, likewise. */
TN_API tn_optimizer *tn_adam(tn_tensors parameters, const tn_adam_options *options);
/** RMSprop, likewise. */
TN_API tn_optimizer *tn_rmsprop(tn_tensors parameters, const tn_rmsprop_options *options);
/** Adagrad, likewise. */
TN_API tn_optimizer *tn_adagrad(tn_tensors parameters, const tn_adagrad_options *options);
/** Muon, for real matrices alone: it moves each by its momentum, made nearly orthogonal in bf16. */
TN_API tn_optimizer *tn_muon(tn_tensors parameters, const tn_muon_options *options);
/** L-BFGS, which has one group and needs tn_optimizer_step_with. It reads values on the host to
 * choose its moves, so its step cannot be compiled, though its closure can. */
TN_API tn_optimizer *tn_lbfgs(tn_tensors parameters, const tn_lbfgs_options *options);

/** Updates each parameter that has a gradient. The others keep their state and their step count.
 * While an error is pending it changes nothing, and returns that error's code. */
TN_API tn_status tn_optimizer_step(tn_optimizer *optimizer);
/** A step of any optimizer, given a function of no inputs that drops the gradients, works the loss
 * out, runs backward and gives the loss. The result is the loss before the step. */
TN_API tn_tensor *tn_optimizer_step_with(tn_optimizer *optimizer, tn_function *closure);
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

/* Clipping. Parameters without a gradient are skipped, and a complex value counts as a real pair.
 */

/** The joint norm of all the gradients, on the first one's device. `norm_type` is a positive power,
 * or INFINITY. */
TN_API tn_tensor *tn_grad_norm(tn_tensors parameters, double norm_type);
/** Scales all the gradients in place by one factor, so that their joint norm is at most `max_norm`,
 * and gives what that norm was. */
TN_API tn_tensor *tn_clip_grad_norm(tn_tensors parameters, double max_norm, double norm_type);
/** Limits each entry of each gradient, in place, to within `clip_value` of 0. */
TN_API tn_status tn_clip_grad_value(tn_tensors parameters, double clip_value);

/* Schedules. Each sets the learning rates of an optimizer, to which it holds a reference, when it
 * is made and at each of its steps. A group's base rate is the one that it had when its first
 * schedule was made. A step scales the rate that it finds, so several schedules on one optimizer
 * multiply. */

/** A counted handle: a formula for the learning rate, and the number of steps made. */
typedef struct tn_scheduler tn_scheduler;

/** Multiplies the rate by `gamma` every `step_size` steps. */
TN_API tn_scheduler *tn_step_lr(tn_optimizer *optimizer, int64_t step_size, double gamma);
/** Multiplies the rate by `gamma` at each of the steps in `milestones`. */
TN_API tn_scheduler *tn_multi_step_lr(tn_optimizer *optimizer, tn_ints milestones, double gamma);
/** The base rate times a factor that goes evenly from one value to another over `total_iters`
 * steps, and stays there: a warm-up, or a linear decay. */
TN_API tn_scheduler *tn_linear_lr(tn_optimizer *optimizer, double start_factor, double end_factor,
                                  int64_t total_iters);
/** The base rate times `factor` for `total_iters` steps, and then the base rate. */
TN_API tn_scheduler *tn_constant_lr(tn_optimizer *optimizer, double factor, int64_t total_iters);
/** Half a cosine from the base rate down to `eta_min` over `t_max` steps, and then up again. */
TN_API tn_scheduler *tn_cosine_annealing_lr(tn_optimizer *optimizer, int64_t t_max, double eta_min);
/** That half cosine over `t_0` steps, and then afresh, each time `t_mult` times as long. */
TN_API tn_scheduler *tn_cosine_restarts_lr(tn_optimizer *optimizer, int64_t t_0, int64_t t_mult,
                                           double eta_min);
/** Sets each group's rate to its base rate times `factor` of the step. `release`, if given, is
 * called on `context` once: when the schedule is gone or this call fails. */
TN_API tn_scheduler *tn_lambda_lr(tn_optimizer *optimizer,
                                  double (*factor)(int64_t step, int group, void *context),
                                  void *context, void (*release)(void *context));
/** Follows `first` until the step `milestone`, and then `second` from its own start. Both are on
 * one optimizer, and are then not stepped themselves. */
TN_API tn_scheduler *tn_sequential_lr(tn_scheduler *first, int64_t milestone, tn_scheduler *second);

/** Moves on by one step. Call it after the optimizer's, and outside a compiled function, whose next
 * call then sees the new rates. While an error is pending it changes nothing. */
TN_API tn_status tn_scheduler_step(tn_scheduler *scheduler);
/** The number of steps made. */
TN_API int64_t tn_scheduler_steps(const tn_scheduler *scheduler);
/** "last_epoch", which is that number, and each group's rates in "base_lrs" and "last_lrs". */
TN_API tn_dict *tn_scheduler_state_dict(const tn_scheduler *scheduler);
/** Puts a schedule and its optimizer's rates back in such a state. */
TN_API tn_status tn_scheduler_load_state_dict(tn_scheduler *scheduler, const tn_dict *state);

#endif
