/* NONZERO: each thread counts its stretch of the mask, and then writes that stretch's positions. */
#include "backend/cpu/cpu.h"
#include "backend/cpu/lookup.h"
#include "backend/cpu/threads.h"

enum { MAX_PARTS = 256 };

typedef struct {
    const tn_tensor *mask;
    int64_t *positions;
    int64_t total;
    int64_t starts[MAX_PARTS + 1]; /* of each part's positions */
} search;

static void count_part(void *context, int64_t begin, int64_t end, int part) {
    search *s = context;
    s->starts[part + 1] =
        TN_SIMD_PICK(tn_lookup_kernels)->count_true(tn_address(s->mask), begin, end);
}

/* Turns rising row-major offsets, kept where the last axis's indices go, into positions. It divides
 * only on entering a new row. */
static void unravel(const search *s, int64_t begin, int64_t end) {
    int last = s->mask->rank - 1;
    const int64_t *shape = s->mask->shape;
    int64_t *offsets = s->positions + last * s->total, length = shape[last];
    while (begin < end) {
        int64_t row = offsets[begin] / length, row_start = row * length, stop = begin;
        for (; stop < end && offsets[stop] < row_start + length; stop++)
            offsets[stop] -= row_start;
        for (int axis = last - 1; axis >= 0; axis--) {
            int64_t index = axis ? row % shape[axis] : row,
                    *indices = s->positions + axis * s->total;
            for (int64_t i = begin; i < stop; i++)
                indices[i] = index;
            row = axis ? row / shape[axis] : 0;
        }
        begin = stop;
    }
}

static void find_part(void *context, int64_t begin, int64_t end, int part) {
    const search *s = context;
    int64_t *offsets = s->positions + (s->mask->rank - 1) * s->total;
    TN_SIMD_PICK(tn_lookup_kernels)
        ->find_true(tn_address(s->mask), begin, end, offsets + s->starts[part]);
    if (s->mask->rank > 1)
        unravel(s, s->starts[part], s->starts[part + 1]);
}

static tn_status search_dense(const char *op, const tn_tensor *mask, const tn_tensor *output) {
    search s;
    s.mask = mask;
    s.positions = (int64_t *)tn_address(output);
    double found = output->rank ? (double)output->count : 0;
    int parts =
        tn_parts(mask->count < MAX_PARTS ? 1 : MAX_PARTS, 0.03 * (double)mask->count + 0.5 * found);
    s.starts[0] = s.starts[1] = 0;
    tn_parallel(parts, mask->count, count_part, &s);
    for (int part = 0; part < parts; part++)
        s.starts[part + 1] += s.starts[part];
    s.total = s.starts[parts];
    if (output->rank == 0)
        *s.positions = s.total;
    else if (output->shape[1] == s.total)
        tn_parallel(parts, mask->count, find_part, &s);
    else
        return tn_fail(TN_ERROR_SHAPE_MISMATCH, op, "the mask has %lld true elements, not %lld",
                       (long long)s.total, (long long)output->shape[1]);
    return TN_OK;
}

tn_status tn_cpu_nonzero(const tn_launch *launch) {
    tn_tensor *mask = tn_cpu_dense(launch->inputs.values[0], TN_BOOL, NULL);
    if (!mask)
        return tn_last_error()->code;
    tn_status status = search_dense(launch->op, mask, launch->outputs.values[0]);
    tn_release(mask);
    return status;
}
