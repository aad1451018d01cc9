/* Checking that a plan fits a call, and replaying it. */
#include "compile/plan.h"

#include "backend/cpu/threads.h"
#include "compile/execute.h"
#include "core/memory.h"
#include "core/storage.h"
#include "graph/write.h"

#include <stdlib.h>
#include <string.h>
#include <tenon/gpu.h>

static void finalize_plan(void *object) {
    tn_compiled_plan *plan = object;
    for (int i = 0; i < plan->result_count + plan->saved_count; i++)
        tn_release(plan->results[i].tensor);
    for (int i = 0; i < plan->effect_count; i++)
        tn_release(plan->effects[i].after.tensor);
    tn_free(plan->results);
    tn_free(plan->effects);
    tn_history_free(&plan->history);
    tn_schedule_free(&plan->schedule);
    tn_free(plan->signature.values);
    tn_table_free(&plan->captured);
}

tn_compiled_plan *tn_plan_new(void) {
    return tn_give(tn_object_new(sizeof(tn_compiled_plan), finalize_plan));
}

/* NULL for an argument that has no leaf, which then has another signature. */
static tn_leaf *leaf_of(const tn_effect *effect, tn_tensors arguments) {
    if (effect->leaf)
        return effect->leaf;
    const struct tn_anchor *anchor = arguments.values[effect->argument]->anchor;
    return anchor ? anchor->leaf : NULL;
}

tn_list *tn_plan_inputs(const tn_compiled_plan *plan, tn_tensors arguments) {
    int count = arguments.count;
    for (int i = 0; i < plan->effect_count; i++)
        count += plan->effects[i].reads;
    tn_list *inputs = tn_list_new(count, 0);
    if (!inputs)
        return NULL;
    tn_list_set_all(inputs, 0, arguments);
    count = arguments.count;
    for (int i = 0; i < plan->effect_count; i++) {
        const tn_leaf *leaf = leaf_of(&plan->effects[i], arguments);
        if (plan->effects[i].reads)
            inputs->values[count++] = tn_retain(leaf ? leaf->grad : NULL);
    }
    return inputs;
}

static tn_status append(tn_signature *signature, tn_ints values) {
    TN_TRY(tn_reserve(&signature->values, &signature->capacity,
                      signature->count + (size_t)values.count, sizeof(int64_t)));
    for (int i = 0; i < values.count; i++)
        signature->values[signature->count++] = values.values[i];
    return TN_OK;
}

static int64_t byte_offset(const tn_tensor *t) {
    return t->offset * tn_itemsize(t->dtype);
}

/* An input's offset is free to change, unless the function reaches its storage another way too. */
static tn_status sign_input(tn_signature *signature, const tn_compiled_plan *plan,
                            tn_tensors inputs, int index, tn_table *seen) {
    const tn_tensor *t = inputs.values[index];
    if (!t || !t->storage)
        return append(signature, TN_INTS(t ? -2 : -1));
    int captured = tn_table_find(&plan->captured, (uintptr_t)t->storage),
        first = tn_table_find(seen, (uintptr_t)t->storage);
    if (first < 0)
        TN_TRY(tn_table_set(seen, (uintptr_t)t->storage, first = index));
    const tn_tensor *other = inputs.values[first];
    /* The first input that is this very tensor. Most have a storage each, and need no entry. */
    int twin = other == t ? first : tn_table_find(seen, (uintptr_t)t);
    if (twin < 0)
        TN_TRY(tn_table_set(seen, (uintptr_t)t, twin = index));
    int flags = t->conj | t->storage->read_only << 1 | !t->node << 2 | !t->anchor << 3 |
                !t->tangent << 4 | t->preference << 8 | (int)t->storage->device << 16;
    TN_TRY(append(signature, TN_INTS(t->rank, t->dtype, flags, captured, first, twin,
                                     byte_offset(t) - (captured < 0 ? byte_offset(other) : 0),
                                     captured < 0 ? 0
                                     : t->anchor  ? (intptr_t)t->anchor
                                                  : (intptr_t)t->node)));
    for (int axis = 0; axis < t->rank; axis++)
        TN_TRY(
            append(signature, TN_INTS(t->shape[axis], t->shape[axis] > 1 ? t->strides[axis] : 0)));
    return TN_OK;
}

tn_status tn_append_signature(tn_signature *signature, const tn_compiled_plan *plan,
                              tn_tensors inputs) {
    const tn_modes *modes = &tn_this_thread.modes;
    tn_status status = append(signature, TN_INTS(modes->no_grad, modes->device, modes->autocast,
                                                 tn_get_default_dtype(), tn_get_allow_tf32(),
                                                 tn_get_num_threads()));
    tn_table seen = {0};
    for (int i = 0; !status && i < inputs.count; i++)
        status = sign_input(signature, plan, inputs, i, &seen);
    tn_table_free(&seen);
    return status;
}

bool tn_watches_hold(const tn_trace *trace) {
    for (int i = 0; i < trace->watch_count; i++)
        if (memcmp(trace->watches[i].address, trace->watches[i].bytes, trace->watches[i].size) != 0)
            return false;
    return true;
}

/* NULL for a buffer that is not lasting. */
static tn_storage *lasting_storage(const tn_buffer *buffer, tn_tensors inputs) {
    return buffer->kind == TN_BUFFER_INPUT      ? inputs.values[buffer->input]->storage
           : buffer->kind == TN_BUFFER_CAPTURED ? buffer->storage
                                                : NULL;
}

/* The memory of a lasting buffer. */
typedef struct {
    tn_device gpu; /* or TN_CPU for all that the host can address */
    uintptr_t begin, end;
    bool written;
} extent;

static int compare_extents(const void *first, const void *second) {
    const extent *a = first, *b = second;
    return a->gpu != b->gpu ? (int)a->gpu - (int)b->gpu
                            : (a->begin > b->begin) - (a->begin < b->begin);
}

static bool has_clash(extent *extents, size_t count) {
    qsort(extents, count, sizeof *extents, compare_extents);
    uintptr_t reach = 0, written_reach = 0; /* of those before, on the same device */
    for (size_t i = 0; i < count; i++) {
        const extent *e = &extents[i];
        if (i && e->gpu != e[-1].gpu)
            reach = written_reach = 0;
        if (e->begin < (e->written ? reach : written_reach))
            return true;
        reach = e->end > reach ? e->end : reach;
        written_reach = e->written && e->end > written_reach ? e->end : written_reach;
    }
    return false;
}

tn_status tn_find_hidden_alias(const tn_compiled_plan *plan, tn_tensors inputs, bool *found) {
    const tn_trace *trace = &plan->schedule.trace;
    bool any_foreign = false, any_written = false;
    size_t count = 0;
    for (int i = 0; i < trace->buffer_count; i++) {
        const tn_storage *storage = lasting_storage(&trace->buffers[i], inputs);
        any_foreign |= storage && storage->foreign;
        any_written |= storage && trace->buffers[i].written;
        count += storage != NULL;
    }
    *found = false;
    if (!any_foreign || !any_written)
        return TN_OK;
    extent *extents = tn_scope_alloc(count, sizeof *extents);
    if (!extents)
        return TN_ERROR_OUT_OF_MEMORY;
    count = 0;
    for (int i = 0; i < trace->buffer_count; i++) {
        const tn_storage *storage = lasting_storage(&trace->buffers[i], inputs);
        if (storage && storage->bytes)
            extents[count++] = (extent){
                tn_is_gpu(storage->device) ? storage->device : TN_CPU, (uintptr_t)storage->data,
                (uintptr_t)storage->data + storage->bytes, trace->buffers[i].written};
    }
    *found = has_clash(extents, count);
    return TN_OK;
}

/* One call's buffers. */
typedef struct {
    const tn_trace *trace;
    tn_tensors inputs;
    char **addresses;
    tn_storage **outputs; /* by buffer */
} binding;

/* How far an input is from where it was recorded, in bytes. */
static int64_t shift_of(const binding *b, const tn_buffer *buffer) {
    return buffer->kind == TN_BUFFER_INPUT
               ? byte_offset(b->inputs.values[buffer->input]) - buffer->place
               : 0;
}

/* A tensor of the scope's holds it. The run gives it its data if it is not in main memory. */
static tn_storage *new_output(const tn_buffer *buffer) {
    tn_tensor *t = tn_empty_on(buffer->space == TN_CPU ? TN_CPU : TN_META,
                               TN_SHAPE((int64_t)buffer->bytes), TN_U8, TN_ROW_MAJOR);
    if (!t->error && !t->storage)
        t->storage = tn_storage_bare(buffer->bytes, t->id);
    return t->error ? NULL : t->storage;
}

static tn_status bind(binding *b) {
    size_t count = (size_t)b->trace->buffer_count;
    if (!(b->addresses = tn_scope_alloc(count, sizeof(char *))) ||
        !(b->outputs = tn_scope_alloc(count, sizeof(tn_storage *))))
        return TN_ERROR_OUT_OF_MEMORY;
    for (size_t i = 0; i < count; i++) {
        const tn_buffer *buffer = &b->trace->buffers[i];
        if (buffer->kind == TN_BUFFER_OUTPUT) {
            if (!(b->outputs[i] = new_output(buffer)))
                return tn_raised();
            b->addresses[i] = b->outputs[i]->data;
        } else if (buffer->kind != TN_BUFFER_TEMPORARY) {
            const tn_storage *storage =
                buffer->storage ? buffer->storage : lasting_storage(buffer, b->inputs);
            b->addresses[i] = (char *)((uintptr_t)storage->data + (uintptr_t)shift_of(b, buffer));
        }
    }
    return TN_OK;
}

static tn_tensor *make_view(const binding *b, const tn_operand *view) {
    const tn_buffer *buffer = &b->trace->buffers[view->buffer];
    tn_tensor whole = {.dtype = view->dtype, .conj = view->conj, .preference = view->preference};
    whole.storage =
        b->outputs[view->buffer] ? b->outputs[view->buffer] : lasting_storage(buffer, b->inputs);
    return tn_result(tn_tensor_view(&whole, (tn_ints){view->shape, view->rank}, view->strides,
                                    view->offset + shift_of(b, buffer) / tn_itemsize(view->dtype)));
}

/* A result of the scope's; NULL for nothing. */
static tn_tensor *give(const binding *b, const tn_given *given) {
    if (given->kind != TN_GIVES_VIEW)
        return given->kind == TN_GIVES_INPUT ? b->inputs.values[given->input] : given->tensor;
    tn_tensor *t = make_view(b, &given->view);
    return t->error || !given->spent || (t->node = tn_spent_node_new("compile")) ? t : tn_failure();
}

/* Result `index`, after those before it. */
static tn_tensor *give_result(const binding *b, const tn_given *given, int index,
                              const tn_list *results) {
    if (given->twin)
        return results->values[given->twin - 1];
    if (!given->family)
        return give(b, given);
    int eldest = given->family - 1;
    tn_tensor *base =
        index == eldest ? make_view(b, &given->base) : tn_base_of(results->values[eldest]);
    if (given->is_base || base->error)
        return base;
    tn_tensor *t = make_view(b, &given->view);
    if (!t->error)
        t->base = tn_retain(base);
    return t;
}

static tn_status apply_effects(const tn_compiled_plan *plan, const binding *b) {
    for (int i = 0; i < plan->effect_count; i++) {
        const tn_effect *effect = &plan->effects[i];
        tn_tensor *grad = effect->replaces ? give(b, &effect->after) : NULL;
        TN_TRY(grad ? tn_status_of(grad) : TN_OK);
        if (effect->replaces)
            tn_leaf_set_grad(leaf_of(effect, b->inputs), grad);
    }
    return TN_OK;
}

void tn_move_versions(const tn_compiled_plan *plan, tn_tensors inputs) {
    const tn_trace *trace = &plan->schedule.trace;
    for (int i = 0; i < trace->buffer_count; i++)
        if (trace->buffers[i].written)
            tn_storage_touch(lasting_storage(&trace->buffers[i], inputs));
}

static tn_status give_history(const tn_compiled_plan *plan, const binding *b, tn_list *results) {
    tn_tensor **saved = tn_scope_alloc((size_t)plan->saved_count, sizeof(tn_tensor *));
    if (!saved)
        return TN_ERROR_OUT_OF_MEMORY;
    for (int i = 0; i < plan->saved_count; i++)
        TN_TRY(tn_status_of(saved[i] = give(b, &plan->results[plan->result_count + i])));
    return tn_give_history(&plan->history, b->inputs, tn_list_all(results), saved);
}

tn_list *tn_replay(const tn_compiled_plan *plan, tn_tensors inputs) {
    /* Gradients that are replaced unread go first, so that the new ones can have their memory. */
    for (int i = 0; i < plan->effect_count; i++)
        if (!plan->effects[i].reads && plan->effects[i].replaces)
            tn_leaf_set_grad(leaf_of(&plan->effects[i], inputs), NULL);
    binding b = {.trace = &plan->schedule.trace, .inputs = inputs};
    tn_list *results = tn_list_new(plan->output_count, plan->result_count - plan->output_count);
    if (!results || bind(&b))
        return NULL;
    if (tn_run_schedule(&plan->schedule, b.addresses, b.outputs) || apply_effects(plan, &b))
        return NULL;
    for (int i = 0; i < plan->result_count; i++)
        if (tn_list_set(results, i, give_result(&b, &plan->results[i], i, results)))
            return NULL;
    return plan->history.segment_count && give_history(plan, &b, results) ? NULL : results;
}
