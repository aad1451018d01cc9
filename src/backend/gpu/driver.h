/* What CUDA and OpenCL each supply to the GPU back end. */
#ifndef TN_BACKEND_GPU_DRIVER_H
#define TN_BACKEND_GPU_DRIVER_H

#include "backend/gpu/gpu.h"

/* A built kernel as a driver saves it. `data` is for `free`. */
typedef struct {
    char *data;
    size_t size;
} tn_gpu_binary;

typedef enum { TN_TO_GPU, TN_FROM_GPU, TN_WITHIN_GPU } tn_gpu_direction;

/* Runs a launch in the maker's library and sets `*done`, or leaves it to our own kernels. */
typedef tn_status tn_gpu_library(tn_gpu *gpu, const tn_launch *launch, bool *done);

/* Those that take an open GPU are called between tn_gpu_enter and tn_gpu_leave, except `load` and
 * `build`, which several threads may call at once, and `finish`. */
typedef struct {
    /* Loads the driver, once, and counts its devices. If there are none it says what is missing. */
    int (*start)(tn_text *missing);
    /* Fills in the GPU's facts, and those of its state that are marked as the driver's. Its
     * fault is zeroed. */
    tn_status (*open)(tn_gpu *gpu, int index);
    /* Optional: make the GPU this thread's current one, and put back what was. */
    void (*enter)(tn_gpu *gpu), (*leave)(tn_gpu *gpu);

    /* Leaves `*address` NULL, and raises nothing, if there is no room. */
    tn_status (*allocate)(tn_gpu *gpu, tn_device space, size_t bytes, char **address);
    /* Queued work may still use the memory. */
    void (*free)(tn_gpu *gpu, tn_device space, char *address);
    /* Main memory has been read or written when this returns. A copy to the GPU is never captured.
     */
    tn_status (*copy)(tn_gpu *gpu, tn_gpu_direction direction, char *to, const char *from,
                      size_t bytes);
    /* Returns a code for `fail`, or 0, since some callers must not raise. */
    int (*finish)(tn_gpu *gpu);
    tn_status (*fail)(const tn_gpu *gpu, const char *op, int code);

    /* NULL, and no error, if the driver refuses the binary. */
    void *(*load)(tn_gpu *gpu, const char *name, tn_gpu_binary binary);
    /* Compiles a kernel, and gives its binary where that is worth saving. */
    tn_status (*build)(tn_gpu *gpu, const char *name, const char *source, tn_gpu_binary *binary,
                       void **kernel);
    /* Queued work may still use the kernel. */
    void (*unload)(tn_gpu *gpu, void *kernel);
    tn_status (*launch)(tn_gpu *gpu, void *kernel, const tn_gpu_call *call);
    uintptr_t raw_alignment; /* of the addresses that a user's kernel is given */

    /* A mark is a place in the queue, or NULL if none could be made. These never raise. */
    void *(*mark)(tn_gpu *gpu);
    int64_t (*nanoseconds_between)(void *earlier, void *later);
    void (*drop_mark)(void *mark);

    tn_gpu_library *matmul, *conv, *attention; /* optional */
    void (*empty_library_caches)(tn_gpu *gpu); /* optional */
    const struct tn_graph_driver *graphs;      /* optional */
} tn_gpu_driver;

/* A driver's graph is opaque. Between `begin` and `end`, what is queued is captured. */
typedef struct tn_graph_driver {
    tn_status (*begin)(tn_gpu *gpu);
    tn_status (*begin_step)(tn_gpu *gpu, const int *after, int count);
    /* Makes or updates `*graph`, or discards the capture if `graph` is NULL. */
    tn_status (*end)(tn_gpu *gpu, void **graph);
    tn_status (*launch)(tn_gpu *gpu, void *graph);
    void (*free)(void *graph);
} tn_graph_driver;

extern const tn_gpu_driver tn_cuda_driver, tn_opencl_driver;

/* CUDA alone: later work on `gpu` comes after all that is now queued on `other`. */
tn_status tn_cuda_follow(tn_gpu *gpu, tn_gpu *other);

/* Has another library's CUstream wait for all that is now queued on `gpu`. */
tn_status tn_cuda_hand_over(tn_gpu *gpu, void *stream);

/* Waits for our queue, or for all streams of any library, without raising. */
void tn_cuda_drain(tn_gpu *gpu, bool all_streams);

/* Raises the error for a source that does not build. */
tn_status tn_gpu_fail_build(const tn_gpu *gpu, const char *name, const char *log);

/* Raises the error for a user's kernel whose parameters are not those that it was given. */
tn_status tn_gpu_fail_parameters(const tn_gpu_call *call);

/* Opens a shared library from the folders of tn_add_library_folder, or else the system's. NULL,
 * and no error, if it is not there. */
void *tn_open_library(const char *name);

/* Sets the function pointer at `slot`; returns false if the library has no such function. */
bool tn_find_function(void *library, const char *name, void *slot);

/* Readers of the tables in which the makers' constants and functions are declared. */
#define TN_AS_ENUMERATOR(name, value) name = (value),
#define TN_AS_POINTER(result, name, parameters) result(*name) parameters;
/* Fills in the caller's `api` from its `library`, for as long as its `found` holds. */
#define TN_FIND_IN_API(result, name, parameters) \
    found = found && tn_find_function(library, #name, &api.name);

#endif
