/* Large f32 convolutions of channels-last images, without TF32. cuDNN is slow on those, and its
 * fast weight gradients differ from run to run.
 *
 * Each direction is a product with the matrix of an image's patches. y is the patches of x times
 * the weight. With a stride of 1, x is the patches of y, under mirrored taps, times the weight. The
 * weight is the patches of x, transposed, times y; groups take shares of that long sum. */
#include "backend/gpu/primitives.h"
#include "backend/gpu/source.h"
#include "backend/gpu/walk.h"
#include "kernel/conv.h"
#include "kernel/reduce.h"

enum { STEP = 16, ALIGNMENT = 16, LEAST_COLUMNS = 16, LEAST_SHARE = 8 * STEP };
enum { IMAGE, B, BIAS, C, BUFFERS };

typedef struct {
    tn_window windows[2];
    int32_t channels, columns, by_windows, has_bias;
    int32_t tile_columns, down, rows, groups_per_unit;
} variant;

typedef struct {
    tn_gpu_divisor windows_y, windows_x;
    int32_t height, width, windows, share;
} job;

static void write_source(FILE *source, const void *key) {
    const variant *v = key;
    tn_gpu_prelude(source);
    for (int i = 0; i < 2; i++) {
        const tn_window *w = &v->windows[i];
        char axis = i ? 'X' : 'Y';
        fprintf(source,
                "enum { TAPS_%c = %d, STRIDE_%c = %d, PADDING_%c = %d, DILATION_%c = %d };\n", axis,
                (int)w->taps, axis, (int)w->stride, axis, (int)w->padding, axis, (int)w->dilation);
    }
    tn_gpu_define(source, "CHANNELS", "%d", v->channels);
    tn_gpu_define(source, "COLUMNS", "%d", v->columns);
    tn_gpu_define(source, "BY_WINDOWS", "%d", v->by_windows);
    tn_gpu_define(source, "HAS_BIAS", "%d", v->has_bias);
    tn_gpu_define(source, "TILE_COLUMNS", "%d", v->tile_columns);
    tn_gpu_define(source, "DOWN", "%d", v->down);
    tn_gpu_define(source, "ROWS", "%d", v->rows);
    tn_gpu_define(source, "GROUPS_PER_UNIT", "%d", v->groups_per_unit);
    tn_gpu_include(source, "patches.cl");
}

static int64_t patch_size(const variant *v) {
    return v->windows[0].taps * v->windows[1].taps * v->channels;
}

static int threads_of(const variant *v) {
    return v->down * v->tile_columns / 8;
}

static int64_t count_tiles(const variant *v, int64_t windows) {
    return tn_gpu_groups_for(v->by_windows ? patch_size(v) : windows, v->down * v->rows) *
           tn_gpu_groups_for(v->columns, v->tile_columns);
}

static void choose_tile(variant *v) {
    v->tile_columns = tn_gpu_groups_for(v->columns, 32) % 2 && v->columns <= 96 ? 32 : 64;
    v->rows = 8;
    v->down = 128 / (v->tile_columns / 8);
    int64_t patch = patch_size(v), tall = v->down * v->rows, shorter = tall * 3 / 4;
    if (v->by_windows && (patch <= 32 || (v->channels % 4 && v->tile_columns == 32))) {
        v->rows = 1;
        v->down = patch <= 16 ? 16 : 32;
    } else if (v->by_windows && tn_gpu_groups_for(patch, shorter) * shorter <
                                    tn_gpu_groups_for(patch, tall) * tall) {
        v->down = v->down * 3 / 4;
    }
    v->groups_per_unit = (v->rows == 1 ? 1024 : 384) / threads_of(v);
}

/* Returns false unless the kernel can do the launch. */
static bool plan(const tn_launch *launch, variant *v, job *j) {
    const tn_conv_params *params = launch->params;
    tn_tensor *const *inputs = launch->inputs.values, *output = launch->outputs.values[0];
    bool to_x = params->result == TN_CONV_X, to_weight = params->result == TN_CONV_WEIGHT;
    const tn_tensor *image = inputs[to_x], *windows = to_weight ? inputs[1] : output;
    if (output->dtype != TN_F32 || output->rank != 4 || params->groups != 1 ||
        windows->shape[1] % 4 || windows->shape[1] < LEAST_COLUMNS || !inputs[0]->count ||
        !inputs[1]->count || (inputs[0]->count | inputs[1]->count | output->count) > INT32_MAX)
        return false;
    *v = (variant){.channels = (int32_t)image->shape[1],
                   .columns = (int32_t)windows->shape[1],
                   .by_windows = to_weight,
                   .has_bias = launch->inputs.count > 2};
    for (int i = 0; i < 2; i++) {
        tn_window w = params->windows[i];
        if ((to_x && w.stride != 1) ||
            (uint64_t)(w.taps | w.stride | w.padding | w.dilation) > INT16_MAX)
            return false;
        v->windows[i] = to_x ? (tn_window){w.taps, 1, -w.padding, -w.dilation} : w;
    }
    choose_tile(v);
    *j = (job){tn_gpu_divisor_of(windows->shape[2]),
               tn_gpu_divisor_of(windows->shape[3]),
               (int32_t)image->shape[2],
               (int32_t)image->shape[3],
               (int32_t)(windows->count / v->columns),
               0};
    return true;
}

bool tn_gpu_patches_pay(const tn_gpu *gpu, const tn_launch *launch) {
    variant v;
    job j;
    if (gpu->is_cpu || gpu->max_threads < 256 || gpu->shared_bytes < 48 << 10 ||
        !plan(launch, &v, &j))
        return false;
    int64_t groups = count_tiles(&v, j.windows) * (v.by_windows ? j.windows / LEAST_SHARE : 1);
    return 2 * groups >= gpu->units;
}

static tn_status run(tn_gpu *gpu, const variant *v, const job *j, tn_tensor *const *held,
                     int64_t shares) {
    char *buffers[BUFFERS];
    for (int i = 0; i < BUFFERS; i++)
        buffers[i] = held[i] ? tn_address(held[i]) : NULL;
    return tn_gpu_launch(gpu, &(tn_gpu_call){
                                  .name = "patches",
                                  .write = write_source,
                                  .key = v,
                                  .key_size = sizeof *v,
                                  .groups = {count_tiles(v, j->windows), shares},
                                  .threads = threads_of(v),
                                  .buffers = buffers,
                                  .buffer_count = BUFFERS,
                                  .values = j,
                                  .values_size = sizeof *j,
                              });
}

static tn_status lay_out(tn_gpu *gpu, tn_tensor *t, const int64_t *order, tn_tensor **held) {
    return (*held = tn_gpu_aligned(gpu, t, order, ALIGNMENT)) ? TN_OK : tn_raised();
}

static const int64_t channels_last[] = {0, 2, 3, 1};

static tn_status make_image(tn_gpu *gpu, const tn_launch *launch, const variant *v, const job *j,
                            tn_tensor **held) {
    static const int64_t weight_orders[2][4] = {{2, 3, 1, 0}, {2, 3, 0, 1}};
    bool to_x = ((const tn_conv_params *)launch->params)->result == TN_CONV_X;
    tn_tensor *const *inputs = launch->inputs.values, *output = launch->outputs.values[0];
    TN_TRY(lay_out(gpu, inputs[to_x], channels_last, &held[IMAGE]));
    TN_TRY(lay_out(gpu, inputs[!to_x], weight_orders[to_x], &held[B]));
    if (v->has_bias)
        TN_TRY(lay_out(gpu, inputs[2], NULL, &held[BIAS]));
    if (!(held[C] = tn_gpu_aligned_target(gpu, output, channels_last, ALIGNMENT)))
        return tn_raised();
    TN_TRY(run(gpu, v, j, held, 1));
    return held[C] == output ? TN_OK : tn_gpu_copy(gpu, output, held[C]);
}

static tn_status make_weight(tn_gpu *gpu, const tn_launch *launch, const variant *v, job *j,
                             tn_tensor **held) {
    tn_tensor *output = launch->outputs.values[0];
    int64_t wanted = gpu->units * v->groups_per_unit / count_tiles(v, j->windows);
    int64_t share = STEP * tn_gpu_groups_for(j->windows, STEP * (wanted ? wanted : 1));
    j->share = share < LEAST_SHARE ? LEAST_SHARE : (int32_t)share;
    int64_t shape[] = {tn_gpu_groups_for(j->windows, j->share), output->shape[0], output->shape[1],
                       output->shape[2], output->shape[3]};
    TN_TRY(lay_out(gpu, launch->inputs.values[0], channels_last, &held[IMAGE]));
    TN_TRY(lay_out(gpu, launch->inputs.values[1], channels_last, &held[B]));
    if (!(held[C] =
              tn_gpu_tensor(gpu, (tn_ints){shape, 5}, TN_F32, (const int64_t[]){0, 3, 4, 2, 1})))
        return tn_raised();
    TN_TRY(run(gpu, v, j, held, shape[0]));
    tn_reduce_params sum = {.axes = 1, .divisor = 1, .kind = TN_REDUCE_SUM, .dtype = TN_F32};
    return tn_gpu_run(
        gpu,
        &(tn_launch){
            TN_PRIMITIVE_REDUCE, launch->op, &sum, sizeof sum, {&held[C], 1}, launch->outputs});
}

tn_status tn_gpu_patches(tn_gpu *gpu, const tn_launch *launch, bool *done) {
    variant v;
    job j;
    if (!(*done = plan(launch, &v, &j)))
        return TN_OK;
    tn_tensor *held[BUFFERS] = {0};
    tn_status status = v.by_windows ? make_weight(gpu, launch, &v, &j, held)
                                    : make_image(gpu, launch, &v, &j, held);
    for (int i = 0; i < BUFFERS; i++)
        tn_release(held[i]);
    return status;
}
