/* Checks the indices of a lookup, and adds several up into offsets in the table. */
#include "backend/cpu/locate.h"

#include "backend/cpu/cpu.h"
#include "backend/cpu/lookup.h"
#include "backend/cpu/threads.h"
#include "kernel/emit.h"

#include <stdlib.h>
#include <string.h>

enum { FEW_INDICES = 512 };

/* A view of `t` in which the axes that only repeat have size 1. */
static tn_tensor *without_repeats(tn_tensor *t) {
    int64_t shape[TN_MAX_RANK];
    bool repeats = false;
    for (int axis = 0; axis < t->rank; axis++) {
        shape[axis] = t->strides[axis] == 0 && t->shape[axis] > 1 ? 1 : t->shape[axis];
        repeats |= shape[axis] != t->shape[axis];
    }
    return repeats ? tn_tensor_view(t, (tn_ints){shape, t->rank}, t->strides, t->offset)
                   : tn_retain(t);
}

/* The locator of index tensor `i`, without its index. */
static tn_locator describe_axis(const tn_launch *launch, int i) {
    const tn_tensor *table = launch->inputs.values[0], *given = launch->inputs.values[1 + i];
    const tn_lookup *lookup = launch->params;
    int axis = table->rank - lookup->indexed[i].table;
    bool wraps = tn_isdtype(given->dtype, TN_KIND_SIGNED) && !lookup->from_start;
    int64_t size = table->shape[axis];
    return (tn_locator){NULL, size, wraps ? size : 0, table->strides[axis], false};
}

/* The same with its index, which is not yet checked, or NULL after raising. */
static tn_locator locate_axis(const tn_launch *launch, int i) {
    tn_locator place = describe_axis(launch, i);
    tn_tensor *index = without_repeats(launch->inputs.values[1 + i]);
    place.index = index ? tn_cpu_dense(index, TN_I64, NULL) : NULL;
    tn_release(index);
    return place;
}

typedef struct {
    const int64_t *index;
    int64_t low, high;
    atomic_bool failed;
} range_check;

static void check_part(void *context, int64_t begin, int64_t end, int part) {
    (void)part;
    range_check *check = context;
    if (!TN_SIMD_PICK(tn_lookup_kernels)
             ->in_range(check->index + begin, end - begin, check->low, check->high))
        check->failed = true;
}

/* Raises for the first of index tensor `i`'s values that is out of range. Its index is dense. */
static tn_status check_range(const tn_launch *launch, int i, tn_locator place) {
    int64_t count = place.index->count;
    range_check check = {(const int64_t *)tn_address(place.index), -place.wrap, place.size, false};
    tn_parallel(tn_parts(count, 0.1 * (double)count), count, check_part, &check);
    if (!check.failed)
        return TN_OK;
    const int64_t *bad = check.index;
    while (*bad >= check.low && *bad < check.high)
        bad++;
    bool is_signed = tn_isdtype(launch->inputs.values[1 + i]->dtype, TN_KIND_SIGNED);
    int axis = ((const tn_lookup *)launch->params)->indexed[i].named;
    return tn_fail_index(launch->op, *bad, is_signed, axis, place.size, "");
}

tn_status tn_check_only_index(const tn_launch *launch) {
    tn_locator place = locate_axis(launch, 0);
    tn_status status = place.index ? check_range(launch, 0, place) : tn_raised();
    tn_release(place.index);
    return status;
}

/* The offset in the table that an index, which is the program's input `input`, stands for. */
static tn_register emit_offset(tn_program *program, int input, int64_t wrap, int64_t stride) {
    tn_register index = tn_emit_load(program, input, TN_I64);
    if (wrap)
        index = WHERE(LT(index, K(0)), ADD(index, K((double)wrap)), index);
    return stride == 1 ? index : MUL(index, K((double)stride));
}

/* The sum of the two locators' offsets. NULL after raising. */
static tn_tensor *add_offsets(const char *op, tn_locator a, tn_locator b) {
    tn_dims shape;
    tn_dims_set(&shape, tn_shape_of(a.index));
    if (tn_broadcast_into(op, &shape, tn_shape_of(b.index)))
        return NULL;
    tn_tensor *sum = tn_tensor_alloc(op, tn_dims_ints(&shape), TN_I64, NULL);
    tn_program code, *program = &code;
    tn_program_begin(program, TN_I64);
    tn_register first = emit_offset(program, 0, a.wrap, a.stride);
    tn_emit_store(program, ADD(first, emit_offset(program, 1, b.wrap, b.stride)));
    if (sum && sum->count &&
        tn_cpu_program(
            TN_PROGRAM_LAUNCH(op, program, TN_TENSORS(a.index, b.index), (tn_tensors){&sum, 1}))) {
        tn_release(sum);
        return NULL;
    }
    return sum;
}

/* Adds to `sums`, over the last `axis` axes of `offsets`, what the i64 indices from `at` on stand
 * for. Gives false if one is out of range. */
static bool add_few(const tn_tensor *offsets, int axis, int64_t *sums, const tn_tensor *index,
                    const int64_t *at, const tn_locator *place) {
    int64_t size = axis ? offsets->shape[offsets->rank - axis] : 1,
            step = tn_stride_from_end(index, axis);
    const tn_locator p = *place;
    for (int64_t i = 0; axis > 1 && i < size; i++)
        if (!add_few(offsets, axis - 1, sums + i * tn_stride_from_end(offsets, axis), index,
                     at + i * step, place))
            return false;
    for (int64_t i = 0; axis <= 1 && i < size; i++) {
        int64_t value = at[i * step];
        if (value < -p.wrap || value >= p.size)
            return false;
        sums[i] += (value + (value < 0 ? p.wrap : 0)) * p.stride;
    }
    return true;
}

/* Whether the indices are i64 in any layout, and so few that setting up copies and programs would
 * take longer than reading them one by one. If so, it gives the shape that they broadcast to. */
static bool are_few(const tn_launch *launch, int count, tn_dims *shape) {
    tn_tensor *const *indices = launch->inputs.values + 1;
    shape->rank = 0;
    for (int i = 0; i < count; i++)
        if (indices[i]->dtype != TN_I64 || indices[i]->count == 0 ||
            indices[i]->count > FEW_INDICES ||
            tn_broadcast_into(launch->op, shape, tn_shape_of(indices[i])))
            return false;
    int64_t places = 1;
    for (int axis = 0; axis < shape->rank && places <= FEW_INDICES; axis++)
        places *= shape->sizes[axis];
    return places <= FEW_INDICES;
}

/* Sets `*offsets`, to NULL after raising. Gives false, and nothing, if an index is out of range. */
static bool locate_few(const tn_launch *launch, int count, const tn_dims *shape,
                       tn_tensor **offsets) {
    tn_tensor *sum = *offsets = tn_tensor_alloc(launch->op, tn_dims_ints(shape), TN_I64, NULL);
    if (sum)
        memset(tn_address(sum), 0, (size_t)sum->count * sizeof(int64_t));
    for (int i = 0; sum && i < count; i++) {
        const tn_tensor *index = launch->inputs.values[1 + i];
        tn_locator place = describe_axis(launch, i);
        if (!add_few(sum, sum->rank, (int64_t *)tn_address(sum), index,
                     (const int64_t *)tn_address(index), &place)) {
            tn_release(sum);
            return false;
        }
    }
    return true;
}

/* Whether the kernels can read an index where it is: it is i64, and they walk it in the order of
 * memory unless it is small. */
static bool is_walkable(const tn_tensor *index) {
    int64_t slower = INT64_MAX;
    for (int axis = 0; index->count > FEW_INDICES && axis < index->rank; axis++) {
        int64_t step = index->shape[axis] > 1 ? llabs(index->strides[axis]) : 0;
        if (step > slower)
            return false;
        slower = step ? step : slower;
    }
    return index->dtype == TN_I64;
}

tn_locator tn_locate(const tn_launch *launch, bool check_first) {
    int count = ((const tn_lookup *)launch->params)->index_count;
    tn_locator place = describe_axis(launch, 0);
    if (count == 1 && !check_first && place.size > 0 && is_walkable(launch->inputs.values[1])) {
        place.index = tn_retain(launch->inputs.values[1]);
        return place;
    }
    tn_dims shape;
    tn_tensor *offsets;
    if ((count > 1 || !tn_is_dense(launch->inputs.values[1])) && are_few(launch, count, &shape) &&
        locate_few(launch, count, &shape, &offsets))
        return (tn_locator){offsets, .stride = 1, .holds_offsets = true};
    place = locate_axis(launch, 0);
    if (place.index && (check_first || count > 1 || place.size == 0) &&
        check_range(launch, 0, place)) {
        tn_release(place.index);
        place.index = NULL;
    }
    for (int i = 1; place.index && i < count; i++) {
        tn_locator next = locate_axis(launch, i);
        bool valid = next.index && check_range(launch, i, next) == TN_OK;
        tn_tensor *sum = valid ? add_offsets(launch->op, place, next) : NULL;
        tn_release(next.index);
        tn_release(place.index);
        place = (tn_locator){sum, .stride = 1, .holds_offsets = true};
    }
    return place;
}
