/* Sorting. Values become integer keys, which the kernels sort. For indices each key is packed with
 * its index, so that no two are equal and the order is the stable one. */
#include "kernel/sort.h"
#include "backend/cpu/cpu.h"
#include "backend/cpu/reduce.h"
#include "backend/cpu/sorting.h"
#include "backend/cpu/threads.h"
#include "core/memory.h"

#include <string.h>

enum { BLOCK = 4096, SIDE_BY_SIDE = 16, MOST_SIDE_BY_SIDE_BYTES = 1 << 20, MOST_RANGES = 64 };
enum { X, Y };
enum { FEWEST_GROUPS = 128, MOST_RANKED = 6, FEWEST_COUNTED = 256 };

typedef struct {
    const tn_sort_params *params;
    tn_tensor *operands[2];
    tn_lines lines;
    tn_dtype dtype; /* that values have before they become keys */
    const tn_key_kernels *kernels;
    int64_t groups; /* if few indices are wanted: into how many groups a line is dealt; else 0 */
    int64_t span;   /* how many lines are loaded together */
    int line_parts; /* how many threads share one line */
    char *work; /* for each part: `span` lines of keys, as many results, and spare lines of i64 */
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

/* Sorts `count` keys of `size` bytes, which start in buffers[1]. Threads first split them. */
static void sort_keys(const tn_sort_space *space, int64_t count, int64_t size, int parts) {
    int64_t highest = size == 4 ? INT32_MAX : INT64_MAX;
    int depth = 64 - __builtin_clzll((uint64_t)count);
    tn_key_range all = {0, count, -highest - 1, highest, 1, 2 * depth};
    if (parts == 1) {
        tn_key_kernels_of(size)->sort(space, all);
        return;
    }
    int ranges = parts & (parts - 1) || parts > MOST_RANGES ? MOST_RANGES : parts;
    shared_line line = {tn_key_kernels_of(size), space, {all}, ranges};
    for (; line.distance > 1; line.distance /= 2) {
        int used = ranges / line.distance;
        tn_parallel((int)tn_least(parts, used), used, split_ranges, &line);
    }
    tn_parallel((int)tn_least(parts, ranges), ranges, sort_ranges, &line);
}

/* A line whose indices are being sorted. */
typedef struct {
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
        bool exact = TN_SIMD_PICK(tn_sort_kernels)
                         ->pack(line->spare, line->spare, run, length, line->index_bits);
        sort_keys(&(tn_sort_space){{run, line->spare}, 0, length}, length, sizeof(int64_t), 1);
        if (!exact)
            break_ties(line, run, length);
    }
}

/* Sets the wanted places of `indices` to those that sort `count` keys. All three arrays are that
 * long. */
static void sort_indices(const sorting *job, int64_t *indices, const int64_t *keys, int64_t count,
                         int64_t *spare) {
    int64_t first = job->params->first, end = first + job->params->count;
    indexed_line line = {keys, spare, 64 - __builtin_clzll((uint64_t)(count - 1) | 1)};
    bool exact = TN_SIMD_PICK(tn_sort_kernels)->pack(spare, keys, NULL, count, line.index_bits);
    sort_keys(&(tn_sort_space){{indices, spare}, first, end}, count, sizeof(int64_t),
              job->line_parts);
    if (!exact) {
        int64_t from = gather_ties(&line, indices, first, -1, -1);
        break_ties(&line, indices + from,
                   gather_ties(&line, indices, end - 1, 1, count) + 1 - from);
    }
    for (int64_t i = first; i < end; i++)
        indices[i] = index_of(&line, indices[i]);
}

/* The first k indices of a long line. At least k keys are no higher than the kth lowest of the
 * groups' minima, and seldom many more, so only those are sorted. `spare` holds four lines. */
static void select_indices(const sorting *job, int64_t *indices, const char *keys, int64_t *spare) {
    int64_t count = job->lines.along.size, k = job->params->count, size = tn_itemsize(job->dtype);
    int64_t *found = spare + count, *places = found + count, *order = places + count;
    TN_SIMD_PICK(tn_reduce_kernels)
        ->reduce[size == 4 ? TN_I32 : TN_I64][TN_REDUCE_MIN]
        .columns(&(tn_reduce_block){keys, count / job->groups, job->groups, job->groups, found,
                                    .batches = 1});
    sort_keys(&(tn_sort_space){{spare, found}, k - 1, k}, job->groups, size, 1);
    count = job->kernels->collect(found, places, keys, count, (char *)spare + (k - 1) * size);
    sort_indices(job, order, found, count, spare);
    for (int64_t i = 0; i < k; i++)
        indices[i] = places[order[i]];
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

static bool is_dense(const tn_strided_block *block, tn_dtype dtype) {
    return block->dtype == dtype && block->column_step == 1 &&
           (block->rows == 1 || block->row_step == block->columns);
}

/* The block's values, dense: where they are, or else in `tile`. */
static const char *dense_values(const sorting *job, const tn_strided_block *x, char *tile) {
    if (is_dense(x, job->dtype))
        return x->data;
    tn_load_tile(tile, job->dtype, x);
    return tile;
}

static bool is_zero(const char *value, int64_t size) {
    return size == 4 ? *(const float *)value == 0 : *(const double *)value == 0;
}

void tn_restore_zeros(char *sorted, const char *values, int64_t count, int64_t step, int64_t size) {
    int64_t apart = step * size;
    for (int64_t i = 0, place = 0; i < count; i++) {
        if (!is_zero(values + i * apart, size))
            continue;
        while (place < count && !is_zero(sorted + place * apart, size))
            place++;
        if (place < count)
            memcpy(sorted + place++ * apart, values + i * apart, (size_t)size);
    }
}

/* Stores the wanted part of each line of `results`. */
static void store_window(const sorting *job, const tn_strided_block *y, char *results,
                         tn_dtype dtype) {
    int64_t size = tn_itemsize(dtype), length = job->lines.along.size;
    for (int64_t i = 0; y->columns < length && i < y->rows; i++)
        memmove(results + i * y->columns * size, results + (i * length + job->params->first) * size,
                (size_t)(y->columns * size));
    tn_store_tile(y, results, dtype);
}

static void sort_block_values(const sorting *job, const tn_strided_block *x,
                              const tn_strided_block *y, char *keys) {
    const tn_sort_params *params = job->params;
    int64_t length = x->columns, count = x->rows * length, size = tn_itemsize(job->dtype);
    bool direct = y->columns == length && is_dense(y, job->dtype);
    char *results = direct ? y->data : keys + count * size;
    bool signed_zeros = job->kernels->encode(keys, dense_values(job, x, keys), count, job->dtype,
                                             params->descending);
    int64_t first = signed_zeros ? 0 : params->first,
            end = signed_zeros ? length : first + params->count;
    for (int64_t at = 0; at < count * size; at += length * size)
        sort_keys(&(tn_sort_space){{results + at, keys + at}, first, end}, length, size,
                  job->line_parts);
    job->kernels->decode(results + first * size, results + first * size,
                         count - length + end - first, job->dtype, params->descending);
    if (signed_zeros)
        tn_restore_zeros(results, dense_values(job, x, keys), count, 1, size);
    if (!direct)
        store_window(job, y, results, job->dtype);
}

/* A few keys go straight to their places: each to how many come before it. */
static void rank_keys(int64_t *indices, const int64_t *keys, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        int64_t place = 0;
        for (int64_t j = 0; j < count; j++)
            place += (keys[j] < keys[i]) | ((keys[j] == keys[i]) & (j < i));
        indices[place] = i;
    }
}

static void order_line(const sorting *job, int64_t *indices, const char *keys, int64_t *spare) {
    int64_t length = job->lines.along.size;
    tn_dtype given = job->operands[X]->dtype;
    int bytes = (int)tn_itemsize(given);
    if (job->groups)
        select_indices(job, indices, keys, spare);
    else if (length <= MOST_RANKED)
        rank_keys(indices, (const int64_t *)keys, length);
    else if (bytes <= 2 && !tn_isdtype(given, TN_KIND_FLOAT) && length >= FEWEST_COUNTED * bytes)
        tn_radix_order(indices, (const int64_t *)keys, length, bytes,
                       tn_isdtype(given, TN_KIND_SIGNED), spare);
    else
        sort_indices(job, indices, (const int64_t *)keys, length, spare);
}

static void sort_block_indices(const sorting *job, const tn_strided_block *x,
                               const tn_strided_block *y, int64_t *keys) {
    int64_t length = x->columns, count = x->rows * length;
    bool direct = y->columns == length && is_dense(y, TN_I64);
    int64_t *results = direct ? (int64_t *)y->data : keys + count, *spare = keys + 2 * count;
    job->kernels->encode(keys, dense_values(job, x, (char *)keys), count, job->dtype,
                         job->params->descending);
    for (int64_t at = 0; at < count; at += length)
        order_line(job, results + at, (char *)keys + at * tn_itemsize(job->dtype), spare);
    if (!direct)
        store_window(job, y, (char *)results, TN_I64);
}

static void sort_block(const sorting *job, int64_t line, int64_t count, char *work) {
    int64_t offsets[TN_LINE_OPERANDS];
    tn_line_offsets(&job->lines, line, offsets);
    tn_strided_block x = lines_at(job, X, offsets, count), y = lines_at(job, Y, offsets, count);
    if (job->params->indices)
        sort_block_indices(job, &x, &y, (int64_t *)work);
    else
        sort_block_values(job, &x, &y, work);
}

static void sort_lines(void *context, int64_t begin, int64_t end, int part) {
    const sorting *job = context;
    int64_t inner = job->lines.across[0].size;
    for (int64_t line = begin, count; line < end; line += count) {
        count = tn_least(tn_least(end - line, inner - line % inner), job->span);
        sort_block(job, line, count, job->work + part * job->work_bytes);
    }
}

tn_dtype tn_key_source(tn_dtype dtype, bool wide) {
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
        span = tn_least(SIDE_BY_SIDE, tn_pieces(MOST_SIDE_BY_SIDE_BYTES / size, length));
    return tn_least(span, lines->across[0].size);
}

/* Lines that are broadcasts of one value are in order already. */
static tn_status keep_order(const tn_launch *launch) {
    const tn_sort_params *params = launch->params;
    tn_tensor *x = launch->inputs.values[0], *y = launch->outputs.values[0], *source;
    if (params->indices) {
        tn_dims shape = {.rank = y->rank - params->axis};
        for (int i = 0; i < shape.rank; i++)
            shape.sizes[i] = i ? 1 : params->count;
        source = tn_tensor_alloc(launch->op, tn_dims_ints(&shape), TN_I64, NULL);
        for (int64_t i = 0; source && i < params->count; i++)
            ((int64_t *)tn_address(source))[i] = params->first + i;
    } else {
        source = tn_tensor_view(x, tn_shape_of(y), x->strides, x->offset);
    }
    tn_status status = source ? tn_cpu_copy(y, source) : TN_ERROR_OUT_OF_MEMORY;
    tn_release(source);
    return status;
}

tn_status tn_cpu_sort(const tn_launch *launch) {
    const tn_sort_params *params = launch->params;
    sorting job;
    job.params = params;
    job.operands[X] = launch->inputs.values[0];
    job.operands[Y] = launch->outputs.values[0];
    tn_lines_of(&job.lines, (tn_tensors){job.operands, 2}, params->axis);
    int64_t length = job.lines.along.size;
    if (job.lines.along.steps[X] == 0)
        return keep_order(launch);
    if (tn_sort_side_by_side(launch, &job.lines))
        return TN_OK;
    job.groups = 0;
    if (params->indices && params->first == 0 && length / 16 >= FEWEST_GROUPS / 4 + params->count)
        job.groups = tn_pieces(4 * params->count, FEWEST_GROUPS) * FEWEST_GROUPS;
    job.dtype = tn_key_source(job.operands[X]->dtype, params->indices && !job.groups);
    job.kernels = tn_key_kernels_of(tn_itemsize(job.dtype));
    int64_t size = tn_itemsize(params->indices ? TN_I64 : job.dtype);
    job.span = choose_span(&job.lines, size);

    int parts = tn_parts(job.lines.count, (time_to_sort(length) + 10) * (double)job.lines.count);
    job.line_parts = params->count == length ? tn_parts(length / BLOCK, time_to_sort(length)) : 1;
    if (job.line_parts > parts)
        parts = 1;
    else
        job.line_parts = 1;

    int64_t bytes, lines = 2 * job.span + (job.groups ? 4 : params->indices);
    bool too_large = __builtin_mul_overflow(length + TN_ALIGNMENT, lines * size * parts, &bytes);
    job.work = tn_block_alloc(too_large ? SIZE_MAX : (size_t)bytes);
    if (!job.work)
        return TN_ERROR_OUT_OF_MEMORY;
    job.work_bytes = bytes / parts & -TN_ALIGNMENT;
    tn_parallel(parts, job.lines.count, sort_lines, &job);
    tn_block_free(job.work);
    return TN_OK;
}
