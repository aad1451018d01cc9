/* Sharing a correlation between the threads, and its direct method. */
#include "backend/cpu/correlate.h"

#include "backend/cpu/depthwise.h"
#include "backend/cpu/pointwise.h"
#include "backend/cpu/threads.h"
#include "core/error.h"
#include "core/integer.h"
#include "core/memory.h"

#include <string.h>

enum { CHANNELS_AT_ONCE = 128 }; /* small groups are loaded together, up to this many channels */

enum { BOX_BYTES = 384 << 10 };

enum { STRETCH_BOXES = 64 }; /* a plain running sum over more boxes would lose accuracy */

typedef enum { CUT_WINDOWS, CUT_GROUPS, CUT_COLUMNS } cut_kind;

typedef struct {
    int64_t begin, end;
} range;

typedef struct {
    const tn_correlation *job;
    const tn_box_method *method;
    tn_box_plan boxes;
    int64_t itemsize, windows, depth, groups_at_once;
    cut_kind cut;
    int64_t unit; /* of what is cut */
    int parts;
    int64_t *tap_offsets;
    char *partials; /* weights for each part but the first, if they are summed */
    char *recents;  /* more for each part, if the sums are long: see `settle` in gemm.h */
    int64_t weight_bytes, stretch; /* a stretch counts windows */
    char *space;                   /* for each part: the regions below, one after another */
    int64_t gemm_bytes, table_bytes, buffer_bytes, part_bytes;
} schedule;

static bool sums_parts(const schedule *s) {
    return s->job->to_weights && s->cut == CUT_WINDOWS;
}

static bool has_long_sums(const schedule *s) {
    return sums_parts(s) && s->windows > s->stretch * s->parts;
}

/* Runs the boxes of some windows for the groups and columns that `task` is set to. */
static void run_windows(const schedule *s, tn_box_task *task, range windows, int64_t group) {
    const tn_correlation *job = s->job;
    int64_t *window_offsets = (int64_t *)(task->space + s->gemm_bytes);
    int64_t *target_offsets = window_offsets + s->boxes.largest.count, steps[TN_IMAGE_AXES];
    char *buffer = task->space + s->gemm_bytes + s->table_bytes;
    task->window_offsets = window_offsets, task->target_offsets = target_offsets;
    task->spare = buffer + s->buffer_bytes;
    for (int i = 0; i < TN_IMAGE_AXES; i++)
        steps[i] =
            s->boxes.largest.sizes[i] > 1 ? job->windows.axes[i].stride * s->boxes.strides[i] : 0;
    /* Each box is the start of the largest, so one table serves all. */
    tn_grid_offsets(window_offsets, s->boxes.largest.sizes, steps, 1);
    tn_grid_offsets(target_offsets, s->boxes.largest.sizes, job->target.strides, 1);
    for (int64_t at = windows.begin; at < windows.end; at += task->box.count) {
        task->box = tn_box_at(&s->boxes, &job->windows, at, windows.end);
        task->source = tn_load_box(&s->boxes, &job->windows, &task->box, group * job->in,
                                   task->groups * job->in, buffer);
        task->target =
            job->target.data +
            (tn_image_offset(task->box.start, job->target.strides) + task->column) * s->itemsize;
        s->method->run(s->method->context, task);
        task->accumulate = true;
    }
}

/* Runs some windows, groups and columns, of which `ranges` has one range each. */
static void run_ranges(const schedule *s, const range *ranges, char *weights, bool accumulate,
                       int part) {
    const tn_correlation *job = s->job;
    range groups = ranges[CUT_GROUPS], columns = ranges[CUT_COLUMNS];
    for (int64_t group = groups.begin; group < groups.end; group += s->groups_at_once) {
        int64_t column = group * job->out + columns.begin;
        tn_box_task task = {.groups = tn_least(groups.end - group, s->groups_at_once),
                            .columns = columns.end - columns.begin,
                            .column = column,
                            .weights = weights,
                            .bias = job->bias ? job->bias + column * s->itemsize : NULL,
                            .source_strides = s->boxes.strides,
                            .tap_offsets = s->tap_offsets,
                            .accumulate = accumulate,
                            .space = s->space + part * s->part_bytes};
        run_windows(s, &task, ranges[CUT_WINDOWS], group);
    }
}

/* Sums a thread's windows into its `weights`, a stretch at a time. */
static void sum_windows(const schedule *s, range *ranges, char *weights, int part) {
    range all = ranges[CUT_WINDOWS];
    char *recent = s->recents + part * s->weight_bytes;
    memset(recent, 0, (size_t)s->weight_bytes);
    for (int64_t at = all.begin; at < all.end; at += s->stretch) {
        bool later = at > all.begin;
        ranges[CUT_WINDOWS] = (range){at, tn_least(at + s->stretch, all.end)};
        run_ranges(s, ranges, later ? recent : weights, later, part);
        if (later)
            tn_find_gemm(s->job->windows.dtype)->settle(weights, recent, s->method->weight_count);
    }
}

static void run_part(void *context, int64_t begin, int64_t end, int part) {
    const schedule *s = context;
    const tn_correlation *job = s->job;
    range ranges[] = {[CUT_WINDOWS] = {0, s->windows},
                      [CUT_GROUPS] = {0, job->groups},
                      [CUT_COLUMNS] = {0, job->out}};
    ranges[s->cut] = (range){begin * s->unit, tn_least(end * s->unit, ranges[s->cut].end)};
    char *weights =
        sums_parts(s) && part ? s->partials + (part - 1) * s->weight_bytes : job->weights;
    if (has_long_sums(s))
        sum_windows(s, ranges, weights, part);
    else
        run_ranges(s, ranges, weights, false, part);
}

static void add_partials(void *context, int64_t begin, int64_t end, int part) {
    (void)part;
    const schedule *s = context;
    tn_pointwise_kernel *add = tn_find_pointwise(TN_OP_add, s->job->windows.dtype);
    char *sum = s->job->weights + begin * s->itemsize;
    for (int i = 0; i < s->parts - 1; i++)
        add(end - begin, sum, sum, s->partials + i * s->weight_bytes + begin * s->itemsize, NULL);
}

/* Threads take windows, unless there are few: then the weights are the larger operand, and each
 * thread takes some of those. Returns how many units there are to share. */
static int64_t choose_cut(schedule *s) {
    const tn_correlation *job = s->job;
    double columns = (double)(job->groups * job->out);
    double work = (double)s->windows * (double)s->depth * (columns + 16 * (double)job->groups);
    int parts = tn_parts(INT64_MAX, work / 128);
    int64_t width = job->windows.axes[TN_WIDTH].count, units;
    if (job->groups >= 4 * (int64_t)parts && job->groups * job->in >= parts * CHANNELS_AT_ONCE &&
        s->windows < 1024 * (int64_t)parts) {
        s->cut = CUT_GROUPS, s->unit = 1, units = job->groups;
    } else if (job->out >= 64 * (int64_t)parts && s->windows < job->out / 2 * parts) {
        s->cut = CUT_COLUMNS, s->unit = TN_COLUMN_UNIT, units = (job->out - 1) / TN_COLUMN_UNIT + 1;
    } else {
        s->cut = CUT_WINDOWS, s->unit = s->windows / width >= 8 * (int64_t)parts ? width : 1;
        units = s->windows / s->unit;
    }
    s->parts = (int)tn_least(parts, units);
    return units;
}

/* One block holds the table of taps, the partial sums and each part's space. */
static tn_status allocate(schedule *s) {
    const tn_correlation *job = s->job;
    int64_t count = s->boxes.largest.count, taps_bytes = tn_whole_lines(s->depth * 8);
    s->gemm_bytes =
        tn_gemm_space(s->depth > count ? s->depth : count, job->out, job->windows.dtype);
    s->table_bytes = tn_whole_lines(2 * count * 8);
    s->buffer_bytes = tn_whole_lines(s->boxes.bytes);
    s->part_bytes = s->gemm_bytes + s->table_bytes + s->buffer_bytes +
                    tn_whole_lines(count * s->method->spare_bytes);
    s->weight_bytes = tn_whole_lines(s->method->weight_count * s->itemsize);
    int64_t partials_bytes = sums_parts(s) ? (s->parts - 1) * s->weight_bytes : 0;
    int64_t recents_bytes = has_long_sums(s) ? s->parts * s->weight_bytes : 0;
    s->space = tn_block_alloc(
        (size_t)(s->parts * s->part_bytes + taps_bytes + partials_bytes + recents_bytes));
    if (!s->space)
        return TN_ERROR_OUT_OF_MEMORY;
    s->tap_offsets = (int64_t *)(s->space + s->parts * s->part_bytes);
    s->partials = (char *)s->tap_offsets + taps_bytes;
    s->recents = s->partials + partials_bytes;
    return TN_OK;
}

tn_status tn_run_boxes(const tn_correlation *job, const tn_box_method *method) {
    schedule s = {.job = job, .method = method, .windows = 1, .depth = job->in};
    s.itemsize = tn_itemsize(job->windows.dtype);
    s.groups_at_once = tn_least(job->groups, (CHANNELS_AT_ONCE - 1) / job->in + 1);
    /* A box should stay in the cache, unless the weights that it meets do not. */
    int64_t bytes = method->weight_count / job->groups * s.itemsize / 2;
    TN_TRY(tn_plan_boxes(&s.boxes, &job->windows, s.groups_at_once * job->in, method->box_limit,
                         bytes > BOX_BYTES ? bytes : BOX_BYTES));
    int64_t taps[TN_IMAGE_AXES], steps[TN_IMAGE_AXES];
    for (int i = 0; i < TN_IMAGE_AXES; i++) {
        const tn_window_axis *axis = &job->windows.axes[i];
        s.windows *= axis->count;
        s.depth *= taps[i] = axis->taps;
        steps[i] = axis->taps > 1 ? axis->dilation * s.boxes.strides[i] : 0;
    }
    s.stretch = STRETCH_BOXES * s.boxes.largest.count;
    int64_t units = choose_cut(&s);
    TN_TRY(allocate(&s));
    tn_grid_offsets(s.tap_offsets, taps, steps, job->taps_last ? 1 : job->in);
    for (int64_t count = s.depth / job->in, i = count; job->taps_last && i < s.depth; i++)
        s.tap_offsets[i] = s.tap_offsets[i - count] + 1;
    tn_parallel(s.parts, units, run_part, &s);
    if (sums_parts(&s) && s.parts > 1) {
        int64_t count = method->weight_count;
        tn_parallel(tn_parts(count, (double)count * s.parts / 8), count, add_partials, &s);
    }
    tn_block_free(s.space);
    return TN_OK;
}

int64_t tn_depth_of(const tn_correlation *job) {
    int64_t depth = job->in;
    for (int i = 0; i < TN_IMAGE_AXES; i++)
        depth *= job->windows.axes[i].taps;
    return depth;
}

double tn_direct_cost(const tn_correlation *job) {
    double cost = 1;
    for (int i = 0; i < TN_IMAGE_AXES; i++)
        cost *= (double)job->windows.axes[i].taps * (double)job->windows.axes[i].count;
    return cost;
}

tn_gemm tn_box_product(const tn_correlation *job, const tn_box_task *task) {
    int64_t depth = tn_depth_of(job), channels = job->groups * job->out;
    tn_gemm g = {.n = task->columns, .a = {task->source, 0, 0}};
    tn_matrix weights = {task->weights, channels, 1};
    if (job->weight_strides[0] || job->weight_strides[1])
        weights = (tn_matrix){task->weights, job->weight_strides[0], job->weight_strides[1]};
    weights = tn_matrix_from(weights, 0, task->column, tn_itemsize(job->windows.dtype));
    tn_matrix target = {task->target, channels, 1};
    if (job->to_weights) {
        g.m = depth, g.a_rows = task->tap_offsets;
        g.k = task->box.count, g.a_columns = task->window_offsets;
        g.b = target, g.c = weights, g.accumulate = task->accumulate;
    } else {
        g.m = task->box.count, g.a_rows = task->window_offsets;
        g.k = depth, g.a_columns = task->tap_offsets;
        g.b = weights, g.c = target, g.c_rows = task->target_offsets, g.bias = task->bias;
    }
    return g;
}

static void multiply_box(void *context, const tn_box_task *task) {
    const tn_correlation *job = context;
    const tn_gemm_kernels *kernels =
        job->pairs ? tn_find_bf16_gemm() : tn_find_gemm(job->windows.dtype);
    tn_gemm g = tn_box_product(job, task);
    int64_t itemsize = tn_itemsize(job->windows.dtype), out_bytes = job->out * itemsize;
    for (int64_t i = 0; i < task->groups; i++) {
        kernels->multiply(&g, task->space);
        g.a.data += job->in * itemsize;
        g.b.data += out_bytes * g.b.column_stride, g.c.data += out_bytes;
        g.bias = g.bias ? g.bias + out_bytes : NULL;
    }
}

tn_status tn_correlate_directly(const tn_correlation *job) {
    tn_correlation context = *job;

    return tn_run_boxes(
        job, &(tn_box_method){.run = tn_is_depthwise(job) ? tn_multiply_depthwise : multiply_box,
                              .context = &context,
                              .box_limit = TN_BOX_WINDOWS,
                              .weight_count = tn_depth_of(job) * job->groups * job->out});
}
