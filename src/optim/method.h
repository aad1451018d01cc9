/* What makes one optimizer differ from another: its options, and two formulas. Each becomes a
 * kernel program. The first works out a few scalars for each parameter of a group, in f64, from the
 * options and its step count. The second, of kernel/update.def, updates a parameter in one pass. */
#ifndef TN_OPTIM_METHOD_H
#define TN_OPTIM_METHOD_H

#include "kernel/emit.h"

#include <tenon/optim.h>

#define TN_MAX_OPTIONS 8

typedef enum { TN_NOT_NEGATIVE, TN_BELOW_ONE, TN_ANY_FINITE, TN_FLAG } tn_option_range;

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
} tn_method;

/* An optimizer with one group. */
tn_optimizer *tn_optimizer_new(const tn_method *method, const double *values,
                               tn_tensors parameters);

#endif
