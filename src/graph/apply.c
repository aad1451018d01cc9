/* The one path that every op takes: find the deepest level among the inputs, apply its rule, and
 * go on below it. */
#include "graph/node.h"
#include "graph/place.h"
#include "graph/run.h"
#include "graph/write.h"

#include <tenon/tenon.h>

/* The call's inputs as the levels below see them, in an array of the scope. */
static tn_tensor **inputs_below(const tn_call *call, const tn_level *level) {
    tn_tensor **below = tn_scope_alloc((size_t)call->inputs.count, sizeof(tn_tensor *));
    for (int i = 0; below && i < call->inputs.count; i++)
        below[i] = tn_below(level, call->inputs.values[i]);
    return below;
}

static tn_status enclose_all(tn_level *level, tn_tensor **outputs, int count) {
    for (int i = 0; i < count; i++)
        TN_TRY(tn_status_of(outputs[i] = tn_enclose(level, outputs[i])));
    return TN_OK;
}

static tn_status apply_batched(const tn_call *call, tn_level *level, tn_tensor **outputs) {
    TN_TRY(tn_infer(call, outputs));
    if (!call->op->batch)
        return tn_fail(TN_ERROR_BAD_ARGUMENT, call->name, "it cannot run inside vmap");
    tn_tensor **below = inputs_below(call, level);
    bool *batched = tn_scope_alloc((size_t)call->inputs.count, sizeof(bool));
    if (!below || !batched)
        return TN_ERROR_OUT_OF_MEMORY;
    for (int i = 0; i < call->inputs.count; i++)
        batched[i] = call->inputs.values[i]->level == level;
    for (int i = 0; i < call->output_count; i++)
        outputs[i] = NULL;
    tn_call whole = tn_call_on(call, below);
    if (!call->op->creates)
        tn_use_space_of(whole.inputs);
    call->op->batch(&whole, batched, level->size, outputs);
    return enclose_all(level, outputs, call->output_count);
}

/* Gives the outputs their tangents. The rule sees values without this level's tangents. */
static tn_status push_forward(const tn_call *call, const tn_level *level,
                              tn_tensor *const *outputs) {
    if (!call->op->jvp)
        return tn_fail(TN_ERROR_NO_DERIVATIVE, call->name, "it has no forward derivative");
    int inputs = call->inputs.count, values = inputs + call->output_count;
    tn_tensor **primals = tn_scope_alloc(2 * (size_t)values, sizeof(tn_tensor *));
    if (!primals)
        return TN_ERROR_OUT_OF_MEMORY;
    tn_tensor **tangents = primals + values;
    for (int i = 0; i < values; i++) {
        tn_tensor *t = i < inputs ? call->inputs.values[i] : outputs[i - inputs];
        tangents[i] = t->level == level ? t->tangent : NULL;
        primals[i] = level ? tn_below(level, t) : tn_result(tn_snapshot(t, false));
        TN_TRY(tn_status_of(primals[i]));
    }
    tn_call primal_call = tn_call_on(call, primals);
    tn_use_space_of((tn_tensors){outputs, call->output_count});
    call->op->jvp(&(tn_rule){&primal_call, primals, primals + inputs, tangents, NULL},
                  tangents + inputs);
    for (int i = 0; i < call->output_count; i++) {
        tn_tensor *tangent = tangents[inputs + i], *output = outputs[i];
        if (!tangent || !tn_is_differentiable(output))
            continue;
        tangent = tn_astype(tangent, output->dtype);
        if (!tn_is_meta(tangent) && tn_device_of(tangent) != tn_device_of(output))
            tangent = tn_to(tangent, tn_device_of(output));
        if (!tn_ints_equal(tn_shape(tangent), tn_shape(output)))
            tangent = tn_broadcast_to(tangent, tn_shape(output));
        TN_TRY(tn_status_of(tangent));
        output->tangent = tn_retain(tangent);
    }
    return TN_OK;
}

static bool any_is_differentiable(tn_tensor *const *outputs, int count) {
    for (int i = 0; i < count; i++)
        if (tn_is_differentiable(outputs[i]))
            return true;
    return false;
}

static tn_status apply_differentiated(const tn_call *call, tn_level *level, tn_tensor **outputs) {
    bool history = false, tangent = false;
    for (int i = 0; i < call->inputs.count; i++) {
        const tn_tensor *input = call->inputs.values[i];
        history |= input->level == level && input->node;
        tangent |= input->level == level && input->tangent;
    }
    history = history && tn_records(level);
    if (call->op->expand && (history || tangent)) {
        TN_TRY(tn_infer(call, outputs));
        tn_use_space_of(call->inputs);
        call->op->expand(call, outputs);
        return tn_check_tensors(call->name, (tn_tensors){outputs, call->output_count});
    }

    if (level) {
        tn_call inner = tn_call_on(call, inputs_below(call, level));
        TN_TRY(inner.inputs.values ? tn_apply_all(&inner, outputs) : TN_ERROR_OUT_OF_MEMORY);
    } else {
        TN_TRY(tn_compute(call, outputs));
        TN_TRY(tn_give_all(outputs, call->output_count));
    }
    bool differentiable = any_is_differentiable(outputs, call->output_count);
    history &= differentiable;
    tangent &= differentiable;
    /* A view stays at its base's level, where a later write may give it a history. */
    if (level && (history || tangent || call->op->is_view))
        TN_TRY(enclose_all(level, outputs, call->output_count));
    if (history)
        TN_TRY(tn_record(call, level, outputs));
    return tangent ? push_forward(call, level, outputs) : TN_OK;
}

static tn_status apply_tracked(const tn_call *original, tn_tensor **outputs) {
    tn_level *level = NULL;
    tn_call call = tn_call_on(original, tn_current_all(original->name, original->inputs, &level));
    if (!call.inputs.values)
        return tn_raised();
    TN_TRY(tn_is_vmap(level) ? apply_batched(&call, level, outputs)
                             : apply_differentiated(&call, level, outputs));
    if (call.op->is_view)
        tn_link_to_base(outputs[0], call.inputs.values[0]);
    return TN_OK;
}

static __attribute__((noinline)) tn_status apply_in_scope(const tn_call *call,
                                                          tn_tensor **outputs) {
    tn_scope_begin();
    tn_this_thread.modes.autocast = 0; /* rules keep the dtypes that they are given */
    int count = apply_tracked(call, outputs) ? 0 : call->output_count;
    return tn_scope_end_with_tensors(outputs, count);
}

/* Whether a tensor asks for no rule of an op's, though it may have a history to add to. */
static inline bool is_ordinary(const tn_tensor *t) {
    return t && !t->error && !t->tangent && !t->level && !tn_is_stale(t);
}

static tn_status apply(const tn_call *call, tn_tensor **outputs) {
    bool history = false;
    for (int i = 0; i < call->inputs.count; i++) {
        if (!is_ordinary(call->inputs.values[i]))
            return apply_in_scope(call, outputs);
        history |= call->inputs.values[i]->node != NULL;
    }
    history = history && tn_records(NULL);
    if (tn_this_thread.trace || (history && (call->op->expand || tn_this_thread.checkpoint)))
        return apply_in_scope(call, outputs);
    TN_TRY(tn_compute(call, outputs));
    if (history && any_is_differentiable(outputs, call->output_count))
        TN_TRY(tn_release_on_failure(tn_record(call, NULL, outputs), outputs, call->output_count));
    if (call->op->is_view)
        tn_link_to_base(outputs[0], call->inputs.values[0]);
    return tn_this_thread.depth ? tn_give_all(outputs, call->output_count) : TN_OK;
}

tn_tensor *tn_apply(const tn_call *call) {
    tn_tensor *output;
    return apply(call, &output) ? tn_failure() : output;
}

tn_status tn_apply_all(const tn_call *call, tn_tensor **outputs) {
    tn_status status = apply(call, outputs);
    for (int i = 0; status && i < call->output_count; i++)
        outputs[i] = tn_failure();
    return status;
}
