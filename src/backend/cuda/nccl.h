/* Collectives on CUDA memory. They run on a stream of their own, beside the GPU's other work. */
#ifndef TN_BACKEND_CUDA_NCCL_H
#define TN_BACKEND_CUDA_NCCL_H

#include "backend/gpu/gpu.h"
#include "kernel/collective.h"

/* Queues a collective that the ranks have agreed on, after the work so far, and sets `*taken`. All
 * ranks alike leave it to the host if one lacks NCCL, if two share a GPU, or if NCCL's arithmetic
 * would differ from ours. A rank's first CUDA device to get here is the only one that NCCL serves.
 */
tn_status tn_nccl_start(const char *op, const tn_collective *what, tn_device device, char *data,
                        int64_t count, tn_dtype dtype, bool *taken);

/* Has the GPU's later work come after those collectives. */
tn_status tn_nccl_wait(void);

#endif
