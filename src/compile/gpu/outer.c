/* A product over an axis of one entry is pointwise, and as a program it can fuse with others. */
#include "compile/passes.h"
#include "kernel/emit.h"
#include "kernel/matmul.h"

static tn_status multiply_pointwise(tn_trace *trace, tn_command *command) {
    const bool *transposed = ((const tn_matmul_params *)command->params)->transposed;
    tn_command old = *command;
    const tn_operand *a = old.operands;
    if (a->shape[a->rank - 1 - transposed[0]] != 1 || !tn_isdtype(a->dtype, TN_KIND_FLOAT))
        return TN_OK;
    tn_program body, *program = &body;
    tn_program_begin(program, tn_compute_dtype(a->dtype));
    tn_register x = tn_emit_load(program, 0, a->dtype);
    tn_register y = MUL(x, tn_emit_load(program, 1, a->dtype));
    tn_emit_store(program, old.input_count > 2 ? ADD(y, tn_emit_load(program, 2, a->dtype)) : y);
    TN_TRY(tn_command_new(trace, command, old.device, TN_PRIMITIVE_PROGRAM, old.op, program,
                          tn_program_size(program), old.input_count, 1));
    for (int k = 0; k < tn_operand_count(&old); k++) {
        command->operands[k] = old.operands[k];
        TN_TRY(k < 2 && transposed[k] ? tn_transpose_operand(trace, &command->operands[k]) : TN_OK);
    }
    return TN_OK;
}

tn_status tn_expand_outer_products(tn_trace *trace) {
    for (int i = 0; i < trace->command_count; i++) {
        tn_command *command = &trace->commands[i];
        if (command->primitive == TN_PRIMITIVE_MATMUL && command->device != TN_CPU)
            TN_TRY(multiply_pointwise(trace, command));
    }
    return TN_OK;
}
