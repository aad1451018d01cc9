/* Checks and arithmetic on shapes, axes and strides. */
#include "core/shape.h"

#include "core/dtype.h"
#include "core/error.h"

#include <inttypes.h>
#include <stdlib.h>

tn_status tn_check_rank(const char *op, int64_t rank) {
    if (rank >= 0 && rank <= TN_MAX_RANK)
        return TN_OK;
    return tn_fail(TN_ERROR_WRONG_RANK, op, "a tensor has 0 to %d axes, not %" PRId64, TN_MAX_RANK,
                   rank);
}

tn_status tn_check_ints(const char *op, tn_ints list) {
    TN_TRY(tn_check_rank(op, list.count));
    return list.count ? tn_check_pointer(op, "the list of integers", list.values) : TN_OK;
}

tn_status tn_check_shape(const char *op, tn_ints shape, tn_dtype dtype, int64_t *count) {
    TN_TRY(tn_check_ints(op, shape));
    if (!tn_isdtype(dtype, TN_KIND_ANY))
        return tn_check_dtype(op, dtype, TN_KIND_ANY);
    /* An empty tensor has strides too, so its other sizes must fit as well. */
    int64_t bytes = tn_itemsize(dtype), elements = 1;
    for (int i = 0; i < shape.count; i++) {
        int64_t size = shape.values[i];
        if (size < 0)
            return tn_fail(TN_ERROR_BAD_ARGUMENT, op, "shape %s has a negative size",
                           tn_ints_text(shape).text);
        if (__builtin_mul_overflow(bytes, size ? size : 1, &bytes))
            return tn_fail(TN_ERROR_OVERFLOW, op, "the size of %s in shape %s overflows 64 bits",
                           tn_dtype_name(dtype), tn_ints_text(shape).text);
        elements *= size;
    }
    *count = elements;
    return TN_OK;
}

static tn_status check_wide_axis(const char *op, int64_t axis, int rank, int *result) {
    if (axis < -rank || axis >= rank)
        return tn_fail(TN_ERROR_AXIS_OUT_OF_RANGE, op,
                       "axis %" PRId64 " is out of range for rank %d", axis, rank);
    *result = (int)(axis < 0 ? axis + rank : axis);
    return TN_OK;
}

tn_status tn_check_axis(const char *op, int *axis, int rank) {
    return check_wide_axis(op, *axis, rank, axis);
}

tn_status tn_check_axes(const char *op, tn_ints axes, int rank, uint64_t *mask) {
    *mask = 0;
    if (axes.count == -1) {
        *mask = rank ? UINT64_MAX >> (64 - rank) : 0;
        return TN_OK;
    }
    TN_TRY(tn_check_ints(op, axes));
    for (int i = 0; i < axes.count; i++) {
        int axis = 0;
        TN_TRY(check_wide_axis(op, axes.values[i], rank, &axis));
        if (*mask >> axis & 1)
            return tn_fail(TN_ERROR_REPEATED_AXIS, op, "axis %d is repeated in %s", axis,
                           tn_ints_text(axes).text);
        *mask |= (uint64_t)1 << axis;
    }
    return TN_OK;
}

void tn_axes_of_mask(uint64_t mask, tn_dims *axes) {
    for (axes->rank = 0; mask; mask &= mask - 1)
        axes->sizes[axes->rank++] = __builtin_ctzll(mask);
}

tn_status tn_broadcast_into(const char *op, tn_dims *result, tn_ints shape) {
    for (int back = 1; back <= shape.count && back <= result->rank; back++) {
        int64_t a = result->sizes[result->rank - back], b = shape.values[shape.count - back];
        if (a != b && a != 1 && b != 1)
            return tn_fail(TN_ERROR_BROADCAST, op,
                           "shapes %s and %s do not broadcast: %" PRId64 " != %" PRId64,
                           tn_ints_text(tn_dims_ints(result)).text, tn_ints_text(shape).text, a, b);
    }
    int rank = shape.count > result->rank ? shape.count : result->rank;
    for (int back = 1; back <= rank; back++) {
        int64_t a = back <= result->rank ? result->sizes[result->rank - back] : 1;
        int64_t b = back <= shape.count ? shape.values[shape.count - back] : 1;
        result->sizes[rank - back] = a == 1 ? b : a;
    }
    result->rank = rank;
    return TN_OK;
}

bool tn_broadcasts_to(tn_ints shape, tn_ints target) {
    int extra = target.count - shape.count;
    for (int i = 0; extra >= 0 && i < shape.count; i++)
        if (shape.values[i] != 1 && shape.values[i] != target.values[extra + i])
            return false;
    return extra >= 0;
}

void tn_dense_strides(tn_ints shape, const int64_t *order, int64_t *strides) {
    int64_t stride = 1;
    for (int i = shape.count - 1; i >= 0; i--) {
        int64_t axis = order ? order[i] : i;
        strides[axis] = stride;
        stride *= shape.values[axis] ? shape.values[axis] : 1;
    }
}

void tn_stride_order(tn_ints shape, const int64_t *strides, int64_t *order) {
    int places[TN_MAX_RANK], sorted = 0;
    for (int axis = 0; axis < shape.count; axis++) {
        order[axis] = axis;
        if (shape.values[axis] < 2 || strides[axis] == 0)
            continue;
        int i = sorted;
        places[sorted++] = axis;
        for (; i > 0 && llabs(strides[order[places[i - 1]]]) < llabs(strides[axis]); i--)
            order[places[i]] = order[places[i - 1]];
        order[places[i]] = axis;
    }
}

/* It is enough that each axis steps over all that the faster ones reach. */
bool tn_strides_overlap(tn_ints shape, const int64_t *strides) {
    int64_t order[TN_MAX_RANK], reached = 0;
    tn_stride_order(shape, strides, order);
    for (int i = shape.count - 1; i >= 0; i--) {
        int64_t size = shape.values[order[i]], stride = llabs(strides[order[i]]);
        if (size > 1 && stride <= reached)
            return true;
        reached += (size - 1) * stride;
    }
    return false;
}
