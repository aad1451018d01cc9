/* What is worth a place in a GPU's group, and how many rows its blocks should have. */
#ifndef TN_COMPILE_BLOCKS_H
#define TN_COMPILE_BLOCKS_H

#include "compile/gpu/joint.h"

/* The members of a group so far. */
typedef struct {
    const tn_gpu *gpu;
    int members, arguments;
    int64_t rows, most_blocks;
    int64_t widest;       /* the most elements of one operand */
    int64_t weight_bytes; /* that every block reads whole */
    double cycles;        /* for all the rows, on one of the GPU's units */
    bool has_product, has_sum;
} tn_gpu_load;

/* Whether its operands are real, not empty, in the GPU's own memory and within 32-bit offsets. */
bool tn_suits_joint_kernel(const tn_trace *trace, const tn_gpu *gpu, const tn_command *command);

/* Makes a sum one of the columns of a matrix, where its layout allows. No other can be a member. */
tn_status tn_flatten_sum(tn_trace *trace, tn_command *command);

/* The ways that a command can be a member; returns how many. */
int tn_find_gpu_splits(const tn_trace *trace, const tn_gpu_load *load, const tn_command *command,
                       tn_split splits[TN_MAX_SPLITS]);

/* The cycles saved by taking in a command rather than giving it a kernel, if the group then has
 * `rows`. It sets `*after`, all but its counts of arguments and weights. */
double tn_gpu_saving(const tn_gpu_load *load, const tn_command *command, const tn_split *split,
                     int64_t rows, tn_gpu_load *after);

/* `live_bytes` is the most that its temporaries hold at once, over all rows. */
tn_row_group tn_choose_gpu_blocks(const tn_gpu_load *load, int64_t live_bytes);

#endif
