/* Questions about where a tensor's elements lie. */
#include "core/tensor.h"

bool tn_is_contiguous(const tn_tensor *t, tn_order order) {
    if (!t || t->count == 0)
        return true;
    int64_t expected = 1;
    for (int i = 0; i < t->rank; i++) {
        int axis = order == TN_ROW_MAJOR ? t->rank - 1 - i : i;
        if (t->shape[axis] != 1 && t->strides[axis] != expected)
            return false;
        expected *= t->shape[axis];
    }
    return true;
}

void tn_reach(const tn_tensor *t, int64_t *lowest, int64_t *highest) {
    *lowest = *highest = 0;
    for (int i = 0; i < t->rank; i++)
        *(t->strides[i] < 0 ? lowest : highest) += (t->shape[i] - 1) * t->strides[i];
}

bool tn_overlaps_itself(const tn_tensor *t) {
    return !tn_is_contiguous(t, TN_ROW_MAJOR) && tn_strides_overlap(tn_shape_of(t), t->strides);
}

bool tn_is_dense(const tn_tensor *t) {
    if (tn_is_contiguous(t, TN_ROW_MAJOR))
        return true;
    int64_t lowest, highest;
    tn_reach(t, &lowest, &highest);
    return lowest == 0 && highest == t->count - 1 && !tn_overlaps_itself(t);
}

/* Two buffers of the caller's may be one memory; ours are told apart without their addresses. */
static bool may_share_memory(const tn_storage *a, const tn_storage *b) {
    return a && b && (a == b || ((a->foreign || b->foreign) && a->data && b->data));
}

static uintptr_t first_byte(const tn_tensor *t) {
    return (uintptr_t)t->storage->data + (uintptr_t)(t->offset * tn_itemsize(t->dtype));
}

static void byte_range(const tn_tensor *t, uintptr_t *begin, uintptr_t *end) {
    int64_t lowest, highest;
    tn_reach(t, &lowest, &highest);
    *begin = first_byte(t) + (uintptr_t)(lowest * tn_itemsize(t->dtype));
    *end = first_byte(t) + (uintptr_t)((highest + 1) * tn_itemsize(t->dtype));
}

bool tn_may_overlap(const tn_tensor *a, const tn_tensor *b) {
    if (!may_share_memory(a->storage, b->storage) || a->count == 0 || b->count == 0)
        return false;
    uintptr_t a_begin, a_end, b_begin, b_end;
    byte_range(a, &a_begin, &a_end);
    byte_range(b, &b_begin, &b_end);
    return a_begin < b_end && b_begin < a_end;
}

bool tn_same_elements(const tn_tensor *a, const tn_tensor *b) {
    if (!may_share_memory(a->storage, b->storage) || a->dtype != b->dtype ||
        first_byte(a) != first_byte(b) || !tn_ints_equal(tn_shape_of(a), tn_shape_of(b)))
        return false;
    for (int i = 0; i < a->rank; i++)
        if (a->shape[i] > 1 && a->strides[i] != b->strides[i])
            return false;
    return true;
}
