/* The GPUs' memory and settings, and kernels written in CUDA C or OpenCL C. */
#ifndef TENON_GPU_H
#define TENON_GPU_H

#include <tenon/device.h>
#include <tenon/runtime.h>

/** tn_memory_stats for any memory space. All is 0 for a GPU that has not been used. */
TN_API tn_memory_info tn_device_memory_stats(tn_device space);
/** Sets the peak of a memory space to what is in use now. */
TN_API tn_status tn_reset_device_peak_memory(tn_device space);
/** Bounds the freed memory of a space that is kept for reuse. At the start that is half of a card's
 * memory, and at most 1 GiB of any other space. tn_empty_cache gives it all back. */
TN_API tn_status tn_set_device_cache_limit(tn_device space, size_t bytes);

/** Lets f32 products and convolutions on CUDA round their inputs to TF32, which has 10 bits of
 * fraction and is several times faster. It is off at the start, and holds for all threads. */
TN_API void tn_set_allow_tf32(bool allow);
/** Whether TF32 is allowed. */
TN_API bool tn_get_allow_tf32(void);

/** Has NVIDIA's libraries looked for in `folder` before the system's places. Call it before the
 * first use of a GPU. Python adds the folders of pip's `nvidia-*` packages. */
TN_API tn_status tn_add_library_folder(const char *folder);

#endif
