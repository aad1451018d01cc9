/* The two ops behind all indexing by tensors. Their operands are a table, its index tensors and,
 * for a scatter, the values: see kernel/index.h. They are called inside a scope. */
#ifndef TN_OPS_LOOKUP_H
#define TN_OPS_LOOKUP_H

#include "graph/op.h"
#include "kernel/index.h"

#define TN_MAX_LOOKUP_OPERANDS (TN_MAX_RANK + 2)

/* A lookup of whole slices of a table of `rank`, which is indexed along the axes in the mask
 * `indexed`. The axes of the indices come after the first `place` of the table's others. */
tn_status tn_lookup_slices(const char *op, tn_lookup *lookup, int rank, uint64_t indexed,
                           int index_rank, int place);

/* A lookup along one axis, by an index tensor that has the table's rank. */
void tn_lookup_along(tn_lookup *lookup, int rank, int axis);

/* `x[indices]` with no launch, for a few rows of a row-major tensor in main memory. NULL if that is
 * not what it is given, which may be anything, or if an index is out of range. */
tn_tensor *tn_take_few_rows(const char *name, tn_tensor *x, tn_tensor *indices);

tn_tensor *tn_apply_gather(const char *name, const tn_lookup *lookup, tn_tensor *const *operands);

/* A copy of the table with the values combined into it. */
tn_tensor *tn_apply_scatter(const char *name, const tn_lookup *lookup, tn_combine combine,
                            tn_tensor *const *operands);

/* Combines the values into the table itself. */
tn_status tn_apply_scatter_into(const char *name, const tn_lookup *lookup, tn_combine combine,
                                tn_tensor *const *operands);

/* tn_index_add, and tn_scatter or tn_scatter_add, into `x` itself. They touch only what is indexed.
 */
tn_status tn_index_add_into(tn_tensor *x, int axis, tn_tensor *indices, tn_tensor *source);
tn_status tn_scatter_into(tn_combine combine, tn_tensor *x, int axis, tn_tensor *indices,
                          tn_tensor *source);

/* The positions of the elements that are not zero: i64, with a row for each axis of `x`. */
tn_tensor *tn_find_nonzero(const char *name, tn_tensor *x);

/* The same as one vector: their places in row-major order. */
tn_tensor *tn_find_flat_nonzero(const char *name, tn_tensor *x);

#endif
