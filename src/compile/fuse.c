/* Fusion. Each program looks back for another that touches the same elements, and the two become
 * one, in the place of whichever can move. A value that only they use is then never stored. */
#include "backend/gpu/reduce.h"
#include "compile/form.h"
#include "compile/passes.h"
#include "kernel/emit.h"
#include "kernel/reduce.h"

enum {
    LOOK_BACK = 48, /* commands */
    MOST_TRIES = 8,
    LONGEST_ROW = 4096 /* of a reduction that is worth doing inside a program */
};

/* A sum or maximum along the axis that is adjacent in memory, as a program. */
static tn_status reduce_in_program(tn_trace *trace, tn_command *command) {
    const tn_reduce_params *params = command->params;
    tn_operand input = command->operands[0], output = command->operands[1];
    int last = input.rank - 1;
    if (last < 1 || params->axes != (uint64_t)1 << last || input.strides[last] != 1 ||
        input.shape[last] < 2 || input.shape[last] > LONGEST_ROW ||
        (params->kind != TN_REDUCE_SUM && params->kind != TN_REDUCE_MAX) ||
        input.dtype != output.dtype || !tn_isdtype(input.dtype, TN_KIND_FLOAT))
        return TN_OK;
    tn_program body, *program = &body;
    tn_program_begin(program, tn_compute_dtype(input.dtype));
    tn_register x = tn_emit_load(program, 0, input.dtype);
    tn_register y = params->kind == TN_REDUCE_MAX ? ROW_MAX(x) : ROW_SUM(x);
    tn_emit_store(program, params->kind == TN_REDUCE_SUM && params->divisor != 1
                               ? DIV(y, K(params->divisor))
                               : y);
    int64_t shape[TN_MAX_RANK], strides[TN_MAX_RANK];
    for (int i = 0; i <= last; i++) {
        shape[i] = i < last ? output.shape[i] : 1;
        strides[i] = i < last ? output.strides[i] : 0;
    }
    TN_TRY(tn_trace_layout(trace, &output, (tn_ints){shape, input.rank}, strides));
    TN_TRY(tn_command_new(trace, command, command->device, TN_PRIMITIVE_PROGRAM, command->op,
                          program, tn_program_size(program), 1, 1));
    command->operands[0] = input;
    command->operands[1] = output;
    return TN_OK;
}

/* A GPU runs a norm's passes along rows as programs anyway, and so they can take in a residual sum.
 */
static tn_status norm_as_program(tn_trace *trace, tn_command *command) {
    const tn_command norm = *command;
    const tn_norm_params *params = norm.params;
    if (!tn_is_gpu(norm.device) || params->mode == TN_NORM_AFFINE_GRADIENT)
        return TN_OK;
    int last = norm.operands[0].rank - 1;
    tn_program program;
    tn_gpu_write_norm(&program, params, norm.operands[0].dtype, norm.operands[0].shape[last]);
    TN_TRY(tn_command_new(trace, command, norm.device, TN_PRIMITIVE_PROGRAM, norm.op, &program,
                          tn_program_size(&program), norm.input_count, program.output_count));
    for (int k = 0; k <= norm.input_count; k++)
        command->operands[k] = norm.operands[k];
    for (int k = 1; k < program.output_count; k++) {
        tn_operand *moment = &tn_outputs_of(command)[k];
        *moment = tn_outputs_of(&norm)[1];
        TN_TRY(tn_trace_layout(trace, moment, tn_operand_shape(moment), moment->strides));
        moment->shape[last] = 1;
        moment->offset += (k - 1) * moment->strides[last];
    }
    return TN_OK;
}

static bool share_buffer(const tn_command *a, const tn_command *b) {
    for (int i = 0; i < tn_operand_count(a); i++)
        for (int k = 0; k < tn_operand_count(b); k++)
            if (a->operands[i].buffer == b->operands[k].buffer)
                return true;
    return false;
}

static void count_reads(tn_uses *uses, const tn_access *inputs, int count, int change) {
    for (int i = 0; i < count; i++)
        uses[inputs[i].buffer].reads += change;
}

/* On success the counts of reads are those with `joined` in place of the two. */
static bool join(const tn_trace *trace, tn_uses *uses, const tn_command *first,
                 const tn_command *second, tn_form *joined) {
    tn_form a, b;
    if (!tn_form_of(first, &a) || !tn_form_of(second, &b) || !tn_form_align(&a, &b))
        return false;
    /* On a GPU two single values save nothing, and one may be ready long before the other. */
    if (a.device != TN_CPU && a.rank == 0 && !tn_depends(trace, first, second))
        return false;
    tn_form_begin(joined, &a);
    /* Joining pays if it saves a load. Two that share only a broadcast operand gain nothing. */
    if (!tn_form_append(joined, &a) || !tn_form_append(joined, &b) ||
        tn_whole_inputs(joined) >= tn_whole_inputs(&a) + tn_whole_inputs(&b))
        return false;
    count_reads(uses, a.inputs, a.input_count, -1);
    count_reads(uses, b.inputs, b.input_count, -1);
    count_reads(uses, joined->inputs, joined->input_count, 1);
    for (int k = joined->output_count - 1; k >= 0 && joined->output_count > 1; k--) {
        int buffer = joined->outputs[k].buffer;
        if (uses[buffer].reads == 0 && trace->buffers[buffer].kind == TN_BUFFER_TEMPORARY)
            tn_form_drop_output(joined, k);
    }
    count_reads(uses, joined->inputs, joined->input_count, -1);
    bool fits = tn_form_finish(joined);
    count_reads(uses, fits ? joined->inputs : a.inputs, fits ? joined->input_count : a.input_count,
                1);
    count_reads(uses, b.inputs, fits ? 0 : b.input_count, 1);
    return fits;
}

static bool can_sink(const tn_trace *trace, int from, int to) {
    for (int i = from + 1; i < to; i++)
        if (tn_depends(trace, &trace->commands[from], &trace->commands[i]))
            return false;
    return true;
}

/* Joins the command at `*place` to an earlier one, and moves `*place` to where they then are. */
static tn_status fuse_with_earlier(tn_trace *trace, tn_uses *uses, int *place, bool *fused) {
    tn_command *later = &trace->commands[*place];
    bool can_rise = true;
    *fused = false;
    for (int i = *place - 1, tries = 0; i >= 0 && i >= *place - LOOK_BACK && tries < MOST_TRIES;
         i--) {
        tn_command *earlier = &trace->commands[i];
        tn_form joined;
        bool near = earlier->primitive == TN_PRIMITIVE_PROGRAM &&
                    earlier->device == later->device && share_buffer(earlier, later);
        tries += near;
        if (near && (can_rise || can_sink(trace, i, *place)) &&
            join(trace, uses, earlier, later, &joined)) {
            *fused = true;
            *place = can_rise ? i : *place;
            joined.op = earlier->op == later->op ? later->op : "fused";
            tn_remove(can_rise ? later : earlier);
            return tn_form_store(trace, &joined, &trace->commands[*place]);
        }
        can_rise = can_rise && !tn_depends(trace, earlier, later);
    }
    return TN_OK;
}

tn_status tn_fuse(tn_trace *trace) {
    tn_uses *uses = tn_count_uses(trace);
    bool *from_program = tn_scope_alloc((size_t)trace->buffer_count, sizeof(bool));
    if (!uses || !from_program)
        return TN_ERROR_OUT_OF_MEMORY;
    /* The commands that are done are kept together at the front, so that looking back is short. */
    int done = 0;
    for (int next = 0; next < trace->command_count; next++) {
        tn_command moved = trace->commands[next], *command = &trace->commands[done];
        tn_remove(&trace->commands[next]);
        *command = moved;
        if (command->primitive == TN_PRIMITIVE_REDUCE && from_program[command->operands[0].buffer])
            TN_TRY(reduce_in_program(trace, command));
        if (command->primitive == TN_PRIMITIVE_NORM)
            TN_TRY(norm_as_program(trace, command));
        bool fused = command->primitive == TN_PRIMITIVE_PROGRAM;
        for (int k = 0; k < command->output_count; k++)
            from_program[tn_outputs_of(command)[k].buffer] = fused;
        int place = done++;
        while (fused)
            TN_TRY(fuse_with_earlier(trace, uses, &place, &fused));
        int kept = place > LOOK_BACK ? place - LOOK_BACK : 0;
        for (int i = kept; i < done; i++) {
            moved = trace->commands[i];
            tn_remove(&trace->commands[i]);
            if (!tn_is_removed(&moved))
                trace->commands[kept++] = moved;
        }
        done = kept;
    }
    tn_compact(trace);
    return TN_OK;
}
