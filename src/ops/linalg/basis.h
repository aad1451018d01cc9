/* The basis of a repeated value's subspace, in a factorization that is differentiated.
 *
 * Within that subspace the rules see only the diagonal of a change, so a matrix function such as
 * v f(w) v^H loses the rest. But any basis is right, and so we choose. In forward mode it is the
 * one in which the tangent is diagonal, and nothing is lost. In reverse mode it is a generic one:
 * there a gradient has an even diagonal only if it has nothing else, and an uneven one is refused.
 */
#ifndef TN_OPS_LINALG_BASIS_H
#define TN_OPS_LINALG_BASIS_H

#include "ops/linalg/vectors.h"

/* The expansion of an EIGH, EIG or SVD call with vectors. `rules` is a stand-in op. */
void tn_factor_in_chosen_basis(const tn_call *call, const tn_op *rules, tn_tensor **outputs);

/* Raises for each matrix in which a repeated value of eig has too few vectors. */
void tn_refuse_defective(const char *name, tn_tensor *values, tn_tensor *vectors);

#endif
