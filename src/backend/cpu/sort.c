/* Sorting. Values become integer keys, which the kernels sort. For indices each key is packed with
 * its index, so that no two are equal and the order is the stable one. */
#include "backend/cpu/sort.h"

#include "backend/cpu/cpu.h"
#include "backend/cpu/lines.h"
#include "backend/cpu/threads.h"
#include "core/memory.h"
#include "kernel/sort.h"

#include <string.h>

enum { BLOCK = 4096, SIDE_BY_SIDE = 16, MOST_SIDE_BY_SIDE_BYTES = 1 << 20, MOST_RANGES = 64 };
enum { X, Y };

typedef struct {
    const tn_sort_params *params;
    tn_tensor *operands[2];
    tn_lines lines;
    tn_dtype dtype; /* that values have before they become keys */
    const tn_key_kernels *kernels;
    int64_t span;   /* how many lines are loaded together */
    int line_parts; /* how many threads share one line */
    char *work;     /* for each part: `span` lines of keys, and then spare lines */
    int64_t work_bytes;
} sorting;

static double time_to_sort(int64_t count) {
    return 0.1 * (double)count * (64 - __builtin_clzll((uint64_t)count));
}

typedef struct {
    const tn_key_kernels *kernels;
    const tn_sort_space *space;
    tn_key_range ranges[MOST_RANGES];
    int distance; /* between the ranges that are in use */
} shared_line;

static void split_ranges(void *context, int64_t begin, int64_t end, int part) {
    (void)part;
    shared_line *line = context;
    for (int64_t i = begin; i < end; i++) {
        tn_key_range *range = &line->ranges[i * line->distance];
        range[line->distance / 2] = line->kernels->split(line->space, range);
    }
}

static void sort_ranges(void *context, int64_t begin, int64_t end, int part) {
    (void)part;
    const shared_line *line = context;
    for (int64_t i = begin; i < end; i++)
        line->kernels->sort(line->space, line->ranges[i]);
}

/* Sorts the `count` keys of `space`; on several threads, by first splitting them for each. */
static void sort_keys(const sorting *job, const tn_sort_space *space, int64_t count, int parts) {
    int64_t highest = tn_itemsize(job->dtype) == 4 ? INT32_MAX : INT64_MAX;
    int depth = 64 - __builtin_clzll((uint64_t)count);
    tn_key_range all = {0, count, -highest - 1, highest, 0, 2 * depth};
    if (parts == 1) {
        job->kernels->sort(space, all);
        return;
    }
    int ranges = parts & (parts - 1) || parts > MOST_RANGES ? MOST_RANGES : parts;
    shared_line line = {job->kernels, space, {all}, ranges};
    for (; line.distance > 1; line.distance /= 2) {
        int used = ranges / line.distance;
        tn_parallel((int)tn_smaller(parts, used), used, split_ranges, &line);
    }
    tn_parallel((int)tn_smaller(parts, ranges), ranges, sort_ranges, &line);
}

static bool is_zero(const char *value, tn_dtype dtype) {
    return dtype == TN_F32 ? *(const float *)value == 0 : *(const double *)value == 0;
}

/* Zeros share a key, so their signs are put back from `values`, in their first order. */
static void restore_zeros(const sorting *job, char *sorted, const char *values) {
    int64_t size = tn_itemsize(job->dtype), count = job->lines.along.size, place = 0;
    while (!is_zero(sorted + place * size, job->dtype))
        place++;
    for (int64_t i = 0; i < count && place < count; i++)
        if (is_zero(values + i * size, job->dtype))
            memcpy(sorted + place++ * size, values + i * size, (size_t)size);
}

/* Sorts a line in place. `source` is where it was loaded from. */
static void sort_values(const sorting *job, char *keys, char *spare,
                        const tn_strided_block *source) {
    const tn_sort_params *params = job->params;
    int64_t count = job->lines.along.size, size = tn_itemsize(job->dtype);
    bool signed_zeros = job->kernels->encode(keys, count, job->dtype, params->descending);
    int64_t first = signed_zeros ? 0 : params->first;
    int64_t end = signed_zeros ? count : first + params->count;
    sort_keys(job, &(tn_sort_space){{keys, spare}, first, end}, count, job->line_parts);
    job->kernels->decode(keys + first * size, end - first, job->dtype, params->descending);
    if (signed_zeros) {
        tn_load_tile(spare, job->dtype, source);
        restore_zeros(job, keys, spare);
    }
}

/* A line whose indices are being sorted. */
typedef struct {
    const sorting *job;
    const int64_t *keys;
    int64_t *spare;
    int index_bits;
} indexed_line;

static int64_t high_bits(const indexed_line *line, int64_t packed) {
    return packed >> line->index_bits;
}

static int64_t index_of(const indexed_line *line, int64_t packed) {
    return packed & ((INT64_C(1) << line->index_bits) - 1);
}

/* Moves the entries beyond `edge`, in `direction` and before `limit`, that tie with it next to it.
 * Returns the place of the furthest. */
static int64_t gather_ties(const indexed_line *line, int64_t *packed, int64_t edge, int direction,
                           int64_t limit) {
    int64_t tie = high_bits(line, packed[edge]);
    for (int64_t i = edge + direction; i != limit; i += direction)
        if (high_bits(line, packed[i]) == tie) {
            int64_t entry = packed[i];
            packed[i] = packed[edge += direction];
            packed[edge] = entry;
        }
    return edge;
}

/* Sorts again each run that ties in the bits that were packed, by the bits that follow. Each round
 * uses up the bits that fit, so there are only a few. */
static void break_ties(const indexed_line *line, int64_t *packed, int64_t count) {
    for (int64_t begin = 0, end; begin < count; begin = end) {
        end = begin + 1;
        while (end < count && high_bits(line, packed[end]) == high_bits(line, packed[begin]))
            end++;
        int64_t *run = packed + begin, length = end - begin;
        if (length == 1)
            continue;
        for (int64_t i = 0; i < length; i++)
            line->spare[i] = line->keys[index_of(line, run[i])];
        bool exact =
            TN_SIMD_PICK(tn_sort_kernels)->pack(run, line->spare, run, length, line->index_bits);
        sort_keys(line->job, &(tn_sort_space){{run, line->spare}, 0, length}, length, 1);
        if (!exact)
            break_ties(line, run, length);
    }
}

/* Replaces the wanted part of a line by the indices that sort it. `spare` has room for two lines.
 */
static void sort_indices(const sorting *job, int64_t *keys, int64_t *spare) {
    int64_t count = job->lines.along.size, *packed = spare + count;
    int64_t first = job->params->first, end = first + job->params->count;
    indexed_line line = {job, keys, spare, 64 - __builtin_clzll((uint64_t)(count - 1) | 1)};
    job->kernels->encode(keys, count, job->dtype, job->params->descending);
    bool exact = TN_SIMD_PICK(tn_sort_kernels)->pack(packed, keys, NULL, count, line.index_bits);
    sort_keys(job, &(tn_sort_space){{packed, spare}, first, end}, count, job->line_parts);
    if (!exact) {
        int64_t from = gather_ties(&line, packed, first, -1, -1);
        break_ties(&line, packed + from, gather_ties(&line, packed, end - 1, 1, count) + 1 - from);
    }
    for (int64_t i = first; i < end; i++)
        keys[i] = index_of(&line, packed[i]);
}

static tn_strided_block lines_at(const sorting *job, int operand, const int64_t *offsets,
                                 int64_t count) {
    const tn_tensor *t = job->operands[operand];
    return (tn_strided_block){tn_address(t) + offsets[operand] * tn_itemsize(t->dtype),
                              t->dtype,
                              count,
                              job->lines.across[0].steps[operand],
                              t->shape[job->params->axis],
                              job->lines.along.steps[operand]};
}

static void sort_block(const sorting *job, int64_t line, int64_t count, char *work) {
    const tn_sort_params *params = job->params;
    int64_t offsets[TN_LINE_OPERANDS], size = tn_itemsize(job->dtype);
    tn_line_offsets(&job->lines, line, offsets);
    tn_strided_block x = lines_at(job, X, offsets, count), y = lines_at(job, Y, offsets, count);
    tn_load_tile(work, job->dtype, &x);
    char *spare = work + job->span * x.columns * size;
    for (int64_t i = 0; i < count; i++) {
        char *keys = work + i * x.columns * size;
        tn_strided_block source = x;
        source.data += i * x.row_step * tn_itemsize(x.dtype);
        source.rows = 1;
        if (params->indices)
            sort_indices(job, (int64_t *)keys, (int64_t *)spare);
        else
            sort_values(job, keys, spare, &source);
        if (y.columns < x.columns)
            memmove(work + i * y.columns * size, keys + params->first * size,
                    (size_t)(y.columns * size));
    }
    tn_store_tile(&y, work, params->indices ? TN_I64 : job->dtype);
}

static void sort_lines(void *context, int64_t begin, int64_t end, int part) {
    const sorting *job = context;
    int64_t inner = job->lines.across[0].size;
    for (int64_t line = begin, count; line < end; line += count) {
        count = tn_smaller(tn_smaller(end - line, inner - line % inner), job->span);
        sort_block(job, line, count, job->work + part * job->work_bytes);
    }
}

/* The dtype of the size of a key that holds every value of `dtype`. */
static tn_dtype key_source(tn_dtype dtype, bool wide) {
    if (tn_itemsize(dtype) == 8 || (tn_itemsize(dtype) == 4 && !wide))
        return dtype;
    if (tn_isdtype(dtype, TN_KIND_FLOAT))
        return wide ? TN_F64 : TN_F32;
    return wide ? TN_I64 : TN_I32;
}

/* Short lines are loaded many at a time, and so are lines that share their cache lines. */
static int64_t choose_span(const tn_lines *lines, int64_t size) {
    int64_t length = lines->along.size, span = tn_pieces(BLOCK, length);
    if (span < SIDE_BY_SIDE && lines->along.steps[X] != 1)
        span = tn_smaller(SIDE_BY_SIDE, tn_pieces(MOST_SIDE_BY_SIDE_BYTES / size, length));
    return tn_smaller(span, lines->across[0].size);
}

tn_status tn_cpu_sort(const tn_launch *launch) {
    const tn_sort_params *params = launch->params;
    sorting job;
    job.params = params;
    job.operands[X] = launch->inputs.values[0];
    job.operands[Y] = launch->outputs.values[0];
    tn_lines_of(&job.lines, (tn_tensors){job.operands, 2}, params->axis);
    job.dtype = key_source(job.operands[X]->dtype, params->indices);
    int64_t size = tn_itemsize(job.dtype), length = job.lines.along.size;
    const tn_sort_kernels *kernels = TN_SIMD_PICK(tn_sort_kernels);
    job.kernels = size == 4 ? &kernels->narrow : &kernels->wide;
    job.span = choose_span(&job.lines, size);

    int parts = tn_parts(job.lines.count, (time_to_sort(length) + 10) * (double)job.lines.count);
    job.line_parts = params->count == length ? tn_parts(length / BLOCK, time_to_sort(length)) : 1;
    if (job.line_parts > parts)
        parts = 1;
    else
        job.line_parts = 1;

    int64_t bytes, lines = job.span + (params->indices ? 2 : 1);
    bool too_large = __builtin_mul_overflow(length + TN_ALIGNMENT, lines * size * parts, &bytes);
    job.work = tn_block_alloc(too_large ? SIZE_MAX : (size_t)bytes);
    if (!job.work)
        return TN_ERROR_OUT_OF_MEMORY;
    job.work_bytes = bytes / parts & -TN_ALIGNMENT;
    tn_parallel(parts, job.lines.count, sort_lines, &job);
    tn_block_free(job.work);
    return TN_OK;
}
