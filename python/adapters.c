/* Arguments that Python's functions take and C's do not: dtype=, device=, axis=None and so on. */
#include "adapters.h"

#include "graph/op.h"
#include "graph/place.h"
#include "graph/write.h"
#include "ops/reduce.h"
#include "ops/view.h"

tn_tensor *tn_py_created(tn_tensor *t, bool requires_grad) {
    return requires_grad && tn_set_requires_grad(t, true) ? tn_failure() : t;
}

tn_tensor *tn_py_full(tn_ints shape, tn_number value, tn_dtype dtype, tn_order order) {
    tn_tensor *t = tn_full_number(shape, value, dtype);
    return order == TN_ROW_MAJOR ? t : tn_copy_in_order(t, order);
}

tn_tensor *tn_py_full_like(tn_tensor *x, tn_number value, tn_dtype dtype, tn_device device) {
    dtype = tn_py_dtype_or(dtype, x->dtype);
    if (device == TN_PY_NO_DEVICE || device == tn_device_of(x))
        return tn_full_like_number(x, value, dtype);
    return tn_py_full(tn_shape(x), value, dtype, TN_ROW_MAJOR);
}

/* A vmap or a trace must see an op, and gets zeros. */
tn_tensor *tn_py_empty_like(tn_tensor *x, tn_dtype dtype, tn_device device) {
    if (x->level || tn_this_thread.trace)
        return tn_py_full_like(x, tn_int(0), dtype, device);
    bool stays = device == TN_PY_NO_DEVICE || device == tn_device_of(x);
    int64_t order[TN_MAX_RANK];
    tn_stride_order(tn_shape_of(x), x->strides, order);
    tn_tensor *t = tn_result(
        tn_tensor_new("empty_like", tn_shape_of(x), tn_py_dtype_or(dtype, x->dtype), order));
    if (t->error || tn_allocate_on(t, stays ? tn_device_of(x) : device))
        return tn_failure();
    t->preference = stays ? x->preference : 0;
    return t;
}

static tn_dtype higher_kind(tn_dtype a, tn_dtype b) {
    return tn_py_kind_rank(b) > tn_py_kind_rank(a) ? b : a;
}

/* A `stop` that is left out is 0, so the distance is right then too. */
bool tn_py_is_short_range(const tn_py_scalar *start, const tn_py_scalar *stop,
                          const tn_py_scalar *step) {
    double distance = tn_number_to_double(stop->number) - tn_number_to_double(start->number);
    return fabs(distance) < TN_PY_LONG_WORK * fabs(tn_number_to_double(step->number));
}

tn_tensor *tn_py_arange(tn_py_scalar start, tn_py_scalar stop, tn_py_scalar step, tn_dtype dtype) {
    tn_dtype usual =
        higher_kind(higher_kind(TN_I64, start.dtype), higher_kind(stop.dtype, step.dtype));
    dtype = tn_py_dtype_or(dtype, usual);

    if (stop.dtype == TN_PY_NO_DTYPE)
        return tn_arange_numbers(tn_int(0), start.number, step.number, dtype);
    return tn_arange_numbers(start.number, stop.number, step.number, dtype);
}

tn_tensor *tn_py_linspace(tn_py_scalar start, tn_py_scalar stop, int64_t count, bool endpoint,
                          tn_dtype dtype) {
    tn_dtype usual = higher_kind(tn_get_default_dtype(), higher_kind(start.dtype, stop.dtype));
    dtype = tn_py_dtype_or(dtype, usual);
    return tn_linspace_numbers(start.number, stop.number, count, endpoint, dtype);
}

/* (high), (high, size), (low, high) or (low, high, size). */
tn_tensor *tn_py_randint(int64_t low, const tn_py_value *high, const tn_py_value *size,
                         tn_dtype dtype, tn_generator *generator) {
    bool has_both = high && high->single;
    if (high && size && !has_both)
        return tn_error_tensor(TN_ERROR_BAD_ARGUMENT, "randint", "high must be one integer");
    tn_ints shape = size ? size->ints : high && !has_both ? high->ints : TN_NO_AXES;
    return tn_randint(shape, has_both ? low : 0, has_both ? high->buffer[0] : low, dtype,
                      generator);
}

tn_tensor *tn_py_randperm(int64_t count, tn_dtype dtype, tn_generator *generator) {
    if (count > 0 && tn_status_of(tn_number_for("randperm", tn_int(count - 1), dtype)))
        return tn_failure();
    return tn_astype(tn_randperm(count, generator), dtype);
}

tn_tensor *tn_py_draw_like(tn_tensor *draw(tn_ints, tn_dtype, tn_generator *), tn_tensor *x,
                           tn_dtype dtype, tn_device device, tn_generator *generator) {
    dtype = tn_py_dtype_or(dtype, x->dtype);
    if (device == TN_PY_NO_DEVICE)
        tn_use_device(tn_device_of(x));
    return draw(tn_shape(x), dtype, generator);
}

tn_tensor *tn_py_one_hot(tn_tensor *labels, int64_t classes, tn_dtype dtype) {
    if (classes == -1) {
        tn_number top;
        if (tn_item_number(tn_astype(tn_max(labels, TN_ALL_AXES, false), TN_I64), &top))
            return tn_failure();
        classes = top.i < INT64_MAX ? top.i + 1 : top.i;
    }
    return tn_one_hot(labels, classes, dtype);
}

tn_tensor *tn_py_convert(tn_tensor *x, tn_dtype dtype, tn_device device, bool copy) {
    tn_tensor *result = device == TN_PY_NO_DEVICE ? x : tn_to(x, device);
    if (dtype != TN_PY_NO_DTYPE)
        result = tn_astype(result, dtype);
    return copy && result == x ? tn_copy(x) : result;
}

static tn_tensor *reshape_by_policy(tn_tensor *x, tn_ints shape, tn_copy_policy copy) {
    tn_tensor *result = tn_reshape(x, shape);
    if (result->error)
        return result;
    if (tn_is_meta(x) ? tn_base_of(result) == tn_base_of(x) : tn_shares_storage(result, x))
        return copy == TN_COPY_ALWAYS ? tn_copy(result) : result;
    if (copy == TN_COPY_ALWAYS)
        return result;
    return tn_error_tensor(TN_ERROR_BAD_RESHAPE, "reshape",
                           "shape %s with strides %s has no view of shape %s; reshape can copy",
                           TN_SHAPE_TEXT(x), tn_ints_text(tn_strides(x)).text,
                           tn_ints_text(shape).text);
}

tn_tensor *tn_py_reshape(tn_tensor *x, tn_ints shape, tn_copy_policy copy) {
    if (copy == TN_COPY_IF_NEEDED)
        return tn_reshape(x, shape);
    tn_scope_begin();
    return tn_scope_end_with(reshape_by_policy(x, shape, copy));
}

tn_tensor *tn_py_expand(tn_tensor *x, tn_ints shape) {
    if (tn_check_ints("expand", shape))
        return tn_failure();
    tn_dims sizes;
    tn_dims_set(&sizes, shape);
    for (int i = 1; i <= x->rank && i <= sizes.rank; i++)
        if (sizes.sizes[sizes.rank - i] == -1)
            sizes.sizes[sizes.rank - i] = x->shape[x->rank - i];
    return tn_broadcast_to(x, tn_dims_ints(&sizes));
}

tn_tensor *tn_py_windows(tn_tensor *x, tn_ints sizes, tn_ints axes, int64_t step) {
    const char *op = "sliding_window_view";
    int rank = x->rank, count = axes.count < 0 ? rank : axes.count;
    if (sizes.count != count)
        return tn_error_tensor(TN_ERROR_BAD_ARGUMENT, op, "there are %d window sizes for %d axes",
                               sizes.count, count);
    for (int i = 0; i < count; i++) {
        int axis = axes.count < 0 ? i : (int)Py_MAX(-INT_MAX, Py_MIN(axes.values[i], INT_MAX));
        if (tn_check_axis(op, &axis, rank))
            return tn_failure();
        x = tn_sliding_window_view(x, axis, sizes.values[i], step);
    }
    return x;
}

tn_tensor *tn_py_storage(tn_tensor *x) {
    if (tn_check_readable("storage", x))
        return tn_failure();
    int64_t count = (int64_t)x->storage->bytes / tn_itemsize(x->dtype);
    tn_tensor *whole = tn_tensor_view(x, TN_SHAPE(count), (int64_t[]){1}, 0);
    if (whole)
        whole->conj = false;
    return tn_result(whole);
}

tn_tensor *tn_py_reverse_axes(tn_tensor *x) {
    int64_t axes[TN_MAX_RANK];
    for (int i = 0; i < x->rank; i++)
        axes[i] = x->rank - 1 - i;
    return tn_permute("permute_dims", x, axes);
}

static tn_tensor *flat(tn_tensor *x) {
    return tn_reshape(x, TN_SHAPE(x->count));
}

tn_tensor *tn_py_concat(tn_tensors tensors, int axis) {
    if (axis != TN_PY_NO_AXIS || tensors.count == 0)
        return tn_concat(tensors, axis);
    tn_tensor **vectors = PyMem_RawMalloc((size_t)tensors.count * sizeof(void *));
    if (!vectors)
        return tn_fail_no_memory(), tn_failure();
    for (int i = 0; i < tensors.count; i++)
        vectors[i] = flat(tensors.values[i]);
    tn_tensor *result = tn_concat((tn_tensors){vectors, tensors.count}, 0);
    PyMem_RawFree(vectors);
    return result;
}

tn_tensor *tn_py_einsum_labels(tn_tensors operands, PyObject *lists) {
    tn_ints *labels = PyMem_RawMalloc(((size_t)operands.count + 1) * sizeof *labels);
    if (!labels)
        return tn_fail_no_memory(), tn_failure();
    const int64_t *next = (const int64_t *)PyBytes_AS_STRING(lists);
    const int64_t *end = next + PyBytes_GET_SIZE(lists) / (Py_ssize_t)sizeof *next;
    for (int i = 0; i <= operands.count; i++) {
        labels[i] = next < end ? (tn_ints){next + 1, (int)*next} : TN_ALL_AXES;
        next += labels[i].count + 1;
    }
    tn_tensor *result = tn_einsum_labels(operands, labels, labels[operands.count]);
    PyMem_RawFree(labels);
    return result;
}

tn_tensor *tn_py_take(tn_tensor *x, tn_tensor *indices, int axis) {
    return axis == TN_PY_NO_AXIS ? tn_take(flat(x), indices, 0) : tn_take(x, indices, axis);
}

tn_tensor *tn_py_repeat(tn_tensor *x, const tn_py_value *repeats, int axis) {
    if (axis == TN_PY_NO_AXIS)
        return tn_py_repeat(flat(x), repeats, 0);
    return repeats->single ? tn_repeat(x, repeats->buffer[0], axis)
                           : tn_repeat_each(x, repeats->tensor, axis);
}

int64_t tn_py_extent(const tn_tensor *x, int axis) {
    return axis < -x->rank || axis >= x->rank ? 0 : x->shape[axis < 0 ? axis + x->rank : axis];
}

int64_t tn_py_split_count(const tn_py_value *cuts) {
    return cuts->single ? cuts->buffer[0] : cuts->ints.count + 1;
}

tn_status tn_py_split(tn_tensor *x, const tn_py_value *cuts, int axis, tn_tensor **parts) {
    return cuts->single ? tn_split(x, (int)Py_MAX(cuts->buffer[0], INT_MIN), axis, parts)
                        : tn_split_at(x, cuts->ints, axis, parts);
}

/* The kernel converts as it reads, so the input is cast first only where that makes or drops a
 * complex part or a fraction. */
tn_tensor *tn_py_reduce_as(tn_py_reduction how, tn_tensor *x, tn_ints axes, bool keepdims,
                           tn_dtype dtype) {
    static const struct {
        const char *op;
        tn_tensor *(*reduce)(tn_tensor *, tn_ints, bool);
        tn_reduce_kind kind;
    } rows[] = {[TN_PY_SUM] = {"sum", tn_sum, TN_REDUCE_SUM},
                [TN_PY_PROD] = {"prod", tn_prod, TN_REDUCE_PROD},
                [TN_PY_MEAN] = {"mean", tn_mean, TN_REDUCE_SUM}};
    if (dtype == TN_PY_NO_DTYPE)
        return rows[how].reduce(x, axes, keepdims);
    tn_reduce_params params = {.kind = rows[how].kind, .dtype = dtype, .keepdims = keepdims};
    if (tn_check_reduction(rows[how].op, x, TN_KIND_ANY, axes, &params.axes))
        return tn_failure();
    params.divisor = how == TN_PY_MEAN ? (double)tn_reduced_count(x, params.axes) : 1;
    if ((dtype == TN_F32 || dtype == TN_F64) && !tn_isdtype(x->dtype, TN_KIND_COMPLEX))
        return tn_reduce(rows[how].op, x, params);
    if (tn_compute_dtype(dtype) == TN_F32 && !tn_isdtype(x->dtype, TN_KIND_COMPLEX))
        return tn_reduce_cast(rows[how].op, x, dtype, params);
    /* Integers wrap, so a sum or product in 64 bits has the low bits of one in `dtype`. */
    bool wraps = how != TN_PY_MEAN && !tn_isdtype(x->dtype, TN_KIND_INEXACT) &&
                 tn_isdtype(dtype, TN_KIND_SIGNED | TN_KIND_UNSIGNED);
    return tn_astype(rows[how].reduce(wraps ? x : tn_astype(x, dtype), axes, keepdims), dtype);
}

tn_tensor *tn_py_scan_as(tn_tensor *scan(tn_tensor *, int, bool), const char *op, tn_tensor *x,
                         int axis, bool include_initial, tn_dtype dtype) {
    if (axis == TN_PY_NO_AXIS && x->rank > 1)
        return tn_error_tensor(
            TN_ERROR_ONE_AXIS_ONLY, op,
            "shape %s has several axes; choose one with axis=", TN_SHAPE_TEXT(x));
    if (axis == TN_PY_NO_AXIS)
        return tn_py_scan_as(scan, op, flat(x), 0, include_initial, dtype);
    if (dtype == TN_PY_NO_DTYPE)
        return scan(x, axis, include_initial);
    return tn_astype(scan(tn_astype(x, dtype), axis, include_initial), dtype);
}

tn_tensor *tn_py_scaled(tn_tensor *x, tn_tensor *alpha) {
    return alpha ? tn_multiply(x, alpha) : x;
}

tn_tensor *tn_py_old_values(tn_tensor *x) {
    return tn_is_grad_enabled() && tn_requires_grad(x) ? tn_copy(x) : x;
}

tn_status tn_py_overwrite(tn_tensor *x, tn_tensor *result) {
    return tn_copy_from(x, tn_astype(result, x->dtype));
}

tn_status tn_py_update(tn_status in_place(tn_tensor *, tn_tensor *),
                       tn_tensor *op(tn_tensor *, tn_tensor *), tn_tensor *x, tn_tensor *other) {
    if (in_place && x->dtype == other->dtype)
        return in_place(x, other);
    bool is_copied = tn_is_grad_enabled() && (tn_requires_grad(x) || tn_requires_grad(other));
    return tn_py_overwrite(x,
                           op(tn_py_convert(x, other->dtype, TN_PY_NO_DEVICE, is_copied), other));
}
