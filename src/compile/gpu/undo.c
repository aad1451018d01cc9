/* A GPU leaves out the writes to lasting state that come after a bad index. Those that come before
 * an index check are taken back here, with no help from the host: each keeps a copy of what it
 * overwrites, and the last commands put that back if the GPU has a fault. */
#include "backend/gpu/gpu.h"
#include "compile/passes.h"
#include "core/storage.h"
#include "kernel/emit.h"

typedef struct undoing {
    struct undoing *earlier;
    tn_device device;
    tn_operand place, copy;
} undoing;

static tn_status append_backups(tn_trace *trace, const tn_command *command, undoing **latest) {
    for (int k = 0; k < command->output_count; k++) {
        const tn_operand *output = &tn_outputs_of(command)[k];
        if (!tn_is_lasting(&trace->buffers[output->buffer]))
            continue;
        undoing *u = tn_scope_alloc(1, sizeof *u);
        if (!u)
            return TN_ERROR_OUT_OF_MEMORY;
        *u = (undoing){.earlier = *latest, .device = command->device, .place = *output};
        *latest = u;
        int64_t order[TN_MAX_RANK];
        tn_stride_order(tn_operand_shape(output), output->strides, order);
        TN_TRY(tn_new_temporary(trace, &u->copy, u->device, tn_operand_shape(output), output->dtype,
                                order));
        tn_command copy;
        TN_TRY(tn_copy_command(trace, &copy, u->device, output, &u->copy));
        TN_TRY(tn_trace_append(trace, &copy));
    }
    return TN_OK;
}

/* A buffer over the stamp of a GPU's fault. -1 after raising. */
static int add_stamp(tn_trace *trace, tn_device device) {
    const tn_gpu *gpu = tn_gpu_open(device);
    int index = gpu ? tn_trace_add_buffer(trace, TN_BUFFER_KEPT, device, sizeof(uint64_t)) : -1;
    tn_storage *storage = index < 0 ? NULL : tn_storage_bare(sizeof(uint64_t), 0);
    if (!storage)
        return -1;
    storage->data = gpu->fault + offsetof(tn_gpu_fault, stamp);
    storage->device = device;
    trace->buffers[index].storage = storage;
    return index;
}

static tn_status append_restore(tn_trace *trace, const undoing *u, int stamp) {
    tn_program body, *program = &body;
    tn_program_begin(program, TN_U64);
    tn_register faulted = NE(tn_emit_load(program, 0, TN_U64), K(0));
    tn_register before = tn_emit_load(program, 1, u->place.dtype);
    tn_emit_store(program, WHERE(faulted, before, tn_emit_load(program, 2, u->place.dtype)));
    tn_command command;
    TN_TRY(tn_command_new(trace, &command, u->device, TN_PRIMITIVE_PROGRAM, "undo", program,
                          tn_program_size(program), 3, 1));
    command.unguarded = true;
    command.operands[0] = (tn_operand){.buffer = stamp, .dtype = TN_U64, .split = -1};
    command.operands[1] = u->copy;
    command.operands[2] = command.operands[3] = u->place;
    return tn_trace_append(trace, &command);
}

tn_status tn_undo_on_gpus(tn_trace *trace) {
    int count = trace->command_count, last_check[TN_DEVICE_LIMIT] = {0},
        stamps[TN_DEVICE_LIMIT] = {0};
    for (int i = 0; i < count; i++)
        if (tn_is_gpu(trace->commands[i].device) && tn_is_lookup(&trace->commands[i]))
            last_check[trace->commands[i].device] = i;
    const tn_command *old = tn_take_commands(trace);
    if (!old)
        return TN_ERROR_OUT_OF_MEMORY;
    undoing *latest = NULL;
    for (int i = 0; i < count; i++) {
        TN_TRY(i < last_check[old[i].device] && tn_needs_undoing(trace, &old[i])
                   ? append_backups(trace, &old[i], &latest)
                   : TN_OK);
        TN_TRY(tn_trace_append(trace, &old[i]));
    }
    for (; latest; latest = latest->earlier) {
        int *stamp = &stamps[latest->device];
        if (!*stamp && (*stamp = add_stamp(trace, latest->device)) < 0)
            return tn_raised();
        TN_TRY(append_restore(trace, latest, *stamp));
    }
    return TN_OK;
}
