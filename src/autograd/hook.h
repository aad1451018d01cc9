/* Gradient hooks, which a node keeps in a list. */
#ifndef TN_AUTOGRAD_HOOK_H
#define TN_AUTOGRAD_HOOK_H

#include "graph/node.h"

#include <tenon/autograd.h>

/* Passes the gradient of one of a node's outputs through its hooks. Needs a scope. */
tn_tensor *tn_run_hooks(const tn_node *node, int output, tn_tensor *grad);

/* Has a hook run after those that are added later, too. */
void tn_keep_hook_last(tn_hook *hook);

/* Tells a trace that it depends on which hooks the leaves have. */
void tn_watch_leaf_hooks(void);

/* For a garbage collector: if only `t` keeps its hooks alive, calls `visit` on each one's function
 * and context, until that returns other than 0. */
int tn_visit_own_hooks(const tn_tensor *t,
                       int (*visit)(tn_hook_fn *hook, void *context, void *state), void *state);

#endif
