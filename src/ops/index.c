/* NumPy's indexing. The basic items make one view, and the advanced ones (tensors and bools) one
 * lookup in that view. */
#include "backend/cpu/nonzero.h"
#include "core/storage.h"
#include "graph/write.h"
#include "kernel/emit.h"
#include "ops/lookup.h"
#include "ops/program.h"
#include "ops/rules.h"
#include "ops/view.h"

typedef struct {
    const tn_index_item *item;
    int view_axis, source_axis; /* the first that it indexes */
} advanced_item;

typedef struct {
    tn_map map;
    int advanced_count;
    advanced_item advanced[TN_MAX_RANK];
    int place; /* how many axes of the result come before those of the advanced items */
} selection;

static bool is_mask(const tn_index_item *item) {
    return item->kind == TN_ITEM_TENSOR && item->tensor->dtype == TN_BOOL;
}

static bool is_advanced(const tn_index_item *item) {
    return item->kind == TN_ITEM_TENSOR || item->kind == TN_ITEM_BOOL;
}

/* How many axes of the source an item indexes, if it is not an ellipsis. */
static int axes_taken(const tn_index_item *item) {
    if (is_mask(item))
        return item->tensor->rank;
    return item->kind == TN_ITEM_INTEGER || item->kind == TN_ITEM_SLICE ||
           item->kind == TN_ITEM_TENSOR;
}

/* Checks the items, and gives the number of axes that they leave to the ellipsis. */
static tn_status check_items(const char *op, const tn_tensor *x, tn_index_items at, int *rest) {
    if (at.count < 0)
        return tn_fail(TN_ERROR_BAD_ARGUMENT, op, "there cannot be %d index items", at.count);
    if (at.count && !at.values)
        return tn_check_pointer(op, "the list of index items", at.values);
    int64_t taken = 0;
    int ellipses = 0;
    for (int i = 0; i < at.count; i++) {
        const tn_index_item *item = &at.values[i];
        if ((unsigned)item->kind > TN_ITEM_TENSOR)
            return tn_fail(TN_ERROR_BAD_ARGUMENT, op, "there is no kind %d of index item",
                           (int)item->kind);
        if (item->kind == TN_ITEM_TENSOR)
            TN_TRY(tn_check_tensors(op, TN_TENSORS(item->tensor)));
        ellipses += item->kind == TN_ITEM_ELLIPSIS;
        taken += axes_taken(item);
    }
    if (ellipses > 1)
        return tn_fail(TN_ERROR_INDEX_OUT_OF_RANGE, op, "an index can have one ellipsis, not %d",
                       ellipses);
    if (taken > x->rank)
        return tn_fail(TN_ERROR_INDEX_OUT_OF_RANGE, op, "too many indices: %lld for shape %s",
                       (long long)taken, TN_SHAPE_TEXT(x));
    *rest = x->rank - (int)taken;
    return TN_OK;
}

/* Keeps the axes that the item indexes; a mask with none gets a new one. As the Array API standard
 * says, an axis of a mask may be empty whatever it indexes. */
static tn_status add_advanced(const char *op, selection *s, const tn_tensor *x,
                              const tn_index_item *item, int axis) {
    int taken = axes_taken(item);
    for (int i = 0; is_mask(item) && i < taken; i++)
        if (item->tensor->shape[i] != x->shape[axis + i] && item->tensor->shape[i] != 0)
            return tn_fail(TN_ERROR_SHAPE_MISMATCH, op,
                           "a mask of shape %s does not match shape %s from axis %d",
                           TN_SHAPE_TEXT(item->tensor), TN_SHAPE_TEXT(x), axis);
    TN_TRY(tn_check_rank(op, s->map.rank + 1));
    s->advanced[s->advanced_count++] = (advanced_item){item, s->map.rank, axis};
    if (taken == 0)
        tn_map_add(&s->map, -1, 1, 0);
    for (int i = 0; i < taken; i++)
        tn_map_keep(&s->map, axis + i);
    return TN_OK;
}

static tn_status parse(const char *op, tn_tensor *x, tn_index_items at, selection *s) {
    int rest = 0, axis = 0, runs = 0;
    TN_TRY(tn_check_tensors(op, TN_TENSORS(x)));
    TN_TRY(check_items(op, x, at, &rest));
    tn_map_begin(&s->map, tn_shape_of(x));
    s->advanced_count = s->place = 0;
    bool in_run = false; /* of adjacent advanced items, among which NumPy counts integers */
    for (int i = 0; i < at.count; i++) {
        const tn_index_item *item = &at.values[i];
        bool joins = is_advanced(item) || item->kind == TN_ITEM_INTEGER;
        if (joins && !in_run)
            s->place = runs++ ? 0 : s->map.rank;
        in_run = joins;
        if (item->kind == TN_ITEM_INTEGER)
            TN_TRY(tn_map_select(op, &s->map, axis, item->start));
        else if (item->kind == TN_ITEM_SLICE)
            TN_TRY(tn_map_slice(op, &s->map, axis, item->start, item->stop, item->step));
        else if (item->kind == TN_ITEM_NEW_AXIS)
            tn_map_add(&s->map, -1, 1, 0);
        else if (item->kind == TN_ITEM_ELLIPSIS)
            for (int end = axis + rest; axis < end; axis++)
                tn_map_keep(&s->map, axis);
        else
            TN_TRY(add_advanced(op, s, x, item, axis));
        axis += axes_taken(item);
    }
    for (; axis < x->rank; axis++)
        tn_map_keep(&s->map, axis);
    return tn_check_rank(op, s->map.rank);
}

/* The view of the basic items, or `x` itself if they change nothing. */
static tn_tensor *basic_view(const char *op, tn_tensor *x, const tn_map *map) {
    bool same = map->rank == x->rank;
    for (int axis = 0; same && axis < x->rank; axis++) {
        const tn_map_entry *entry = &map->entries[axis];
        same = entry->axis == axis && entry->size == x->shape[axis] && entry->step == 1;
    }
    return same ? x : tn_apply_map(op, x, map);
}

/* A lookup under construction. */
typedef struct {
    tn_lookup lookup;
    tn_tensor *operands[TN_MAX_LOOKUP_OPERANDS];
    uint8_t named[TN_MAX_RANK];
    uint64_t indexed;
    int count, index_rank;
} lookup_plan;

static void add_index(lookup_plan *plan, const advanced_item *from, int offset, tn_tensor *index) {
    plan->indexed |= (uint64_t)1 << (from->view_axis + offset);
    plan->named[plan->count++] = (uint8_t)(from->source_axis + offset);
    plan->operands[plan->count] = index;
    if (tn_rank(index) > plan->index_rank)
        plan->index_rank = tn_rank(index);
}

/* A mask stands for the positions of its true elements. Where its axes can be one axis of the
 * table without a copy, one index does for all of them. */
static void add_mask(const char *op, lookup_plan *plan, const advanced_item *from, bool alone) {
    tn_tensor *mask = from->item->tensor, **table = &plan->operands[0];
    bool merges = alone && mask->rank > 1 && tn_is_contiguous(*table, TN_ROW_MAJOR);
    if (merges)
        *table = tn_flatten(*table, from->view_axis, from->view_axis + mask->rank - 1);
    if (merges || mask->rank <= 1) {
        add_index(plan, from, 0, tn_find_flat_nonzero(op, mask));
        return;
    }
    tn_tensor *positions = tn_find_nonzero(op, mask);
    for (int axis = 0; axis < mask->rank; axis++)
        add_index(plan, from, axis, tn_select(positions, 0, axis));
}

static tn_status plan_lookup(const char *op, tn_tensor *view, const selection *s,
                             lookup_plan *plan) {
    plan->operands[0] = view;
    plan->indexed = 0;
    plan->count = plan->index_rank = 0;
    bool alone = s->advanced_count == 1;
    for (const advanced_item *from = s->advanced; from < s->advanced + s->advanced_count; from++) {
        if (from->item->kind == TN_ITEM_BOOL)
            add_index(plan, from, 0,
                      tn_broadcast_to(tn_scalar(0, TN_I64), TN_SHAPE(from->item->start != 0)));
        else if (is_mask(from->item))
            add_mask(op, plan, from, alone);
        else
            add_index(plan, from, 0, from->item->tensor);
    }
    TN_TRY(tn_check_tensors(op, (tn_tensors){plan->operands, 1 + plan->count}));
    TN_TRY(tn_lookup_slices(op, &plan->lookup, plan->operands[0]->rank, plan->indexed,
                            plan->index_rank, s->place));
    for (int i = 0; i < plan->count; i++)
        plan->lookup.indexed[i].named = plan->named[i];
    plan->lookup.distinct = alone && is_mask(s->advanced->item);
    return TN_OK;
}

/* Whether the index is one mask of the whole of `x`, whose elements the CPU can copy out directly.
 */
static bool suits_direct_copy(tn_tensor *x, tn_index_items at) {
    return at.count == 1 && is_mask(at.values) && tn_may_load_directly(x) &&
           tn_may_load_directly(at.values->tensor) &&
           tn_ints_equal(tn_shape_of(x), tn_shape_of(at.values->tensor));
}

tn_tensor *tn_index(tn_tensor *x, tn_index_items at) {
    const char *op = "index";
    bool by_one_tensor = at.count == 1 && at.values && at.values->kind == TN_ITEM_TENSOR;
    tn_tensor *few = by_one_tensor ? tn_take_few_rows(op, x, at.values->tensor) : NULL;
    if (few)
        return few;
    selection s;
    if (parse(op, x, at, &s))
        return tn_failure();
    if (s.advanced_count == 0)
        return tn_apply_map(op, x, &s.map);
    if (suits_direct_copy(x, at))
        return tn_result(tn_cpu_select_masked(op, x, at.values->tensor));
    lookup_plan plan;
    tn_scope_begin();
    if (plan_lookup(op, basic_view(op, x, &s.map), &s, &plan))
        return tn_scope_end_with(tn_failure());
    return tn_scope_end_with(tn_apply_gather(op, &plan.lookup, plan.operands));
}

/* NumPy lets the values have more axes than their target, if those have size 1. */
static tn_tensor *trimmed(tn_tensor *values, int rank) {
    int extra = 0;
    while (extra < values->rank - rank && values->shape[extra] == 1)
        extra++;
    return extra ? tn_reshape(values, (tn_ints){values->shape + extra, values->rank - extra})
                 : values;
}

/* One value under one mask needs no positions. That is faster if the mask covers every element, and
 * works where its values cannot be read: in a trace, in a vmap, and on meta tensors. */
static bool suits_blend(const selection *s, tn_tensor *view, const tn_tensor *values) {
    const tn_index_item *item = s->advanced->item;
    return s->advanced_count == 1 && is_mask(item) && values->count == 1 && !view->error &&
           tn_ints_equal(tn_shape_of(item->tensor),
                         (tn_ints){view->shape + s->advanced->view_axis, item->tensor->rank}) &&
           (item->tensor->count == tn_count(view) || !tn_is_readable(item->tensor));
}

static void blend(const char *op, tn_tensor *view, const advanced_item *from, tn_tensor *value) {
    tn_dims shape;
    tn_dims_set(&shape, tn_shape(from->item->tensor));
    while (shape.rank < tn_rank(view) - from->view_axis)
        shape.sizes[shape.rank++] = 1;
    tn_tensor *mask = tn_reshape(from->item->tensor, tn_dims_ints(&shape));
    if (tn_device_of(mask) == TN_CPU)
        mask = tn_bring(mask, view);
    tn_program code, *program = &code;
    tn_program_begin(program, value->dtype);
    tn_register marked = tn_emit_load(program, 0, TN_BOOL);
    tn_register after = tn_emit_load(program, 1, value->dtype);
    tn_emit_store(program, WHERE(marked, after, tn_emit_load(program, 2, value->dtype)));
    tn_apply_program_into(op, program, TN_TENSORS(mask, trimmed(value, 0), view), &view);
}

static bool suits_direct_placing(tn_tensor *x, tn_index_items at, tn_tensor *values) {
    if (values->rank != 1 || values->count < 2 || !suits_direct_copy(x, at) ||
        !tn_may_store_directly(x) || !tn_may_load_directly(values))
        return false;
    return !tn_may_overlap(x, values) && !tn_may_overlap(x, at.values->tensor);
}

tn_status tn_index_put_(tn_tensor *x, tn_index_items at, tn_tensor *values) {
    const char *op = "index_put_";
    selection s;
    TN_TRY(parse(op, x, at, &s));
    TN_TRY(tn_check_tensors(op, TN_TENSORS(values)));
    TN_TRY(tn_check_same_dtype(op, x->dtype, values->dtype));
    TN_TRY(tn_check_writable(op, x));
    if (suits_direct_placing(x, at, values) && tn_cpu_place_masked(x, at.values->tensor, values)) {
        tn_storage_touch(x->storage);
        return TN_OK;
    }
    tn_scope_begin();
    values = tn_bring(values, x);
    tn_tensor *view = basic_view(op, x, &s.map);
    lookup_plan plan;
    if (s.advanced_count == 0) {
        tn_copy_from(view, trimmed(values, s.map.rank));
    } else if (suits_blend(&s, view, values)) {
        blend(op, view, s.advanced, values);
    } else if (plan_lookup(op, view, &s, &plan) == TN_OK) {
        plan.operands[1 + plan.count] = trimmed(values, plan.lookup.rank);
        tn_apply_scatter_into(op, &plan.lookup, TN_COMBINE_SET, plan.operands);
    }
    return tn_scope_end_status();
}

tn_status tn_index_fill_number_(tn_tensor *x, tn_index_items at, tn_number value) {
    TN_TRY(tn_check_tensors("index_fill_", TN_TENSORS(x)));
    tn_scope_begin();
    tn_index_put_(x, at, tn_number_for("index_fill_", value, x->dtype));
    return tn_scope_end_status();
}
