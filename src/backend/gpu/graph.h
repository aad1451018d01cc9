/* Capturing work once and launching it as a whole: a CUDA graph. */
#ifndef TN_BACKEND_GPU_GRAPH_H
#define TN_BACKEND_GPU_GRAPH_H

#include "backend/gpu/gpu.h"

typedef struct tn_gpu_graph tn_gpu_graph;

/* Queues work on one GPU, and does the same each time that it is called. */
typedef tn_status tn_gpu_work(void *context);

bool tn_gpu_has_graphs(const tn_gpu *gpu);

/* Makes `*graph` hold what `work` queues, none of which runs. If there is a graph there already it
 * is updated, which is cheap where only addresses and values differ. On failure it is freed and
 * set to NULL. `work` is called a second time if kernels were missing, after they have been built
 * side by side. Other threads wait for the GPU meanwhile.
 *
 * The graph keeps its kernels, all memory that was freed inside `work`, and the values that inputs
 * in main memory had. Waiting is an error there, and so is a primitive that visits the host. Every
 * storage made before this call is guarded (tn_gpu_guard), unless its id is UINT64_MAX. */
tn_status tn_gpu_capture(tn_gpu *gpu, tn_gpu_work *work, void *context, tn_gpu_graph **graph);

/* Inside a capture: begins the next step, which waits only for the earlier steps in `after`. Steps
 * are numbered from 0, and the work of each runs in order. A step with a guarded output must come
 * after those that check indices. */
tn_status tn_gpu_begin_step(tn_gpu *gpu, const int *after, int count);

tn_status tn_gpu_graph_launch(tn_gpu_graph *graph);

/* It may still be running, or be NULL. */
void tn_gpu_graph_free(tn_gpu_graph *graph);

/* On any GPU: builds the kernels that `work` would need side by side, and runs nothing. */
tn_status tn_gpu_build_ahead(tn_gpu *gpu, tn_gpu_work *work, void *context);

#endif
