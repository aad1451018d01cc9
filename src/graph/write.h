/* Writes. The data changes in place. To derivatives, the base of the written view gets the new
 * value update(old, window, source), and its views are derived from that when next used. */
#ifndef TN_GRAPH_WRITE_H
#define TN_GRAPH_WRITE_H

#include "core/counter.h"
#include "graph/level.h"

static inline tn_tensor *tn_base_of(tn_tensor *t) {
    return t->base ? t->base : t;
}

/* Makes a new tensor a view of what `source` is one of. */
static inline void tn_link_to_base(tn_tensor *view, tn_tensor *source) {
    view->base = tn_base_of(source);
    tn_counter_add(&view->base->object.references, 1);
    atomic_init(&view->epoch, view->base->epoch);
}

/* Whether a view of `t`, which is not NULL, is only a layout: no derivative or trace is to know. */
static inline bool tn_is_bare(const tn_tensor *t) {
    return !t->error && tn_is_plain(t) && !tn_this_thread.trace;
}

/* In place of tn_apply, makes a new layout over a bare tensor's storage the result. NULL, after an
 * error was raised, gives that error. */
static inline tn_tensor *tn_bare_view(tn_tensor *owned, tn_tensor *source) {
    if (owned)
        tn_link_to_base(owned, source);
    return owned && !tn_this_thread.depth ? owned : tn_result(owned);
}

/* Makes `t` a base whose derivatives have changed, so that its views follow. */
static inline void tn_stand_alone(tn_tensor *t) {
    tn_assign(&t->base, NULL);
    if (!tn_overlaps_itself(t))
        t->epoch++;
}

/* Raises unless the data of `t` may be written. */
tn_status tn_check_writable(const char *op, const tn_tensor *t);

/* Whether a write into a current tensor concerns any derivative or transform. */
bool tn_write_is_tracked(tn_tensor *t);

/* Whether plain loads may stand in for an op that reads `t`, which may be NULL or an error: its
 * data is in main memory as it is meant, and no derivative, trace, checkpoint or profile would miss
 * the op. */
bool tn_may_load_directly(tn_tensor *t);

/* The same for stores, which tn_storage_touch must follow. */
bool tn_may_store_directly(tn_tensor *t);

/* Replaces the tangent under a current view in its base's tangent; NULL is zero. Needs a scope. */
tn_status tn_write_tangent(tn_tensor *view, tn_tensor *tangent);

/* Derives a stale view's history and tangent again from its base's. */
tn_status tn_refresh(tn_tensor *view);

/* Two composites of ops/window.c, which need a scope. `whole` has the shape of `base`, and `part`
 * that of `view`, in any layout. They give the elements of `whole` that stand where the view lies
 * in its base, and `whole` with those replaced by `part`. */
tn_tensor *tn_window_read(tn_tensor *whole, const tn_tensor *base, const tn_tensor *view);
tn_tensor *tn_window_update(tn_tensor *whole, tn_tensor *part, const tn_tensor *base,
                            const tn_tensor *view);

#endif
