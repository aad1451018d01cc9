/* Padding. A constant takes one pass; the other modes join entries of `x` to one axis at a time. */
#include "kernel/emit.h"
#include "ops/program.h"
#include "ops/rules.h"
#include "ops/view.h"

#include <string.h>

enum { SHORT_ROW_BYTES = 256 };

/* The attributes are one of these for each axis. The inputs are `x` and the 0-d constant. */
typedef struct {
    int64_t before, after;
} margins;

static tn_status padded_shape(const tn_tensor *x, const margins *widths, tn_dims *shape) {
    tn_dims_set(shape, tn_shape_of(x));
    for (int axis = 0; axis < x->rank; axis++) {
        int64_t *size = &shape->sizes[axis];
        if (__builtin_add_overflow(*size, widths[axis].before, size) ||
            __builtin_add_overflow(*size, widths[axis].after, size))
            return tn_fail(TN_ERROR_OVERFLOW, "pad", "the size of axis %d overflows 64 bits", axis);
    }
    int64_t count;
    return tn_check_shape("pad", tn_dims_ints(shape), x->dtype, &count);
}

static tn_status infer_pad(const tn_call *call, tn_tensor **outputs) {
    const tn_tensor *x = call->inputs.values[0];
    tn_dims shape;
    TN_TRY(padded_shape(x, call->attrs, &shape));
    *outputs = tn_tensor_new(call->name, tn_dims_ints(&shape), x->dtype, NULL);
    return TN_OK;
}

static tn_status copy_to_box(tn_tensor *whole, const tn_dims *box, int64_t offset,
                             tn_tensor *source) {
    tn_tensor *place = tn_tensor_view(whole, tn_dims_ints(box), whole->strides, offset);
    tn_status status = place ? tn_run_copy("pad", place, source) : tn_last_error()->code;
    tn_release(place);
    return status;
}

/* Fills both margins of each axis in turn, while the box that is left shrinks to `x`. Margins at
 * the ends of short rows touch most cache lines anyway, and one dense fill is then faster. */
static tn_status run_pad(const tn_call *call, tn_tensor *const *outputs) {
    const margins *widths = call->attrs;
    tn_tensor *x = call->inputs.values[0], *constant = call->inputs.values[1], *whole = *outputs;
    int64_t offset = whole->offset;
    tn_dims box;
    tn_dims_set(&box, tn_shape_of(whole));
    int last = x->rank - 1;
    bool filled = last >= 0 && whole->shape[last] > x->shape[last] &&
                  x->shape[last] * tn_itemsize(x->dtype) <= SHORT_ROW_BYTES;
    if (filled)
        TN_TRY(tn_run_copy("pad", whole, constant));
    for (int axis = 0; axis < x->rank; axis++) {
        box.sizes[axis] = widths[axis].before;
        if (box.sizes[axis] && !filled)
            TN_TRY(copy_to_box(whole, &box, offset, constant));
        offset += widths[axis].before * whole->strides[axis];
        box.sizes[axis] = widths[axis].after;
        if (box.sizes[axis] && !filled)
            TN_TRY(
                copy_to_box(whole, &box, offset + x->shape[axis] * whole->strides[axis], constant));
        box.sizes[axis] = x->shape[axis];
    }
    return copy_to_box(whole, &box, offset, x);
}

static void vjp_pad(const tn_rule *rule, tn_tensor **grads) {
    const margins *widths = rule->call->attrs;
    const tn_tensor *x = rule->inputs[0];
    tn_map map;
    tn_map_begin(&map, tn_shape(rule->seeds[0]));
    for (int axis = 0; axis < x->rank; axis++)
        tn_map_slice("pad", &map, axis, widths[axis].before, widths[axis].before + x->shape[axis],
                     1);
    grads[0] = tn_apply_map("pad", rule->seeds[0], &map);
}

static void batch_pad(const tn_call *call, const bool *batched, int64_t size, tn_tensor **outputs) {
    (void)batched, (void)size;
    margins widths[TN_MAX_RANK + 1];
    widths[0] = (margins){0, 0};
    memcpy(widths + 1, call->attrs, call->attrs_size);
    *outputs = tn_apply(&(tn_call){call->op, call->name, call->inputs, widths,
                                   call->attrs_size + sizeof *widths, 1});
}

static const tn_op pad_op = {
    .infer = infer_pad, .run = run_pad, .vjp = vjp_pad, .jvp = tn_jvp_linear, .batch = batch_pad};

/* The entries of an axis that stand at the places from `begin` to before `end`, outside it. */
static tn_tensor *margin(tn_tensor *x, int axis, int64_t begin, int64_t end, tn_pad_mode mode) {
    double size = (double)tn_size(x, axis);
    tn_program code, *program = &code;
    tn_program_begin(program, TN_I64);
    tn_register place = tn_emit_load(program, 0, TN_I64);
    if (mode == TN_PAD_EDGE) {
        place = MIN(MAX(place, K(0)), K(size - 1));
    } else if (mode == TN_PAD_WRAP) {
        place = REMAINDER(place, K(size));
    } else {
        double period = mode == TN_PAD_REFLECT ? 2 * size - 2 : 2 * size;
        place = REMAINDER(place, K(period));
        place = MIN(place, SUB(K(period - (mode == TN_PAD_SYMMETRIC)), place));
    }
    tn_emit_store(program, place);
    tn_tensor *indices =
        tn_apply_program("pad", program, TN_TENSORS(tn_arange(begin, end, 1, TN_I64)));
    return tn_take(x, indices, axis);
}

static tn_tensor *extend_axis(tn_tensor *x, int axis, margins width, tn_pad_mode mode) {
    int64_t size = tn_size(x, axis);
    if (size == 0)
        return tn_error_tensor(TN_ERROR_EMPTY_INPUT, "pad",
                               "axis %d is empty, so only a constant can pad it", axis);
    tn_scope_begin();
    tn_use_device(tn_device_of(x));
    tn_tensor *before = margin(x, axis, -width.before, 0, mode);
    tn_tensor *after = margin(x, axis, size, size + width.after, mode);
    return tn_scope_end_with(tn_concat(TN_TENSORS(before, x, after), axis));
}

static tn_status check_widths(const tn_tensor *x, tn_ints given) {
    if (given.count != 1 && given.count != 2 && given.count != 2 * x->rank)
        return tn_fail(TN_ERROR_BAD_ARGUMENT, "pad", "shape %s takes 1, 2 or %d widths, not %d",
                       TN_SHAPE_TEXT(x), 2 * x->rank, given.count);
    if (given.count)
        TN_TRY(tn_check_pointer("pad", "widths", given.values));
    for (int i = 0; i < given.count; i++)
        if (given.values[i] < 0)
            return tn_fail(TN_ERROR_BAD_ARGUMENT, "pad",
                           "widths %s cannot be negative; slice instead", tn_ints_text(given).text);
    return TN_OK;
}

static margins margins_of(tn_ints widths, int axis) {
    const int64_t *pair = widths.values + (widths.count > 2 ? 2 * axis : 0);
    return (margins){pair[0], pair[widths.count > 1]};
}

tn_tensor *tn_pad(tn_tensor *x, tn_ints widths, const tn_pad_options *options) {
    TN_REQUIRE("pad", x);
    tn_pad_options how = options ? *options : (tn_pad_options){.mode = TN_PAD_CONSTANT};
    margins by_axis[TN_MAX_RANK];
    if ((unsigned)how.mode > TN_PAD_WRAP)
        return tn_error_tensor(TN_ERROR_BAD_ARGUMENT, "pad", "there is no mode %d", (int)how.mode);
    if (check_widths(x, widths))
        return tn_failure();
    for (int axis = 0; axis < x->rank; axis++)
        by_axis[axis] = margins_of(widths, axis);
    tn_dims shape;
    if (padded_shape(x, by_axis, &shape))
        return tn_failure();
    tn_scope_begin();
    if (how.mode == TN_PAD_CONSTANT) {
        tn_tensor *inputs[] = {x, tn_number_for("pad", how.value, x->dtype)};
        size_t bytes = (size_t)x->rank * sizeof *by_axis;
        return tn_scope_end_with(
            tn_apply(&(tn_call){&pad_op, "pad", {inputs, 2}, by_axis, bytes, 1}));
    }
    tn_tensor *padded = x;
    for (int axis = x->rank - 1; axis >= 0; axis--) {
        margins width = margins_of(widths, axis);
        if (width.before || width.after)
            padded = extend_axis(padded, axis, width, how.mode);
    }
    return tn_scope_end_with(padded == x ? tn_copy(x) : padded);
}
