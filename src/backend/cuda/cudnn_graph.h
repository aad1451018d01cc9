/* cuDNN's graph API. A graph is written down as plain values; cuDNN then matches it against the
 * patterns that it has kernels for, so the order and dtypes of its ops matter. */
#ifndef TN_BACKEND_CUDA_CUDNN_GRAPH_H
#define TN_BACKEND_CUDA_CUDNN_GRAPH_H

#include "backend/gpu/gpu.h"

enum { TN_CUDNN_RANK = 4, TN_CUDNN_MAX_VALUES = 48, TN_CUDNN_MAX_SLOTS = 16 };

/* A row is a run along the last axis. */
typedef enum {
    TN_CUDNN_INPUT,
    TN_CUDNN_MATMUL,
    TN_CUDNN_TRANSPOSE,
    TN_CUDNN_ROW_SUM,
    TN_CUDNN_ROW_MAX,
    TN_CUDNN_ROW_NUMBER,
    TN_CUDNN_COLUMN_NUMBER,
    TN_CUDNN_ADD,
    TN_CUDNN_MUL,
    TN_CUDNN_DIV,
    TN_CUDNN_SUB,
    TN_CUDNN_EXP,
    TN_CUDNN_LOG,
    TN_CUDNN_COPY,
    TN_CUDNN_AT_LEAST,
    TN_CUDNN_SELECT /* the first where the third holds, else the second */
} tn_cudnn_op;

typedef struct {
    int64_t shape[TN_CUDNN_RANK], strides[TN_CUDNN_RANK];
} tn_cudnn_layout;

typedef struct tn_cudnn_value {
    tn_cudnn_op op;
    const struct tn_cudnn_value *args[3];
    tn_cudnn_layout layout;
    tn_dtype dtype;
    int slot;     /* its place among a run's addresses, or -1 if it is never stored */
    bool on_host; /* a number */
} tn_cudnn_value;

typedef struct {
    int count;
    tn_cudnn_value values[TN_CUDNN_MAX_VALUES];
} tn_cudnn_graph;

/* An input whose address is a multiple of 16. */
tn_cudnn_value *tn_cudnn_input(tn_cudnn_graph *graph, int slot, tn_dtype dtype,
                               tn_cudnn_layout layout);

/* An f32 in main memory. */
tn_cudnn_value *tn_cudnn_number(tn_cudnn_graph *graph, int slot);

/* The result of an op, in f32 unless it is a number of a row or column, or a comparison. Arguments
 * that the op does not take are NULL. */
tn_cudnn_value *tn_cudnn_apply(tn_cudnn_graph *graph, tn_cudnn_op op, const tn_cudnn_value *a,
                               const tn_cudnn_value *b, const tn_cudnn_value *c);

/* The layout with the last two axes exchanged. */
tn_cudnn_layout tn_cudnn_transposed(tn_cudnn_layout x);

/* Such as 91900 for 9.19.0; 0 if cuDNN is not installed. The rest needs it to be. */
size_t tn_cudnn_version(void);

typedef struct tn_cudnn_plan tn_cudnn_plan;

/* NULL after raising. A graph that cuDNN has no kernel for gives a plan that cannot run. */
tn_cudnn_plan *tn_cudnn_make_plan(tn_gpu *gpu, const tn_cudnn_graph *graph);
bool tn_cudnn_can_run(const tn_cudnn_plan *plan);
void tn_cudnn_free_plan(tn_gpu *gpu, void *plan);

/* Queues a plan, given the address for each slot. */
tn_status tn_cudnn_run_plan(tn_gpu *gpu, const char *op, const tn_cudnn_plan *plan,
                            void *const *addresses);

#endif
