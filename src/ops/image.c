/* Checking sliding windows, and folding a vmap's axis into an image's. */
#include "ops/image.h"

/* Below this, the kernels' sums of places cannot overflow. */
#define MAX_EXTENT (INT64_MAX / 8)

tn_status tn_check_image(const char *op, const tn_tensor *x, int spatial) {
    if (x->rank == spatial + 1 || x->rank == spatial + 2)
        return TN_OK;
    return tn_fail(TN_ERROR_WRONG_RANK, op,
                   "the input must have %d axes, or %d without a batch, but has shape %s",
                   spatial + 2, spatial + 1, TN_SHAPE_TEXT(x));
}

tn_status tn_check_window(const char *op, const tn_window *w, int64_t size) {
    const char *names[] = {"kernel size", "stride", "dilation", "padding"};
    const int64_t values[] = {w->taps, w->stride, w->dilation, w->padding}, lowest[] = {1, 1, 1, 0};
    for (int i = 0; i < 4; i++) {
        if (values[i] < lowest[i])
            return tn_fail(TN_ERROR_BAD_ARGUMENT, op,
                           "the %s must be at least %lld on each axis, not %lld", names[i],
                           (long long)lowest[i], (long long)values[i]);
        if (values[i] > MAX_EXTENT)
            return tn_fail(TN_ERROR_OVERFLOW, op, "the %s %lld is too large", names[i],
                           (long long)values[i]);
    }
    if (size > MAX_EXTENT || w->taps > MAX_EXTENT / w->dilation)
        return tn_fail(TN_ERROR_OVERFLOW, op, "%lld taps %lld apart on %lld pixels are too large",
                       (long long)w->taps, (long long)w->dilation, (long long)size);
    return TN_OK;
}

tn_status tn_count_windows(const char *op, const tn_tensor *x, int spatial,
                           const tn_window *windows, bool partial, int64_t *counts) {
    for (int i = 0; i < spatial; i++) {
        const tn_window *w = &windows[i];
        int axis = x->rank - spatial + i;
        TN_TRY(tn_check_window(op, w, x->shape[axis]));
        int64_t padded = x->shape[axis] + 2 * w->padding, reach = (w->taps - 1) * w->dilation + 1;
        int64_t room = padded - reach + (partial ? w->stride - 1 : 0);
        if (room < 0)
            return tn_fail(
                TN_ERROR_BAD_ARGUMENT, op,
                "a window of %lld does not fit axis %d of %s, which is %lld with its padding",
                (long long)reach, axis, TN_SHAPE_TEXT(x), (long long)padded);
        counts[i] = room / w->stride + 1;
        if (partial && (counts[i] - 1) * w->stride >= x->shape[axis] + w->padding)
            counts[i]--;
    }
    return TN_OK;
}

tn_tensor *tn_merge_batch(tn_tensor *x, int axis) {
    return tn_flatten(tn_moveaxis(x, TN_AXES(0), TN_AXES(axis)), axis, axis + 1);
}

tn_tensor *tn_split_batch(tn_tensor *x, int axis, int64_t size, int64_t length) {
    tn_dims shape;
    shape.rank = 0;
    for (int i = 0; i < x->rank; i++) {
        if (i == axis)
            shape.sizes[shape.rank++] = size;
        shape.sizes[shape.rank++] = i == axis ? length : x->shape[i];
    }
    return tn_moveaxis(tn_reshape(x, tn_dims_ints(&shape)), TN_AXES(axis), TN_AXES(0));
}

void tn_batch_images(const tn_call *call, const bool *batched, int64_t size, tn_tensor **outputs) {
    (void)batched;
    tn_tensor *x = call->inputs.values[0], *merged = tn_merge_batch(x, 0);
    tn_call whole = tn_call_on(call, &merged);
    outputs[0] = tn_split_batch(tn_apply(&whole), 0, size, x->shape[1]);
}

tn_tensor *tn_per_channel(tn_tensor *x, int spatial) {
    tn_dims shape = {1 + spatial, {tn_count(x)}};
    for (int i = 1; i <= spatial; i++)
        shape.sizes[i] = 1;
    return tn_reshape(x, tn_dims_ints(&shape));
}
