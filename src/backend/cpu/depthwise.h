/* Correlations with one channel in each group, in which each lane of a vector takes a group. */
#ifndef TN_BACKEND_CPU_DEPTHWISE_H
#define TN_BACKEND_CPU_DEPTHWISE_H

#include "backend/cpu/correlate.h"

static inline bool tn_is_depthwise(const tn_correlation *job) {
    return job->in == 1 && job->out == 1;
}

/* The direct method for one box of the correlation `context`. */
void tn_multiply_depthwise(void *context, const tn_box_task *task);

typedef struct {
    /* The product of gemm.h with both tables for a, except that column j of c reads a at j
     * elements further on. */
    void (*multiply)(const tn_gemm *gemm);
    /* A task whose windows have 3 x 3 adjacent taps, and are a pixel apart along each row. */
    void (*slide)(const tn_correlation *job, const tn_box_task *task);
} tn_depthwise_kernels;

TN_SIMD_DECLARE(tn_depthwise_kernels, tn_depthwise_f32);
TN_SIMD_DECLARE(tn_depthwise_kernels, tn_depthwise_f64);

#endif
