#include "backend/gpu/state.h"
#include "backend/gpu/timing.h"
#include "core/memory.h"

bool tn_gpu_has_graphs(const tn_gpu *gpu) {
    return gpu->state->driver->graphs != NULL;
}

static tn_gpu_graph *new_graph(tn_gpu *gpu) {
    tn_gpu_graph *graph = tn_malloc(sizeof *graph);
    if (graph)
        *graph = (tn_gpu_graph){
            .gpu = gpu, .blocks = {&graph->blocks, &graph->blocks}, .first_id = tn_new_id()};
    return graph;
}

void tn_gpu_graph_free(tn_gpu_graph *graph) {
    if (!graph || !tn_gpu_try_enter(graph->gpu))
        return;
    tn_gpu *gpu = graph->gpu;
    if (graph->handle)
        gpu->state->driver->graphs->free(graph->handle);
    tn_gpu_free_blocks(&graph->blocks);
    for (size_t i = 0; i < graph->kernel_count; i++)
        tn_gpu_release_kernel(gpu, graph->kernels[i]);
    tn_free(graph->kernels);
    tn_free(graph);
    tn_gpu_leave(gpu, TN_OK);
}

static tn_status run_inside(tn_gpu_graph *graph, tn_gpu_work *work, void *context) {
    graph->gpu->state->capture = graph;
    tn_status status = work(context);
    graph->gpu->state->capture = NULL;
    return status;
}

static bool lacks_kernels(const tn_gpu_graph *graph) {
    for (size_t i = 0; i < graph->kernel_count; i++)
        if (!tn_gpu_is_built(graph->kernels[i]))
            return true;
    return false;
}

/* Replaces `*graph`, whose handle the new one takes over. Sets `*whole` unless it lacked kernels.
 */
static tn_status capture(tn_gpu *gpu, tn_gpu_work *work, void *context, bool may_lack,
                         tn_gpu_graph **graph, bool *whole) {
    const tn_graph_driver *driver = gpu->state->driver->graphs;
    tn_gpu_graph *made = new_graph(gpu), *old = *graph;
    if (!made)
        return TN_ERROR_OUT_OF_MEMORY;
    made->may_lack = may_lack;
    if (old) {
        made->handle = old->handle;
        old->handle = NULL;
        tn_gpu_free_blocks(&old->blocks);
    }
    tn_status status = driver->begin(gpu);
    if (!status) {
        status = run_inside(made, work, context);
        *whole = !status && !lacks_kernels(made);
        tn_status ended = driver->end(gpu, *whole ? &made->handle : NULL);
        status = status ? status : ended;
    }
    tn_gpu_graph_free(old);
    *graph = made;
    return status;
}

tn_status tn_gpu_capture(tn_gpu *gpu, tn_gpu_work *work, void *context, tn_gpu_graph **graph) {
    TN_TRY(tn_gpu_enter(gpu));
    bool whole = false;
    tn_status status = capture(gpu, work, context, true, graph, &whole);
    if (!status && !whole) {
        tn_gpu_build_all(gpu, (*graph)->kernels, (*graph)->kernel_count);
        status = capture(gpu, work, context, false, graph, &whole);
    }
    if (status) {
        tn_gpu_graph_free(*graph);
        *graph = NULL;
    }
    return tn_gpu_leave(gpu, status);
}

tn_status tn_gpu_begin_step(tn_gpu *gpu, const int *after, int count) {
    if (!gpu->state->capture || tn_gpu_is_rehearsing(gpu))
        return TN_OK;
    return gpu->state->driver->graphs->begin_step(gpu, after, count);
}

tn_status tn_gpu_graph_launch(tn_gpu_graph *graph) {
    tn_gpu *gpu = graph->gpu;
    TN_TRY(tn_gpu_enter(gpu));
    if (graph->checks_indices)
        gpu->state->latest_check = tn_new_id();
    if (tn_gpu_expose(gpu))
        return tn_gpu_leave(gpu, TN_ERROR_OUT_OF_MEMORY);
    bool timed = tn_gpu_begin_span(gpu, "compiled", "graph", (tn_ints){0});
    tn_status status = gpu->state->driver->graphs->launch(gpu, graph->handle);
    if (timed)
        tn_gpu_end_span(gpu);
    return tn_gpu_leave(gpu, status);
}

tn_status tn_gpu_build_ahead(tn_gpu *gpu, tn_gpu_work *work, void *context) {
    TN_TRY(tn_gpu_enter(gpu));
    tn_gpu_graph *rehearsal = new_graph(gpu);
    if (!rehearsal)
        return tn_gpu_leave(gpu, TN_ERROR_OUT_OF_MEMORY);
    rehearsal->is_rehearsal = true;
    tn_status status = run_inside(rehearsal, work, context);
    if (!status)
        tn_gpu_build_all(gpu, rehearsal->kernels, rehearsal->kernel_count);
    tn_gpu_graph_free(rehearsal);
    return tn_gpu_leave(gpu, status);
}
