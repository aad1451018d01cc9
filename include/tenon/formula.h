/* A pointwise op of your own, written as text. It runs as one kernel on any device, and fuses with
 * its neighbours in a compiled function. docs/kernels.md has the language.
 *
 *     tn_formula *mish = tn_formula_new("x: x * tanh(softplus(x))");
 *     tn_tensor *y = tn_formula_apply(mish, TN_TENSORS(x));
 */
#ifndef TENON_FORMULA_H
#define TENON_FORMULA_H

#include <tenon/tensor.h>

/** A counted handle, which never changes: any thread may use it. */
typedef struct tn_formula tn_formula;

/** Reads a formula: the names of its inputs, a colon, and statements that end in its value. Partial
 * derivatives, such as `d/dx = 2 * x`, may follow; without any it is differentiated through its
 * steps. NULL after an error, which gives the line and column. */
TN_API tn_formula *tn_formula_new(const char *text);

/** The formula's value for each element of `inputs`, which have one dtype and broadcast together.
 * 16-bit floats are computed in f32, and rounded once. */
TN_API tn_tensor *tn_formula_apply(tn_formula *formula, tn_tensors inputs);

#endif
