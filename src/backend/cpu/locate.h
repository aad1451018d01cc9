/* The indices of a lookup, checked and reduced to one. */
#ifndef TN_BACKEND_CPU_LOCATE_H
#define TN_BACKEND_CPU_LOCATE_H

#include "kernel/index.h"

/* An i64 index, and what turns it into an offset in the table. */
typedef struct {
    tn_tensor *index;
    int64_t size, wrap, stride; /* `wrap` is the size, or 0 where no index counts from the end */
    bool holds_offsets;         /* made from indices that were checked */
} tn_locator;

/* One locator for all the indices; its index is the caller's to release, or NULL after raising. A
 * single index may be left for the kernel to check, unless `check_first`. */
tn_locator tn_locate(const tn_launch *launch, bool check_first);

/* Raises for the first value that is out of range, in a lookup with one index. */
tn_status tn_check_only_index(const tn_launch *launch);

/* The step along an axis counted from the end, which is 0 where `t` is broadcast. */
static inline int64_t tn_stride_from_end(const tn_tensor *t, int axis) {
    return tn_size_from_end(tn_shape_of(t), axis) == 1 ? 0 : t->strides[t->rank - axis];
}

#endif
