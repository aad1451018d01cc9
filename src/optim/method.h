/* What makes one optimizer differ from another: its options, and two formulas. Each becomes a
 * kernel program. The first works out a few scalars for each parameter of a group, in f64, from the
 * options and its step count. The second updates a parameter and its state in one pass. */
#ifndef TN_OPTIM_METHOD_H
#define TN_OPTIM_METHOD_H

#include "kernel/emit.h"

#include <float.h>
#include <tenon/optim.h>

#define TN_MAX_OPTIONS 8
#define TN_MAX_STATES 3
#define TN_MAX_SCALARS (TN_MAX_PROGRAM_OUTPUTS - 1)

typedef enum { TN_NOT_NEGATIVE, TN_BELOW_ONE, TN_ANY_FINITE, TN_FLAG } tn_option_range;

typedef struct {
    const char *name;
    tn_option_range range;
} tn_option;

/* The registers of an update, all real and of the program's dtype. */
typedef struct {
    tn_register parameter; /* these two are to be replaced by their new values */
    tn_register state[TN_MAX_STATES];
    tn_register gradient;
    tn_register scalars[TN_MAX_SCALARS];
} tn_update;

/* `values` are a group's options as the host knows them. They may choose the shape of a formula,
 * but a number must come from a register, or a replayed step would not see it change. */
typedef struct {
    const char *name;
    int option_count;
    tn_option options[TN_MAX_OPTIONS]; /* the first is "lr" */
    const char *states[TN_MAX_STATES]; /* tensors of the parameter's shape, which start as zeros */
    int scalar_count;

    /* How many of `states` are in use. */
    int (*state_count)(const double *values);

    /* Emits the scalars, from the options and the steps made so far. Returns the new step count. */
    tn_register (*prepare)(tn_program *program, const tn_register *options, tn_register steps,
                           tn_register *scalars);

    void (*update)(tn_program *program, const double *values, tn_update *update);
} tn_method;

/* An optimizer with one group. */
tn_optimizer *tn_optimizer_new(const tn_method *method, const double *values,
                               tn_tensors parameters);

static inline double tn_least_normal(const tn_program *program) {
    return program->dtype == TN_F64 ? DBL_MIN : FLT_MIN;
}

/* `average` times `decay`. Where gradients stay 0, that would sink to a subnormal and stick there,
 * and some CPUs take a hundred times as long over those. Adding and subtracting a tiny number
 * rounds them away. It leaves 0, and any f32 above 1e-19, exactly as they are. */
static inline tn_register tn_emit_decay(tn_program *program, tn_register average,
                                        tn_register decay) {
    tn_register tiny = K(tn_least_normal(program) * (program->dtype == TN_F64 ? 0x1p66 : 0x1p36));
    return SUB(ADD(MUL(average, decay), tiny), tiny);
}

#endif
