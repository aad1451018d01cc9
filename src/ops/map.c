/* Affine maps, and the three linear ops on one: view reads through it, embed is the adjoint of
 * that, and update writes through it. */
#include "graph/write.h"
#include "ops/program.h"
#include "ops/rules.h"
#include "ops/view.h"

#include <inttypes.h>
#include <string.h>

static int64_t slice_bound(int64_t bound, int64_t size, bool backward) {
    if (bound < 0)
        return bound + size < 0 ? -(int64_t)backward : bound + size;
    return bound > size - backward ? size - backward : bound;
}

tn_status tn_map_slice(const char *op, tn_map *map, int axis, int64_t start, int64_t stop,
                       int64_t step) {
    if (step == 0)
        return tn_fail(TN_ERROR_BAD_ARGUMENT, op, "a slice's step cannot be 0");
    step = step == TN_NONE ? 1 : step;
    int64_t size = map->entries[axis].source_size;
    bool backward = step < 0;
    start = start == TN_NONE ? (backward ? size - 1 : 0) : slice_bound(start, size, backward);
    stop = stop == TN_NONE ? (backward ? -1 : size) : slice_bound(stop, size, backward);
    int64_t span = backward ? start - stop : stop - start;
    int64_t length = span <= 0 ? 0 : step == 1 ? span : (span - 1) / (backward ? -step : step) + 1;
    map->entries[axis].start = length ? start : 0;
    tn_map_add(map, axis, length, step);
    return TN_OK;
}

tn_status tn_map_select(const char *op, tn_map *map, int axis, int64_t index) {
    int64_t size = map->entries[axis].source_size;
    if (index < -size || index >= size)
        return tn_fail(TN_ERROR_INDEX_OUT_OF_RANGE, op,
                       "index %" PRId64 " is out of range for axis %d of size %" PRId64, index,
                       axis, size);
    map->entries[axis].start = index < 0 ? index + size : index;
    return TN_OK;
}

static size_t map_size(const tn_map *map) {
    int entries = map->rank > map->source_rank ? map->rank : map->source_rank;
    return offsetof(tn_map, entries) + (size_t)entries * sizeof(tn_map_entry);
}

static void source_shape(const tn_map *map, tn_dims *shape) {
    shape->rank = map->source_rank;
    for (int i = 0; i < shape->rank; i++)
        shape->sizes[i] = map->entries[i].source_size;
}

/* The layout of `x` seen through the map, as a new reference. A diagonal that takes no step gets
 * no stride, since the sum of two might overflow. */
static inline __attribute__((always_inline)) tn_tensor *
look_through(const char *op, const tn_tensor *x, const tn_map *map) {
    tn_tensor *view = tn_tensor_begin_view(x, map->rank);
    if (!view)
        return NULL;
    int64_t count = 1;
    bool is_modest = true;
    for (int i = 0; i < map->rank; i++) {
        const tn_map_entry *entry = &map->entries[i];
        view->shape[i] = entry->size;
        view->strides[i] = entry->axis < 0 || (entry->twin >= 0 && entry->size <= 1)
                               ? 0
                               : entry->step * (x->strides[entry->axis] +
                                                (entry->twin < 0 ? 0 : x->strides[entry->twin]));
        is_modest &= entry->size > 0 && !__builtin_mul_overflow(count, entry->size, &count);
    }
    /* A broadcast may ask for any shape, but few need the full check. */
    if ((!is_modest || count > INT32_MAX) &&
        tn_check_shape(op, tn_shape_of(view), x->dtype, &count)) {
        tn_release(view);
        return NULL;
    }
    view->count = count;
    for (int i = 0; count && i < map->source_rank; i++)
        view->offset += map->entries[i].start * x->strides[i];
    return view;
}

static const tn_op view_op, embed_op, update_op;

static __attribute__((noinline)) tn_tensor *apply(const tn_op *op, const char *name,
                                                  tn_tensors inputs, const tn_map *map) {
    if (map->rank > TN_MAX_RANK && tn_check_rank(name, map->rank))
        return tn_failure();
    return tn_apply(&(tn_call){op, name, inputs, map, map_size(map), 1});
}

tn_tensor *tn_apply_map(const char *name, tn_tensor *x, const tn_map *map) {
    if (x && tn_is_bare(x) && map->rank <= TN_MAX_RANK)
        return tn_bare_view(look_through(name, x, map), x);
    return apply(&view_op, name, TN_TENSORS(x), map);
}

tn_tensor *tn_apply_update(tn_tensor *x, tn_tensor *part, const tn_map *map) {
    return apply(&update_op, "update", TN_TENSORS(x, part), map);
}

/* All three ops batch alike: the map gains a first axis that it keeps. */
static void batch(const tn_call *call, const bool *batched, int64_t size, tn_tensor **outputs) {
    const tn_map *map = call->attrs;
    if (tn_check_rank(call->name,
                      1 + (map->rank > map->source_rank ? map->rank : map->source_rank)))
        return;
    tn_map whole = {map->rank + 1, map->source_rank + 1, {{size, 1, 0, -1, size, 0}}};
    for (int i = 0; i < map->rank || i < map->source_rank; i++) {
        tn_map_entry *entry = &whole.entries[i + 1];
        *entry = map->entries[i];
        entry->axis += entry->axis >= 0;
        entry->twin += entry->twin >= 0;
    }
    tn_tensor *inputs[2];
    for (int i = 0; i < call->inputs.count; i++)
        inputs[i] = tn_with_batch(call->inputs.values[i], batched[i], size);
    outputs[0] = apply(call->op, call->name, (tn_tensors){inputs, call->inputs.count}, &whole);
}

static tn_status infer_view(const tn_call *call, tn_tensor **outputs) {
    outputs[0] = look_through(call->name, call->inputs.values[0], call->attrs);
    return TN_OK;
}

/* Sums a view's gradient along the axes that were broadcast; `rest` is the map without that. */
static tn_tensor *undo_broadcast(tn_tensor *grad, const tn_map *map, tn_map *rest) {
    memcpy(rest, map, map_size(map));
    tn_dims shape;
    shape.rank = map->rank;
    for (int i = 0; i < map->rank; i++) {
        tn_map_entry *entry = &rest->entries[i];
        shape.sizes[i] = entry->size =
            entry->axis < 0 || (entry->step == 0 && entry->size) ? 1 : entry->size;
    }
    return tn_sum_to(grad, tn_dims_ints(&shape));
}

/* If the map names every element of its source once, finds the map that leads back. */
static bool invert(const tn_map *map, tn_map *inverse) {
    tn_dims shape;
    int place[TN_MAX_RANK];
    for (int axis = 0; axis < map->source_rank; axis++)
        place[axis] = -1;
    shape.rank = map->rank;
    for (int i = 0; i < map->rank; i++) {
        const tn_map_entry *entry = &map->entries[i];
        if ((shape.sizes[i] = entry->size) == 1)
            continue;
        if (entry->twin >= 0 || place[entry->axis] >= 0 ||
            entry->size != map->entries[entry->axis].source_size)
            return false;
        place[entry->axis] = i;
    }
    tn_map_begin(inverse, tn_dims_ints(&shape));
    for (int axis = 0; axis < map->source_rank; axis++) {
        int i = place[axis];
        if (i < 0 && map->entries[axis].source_size != 1)
            return false;
        if (i >= 0)
            inverse->entries[i].start = map->entries[axis].start;
        tn_map_add(inverse, i, map->entries[axis].source_size, i < 0 ? 0 : map->entries[i].step);
    }
    return true;
}

static void view_vjp(const tn_rule *rule, tn_tensor **grads) {
    tn_map map, inverse;
    tn_tensor *grad = undo_broadcast(rule->seeds[0], rule->call->attrs, &map);
    grads[0] = invert(&map, &inverse) ? tn_apply_map(rule->call->name, grad, &inverse)
                                      : apply(&embed_op, "embed", TN_TENSORS(grad), &map);
}

static tn_status view_vjp_add(const tn_rule *rule, tn_tensor *total) {
    tn_map map;
    tn_tensor *grad = undo_broadcast(rule->seeds[0], rule->call->attrs, &map);
    tn_tensor *part = tn_apply_map(rule->call->name, total, &map);
    if (tn_overlaps_itself(part))
        return tn_add_(total, apply(&embed_op, "embed", TN_TENSORS(grad), &map));
    return tn_add_(part, grad);
}

static const tn_op view_op = {.infer = infer_view,
                              .is_view = true,
                              .vjp = view_vjp,
                              .vjp_add = view_vjp_add,
                              .jvp = tn_jvp_linear,
                              .batch = batch};

static tn_status infer_source(const tn_call *call, tn_tensor **outputs) {
    tn_dims shape;
    source_shape(call->attrs, &shape);
    outputs[0] =
        tn_tensor_new(call->name, tn_dims_ints(&shape), call->inputs.values[0]->dtype, NULL);
    return TN_OK;
}

static tn_tensor *entry_of(const tn_tensor *t, int axis, int64_t index) {
    tn_dims shape;
    tn_dims_set(&shape, tn_shape_of(t));
    shape.sizes[axis] = 1;
    return tn_tensor_view(t, tn_dims_ints(&shape), t->strides,
                          t->offset + index * t->strides[axis]);
}

/* The axis to take one entry at a time so that `t` overlaps itself less: the shortest that mends it
 * alone, or else the shortest. */
static int axis_to_split(const tn_tensor *t) {
    tn_dims shape;
    tn_dims_set(&shape, tn_shape_of(t));
    int best = -1;
    bool best_mends = false;
    for (int axis = 0; axis < t->rank; axis++) {
        int64_t size = t->shape[axis];
        shape.sizes[axis] = 1;
        bool mends = !tn_strides_overlap(tn_dims_ints(&shape), t->strides);
        shape.sizes[axis] = size;
        if (size > 1 &&
            (best < 0 || mends > best_mends || (mends == best_mends && size < t->shape[best])))
            best = axis, best_mends = mends;
    }
    return best;
}

/* target += source, where the target may overlap itself. */
static tn_status add_overlapping(tn_tensor *target, tn_tensor *source) {
    if (!tn_overlaps_itself(target)) {
        tn_program program;
        tn_program_begin(&program, target->dtype);
        tn_register old = tn_emit_load(&program, 0, target->dtype);
        tn_emit_store(&program, tn_emit(&program, TN_OP_add, old,
                                        tn_emit_load(&program, 1, source->dtype), 0));
        return tn_run_program("embed", &program, TN_TENSORS(target, source), &target);
    }
    int axis = axis_to_split(target);
    tn_status status = TN_OK;
    for (int64_t i = 0; !status && i < target->shape[axis]; i++) {
        tn_tensor *to = entry_of(target, axis, i), *from = entry_of(source, axis, i);
        status = to && from ? add_overlapping(to, from) : TN_ERROR_OUT_OF_MEMORY;
        tn_release(to);
        tn_release(from);
    }
    return status;
}

/* Puts `part` where the map says, adding where that is more than one place's. */
static tn_status place(const tn_call *call, tn_tensor *whole, tn_tensor *part) {
    tn_tensor *window = look_through(call->name, whole, call->attrs);
    if (!window)
        return TN_ERROR_OUT_OF_MEMORY;
    tn_status status = tn_overlaps_itself(window) ? add_overlapping(window, part)
                                                  : tn_run_copy(call->name, window, part);
    tn_release(window);
    return status;
}

static tn_status embed_into(const tn_call *call, tn_tensor *whole) {
    TN_TRY(tn_run_zero(call->name, whole));
    return place(call, whole, call->inputs.values[0]);
}

/* Where windows overlap, 16-bit floats are added in f32. */
static tn_status run_embed(const tn_call *call, tn_tensor *const *outputs) {
    tn_tensor *whole = outputs[0];
    tn_dtype wide = tn_compute_dtype(whole->dtype);
    if (wide == whole->dtype)
        return embed_into(call, whole);
    tn_tensor *window = look_through(call->name, whole, call->attrs);
    if (!window)
        return TN_ERROR_OUT_OF_MEMORY;
    bool overlaps = tn_overlaps_itself(window);
    tn_release(window);
    if (!overlaps)
        return embed_into(call, whole);
    tn_tensor *sums = tn_temporary(call->name, tn_shape_of(whole), wide);
    tn_status status = sums ? embed_into(call, sums) : TN_ERROR_OUT_OF_MEMORY;
    if (!status)
        status = tn_run_copy(call->name, whole, sums);
    tn_release(sums);
    return status;
}

static void embed_vjp(const tn_rule *rule, tn_tensor **grads) {
    grads[0] = tn_apply_map("embed", rule->seeds[0], rule->call->attrs);
}

static const tn_op embed_op = {.infer = infer_source,
                               .run = run_embed,
                               .vjp = embed_vjp,
                               .jvp = tn_jvp_linear,
                               .batch = batch};

static tn_status run_update(const tn_call *call, tn_tensor *const *outputs) {
    TN_TRY(tn_run_copy(call->name, outputs[0], call->inputs.values[0]));
    return place(call, outputs[0], call->inputs.values[1]);
}

static void update_vjp(const tn_rule *rule, tn_tensor **grads) {
    tn_tensor *grad = rule->seeds[0], *part = rule->inputs[1];
    if (rule->wanted[0] && part->count < grad->count)
        grads[0] = tn_apply_update(grad, tn_broadcast_zeros(tn_shape(part), part->dtype),
                                   rule->call->attrs);
    if (rule->wanted[1])
        grads[1] = tn_apply_map("update", grad, rule->call->attrs);
}

static const tn_op update_op = {.infer = infer_source,
                                .run = run_update,
                                .vjp = update_vjp,
                                .jvp = tn_jvp_linear,
                                .batch = batch};
