/* Softmax down the columns of a block, on one thread. */
#ifndef TN_BACKEND_CPU_SOFTMAX_H
#define TN_BACKEND_CPU_SOFTMAX_H

#include "backend/cpu/isa.h"
#include "kernel/backend.h"

enum { TN_SOFTMAX_WIDTH = 1024 };

/* Dense rows, `step` elements apart. */
typedef struct {
    void *data;
    int64_t step;
} tn_softmax_rows;

/* At most TN_SOFTMAX_WIDTH columns. The result may take the place of either input. */
typedef struct {
    int64_t length, width;
    bool logarithm;
    tn_softmax_rows result, x, seed; /* in a gradient, `x` is the softmax */
} tn_softmax_block;

typedef struct {
    void (*forward)(const tn_softmax_block *block);
    void (*gradient)(const tn_softmax_block *block);
} tn_softmax_kernels;

TN_SIMD_DECLARE(tn_softmax_kernels, tn_softmax_f32);
TN_SIMD_DECLARE(tn_softmax_kernels, tn_softmax_f64);

/* The two softmax modes of NORM. */
tn_status tn_cpu_softmax(const tn_launch *launch);

#endif
