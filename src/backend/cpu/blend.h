/* TN_POOL_BLEND, and its kernel. */
#ifndef TN_BACKEND_CPU_BLEND_H
#define TN_BACKEND_CPU_BLEND_H

#include "backend/cpu/isa.h"
#include "kernel/backend.h"

typedef struct {
    /* Makes `count` adjacent runs of `length` elements from such runs, by rows of a table. */
    void (*blend)(void *to, const void *from, int64_t count, int64_t length, const double *table,
                  int64_t taps);
} tn_blend_kernels;

TN_SIMD_DECLARE(tn_blend_kernels, tn_blend_f32);
TN_SIMD_DECLARE(tn_blend_kernels, tn_blend_f64);

tn_status tn_cpu_blend(const tn_launch *launch);

#endif
