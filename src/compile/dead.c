/* Removing what nothing needs. A lookup is needed for its check alone, unless that is a repeat. */
#include "compile/form.h"
#include "compile/passes.h"
#include "core/storage.h"
#include "kernel/index.h"

/* The latest check of the indices in a buffer, since that was written. */
typedef struct {
    const tn_operand *indices; /* NULL if there is none */
    int64_t size;
    bool from_start;
} check;

/* A lookup with nothing to move may not look at its indices. */
static bool is_thorough(const tn_trace *trace, const tn_command *command) {
    bool thorough = tn_is_lookup(command) && tn_runs_at_home(trace, command);
    for (int k = 0; thorough && k < tn_operand_count(command); k++)
        thorough = tn_elements(&command->operands[k]) > 0;
    return thorough;
}

static void follow_checks(tn_command *command, check *checks) {
    const tn_lookup *lookup = command->params;
    command->checked = true;
    for (int k = 0; k < lookup->index_count; k++) {
        const tn_operand *indices = &command->operands[1 + k];
        int64_t size =
            tn_size_from_end(tn_operand_shape(command->operands), lookup->indexed[k].table);
        check *last = &checks[indices->buffer];
        if (last->indices && tn_same_layout(last->indices, indices) && last->size <= size &&
            last->from_start >= lookup->from_start)
            continue;
        *last = (check){indices, size, lookup->from_start};
        command->checked = false;
    }
}

tn_status tn_find_repeated_checks(tn_trace *trace) {
    check *checks = tn_scope_alloc((size_t)trace->buffer_count, sizeof *checks);
    if (!checks)
        return TN_ERROR_OUT_OF_MEMORY;
    for (int i = 0; i < trace->command_count; i++) {
        tn_command *command = &trace->commands[i];
        if (is_thorough(trace, command))
            follow_checks(command, checks);
        for (int k = 0; k < command->output_count; k++)
            checks[tn_outputs_of(command)[k].buffer].indices = NULL;
    }
    return TN_OK;
}

static tn_status drop_dead_outputs(tn_trace *trace, tn_command *command, const bool *live) {
    tn_form form;
    if (!tn_form_of(command, &form))
        return TN_OK;
    for (int k = form.output_count - 1; k >= 0; k--)
        if (!live[form.outputs[k].buffer])
            tn_form_drop_output(&form, k);
    return tn_form_finish(&form) ? tn_form_store(trace, &form, command) : TN_OK;
}

tn_status tn_remove_dead(tn_trace *trace) {
    bool *live = tn_scope_alloc((size_t)trace->buffer_count, sizeof(bool));
    if (!live)
        return TN_ERROR_OUT_OF_MEMORY;
    for (int i = 0; i < trace->buffer_count; i++)
        live[i] = trace->buffers[i].kind >= TN_BUFFER_OUTPUT;
    for (int i = trace->command_count - 1; i >= 0; i--) {
        tn_command *command = &trace->commands[i];
        int needed = 0;
        for (int k = 0; k < command->output_count; k++)
            needed += live[tn_outputs_of(command)[k].buffer];
        if (needed == 0 && !tn_checks_indices(command))
            tn_remove(command);
        else if (needed < command->output_count)
            TN_TRY(drop_dead_outputs(trace, command, live));
        for (int k = 0; k < command->input_count; k++)
            live[command->operands[k].buffer] = true;
    }
    tn_compact(trace);
    for (int i = 0; i < trace->buffer_count; i++)
        if (!live[i] && trace->buffers[i].kind == TN_BUFFER_CONSTANT) {
            tn_storage_release(trace->buffers[i].storage);
            trace->buffers[i] = (tn_buffer){.kind = TN_BUFFER_TEMPORARY};
        }
    return TN_OK;
}
