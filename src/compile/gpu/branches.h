/* Which of a run of steps must wait for which, so that a GPU can run the others side by side. */
#ifndef TN_COMPILE_BRANCHES_H
#define TN_COMPILE_BRANCHES_H

#include "compile/passes.h"

typedef struct {
    int first, end; /* its commands */
    int *after;     /* earlier steps, none of which another of them waits for */
    int after_count;
} tn_branch_step;

/* The steps from the command `first` up to `end`, in the trace's memory. It must have its memory
 * plan. NULL after raising. */
tn_branch_step *tn_find_branches(tn_schedule *schedule, int first, int end, int *count);

#endif
