/* Attention and its gradients, as the graphs that cuDNN has fused kernels for. */
#ifndef TN_BACKEND_CUDA_ATTENTION_GRAPH_H
#define TN_BACKEND_CUDA_ATTENTION_GRAPH_H

#include "backend/cuda/cudnn_graph.h"
#include "backend/gpu/state.h"
#include "kernel/attention.h"

/* The slots are the primitive's operands, and then these. The summary is here one f32 for each
 * query, the logarithm of its sum of exp(score). The mask is added. */
enum {
    TN_SLOT_SCALE = TN_ATTENTION_MASK + 1,
    TN_SLOT_MINUS_INFINITY,
    TN_SLOT_ONE,
    TN_SLOT_CENTERS,   /* work space, like the summary */
    TN_SLOT_QUERY_SUM, /* work space, a dense f32 query */
    TN_ATTENTION_SLOTS
};

typedef struct {
    tn_cudnn_layout layouts[TN_ATTENTION_MASK + 1]; /* [batch, heads, rows, columns] */
    int32_t dtype;
    uint8_t backward, causal, masked, unused;
} tn_attention_key;

/* Makes a tn_cudnn_plan from such a key. */
extern const tn_gpu_planner tn_attention_planner;

#endif
