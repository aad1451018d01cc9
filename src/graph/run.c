#include "graph/run.h"

#include "backend/cpu/cpu.h"
#include "core/storage.h"
#include "graph/checkpoint.h"
#include "graph/level.h"
#include "graph/profile.h"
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

tn_status tn_run(const tn_launch *launch) {
    if (all_empty(launch->outputs))
        return TN_OK;
    if (tn_this_thread.checkpoint)
        TN_TRY(tn_checkpoint_note(launch));
    if (tn_this_thread.trace)
        return tn_trace_launch(tn_this_thread.trace, launch);
    for (int i = 0; i < launch->inputs.count + launch->outputs.count; i++) {
        const tn_tensor *t = i < launch->inputs.count
                                 ? launch->inputs.values[i]
                                 : launch->outputs.values[i - launch->inputs.count];
        if (!t->storage->data)
            return fail_without_data(launch->op, t);
    }
    int64_t start = tn_event_start();
    tn_status status = tn_cpu_backend.primitives[launch->primitive](launch);
    if (start)
        tn_event_end(start, launch->op, launch->primitive, tn_shape_of(launch->outputs.values[0]),
                     1);
    return status;
}

static bool has_nan(tn_tensors tensors) {
    bool found = false;
    for (int i = 0; !found && i < tensors.count; i++)
        if (tn_isdtype(tensors.values[i]->dtype, TN_KIND_INEXACT))
            found = tn_item(tn_any(tn_isnan(tn_result(tn_tensor_alias(tensors.values[i]))),
                                   TN_ALL_AXES, false)) > 0;
    return found;
}

static tn_status fill(const tn_call *call, tn_tensors outputs) {
    if (call->op->run)
        return call->op->run(call, outputs.values);
    return tn_run(&(tn_launch){call->op->primitive, call->name, call->attrs, call->attrs_size,
                               call->inputs, outputs});
}

static tn_status fill_and_detect_nan(const tn_call *call, tn_tensors outputs) {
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
    return tn_this_thread.modes.detect_nan ? fill_and_detect_nan(call, list) : fill(call, list);
}

static tn_status release_on_failure(tn_status status, tn_tensor *const *owned, int count) {
    for (int i = 0; status && i < count; i++)
        tn_release(owned[i]);
    return status;
}

tn_status tn_give_all(tn_tensor *const *owned, int count) {
    for (int i = 0; i < count; i++)
        if (!tn_give(owned[i]))
            return release_on_failure(TN_ERROR_OUT_OF_MEMORY, owned + i + 1, count - i - 1);
    return TN_OK;
}

static inline tn_status infer(const tn_call *call, tn_tensor **outputs) {
    for (int i = 0; i < call->output_count; i++)
        outputs[i] = NULL;
    TN_TRY(call->op->infer(call, outputs));
    for (int i = 0; i < call->output_count; i++)
        if (!outputs[i])
            return tn_last_error()->code;
    return TN_OK;
}

tn_status tn_infer_owned(const tn_call *call, tn_tensor **outputs) {
    return release_on_failure(infer(call, outputs), outputs, call->output_count);
}

tn_status tn_infer(const tn_call *call, tn_tensor **outputs) {
    TN_TRY(tn_infer_owned(call, outputs));
    return tn_give_all(outputs, call->output_count);
}

tn_status tn_allocate_result(tn_tensor *t) {
    if (!tn_this_thread.trace || t->count == 0)
        return tn_tensor_allocate(t, TN_CPU);
    t->storage = tn_storage_bare((size_t)(t->count * tn_itemsize(t->dtype)), t->id);
    return t->storage ? TN_OK : TN_ERROR_OUT_OF_MEMORY;
}

tn_tensor *tn_temporary(const char *op, tn_ints shape, tn_dtype dtype) {
    tn_tensor *t = tn_tensor_new(op, shape, dtype, NULL);
    return t && release_on_failure(tn_allocate_result(t), &t, 1) ? NULL : t;
}

static tn_status compute(const tn_call *call, tn_tensor **outputs) {
    TN_TRY(infer(call, outputs));
    if (call->op->is_view || outputs[0]->storage)
        return TN_OK;
    for (int i = 0; i < call->inputs.count; i++)
        if (!call->inputs.values[i]->storage)
            return TN_OK;
    for (int i = 0; i < call->output_count; i++)
        TN_TRY(tn_allocate_result(outputs[i]));
    return tn_fill_outputs(call, outputs);
}

tn_status tn_compute(const tn_call *call, tn_tensor **outputs) {
    return release_on_failure(compute(call, outputs), outputs, call->output_count);
}

tn_status tn_check_readable(const char *op, tn_tensor *t) {
    if (!(t = tn_current(op, t)))
        return tn_last_error()->code;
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
