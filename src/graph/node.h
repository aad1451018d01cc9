/* The graph that backward walks. Edges lead only to older nodes, and a node keeps snapshots in
 * place of its operands, so there are no cycles. */
#ifndef TN_GRAPH_NODE_H
#define TN_GRAPH_NODE_H

#include "graph/level.h"
#include "graph/op.h"

typedef struct tn_node tn_node;

typedef struct {
    tn_node *node; /* NULL where no gradient is needed */
    int output;
    tn_device space; /* of the input, where its gradient belongs */
} tn_edge;

struct tn_node {
    tn_object object;
    uint64_t id;  /* above that of every node it leads to */
    tn_call call; /* with no op in a leaf. Its inputs are `values` */
    tn_edge *edges;
    tn_tensor **values; /* the inputs and then the outputs; meta tensors where not saved */
    long *versions;     /* of their storages when they were saved */
    unsigned saved;     /* the op's `saves` mask */
    bool recompute;     /* its outputs are made again from its inputs */
    bool freed;
    void *hooks;                      /* a counted object of autograd's */
    struct tn_checkpoint *checkpoint; /* which makes again the values that it did not keep */
    size_t ordinal;                   /* in that checkpoint */
};

static inline bool tn_is_leaf_node(const tn_node *node) {
    return !node->call.op;
}

/* Whether values of the dtype have derivatives. */
static inline bool tn_is_differentiable(const tn_tensor *t) {
    return tn_isdtype(t->dtype, TN_KIND_INEXACT);
}

/* A node with no op, in a zeroed struct of `bytes` that starts with a tn_node. NULL after raising.
 */
tn_node *tn_leaf_node_new(size_t bytes);

/* A node that stands for a graph which backward has freed. NULL after raising. */
tn_node *tn_spent_node_new(const char *name);

/* Gives new `outputs` of `level` a history: the call on its current inputs. Inside a checkpoint it
 * needs a scope. */
tn_status tn_record(const tn_call *call, const tn_level *level, tn_tensor *const *outputs);

/* A new node with the call of `model`, which has not been freed, and its choice of what to save.
 * Its edges lead to no node, and its values are meta tensors. NULL after raising. */
tn_node *tn_node_like(const tn_node *model);

/* Makes one of those values `value`, whose reference it takes over. */
void tn_node_keep(tn_node *node, int place, tn_tensor *value);

/* The node's inputs and then outputs, for its `vjp`, lent until the innermost scope ends. NULL
 * after raising, as it does if one was changed or freed. */
tn_tensor *const *tn_node_values(tn_node *node);

/* Lets go of the saved data, after which tn_node_values is an error if there was any. */
void tn_node_free_values(tn_node *node);

/* Its inputs and outputs together. */
static inline int tn_node_value_count(const tn_node *node) {
    return node->call.inputs.count + node->call.output_count;
}

#endif
