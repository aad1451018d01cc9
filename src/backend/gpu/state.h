/* What the files of the GPU runtime share. One lock guards all the state of a GPU. */
#ifndef TN_BACKEND_GPU_STATE_H
#define TN_BACKEND_GPU_STATE_H

#include "backend/gpu/driver.h"
#include "backend/gpu/graph.h"
#include "core/lru.h"

#include <tenon/runtime.h>

typedef struct tn_gpu_kernel tn_gpu_kernel;

/* The blocks of one memory space. */
typedef struct {
    tn_gpu *gpu;
    tn_device space;
    tn_link cached, classes[TN_SIZE_CLASSES];
    tn_link work_space; /* what tn_gpu_alloc has handed out */
    tn_memory_info info;
} tn_gpu_heap;

struct tn_gpu_graph {
    tn_gpu *gpu;
    void *handle; /* the driver's */
    tn_link blocks;
    tn_gpu_kernel **kernels;
    size_t kernel_count, kernel_capacity;
    uint64_t first_id; /* of what was made during the capture */
    bool checks_indices;
    bool is_rehearsal; /* nothing is given to the driver */
    bool may_lack;     /* a kernel that is not built yet is only noted */
};

#define TN_MAX_CHECKED_OPS 256

typedef struct tn_gpu_state {
    /* The driver's. */
    void *handle;
    size_t memory_bytes;
    char description[256];
    char compiler[512]; /* all but the source that decides what a build gives */

    const tn_gpu_driver *driver;
    const bool *forked;
    pthread_mutex_t lock; /* recursive */
    int depth;
    tn_gpu_heap heaps[3]; /* its own memory; in the first CUDA device, pinned and managed */
    tn_lru kernels;
    tn_gpu_graph *capture;
    uint64_t latest_check; /* the stamp of the youngest unreported index check, or 0 */
    const char *checked_ops[TN_MAX_CHECKED_OPS];
    /* A round is the work between two looks at the fault. They count from 1. */
    uintptr_t round, faulty_rounds[2]; /* the latest first */
    tn_gpu_fault last_fault;
    pthread_key_t exposed; /* each thread's round in which it has work not yet waited for, or 0 */
    struct tn_gpu_timeline *timeline;
    bool in_span;
} tn_gpu_state;

/* Takes the GPU for this thread; calls nest. It raises only in a forked child. */
tn_status tn_gpu_enter(tn_gpu *gpu);
/* Returns `status`. */
tn_status tn_gpu_leave(tn_gpu *gpu, tn_status status);
/* tn_gpu_enter for those that must not raise. */
bool tn_gpu_try_enter(tn_gpu *gpu);

/* Checks a caller's device and opens its GPU, which is NULL for the CPU and for TN_META. */
tn_status tn_gpu_of(const char *op, tn_device space, tn_gpu **gpu);

/* The GPU if it is open already, or NULL. */
tn_gpu *tn_gpu_if_open(tn_device device);

/* Whether what is queued now is to be left out. */
static inline bool tn_gpu_is_rehearsing(const tn_gpu *gpu) {
    return gpu->state->capture && gpu->state->capture->is_rehearsal;
}

/* The rest is called with the GPU taken. */

/* Copies that report no index error. One from the GPU waits. */
tn_status tn_gpu_move(tn_gpu *gpu, tn_gpu_direction direction, char *to, const char *from,
                      size_t bytes);

/* Notes that this thread queues work now, so that it hears of a bad index that spoils that work
 * even if another thread waits first. */
tn_status tn_gpu_expose(tn_gpu *gpu);

void tn_gpu_start_heaps(tn_gpu *gpu);
void tn_gpu_empty_heaps(tn_gpu *gpu);
/* Gives back the blocks that a graph kept. */
void tn_gpu_free_blocks(tn_link *blocks);

/* Makes a library's own kernels from a key. `make` returns NULL after raising. */
typedef struct {
    void *(*make)(tn_gpu *gpu, const void *key);
    void (*unload)(tn_gpu *gpu, void *plan); /* queued work may still use it */
} tn_gpu_planner;

/* A plan that is cached, and kept by graphs, as a kernel is. Outside a capture it lasts until this
 * launch has used a few thousand others. NULL after raising. */
void *tn_gpu_plan(tn_gpu *gpu, const tn_gpu_planner *planner, const void *key, size_t key_size);

void tn_gpu_empty_kernels(tn_gpu *gpu);
void tn_gpu_release_kernel(tn_gpu *gpu, tn_gpu_kernel *kernel);
bool tn_gpu_is_built(const tn_gpu_kernel *kernel);
/* Builds those of the kernels that are not built, side by side. A build that fails is tried again,
 * and raises, when its kernel is launched. */
void tn_gpu_build_all(tn_gpu *gpu, tn_gpu_kernel *const *kernels, size_t count);

/* Runs a launch with the CPU's kernel, on copies of its operands. */
tn_status tn_gpu_visit_host(tn_gpu *gpu, const tn_launch *launch);

#endif
