/* Levels: how transforms nest.
 *
 * Each running grad, jvp or vmap is a level on its thread's stack. A tensor that belongs to a level
 * wraps an `inner` tensor of the levels below, and shares its storage. Under grad its `node`, and
 * under jvp its `tangent`, are that level's; under vmap the inner tensor has one more axis, first.
 * A tensor with no level belongs to the default one, which has both histories and tangents. */
#ifndef TN_GRAPH_LEVEL_H
#define TN_GRAPH_LEVEL_H

#include "core/tensor.h"
#include "core/thread.h"

#include <tenon/func.h>

typedef enum { TN_LEVEL_GRAD, TN_LEVEL_JVP, TN_LEVEL_VMAP } tn_level_kind;

typedef struct tn_level {
    tn_object object;
    struct tn_level *outer;
    tn_level_kind kind;
    int depth; /* from 1; the default level has 0 */
    bool running;
    uint64_t first_id; /* tensors with lower ids were made outside it */
    int64_t size;      /* of a vmap's batch */
    tn_randomness randomness;
} tn_level;

/* Starts a level, which the innermost scope owns. NULL after raising. */
tn_level *tn_level_enter(tn_level_kind kind);

/* Ends the innermost level. From then on its tensors stand for their inner ones. */
void tn_level_exit(tn_level *level);

static inline int tn_depth(const tn_level *level) {
    return level ? level->depth : 0;
}

static inline bool tn_is_vmap(const tn_level *level) {
    return level && level->kind == TN_LEVEL_VMAP;
}

/* Whether ops now add to the histories of `level`. */
static inline bool tn_records(const tn_level *level) {
    const tn_modes *modes = &tn_this_thread.modes;
    return !modes->no_grad && tn_depth(level) >= modes->grad_floor;
}

/* A new tensor of `level` around `inner`, as a result. */
tn_tensor *tn_enclose(tn_level *level, tn_tensor *inner);

/* What the levels below `level` see of a current tensor; lent. */
static inline tn_tensor *tn_below(const tn_level *level, tn_tensor *t) {
    return level && t->level == level ? t->inner : t;
}

/* Whether a view's base has been given a new history since the view was derived from it. */
static inline bool tn_is_stale(const tn_tensor *t) {
    return t->base && t->epoch != t->base->epoch;
}

/* Whether an op on `t` alone has nothing to do but compute. */
static inline bool tn_is_plain(const tn_tensor *t) {
    return !tn_is_stale(t) && !t->node && !t->tangent && !t->level;
}

/* The tensor that `t` stands for now, lent by it: derived again if it is stale, and outside the
 * levels that have ended. Read `node`, `tangent` and `level` only from this. NULL after raising,
 * which it does for NULL and error tensors too. */
tn_tensor *tn_current(const char *op, tn_tensor *t);

/* tn_current of each, in an array of the innermost scope. `*level` becomes the deepest of theirs,
 * if that is deeper. */
tn_tensor **tn_current_all(const char *op, tn_tensors tensors, tn_level **level);

/* A new reference to a copy of a current tensor's value, level and history, which no later change
 * to that tensor's history affects. NULL after raising. */
tn_tensor *tn_snapshot(const tn_tensor *t, bool with_tangent);

/* For a random draw inside a scope. Raises if a running vmap forbids it. Otherwise `*lanes` is how
 * many different draws the running vmaps ask for, and `*lane` an i64 scalar that is batched over
 * them and counts from 0, or NULL if none of them asks. */
tn_status tn_vmap_randomness(const char *op, tn_tensor **lane, int64_t *lanes);

#endif
