/* Resizing and adaptive pooling, one axis at a time. The host works out which entries each new one
 * is made from, and with what weights, and gathers do the rest; or on the CPU, one kernel. */
#include "ops/blend.h"
#include "ops/fused.h"
#include "ops/image.h"

enum { FUSED_TAPS = 4, BLEND_RATIO = 256 };

/* What happens to one axis. */
typedef struct {
    int64_t from, to; /* its sizes */
    double ratio;     /* the step from one new entry to the next, in old entries */
    tn_resize_mode mode;
    bool align_corners, antialias;
} resizing;

typedef tn_tap_table table;

static int64_t window_start(const resizing *r, int64_t i) {
    return (int64_t)((__int128)i * r->from / r->to);
}

static int64_t window_end(const resizing *r, int64_t i) {
    return (int64_t)(((__int128)(i + 1) * r->from + r->to - 1) / r->to);
}

/* How many old entries lie within the filter's reach on each side. */
static double reach(const resizing *r) {
    return (r->mode == TN_RESIZE_CUBIC ? 2 : 1) * (r->antialias ? fmax(r->ratio, 1) : 1);
}

static int64_t count_taps(const resizing *r) {
    if (r->mode == TN_RESIZE_LINEAR || r->mode == TN_RESIZE_CUBIC)
        return (int64_t)fmin(2 * ceil(reach(r)), (double)r->from + 4);
    int64_t most = 1;
    for (int64_t i = 0; r->mode == TN_RESIZE_AREA && i < r->to; i++)
        if (window_end(r, i) - window_start(r, i) > most)
            most = window_end(r, i) - window_start(r, i);
    return most;
}

/* The triangle, or Keys's cubic with the parameter that PyTorch takes in each case. */
static double filter(const resizing *r, double distance) {
    double x = fabs(distance), a = r->antialias ? -0.5 : -0.75;
    if (r->mode == TN_RESIZE_LINEAR)
        return fmax(1 - x, 0);
    return x < 1   ? ((a + 2) * x - (a + 3)) * x * x + 1
           : x < 2 ? (((x - 5) * x + 8) * x - 4) * a
                   : 0;
}

static void set_tap(const resizing *r, table *t, int64_t i, int64_t tap, int64_t index,
                    double weight) {
    t->indices[tap * t->length + i] = index < 0 ? 0 : tn_least(index, r->from - 1);
    t->weights[tap * t->length + i] = weight;
}

/* Past the edge the last entry repeats. Against aliasing, the filter is cut off there instead. */
static void set_filtered(const resizing *r, table *t, int64_t i) {
    double place = r->align_corners && !r->antialias ? (double)i * r->ratio
                                                     : ((double)i + 0.5) * r->ratio - 0.5;
    double stretch = r->antialias ? fmax(r->ratio, 1) : 1, total = 0;
    double first = floor(place - reach(r)) + 1;
    for (int64_t tap = 0; tap < t->taps; tap++) {
        int64_t index = (int64_t)(r->antialias ? fmax(first, 0) : first) + tap;
        bool counts = !r->antialias || index < r->from;
        double weight = counts ? filter(r, ((double)index - place) / stretch) : 0;
        set_tap(r, t, i, tap, index, weight);
        total += weight;
    }
    for (int64_t tap = 0; r->antialias && total != 0 && tap < t->taps; tap++)
        t->weights[tap * t->length + i] /= total;
}

static void set_entry(const resizing *r, table *t, int64_t i) {
    if (r->mode == TN_RESIZE_AREA) {
        int64_t start = window_start(r, i), count = window_end(r, i) - start;
        for (int64_t tap = 0; tap < t->taps; tap++)
            set_tap(r, t, i, tap, start + tn_least(tap, count - 1),
                    tap < count ? 1 / (double)count : 0);
    } else if (r->mode == TN_RESIZE_NEAREST || r->mode == TN_RESIZE_NEAREST_EXACT) {
        /* PyTorch works in f32, which decides the places that fall on a border. */
        double place = (double)i + (r->mode == TN_RESIZE_NEAREST_EXACT ? 0.5 : 0);
        bool small = r->from < 1 << 22 && r->to < 1 << 22;
        set_tap(r, t, i, 0, (int64_t)(small ? (float)place * (float)r->ratio : place * r->ratio),
                1);
    } else {
        set_filtered(r, t, i);
    }
}

/* In the innermost scope's memory. */
static tn_status make_table(const char *op, const resizing *r, table *t) {
    int64_t count;
    TN_TRY(tn_check_shape(op, TN_SHAPE(r->to), TN_I64, &count));
    *t = (table){.taps = count_taps(r), .length = r->to};
    TN_TRY(tn_check_shape(op, TN_SHAPE(t->taps, t->length), TN_C128, &count));
    if (!(t->indices = tn_scope_alloc((size_t)count, sizeof(int64_t) + sizeof(double))))
        return TN_ERROR_OUT_OF_MEMORY;
    t->weights = (double *)(t->indices + count);
    for (int64_t i = 0; i < t->length; i++)
        set_entry(r, t, i);
    return TN_OK;
}

static tn_tensor *upload(const table *t, const void *values, tn_dtype stored, tn_dtype dtype,
                         const tn_tensor *x) {
    tn_tensor *host = tn_from_data(values, (size_t)(t->taps * t->length) * sizeof(int64_t),
                                   TN_SHAPE(t->taps, t->length), stored);
    return tn_to(tn_astype(host, dtype), tn_device_of(x));
}

/* The weighted sum of a few gathers, in one pass. */
static tn_tensor *blend(const char *op, tn_tensor *x, int axis, tn_tensor *indices,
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

/* `x` has its compute dtype, unless entries are only copied. */
static tn_tensor *resize_axis(const char *op, tn_tensor *x, int axis, const resizing *r) {
    table t;
    tn_scope_begin();
    if (x->error || make_table(op, r, &t))
        return tn_scope_end_with(x);
    tn_tensor *indices = upload(&t, t.indices, TN_I64, TN_I64, x);
    if (t.taps == 1)
        return tn_scope_end_with(tn_take(x, tn_select(indices, 0, 0), axis));
    tn_tensor *weights = upload(&t, t.weights, TN_F64, x->dtype, x);
    if (t.taps <= FUSED_TAPS)
        return tn_scope_end_with(blend(op, x, axis, indices, weights, (int)t.taps));
    weights =
        tn_reshape(weights, (tn_ints){(int64_t[]){t.taps, t.length, 1, 1, 1}, x->rank + 1 - axis});
    return tn_scope_end_with(
        tn_sum(tn_chain(tn_take(x, indices, axis), weights), TN_AXES(axis), false));
}

static bool only_repeats(int spatial, const resizing *axes) {
    for (int i = 0; i < spatial; i++)
        if (axes[i].to % axes[i].from || axes[i].ratio != (double)axes[i].from / (double)axes[i].to)
            return false;
    return true;
}

/* Repeats each entry of x [batch, ..., channels] a whole number of times, in one copy. */
static tn_tensor *repeat_entries(tn_tensor *x, int spatial, const resizing *axes) {
    tn_dims single = {1, {tn_size(x, 0)}}, repeated = single, result = single;
    for (int i = 0; i <= spatial; i++) {
        int64_t size = tn_size(x, 1 + i), times = i < spatial ? axes[i].to / size : 1;
        single.sizes[single.rank++] = repeated.sizes[repeated.rank++] = size;
        single.sizes[single.rank++] = 1;
        repeated.sizes[repeated.rank++] = times;
        result.sizes[result.rank++] = size * times;
    }
    tn_tensor *spread =
        tn_broadcast_to(tn_reshape(x, tn_dims_ints(&single)), tn_dims_ints(&repeated));
    return tn_reshape(tn_copy_in_order(spread, TN_ROW_MAJOR), tn_dims_ints(&result));
}

/* A scale factor may leave a size as it was. In PyTorch two modes still move the entries then. */
static bool is_unchanged(const resizing *r) {
    return r->from == r->to &&
           (r->ratio == 1 || (r->mode != TN_RESIZE_CUBIC && r->mode != TN_RESIZE_NEAREST_EXACT));
}

/* The kernel's sums are plain ones, so they must be short in both directions. */
static bool suits_blending(tn_tensor *x, int spatial, const resizing *axes) {
    bool suits = x->rank == 4 && spatial == 2 && tn_device_of(x) == TN_CPU && !x->preference;
    for (int i = 0; suits && i < spatial; i++)
        suits = !is_unchanged(&axes[i]) && axes[i].from / axes[i].to < BLEND_RATIO &&
                axes[i].to / axes[i].from < BLEND_RATIO;
    return suits;
}

static tn_tensor *blend_image(const char *op, tn_tensor *x, const resizing *axes) {
    table tables[2];
    if (make_table(op, axes, tables) || make_table(op, axes + 1, tables + 1))
        return tn_failure();
    return tn_blend(op, x, tables);
}

/* Resizes the last `spatial` axes. Channels that lie last in memory stay so, and move in runs. */
static tn_tensor *resize(const char *op, tn_tensor *x, int spatial, const resizing *axes) {
    int rank = x->rank, channels = rank - spatial - 1;
    bool last = x->shape[channels] > 1 && x->strides[channels] == 1;
    bool copies = axes->mode == TN_RESIZE_NEAREST || axes->mode == TN_RESIZE_NEAREST_EXACT;
    tn_scope_begin();
    tn_tensor *y = copies ? x : tn_astype(x, tn_compute_dtype(x->dtype));
    if (!copies && last && suits_blending(x, spatial, axes))
        return tn_scope_end_with(tn_astype(blend_image(op, y, axes), x->dtype));
    y = last ? tn_moveaxis(y, TN_AXES(channels), TN_AXES(-1)) : y;
    if (copies && last && !y->error && only_repeats(spatial, axes))
        return tn_scope_end_with(
            tn_moveaxis(repeat_entries(y, spatial, axes), TN_AXES(-1), TN_AXES(1)));
    /* The last axis is the slowest to gather along, so it goes while the tensor is smallest. */
    bool grows = axes[0].to > axes[0].from, changed = false;
    for (int turn = 0; turn < spatial; turn++) {
        int i = grows ? spatial - 1 - turn : turn;
        if (is_unchanged(&axes[i]))
            continue;
        y = resize_axis(op, y, channels + i + !last, &axes[i]);
        changed = true;
    }
    y = tn_astype(last ? tn_moveaxis(y, TN_AXES(-1), TN_AXES(channels)) : y, x->dtype);
    return tn_scope_end_with(changed ? y : tn_copy(x));
}

static tn_status check_sizes(const char *op, const tn_tensor *x, int spatial,
                             const resizing *axes) {
    for (int i = 0; i < spatial; i++)
        if (axes[i].from < 1 || axes[i].to < 1)
            return tn_fail(axes[i].from < 1 ? TN_ERROR_EMPTY_INPUT : TN_ERROR_BAD_ARGUMENT, op,
                           "axis %d of shape %s cannot go from %lld entries to %lld",
                           x->rank - spatial + i, TN_SHAPE_TEXT(x), (long long)axes[i].from,
                           (long long)axes[i].to);
    return TN_OK;
}

static tn_status check_count(const char *op, tn_ints sizes, int spatial) {
    TN_TRY(tn_check_ints(op, sizes));
    if (sizes.count == 1 || sizes.count == spatial)
        return TN_OK;
    return tn_fail(TN_ERROR_BAD_ARGUMENT, op, "the size must be one number or %d, not %s", spatial,
                   tn_ints_text(sizes).text);
}

/* Interpolation */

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
    return o->size.count ? check_count(op, o->size, x->rank - 2) : TN_OK;
}

tn_tensor *tn_interpolate(tn_tensor *x, const tn_interpolate_options *options) {
    const char *op = "interpolate";
    TN_REQUIRE(op, x);
    const tn_interpolate_options o = options ? *options : *TN_INTERPOLATE();
    if (check_interpolation(op, x, &o))
        return tn_failure();
    int spatial = x->rank - 2;
    resizing axes[TN_MAX_SPATIAL] = {{0}};
    for (int i = 0; i < spatial; i++) {
        resizing *r = &axes[i];
        *r = (resizing){x->shape[2 + i], 0, 0, o.mode, o.align_corners, o.antialias};
        double scale = o.scale_factor[o.scale_factor[1] != 0 ? i : 0];
        r->to = o.size.count ? o.size.values[i % o.size.count]
                             : (int64_t)fmin(fmax(floor((double)r->from * scale), 0), 0x1p62);
        if (o.align_corners)
            r->ratio = r->to > 1 ? (double)(r->from - 1) / (double)(r->to - 1) : 0;
        else if (r->to > 0)
            r->ratio = o.size.count ? (double)r->from / (double)r->to : 1 / scale;
    }
    return check_sizes(op, x, spatial, axes) ? tn_failure() : resize(op, x, spatial, axes);
}

/* Adaptive pooling */

/* Sets `windows` to the size of each axis's windows, if all of them tile their axes, and else to 0.
 */
static tn_status plan_pool(const char *op, tn_tensor *x, unsigned kinds, int spatial, tn_ints sizes,
                           resizing *axes, int64_t *windows) {
    TN_TRY(tn_check_tensors(op, TN_TENSORS(x)));
    TN_TRY(tn_check_dtype(op, x->dtype, kinds));
    TN_TRY(tn_check_image(op, x, spatial));
    TN_TRY(check_count(op, sizes, spatial));
    for (int i = 0; i < spatial; i++) {
        int64_t from = x->shape[x->rank - spatial + i], to = sizes.values[i % sizes.count];
        axes[i] = (resizing){from, to == TN_NONE ? from : to, .mode = TN_RESIZE_AREA};
    }
    TN_TRY(check_sizes(op, x, spatial, axes));
    for (int i = 0; i < spatial; i++)
        windows[i] = axes[i].from / axes[i].to;
    for (int i = 0; i < spatial; i++)
        if (axes[i].from % axes[i].to)
            windows[0] = 0;
    return TN_OK;
}

static tn_tensor *adaptive_avg_pool(const char *op, tn_tensor *x, int spatial, tn_ints sizes) {
    resizing axes[TN_MAX_SPATIAL] = {{0}};
    int64_t windows[TN_MAX_SPATIAL] = {0};
    if (plan_pool(op, x, TN_KIND_FLOAT, spatial, sizes, axes, windows))
        return tn_failure();
    bool global = true;
    for (int i = 0; i < spatial; i++)
        global &= axes[i].to == 1;
    if (global)
        return tn_mean(x, (tn_ints){(int64_t[]){-1, -2, -3}, spatial}, true);
    return windows[0] ? tn_avg_pool(op, x, spatial, (tn_ints){windows, spatial}, NULL)
                      : resize(op, x, spatial, axes);
}

/* Uneven windows are laid end to end, each as long as the longest: its last entry repeats. */
static tn_tensor *adaptive_max_pool(const char *op, tn_tensor *x, int spatial, tn_ints sizes) {
    resizing axes[TN_MAX_SPATIAL] = {{0}};
    int64_t windows[TN_MAX_SPATIAL] = {0};
    if (plan_pool(op, x, TN_KIND_REAL, spatial, sizes, axes, windows))
        return tn_failure();
    tn_scope_begin();
    bool even = windows[0] != 0;
    table t;
    for (int i = 0; !even && i < spatial && !make_table(op, &axes[i], &t); i++) {
        tn_tensor *indices = tn_matrix_transpose(upload(&t, t.indices, TN_I64, TN_I64, x));
        x = tn_take(x, tn_flatten(indices, 0, 1), i - spatial);
        windows[i] = t.taps;
    }
    return tn_scope_end_with(tn_max_pool(op, x, spatial, (tn_ints){windows, spatial}, NULL));
}

#define ADAPTIVE_POOL(kind, spatial)                                                      \
    tn_tensor *tn_adaptive_##kind##_pool##spatial##d(tn_tensor *x, tn_ints output_size) { \
        return adaptive_##kind##_pool("adaptive_" #kind "_pool" #spatial "d", x, spatial, \
                                      output_size);                                       \
    }
ADAPTIVE_POOL(avg, 1)
ADAPTIVE_POOL(avg, 2)
ADAPTIVE_POOL(avg, 3)
ADAPTIVE_POOL(max, 1)
ADAPTIVE_POOL(max, 2)
ADAPTIVE_POOL(max, 3)
