/* The backward pass, and what its callers share. All of it needs a scope. */
#ifndef TN_AUTOGRAD_WALK_H
#define TN_AUTOGRAD_WALK_H

#include "autograd/leaf.h"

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

/* A pass that is running. */
typedef struct tn_walker tn_walker;

/* Sees each pass that adds to the leaves' gradients, and may take over some of that. If `begin`
 * sets `*state`, then `advance` follows every node, and `end` comes before any gradient changes. */
typedef struct {
    tn_status (*begin)(tn_walker *walker, void **state);
    tn_status (*advance)(tn_walker *walker, void *state);
    tn_status (*end)(void *state, tn_status status);
} tn_walk_observer;

/* Sets the one observer, and has every compiled backward pass recorded again. */
void tn_observe_walks(const tn_walk_observer *observer);

/* Whether the pass leads to a leaf, which may be NULL. */
bool tn_walk_reaches(const tn_walker *walker, const tn_leaf *leaf);

/* Whether no node that is yet to run leads to the leaf. */
bool tn_walk_is_done_with(const tn_walker *walker, const tn_leaf *leaf);

/* Such a leaf's gradient, after its hooks, as a result; NULL for zero. The pass then leaves the
 * leaf alone. */
tn_tensor *tn_walk_take(tn_walker *walker, const tn_leaf *leaf);

/* Raises unless `other` has the dtype, shape and device of `t`, as its `role` needs. */
tn_status tn_check_companion(const char *op, const char *role, tn_tensor *t, tn_tensor *other);

/* The upstream gradient of `output`: `given` if it fits, or 1 if that is NULL and the output is a
 * real scalar. */
tn_tensor *tn_seed_for(const char *op, tn_tensor *output, tn_tensor *given);

/* A gradient or tangent of `like` as a user gets it: zeros for NULL. A broadcast stays one, but
 * shares no memory, unless it has derivatives or a batch axis, and is then made dense. */
tn_tensor *tn_finish_derivative(tn_tensor *derivative, tn_tensor *like);

#endif
