/* A kernel program: straight-line code that a back end runs for every element of a shape.
 *
 * TN_PRIMITIVE_PROGRAM takes a tn_program as its parameters. Its shape is the broadcast of all its
 * inputs and outputs. Instruction i sets register i. A register of a 16-bit float dtype is held as
 * f32, and is rounded only by a cast or a store. Output i receives register outputs[i], which has
 * its compute dtype. Outputs have any layout that does not overlap itself, and may be conjugated.
 * An output may be the very elements of an input; every load then sees the old values.
 *
 * A row is a run along the last axis. A row reduction gives one value a row, which later
 * instructions may broadcast back; an output whose last axis is 1 receives one value a row. */
#ifndef TN_KERNEL_PROGRAM_H
#define TN_KERNEL_PROGRAM_H

#include "kernel/table.h"
#include "kernel/update.h"

#include <string.h>

#define TN_MAX_INSTRUCTIONS 96
#define TN_MAX_PROGRAM_INPUTS 16
#define TN_MAX_PROGRAM_OUTPUTS 8

typedef int tn_register;

typedef struct {
    uint16_t code; /* a tn_opcode */
    uint8_t dtype; /* of the result */
    uint8_t args[3];
    double constant;
} tn_instruction;

typedef struct {
    int count;
    int output_count;
    tn_dtype dtype; /* of the constants that K writes */
    bool overflow;  /* it outgrew a limit above, and must not run */
    uint8_t update; /* the tn_update that it is, if any; a pass that changes it clears this */
    uint8_t outputs[TN_MAX_PROGRAM_OUTPUTS];
    tn_instruction instructions[TN_MAX_INSTRUCTIONS];
} tn_program;

/* The bytes of `program` that mean anything. */
static inline size_t tn_program_size(const tn_program *program) {
    return offsetof(tn_program, instructions) + (size_t)program->count * sizeof(tn_instruction);
}

/* A pointer to the tn_launch of a program. Its inputs and its outputs follow. */
#define TN_PROGRAM_LAUNCH(op, program, ...) \
    (&(tn_launch){TN_PRIMITIVE_PROGRAM, op, program, tn_program_size(program), __VA_ARGS__})

static inline void tn_program_begin(tn_program *program, tn_dtype dtype) {
    /* All of the head, since programs are compared by their bytes. */
    memset(program, 0, offsetof(tn_program, instructions));
    program->dtype = dtype;
}

static inline tn_register tn_emit_instruction(tn_program *program, tn_instruction instruction) {
    if (program->count == TN_MAX_INSTRUCTIONS) {
        program->overflow = true;
        return 0;
    }
    /* By fields: copying the whole would stall until the narrow stores that made it are done. */
    tn_instruction *slot = &program->instructions[program->count];
    *slot = (tn_instruction){0};
    slot->code = instruction.code;
    slot->dtype = instruction.dtype;
    slot->args[0] = instruction.args[0];
    slot->args[1] = instruction.args[1];
    slot->args[2] = instruction.args[2];
    slot->constant = instruction.constant;
    return program->count++;
}

static inline tn_register tn_emit_load(tn_program *program, int input, tn_dtype dtype) {
    return tn_emit_instruction(program, (tn_instruction){TN_LOAD, dtype, {(uint8_t)input}, 0});
}

static inline void tn_emit_store(tn_program *program, tn_register value) {
    if (program->output_count == TN_MAX_PROGRAM_OUTPUTS)
        program->overflow = true;
    else
        program->outputs[program->output_count++] = (uint8_t)value;
}

/* Appends an instruction, unless the program has it already. */
tn_register tn_emit_once(tn_program *program, tn_instruction wanted);

tn_register tn_emit_constant(tn_program *program, double value, tn_dtype dtype);
tn_register tn_emit_index(tn_program *program);
/* These two emit nothing where they would change nothing. */
tn_register tn_emit_cast(tn_program *program, tn_register value, tn_dtype dtype);
tn_register tn_emit_conj(tn_program *program, tn_register value);
/* A row of the table or a row reduction; arguments past its arity are ignored. Operands must have
 * one compute dtype, except that a real one beside a complex one is cast. */
tn_register tn_emit(tn_program *program, tn_opcode code, tn_register a, tn_register b,
                    tn_register c);

/* The whole program that converts its input to its output. */
void tn_program_copy(tn_program *program, tn_dtype from, tn_dtype to);

/* Whether the last axis means more to the program than the others. */
bool tn_program_uses_rows(const tn_program *program);

/* How many registers an instruction reads. */
int tn_instruction_arity(const tn_instruction *instruction);

/* Drops the instructions that no output needs. Returns a mask of the inputs that are still loaded.
 */
unsigned tn_program_prune(tn_program *program);

/* Emits the partial derivative of a row by one input, from the registers of its inputs and then,
 * at operands[3], its result. */
tn_register tn_emit_partial(tn_program *program, tn_opcode code, int input,
                            const tn_register operands[4]);

#endif
