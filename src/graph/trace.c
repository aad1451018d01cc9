#include "graph/trace.h"

#include "core/memory.h"
#include "core/storage.h"
#include "graph/place.h"

#include <string.h>

void tn_trace_free(tn_trace *trace) {
    for (int i = 0; i < trace->buffer_count; i++) {
        tn_storage *storage = trace->buffers[i].storage;
        if (storage && storage->id > trace->first_id && storage->in_trace)
            storage->in_trace = false;
        tn_storage_release(storage);
    }
    for (int i = 0; i < trace->watch_count; i++)
        tn_release(trace->watches[i].owner);
    for (int i = 0; i < trace->leaf_count; i++) {
        tn_release(trace->leaves[i].leaf);
        tn_release(trace->leaves[i].before);
        tn_release(trace->leaves[i].stand_in);
    }
    tn_free(trace->commands);
    tn_free(trace->buffers);
    tn_free(trace->watches);
    tn_free(trace->leaves);
    tn_table_free(&trace->seen);
    tn_arena_free(&trace->arena);
    *trace = (tn_trace){0};
}

tn_status tn_trace_append(tn_trace *trace, const tn_command *command) {
    TN_TRY(tn_reserve(&trace->commands, &trace->command_capacity, (size_t)trace->command_count + 1,
                      sizeof *command));
    trace->commands[trace->command_count++] = *command;
    return TN_OK;
}

int tn_trace_add_buffer(tn_trace *trace, tn_buffer_kind kind, tn_device space, size_t bytes) {
    if (tn_reserve(&trace->buffers, &trace->buffer_capacity, (size_t)trace->buffer_count + 1,
                   sizeof(tn_buffer)))
        return -1;
    trace->buffers[trace->buffer_count] = (tn_buffer){.kind = kind, .space = space, .bytes = bytes};
    return trace->buffer_count++;
}

/* -1 after raising. */
static int buffer_of(tn_trace *trace, tn_storage *storage) {
    int index = tn_table_find(&trace->seen, (uintptr_t)storage);
    if (index >= 0)
        return index;
    bool own = storage->id > trace->first_id && !storage->foreign;
    tn_buffer_kind kind = !own            ? TN_BUFFER_CAPTURED
                          : storage->data ? TN_BUFFER_CONSTANT
                                          : TN_BUFFER_TEMPORARY;
    index = tn_trace_add_buffer(trace, kind, storage->device, storage->bytes);
    if (index < 0)
        return -1;
    trace->buffers[index].storage = tn_storage_retain(storage);
    if (own)
        storage->in_trace = true;
    return tn_table_set(&trace->seen, (uintptr_t)storage, index) ? -1 : index;
}

tn_status tn_trace_layout(tn_trace *trace, tn_operand *operand, tn_ints shape,
                          const int64_t *strides) {
    int64_t *numbers =
        tn_arena_alloc(&trace->arena, 2 * (size_t)shape.count * sizeof(int64_t), NULL);
    if (!numbers)
        return TN_ERROR_OUT_OF_MEMORY;
    for (int i = 0; i < shape.count; i++) {
        numbers[i] = shape.values[i];
        numbers[shape.count + i] = strides[i];
    }
    operand->rank = shape.count;
    operand->shape = numbers;
    operand->strides = numbers + shape.count;
    operand->split = -1;
    return TN_OK;
}

tn_status tn_trace_operand(tn_trace *trace, const char *op, const tn_tensor *t,
                           tn_operand *operand) {
    const tn_storage *storage = t->storage;
    if (storage->foreign && storage->id > trace->first_id && !storage->release)
        return tn_fail(TN_ERROR_BAD_ARGUMENT, op,
                       "a buffer that is wrapped inside a compiled function may be gone when that "
                       "runs; wrap it outside, or use tn_from_data");
    if (!storage->data && storage->id < trace->first_id)
        return tn_fail(TN_ERROR_META_TENSOR, op,
                       "a tensor of shape %s is from another recording, and has no data",
                       TN_SHAPE_TEXT(t));
    *operand = (tn_operand){.buffer = buffer_of(trace, t->storage),
                            .dtype = t->dtype,
                            .conj = t->conj,
                            .preference = t->preference,
                            .offset = t->offset};
    return operand->buffer < 0 ? TN_ERROR_OUT_OF_MEMORY
                               : tn_trace_layout(trace, operand, tn_shape_of(t), t->strides);
}

tn_status tn_trace_launch(tn_trace *trace, const tn_launch *launch) {
    int inputs = launch->inputs.count, count = inputs + launch->outputs.count;
    tn_command command = {.primitive = launch->primitive,
                          .op = launch->op,
                          .params_size = launch->params_size,
                          .input_count = inputs,
                          .output_count = launch->outputs.count};
    TN_TRY(tn_launch_device(launch, &command.device));
    command.params = tn_arena_alloc(&trace->arena, launch->params_size, launch->params);
    command.operands = tn_arena_alloc(&trace->arena, (size_t)count * sizeof(tn_operand), NULL);
    if (!command.params || !command.operands)
        return TN_ERROR_OUT_OF_MEMORY;
    for (int i = 0; i < count; i++) {
        TN_TRY(tn_trace_operand(trace, launch->op,
                                i < inputs ? launch->inputs.values[i]
                                           : launch->outputs.values[i - inputs],
                                &command.operands[i]));
        trace->buffers[command.operands[i].buffer].written |= i >= inputs;
    }
    return tn_trace_append(trace, &command);
}

static tn_status watch(tn_trace *trace, const void *owner, const void *address, size_t size) {
    /* No object starts at an odd address, so this key is no storage's or leaf's. */
    uintptr_t key = (uintptr_t)address << 1 | 1;
    if (tn_table_find(&trace->seen, key) >= 0)
        return TN_OK;
    TN_TRY(tn_reserve(&trace->watches, &trace->watch_capacity, (size_t)trace->watch_count + 1,
                      sizeof(tn_watch)));
    tn_watch *added = &trace->watches[trace->watch_count++];
    *added = (tn_watch){.owner = tn_retain((void *)owner), .address = address, .size = size};
    memcpy(added->bytes, address, size);
    return tn_table_set(&trace->seen, key, trace->watch_count - 1);
}

void tn_watch_bytes(const void *owner, const void *address, size_t size) {
    tn_trace *trace = tn_this_thread.trace;
    if (trace && watch(trace, owner, address, size))
        trace->unrepeatable = "memory ran out while it was recorded";
}

static tn_status watch_derivatives(tn_trace *trace, const tn_tensor *t) {
    return watch(trace, t, &t->node, offsetof(tn_tensor, level) - offsetof(tn_tensor, node));
}

tn_status tn_trace_tensor(tn_trace *trace, tn_tensor *t) {
    if (t->id > trace->first_id)
        return TN_OK;
    TN_TRY(watch_derivatives(trace, t));
    TN_TRY(watch(trace, t, &t->storage, sizeof(void *))); /* a module may move */
    if (t->base)
        TN_TRY(watch_derivatives(trace, t->base));
    if (!t->storage)
        return TN_OK;
    int index = buffer_of(trace, t->storage);
    if (index < 0)
        return TN_ERROR_OUT_OF_MEMORY;
    trace->buffers[index].named = true;
    return TN_OK;
}

bool tn_trace_leaves_alone(const tn_trace *trace, const tn_storage *storage) {
    return storage->id > trace->first_id && storage->data && !storage->foreign &&
           !storage->in_trace;
}

tn_status tn_trace_refuse_read(tn_trace *trace, const char *op) {
    trace->refused_read = op;
    return tn_fail(TN_ERROR_BAD_ARGUMENT, op,
                   "inside a compiled function a tensor's values cannot be read or decide a "
                   "shape; return the tensor, and use it outside");
}
