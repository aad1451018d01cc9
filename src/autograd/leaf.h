/* Leaves, where gradients collect. */
#ifndef TN_AUTOGRAD_LEAF_H
#define TN_AUTOGRAD_LEAF_H

#include "graph/node.h"

#include <pthread.h>

typedef struct {
    tn_node node;
    pthread_mutex_t lock; /* threads may run backward into one leaf */
    tn_tensor *grad;
    tn_tensor *layout; /* a dense meta tensor that the gradient is laid out as */
    /* A replay cannot choose between a gradient and none, so where that depends on other ranks it
     * gives zeros for none, and clears this 0-d bool on the host. NULL until that is needed. */
    tn_tensor *in_use;
    tn_device device;
    atomic_bool collects; /* its tensor is alive, and asks for a gradient */
} tn_leaf;

/* The tensor's own hold on its leaf. Graphs hold the node alone, which so refers to it weakly. */
struct tn_anchor {
    tn_object object;
    tn_leaf *leaf;
};

/* The leaf of a current tensor, made if it has none; lent. NULL after raising. */
tn_leaf *tn_leaf_of(tn_tensor *t);

/* The gradient, lent; NULL if there is none. */
tn_tensor *tn_leaf_grad(tn_leaf *leaf);

void tn_leaf_set_grad(tn_leaf *leaf, tn_tensor *grad);

/* That field, lent, of which a trace takes note. */
tn_tensor *tn_leaf_in_use(tn_leaf *leaf);

/* Whether the gradient is more than zeros that stand for none: a 0-d bool on the leaf's device.
 * NULL if it has no gradient, or one that is beyond doubt. Needs a scope. */
tn_tensor *tn_leaf_grad_counts(tn_leaf *leaf);

/* Adds to a leaf's gradient, taking over `grad` if it is exclusive. NULL is zero. Needs a scope. */
tn_status tn_leaf_accumulate(tn_leaf *leaf, tn_tensor *grad);

/* Whether nothing else can see `t`'s memory, so that the holder of one reference may write it. */
bool tn_is_exclusive(const tn_tensor *t);

#endif
