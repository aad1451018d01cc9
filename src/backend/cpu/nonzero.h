/* Masks in main memory. The size of these results depends on the values, so they are no primitives;
 * they save the second count and the positions that NONZERO and GATHER would need. A tensor that
 * they give is a new reference, or NULL after raising. */
#ifndef TN_BACKEND_CPU_NONZERO_H
#define TN_BACKEND_CPU_NONZERO_H

#include "core/tensor.h"

/* The positions of the elements that are not 0: a row for each axis, or if `flat` a vector of their
 * places in row-major order. */
tn_tensor *tn_cpu_find_nonzero(const char *op, tn_tensor *x, bool flat);

/* The elements of `x`, which is not conjugated, where a mask of its shape is true, in row-major
 * order. */
tn_tensor *tn_cpu_select_masked(const char *op, tn_tensor *x, tn_tensor *mask);

/* Writes a vector of `values` to the elements of `x` where a mask of its shape is true. The three
 * must be apart. Returns false, and writes nothing, unless there is one value for each and the
 * layouts are easy. */
bool tn_cpu_place_masked(tn_tensor *x, tn_tensor *mask, const tn_tensor *values);

#endif
