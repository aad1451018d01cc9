/* What a small build has in place of the GPU back end and its drivers. */
#include "backend/cuda/nccl.h"
#include "backend/gpu/primitives.h"
#include "backend/gpu/reduce.h"
#include "backend/gpu/state.h"
#include "backend/gpu/timing.h"

#include <tenon/gpu.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

static atomic_bool tf32;

static tn_status fail_without_gpus(tn_device space) {
    return tn_fail(TN_ERROR_BACKEND_MISSING, tn_device_name(space),
                   "a small build of Tenon leaves out the GPUs; build it without TENON_SMALL");
}

static tn_status check_space(const char *op, tn_device space) {
    if ((unsigned)space >= TN_DEVICE_LIMIT)
        return tn_fail(TN_ERROR_BAD_ARGUMENT, op, "%d is not a device", (int)space);
    return tn_is_gpu(tn_device_for(space)) ? fail_without_gpus(space) : TN_OK;
}

tn_devices tn_list_devices(void) {
    static const tn_device cpu = TN_CPU;
    return (tn_devices){&cpu, 1};
}

tn_status tn_check_device(tn_device device) {
    return check_space("check_device", device);
}

const char *tn_device_description(tn_device device) {
    return check_space("device_description", device) ? NULL : tn_device_name(device);
}

tn_status tn_synchronize(tn_device device) {
    return check_space("synchronize", device);
}

tn_memory_info tn_device_memory_stats(tn_device space) {
    return space == TN_CPU ? tn_memory_stats() : (tn_memory_info){0};
}

tn_status tn_reset_device_peak_memory(tn_device space) {
    if (space == TN_CPU)
        tn_reset_peak_memory();
    return check_space("reset_device_peak_memory", space);
}

tn_status tn_set_device_cache_limit(tn_device space, size_t bytes) {
    if (space == TN_CPU)
        tn_set_cache_limit(bytes);
    return check_space("set_device_cache_limit", space);
}

void tn_set_allow_tf32(bool allow) {
    tf32 = allow;
}

bool tn_get_allow_tf32(void) {
    return tf32;
}

tn_status tn_add_library_folder(const char *folder) {
    return tn_check_pointer("add_library_folder", "folder", folder);
}

void *tn_cuda_stream(tn_device device) {
    if (tn_is_cuda(device))
        fail_without_gpus(device);
    else
        tn_fail(TN_ERROR_BAD_ARGUMENT, "cuda_stream", "%s is not a CUDA device",
                tn_device_name(device));
    return NULL;
}

tn_gpu *tn_gpu_open(tn_device space) {
    fail_without_gpus(space);
    return NULL;
}

tn_gpu *tn_gpu_if_open(tn_device device) {
    return NULL;
}

tn_status tn_gpu_allocate(tn_storage *storage, tn_device space) {
    return fail_without_gpus(space);
}

tn_status tn_gpu_transfer(tn_device to_space, char *to, tn_device from_space, const char *from,
                          size_t bytes) {
    return fail_without_gpus(to_space == TN_CPU ? from_space : to_space);
}

bool tn_gpu_has(tn_primitive primitive) {
    return false;
}

void tn_gpu_observe(tn_gpu_observer *observer) {}

tn_status tn_nccl_wait(void) {
    return TN_OK;
}

/* The rest is called only for a GPU that is open. */

tn_status tn_gpu_run(tn_gpu *gpu, const tn_launch *launch) {
    return fail_without_gpus(gpu->device);
}

tn_status tn_gpu_wait(tn_gpu *gpu) {
    return fail_without_gpus(gpu->device);
}

tn_tensor *tn_gpu_dense(tn_gpu *gpu, tn_tensor *source, tn_dtype dtype, const int64_t *order) {
    fail_without_gpus(gpu->device);
    return NULL;
}

tn_status tn_cuda_hand_over(tn_gpu *gpu, void *stream) {
    return fail_without_gpus(gpu->device);
}

tn_status tn_nccl_start(const char *op, const tn_collective *what, tn_device device, char *data,
                        int64_t count, tn_dtype dtype, bool *taken) {
    return fail_without_gpus(device);
}

void tn_cuda_drain(tn_gpu *gpu, bool all_streams) {}

void tn_gpu_write_norm(tn_program *program, const tn_norm_params *params, tn_dtype dtype,
                       int64_t length) {}
