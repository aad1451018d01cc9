/* Passes that move a temporary's elements elsewhere, for a GPU, where a pass over memory is dear
 * and the tensor cores want rows that start on multiples of 16 bytes. */
#include "compile/form.h"
#include "compile/passes.h"

#include <stdlib.h>

enum { ROW_ALIGNMENT = 16, PADDED_ALIGNMENT = 128 };

/* The element at each index of `from`, a whole dense buffer, is to be found at that index of `to`.
 */
typedef struct {
    tn_operand from, to;
} move;

/* The axis of a dense layout that a stride steps along; -1 if there is none. */
static int axis_for(const tn_operand *dense, int64_t stride) {
    for (int i = 0; i < dense->rank; i++)
        if (dense->shape[i] > 1 && stride % dense->strides[i] == 0 &&
            llabs(stride) < dense->strides[i] * dense->shape[i])
            return i;
    return -1;
}

/* Finds the strides and offset of `x` after a move. False if it runs from one row into the next. */
static bool find_layout(const move *m, const tn_operand *x, int64_t *strides, int64_t *offset) {
    int64_t lowest[TN_MAX_RANK], highest[TN_MAX_RANK];
    *offset = m->to.offset;
    for (int i = 0; i < m->from.rank; i++) {
        int64_t size = m->from.shape[i];
        lowest[i] = highest[i] = size > 1 ? x->offset / m->from.strides[i] % size : 0;
        *offset += lowest[i] * m->to.strides[i];
    }
    for (int i = 0; i < x->rank; i++) {
        strides[i] = 0;
        if (x->shape[i] < 2 || x->strides[i] == 0)
            continue;
        int axis = axis_for(&m->from, x->strides[i]);
        if (axis < 0)
            return false;
        int64_t step = x->strides[i] / m->from.strides[axis];
        (step < 0 ? lowest : highest)[axis] += step * (x->shape[i] - 1);
        if (lowest[axis] < 0 || highest[axis] >= m->from.shape[axis])
            return false;
        strides[i] = step * m->to.strides[axis];
    }
    return x->dtype == m->from.dtype;
}

static bool can_move(const move *m, const tn_operand *x) {
    int64_t strides[TN_MAX_RANK], offset;
    return x->buffer == m->from.buffer && find_layout(m, x, strides, &offset);
}

static tn_status move_operand(tn_trace *trace, const move *m, tn_operand *x) {
    int64_t strides[TN_MAX_RANK], offset;
    find_layout(m, x, strides, &offset);
    x->buffer = m->to.buffer;
    x->dtype = m->to.dtype;
    x->offset = offset;
    return tn_trace_layout(trace, x, tn_operand_shape(x), strides);
}

static bool is_whole_temporary(const tn_trace *trace, const tn_operand *x) {
    bool forward = x->offset == 0;
    for (int i = 0; i < x->rank; i++)
        forward &= x->shape[i] == 1 || x->strides[i] > 0;
    return forward && trace->buffers[x->buffer].kind == TN_BUFFER_TEMPORARY && tn_covers(trace, x);
}

/* The instruction that a program stores, if it has one input and one output, of one shape and in
 * one GPU's memory. */
static const tn_instruction *only_result(const tn_trace *trace, const tn_command *command) {
    if (command->primitive != TN_PRIMITIVE_PROGRAM || command->input_count != 1 ||
        command->output_count != 1 || !tn_is_gpu(tn_space_of(trace, command->operands)) ||
        tn_space_of(trace, command->operands) != tn_space_of(trace, command->operands + 1) ||
        !tn_ints_equal(tn_operand_shape(command->operands),
                       tn_operand_shape(command->operands + 1)))
        return NULL;
    const tn_program *program = command->params;
    return &program->instructions[program->outputs[0]];
}

static const tn_instruction *argument(const tn_command *command, const tn_instruction *of, int i) {
    return &((const tn_program *)command->params)->instructions[of->args[i]];
}

/* Reading through casts */

static bool widens(const tn_trace *trace, const tn_command *command) {
    const tn_instruction *result = only_result(trace, command);
    if (!result || command->operands[1].dtype != TN_F32)
        return false;
    tn_dtype from = command->operands[0].dtype;
    return (from == TN_F16 || from == TN_BF16) && result->code == TN_CAST &&
           result->dtype == TN_F32 && argument(command, result, 0)->code == TN_LOAD;
}

static tn_status load_source(tn_trace *trace, const move *m, tn_command *command) {
    tn_form form;
    if (!tn_form_of(command, &form))
        return TN_OK;
    TN_TRY(tn_form_store(trace, &form, command)); /* now the parameters are its own */
    tn_program *program = (tn_program *)command->params;
    for (int i = 0; i < program->count; i++) {
        tn_instruction *load = &program->instructions[i];
        if (load->code == TN_LOAD && can_move(m, &command->operands[load->args[0]]))
            TN_TRY(move_operand(trace, m, &command->operands[load->args[0]]));
        if (load->code == TN_LOAD && command->operands[load->args[0]].buffer == m->to.buffer)
            load->dtype = command->operands[load->args[0]].dtype;
    }
    return TN_OK;
}

/* Appends the gather, and leaves in `command` the cast of what that gathers. */
static tn_status gather_source(tn_trace *trace, const move *m, tn_command *command) {
    tn_operand *output = tn_outputs_of(command), wide = *output;
    TN_TRY(move_operand(trace, m, &command->operands[0]));
    TN_TRY(tn_new_temporary(trace, output, tn_space_of(trace, &wide), tn_operand_shape(&wide),
                            m->to.dtype, NULL));
    TN_TRY(tn_trace_append(trace, command));
    return tn_copy_command(trace, command, command->device, output, &wide);
}

tn_status tn_read_through_casts(tn_trace *trace) {
    const tn_uses *uses = tn_count_uses(trace);
    move *moves = tn_scope_alloc((size_t)trace->buffer_count, sizeof *moves);
    int count = trace->command_count;
    tn_command *old = tn_take_commands(trace);
    if (!uses || !moves || !old)
        return TN_ERROR_OUT_OF_MEMORY;
    for (int i = 0; i < count; i++) {
        tn_command *command = &old[i];
        if (widens(trace, command) && is_whole_temporary(trace, &command->operands[1]) &&
            uses[command->operands[1].buffer].writes == 1 &&
            uses[command->operands[0].buffer].last_write < i)
            moves[command->operands[1].buffer] = (move){command->operands[1], command->operands[0]};
        for (int k = 0; k < command->input_count; k++) {
            const move *m = &moves[command->operands[k].buffer];
            if (!m->from.shape ||
                tn_space_of(trace, tn_outputs_of(command)) != tn_space_of(trace, &m->to) ||
                !can_move(m, &command->operands[k]))
                continue;
            if (command->primitive != TN_PRIMITIVE_GATHER)
                TN_TRY(load_source(trace, m, command));
            else if (k == 0)
                TN_TRY(gather_source(trace, m, command));
        }
        TN_TRY(tn_trace_append(trace, command));
    }
    return TN_OK;
}

/* Attention's gradients */

/* Adding to zero is how the gradient of a slice reaches that of its base. */
static bool copies(const tn_trace *trace, const tn_command *command) {
    const tn_instruction *result = only_result(trace, command);
    if (!result || command->operands[0].dtype != command->operands[1].dtype)
        return false;
    if (result->code != TN_OP_add)
        return result->code == TN_LOAD;
    const tn_instruction *zero = argument(command, result, 0);
    return zero->code == TN_CONSTANT && zero->constant == 0 &&
           argument(command, result, 1)->code == TN_LOAD;
}

/* Whether nothing from `first` up to the copy touches where it writes, or must come before it. */
static bool can_rise(const tn_trace *trace, int first, int copy) {
    tn_command write = trace->commands[copy];
    write.operands++;
    write.input_count = 0;
    for (int i = first; i < copy; i++)
        if (tn_depends(trace, &trace->commands[i], &write))
            return false;
    return true;
}

tn_status tn_attend_in_place(tn_trace *trace) {
    const tn_uses *uses = tn_count_uses(trace);
    if (!uses)
        return TN_ERROR_OUT_OF_MEMORY;
    for (int i = 0; i < trace->command_count; i++) {
        tn_command *copy = &trace->commands[i];
        if (!copies(trace, copy))
            continue;
        move m = {copy->operands[0], copy->operands[1]};
        const tn_uses *use = &uses[m.from.buffer];
        if (!is_whole_temporary(trace, &m.from) || tn_is_lasting(&trace->buffers[m.to.buffer]) ||
            use->writes != 1 || use->reads != 1 || !can_rise(trace, use->last_write, i))
            continue;
        const tn_command *maker = &trace->commands[use->last_write];
        for (int k = 0; maker->primitive == TN_PRIMITIVE_ATTENTION && k < maker->output_count; k++)
            if (can_move(&m, &tn_outputs_of(maker)[k])) {
                TN_TRY(move_operand(trace, &m, &tn_outputs_of(maker)[k]));
                tn_remove(copy);
            }
    }
    tn_compact(trace);
    return TN_OK;
}

/* Padding rows */

/* The length of a matrix's rows in memory, if it is a 16-bit one whose rows are not aligned. */
static int64_t odd_pitch(const tn_operand *x) {
    if (x->rank < 2 || (x->dtype != TN_F16 && x->dtype != TN_BF16))
        return 0;
    const int64_t *shape = x->shape + x->rank - 2, *strides = x->strides + x->rank - 2;
    int64_t pitch = strides[1] == 1 ? strides[0] : strides[0] == 1 ? strides[1] : 0;
    bool odd = pitch * tn_itemsize(x->dtype) % ROW_ALIGNMENT != 0;
    return odd && shape[0] > 1 && shape[1] > 1 && pitch > PADDED_ALIGNMENT ? pitch : 0;
}

static bool all_can_move(const tn_trace *trace, const tn_uses *use, const move *m) {
    for (int i = use->first; i <= use->last; i++) {
        const tn_command *command = &trace->commands[i];
        bool writes_any_layout =
            command->primitive == TN_PRIMITIVE_PROGRAM || command->primitive == TN_PRIMITIVE_MATMUL;
        for (int k = 0; k < tn_operand_count(command); k++)
            if (command->operands[k].buffer == m->from.buffer &&
                (!can_move(m, &command->operands[k]) ||
                 (k >= command->input_count && !writes_any_layout)))
                return false;
    }
    return true;
}

static tn_status pad_buffer(tn_trace *trace, const tn_uses *use, tn_operand x) {
    int64_t size = tn_itemsize(x.dtype), pitch = odd_pitch(&x), unit = PADDED_ALIGNMENT / size;
    int64_t count = (int64_t)trace->buffers[x.buffer].bytes / size;
    if (!pitch || count % pitch || trace->buffers[x.buffer].kind != TN_BUFFER_TEMPORARY ||
        !tn_is_gpu(tn_space_of(trace, &x)))
        return TN_OK;
    int64_t shape[] = {count / pitch, pitch}, padded[] = {(pitch + unit - 1) / unit * unit, 1};
    move m = {.from = {.buffer = x.buffer, .dtype = x.dtype, .rank = 2, .shape = shape}};
    m.to = m.from;
    m.from.strides = (int64_t[]){pitch, 1};
    m.to.strides = padded;
    if (!all_can_move(trace, use, &m))
        return TN_OK;
    trace->buffers[x.buffer].bytes = (size_t)(shape[0] * padded[0] * size);
    for (int i = use->first; i <= use->last; i++)
        for (int k = 0; k < tn_operand_count(&trace->commands[i]); k++)
            if (trace->commands[i].operands[k].buffer == x.buffer)
                TN_TRY(move_operand(trace, &m, &trace->commands[i].operands[k]));
    return TN_OK;
}

tn_status tn_pad_rows(tn_trace *trace) {
    const tn_uses *uses = tn_count_uses(trace);
    if (!uses)
        return TN_ERROR_OUT_OF_MEMORY;
    for (int i = 0; i < trace->command_count; i++) {
        const tn_command *command = &trace->commands[i];
        for (int k = 0; command->primitive == TN_PRIMITIVE_MATMUL && k < tn_operand_count(command);
             k++)
            TN_TRY(pad_buffer(trace, &uses[command->operands[k].buffer], command->operands[k]));
    }
    return TN_OK;
}
