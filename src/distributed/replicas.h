/* Parameters that every rank has a copy of. */
#ifndef TN_DISTRIBUTED_REPLICAS_H
#define TN_DISTRIBUTED_REPLICAS_H

#include "autograd/walk.h"

#include <tenon/distributed.h>

struct tn_replicas {
    tn_object object;
    tn_replicas *older; /* among all that live */
    tn_replicas_options options;
    bool syncs;
    tn_tensor *weight; /* a 0-d f64 on the host, so that compiled steps can set it */
    int count;
    tn_tensor *parameters[];
};

/* The leaf of a parameter that collects a gradient, lent; else NULL. */
static inline tn_leaf *tn_collecting_leaf(const tn_tensor *parameter) {
    return parameter->anchor && parameter->anchor->leaf->collects ? parameter->anchor->leaf : NULL;
}

/* The replicas that a pass reaches, the newest first, held by the scope and in an array of it that
 * ends with NULL. NULL after raising. */
tn_replicas **tn_reached_replicas(const tn_walker *walker);

/* Averages their gradients. */
extern const tn_walk_observer tn_averaging;

#endif
