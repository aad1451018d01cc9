/* Joint kernels: one generated GPU kernel for many commands.
 *
 * A kernel has one or more groups of commands, which are independent of each other. Each block of a
 * group's rows goes to one thread group, which takes it through all the commands, with the group's
 * own temporaries in shared memory. There a command is a *stage*: a device function with no barrier
 * in it. Stages that have the same text share a function, so an unrolled loop builds quickly. */
#ifndef TN_COMPILE_JOINT_H
#define TN_COMPILE_JOINT_H

#include "backend/gpu/source.h"
#include "compile/passes.h"
#include "compile/split.h"
#include "core/integer.h"

/* The least shared memory for the stages that split a sum between threads. Those between two
 * barriers have half, as the next may still be adding up the other. */
#define TN_SCRATCH_BYTES (16 << 10)

#define TN_ROOM_ALIGNMENT 16

typedef struct tn_joint_kernel {
    uint64_t hash[2]; /* of the source: its key */
    const char *source;
    int first, count; /* commands */
    int threads, blocks, shared_bytes;
    /* Its parameters: the GPU's work block and its fault, and then these. */
    int *buffers, buffer_count;
    const char **checks; /* the op of each stage that checks indices */
    int check_count;
} tn_joint_kernel;

tn_status tn_launch_joint_kernel(const tn_schedule *schedule, const tn_joint_kernel *kernel,
                                 char *const *buffers, char *work);

/* tn_gpu_launch, which a profile shows under `op`. */
tn_status tn_launch_timed(tn_gpu *gpu, const tn_gpu_call *call, const char *op, tn_ints shape);

/* The most buffers and index checks, together, that one kernel takes. */
static inline int tn_most_arguments(const tn_gpu *gpu) {
    return tn_is_cuda(gpu->device) ? TN_GPU_MAX_BUFFERS - 2 : 56;
}

/* The shared memory that a group has for its temporaries. */
static inline int64_t tn_room_bytes(const tn_gpu *gpu) {
    return tn_least(gpu->most_shared, 227 << 10) - TN_SCRATCH_BYTES -
           256; /* for a compiler's own */
}

/* The part of that which may go to copies of weights. */
static inline int64_t tn_weight_room_bytes(const tn_gpu *gpu) {
    return tn_room_bytes(gpu) * 7 / 8;
}

/* About what the copy of a weight takes, with its rows padded. */
static inline int64_t tn_weight_bytes(const tn_operand *weight) {
    return tn_footprint(weight) * 17 / 16;
}

/* A command as one block sees it. */
typedef struct {
    const tn_trace *trace;
    const tn_command *command;
    const tn_row_group *group;
    int threads;      /* of the thread group */
    int scratch_room; /* the bytes that it may have */
    struct {
        bool near;     /* it is in shared memory */
        int alignment; /* of its first element in every block, in bytes, up to 16 */
    } operands[TN_MAX_SPLIT_OPERANDS];
    /* Its writer fills these in. */
    int busy_threads, scratch_bytes;
} tn_stage;

/* The length of an axis in a block. */
typedef struct {
    int64_t most, last; /* in every block but the last, and in that */
    int64_t per_row;    /* 0 unless the axis is cut */
} tn_extent;

tn_extent tn_extent_of(const tn_stage *stage, const tn_operand *operand, int axis);

static inline bool tn_divides(int64_t count, tn_extent extent) {
    return extent.most % count == 0 && extent.last % count == 0;
}

void tn_define_extent(FILE *source, const char *name, tn_extent extent);

/* Whether `count` elements of operand k, `stride` apart, can move as one wherever they start at a
 * sum of multiples of `count` and of `others`. */
bool tn_can_pack(const tn_stage *stage, int k, int count, int64_t stride, int64_t others);

/* Each writes a stage's function, given the macros of device/joint/stage.cl, NAME and LINKAGE. If a
 * stage has scratch memory, that is the operand after its last, and NAME_finish comes after a
 * barrier. */
void tn_write_program_stage(FILE *source, tn_stage *stage);
void tn_write_product_stage(FILE *source, tn_stage *stage);
void tn_write_lookup_stage(FILE *source, tn_stage *stage);

/* A program's shape, and whether one thread has to take a whole row. */
bool tn_program_shape(const tn_command *command, tn_dims *shape);

#endif
