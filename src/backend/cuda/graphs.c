/* CUDA graphs, by capture. That takes a stream of its own, so that the queue stays usable. */
#include "backend/cuda/cuda.h"
#include "core/memory.h"

#include <string.h>

static tn_status begin(tn_gpu *gpu) {
    tn_cuda *cuda = tn_cuda_of(gpu);
    TN_TRY(
        tn_cuda_check(gpu, "compile",
                      tn_cu.cuStreamBeginCapture(cuda->capturing, CU_STREAM_CAPTURE_MODE_RELAXED)));
    cuda->stream = cuda->capturing;
    cuda->step_count = 0;
    cuda->in_step = false;
    return TN_OK;
}

static size_t first_node(const tn_cuda *cuda, size_t step) {
    return step ? cuda->step_ends[step - 1] : 0;
}

static tn_status reserve_nodes(tn_cuda *cuda, size_t count) {
    return tn_reserve(&cuda->nodes, &cuda->node_capacity, count + 1, sizeof *cuda->nodes);
}

static tn_status end_step(tn_gpu *gpu) {
    tn_cuda *cuda = tn_cuda_of(gpu);
    unsigned state;
    const CUgraphNode *last;
    size_t count, first = first_node(cuda, cuda->step_count);
    TN_TRY(tn_cuda_check(
        gpu, "compile",
        tn_cu.cuStreamGetCaptureInfo(cuda->stream, &state, NULL, NULL, &last, &count)));
    TN_TRY(reserve_nodes(cuda, first + count));
    TN_TRY(tn_reserve(&cuda->step_ends, &cuda->step_capacity, cuda->step_count + 1,
                      sizeof *cuda->step_ends));
    if (count)
        memcpy(cuda->nodes + first, last, count * sizeof *last);
    cuda->step_ends[cuda->step_count++] = first + count;
    return TN_OK;
}

static tn_status begin_step(tn_gpu *gpu, const int *after, int count) {
    tn_cuda *cuda = tn_cuda_of(gpu);
    if (!cuda->in_step) {
        cuda->in_step = true;
        return TN_OK;
    }
    TN_TRY(end_step(gpu));
    /* The list, which must not repeat a node, is put together past those of the steps. */
    size_t list = first_node(cuda, cuda->step_count), end = list;
    for (int i = 0; i < count; i++)
        for (size_t n = first_node(cuda, (size_t)after[i]); n < cuda->step_ends[after[i]]; n++) {
            TN_TRY(reserve_nodes(cuda, end));
            cuda->nodes[end] = cuda->nodes[n];
            size_t seen = list;
            while (cuda->nodes[seen] != cuda->nodes[n])
                seen++;
            end += seen == end;
        }
    return tn_cuda_check(
        gpu, "compile",
        tn_cu.cuStreamUpdateCaptureDependencies(cuda->stream, cuda->nodes + list, end - list,
                                                CU_STREAM_SET_CAPTURE_DEPENDENCIES));
}

static void free_graph(void *graph) {
    tn_cu.cuGraphExecDestroy(graph);
}

static unsigned make_runnable(CUgraph captured, void **graph) {
    tn_cuda_update_result result;
    if (*graph && tn_cu.cuGraphExecUpdate(*graph, captured, (void *)&result) == 0)
        return 0;
    if (*graph)
        free_graph(*graph);
    CUgraphExec made = NULL;
    unsigned code = tn_cu.cuGraphInstantiateWithFlags(&made, captured, 0);
    *graph = code ? NULL : made;
    return code;
}

static tn_status end(tn_gpu *gpu, void **graph) {
    tn_cuda *cuda = tn_cuda_of(gpu);
    cuda->stream = cuda->queue;
    CUgraph captured = NULL;
    unsigned code = tn_cu.cuStreamEndCapture(cuda->capturing, &captured);
    if (!code && graph)
        code = make_runnable(captured, graph);
    if (captured)
        tn_cu.cuGraphDestroy(captured);
    return graph ? tn_cuda_check(gpu, "compile", code) : TN_OK;
}

static tn_status launch(tn_gpu *gpu, void *graph) {
    return tn_cuda_check(gpu, "compile", tn_cu.cuGraphLaunch(graph, tn_cuda_of(gpu)->queue));
}

const tn_graph_driver tn_cuda_graphs = {begin, begin_step, end, launch, free_graph};
