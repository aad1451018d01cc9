/* Pooling. A maximum also records the tap that it took, and with those fixed every mode is linear
 * and has another as its transpose (kernel/conv.h). */
#include "ops/image.h"

typedef struct {
    tn_pool_params params;
    int64_t x_sizes[2], y_sizes[2];
} pool_attrs;

static const tn_op pool_op;

static tn_tensor *apply_pool(const char *name, pool_attrs attrs, tn_pool_mode mode,
                             tn_tensor *values, tn_tensor *taps) {
    attrs.params.mode = mode;
    tn_tensor *inputs[] = {values, taps}, *outputs[2];
    tn_apply_all(&(tn_call){&pool_op,
                            name,
                            {inputs, taps ? 2 : 1},
                            &attrs,
                            sizeof attrs,
                            mode == TN_POOL_MAX ? 2 : 1},
                 outputs);
    return outputs[0];
}

static tn_status infer_pool(const tn_call *call, tn_tensor **outputs) {
    const pool_attrs *attrs = call->attrs;
    const tn_tensor *input = call->inputs.values[0];
    const tn_window *windows = attrs->params.windows;
    const int64_t *sizes = tn_pool_makes_x(attrs->params.mode) ? attrs->x_sizes : attrs->y_sizes;
    int64_t shape[] = {input->shape[0], input->shape[1], sizes[0], sizes[1]}, order[4];
    tn_channels_last(4, order);
    tn_dtype dtypes[] = {input->dtype, windows[0].taps * windows[1].taps <= 128 ? TN_U8 : TN_I32};
    for (int i = 0; i < call->output_count && i < 2; i++)
        if (!(outputs[i] = tn_tensor_new(call->name, (tn_ints){shape, 4}, dtypes[i], order)))
            return tn_raised();
    return TN_OK;
}

static unsigned pool_saves(const tn_call *call, const bool *wanted) {
    (void)wanted;
    return call->output_count == 2 ? TN_SAVE_LAST_OUTPUT : TN_SAVE_INPUT(1);
}

/* The call's linear map, or its transpose, on the seed. */
static tn_tensor *map_seed(const tn_rule *rule, bool transpose) {
    static const tn_pool_mode transposes[] = {[TN_POOL_PICK] = TN_POOL_PLACE,
                                              [TN_POOL_PLACE] = TN_POOL_PICK,
                                              [TN_POOL_MEAN] = TN_POOL_SHARE,
                                              [TN_POOL_SHARE] = TN_POOL_MEAN};
    const pool_attrs *attrs = rule->call->attrs;
    tn_pool_mode mode = attrs->params.mode;
    tn_tensor *taps = rule->call->inputs.count == 2 ? rule->inputs[1] : NULL;
    if (mode == TN_POOL_MAX)
        mode = TN_POOL_PICK, taps = rule->outputs[1];
    return apply_pool(rule->call->name, *attrs, transpose ? transposes[mode] : mode, rule->seeds[0],
                      taps);
}

static void pool_vjp(const tn_rule *rule, tn_tensor **grads) {
    grads[0] = map_seed(rule, true);
}

static void pool_jvp(const tn_rule *rule, tn_tensor **tangents) {
    tangents[0] = map_seed(rule, false);
}

static void pool_batch(const tn_call *call, const bool *batched, int64_t size,
                       tn_tensor **outputs) {
    tn_tensor *inputs[2];
    int64_t images = call->inputs.values[0]->shape[batched[0]];
    for (int i = 0; i < call->inputs.count; i++)
        inputs[i] = tn_merge_batch(tn_with_batch(call->inputs.values[i], batched[i], size), 0);
    tn_call merged = tn_call_on(call, inputs);
    tn_apply_all(&merged, outputs);
    for (int i = 0; i < call->output_count; i++)
        outputs[i] = tn_split_batch(outputs[i], 0, size, images);
}

static const tn_op pool_op = {.infer = infer_pool,
                              .primitive = TN_PRIMITIVE_POOL,
                              .saves = pool_saves,
                              .vjp = pool_vjp,
                              .jvp = pool_jvp,
                              .batch = pool_batch};

/* Pooling over 1 to 3 spatial axes */

enum { LONG_WINDOW = 32 };

typedef struct {
    tn_pool_mode mode;
    bool count_padding, ceil_mode;
    int spatial;
    tn_window windows[TN_MAX_SPATIAL];
    int64_t counts[TN_MAX_SPATIAL];
} pooling;

/* Completes the windows with the kernel's size, and counts them. */
static tn_status plan_windows(const char *op, const tn_tensor *x, tn_ints kernel_size, pooling *p) {
    static const char *const amounts[] = {"", "one number", "one or two numbers",
                                          "one or three numbers"};
    TN_TRY(tn_check_image(op, x, p->spatial));
    TN_TRY(tn_check_ints(op, kernel_size));
    if (kernel_size.count != 1 && kernel_size.count != p->spatial)
        return tn_fail(TN_ERROR_BAD_ARGUMENT, op, "the kernel size must be %s, not %s",
                       amounts[p->spatial], tn_ints_text(kernel_size).text);
    for (int i = 0; i < p->spatial; i++) {
        tn_window *w = &p->windows[i];
        w->taps = kernel_size.values[i % kernel_size.count];
        w->stride = w->stride == TN_NONE ? w->taps : w->stride;
        if (x->shape[x->rank - p->spatial + i] == 0)
            return tn_fail(TN_ERROR_EMPTY_INPUT, op, "shape %s has no pixels", TN_SHAPE_TEXT(x));
    }
    TN_TRY(tn_count_windows(op, x, p->spatial, p->windows, p->ceil_mode, p->counts));
    int64_t taps = 1;
    for (int i = 0; i < p->spatial; i++) {
        const tn_window *w = &p->windows[i];
        if (w->padding > w->taps / 2)
            return tn_fail(TN_ERROR_BAD_ARGUMENT, op,
                           "the padding %lld is more than half the kernel size %lld",
                           (long long)w->padding, (long long)w->taps);
        if (w->taps > INT32_MAX / taps)
            return tn_fail(TN_ERROR_OVERFLOW, op, "a kernel of size %s has more than 2^31 taps",
                           tn_ints_text(kernel_size).text);
        taps *= w->taps;
    }
    return TN_OK;
}

/* Pools x [batch, channels, height, width] by two of the windows. -1 leaves an axis as it is. */
static tn_tensor *pool_plane(const char *op, const pooling *p, tn_tensor *x, int rows,
                             int columns) {
    TN_REQUIRE(op, x);
    pool_attrs attrs = {.params = {.mode = p->mode, .count_padding = p->count_padding}};
    for (int i = 0; i < 2; i++) {
        int window = i ? columns : rows;
        attrs.params.windows[i] = window < 0 ? (tn_window){1, 1, 0, 1} : p->windows[window];
        attrs.x_sizes[i] = x->shape[2 + i];
        attrs.y_sizes[i] = window < 0 ? x->shape[2 + i] : p->counts[window];
    }
    return apply_pool(op, attrs, p->mode, x, NULL);
}

/* Each plane, and then along the depth. The first of equal values is still the first. */
static tn_tensor *pool_volume(const char *op, const pooling *p, tn_tensor *x) {
    TN_REQUIRE(op, x);
    int64_t batch = x->shape[0], channels = x->shape[1], depth = x->shape[2];
    const int64_t *counts = p->counts;
    tn_tensor *wide = p->mode == TN_POOL_MEAN ? tn_astype(x, tn_compute_dtype(x->dtype)) : x;
    tn_tensor *planes = pool_plane(op, p, tn_flatten(tn_swapaxes(wide, 1, 2), 0, 1), 1, 2);
    planes = tn_reshape(planes, TN_SHAPE(batch, depth, channels, counts[1] * counts[2]));
    tn_tensor *y = pool_plane(op, p, tn_swapaxes(planes, 1, 2), 0, -1);
    return tn_astype(tn_reshape(y, TN_SHAPE(batch, channels, counts[0], counts[1], counts[2])),
                     x->dtype);
}

/* On the CPU, the kernels take a window's taps one by one, where a reduction takes vectors of them.
 */
static bool suits_reduction(const pooling *p, const tn_tensor *x) {
    const tn_window *w = &p->windows[p->spatial - 1];
    bool channels_last = x->shape[1] >= 8 && x->strides[1] == 1;
    return tn_device_of(x) == TN_CPU && !channels_last && w->taps >= LONG_WINDOW &&
           w->stride == w->taps && w->padding == 0 && w->dilation == 1 &&
           p->counts[p->spatial - 1] * w->taps <= x->shape[x->rank - 1];
}

/* Pools the last axis, whose windows lie end to end, and leaves `p` the rest to do. */
static tn_tensor *reduce_rows(pooling *p, tn_tensor *x) {
    tn_window *w = &p->windows[p->spatial - 1];
    tn_dims shape;
    tn_dims_set(&shape, tn_shape_of(x));
    shape.sizes[shape.rank - 1] = p->counts[p->spatial - 1];
    shape.sizes[shape.rank++] = w->taps;
    int64_t length = p->counts[p->spatial - 1] * w->taps;
    x = tn_reshape(length < tn_size(x, -1) ? tn_narrow(x, -1, 0, length) : x, tn_dims_ints(&shape));
    w->taps = w->stride = 1;
    if (p->mode == TN_POOL_MEAN)
        return tn_mean(tn_astype(x, tn_compute_dtype(x->dtype)), TN_AXES(-1), false);
    /* Unlike tn_max, this gives the whole gradient to the first of equal values. */
    return tn_squeeze(tn_take_along_axis(x, tn_argmax(x, TN_AXES(-1), true), -1), TN_AXES(-1));
}

static tn_tensor *pool_batch_of(const char *op, pooling *p, tn_tensor *x) {
    if (!x->error && suits_reduction(p, x)) {
        tn_tensor *rows = reduce_rows(p, x);
        return tn_astype(p->spatial == 1 ? rows : pool_batch_of(op, p, rows), x->dtype);
    }
    return p->spatial == 1   ? tn_squeeze(pool_plane(op, p, tn_unsqueeze(x, 2), -1, 0), TN_AXES(2))
           : p->spatial == 2 ? pool_plane(op, p, x, 0, 1)
                             : pool_volume(op, p, x);
}

static tn_tensor *pool(const char *op, tn_tensor *x, unsigned kinds, tn_ints kernel_size,
                       pooling *p) {
    TN_REQUIRE(op, x);
    if (tn_check_dtype(op, x->dtype, kinds) || plan_windows(op, x, kernel_size, p))
        return tn_failure();
    tn_scope_begin();
    bool single = x->rank == p->spatial + 1;
    tn_tensor *y = pool_batch_of(op, p, single ? tn_unsqueeze(x, 0) : x);
    return tn_scope_end_with(single ? tn_squeeze(y, TN_AXES(0)) : y);
}

tn_tensor *tn_max_pool(const char *op, tn_tensor *x, int spatial, tn_ints kernel_size,
                       const tn_max_pool_options *options) {
    tn_max_pool_options o = *(options ? options : TN_MAX_POOL());
    pooling p = {.mode = TN_POOL_MAX, .ceil_mode = o.ceil_mode, .spatial = spatial};
    for (int i = 0; i < spatial; i++)
        p.windows[i] = (tn_window){0, o.stride[i], o.padding[i], o.dilation[i]};
    return pool(op, x, TN_KIND_REAL, kernel_size, &p);
}

tn_tensor *tn_avg_pool(const char *op, tn_tensor *x, int spatial, tn_ints kernel_size,
                       const tn_avg_pool_options *options) {
    tn_avg_pool_options o = *(options ? options : TN_AVG_POOL());
    pooling p = {TN_POOL_MEAN, o.count_include_pad, o.ceil_mode, .spatial = spatial};
    for (int i = 0; i < spatial; i++)
        p.windows[i] = (tn_window){0, o.stride[i], o.padding[i], 1};
    return pool(op, x, TN_KIND_FLOAT, kernel_size, &p);
}

#define POOL(kind, spatial)                                                                    \
    tn_tensor *tn_##kind##_pool##spatial##d(tn_tensor *x, tn_ints kernel_size,                 \
                                            const tn_##kind##_pool_options *options) {         \
        return tn_##kind##_pool(#kind "_pool" #spatial "d", x, spatial, kernel_size, options); \
    }
POOL(max, 1)
POOL(max, 2)
POOL(max, 3)
POOL(avg, 1)
POOL(avg, 2)
POOL(avg, 3)
