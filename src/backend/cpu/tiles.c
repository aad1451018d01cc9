/* Runs a plan: walks its tiles on the thread pool, and takes its steps on each. */
#include "backend/cpu/plan.h"

#include "backend/cpu/move.h"
#include "backend/cpu/threads.h"
#include "core/memory.h"

/* Registers that fit are on the stack, which stays in its thread's cache between launches. */
enum { STACK_BYTES = 40 << 10 };

/* Between the registers of two parts, so that neither core's prefetcher takes the other's. */
enum { GAP_BYTES = 8 << 10 };

typedef struct {
    _Alignas(TN_ALIGNMENT) const tn_plan *plan;
    int rank, step_count; /* the plan's */
    char *const *addresses;
    char *uniforms;
    char *heap;          /* the registers of all parts; NULL if they are on the stack */
    int64_t capacity[3]; /* by variation: the elements of a register, in whole cache lines */
    int64_t part_bytes;
} job;

/* One thread's position among the tiles. */
typedef struct {
    const tn_plan *plan;
    int64_t counts[3]; /* of this tile, by variation */
    int64_t extents[TN_MAX_RANK];
    int64_t origin[TN_MAX_RANK];
    char *at[TN_MAX_STEPS];           /* where each value is */
    const char *loaded[TN_MAX_STEPS]; /* for TN_STEP_RELOAD: the source that its register holds */
} cursor;

static void resize_tile(cursor *c) {
    const tn_plan *plan = c->plan;
    int64_t rows = 1;
    for (int i = 1; i < plan->tile_rank; i++)
        rows *= c->extents[i];
    c->counts[TN_UNIFORM] = 1;
    c->counts[TN_PER_ROW] = rows;
    c->counts[TN_PER_ELEMENT] = rows * c->extents[0];
    for (int i = plan->operands; i < plan->step_count; i++)
        c->loaded[i] = NULL;
}

static inline void seek(cursor *c, int axis, int64_t position) {
    const tn_plan *plan = c->plan;
    const tn_axis *along = &plan->axes[axis];
    int64_t distance = position - c->origin[axis], left = along->size - position;
    for (int k = 0; k < plan->operands; k++)
        c->at[k] += distance * along->strides[k];
    c->origin[axis] = position;
    int64_t extent = left < plan->extents[axis] ? left : plan->extents[axis];
    if (extent != c->extents[axis]) {
        c->extents[axis] = extent;
        resize_tile(c);
    }
}

static void seek_tile(cursor *c, int64_t tile) {
    const tn_plan *plan = c->plan;
    for (int axis = plan->in_passes; tile; axis++) {
        if (plan->extents[axis] == plan->axes[axis].size)
            continue;
        int64_t along = (plan->axes[axis].size - 1) / plan->extents[axis] + 1;
        seek(c, axis, tile % along * plan->extents[axis]);
        tile /= along;
    }
}

/* There must be a next tile. */
static void next_tile(cursor *c) {
    const tn_plan *plan = c->plan;
    int axis = plan->in_passes;
    for (; c->origin[axis] + plan->extents[axis] >= plan->axes[axis].size; axis++)
        if (c->origin[axis])
            seek(c, axis, 0);
    seek(c, axis, c->origin[axis] + plan->extents[axis]);
}

/* A value's stride along an axis of the tile. `*dense` carries a register's from axis to axis. */
static int64_t stride_of(const cursor *c, int value, int axis, int64_t *dense) {
    const tn_plan *plan = c->plan;
    if (value < plan->operands)
        return plan->axes[axis].strides[value];
    if (plan->steps[value].variation < (axis ? TN_PER_ROW : TN_PER_ELEMENT))
        return 0;
    int64_t stride = *dense;
    *dense *= c->extents[axis];
    return stride;
}

static void move(const cursor *c, const tn_step *step) {
    tn_span spans[TN_MAX_RANK];
    int64_t size = tn_itemsize(step->dtype), dense_to = size, dense_from = size;
    int rank = 0, end = step->variation == TN_UNIFORM ? 0 : c->plan->tile_rank;
    for (int axis = step->variation == TN_PER_ROW; axis < end; axis++)
        spans[rank++] = (tn_span){c->extents[axis], stride_of(c, step->to, axis, &dense_to),
                                  stride_of(c, step->from[0], axis, &dense_from)};
    (step->action == TN_STEP_STREAM ? tn_move_streaming : tn_move)(
        c->at[step->to], c->at[step->from[0]], size, spans, rank);
}

static void write_indices(const cursor *c, int64_t *indices) {
    int64_t length = c->extents[0], first = c->origin[0], bytes = length * 8;
    TN_SIMD_PICK(tn_cast_kernels)->count_from(first, length, indices);
    tn_find_mover(8)((char *)(indices + length), (const char *)indices,
                     &(tn_span){c->counts[TN_PER_ROW] - 1, bytes, 0}, &(tn_span){length, 8, 8});
}

static inline void transform(const tn_plan *plan, const tn_step *step, int64_t count, char *to,
                             const char *from) {
    if (step->action == TN_STEP_CONJUGATE)
        step->conjugate(count, to, from);
    else
        tn_convert(to, step->dtype, from, plan->steps[step->from[0]].dtype, count);
}

/* From one row of a tile of two axes to the next. */
static int64_t row_stride(const cursor *c, int value) {
    int64_t dense = tn_itemsize(c->plan->steps[value].dtype);
    stride_of(c, value, 0, &dense);
    return stride_of(c, value, 1, &dense);
}

static void take_step_by_rows(const cursor *c, const tn_step *step) {
    char *y = c->at[step->to];
    const char *x = c->at[step->from[0]], *z = c->at[step->from[1]], *w = c->at[step->from[2]];
    int64_t length = c->extents[0], y_stride = row_stride(c, step->to), strides[3];
    for (int k = 0; k < 3; k++)
        strides[k] = k < step->arity ? row_stride(c, step->from[k]) : 0;
    for (int64_t r = 0; r < c->extents[1]; r++)
        if (step->action == TN_STEP_KERNEL)
            step->kernel(length, y + r * y_stride, x + r * strides[0], z + r * strides[1],
                         w + r * strides[2]);
        else
            transform(c->plan, step, length, y + r * y_stride, x + r * strides[0]);
}

static void take_step(cursor *c, const tn_step *step) {
    const tn_plan *plan = c->plan;
    char *to = c->at[step->to];
    const char *from = c->at[step->from[0]];
    int64_t count = c->counts[step->variation];
    switch (step->action) {
    case TN_STEP_CONSTANT:
        tn_convert(to, step->dtype, &step->constant, TN_F64, 1);
        break;
    case TN_STEP_INDEX:
        write_indices(c, (int64_t *)to);
        break;
    case TN_STEP_CONVERT:
    case TN_STEP_CONJUGATE:
        transform(plan, step, count, to, from);
        break;
    case TN_STEP_RELOAD:
        if (c->loaded[step->to] != from)
            move(c, step);
        c->loaded[step->to] = from;
        break;
    case TN_STEP_FOLD:
        if (plan->in_passes)
            to += c->origin[0] / plan->extents[0] * tn_itemsize(step->dtype);
        step->fold(count, c->extents[0], to, plan->tiles_in_row, from);
        break;
    case TN_STEP_FOLD_TILES:
        step->fold(count, plan->tiles_in_row, to, 1, from);
        break;
    default:
        move(c, step);
    }
}

static inline void run_step(cursor *c, const tn_step *step) {
    if (step->by_rows)
        take_step_by_rows(c, step);
    else if (step->action == TN_STEP_KERNEL)
        step->kernel(c->counts[step->variation], c->at[step->to], c->at[step->from[0]],
                     c->at[step->from[1]], c->at[step->from[2]]);
    else
        take_step(c, step);
}

static void run_stage(cursor *c, uint64_t stage) {
    const tn_step *end = c->plan->steps + c->plan->step_count;
    for (const tn_step *step = c->plan->steps + c->plan->operands; step < end; step++)
        if (step->stages & stage)
            run_step(c, step);
}

/* The addresses may lie past the operand's end, which a prefetch allows and a pointer does not. GCC
 * drops a call to a function that only prefetches, unless it is inlined first. */
static inline __attribute__((always_inline)) void
prefetch_share(const cursor *c, const tn_prefetch *p, int64_t share) {
    int64_t first = share * p->per_step;
    int64_t end = first + p->per_step < p->size ? first + p->per_step : p->size;
    uintptr_t start = (uintptr_t)c->at[p->operand] + (uintptr_t)p->ahead;
    for (int64_t row = 0; row < p->rows; row++, start += (uintptr_t)p->pitch)
        for (int64_t offset = first; offset < end; offset += TN_ALIGNMENT)
            __builtin_prefetch((const void *)(start + (uintptr_t)offset));
}

/* Only a tile's first steps touch memory. Asking for a share of a later tile before each step keeps
 * the memory busy during all of them. */
static void run_tile_prefetching(cursor *c) {
    const tn_plan *plan = c->plan;
    int64_t share = 0;
    for (int i = plan->operands; i < plan->step_count; i++) {
        const tn_step *step = &plan->steps[i];
        if (step->stages != TN_STAGE_TILE)
            continue;
        if (step->variation == TN_PER_ELEMENT) {
            for (int k = 0; k < plan->prefetch_count; k++)
                prefetch_share(c, &plan->prefetches[k], share);
            share++;
        }
        run_step(c, step);
    }
}

static void run_passes(cursor *c) {
    const tn_plan *plan = c->plan;
    for (int pass = 0; pass < plan->passes; pass++) {
        run_stage(c, TN_STAGE_BEFORE_PASS(pass));
        for (int64_t position = 0; position < plan->axes[0].size; position += plan->extents[0]) {
            seek(c, 0, position);
            run_stage(c, TN_STAGE_PASS(pass));
        }
        seek(c, 0, 0);
    }
    run_stage(c, TN_STAGE_BEFORE_PASS(plan->passes));
}

/* Puts the cursor on the first tile, which is a whole one. */
static void start_cursor(cursor *c, const job *work, char *registers) {
    const tn_plan *plan = c->plan = work->plan;
    char *starts[3] = {[TN_UNIFORM] = work->uniforms,
                       [TN_PER_ROW] = registers +
                                      plan->widths[TN_PER_ELEMENT] * work->capacity[TN_PER_ELEMENT],
                       [TN_PER_ELEMENT] = registers};
    for (int k = 0; k < plan->operands; k++)
        c->at[k] = work->addresses[k];
    for (int i = plan->operands; i < plan->step_count; i++) {
        const tn_step *step = &plan->steps[i];
        c->at[i] = starts[step->variation] + step->column * work->capacity[step->variation];
    }
    for (int i = 0; i < plan->rank; i++) {
        c->origin[i] = 0;
        c->extents[i] = plan->extents[i];
    }
    resize_tile(c);
}

static void run_tiles(cursor *c, int64_t begin, int64_t end) {
    run_stage(c, TN_STAGE_PART);
    seek_tile(c, begin);
    for (int64_t tile = begin; tile < end; tile++) {
        if (tile > begin)
            next_tile(c);
        if (c->plan->in_passes)
            run_passes(c);
        else if (c->plan->prefetch_count)
            run_tile_prefetching(c);
        else
            run_stage(c, TN_STAGE_TILE);
    }
    if (c->plan->streams)
        TN_SIMD_PICK(tn_move_kernels)->finish_streams();
}

/* Another core has just written the plan. Asking for all of it at once spares waiting for each
 * cache line in turn. */
static inline __attribute__((always_inline)) void fetch_plan(const job *work) {
    const tn_plan *plan = work->plan;
    __builtin_prefetch(&work->part_bytes);
    __builtin_prefetch(work->addresses);
    __builtin_prefetch(work->uniforms);
    for (const char *at = (const char *)plan; at < (const char *)plan->extents + TN_ALIGNMENT;
         at += TN_ALIGNMENT)
        __builtin_prefetch(at);
    for (int i = 0; i < work->rank; i++) {
        __builtin_prefetch(&plan->axes[i]);
        __builtin_prefetch(&plan->axes[i].strides[3]);
    }
    for (int i = 0; i < work->step_count; i++)
        __builtin_prefetch(&plan->steps[i]);
}

static void run_part(void *context, int64_t begin, int64_t end, int part) {
    const job *work = context;
    _Alignas(TN_ALIGNMENT) char stack[STACK_BYTES];
    cursor c;
    if (part)
        fetch_plan(work);
    start_cursor(&c, work, work->heap ? work->heap + part * work->part_bytes : stack);
    if (work->plan->parts == 1 || begin == end)
        run_stage(&c, TN_STAGE_LAUNCH);
    if (begin < end)
        run_tiles(&c, begin, end);
}

tn_status tn_run_plan(const tn_plan *plan, char *const *addresses) {
    _Alignas(TN_MAX_ITEMSIZE) char uniforms[TN_MAX_STEPS * TN_MAX_ITEMSIZE];
    int64_t rows = 1;
    for (int i = 1; i < plan->tile_rank; i++)
        rows *= plan->extents[i];
    job work = {plan,
                plan->rank,
                plan->step_count,
                addresses,
                uniforms,
                NULL,
                {1, (rows + 15) & -16, tn_whole_lines(rows * plan->extents[0])},
                0};
    work.part_bytes = tn_whole_lines(plan->widths[TN_PER_ROW] * work.capacity[TN_PER_ROW] +
                                     plan->widths[TN_PER_ELEMENT] * work.capacity[TN_PER_ELEMENT]);
    if (work.part_bytes > STACK_BYTES) {
        work.part_bytes += plan->parts > 1 ? GAP_BYTES : 0;
        work.heap = tn_block_alloc((size_t)work.part_bytes * (size_t)plan->parts);
        if (!work.heap)
            return TN_ERROR_OUT_OF_MEMORY;
    }
    /* A part without tiles takes only the steps that come before all parts. */
    if (plan->parts > 1)
        run_part(&work, 0, 0, 0);
    tn_parallel(plan->parts, plan->tiles, run_part, &work);
    if (work.heap)
        tn_block_free(work.heap);
    return TN_OK;
}
