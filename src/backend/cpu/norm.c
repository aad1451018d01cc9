/* Shares the rows of a layer normalization between the threads, and brings those of other layouts
 * and dtypes to the kernels through tiles. */
#include "backend/cpu/norm.h"

#include "backend/cpu/cast.h"
#include "backend/cpu/cpu.h"
#include "backend/cpu/lines.h"
#include "backend/cpu/softmax.h"
#include "backend/cpu/threads.h"
#include "core/memory.h"

#include <string.h>

enum {
    TILE_BYTES = 16384,
    TURNED_ROWS = 16, /* that a tile holds at least, where rows share their cache lines */
    SHORT_ROW = 8,    /* up to this, many rows are normalized side by side */
    GAP =
        8192 /* between the threads' work spaces, which keeps them from prefetching each other's */
};
enum { X, SEED, RESULT };
static const double element_nanoseconds = 0.1, row_nanoseconds = 5;

typedef struct {
    const tn_norm_kernels *kernels;
    tn_norm_mode mode;
    tn_dtype dtype;                          /* that the kernels work in */
    tn_norm_arrays arrays;                   /* but for the three operands that have rows */
    const tn_tensor *rows[TN_LINE_OPERANDS]; /* NULL where there is none */
    tn_lines lines;                          /* in row-major order, as the moments are */
    bool staged[TN_LINE_OPERANDS];           /* the operand passes through a tile */
    bool turned;                             /* the tiles hold rows as columns */
    int64_t span;                            /* how many rows go to the kernel at once */
    char *work;                              /* for each part: its sums, and then its tiles */
    int64_t work_bytes, sums_bytes, tile_bytes;
} job;

static tn_strided_block block_of(const job *j, int operand, const int64_t *offsets, int64_t count) {
    const tn_tensor *t = j->rows[operand];
    char *data = tn_address(t) + offsets[operand] * tn_itemsize(t->dtype);
    int64_t along = j->lines.along.steps[operand], across = j->lines.across[0].steps[operand];
    return j->turned ? (tn_strided_block){data, t->dtype, j->arrays.length, along, count, across}
                     : (tn_strided_block){data, t->dtype, count, across, j->arrays.length, along};
}

static void run_block(const job *j, int64_t row, int64_t count, int part) {
    int64_t offsets[TN_LINE_OPERANDS], at = part * j->work_bytes + j->sums_bytes;
    tn_line_offsets(&j->lines, row, offsets);
    void *dense[TN_LINE_OPERANDS] = {NULL};
    tn_strided_block block = {0};
    for (int k = 0; k < TN_LINE_OPERANDS; k++) {
        if (!j->rows[k])
            continue;
        block = block_of(j, k, offsets, count);
        dense[k] = j->staged[k] ? j->work + at : block.data;
        at += j->staged[k] ? j->tile_bytes : 0;
        if (j->staged[k] && k != RESULT)
            tn_load_tile(dense[k], j->dtype, &block);
    }
    tn_norm_arrays a = j->arrays;
    a.x = dense[X], a.seed = dense[SEED], a.result = dense[RESULT];
    a.moments = a.moments ? (char *)a.moments + 2 * row * tn_itemsize(j->dtype) : NULL;
    if (j->turned)
        j->kernels->normalize_columns(&a, count);
    else if (j->mode == TN_NORMALIZE)
        j->kernels->normalize(&a, count);
    else if (j->mode == TN_NORM_INPUT_GRADIENT)
        j->kernels->input_gradient(&a, count);
    else
        j->kernels->add_affine_gradient(&a, count, (double *)(j->work + part * j->work_bytes));
    if (j->staged[RESULT])
        tn_store_tile(&block, dense[RESULT], j->dtype);
}

static void run_part(void *context, int64_t begin, int64_t end, int part) {
    const job *j = context;
    if (j->sums_bytes)
        memset(j->work + part * j->work_bytes, 0, (size_t)j->sums_bytes);
    int64_t inner = j->lines.across[0].size;
    for (int64_t row = begin, count; row < end; row += count) {
        count = tn_least(tn_least(end - row, inner - row % inner), j->span);
        run_block(j, row, count, part);
    }
}

static void find_rows(job *j) {
    const tn_tensor *x = j->rows[X];
    for (int axis = x->rank - 1; axis >= 0; axis--) {
        tn_line_axis line = {.size = x->shape[axis]};
        for (int k = 0; k < TN_LINE_OPERANDS; k++)
            line.steps[k] = j->rows[k] ? j->rows[k]->strides[axis] : 0;
        if (axis == x->rank - 1)
            tn_lines_begin(&j->lines, line);
        else
            tn_lines_add(&j->lines, line);
    }
}

/* Decides which operands need tiles, and sizes those and the sums. */
static void plan_work(job *j) {
    const tn_line_axis *along = &j->lines.along, *inner = &j->lines.across[0];
    int64_t row_bytes = along->size * tn_itemsize(j->dtype), tiles = 0, least = 1;
    j->turned =
        j->mode == TN_NORMALIZE && along->size <= SHORT_ROW && inner->size >= 4 * TURNED_ROWS;
    for (int k = 0; k < TN_LINE_OPERANDS; k++) {
        bool dense = (along->steps[k] == 1 || along->size == 1) &&
                     (inner->steps[k] == along->size || inner->size == 1);
        j->staged[k] = j->rows[k] && (j->turned || !dense || j->rows[k]->dtype != j->dtype);
        tiles += j->staged[k];
        if (j->staged[k] && (inner->steps[k] == 1 || j->mode == TN_NORM_AFFINE_GRADIENT))
            least = TURNED_ROWS;
    }
    j->span =
        tiles ? tn_least(tn_pieces(tn_pieces(TILE_BYTES, row_bytes), least) * least, inner->size)
              : inner->size;
    j->tile_bytes = tiles ? tn_pieces(j->span * row_bytes, TN_ALIGNMENT) * TN_ALIGNMENT : 0;
    j->sums_bytes = j->mode == TN_NORM_AFFINE_GRADIENT
                        ? 2 * tn_norm_sums_length(along->size) * (int64_t)sizeof(double)
                        : 0;
    j->work_bytes = j->sums_bytes + tiles * j->tile_bytes;
}

/* Adds up the parts' sums, into the gradients of the weight and the bias. */
static void deliver_sums(const job *j, int parts, tn_tensor *output) {
    double *sums = (double *)j->work;
    int64_t length = j->arrays.length, half = tn_norm_sums_length(length);
    for (int part = 1; part < parts; part++)
        for (int64_t i = 0; i < 2 * half; i++)
            sums[i] += ((const double *)(j->work + part * j->work_bytes))[i];
    for (int i = 0; i < 2; i++)
        tn_store_tile(&(tn_strided_block){tn_address(output) +
                                              i * output->strides[0] * tn_itemsize(output->dtype),
                                          output->dtype, 1, 0, length, output->strides[1]},
                      sums + i * half, TN_F64);
}

static tn_status run_rows(job *j, tn_tensor *output) {
    find_rows(j);
    plan_work(j);
    int64_t rows = j->lines.count;
    int parts = tn_parts(
        rows, (double)rows * (row_nanoseconds + element_nanoseconds * (double)j->arrays.length));
    j->work_bytes += j->work_bytes && parts > 1 ? GAP : 0;
    j->work = NULL;
    if (j->work_bytes && !(j->work = tn_block_alloc((size_t)(j->work_bytes * parts))))
        return TN_ERROR_OUT_OF_MEMORY;
    tn_parallel(parts, rows, run_part, j);
    if (j->sums_bytes)
        deliver_sums(j, parts, output);
    tn_block_free(j->work);
    return TN_OK;
}

/* The operands without rows, which are small, are made dense whole. */
enum { WEIGHT, BIAS, MOMENTS, SMALL_OPERANDS };

static tn_status run_with(const tn_launch *launch, tn_tensor *const *small) {
    const tn_norm_params *params = launch->params;
    tn_tensor *const *in = launch->inputs.values, *output = launch->outputs.values[0];
    job j;
    j.mode = (tn_norm_mode)params->mode;
    j.dtype = tn_compute_dtype(in[0]->dtype);
    j.kernels = j.dtype == TN_F32 ? TN_SIMD_PICK(tn_norm_f32) : TN_SIMD_PICK(tn_norm_f64);
    j.arrays = (tn_norm_arrays){.length = in[0]->shape[in[0]->rank - 1],
                                .eps = params->eps,
                                .rms = params->rms,
                                .weight = small[WEIGHT] ? tn_address(small[WEIGHT]) : NULL,
                                .bias = small[BIAS] ? tn_address(small[BIAS]) : NULL,
                                .moments = small[MOMENTS] ? tn_address(small[MOMENTS]) : NULL};
    j.rows[X] = in[0];
    j.rows[SEED] = j.mode == TN_NORMALIZE ? NULL : in[1];
    j.rows[RESULT] = j.mode == TN_NORM_AFFINE_GRADIENT ? NULL : output;
    return run_rows(&j, output);
}

tn_status tn_cpu_norm(const tn_launch *launch) {
    const tn_norm_params *params = launch->params;
    if (params->mode >= TN_SOFTMAX)
        return tn_cpu_softmax(launch);
    tn_tensor *const *in = launch->inputs.values;
    tn_tensor *kept = params->mode == TN_NORM_INPUT_GRADIENT ? launch->outputs.values[1] : NULL;
    tn_tensor *given[] = {params->weight ? in[params->weight] : NULL,
                          params->bias ? in[params->bias] : NULL,
                          params->mode == TN_NORM_AFFINE_GRADIENT ? in[2] : kept};
    tn_tensor *small[SMALL_OPERANDS] = {NULL};
    tn_dtype dtype = tn_compute_dtype(in[0]->dtype);
    tn_status status = TN_OK;
    for (int i = 0; !status && i < SMALL_OPERANDS; i++)
        if (given[i] && !(small[i] = (given[i] == kept ? tn_cpu_dense_target
                                                       : tn_cpu_dense)(given[i], dtype, NULL)))
            status = tn_raised();
    if (!status)
        status = run_with(launch, small);
    if (!status && kept && small[MOMENTS] != kept)
        status = tn_cpu_copy(kept, small[MOMENTS]);
    for (int i = 0; i < SMALL_OPERANDS; i++)
        tn_release(small[i]);
    return status;
}
