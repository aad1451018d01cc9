/* Counting a vector of integers in main memory. How many bins there are depends on the values, so
 * this is no primitive. */
#ifndef TN_BACKEND_CPU_HISTOGRAM_H
#define TN_BACKEND_CPU_HISTOGRAM_H

#include "core/tensor.h"

/* The least and the greatest value of a vector that is not empty. Returns false where a reduction
 * finds them sooner. */
bool tn_cpu_bounds_of_few(const tn_tensor *x, tn_number *lowest, tn_number *highest);

/* For each number below `bins`, how often `x` has it; or the sum of the real `weights` of those
 * places, made in 64 bits. A new reference of `dtype`, or NULL after raising. */
tn_tensor *tn_cpu_histogram(const tn_tensor *x, const tn_tensor *weights, int64_t bins,
                            tn_dtype dtype);

#endif
