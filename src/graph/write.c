#include "graph/write.h"

#include "core/storage.h"
#include "graph/node.h"
#include "graph/place.h"
#include "graph/profile.h"
#include "graph/run.h"

#include <pthread.h>
#include <tenon/tenon.h>

tn_status tn_check_writable(const char *op, const tn_tensor *t) {
    if (tn_is_read_only(t))
        return tn_fail(TN_ERROR_CANNOT_SET_VARIABLE, op,
                       "the tensor is read-only; write into a copy");
    if (tn_overlaps_itself(t))
        return tn_fail(TN_ERROR_CANNOT_SET_VARIABLE, op,
                       "cannot write into a broadcast or overlapping view, of shape %s and strides "
                       "%s; write into a copy",
                       TN_SHAPE_TEXT(t), tn_ints_text(tn_strides(t)).text);
    return TN_OK;
}

static bool is_tracked(const tn_tensor *t) {
    return t->level || t->tangent || (t->node && tn_records(NULL));
}

bool tn_write_is_tracked(tn_tensor *t) {
    return is_tracked(t) || is_tracked(tn_base_of(t));
}

/* A meta tensor with the history that `t` has at `level`. Ops on it record and compute nothing. */
static tn_tensor *history_of(const tn_tensor *t, const tn_level *level) {
    tn_tensor *twin = tn_tensor_meta(t);
    if (twin && t->level == level) {
        twin->node = tn_retain(t->node);
        twin->output = t->output;
    }
    return tn_result(twin);
}

static tn_status take_history(tn_tensor *t, tn_tensor *from) {
    TN_TRY(tn_status_of(from));
    tn_node *old = t->node;
    t->node = tn_retain(from->node);
    t->output = from->output;
    tn_release(old);
    return TN_OK;
}

static tn_status take_tangent(tn_tensor *t, tn_tensor *tangent) {
    TN_TRY(tangent ? tn_status_of(tangent) : TN_OK);
    tn_assign(&t->tangent, tangent);
    return TN_OK;
}

/* Moves `t` up to `level` in place. All that it was becomes its inner tensor. */
static tn_status lift(tn_tensor *t, tn_level *level) {
    tn_tensor *below = tn_snapshot(t, true);
    if (!below)
        return TN_ERROR_OUT_OF_MEMORY;
    below->id = t->id;
    below->anchor = t->anchor;
    if (t->base) {
        below->base = tn_retain(tn_base_of(t->base->inner));
        below->epoch = below->base->epoch - 1;
    }
    tn_release(t->node);
    tn_release(t->tangent);
    tn_release(t->level);
    tn_release(t->inner);
    t->node = NULL;
    t->anchor = NULL;
    t->tangent = NULL;
    t->level = tn_retain(level);
    t->inner = below;
    return TN_OK;
}

static tn_status derive_again(tn_tensor *view) {
    tn_tensor *base = view->base;
    if (view->level != base->level)
        TN_TRY(lift(view, base->level));
    tn_this_thread.modes.no_grad = false;
    TN_TRY(take_tangent(view, base->tangent ? tn_window_read(base->tangent, base, view) : NULL));
    tn_this_thread.modes.grad_floor = 0;
    TN_TRY(take_history(view, tn_window_read(history_of(base, base->level), base, view)));
    view->epoch = base->epoch;
    return TN_OK;
}

/* Threads may read one stale view at once. Its tangent may be a stale view too. */
static pthread_mutex_t refresh_lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

static void reset_refresh_lock(void) {
    refresh_lock = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, reset_refresh_lock);
}

tn_status tn_refresh(tn_tensor *view) {
    tn_scope_begin();
    pthread_mutex_lock(&refresh_lock);
    if (tn_is_stale(view))
        derive_again(view);
    pthread_mutex_unlock(&refresh_lock);
    return tn_scope_end_status();
}

static tn_tensor *or_zeros(tn_tensor *tangent, const tn_tensor *like) {
    return tangent ? tangent : tn_broadcast_to(tn_scalar(0, like->dtype), tn_shape(like));
}

tn_status tn_write_tangent(tn_tensor *view, tn_tensor *tangent) {
    tn_tensor *base = tn_base_of(view);
    if (tangent && !tn_is_meta(tangent) && !tn_is_meta(view))
        tangent = tn_to(tangent, tn_device_of(view));
    if (view != base)
        tangent =
            tn_window_update(or_zeros(base->tangent, base), or_zeros(tangent, view), base, view);
    TN_TRY(take_tangent(base, tangent));
    base->epoch++;
    return TN_OK;
}

static tn_status write_history(tn_tensor *target, const tn_tensor *source) {
    tn_tensor *base = tn_base_of(target);
    tn_scope_begin();
    tn_this_thread.modes.grad_floor = 0;
    tn_tensor *part = history_of(source, base->level);
    tn_tensor *whole = target == base && part->node
                           ? tn_copy(part)
                           : tn_window_update(history_of(base, base->level), part, base, target);
    if (take_history(base, whole) == TN_OK)
        base->epoch++;
    return tn_scope_end_status();
}

static tn_status check_differentiable_write(const char *op, tn_tensor *base, const tn_level *level,
                                            bool history) {
    if (history && base->level == level && base->node && tn_is_leaf_node(base->node))
        return tn_fail(TN_ERROR_CANNOT_SET_VARIABLE, op,
                       "changing a leaf that requires a gradient, or a view of one, needs no_grad");
    if (level && base->id < level->first_id)
        return tn_fail(TN_ERROR_CANNOT_SET_VARIABLE, op,
                       "a transform cannot differentiate a write into a tensor from outside it; "
                       "write into a copy");
    if (tn_overlaps_itself(base))
        return tn_fail(TN_ERROR_NO_DERIVATIVE, op,
                       "cannot differentiate a write into a view of a broadcast or overlapping "
                       "tensor; write into a copy");
    return TN_OK;
}

/* Writes at the deepest level of the two, and through that at each level below. Needs a scope. */
static tn_status write_levels(const char *op, tn_tensor *target, tn_tensor *source) {
    if (!(target = tn_current(op, target)) || !(source = tn_current(op, source)))
        return tn_raised();
    tn_level *level =
        tn_depth(source->level) > tn_depth(target->level) ? source->level : target->level;
    if (tn_is_vmap(level)) {
        if (target->level != level)
            return tn_fail(TN_ERROR_CANNOT_SET_VARIABLE, op,
                           "inside vmap, a mapped value cannot be written into a tensor that is "
                           "not mapped; make that with zeros_like of a mapped one");
        return write_levels(op, target->inner,
                            source->level == level
                                ? source->inner
                                : tn_broadcast_to(source, tn_shape(target->inner)));
    }
    tn_tensor *base = tn_base_of(target),
              *tangent = source->level == level ? source->tangent : NULL;
    bool history = tn_records(level) && ((base->level == level && base->node) ||
                                         (source->level == level && source->node));
    bool tangents = tangent || (base->level == level && base->tangent);
    if (history || tangents) {
        TN_TRY(check_differentiable_write(op, base, level, history));
        if (base->level != level) {
            TN_TRY(lift(base, level));
            base->epoch++;
            TN_TRY(target == base ? TN_OK : tn_refresh(target));
        }
    }
    if (level)
        TN_TRY(write_levels(op, tn_below(level, target), tn_below(level, source)));
    else
        TN_TRY(
            tn_copy_from(tn_result(tn_tensor_alias(target)), tn_result(tn_tensor_alias(source))));
    if (history)
        TN_TRY(write_history(target, source));
    return tangents ? tn_write_tangent(target, tangent) : TN_OK;
}

static tn_status check_fit(const char *op, const tn_tensor *target, const tn_tensor *result) {
    TN_TRY(tn_check_same_dtype(op, target->dtype, result->dtype));
    if (!tn_broadcasts_to(tn_shape_of(result), tn_shape_of(target)))
        return tn_fail(TN_ERROR_SHAPE_MISMATCH, op, "cannot write shape %s into shape %s",
                       TN_SHAPE_TEXT(result), TN_SHAPE_TEXT(target));
    return tn_check_writable(op, target);
}

static tn_status check_call(const tn_call *call, tn_tensor *const *targets) {
    tn_tensor *results[TN_MAX_OUTPUTS];
    TN_TRY(tn_infer_owned(call, results));
    tn_status status = TN_OK;
    for (int k = 0; k < call->output_count; k++) {
        status = status ? status : check_fit(call->name, targets[k], results[k]);
        tn_release(results[k]);
    }
    return status;
}

/* The results are made apart and then written. What backward will read is copied first. */
static tn_status apply_then_write(const tn_call *call, tn_tensor **inputs,
                                  tn_tensor *const *targets) {
    bool *wanted = tn_scope_alloc((size_t)call->inputs.count, sizeof(bool));
    if (!wanted)
        return TN_ERROR_OUT_OF_MEMORY;
    bool tangents = false;
    for (int i = 0; i < call->inputs.count; i++) {
        wanted[i] = inputs[i]->node || inputs[i]->level;
        tangents |= inputs[i]->tangent || inputs[i]->level;
    }
    unsigned saved = call->op->saves ? call->op->saves(call, wanted) : 0;
    if (call->op->expand || (tangents && call->op->saves))
        saved = ~0U;
    for (int i = 0; i < call->inputs.count; i++)
        for (int k = 0; k < call->output_count; k++)
            if ((saved & TN_SAVE_INPUT(i)) && tn_shares_storage(inputs[i], targets[k]))
                inputs[i] = tn_copy(inputs[i]);
    tn_tensor *results[TN_MAX_OUTPUTS];
    TN_TRY(tn_apply_all(call, results));
    for (int k = 0; k < call->output_count; k++) {
        if (!tn_is_meta(results[k]) && !tn_is_meta(targets[k]))
            TN_TRY(tn_find_place(call->name, (tn_tensors){results + k, 1},
                                 (tn_tensors){targets + k, 1}, &(tn_place){0}));
        bool fits = tn_ints_equal(tn_shape(results[k]), tn_shape(targets[k]));
        TN_TRY(write_levels(call->name, targets[k],
                            fits ? results[k] : tn_broadcast_to(results[k], tn_shape(targets[k]))));
    }
    return TN_OK;
}

/* Whether writing the targets could change an input before the op has read it. */
static bool would_overwrite(const tn_call *call, int input, tn_tensor *const *targets) {
    const tn_tensor *t = call->inputs.values[input];
    bool may_alias = input < 32 && (call->op->in_place >> input & 1);
    for (int k = 0; k < call->output_count; k++)
        if (!(may_alias && t == targets[k]) && tn_may_overlap(t, targets[k]) &&
            !(may_alias && tn_same_elements(t, targets[k])))
            return true;
    return false;
}

static tn_status run_into(const tn_call *call, tn_tensor *const *targets) {
    bool at_home = true;
    for (int i = 0; i < call->inputs.count; i++)
        at_home &= tn_is_at_home(call->inputs.values[i]);
    for (int k = 0; k < call->output_count; k++)
        at_home &= tn_is_at_home(targets[k]);
    if (!at_home)
        TN_TRY(tn_find_place(call->name, call->inputs, (tn_tensors){targets, call->output_count},
                             &(tn_place){0}));
    tn_status status = tn_fill_outputs(call, targets);
    for (int k = 0; k < call->output_count; k++)
        tn_storage_touch(targets[k]->storage);
    return status;
}

static tn_status copy_then_run_into(const tn_call *call, tn_tensor **inputs,
                                    tn_tensor *const *targets) {
    for (int k = 0; k < call->output_count; k++)
        if (!targets[k]->storage)
            return TN_OK;
    for (int i = 0; i < call->inputs.count; i++) {
        if (!inputs[i]->storage)
            return tn_check_readable(call->name, inputs[i]);
        if (would_overwrite(call, i, targets))
            TN_TRY(tn_status_of(inputs[i] = tn_copy(inputs[i])));
    }
    return run_into(call, targets);
}

static tn_status apply_into(const tn_call *original, tn_tensor *const *given) {
    tn_level *level = NULL;
    tn_tensor **targets =
        tn_current_all(original->name, (tn_tensors){given, original->output_count}, &level);
    tn_tensor **inputs = targets ? tn_current_all(original->name, original->inputs, &level) : NULL;
    if (!inputs)
        return tn_raised();
    tn_call call = tn_call_on(original, inputs);
    TN_TRY(check_call(&call, targets));
    bool tracked = false;
    for (int i = 0; i < call.inputs.count; i++)
        tracked |= is_tracked(inputs[i]);
    for (int k = 0; k < call.output_count; k++)
        tracked |= tn_write_is_tracked(targets[k]);
    return (tracked ? apply_then_write : copy_then_run_into)(&call, inputs, targets);
}

static bool is_untracked_data(const tn_tensor *t) {
    return t && t->storage && !tn_is_stale(t) && !is_tracked(t);
}

bool tn_may_load_directly(tn_tensor *t) {
    return is_untracked_data(t) && tn_is_at_home(t) && t->storage->data && !t->conj &&
           !tn_this_thread.trace && !tn_this_thread.checkpoint && !tn_running_profile;
}

bool tn_may_store_directly(tn_tensor *t) {
    return tn_may_load_directly(t) && !is_tracked(tn_base_of(t)) && !t->storage->read_only &&
           !tn_overlaps_itself(t);
}

/* Whether the op can run on its operands as they are. */
static bool is_plain_write(const tn_call *call, tn_tensor *const *targets) {
    for (int k = 0; k < call->output_count; k++)
        if (!is_untracked_data(targets[k]) || tn_write_is_tracked(targets[k]))
            return false;
    for (int i = 0; i < call->inputs.count; i++)
        if (!is_untracked_data(call->inputs.values[i]) || would_overwrite(call, i, targets))
            return false;
    return !tn_this_thread.trace;
}

tn_status tn_apply_into(const tn_call *call, tn_tensor *const *targets) {
    if (is_plain_write(call, targets)) {
        TN_TRY(check_call(call, targets));
        return run_into(call, targets);
    }
    tn_scope_begin();
    apply_into(call, targets);
    return tn_scope_end_status();
}
