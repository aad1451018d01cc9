/* What kind each device is, and who reaches which memory. */
#ifndef TN_CORE_DEVICE_H
#define TN_CORE_DEVICE_H

#include <tenon/device.h>

/* tn_device_named, with errors that name `op`. */
tn_status tn_find_device(const char *op, const char *name, tn_device *device);

static inline bool tn_is_gpu(tn_device device) {
    return device >= TN_CUDA;
}

static inline bool tn_is_cuda(tn_device device) {
    return device >= TN_CUDA && device < TN_OPENCL;
}

/* Whether both the CPU and CUDA devices reach a memory space. */
static inline bool tn_is_shared_space(tn_device space) {
    return space == TN_PINNED || space == TN_MANAGED;
}

static inline bool tn_reaches(tn_device device, tn_device space) {
    return tn_is_shared_space(space) ? device == TN_CPU || tn_is_cuda(device) : device == space;
}

/* The device that allocates a space, and computes on it by default. */
static inline tn_device tn_device_for(tn_device space) {
    return tn_is_shared_space(space) ? TN_CUDA : space;
}

#endif
