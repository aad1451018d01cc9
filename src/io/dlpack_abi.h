/* The binary layout that the DLPack 1.x specification fixes, under its names. */
#ifndef TN_IO_DLPACK_ABI_H
#define TN_IO_DLPACK_ABI_H

#include <stdint.h>

enum { TN_DL_MAJOR = 1, TN_DL_MINOR = 0 };
enum {
    TN_DL_CPU = 1,
    TN_DL_CUDA,
    TN_DL_CUDA_HOST,
    TN_DL_OPENCL,
    TN_DL_ROCM_HOST = 11,
    TN_DL_CUDA_MANAGED = 13
};
enum { TN_DL_INT, TN_DL_UINT, TN_DL_FLOAT, TN_DL_BFLOAT = 4, TN_DL_COMPLEX, TN_DL_BOOL };
enum { TN_DL_READ_ONLY = 1, TN_DL_IS_COPIED = 2 };

typedef struct {
    int32_t device_type, device_id;
} DLDevice;

typedef struct {
    void *data;
    DLDevice device;
    int32_t ndim;
    struct {
        uint8_t code, bits;
        uint16_t lanes;
    } dtype;
    int64_t *shape;
    int64_t *strides; /* in elements; NULL for row-major */
    uint64_t byte_offset;
} DLTensor;

typedef struct DLManagedTensor {
    DLTensor dl_tensor;
    void *manager_ctx;
    void (*deleter)(struct DLManagedTensor *self); /* may be NULL */
} DLManagedTensor;

/* Under another major version, nothing after `deleter` may be read. */
typedef struct DLManagedTensorVersioned {
    struct {
        uint32_t major, minor;
    } version;
    void *manager_ctx;
    void (*deleter)(struct DLManagedTensorVersioned *self); /* may be NULL */
    uint64_t flags;
    DLTensor dl_tensor;
} DLManagedTensorVersioned;

#endif
