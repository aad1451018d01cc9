/* TN_PRIMITIVE_RAW runs a user's CUDA C or OpenCL C, as tn_run_kernel describes. The outputs are
 * row-major, and overlap nothing. */
#ifndef TN_KERNEL_RAW_H
#define TN_KERNEL_RAW_H

#include <tenon/gpu.h>

typedef struct {
    int64_t groups[3];
    int32_t threads, shared_bytes, zeroed, value_count;
    uint64_t values[TN_MAX_KERNEL_VALUES]; /* each in the first bytes of its word */
    uint8_t value_sizes[TN_MAX_KERNEL_VALUES];
    /* The name, the CUDA source and the OpenCL source, each ended by a 0 byte. */
    char text[];
} tn_raw_params;

#endif
