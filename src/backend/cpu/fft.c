/* TN_PRIMITIVE_FFT: shares blocks of lines between the threads, brings those that the kernels
 * cannot reach through tiles, and turns real transforms into complex ones. */
#include "backend/cpu/fft.h"

#include "backend/cpu/cpu.h"
#include "backend/cpu/gemm.h"
#include "backend/cpu/lines.h"
#include "backend/cpu/threads.h"
#include "core/memory.h"
#include "kernel/fft.h"

#include <string.h>

enum { OUT, IN };
enum { FEWEST_PAIRED = 18, FEWEST_IN_LANE = 64, MOST_TILE_BYTES = 4 << 20 };
static const double bit_nanoseconds = 0.006; /* for each byte of a line, and bit of its length */

/* An operand as the transform takes it. */
typedef struct {
    tn_tensor *tensor;
    tn_dtype dtype;
    int64_t length;
    bool direct; /* it needs no tile */
} side;

typedef struct {
    const tn_fft_params *params;
    const tn_fft_plan *plan;
    tn_lines lines;
    side sides[2];
    int64_t block_lines, blocks_across;
    int sweep_parts;
    char *space;
    int64_t part_bytes;
} job;

/* One part's work space. */
typedef struct {
    tn_fft_work work;
    char *tiles[2];
    tn_fft_lines between; /* the complex side of a real transform */
} desk;

static char *line_of(const job *j, tn_fft_lines lines, int64_t i, int64_t element) {
    return lines.data + (i * lines.line_step + element) * j->plan->size;
}

static tn_fft_signs signs_of(const job *j, double scale) {
    bool inverse = j->params->inverse;
    return (tn_fft_signs){inverse != j->sides[IN].tensor->conj, inverse, scale};
}

/* Copies half spectra, and makes real and scales the values that have no mirror image. */
static void copy_halves(const job *j, tn_fft_lines to, tn_fft_lines from, int64_t count,
                        double scale) {
    const tn_fft_plan *plan = j->plan;
    tn_move_matrix((tn_matrix){to.data, to.line_step, 1}, (tn_matrix){from.data, from.line_step, 1},
                   count, plan->length / 2 + 1, plan->size);
    plan->kernels->make_real(to, count, 0, scale);
    if (plan->length % 2 == 0)
        plan->kernels->make_real(to, count, plan->length / 2, scale);
}

static void to_half(const job *j, const desk *d, tn_fft_lines out, tn_fft_lines in, int64_t count) {
    const tn_fft_params *p = j->params;
    tn_fft_complex(&d->work, d->between, in, count,
                   (tn_fft_signs){.conj_out = p->inverse, .scale = p->mirrored_scale});
    copy_halves(j, out, d->between, count, p->scale / p->mirrored_scale);
}

/* A value and its image add up to twice a real part, which storing the result takes. */
static void from_half(const job *j, const desk *d, tn_fft_lines out, tn_fft_lines in,
                      int64_t count) {
    const tn_fft_params *p = j->params;
    memset(d->between.data, 0, (size_t)(count * j->plan->length * j->plan->size));
    copy_halves(j, d->between, in, count, p->scale / p->mirrored_scale / 2);
    tn_fft_complex(&d->work, out, d->between, count,
                   (tn_fft_signs){signs_of(j, 1).conj_in, false, 2 * p->mirrored_scale});
}

static void pairs_to_half(const job *j, const desk *d, tn_fft_lines out, tn_fft_lines in,
                          int64_t count) {
    const tn_fft_plan *plan = j->plan;
    const tn_fft_params *p = j->params;
    tn_fft_complex(&d->work, d->between, in, count, (tn_fft_signs){.scale = 1});
    for (int64_t i = 0; i < count; i++) {
        char *from = line_of(j, d->between, i, 0), *to = line_of(j, out, i, 0);
        plan->kernels->fold(to, line_of(j, out, i, plan->length), from, from + plan->size / 2,
                            p->scale);
        plan->kernels->mirror(to + plan->size, from + plan->size, plan->pairing, plan->length - 1,
                              (tn_fft_signs){.conj_out = p->inverse, .scale = p->mirrored_scale});
    }
    plan->kernels->make_real(out, count, 0, 1);
    plan->kernels->make_real(out, count, plan->length, 1);
}

/* Pairs of real values are the conjugates of a transform, for which the table serves as it is. */
static void pairs_from_half(const job *j, const desk *d, tn_fft_lines out, tn_fft_lines in,
                            int64_t count) {
    const tn_fft_plan *plan = j->plan;
    const tn_fft_params *p = j->params;
    tn_fft_signs signs = {.conj_in = signs_of(j, 1).conj_in, .scale = 2 * p->mirrored_scale};
    for (int64_t i = 0; i < count; i++) {
        char *from = line_of(j, in, i, 0), *to = line_of(j, d->between, i, 0);
        plan->kernels->fold(to, to + plan->size / 2, line_of(j, in, i, plan->length), from,
                            p->scale);
        plan->kernels->mirror(to + plan->size, from + plan->size, plan->pairing, plan->length - 1,
                              signs);
    }
    tn_fft_complex(&d->work, out, d->between, count, (tn_fft_signs){.conj_out = true, .scale = 1});
}

static void transform_block(const job *j, const desk *d, int64_t first, int64_t count) {
    int64_t offsets[TN_LINE_OPERANDS];
    tn_line_offsets(&j->lines, first, offsets);
    tn_strided_block blocks[2];
    tn_fft_lines lines[2];
    for (int k = 0; k < 2; k++) {
        const side *s = &j->sides[k];
        tn_dtype dtype = s->tensor->dtype;
        int64_t line_step = j->lines.across[0].steps[k], step = j->lines.along.steps[k];
        int in_pairs = s->dtype != j->plan->dtype;
        char *data = tn_address(s->tensor) + offsets[k] * tn_itemsize(dtype);
        blocks[k] = (tn_strided_block){data, dtype, count, line_step, s->length, step};
        lines[k] = s->direct ? (tn_fft_lines){data, line_step / (1 + in_pairs), step}
                             : (tn_fft_lines){d->tiles[k], s->length >> in_pairs, 1};
    }
    if (!j->sides[IN].direct)
        tn_load_tile(d->tiles[IN], j->sides[IN].dtype, &blocks[IN]);
    if (j->params->kind == TN_FFT_WHOLE)
        tn_fft_complex(&d->work, lines[OUT], lines[IN], count, signs_of(j, j->params->scale));
    else if (j->params->kind == TN_FFT_TO_HALF)
        (j->plan->pairing ? pairs_to_half : to_half)(j, d, lines[OUT], lines[IN], count);
    else
        (j->plan->pairing ? pairs_from_half : from_half)(j, d, lines[OUT], lines[IN], count);
    if (!j->sides[OUT].direct)
        tn_store_tile(&blocks[OUT], d->tiles[OUT], j->sides[OUT].dtype);
}

/* Takes the next piece of work space; with no `space`, only counts it. */
static char *reserve(char *space, int64_t *used, int64_t bytes) {
    int64_t start = *used;
    *used += tn_whole_lines(bytes);
    return space ? space + start : NULL;
}

/* Returns the bytes that it takes. */
static int64_t lay_out(const job *j, char *space, desk *d) {
    const tn_fft_plan *plan = j->plan;
    int64_t used = 0, column = j->block_lines * plan->size;
    d->work = (tn_fft_work){.plan = plan, .parts = j->sweep_parts};
    d->work.lanes = reserve(space, &used, j->sweep_parts * tn_fft_lane_bytes(plan));
    for (int k = 0; k < 2; k++) {
        const side *s = &j->sides[k];
        int64_t tile = j->block_lines * s->length * tn_itemsize(s->dtype);
        d->tiles[k] = reserve(space, &used, s->direct ? 0 : tile);
        d->work.padded[k] = reserve(space, &used, plan->chirp ? column * plan->smooth_length : 0);
    }
    bool real = j->params->kind != TN_FFT_WHOLE;
    d->between =
        (tn_fft_lines){reserve(space, &used, real ? column * plan->length : 0), plan->length, 1};
    return used;
}

static void run_part(void *context, int64_t begin, int64_t end, int part) {
    const job *j = context;
    desk d;
    lay_out(j, j->space + part * j->part_bytes, &d);
    int64_t across = j->lines.across[0].size;
    for (int64_t block = begin; block < end; block++) {
        int64_t start = block % j->blocks_across * j->block_lines;
        transform_block(j, &d, block / j->blocks_across * across + start,
                        tn_least(j->block_lines, across - start));
    }
}

static side side_of(const job *j, tn_tensor *t, int k) {
    const tn_fft_plan *plan = j->plan;
    int64_t line_step = j->lines.across[0].steps[k], step = j->lines.along.steps[k];
    bool in_pairs = plan->pairing && !tn_isdtype(t->dtype, TN_KIND_COMPLEX);
    bool swept_across = j->params->kind == TN_FFT_WHOLE && !plan->chirp && plan->whole.length;
    side s = {.tensor = t,
              .dtype = in_pairs ? tn_real_dtype(plan->dtype) : plan->dtype,
              .length = t->shape[t->rank + j->params->axis]};
    s.direct = s.dtype == t->dtype &&
               (step == 1 ? !in_pairs || line_step % 2 == 0 : line_step == 1 && swept_across);
    return s;
}

/* Short lines fill the lanes, and strided ones the cache lines that they are read from. */
static int64_t lines_in_block(const job *j) {
    const tn_fft_plan *plan = j->plan;
    int64_t length = plan->smooth_length, lanes = plan->kernels->lanes;
    if (plan->prefers_whole)
        return lanes * tn_pieces(FEWEST_IN_LANE, length);
    if (j->lines.along.steps[IN] == 1 && j->lines.along.steps[OUT] == 1)
        return 1;
    return tn_least(128 / plan->size, tn_pieces(MOST_TILE_BYTES, length * plan->size));
}

static tn_status run_job(job *j) {
    const tn_fft_plan *plan = j->plan;
    int64_t across = j->lines.across[0].size, length = plan->smooth_length;
    j->block_lines = tn_least(lines_in_block(j), across);
    j->blocks_across = tn_pieces(across, j->block_lines);
    int64_t blocks = j->lines.count / across * j->blocks_across;
    double each =
        bit_nanoseconds * (double)(length * plan->size) * (64 - __builtin_clzll((uint64_t)length));
    int parts = tn_parts(blocks, each * (double)j->lines.count * (plan->chirp ? 2 : 1));
    /* Too few long lines to go round: the threads share each. */
    j->sweep_parts = length > 1 << 15 ? tn_parts(length, each) : 1;
    if (j->sweep_parts > parts)
        parts = 1;
    else
        j->sweep_parts = 1;
    desk d;
    j->part_bytes = lay_out(j, NULL, &d) + TN_FFT_GAP;
    if (!(j->space = tn_block_alloc((size_t)(parts * j->part_bytes))))
        return TN_ERROR_OUT_OF_MEMORY;
    if (parts == 1)
        run_part(j, 0, blocks, 0);
    else
        tn_parallel(parts, blocks, run_part, j);
    tn_block_free(j->space);
    return TN_OK;
}

/* A block's lines lie along the first axis, which would leave most lanes idle if it were short. */
static void lead_with_a_long_axis(job *j) {
    tn_line_axis *across = j->lines.across;
    for (int i = 1; i < j->lines.rank && j->plan->prefers_whole; i++) {
        tn_line_axis first = across[0];
        if (2 * first.size <= j->plan->kernels->lanes && across[i].size >= 2 * first.size)
            across[0] = across[i], across[i] = first;
    }
}

tn_status tn_cpu_fft(const tn_launch *launch) {
    const tn_fft_params *params = launch->params;
    tn_tensor *operands[] = {[OUT] = launch->outputs.values[0], [IN] = launch->inputs.values[0]};
    bool paired =
        params->kind != TN_FFT_WHOLE && params->length % 2 == 0 && params->length >= FEWEST_PAIRED;
    tn_memo *memo =
        tn_fft_plan_for(tn_complex_dtype(operands[OUT]->dtype), params->length >> paired, paired);
    if (!memo)
        return TN_ERROR_OUT_OF_MEMORY;
    job j;
    j.params = params, j.plan = memo->value;
    tn_lines_of(&j.lines, (tn_tensors){operands, 2}, operands[OUT]->rank + params->axis);
    lead_with_a_long_axis(&j);
    for (int k = 0; k < 2; k++)
        j.sides[k] = side_of(&j, operands[k], k);
    tn_status status = run_job(&j);
    tn_memo_release(memo);
    return status;
}
