/* Repeating and tiling. */
#include "ops/rules.h"
#include "ops/view.h"

enum { SHORT_RUN = 4 };

/* A repetition is a view with broadcast axes, copied and then reshaped to merge them. */
typedef struct {
    tn_map map;
    tn_dims shape;
} repetition;

/* Appends an axis of the result: `inner` copies of each entry of the source's `axis` (-1 for none),
 * and `outer` of all that. Axes of size 1 are left out of the view, so that its rank fits. */
static tn_status add_axis(const char *op, repetition *r, const tn_tensor *x, int axis,
                          int64_t outer, int64_t inner) {
    int64_t size = axis < 0 ? 1 : x->shape[axis], *total = &r->shape.sizes[r->shape.rank++];
    if (outer < 0 || inner < 0)
        return tn_fail(TN_ERROR_BAD_ARGUMENT, op, "cannot repeat %lld times",
                       (long long)(outer < 0 ? outer : inner));
    if (__builtin_mul_overflow(size, outer, total) || __builtin_mul_overflow(*total, inner, total))
        return tn_fail(TN_ERROR_OVERFLOW, op, "the repeated size of shape %s overflows 64 bits",
                       TN_SHAPE_TEXT(x));
    if (outer != 1)
        tn_map_add(&r->map, -1, outer, 0);
    if (size != 1)
        tn_map_keep(&r->map, axis);
    if (inner != 1)
        tn_map_add(&r->map, -1, inner, 0);
    return TN_OK;
}

/* Repeats each entry of `axis` (-1 for none) `inner` times, and tiles that by `outer`. The axes are
 * taken in their memory order, which the result keeps. */
static tn_tensor *repeat(const char *op, tn_tensor *x, tn_ints outer, int axis, int64_t inner) {
    int rank = x->rank > outer.count ? x->rank : outer.count, added = rank - x->rank;
    int64_t order[TN_MAX_RANK], places[TN_MAX_RANK];
    tn_stride_order(tn_shape_of(x), x->strides, order);
    repetition r;
    tn_map_begin(&r.map, tn_shape_of(x));
    r.shape.rank = 0;
    bool permuted = false;
    for (int place = 0; place < rank; place++) {
        int own = place < added ? -1 : (int)order[place - added];
        int result_axis = own < 0 ? place : own + added, back = rank - result_axis;
        places[result_axis] = place;
        permuted |= result_axis != place;
        if (add_axis(op, &r, x, own, back <= outer.count ? outer.values[outer.count - back] : 1,
                     own == axis ? inner : 1))
            return tn_failure();
    }
    tn_scope_begin();
    tn_tensor *copy = tn_copy_in_order(tn_apply_map(op, x, &r.map), TN_ROW_MAJOR);
    tn_tensor *merged = tn_reshape(copy, tn_dims_ints(&r.shape));
    return tn_scope_end_with(permuted && !merged->error ? tn_permute(op, merged, places) : merged);
}

tn_tensor *tn_repeat(tn_tensor *x, int64_t repeats, int axis) {
    TN_REQUIRE("repeat", x);
    if (tn_check_axis("repeat", &axis, x->rank))
        return tn_failure();
    return repeat("repeat", x, TN_NO_AXES, axis, repeats);
}

tn_tensor *tn_tile(tn_tensor *x, tn_ints repetitions) {
    TN_REQUIRE("tile", x);
    return tn_check_ints("tile", repetitions) ? tn_failure()
                                              : repeat("tile", x, repetitions, -1, 1);
}

/* Each i, repeats[i] times, from a dense i64 vector. */
static tn_tensor *repeated_indices(tn_tensor *repeats) {
    const int64_t *counts = tn_data(repeats);
    if (!counts)
        return tn_failure();
    int64_t total = 0;
    for (int64_t i = 0; i < repeats->count; i++)
        if (counts[i] < 0)
            return tn_error_tensor(TN_ERROR_BAD_ARGUMENT, "repeat",
                                   "cannot repeat entry %lld %lld times", (long long)i,
                                   (long long)counts[i]);
        else if (__builtin_add_overflow(total, counts[i], &total))
            return tn_error_tensor(TN_ERROR_OVERFLOW, "repeat",
                                   "the sum of the repeats overflows 64 bits");
    tn_tensor *indices = tn_tensor_alloc("repeat", TN_SHAPE(total), TN_I64, NULL);
    int64_t *next = indices ? (int64_t *)tn_address(indices) : NULL;
    for (int64_t i = 0, done = 0; next && i < repeats->count; done += counts[i++]) {
        /* A loop of fixed length is not mispredicted. What it spills is written again. */
        int64_t written = 0;
        if (total - done >= SHORT_RUN)
            for (; written < SHORT_RUN; written++)
                next[done + written] = i;
        for (; written < counts[i]; written++)
            next[done + written] = i;
    }
    return tn_result(indices);
}

tn_tensor *tn_repeat_each(tn_tensor *x, tn_tensor *repeats, int axis) {
    const char *op = "repeat";
    TN_REQUIRE(op, x, repeats);
    if (tn_check_axis(op, &axis, x->rank) || tn_check_readable(op, repeats))
        return tn_failure();
    if (!tn_isdtype(repeats->dtype, TN_KIND_INTEGER))
        return tn_error_tensor(TN_ERROR_UNEXPECTED_DTYPE, op,
                               "the repeats must be integers, not %s",
                               tn_dtype_name(repeats->dtype));
    tn_ints entries = {&x->shape[axis], 1};
    if (!tn_broadcasts_to(tn_shape(repeats), entries))
        return tn_error_tensor(TN_ERROR_SHAPE_MISMATCH, op,
                               "repeats of shape %s do not fit axis %d of shape %s",
                               TN_SHAPE_TEXT(repeats), axis, TN_SHAPE_TEXT(x));
    tn_scope_begin();
    tn_tensor *counts =
        tn_contiguous(tn_broadcast_to(tn_to(tn_astype(repeats, TN_I64), TN_CPU), entries));
    return tn_scope_end_with(tn_take(x, repeated_indices(counts), axis));
}
