/* The GPU back end's primitives, and the copies that they share. */
#ifndef TN_BACKEND_GPU_PRIMITIVES_H
#define TN_BACKEND_GPU_PRIMITIVES_H

#include "backend/gpu/gpu.h"

/* Queues a launch on a GPU that reaches its operands; inputs may also be in main memory, if they
 * are small. A primitive that has no kernel runs on the host, on copies. */
tn_status tn_gpu_run(tn_gpu *gpu, const tn_launch *launch);

/* Whether a primitive has a kernel. */
bool tn_gpu_has(tn_primitive primitive);

static inline bool tn_holds_one_value(const tn_tensor *t) {
    for (int i = 0; i < t->rank; i++)
        if (t->shape[i] > 1 && t->strides[i] != 0)
            return false;
    return true;
}

/* What tn_gpu_run calls. Only `program` and `random` are given inputs in main memory, which they
 * pass by value: for the first, those that hold one value. Only `program` and `scatter` are given
 * outputs that need tn_gpu_guard. */
typedef tn_status tn_gpu_primitive(tn_gpu *gpu, const tn_launch *launch);
tn_gpu_primitive tn_gpu_program, tn_gpu_reduce, tn_gpu_arg_reduce, tn_gpu_random, tn_gpu_norm;
tn_gpu_primitive tn_gpu_scan, tn_gpu_sort, tn_gpu_search, tn_gpu_gather, tn_gpu_scatter;
tn_gpu_primitive tn_gpu_nonzero, tn_gpu_raw, tn_gpu_pool;
/* These take every launch. A driver's library goes first where it has the case. */
tn_gpu_primitive tn_gpu_matmul, tn_gpu_conv, tn_gpu_attention;

/* Our kernel for the usual f32 convolutions, which sets `*done` if it can do the launch; and
 * whether it can, with enough work to fill the GPU. */
tn_status tn_gpu_patches(tn_gpu *gpu, const tn_launch *launch, bool *done);
bool tn_gpu_patches_pay(const tn_gpu *gpu, const tn_launch *launch);

/* A dense tensor on the GPU, with its axes in `order` or row-major. NULL after raising. */
tn_tensor *tn_gpu_tensor(tn_gpu *gpu, tn_ints shape, tn_dtype dtype, const int64_t *order);

/* As their namesakes in backend/cpu/cpu.h. */
tn_status tn_gpu_copy(tn_gpu *gpu, tn_tensor *target, tn_tensor *source);
tn_tensor *tn_gpu_dense(tn_gpu *gpu, tn_tensor *source, tn_dtype dtype, const int64_t *order);
tn_status tn_gpu_zero(tn_gpu *gpu, tn_tensor *target);

/* tn_gpu_dense, in the same dtype, at an address that is a multiple of `alignment`. */
tn_tensor *tn_gpu_aligned(tn_gpu *gpu, tn_tensor *source, const int64_t *order,
                          uintptr_t alignment);
/* Likewise for an output, whose values are not copied. */
tn_tensor *tn_gpu_aligned_target(tn_gpu *gpu, tn_tensor *target, const int64_t *order,
                                 uintptr_t alignment);

#endif
