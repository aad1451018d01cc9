/* Tensors that start from the host's memory: copied or wrapped. */
#include "core/storage.h"

#include <string.h>

tn_status tn_check_buffer(const char *op, const void *data, size_t bytes, tn_ints shape,
                          tn_dtype dtype) {
    int64_t count;
    TN_TRY(tn_check_shape(op, shape, dtype, &count));
    size_t needed = (size_t)(count * tn_itemsize(dtype));
    if (bytes != needed)
        return tn_fail(TN_ERROR_BUFFER_SIZE, op,
                       "%s in shape %s takes %zu bytes, but the buffer has %zu",
                       tn_dtype_name(dtype), tn_ints_text(shape).text, needed, bytes);
    return bytes ? tn_check_pointer(op, "data", data) : TN_OK;
}

tn_tensor *tn_from_data(const void *data, size_t bytes, tn_ints shape, tn_dtype dtype) {
    if (tn_check_buffer("from_data", data, bytes, shape, dtype))
        return tn_failure();
    tn_tensor *t = tn_tensor_alloc("from_data", shape, dtype, NULL);
    if (t && dtype == TN_BOOL)
        for (size_t i = 0; i < bytes; i++)
            t->storage->data[i] = (char)(((const char *)data)[i] != 0);
    else if (t && bytes)
        memcpy(t->storage->data, data, bytes);
    return tn_result(t);
}

tn_tensor *tn_number_for(const char *op, tn_number value, tn_dtype dtype) {
    tn_tensor *t = tn_tensor_alloc(op, TN_NO_AXES, dtype, NULL);
    if (t && tn_store_number(op, t->storage->data, dtype, value)) {
        tn_release(t);
        t = NULL;
    }
    return tn_result(t);
}

tn_tensor *tn_from_number(tn_number value, tn_dtype dtype) {
    return tn_number_for("scalar", value, dtype);
}

tn_tensor *tn_number_like(tn_tensor *like, tn_number value) {
    TN_REQUIRE("scalar_like", like);
    return tn_from_number(value, like->dtype);
}

/* Sets the strides, and the offset from the lowest element. Gives the bytes that they span. */
static tn_status place(tn_tensor *t, const int64_t *strides, int64_t *bytes) {
    int64_t last = 0;
    bool overflow = false;
    for (int i = 0; t->count && i < t->rank; i++) {
        if (strides && t->shape[i] > 1)
            t->strides[i] = strides[i];
        int64_t reach;
        overflow |= __builtin_mul_overflow(
            t->strides[i], t->strides[i] < 0 ? 1 - t->shape[i] : t->shape[i] - 1, &reach);
        overflow |= __builtin_add_overflow(last, reach, &last);
        if (!overflow && t->strides[i] < 0)
            t->offset += reach;
    }
    if (overflow || last == INT64_MAX ||
        __builtin_mul_overflow(t->count ? last + 1 : 0, tn_itemsize(t->dtype), bytes))
        return tn_fail(TN_ERROR_OVERFLOW, "wrap", "shape %s with strides %s overflows 64 bits",
                       TN_SHAPE_TEXT(t), tn_ints_text(tn_strides(t)).text);
    return TN_OK;
}

static tn_status attach(tn_tensor *t, char *data, const tn_wrap_options *options) {
    int64_t bytes = 0, alignment = tn_itemsize(tn_real_dtype(t->dtype));
    TN_TRY(place(t, options->strides, &bytes));
    if (bytes)
        TN_TRY(tn_check_pointer("wrap", "data", data));
    if (bytes && (uintptr_t)data % (uintptr_t)alignment)
        return tn_fail(TN_ERROR_BAD_ARGUMENT, "wrap",
                       "address %p is not aligned for %s; copy it with tn_from_data", (void *)data,
                       tn_dtype_name(t->dtype));
    if ((uintptr_t)(t->offset * tn_itemsize(t->dtype)) > (uintptr_t)data)
        return tn_fail(TN_ERROR_OVERFLOW, "wrap", "strides %s lead from address %p to below 0",
                       tn_ints_text(tn_strides(t)).text, (void *)data);
    tn_storage *storage = t->storage = tn_storage_bare((size_t)bytes, t->id);
    if (!storage)
        return TN_ERROR_OUT_OF_MEMORY;
    storage->data = bytes ? data - t->offset * tn_itemsize(t->dtype) : (char *)storage;
    storage->foreign = true;
    storage->read_only = options->read_only;
    storage->release = options->release;
    storage->context = options->context;
    return TN_OK;
}

tn_tensor *tn_wrap(void *data, tn_ints shape, tn_dtype dtype, const tn_wrap_options *options) {
    static const tn_wrap_options defaults;
    options = options ? options : &defaults;
    tn_tensor *t = tn_tensor_new("wrap", shape, dtype, NULL);
    if (t && attach(t, data, options) == TN_OK)
        return tn_result(t);
    tn_release(t);
    if (options->release)
        options->release(options->context);
    return tn_failure();
}
