#include "io/loan.h"

#include "core/storage.h"
#include "io/encoding.h"

#include <string.h>
#include <tenon/autograd.h>

tn_status tn_loan_begin(tn_loan *loan, tn_tensor *t) {
    loan->view = tn_tensor_alias(t);
    if (!loan->view)
        return TN_ERROR_OUT_OF_MEMORY;
    tn_storage *storage = t->storage;
    loan->writable = !storage->read_only && !tn_overlaps_itself(t) && !tn_requires_grad(t) &&
                     !tn_has_tangent(t) && tn_storage_claim(&storage->borrowers, &storage->savers);
    return TN_OK;
}

void tn_loan_end(tn_loan *loan) {
    if (loan->writable) {
        tn_storage_touch(loan->view->storage);
        tn_counter_add(&loan->view->storage->borrowers, -1);
    }
    tn_release(loan->view);
}

static void gather(tn_tensor *t, const char *data, const int64_t *strides) {
    size_t size = (size_t)tn_itemsize(t->dtype);
    int64_t index[TN_MAX_RANK] = {0}, offset = 0;
    for (size_t place = 0; place < t->storage->bytes; place += size) {
        memcpy(t->storage->data + place, data + offset, size);
        for (int axis = t->rank - 1; axis >= 0; axis--) {
            if (++index[axis] < t->shape[axis]) {
                offset += strides[axis];
                break;
            }
            offset -= strides[axis] * (t->shape[axis] - 1);
            index[axis] = 0;
        }
    }
}

tn_tensor *tn_copy_foreign(const char *op, const char *data, tn_ints shape, const int64_t *strides,
                           tn_dtype dtype, bool swap) {
    tn_tensor *t = tn_tensor_alloc(op, shape, dtype, NULL);
    if (!t || t->count == 0)
        return tn_result(t);
    if (strides)
        gather(t, data, strides);
    else
        memcpy(t->storage->data, data, t->storage->bytes);
    if (swap)
        tn_swap_bytes(t->storage->data, t->count, dtype);
    return tn_result(t);
}
