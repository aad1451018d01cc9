/* Kernel programs as ops: the way to fuse a formula. A program is differentiated and batched like
 * any composite, since it is expanded into one op an instruction when an input is tracked. */
#ifndef TN_OPS_PROGRAM_H
#define TN_OPS_PROGRAM_H

#include "graph/op.h"
#include "kernel/program.h"

/* The result of a program with one output, over the broadcast of its inputs. */
tn_tensor *tn_apply_program(const char *name, const tn_program *program, tn_tensors inputs);

/* The results of a program with any number. */
tn_status tn_apply_program_all(const char *name, const tn_program *program, tn_tensors inputs,
                               tn_tensor **outputs);

/* Writes the results into `targets`, which may be among the inputs. Their shapes count towards the
 * program's, so a program without inputs can fill a tensor. */
tn_status tn_apply_program_into(const char *name, const tn_program *program, tn_tensors inputs,
                                tn_tensor *const *targets);

/* `infer` and `run` for an op that is a program but has derivative rules of its own. */
tn_status tn_infer_program(const char *name, const tn_program *program, tn_tensors inputs,
                           tn_tensor **outputs);
tn_status tn_run_program(const char *name, const tn_program *program, tn_tensors inputs,
                         tn_tensor *const *outputs);

/* For `infer` functions: a meta tensor in the broadcast shape of `inputs`, with its axes in the
 * memory order of the first input that fills that shape. NULL after raising. */
tn_tensor *tn_infer_broadcast(const char *name, tn_tensors inputs, tn_dtype dtype);

/* `infer` for a result with the shape, dtype and order of axes of the first input. */
tn_status tn_infer_alike(const tn_call *call, tn_tensor **outputs);

/* For `run` functions: copies `source` into `target`, broadcasting and casting. */
tn_status tn_run_copy(const char *name, tn_tensor *target, tn_tensor *source);

/* For `run` functions: sets every element of `target` to 0. */
tn_status tn_run_zero(const char *name, tn_tensor *target);

/* One row of the op table on tensors, and the same written into operands[0]. */
tn_tensor *tn_apply_row(tn_opcode code, tn_tensor *const *operands);
tn_status tn_apply_row_in_place(tn_opcode code, tn_tensor *const *operands);

#endif
