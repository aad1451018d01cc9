/* cuDNN 9, and each GPU's handle to it. */
#ifndef TN_BACKEND_CUDA_CUDNN_H
#define TN_BACKEND_CUDA_CUDNN_H

#include "backend/cuda/cuda.h"
#include "backend/cuda/library_api.h"

/* For tn_find_function. NULL, and no error, if cuDNN is not installed. */
void *tn_cudnn_library(void);

/* The handle of a GPU that is taken, set to its current stream. The library must be there. NULL
 * after raising. */
cudnnHandle_t tn_cudnn_handle(tn_gpu *gpu);

/* Raises for a cudnnStatus_t that is not 0. */
tn_status tn_cudnn_check(const char *op, unsigned code);

#endif
