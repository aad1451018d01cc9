/* The backward pass, and what its callers share. All of it needs a scope. */
#ifndef TN_AUTOGRAD_WALK_H
#define TN_AUTOGRAD_WALK_H

#include "graph/node.h"

typedef struct {
    int root_count;
    const tn_edge *roots; /* where it starts; one with no node, or no seed, adds nothing */
    tn_tensor *const *seeds;
    int target_count;
    const tn_edge *targets; /* whose gradients it finds; NULL to add to every leaf's instead */
    bool keep_graph;
} tn_pass;

/* Runs a pass in the current gradient mode. `grads` and, if given, `reached` receive for each
 * target its gradient as a result (NULL for zero), and whether any root depends on it. */
tn_status tn_walk(const tn_pass *pass, tn_tensor **grads, bool *reached);

/* Raises unless `other` has the dtype, shape and device of `t`, as its `role` needs. */
tn_status tn_check_companion(const char *op, const char *role, tn_tensor *t, tn_tensor *other);

/* The upstream gradient of `output`: `given` if it fits, or 1 if that is NULL and the output is a
 * real scalar. */
tn_tensor *tn_seed_for(const char *op, tn_tensor *output, tn_tensor *given);

/* A gradient or tangent of `like` as a user gets it: zeros for NULL, and never a broadcast, so that
 * it can be written. */
tn_tensor *tn_finish_derivative(tn_tensor *derivative, tn_tensor *like);

#endif
