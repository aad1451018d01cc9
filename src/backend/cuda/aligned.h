/* Large 16-bit products, in the shapes that cuBLASLt's fast kernels take. */
#ifndef TN_BACKEND_CUDA_ALIGNED_H
#define TN_BACKEND_CUDA_ALIGNED_H

#include "backend/gpu/blas.h"

/* As tn_blas_matmul, for a library that also writes an f32 result from 16-bit factors. */
tn_status tn_aligned_matmul(tn_gpu *gpu, const tn_blas *blas, const tn_launch *launch, bool *done);

#endif
