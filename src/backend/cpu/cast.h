/* Converting runs of adjacent elements between dtypes, on the calling thread. */
#ifndef TN_BACKEND_CPU_CAST_H
#define TN_BACKEND_CPU_CAST_H

#include "backend/cpu/isa.h"
#include "core/dtype.h"

/* The two runs must not overlap. */
typedef void tn_cast_kernel(int64_t count, void *restrict to, const void *restrict from);

typedef struct {
    /* By source and target; NULL where a cast takes more than one step. */
    tn_cast_kernel *direct[TN_DTYPE_COUNT][TN_DTYPE_COUNT];
    /* By source: integers to the float of their size, with a sticky bit in place of those that are
     * dropped. Rounding that to 16 bits gives what rounding the source would. */
    tn_cast_kernel *round_to_odd[TN_DTYPE_COUNT];
    tn_cast_kernel *conjugate[TN_DTYPE_COUNT];
    void (*count_from)(int64_t first, int64_t count, int64_t *to);
} tn_cast_kernels;

TN_SIMD_DECLARE(tn_cast_kernels, tn_cast_kernels);

/* Converts as tn_astype does: floats round once, to nearest even; integers wrap; a float saturates
 * an integer, and NaN gives 0; a complex value gives its real part, or to bool whether it is not 0.
 * The same dtype is copied bit for bit. The two runs must not overlap. */
void tn_convert(void *to, tn_dtype to_dtype, const void *from, tn_dtype from_dtype, int64_t count);

#endif
