/* Moves the host's work ahead of a GPU's, which then is one unbroken run.
 *
 * The values in main memory that its commands read, such as a learning rate or a random state, are
 * copied side by side as they are at that point. One transfer takes them all to the GPU. */
#include "compile/execute.h"

#include <string.h>

enum {
    VALUE_BYTES = 64 << 10, /* the most of one operand that is staged */
    SLOT_ALIGNMENT = 16,
    EARLY_BYTES = 256 << 20 /* of uploads: each that comes early holds its memory for longer */
};

typedef struct {
    bool read_late, written_late; /* by a command that stays behind */
    int64_t begin, end, slot;     /* the bytes last staged, if they are current; and where */
} buffer_state;

typedef struct {
    tn_schedule *schedule;
    tn_trace *trace;
    buffer_state *buffers;
    bool check_late; /* one of the host's index checks stays behind */
    int64_t early_bytes;
} hoister;

static bool is_upload(const tn_trace *trace, const tn_command *command) {
    return command->primitive == TN_PRIMITIVE_TRANSFER && command->device != TN_CPU &&
           !tn_is_gpu(tn_space_of(trace, command->operands)) && !tn_writes_lasting(trace, command);
}

static bool can_hoist(hoister *h, const tn_command *command) {
    for (int k = 0; k < tn_operand_count(command); k++) {
        const buffer_state *state = &h->buffers[command->operands[k].buffer];
        if (state->written_late || (k >= command->input_count && state->read_late))
            return false;
    }
    if (is_upload(h->trace, command))
        return (h->early_bytes += tn_footprint(command->operands)) <= EARLY_BYTES;
    return tn_runs_at_home(h->trace, command) &&
           !(h->check_late && tn_writes_lasting(h->trace, command));
}

static tn_status append_snapshot(hoister *h, int buffer, int64_t begin, int64_t end) {
    tn_staging *staging = &h->schedule->staging;
    buffer_state *state = &h->buffers[buffer];
    tn_operand from, to;
    TN_TRY(tn_bytes_of(h->trace, &from, buffer, (size_t)(end - begin)));
    to = from;
    to.buffer = staging->here;
    from.offset = state->begin = begin;
    to.offset = state->slot = (int64_t)staging->bytes;
    state->end = end;
    staging->bytes += (size_t)(end - begin + SLOT_ALIGNMENT - 1) / SLOT_ALIGNMENT * SLOT_ALIGNMENT;
    tn_command copy;
    TN_TRY(tn_copy_command(h->trace, &copy, TN_CPU, &from, &to));
    return tn_trace_append(h->trace, &copy);
}

static tn_status stage(hoister *h, tn_operand *input) {
    const buffer_state *state = &h->buffers[input->buffer];
    int64_t begin, end;
    tn_byte_range(input, 0, &begin, &end);
    if (tn_space_of(h->trace, input) != TN_CPU || state->written_late ||
        end - begin > VALUE_BYTES || tn_elements(input) == 0)
        return TN_OK;
    if (begin != state->begin || end != state->end)
        TN_TRY(append_snapshot(h, input->buffer, begin, end));
    input->buffer = h->schedule->staging.there;
    input->offset += (state->slot - begin) / tn_itemsize(input->dtype);
    return TN_OK;
}

static tn_status leave_behind(hoister *h, tn_command *command) {
    bool stages =
        command->device == h->schedule->gpu && command->primitive != TN_PRIMITIVE_TRANSFER;
    for (int k = 0; k < tn_operand_count(command); k++) {
        TN_TRY(stages && k < command->input_count ? stage(h, &command->operands[k]) : TN_OK);
        buffer_state *state = &h->buffers[command->operands[k].buffer];
        *(k < command->input_count ? &state->read_late : &state->written_late) = true;
    }
    h->check_late |= command->device == TN_CPU && tn_checks_indices(command);
    return TN_OK;
}

static tn_status hoist(hoister *h, tn_command *command) {
    for (int k = 0; k < command->output_count; k++) {
        buffer_state *state = &h->buffers[tn_outputs_of(command)[k].buffer];
        state->begin = state->end = 0;
    }
    TN_TRY(tn_trace_append(h->trace, command));
    tn_remove(command);
    return TN_OK;
}

static tn_status keep(tn_buffer *buffer, size_t bytes) {
    buffer->bytes = bytes;
    buffer->storage = tn_storage_in(buffer->space, bytes);
    buffer->kind = buffer->storage ? TN_BUFFER_KEPT : buffer->kind;
    return buffer->storage ? TN_OK : tn_raised();
}

static tn_status append_transfer(tn_schedule *schedule) {
    tn_trace *trace = &schedule->trace;
    const tn_staging *staging = &schedule->staging;
    TN_TRY(keep(&trace->buffers[staging->here], 2 * staging->bytes));
    TN_TRY(keep(&trace->buffers[staging->there], staging->bytes));
    memset(trace->buffers[staging->here].storage->data, 0, 2 * staging->bytes);
    tn_command transfer;
    TN_TRY(tn_command_new(trace, &transfer, schedule->gpu, TN_PRIMITIVE_TRANSFER, "host_values",
                          NULL, 0, 1, 1));
    TN_TRY(tn_bytes_of(trace, &transfer.operands[0], staging->here, staging->bytes));
    TN_TRY(tn_bytes_of(trace, &transfer.operands[1], staging->there, staging->bytes));
    return tn_trace_append(trace, &transfer);
}

tn_status tn_hoist_host_work(tn_schedule *schedule) {
    tn_trace *trace = &schedule->trace;
    int count = trace->command_count;
    for (int i = 0; i < count && schedule->gpu == TN_CPU; i++)
        schedule->gpu = trace->commands[i].device;
    if (schedule->gpu == TN_CPU)
        return TN_OK;
    tn_staging *staging = &schedule->staging;
    staging->here = tn_trace_add_buffer(trace, TN_BUFFER_TEMPORARY, TN_CPU, 0);
    staging->there = tn_trace_add_buffer(trace, TN_BUFFER_TEMPORARY, schedule->gpu, 0);
    hoister h = {schedule, trace, tn_scope_alloc((size_t)trace->buffer_count, sizeof(buffer_state)),
                 false, 0};
    tn_command *old =
        staging->here >= 0 && staging->there >= 0 && h.buffers ? tn_take_commands(trace) : NULL;
    if (!old)
        return TN_ERROR_OUT_OF_MEMORY;
    for (int i = 0; i < count; i++)
        TN_TRY(can_hoist(&h, &old[i]) ? hoist(&h, &old[i]) : leave_behind(&h, &old[i]));
    TN_TRY(staging->bytes ? append_transfer(schedule) : TN_OK);
    for (int i = 0; i < count; i++)
        TN_TRY(tn_is_removed(&old[i]) ? TN_OK : tn_trace_append(trace, &old[i]));
    return TN_OK;
}
