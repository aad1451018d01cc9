/* The passes, in the order that they run. Each keeps what the trace computes, and needs a scope. */
#ifndef TN_COMPILE_PASSES_H
#define TN_COMPILE_PASSES_H

#include "compile/ir.h"

/* Consecutive commands that run block by block: each thread takes some rows through all of them. */
typedef struct {
    int first, count; /* commands */
    int64_t rows;
    int blocks, parts;
    int64_t part_bytes; /* of the temporaries that each thread has for itself */
} tn_row_group;

/* A trace that is ready to run. */
typedef struct {
    tn_trace trace;
    tn_row_group *groups; /* group g is at g - 1 */
    int group_count;
    size_t group_capacity;
    int64_t shared_bytes, work_bytes; /* of the temporaries of all threads; and with their own */
} tn_schedule;

/* Gives a buffer that is wholly overwritten a new name for the value that it had before. */
tn_status tn_rename_overwritten(tn_trace *trace);

/* Folds the batch axes of products into their rows, and gives them a copy of a small second factor
 * in the order that they read it in. */
tn_status tn_lay_out_factors(tn_trace *trace);

/* Puts known values into programs, computes what is constant, and removes repeated commands. */
tn_status tn_simplify(tn_trace *trace);

/* Removes what no result, lasting state or index check needs. */
tn_status tn_remove_dead(tn_trace *trace);

/* Turns a sum of many small products or column sums, as a loop leaves them, into one large one. */
tn_status tn_merge_sums(tn_trace *trace);

/* Joins programs, and reductions along rows, that run over the same elements. */
tn_status tn_fuse(tn_trace *trace);

/* Marks the writes to lasting state that a failing index check must undo, and those under a lock.
 */
void tn_mark_lasting_writes(tn_trace *trace);

/* Reorders the commands into groups. */
tn_status tn_form_groups(tn_schedule *schedule);

/* Gives each temporary a place, sharing memory between those whose lives do not meet. */
tn_status tn_plan_memory(tn_schedule *schedule);

/* Has the back end do ahead of time what it can for each command. */
tn_status tn_prepare_commands(tn_schedule *schedule);

/* Runs one command on whole buffers, given the address of each. */
tn_status tn_run_command(const tn_command *command, char *const *buffers);

/* Runs everything. `buffers` has the address of each but the temporaries, which this fills in. */
tn_status tn_run_schedule(const tn_schedule *schedule, char **buffers);

#endif
