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

/** The CUstream that a CUDA device's work is queued on, or NULL after an error. CUDA keeps that
 * work in order with the legacy default stream's. */
TN_API void *tn_cuda_stream(tn_device device);

enum { TN_MAX_KERNEL_INPUTS = 32, TN_MAX_KERNEL_OUTPUTS = 8, TN_MAX_KERNEL_VALUES = 32 };

/** A kernel's source, and how it is launched. */
typedef struct {
    const char *name;   /**< of the kernel's function, which in CUDA is `extern "C"` */
    const char *cuda;   /**< CUDA C++ that includes no header, or NULL */
    const char *opencl; /**< OpenCL C 1.2, or NULL */
    /** Along up to three axes. By default, enough for a thread an element of the first output. */
    tn_ints groups;
    int threads;       /**< in each group, along the first axis */
    int shared_bytes;  /**< CUDA's dynamic shared memory */
    bool zeroed;       /**< the outputs start as zeros */
    tn_tensors values; /**< numbers, such as tn_scalar(n, TN_I32), each of its parameter's type */
} tn_kernel;
#define TN_KERNEL(...) TN_OPTIONS(tn_kernel, .threads = 256, __VA_ARGS__)

/** Runs a kernel on the GPU of `inputs`, and gives `outputs` with the shapes and dtypes of `like`,
 * which may be meta tensors. The kernel takes a pointer to the row-major elements of each input and
 * each output, and then its values. It must not change the inputs, and nothing checks its reads and
 * writes. With no inputs it runs where the first of `like` is. A source that does not build is an
 * error that holds the compiler's log. It has no derivative until it is given one (func.h). */
TN_API tn_status tn_run_kernel(const tn_kernel *kernel, tn_tensors inputs, tn_tensors like,
                               tn_tensor **outputs);

#endif
