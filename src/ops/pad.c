/* Padding. It takes one pass, unless a margin is so wide that it repeats the entries of `x`. */
#include "kernel/emit.h"
#include "ops/program.h"
#include "ops/rules.h"
#include "ops/runs.h"
#include "ops/view.h"

enum { SHORT_ROW_BYTES = 256 };

typedef struct {
    int64_t before, after;
} margins;

/* Only the margins of the axes of `x` count as attributes. A constant is a second, 0-d input. */
typedef struct {
    int64_t mode; /* a tn_pad_mode */
    margins widths[TN_MAX_RANK];
} pad_attrs;

static const margins *widths_of(const tn_call *call) {
    return ((const pad_attrs *)call->attrs)->widths;
}

static tn_pad_mode mode_of(const tn_call *call) {
    return (tn_pad_mode) * (const int64_t *)call->attrs;
}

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
    TN_TRY(padded_shape(x, widths_of(call), &shape));
    int64_t order[TN_MAX_RANK];
    tn_stride_order(tn_shape_of(x), x->strides, order);
    *outputs = tn_tensor_new(call->name, tn_dims_ints(&shape), x->dtype, order);
    return TN_OK;
}

static tn_status copy_to_box(tn_tensor *whole, const tn_dims *box, int64_t offset,
                             tn_tensor *source) {
    return tn_copy_to_place("pad", whole, tn_dims_ints(box), whole->strides, offset, source);
}

/* Fills both margins of each axis in turn, while the box that is left shrinks to `x`. Margins at
 * the ends of short rows touch most cache lines anyway, and one dense fill is then faster. */
static tn_status pad_with_constant(const tn_call *call, tn_tensor *const *outputs) {
    const margins *widths = widths_of(call);
    tn_tensor *x = call->inputs.values[0], *constant = call->inputs.values[1], *whole = *outputs;
    int64_t offset = whole->offset;
    tn_dims box;
    tn_dims_set(&box, tn_shape_of(whole));
    bool filled = false;
    for (int axis = 0; axis < x->rank; axis++)
        filled |= whole->strides[axis] == 1 && whole->shape[axis] > x->shape[axis] &&
                  x->shape[axis] * tn_itemsize(x->dtype) <= SHORT_ROW_BYTES;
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

/* Whether each margin is one run of the entries of an axis of `size`. */
static bool is_narrow(margins width, int64_t size, tn_pad_mode mode) {
    int64_t most = size - (mode == TN_PAD_REFLECT);
    return size > 0 && (mode == TN_PAD_EDGE || (width.before <= most && width.after <= most));
}

static tn_runs runs_of(margins width, int64_t size, tn_pad_mode mode) {
    int64_t skipped = mode == TN_PAD_REFLECT;
    if (mode == TN_PAD_EDGE)
        return (tn_runs){{{0, 0, width.before}, {0, 1, size}, {size - 1, 0, width.after}}};
    if (mode == TN_PAD_WRAP)
        return (tn_runs){
            {{size - width.before, 1, width.before}, {0, 1, size}, {0, 1, width.after}}};
    return (tn_runs){{{width.before - 1 + skipped, -1, width.before},
                      {0, 1, size},
                      {size - 1 - skipped, -1, width.after}}};
}

static tn_status run_pad(const tn_call *call, tn_tensor *const *outputs) {
    if (mode_of(call) == TN_PAD_CONSTANT)
        return pad_with_constant(call, outputs);
    const tn_tensor *x = call->inputs.values[0];
    tn_runs by_axis[TN_MAX_RANK];
    for (int axis = 0; axis < x->rank; axis++)
        by_axis[axis] = runs_of(widths_of(call)[axis], x->shape[axis], mode_of(call));
    return tn_copy_runs(call->name, *outputs, x, by_axis);
}

/* Adds the margins of one axis of `whole` to the entries that they came from, and returns those: a
 * view of it if it is `own`, else a copy. */
static tn_tensor *fold_margins(tn_tensor *whole, bool own, int axis, tn_runs along) {
    tn_tensor *inside = tn_narrow(whole, axis, along.runs[0].count, along.runs[1].count);
    inside = own ? inside : tn_copy(inside);
    for (int side = 0; side <= 2; side += 2) {
        int64_t start = along.runs[side].start, step = along.runs[side].step,
                count = along.runs[side].count;
        if (count == 0)
            continue;
        tn_tensor *margin = tn_narrow(whole, axis, side ? tn_size(whole, axis) - count : 0, count);
        if (count > 1 && step <= 0)
            margin = step ? tn_flip(margin, TN_AXES(axis)) : tn_sum(margin, TN_AXES(axis), true);
        tn_add_(tn_narrow(inside, axis, step < 0 ? start + 1 - count : start, step ? count : 1),
                margin);
    }
    return inside;
}

static tn_tensor *drop_margins(tn_tensor *whole, const tn_tensor *x, const margins *widths) {
    tn_map map;
    tn_map_begin(&map, tn_shape(whole));
    for (int axis = 0; axis < x->rank; axis++)
        tn_map_slice("pad", &map, axis, widths[axis].before, widths[axis].before + x->shape[axis],
                     1);
    return tn_apply_map("pad", whole, &map);
}

static void vjp_pad(const tn_rule *rule, tn_tensor **grads) {
    const margins *widths = widths_of(rule->call);
    const tn_tensor *x = rule->inputs[0];
    tn_pad_mode mode = mode_of(rule->call);
    if (mode == TN_PAD_CONSTANT) {
        grads[0] = drop_margins(rule->seeds[0], x, widths);
        return;
    }
    grads[0] = rule->seeds[0];
    for (int axis = 0; axis < x->rank; axis++)
        if (widths[axis].before || widths[axis].after)
            grads[0] = fold_margins(grads[0], grads[0] != rule->seeds[0], axis,
                                    runs_of(widths[axis], x->shape[axis], mode));
}

static void batch_pad(const tn_call *call, const bool *batched, int64_t size, tn_tensor **outputs) {
    (void)batched, (void)size;
    tn_batch_by_axis(call, offsetof(pad_attrs, widths), sizeof(margins), outputs);
}

static const tn_op pad_op = {
    .infer = infer_pad, .run = run_pad, .vjp = vjp_pad, .jvp = tn_jvp_linear, .batch = batch_pad};

static tn_tensor *apply_pad(tn_tensors inputs, const pad_attrs *attrs) {
    size_t bytes =
        offsetof(pad_attrs, widths) + (size_t)tn_rank(inputs.values[0]) * sizeof(margins);
    return tn_apply(&(tn_call){&pad_op, "pad", inputs, attrs, bytes, 1});
}

/* The entries of an axis that stand at the places from `begin` to before `end`, outside it. */
static tn_tensor *margin(tn_tensor *x, int axis, int64_t begin, int64_t end, tn_pad_mode mode) {
    double size = (double)tn_size(x, axis);
    tn_program code, *program = &code;
    tn_program_begin(program, TN_I64);
    tn_register place = tn_emit_load(program, 0, TN_I64);
    if (mode == TN_PAD_WRAP) {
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

/* Pads a few axes at a time from their runs, and any with a wide margin by itself. Needs a scope.
 */
static tn_tensor *pad_with_entries(tn_tensor *x, const pad_attrs *all) {
    tn_pad_mode mode = (tn_pad_mode)all->mode;
    pad_attrs some = {.mode = mode};
    int gathered = 0;
    for (int axis = 0; axis < tn_rank(x); axis++) {
        margins width = all->widths[axis];
        if (!width.before && !width.after)
            continue;
        if (!is_narrow(width, x->shape[axis], mode)) {
            x = extend_axis(x, axis, width, mode);
            continue;
        }
        if (gathered++ == TN_MOST_AXES_IN_RUNS) {
            x = apply_pad(TN_TENSORS(x), &some);
            some = (pad_attrs){.mode = mode};
            gathered = 1;
        }
        some.widths[axis] = width;
    }
    return gathered ? apply_pad(TN_TENSORS(x), &some) : x;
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
    if ((unsigned)how.mode > TN_PAD_WRAP)
        return tn_error_tensor(TN_ERROR_BAD_ARGUMENT, "pad", "there is no mode %d", (int)how.mode);
    if (check_widths(x, widths))
        return tn_failure();
    pad_attrs attrs;
    attrs.mode = how.mode;
    for (int axis = 0; axis < x->rank; axis++)
        attrs.widths[axis] = margins_of(widths, axis);
    tn_dims shape;
    if (padded_shape(x, attrs.widths, &shape))
        return tn_failure();
    tn_scope_begin();
    if (how.mode == TN_PAD_CONSTANT)
        return tn_scope_end_with(
            apply_pad(TN_TENSORS(x, tn_number_for("pad", how.value, x->dtype)), &attrs));
    tn_tensor *padded = pad_with_entries(x, &attrs);
    return tn_scope_end_with(padded == x ? tn_copy(x) : padded);
}
