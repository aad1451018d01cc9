/* TN_PRIMITIVE_CONV: states each direction as correlations (correlate.h). */
#include "kernel/conv.h"

#include "backend/cpu/correlate.h"
#include "backend/cpu/cpu.h"
#include "backend/cpu/packed.h"

enum { MAX_RANK = TN_MAX_SPATIAL + 2 };

/* The tensors, with x and y as the kernels need them. */
typedef struct {
    const tn_conv_params *params;
    tn_dtype dtype;
    tn_tensor *x, *weight, *y, *bias;
    char *packed;
} operands;

/* The taps of the weight that a correlation uses along one axis. */
typedef struct {
    int64_t first, step;
} tap_choice;

/* A tensor's axis for an image's depth, height or width; less than 2 if it has none. */
static int tensor_axis(const tn_tensor *t, int image_axis) {
    return t->rank - TN_IMAGE_AXES + image_axis;
}

static tn_image image_of(const tn_tensor *t) {
    tn_image image = {tn_address(t), {t->shape[0], 1, 1, 1}, {t->strides[0]}, t->strides[1]};
    for (int i = 1; i < TN_IMAGE_AXES; i++) {
        int axis = tensor_axis(t, i);
        if (axis >= 2)
            image.sizes[i] = t->shape[axis], image.strides[i] = t->strides[axis];
    }
    return image;
}

static tn_window window_of(const operands *o, int image_axis) {
    int axis = tensor_axis(o->x, image_axis);
    return image_axis > 0 && axis >= 2 ? o->params->windows[axis - 2] : (tn_window){1, 1, 0, 1};
}

/* The weight as [taps..., in, groups, out]. Towards x, its two kinds of channel change places. */
static tn_tensor *weight_view(const operands *o, const tn_correlation *job,
                              const tap_choice *taps) {
    tn_image weight = image_of(o->weight);
    int64_t y_stride = weight.strides[0], x_stride = weight.channel_stride;
    bool to_x = o->params->result == TN_CONV_X;
    int64_t shape[] = {0, 0, 0, job->in, job->groups, job->out}, offset = o->weight->offset;
    int64_t strides[] = {0,
                         0,
                         0,
                         to_x ? y_stride : x_stride,
                         weight.sizes[0] / job->groups * y_stride,
                         to_x ? x_stride : y_stride};
    for (int i = 1; i < TN_IMAGE_AXES; i++) {
        shape[i - 1] = job->windows.axes[i].taps;
        strides[i - 1] = shape[i - 1] > 1 ? taps[i].step * weight.strides[i] : 0;
        offset += taps[i].first * weight.strides[i];
    }
    return tn_tensor_view(o->weight, (tn_ints){shape, 6}, strides, offset);
}

static tn_status correlate(const operands *o, tn_correlation *job, const tap_choice *taps) {
    tn_tensor *view = weight_view(o, job, taps), *dense = NULL;
    if (view)
        dense = (job->to_weights ? tn_cpu_dense_target : tn_cpu_dense)(view, o->dtype, NULL);
    tn_status status = dense ? TN_OK : tn_last_error()->code;
    if (dense) {
        job->weights = tn_address(dense);
        status =
            tn_suits_winograd(job) ? tn_correlate_by_winograd(job) : tn_correlate_directly(job);
    }
    if (!status && job->to_weights && dense != view)
        status = tn_cpu_copy(view, dense);
    tn_release(dense);
    tn_release(view);
    return status;
}

static tn_correlation correlation_of(const operands *o, const tn_tensor *source,
                                     const tn_tensor *target) {
    int64_t groups = o->params->groups;
    return (tn_correlation){.windows = {.dtype = o->dtype, .image = image_of(source)},
                            .target = image_of(target),
                            .groups = groups,
                            .in = source->shape[1] / groups,
                            .out = target->shape[1] / groups,
                            .bias = o->bias ? tn_address(o->bias) : NULL,
                            .to_weights = o->params->result == TN_CONV_WEIGHT};
}

static tn_correlation correlation_of_x(const operands *o) {
    tn_correlation job = correlation_of(o, o->x, o->y);
    for (int i = 0; i < TN_IMAGE_AXES; i++) {
        tn_window w = window_of(o, i);
        job.windows.axes[i] =
            (tn_window_axis){job.target.sizes[i], w.taps, w.stride, w.dilation, -w.padding};
    }
    return job;
}

static tn_status correlate_x(const operands *o) {
    static const tap_choice all[TN_IMAGE_AXES] = {{0, 1}, {0, 1}, {0, 1}, {0, 1}};
    tn_correlation job = correlation_of_x(o);
    bool done = false;
    TN_TRY(o->packed ? tn_correlate_packed(&job, o->params->packing, o->packed, &done) : TN_OK);
    return done ? TN_OK : correlate(o, &job, all);
}

tn_correlation tn_forward_correlation(const tn_conv_params *params, tn_tensor *x, tn_tensor *y) {
    return correlation_of_x(&(operands){params, tn_compute_dtype(y->dtype), .x = x, .y = y});
}

/* Chooses each phase of the image's axes from `axis` on, and runs those that some tap reaches. */
static tn_status correlate_phases(const operands *o, tn_correlation job, tap_choice *taps,
                                  int axis) {
    if (axis == TN_IMAGE_AXES)
        return correlate(o, &job, taps);
    tn_window w = window_of(o, axis);
    tn_image whole = job.target;
    for (int64_t phase = 0; phase < w.stride && phase < whole.sizes[axis]; phase++) {
        tn_conv_phase reach = tn_conv_phase_of(w, whole.sizes[axis], phase);
        if (!reach.taps)
            continue;
        int64_t count = reach.pixels;
        job.windows.axes[axis] =
            (tn_window_axis){count, reach.taps, 1, reach.dilation, reach.first_window};
        taps[axis] = (tap_choice){reach.first_tap, reach.tap_step};
        job.target.data = whole.data + phase * whole.strides[axis] * tn_itemsize(o->dtype);
        job.target.sizes[axis] = count;
        job.target.strides[axis] = count > 1 ? w.stride * whole.strides[axis] : 0;
        TN_TRY(correlate_phases(o, job, taps, axis + 1));
    }
    return TN_OK;
}

static tn_status correlate_y(const operands *o) {
    if (!tn_conv_reaches_all_phases(o->params, o->x->rank - 2))
        TN_TRY(tn_cpu_zero(o->x));
    tap_choice taps[TN_IMAGE_AXES];
    return correlate_phases(o, correlation_of(o, o->y, o->x), taps, 0);
}

/* x or y in `dtype`. The one whose windows are read may keep any layout. */
static tn_tensor *prepare(tn_tensor *t, tn_conv_role role, tn_conv_role result, tn_dtype dtype) {
    int64_t order[MAX_RANK];
    tn_channels_last(t->rank, order);
    if (role == result)
        return tn_cpu_dense_target(t, dtype, order);
    if (t->dtype == dtype && (role == TN_CONV_X || result == TN_CONV_X))
        return tn_retain(t);
    return tn_cpu_dense(t, dtype, order);
}

tn_status tn_cpu_conv(const tn_launch *launch) {
    const tn_conv_params *params = launch->params;
    tn_conv_role result = params->result;
    tn_tensor *const *inputs = launch->inputs.values, *output = launch->outputs.values[0];
    int count = launch->inputs.count - (params->packing != TN_UNPACKED);
    tn_tensor *bias = count > 2 ? inputs[2] : NULL, *roles[TN_CONV_ROLES];
    if (inputs[0]->count == 0 || inputs[1]->count == 0)
        return bias ? tn_cpu_copy(output, bias) : tn_cpu_zero(output);
    roles[result] = output;
    for (int i = 0; i < 2; i++)
        roles[tn_conv_input_role(result, i)] = inputs[i];

    operands o = {params, tn_compute_dtype(output->dtype), .weight = roles[TN_CONV_WEIGHT]};
    o.packed = params->packing ? inputs[count]->storage->data : NULL;
    bool ready = (o.x = prepare(roles[TN_CONV_X], TN_CONV_X, result, o.dtype)) &&
                 (o.y = prepare(roles[TN_CONV_Y], TN_CONV_Y, result, o.dtype)) &&
                 (!bias || (o.bias = tn_cpu_dense(bias, o.dtype, NULL)));
    tn_status status = !ready                ? tn_last_error()->code
                       : result == TN_CONV_X ? correlate_y(&o)
                                             : correlate_x(&o);
    tn_tensor *made = result == TN_CONV_X ? o.x : result == TN_CONV_Y ? o.y : output;
    if (!status && made != output)
        status = tn_cpu_copy(output, made);
    tn_release(o.x);
    tn_release(o.y);
    tn_release(o.bias);
    return status;
}
