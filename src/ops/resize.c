/* Resizing, an axis or two at a time: by gathers and their weighted sums, or on the CPU by a
 * kernel.
 */
#include "ops/resize.h"

#include "ops/blend.h"
#include "ops/fused.h"
#include "ops/image.h"
#include "ops/rules.h"

enum {
    MAX_RANK = 2 + TN_MAX_SPATIAL,
    FUSED_TAPS = 4,
    BLEND_RATIO = 256, /* the kernel's sums are plain ones, so they must be short both ways */
    SPARSE_RATIO = 8,  /* where fewer entries than one in so many are read, gathers are faster */
    LONG_WINDOW = 64,  /* an area's windows of this length are worth a reduction each, */
    FEW_WINDOWS = 16   /* if there are at most so many */
};

/* The weighted sum of a few gathers, in one pass. */
static tn_tensor *sum_of_gathers(const char *op, tn_tensor *x, int axis, tn_tensor *indices,
                                 tn_tensor *weights, int taps) {
    tn_tensor *inputs[2 * FUSED_TAPS];
    for (int tap = 0; tap < taps; tap++) {
        inputs[tap] = tn_take(x, tn_select(indices, 0, tap), axis);
        inputs[taps + tap] = tn_per_channel(tn_select(weights, 0, tap), x->rank - 1 - axis);
    }
    tn_program room, *program = &room;
    tn_begin_formula(program, (tn_tensors){inputs, 2 * taps});
    tn_register sum = CHAIN(0, taps);
    for (int tap = 1; tap < taps; tap++)
        sum = ADD(sum, CHAIN(tap, taps + tap));
    tn_emit_store(program, sum);
    return tn_apply_fused(op, program, (tn_tensors){inputs, 2 * taps});
}

static bool only_copies(const tn_resizing *r) {
    return r->mode == TN_RESIZE_NEAREST || r->mode == TN_RESIZE_NEAREST_EXACT;
}

/* Whether gathers beat the kernel, which may first have to copy all of `x`. */
static bool reads_little(const tn_tensor *x, const tn_resizing *r) {
    bool in_place = tn_is_contiguous(x, TN_ROW_MAJOR) && tn_compute_dtype(x->dtype) == x->dtype;
    return r->mode != TN_RESIZE_AREA &&
           r->from / r->to / tn_count_taps(r) >= (in_place ? SPARSE_RATIO : SPARSE_RATIO / 2);
}

/* The result has the compute dtype, unless entries are only copied. Where several new entries read
 * an old one, `x` must have that dtype first, for their gradients to be added up in it. */
static tn_tensor *by_gathers(const char *op, tn_tensor *x, int axis, const tn_resizing *r) {
    tn_taps t;
    if (tn_make_taps(op, r, &t))
        return tn_failure();
    tn_tensor *indices = tn_tap_indices(&t, x),
              *weights = t.taps > 1 ? tn_tap_weights(&t, x) : NULL;
    int rank = x->rank;
    x = only_copies(r) || reads_little(x, r) ? x : tn_widened(x);
    if (t.taps == 1)
        return tn_take(x, tn_select(indices, 0, 0), axis);
    if (t.taps <= FUSED_TAPS)
        return x->error ? x : sum_of_gathers(op, x, axis, indices, weights, (int)t.taps);
    weights =
        tn_reshape(weights, (tn_ints){(int64_t[]){t.taps, t.length, 1, 1, 1, 1}, rank + 1 - axis});
    return tn_sum(tn_chain(tn_widened(tn_take(x, indices, axis)), weights), TN_AXES(axis), false);
}

static bool suits_means(const tn_resizing *r) {
    return r->mode == TN_RESIZE_AREA && r->to <= FEW_WINDOWS && r->from / r->to >= LONG_WINDOW;
}

static tn_tensor *by_means(tn_tensor *x, int axis, const tn_resizing *r) {
    tn_tensor *means[FEW_WINDOWS];
    x = tn_widened(x);
    for (int i = 0; i < r->to; i++) {
        int64_t start = tn_adaptive_start(i, r->from, r->to),
                end = tn_adaptive_end(i, r->from, r->to);
        means[i] = tn_mean(tn_narrow(x, axis, start, end - start), TN_AXES(axis), true);
    }
    return r->to == 1 ? means[0] : tn_concat((tn_tensors){means, (int)r->to}, axis);
}

static bool only_repeats(int rank, const tn_resizing *axes) {
    for (int i = 0; i < rank; i++)
        if (!axes[i].from || axes[i].to % axes[i].from ||
            axes[i].ratio != (double)axes[i].from / (double)axes[i].to)
            return false;
    return true;
}

/* Repeats each entry a whole number of times, in one copy. */
static tn_tensor *repeat_entries(tn_tensor *x, const tn_resizing *axes) {
    tn_dims single = {0}, repeated = {0}, result = {0};
    for (int i = 0; i < x->rank; i++) {
        single.sizes[single.rank++] = repeated.sizes[repeated.rank++] = axes[i].from;
        single.sizes[single.rank++] = 1;
        repeated.sizes[repeated.rank++] = axes[i].to / axes[i].from;
        result.sizes[result.rank++] = axes[i].to;
    }
    tn_tensor *spread =
        tn_broadcast_to(tn_reshape(x, tn_dims_ints(&single)), tn_dims_ints(&repeated));
    return tn_reshape(tn_copy_in_order(spread, TN_ROW_MAJOR), tn_dims_ints(&result));
}

static tn_resizing unchanged(int64_t size) {
    return (tn_resizing){size, size, .ratio = 1};
}

/* A scale factor may leave a size as it was. In PyTorch two modes still move the entries then. */
static bool is_unchanged(const tn_resizing *r) {
    return r->from == r->to &&
           (r->ratio == 1 || (r->mode != TN_RESIZE_CUBIC && r->mode != TN_RESIZE_NEAREST_EXACT));
}

static bool suits_blending(const tn_tensor *x, const tn_resizing *r) {
    return tn_device_of(x) == TN_CPU && !x->preference && x->count > 0 && !only_copies(r) &&
           !is_unchanged(r) && !suits_means(r) && !reads_little(x, r) &&
           r->from / r->to < BLEND_RATIO && r->to / r->from < BLEND_RATIO;
}

/* Resizes `count` axes from `axis` on: one, or two that suit blending. */
static tn_tensor *resize_axes(const char *op, tn_tensor *x, int axis, const tn_resizing *r,
                              int count) {
    if (x->error || is_unchanged(r))
        return x;
    tn_scope_begin();
    if (count == 2 || suits_blending(x, r))
        return tn_scope_end_with(tn_blend(op, tn_widened(x), axis, r, count));
    return tn_scope_end_with(suits_means(r) ? by_means(x, axis, r) : by_gathers(op, x, axis, r));
}

static bool grows(const tn_resizing *r) {
    return r->to > r->from;
}

/* Axes of which little is read go first, and then the others that shrink. The last axis is the
 * slowest to work along, so it goes while the tensor is smallest, in one pass with the axis before
 * it if both suit blending. Uses `axes` up. */
static tn_tensor *resize_each(const char *op, tn_tensor *x, tn_resizing *axes) {
    int last = x->rank - 1;
    for (int i = 0; i <= last && !x->error; i++)
        if (!is_unchanged(&axes[i]) && reads_little(x, &axes[i])) {
            x = resize_axes(op, x, i, &axes[i], 1);
            axes[i] = unchanged(axes[i].to);
        }
    while (last > 0 && is_unchanged(&axes[last]))
        last--;
    bool pairs = last > 0 && !x->error && suits_blending(x, &axes[last - 1]) &&
                 suits_blending(x, &axes[last]);
    last -= pairs;
    for (int i = 0; i < last; i++)
        x = grows(&axes[i]) ? x : resize_axes(op, x, i, &axes[i], 1);
    x = resize_axes(op, x, last, &axes[last], 1 + pairs);
    for (int i = last - 1; i >= 0; i--)
        x = grows(&axes[i]) ? resize_axes(op, x, i, &axes[i], 1) : x;
    return x;
}

tn_tensor *tn_resize(const char *op, tn_tensor *x, int spatial, const tn_resizing *axes) {
    int rank = x->rank, first = rank - spatial;
    int64_t order[MAX_RANK], back[MAX_RANK];
    tn_resizing ordered[MAX_RANK] = {{0}};
    bool permuted = false;
    tn_stride_order(tn_shape_of(x), x->strides, order);
    for (int i = 0; i < rank; i++) {
        int64_t axis = order[i], size = x->shape[axis];
        ordered[i] = axis >= first ? axes[axis - first] : unchanged(size);
        back[axis] = i;
        permuted |= axis != i;
    }
    tn_scope_begin();
    tn_tensor *source = permuted ? tn_permute_dims(x, (tn_ints){order, rank}) : x;
    if (source->error)
        return tn_scope_end_with(source);
    bool in_runs = order[rank - 1] < first && source->shape[rank - 1] > 1;
    tn_tensor *y = in_runs && only_copies(axes) && only_repeats(rank, ordered)
                       ? repeat_entries(source, ordered)
                       : resize_each(op, source, ordered);
    y = y == source ? tn_copy(y) : tn_astype(y, x->dtype);
    return tn_scope_end_with(permuted ? tn_permute_dims(y, (tn_ints){back, rank}) : y);
}

tn_status tn_check_resizing(const char *op, const tn_tensor *x, int spatial,
                            const tn_resizing *axes) {
    for (int i = 0; i < spatial; i++)
        if (axes[i].from < 1 || axes[i].to < 1)
            return tn_fail(axes[i].from < 1 ? TN_ERROR_EMPTY_INPUT : TN_ERROR_BAD_ARGUMENT, op,
                           "axis %d of shape %s cannot go from %lld entries to %lld",
                           x->rank - spatial + i, TN_SHAPE_TEXT(x), (long long)axes[i].from,
                           (long long)axes[i].to);
    return TN_OK;
}

tn_status tn_check_size_count(const char *op, tn_ints sizes, int spatial) {
    TN_TRY(tn_check_ints(op, sizes));
    if (sizes.count == 1 || sizes.count == spatial)
        return TN_OK;
    return tn_fail(TN_ERROR_BAD_ARGUMENT, op, "the size must be one number or %d, not %s", spatial,
                   tn_ints_text(sizes).text);
}

static tn_status check_interpolation(const char *op, const tn_tensor *x,
                                     const tn_interpolate_options *o) {
    if (x->rank < 3 || x->rank > 2 + TN_MAX_SPATIAL)
        return tn_fail(TN_ERROR_WRONG_RANK, op,
                       "shape %s is not [batch, channels] and 1 to 3 more axes", TN_SHAPE_TEXT(x));
    if ((unsigned)o->mode > TN_RESIZE_AREA)
        return tn_fail(TN_ERROR_BAD_ARGUMENT, op, "%d is not a tn_resize_mode", (int)o->mode);
    bool filters = o->mode == TN_RESIZE_LINEAR || o->mode == TN_RESIZE_CUBIC;
    if (!filters && (o->align_corners || o->antialias))
        return tn_fail(TN_ERROR_BAD_ARGUMENT, op,
                       "align_corners and antialias are for the linear and cubic modes");
    if (filters || o->mode == TN_RESIZE_AREA)
        TN_TRY(tn_check_dtype(op, x->dtype, TN_KIND_FLOAT));
    if ((o->size.count != 0) == (o->scale_factor[0] != 0))
        return tn_fail(TN_ERROR_BAD_ARGUMENT, op, "give either a size or a scale_factor");
    int factors = 1 + (o->scale_factor[1] != 0) + (o->scale_factor[2] != 0);
    if (factors != 1 && factors != x->rank - 2)
        return tn_fail(TN_ERROR_BAD_ARGUMENT, op, "shape %s needs one scale factor or %d, not %d",
                       TN_SHAPE_TEXT(x), x->rank - 2, factors);
    return o->size.count ? tn_check_size_count(op, o->size, x->rank - 2) : TN_OK;
}

tn_tensor *tn_interpolate(tn_tensor *x, const tn_interpolate_options *options) {
    const char *op = "interpolate";
    TN_REQUIRE(op, x);
    const tn_interpolate_options o = options ? *options : *TN_INTERPOLATE();
    if (check_interpolation(op, x, &o))
        return tn_failure();
    int spatial = x->rank - 2;
    tn_resizing axes[TN_MAX_SPATIAL] = {{0}};
    for (int i = 0; i < spatial; i++) {
        tn_resizing *r = &axes[i];
        *r = (tn_resizing){x->shape[2 + i], 0, 0, o.mode, o.align_corners, o.antialias};
        double scale = o.scale_factor[o.scale_factor[1] != 0 ? i : 0];
        r->to = o.size.count ? o.size.values[i % o.size.count]
                             : (int64_t)fmin(fmax(floor((double)r->from * scale), 0), 0x1p62);
        if (o.align_corners)
            r->ratio = r->to > 1 ? (double)(r->from - 1) / (double)(r->to - 1) : 0;
        else if (r->to > 0)
            r->ratio = o.size.count ? (double)r->from / (double)r->to : 1 / scale;
    }
    return tn_check_resizing(op, x, spatial, axes) ? tn_failure() : tn_resize(op, x, spatial, axes);
}
