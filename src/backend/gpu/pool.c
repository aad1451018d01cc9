/* POOL: walks the result in its order in memory, and reads the rest where it lies. */
#include "backend/gpu/generic.h"
#include "kernel/conv.h"

enum { HEIGHT = 2, WIDTH = 3, RANK = 4 };
/* Sums of a few offsets or pixel numbers below this fit 31 bits. */
enum { NARROW_LIMIT = 1 << 29 };
/* With so many results, a GPU stays busy though each thread takes several images. */
enum { MANY_ELEMENTS = 1 << 18 };

static pool_axis axis_of(const tn_pool_params *params, tn_tensor *const *operands, int axis) {
    int64_t padding = params->windows[axis - HEIGHT].padding;
    return (pool_axis){operands[POOL_X]->shape[axis],
                       operands[POOL_Y]->shape[axis],
                       padding,
                       params->count_padding ? padding : 0,
                       {tn_gpu_step(operands[POOL_X], axis), tn_gpu_step(operands[POOL_Y], axis),
                        tn_gpu_step(operands[POOL_TAPS], axis)}};
}

static bool is_wide(const tn_pool_params *params, tn_tensor *const *operands) {
    bool wide = false;
    for (int k = 0; k <= POOL_TAPS; k++)
        wide |= operands[k] &&
                (operands[k]->storage->bytes > INT32_MAX || operands[k]->count > NARROW_LIMIT);
    for (const tn_window *w = params->windows; w < params->windows + 2; w++)
        wide |= w->stride > NARROW_LIMIT || w->dilation > NARROW_LIMIT / w->taps;
    return wide;
}

static void plan_loops(tn_gpu_nest *nest, const tn_tensor *result, tn_tensor *const *operands,
                       int64_t images) {
    int64_t order[RANK];
    tn_stride_order(tn_shape_of(result), result->strides, order);
    tn_gpu_nest_begin(nest);
    for (int i = RANK - 1; i >= 0; i--) {
        int64_t together = order[i] == 0 ? images : 1;
        tn_axis axis = {result->shape[order[i]] / together,
                        {[POOL_ROW] = order[i] == HEIGHT, [POOL_COLUMN] = order[i] == WIDTH}};
        for (int k = 0; order[i] < HEIGHT && k <= POOL_TAPS; k++)
            axis.strides[k] = together * tn_gpu_step(operands[k], (int)order[i]);
        tn_gpu_nest_add(nest, &axis);
    }
}

tn_status tn_gpu_pool(tn_gpu *gpu, const tn_launch *launch) {
    const tn_pool_params *params = launch->params;
    const tn_window *down = &params->windows[0], *across = &params->windows[1];
    tn_tensor *input = launch->inputs.values[0], *result = launch->outputs.values[0];
    bool to_x = tn_pool_makes_x(params->mode), to_taps = params->mode == TN_POOL_MAX;
    tn_tensors with_taps = to_taps ? launch->outputs : launch->inputs;
    tn_tensor *taps = with_taps.count > 1 ? with_taps.values[1] : NULL;
    tn_tensor *operands[] = {to_x ? result : input, to_x ? input : result, taps};
    tn_gpu_nest nest;
    int64_t images = result->count >= MANY_ELEMENTS ? MOST_POOL_IMAGES : 1;
    while (result->shape[0] % images)
        images /= 2;
    plan_loops(&nest, result, operands, images);
    pool_job job = {
        nest.count,
        axis_of(params, operands, HEIGHT),
        axis_of(params, operands, WIDTH),
        {tn_gpu_step(operands[POOL_X], 0), tn_gpu_step(operands[POOL_Y], 0), tn_gpu_step(taps, 0)}};
    return tn_gpu_run_generic(
        gpu, &(tn_gpu_generic){.name = "pool",
                               .op = launch->op,
                               .number = input->dtype == TN_F64 && !to_taps ? TN_F64 : TN_F32,
                               .settings = {{"DTYPE", input->dtype},
                                            {"IMAGES", images},
                                            {"MAKES_X", to_x},
                                            {"MAKES_TAPS", to_taps},
                                            {"TAP_SIZE", taps ? tn_itemsize(taps->dtype) : 0},
                                            {"TAPS_DOWN", down->taps},
                                            {"TAPS_ACROSS", across->taps},
                                            {"STRIDE_DOWN", down->stride},
                                            {"STRIDE_ACROSS", across->stride},
                                            {"DILATION_DOWN", down->dilation},
                                            {"DILATION_ACROSS", across->dilation}},
                               .nests = {&nest},
                               .operands = POOL_OPERANDS,
                               .wide = is_wide(params, operands),
                               .groups = {tn_gpu_groups_for(job.count, GROUP_SIZE)},
                               TN_GPU_BUFFERS(tn_address(operands[POOL_X]),
                                              tn_address(operands[POOL_Y]), tn_gpu_address(taps)),
                               TN_GPU_JOB(job)});
}
