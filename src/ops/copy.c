/* Copies and casts, into a new tensor or an old one. */
#include "core/storage.h"
#include "graph/write.h"
#include "ops/program.h"
#include "ops/rules.h"

enum { FEW_ELEMENTS = 64 };

typedef struct {
    tn_dtype dtype;
    enum { ROW_MAJOR = TN_ROW_MAJOR, COLUMN_MAJOR = TN_COLUMN_MAJOR, SAME_ORDER } order;
} copy_attrs;

static tn_status infer(const tn_call *call, tn_tensor **outputs) {
    const copy_attrs *attrs = call->attrs;
    const tn_tensor *x = call->inputs.values[0];
    int64_t order[TN_MAX_RANK];
    if (attrs->order == SAME_ORDER)
        tn_stride_order(tn_shape_of(x), x->strides, order);
    for (int i = 0; attrs->order == COLUMN_MAJOR && i < x->rank; i++)
        order[i] = x->rank - 1 - i;
    outputs[0] = tn_tensor_new(call->name, tn_shape_of(x), attrs->dtype,
                               attrs->order == ROW_MAJOR ? NULL : order);
    return TN_OK;
}

static tn_status run(const tn_call *call, tn_tensor *const *outputs) {
    return tn_run_copy(call->name, outputs[0], call->inputs.values[0]);
}

static const tn_op copy_op = {.infer = infer,
                              .run = run,
                              .in_place = 1,
                              .vjp = tn_pass_seed,
                              .jvp = tn_pass_seed,
                              .batch = tn_batch_broadcast};

static tn_tensor *copy(const char *name, tn_tensor *x, copy_attrs attrs) {
    return tn_apply(TN_CALL(&copy_op, name, &attrs, x));
}

tn_tensor *tn_copy(tn_tensor *x) {
    return copy("copy", x, (copy_attrs){tn_dtype_of(x), SAME_ORDER});
}

tn_tensor *tn_copy_in_order(tn_tensor *x, tn_order order) {
    return copy("copy", x,
                (copy_attrs){tn_dtype_of(x), order == TN_COLUMN_MAJOR ? COLUMN_MAJOR : ROW_MAJOR});
}

tn_tensor *tn_contiguous(tn_tensor *x) {
    TN_REQUIRE("contiguous", x);
    if (tn_is_contiguous(x, TN_ROW_MAJOR) && !x->conj)
        return tn_result(tn_retain(x));
    return copy("contiguous", x, (copy_attrs){x->dtype, ROW_MAJOR});
}

tn_tensor *tn_astype(tn_tensor *x, tn_dtype dtype) {
    TN_REQUIRE("astype", x);
    return x->dtype == dtype ? tn_result(tn_retain(x))
                             : copy("astype", x, (copy_attrs){dtype, SAME_ORDER});
}

static inline __attribute__((always_inline)) void copy_run(char *to, int64_t to_step,
                                                           const char *from, int64_t from_step,
                                                           int64_t count, size_t size) {
    for (int64_t i = 0; i < count; i++)
        memcpy(to + i * to_step, from + i * from_step, size);
}

/* Copies along `axis` and those after it. `steps` are the source's, in elements. */
static void copy_axes(const tn_tensor *target, int axis, char *to, const char *from,
                      const int64_t *steps) {
    int64_t size = tn_itemsize(target->dtype), count = target->shape[axis];
    int64_t to_step = count > 1 ? target->strides[axis] * size : 0, from_step = steps[axis] * size;
    if (axis < target->rank - 1)
        for (int64_t i = 0; i < count; i++)
            copy_axes(target, axis + 1, to + i * to_step, from + i * from_step, steps);
    else if (size == 4)
        copy_run(to, to_step, from, from_step, count, 4);
    else if (size == 8)
        copy_run(to, to_step, from, from_step, count, 8);
    else if (size == 2)
        copy_run(to, to_step, from, from_step, count, 2);
    else if (size == 1)
        copy_run(to, to_step, from, from_step, count, 1);
    else
        copy_run(to, to_step, from, from_step, count, 16);
}

/* Whether a write into `target` takes less time than a launch does to check. */
static bool suits_direct_write(tn_tensor *target) {
    return target && target->count > 0 && target->count <= FEW_ELEMENTS &&
           tn_may_store_directly(target);
}

static void write_directly(tn_tensor *target, const char *from, const int64_t *steps) {
    if (target->rank == 0)
        tn_copy_element(tn_address(target), from, target->dtype);
    else
        copy_axes(target, 0, tn_address(target), from, steps);
    tn_storage_touch(target->storage);
}

/* Returns false, having written nothing, if the copy needs a launch or is an error. */
static bool copy_directly(tn_tensor *target, tn_tensor *source) {
    if (!suits_direct_write(target) || !tn_may_load_directly(source) ||
        target->dtype != source->dtype || source->rank > target->rank ||
        tn_may_overlap(target, source))
        return false;
    int64_t steps[TN_MAX_RANK];
    for (int axis = 0; axis < target->rank; axis++) {
        int own = axis - (target->rank - source->rank);
        bool is_repeated = own < 0 || source->shape[own] == 1;
        if (!is_repeated && source->shape[own] != target->shape[axis])
            return false;
        steps[axis] = is_repeated ? 0 : source->strides[own];
    }
    write_directly(target, tn_address(source), steps);
    return true;
}

tn_status tn_fill_number_(tn_tensor *x, tn_number value) {
    if (suits_direct_write(x)) {
        static const int64_t no_steps[TN_MAX_RANK];
        char element[sizeof(double[2])];
        TN_TRY(tn_store_number("fill_", element, x->dtype, value));
        write_directly(x, element, no_steps);
        return TN_OK;
    }
    TN_TRY(tn_check_tensors("fill_", TN_TENSORS(x)));
    tn_scope_begin();
    tn_copy_from(x, tn_number_for("fill_", value, x->dtype));
    return tn_scope_end_status();
}

tn_status tn_copy_from(tn_tensor *target, tn_tensor *source) {
    if (copy_directly(target, source))
        return TN_OK;
    copy_attrs attrs = {tn_dtype_of(source), ROW_MAJOR};
    if (tn_device_of(source) == tn_device_of(target))
        return tn_apply_into(TN_CALL(&copy_op, "copy_from", &attrs, source), &target);
    tn_scope_begin();
    tn_apply_into(TN_CALL(&copy_op, "copy_from", &attrs, tn_bring(source, target)), &target);
    return tn_scope_end_status();
}

tn_status tn_set_value(tn_tensor *variable, tn_tensor *value) {
    TN_TRY(tn_check_tensors("set_value", TN_TENSORS(variable, value)));
    if (!tn_is_leaf(variable))
        return tn_fail(TN_ERROR_CANNOT_SET_VARIABLE, "set_value",
                       "the tensor is a result of %s, not a variable; use tn_copy_from",
                       tn_grad_fn(variable));
    TN_TRY(tn_check_same_dtype("set_value", variable->dtype, value->dtype));
    if (!tn_ints_equal(tn_shape(variable), tn_shape(value)))
        return tn_fail(TN_ERROR_SHAPE_MISMATCH, "set_value",
                       "the variable has shape %s, and the value %s", TN_SHAPE_TEXT(variable),
                       TN_SHAPE_TEXT(value));
    tn_scope_begin();
    tn_no_grad();
    if (!copy_directly(variable, value))
        tn_copy_from(tn_detach(variable), tn_detach(value));
    return tn_scope_end_status();
}
