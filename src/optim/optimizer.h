/* What an optimizer holds. */
#ifndef TN_OPTIM_OPTIMIZER_H
#define TN_OPTIM_OPTIMIZER_H

#include "core/arena.h"
#include "core/tensor.h"
#include "optim/method.h"

#include <tenon/autograd.h>

/* The places in a parameter's `kept`, after those of the method's states. */
enum {
    TN_KEPT_MASTER = TN_MAX_STATES, /* a 16-bit parameter in f32, so that small moves add up */
    TN_KEPT_STEP,                   /* a view of its bank's `steps` */
    TN_KEPT_COUNT
};

/* On the parameter's device. Each tensor is NULL until it is first needed. */
typedef struct {
    bool placed; /* it has a bank */
    int bank;
    int keeper; /* 1 + the rank that alone has all but its step count; 0 if every rank has */
    tn_tensor *kept[TN_KEPT_COUNT];
    tn_tensor *scalars[TN_MAX_SCALARS]; /* views of its bank's */
} tn_parameter_state;

/* For the parameters of a group that share a device and a working dtype: vectors on that device,
 * with an entry for each parameter of the group. */
typedef struct {
    tn_device device;
    tn_dtype dtype;
    tn_tensor *steps;
    tn_tensor *scalars[TN_MAX_SCALARS];
    tn_tensor *moving; /* which of them had a gradient at the last step */
    bool *marks;       /* the same, on the host */
} tn_bank;

typedef struct {
    int count, bank_count;
    tn_tensor **parameters;
    tn_parameter_state *states;
    double values[TN_MAX_OPTIONS];
    tn_tensor *options[TN_MAX_OPTIONS]; /* the same values, as 0-d f64 tensors on the host */
    double initial_lr;                  /* what schedules start from; NAN until there is one */
    tn_bank *banks;
    size_t bank_capacity;
} tn_group;

struct tn_optimizer {
    tn_object object;
    const tn_method *method;
    double defaults[TN_MAX_OPTIONS];
    tn_group *groups;
    size_t capacity;
    int group_count;
    tn_table group_of; /* by a parameter's address */
    tn_dict *history;  /* of a method that minimizes by itself; never changed, but replaced */
    int64_t *loads;    /* if it is sharded: the elements that each rank keeps the state of */
    uint64_t changes;  /* to which programs a step runs: groups, and options that are 0 or not */
};

/* Tells a trace that it depends on those. */
void tn_watch_optimizer(const tn_optimizer *optimizer);

/* Raises unless `value` is in the option's range. */
tn_status tn_check_option(const char *op, const tn_option *option, double value);

/* Whether a step with those options uses the tensor at `place` of the parameter's `kept`. */
bool tn_step_keeps(const tn_method *method, const double *values, const tn_tensor *parameter,
                   int place);

/* The real dtype that a parameter's update is worked out in. */
static inline tn_dtype tn_working_dtype(const tn_tensor *parameter) {
    return tn_real_dtype(tn_compute_dtype(parameter->dtype));
}

/* Whether a step would update the parameter. */
static inline bool tn_is_moving(tn_tensor *parameter) {
    return tn_grad(parameter) && !tn_is_meta(parameter);
}

/* Gives a parameter a bank, and brings its state to the device and the dtype that it has now. */
tn_status tn_follow_parameter(const tn_method *method, tn_group *group, int index);

/* What the tensor at `place` starts as, for a parameter that has a bank: the caller's reference, or
 * NULL after raising. */
tn_tensor *tn_kept_new(const tn_group *group, int index, int place);

/* Brings a bank's `moving` up to date, and says whether any entry is set. Needs a scope. */
tn_status tn_mark_moving(tn_group *group, int number, bool *any);

/* Sharding */

bool tn_is_elsewhere(const tn_parameter_state *state);
/* Gives a new group's parameters to the ranks, if the optimizer is sharded. */
void tn_assign_keepers(tn_optimizer *optimizer, tn_group *group);
void tn_drop_foreign_state(tn_optimizer *optimizer);
/* Sends each parameter that has moved from its keeper to the others. Needs tn_no_grad. */
tn_status tn_spread_updates(const tn_group *group);
/* The tensor at `place`, on every rank, until the scope ends; NULL if its keeper has none. */
tn_tensor *tn_fetch_kept(const tn_group *group, int index, int place);

void tn_free_bank(tn_bank *bank);
void tn_free_parameter_state(tn_parameter_state *state);

#endif
