/* Broadcasts, orders and merges the axes of several operands. Axes count from the last here. */
#include "backend/cpu/axes.h"

#include <stdlib.h>

/* An empty axis always steps, so that an empty operand never passes for a broadcast value. */
static int64_t stride_along(const tn_tensor *t, int from_last) {
    int axis = t->rank - 1 - from_last;
    if (axis < 0 || t->shape[axis] == 1)
        return 0;
    return t->shape[axis] ? t->strides[axis] : 1;
}

static int broadcast_sizes(tn_tensors operands, int64_t *sizes) {
    int rank = 1;
    sizes[0] = 1;
    for (int k = 0; k < operands.count; k++) {
        const tn_tensor *t = operands.values[k];
        for (int i = 0; i < t->rank; i++) {
            int64_t size = t->shape[t->rank - 1 - i];
            if (i == rank)
                sizes[rank++] = size;
            else if (size != 1)
                sizes[i] = size;
        }
    }
    return rank;
}

static const tn_tensor *largest(tn_tensors operands) {
    const tn_tensor *best = operands.values[0];
    for (int k = 1; k < operands.count; k++)
        if (operands.values[k]->count > best->count)
            best = operands.values[k];
    return best;
}

/* Lists the axes that are walked. One that the guide does not step along goes after the others. */
static int order_axes(const tn_tensor *guide, const int64_t *sizes, int rank, bool keep_last,
                      int *order) {
    uint64_t keys[TN_MAX_RANK];
    int count = 0;
    for (int i = 0; i < rank; i++) {
        bool kept = keep_last && i == 0;
        if (sizes[i] == 1 && !kept)
            continue;
        uint64_t key = kept ? 0 : (uint64_t)llabs(stride_along(guide, i)) - 1;
        int at = count++;
        for (; at > 0 && keys[at - 1] > key; at--) {
            keys[at] = keys[at - 1];
            order[at] = order[at - 1];
        }
        keys[at] = key;
        order[at] = i;
    }
    if (count == 0)
        order[count++] = 0;
    return count;
}

static bool continues(const tn_axis *inner, const tn_axis *outer, int operands) {
    for (int k = 0; k < operands; k++)
        if (outer->strides[k] != inner->strides[k] * inner->size)
            return false;
    return true;
}

int tn_merge_axes(tn_tensors operands, bool keep_last, tn_axis axes[TN_MAX_RANK]) {
    int64_t sizes[TN_MAX_RANK];
    int order[TN_MAX_RANK];
    int full_rank = broadcast_sizes(operands, sizes);
    keep_last |= sizes[0] == 0;
    int count = order_axes(largest(operands), sizes, full_rank, keep_last, order);
    int rank = 0;
    for (int i = 0; i < count; i++) {
        tn_axis *axis = &axes[rank];
        axis->size = sizes[order[i]];
        for (int k = 0; k < operands.count; k++) {
            const tn_tensor *t = operands.values[k];
            axis->strides[k] = stride_along(t, order[i]) * tn_itemsize(t->dtype);
        }
        if (rank > keep_last && continues(axis - 1, axis, operands.count))
            axis[-1].size *= axis->size;
        else
            rank++;
    }
    return rank;
}
