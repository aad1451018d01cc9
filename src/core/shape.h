/* Shapes, axes and strides, apart from any tensor. */
#ifndef TN_CORE_SHAPE_H
#define TN_CORE_SHAPE_H

#include "core/integer.h"

#include <tenon/tensor.h>

/* A shape, or a list of axes, under construction. Only the first `rank` sizes mean anything. */
typedef struct {
    int rank;
    int64_t sizes[TN_MAX_RANK];
} tn_dims;

static inline tn_ints tn_dims_ints(const tn_dims *dims) {
    return (tn_ints){dims->sizes, dims->rank};
}

/* Starts `dims` as a copy of a valid shape. */
static inline void tn_dims_set(tn_dims *dims, tn_ints shape) {
    dims->rank = shape.count;
    for (int i = 0; i < shape.count; i++)
        dims->sizes[i] = shape.values[i];
}

static inline bool tn_ints_equal(tn_ints a, tn_ints b) {
    if (a.count != b.count)
        return false;
    for (int i = 0; i < a.count; i++)
        if (a.values[i] != b.values[i])
            return false;
    return true;
}

/* The size of an axis counted from the end, the last being 1. It is 1 if there is no such axis. */
static inline int64_t tn_size_from_end(tn_ints shape, int axis) {
    return axis && axis <= shape.count ? shape.values[shape.count - axis] : 1;
}

/* Raises unless a tensor can have `rank` axes. */
tn_status tn_check_rank(const char *op, int64_t rank);

/* Raises unless the list has values, and at most TN_MAX_RANK. */
tn_status tn_check_ints(const char *op, tn_ints list);

/* Raises unless `shape` is valid and its bytes fit 63 bits; gives the number of elements. */
tn_status tn_check_shape(const char *op, tn_ints shape, tn_dtype dtype, int64_t *count);

/* Raises unless a caller's buffer has exactly the bytes of such a tensor. */
tn_status tn_check_buffer(const char *op, const void *data, size_t bytes, tn_ints shape,
                          tn_dtype dtype);

/* Raises unless `*axis` is an axis of `rank`, and makes it count from the start. */
tn_status tn_check_axis(const char *op, int *axis, int rank);

/* Raises unless `axes` are distinct axes of `rank`, or TN_ALL_AXES; sets bit i for axis i. */
tn_status tn_check_axes(const char *op, tn_ints axes, int rank, uint64_t *mask);

/* The axes in a mask, in rising order. */
void tn_axes_of_mask(uint64_t mask, tn_dims *axes);

/* Broadcasts `shape` into `result`, which starts with rank 0; raises if they do not fit. */
tn_status tn_broadcast_into(const char *op, tn_dims *result, tn_ints shape);

/* Whether `shape` can be broadcast to exactly `target`. */
bool tn_broadcasts_to(tn_ints shape, tn_ints target);

/* Dense strides for `shape`. `order` lists the axes from the slowest; NULL means row-major. */
void tn_dense_strides(tn_ints shape, const int64_t *order, int64_t *strides);

/* The axes from the longest stride to the shortest. Axes that never step stay where they are. */
void tn_stride_order(tn_ints shape, const int64_t *strides, int64_t *order);

/* Whether two indices of a shape with elements may have one address. */
bool tn_strides_overlap(tn_ints shape, const int64_t *strides);

#endif
