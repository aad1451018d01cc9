/* Running a generic kernel: one file of device/ that serves every dtype, rank and mode.
 *
 * Those are its *settings*. On a GPU they are constants, and the compiler drops the cases that do
 * not apply. On a CPU's OpenCL, where each build takes most of a second, the same source reads them
 * at run time, so one build serves them all. */
#ifndef TN_BACKEND_GPU_GENERIC_H
#define TN_BACKEND_GPU_GENERIC_H

#include "backend/gpu/primitives.h"
#include "backend/gpu/walk.h"

typedef int64_t i64;
typedef uint64_t u64;
#define JOB_TAIL
#include "backend/gpu/device/jobs.cl"

/* Nested loops, from the fastest. */
typedef struct {
    int rank;
    int64_t count;
    tn_axis axes[TN_MAX_RANK];
} tn_gpu_nest;

static inline void tn_gpu_nest_begin(tn_gpu_nest *nest) {
    nest->rank = 0;
    nest->count = 1;
    nest->axes[0] = (tn_axis){.size = 1};
}

/* Adds a slower loop, as part of the last one if it continues that. */
void tn_gpu_nest_add(tn_gpu_nest *nest, const tn_axis *axis);

/* The loops over the first operand's axes, in its order in memory, but for those whose bit is set
 * in `skipped`. The others have the same sizes along them, or are NULL. */
void tn_gpu_nest_of(tn_gpu_nest *nest, tn_tensors operands, uint64_t skipped);

/* The bytes between elements along an axis: 0 if it has size 1, or there is no such axis or `t`. */
static inline int64_t tn_gpu_step(const tn_tensor *t, int axis) {
    bool steps = t && axis >= 0 && axis < t->rank && t->shape[axis] != 1;
    return steps ? t->strides[axis] * tn_itemsize(t->dtype) : 0;
}

/* The least power of two that is at least `count`, or `most` if that is less. */
static inline int64_t tn_gpu_power_for(int64_t count, int64_t most) {
    int64_t power = 1;
    while (power < count && power < most)
        power *= 2;
    return power;
}

/* A macro of the kernel's source. The name is static. */
typedef struct {
    const char *name;
    int64_t value;
} tn_gpu_setting;

enum { TN_GPU_CONSTANTS = 4, TN_GPU_GENERIC_BUFFERS = ATTENTION_OPERANDS + 1 };

typedef struct {
    const char *name; /* of the kernel, and with ".cl" of its file; static */
    const char *op;
    tn_dtype number; /* what device/number.cl computes in, if the kernel includes that */
    tn_gpu_setting constants[TN_GPU_CONSTANTS]; /* settings that are never left to run time */
    tn_gpu_setting settings[JOB_SETTINGS];
    const tn_gpu_nest *nests[JOB_NESTS]; /* for WALK */
    int operands;                        /* in each of those */
    bool wide;                           /* WIDE, even if no nest needs it */
    int64_t groups[2];                   /* of GROUP_SIZE threads */
    char *buffers[TN_GPU_GENERIC_BUFFERS];
    int buffer_count;
    const void *job; /* the kernel's struct of device/jobs.cl */
    size_t job_size;
} tn_gpu_generic;

#define TN_GPU_BUFFERS(...) \
    .buffers = {__VA_ARGS__}, .buffer_count = sizeof((char *[]){__VA_ARGS__}) / sizeof(char *)
#define TN_GPU_JOB(value) .job = &(value), .job_size = sizeof(value)

tn_status tn_gpu_run_generic(tn_gpu *gpu, const tn_gpu_generic *kernel);

static inline char *tn_gpu_address(const tn_tensor *t) {
    return t ? tn_address(t) : NULL;
}

/* TN_PRIMITIVE_SORT with both of its results. Either may be NULL. */
tn_status tn_gpu_sort_both(tn_gpu *gpu, const tn_launch *launch, tn_tensor *values,
                           tn_tensor *indices);

#endif
