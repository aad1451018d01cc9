/* An open OpenCL device. */
#ifndef TN_BACKEND_OPENCL_OPENCL_H
#define TN_BACKEND_OPENCL_OPENCL_H

#include "backend/gpu/state.h"
#include "backend/opencl/api.h"

typedef struct {
    cl_mem memory; /* NULL in a free slot */
    size_t bytes;  /* in a free slot, the number of the next */
} tn_opencl_buffer;

typedef struct {
    cl_device_id id;
    cl_context context;
    cl_command_queue queue;
    const char *options;
    tn_opencl_buffer *buffers; /* an address is made of a number here, and an offset */
    size_t buffer_count, buffer_capacity, first_free;
    size_t bytes; /* in all of them */
} tn_opencl;

/* The buffer that an address is in, and its offset there in bytes. */
cl_mem tn_opencl_locate(const tn_gpu *gpu, const char *address, int64_t *offset);

tn_gpu_library tn_clblast_matmul;

#endif
