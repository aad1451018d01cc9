/* Taking and scattering by one index tensor along one axis. */
#include "backend/cpu/lookup.h"
#include "graph/write.h"
#include "ops/lookup.h"
#include "ops/rules.h"
#include "ops/view.h"

static tn_status plan_slices(const char *op, tn_tensor *x, tn_tensor *indices, int axis,
                             tn_lookup *lookup) {
    TN_TRY(tn_check_tensors(op, TN_TENSORS(x, indices)));
    TN_TRY(tn_check_axis(op, &axis, x->rank));
    return tn_lookup_slices(op, lookup, x->rank, (uint64_t)1 << axis, indices->rank, axis);
}

enum { FEW_BYTES = 8192 };

tn_tensor *tn_take_few_rows(const char *name, tn_tensor *x, tn_tensor *indices) {
    if (!tn_may_load_directly(x) || !tn_may_load_directly(indices) || indices->dtype != TN_I64 ||
        x->rank == 0 || x->count == 0 || indices->count == 0 || indices->count > FEW_BYTES ||
        indices->rank + x->rank - 1 > TN_MAX_RANK || !tn_is_contiguous(x, TN_ROW_MAJOR) ||
        !tn_is_contiguous(indices, TN_ROW_MAJOR))
        return NULL;
    int64_t rows = x->shape[0], width = tn_itemsize(x->dtype);
    tn_dims shape;
    tn_dims_set(&shape, tn_shape_of(indices));
    for (int axis = 1; axis < x->rank; axis++)
        width *= shape.sizes[shape.rank++] = x->shape[axis];
    if (width > FEW_BYTES || width * indices->count > FEW_BYTES)
        return NULL;
    tn_tensor *y = tn_tensor_alloc(name, tn_dims_ints(&shape), x->dtype, NULL);
    if (y && !TN_SIMD_PICK(tn_lookup_kernels)
                  ->get(&(tn_lookup_block){
                      tn_address(x), tn_address(y), (const int64_t *)tn_address(indices),
                      .wrap = rows, .step = width, .width = width, .last = (uint64_t)rows - 1,
                      .outer = {.size = 1}, .inner = {indices->count, 0, 1, width}})) {
        tn_release(y);
        return NULL;
    }
    return tn_result(y);
}

static tn_tensor *take(const char *op, tn_tensor *x, tn_tensor *indices, int axis) {
    tn_tensor *few =
        axis == 0 || (axis < 0 && axis == -tn_rank(x)) ? tn_take_few_rows(op, x, indices) : NULL;
    if (few)
        return few;
    tn_lookup lookup;
    if (plan_slices(op, x, indices, axis, &lookup))
        return tn_failure();
    tn_scope_begin();
    return tn_scope_end_with(tn_apply_gather(op, &lookup, TN_TENSORS(x, indices).values));
}

tn_tensor *tn_take(tn_tensor *x, tn_tensor *indices, int axis) {
    return take("take", x, indices, axis);
}

tn_tensor *tn_embedding(tn_tensor *indices, tn_tensor *weight) {
    TN_REQUIRE("embedding", indices, weight);
    if (weight->rank != 2)
        return tn_error_tensor(TN_ERROR_WRONG_RANK, "embedding",
                               "the weight must be a matrix, not of shape %s",
                               TN_SHAPE_TEXT(weight));
    return take("embedding", weight, indices, 0);
}

tn_tensor *tn_index_add(tn_tensor *x, int axis, tn_tensor *indices, tn_tensor *source) {
    const char *op = "index_add";
    TN_REQUIRE(op, x, indices, source);
    tn_lookup lookup;
    if (plan_slices(op, x, indices, axis, &lookup))
        return tn_failure();
    tn_scope_begin();
    return tn_scope_end_with(
        tn_apply_scatter(op, &lookup, TN_COMBINE_ADD, TN_TENSORS(x, indices, source).values));
}

static tn_status plan_along(const char *op, tn_tensor *x, tn_tensor *indices, int *axis,
                            tn_lookup *lookup) {
    TN_TRY(tn_check_tensors(op, TN_TENSORS(x, indices)));
    TN_TRY(tn_check_axis(op, axis, x->rank));
    if (indices->rank != x->rank)
        return tn_fail(TN_ERROR_WRONG_RANK, op, "indices of shape %s need as many axes as shape %s",
                       TN_SHAPE_TEXT(indices), TN_SHAPE_TEXT(x));
    tn_lookup_along(lookup, x->rank, *axis);
    return TN_OK;
}

tn_tensor *tn_take_along_axis(tn_tensor *x, tn_tensor *indices, int axis) {
    const char *op = "take_along_axis";
    tn_lookup lookup;
    if (plan_along(op, x, indices, &axis, &lookup))
        return tn_failure();
    tn_scope_begin();
    return tn_scope_end_with(tn_apply_gather(op, &lookup, TN_TENSORS(x, indices).values));
}

/* The corner of `x` that has the shape of `indices`, on all axes but `whole`: `x` itself if that is
 * all of it. */
static tn_tensor *corner(const char *op, tn_tensor *x, tn_tensor *indices, int whole) {
    tn_map map;
    tn_map_begin(&map, tn_shape(x));
    bool fits = x->rank == indices->rank, smaller = false;
    for (int axis = 0; fits && axis < x->rank; axis++) {
        int64_t size = axis == whole ? x->shape[axis] : indices->shape[axis];
        fits = size <= x->shape[axis];
        smaller |= size < x->shape[axis];
        tn_map_add(&map, axis, size, 1);
    }
    if (!fits)
        return tn_error_tensor(TN_ERROR_SHAPE_MISMATCH, op,
                               "indices of shape %s do not fit in shape %s", TN_SHAPE_TEXT(indices),
                               TN_SHAPE_TEXT(x));
    return smaller ? tn_apply_map(op, x, &map) : x;
}

tn_tensor *tn_gather(tn_tensor *x, int axis, tn_tensor *indices) {
    const char *op = "gather";
    tn_lookup lookup;
    if (plan_along(op, x, indices, &axis, &lookup))
        return tn_failure();
    tn_scope_begin();
    return tn_scope_end_with(
        tn_apply_gather(op, &lookup, TN_TENSORS(corner(op, x, indices, axis), indices).values));
}

/* `x` with zeros after each axis, up to the shape of `whole`. */
static tn_tensor *extended(tn_tensor *x, tn_tensor *whole) {
    int64_t widths[2 * TN_MAX_RANK];
    for (int64_t axis = 0; axis < tn_rank(x); axis++) {
        widths[2 * axis] = 0;
        widths[2 * axis + 1] = whole->shape[axis] - x->shape[axis];
    }
    return tn_pad(x, (tn_ints){widths, 2 * tn_rank(x)}, NULL);
}

static tn_tensor *scatter(const char *op, tn_combine combine, tn_tensor *x, int axis,
                          tn_tensor *indices, tn_tensor *source) {
    TN_REQUIRE(op, x, indices, source);
    tn_lookup lookup;
    if (plan_along(op, x, indices, &axis, &lookup))
        return tn_failure();
    tn_scope_begin();
    tn_tensor *table = corner(op, x, indices, axis);
    tn_tensor *values = source->rank ? corner(op, source, indices, -1) : source;
    tn_tensor *result =
        tn_apply_scatter(op, &lookup, combine, TN_TENSORS(table, indices, values).values);
    if (table != x && !result->error) {
        tn_use_device(tn_device_of(x));
        tn_tensor *inside = tn_broadcast_to(tn_ones(TN_NO_AXES, TN_BOOL), tn_shape(table));
        result = tn_where(extended(inside, x), extended(result, x), x);
    }
    return tn_scope_end_with(result);
}

tn_tensor *tn_scatter(tn_tensor *x, int axis, tn_tensor *indices, tn_tensor *source) {
    return scatter("scatter", TN_COMBINE_SET, x, axis, indices, source);
}

tn_tensor *tn_scatter_add(tn_tensor *x, int axis, tn_tensor *indices, tn_tensor *source) {
    return scatter("scatter_add", TN_COMBINE_ADD, x, axis, indices, source);
}

tn_tensor *tn_scatter_max(tn_tensor *x, int axis, tn_tensor *indices, tn_tensor *source) {
    return scatter("scatter_max", TN_COMBINE_MAX, x, axis, indices, source);
}

tn_status tn_index_add_into(tn_tensor *x, int axis, tn_tensor *indices, tn_tensor *source) {
    const char *op = "index_add_";
    tn_lookup lookup;
    TN_TRY(tn_check_tensors(op, TN_TENSORS(source)));
    TN_TRY(plan_slices(op, x, indices, axis, &lookup));
    return tn_apply_scatter_into(op, &lookup, TN_COMBINE_ADD,
                                 TN_TENSORS(x, indices, source).values);
}

tn_status tn_scatter_into(tn_combine combine, tn_tensor *x, int axis, tn_tensor *indices,
                          tn_tensor *source) {
    const char *op = combine == TN_COMBINE_SET ? "scatter_" : "scatter_add_";
    tn_lookup lookup;
    TN_TRY(tn_check_tensors(op, TN_TENSORS(source)));
    TN_TRY(plan_along(op, x, indices, &axis, &lookup));
    tn_tensor *table = corner(op, x, indices, axis);
    tn_tensor *values = source->rank ? corner(op, source, indices, -1) : source;
    TN_TRY(tn_check_tensors(op, TN_TENSORS(table, values)));
    return tn_apply_scatter_into(op, &lookup, combine, TN_TENSORS(table, indices, values).values);
}

tn_tensor *tn_one_hot(tn_tensor *labels, int64_t classes, tn_dtype dtype) {
    const char *op = "one_hot";
    TN_REQUIRE(op, labels);
    if (tn_check_rank(op, labels->rank + 1))
        return tn_failure();
    tn_dims shape;
    int64_t count;
    tn_dims_set(&shape, tn_shape(labels));
    shape.sizes[shape.rank++] = classes;
    if (tn_check_shape(op, tn_dims_ints(&shape), dtype, &count))
        return tn_failure();
    tn_scope_begin();
    tn_use_device(tn_device_of(labels));
    tn_tensor *zeros = tn_broadcast_zeros(tn_dims_ints(&shape), dtype);
    return tn_scope_end_with(
        scatter(op, TN_COMBINE_SET, zeros, -1, tn_unsqueeze(labels, -1), tn_scalar(1, dtype)));
}
