/* Reshaping: a view whenever the strides allow one. */
#include "graph/write.h"
#include "ops/rules.h"

/* Finds the strides with which `shape` lists the elements of `x` in the same row-major order. Runs
 * of axes that step evenly through memory are split and merged freely; no axis can span two. */
static bool restride(const tn_tensor *x, tn_ints shape, int64_t *strides) {
    if (tn_is_contiguous(x, TN_ROW_MAJOR)) {
        tn_dense_strides(shape, NULL, strides);
        return true;
    }
    int axis = x->rank - 1;
    int64_t left = 1, stride = 1; /* of the current run: the entries not yet used, and their step */
    for (int place = shape.count - 1; place >= 0; place--) {
        int64_t size = shape.values[place];
        for (; left % size != 0; axis--) {
            if (x->shape[axis] == 1)
                continue;
            if (left == 1)
                stride = x->strides[axis];
            else if (x->strides[axis] != stride * left)
                return false;
            left *= x->shape[axis];
        }
        strides[place] = stride;
        stride *= size;
        left /= size;
    }
    return true;
}

static tn_ints shape_of(const tn_call *call) {
    return (tn_ints){call->attrs, (int)(call->attrs_size / sizeof(int64_t))};
}

static tn_status infer(const tn_call *call, tn_tensor **outputs) {
    const tn_tensor *x = call->inputs.values[0];
    int64_t strides[TN_MAX_RANK];
    restride(x, shape_of(call), strides);
    outputs[0] = tn_tensor_view(x, shape_of(call), strides, x->offset);
    return TN_OK;
}

static void vjp(const tn_rule *rule, tn_tensor **grads) {
    grads[0] = tn_reshape(rule->seeds[0], tn_shape(rule->inputs[0]));
}

static void jvp(const tn_rule *rule, tn_tensor **tangents) {
    tangents[0] = tn_reshape(rule->seeds[0], shape_of(rule->call));
}

static void batch(const tn_call *call, const bool *batched, int64_t size, tn_tensor **outputs) {
    (void)batched;
    tn_ints each = shape_of(call);
    int64_t sizes[TN_MAX_RANK + 1] = {size};
    for (int i = 0; i < each.count; i++)
        sizes[i + 1] = each.values[i];
    outputs[0] = tn_reshape(call->inputs.values[0], (tn_ints){sizes, each.count + 1});
}

static const tn_op reshape_op = {
    .infer = infer, .is_view = true, .vjp = vjp, .jvp = jvp, .batch = batch};

static tn_tensor *reshape(const char *name, tn_tensor *x, const tn_dims *shape) {
    int64_t strides[TN_MAX_RANK];
    bool is_view = restride(x, tn_dims_ints(shape), strides);
    if (is_view && tn_is_bare(x))
        return tn_bare_view(tn_tensor_view(x, tn_dims_ints(shape), strides, x->offset), x);
    tn_call call = {
        &reshape_op, name, {&x, 1}, shape->sizes, (size_t)shape->rank * sizeof(int64_t), 1};
    if (is_view)
        return tn_apply(&call);
    tn_scope_begin();
    x = tn_copy_in_order(x, TN_ROW_MAJOR);
    return tn_scope_end_with(tn_apply(&call));
}

tn_tensor *tn_reshape(tn_tensor *x, tn_ints shape) {
    TN_REQUIRE("reshape", x);
    if (tn_check_ints("reshape", shape))
        return tn_failure();
    tn_dims dims;
    tn_dims_set(&dims, shape);
    int unknown = -1;
    bool valid = true;
    for (int i = 0; i < dims.rank; i++) {
        if (dims.sizes[i] >= 0)
            continue;
        valid &= unknown < 0 && dims.sizes[i] == -1;
        dims.sizes[unknown = i] = 1;
    }
    int64_t count;
    if (tn_check_shape("reshape", tn_dims_ints(&dims), x->dtype, &count))
        return tn_failure();
    if (unknown >= 0 && (valid &= count > 0))
        count *= dims.sizes[unknown] = x->count / count;
    if (!valid || count != x->count)
        return tn_error_tensor(TN_ERROR_BAD_RESHAPE, "reshape", "shape %s cannot become %s",
                               TN_SHAPE_TEXT(x), tn_ints_text(shape).text);
    return reshape("reshape", x, &dims);
}

tn_tensor *tn_flatten(tn_tensor *x, int start_axis, int end_axis) {
    tn_dims dims;
    if (x && !x->error && start_axis == 0 && end_axis == -1) {
        dims.rank = 1;
        dims.sizes[0] = x->count;
        return reshape("flatten", x, &dims);
    }
    TN_REQUIRE("flatten", x);
    int rank = x->rank ? x->rank : 1;
    if (tn_check_axis("flatten", &start_axis, rank) || tn_check_axis("flatten", &end_axis, rank))
        return tn_failure();
    if (start_axis > end_axis)
        return tn_error_tensor(TN_ERROR_BAD_ARGUMENT, "flatten",
                               "the start axis %d comes after the end axis %d", start_axis,
                               end_axis);
    dims.rank = 0;
    for (int i = 0; i < rank; i++) {
        if (i <= start_axis || i > end_axis)
            dims.sizes[dims.rank++] = 1;
        dims.sizes[dims.rank - 1] *= x->rank ? x->shape[i] : 1;
    }
    return reshape("flatten", x, &dims);
}
