/* GATHER and SCATTER: orders a nest of loops, and shares it between the threads. */
#include "backend/cpu/lookup.h"

#include "backend/cpu/add_rows.h"
#include "backend/cpu/cpu.h"
#include "backend/cpu/locate.h"
#include "backend/cpu/threads.h"
#include "core/integer.h"

#include <stdlib.h>

enum {
    CACHE_LINE = 64,
    CACHED_BYTES = 1 << 20,
    FAR_BYTES = 1 << 22,
    FAR_ENTRIES = 4096,
    FEWEST_TURNS = 64
};

/* Threads that write into a cached table in shorter pieces than this fight over its lines. */
enum { SHARED_BYTES = 1024 };

/* Threads share a row in pieces of this many bytes, a multiple of every element's size. */
enum { ROW_PIECE = 256, WORTHWHILE_ROW = 8, SHORT_ITEM = 16, TURNED_TILE = 256 };

/* Sums of more terms than LONG_SUM are made in a table of twice the precision, if there are enough
 * values for each element of it to pay for the two copies. */
enum { LONG_SUM = 1024, VALUES_PER_ELEMENT = 8 };

typedef struct {
    tn_lookup_kernel *kernel;
    tn_lookup_block block; /* without its loops */
    atomic_bool failed;    /* it met an index out of range */
    bool may_collide;      /* two turns may write one element, so their order matters */
    int64_t table_piece;   /* the table's bytes for ROW_PIECE bytes of values */
    int depth;
    int shared; /* the loop that threads share, or -1 for the pieces of a row */
    tn_lookup_loop loops[TN_MAX_RANK + 2];
} loop_nest;

/* Appends a loop, or lengthens the last one if the two step as one. */
static void add_loop(loop_nest *nest, tn_lookup_loop loop) {
    tn_lookup_loop *last = &nest->loops[nest->depth - 1];
    if (loop.size == 1)
        return;
    if (nest->depth > 2 && last->table == loop.table * loop.size &&
        last->index == loop.index * loop.size && last->values == loop.values * loop.size) {
        loop.size *= last->size;
        nest->depth--;
    }
    nest->loops[nest->depth++] = loop;
}

/* How far apart in memory a loop's turns are, where an index counts as a leap across the table. */
static int64_t spread_of(const loop_nest *nest, tn_lookup_loop loop) {
    int64_t table = llabs(loop.table) + (loop.index ? llabs(nest->block.step) : 0);
    return tn_least(table, CACHE_LINE) + tn_least(llabs(loop.values), CACHE_LINE);
}

static void move_loop_inward(loop_nest *nest, int from, int to) {
    tn_lookup_loop moved = nest->loops[from];
    for (; from < to; from++)
        nest->loops[from] = nest->loops[from + 1];
    nest->loops[to] = moved;
}

/* Moves innermost a long loop along a slice of the table that stays closer in memory than the last.
 * Its turns never meet, so no element's writes change their order. */
static void choose_innermost(loop_nest *nest) {
    int last = nest->depth - 1, best = last;
    for (int level = 2; level < last; level++) {
        tn_lookup_loop loop = nest->loops[level];
        if (loop.table && !loop.index && loop.size >= 2 * WORTHWHILE_ROW &&
            spread_of(nest, loop) < spread_of(nest, nest->loops[best]))
            best = level;
    }
    move_loop_inward(nest, best, last);
}

/* Where the kernel's two loops are very short, gives it a longer one whose turns never meet. */
static void lengthen_kernel(loop_nest *nest) {
    int outer = nest->depth - 2, best = outer;
    if (nest->loops[outer].size * nest->loops[outer + 1].size >= FEWEST_TURNS)
        return;
    for (int level = outer - 1; level >= 2 && nest->loops[best].size < FEWEST_TURNS; level--)
        if (nest->loops[level].size > nest->loops[best].size &&
            (nest->loops[level].table || !nest->may_collide))
            best = level;
    move_loop_inward(nest, best, outer);
}

static void plan_loops(loop_nest *nest, const tn_lookup *lookup, const tn_dims *shape,
                       const tn_tensor *table, tn_locator place, const tn_tensor *values) {
    int64_t item = tn_itemsize(table->dtype), value = tn_itemsize(values->dtype);
    nest->table_piece = item == value ? ROW_PIECE : 2 * ROW_PIECE;
    nest->block = (tn_lookup_block){
        .table = tn_address(table),
        .values = tn_address(values),
        .index = (const int64_t *)tn_address(place.index),
        .wrap = place.wrap,
        .last = place.holds_offsets ? UINT64_MAX : (uint64_t)place.size - 1,
        .step = place.stride * item,
        .width = value,
        .is_far = place.size >= FAR_ENTRIES && place.size * llabs(place.stride) * item > FAR_BYTES};
    nest->depth = 2; /* a kernel always runs two loops */
    nest->loops[0] = nest->loops[1] = (tn_lookup_loop){1, 0, 0, 0};
    for (int axis = 0; axis < shape->rank; axis++)
        add_loop(nest, (tn_lookup_loop){shape->sizes[axis],
                                        tn_stride_from_end(table, lookup->along[axis].table) * item,
                                        tn_stride_from_end(place.index, lookup->along[axis].index),
                                        tn_stride_from_end(values, shape->rank - axis) * value});
    if (nest->depth > 3)
        choose_innermost(nest);
    tn_lookup_loop last = nest->loops[nest->depth - 1];
    if (last.index == 0 && last.table == item && last.values == value) {
        nest->block.width *= last.size;
        nest->depth--;
    }
    lengthen_kernel(nest);
}

/* Runs the two innermost loops. A short inner one changes places with a tile of the outer. */
static bool run_kernel(const loop_nest *nest, tn_lookup_block block) {
    tn_lookup_loop outer = block.outer, inner = block.inner;
    if (inner.size >= WORTHWHILE_ROW || outer.size <= inner.size || block.width > SHORT_ITEM ||
        !(outer.table || inner.table || !nest->may_collide))
        return nest->kernel(&block);
    for (int64_t first = 0; first < outer.size; first += TURNED_TILE) {
        tn_lookup_block turned = tn_advance_lookup(block, outer, first);
        turned.outer = inner;
        turned.inner = outer;
        turned.inner.size = tn_least(outer.size - first, TURNED_TILE);
        if (!nest->kernel(&turned))
            return false;
    }
    return true;
}

static void run_loops(loop_nest *nest, int level, tn_lookup_block block, int64_t share) {
    tn_lookup_loop loop = nest->loops[level];
    if (level == nest->shared)
        loop.size = share;
    if (level < nest->depth - 2) {
        for (int64_t i = 0; i < loop.size; i++)
            run_loops(nest, level + 1, tn_advance_lookup(block, loop, i), share);
        return;
    }
    block.outer = loop;
    block.inner = nest->loops[level + 1];
    if (level + 1 == nest->shared)
        block.inner.size = share;
    if (!run_kernel(nest, block))
        nest->failed = true;
}

static void run_part(void *context, int64_t begin, int64_t end, int part) {
    (void)part;
    loop_nest *nest = context;
    tn_lookup_block block = nest->block;
    if (nest->shared >= 0) {
        block = tn_advance_lookup(block, nest->loops[nest->shared], begin);
    } else {
        int64_t stop = end == block.width / ROW_PIECE ? block.width : end * ROW_PIECE;
        block =
            tn_advance_lookup(block, (tn_lookup_loop){0, nest->table_piece, 0, ROW_PIECE}, begin);
        block.width = stop - begin * ROW_PIECE;
    }
    run_loops(nest, nest->depth > 3 ? 2 : nest->depth - 2, block, end - begin);
}

/* Shares the outermost loop that divides well, else the longest. Where writes may collide, or
 * share cache lines, only a loop that steps through the table will do, so that each element is one
 * thread's, in order. */
static void run_nest(loop_nest *nest, bool writes_cached_table) {
    int64_t items = 1, width = nest->block.width;
    for (int level = 0; level < nest->depth; level++)
        items *= nest->loops[level].size;
    double nanoseconds = (double)items * (0.7 + 0.04 * (double)width);
    int64_t plenty = 8 * (int64_t)tn_parts(INT64_MAX, nanoseconds), length = 1, pieces = 1;
    bool stays_apart = nest->may_collide || (writes_cached_table && width < ROW_PIECE);
    nest->shared = 0; /* which has one turn */
    for (int level = 2; level < nest->depth && length < plenty; level++) {
        tn_lookup_loop loop = nest->loops[level];
        if (loop.size > length && (loop.table != 0 || !stays_apart)) {
            nest->shared = level;
            bool interleaves =
                writes_cached_table && loop.table && llabs(loop.table) < SHARED_BYTES;
            pieces = interleaves ? loop.size * llabs(loop.table) / SHARED_BYTES : loop.size;
            length = loop.size;
        }
    }
    if (length < plenty && width / ROW_PIECE > length) {
        nest->shared = -1;
        pieces = length = width / ROW_PIECE;
    }
    tn_parallel(tn_parts(pieces, nanoseconds), length, run_part, nest);
}

static bool has_elements(const tn_dims *shape) {
    for (int axis = 0; axis < shape->rank; axis++)
        if (shape->sizes[axis] == 0)
            return false;
    return true;
}

static tn_status run_lookup(const tn_launch *launch, const tn_dims *shape, tn_tensor *values,
                            tn_lookup_kernel *kernel) {
    const tn_lookup *lookup = launch->params;
    bool scatters = launch->primitive == TN_PRIMITIVE_SCATTER, moves = has_elements(shape);
    tn_locator place = tn_locate(launch, !moves || (scatters && !lookup->fresh));
    if (!place.index)
        return tn_raised();
    loop_nest nest;
    nest.kernel = kernel;
    nest.may_collide = scatters && !lookup->distinct;
    atomic_init(&nest.failed, false);
    if (moves) {
        plan_loops(&nest, lookup, shape, launch->inputs.values[0], place, values);
        const tn_tensor *table = launch->inputs.values[0];
        run_nest(&nest, scatters && table->count * tn_itemsize(table->dtype) < CACHED_BYTES);
    }
    tn_status status = nest.failed ? tn_check_only_index(launch) : TN_OK;
    tn_release(place.index);
    return status;
}

static tn_status conjugate_in_place(tn_tensor *t) {
    tn_tensor *conjugates = tn_tensor_alias(t);
    if (!conjugates)
        return tn_raised();
    conjugates->conj = !t->conj;
    tn_status status = tn_cpu_copy(t, conjugates);
    tn_release(conjugates);
    return status;
}

tn_status tn_cpu_gather(const tn_launch *launch) {
    tn_tensor *table = launch->inputs.values[0], *selection = launch->outputs.values[0];
    tn_dims shape;
    tn_dims_set(&shape, tn_shape_of(selection));
    TN_TRY(run_lookup(launch, &shape, selection, TN_SIMD_PICK(tn_lookup_kernels)->get));
    return table->conj == selection->conj ? TN_OK : conjugate_in_place(selection);
}

/* The length of the selection's last axis if it is a dense row of the table, else 0. */
static int64_t row_length(const tn_lookup *lookup, const tn_dims *shape, const tn_tensor *table) {
    int last = shape->rank - 1;
    return last >= 0 && tn_stride_from_end(table, lookup->along[last].table) == 1
               ? shape->sizes[last]
               : 0;
}

/* The values as the table stores them, and in dense rows where it has such. NULL after raising. */
static tn_tensor *storable(tn_tensor *values, const tn_tensor *table, int64_t row) {
    bool spread = row >= WORTHWHILE_ROW && tn_stride_from_end(values, 1) != 1;
    if (values->conj == table->conj && !spread)
        return tn_retain(values);
    int rank = values->rank + (values->rank == 0 && spread);
    int64_t shape[TN_MAX_RANK], strides[TN_MAX_RANK];
    for (int axis = 0; axis < rank; axis++) {
        strides[axis] = tn_stride_from_end(values, rank - axis);
        shape[axis] = spread && axis == rank - 1 ? row : strides[axis] ? values->shape[axis] : 1;
    }
    tn_tensor *view = tn_tensor_view(values, (tn_ints){shape, rank}, strides, values->offset);
    if (view)
        view->conj = values->conj != table->conj;
    tn_tensor *dense = view ? tn_cpu_dense(view, values->dtype, NULL) : NULL;
    tn_release(view);
    return dense;
}

static tn_status scatter(const tn_launch *launch, const tn_dims *shape, tn_lookup_kernel *kernel) {
    const tn_lookup *lookup = launch->params;
    tn_tensor *table = launch->inputs.values[0],
              *given = launch->inputs.values[1 + lookup->index_count];
    tn_tensor *values = has_elements(shape)
                            ? storable(given, table, row_length(lookup, shape, table))
                            : tn_retain(given);
    if (!values)
        return tn_raised();
    tn_status status = run_lookup(launch, shape, values, kernel);
    tn_release(values);
    return status;
}

static bool suits_wide_sums(const tn_lookup *lookup, const tn_dims *shape, const tn_tensor *table) {
    if (lookup->combine != TN_COMBINE_ADD || tn_real_dtype(table->dtype) != TN_F32)
        return false;
    int64_t values = 1, terms = 1; /* the most that can meet in one element */
    for (int axis = 0; axis < shape->rank; axis++) {
        values *= shape->sizes[axis];
        terms *= lookup->along[axis].table ? 1 : shape->sizes[axis];
    }
    return terms > LONG_SUM && values / VALUES_PER_ELEMENT >= table->count;
}

static tn_status add_in_wide_table(const tn_launch *launch, const tn_dims *shape) {
    tn_tensor *table = launch->inputs.values[0], *operands[TN_MAX_RANK + 2];
    int64_t order[TN_MAX_RANK];
    tn_stride_order(tn_shape_of(table), table->strides, order);
    tn_tensor *sums = tn_cpu_dense(table, table->dtype == TN_F32 ? TN_F64 : TN_C128, order);
    if (!sums)
        return tn_raised();
    for (int i = 0; i < launch->inputs.count; i++)
        operands[i] = i ? launch->inputs.values[i] : sums;
    tn_launch wide = *launch;
    wide.inputs.values = operands;
    tn_status status = scatter(&wide, shape, TN_SIMD_PICK(tn_lookup_kernels)->add_f32_to_f64);
    if (!status)
        status = tn_cpu_copy(table, sums);
    tn_release(sums);
    return status;
}

tn_status tn_cpu_scatter(const tn_launch *launch) {
    const tn_lookup *lookup = launch->params;
    const tn_lookup_kernels *kernels = TN_SIMD_PICK(tn_lookup_kernels);
    const tn_tensor *table = launch->inputs.values[0];
    tn_dims shape;
    TN_TRY(tn_selection_shape(launch->op, lookup, launch->inputs.values, &shape));
    if (lookup->combine == TN_COMBINE_ADD && tn_compute_dtype(table->dtype) != table->dtype)
        return tn_add_to_half_rows(launch);
    if (has_elements(&shape) && suits_wide_sums(lookup, &shape, table))
        return add_in_wide_table(launch, &shape);
    tn_lookup_kernel *kernel = lookup->combine == TN_COMBINE_SET   ? kernels->set
                               : lookup->combine == TN_COMBINE_ADD ? kernels->add[table->dtype]
                                                                   : kernels->max[table->dtype];
    return scatter(launch, &shape, kernel);
}
