/* Strided indexing for kernels: merged axes as the values that device/walk.cl reads. */
#ifndef TN_BACKEND_GPU_WALK_H
#define TN_BACKEND_GPU_WALK_H

#include "backend/cpu/axes.h"

/* Division by `size` as a product and a shift (Granlund and Montgomery's method). */
typedef struct {
    uint64_t size, fraction, shift;
} tn_gpu_divisor;

/* `size` is at least 1. */
tn_gpu_divisor tn_gpu_divisor_of(int64_t size);

#define TN_GPU_WALK_WORDS(rank, operands) ((rank) * (3 + (operands)))

/* Writes the walk over `axes`, from the fastest, of their first `operands` operands. None is empty.
 * Returns the word after it. */
int64_t *tn_gpu_walk(int64_t *words, const tn_axis *axes, int rank, int operands);

/* Whether a position or an offset in bytes on that walk may need more than 31 bits: WIDE. */
bool tn_gpu_is_wide(const tn_axis *axes, int rank, int operands);

static inline int64_t tn_gpu_groups_for(int64_t count, int64_t per_group) {
    return (count + per_group - 1) / per_group;
}

#endif
