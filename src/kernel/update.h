/* The optimizers' updates: programs that a back end may know whole, since a loop that keeps all
 * their values in vector registers is several times as fast as one instruction at a time.
 *
 * A program whose `update` is set computes that formula of update.def. If its operands are all f32,
 * its inputs are the parameter, the gradient, the states and then the 0-d scalars, and its outputs
 * are the parameter and the states. It can always be run like any other program. */
#ifndef TN_KERNEL_UPDATE_H
#define TN_KERNEL_UPDATE_H

/* Each with its number of states. */
/* clang-format off */
#define TN_UPDATES(X)                                                                       \
    X(SGD, 0) X(MOMENTUM, 1) X(NESTEROV, 1) X(ADAMW, 2) X(AMSGRAD, 3) X(ADAM, 2)            \
    X(ADAM_AMSGRAD, 3) X(ADAGRAD, 1) X(RMSPROP, 1) X(RMSPROP_MOMENTUM, 2) X(RMSPROP_CENTERED, 3)
/* clang-format on */

#define TN_UPDATE_ID(ID, states) TN_UPDATE_##ID,
typedef enum { TN_UPDATE_NONE, TN_UPDATES(TN_UPDATE_ID) TN_UPDATE_COUNT } tn_update;
#undef TN_UPDATE_ID

enum { TN_MAX_STATES = 3, TN_MAX_SCALARS = 7 };

static inline int tn_update_states(tn_update update) {
#define TN_UPDATE_STATES(ID, states) [TN_UPDATE_##ID] = states,
    static const int counts[TN_UPDATE_COUNT] = {TN_UPDATES(TN_UPDATE_STATES)};
#undef TN_UPDATE_STATES
    return counts[update];
}

/* The scalars of the first three updates, of the next four, and of the last four. */
enum { TN_SGD_RATE, TN_SGD_KEEP, TN_SGD_GAIN, TN_SGD_DECAY, TN_SGD_SIGN, TN_SGD_SCALARS };
enum {
    TN_ADAM_SHRINK, /* or, where weight decay joins the gradient, the factor of that */
    TN_ADAM_KEEP1,
    TN_ADAM_GAIN1,
    TN_ADAM_KEEP2,
    TN_ADAM_GAIN2,
    TN_ADAM_RATE,
    TN_ADAM_EPSILON,
    TN_ADAM_SCALARS
};
enum {
    TN_RMS_RATE,
    TN_RMS_DECAY,
    TN_RMS_EPSILON,
    TN_RMS_KEEP, /* or, in Adagrad, what the sum of squares starts from */
    TN_ADAGRAD_SCALARS,
    TN_RMS_GAIN = TN_ADAGRAD_SCALARS,
    TN_RMS_MOMENTUM,
    TN_RMS_SIGN,
    TN_RMS_SCALARS
};

#endif
