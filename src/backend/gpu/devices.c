/* Finding, opening and taking GPUs. A GPU stays open until the process ends. */
#include "backend/gpu/state.h"
#include "core/memory.h"

#include <stdlib.h>

typedef struct {
    const char *name;
    const tn_gpu_driver *driver;
    tn_device first;
    bool started;
    bool forked; /* it was started in a parent process, and no driver survives a fork */
    int count;
    tn_text missing;
} family;

static family families[] = {{.name = "CUDA", .driver = &tn_cuda_driver, .first = TN_CUDA},
                            {.name = "OpenCL", .driver = &tn_opencl_driver, .first = TN_OPENCL}};
static _Atomic(tn_gpu *) gpus[TN_DEVICE_LIMIT];
static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;

static family *family_of(tn_device device) {
    return &families[!tn_is_cuda(device)];
}

static tn_status fail_forked(tn_device device) {
    return tn_fail(TN_ERROR_BACKEND_FAILURE, tn_device_name(device),
                   "%s was started before this process was forked, and does not work in the child; "
                   "start a new process instead (in Python, with the \"spawn\" method)",
                   family_of(device)->name);
}

bool tn_gpu_try_enter(tn_gpu *gpu) {
    tn_gpu_state *state = gpu->state;
    if (*state->forked)
        return false;
    pthread_mutex_lock(&state->lock);
    if (state->depth++ == 0 && state->driver->enter)
        state->driver->enter(gpu);
    return true;
}

tn_status tn_gpu_enter(tn_gpu *gpu) {
    return tn_gpu_try_enter(gpu) ? TN_OK : fail_forked(gpu->device);
}

tn_status tn_gpu_leave(tn_gpu *gpu, tn_status status) {
    tn_gpu_state *state = gpu->state;
    if (--state->depth == 0 && state->driver->leave)
        state->driver->leave(gpu);
    pthread_mutex_unlock(&state->lock);
    return status;
}

tn_gpu *tn_gpu_if_open(tn_device device) {
    return atomic_load_explicit(&gpus[device], memory_order_acquire);
}

static void empty_caches(void) {
    for (tn_device device = TN_CUDA; device < TN_DEVICE_LIMIT; device++) {
        tn_gpu *gpu = tn_gpu_if_open(device);
        if (!gpu || !tn_gpu_try_enter(gpu))
            continue;
        if (gpu->state->driver->empty_library_caches)
            gpu->state->driver->empty_library_caches(gpu);
        tn_gpu_empty_kernels(gpu);
        tn_gpu_empty_heaps(gpu);
        tn_gpu_leave(gpu, TN_OK);
    }
}

/* An OpenCL driver's threads must not be at work while its libraries are torn down. */
static void finish_opencl(void) {
    for (tn_device device = TN_OPENCL; device < TN_DEVICE_LIMIT; device++) {
        tn_gpu *gpu = tn_gpu_if_open(device);
        if (gpu && !*gpu->state->forked)
            gpu->state->driver->finish(gpu);
    }
}

static void after_fork(void) {
    opening = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    for (size_t i = 0; i < sizeof families / sizeof *families; i++)
        families[i].forked = families[i].started && !families[i].missing.text[0];
}

/* The caller holds `opening`. */
static int count_devices(family *kind) {
    static tn_cache cache = {.empty = empty_caches};
    if (!families[0].started && !families[1].started) {
        tn_register_cache(&cache);
        pthread_atfork(NULL, NULL, after_fork);
    }
    if (!kind->started) {
        kind->started = true;
        kind->count = (int)tn_least(kind->driver->start(&kind->missing), TN_MAX_GPUS);
        if (kind->first == TN_OPENCL && kind->count)
            atexit(finish_opencl);
    }
    return kind->forked ? 0 : kind->count;
}

static tn_status check_present(tn_device device) {
    family *kind = family_of(device);
    int count = count_devices(kind);
    if (kind->forked)
        return fail_forked(device);
    if (count == 0)
        return tn_fail(TN_ERROR_BACKEND_MISSING, tn_device_name(device), "%s", kind->missing.text);
    if ((int)(device - kind->first) >= count)
        return tn_fail(TN_ERROR_BACKEND_MISSING, tn_device_name(device),
                       "there is no such card: the last that %s finds is %s", kind->name,
                       tn_device_name(kind->first + count - 1));
    return TN_OK;
}

static tn_gpu *open_new(tn_device device) {
    family *kind = family_of(device);
    struct {
        tn_gpu gpu;
        tn_gpu_state state;
    } *both = tn_calloc(1, sizeof *both);
    if (!both)
        return NULL;
    tn_gpu *gpu = &both->gpu;
    *gpu =
        (tn_gpu){.device = device, .description = both->state.description, .state = &both->state};
    gpu->state->driver = kind->driver;
    gpu->state->forked = &kind->forked;
    gpu->state->round = 1;
    if (pthread_key_create(&gpu->state->exposed, NULL)) {
        tn_fail_no_memory();
        tn_free(both);
        return NULL;
    }
    if (kind->driver->open(gpu, (int)(device - kind->first))) {
        pthread_key_delete(gpu->state->exposed);
        tn_free(both);
        return NULL;
    }
    pthread_mutexattr_t recursive;
    pthread_mutexattr_init(&recursive);
    pthread_mutexattr_settype(&recursive, PTHREAD_MUTEX_RECURSIVE);
    pthread_mutex_init(&gpu->state->lock, &recursive);
    pthread_mutexattr_destroy(&recursive);
    tn_gpu_start_heaps(gpu);
    return gpu;
}

tn_gpu *tn_gpu_open(tn_device space) {
    tn_device device = tn_device_for(space);
    tn_gpu *gpu = tn_gpu_if_open(device);
    if (gpu && !*gpu->state->forked)
        return gpu;
    pthread_mutex_lock(&opening);
    if (check_present(device))
        gpu = NULL;
    else if (!(gpu = gpus[device]))
        gpus[device] = gpu = open_new(device);
    pthread_mutex_unlock(&opening);
    return gpu;
}

tn_devices tn_list_devices(void) {
    static tn_device list[TN_DEVICE_LIMIT] = {TN_CPU};
    int count = 1;
    pthread_mutex_lock(&opening);
    for (size_t i = 0; i < sizeof families / sizeof *families; i++)
        for (int k = 0; k < count_devices(&families[i]); k++, count++)
            if (list[count] != families[i].first + k) /* another thread may be reading it */
                list[count] = families[i].first + k;
    pthread_mutex_unlock(&opening);
    return (tn_devices){list, count};
}

tn_status tn_gpu_of(const char *op, tn_device space, tn_gpu **gpu) {
    *gpu = NULL;
    if ((unsigned)space >= TN_DEVICE_LIMIT)
        return tn_fail(TN_ERROR_BAD_ARGUMENT, op, "%d is not a device", (int)space);
    if (!tn_is_gpu(tn_device_for(space)))
        return TN_OK;
    return (*gpu = tn_gpu_open(space)) ? TN_OK : tn_raised();
}

tn_status tn_check_device(tn_device device) {
    tn_gpu *gpu;
    return tn_gpu_of("check_device", device, &gpu);
}

const char *tn_device_description(tn_device device) {
    tn_gpu *gpu;
    if (tn_gpu_of("device_description", device, &gpu))
        return NULL;
    return gpu ? gpu->description : tn_device_name(device);
}

tn_status tn_synchronize(tn_device device) {
    tn_gpu *gpu;
    TN_TRY(tn_gpu_of("synchronize", device, &gpu));
    return gpu ? tn_gpu_wait(gpu) : TN_OK;
}
