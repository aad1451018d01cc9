#include "ops/runs.h"

#include "ops/program.h"

#include <string.h>

typedef struct {
    const char *op;
    const tn_tensor *target, *source;
    const tn_runs *by_axis;
    int64_t shape[TN_MAX_RANK], strides[TN_MAX_RANK]; /* of the box in the source */
} box;

tn_status tn_copy_to_place(const char *op, const tn_tensor *whole, tn_ints shape,
                           const int64_t *strides, int64_t offset, tn_tensor *source) {
    tn_tensor *place = tn_tensor_view(whole, shape, strides, offset);
    tn_status status = place ? tn_run_copy(op, place, source) : tn_raised();
    tn_release(place);
    return status;
}

static tn_status copy_box(const box *b, int64_t to, int64_t from) {
    tn_ints shape = {b->shape, b->source->rank};
    tn_tensor *piece = tn_tensor_view(b->source, shape, b->strides, from);
    tn_status status =
        piece ? tn_copy_to_place(b->op, b->target, shape, b->target->strides, to, piece)
              : tn_raised();
    tn_release(piece);
    return status;
}

/* Copies the boxes whose runs along the axes before `axis` have been chosen. */
static tn_status copy_boxes(box *b, int axis, int64_t to, int64_t from) {
    if (axis == b->source->rank)
        return copy_box(b, to, from);
    const tn_runs *along = &b->by_axis[axis];
    int64_t stride = b->source->strides[axis];
    for (int i = 0; i < 3; i++) {
        if (along->runs[i].count == 0)
            continue;
        b->shape[axis] = along->runs[i].count;
        b->strides[axis] = along->runs[i].step * stride;
        TN_TRY(copy_boxes(b, axis + 1, to, from + along->runs[i].start * stride));
        to += along->runs[i].count * b->target->strides[axis];
    }
    return TN_OK;
}

tn_status tn_copy_runs(const char *op, const tn_tensor *target, const tn_tensor *source,
                       const tn_runs *by_axis) {
    box b;
    b.op = op, b.target = target, b.source = source, b.by_axis = by_axis;
    return copy_boxes(&b, 0, target->offset, source->offset);
}

void tn_batch_by_axis(const tn_call *call, size_t head_size, size_t entry_size,
                      tn_tensor **outputs) {
    int64_t attrs[2 * (TN_MAX_RANK + 2)];
    char *bytes = (char *)attrs;
    memcpy(bytes, call->attrs, head_size);
    memset(bytes + head_size, 0, entry_size);
    memcpy(bytes + head_size + entry_size, (const char *)call->attrs + head_size,
           call->attrs_size - head_size);
    *outputs = tn_apply(
        &(tn_call){call->op, call->name, call->inputs, attrs, call->attrs_size + entry_size, 1});
}
