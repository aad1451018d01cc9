/* Arithmetic is cheaper than memory, and a GPU's shared memory is scarce. So a value that a few
 * cheap instructions give is worked out again by each program that reads it, if that takes no more
 * loads and keeps nothing alive for longer. */
#include "compile/form.h"
#include "compile/passes.h"

enum { MOST_INSTRUCTIONS = 4, MOST_READERS = 8, LOOK_AHEAD = 512 };

static bool is_cheap(const tn_program *program) {
    int count = 0;
    for (int i = 0; i < program->count; i++)
        switch (program->instructions[i].code) {
        case TN_LOAD:
        case TN_CONSTANT:
            break;
        case TN_OP_add:
        case TN_OP_subtract:
        case TN_OP_multiply:
        case TN_OP_chain:
        case TN_OP_negative:
        case TN_OP_square:
        case TN_OP_one_minus_square:
        case TN_OP_relu_slope:
            count++;
            break;
        default:
            return false;
        }
    return count <= MOST_INSTRUCTIONS;
}

static bool is_written(const tn_trace *trace, int buffer, int first, int last) {
    for (const tn_command *c = trace->commands + first; c <= trace->commands + last; c++)
        for (int k = 0; k < c->output_count; k++)
            if (tn_outputs_of(c)[k].buffer == buffer)
                return true;
    return false;
}

/* The part of a program that gives one of its outputs, if that is a cheap temporary value. */
static bool find_recipe(const tn_trace *trace, const tn_uses *uses, int index, int output,
                        tn_form *recipe) {
    const tn_command *command = &trace->commands[index];
    const tn_operand *value = &tn_outputs_of(command)[output];
    const tn_uses *use = &uses[value->buffer];
    if (trace->buffers[value->buffer].kind != TN_BUFFER_TEMPORARY || use->writes != 1 ||
        use->reads > MOST_READERS || use->last - index > LOOK_AHEAD ||
        !tn_form_of(command, recipe) || recipe->rows)
        return false;
    for (int k = recipe->output_count - 1; k >= 0; k--)
        if (k != output)
            tn_form_drop_output(recipe, k);
    bool found = tn_form_finish(recipe) && is_cheap(&recipe->program);
    for (int i = 0; found && i < recipe->input_count; i++) {
        const tn_access *input = &recipe->inputs[i];
        found = !is_written(trace, input->buffer, index, use->last) &&
                (uses[input->buffer].last >= use->last || !tn_is_whole(recipe, input) ||
                 trace->buffers[input->buffer].kind != TN_BUFFER_TEMPORARY);
    }
    return found;
}

static bool take_in(tn_form recipe, const tn_command *reader, tn_form *joined) {
    tn_form own;
    if (reader->device != recipe.device || !tn_form_of(reader, &own) ||
        !tn_form_align(&recipe, &own))
        return false;
    tn_form_begin(joined, &own);
    if (!tn_form_append(joined, &recipe) || !tn_form_append(joined, &own))
        return false;
    tn_form_drop_output(joined, 0);
    bool fits = tn_form_finish(joined) && tn_whole_inputs(joined) <= tn_whole_inputs(&own);
    for (int i = 0; fits && i < joined->input_count; i++)
        fits = joined->inputs[i].buffer != recipe.outputs[0].buffer;
    return fits;
}

static bool reads(const tn_command *command, int buffer) {
    for (int k = 0; k < command->input_count; k++)
        if (command->operands[k].buffer == buffer)
            return true;
    return false;
}

/* All its readers take the recipe in, or none does. The value is left for tn_remove_dead. */
static tn_status recompute(tn_trace *trace, tn_uses *uses, int index, const tn_form *recipe) {
    int buffer = recipe->outputs[0].buffer, last = uses[buffer].last;
    tn_form joined;
    for (int i = index + 1; i <= last; i++)
        if (reads(&trace->commands[i], buffer) && !take_in(*recipe, &trace->commands[i], &joined))
            return TN_OK;
    for (int i = index + 1; i <= last; i++)
        if (reads(&trace->commands[i], buffer) && take_in(*recipe, &trace->commands[i], &joined))
            TN_TRY(tn_form_store(trace, &joined, &trace->commands[i]));
    for (int i = 0; i < recipe->input_count; i++) {
        tn_uses *use = &uses[recipe->inputs[i].buffer];
        use->last = use->last > last ? use->last : last;
    }
    return TN_OK;
}

tn_status tn_recompute(tn_trace *trace) {
    tn_uses *uses = tn_count_uses(trace);
    if (!uses)
        return TN_ERROR_OUT_OF_MEMORY;
    for (int i = 0; i < trace->command_count; i++)
        for (int k = 0; k < trace->commands[i].output_count; k++) {
            tn_form recipe;
            TN_TRY(find_recipe(trace, uses, i, k, &recipe) ? recompute(trace, uses, i, &recipe)
                                                           : TN_OK);
        }
    return TN_OK;
}
