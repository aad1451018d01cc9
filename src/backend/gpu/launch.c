/* Launching a kernel, which is built on first use and then kept, up to a bound. */
#include "backend/gpu/kernel_files.h"
#include "backend/gpu/state.h"
#include "core/memory.h"
#include "core/spawn.h"
#include "core/text.h"

#include <stdlib.h>

#define MOST_KERNELS 4096
#define MOST_BUILDERS 32

struct tn_gpu_kernel {
    tn_lru_entry entry;
    char *name;
    char *source; /* until it is built */
    void *built;  /* the driver's */
    bool has_run;
    const tn_gpu_planner *planner; /* whose `built` is, if not the driver's */
    int references;                /* the cache's, and graphs' */
    atomic_bool claimed;           /* by a thread of tn_gpu_build_all */
};

void tn_gpu_release_kernel(tn_gpu *gpu, tn_gpu_kernel *kernel) {
    if (--kernel->references)
        return;
    if (kernel->built)
        (kernel->planner ? kernel->planner->unload : gpu->state->driver->unload)(gpu,
                                                                                 kernel->built);
    free(kernel->source);
    tn_free(kernel->name);
    tn_free(kernel);
}

static void shrink_cache(tn_gpu *gpu, size_t count) {
    for (tn_gpu_kernel *oldest; (oldest = tn_lru_take_oldest(&gpu->state->kernels, count));)
        tn_gpu_release_kernel(gpu, oldest);
}

void tn_gpu_empty_kernels(tn_gpu *gpu) {
    shrink_cache(gpu, 0);
}

static tn_gpu_kernel *find_kernel(tn_gpu *gpu, const char *title, uintptr_t kind, const void *key,
                                  size_t key_size) {
    tn_lru *cache = &gpu->state->kernels;
    tn_gpu_kernel *kernel = tn_lru_find(cache, kind, key, key_size);
    if (kernel)
        return kernel;
    if (!gpu->state->capture)
        shrink_cache(gpu, MOST_KERNELS - 1);
    char *name = tn_strdup(title);
    if (name)
        kernel = tn_lru_add(cache, kind, key, key_size, sizeof *kernel);
    if (!kernel) {
        tn_free(name);
        return NULL;
    }
    kernel->name = name;
    kernel->references = 1;
    return kernel;
}

tn_status tn_gpu_fail_build(const tn_gpu *gpu, const char *name, const char *log) {
    return tn_fail(TN_ERROR_BACKEND_FAILURE, "build", "the kernel %s does not build for %s:\n%s",
                   name, tn_device_name(gpu->device), log);
}

static bool load_saved(tn_gpu *gpu, tn_gpu_kernel *kernel) {
    tn_gpu_binary binary = tn_load_kernel_file(gpu->state->compiler, kernel->source);
    if (binary.data)
        kernel->built = gpu->state->driver->load(gpu, kernel->name, binary);
    free(binary.data);
    return kernel->built != NULL;
}

static tn_status compile_and_save(tn_gpu *gpu, tn_gpu_kernel *kernel) {
    tn_gpu_binary binary = {0};
    tn_status status =
        gpu->state->driver->build(gpu, kernel->name, kernel->source, &binary, &kernel->built);
    if (!status && binary.data)
        tn_save_kernel_file(gpu->state->compiler, kernel->source, binary);
    free(binary.data);
    return status;
}

static tn_status build(tn_gpu *gpu, tn_gpu_kernel *kernel) {
    if (!load_saved(gpu, kernel))
        TN_TRY(compile_and_save(gpu, kernel));
    free(kernel->source);
    kernel->source = NULL;
    return TN_OK;
}

bool tn_gpu_is_built(const tn_gpu_kernel *kernel) {
    return kernel->built != NULL;
}

typedef struct {
    tn_gpu *gpu;
    tn_gpu_kernel *const *kernels;
    size_t count;
} build_list;

static void *build_unclaimed(void *context) {
    const build_list *list = context;
    for (size_t i = 0; i < list->count; i++)
        if (!atomic_exchange(&list->kernels[i]->claimed, true))
            build(list->gpu, list->kernels[i]);
    return NULL;
}

/* On threads of their own, which keep a failure's error from the caller. */
void tn_gpu_build_all(tn_gpu *gpu, tn_gpu_kernel *const *kernels, size_t count) {
    int64_t missing = 0;
    for (size_t i = 0; i < count; i++) {
        kernels[i]->claimed = kernels[i]->built != NULL;
        missing += !kernels[i]->built;
    }
    build_list list = {gpu, kernels, count};
    pthread_t threads[MOST_BUILDERS];
    int64_t wanted = tn_least(tn_least(missing, tn_get_num_threads()), MOST_BUILDERS), started = 0;
    while (started < wanted && tn_spawn(&threads[started], build_unclaimed, &list))
        started++;
    while (started)
        pthread_join(threads[--started], NULL);
}

static tn_status keep_in_graph(tn_gpu_graph *graph, tn_gpu_kernel *kernel) {
    TN_TRY(tn_reserve(&graph->kernels, &graph->kernel_capacity, graph->kernel_count + 1,
                      sizeof *graph->kernels));
    graph->kernels[graph->kernel_count++] = kernel;
    kernel->references++;
    return TN_OK;
}

void *tn_gpu_plan(tn_gpu *gpu, const tn_gpu_planner *planner, const void *key, size_t key_size) {
    tn_gpu_kernel *kernel = find_kernel(gpu, "plan", (uintptr_t)planner, key, key_size);
    if (!kernel)
        return NULL;
    kernel->planner = planner;
    if (!kernel->built && !(kernel->built = planner->make(gpu, key)))
        return NULL;
    return gpu->state->capture && keep_in_graph(gpu->state->capture, kernel) ? NULL : kernel->built;
}

static tn_status launch(tn_gpu *gpu, const tn_gpu_call *call) {
    tn_gpu_kernel *kernel =
        find_kernel(gpu, call->name, (uintptr_t)call->write, call->key, call->key_size);
    if (kernel && !kernel->built && !kernel->source &&
        (kernel->source = tn_print_to_string(call->write, call->key)) && !call->raw_sizes)
        tn_dump_kernel(kernel->name, kernel->source);
    if (!kernel || (!kernel->built && !kernel->source))
        return TN_ERROR_OUT_OF_MEMORY;
    tn_gpu_graph *capture = gpu->state->capture;
    if (capture) {
        TN_TRY(keep_in_graph(capture, kernel));
        if (capture->is_rehearsal || (capture->may_lack && !kernel->built))
            return TN_OK;
    }
    if (!kernel->built)
        TN_TRY(build(gpu, kernel));
    TN_TRY(tn_gpu_expose(gpu));
    TN_TRY(gpu->state->driver->launch(gpu, kernel->built, call));
    /* PoCL compiles a kernel in its own thread when it first runs, and crashes if the process exits
     * meanwhile. An error is reported by the next wait. */
    if (!kernel->has_run && gpu->is_cpu)
        gpu->state->driver->finish(gpu);
    kernel->has_run = true;
    return TN_OK;
}

tn_status tn_gpu_launch(tn_gpu *gpu, const tn_gpu_call *call) {
    TN_TRY(tn_gpu_enter(gpu));
    return tn_gpu_leave(gpu, launch(gpu, call));
}
