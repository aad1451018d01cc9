/* Making tensors, and what they say of themselves. */
#include "core/spare.h"
#include "core/storage.h"

enum { IDS_IN_RUN = 256 };

uint64_t tn_new_id(void) {
    static atomic_long runs;
    uint64_t run = (uint64_t)tn_counter_add(&runs, 1);
    return tn_this_thread.last_id = run * IDS_IN_RUN + 1;
}

static uint64_t next_id(void) {
    return tn_this_thread.last_id % IDS_IN_RUN ? ++tn_this_thread.last_id : tn_new_id();
}

static void finalize_tensor(void *object) {
    tn_tensor *t = object;
    if (t->storage)
        tn_storage_release(t->storage);
    if (t->base)
        tn_release(t->base);
    if (t->node)
        tn_release(t->node);
    if (t->anchor || t->tangent || t->level) {
        tn_release(t->anchor);
        tn_release(t->tangent);
        tn_release(t->level);
        tn_release(t->inner);
    }
}

/* Everything but the shape, the strides and the count. */
static inline __attribute__((always_inline)) tn_tensor *make(int rank, tn_dtype dtype) {
    /* Not const, or GCC would clear the tensor with a string instruction, which starts slowly. */
    static __attribute__((used))
    tn_tensor blank = {.object = {.references = 1, .finalize = finalize_tensor}};
    size_t bytes = sizeof blank + 2 * (size_t)rank * sizeof(int64_t);
    tn_tensor *t = tn_spare_alloc(bytes);
    if (!t)
        return NULL;
    *t = blank;
    t->object.bytes = bytes;
    t->shape = (int64_t *)(t + 1);
    t->strides = t->shape + rank;
    t->rank = rank;
    t->dtype = dtype;
    t->id = next_id();
    return t;
}

tn_tensor *tn_tensor_new(const char *op, tn_ints shape, tn_dtype dtype, const int64_t *order) {
    int64_t count, stride = 1;
    tn_tensor *t = tn_check_shape(op, shape, dtype, &count) ? NULL : make(shape.count, dtype);
    if (!t)
        return NULL;
    t->count = count;
    for (int i = shape.count - 1; i >= 0; i--) {
        int64_t axis = order ? order[i] : i, size = t->shape[axis] = shape.values[axis];
        t->strides[axis] = stride;
        stride *= size ? size : 1;
    }
    return t;
}

tn_status tn_tensor_allocate(tn_tensor *t, tn_device device) {
    if (device == TN_META)
        return TN_OK;
    t->storage = tn_storage_new((size_t)(t->count * tn_itemsize(t->dtype)), t->id);
    return t->storage ? TN_OK : TN_ERROR_OUT_OF_MEMORY;
}

tn_tensor *tn_tensor_alloc(const char *op, tn_ints shape, tn_dtype dtype, const int64_t *order) {
    tn_tensor *t = tn_tensor_new(op, shape, dtype, order);
    if (t && tn_tensor_allocate(t, TN_CPU)) {
        tn_release(t);
        return NULL;
    }
    return t;
}

static inline __attribute__((always_inline)) tn_tensor *make_like(const tn_tensor *like, int rank,
                                                                  tn_storage *storage) {
    tn_tensor *t = make(rank, like->dtype);
    if (t) {
        t->storage = tn_storage_retain(storage);
        t->offset = like->offset;
        t->conj = like->conj;
        t->preference = like->preference;
    }
    return t;
}

static inline tn_tensor *lay_out(tn_tensor *t, tn_ints shape, const int64_t *strides,
                                 int64_t offset) {
    if (!t)
        return NULL;
    int64_t count = 1;
    for (int i = 0; i < shape.count; i++) {
        count *= t->shape[i] = shape.values[i];
        t->strides[i] = strides[i];
    }
    t->count = count;
    t->offset = offset;
    return t;
}

tn_tensor *tn_tensor_begin_view(const tn_tensor *t, int rank) {
    return make_like(t, rank, t->storage);
}

tn_tensor *tn_tensor_view(const tn_tensor *t, tn_ints shape, const int64_t *strides,
                          int64_t offset) {
    return lay_out(make_like(t, shape.count, t->storage), shape, strides, offset);
}

tn_tensor *tn_tensor_alias(const tn_tensor *t) {
    return tn_tensor_view(t, tn_shape_of(t), t->strides, t->offset);
}

tn_tensor *tn_tensor_meta(const tn_tensor *t) {
    return lay_out(make_like(t, t->rank, NULL), tn_shape_of(t), t->strides, t->offset);
}

tn_tensor *tn_result(tn_tensor *owned) {
    if (owned && tn_this_thread.depth == 0)
        return owned;
    return tn_give(owned) ? owned : tn_failure();
}

static const tn_tensor *or_blank(const tn_tensor *t) {
    static const tn_tensor blank = {.count = 1};
    return t ? t : &blank;
}

uint64_t tn_id(const tn_tensor *t) {
    return or_blank(t)->id;
}

tn_dtype tn_dtype_of(const tn_tensor *t) {
    return or_blank(t)->dtype;
}

tn_device tn_device_of(const tn_tensor *t) {
    return tn_is_meta(t) ? TN_META : t->storage->device;
}

int tn_rank(const tn_tensor *t) {
    return or_blank(t)->rank;
}

tn_ints tn_shape(const tn_tensor *t) {
    return tn_shape_of(or_blank(t));
}

int64_t tn_size(const tn_tensor *t, int axis) {
    if (tn_check_tensors("size", TN_TENSORS((tn_tensor *)t)) ||
        tn_check_axis("size", &axis, t->rank))
        return -1;
    return t->shape[axis];
}

int64_t tn_count(const tn_tensor *t) {
    return or_blank(t)->count;
}

tn_ints tn_strides(const tn_tensor *t) {
    return (tn_ints){or_blank(t)->strides, tn_rank(t)};
}

int64_t tn_offset(const tn_tensor *t) {
    return or_blank(t)->offset;
}

bool tn_is_empty(const tn_tensor *t) {
    return tn_count(t) == 0;
}

bool tn_is_scalar(const tn_tensor *t) {
    return tn_rank(t) == 0;
}

tn_status tn_check_scalar(tn_tensor *t) {
    TN_TRY(tn_check_tensors("check_scalar", TN_TENSORS(t)));
    if (t->rank == 0)
        return TN_OK;
    return tn_fail(TN_ERROR_NOT_A_SCALAR, "check_scalar", "shape %s is not a scalar's",
                   TN_SHAPE_TEXT(t));
}

bool tn_is_meta(const tn_tensor *t) {
    return !or_blank(t)->storage;
}

bool tn_is_conj(const tn_tensor *t) {
    return or_blank(t)->conj;
}

bool tn_is_read_only(const tn_tensor *t) {
    return !tn_is_meta(t) && t->storage->read_only;
}

bool tn_shares_storage(const tn_tensor *a, const tn_tensor *b) {
    return !tn_is_meta(a) && a->storage == or_blank(b)->storage;
}
