/* GATHER and SCATTER. Several indices are first reduced to one. A scatter uses no atomics, so that
 * it repeats bit for bit: writes that may collide are one thread's, or are sorted into runs. */
#include "backend/gpu/generic.h"
#include "kernel/index.h"
#include "kernel/sort.h"

#include <math.h>
#include <stdlib.h>

/* A thread takes FEW_TURNS faster than they are sorted, and MANY_TURNS if there are MANY_LINES. */
enum { FEW_TURNS = 32, MANY_TURNS = 1024, MANY_LINES = 8192 };
enum { LARGEST_WORD = 16, SHORTEST_CHUNK = 16, LARGEST_TEAM = 64, MOST_ROW_GROUPS = 65535 };

typedef struct {
    tn_gpu *gpu;
    const tn_launch *launch;
    const tn_lookup *lookup;
    tn_tensor *table, *values;
    tn_tensor *index; /* owned */
    char *origin;     /* the address in the table of index 0 */
    indexed_axis axis;
    tn_dims shape; /* of the selection */
    uint64_t guard;
} lookup_plan;

static int64_t step_from_end(const tn_tensor *t, int axis) {
    return tn_gpu_step(t, t->rank - axis);
}

static void choose_axis(lookup_plan *plan, int i) {
    const tn_tensor *table = plan->table, *index = plan->launch->inputs.values[1 + i];
    int axis = table->rank - plan->lookup->indexed[i].table;
    bool wraps = tn_isdtype(index->dtype, TN_KIND_SIGNED) && !plan->lookup->from_start;
    plan->axis.size = table->shape[axis];
    plan->axis.wrap = wraps ? table->shape[axis] : 0;
    plan->axis.step = tn_gpu_step(table, axis);
    plan->axis.named = plan->lookup->indexed[i].named;
}

/* Checks the index at each position of `nest`, and with dense `keys` writes or adds to them. */
static tn_status locate(const lookup_plan *plan, const tn_tensor *index, const tn_gpu_nest *nest,
                        locate_job job, const tn_tensor *keys, bool adds) {
    job.axis = plan->axis;
    job.count = nest->count;
    return tn_gpu_run_generic(
        plan->gpu,
        &(tn_gpu_generic){.name = "locate",
                          .op = plan->launch->op,
                          .settings = {{"INDEX_DTYPE", index->dtype},
                                       {"KEY_SIZE", keys ? tn_itemsize(keys->dtype) : 0},
                                       {"ADDS", adds}},
                          .nests = {nest},
                          .operands = LOOKUP_OPERANDS,
                          .groups = {tn_gpu_groups_for(job.count, GROUP_SIZE)},
                          TN_GPU_BUFFERS(tn_address(index), tn_gpu_address(keys), plan->gpu->fault),
                          TN_GPU_JOB(job)});
}

/* The row-major loops over a shape that `index` broadcasts to. */
static void index_nest(tn_gpu_nest *nest, const tn_tensor *index, tn_ints shape) {
    tn_gpu_nest_begin(nest);
    for (int axis = 1; axis <= shape.count; axis++)
        tn_gpu_nest_add(nest, &(tn_axis){tn_size_from_end(shape, axis),
                                         {[LOOKUP_INDEX] = step_from_end(index, axis)}});
}

/* Makes one index of several: how many elements each place lies past the lowest that they reach. */
static tn_status join_indices(lookup_plan *plan) {
    tn_tensor *const *indices = plan->launch->inputs.values + 1;
    tn_dims shape;
    shape.rank = 0;
    for (int i = 0; i < plan->lookup->index_count; i++)
        TN_TRY(tn_broadcast_into(plan->launch->op, &shape, tn_shape_of(indices[i])));
    if (!(plan->index = tn_gpu_tensor(plan->gpu, tn_dims_ints(&shape), TN_I64, NULL)))
        return tn_raised();
    int64_t item = tn_itemsize(plan->table->dtype), places = 1;
    for (int i = 0; i < plan->lookup->index_count; i++) {
        choose_axis(plan, i);
        int64_t factor = plan->axis.step / item, reach = (plan->axis.size - 1) * factor;
        locate_job job = {.factor = factor, .shift = -tn_least(reach, 0), .bad_key = -1};
        tn_gpu_nest nest;
        index_nest(&nest, indices[i], tn_dims_ints(&shape));
        TN_TRY(locate(plan, indices[i], &nest, job, plan->index, i > 0));
        plan->origin -= plan->table->count ? job.shift * item : 0;
        places += llabs(reach);
    }
    plan->axis.size = places;
    plan->axis.wrap = 0;
    plan->axis.step = item;
    return TN_OK;
}

static tn_status find_index(lookup_plan *plan) {
    int32_t check;
    tn_gpu_begin_check(plan->gpu, plan->launch->op, &plan->axis.stamp, &check);
    plan->axis.check = check;
    plan->origin = tn_address(plan->table);
    if (plan->lookup->index_count > 1)
        return join_indices(plan);
    choose_axis(plan, 0);
    plan->index = tn_retain(plan->launch->inputs.values[1]);
    return TN_OK;
}

/* The loop along an axis of the selection. */
static tn_axis selection_axis(const lookup_plan *plan, int axis) {
    return (tn_axis){plan->shape.sizes[axis],
                     {[LOOKUP_TABLE] = step_from_end(plan->table, plan->lookup->along[axis].table),
                      [LOOKUP_INDEX] = step_from_end(plan->index, plan->lookup->along[axis].index),
                      [LOOKUP_VALUES] = step_from_end(plan->values, plan->shape.rank - axis)}};
}

/* Starts a nest with the real and imaginary parts, if there are two, and gives their size. */
static int64_t begin_with_parts(tn_gpu_nest *nest, tn_dtype dtype) {
    int64_t size = tn_itemsize(tn_real_dtype(dtype));
    tn_gpu_nest_begin(nest);
    tn_gpu_nest_add(nest, &(tn_axis){tn_itemsize(dtype) / size,
                                     {[LOOKUP_TABLE] = size, [LOOKUP_VALUES] = size}});
    return size;
}

/* The bits that are set in any step of the table or the values, from axis `first` on. */
static uint64_t step_bits(const tn_gpu_nest *nest, int first) {
    int64_t bits = 0;
    for (int i = first; i < nest->rank; i++)
        bits |= nest->axes[i].strides[LOOKUP_TABLE] | nest->axes[i].strides[LOOKUP_VALUES];
    return (uint64_t)bits;
}

/* If the fastest loop is over a dense row, has it take the largest words that stay aligned. Gives
 * their size. `steps` has the bits of any other steps. */
static int64_t widen_words(const lookup_plan *plan, tn_gpu_nest *nest, int64_t size,
                           uint64_t steps) {
    tn_axis *row = &nest->axes[0];
    if (row->strides[LOOKUP_TABLE] != size || row->strides[LOOKUP_VALUES] != size ||
        row->strides[LOOKUP_INDEX])
        return size;
    steps |= (uintptr_t)plan->origin | (uintptr_t)tn_address(plan->values) | step_bits(nest, 1) |
             (uint64_t)(plan->axis.step | row->size * size | LARGEST_WORD);
    int64_t word = (int64_t)(steps & -steps);
    if (word <= size)
        return size;
    row->size /= word / size;
    nest->count /= word / size;
    return row->strides[LOOKUP_TABLE] = row->strides[LOOKUP_VALUES] = word;
}

#define LOOKUP_BUFFERS(plan)                                                              \
    TN_GPU_BUFFERS((plan)->origin, tn_address((plan)->index), tn_address((plan)->values), \
                   (plan)->gpu->fault)

static tn_status gather(const lookup_plan *plan) {
    tn_gpu_nest nest;
    int64_t size = begin_with_parts(&nest, plan->table->dtype);
    for (int i = plan->shape.rank - 1; i >= 0; i--) {
        tn_axis axis = selection_axis(plan, i);
        tn_gpu_nest_add(&nest, &axis);
    }
    size = widen_words(plan, &nest, size, 0);
    lookup_job job = {.axis = plan->axis, .count = nest.count};
    return tn_gpu_run_generic(
        plan->gpu,
        &(tn_gpu_generic){.name = "gather",
                          .op = plan->launch->op,
                          .settings = {{"INDEX_DTYPE", plan->index->dtype}, {"WORD_SIZE", size}},
                          .nests = {&nest},
                          .operands = LOOKUP_OPERANDS,
                          .groups = {tn_gpu_groups_for(job.count, GROUP_SIZE * LOOKUP_ITEMS)},
                          LOOKUP_BUFFERS(plan),
                          TN_GPU_JOB(job)});
}

/* `t` as a table with the flag `conj` would store it. A new reference, or NULL after raising. */
static tn_tensor *stored_as(tn_gpu *gpu, tn_tensor *t, bool conj) {
    if (t->conj == conj)
        return tn_retain(t);
    tn_tensor *conjugates = tn_tensor_alias(t);
    if (!conjugates)
        return NULL;
    conjugates->conj = true;
    tn_tensor *dense = tn_gpu_dense(gpu, conjugates, t->dtype, NULL);
    tn_release(conjugates);
    return dense;
}

tn_status tn_gpu_gather(tn_gpu *gpu, const tn_launch *launch) {
    tn_tensor *selection = launch->outputs.values[0];
    lookup_plan plan = {gpu, launch, launch->params, .values = selection};
    tn_dims_set(&plan.shape, tn_shape_of(selection));
    if (!(plan.table = stored_as(gpu, launch->inputs.values[0], selection->conj)))
        return tn_raised();
    tn_status status = find_index(&plan);
    if (!status)
        status = gather(&plan);
    tn_release(plan.index);
    tn_release(plan.table);
    return status;
}

/* A scatter's loops. Writes can collide only along the `turns`, which do not step through the
 * table. The others are `rows` where the index stays, and `lines` where it does not. */
typedef struct {
    tn_gpu_nest lines, turns, rows;
    tn_gpu_nest apart; /* the rows and lines together */
    int64_t size;      /* of a real element */
} scatter_loops;

static void plan_loops(const lookup_plan *plan, scatter_loops *loops) {
    tn_gpu_nest_begin(&loops->lines);
    tn_gpu_nest_begin(&loops->turns);
    begin_with_parts(&loops->rows, plan->table->dtype);
    loops->size = begin_with_parts(&loops->apart, plan->table->dtype);
    for (int i = plan->shape.rank - 1; i >= 0; i--) {
        tn_axis axis = selection_axis(plan, i);
        if (!axis.strides[LOOKUP_TABLE] && !plan->lookup->distinct) {
            tn_gpu_nest_add(&loops->turns, &axis);
            continue;
        }
        tn_gpu_nest_add(axis.strides[LOOKUP_INDEX] ? &loops->lines : &loops->rows, &axis);
        tn_gpu_nest_add(&loops->apart, &axis);
    }
}

#define COMBINE_SETTINGS(plan)                                    \
    {"DTYPE", tn_real_dtype((plan)->table->dtype)},               \
        {"ADDS", (plan)->lookup->combine == TN_COMBINE_ADD}, {    \
        "KEEPS_LARGER", (plan)->lookup->combine == TN_COMBINE_MAX \
    }

static tn_status scatter_in_turn(const lookup_plan *plan, scatter_loops *loops) {
    if (!plan->lookup->fresh && plan->lookup->index_count == 1) {
        tn_gpu_nest all;
        index_nest(&all, plan->index, tn_shape_of(plan->index));
        TN_TRY(locate(plan, plan->index, &all, (locate_job){0}, NULL, false));
    }
    int64_t size = loops->size;
    if (plan->lookup->combine == TN_COMBINE_SET)
        size = widen_words(plan, &loops->apart, size, step_bits(&loops->turns, 0));
    lookup_job job = {plan->axis, loops->apart.count, loops->turns.count, plan->guard};
    return tn_gpu_run_generic(
        plan->gpu, &(tn_gpu_generic){.name = "scatter",
                                     .op = plan->launch->op,
                                     .settings = {{"INDEX_DTYPE", plan->index->dtype},
                                                  {"WORD_SIZE", size},
                                                  COMBINE_SETTINGS(plan)},
                                     .nests = {&loops->apart, &loops->turns},
                                     .operands = LOOKUP_OPERANDS,
                                     .groups = {tn_gpu_groups_for(job.count, GROUP_SIZE)},
                                     LOOKUP_BUFFERS(plan),
                                     TN_GPU_JOB(job)});
}

/* Fills `sorted` with each line's places in rising order, and `order` with their turns. A bad index
 * gives the place just past the end. */
static tn_status sort_places(const lookup_plan *plan, const scatter_loops *loops, tn_tensor *sorted,
                             tn_tensor *order) {
    tn_tensor *keys = tn_gpu_tensor(plan->gpu, tn_shape_of(sorted), sorted->dtype, NULL);
    if (!keys)
        return tn_raised();
    tn_gpu_nest all = loops->turns;
    for (int i = 0; i < loops->lines.rank; i++)
        tn_gpu_nest_add(&all, &loops->lines.axes[i]);
    locate_job job = {.factor = 1, .bad_key = plan->axis.size};
    tn_sort_params params = {.count = loops->turns.count, .axis = 1};
    tn_launch sort = {TN_PRIMITIVE_SORT, plan->launch->op, &params, sizeof params, {&keys, 1}, {0}};
    tn_status status = locate(plan, plan->index, &all, job, keys, false);
    if (!status)
        status = tn_gpu_sort_both(plan->gpu, &sort, sorted, order);
    tn_release(keys);
    return status;
}

static tn_status combine_runs(const lookup_plan *plan, const scatter_loops *loops,
                              const tn_tensor *sorted, const tn_tensor *order) {
    runs_job job = {plan->axis, loops->lines.count, loops->turns.count, loops->rows.count,
                    .guard = plan->guard};
    /* The longest run costs its first thread one chunk, and then one part for each chunk. */
    job.chunk = SHORTEST_CHUNK + (int64_t)sqrt((double)job.length) / 4;
    job.chunks = tn_gpu_groups_for(job.length, job.chunk);
    int64_t shares = tn_gpu_groups_for(job.row_length, LOOKUP_ITEMS);
    int64_t team = tn_gpu_power_for(shares, LARGEST_TEAM);
    job.team_bits = __builtin_ctzll((uint64_t)team);
    char *parts =
        tn_gpu_alloc(plan->gpu, (size_t)(job.lines * job.chunks * job.row_length) * sizeof(u64));
    tn_status status = parts ? TN_OK : tn_raised();
    for (int partial = 1; !status && partial >= 0; partial--) {
        int64_t slots = job.lines * (partial ? job.chunks : job.length);
        status = tn_gpu_run_generic(
            plan->gpu, &(tn_gpu_generic){
                           .name = "scatter_runs",
                           .op = plan->launch->op,
                           .settings = {{"PARTIAL", partial},
                                        {"KEY_SIZE", tn_itemsize(sorted->dtype)},
                                        COMBINE_SETTINGS(plan)},
                           .nests = {&loops->lines, &loops->turns, &loops->rows},
                           .operands = LOOKUP_OPERANDS,
                           .groups = {tn_gpu_groups_for(slots, GROUP_SIZE / team),
                                      tn_least(tn_gpu_groups_for(shares, team), MOST_ROW_GROUPS)},
                           TN_GPU_BUFFERS(plan->origin, tn_address(sorted), tn_address(order),
                                          tn_address(plan->values), parts, plan->gpu->fault),
                           TN_GPU_JOB(job)});
    }
    tn_gpu_free(plan->gpu, parts);
    return status;
}

static tn_status scatter_by_sorting(const lookup_plan *plan, const scatter_loops *loops) {
    tn_ints shape = TN_SHAPE(loops->lines.count, loops->turns.count);
    tn_dtype dtype = plan->axis.size <= UINT32_MAX ? TN_U32 : TN_U64;
    tn_tensor *sorted = tn_gpu_tensor(plan->gpu, shape, dtype, NULL);
    tn_tensor *order = sorted ? tn_gpu_tensor(plan->gpu, shape, TN_I64, NULL) : NULL;
    tn_status status = order ? sort_places(plan, loops, sorted, order) : tn_raised();
    if (!status)
        status = combine_runs(plan, loops, sorted, order);
    tn_release(sorted);
    tn_release(order);
    return status;
}

static tn_status scatter(lookup_plan *plan) {
    /* Once this launch's own check has begun, the guard holds the writes back if it fails. */
    plan->guard = tn_gpu_guard(plan->gpu, plan->table);
    TN_TRY(find_index(plan));
    if (!plan->lookup->fresh)
        plan->guard = tn_gpu_guard(plan->gpu, plan->table);
    scatter_loops loops;
    plan_loops(plan, &loops);
    bool in_turn = loops.turns.count <= (loops.lines.count >= MANY_LINES ? MANY_TURNS : FEW_TURNS);
    return in_turn ? scatter_in_turn(plan, &loops) : scatter_by_sorting(plan, &loops);
}

tn_status tn_gpu_scatter(tn_gpu *gpu, const tn_launch *launch) {
    lookup_plan plan = {gpu, launch, launch->params, .table = launch->outputs.values[0]};
    TN_TRY(tn_selection_shape(launch->op, plan.lookup, launch->inputs.values, &plan.shape));
    for (int axis = 0; axis < plan.shape.rank; axis++)
        if (plan.shape.sizes[axis] == 0)
            return TN_OK;
    tn_tensor *values = launch->inputs.values[1 + plan.lookup->index_count];
    if (!(plan.values = stored_as(gpu, values, plan.table->conj)))
        return tn_raised();
    tn_status status = scatter(&plan);
    tn_release(plan.index);
    tn_release(plan.values);
    return status;
}
