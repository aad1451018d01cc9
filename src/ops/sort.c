/* Sorting, selecting and searching. Sorted values are differentiated as a gather by their indices.
 */
#include "ops/sort.h"

#include "kernel/sort.h"
#include "ops/lookup.h"
#include "ops/rules.h"

#define ORDERED (TN_KIND_BOOL | TN_KIND_REAL)

static const tn_op argsort_op;

static tn_status infer_sort(const tn_call *call, tn_tensor **outputs) {
    const tn_sort_params *params = call->attrs;
    const tn_tensor *x = call->inputs.values[0];
    tn_dims shape;
    tn_dims_set(&shape, tn_shape_of(x));
    shape.sizes[params->axis] = params->count;
    outputs[0] =
        tn_tensor_new(call->name, tn_dims_ints(&shape), params->indices ? TN_I64 : x->dtype, NULL);
    return outputs[0] ? TN_OK : tn_raised();
}

/* The values that sorted indices stand for. None is taken twice, so their gradients need no sums.
 */
static tn_tensor *values_at(const char *op, tn_tensor *x, tn_tensor *indices, int axis) {
    TN_REQUIRE(op, indices);
    tn_lookup lookup;
    tn_lookup_along(&lookup, x->rank, axis);
    lookup.distinct = true;
    return tn_apply_gather(op, &lookup, TN_TENSORS(x, indices).values);
}

static void expand_sort(const tn_call *call, tn_tensor **outputs) {
    tn_sort_params params = *(const tn_sort_params *)call->attrs;
    tn_tensor *x = call->inputs.values[0];
    params.indices = true;
    outputs[0] = values_at(call->name, x, tn_apply(TN_CALL(&argsort_op, call->name, &params, x)),
                           params.axis);
}

static void batch_sort(const tn_call *call, const bool *batched, int64_t size,
                       tn_tensor **outputs) {
    (void)batched, (void)size;
    tn_sort_params params = *(const tn_sort_params *)call->attrs;
    params.axis++;
    outputs[0] = tn_apply(TN_CALL(call->op, call->name, &params, call->inputs.values[0]));
}

static const tn_op sort_op = {
    .infer = infer_sort,
    .primitive = TN_PRIMITIVE_SORT,
    .expand = expand_sort,
    .batch = batch_sort,
};

static const tn_op argsort_op = {
    .infer = infer_sort,
    .primitive = TN_PRIMITIVE_SORT,
    .batch = batch_sort,
};

static tn_tensor *apply_sort(const char *op, tn_tensor *x, tn_sort_params params) {
    return tn_apply(TN_CALL(params.indices ? &argsort_op : &sort_op, op, &params, x));
}

static tn_status check_sort(const char *op, tn_tensor *x, int *axis) {
    TN_TRY(tn_check_tensors(op, TN_TENSORS(x)));
    TN_TRY(tn_check_dtype(op, x->dtype, ORDERED));
    return tn_check_axis(op, axis, x->rank);
}

tn_tensor *tn_sort(tn_tensor *x, int axis, bool descending) {
    if (check_sort("sort", x, &axis))
        return tn_failure();
    return apply_sort("sort", x, (tn_sort_params){0, x->shape[axis], axis, descending, false});
}

tn_tensor *tn_argsort(tn_tensor *x, int axis, bool descending) {
    if (check_sort("argsort", x, &axis))
        return tn_failure();
    return apply_sort("argsort", x, (tn_sort_params){0, x->shape[axis], axis, descending, true});
}

tn_tensor *tn_sorted_window(const char *op, tn_tensor *x, int64_t first, int64_t count) {
    return apply_sort(op, x, (tn_sort_params){first, count, tn_rank(x) - 1, false, false});
}

tn_status tn_end_with_results(tn_tensor **results, tn_tensor **const *places, int count) {
    for (int i = 0; i < count; i++)
        if (!places[i])
            results[i] = NULL;
    tn_status status = tn_scope_end_with_tensors(results, count);
    for (int i = 0; i < count; i++)
        if (places[i])
            *places[i] = results[i];
    return status;
}

static tn_status check_topk(tn_tensor *x, int64_t k, int *axis) {
    TN_TRY(check_sort("topk", x, axis));
    if (k < 0 || k > x->shape[*axis])
        return tn_fail(TN_ERROR_BAD_ARGUMENT, "topk",
                       "k is %lld, but axis %d of shape %s has %lld entries", (long long)k, *axis,
                       TN_SHAPE_TEXT(x), (long long)x->shape[*axis]);
    return TN_OK;
}

tn_status tn_topk(tn_tensor *x, int64_t k, int axis, bool largest, tn_tensor **values,
                  tn_tensor **indices) {
    tn_scope_begin();
    tn_tensor *results[2] = {NULL, NULL};
    if (!check_topk(x, k, &axis)) {
        results[1] = apply_sort("topk", x, (tn_sort_params){0, k, axis, largest, true});
        results[0] = values ? values_at("topk", x, results[1], axis) : NULL;
    }
    return tn_end_with_results(results, (tn_tensor * *const[]){values, indices}, 2);
}

static tn_status infer_search(const tn_call *call, tn_tensor **outputs) {
    outputs[0] = tn_tensor_new(call->name, tn_shape_of(call->inputs.values[1]), TN_I64, NULL);
    return outputs[0] ? TN_OK : tn_raised();
}

static void batch_search(const tn_call *call, const bool *batched, int64_t size,
                         tn_tensor **outputs) {
    tn_tensor *rows = call->inputs.values[0];
    tn_tensor *inputs[] = {rows->rank == 1 ? rows : tn_with_batch(rows, batched[0], size),
                           tn_with_batch(call->inputs.values[1], batched[1], size)};
    tn_call whole = tn_call_on(call, inputs);
    outputs[0] = tn_apply(&whole);
}

static const tn_op search_op = {
    .infer = infer_search,
    .primitive = TN_PRIMITIVE_SEARCH,
    .batch = batch_search,
};

tn_tensor *tn_search_rows(const char *op, tn_tensor *rows, tn_tensor *values, tn_side side) {
    tn_search_params params = {side == TN_SIDE_RIGHT};
    return tn_apply(TN_CALL(&search_op, op, &params, rows, values));
}

static tn_status check_search(tn_tensor *sorted, tn_tensor *values, tn_side side,
                              tn_tensor *sorter) {
    const char *op = "searchsorted";
    TN_TRY(tn_check_tensors(op, TN_TENSORS(sorted, values, sorter ? sorter : sorted)));
    TN_TRY(tn_check_same_dtype(op, sorted->dtype, values->dtype));
    TN_TRY(tn_check_dtype(op, sorted->dtype, ORDERED));
    if (sorted->rank != 1)
        return tn_fail(TN_ERROR_WRONG_RANK, op,
                       "the sorted tensor must have one axis, not shape %s", TN_SHAPE_TEXT(sorted));
    if (side != TN_SIDE_LEFT && side != TN_SIDE_RIGHT)
        return tn_fail(TN_ERROR_BAD_ARGUMENT, op, "%d is not a tn_side", (int)side);
    if (sorter && !tn_ints_equal(tn_shape_of(sorter), tn_shape_of(sorted)))
        return tn_fail(TN_ERROR_SHAPE_MISMATCH, op,
                       "the sorter has shape %s, and the tensor that it sorts %s",
                       TN_SHAPE_TEXT(sorter), TN_SHAPE_TEXT(sorted));
    return TN_OK;
}

tn_tensor *tn_searchsorted(tn_tensor *sorted, tn_tensor *values, tn_side side, tn_tensor *sorter) {
    if (check_search(sorted, values, side, sorter))
        return tn_failure();
    tn_scope_begin();
    tn_tensor *row = sorter ? tn_take(sorted, sorter, 0) : sorted;
    return tn_scope_end_with(tn_search_rows("searchsorted", row, values, side));
}
