#include "compile/ir.h"

#include "kernel/index.h"
#include "kernel/program.h"
#include "kernel/reduce.h"

#include <stdlib.h>

bool tn_writes_lasting(const tn_trace *trace, const tn_command *command) {
    for (int i = 0; i < command->output_count; i++)
        if (tn_is_lasting(&trace->buffers[tn_outputs_of(command)[i].buffer]))
            return true;
    return false;
}

bool tn_needs_undoing(const tn_trace *trace, const tn_command *command) {
    bool fills_vacancy =
        command->primitive == TN_PRIMITIVE_SCATTER && ((const tn_lookup *)command->params)->vacant;
    return !fills_vacancy && tn_writes_lasting(trace, command);
}

bool tn_runs_at_home(const tn_trace *trace, const tn_command *command) {
    for (int k = 0; k < tn_operand_count(command); k++)
        if (tn_space_of(trace, &command->operands[k]) != TN_CPU)
            return false;
    return true;
}

int64_t tn_elements(const tn_operand *operand) {
    int64_t count = 1;
    for (int i = 0; i < operand->rank; i++)
        count *= operand->shape[i];
    return count;
}

int64_t tn_footprint(const tn_operand *operand) {
    int64_t bytes = tn_itemsize(operand->dtype);
    for (int i = 0; i < operand->rank; i++)
        bytes *= operand->strides[i] || !operand->shape[i] ? operand->shape[i] : 1;
    return bytes;
}

void tn_byte_range(const tn_operand *operand, uint64_t skipped, int64_t *begin, int64_t *end) {
    *begin = operand->offset;
    *end = operand->offset + 1;
    for (int i = 0; i < operand->rank; i++)
        if (!(skipped >> i & 1) && operand->shape[i])
            *(operand->strides[i] < 0 ? begin : end) +=
                (operand->shape[i] - 1) * operand->strides[i];
    *begin *= tn_itemsize(operand->dtype);
    *end *= tn_itemsize(operand->dtype);
}

bool tn_covers(const tn_trace *trace, const tn_operand *operand) {
    return (size_t)tn_footprint(operand) == trace->buffers[operand->buffer].bytes;
}

bool tn_same_layout(const tn_operand *a, const tn_operand *b) {
    if (a->dtype != b->dtype || a->conj != b->conj || a->offset != b->offset || a->rank != b->rank)
        return false;
    for (int i = 0; i < a->rank; i++)
        if (a->shape[i] != b->shape[i] || (a->shape[i] > 1 && a->strides[i] != b->strides[i]))
            return false;
    return true;
}

/* The bytes that an operand touches in each period of `pitch` bytes: their start and length. */
static void within_period(const tn_operand *operand, int64_t pitch, int64_t *start,
                          int64_t *length) {
    uint64_t periodic = 0;
    for (int i = 0; i < operand->rank; i++)
        periodic |= (uint64_t)(operand->strides[i] * tn_itemsize(operand->dtype) % pitch == 0) << i;
    int64_t end;
    tn_byte_range(operand, periodic, start, &end);
    *length = end - *start;
}

/* Apart from ranges that do not meet, this tells columns of one matrix from each other. */
bool tn_disjoint(const tn_operand *a, const tn_operand *b) {
    if (a->buffer != b->buffer)
        return true;
    int64_t a_begin, a_end, b_begin, b_end;
    tn_byte_range(a, 0, &a_begin, &a_end);
    tn_byte_range(b, 0, &b_begin, &b_end);
    if (a_end <= b_begin || b_end <= a_begin)
        return true;
    for (int i = 0; i < a->rank; i++) {
        int64_t pitch = llabs(a->strides[i]) * tn_itemsize(a->dtype), a_length, b_length;
        if (pitch == 0 || a->shape[i] < 2)
            continue;
        within_period(a, pitch, &a_begin, &a_length);
        within_period(b, pitch, &b_begin, &b_length);
        int64_t distance = ((b_begin - a_begin) % pitch + pitch) % pitch;
        if (distance >= a_length && distance + b_length <= pitch)
            return true;
    }
    return false;
}

bool tn_depends(const tn_trace *trace, const tn_command *earlier, const tn_command *later) {
    for (int i = 0; i < tn_operand_count(earlier); i++)
        for (int k = i < earlier->input_count ? later->input_count : 0; k < tn_operand_count(later);
             k++)
            if (earlier->operands[i].buffer == later->operands[k].buffer &&
                !tn_disjoint(&earlier->operands[i], &later->operands[k]))
                return true;
    return !tn_is_removed(earlier) && tn_checks_indices(earlier) && tn_writes_lasting(trace, later);
}

tn_uses *tn_count_uses(const tn_trace *trace) {
    tn_uses *uses = tn_scope_alloc((size_t)trace->buffer_count, sizeof *uses);
    for (int i = 0; uses && i < trace->buffer_count; i++)
        uses[i].first = uses[i].last = uses[i].last_write = -1;
    for (int i = 0; uses && i < trace->command_count; i++) {
        const tn_command *command = &trace->commands[i];
        for (int k = 0; k < tn_operand_count(command); k++) {
            tn_uses *use = &uses[command->operands[k].buffer];
            bool writes = k >= command->input_count;
            use->reads += !writes;
            use->writes += writes;
            use->first = use->first < 0 ? i : use->first;
            use->last = i;
            use->as_complex |= tn_isdtype(command->operands[k].dtype, TN_KIND_COMPLEX);
            use->last_write = writes ? i : use->last_write;
        }
    }
    return uses;
}

void tn_compact(tn_trace *trace) {
    int kept = 0;
    for (int i = 0; i < trace->command_count; i++)
        if (!tn_is_removed(&trace->commands[i]))
            trace->commands[kept++] = trace->commands[i];
    trace->command_count = kept;
}

tn_command *tn_take_commands(tn_trace *trace) {
    tn_command *old = tn_scope_alloc((size_t)trace->command_count, sizeof *old);
    for (int i = 0; old && i < trace->command_count; i++)
        old[i] = trace->commands[i];
    trace->command_count = old ? 0 : trace->command_count;
    return old;
}

tn_status tn_command_new(tn_trace *trace, tn_command *command, tn_device device,
                         tn_primitive primitive, const char *op, const void *params,
                         size_t params_size, int inputs, int outputs) {
    void *own_params = tn_arena_alloc(&trace->arena, params_size, params);
    tn_operand *operands =
        tn_arena_alloc(&trace->arena, (size_t)(inputs + outputs) * sizeof *operands, NULL);
    if (!own_params || !operands)
        return TN_ERROR_OUT_OF_MEMORY;
    *command = (tn_command){.primitive = primitive,
                            .device = device,
                            .op = op,
                            .params = own_params,
                            .params_size = params_size,
                            .input_count = inputs,
                            .output_count = outputs,
                            .operands = operands};
    return TN_OK;
}

tn_status tn_copy_command(tn_trace *trace, tn_command *command, tn_device device,
                          const tn_operand *from, const tn_operand *to) {
    tn_program program;
    tn_program_copy(&program, from->dtype, to->dtype);
    TN_TRY(tn_command_new(trace, command, device, TN_PRIMITIVE_PROGRAM, "copy", &program,
                          tn_program_size(&program), 1, 1));
    command->operands[0] = *from;
    command->operands[1] = *to;
    return TN_OK;
}

const char tn_sum_blocks_op[] = "sum_blocks";

tn_status tn_sum_command(tn_trace *trace, tn_command *command, const tn_operand *sums,
                         const tn_operand *total) {
    tn_reduce_params params = {
        .axes = 1, .divisor = 1, .kind = TN_REDUCE_SUM, .dtype = total->dtype};
    TN_TRY(tn_command_new(trace, command, tn_space_of(trace, sums), TN_PRIMITIVE_REDUCE,
                          tn_sum_blocks_op, &params, sizeof params, 1, 1));
    command->operands[0] = *sums;
    command->operands[1] = *total;
    return TN_OK;
}

tn_status tn_transpose_operand(tn_trace *trace, tn_operand *operand) {
    tn_operand old = *operand;
    TN_TRY(tn_trace_layout(trace, operand, tn_operand_shape(&old), old.strides));
    for (int back = 1; old.rank >= 2 && back <= 2; back++) {
        operand->shape[old.rank - back] = old.shape[old.rank - 3 + back];
        operand->strides[old.rank - back] = old.strides[old.rank - 3 + back];
    }
    return TN_OK;
}

tn_status tn_bytes_of(tn_trace *trace, tn_operand *operand, int buffer, size_t bytes) {
    *operand = (tn_operand){.buffer = buffer, .dtype = TN_U8};
    return tn_trace_layout(trace, operand, TN_SHAPE((int64_t)bytes), (int64_t[]){1});
}

tn_status tn_new_temporary(tn_trace *trace, tn_operand *operand, tn_device space, tn_ints shape,
                           tn_dtype dtype, const int64_t *order) {
    int64_t strides[TN_MAX_RANK];
    tn_dense_strides(shape, order, strides);
    *operand = (tn_operand){.dtype = dtype};
    TN_TRY(tn_trace_layout(trace, operand, shape, strides));
    operand->buffer =
        tn_trace_add_buffer(trace, TN_BUFFER_TEMPORARY, space, (size_t)tn_footprint(operand));
    return operand->buffer < 0 ? TN_ERROR_OUT_OF_MEMORY : TN_OK;
}
