/* Scans: picks the kernel that suits the layout, and shares blocks of lines between the threads. */
#include "backend/cpu/scan.h"

#include "backend/cpu/cpu.h"
#include "backend/cpu/lines.h"
#include "backend/cpu/threads.h"

#include <stdlib.h>

enum {
    TILE_BYTES = 16384,
    MOST_LINES = 1024, /* in a block */
    FEWEST_COLUMNS = 8,
    LONG_ROW = 24,
    FEWEST_ROWS = 4,    /* that a tile holds, since they advance together */
    SHARED_BYTES = 1536 /* threads that write shorter pieces of a row fight over its cache lines */
};
enum { X, Y, Z };

typedef struct {
    tn_scan_kind kind;
    tn_tensor *operands[TN_LINE_OPERANDS];
    tn_lines lines;
    bool side_by_side; /* the lines lie across memory */
    tn_dtype dtype;    /* that the kernel reads and writes */
    tn_scan_kernel *kernel;
    bool staged[TN_LINE_OPERANDS]; /* the operand passes through a tile */
    int64_t span;                  /* how many lines of the fastest axis across make a block */
    int64_t chunk;                 /* how much of them goes to the kernel at once */
} scan;

/* The part of an operand that starts `first` along the block's lines, which are at `offsets`. */
static tn_strided_block part_of(const scan *job, int operand, const int64_t *offsets,
                                const tn_scan_block *block, int64_t first) {
    const tn_tensor *t = job->operands[operand];
    int64_t along = job->lines.along.steps[operand], across = job->lines.across[0].steps[operand];
    char *data = tn_address(t) + (offsets[operand] + first * along) * tn_itemsize(t->dtype);
    return job->side_by_side
               ? (tn_strided_block){data, t->dtype, block->length, along, block->lines, across}
               : (tn_strided_block){data, t->dtype, block->lines, across, block->length, along};
}

/* Where the kernel finds that part: in place, or in `tile`, which this loads for an input. */
static tn_scan_operand present(const scan *job, int operand, tn_strided_block part, char *tile) {
    if (job->staged[operand]) {
        if (operand != Y)
            tn_load_tile(tile, job->dtype, &part);
        part = (tn_strided_block){tile, .row_step = part.columns, .column_step = 1};
    }
    return job->side_by_side ? (tn_scan_operand){part.data, part.row_step, part.column_step}
                             : (tn_scan_operand){part.data, part.column_step, part.row_step};
}

static void scan_block(const scan *job, int64_t line, int64_t count) {
    _Alignas(64) char values[TILE_BYTES], factors[TILE_BYTES];
    _Alignas(64) double carry[2 * MOST_LINES + 8];
    int64_t offsets[TN_LINE_OPERANDS];
    tn_line_offsets(&job->lines, line, offsets);
    tn_scan_block block = {.lines = count, .carry = carry};
    for (int64_t first = 0; first < job->lines.along.size; first += job->chunk) {
        block.length = tn_least(job->lines.along.size - first, job->chunk);
        block.resume = first > 0;
        tn_strided_block y = part_of(job, Y, offsets, &block, first);
        block.x = present(job, X, part_of(job, X, offsets, &block, first), values);
        block.y = present(job, Y, y, values);
        if (job->kind == TN_SCAN_AFFINE)
            block.z = present(job, Z, part_of(job, Z, offsets, &block, first), factors);
        job->kernel(&block);
        if (job->staged[Y])
            tn_store_tile(&y, values, job->dtype);
    }
}

static void scan_lines(void *context, int64_t begin, int64_t end, int part) {
    (void)part;
    const scan *job = context;
    int64_t inner = job->lines.across[0].size;
    for (int64_t line = begin, count; line < end; line += count) {
        count = tn_least(tn_least(end - line, inner - line % inner), job->span);
        scan_block(job, line, count);
    }
}

/* Sets the kernel, and returns the axis along which it needs steps of 1, or NULL. */
static const tn_line_axis *choose_kernel(scan *job) {
    const tn_scanner *kernels = &TN_SIMD_PICK(tn_scan_kernels)->by_dtype[job->dtype][job->kind];
    const tn_line_axis *along = &job->lines.along, *inner = &job->lines.across[0];
    bool columns = job->side_by_side && kernels->columns && inner->size >= FEWEST_COLUMNS;
    bool rows = !job->side_by_side && kernels->rows && along->size >= LONG_ROW;
    job->kernel = columns ? kernels->columns : rows ? kernels->rows : kernels->any;
    return columns ? inner : rows ? along : NULL;
}

static void plan(scan *job, int operand_count) {
    const tn_line_axis *along = &job->lines.along, *inner = &job->lines.across[0];
    tn_dtype dtype = job->operands[Y]->dtype;
    job->side_by_side = inner->size > 1 && llabs(along->steps[Y]) > llabs(inner->steps[Y]);
    job->dtype = tn_isdtype(dtype, TN_KIND_INEXACT) ? tn_compute_dtype(dtype) : TN_U64;
    const tn_line_axis *dense = choose_kernel(job);
    bool staged = false;
    for (int k = 0; k < operand_count; k++)
        staged |= job->staged[k] = !tn_have_same_bits(job->operands[k]->dtype, job->dtype) ||
                                   (dense && dense->steps[k] != 1);
    int64_t room = TILE_BYTES / tn_itemsize(job->dtype);
    if (job->side_by_side) {
        job->span = tn_least(inner->size, tn_least(room / FEWEST_ROWS, MOST_LINES));
        job->chunk = staged || !dense ? room / job->span : along->size;
    } else {
        job->chunk = staged ? tn_least(along->size, room / FEWEST_ROWS) : along->size;
        job->span = staged ? tn_least(room / job->chunk, MOST_LINES) : MOST_LINES;
    }
}

static void run(scan *job, int axis, int operand_count) {
    tn_lines_of(&job->lines, (tn_tensors){job->operands, operand_count}, axis);
    plan(job, operand_count);
    const tn_tensor *y = job->operands[Y];
    int64_t shares = job->lines.count, inner = job->lines.across[0].size;
    if (job->side_by_side)
        shares /= tn_least(inner, SHARED_BYTES / tn_itemsize(y->dtype));
    tn_parallel(tn_parts(shares, 0.25 * (double)y->count), job->lines.count, scan_lines, job);
}

/* A new reference to the values of `t` without the conjugate flag. */
static tn_tensor *resolved(tn_tensor *t) {
    return t->conj ? tn_cpu_dense(t, t->dtype, NULL) : tn_retain(t);
}

tn_status tn_cpu_scan(const tn_launch *launch) {
    const tn_scan_params *params = launch->params;
    bool affine = params->kind == TN_SCAN_AFFINE;
    scan job;
    job.kind = params->kind;
    job.operands[X] = resolved(launch->inputs.values[0]);
    job.operands[Y] = launch->outputs.values[0];
    job.operands[Z] = affine && job.operands[X] ? resolved(launch->inputs.values[1]) : NULL;
    bool ready = job.operands[affine ? Z : X] != NULL;
    if (ready)
        run(&job, params->axis, affine ? 3 : 2);
    tn_release(job.operands[X]);
    tn_release(job.operands[Z]);
    return ready ? TN_OK : TN_ERROR_OUT_OF_MEMORY;
}
