/* Plans a program's launch: the shape of its tiles, and how many threads share them. */
#include "backend/cpu/plan.h"

#include "backend/cpu/threads.h"
#include "core/memory.h"

#include <stdlib.h>

/* Sizes of tiles, in elements of about four bytes. */
enum {
    MIN_TILE = 512, /* below this, the cost of calling each step shows */
    MAX_TILE = 2048,
    COPY_TILE = 8192,    /* for a move of many axes, which may pass over its tile several times */
    UNCACHED_TILE = 512, /* short steps keep the stream of prefetches even */
    TRANSPOSED_RUN = 64, /* along the memory of each operand */
    /* Rows up to this are kept in the second-level cache, to save computing them in every pass. */
    MAX_WHOLE_ROWS = 65536
};

enum {
    TILE_BYTES = 32 << 10,      /* the registers and operands of a tile, to fit the first cache */
    UNCACHED_BYTES = 32 << 20,  /* data of this size outgrows the last cache */
    STREAMED_BYTES = 256 << 20, /* outputs of this size are streamed even if little is read */
    SHORT_PITCH_BYTES = 1024,   /* rows this close share many cache lines with their gaps */
    PREFETCH_BYTES = 4096       /* how far ahead to ask for it */
};

static int64_t divide_up(int64_t a, int64_t b) {
    return (a + b - 1) / b;
}

static int64_t tile_count(const tn_plan *plan, int first_axis, int end_axis) {
    int64_t count = 1;
    for (int i = first_axis; i < end_axis; i++)
        count *= plan->extents[i];
    return count;
}

/* Widens the tile along `axis`, to make a run of `run` elements `wanted` long. Returns the new run,
 * or `wanted` if the axis is cut, as the run ends there. */
static int64_t extend_run(tn_plan *plan, int axis, int64_t run, int64_t wanted) {
    int64_t size = plan->axes[axis].size, needed = divide_up(wanted, run);
    if (size < 2 * needed || plan->extents[axis] == size) {
        plan->extents[axis] = size;
        return run * size;
    }
    if (plan->extents[axis] < needed)
        plan->extents[axis] = needed;
    return wanted;
}

static void extend_in_order(tn_plan *plan, int64_t wanted) {
    for (int64_t axis = 0, run = 1; axis < plan->rank && run < wanted; axis++)
        run = extend_run(plan, (int)axis, run, wanted);
}

/* The axis with an operand's shortest stride above `floor`; -1 if there is none. */
static int next_in_memory(const tn_plan *plan, int operand, int64_t floor) {
    int best = -1;
    for (int i = 0; i < plan->rank; i++) {
        int64_t stride = llabs(plan->axes[i].strides[operand]);
        if (stride > floor && (best < 0 || stride < llabs(plan->axes[best].strides[operand])))
            best = i;
    }
    return best;
}

static void extend_in_memory(tn_plan *plan, int operand, int64_t wanted) {
    int axis = next_in_memory(plan, operand, 0);
    for (int64_t run = 1; axis >= 0 && run < wanted;) {
        run = extend_run(plan, axis, run, wanted);
        axis = next_in_memory(plan, operand, llabs(plan->axes[axis].strides[operand]));
    }
}

/* An operand that steps along the first axis, but less far along another; -1 if there is none. */
static int find_transposed(const tn_plan *plan) {
    for (int k = 0; k < plan->operands; k++)
        if (plan->axes[0].strides[k] && next_in_memory(plan, k, 0) > 0)
            return k;
    return -1;
}

/* Moves the axes that the tile spans to the front. */
static void gather_tile_axes(tn_plan *plan) {
    plan->tile_rank = 1;
    for (int i = 1; i < plan->rank; i++) {
        if (plan->extents[i] == 1)
            continue;
        tn_axis axis = plan->axes[i];
        int64_t extent = plan->extents[i];
        for (int k = i; k > plan->tile_rank; k--) {
            plan->axes[k] = plan->axes[k - 1];
            plan->extents[k] = plan->extents[k - 1];
        }
        plan->axes[plan->tile_rank] = axis;
        plan->extents[plan->tile_rank++] = extent;
    }
}

/* A box that is long enough in the memory of both kinds of operand to use whole cache lines,
 * with fewer elements where they are wide. */
static void shape_transposed_tile(tn_plan *plan, int operand, tn_dtype dtype, bool whole_rows) {
    if (whole_rows)
        plan->extents[0] = plan->axes[0].size;
    int64_t size = tn_itemsize(dtype), narrowing = size > 4 ? size / 4 : 1;
    extend_in_memory(plan, operand, TRANSPOSED_RUN / (whole_rows ? 4 : narrowing));
    for (int64_t run = TRANSPOSED_RUN; run <= MAX_TILE; run *= 2) {
        extend_in_order(plan, run);
        if (tile_count(plan, 0, plan->rank) * tn_least(narrowing, 2) >= MAX_TILE)
            break;
    }
    gather_tile_axes(plan);
}

/* As many of the first axes as make a tile worth its overhead. */
static void shape_plain_tile(tn_plan *plan, int64_t least) {
    int64_t count = 1;
    for (plan->tile_rank = 0; plan->tile_rank < plan->rank && count < least; plan->tile_rank++) {
        int64_t size = plan->axes[plan->tile_rank].size;
        plan->extents[plan->tile_rank] = size;
        count *= size ? size : 1;
    }
}

static void cut_long_rows(tn_plan *plan) {
    int64_t length = plan->axes[0].size, rows = tile_count(plan, 1, plan->tile_rank);
    if (length < MIN_TILE || length * rows <= MAX_WHOLE_ROWS)
        return;
    plan->in_passes = true;
    plan->extents[0] = rows < MAX_TILE / TRANSPOSED_RUN ? MAX_TILE / rows : TRANSPOSED_RUN;
    plan->tiles_in_row = divide_up(length, plan->extents[0]);
}

/* The elements that a tile may have if all that its steps touch is to stay in the first cache. */
static int64_t tile_capacity(const tn_plan *plan, bool uncached) {
    if (plan->step_count == plan->operands + 1)
        return plan->tile_rank > 2 ? COPY_TILE : INT64_MAX;
    int64_t bytes = plan->widths[TN_PER_ELEMENT], widest = 1;
    if (plan->axes[0].size < MIN_TILE)
        bytes += plan->widths[TN_PER_ROW] / (plan->axes[0].size ? plan->axes[0].size : 1);
    for (int k = 0; k < plan->operands; k++)
        if (plan->steps[k].variation == TN_PER_ELEMENT)
            bytes += tn_itemsize(plan->steps[k].dtype);
    for (int i = 0; i < plan->step_count; i++)
        if (plan->steps[i].variation == TN_PER_ELEMENT &&
            tn_itemsize(plan->steps[i].dtype) > widest)
            widest = tn_itemsize(plan->steps[i].dtype);
    int64_t most = (uncached ? UNCACHED_TILE : MAX_TILE) * (widest < 4 ? 4 / widest : 1);
    return bytes * most <= TILE_BYTES ? most : TILE_BYTES / bytes;
}

/* Cuts the tile's last axis into pieces that fit the cache, and that the parts share evenly. */
static void cut_last_axis(tn_plan *plan, int64_t elements, bool uncached) {
    int axis = plan->tile_rank - 1;
    int64_t size = plan->axes[axis].size, inner = tile_count(plan, 0, axis);
    int64_t extent = tn_least(tile_capacity(plan, uncached) / (inner ? inner : 1), size);
    if (extent < size || plan->parts > 1) {
        int64_t pieces = divide_up(size, extent ? extent : 1);
        if (elements / size < 16 * plan->parts * inner)
            pieces = divide_up(pieces, plan->parts) * plan->parts;
        int64_t multiple = axis == 0 ? 64 : size / pieces >= 32 ? 16 : 1;
        extent = tn_least(divide_up(divide_up(size, pieces), multiple) * multiple, size);
    }
    plan->extents[axis] = extent;
}

/* Whether an instruction takes no longer than its loads and stores. */
static bool is_light(tn_opcode code, tn_dtype dtype) {
    /* clang-format off */
    static const bool light[TN_ROW_COUNT] = {
        [TN_OP_positive] = true, [TN_OP_negative] = true, [TN_OP_square] = true,
        [TN_OP_add] = true, [TN_OP_subtract] = true, [TN_OP_multiply] = true, [TN_OP_chain] = true,
        [TN_OP_maximum] = true, [TN_OP_minimum] = true, [TN_OP_clamp] = true, [TN_OP_where] = true,
        [TN_OP_floor] = true, [TN_OP_ceil] = true, [TN_OP_trunc] = true, [TN_OP_round] = true,
        [TN_OP_relu] = true, [TN_OP_relu_slope] = true, [TN_OP_leaky] = true,
        [TN_OP_leaky_slope] = true, [TN_OP_copysign] = true, [TN_OP_one_minus_square] = true,
        [TN_OP_hard_tanh] = true, [TN_OP_hard_tanh_slope] = true, [TN_OP_hard_sigmoid] = true,
        [TN_OP_hard_sigmoid_slope] = true};
    /* clang-format on */
    if (code == TN_OP_abs || code == TN_OP_sign)
        return !tn_isdtype(dtype, TN_KIND_COMPLEX);
    return code >= TN_ROW_COUNT || light[code] || tn_rows[code].form == TN_FORM_TEST ||
           !(tn_rows[code].kinds & TN_KIND_INEXACT);
}

double tn_instruction_cost(tn_opcode code, tn_dtype operand_dtype) {
    int64_t bytes = tn_itemsize(tn_compute_dtype(operand_dtype));
    double per_byte = code == TN_CONSTANT             ? 0
                      : is_light(code, operand_dtype) ? 0.005
                      : bytes <= 4                    ? 0.04
                                                      : 0.1;
    return per_byte * (double)bytes;
}

/* Roughly the nanoseconds that reaching one element of an operand takes. */
static double access_cost(const tn_plan *plan, int operand) {
    int64_t stride = plan->axes[0].strides[operand], size = tn_itemsize(plan->steps[operand].dtype);
    int nearest = next_in_memory(plan, operand, 0);
    if (nearest >= 0 && stride && llabs(plan->axes[nearest].strides[operand]) >= TN_ALIGNMENT)
        return 0.6; /* a cache line each */
    double cost = stride == 0 || stride == size ? 0.002 * (double)size : 0.15;
    bool by_rows =
        nearest >= 0 && plan->axes[0].size && !tn_is_like_register(plan, operand, TN_PER_ELEMENT);
    return by_rows ? cost + 0.4 / (double)plan->axes[0].size : cost;
}

/* The same for sweeping the memory that an output's short rows lie in, if there are gaps
 * between them. Other launches fill those, as in a join or a padding, and all must be shared
 * between the threads alike, or cache lines travel between the cores. */
static double interleaved_cost(const tn_tensor *output) {
    int64_t order[TN_MAX_RANK], run = 1;
    tn_stride_order(tn_shape_of(output), output->strides, order);
    for (int i = output->rank - 1; i >= 0 && run; i--) {
        int64_t size = output->shape[order[i]], stride = llabs(output->strides[order[i]]);
        int64_t pitch = stride * tn_itemsize(output->dtype);
        if (size > 1 && stride != run)
            return pitch <= SHORT_PITCH_BYTES ? 0.02 * (double)pitch / (double)run : 0;
        run *= size;
    }
    return 0;
}

bool tn_is_widely_interleaved(const tn_tensor *output) {
    return tn_parts(output->count, (double)output->count * interleaved_cost(output)) > 1;
}

static double element_cost(const tn_plan *plan, const tn_launch *launch) {
    const tn_program *program = launch->params;
    double cost = 0;
    for (int i = 0; i < program->count; i++) {
        const tn_instruction *instruction = &program->instructions[i];
        cost += tn_instruction_cost(instruction->code, instruction->dtype);
    }
    for (int k = 0; k < plan->operands; k++)
        cost += access_cost(plan, k);
    double least = interleaved_cost(launch->outputs.values[0]);
    return cost > least ? cost : least;
}

typedef struct {
    int folds;
    bool whole_rows; /* a row must not be shared between threads */
    bool keep_last;
} row_needs;

static row_needs find_row_needs(const tn_launch *launch) {
    const tn_program *program = launch->params;
    row_needs needs = {0};
    for (int i = 0; i < program->count; i++) {
        int code = program->instructions[i].code;
        needs.folds += code == TN_ROW_SUM || code == TN_ROW_MAX;
        needs.keep_last |= code == TN_INDEX;
    }
    needs.whole_rows = needs.folds;
    for (int i = 0; i < launch->outputs.count; i++) {
        int64_t count = launch->outputs.values[i]->count;
        for (int k = 0; count > 1 && k < launch->outputs.count; k++)
            needs.whole_rows |= count < launch->outputs.values[k]->count;
    }
    needs.keep_last |= needs.whole_rows;
    return needs;
}

static void count_tiles(tn_plan *plan, int64_t elements) {
    plan->tiles = elements > 0;
    for (int i = plan->in_passes; i < plan->rank; i++)
        if (plan->extents[i] != plan->axes[i].size)
            plan->tiles *= divide_up(plan->axes[i].size, plan->extents[i]);
    plan->parts = (int)tn_least(plan->parts, plan->tiles ? plan->tiles : 1);
}

/* The bytes that some operands hold, with each broadcast element counted once. */
static double total_bytes(const tn_plan *plan, tn_tensor *const *operands, int begin, int end) {
    double total = 0;
    for (int k = begin; k < end; k++) {
        double bytes = (double)tn_itemsize(operands[k]->dtype);
        for (int i = 0; i < plan->rank; i++)
            bytes *= plan->axes[i].strides[k] ? (double)plan->axes[i].size : 1;
        total += bytes;
    }
    return total;
}

static bool is_streamed(const tn_plan *plan, int operand) {
    for (int i = plan->operands; i < plan->step_count; i++)
        if (plan->steps[i].action == TN_STEP_STREAM && plan->steps[i].to == operand)
            return true;
    return false;
}

static void plan_prefetches(tn_plan *plan) {
    int next = 0, steps = 0;
    while (plan->extents[next] == plan->axes[next].size)
        next++;
    for (int i = plan->operands; i < plan->step_count; i++)
        steps +=
            plan->steps[i].stages == TN_STAGE_TILE && plan->steps[i].variation == TN_PER_ELEMENT;
    for (int k = 0; steps && k < plan->operands; k++) {
        int64_t advance = plan->axes[next].strides[k] * plan->extents[next];
        int64_t size = tile_count(plan, 0, plan->tile_rank) * tn_itemsize(plan->steps[k].dtype);
        bool needless = k < plan->outputs && (plan->overwrites >> k & 1 || is_streamed(plan, k));
        if (!advance || needless || size > TILE_BYTES)
            continue;
        tn_prefetch p = {k, advance * divide_up(PREFETCH_BYTES, size), 1, 0, size, 0};
        if (!tn_is_like_register(plan, k, TN_PER_ELEMENT)) {
            if (plan->tile_rank != 2 || next != 0 ||
                plan->axes[0].strides[k] != tn_itemsize(plan->steps[k].dtype))
                continue;
            p.rows = plan->extents[1];
            p.pitch = plan->axes[1].strides[k];
            p.size = size / p.rows;
        }
        p.per_step = divide_up(p.size, steps * TN_ALIGNMENT) * TN_ALIGNMENT;
        plan->prefetches[plan->prefetch_count++] = p;
    }
}

/* Chooses the tile's axes. Returns whether its extents are final. */
static bool shape_tile(tn_plan *plan, tn_tensor *const *operands, row_needs needs, int64_t elements,
                       bool copies) {
    for (int i = 0; i < plan->rank; i++)
        plan->extents[i] = 1;
    int transposed = elements > MIN_TILE && plan->axes[0].size ? find_transposed(plan) : -1;
    if (transposed >= 0)
        shape_transposed_tile(plan, transposed, operands[transposed]->dtype, needs.whole_rows);
    else
        shape_plain_tile(plan, copies ? MAX_TILE : MIN_TILE);
    bool final = transposed >= 0 || (needs.whole_rows && plan->tile_rank == 1);
    plan->in_passes = false;
    plan->tiles_in_row = 1;
    if (final && needs.whole_rows && needs.folds < TN_MAX_PASSES)
        cut_long_rows(plan);
    return final;
}

/* An empty row counts as one element, since it still has its reductions. */
static int64_t count_elements(const tn_plan *plan) {
    int64_t elements = plan->axes[0].size ? plan->axes[0].size : 1;
    for (int i = 1; i < plan->rank; i++)
        elements *= plan->axes[i].size;
    return elements;
}

tn_status tn_plan_program(tn_plan *plan, const tn_launch *launch) {
    tn_tensor *operands[TN_MAX_OPERANDS];
    plan->outputs = launch->outputs.count;
    plan->operands = plan->outputs + launch->inputs.count;
    for (int k = 0; k < plan->operands; k++)
        operands[k] = k < plan->outputs ? launch->outputs.values[k]
                                        : launch->inputs.values[k - plan->outputs];
    row_needs needs = find_row_needs(launch);
    plan->rank = tn_merge_axes((tn_tensors){operands, plan->operands}, needs.keep_last, plan->axes);
    int64_t elements = count_elements(plan);
    bool copies = ((const tn_program *)launch->params)->count == 1;
    bool final = shape_tile(plan, operands, needs, elements, copies),
         small = elements <= TN_SURELY_SMALL && !tn_is_widely_interleaved(operands[0]);
    double written = small ? 0 : total_bytes(plan, operands, 0, plan->outputs);
    double read = small ? 0 : total_bytes(plan, operands, plan->outputs, plan->operands);
    /* With little to read, the last cache keeps much of an output that is somewhat larger. */
    plan->streams = written >= (4 * read >= written ? UNCACHED_BYTES : STREAMED_BYTES);
    TN_TRY(tn_lower_program(plan, launch, operands));

    bool uncached = written + read >= 2 * UNCACHED_BYTES;
    plan->parts = small ? 1 : tn_parts(elements, (double)elements * element_cost(plan, launch));
    if (!final && !small)
        cut_last_axis(plan, elements, uncached);
    count_tiles(plan, elements);
    plan->prefetch_count = 0;
    if (uncached && plan->tiles > 1 && !plan->in_passes)
        plan_prefetches(plan);
    return TN_OK;
}
