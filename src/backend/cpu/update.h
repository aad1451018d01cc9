/* The optimizers' updates as single loops over dense f32 values. */
#ifndef TN_BACKEND_CPU_UPDATE_H
#define TN_BACKEND_CPU_UPDATE_H

#include "backend/cpu/isa.h"
#include "kernel/backend.h"
#include "kernel/update.h"

/* Each array is updated in place but the gradient. */
typedef struct {
    float *parameter;
    const float *gradient;
    float *states[TN_MAX_STATES];
    float scalars[TN_MAX_SCALARS];
} tn_update_arrays;

typedef void tn_update_loop(const tn_update_arrays *arrays, int64_t begin, int64_t end);

typedef struct {
    tn_update_loop *loops[TN_UPDATE_COUNT];
} tn_update_table;
TN_SIMD_DECLARE(tn_update_table, tn_update_kernels);

/* Runs a program whose `update` is set. Returns false, having written nothing, unless it works in
 * place on dense f32 operands of one layout. */
bool tn_cpu_update(const tn_launch *launch);

#endif
