/* CONV: states each direction as a contraction, whose first factor is the image that is read
 * through windows. */
#include "kernel/conv.h"

#include "backend/gpu/product.h"

#include <stdlib.h>

enum { FIRST_SPATIAL = 2 };

typedef struct {
    tn_gpu *gpu;
    const char *op;
    const tn_conv_params *params;
    tn_tensor *operands[COORDINATES];
    int operand_of[TN_CONV_ROLES];
    tn_conv_phase phases[TN_MAX_SPATIAL]; /* towards x */
    int64_t firsts[TN_MAX_SPATIAL];       /* the first pixel of each of those */
} convolution;

static const tn_tensor *tensor_of(const convolution *conv, tn_conv_role role) {
    return conv->operands[conv->operand_of[role]];
}

/* A loop that steps x, the weight and y by so many elements along an axis of each. */
typedef struct {
    int axis;
    int64_t elements;
} stepping;

static tn_axis loop_of(const convolution *conv, int64_t size, stepping x, stepping weight,
                       stepping y) {
    const stepping steps[] = {x, weight, y};
    tn_axis axis = {.size = size};
    for (tn_conv_role role = 0; size > 1 && role < TN_CONV_ROLES; role++)
        axis.strides[conv->operand_of[role]] =
            steps[role].elements * tn_gpu_step(tensor_of(conv, role), steps[role].axis);
    if (y.axis == 1)
        axis.strides[BIAS] = y.elements * tn_gpu_step(conv->operands[BIAS], 0);
    return axis;
}

/* The loops that are summed over, from the shortest step in the image. */
typedef struct {
    int rank;
    tn_axis axes[TN_MAX_SPATIAL + 1];
} depth_axes;

static void add_loop(tn_gpu_contraction *c, depth_axes *depth, bool summed, tn_axis axis) {
    if (!summed) {
        tn_gpu_contraction_add(c, &axis);
        return;
    }
    int at = depth->rank++;
    int64_t step = llabs(axis.strides[FACTOR_A]);
    for (; at > 0 && llabs(depth->axes[at - 1].strides[FACTOR_A]) > step; at--)
        depth->axes[at] = depth->axes[at - 1];
    depth->axes[at] = axis;
}

static const stepping still = {0, 0};

static void add_channels(const convolution *conv, tn_gpu_contraction *c, depth_axes *depth) {
    const tn_tensor *weight = tensor_of(conv, TN_CONV_WEIGHT);
    tn_conv_role result = conv->params->result;
    int64_t groups = conv->params->groups, in = weight->shape[1], out = weight->shape[0] / groups;
    stepping outer = {0, 1}, inner = {1, 1};
    add_loop(c, depth, result == TN_CONV_WEIGHT,
             loop_of(conv, tensor_of(conv, TN_CONV_X)->shape[0], outer, still, outer));
    add_loop(c, depth, false,
             loop_of(conv, groups, (stepping){1, in}, (stepping){0, out}, (stepping){1, out}));
    add_loop(c, depth, result == TN_CONV_Y, loop_of(conv, in, inner, inner, still));
    add_loop(c, depth, result == TN_CONV_X, loop_of(conv, out, still, outer, inner));
}

/* The windows and taps along spatial axis `i`. */
static void add_spatial(const convolution *conv, tn_gpu_contraction *c, depth_axes *depth, int i) {
    int axis = FIRST_SPATIAL + i;
    tn_window w = conv->params->windows[i];
    tn_conv_role result = conv->params->result;
    stepping one = {axis, 1};
    tn_axis windows, taps;
    if (result == TN_CONV_X) {
        tn_conv_phase phase = conv->phases[i];
        windows = loop_of(conv, phase.pixels, (stepping){axis, w.stride}, still, one);
        taps = loop_of(conv, phase.taps, still, (stepping){axis, phase.tap_step},
                       (stepping){axis, phase.dilation});
        c->addresses[PRODUCT] += conv->firsts[i] * tn_gpu_step(conv->operands[PRODUCT], axis);
        c->addresses[FACTOR_B] += phase.first_tap * tn_gpu_step(conv->operands[FACTOR_B], axis);
        w = (tn_window){phase.taps, 1, -phase.first_window, phase.dilation};
    } else {
        int64_t count = tensor_of(conv, TN_CONV_Y)->shape[axis];
        windows = loop_of(conv, count, (stepping){axis, w.stride}, still, one);
        taps = loop_of(conv, w.taps, (stepping){axis, w.dilation}, one, still);
    }
    windows.strides[COORDINATES + i] = w.stride;
    taps.strides[COORDINATES + i] = w.dilation;
    c->origins[i] = -w.padding;
    c->limits[i] = conv->operands[FACTOR_A]->shape[axis];
    c->origin_offset -= w.padding * tn_gpu_step(conv->operands[FACTOR_A], axis);
    add_loop(c, depth, result == TN_CONV_WEIGHT, windows);
    add_loop(c, depth, result != TN_CONV_WEIGHT, taps);
}

static tn_status contract(const convolution *conv) {
    tn_gpu_contraction c;
    depth_axes depth = {0};
    tn_gpu_contraction_begin(&c, conv->op, conv->operands);
    c.bounded_axes = conv->operands[PRODUCT]->rank - FIRST_SPATIAL;
    add_channels(conv, &c, &depth);
    for (int i = 0; i < c.bounded_axes; i++)
        add_spatial(conv, &c, &depth, i);
    for (int i = 0; i < depth.rank; i++)
        tn_gpu_nest_add(&c.depth, &depth.axes[i]);
    return tn_gpu_contract(conv->gpu, &c);
}

/* Runs each phase of the spatial axes from `i` on that some tap reaches. */
static tn_status contract_phases(convolution *conv, int i) {
    const tn_tensor *x = conv->operands[PRODUCT];
    if (FIRST_SPATIAL + i == x->rank)
        return contract(conv);
    tn_window w = conv->params->windows[i];
    int64_t size = x->shape[FIRST_SPATIAL + i];
    for (int64_t first = 0; first < w.stride && first < size; first++) {
        conv->firsts[i] = first;
        conv->phases[i] = tn_conv_phase_of(w, size, first);
        if (conv->phases[i].taps)
            TN_TRY(contract_phases(conv, i + 1));
    }
    return TN_OK;
}

tn_status tn_gpu_conv(tn_gpu *gpu, const tn_launch *launch) {
    const tn_conv_params *params = launch->params;
    tn_tensor *const *inputs = launch->inputs.values, *output = launch->outputs.values[0];
    tn_tensor *bias = launch->inputs.count > 2 ? inputs[2] : NULL;
    if (inputs[0]->count == 0 || inputs[1]->count == 0)
        return bias ? tn_gpu_copy(gpu, output, bias) : tn_gpu_zero(gpu, output);
    convolution conv = {gpu, launch->op, params, .operands = {[PRODUCT] = output, [BIAS] = bias}};
    bool to_x = params->result == TN_CONV_X;
    conv.operand_of[params->result] = PRODUCT;
    for (int i = 0; i < 2; i++) {
        int factor = i == to_x ? FACTOR_A : FACTOR_B;
        conv.operands[factor] = inputs[i];
        conv.operand_of[tn_conv_input_role(params->result, i)] = factor;
    }
    if (!to_x)
        return contract(&conv);
    if (!tn_conv_reaches_all_phases(params, output->rank - FIRST_SPATIAL))
        TN_TRY(tn_gpu_zero(gpu, output));
    return contract_phases(&conv, 0);
}
