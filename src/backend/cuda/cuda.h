/* An open CUDA device, in its primary context. */
#ifndef TN_BACKEND_CUDA_CUDA_H
#define TN_BACKEND_CUDA_CUDA_H

#include "backend/cuda/api.h"
#include "backend/gpu/state.h"

enum { TN_CUDA_CONSTANTS(TN_AS_ENUMERATOR) };

#define TN_CUDA_POINTER(name, version, parameters) unsigned(*name) parameters;
extern struct tn_cuda_api {
    TN_CUDA_FUNCTIONS(TN_CUDA_POINTER) TN_CUDA_NEWER_FUNCTIONS(TN_CUDA_POINTER)
} tn_cu;
#undef TN_CUDA_POINTER

#define TN_STAGES 4

typedef struct {
    CUcontext context;
    bool pushed; /* by the thread that has taken the GPU */
    CUstream queue, capturing;
    CUstream stream; /* where work goes now: one of those two */

    /* Pinned memory that copies pass through, in stages. An event follows each one's last use. */
    char *staging;
    CUevent stage_done[TN_STAGES];
    int stage;
    size_t stage_used;

    /* The last nodes of each finished step of a capture lie together, and end at `step_ends`. */
    CUgraphNode *nodes;
    size_t *step_ends;
    size_t node_capacity, step_count, step_capacity;
    bool in_step;

    struct tn_cublas *cublas;
    struct cudnnContext *cudnn;
    tn_lru convolutions;
} tn_cuda;

static inline tn_cuda *tn_cuda_of(const tn_gpu *gpu) {
    return gpu->state->handle;
}

/* Raises for a CUresult that is not 0. */
tn_status tn_cuda_check(const tn_gpu *gpu, const char *op, int code);

/* Opens "<stem>.so.13" or "<stem>.so.12": the newest that the driver can run. */
void *tn_cuda_open_library(const char *stem);

/* Loads NVRTC, or says what is missing. */
bool tn_nvrtc_start(tn_text *missing);
/* Names the compiler and its options for a compute capability. */
void tn_nvrtc_describe(int capability, char *text, size_t size);
tn_status tn_nvrtc_compile(tn_gpu *gpu, const char *name, const char *source,
                           tn_gpu_binary *binary);

tn_gpu_library tn_cublas_matmul, tn_cudnn_conv, tn_cudnn_attention;
void tn_cublas_empty(tn_gpu *gpu);
void tn_cudnn_empty_convolutions(tn_gpu *gpu);

extern const tn_graph_driver tn_cuda_graphs;

#endif
