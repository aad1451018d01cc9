/* Copies in which each axis of the result is a few runs of the source's entries, as in rolling and
 * padding. They take one pass, however many axes are rearranged. */
#ifndef TN_OPS_RUNS_H
#define TN_OPS_RUNS_H

#include "graph/op.h"

/* Each choice of a run from every axis is a launch, so an op rearranges at most this many. */
#define TN_MOST_AXES_IN_RUNS 3

/* The runs of one axis, in the result's order. Any may be empty. */
typedef struct {
    struct {
        int64_t start, step, count;
    } runs[3];
} tn_runs;

/* For `run` functions: fills `target` from `source`, given the runs of each axis. */
tn_status tn_copy_runs(const char *op, const tn_tensor *target, const tn_tensor *source,
                       const tn_runs *by_axis);

/* For `run` functions: copies `source` into the elements of `whole` with this layout. */
tn_status tn_copy_to_place(const char *op, const tn_tensor *whole, tn_ints shape,
                           const int64_t *strides, int64_t offset, tn_tensor *source);

/* `batch` for an op of one batched input whose attributes are an entry for each axis, with zeros
 * for one that it leaves alone, after `head_size` bytes. An entry has at most two 64-bit words. */
void tn_batch_by_axis(const tn_call *call, size_t head_size, size_t entry_size,
                      tn_tensor **outputs);

#endif
