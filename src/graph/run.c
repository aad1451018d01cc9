#include "graph/run.h"

#include "core/storage.h"
#include "graph/checkpoint.h"
#include "graph/level.h"
#include "graph/place.h"
#include "graph/trace.h"

#include <tenon/tenon.h>

static bool all_empty(tn_tensors tensors) {
    for (int i = 0; i < tensors.count; i++)
        if (tensors.values[i]->count)
            return false;
    return true;
}

static tn_status fail_without_data(const char *op, const tn_tensor *t) {
    return tn_fail(TN_ERROR_META_TENSOR, op,
                   "a tensor of shape %s has only been recorded, and has no data",
                   TN_SHAPE_TEXT(t));
}

static tn_status check_data(const char *op, tn_tensors tensors) {
    for (int i = 0; i < tensors.count; i++)
        if (!tensors.values[i]->storage->data)
            return fail_without_data(op, tensors.values[i]);
    return TN_OK;
}

/* Whether each has data, in main memory. */
static inline bool are_at_home(tn_tensors tensors) {
    for (int i = 0; i < tensors.count; i++)
        if (!tn_is_at_home(tensors.values[i]) || !tensors.values[i]->storage->data)
            return false;
    return true;
}

tn_status tn_run(const tn_launch *launch) {
    if (all_empty(launch->outputs))
        return TN_OK;
    if (tn_this_thread.checkpoint)
        TN_TRY(tn_checkpoint_note(launch));
    if (tn_this_thread.trace)
        return tn_trace_launch(tn_this_thread.trace, launch);
    if (are_at_home(launch->inputs) && are_at_home(launch->outputs))
        return tn_run_at_home(launch);
    TN_TRY(check_data(launch->op, launch->inputs));
    TN_TRY(check_data(launch->op, launch->outputs));
    tn_device device;
    TN_TRY(tn_launch_device(launch, &device));
    return tn_run_on(device, launch);
}

static bool has_nan(tn_tensors tensors) {
    bool found = false;
    for (int i = 0; !found && i < tensors.count; i++)
        if (tn_isdtype(tensors.values[i]->dtype, TN_KIND_INEXACT))
            found = tn_item(tn_any(tn_isnan(tn_result(tn_tensor_alias(tensors.values[i]))),
                                   TN_ALL_AXES, false)) > 0;
    return found;
}

static inline tn_status fill(const tn_call *call, tn_tensors outputs) {
    if (call->op->run)
        return call->op->run(call, outputs.values);
    return tn_run(&(tn_launch){call->op->primitive, call->name, call->attrs, call->attrs_size,
                               call->inputs, outputs});
}

static TN_RARE tn_status fill_and_detect_nan(const tn_call *call, tn_tensors outputs) {
    tn_scope_begin();
    tn_this_thread.modes.detect_nan = false;
    bool inherited = has_nan(call->inputs);
    if (fill(call, outputs) == TN_OK && !inherited && has_nan(outputs))
        tn_fail(TN_ERROR_BAD_ARGUMENT, call->name,
                "made a NaN, in a result of shape %s, from inputs that had none",
                TN_SHAPE_TEXT(outputs.values[0]));
    return tn_scope_end_status();
}

tn_status tn_fill_outputs(const tn_call *call, tn_tensor *const *outputs) {
    tn_tensors list = {outputs, call->output_count};
    if (all_empty(list))
        return TN_OK;
    tn_device outer = tn_this_thread.modes.device;
    tn_use_space(outputs[0]->storage->device);
    tn_status status =
        tn_this_thread.modes.detect_nan ? fill_and_detect_nan(call, list) : fill(call, list);
    tn_use_space(outer);
    return status;
}

tn_status tn_give_all(tn_tensor *const *owned, int count) {
    for (int i = 0; i < count; i++)
        if (!tn_give(owned[i]))
            return tn_release_on_failure(TN_ERROR_OUT_OF_MEMORY, owned + i + 1, count - i - 1);
    return TN_OK;
}

static inline tn_status infer(const tn_call *call, tn_tensor **outputs) {
    for (int i = 0; i < call->output_count; i++)
        outputs[i] = NULL;
    TN_TRY(call->op->infer(call, outputs));
    for (int i = 0; i < call->output_count; i++)
        if (!outputs[i])
            return tn_raised();
    return TN_OK;
}

tn_status tn_infer_owned(const tn_call *call, tn_tensor **outputs) {
    return tn_release_on_failure(infer(call, outputs), outputs, call->output_count);
}

tn_status tn_infer(const tn_call *call, tn_tensor **outputs) {
    TN_TRY(tn_infer_owned(call, outputs));
    return tn_give_all(outputs, call->output_count);
}

static inline tn_status allocate_result(tn_tensor *t, tn_device space) {
    if (!tn_this_thread.trace || t->count == 0 || space == TN_META)
        return space == TN_CPU ? tn_tensor_allocate(t, space) : tn_allocate_on(t, space);
    if (!(t->storage = tn_storage_bare((size_t)(t->count * tn_itemsize(t->dtype)), t->id)))
        return TN_ERROR_OUT_OF_MEMORY;
    t->storage->device = space;
    return TN_OK;
}

tn_status tn_allocate_result(tn_tensor *t) {
    return allocate_result(t, tn_this_thread.modes.device);
}

tn_tensor *tn_temporary(const char *op, tn_ints shape, tn_dtype dtype) {
    tn_tensor *t = tn_tensor_new(op, shape, dtype, NULL);
    return t && tn_release_on_failure(tn_allocate_result(t), &t, 1) ? NULL : t;
}

static tn_status compute(const tn_call *call, tn_tensor **outputs) {
    TN_TRY(infer(call, outputs));
    if (call->op->is_view || outputs[0]->storage)
        return TN_OK;
    bool at_home = true;
    for (int i = 0; i < call->inputs.count; i++) {
        if (!call->inputs.values[i]->storage)
            return TN_OK;
        at_home &= tn_is_at_home(call->inputs.values[i]);
    }
    tn_place place = {.space = call->op->creates ? tn_this_thread.modes.device : TN_CPU};
    if (!at_home && !call->op->creates)
        TN_TRY(tn_find_place(call->name, call->inputs, (tn_tensors){NULL, 0}, &place));
    for (int i = 0; i < call->output_count; i++) {
        TN_TRY(allocate_result(outputs[i], place.space));
        outputs[i]->preference = place.preference;
    }
    return place.space == TN_META ? TN_OK : tn_fill_outputs(call, outputs);
}

tn_status tn_compute(const tn_call *call, tn_tensor **outputs) {
    return tn_release_on_failure(compute(call, outputs), outputs, call->output_count);
}

tn_status tn_check_readable(const char *op, tn_tensor *t) {
    if (!(t = tn_current(op, t)))
        return tn_raised();
    if (!t->storage)
        return tn_fail(TN_ERROR_META_TENSOR, op, "a meta tensor, of shape %s, has no data",
                       TN_SHAPE_TEXT(t));
    if (t->batched)
        return tn_fail(
            TN_ERROR_BAD_ARGUMENT, op,
            "inside vmap a tensor has many values, so they cannot be read or decide a shape");
    tn_trace *trace = tn_this_thread.trace;
    if (trace && !tn_trace_leaves_alone(trace, t->storage))
        return tn_trace_refuse_read(trace, op);
    return t->storage->data ? TN_OK : fail_without_data(op, t);
}

bool tn_is_readable(tn_tensor *t) {
    t = tn_current("is_readable", t);
    return t && t->storage && !t->batched && !tn_this_thread.trace;
}
