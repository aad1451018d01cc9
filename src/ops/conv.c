/* Convolution. One op makes any one of x, the weight and y from the other two (kernel/conv.h), so
 * its derivatives are the same op with the roles changed. */
#include "ops/image.h"

enum { MAX_RANK = TN_MAX_SPATIAL + 2, NO_AXIS = -1 };

typedef struct {
    tn_conv_params params;
    int64_t shape[MAX_RANK], order[MAX_RANK]; /* of the result */
} conv_attrs;

static const tn_op conv_op;

/* `roles` holds the two tensors that are not the result. */
static tn_tensor *apply_conv(const char *name, const conv_attrs *attrs, tn_tensor *const *roles,
                             tn_tensor *bias) {
    tn_tensor *inputs[] = {roles[tn_conv_input_role(attrs->params.result, 0)],
                           roles[tn_conv_input_role(attrs->params.result, 1)], bias};
    return tn_apply(&(tn_call){&conv_op, name, {inputs, bias ? 3 : 2}, attrs, sizeof *attrs, 1});
}

static tn_status infer_conv(const tn_call *call, tn_tensor **outputs) {
    const conv_attrs *attrs = call->attrs;
    const tn_tensor *first = call->inputs.values[0];
    outputs[0] =
        tn_tensor_new(call->name, (tn_ints){attrs->shape, first->rank}, first->dtype, attrs->order);
    return outputs[0] ? TN_OK : tn_last_error()->code;
}

static void conv_vjp(const tn_rule *rule, tn_tensor **grads) {
    conv_attrs attrs = *(const conv_attrs *)rule->call->attrs;
    tn_conv_role result = attrs.params.result;
    tn_tensor *roles[TN_CONV_ROLES];
    roles[result] = rule->seeds[0];
    for (int i = 0; i < 2; i++)
        roles[tn_conv_input_role(result, i)] = rule->inputs[i];
    for (int i = 0; i < 2; i++) {
        const tn_tensor *input = rule->inputs[i];
        if (!rule->wanted[i])
            continue;
        attrs.params.result = tn_conv_input_role(result, i);
        for (int axis = 0; axis < input->rank; axis++)
            attrs.shape[axis] = input->shape[axis];
        if (attrs.params.result == TN_CONV_WEIGHT)
            tn_stride_order(tn_shape_of(input), input->strides, attrs.order);
        else
            tn_channels_last(input->rank, attrs.order);
        grads[i] = apply_conv(rule->call->name, &attrs, roles, NULL);
    }
    if (rule->call->inputs.count > 2 && rule->wanted[2])
        grads[2] = rule->seeds[0];
}

/* The axis of each role that a vmap's axis joins. If one of the three is the same throughout, the
 * other two grow along the axis that they share. Otherwise each call becomes a group. */
static const int shared_axes[TN_CONV_ROLES][TN_CONV_ROLES] = {[TN_CONV_X] = {NO_AXIS, 0, 1},
                                                              [TN_CONV_WEIGHT] = {0, NO_AXIS, 0},
                                                              [TN_CONV_Y] = {1, 1, NO_AXIS}};
static const int group_axes[TN_CONV_ROLES] = {1, 0, 1};

/* A batch of calls without their bias, in which input 0 or 1 is batched. */
static tn_tensor *batch_products(const tn_call *call, const bool *batched, int64_t size) {
    conv_attrs attrs = *(const conv_attrs *)call->attrs;
    tn_conv_role result = attrs.params.result, fixed = tn_conv_input_role(result, batched[0]);
    bool shares = batched[0] != batched[1] && (fixed == TN_CONV_WEIGHT || attrs.params.groups == 1);
    const int *axes = shares ? shared_axes[fixed] : group_axes;
    tn_tensor *roles[TN_CONV_ROLES] = {NULL};
    for (int i = 0; i < 2; i++) {
        tn_conv_role role = tn_conv_input_role(result, i);
        roles[role] = call->inputs.values[i];
        if (axes[role] != NO_AXIS)
            roles[role] = tn_merge_batch(tn_with_batch(roles[role], batched[i], size), axes[role]);
    }
    int64_t length = attrs.shape[axes[result]];
    if (__builtin_mul_overflow(length, size, &attrs.shape[axes[result]]) ||
        __builtin_mul_overflow(attrs.params.groups, shares ? 1 : size, &attrs.params.groups))
        return tn_error_tensor(TN_ERROR_OVERFLOW, call->name, "a batch of %lld is too large",
                               (long long)size);
    return tn_split_batch(apply_conv(call->name, &attrs, roles, NULL), axes[result], size, length);
}

static void conv_batch(const tn_call *call, const bool *batched, int64_t size,
                       tn_tensor **outputs) {
    tn_call without_bias = *call;
    without_bias.inputs.count = 2;
    outputs[0] =
        batched[0] || batched[1] ? batch_products(call, batched, size) : tn_apply(&without_bias);
    if (call->inputs.count > 2) {
        tn_tensor *bias = call->inputs.values[2];
        outputs[0] = tn_add(outputs[0], batched[2] ? tn_unsqueeze(bias, 1) : bias);
    }
}

static const tn_op conv_op = {.infer = infer_conv,
                              .primitive = TN_PRIMITIVE_CONV,
                              .saves = tn_saves_bilinear,
                              .vjp = conv_vjp,
                              .jvp = tn_jvp_bilinear,
                              .batch = conv_batch};

static tn_tensor *convolve_real(const char *op, const conv_attrs *attrs, tn_tensor *x,
                                tn_tensor *weight, tn_tensor *bias) {
    return apply_conv(op, attrs, (tn_tensor *[]){x, weight, NULL}, bias);
}

static tn_tensor *convolve_complex(const char *op, const conv_attrs *attrs, tn_tensor *x,
                                   tn_tensor *weight, tn_tensor *bias) {
    tn_tensor *a = tn_real(x), *b = tn_imag(x), *c = tn_real(weight), *d = tn_imag(weight);
    tn_tensor *real = tn_subtract(convolve_real(op, attrs, a, c, bias ? tn_real(bias) : NULL),
                                  convolve_real(op, attrs, b, d, NULL));
    tn_tensor *imag = tn_add(convolve_real(op, attrs, a, d, bias ? tn_imag(bias) : NULL),
                             convolve_real(op, attrs, b, c, NULL));
    tn_tensor *pairs = tn_stack(TN_TENSORS(real, imag), -1);
    tn_tensor *y = tn_complex_from_pairs(tn_moveaxis(pairs, TN_AXES(1), TN_AXES(-2)));
    return tn_moveaxis(y, TN_AXES(-1), TN_AXES(1));
}

static tn_status check_operands(const char *op, const tn_tensor *x, const tn_tensor *weight,
                                const tn_tensor *bias, int spatial, int64_t groups) {
    TN_TRY(tn_check_dtype(op, x->dtype, TN_KIND_INEXACT));
    TN_TRY(tn_check_same_dtype(op, x->dtype, weight->dtype));
    TN_TRY(tn_check_same_dtype(op, x->dtype, (bias ? bias : x)->dtype));
    TN_TRY(tn_check_image(op, x, spatial));
    if (weight->rank != spatial + 2)
        return tn_fail(TN_ERROR_WRONG_RANK, op, "the weight must have %d axes, but has shape %s",
                       spatial + 2, TN_SHAPE_TEXT(weight));
    int64_t in = x->shape[x->rank - spatial - 1], out = weight->shape[0];
    if (groups < 1 || in % groups != 0 || out % groups != 0)
        return tn_fail(TN_ERROR_BAD_ARGUMENT, op,
                       "%lld groups cannot share %lld channels in and %lld out", (long long)groups,
                       (long long)in, (long long)out);
    if (in / groups != weight->shape[1])
        return tn_fail(TN_ERROR_SHAPE_MISMATCH, op,
                       "input %s and weight %s do not fit: %lld channels in a group != %lld",
                       TN_SHAPE_TEXT(x), TN_SHAPE_TEXT(weight), (long long)(in / groups),
                       (long long)weight->shape[1]);
    if (bias && (bias->rank != 1 || bias->count != out))
        return tn_fail(TN_ERROR_SHAPE_MISMATCH, op,
                       "a weight of shape %s needs a bias of shape [%lld], not %s",
                       TN_SHAPE_TEXT(weight), (long long)out, TN_SHAPE_TEXT(bias));
    return TN_OK;
}

tn_tensor *tn_convolve(const char *op, tn_tensor *x, tn_tensor *weight, tn_tensor *bias,
                       int spatial, const tn_window *windows, int64_t groups) {
    TN_REQUIRE(op, x, weight, bias ? bias : x);
    if (check_operands(op, x, weight, bias, spatial, groups))
        return tn_failure();
    bool single = x->rank == spatial + 1;
    conv_attrs attrs = {.params = {.groups = groups, .result = TN_CONV_Y},
                        .shape = {single ? 1 : x->shape[0], weight->shape[0]}};
    tn_channels_last(spatial + 2, attrs.order);
    for (int i = 0; i < spatial; i++) {
        attrs.params.windows[i] = windows[i];
        attrs.params.windows[i].taps = weight->shape[i + 2];
    }
    if (tn_count_windows(op, x, spatial, attrs.params.windows, false, attrs.shape + 2))
        return tn_failure();

    tn_scope_begin();
    if (bias)
        bias = tn_reshape(bias, (tn_ints){(int64_t[]){bias->count, 1, 1, 1}, spatial + 1});
    tn_tensor *y = (tn_isdtype(x->dtype, TN_KIND_COMPLEX) ? convolve_complex : convolve_real)(
        op, &attrs, single ? tn_unsqueeze(x, 0) : x, weight, bias);
    return tn_scope_end_with(single ? tn_squeeze(y, TN_AXES(0)) : y);
}

tn_tensor *tn_conv2d(tn_tensor *x, tn_tensor *weight, tn_tensor *bias,
                     const tn_conv2d_options *options) {
    tn_conv2d_options o = *(options ? options : TN_CONV2D());
    tn_window windows[2];
    for (int i = 0; i < 2; i++)
        windows[i] = (tn_window){0, o.stride[i], o.padding[i], o.dilation[i]};
    return tn_convolve("conv2d", x, weight, bias, 2, windows, o.groups);
}
