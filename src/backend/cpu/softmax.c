/* Softmax along lines that lie side by side: brings strips of them to the kernels. */
#include "backend/cpu/softmax.h"

#include "backend/cpu/cpu.h"
#include "backend/cpu/lines.h"
#include "backend/cpu/threads.h"
#include "core/memory.h"
#include "kernel/norm.h"

#include <stdlib.h>

enum {
    STRIP_BYTES = 16384, /* of one operand, if its lines are short */
    CACHED_BYTES = 1 << 21,
    STREAMED_STRIP_BYTES =
        1 << 18, /* of a larger tensor, whose memory is read best in long pieces */
    LEAST_WIDTH = 64,
    FAR_STEP = 16,      /* with shorter steps, a strip uses enough of each cache line */
    SHARED_BYTES = 1024 /* threads that write shorter pieces of a row fight over its cache lines */
};
enum { RESULT, X, SEED };

typedef struct {
    tn_tensor *operands[TN_LINE_OPERANDS];
    int operand_count;
    tn_lines lines;
    tn_dtype dtype; /* that the kernel works in */
    void (*kernel)(const tn_softmax_block *block);
    bool logarithm;
    int64_t width;
    char *tiles; /* for each part, one for each input; NULL if no operand needs one */
    int64_t tile_bytes;
} softmax;

static bool needs_tile(const softmax *job, int operand) {
    return job->operands[operand]->dtype != job->dtype || job->lines.across[0].steps[operand] != 1;
}

static void run_strip(const softmax *job, int64_t line, int64_t width, int part) {
    int64_t offsets[TN_LINE_OPERANDS];
    tn_line_offsets(&job->lines, line, offsets);
    tn_softmax_rows rows[TN_LINE_OPERANDS] = {0};
    tn_strided_block strip = {0};
    for (int k = job->operand_count - 1; k >= 0; k--) {
        const tn_tensor *t = job->operands[k];
        strip = (tn_strided_block){tn_address(t) + offsets[k] * tn_itemsize(t->dtype),
                                   t->dtype,
                                   job->lines.along.size,
                                   job->lines.along.steps[k],
                                   width,
                                   job->lines.across[0].steps[k]};
        rows[k] = (tn_softmax_rows){strip.data, strip.row_step};
        if (!needs_tile(job, k))
            continue;
        int64_t tile = (int64_t)part * (job->operand_count - 1) + (k == SEED);
        rows[k] = (tn_softmax_rows){job->tiles + tile * job->tile_bytes, width};
        if (k != RESULT)
            tn_load_tile(rows[k].data, job->dtype, &strip);
    }
    job->kernel(&(tn_softmax_block){job->lines.along.size, width, job->logarithm, rows[RESULT],
                                    rows[X], rows[SEED]});
    if (needs_tile(job, RESULT))
        tn_store_tile(&strip, rows[RESULT].data, job->dtype);
}

static void run_lines(void *context, int64_t begin, int64_t end, int part) {
    const softmax *job = context;
    int64_t inner = job->lines.across[0].size;
    for (int64_t line = begin, count; line < end; line += count) {
        count = tn_least(end - line, inner - line % inner);
        count =
            count < tn_least(job->width + LEAST_WIDTH / 2, TN_SOFTMAX_WIDTH) ? count : job->width;
        run_strip(job, line, count, part);
    }
}

/* Lines so long that no strip of them stays in the first cache are read in wider pieces. */
static int64_t choose_width(int64_t length, int64_t size, int64_t count) {
    int64_t width =
        (count * size > CACHED_BYTES ? STREAMED_STRIP_BYTES : STRIP_BYTES) / size / length &
        -LEAST_WIDTH;
    if (width <= LEAST_WIDTH)
        width = length * size > STRIP_BYTES / 8 ? 4 * LEAST_WIDTH : 2 * LEAST_WIDTH;
    return tn_least(width, TN_SOFTMAX_WIDTH);
}

/* Whether the seed's fastest axis is neither of a strip's. Several strips then read each of its
 * cache lines, and so far apart that a large seed comes from memory each time. */
static bool seed_cuts_across(const softmax *job) {
    const tn_lines *lines = &job->lines;
    if (job->operand_count <= SEED ||
        job->operands[SEED]->count * tn_itemsize(job->dtype) <= CACHED_BYTES)
        return false;
    int64_t least = tn_least(llabs(lines->along.steps[SEED]), llabs(lines->across[0].steps[SEED]));
    for (int i = 1; least >= FAR_STEP && i < lines->rank; i++)
        if (lines->across[i].steps[SEED] && llabs(lines->across[i].steps[SEED]) < least)
            return true;
    return false;
}

tn_status tn_cpu_softmax(const tn_launch *launch) {
    tn_tensor *result = launch->outputs.values[0];
    softmax job;
    job.operand_count = 1 + launch->inputs.count;
    for (int k = 0; k < job.operand_count; k++)
        job.operands[k] = k ? launch->inputs.values[k - 1] : result;
    tn_tensors operands = {job.operands, job.operand_count};
    tn_lines_of(&job.lines, operands, result->rank - 1);
    job.dtype = tn_compute_dtype(result->dtype);
    if (seed_cuts_across(&job)) {
        TN_TRY(tn_cpu_copy(result, job.operands[SEED]));
        job.operands[SEED] = result;
        tn_lines_of(&job.lines, operands, result->rank - 1);
    }
    job.logarithm = ((const tn_norm_params *)launch->params)->logarithm;
    const tn_softmax_kernels *kernels =
        job.dtype == TN_F32 ? TN_SIMD_PICK(tn_softmax_f32) : TN_SIMD_PICK(tn_softmax_f64);
    job.kernel = launch->inputs.count == 1 ? kernels->forward : kernels->gradient;

    int64_t size = tn_itemsize(job.dtype), length = job.lines.along.size;
    int64_t inner = job.lines.across[0].size;
    int64_t shares = job.lines.count / tn_least(inner, SHARED_BYTES / size);
    int parts = tn_parts(shares, 0.06 * (double)size * (double)result->count);
    job.width = choose_width(length, size, result->count);
    job.tile_bytes = tn_least(job.width + LEAST_WIDTH / 2, inner) * length * size;
    job.tile_bytes = (job.tile_bytes + TN_ALIGNMENT) & -TN_ALIGNMENT;
    job.tiles = NULL;
    for (int k = 0; k < job.operand_count && !job.tiles; k++)
        if (needs_tile(&job, k) &&
            !(job.tiles = tn_block_alloc((size_t)(job.tile_bytes * launch->inputs.count * parts))))
            return TN_ERROR_OUT_OF_MEMORY;
    tn_parallel(parts, job.lines.count, run_lines, &job);
    tn_block_free(job.tiles);
    return TN_OK;
}
