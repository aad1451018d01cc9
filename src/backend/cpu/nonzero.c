/* Each thread counts its stretch of a mask, and then writes that stretch's positions or values. */
#include "backend/cpu/nonzero.h"

#include "backend/cpu/cpu.h"
#include "backend/cpu/lookup.h"
#include "backend/cpu/threads.h"

#include <string.h>

enum { MAX_PARTS = 256, FEW = 64 };

typedef struct {
    tn_tensor *mask; /* dense */
    int parts;
    int64_t total;
    int64_t starts[MAX_PARTS + 1]; /* of each part's results */
    const tn_tensor *source;       /* dense, if values are moved */
    tn_mask_kernel *move;
    char *results;
    int rows; /* of positions: one for each axis, or one for all */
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
    int64_t *positions = (int64_t *)s->results, *offsets = positions + last * s->total,
            length = shape[last];
    while (begin < end) {
        int64_t row = offsets[begin] / length, row_start = row * length, stop = begin;
        for (; stop < end && offsets[stop] < row_start + length; stop++)
            offsets[stop] -= row_start;
        for (int axis = last - 1; axis >= 0; axis--) {
            int64_t index = axis ? row % shape[axis] : row, *indices = positions + axis * s->total;
            for (int64_t i = begin; i < stop; i++)
                indices[i] = index;
            row = axis ? row / shape[axis] : 0;
        }
        begin = stop;
    }
}

static void find_part(void *context, int64_t begin, int64_t end, int part) {
    const search *s = context;
    int64_t *offsets = (int64_t *)s->results + (s->rows - 1) * s->total, first = s->starts[part];
    TN_SIMD_PICK(tn_lookup_kernels)
        ->find_true(tn_address(s->mask), begin, end, offsets + first, s->starts[part + 1] - first);
    if (s->rows > 1)
        unravel(s, first, s->starts[part + 1]);
}

static void move_part(void *context, int64_t begin, int64_t end, int part) {
    const search *s = context;
    int64_t size = tn_itemsize(s->source->dtype), first = s->starts[part];
    s->move(tn_address(s->mask) + begin, end - begin, tn_address(s->source) + begin * size, size,
            s->results + first * size, s->starts[part + 1] - first);
}

/* Sets the mask, which the caller releases, and its counts. */
static tn_status count_true(search *s, tn_tensor *x) {
    if (!(s->mask = tn_cpu_dense(x, TN_BOOL, NULL)))
        return tn_raised();
    s->parts = tn_parts(MAX_PARTS, 0.1 * (double)x->count);
    s->starts[0] = s->starts[1] = 0;
    if (x->count)
        tn_parallel(s->parts, x->count, count_part, s);
    for (int part = 0; part < s->parts; part++)
        s->starts[part + 1] += s->starts[part];
    s->total = s->starts[s->parts];
    return TN_OK;
}

static void fill(search *s, const tn_tensor *output, tn_part_fn *fill_part) {
    if (!output || output->count == 0)
        return;
    s->results = tn_address(output);
    tn_parallel(s->parts, s->mask->count, fill_part, s);
}

tn_tensor *tn_cpu_find_nonzero(const char *op, tn_tensor *x, bool flat) {
    search s;
    if (count_true(&s, x))
        return NULL;
    s.rows = flat ? 1 : x->rank;
    tn_tensor *positions =
        tn_tensor_alloc(op, flat ? TN_SHAPE(s.total) : TN_SHAPE(x->rank, s.total), TN_I64, NULL);
    fill(&s, positions, find_part);
    tn_release(s.mask);
    return positions;
}

/* Lists the addresses of the marked elements of `x`, which has at most FEW in any layout. Returns
 * how many there are. */
static int64_t list_marked(const tn_tensor *x, const tn_tensor *mask, char **marked) {
    int64_t places[TN_MAX_RANK], size = tn_itemsize(x->dtype), count = 0, in_x = 0, in_mask = 0;
    for (int axis = 0; axis < x->rank; axis++)
        places[axis] = 0;
    for (int64_t i = 0; i < x->count; i++) {
        marked[count] = tn_address(x) + in_x * size;
        count += tn_address(mask)[in_mask] != 0;
        for (int axis = x->rank - 1; axis >= 0; axis--) {
            int64_t move = places[axis] + 1 < x->shape[axis] ? 1 : -places[axis];
            places[axis] += move;
            in_x += move * x->strides[axis];
            in_mask += move * mask->strides[axis];
            if (move == 1)
                break;
        }
    }
    return count;
}

static bool are_row_major(const tn_tensor *x, const tn_tensor *mask) {
    return tn_cpu_is_dense_as(x, x->dtype, NULL) && tn_cpu_is_dense_as(mask, TN_BOOL, NULL);
}

static tn_tensor *select_few(const char *op, const tn_tensor *x, const tn_tensor *mask) {
    char *marked[FEW];
    int64_t count = list_marked(x, mask, marked), size = tn_itemsize(x->dtype);
    tn_tensor *selected = tn_tensor_alloc(op, TN_SHAPE(count), x->dtype, NULL);
    for (int64_t i = 0; selected && i < count; i++)
        memcpy(tn_address(selected) + i * size, marked[i], (size_t)size);
    return selected;
}

static bool place_few(const tn_tensor *x, const tn_tensor *mask, const tn_tensor *values) {
    char *marked[FEW];
    int64_t count = list_marked(x, mask, marked), size = tn_itemsize(x->dtype);
    for (int64_t i = 0; count == values->count && i < count; i++)
        memcpy(marked[i], tn_address(values) + i * values->strides[0] * size, (size_t)size);
    return count == values->count;
}

tn_tensor *tn_cpu_select_masked(const char *op, tn_tensor *x, tn_tensor *mask) {
    if (x->count <= FEW && !are_row_major(x, mask))
        return select_few(op, x, mask);
    search s;
    if (count_true(&s, mask))
        return NULL;
    tn_tensor *source = tn_cpu_dense(x, x->dtype, NULL);
    tn_tensor *selected = source ? tn_tensor_alloc(op, TN_SHAPE(s.total), x->dtype, NULL) : NULL;
    s.source = source;
    s.move = TN_SIMD_PICK(tn_lookup_kernels)->select_true;
    fill(&s, selected, move_part);
    tn_release(source);
    tn_release(s.mask);
    return selected;
}

bool tn_cpu_place_masked(tn_tensor *x, tn_tensor *mask, const tn_tensor *values) {
    if (values->strides[0] != 1 || !are_row_major(x, mask))
        return x->count <= FEW && place_few(x, mask, values);
    search s;
    if (count_true(&s, mask))
        return false;
    s.source = x;
    s.move = TN_SIMD_PICK(tn_lookup_kernels)->place_true;
    if (s.total == values->count)
        fill(&s, values, move_part);
    tn_release(s.mask);
    return s.total == values->count;
}

tn_status tn_cpu_nonzero(const tn_launch *launch) {
    const tn_tensor *output = launch->outputs.values[0];
    search s;
    TN_TRY(count_true(&s, launch->inputs.values[0]));
    s.rows = s.mask->rank;
    tn_status status = TN_OK;
    if (output->rank == 0)
        *(int64_t *)tn_address(output) = s.total;
    else if (output->shape[1] == s.total)
        fill(&s, output, find_part);
    else
        status = tn_fail(TN_ERROR_SHAPE_MISMATCH, launch->op,
                         "the mask has %lld true elements, not %lld", (long long)s.total,
                         (long long)output->shape[1]);
    tn_release(s.mask);
    return status;
}
