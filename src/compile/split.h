/* The ways that a command can be cut into blocks that run apart. */
#ifndef TN_COMPILE_SPLIT_H
#define TN_COMPILE_SPLIT_H

#include "compile/ir.h"
#include "kernel/program.h"

#define TN_MAX_SPLIT_OPERANDS (TN_MAX_PROGRAM_INPUTS + TN_MAX_PROGRAM_OUTPUTS)
#define TN_MAX_SPLITS 3

typedef struct {
    int64_t size; /* of the axis that is cut */
    /* That axis in each operand; -1 in one that every block has whole. If the one output has none,
     * the result is the sum of the blocks'. */
    int axes[TN_MAX_SPLIT_OPERANDS];
    int64_t least; /* the shortest block along it that runs at full speed */
} tn_split;

/* Fills in the ways that are worth considering, and returns how many there are. */
int tn_find_splits(const tn_command *command, tn_split splits[TN_MAX_SPLITS]);

static inline bool tn_split_sums(const tn_command *command, const tn_split *split) {
    return split->axes[command->input_count] < 0;
}

/* Roughly how long a command takes on one thread, in nanoseconds. */
double tn_command_cost(const tn_command *command);

#endif
