/* Convolution. One op makes any one of x, the weight and y from the other two (kernel/conv.h), so
 * its derivatives are the same op with the roles changed. */
#include "ops/autocast.h"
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
    return outputs[0] ? TN_OK : tn_raised();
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
    if (attrs->params.result == TN_CONV_Y)
        return apply_conv(op, attrs, (tn_tensor *[]){x, weight, NULL}, bias);
    return tn_add_terms(apply_conv(op, attrs, (tn_tensor *[]){NULL, weight, x}, NULL), bias);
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

/* A transposed convolution's weight has the input's channels first. */
static tn_status check_operands(const char *op, tn_tensor *const *operands, int spatial,
                                int64_t groups, bool transposed) {
    tn_tensor *x = operands[0], *weight = operands[1], *bias = operands[2];
    TN_TRY(tn_check_tensors(op, TN_TENSORS(x, weight, bias ? bias : x)));
    TN_TRY(tn_check_dtype(op, x->dtype, TN_KIND_INEXACT));
    TN_TRY(tn_check_same_dtype(op, x->dtype, weight->dtype));
    TN_TRY(tn_check_same_dtype(op, x->dtype, (bias ? bias : x)->dtype));
    TN_TRY(tn_check_image(op, x, spatial));
    if (weight->rank != spatial + 2)
        return tn_fail(TN_ERROR_WRONG_RANK, op, "the weight must have %d axes, but has shape %s",
                       spatial + 2, TN_SHAPE_TEXT(weight));
    int64_t in = x->shape[x->rank - spatial - 1], out = weight->shape[transposed];
    if (groups < 1 || in % groups != 0 ||
        (transposed ? __builtin_mul_overflow(out, groups, &out) : out % groups != 0))
        return tn_fail(TN_ERROR_BAD_ARGUMENT, op,
                       "%lld groups cannot share %lld channels in and %lld out", (long long)groups,
                       (long long)in, (long long)out);
    int64_t read = transposed ? in : in / groups;
    if (read != weight->shape[!transposed])
        return tn_fail(TN_ERROR_SHAPE_MISMATCH, op,
                       "input %s and weight %s do not fit: %lld channels%s != %lld",
                       TN_SHAPE_TEXT(x), TN_SHAPE_TEXT(weight), (long long)read,
                       transposed ? "" : " in a group", (long long)weight->shape[!transposed]);
    if (bias && (bias->rank != 1 || bias->count != out))
        return tn_fail(TN_ERROR_SHAPE_MISMATCH, op,
                       "a weight of shape %s needs a bias of shape [%lld], not %s",
                       TN_SHAPE_TEXT(weight), (long long)out, TN_SHAPE_TEXT(bias));
    return TN_OK;
}

/* All but the result's spatial sizes. The windows' taps are taken from the weight. */
static conv_attrs attrs_for(const tn_tensor *x, const tn_tensor *weight, const tn_window *windows,
                            int64_t groups, tn_conv_role result) {
    conv_attrs attrs = {
        .params = {.groups = groups, .result = result},
        .shape = {x->rank < weight->rank ? 1 : x->shape[0],
                  result == TN_CONV_Y ? weight->shape[0] : weight->shape[1] * groups}};
    tn_channels_last(weight->rank, attrs.order);
    for (int i = 0; i < weight->rank - 2; i++) {
        attrs.params.windows[i] = windows[i];
        attrs.params.windows[i].taps = weight->shape[i + 2];
    }
    return attrs;
}

static tn_tensor *convolve_checked(const char *op, const conv_attrs *attrs, tn_tensor *x,
                                   tn_tensor *weight, tn_tensor *bias) {
    TN_REQUIRE(op, x);
    bool single = x->rank < weight->rank;
    tn_scope_begin();
    tn_tensor *y = (tn_isdtype(x->dtype, TN_KIND_COMPLEX) ? convolve_complex : convolve_real)(
        op, attrs, single ? tn_unsqueeze(x, 0) : x, weight,
        bias ? tn_per_channel(bias, weight->rank - 2) : NULL);
    return tn_scope_end_with(single ? tn_squeeze(y, TN_AXES(0)) : y);
}

tn_tensor *tn_convolve(const char *op, tn_tensor *x, tn_tensor *weight, tn_tensor *bias,
                       int spatial, const tn_window *windows, int64_t groups) {
    if (check_operands(op, TN_TENSORS(x, weight, bias).values, spatial, groups, false))
        return tn_failure();
    conv_attrs attrs = attrs_for(x, weight, windows, groups, TN_CONV_Y);
    if (tn_count_windows(op, x, spatial, attrs.params.windows, false, attrs.shape + 2))
        return tn_failure();
    return convolve_checked(op, &attrs, x, weight, bias);
}

/* `x` with the padding that the primitive cannot give it, which `windows` then lack: any but zeros,
 * and the odd entry of TN_SAME. */
static tn_tensor *padded(const char *op, tn_tensor *x, const tn_tensor *weight, tn_window *windows,
                         tn_pad_mode mode) {
    int64_t widths[MAX_RANK][2] = {{0}};
    int spatial = weight->rank - 2;
    bool any = false;
    for (int i = 0; i < spatial; i++) {
        tn_window *w = &windows[i];
        int64_t *pair = widths[x->rank - spatial + i], total = 0;
        if (w->padding == TN_SAME) {
            if (w->stride != 1)
                return tn_error_tensor(TN_ERROR_BAD_ARGUMENT, op,
                                       "a padding of \"same\" needs a stride of 1, not %lld",
                                       (long long)w->stride);
            if (__builtin_mul_overflow(weight->shape[i + 2] - 1, w->dilation, &total) || total < 0)
                total = 0; /* tn_count_windows names the fault */
            w->padding = total / 2;
        }
        if (mode != TN_PAD_CONSTANT && w->padding > 0)
            pair[0] = w->padding, w->padding = 0;
        pair[1] = pair[0] + total % 2;
        any |= pair[1] > 0;
    }
    return any ? tn_pad(x, (tn_ints){*widths, 2 * x->rank}, TN_PAD(.mode = mode)) : x;
}

/* The size of an axis whose windows number `count`, and `extra` more entries. */
static tn_status transposed_size(const char *op, const tn_window *w, int64_t count, int64_t extra,
                                 int64_t *size) {
    TN_TRY(tn_check_window(op, w, count));
    if (extra < 0 || (extra >= w->stride && extra >= w->dilation))
        return tn_fail(
            TN_ERROR_BAD_ARGUMENT, op,
            "output_padding %lld must be from 0 to below the stride %lld or the dilation "
            "%lld",
            (long long)extra, (long long)w->stride, (long long)w->dilation);
    __int128 wide = (__int128)(count - 1) * w->stride - 2 * (__int128)w->padding +
                    (__int128)(w->taps - 1) * w->dilation + extra + 1;
    if (count < 1 || wide < 1)
        return tn_fail(TN_ERROR_BAD_ARGUMENT, op,
                       "an axis of %lld entries, with a padding of %lld, leaves no result",
                       (long long)count, (long long)w->padding);
    *size = wide > INT64_MAX ? INT64_MAX : (int64_t)wide;
    return tn_check_window(op, w, *size);
}

/* The gradient of a convolution by its input. An output padding of a stride or more makes room for
 * more windows than `x` has entries, and those are zeros. */
static tn_tensor *convolve_transposed(const char *op, tn_tensor *const *operands,
                                      const tn_window *windows, const tn_conv_options *o) {
    tn_tensor *x = operands[0], *weight = operands[1];
    if (o->padding_mode != TN_PAD_CONSTANT || o->padding[0] == TN_SAME)
        return tn_error_tensor(TN_ERROR_BAD_ARGUMENT, op,
                               "the padding must be numbers, and its mode zeros");
    conv_attrs attrs = attrs_for(x, weight, windows, o->groups, TN_CONV_X);
    int64_t widths[MAX_RANK][2] = {{0}};
    int spatial = weight->rank - 2;
    bool any = false;
    for (int i = 0; i < spatial; i++) {
        int axis = x->rank - spatial + i;
        if (transposed_size(op, &attrs.params.windows[i], x->shape[axis], o->output_padding[i],
                            &attrs.shape[i + 2]))
            return tn_failure();
        any |= (widths[axis][1] = o->output_padding[i] / o->stride[i]) > 0;
    }
    x = any ? tn_pad(x, (tn_ints){*widths, 2 * x->rank}, NULL) : x;
    return convolve_checked(op, &attrs, x, weight, operands[2]);
}

static tn_tensor *convolve(const char *op, tn_tensor **operands, int spatial, bool transposed,
                           const tn_conv_options *options) {
    const tn_conv_options o = options ? *options : *TN_CONV();
    tn_window windows[TN_MAX_SPATIAL];
    for (int i = 0; i < TN_MAX_SPATIAL; i++)
        windows[i] = (tn_window){0, o.stride[i], o.padding[i], o.dilation[i]};
    tn_scope_begin();
    tn_autocast_product(operands, 3);
    if (check_operands(op, operands, spatial, o.groups, transposed))
        return tn_scope_end_with(tn_failure());
    if (transposed)
        return tn_scope_end_with(convolve_transposed(op, operands, windows, &o));
    tn_tensor *x = padded(op, operands[0], operands[1], windows, o.padding_mode);
    return tn_scope_end_with(
        tn_convolve(op, x, operands[1], operands[2], spatial, windows, o.groups));
}

#define CONVOLUTION(name, spatial, transposed)                                                  \
    tn_tensor *tn_##name(tn_tensor *x, tn_tensor *weight, tn_tensor *bias,                      \
                         const tn_conv_options *options) {                                      \
        return convolve(#name, (tn_tensor *[]){x, weight, bias}, spatial, transposed, options); \
    }
CONVOLUTION(conv1d, 1, false)
CONVOLUTION(conv2d, 2, false)
CONVOLUTION(conv3d, 3, false)
CONVOLUTION(conv_transpose1d, 1, true)
CONVOLUTION(conv_transpose2d, 2, true)
CONVOLUTION(conv_transpose3d, 3, true)
