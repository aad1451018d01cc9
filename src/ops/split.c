/* Functions that give many views: the parts of one tensor, or several tensors in one shape. */
#include "ops/rules.h"

#include <limits.h>

static tn_status check_split(const char *op, tn_tensor *x, int *axis, tn_tensor **parts) {
    TN_TRY(tn_check_tensors(op, TN_TENSORS(x)));
    TN_TRY(tn_check_axis(op, axis, x->rank));
    return tn_check_pointer(op, "parts", parts);
}

/* A list of cuts may be longer than a list of axes. */
static tn_status check_cuts(const char *op, tn_ints cuts) {
    if (cuts.count < 0 || cuts.count == INT_MAX)
        return tn_fail(TN_ERROR_BAD_ARGUMENT, op, "a list cannot have %d entries", cuts.count);
    return cuts.count ? tn_check_pointer(op, "the list of integers", cuts.values) : TN_OK;
}

static tn_status check_part_count(const char *op, int count) {
    return count > 0 ? TN_OK
                     : tn_fail(TN_ERROR_BAD_ARGUMENT, op, "there must be at least one part, not %d",
                               count);
}

/* `count` parts of `length`, of which the last stops at the end of the axis. */
static tn_status cut_evenly(tn_tensor *x, int axis, int64_t length, int count, tn_tensor **parts) {
    tn_scope_begin();
    for (int i = 0; i < count; i++)
        parts[i] = tn_slice(x, axis, i * length, i == count - 1 ? TN_NONE : (i + 1) * length, 1);
    return tn_scope_end_with_tensors(parts, count);
}

tn_status tn_unstack(tn_tensor *x, int axis, tn_tensor **parts) {
    TN_TRY(check_split("unstack", x, &axis, parts));
    if (x->shape[axis] > INT_MAX)
        return tn_fail(TN_ERROR_OVERFLOW, "unstack", "axis %d of shape %s has too many entries",
                       axis, TN_SHAPE_TEXT(x));
    int count = (int)x->shape[axis];
    tn_scope_begin();
    for (int i = 0; i < count; i++)
        parts[i] = tn_select(x, axis, i);
    return tn_scope_end_with_tensors(parts, count);
}

tn_status tn_split(tn_tensor *x, int sections, int axis, tn_tensor **parts) {
    TN_TRY(check_split("split", x, &axis, parts));
    TN_TRY(check_part_count("split", sections));
    if (x->shape[axis] % sections)
        return tn_fail(TN_ERROR_UNEVEN_SPLIT, "split",
                       "axis %d of size %lld does not divide into %d equal sections; use chunk",
                       axis, (long long)x->shape[axis], sections);
    return cut_evenly(x, axis, x->shape[axis] / sections, sections, parts);
}

tn_status tn_chunk(tn_tensor *x, int chunks, int axis, tn_tensor **parts, int *count) {
    TN_TRY(check_split("chunk", x, &axis, parts));
    TN_TRY(check_part_count("chunk", chunks));
    TN_TRY(tn_check_pointer("chunk", "count", count));
    int64_t size = x->shape[axis], length = size ? (size - 1) / chunks + 1 : 0;
    *count = size ? (int)((size - 1) / length + 1) : chunks;
    return cut_evenly(x, axis, length, *count, parts);
}

tn_status tn_split_at(tn_tensor *x, tn_ints indices, int axis, tn_tensor **parts) {
    TN_TRY(check_split("split", x, &axis, parts));
    TN_TRY(check_cuts("split", indices));
    tn_scope_begin();
    for (int i = 0; i <= indices.count; i++)
        parts[i] = tn_slice(x, axis, i ? indices.values[i - 1] : TN_NONE,
                            i < indices.count ? indices.values[i] : TN_NONE, 1);
    return tn_scope_end_with_tensors(parts, indices.count + 1);
}

tn_status tn_split_with_sizes(tn_tensor *x, tn_ints sizes, int axis, tn_tensor **parts) {
    const char *op = "split_with_sizes";
    TN_TRY(check_split(op, x, &axis, parts));
    TN_TRY(check_cuts(op, sizes));
    int64_t left = x->shape[axis], start = 0;
    for (int i = 0; i < sizes.count && left >= 0; i++)
        left = sizes.values[i] < 0 ? -1 : left - sizes.values[i];
    if (left != 0)
        return tn_fail(TN_ERROR_UNEVEN_SPLIT, op, "sizes %s do not make up axis %d of size %lld",
                       tn_ints_text(sizes).text, axis, (long long)x->shape[axis]);
    tn_scope_begin();
    for (int i = 0; i < sizes.count; start += sizes.values[i++])
        parts[i] = tn_narrow(x, axis, start, sizes.values[i]);
    return tn_scope_end_with_tensors(parts, sizes.count);
}

tn_status tn_broadcast_arrays(tn_tensors tensors, tn_tensor **views) {
    const char *op = "broadcast_arrays";
    TN_TRY(tn_check_tensors(op, tensors));
    if (tensors.count)
        TN_TRY(tn_check_pointer(op, "views", views));
    tn_dims shape;
    shape.rank = 0;
    for (int i = 0; i < tensors.count; i++)
        TN_TRY(tn_broadcast_into(op, &shape, tn_shape(tensors.values[i])));
    tn_scope_begin();
    for (int i = 0; i < tensors.count; i++)
        views[i] = tn_broadcast_to(tensors.values[i], tn_dims_ints(&shape));
    return tn_scope_end_with_tensors(views, tensors.count);
}

tn_status tn_broadcast_shapes(const tn_ints *shapes, int count, int64_t *sizes, int *rank) {
    const char *op = "broadcast_shapes";
    TN_TRY(tn_check_pointer(op, "rank", rank));
    if (count > 0)
        TN_TRY(tn_check_pointer(op, "shapes", shapes));
    tn_dims shape;
    shape.rank = 0;
    for (int i = 0; i < count; i++) {
        int64_t elements;
        TN_TRY(tn_check_shape(op, shapes[i], TN_BOOL, &elements));
        TN_TRY(tn_broadcast_into(op, &shape, shapes[i]));
    }
    if (shape.rank)
        TN_TRY(tn_check_pointer(op, "sizes", sizes));
    for (int axis = 0; axis < shape.rank; axis++)
        sizes[axis] = shape.sizes[axis];
    *rank = shape.rank;
    return TN_OK;
}
