/* Where data lives, and who computes on it.
 *
 * A tensor is in one memory space, and an op runs on a device that can reach all its operands. A
 * tensor in main memory that holds one value, such as a number, goes with operands anywhere. Work
 * on a GPU is asynchronous: reading a value waits for it. */
#ifndef TENON_DEVICE_H
#define TENON_DEVICE_H

#include <tenon/error.h>

/** The most GPUs of each kind. */
#define TN_MAX_GPUS 32

/** A memory space. The CPU and each GPU also name the device that computes on their own memory. */
typedef enum {
    TN_CPU,     /**< main memory */
    TN_META,    /**< none: a meta tensor has a shape and a dtype, and no data */
    TN_PINNED,  /**< main memory that CUDA devices reach too */
    TN_MANAGED, /**< memory that CUDA moves to whichever device uses it */
    TN_CUDA,    /**< the first CUDA device; the next is TN_CUDA + 1 */
    TN_OPENCL = TN_CUDA + TN_MAX_GPUS, /**< the first OpenCL device, likewise */
    TN_DEVICE_LIMIT = TN_OPENCL + TN_MAX_GPUS
} tn_device;

/** A borrowed list of devices, passed by value. */
typedef struct {
    const tn_device *values;
    int count;
} tn_devices;

/** "cpu", "meta", "pinned", "managed", "cuda:0", "opencl:1" and so on. */
TN_API const char *tn_device_name(tn_device device);
/** The device of such a name; "cuda" and "opencl" are the first of their kinds. It need not be
 * present. */
TN_API tn_status tn_device_named(const char *name, tn_device *device);

/** The devices that can compute here: the CPU, and then each GPU whose driver loads. */
TN_API tn_devices tn_list_devices(void);
/** An error, which says whether a library, the driver or the card is missing, unless the device
 * can be used. */
TN_API tn_status tn_check_device(tn_device device);
/** What a device's maker calls it, such as "NVIDIA H100 80GB HBM3". NULL after an error. */
TN_API const char *tn_device_description(tn_device device);
/** Waits for all the work given to a device. It returns an index error that the work met. */
TN_API tn_status tn_synchronize(tn_device device);

/** Makes new tensors, such as those of tn_zeros, tn_randn and a layer's weights, on `device` until
 * the innermost scope ends. Numbers, and what comes from C memory or a file, stay in main memory.
 */
TN_API tn_status tn_use_device(tn_device device);
/** Where new tensors are made: TN_CPU, unless tn_use_device says otherwise. */
TN_API tn_device tn_current_device(void);

/** The devices that can run a kind of op on `x`, the one that does by default first. The kinds are
 * those that a profile shows, such as "program", "matmul" and "sort". The list is empty for a meta
 * tensor, and after an error. */
TN_API tn_devices tn_compute_devices(tn_tensor *x, const char *kind);
/** A view of `x` whose ops run on `device`, as do those on their results. An op is an error if
 * that device cannot reach its operands. TN_META stands for no preference. */
TN_API tn_tensor *tn_prefer(tn_tensor *x, tn_device device);
/** The device that tn_prefer gave `x`, or TN_META. */
TN_API tn_device tn_preferred_device(const tn_tensor *x);

#endif
