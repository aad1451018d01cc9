/* The op table as device code: a function <row>_<dtype> for each row and compute dtype, and the
 * instructions of a program as calls of those. */
#ifndef TN_BACKEND_GPU_WORDS_H
#define TN_BACKEND_GPU_WORDS_H

#include "backend/gpu/source.h"
#include "kernel/program.h"

/* The functions that a kernel calls. It starts as zeros. */
typedef struct {
    uint16_t dtypes[TN_ROW_COUNT]; /* a set for each row */
} tn_gpu_words;

/* Adds a row on operands of `dtype`, or every row that a program has. */
void tn_gpu_words_add_row(tn_gpu_words *words, tn_opcode code, tn_dtype dtype);
void tn_gpu_words_add(tn_gpu_words *words, const tn_program *program);

/* Writes dtypes.cl and those functions, once in a source. They leave the macros T, C, K, OP and the
 * others of device/words/template.cl defined. */
void tn_gpu_words_write(FILE *source, const tn_gpu_words *words);

/* Writes the expression for instruction `i`, which is a row, a constant, a cast or a conjugate. It
 * has the type VALUE(its dtype), and reads register k as <prefix>k. */
void tn_gpu_write_value(FILE *source, const tn_program *program, int i, const char *prefix);

/* The compute dtype of a row's operands: of its last. */
static inline tn_dtype tn_gpu_operand_dtype(const tn_program *program, int i) {
    const tn_instruction *instruction = &program->instructions[i];
    int last = instruction->args[tn_instruction_arity(instruction) - 1];
    return tn_compute_dtype(program->instructions[last].dtype);
}

#endif
