/* Sorting many short lines at once. A tile holds them as its columns, a line to a lane. */
#include "backend/cpu/sorting.h"
#include "backend/cpu/threads.h"
#include "kernel/sort.h"

#include <math.h>

enum { TILE_BYTES = 32768, USUAL_BYTES = 8192, LENGTH_PER_LANE = 32, LONGEST_GATHERED = 64 };
enum { X, Y };

typedef struct {
    const tn_sort_params *params;
    const tn_tensor *operands[2];
    tn_lines lines;
    tn_dtype dtype; /* that values have before they become keys */
    const tn_key_kernels *kernels;
    int64_t vectors; /* whole ones, in the first axis across */
    int64_t span;    /* how many of those a tile holds */
} sorting;

static tn_strided_block columns_at(const sorting *job, int operand, const int64_t *offsets,
                                   int64_t width) {
    const tn_tensor *t = job->operands[operand];
    return (tn_strided_block){tn_address(t) + offsets[operand] * tn_itemsize(t->dtype),
                              t->dtype,
                              t->shape[job->params->axis],
                              job->lines.along.steps[operand],
                              width,
                              job->lines.across[0].steps[operand]};
}

static void sort_tile(const sorting *job, int64_t line, int64_t width) {
    _Alignas(64) char keys[TILE_BYTES], other[TILE_BYTES];
    const tn_sort_params *params = job->params;
    int64_t offsets[TN_LINE_OPERANDS], size = tn_itemsize(job->dtype);
    tn_line_offsets(&job->lines, line, offsets);
    tn_strided_block x = columns_at(job, X, offsets, width), y = columns_at(job, Y, offsets, width);
    int64_t count = x.rows * width, window = params->first * width * size;
    tn_load_tile(keys, job->dtype, &x);
    bool signed_zeros = job->kernels->encode(keys, keys, count, job->dtype, params->descending);
    job->kernels->sort_columns(keys, params->indices ? other : NULL, x.rows, width,
                               params->first + params->count);
    if (params->indices) {
        tn_store_tile(&y, other + window, size == 4 ? TN_I32 : TN_I64);
        return;
    }
    job->kernels->decode(keys, keys, count, job->dtype, params->descending);
    if (signed_zeros) {
        tn_load_tile(other, job->dtype, &x);
        for (int64_t at = 0; at < width * size; at += size)
            tn_restore_zeros(keys + at, other + at, x.rows, width, size);
    }
    tn_store_tile(&y, keys + window, job->dtype);
}

/* The lines that are left after the last whole vector go with that one's last few again. */
static void sort_vectors(void *context, int64_t begin, int64_t end, int part) {
    (void)part;
    const sorting *job = context;
    int64_t inner = job->lines.across[0].size, lanes = job->kernels->lanes;
    for (int64_t i = begin, count; i < end; i += count) {
        int64_t vector = i % job->vectors, start = i / job->vectors * inner;
        count = tn_least(tn_least(end - i, job->vectors - vector), job->span);
        sort_tile(job, start + vector * lanes, count * lanes);
        if (vector + count == job->vectors && inner % lanes)
            sort_tile(job, start + inner - lanes, lanes);
    }
}

bool tn_sort_side_by_side(const tn_launch *launch, const tn_lines *lines) {
    sorting job;
    job.params = launch->params;
    job.operands[X] = launch->inputs.values[0];
    job.operands[Y] = launch->outputs.values[0];
    job.dtype = tn_key_source(job.operands[X]->dtype, false);
    job.kernels = tn_key_kernels_of(tn_itemsize(job.dtype));
    int64_t length = lines->along.size, lanes = job.kernels->lanes;
    int axis = 0;
    /* A slower axis has its elements fetched one by one, which pays only for the shortest lines. */
    while (axis < lines->rank && lines->across[axis].size < lanes && length <= LONGEST_GATHERED)
        axis++;
    bool inserts = job.params->indices && job.params->first + job.params->count <= TN_MOST_INSERTED;
    int64_t longest =
        inserts ? TILE_BYTES / (lanes * tn_itemsize(job.dtype)) : LENGTH_PER_LANE * lanes;
    if (axis == lines->rank || lines->across[axis].size < lanes || length > longest)
        return false;
    job.lines = *lines;
    job.lines.across[0] = lines->across[axis];
    job.lines.across[axis] = lines->across[0];
    job.vectors = lines->across[axis].size / lanes;
    job.span = tn_pieces(USUAL_BYTES, length * lanes * tn_itemsize(job.dtype));
    int64_t items = lines->count / lines->across[axis].size * job.vectors;
    double time = (double)job.operands[X]->count * (0.2 + log2((double)length) / (double)lanes);
    tn_parallel(tn_parts(items, time), items, sort_vectors, &job);
    return true;
}
