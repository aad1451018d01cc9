/* A plan: a schedule, when it may stand for a call, and how its buffers become that call's results.
 * Everything here needs a scope. */
#ifndef TN_COMPILE_PLAN_H
#define TN_COMPILE_PLAN_H

#include "autograd/leaf.h"
#include "compile/history.h"
#include "compile/passes.h"
#include "graph/function.h"

/* A tensor that a call gives back, as a result or as a leaf's gradient. */
typedef struct {
    enum { TN_GIVES_NOTHING, TN_GIVES_INPUT, TN_GIVES_TENSOR, TN_GIVES_VIEW } kind;
    int input;         /* which */
    tn_tensor *tensor; /* a reference to one from outside the function, or to a meta tensor */
    tn_operand view;
    bool spent; /* it had a history, which the function's own backward used up */
    int twin;   /* from 1: an earlier result that is this very tensor */
    /* Among results that have one base: the place of the first plus 1, which describes that. */
    int family;
    bool is_base;
    tn_operand base;
} tn_given;

/* What a call does to the gradient of a leaf. */
typedef struct {
    tn_leaf *leaf; /* lent by the trace; NULL if it is an argument's */
    int argument;
    bool reads;    /* the gradient before the call is an input, after the arguments */
    bool replaces; /* by `after` */
    tn_given after;
} tn_effect;

typedef struct {
    int64_t *values;
    size_t count, capacity;
} tn_signature;

typedef struct {
    tn_object object;
    tn_schedule schedule;
    int launches_recorded;
    tn_signature signature; /* of the modes and the inputs */
    tn_table captured;      /* the buffer of each captured storage */
    int argument_count, result_count, output_count, effect_count;
    tn_given *results; /* and after them the values that their history saves */
    int saved_count;
    tn_history history;
    tn_effect *effects;
    /* If the recording cannot be repeated, there is no schedule, but a reason. */
    const char *why_eager;
    int attempts; /* recordings so far that ended so */
} tn_compiled_plan;

/* An empty plan of the scope's. NULL after raising. */
tn_compiled_plan *tn_plan_new(void);

/* Records `f` on current arguments into a new plan, runs that once, and returns its results. */
tn_list *tn_record_call(tn_compiled_plan *plan, tn_function *f, tn_tensors arguments);

/* The arguments, and then the gradients that the plan reads, some of which may be NULL. */
tn_list *tn_plan_inputs(const tn_compiled_plan *plan, tn_tensors arguments);

/* Appends all that a plan assumes of the modes and of its inputs. */
tn_status tn_append_signature(tn_signature *signature, const tn_compiled_plan *plan,
                              tn_tensors inputs);

/* Whether none of the host's state that the recording saw has changed. */
bool tn_watches_hold(const tn_trace *trace);

/* Finds whether the plan writes memory that it also reaches as another storage. */
tn_status tn_find_hidden_alias(const tn_compiled_plan *plan, tn_tensors inputs, bool *found);

/* Marks what the plan writes as changed. The call that is recorded has done so itself. */
void tn_move_versions(const tn_compiled_plan *plan, tn_tensors inputs);

/* Runs a plan on the list from tn_plan_inputs. */
tn_list *tn_replay(const tn_compiled_plan *plan, tn_tensors inputs);

#endif
