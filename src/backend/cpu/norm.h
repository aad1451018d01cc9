/* Layer normalization of dense rows, on one thread. */
#ifndef TN_BACKEND_CPU_NORM_H
#define TN_BACKEND_CPU_NORM_H

#include "backend/cpu/isa.h"
#include "kernel/norm.h"

#include <stdbool.h>

/* The operands of kernel/norm.h; NULL where there is none. */
typedef struct {
    int64_t length;
    double eps;
    bool rms;
    const void *x, *seed, *weight, *bias;
    void *result, *moments;
} tn_norm_arrays;

/* The doubles in each half of the sums of TN_NORM_AFFINE_GRADIENT: whole vectors. */
static inline int64_t tn_norm_sums_length(int64_t length) {
    return (length + 15) & -16;
}

typedef struct {
    void (*normalize)(const tn_norm_arrays *arrays, int64_t rows);
    /* The same where `x` and the result are turned round, so that each row is a column. */
    void (*normalize_columns)(const tn_norm_arrays *arrays, int64_t rows);
    void (*input_gradient)(const tn_norm_arrays *arrays, int64_t rows);
    void (*add_affine_gradient)(const tn_norm_arrays *arrays, int64_t rows, double *sums);
} tn_norm_kernels;

TN_SIMD_DECLARE(tn_norm_kernels, tn_norm_f32);
TN_SIMD_DECLARE(tn_norm_kernels, tn_norm_f64);

#endif
