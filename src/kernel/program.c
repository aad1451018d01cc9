/* Building and pruning kernel programs. */
#include "kernel/program.h"

#include <math.h>
#include <string.h>

static tn_dtype dtype_of(const tn_program *program, tn_register value) {
    return program->instructions[value].dtype;
}

tn_register tn_emit_once(tn_program *program, tn_instruction wanted) {
    for (int i = program->count - 1; i >= 0; i--) {
        const tn_instruction *old = &program->instructions[i];
        if (old->code == wanted.code && old->dtype == wanted.dtype &&
            memcmp(old->args, wanted.args, sizeof old->args) == 0 &&
            old->constant == wanted.constant && signbit(old->constant) == signbit(wanted.constant))
            return i;
    }
    return tn_emit_instruction(program, wanted);
}

tn_register tn_emit_constant(tn_program *program, double value, tn_dtype dtype) {
    return tn_emit_once(program, (tn_instruction){TN_CONSTANT, dtype, {0}, value});
}

tn_register tn_emit_index(tn_program *program) {
    return tn_emit_once(program, (tn_instruction){TN_INDEX, TN_I64, {0}, 0});
}

tn_register tn_emit_cast(tn_program *program, tn_register value, tn_dtype dtype) {
    if (dtype_of(program, value) == dtype)
        return value;
    return tn_emit_once(program, (tn_instruction){TN_CAST, dtype, {(uint8_t)value}, 0});
}

tn_register tn_emit_conj(tn_program *program, tn_register value) {
    const tn_instruction *source = &program->instructions[value];
    if (!tn_isdtype(source->dtype, TN_KIND_COMPLEX) || source->code == TN_CONSTANT)
        return value;
    if (source->code == TN_CONJ)
        return source->args[0];
    return tn_emit_once(program, (tn_instruction){TN_CONJ, source->dtype, {(uint8_t)value}, 0});
}

/* The dtype that operands meet in: complex if any is, and otherwise that of the first which is not
 * a constant, so that K suits a real part of a complex formula too. */
static tn_dtype common_dtype(const tn_program *program, const tn_register *operands, int count) {
    int best = 0, best_score = -1;
    for (int i = 0; i < count; i++) {
        const tn_instruction *operand = &program->instructions[operands[i]];
        int score =
            operand->code == TN_CONSTANT ? 0 : 1 + tn_isdtype(operand->dtype, TN_KIND_COMPLEX);
        if (score > best_score)
            best = i, best_score = score;
    }
    return dtype_of(program, operands[best]);
}

static tn_register convert(tn_program *program, tn_register value, tn_dtype dtype) {
    const tn_instruction *source = &program->instructions[value];
    if (tn_compute_dtype(source->dtype) == tn_compute_dtype(dtype))
        return value;
    return source->code == TN_CONSTANT ? tn_emit_constant(program, source->constant, dtype)
                                       : tn_emit_cast(program, value, dtype);
}

tn_register tn_emit(tn_program *program, tn_opcode code, tn_register a, tn_register b,
                    tn_register c) {
    if (code >= TN_ROW_COUNT)
        return tn_emit_once(program, (tn_instruction){code, dtype_of(program, a), {(uint8_t)a}, 0});
    const tn_register operands[3] = {a, b, c};
    int arity = tn_rows[code].arity, first = tn_rows[code].form == TN_FORM_SELECT;
    tn_dtype dtype = common_dtype(program, operands + first, arity - first);
    tn_instruction instruction = {code, tn_row_dtype(code, dtype), {(uint8_t)a}, 0};
    for (int i = first; i < arity; i++)
        instruction.args[i] = (uint8_t)convert(program, operands[i], dtype);
    return tn_emit_once(program, instruction);
}

void tn_program_copy(tn_program *program, tn_dtype from, tn_dtype to) {
    tn_program_begin(program, to);
    tn_emit_store(program, tn_emit_cast(program, tn_emit_load(program, 0, from), to));
}

int tn_instruction_arity(const tn_instruction *instruction) {
    int code = instruction->code;
    if (code < TN_ROW_COUNT)
        return tn_rows[code].arity;
    return code != TN_LOAD && code != TN_CONSTANT && code != TN_INDEX;
}

unsigned tn_program_prune(tn_program *program) {
    bool needed[TN_MAX_INSTRUCTIONS] = {false};
    for (int i = 0; i < program->output_count; i++)
        needed[program->outputs[i]] = true;
    for (int i = program->count - 1; i >= 0; i--)
        for (int k = 0; needed[i] && k < tn_instruction_arity(&program->instructions[i]); k++)
            needed[program->instructions[i].args[k]] = true;

    uint8_t renamed[TN_MAX_INSTRUCTIONS] = {0};
    unsigned loaded = 0;
    int kept = 0;
    for (int i = 0; i < program->count; i++) {
        if (!needed[i])
            continue;
        tn_instruction instruction = program->instructions[i];
        for (int k = 0; k < tn_instruction_arity(&instruction); k++)
            instruction.args[k] = renamed[instruction.args[k]];
        if (instruction.code == TN_LOAD)
            loaded |= 1U << instruction.args[0];
        renamed[i] = (uint8_t)kept;
        program->instructions[kept++] = instruction;
    }
    program->count = kept;
    for (int i = 0; i < program->output_count; i++)
        program->outputs[i] = renamed[program->outputs[i]];
    return loaded;
}

bool tn_program_uses_rows(const tn_program *program) {
    for (int i = 0; i < program->count; i++) {
        int code = program->instructions[i].code;
        if (code == TN_ROW_SUM || code == TN_ROW_MAX || code == TN_INDEX)
            return true;
    }
    return false;
}
