/* A GPU, whichever driver runs it: its memory, its one queue of work, and running a kernel.
 *
 * An address on a GPU is a `char *` that the host may add to and compare, and never follows. On
 * OpenCL it is made up, and the driver finds its buffer. Everything here raises when it fails, and
 * any thread may call it. */
#ifndef TN_BACKEND_GPU_GPU_H
#define TN_BACKEND_GPU_GPU_H

#include "core/device.h"
#include "kernel/backend.h"

#include <stdio.h>

typedef struct tn_gpu {
    tn_device device;
    const char *description;
    int capability;   /* on CUDA, such as 90 for sm_90; 0 on OpenCL */
    int units;        /* multiprocessors or compute units */
    int max_threads;  /* in a group */
    int shared_bytes; /* that a group may declare */
    int most_shared;  /* that it may have, with `dynamic_shared` on CUDA */
    bool has_f64;
    bool is_cpu; /* it runs a group's threads in turn, so small groups are as good as large ones */
    char *fault; /* the address of its tn_gpu_fault */
    struct tn_gpu_state *state;
} tn_gpu;

/* The GPU of tn_device_for(space), opened on first use. NULL after raising what is missing. */
tn_gpu *tn_gpu_open(tn_device space);

/* Gives `storage`, which is bare, its bytes in the memory space `space`, from the cache. */
tn_status tn_gpu_allocate(tn_storage *storage, tn_device space);
/* The same with the block at `address`, if that is in the cache and of the right size. It never
 * raises. */
bool tn_gpu_reclaim(tn_storage *storage, tn_device space, const char *address);

/* Work space. It may be freed as soon as the last kernel that uses it is queued. NULL after
 * raising.
 */
char *tn_gpu_alloc(tn_gpu *gpu, size_t bytes);
void tn_gpu_free(tn_gpu *gpu, char *address);

/* Queues a copy from main memory, which the caller may then change. */
tn_status tn_gpu_upload(tn_gpu *gpu, char *to, const void *from, size_t bytes);
/* Copies to main memory, and then is tn_gpu_wait. */
tn_status tn_gpu_download(tn_gpu *gpu, void *to, const char *from, size_t bytes);
/* Copies between any two memory spaces, after all the work queued on either. It waits if the
 * target is main memory or another GPU; between CUDA's, only for an unreported check. The host must
 * tn_gpu_wait on tn_device_for(space) before it touches pinned or managed memory. */
tn_status tn_gpu_transfer(tn_device to_space, char *to, tn_device from_space, const char *from,
                          size_t bytes);
/* Waits for all queued work. If that met a bad index, it raises that error and clears the fault.
 * Other threads whose work was queued with it get the error too, each at its own next wait. */
tn_status tn_gpu_wait(tn_gpu *gpu);

/* The first bad index since the last wait. A kernel that meets one records it here, takes zeros for
 * what it cannot read, and goes on. From then on, writes to any storage whose id is below `stamp`
 * are left out, so that state which was there before the error is not damaged by it. */
typedef struct {
    uint64_t stamp; /* 0 if there is no fault */
    int32_t taken;  /* claimed atomically by the thread that fills in the rest */
    int32_t check;  /* which op, from tn_gpu_begin_check */
    int64_t index, size;
    int32_t axis, index_is_unsigned;
} tn_gpu_fault;

/* Call before a kernel that checks indices for `op`. It gives what that kernel puts in a fault. */
void tn_gpu_begin_check(tn_gpu *gpu, const char *op, uint64_t *stamp, int32_t *check);

/* A kernel must write `output` only while fault->stamp is at most this. It is UINT64_MAX, and the
 * kernel need not look, unless an index check that is younger than the storage is yet unreported.
 */
uint64_t tn_gpu_guard(const tn_gpu *gpu, const tn_tensor *output);

/* Writes a kernel's source, which is both CUDA C and OpenCL C 1.2, from its key alone. */
typedef void tn_gpu_writer(FILE *source, const void *key);

#define TN_GPU_MAX_BUFFERS 160
#define TN_GPU_MAX_VALUE_BYTES 2560

/* One run of a kernel. The source defines one KERNEL, of this `name`. Its parameters are
 * BUFFER(name) for each buffer, and then, if there are any, the values as one struct. BUFFER is a
 * `char *` on CUDA, and on OpenCL a `global char *` and a `long` offset from it in bytes. A buffer
 * may be NULL. Kernels are cached by their writer and the bytes of their key, padding included. */
typedef struct {
    const char *name;
    tn_gpu_writer *write;
    const void *key;
    size_t key_size;
    int64_t groups[3];  /* a 0 stands for 1 */
    int threads;        /* in each group, along one axis */
    int dynamic_shared; /* bytes, on CUDA alone */
    bool starts_early;  /* from sm_90 on, it runs griddepcontrol.wait before it touches memory */
    char *const *buffers;
    int buffer_count;
    const void *values;
    size_t values_size;
    /* In a user's kernel, a buffer is one plain pointer, and each 8 bytes of the values hold one
     * parameter, of the size given here. */
    const uint8_t *raw_sizes;
} tn_gpu_call;

tn_status tn_gpu_launch(tn_gpu *gpu, const tn_gpu_call *call);

#endif
