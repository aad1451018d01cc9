/* The public views, each of which builds an affine map. */
#include "ops/view.h"

#include "graph/write.h"
#include "ops/rules.h"

#include <inttypes.h>

/* The view in which one axis is `length` entries `step` apart from `start`, all of which exist. */
static void map_range(tn_map *map, const tn_tensor *x, int axis, int64_t start, int64_t length,
                      int64_t step) {
    tn_map_begin(map, tn_shape_of(x));
    map->entries[axis].start = length ? start : 0;
    for (int i = 0; i < x->rank; i++)
        tn_map_add(map, i, i == axis ? length : x->shape[i], i == axis ? step : 1);
}

/* tn_check_tensors for one, where a call would be a tenth of the work. */
static inline bool is_refused(const char *op, tn_tensor *x) {
    return (!x || x->error) && tn_check_tensors(op, TN_TENSORS(x));
}

/* tn_check_axis, likewise. */
static inline bool is_no_axis(const char *op, int *axis, int rank) {
    if (*axis < -rank || *axis >= rank)
        return tn_check_axis(op, axis, rank);
    *axis += *axis < 0 ? rank : 0;
    return false;
}

static tn_tensor *permute_by_map(const char *op, tn_tensor *x, const int64_t *axes) {
    tn_map map;
    tn_map_begin(&map, tn_shape_of(x));
    for (int i = 0; i < x->rank; i++)
        tn_map_keep(&map, (int)(axes[i] < 0 ? axes[i] + x->rank : axes[i]));
    return tn_apply_map(op, x, &map);
}

tn_tensor *tn_permute(const char *op, tn_tensor *x, const int64_t *axes) {
    if (!tn_is_bare(x))
        return permute_by_map(op, x, axes);
    tn_tensor *view = tn_tensor_begin_view(x, x->rank);
    if (!view)
        return tn_failure();
    view->count = x->count;
    for (int i = 0; i < x->rank; i++) {
        int64_t axis = axes[i] < 0 ? axes[i] + x->rank : axes[i];
        view->shape[i] = x->shape[axis];
        view->strides[i] = x->strides[axis];
    }
    return tn_bare_view(view, x);
}

tn_tensor *tn_permute_dims(tn_tensor *x, tn_ints axes) {
    if (is_refused("permute_dims", x))
        return tn_failure();
    uint64_t mask;
    if (axes.count != x->rank)
        return tn_error_tensor(TN_ERROR_WRONG_RANK, "permute_dims",
                               "axes %s do not list the %d axes of shape %s",
                               tn_ints_text(axes).text, x->rank, TN_SHAPE_TEXT(x));
    return tn_check_axes("permute_dims", axes, x->rank, &mask)
               ? tn_failure()
               : tn_permute("permute_dims", x, axes.values);
}

static tn_tensor *swap(const char *op, tn_tensor *x, int axis1, int axis2) {
    if (is_no_axis(op, &axis1, x->rank) || is_no_axis(op, &axis2, x->rank))
        return tn_failure();
    int64_t axes[TN_MAX_RANK];
    for (int i = 0; i < x->rank; i++)
        axes[i] = i == axis1 ? axis2 : i == axis2 ? axis1 : i;
    return tn_permute(op, x, axes);
}

tn_tensor *tn_swapaxes(tn_tensor *x, int axis1, int axis2) {
    if (is_refused("swapaxes", x))
        return tn_failure();
    return swap("swapaxes", x, axis1, axis2);
}

tn_tensor *tn_matrix_transpose(tn_tensor *x) {
    if (is_refused("matrix_transpose", x))
        return tn_failure();
    if (x->rank < 2)
        return tn_error_tensor(TN_ERROR_WRONG_RANK, "matrix_transpose",
                               "shape %s has fewer than 2 axes", TN_SHAPE_TEXT(x));
    return swap("matrix_transpose", x, -2, -1);
}

tn_tensor *tn_moveaxis(tn_tensor *x, tn_ints source, tn_ints destination) {
    if (is_refused("moveaxis", x))
        return tn_failure();
    uint64_t moved, taken;
    if (tn_check_axes("moveaxis", source, x->rank, &moved) ||
        tn_check_axes("moveaxis", destination, x->rank, &taken))
        return tn_failure();
    if (source.count != destination.count || source.count < 0)
        return tn_error_tensor(TN_ERROR_BAD_ARGUMENT, "moveaxis",
                               "axes %s and their places %s differ in number",
                               tn_ints_text(source).text, tn_ints_text(destination).text);
    int64_t axes[TN_MAX_RANK];
    for (int i = 0; i < source.count; i++)
        axes[(destination.values[i] + x->rank) % x->rank] = source.values[i];
    for (int place = 0, next = 0; place < x->rank; place++) {
        if (taken >> place & 1)
            continue;
        while (moved >> next & 1)
            next++;
        axes[place] = next++;
    }
    return tn_permute("moveaxis", x, axes);
}

tn_tensor *tn_squeeze(tn_tensor *x, tn_ints axes) {
    if (is_refused("squeeze", x))
        return tn_failure();
    uint64_t mask;
    if (tn_check_axes("squeeze", axes, x->rank, &mask))
        return tn_failure();
    tn_map map;
    tn_map_begin(&map, tn_shape_of(x));
    for (int i = 0; i < x->rank; i++) {
        bool listed = mask >> i & 1;
        if (listed && x->shape[i] != 1 && axes.count >= 0)
            return tn_error_tensor(TN_ERROR_BAD_ARGUMENT, "squeeze",
                                   "axis %d of shape %s does not have size 1", i, TN_SHAPE_TEXT(x));
        if (!listed || x->shape[i] != 1)
            tn_map_keep(&map, i);
    }
    return tn_apply_map("squeeze", x, &map);
}

/* `count` new axes, at the places in `mask`. */
static inline tn_tensor *add_axes(const char *op, tn_tensor *x, int count, uint64_t mask) {
    tn_map map;
    tn_map_begin(&map, tn_shape_of(x));
    for (int place = 0, next = 0; place < x->rank + count; place++)
        if (mask >> place & 1)
            tn_map_add(&map, -1, 1, 0);
        else
            tn_map_keep(&map, next++);
    return tn_apply_map(op, x, &map);
}

tn_tensor *tn_expand_dims(tn_tensor *x, tn_ints axes) {
    const char *op = "expand_dims";
    uint64_t mask;
    if (is_refused(op, x) || tn_check_ints(op, axes) || tn_check_rank(op, x->rank + axes.count) ||
        tn_check_axes(op, axes, x->rank + axes.count, &mask))
        return tn_failure();
    return add_axes(op, x, axes.count, mask);
}

tn_tensor *tn_unsqueeze(tn_tensor *x, int axis) {
    if (is_refused("unsqueeze", x) || tn_check_rank("unsqueeze", x->rank + 1) ||
        is_no_axis("unsqueeze", &axis, x->rank + 1))
        return tn_failure();
    return add_axes("unsqueeze", x, 1, (uint64_t)1 << axis);
}

tn_tensor *tn_broadcast_to(tn_tensor *x, tn_ints shape) {
    if (is_refused("broadcast_to", x))
        return tn_failure();
    if (tn_check_ints("broadcast_to", shape))
        return tn_failure();
    if (!tn_broadcasts_to(tn_shape_of(x), shape))
        return tn_error_tensor(TN_ERROR_BROADCAST, "broadcast_to",
                               "shape %s does not broadcast to %s", TN_SHAPE_TEXT(x),
                               tn_ints_text(shape).text);
    tn_map map;
    tn_map_begin(&map, tn_shape_of(x));
    for (int place = 0; place < shape.count; place++) {
        int axis = place - (shape.count - x->rank);
        bool kept = axis >= 0 && x->shape[axis] == shape.values[place];
        tn_map_add(&map, kept ? axis : -1, shape.values[place], 1);
    }
    return tn_apply_map("broadcast_to", x, &map);
}

/* The slice `start:stop:step` of each axis in `mask`. */
static tn_tensor *slice_axes(const char *op, tn_tensor *x, uint64_t mask, int64_t start,
                             int64_t stop, int64_t step) {
    tn_map map;
    tn_map_begin(&map, tn_shape_of(x));
    for (int i = 0; i < x->rank; i++)
        if (!(mask >> i & 1))
            tn_map_keep(&map, i);
        else if (tn_map_slice(op, &map, i, start, stop, step))
            return tn_failure();
    return tn_apply_map(op, x, &map);
}

tn_tensor *tn_slice(tn_tensor *x, int axis, int64_t start, int64_t stop, int64_t step) {
    if (is_refused("slice", x))
        return tn_failure();
    return is_no_axis("slice", &axis, x->rank)
               ? tn_failure()
               : slice_axes("slice", x, (uint64_t)1 << axis, start, stop, step);
}

tn_tensor *tn_flip(tn_tensor *x, tn_ints axes) {
    if (is_refused("flip", x))
        return tn_failure();
    uint64_t mask;
    return tn_check_axes("flip", axes, x->rank, &mask)
               ? tn_failure()
               : slice_axes("flip", x, mask, TN_NONE, TN_NONE, -1);
}

tn_tensor *tn_narrow(tn_tensor *x, int axis, int64_t start, int64_t length) {
    if (is_refused("narrow", x) || is_no_axis("narrow", &axis, x->rank))
        return tn_failure();
    int64_t size = x->shape[axis], first = start < 0 ? start + size : start;
    if (first < 0 || length < 0 || length > size - first)
        return tn_error_tensor(TN_ERROR_BAD_ARGUMENT, "narrow",
                               "%" PRId64 " entries from %" PRId64
                               " do not fit axis %d of shape %s",
                               length, start, axis, TN_SHAPE_TEXT(x));
    tn_map map;
    map_range(&map, x, axis, first, length, 1);
    return tn_apply_map("narrow", x, &map);
}

tn_tensor *tn_select(tn_tensor *x, int axis, int64_t index) {
    if (is_refused("select", x))
        return tn_failure();
    tn_map map;
    tn_map_begin(&map, tn_shape_of(x));
    if (is_no_axis("select", &axis, x->rank) || tn_map_select("select", &map, axis, index))
        return tn_failure();
    for (int i = 0; i < x->rank; i++)
        if (i != axis)
            tn_map_keep(&map, i);
    return tn_apply_map("select", x, &map);
}

tn_tensor *tn_diagonal(tn_tensor *x, int64_t offset, int axis1, int axis2) {
    if (is_refused("diagonal", x))
        return tn_failure();
    uint64_t mask;
    if (tn_check_axes("diagonal", TN_AXES(axis1, axis2), x->rank, &mask))
        return tn_failure();
    int shifted = ((offset < 0 ? axis1 : axis2) + x->rank) % x->rank;
    int other = ((offset < 0 ? axis2 : axis1) + x->rank) % x->rank;
    int64_t length = offset < 0 ? x->shape[shifted] + offset : x->shape[shifted] - offset;
    length = length < 0 ? 0 : length < x->shape[other] ? length : x->shape[other];
    tn_map map;
    tn_map_begin(&map, tn_shape_of(x));
    map.entries[shifted].start = length == 0 ? 0 : offset < 0 ? -offset : offset;
    for (int i = 0; i < x->rank; i++)
        if (!(mask >> i & 1))
            tn_map_keep(&map, i);
    tn_map_add(&map, shifted, length, 1);
    map.entries[map.rank - 1].twin = other;
    return tn_apply_map("diagonal", x, &map);
}

tn_tensor *tn_sliding_window_view(tn_tensor *x, int axis, int64_t size, int64_t step) {
    const char *op = "sliding_window_view";
    if (is_refused(op, x) || is_no_axis(op, &axis, x->rank))
        return tn_failure();
    if (size < 0 || size > x->shape[axis] || step < 1)
        return tn_error_tensor(TN_ERROR_BAD_ARGUMENT, op,
                               "windows of %" PRId64 ", %" PRId64
                               " apart, do not fit axis %d of shape %s",
                               size, step, axis, TN_SHAPE_TEXT(x));
    tn_map map;
    map_range(&map, x, axis, 0, (x->shape[axis] - size) / step + 1, step);
    tn_map_add(&map, axis, size, 1);
    return tn_apply_map(op, x, &map);
}
