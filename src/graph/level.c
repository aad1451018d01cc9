#include "graph/level.h"

#include "graph/trace.h"
#include "graph/write.h"

static void finalize_level(void *object) {
    tn_release(((tn_level *)object)->outer);
}

tn_level *tn_level_enter(tn_level_kind kind) {
    tn_thread *thread = &tn_this_thread;
    tn_level *level = tn_give(tn_object_new(sizeof *level, finalize_level));
    if (!level)
        return NULL;
    level->outer = tn_retain(thread->level);
    level->kind = kind;
    level->depth = tn_depth(thread->level) + 1;
    level->running = true;
    level->first_id = tn_new_id();
    thread->level = level;
    /* A no_grad outside holds for the levels outside, and not for this one. */
    if (kind == TN_LEVEL_GRAD && thread->modes.no_grad) {
        thread->modes.no_grad = false;
        thread->modes.grad_floor = level->depth;
    }
    return level;
}

void tn_level_exit(tn_level *level) {
    level->running = false;
    tn_this_thread.level = level->outer;
}

tn_tensor *tn_enclose(tn_level *level, tn_tensor *inner) {
    TN_REQUIRE("transform", inner);
    int skip = tn_is_vmap(level);
    tn_tensor *t = tn_tensor_view(inner, (tn_ints){inner->shape + skip, inner->rank - skip},
                                  inner->strides + skip, inner->offset);
    if (t) {
        t->level = tn_retain(level);
        t->inner = tn_retain(inner);
        t->batched = skip || inner->batched;
    }
    return tn_result(t);
}

tn_tensor *tn_current(const char *op, tn_tensor *t) {
    if (!t || t->error) {
        tn_check_tensors(op, TN_TENSORS(t));
        return NULL;
    }
    for (;; t = t->inner) {
        if (tn_is_stale(t) && tn_refresh(t))
            return NULL;
        if (tn_this_thread.trace && tn_trace_tensor(tn_this_thread.trace, t))
            return NULL;
        if (!t->level || t->level->running)
            return t;
        if (tn_is_vmap(t->level)) {
            tn_fail(TN_ERROR_BAD_ARGUMENT, op,
                    "a tensor of shape %s outlived the vmap that made it; return it from the "
                    "mapped function",
                    TN_SHAPE_TEXT(t));
            return NULL;
        }
    }
}

tn_tensor **tn_current_all(const char *op, tn_tensors tensors, tn_level **level) {
    if (tn_check_tensors(op, tensors))
        return NULL;
    tn_tensor **current = tn_scope_alloc((size_t)tensors.count, sizeof(tn_tensor *));
    for (int i = 0; current && i < tensors.count; i++) {
        if (!(current[i] = tn_current(op, tensors.values[i])))
            return NULL;
        if (tn_depth(current[i]->level) > tn_depth(*level))
            *level = current[i]->level;
    }
    return current;
}

tn_tensor *tn_snapshot(const tn_tensor *t, bool with_tangent) {
    tn_tensor *copy = tn_tensor_alias(t);
    if (copy) {
        copy->node = tn_retain(t->node);
        copy->output = t->output;
    }
    if (copy && (t->tangent || t->level)) {
        copy->tangent = with_tangent ? tn_retain(t->tangent) : NULL;
        copy->level = tn_retain(t->level);
        copy->inner = tn_retain(t->inner);
        copy->batched = t->batched;
    }
    return copy;
}

tn_status tn_vmap_randomness(const char *op, tn_tensor **lane, int64_t *lanes) {
    tn_level *asking[TN_MAX_RANK];
    int64_t sizes[TN_MAX_RANK];
    int first = TN_MAX_RANK;
    *lane = NULL;
    *lanes = 1;
    for (tn_level *level = tn_this_thread.level; level; level = level->outer) {
        if (!tn_is_vmap(level) || level->randomness == TN_RANDOMNESS_SAME)
            continue;
        if (level->randomness == TN_RANDOMNESS_ERROR)
            return tn_fail(
                TN_ERROR_BAD_ARGUMENT, op,
                "a random draw inside vmap needs its randomness set to same or different");
        TN_TRY(tn_check_rank(op, TN_MAX_RANK - first + 1));
        asking[--first] = level;
        sizes[first] = level->size;
    }
    if (first == TN_MAX_RANK)
        return TN_OK;
    tn_tensor *numbers =
        tn_empty_on(TN_CPU, (tn_ints){sizes + first, TN_MAX_RANK - first}, TN_I64, TN_ROW_MAJOR);
    TN_TRY(tn_status_of(numbers));
    for (int64_t i = 0; i < numbers->count; i++)
        ((int64_t *)tn_address(numbers))[i] = i;
    *lanes = numbers->count;
    for (*lane = numbers; first < TN_MAX_RANK; first++)
        *lane = tn_enclose(asking[first], *lane);
    return tn_status_of(*lane);
}
