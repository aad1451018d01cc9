/* The ways that a command can be cut into blocks that run apart. */
#ifndef TN_COMPILE_SPLIT_H
#define TN_COMPILE_SPLIT_H

#include "compile/ir.h"
#include "kernel/program.h"

#define TN_MAX_SPLIT_OPERANDS (TN_MAX_PROGRAM_INPUTS + TN_MAX_PROGRAM_OUTPUTS)
#define TN_MAX_SPLITS 3

static inline int64_t tn_ceiling(int64_t a, int64_t b) {
    return (a + b - 1) / b;
}

typedef struct {
    int64_t size; /* of the axis that is cut */
    /* That axis in each operand; -1 in one that every block has whole. If the one output has none,
     * the result is the sum of the blocks'. */
    int axes[TN_MAX_SPLIT_OPERANDS];
    int64_t least; /* the shortest block along it that runs at full speed */
} tn_split;

/* Each fills in ways and returns how many there are: all, or those that the CPU should consider. */
int tn_all_splits(const tn_command *command, tn_split splits[TN_MAX_SPLITS]);
int tn_find_splits(const tn_command *command, tn_split splits[TN_MAX_SPLITS]);

static inline bool tn_split_sums(const tn_command *command, const tn_split *split) {
    return split->axes[command->input_count] < 0 && split->size > 1;
}

/* The bytes of an operand's first row among `rows`, and the distance to the next. */
typedef struct {
    int64_t begin, end, pitch;
} tn_row_window;

tn_row_window tn_window_of(const tn_operand *operand, int axis, int64_t rows);

/* Roughly how long a command takes on one thread, in nanoseconds. */
double tn_command_cost(const tn_command *command);

#endif
