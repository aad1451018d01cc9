/* The host's access to a tensor's values. */
#include "backend/cpu/cpu.h"
#include "backend/gpu/primitives.h"
#include "core/storage.h"
#include "graph/level.h"
#include "graph/op.h"
#include "graph/place.h"
#include "graph/write.h"
#include "ops/view.h"

#include <math.h>
#include <string.h>
#include <tenon/tenon.h>

tn_status tn_item_number(tn_tensor *t, tn_number *value) {
    TN_TRY(tn_check_readable("item", t));
    TN_TRY(tn_check_pointer("item", "value", value));
    if (t->count != 1)
        return tn_fail(TN_ERROR_NOT_A_SCALAR, "item", "shape %s does not have exactly one element",
                       TN_SHAPE_TEXT(t));
    return tn_read_element(t, t->offset, value);
}

double tn_item(tn_tensor *t) {
    tn_number value = {0};
    if (tn_item_number(t, &value))
        return NAN;
    if (value.kind != TN_NUMBER_COMPLEX)
        return tn_number_to_double(value);
    tn_fail(TN_ERROR_UNEXPECTED_DTYPE, "item", "a double cannot hold %s; use tn_item_number",
            tn_dtype_name(t->dtype));
    return NAN;
}

/* A 0-d view. */
static tn_tensor *element(const char *op, tn_tensor *x, tn_ints position) {
    TN_REQUIRE(op, x);
    if (tn_check_ints(op, position))
        return tn_failure();
    if (position.count != x->rank)
        return tn_error_tensor(TN_ERROR_WRONG_RANK, op,
                               "position %s needs an index for each axis of shape %s",
                               tn_ints_text(position).text, TN_SHAPE_TEXT(x));
    tn_map map;
    tn_map_begin(&map, tn_shape_of(x));
    for (int axis = 0; axis < x->rank; axis++)
        if (tn_map_select(op, &map, axis, position.values[axis]))
            return tn_failure();
    return tn_apply_map(op, x, &map);
}

/* NULL if `x`, which has data, has no such element. */
static char *address_of(const tn_tensor *x, tn_ints position) {
    if (position.count != x->rank || (position.count && !position.values))
        return NULL;
    int64_t offset = x->offset;
    for (int axis = 0; axis < x->rank; axis++) {
        int64_t index = position.values[axis], size = x->shape[axis];
        if (index < -size || index >= size)
            return NULL;
        offset += (index < 0 ? index + size : index) * x->strides[axis];
    }
    return x->storage->data + offset * tn_itemsize(x->dtype);
}

tn_status tn_get_element(tn_tensor *x, tn_ints position, tn_number *value) {
    const char *address = value && tn_may_load_directly(x) ? address_of(x, position) : NULL;
    if (address) {
        *value = tn_load_number(address, x->dtype);
        return TN_OK;
    }
    tn_scope_begin();
    tn_item_number(element("get_element", x, position), value);
    return tn_scope_end_status();
}

tn_status tn_set_element_number(tn_tensor *x, tn_ints position, tn_number value) {
    char *address = tn_may_store_directly(x) ? address_of(x, position) : NULL;
    if (address) {
        TN_TRY(tn_store_number("set_element", address, x->dtype, value));
        tn_storage_touch(x->storage);
        return TN_OK;
    }
    tn_scope_begin();
    tn_tensor *place = element("set_element", x, position);
    if (!place->error && tn_check_writable("set_element", x) == TN_OK)
        tn_fill_number_(place, value);
    return tn_scope_end_status();
}

/* A row-major tensor like `t` for tn_to_data to fill: the caller's buffer itself, if that is
 * aligned and apart from `t`. NULL after raising. */
static tn_tensor *destination(const tn_tensor *t, void *data) {
    if ((uintptr_t)data % (uintptr_t)tn_itemsize(t->dtype) == 0) {
        tn_tensor *buffer = tn_claim(tn_wrap(data, tn_shape_of(t), t->dtype, NULL));
        if (!buffer->error && !tn_may_overlap(buffer, t))
            return buffer;
        bool failed = buffer->error;
        tn_release(buffer);
        if (failed)
            return NULL;
    }
    return tn_tensor_alloc("to_data", tn_shape_of(t), t->dtype, NULL);
}

static tn_status download(tn_tensor *t, void *data, size_t bytes) {
    tn_gpu *gpu = tn_gpu_open(t->storage->device);
    tn_tensor *dense = gpu ? tn_gpu_dense(gpu, t, t->dtype, NULL) : NULL;
    tn_status status =
        dense ? tn_gpu_transfer(TN_CPU, data, gpu->device, tn_address(dense), bytes) : tn_raised();
    tn_release(dense);
    return status;
}

tn_status tn_to_data(tn_tensor *t, void *data, size_t bytes) {
    TN_TRY(tn_check_readable("to_data", t));
    TN_TRY(tn_check_buffer("to_data", data, bytes, tn_shape_of(t), t->dtype));
    if (bytes == 0)
        return TN_OK;
    if (tn_is_gpu(t->storage->device))
        return download(t, data, bytes);
    TN_TRY(tn_reach_from_host("to_data", t));
    bool ready = tn_is_contiguous(t, TN_ROW_MAJOR) && !t->conj;
    tn_tensor *dense = ready ? tn_retain(t) : destination(t, data);
    if (!dense)
        return tn_raised();
    tn_status status = ready ? TN_OK : tn_cpu_copy(dense, t);
    if (!status && tn_address(dense) != data)
        memmove(data, tn_address(dense), bytes);
    tn_release(dense);
    return status;
}

static char *storage_data(const char *op, tn_tensor *t, size_t *bytes) {
    if (tn_check_readable(op, t) || tn_reach_from_host(op, t))
        return NULL;
    if (bytes)
        *bytes = t->storage->bytes;
    return t->storage->data;
}

static char *elements(const char *op, tn_tensor *t) {
    if (tn_check_readable(op, t) || tn_reach_from_host(op, t))
        return NULL;
    if (tn_is_contiguous(t, TN_ROW_MAJOR) && !t->conj)
        return t->count ? tn_address(t) : t->storage->data;
    tn_fail(TN_ERROR_NOT_CONTIGUOUS, op, "shape %s with strides %s is %s; use tn_contiguous",
            TN_SHAPE_TEXT(t), tn_ints_text(tn_strides(t)).text,
            t->conj ? "conjugated" : "not row-major");
    return NULL;
}

const void *tn_data(tn_tensor *t) {
    return elements("data", t);
}

const void *tn_storage_data(tn_tensor *t, size_t *bytes) {
    return storage_data("storage_data", t, bytes);
}

static void *begin_write(tn_tensor *t, void *data) {
    if (!data || tn_check_writable("write_begin", t))
        return NULL;
    if (tn_write_is_tracked(tn_current("write_begin", t))) {
        tn_fail(TN_ERROR_CANNOT_SET_VARIABLE, "write_begin",
                "a raw write cannot be differentiated; use tn_no_grad, tn_detach or tn_copy_from");
        return NULL;
    }
    tn_storage_touch(t->storage);
    return data;
}

void *tn_write_begin(tn_tensor *t) {
    return begin_write(t, elements("write_begin", t));
}

void *tn_storage_write_begin(tn_tensor *t, size_t *bytes) {
    return begin_write(t, storage_data("write_begin", t, bytes));
}

void tn_write_end(tn_tensor *t) {
    tn_storage_touch(t ? t->storage : NULL);
}
