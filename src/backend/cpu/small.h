/* Programs on so few elements that planning them would take longer than running them. */
#ifndef TN_BACKEND_CPU_SMALL_H
#define TN_BACKEND_CPU_SMALL_H

#include "kernel/backend.h"

/* Runs a launch of TN_PRIMITIVE_PROGRAM, or returns false, having written nothing. */
bool tn_run_small_program(const tn_launch *launch);

static inline bool tn_is_row_major(const tn_tensor *t) {
    int64_t stride = 1;
    for (int i = t->rank - 1; i >= 0; i--) {
        if (t->strides[i] != stride && t->shape[i] != 1)
            return false;
        stride *= t->shape[i];
    }
    return true;
}

/* Whether the elements are adjacent, in some order of the axes. */
static inline bool tn_is_one_run(const tn_tensor *t) {
    if (tn_is_row_major(t))
        return true;
    /* Enough for an output, which does not overlap itself. */
    int64_t last = 0;
    for (int i = 0; i < t->rank; i++) {
        if (t->strides[i] < 0)
            return false;
        last += (t->shape[i] - 1) * t->strides[i];
    }
    return last == t->count - 1;
}

/* Whether each axis that `input` steps along has the size and stride that it has in `output`. */
static inline bool tn_steps_like(const tn_tensor *input, const tn_tensor *output) {
    for (int i = input->rank - 1, k = output->rank - 1; i >= 0; i--, k--)
        if (input->shape[i] != 1 && (k < 0 || input->shape[i] != output->shape[k] ||
                                     input->strides[i] != output->strides[k]))
            return false;
    return true;
}

#endif
