/* What makes one optimizer differ from another: its options, and two formulas. Each becomes a
 * kernel program. The first works out a few scalars for each parameter of a group, in f64, from the
 * options and its step count. The second, of kernel/update.def, updates a parameter in one pass. */
#ifndef TN_OPTIM_METHOD_H
#define TN_OPTIM_METHOD_H

#include "kernel/emit.h"

#include <tenon/optim.h>

#define TN_MAX_OPTIONS 10

/* Any change to a TN_WHOLE option, and any other's to or from 0, may change what a step launches.
 */
typedef enum { TN_NOT_NEGATIVE, TN_BELOW_ONE, TN_ANY_FINITE, TN_FLAG, TN_WHOLE } tn_option_range;

typedef struct {
    const char *name;
    tn_option_range range;
} tn_option;

typedef struct {
    const char *name;
    int option_count;
    tn_option options[TN_MAX_OPTIONS]; /* the first is "lr" */
    const char *states[TN_MAX_STATES]; /* tensors of the parameter's shape, which start as zeros */
    int scalar_count;

    /* The update for a group's options as the host knows them. They choose only that: a number must
     * come from a tensor, or a replayed step would not see it change. */
    tn_update (*update)(const double *values);

    /* Emits the scalars, from the options and the steps made so far. Returns the new step count. */
    tn_register (*prepare)(tn_program *program, const tn_register *options, tn_register steps,
                           tn_register *scalars);

    /* Optional: what the update takes in place of a matrix's gradient. This alone uses the first
     * state. It has the group's options as values and as tensors, and a scope. */
    tn_tensor *(*precondition)(const double *values, tn_tensor *const *options, tn_tensor *grad,
                               tn_tensor *state);

    /* In place of all those: a whole step, on one group, which calls `closure` as often as it needs
     * and gives its first result. It has a scope. */
    tn_tensor *(*minimize)(tn_optimizer *optimizer, tn_function *closure);
    /* Raises unless `history` is what such steps could have left. */
    tn_status (*check_history)(const tn_optimizer *optimizer, const tn_dict *history);
} tn_method;

/* -1 if the flag `maximize` is set, and else 1. */
static inline tn_register tn_emit_sign(tn_program *program, tn_register maximize) {
    return SUB(K(1), MUL(K(2), maximize));
}

/* An optimizer with one group. */
tn_optimizer *tn_optimizer_new(const tn_method *method, const double *values,
                               tn_tensors parameters);

#endif
