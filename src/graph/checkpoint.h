/* Checkpointing. In a function's first run its nodes keep nothing. When backward reaches one, the
 * function runs again, and the node that then stands in the same place, its twin, has the values.
 */
#ifndef TN_GRAPH_CHECKPOINT_H
#define TN_GRAPH_CHECKPOINT_H

#include "graph/node.h"

/* Tells the running checkpoint of a new node of `level` that has something to save. */
tn_status tn_checkpoint_join(tn_node *node, const tn_level *level);

/* Tells the running checkpoints of a launch, so that they notice if what it read is changed. */
tn_status tn_checkpoint_note(const tn_launch *launch);

/* The twin of a node that kept nothing, owned by the innermost scope. NULL after raising. */
tn_node *tn_checkpoint_twin(const tn_node *node);

/* Whether a checkpointed function is running again. */
bool tn_is_replaying(void);

/* `f` for one thread, as a function whose later calls make the random draws of its first, from any
 * generator. NULL after raising. */
tn_function *tn_with_same_draws(tn_function *f);

/* The state for a random draw, inside a scope: what `reserve` gives, which nothing may write
 * afterwards, or in a function that is running again, what it gave the first time. */
tn_tensor *tn_repeatable_draw(tn_tensor *(*reserve)(void *context), void *context);

#endif
