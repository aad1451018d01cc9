/* SCAN: chooses how threads share lines, and cuts a few long sums into chunks. */
#include "backend/gpu/generic.h"
#include "kernel/reduce.h"

#include <stdlib.h>

enum { ITEM_BYTES = 64, LINES_SIDE_BY_SIDE = 32 };
/* Sums are cut if they give fewer groups than this, and have more tiles than FEW_TILES. */
enum { ENOUGH_GROUPS = 512, FEW_TILES = 4 };

typedef struct {
    tn_gpu *gpu;
    const char *op;
    tn_scan_kind kind;
    tn_tensor *operands[SCAN_OPERANDS];
    tn_gpu_nest lines;
    tn_dtype number;
    bool across;
    int64_t items, team_bits; /* a thread's elements of a tile; log2 of the threads to a line */
    int64_t groups;           /* for each chunk */
    scan_job job;
} scanning;

static tn_dtype number_for(const tn_gpu *gpu, tn_dtype dtype) {
    if (!tn_isdtype(dtype, TN_KIND_INEXACT))
        return TN_U64;
    tn_dtype real = gpu->has_f64 ? TN_F64 : TN_F32;
    return tn_isdtype(dtype, TN_KIND_COMPLEX) ? tn_complex_dtype(real) : real;
}

static int64_t choose_team(const scanning *s) {
    int64_t lines = s->across ? tn_gpu_power_for(s->lines.count, LINES_SIDE_BY_SIDE) : 1;
    /* Only one thread of a team works on a product, so many lines share a group. */
    if (s->kind != TN_SCAN_SUM && !s->across)
        lines = tn_gpu_power_for(s->lines.count / ENOUGH_GROUPS, 2 * LINES_SIDE_BY_SIDE);
    return tn_gpu_power_for(tn_gpu_groups_for(s->job.length, s->items), GROUP_SIZE / lines);
}

static void plan(scanning *s, int axis) {
    const tn_tensor *y = s->operands[SCAN_Y];
    tn_gpu_nest_of(&s->lines, (tn_tensors){s->operands, SCAN_OPERANDS}, (uint64_t)1 << axis);
    s->job = (scan_job){.lines = s->lines.count, .length = y->shape[axis]};
    for (int k = 0; k < SCAN_OPERANDS; k++)
        s->job.steps[k] = tn_gpu_step(s->operands[k], axis);
    s->number = number_for(s->gpu, y->dtype);
    s->items = tn_least(ITEM_BYTES / tn_itemsize(s->number), 8);
    s->across =
        s->lines.rank && llabs(s->lines.axes[0].strides[SCAN_Y]) < llabs(s->job.steps[SCAN_Y]);
    int64_t team = choose_team(s), tiles = tn_gpu_groups_for(s->job.length, team * s->items);
    s->team_bits = __builtin_ctzll((uint64_t)team);
    s->groups = tn_gpu_groups_for(s->job.lines, GROUP_SIZE / team);
    bool cuts = s->kind == TN_SCAN_SUM && s->groups < ENOUGH_GROUPS && tiles > FEW_TILES;
    int64_t chunks = cuts ? 4 * ENOUGH_GROUPS / s->groups : 1;
    s->job.chunk = tn_gpu_groups_for(tiles, chunks) * team * s->items;
    s->job.chunks = tn_gpu_groups_for(s->job.length, s->job.chunk);
}

static tn_status run_pass(const scanning *s, const tn_tensor *totals, bool only_totals) {
    tn_tensor *const *operands = s->operands;
    return tn_gpu_run_generic(
        s->gpu,
        &(tn_gpu_generic){.name = "scan",
                          .op = s->op,
                          .number = s->number,
                          .constants = {{"ITEMS", s->items}},
                          .settings = {{"X_DTYPE", operands[SCAN_X]->dtype},
                                       {"Y_DTYPE", operands[SCAN_Y]->dtype},
                                       {"SUMS", s->kind == TN_SCAN_SUM},
                                       {"AFFINE", s->kind == TN_SCAN_AFFINE},
                                       {"ACROSS", s->across},
                                       {"TOTALS", only_totals},
                                       {"TEAM_BITS", s->team_bits}},
                          .nests = {&s->lines},
                          .operands = SCAN_OPERANDS,
                          .groups = {s->groups * s->job.chunks},
                          TN_GPU_BUFFERS(tn_address(operands[SCAN_Y]), tn_address(operands[SCAN_X]),
                                         tn_gpu_address(operands[SCAN_Z]), tn_gpu_address(totals)),
                          TN_GPU_JOB(s->job)});
}

static tn_status scan(scanning *s, int axis) {
    plan(s, axis);
    if (s->job.chunks == 1)
        return run_pass(s, NULL, false);
    tn_tensor *totals =
        tn_gpu_tensor(s->gpu, TN_SHAPE(s->job.lines, s->job.chunks), s->number, NULL);
    tn_status status = totals ? run_pass(s, totals, true) : tn_raised();
    if (!status)
        status = scan(&(scanning){s->gpu, s->op, TN_SCAN_SUM, .operands = {totals, totals}}, 1);
    if (!status)
        status = run_pass(s, totals, false);
    tn_release(totals);
    return status;
}

tn_status tn_gpu_scan(tn_gpu *gpu, const tn_launch *launch) {
    const tn_scan_params *params = launch->params;
    scanning s = {gpu, launch->op, params->kind, .operands = {launch->outputs.values[0]}};
    tn_status status = TN_OK;
    for (int i = 0; !status && i < launch->inputs.count; i++) {
        tn_tensor *t = launch->inputs.values[i];
        s.operands[SCAN_X + i] = t->conj ? tn_gpu_dense(gpu, t, t->dtype, NULL) : tn_retain(t);
        status = s.operands[SCAN_X + i] ? TN_OK : tn_raised();
    }
    if (!status)
        status = scan(&s, params->axis);
    tn_release(s.operands[SCAN_X]);
    tn_release(s.operands[SCAN_Z]);
    return status;
}
