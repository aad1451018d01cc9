/* Reads the vocabulary as instructions, appended to a `tn_program *program` in scope:
 *
 *     tn_register x = tn_emit_load(program, 0, dtype);
 *     tn_emit_store(program, EXP(SUB(x, ROW_MAX(x))));
 */
#ifndef TN_KERNEL_EMIT_H
#define TN_KERNEL_EMIT_H

#include "kernel/program.h"
#include "kernel/words.h"

#define WORD1(name, a) tn_emit(program, TN_OP_##name, a, 0, 0)
#define WORD2(name, a, b) tn_emit(program, TN_OP_##name, a, b, 0)
#define WORD3(name, a, b, c) tn_emit(program, TN_OP_##name, a, b, c)
#define K(value) tn_emit_constant(program, value, program->dtype)
#define CONJ(a) tn_emit_conj(program, a)
#define CAST(a, dtype) tn_emit_cast(program, a, dtype)
#define ROW_SUM(a) tn_emit(program, TN_ROW_SUM, a, 0, 0)
#define ROW_MAX(a) tn_emit(program, TN_ROW_MAX, a, 0, 0)

#endif
