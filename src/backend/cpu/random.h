/* The kernel under RANDOM. */
#ifndef TN_BACKEND_CPU_RANDOM_H
#define TN_BACKEND_CPU_RANDOM_H

#include "backend/cpu/isa.h"
#include "kernel/random.h"

#define TN_RANDOM_TILE 512

typedef struct {
    uint64_t key, number;
    tn_random_params params;
    tn_dtype dtype;
} tn_draw;

typedef struct {
    /* Writes at most a tile of a draw's elements, from `first`, which starts a tile. */
    void (*fill)(const tn_draw *draw, int64_t first, int64_t count, void *elements);
} tn_random_kernels;

TN_SIMD_DECLARE(tn_random_kernels, tn_random_kernels);

#endif
