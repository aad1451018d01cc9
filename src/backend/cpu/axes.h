/* The axes that several operands are walked along together: broadcast, put in the order of memory,
 * and merged wherever every operand allows it. */
#ifndef TN_BACKEND_CPU_AXES_H
#define TN_BACKEND_CPU_AXES_H

#include "core/tensor.h"

#define TN_MAX_OPERANDS 24

typedef struct {
    int64_t size;
    int64_t strides[TN_MAX_OPERANDS]; /* in bytes; 0 where the operand is broadcast */
} tn_axis;

/* Sets `axes`, from the fastest, and returns their number, which is at least 1. The first of the
 * largest operands gives the order. With `keep_last`, or if it is empty, the last axis of the
 * broadcast shape becomes axes[0] and is merged with no other. */
int tn_merge_axes(tn_tensors operands, bool keep_last, tn_axis axes[TN_MAX_RANK]);

#endif
