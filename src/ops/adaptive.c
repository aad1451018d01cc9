/* Adaptive pooling, whose windows follow from the size of the result. */
#include "ops/image.h"
#include "ops/lookup.h"
#include "ops/resize.h"

/* Sets `windows` to the size of each axis's windows, if all of them tile their axes, and else to 0.
 */
static tn_status plan_pool(const char *op, tn_tensor *x, unsigned kinds, int spatial, tn_ints sizes,
                           tn_resizing *axes, int64_t *windows) {
    TN_TRY(tn_check_tensors(op, TN_TENSORS(x)));
    TN_TRY(tn_check_dtype(op, x->dtype, kinds));
    TN_TRY(tn_check_image(op, x, spatial));
    TN_TRY(tn_check_size_count(op, sizes, spatial));
    for (int i = 0; i < spatial; i++) {
        int64_t from = x->shape[x->rank - spatial + i], to = sizes.values[i % sizes.count];
        axes[i] = (tn_resizing){from, to == TN_NONE ? from : to, .mode = TN_RESIZE_AREA};
    }
    TN_TRY(tn_check_resizing(op, x, spatial, axes));
    for (int i = 0; i < spatial; i++)
        windows[i] = axes[i].from / axes[i].to;
    for (int i = 0; i < spatial; i++)
        if (axes[i].from % axes[i].to)
            windows[0] = 0;
    return TN_OK;
}

static tn_tensor *adaptive_avg_pool(const char *op, tn_tensor *x, int spatial, tn_ints sizes) {
    tn_resizing axes[TN_MAX_SPATIAL] = {{0}};
    int64_t windows[TN_MAX_SPATIAL] = {0};
    if (plan_pool(op, x, TN_KIND_FLOAT, spatial, sizes, axes, windows))
        return tn_failure();
    tn_dims whole = {0}; /* the axes that have one window */
    bool only_those = true;
    for (int i = 0; i < spatial; i++)
        if (axes[i].to == 1)
            whole.sizes[whole.rank++] = i - spatial;
        else
            only_those &= axes[i].to == axes[i].from;
    if (only_those && whole.rank)
        return tn_mean(x, tn_dims_ints(&whole), true);
    return windows[0] ? tn_avg_pool(op, x, spatial, (tn_ints){windows, spatial}, NULL)
                      : tn_resize(op, x, spatial, axes);
}

/* TN_POOL_PEAKS, whose attributes are the counts of windows along the three axes. */
static tn_status infer_peaks(const tn_call *call, tn_tensor **outputs) {
    const tn_tensor *x = call->inputs.values[0];
    const int64_t *counts = call->attrs;
    int64_t order[5];
    tn_channels_last(5, order);
    outputs[0] = tn_tensor_new(call->name,
                               TN_SHAPE(x->shape[0], x->shape[1], counts[0], counts[1], counts[2]),
                               TN_I64, x->shape[1] > 1 && x->strides[1] == 1 ? order : NULL);
    return outputs[0] ? TN_OK : tn_raised();
}

static tn_status run_peaks(const tn_call *call, tn_tensor *const *outputs) {
    static const tn_pool_params params = {.mode = TN_POOL_PEAKS};
    return tn_run(&(tn_launch){
        TN_PRIMITIVE_POOL, call->name, &params, sizeof params, call->inputs, {outputs, 1}});
}

static const tn_op peaks_op = {.infer = infer_peaks, .run = run_peaks, .batch = tn_batch_images};

static bool suits_peaks(const tn_tensor *x, int spatial) {
    return tn_device_of(x) == TN_CPU && !x->preference && tn_isdtype(x->dtype, TN_KIND_FLOAT) &&
           x->count > 0 &&
           x->count / x->shape[0] / (x->rank > spatial + 1 ? x->shape[1] : 1) <= INT32_MAX;
}

/* Finds the places of the maxima, and gathers from those, which is all that backward sees. */
static tn_tensor *gather_peaks(const char *op, tn_tensor *x, int spatial, const tn_resizing *axes,
                               bool even) {
    int first = x->rank - spatial;
    int64_t volume[5] = {first == 2 ? x->shape[0] : 1, x->shape[first - 1], 1, 1, 1};
    int64_t counts[TN_MAX_SPATIAL] = {1, 1, 1};
    tn_dims shape;
    tn_dims_set(&shape, tn_shape_of(x));
    for (int i = 0; i < spatial; i++) {
        volume[5 - spatial + i] = axes[i].from;
        counts[TN_MAX_SPATIAL - spatial + i] = shape.sizes[first + i] = axes[i].to;
    }
    tn_tensor *planes = tn_reshape(x, TN_SHAPE(volume[0], volume[1], -1));
    tn_tensor *places = tn_apply(
        TN_CALL(&peaks_op, op, &counts, tn_reshape(tn_detach(planes), (tn_ints){volume, 5})));
    tn_lookup lookup;
    tn_lookup_along(&lookup, 3, 2);
    lookup.distinct = even;
    tn_tensor *y =
        tn_apply_gather(op, &lookup, TN_TENSORS(planes, tn_flatten(places, 2, -1)).values);
    return tn_reshape(y, tn_dims_ints(&shape));
}

/* Without that kernel, uneven windows are laid end to end, each as long as the longest: its last
 * entry repeats. */
static tn_tensor *adaptive_max_pool(const char *op, tn_tensor *x, int spatial, tn_ints sizes) {
    tn_resizing axes[TN_MAX_SPATIAL] = {{0}};
    int64_t windows[TN_MAX_SPATIAL] = {0};
    if (plan_pool(op, x, TN_KIND_REAL, spatial, sizes, axes, windows))
        return tn_failure();
    tn_scope_begin();
    bool even = windows[0] != 0;
    if (suits_peaks(x, spatial))
        return tn_scope_end_with(gather_peaks(op, x, spatial, axes, even));
    tn_taps t;
    for (int i = 0; !even && i < spatial && !tn_make_taps(op, &axes[i], &t); i++) {
        tn_tensor *indices = tn_matrix_transpose(tn_tap_indices(&t, x));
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
