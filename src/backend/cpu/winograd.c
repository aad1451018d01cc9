/* 3 x 3 correlations by Winograd's method. Each 4 x 4 tile of the target is a window of 6 x 6 taps.
 * A box of those is transformed, multiplied by the transformed weights at each of the 36 points,
 * and transformed back, all while it is in the cache. Packed weights may have tiles of 2 x 2. */
#include "backend/cpu/winograd.h"

#include "backend/cpu/correlate.h"
#include "backend/cpu/threads.h"
#include "core/memory.h"

#include <math.h>
#include <stdatomic.h>

enum { TAPS = 3, BOX_TILES = 32 };

typedef struct {
    const tn_correlation *job;
    const tn_winograd_kernels *kernels;
    int tile, side, points;
    bool packed;
    /* Transformed: for each point, panels of [in, TN_COLUMN_UNIT], which a product reads as one
     * stream and has no need to pack. */
    float *weights;
    int64_t panel_width, point_size;
    atomic_bool finite;
} winograd;

static int64_t tile_count(int64_t size, int tile) {
    return (size + tile - 1) / tile;
}

/* Whether, once transformed, they outgrow the caches. */
static bool has_large_weights(const tn_correlation *job) {
    return job->in * job->out > 1 << 17;
}

double tn_winograd_cost(const tn_correlation *job, int tile) {
    const tn_window_axis *axes = job->windows.axes;
    if (job->windows.dtype != TN_F32 || job->groups > 1 || axes[1].taps > 1 || job->in < 8 ||
        job->out < 8)
        return INFINITY;
    double tiles = (double)(axes[0].count * axes[1].count);
    for (int i = TN_HEIGHT; i <= TN_WIDTH; i++) {
        if (axes[i].taps != TAPS || axes[i].stride != 1 || axes[i].dilation != 1)
            return INFINITY;
        tiles *= (double)tile_count(axes[i].count, tile);
    }
    /* Transforms cost in proportion to the channels. */
    return (tile + 2) * (tile + 2) * tiles * (1 + 12 / (double)job->in + 12 / (double)job->out);
}

bool tn_suits_winograd(const tn_correlation *job, bool copies) {
    int for_weights =
        (has_large_weights(job) ? 48 : 16) + (copies && job->in * job->out >= 1 << 14) * 24;
    return tn_winograd_cost(job, 4) + 36 * for_weights < tn_direct_cost(job);
}

/* The floats from one point of a tile to the next. */
static int64_t point_step(int64_t channels) {
    return (channels + 15) & -16;
}

/* The floats from one tile to the next: an odd number of cache lines, to use all its sets. */
static int64_t tile_step(const winograd *w, int64_t channels) {
    return w->points * point_step(channels) + 16;
}

static tn_square square_of(float *data, int side, int64_t step) {
    return (tn_square){data, side * step, step};
}

static void transform(winograd *w, tn_transform kind, const tn_transform_args *args) {
    if (!w->kernels->transforms[w->tile == 2 ? TN_SMALL_FROM_INPUT + kind : kind](args))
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
                square_of(w->weights + j * in + i * w->panel_width, w->side, w->point_size);
            tn_transform_args args = {.to = back ? taps : points,
                                      .from = back ? points : taps,
                                      .channels = panel_columns(out, j)};
            transform(w, back ? TN_TO_WEIGHTS : TN_FROM_WEIGHTS, &args);
        }
    }
}

static void transform_inputs(winograd *w, const tn_box_task *task, float *inputs) {
    int64_t in = w->job->in;
    tn_transform_args args = {
        .to = square_of(inputs, w->side, point_step(in)),
        .from = {NULL, task->source_strides[TN_HEIGHT], task->source_strides[TN_WIDTH]},
        .channels = in};
    for (int64_t i = 0; i < task->box.count; i++, args.to.data += tile_step(w, in)) {
        args.from.data = (float *)task->source + task->window_offsets[i];
        transform(w, TN_FROM_INPUT, &args);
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
    *points = square_of(outputs, w->side, point_step(task->columns));
    for (int64_t i = 0, row = 0; i < box->count; row++) {
        args.rows = target->sizes[TN_HEIGHT] -
                    w->tile * (box->start[TN_HEIGHT] + row % box->sizes[TN_HEIGHT]);
        for (int64_t column = 0; column < box->sizes[TN_WIDTH]; column++, i++) {
            args.columns = target->sizes[TN_WIDTH] - w->tile * (box->start[TN_WIDTH] + column);
            pixels->data = (float *)task->target + task->target_offsets[i];
            transform(w, back ? TN_FROM_OUTPUT : TN_TO_OUTPUT, &args);
            points->data += tile_step(w, task->columns);
        }
    }
}

static void multiply_points(const winograd *w, const tn_box_task *task, float *inputs,
                            float *outputs) {
    int64_t tiles = task->box.count, in = w->job->in, out = task->columns;
    for (int point = 0; point < w->points; point++) {
        for (int64_t j = 0; j < out; j += TN_COLUMN_UNIT) {
            float *panel = (float *)task->weights + point * w->point_size + (task->column + j) * in;
            tn_matrix x = {(char *)(inputs + point * point_step(in)), tile_step(w, in), 1};
            tn_matrix y = {(char *)(outputs + point * point_step(out) + j), tile_step(w, out), 1};
            tn_matrix u = {(char *)panel, w->panel_width, 1};
            int64_t n = panel_columns(out, j);
            tn_gemm g = {.m = tiles, .n = n, .k = in, .a = x, .b = u, .c = y};
            if (w->packed)
                g.next_b = (char *)(panel + (j + n < out ? n * in : w->point_size - j * in));
            if (w->job->to_weights)
                g = (tn_gemm){in, n, tiles, tn_transposed(x), y, u, .accumulate = task->accumulate};
            tn_find_gemm(TN_F32)->multiply(&g, task->space);
        }
    }
}

static void run_box(void *context, const tn_box_task *task) {
    winograd *w = context;
    float *inputs = (float *)task->spare,
          *outputs = inputs + task->box.count * tile_step(w, w->job->in);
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
        *axis =
            (tn_window_axis){tile_count(axis->count, w->tile), w->side, w->tile, 1, axis->origin};
        tiled.target.strides[i] *= w->tile;
    }
    int64_t tile_bytes =
        (tile_step(w, tiled.in) + tile_step(w, tiled.out)) * (int64_t)sizeof(float);
    return tn_run_boxes(
        &tiled, &(tn_box_method){run_box, w, has_large_weights(w->job) ? 2 * BOX_TILES : BOX_TILES,
                                 tile_bytes, w->points * w->point_size});
}

static void begin(winograd *w, const tn_correlation *job, int tile) {
    *w = (winograd){job, TN_SIMD_PICK(tn_winograd_kernels), tile, tile + 2, .finite = true};
    w->points = w->side * w->side;
    w->panel_width = point_step(panel_columns(job->out, 0));
    /* The extra cache line keeps the points out of each other's sets. */
    w->point_size = ((job->out - 1) / TN_COLUMN_UNIT + 1) * job->in * w->panel_width + 16;
}

static void transform_all_weights(winograd *w) {
    int parts = tn_parts(w->job->in, (double)(w->points * w->point_size) / 10);
    tn_parallel(parts, w->job->in, transform_weights, w);
}

/* One more point leaves room for the address that follows the last. */
size_t tn_winograd_bytes(const tn_correlation *job, int tile) {
    winograd w;
    begin(&w, job, tile);
    return (size_t)((w.points + 1) * w.point_size) * sizeof(float);
}

void tn_pack_for_winograd(const tn_correlation *job, int tile, void *packed) {
    winograd w;
    begin(&w, job, tile);
    w.weights = packed;
    transform_all_weights(&w);
}

tn_status tn_correlate_tiles(const tn_correlation *job, int tile, void *packed, bool *finite) {
    winograd w;
    begin(&w, job, tile);
    w.weights = packed, w.packed = true;
    tn_status status = run_tiles(&w);
    *finite = w.finite;
    return status;
}

tn_status tn_correlate_by_winograd(const tn_correlation *job) {
    winograd w;
    begin(&w, job, 4);
    w.weights = tn_block_alloc(tn_winograd_bytes(job, w.tile));
    if (!w.weights)
        return TN_ERROR_OUT_OF_MEMORY;
    if (!job->to_weights)
        transform_all_weights(&w);
    tn_status status = run_tiles(&w);
    if (job->to_weights && !status)
        transform_all_weights(&w);
    tn_block_free(w.weights);
    return status || w.finite ? status : tn_correlate_directly(job);
}
