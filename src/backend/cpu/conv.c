/* TN_PRIMITIVE_CONV: states each direction as correlations (correlate.h). */
#include "kernel/conv.h"

#include "backend/cpu/correlate.h"
#include "backend/cpu/cpu.h"
#include "backend/cpu/depthwise.h"
#include "backend/cpu/packed.h"

enum { MAX_RANK = TN_MAX_SPATIAL + 2 };
/* The axes of weight_view that follow its taps. */
enum { IN = TN_MAX_SPATIAL, GROUPS, OUT, VIEW_RANK };
/* For so few windows, the products pack a weight in less time than a copy of it takes. */
enum { FEW_WINDOWS = 2048 };

/* The tensors, with x and y as the kernels need them. */
typedef struct {
    const tn_conv_params *params;
    tn_dtype dtype;
    tn_tensor *x, *weight, *y, *bias;
    char *packed;
    bool pairs; /* the one whose windows are read is bf16: see tn_correlation */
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
    return tn_tensor_view(o->weight, (tn_ints){shape, VIEW_RANK}, strides, offset);
}

/* Whether some axes of `t`, from the slowest, step through memory as one, and with what stride. */
static bool joins(const tn_tensor *t, tn_ints axes, int64_t *stride) {
    int64_t count = 1;
    *stride = 1;
    for (int i = axes.count - 1; i >= 0; i--) {
        int64_t size = t->shape[axes.values[i]], step = t->strides[axes.values[i]];
        if (size > 1 && count > 1 && step != *stride * count)
            return false;
        *stride = size > 1 && count == 1 ? step : *stride;
        count *= size;
    }
    return true;
}

/* Has the job read its weights where they lie, if that is possible and pays. */
static bool read_in_place(tn_correlation *job, const tn_tensor *view) {
    int64_t rows, columns, windows = 1;
    for (int i = 0; i < TN_IMAGE_AXES; i++)
        windows *= job->windows.axes[i].count;
    if (job->to_weights || view->dtype != job->windows.dtype || windows > FEW_WINDOWS ||
        tn_is_depthwise(job) || tn_suits_winograd(job, true) ||
        !joins(view, TN_AXES(GROUPS, OUT), &columns))
        return false;
    bool taps_last = !joins(view, TN_AXES(0, 1, 2, IN), &rows);
    if ((taps_last && !joins(view, TN_AXES(IN, 0, 1, 2), &rows)) || (rows != 1 && columns != 1))
        return false;
    job->weights = tn_address(view), job->taps_last = taps_last;
    job->weight_strides[0] = rows, job->weight_strides[1] = columns;
    return true;
}

static tn_status correlate_pairs(tn_correlation job, tn_tensor *view) {
    tn_tensor *dense = tn_cpu_dense(view, TN_BF16, (int64_t[]){GROUPS, OUT, 0, 1, 2, IN});
    if (!dense)
        return tn_raised();
    job.pairs = true, job.in /= 2, job.weights = tn_address(dense);
    job.weight_strides[0] = 1, job.weight_strides[1] = tn_depth_of(&job);
    for (int i = 0; i < TN_IMAGE_AXES; i++)
        job.windows.image.strides[i] /= 2;
    tn_status status = tn_correlate_directly(&job);
    tn_release(dense);
    return status;
}

static tn_status correlate_dense(tn_correlation job, tn_tensor *view) {
    tn_tensor *dense =
        (job.to_weights ? tn_cpu_dense_target : tn_cpu_dense)(view, job.windows.dtype, NULL);
    if (!dense)
        return tn_raised();
    job.weights = tn_address(dense);
    tn_status status = tn_suits_winograd(&job, false) ? tn_correlate_by_winograd(&job)
                                                      : tn_correlate_directly(&job);
    if (!status && job.to_weights && dense != view)
        status = tn_cpu_copy(view, dense);
    tn_release(dense);
    return status;
}

static tn_status correlate(const operands *o, tn_correlation job, const tap_choice *taps) {
    tn_tensor *view = weight_view(o, &job, taps);
    tn_status status = !view                       ? tn_raised()
                       : o->pairs                  ? correlate_pairs(job, view)
                       : read_in_place(&job, view) ? tn_correlate_directly(&job)
                                                   : correlate_dense(job, view);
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
    return done ? TN_OK : correlate(o, job, all);
}

tn_correlation tn_forward_correlation(const tn_conv_params *params, tn_tensor *x, tn_tensor *y) {
    return correlation_of_x(&(operands){params, tn_compute_dtype(y->dtype), .x = x, .y = y});
}

/* Chooses each phase of the image's axes from `axis` on, and runs those that some tap reaches. */
static tn_status correlate_phases(const operands *o, tn_correlation job, tap_choice *taps,
                                  int axis) {
    if (axis == TN_IMAGE_AXES)
        return correlate(o, job, taps);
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

static bool suits_pairs(const tn_conv_params *params, tn_tensor *const *roles) {
    tn_tensor *source = roles[params->result == TN_CONV_X ? TN_CONV_Y : TN_CONV_X];
    int64_t in = source->shape[1] / params->groups;
    if (source->dtype != TN_BF16 || params->result == TN_CONV_WEIGHT || in % 2 || in < 4 ||
        !tn_find_bf16_gemm() ||
        ((uintptr_t)tn_address(source) | (uintptr_t)tn_address(roles[TN_CONV_WEIGHT])) % 4)
        return false;
    /* Winograd's method saves more, once there are windows enough to make up for its weights. */
    tn_correlation job = tn_forward_correlation(params, roles[TN_CONV_X], roles[TN_CONV_Y]);
    return 2 * tn_winograd_cost(&job, 4) + 4096 > tn_direct_cost(&job);
}

/* x or y as the kernels take it. But for pairs, the one whose windows are read may keep any layout.
 */
static tn_tensor *prepare(const operands *o, tn_tensor *t, tn_conv_role role) {
    tn_conv_role result = o->params->result;
    int64_t order[MAX_RANK];
    tn_channels_last(t->rank, order);
    if (role == result)
        return tn_cpu_dense_target(t, o->dtype, order);
    if (t->dtype == o->dtype && (role == TN_CONV_X || result == TN_CONV_X))
        return tn_retain(t);
    return tn_cpu_dense(t, o->pairs ? TN_BF16 : o->dtype, order);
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
    o.pairs = !o.packed && suits_pairs(params, roles);
    bool ready = (o.x = prepare(&o, roles[TN_CONV_X], TN_CONV_X)) &&
                 (o.y = prepare(&o, roles[TN_CONV_Y], TN_CONV_Y)) &&
                 (!bias || (o.bias = tn_cpu_dense(bias, o.dtype, NULL)));
    tn_status status = !ready                ? tn_raised()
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
