/* A pointwise formula whose first derivatives are fused too. tn_apply_program expands into one op
 * for each instruction when it is differentiated; this differentiates the program itself, by the
 * partials of the op table, and so keeps only its inputs for backward. */
#ifndef TN_OPS_FUSED_H
#define TN_OPS_FUSED_H

#include "kernel/emit.h"
#include "ops/program.h"

/* The program has no row reductions. Its floats are real, and have its `dtype` as their compute
 * dtype. It has at most TN_MAX_PROGRAM_OUTPUTS inputs that can need a gradient. */
tn_status tn_apply_fused_all(const char *name, const tn_program *program, tn_tensors inputs,
                             tn_tensor **outputs);

/* The same for one output. */
tn_tensor *tn_apply_fused(const char *name, const tn_program *program, tn_tensors inputs);

/* Begins a program in the compute dtype of the first input, and loads input i into register i. */
void tn_begin_formula(tn_program *program, tn_tensors inputs);

#endif
