/* Scans. Lines that lie along memory go to a scan kernel one by one; lines that lie side by side
 * advance together, through the pointwise kernels. */
#include "backend/cpu/scan.h"

#include "backend/cpu/cpu.h"
#include "backend/cpu/lines.h"
#include "backend/cpu/pointwise.h"
#include "backend/cpu/threads.h"

#include <stdlib.h>
#include <string.h>

enum { TILE_BYTES = 16384, FEWEST_COLUMNS = 8 };
enum { X, Y, Z };

typedef struct {
    tn_scan_kind kind;
    tn_tensor *operands[TN_LINE_OPERANDS];
    tn_lines lines;
    bool by_rows;
    tn_dtype dtype; /* that the kernels work in */
    int64_t span;   /* how many lines of the fastest axis across make a block */
    int64_t chunk;  /* how much of them a tile holds */
} scan;

static tn_scan_kernel *find_kernel(tn_scan_kind kind, tn_dtype dtype) {
    return TN_SIMD_PICK(tn_scan_kernels)->by_dtype[dtype][kind];
}

/* The part of an operand that starts `first` along `count` lines at `offsets`. */
static tn_strided_block part_of(const scan *job, int operand, const int64_t *offsets, int64_t count,
                                int64_t first) {
    const tn_tensor *t = job->operands[operand];
    int64_t along = job->lines.along.steps[operand], across = job->lines.across[0].steps[operand];
    int64_t length = tn_smaller(job->lines.along.size - first, job->chunk);
    char *data = tn_address(t) + (offsets[operand] + first * along) * tn_itemsize(t->dtype);
    return job->by_rows ? (tn_strided_block){data, t->dtype, count, across, length, along}
                        : (tn_strided_block){data, t->dtype, length, along, count, across};
}

/* Rows of the working dtype: the block's own if they will do, else those of the tile. */
typedef struct {
    char *data;
    int64_t pitch; /* in bytes */
} dense_rows;

static dense_rows choose_rows(const scan *job, const tn_strided_block *block, char *tile,
                              bool load) {
    int64_t size = tn_itemsize(job->dtype);
    bool same_bits = block->dtype == job->dtype || (block->dtype == TN_I64 && job->dtype == TN_U64);
    if (same_bits && block->column_step == 1)
        return (dense_rows){block->data, block->row_step * size};
    if (load)
        tn_load_tile(tile, job->dtype, block);
    return (dense_rows){tile, block->columns * size};
}

static void scan_rows(const scan *job, const tn_strided_block *shape, const dense_rows *rows,
                      void *carry, bool resume) {
    tn_scan_kernel *kernel = find_kernel(job->kind, job->dtype);
    for (int64_t i = 0; i < shape->rows; i++)
        kernel(shape->columns, rows[Y].data + i * rows[Y].pitch, rows[X].data + i * rows[X].pitch,
               rows[Z].data + i * rows[Z].pitch, carry, resume);
}

static void scan_columns(const scan *job, const tn_strided_block *shape, const dense_rows *rows,
                         void *carry, bool resume) {
    tn_pointwise_kernel *multiply = tn_find_pointwise(TN_OP_multiply, job->dtype);
    tn_pointwise_kernel *combine =
        job->kind == TN_SCAN_PROD ? multiply : tn_find_pointwise(TN_OP_add, job->dtype);
    size_t bytes = (size_t)(shape->columns * tn_itemsize(job->dtype));
    const char *last = carry;
    for (int64_t i = 0; i < shape->rows; i++) {
        char *y = rows[Y].data + i * rows[Y].pitch;
        const char *x = rows[X].data + i * rows[X].pitch;
        if (i == 0 && !resume) {
            memmove(y, x, bytes);
        } else if (job->kind == TN_SCAN_AFFINE) {
            multiply(shape->columns, carry, last, rows[Z].data + i * rows[Z].pitch, NULL);
            combine(shape->columns, y, carry, x, NULL);
        } else {
            combine(shape->columns, y, last, x, NULL);
        }
        last = y;
    }
    memcpy(carry, last, bytes);
}

static void sum_f32_columns(const tn_strided_block *shape, const dense_rows *rows, double *totals,
                            bool resume) {
    for (int64_t i = 0; !resume && i < shape->columns; i++)
        totals[i] = -0.0;
    for (int64_t i = 0; i < shape->rows; i++)
        TN_SIMD_PICK(tn_scan_kernels)
            ->advance_f32(shape->columns, (float *)(rows[Y].data + i * rows[Y].pitch),
                          (const float *)(rows[X].data + i * rows[X].pitch), totals, rows[Y].pitch,
                          rows[X].pitch);
}

static void scan_block(const scan *job, int64_t line, int64_t count) {
    _Alignas(64) char values[TILE_BYTES], factors[TILE_BYTES];
    _Alignas(64) double carry[TILE_BYTES / sizeof(double)];
    int64_t offsets[TN_LINE_OPERANDS];
    tn_line_offsets(&job->lines, line, offsets);
    for (int64_t first = 0; first < job->lines.along.size; first += job->chunk) {
        tn_strided_block x = part_of(job, X, offsets, count, first);
        tn_strided_block y = part_of(job, Y, offsets, count, first);
        dense_rows rows[] = {
            choose_rows(job, &x, values, true), choose_rows(job, &y, values, false), {factors, 0}};
        if (job->kind == TN_SCAN_AFFINE) {
            tn_strided_block z = part_of(job, Z, offsets, count, first);
            rows[Z] = choose_rows(job, &z, factors, true);
        }
        if (job->by_rows)
            scan_rows(job, &x, rows, carry, first > 0);
        else if (job->dtype == TN_F32)
            sum_f32_columns(&x, rows, carry, first > 0);
        else
            scan_columns(job, &x, rows, carry, first > 0);
        if (rows[Y].data == values)
            tn_store_tile(&y, values, job->dtype);
    }
}

static void scan_lines(void *context, int64_t begin, int64_t end, int part) {
    (void)part;
    const scan *job = context;
    int64_t inner = job->lines.across[0].size;
    for (int64_t line = begin, count; line < end; line += count) {
        count = tn_smaller(tn_smaller(end - line, inner - line % inner), job->span);
        scan_block(job, line, count);
    }
}

static void plan(scan *job) {
    const tn_line_axis *along = &job->lines.along, *inner = &job->lines.across[0];
    job->by_rows = inner->size < FEWEST_COLUMNS || llabs(along->steps[Y]) < llabs(inner->steps[Y]);
    tn_dtype dtype = job->operands[Y]->dtype;
    job->dtype = tn_isdtype(dtype, TN_KIND_COMPLEX)            ? TN_C128
                 : !tn_isdtype(dtype, TN_KIND_FLOAT)           ? TN_U64
                 : dtype == TN_F32 && job->kind == TN_SCAN_SUM ? TN_F32
                                                               : TN_F64;
    int64_t room = TILE_BYTES / tn_itemsize(job->dtype);
    if (job->by_rows) {
        job->chunk = tn_smaller(along->size, room);
        job->span = room / job->chunk;
    } else {
        job->span = tn_smaller(inner->size, room / 2);
        job->chunk = room / job->span;
    }
}

static void run(scan *job, int axis, int operand_count) {
    tn_lines_of(&job->lines, (tn_tensors){job->operands, operand_count}, axis);
    plan(job);
    int64_t shares = job->by_rows ? job->lines.count : job->lines.count / FEWEST_COLUMNS;
    double time = 0.25 * (double)job->operands[Y]->count;
    tn_parallel(tn_parts(shares, time), job->lines.count, scan_lines, job);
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
