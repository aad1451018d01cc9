/* Joining tensors, along an axis that they have or along a new one. */
#include "ops/autocast.h"
#include "ops/rules.h"
#include "ops/runs.h"

typedef struct {
    int axis;
    int stacks; /* whether the axis is a new one */
} join_attrs;

static tn_status check_piece(const tn_call *call, int i) {
    const join_attrs *attrs = call->attrs;
    const tn_tensor *first = call->inputs.values[0], *piece = call->inputs.values[i];
    if (piece->dtype != first->dtype)
        return tn_fail(TN_ERROR_DTYPE_MISMATCH, call->name,
                       "tensor %d is %s, but tensor 0 is %s; convert one with tn_astype", i,
                       tn_dtype_name(piece->dtype), tn_dtype_name(first->dtype));
    bool fits = piece->rank == first->rank;
    for (int axis = 0; fits && axis < first->rank; axis++)
        fits = piece->shape[axis] == first->shape[axis] || (axis == attrs->axis && !attrs->stacks);
    if (fits)
        return TN_OK;
    return tn_fail(TN_ERROR_SHAPE_MISMATCH, call->name,
                   "tensor %d has shape %s, which does not join tensor 0's %s along axis %d", i,
                   TN_SHAPE_TEXT(piece), TN_SHAPE_TEXT(first), attrs->axis);
}

/* The result has the memory order of its largest piece, in which a new axis keeps its place. */
static tn_tensor *new_result(const tn_call *call, tn_ints shape) {
    const join_attrs *attrs = call->attrs;
    const tn_tensor *guide = call->inputs.values[0];
    for (int i = 1; i < call->inputs.count; i++)
        if (call->inputs.values[i]->count > guide->count)
            guide = call->inputs.values[i];
    if (shape.count > TN_MAX_RANK || tn_is_contiguous(guide, TN_ROW_MAJOR))
        return tn_tensor_new(call->name, shape, guide->dtype, NULL);
    int64_t strides[TN_MAX_RANK], order[TN_MAX_RANK];
    strides[attrs->axis] = 0;
    for (int axis = 0; axis < guide->rank; axis++)
        strides[axis + (attrs->stacks && axis >= attrs->axis)] =
            guide->shape[axis] > 1 ? guide->strides[axis] : 0;
    tn_stride_order(shape, strides, order);
    return tn_tensor_new(call->name, shape, guide->dtype, order);
}

static tn_status infer_join(const tn_call *call, tn_tensor **outputs) {
    const join_attrs *attrs = call->attrs;
    const tn_tensor *first = call->inputs.values[0];
    int64_t length = 0, shape[TN_MAX_RANK + 1];
    for (int i = 0; i < call->inputs.count; i++) {
        TN_TRY(check_piece(call, i));
        if (__builtin_add_overflow(
                length, attrs->stacks ? 1 : call->inputs.values[i]->shape[attrs->axis], &length))
            return tn_fail(TN_ERROR_OVERFLOW, call->name, "the size of axis %d overflows 64 bits",
                           attrs->axis);
    }
    for (int axis = 0; axis < first->rank; axis++)
        shape[axis + (attrs->stacks && axis >= attrs->axis)] = first->shape[axis];
    shape[attrs->axis] = length;
    *outputs = new_result(call, (tn_ints){shape, first->rank + attrs->stacks});
    return TN_OK;
}

static tn_status run_join(const tn_call *call, tn_tensor *const *outputs) {
    const join_attrs *attrs = call->attrs;
    const tn_tensor *whole = *outputs;
    int64_t strides[TN_MAX_RANK], offset = whole->offset;
    for (int axis = 0; axis < whole->rank - attrs->stacks; axis++)
        strides[axis] = whole->strides[axis + (attrs->stacks && axis >= attrs->axis)];
    for (int i = 0; i < call->inputs.count; i++) {
        tn_tensor *piece = call->inputs.values[i];
        TN_TRY(tn_copy_to_place(call->name, whole, tn_shape_of(piece), strides, offset, piece));
        offset += whole->strides[attrs->axis] * (attrs->stacks ? 1 : piece->shape[attrs->axis]);
    }
    return TN_OK;
}

static void vjp_join(const tn_rule *rule, tn_tensor **grads) {
    const join_attrs *attrs = rule->call->attrs;
    int64_t start = 0;
    for (int i = 0; i < rule->call->inputs.count; i++) {
        int64_t length = attrs->stacks ? 1 : rule->inputs[i]->shape[attrs->axis];
        if (rule->wanted[i])
            grads[i] = attrs->stacks ? tn_select(rule->seeds[0], attrs->axis, start)
                                     : tn_narrow(rule->seeds[0], attrs->axis, start, length);
        start += length;
    }
}

static void batch_join(const tn_call *call, const bool *batched, int64_t size,
                       tn_tensor **outputs) {
    join_attrs attrs = *(const join_attrs *)call->attrs;
    tn_tensor **pieces = tn_scope_alloc((size_t)call->inputs.count, sizeof(tn_tensor *));
    for (int i = 0; pieces && i < call->inputs.count; i++)
        pieces[i] = tn_with_batch(call->inputs.values[i], batched[i], size);
    tn_call whole = tn_call_on(call, pieces);
    attrs.axis++;
    whole.attrs = &attrs;
    *outputs = pieces ? tn_apply(&whole) : tn_failure();
}

static const tn_op join_op = {.infer = infer_join,
                              .run = run_join,
                              .vjp = vjp_join,
                              .jvp = tn_jvp_linear,
                              .batch = batch_join};

static tn_tensor *join(const char *op, tn_tensors tensors, join_attrs attrs) {
    if (tensors.count < 1)
        return tn_error_tensor(TN_ERROR_TOO_FEW_TENSORS, op, "it needs at least one tensor");
    if (tn_check_tensors(op, tensors) ||
        tn_check_axis(op, &attrs.axis, tensors.values[0]->rank + attrs.stacks))
        return tn_failure();
    tn_call call = {&join_op, op, tensors, &attrs, sizeof attrs, 1};
    return tn_autocast_mixes(tensors) ? tn_apply_widened(&call) : tn_apply(&call);
}

tn_tensor *tn_concat(tn_tensors tensors, int axis) {
    return join("concat", tensors, (join_attrs){axis, false});
}

tn_tensor *tn_stack(tn_tensors tensors, int axis) {
    return join("stack", tensors, (join_attrs){axis, true});
}
