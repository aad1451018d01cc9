/* Visiting a tensor's elements one at a time. */
#include "graph/op.h"
#include "graph/place.h"

#include <math.h>
#include <tenon/iterate.h>

tn_iterator tn_iterate(tn_tensor *t) {
    tn_status status = tn_check_tensors("iterate", TN_TENSORS(t));
    return (tn_iterator){.tensor = t, .status = status, .index = -1, .storage_index = tn_offset(t)};
}

tn_iterator tn_iterate_rank(tn_tensor *t, int rank) {
    tn_iterator it = tn_iterate(t);
    if (!it.status && t->rank != rank)
        it.status = tn_fail(TN_ERROR_WRONG_RANK, "iterate_rank", "shape %s has %d axes, not %d",
                            TN_SHAPE_TEXT(t), t->rank, rank);
    return it;
}

bool tn_next(tn_iterator *it) {
    if (!it || it->status)
        return false;
    const tn_tensor *t = it->tensor;
    if (it->index == t->count || ++it->index == t->count)
        return false;
    if (it->index == 0)
        return true;
    int axis = t->rank - 1;
    for (; it->coordinates[axis] == t->shape[axis] - 1; axis--) {
        it->storage_index -= it->coordinates[axis] * t->strides[axis];
        it->coordinates[axis] = 0;
    }
    it->coordinates[axis]++;
    it->storage_index += t->strides[axis];
    return true;
}

tn_status tn_iterator_number(const tn_iterator *it, tn_number *value) {
    const char *op = "iterator_number";
    TN_TRY(tn_check_pointer(op, "it", it));
    TN_TRY(tn_check_pointer(op, "value", value));
    if (it->status || it->index < 0 || it->index >= it->tensor->count)
        return tn_fail(TN_ERROR_INDEX_OUT_OF_RANGE, op,
                       "the iterator is at no element; read it only after tn_next gave true");
    tn_tensor *t = it->tensor;
    TN_TRY(tn_check_readable(op, t));
    return tn_read_element(t, it->storage_index, value);
}

double tn_iterator_item(const tn_iterator *it) {
    tn_number value = {0};
    if (tn_iterator_number(it, &value))
        return NAN;
    if (value.kind == TN_NUMBER_COMPLEX) {
        tn_fail(TN_ERROR_UNEXPECTED_DTYPE, "iterator_item",
                "a %s value is not real; use tn_iterator_number", tn_dtype_name(it->tensor->dtype));
        return NAN;
    }
    return tn_number_to_double(value);
}
