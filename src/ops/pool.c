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
            return tn_last_error()->code;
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

/* Completes the windows with the kernel's size, and counts them. */
static tn_status plan_windows(const char *op, const tn_tensor *x, tn_ints kernel_size,
                              bool ceil_mode, pool_attrs *attrs) {
    TN_TRY(tn_check_image(op, x, 2));
    TN_TRY(tn_check_ints(op, kernel_size));
    if (kernel_size.count != 1 && kernel_size.count != 2)
        return tn_fail(TN_ERROR_BAD_ARGUMENT, op,
                       "the kernel size must be one or two numbers, not %s",
                       tn_ints_text(kernel_size).text);
    tn_window *windows = attrs->params.windows;
    for (int i = 0; i < 2; i++) {
        windows[i].taps = kernel_size.values[i % kernel_size.count];
        if (windows[i].stride == TN_NONE)
            windows[i].stride = windows[i].taps;
        attrs->x_sizes[i] = x->shape[x->rank - 2 + i];
        if (attrs->x_sizes[i] == 0)
            return tn_fail(TN_ERROR_EMPTY_INPUT, op, "shape %s has no pixels", TN_SHAPE_TEXT(x));
    }
    TN_TRY(tn_count_windows(op, x, 2, windows, ceil_mode, attrs->y_sizes));
    for (int i = 0; i < 2; i++)
        if (windows[i].padding > windows[i].taps / 2)
            return tn_fail(TN_ERROR_BAD_ARGUMENT, op,
                           "the padding %lld is more than half the kernel size %lld",
                           (long long)windows[i].padding, (long long)windows[i].taps);
    if (windows[0].taps > INT32_MAX / windows[1].taps)
        return tn_fail(TN_ERROR_OVERFLOW, op, "a kernel of size %s has more than 2^31 taps",
                       tn_ints_text(kernel_size).text);
    return TN_OK;
}

static tn_tensor *pool(const char *op, tn_tensor *x, unsigned kinds, tn_ints kernel_size,
                       bool ceil_mode, pool_attrs attrs) {
    TN_REQUIRE(op, x);
    if (tn_check_dtype(op, x->dtype, kinds) || plan_windows(op, x, kernel_size, ceil_mode, &attrs))
        return tn_failure();
    tn_scope_begin();
    bool single = x->rank == 3;
    tn_tensor *y = apply_pool(op, attrs, attrs.params.mode, single ? tn_unsqueeze(x, 0) : x, NULL);
    return tn_scope_end_with(single ? tn_squeeze(y, TN_AXES(0)) : y);
}

tn_tensor *tn_max_pool2d(tn_tensor *x, tn_ints kernel_size, const tn_max_pool2d_options *options) {
    tn_max_pool2d_options o = *(options ? options : TN_MAX_POOL2D());
    pool_attrs attrs = {.params.mode = TN_POOL_MAX};
    for (int i = 0; i < 2; i++)
        attrs.params.windows[i] = (tn_window){0, o.stride[i], o.padding[i], o.dilation[i]};
    return pool("max_pool2d", x, TN_KIND_REAL, kernel_size, o.ceil_mode, attrs);
}

tn_tensor *tn_avg_pool2d(tn_tensor *x, tn_ints kernel_size, const tn_avg_pool2d_options *options) {
    tn_avg_pool2d_options o = *(options ? options : TN_AVG_POOL2D());
    pool_attrs attrs = {.params = {.mode = TN_POOL_MEAN, .count_padding = o.count_include_pad}};
    for (int i = 0; i < 2; i++)
        attrs.params.windows[i] = (tn_window){0, o.stride[i], o.padding[i], 1};
    return pool("avg_pool2d", x, TN_KIND_FLOAT, kernel_size, o.ceil_mode, attrs);
}
