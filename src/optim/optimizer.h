/* What an optimizer holds. */
#ifndef TN_OPTIM_OPTIMIZER_H
#define TN_OPTIM_OPTIMIZER_H

#include "core/tensor.h"
#include "optim/method.h"

/* The places in a parameter's `kept`, after those of the method's states. */
enum {
    TN_KEPT_MASTER = TN_MAX_STATES, /* a 16-bit parameter in f32, so that small moves add up */
    TN_KEPT_STEP,                   /* a view of the group's `steps` */
    TN_KEPT_COUNT
};

/* Each is NULL until it is first needed. */
typedef struct {
    tn_tensor *kept[TN_KEPT_COUNT];
    tn_tensor *scalars[TN_MAX_SCALARS]; /* views of the group's */
} tn_parameter_state;

typedef struct {
    int count;
    tn_tensor **parameters;
    tn_parameter_state *states;
    double values[TN_MAX_OPTIONS];
    tn_tensor *options[TN_MAX_OPTIONS]; /* the same values, as 0-d f64 tensors */
    /* Vectors, with an entry for each parameter. */
    tn_tensor *steps;
    tn_tensor *scalars[TN_MAX_SCALARS];
} tn_group;

struct tn_optimizer {
    tn_object object;
    const tn_method *method;
    double defaults[TN_MAX_OPTIONS];
    tn_group *groups;
    size_t capacity;
    int group_count;
    uint64_t changes; /* to which programs a step runs: groups, and options that are 0 or not */
};

/* Tells a trace that it depends on those. */
void tn_watch_optimizer(const tn_optimizer *optimizer);

/* Raises unless `value` is in the option's range. */
tn_status tn_check_option(const char *op, const tn_option *option, double value);

/* Whether a step with those options uses the tensor at `place` of the parameter's `kept`. */
bool tn_step_keeps(const tn_method *method, const double *values, const tn_tensor *parameter,
                   int place);

/* What a parameter's tensor at `place` starts as: the caller's reference, or NULL after raising. */
tn_tensor *tn_kept_new(const tn_group *group, int index, int place);

/* Makes a new group's `steps` and `scalars`. */
tn_status tn_make_group_vectors(const tn_method *method, tn_group *group);

#endif
