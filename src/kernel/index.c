/* The shape of a lookup, which ops and back ends both need. */
#include "kernel/index.h"

static tn_status broadcast_indices(const char *op, tn_tensors indices, tn_dims *shape) {
    tn_dims_set(shape, tn_shape_of(indices.values[0]));
    for (int i = 1; i < indices.count; i++)
        TN_TRY(tn_broadcast_into(op, shape, tn_shape_of(indices.values[i])));
    return TN_OK;
}

tn_status tn_selection_shape(const char *op, const tn_lookup *lookup, tn_tensor *const *operands,
                             tn_dims *shape) {
    tn_ints table = tn_shape_of(operands[0]);
    tn_dims indices;
    TN_TRY(broadcast_indices(op, (tn_tensors){operands + 1, lookup->index_count}, &indices));
    shape->rank = lookup->rank;
    for (int axis = 0; axis < lookup->rank; axis++) {
        int64_t a = tn_size_from_end(table, lookup->along[axis].table);
        int64_t b = tn_size_from_end(tn_dims_ints(&indices), lookup->along[axis].index);
        if (a != b && a != 1 && b != 1)
            return tn_fail(TN_ERROR_BROADCAST, op,
                           "shape %s and indices of shape %s do not broadcast: %lld != %lld",
                           tn_ints_text(table).text, tn_ints_text(tn_dims_ints(&indices)).text,
                           (long long)a, (long long)b);
        shape->sizes[axis] = a == 1 ? b : a;
    }
    return TN_OK;
}

tn_status tn_fail_index(const char *op, int64_t index, bool is_signed, int axis, int64_t size,
                        const char *more) {
    bool negative = index < 0 && is_signed;
    unsigned long long magnitude = negative ? -(uint64_t)index : (uint64_t)index;
    return tn_fail(TN_ERROR_INDEX_OUT_OF_RANGE, op,
                   "index %s%llu is out of range for axis %d of size %lld%s", negative ? "-" : "",
                   magnitude, axis, (long long)size, more);
}
