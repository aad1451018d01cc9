#include "autograd/leaf.h"

#include "core/memory.h"
#include "graph/place.h"
#include "graph/trace.h"
#include "ops/rules.h"

/* To a trace, a gradient that it finds is an input, like an argument, so it sees a new alias. */
static tn_status add_use(tn_trace *trace, tn_leaf *leaf, bool reads) {
    TN_TRY(tn_reserve(&trace->leaves, &trace->leaf_capacity, (size_t)trace->leaf_count + 1,
                      sizeof(tn_leaf_use)));
    tn_leaf_use *use = &trace->leaves[trace->leaf_count++];
    *use = (tn_leaf_use){
        .leaf = tn_retain(leaf), .reads = reads, .before = reads ? tn_retain(leaf->grad) : NULL};
    if (use->before) {
        use->stand_in =
            tn_is_plain(use->before) ? tn_tensor_alias(use->before) : tn_retain(use->before);
        if (!use->stand_in)
            return TN_ERROR_OUT_OF_MEMORY;
        tn_assign(&leaf->grad, use->stand_in);
    }
    return tn_table_set(&trace->seen, (uintptr_t)leaf, trace->leaf_count - 1);
}

static void note_use(tn_leaf *leaf, bool reads) {
    tn_trace *trace = tn_this_thread.trace;
    if (trace && leaf->node.id < trace->first_id &&
        tn_table_find(&trace->seen, (uintptr_t)leaf) < 0 && add_use(trace, leaf, reads))
        trace->unrepeatable = "memory ran out while it was recorded";
}

tn_tensor *tn_leaf_grad(tn_leaf *leaf) {
    note_use(leaf, true);
    return leaf->grad;
}

void tn_leaf_set_grad(tn_leaf *leaf, tn_tensor *grad) {
    note_use(leaf, false);
    pthread_mutex_lock(&leaf->lock);
    tn_tensor *old = leaf->grad;
    leaf->grad = tn_retain(grad);
    pthread_mutex_unlock(&leaf->lock);
    tn_release(old);
}

tn_tensor *tn_leaf_in_use(tn_leaf *leaf) {
    tn_watch_bytes(leaf, (const void *)&leaf->in_use, sizeof(tn_tensor *));
    return leaf->in_use;
}

/* The values count too, since the user may have set the gradient since. */
tn_tensor *tn_leaf_grad_counts(tn_leaf *leaf) {
    tn_tensor *in_use = tn_leaf_in_use(leaf), *grad = in_use ? tn_leaf_grad(leaf) : NULL;
    return grad ? tn_logical_or(tn_to(in_use, tn_device_of(grad)), tn_any(grad, TN_ALL_AXES, false))
                : NULL;
}

static void finalize_anchor(void *object) {
    tn_leaf *leaf = ((struct tn_anchor *)object)->leaf;
    if (!leaf)
        return;
    leaf->collects = false;
    tn_leaf_set_grad(leaf, NULL);
    tn_release(leaf->layout);
    tn_assign(&leaf->in_use, NULL);
    tn_release(leaf);
}

tn_leaf *tn_leaf_of(tn_tensor *t) {
    if (t->anchor)
        return t->anchor->leaf;
    struct tn_anchor *anchor = tn_object_new(sizeof *anchor, finalize_anchor);
    tn_leaf *leaf = anchor ? anchor->leaf = (tn_leaf *)tn_leaf_node_new(sizeof *leaf) : NULL;
    if (leaf) {
        int64_t order[TN_MAX_RANK];
        tn_stride_order(tn_shape_of(t), t->strides, order);
        pthread_mutex_init(&leaf->lock, NULL);
        leaf->layout = tn_tensor_new("requires_grad", tn_shape_of(t), t->dtype, order);
        leaf->device = tn_device_of(t);
    }
    if (leaf && leaf->layout) {
        t->anchor = anchor;
        return leaf;
    }
    tn_release(anchor);
    return NULL;
}

bool tn_is_exclusive(const tn_tensor *t) {
    return t->storage && !t->storage->foreign && !t->storage->read_only && !t->conj &&
           tn_is_plain(t) && tn_is_sole_owner(t) && (!t->base || tn_is_sole_owner(t->base)) &&
           t->storage->references == (t->base ? 2 : 1) + t->storage->in_trace &&
           (size_t)(t->count * tn_itemsize(t->dtype)) == t->storage->bytes && tn_is_dense(t);
}

/* `grad`, or a copy of it, as a tensor of the leaf's own in the leaf's layout. */
static tn_tensor *adopt(const tn_leaf *leaf, tn_tensor *grad) {
    bool ready = grad && tn_is_exclusive(grad) && tn_device_of(grad) == leaf->device;
    for (int i = 0; ready && i < grad->rank; i++)
        ready = grad->shape[i] == 1 || grad->strides[i] == leaf->layout->strides[i];
    if (ready)
        return grad;
    tn_tensor *own = tn_give(tn_tensor_meta(leaf->layout));
    tn_use_space(leaf->device);
    if (!own || tn_allocate_result(own) || tn_copy_from(own, grad ? grad : tn_scalar_like(own, 0)))
        return tn_failure();
    return own;
}

/* The sum, which is `total` itself where that may be written. */
static tn_tensor *add_to(tn_tensor *total, tn_tensor *grad) {
    if (!tn_is_plain(total) || !tn_is_plain(grad) || tn_overlaps_itself(total) ||
        tn_is_read_only(total))
        return tn_add(total, grad);
    return tn_add_(total, grad) ? tn_failure() : total;
}

tn_status tn_leaf_accumulate(tn_leaf *leaf, tn_tensor *grad) {
    if (leaf->collects && grad && !grad->error && tn_is_meta(grad) && leaf->device != TN_META)
        return tn_fail(TN_ERROR_META_TENSOR, "backward",
                       "a leaf of shape %s on %s cannot collect a meta gradient; make it a meta "
                       "tensor too",
                       TN_SHAPE_TEXT(grad), tn_device_name(leaf->device));
    note_use(leaf, true);
    pthread_mutex_lock(&leaf->lock);
    tn_tensor *old = leaf->grad, *total = old;
    if (leaf->collects)
        total = !old ? adopt(leaf, grad) : grad ? add_to(old, grad) : old;
    tn_status status = total == old ? TN_OK : tn_status_of(total);
    if (total != old && !status) {
        leaf->grad = tn_retain(total);
        tn_give(old); /* to be released outside the lock */
    }
    pthread_mutex_unlock(&leaf->lock);
    return status;
}
