/* 3 x 3 correlations by Winograd's method. Each 4 x 4 tile of the target is a window of 6 x 6 taps.
 * A box of those is transformed, multiplied by the transformed weights at each of the 36 points,
 * and transformed back, all while it is in the cache. */
#include "backend/cpu/winograd.h"

#include "backend/cpu/correlate.h"
#include "backend/cpu/threads.h"
#include "core/memory.h"

#include <stdatomic.h>

enum { TAPS = 3, TILE = 4, SIDE = 6, POINTS = SIDE * SIDE, BOX_TILES = 32 };

typedef struct {
    const tn_correlation *job;
    const tn_winograd_kernels *kernels;
    /* Transformed: for each point, panels of [in, TN_COLUMN_UNIT], which a product reads as one
     * stream and has no need to pack. */
    float *weights;
    int64_t panel_width, point_size;
    atomic_bool finite;
} winograd;

static int64_t tile_count(int64_t size) {
    return (size + TILE - 1) / TILE;
}

/* Whether, once transformed, they outgrow the caches. */
static bool has_large_weights(const tn_correlation *job) {
    return job->in * job->out > 1 << 17;
}

bool tn_suits_winograd(const tn_correlation *job) {
    const tn_window_axis *axes = job->windows.axes;
    if (job->windows.dtype != TN_F32 || job->groups > 1 || axes[1].taps > 1 || job->in < 8 ||
        job->out < 8)
        return false;
    double tiles = (double)(axes[0].count * axes[1].count), windows = tiles;
    for (int i = TN_HEIGHT; i <= TN_WIDTH; i++) {
        if (axes[i].taps != TAPS || axes[i].stride != 1 || axes[i].dilation != 1)
            return false;
        tiles *= (double)tile_count(axes[i].count);
        windows *= (double)axes[i].count;
    }
    /* In multiply-adds for each pair of channels. Transforms cost in proportion to the channels. */
    double transforms = 12 / (double)job->in + 12 / (double)job->out;
    double weights = has_large_weights(job) ? 48 : 16;
    return POINTS * (tiles * (1 + transforms) + weights) < TAPS * TAPS * windows;
}

/* The floats from one point of a tile to the next. */
static int64_t point_step(int64_t channels) {
    return (channels + 15) & -16;
}

/* The floats from one tile to the next: an odd number of cache lines, to use all its sets. */
static int64_t tile_step(int64_t channels) {
    return POINTS * point_step(channels) + 16;
}

static tn_square square_of(float *data, int side, int64_t step) {
    return (tn_square){data, side * step, step};
}

static void note(winograd *w, bool finite) {
    if (!finite)
        w->finite = false;
}

static int64_t panel_columns(int64_t columns, int64_t first) {
    return columns - first < TN_COLUMN_UNIT ? columns - first : TN_COLUMN_UNIT;
}

static void transform_weights(void *context, int64_t begin, int64_t end, int part) {
    (void)part;
    winograd *w = context;
    int64_t in = w->job->in, out = w->job->out;
    bool back = w->job->to_weights;
    for (int64_t j = 0; j < out; j += TN_COLUMN_UNIT) {
        for (int64_t i = begin; i < end; i++) {
            tn_square taps = square_of((float *)w->job->weights + i * out + j, TAPS, in * out);
            tn_square points =
                square_of(w->weights + j * in + i * w->panel_width, SIDE, w->point_size);
            tn_transform_args args = {.to = back ? taps : points,
                                      .from = back ? points : taps,
                                      .channels = panel_columns(out, j)};
            note(w, w->kernels->transforms[back ? TN_TO_WEIGHTS : TN_FROM_WEIGHTS](&args));
        }
    }
}

static void transform_inputs(const winograd *w, const tn_box_task *task, float *inputs) {
    int64_t in = w->job->in;
    tn_transform_args args = {
        .to = square_of(inputs, SIDE, point_step(in)),
        .from = {NULL, task->source_strides[TN_HEIGHT], task->source_strides[TN_WIDTH]},
        .channels = in};
    for (int64_t i = 0; i < task->box.count; i++, args.to.data += tile_step(in)) {
        args.from.data = (float *)task->source + task->window_offsets[i];
        w->kernels->transforms[TN_FROM_INPUT](&args);
    }
}

/* To the target's tiles, or for the weights' gradient from them. */
static void transform_outputs(winograd *w, const tn_box_task *task, float *outputs) {
    const tn_image *target = &w->job->target;
    const tn_box *box = &task->box;
    bool back = w->job->to_weights;
    tn_transform_args args = {.channels = task->columns, .bias = (const float *)task->bias};
    tn_square *pixels = back ? &args.from : &args.to, *points = back ? &args.to : &args.from;
    *pixels = (tn_square){NULL, target->strides[TN_HEIGHT], target->strides[TN_WIDTH]};
    *points = square_of(outputs, SIDE, point_step(task->columns));
    for (int64_t i = 0, row = 0; i < box->count; row++) {
        args.rows =
            target->sizes[TN_HEIGHT] - TILE * (box->start[TN_HEIGHT] + row % box->sizes[TN_HEIGHT]);
        for (int64_t column = 0; column < box->sizes[TN_WIDTH]; column++, i++) {
            args.columns = target->sizes[TN_WIDTH] - TILE * (box->start[TN_WIDTH] + column);
            pixels->data = (float *)task->target + task->target_offsets[i];
            note(w, w->kernels->transforms[back ? TN_FROM_OUTPUT : TN_TO_OUTPUT](&args));
            points->data += tile_step(task->columns);
        }
    }
}

static void multiply_points(const winograd *w, const tn_box_task *task, float *inputs,
                            float *outputs) {
    int64_t tiles = task->box.count, in = w->job->in, out = task->columns;
    for (int point = 0; point < POINTS; point++) {
        for (int64_t j = 0; j < out; j += TN_COLUMN_UNIT) {
            float *panel = (float *)task->weights + point * w->point_size + (task->column + j) * in;
            tn_matrix x = {(char *)(inputs + point * point_step(in)), tile_step(in), 1};
            tn_matrix y = {(char *)(outputs + point * point_step(out) + j), tile_step(out), 1};
            tn_matrix u = {(char *)panel, w->panel_width, 1};
            int64_t n = panel_columns(out, j);
            tn_gemm g = {.m = tiles, .n = n, .k = in, .a = x, .b = u, .c = y};
            if (w->job->to_weights)
                g = (tn_gemm){in, n, tiles, tn_transposed(x), y, u, .accumulate = task->accumulate};
            tn_find_gemm(TN_F32)->multiply(&g, task->space);
        }
    }
}

static void run_box(void *context, const tn_box_task *task) {
    winograd *w = context;
    float *inputs = (float *)task->spare,
          *outputs = inputs + task->box.count * tile_step(w->job->in);
    transform_inputs(w, task, inputs);
    if (w->job->to_weights)
        transform_outputs(w, task, outputs);
    multiply_points(w, task, inputs, outputs);
    if (!w->job->to_weights)
        transform_outputs(w, task, outputs);
}

static tn_status run_tiles(winograd *w) {
    tn_correlation tiled = *w->job;
    tiled.weights = (char *)w->weights;
    for (int i = TN_HEIGHT; i <= TN_WIDTH; i++) {
        tn_window_axis *axis = &tiled.windows.axes[i];
        *axis = (tn_window_axis){tile_count(axis->count), SIDE, TILE, 1, axis->origin};
        tiled.target.strides[i] *= TILE;
    }
    int64_t tile_bytes = (tile_step(tiled.in) + tile_step(tiled.out)) * (int64_t)sizeof(float);
    return tn_run_boxes(
        &tiled, &(tn_box_method){run_box, w, has_large_weights(w->job) ? 2 * BOX_TILES : BOX_TILES,
                                 tile_bytes, POINTS * w->point_size});
}

tn_status tn_correlate_by_winograd(const tn_correlation *job) {
    winograd w = {.job = job, .kernels = TN_SIMD_PICK(tn_winograd_kernels), .finite = true};
    w.panel_width = point_step(panel_columns(job->out, 0));
    /* The extra cache line keeps the points out of each other's sets. */
    w.point_size = ((job->out - 1) / TN_COLUMN_UNIT + 1) * job->in * w.panel_width + 16;
    int64_t count = POINTS * w.point_size;
    w.weights = tn_block_alloc((size_t)count * sizeof(float));
    if (!w.weights)
        return TN_ERROR_OUT_OF_MEMORY;
    int parts = tn_parts(job->in, (double)count / 10);
    if (!job->to_weights)
        tn_parallel(parts, job->in, transform_weights, &w);
    tn_status status = run_tiles(&w);
    if (job->to_weights && !status)
        tn_parallel(parts, job->in, transform_weights, &w);
    tn_block_free(w.weights);
    return status || w.finite ? status : tn_correlate_directly(job);
}
