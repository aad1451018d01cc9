/* Chooses the kernel for a program's launch: the order that it takes the elements in, and how it
 * reaches each operand. Sizes count only by their class, so new shapes seldom need new kernels. */
#include "backend/gpu/program.h"

#include "core/integer.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    GROUP_SIZE = 256,
    WARP = 32,
    PACK_BYTES = 16,
    MOST_LANES = 8,
    MOST_PACKS = 4,
    WIDEST_HELD = 512, /* a larger team would leave a multiprocessor room for one row alone */
    WIDEST_STREAMED = 1024,
    MOST_IN_ORDER = 128, /* packs that a thread adds one after another */
    SHORTEST_RAGGED = 256,
    SHORTEST_TILED = 12
};

/* Constants that the compiler can do something with stay in the kernel. */
static bool is_worth_folding(double value) {
    double size = fabs(value);
    return size == 0 || size == 0.5 || size == 1 || size == 2 || size == 3;
}

static void copy_program(tn_program *to, const tn_program *from) {
    memset(to, 0, tn_program_size(from));
    to->count = from->count;
    to->output_count = from->output_count;
    memcpy(to->outputs, from->outputs, (size_t)from->output_count);
    for (int i = 0; i < from->count; i++) {
        const tn_instruction *source = &from->instructions[i];
        tn_instruction *copy = &to->instructions[i];
        copy->code = source->code;
        copy->dtype = source->dtype;
        memcpy(copy->args, source->args,
               source->code == TN_LOAD ? 1 : (size_t)tn_instruction_arity(source));
        if (source->code == TN_CONSTANT)
            copy->constant = is_worth_folding(source->constant) ? source->constant : NAN;
    }
}

static int64_t item_of(const tn_gpu_job *job, int k) {
    return tn_itemsize(job->operands[k].dtype);
}

/* As far as can be said before the packs are chosen. */
static tn_gpu_access access_of(const tn_gpu_job *job, int k) {
    if (job->operands[k].on_host)
        return TN_ACCESS_BY_VALUE;
    bool is_output = k < job->program->output_count;
    if (job->axes[0].strides[k] || (is_output && (!job->by_rows || job->axes[0].size == 1)))
        return TN_ACCESS_STRIDED;
    for (int i = 1; i < job->rank; i++)
        if (job->axes[i].strides[k])
            return TN_ACCESS_REPEATED;
    return is_output ? TN_ACCESS_REPEATED : TN_ACCESS_UNIFORM;
}

static bool is_dense_in_rows(const tn_gpu_job *job, int k) {
    return job->axes[0].strides[k] == item_of(job, k) &&
           (uintptr_t)job->operands[k].address % (uintptr_t)item_of(job, k) == 0;
}

/* How far into a pack of `lanes` an operand starts, for axis 0, or steps along another axis. */
static int64_t phase_of(const tn_gpu_job *job, int k, int axis, int lanes) {
    uint64_t bytes =
        axis ? (uint64_t)job->axes[axis].strides[k] : (uintptr_t)job->operands[k].address;
    return (int64_t)(bytes >> __builtin_ctzll((uint64_t)item_of(job, k))) & (lanes - 1);
}

/* Whether packs fill each row of an operand exactly. */
static bool is_aligned(const tn_gpu_job *job, int k, int lanes) {
    for (int axis = 0; axis < job->rank; axis++)
        if (phase_of(job, k, axis, lanes))
            return false;
    return job->axes[0].size % lanes == 0;
}

static int64_t widest_item(const tn_gpu_job *job, const tn_gpu_variant *variant) {
    int64_t widest = 1;
    for (int k = 0; k < job->operand_count; k++)
        if (variant->operands[k].access >= TN_ACCESS_STRIDED && item_of(job, k) > widest)
            widest = item_of(job, k);
    return widest;
}

/* Sets the lanes and the guide, and marks the operands whose packs lie as the guide's do. */
static void choose_lanes(const tn_gpu_job *job, tn_gpu_variant *variant, bool may_be_ragged) {
    int guide = 0;
    while (guide < job->operand_count - 1 && variant->operands[guide].access != TN_ACCESS_STRIDED)
        guide++;
    if (!is_dense_in_rows(job, guide))
        return;
    int lanes = (int)tn_least(PACK_BYTES / widest_item(job, variant), MOST_LANES);
    while (!may_be_ragged && !is_aligned(job, guide, lanes))
        lanes /= 2;
    variant->lanes = (uint8_t)lanes;
    variant->guide = (uint8_t)guide;
    variant->ragged = !is_aligned(job, guide, lanes);
    for (int k = 0; k < job->operand_count; k++) {
        bool packed = is_dense_in_rows(job, k) && variant->operands[k].access == TN_ACCESS_STRIDED;
        for (int axis = 0; packed && axis < job->rank; axis++)
            packed = phase_of(job, k, axis, lanes) == phase_of(job, guide, axis, lanes);
        if (packed)
            variant->operands[k].access = TN_ACCESS_PACKED;
    }
}

static int64_t row_count(const tn_gpu_job *job) {
    int64_t rows = 1;
    for (int i = 1; i < job->rank; i++)
        rows *= job->axes[i].size;
    return rows;
}

static void choose_for_elements(const tn_gpu_job *job, tn_gpu_variant *variant) {
    int64_t widest = widest_item(job, variant);
    choose_lanes(job, variant, job->rank == 1);
    /* One row is taken for ragged even where it is not, so that any length has this kernel. */
    variant->ragged = job->rank == 1 && variant->lanes > 1;
    variant->packs = (uint8_t)tn_least(PACK_BYTES / (variant->lanes * widest), MOST_PACKS);
}

/* Whether it writes along a row after reducing it. The rows in progress should then be few, so that
 * they are still in the cache. */
static bool reads_rows_again(const tn_gpu_job *job) {
    bool reduces = false, writes = false;
    for (int i = 0; i < job->program->count; i++)
        reduces |= tn_is_row_reduction(job->program->instructions[i].code);
    for (int k = 0; k < job->program->output_count; k++)
        writes |= job->axes[0].strides[k] != 0;
    return reduces && writes;
}

static void choose_for_rows(const tn_gpu *gpu, const tn_gpu_job *job, tn_gpu_variant *variant) {
    int64_t length = job->axes[0].size, rows = row_count(job), inputs = 0;
    for (int k = job->program->output_count; k < job->operand_count; k++)
        inputs += variant->operands[k].access == TN_ACCESS_STRIDED;
    choose_lanes(job, variant, length >= SHORTEST_RAGGED && variant->threads >= WARP);
    int64_t packs = length / variant->lanes, most = inputs > 4 ? MOST_PACKS / 2 : MOST_PACKS;
    int64_t width = 1, limit = tn_least(WIDEST_STREAMED, tn_gpu_largest_group(gpu));
    /* Smaller teams spend less on starting and ending a row, and overlap that with other rows. */
    if (!reads_rows_again(job) && rows >= 8 * (int64_t)gpu->units &&
        packs <= GROUP_SIZE * MOST_IN_ORDER)
        limit = tn_least(limit, GROUP_SIZE);
    /* A team is at least a warp if the row fills one, and grows while the GPU has room. */
    while (2 * width <= limit && width < packs &&
           (width < WARP || width * most < packs ||
            (width < GROUP_SIZE && rows * width < (int64_t)gpu->units * GROUP_SIZE)))
        width *= 2;
    bool held = packs > 0 && width <= WIDEST_HELD && packs <= width * most;
    variant->order = held ? TN_BY_HELD_ROWS : TN_BY_STREAMED_ROWS;
    variant->packs = (uint8_t)(held ? tn_gpu_groups_for(packs, width) : most);
    variant->width = (uint16_t)width;
    variant->threads = (uint16_t)(width > variant->threads / 2 ? width : variant->threads / 2);
}

/* The long axis past the first along which an input runs in memory, or 0. */
static int turning_axis(const tn_gpu_job *job, int k) {
    int best = 0;
    for (int i = 1; i < job->rank; i++) {
        int64_t stride = llabs(job->axes[i].strides[k]);
        if (stride && stride < llabs(job->axes[best].strides[k]) &&
            job->axes[i].size >= SHORTEST_TILED)
            best = i;
    }
    return best;
}

static bool choose_for_tiles(const tn_gpu *gpu, tn_gpu_job *job, tn_gpu_variant *variant) {
    if (job->rank == 1 || job->axes[0].size < SHORTEST_TILED || variant->threads < GROUP_SIZE)
        return false;
    int64_t width = widest_item(job, variant) <= 2 ? 64 : 32, room = gpu->shared_bytes;
    int turned = 0;
    for (int k = job->program->output_count; k < job->operand_count; k++) {
        int axis = turning_axis(job, k);
        int64_t bytes = width * (width + 4) * item_of(job, k);
        if (!axis || (turned && axis != turned) || bytes > room)
            continue;
        turned = axis;
        room -= bytes;
        variant->operands[k].access = TN_ACCESS_TURNED;
    }
    if (!turned)
        return false;
    tn_axis axis = job->axes[turned];
    memmove(&job->axes[2], &job->axes[1], (size_t)(turned - 1) * sizeof axis);
    job->axes[1] = axis;
    variant->order = TN_BY_TILES;
    variant->width = (uint16_t)width;
    variant->packs = (uint8_t)(width * width / GROUP_SIZE);
    return true;
}

/* Whether there are many long rows that only a team for each can take in packs. */
static bool has_ragged_rows(const tn_gpu *gpu, const tn_gpu_job *job) {
    return job->rank > 1 && job->axes[0].size >= SHORTEST_RAGGED && is_dense_in_rows(job, 0) &&
           !is_aligned(job, 0, (int)tn_least(PACK_BYTES / item_of(job, 0), MOST_LANES)) &&
           row_count(job) >= 4 * (int64_t)gpu->units;
}

void tn_gpu_choose_variant(const tn_gpu *gpu, tn_gpu_job *job, tn_gpu_variant *variant) {
    memset(variant, 0, offsetof(tn_gpu_variant, program));
    copy_program(&variant->program, job->program);
    variant->rank = (uint8_t)(job->rank - 1);
    variant->wide = tn_gpu_is_wide(job->axes, job->rank, job->operand_count);
    variant->lanes = 1;
    variant->operand_count = (uint8_t)job->operand_count;
    variant->threads = GROUP_SIZE;
    while (variant->threads > gpu->max_threads)
        variant->threads /= 2;
    for (int k = 0; k < job->operand_count; k++) {
        variant->operands[k].dtype = (uint8_t)job->operands[k].dtype;
        variant->operands[k].conj = job->operands[k].conj;
        variant->operands[k].access = (uint8_t)access_of(job, k);
    }
    if (!job->by_rows && choose_for_tiles(gpu, job, variant))
        return;
    if (job->by_rows || has_ragged_rows(gpu, job))
        choose_for_rows(gpu, job, variant);
    else
        choose_for_elements(job, variant);
}
