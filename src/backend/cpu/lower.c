/* Turns a program's instructions into a plan's steps: adds the moves and conversions that the
 * layouts call for, and makes each value only as often as it changes. */
#include "backend/cpu/plan.h"

#include "backend/cpu/arithmetic.h"

enum { NONE = 0 }; /* step 0 is an output, which is never a value's other form */

/* Rows this long are worth a call each, to spare copying them together. */
enum { LONG_ROW = 64, LONG_ROW_BYTES = 256 };

enum { CROWDING_BYTES = 512 }; /* rows a multiple of this apart fall into few sets */

/* What is known of a step's value while lowering. */
typedef struct {
    uint16_t dense[3];  /* by variation: this value as dense vectors */
    uint16_t wide;      /* this value in its compute dtype */
    uint16_t last_read; /* the last step that reads it */
    uint8_t term;       /* if it is arithmetic with room for a second term: the first */
} forms;

typedef struct {
    tn_plan *plan;
    tn_tensor *const *operands;
    const tn_program *program;
    uint16_t reads[TN_MAX_INSTRUCTIONS]; /* of each of the program's registers */
    forms forms[TN_MAX_STEPS];
} lowering;

static tn_step *step_at(const lowering *l, int value) {
    return &l->plan->steps[value];
}

static bool is_operand(const lowering *l, int value) {
    return value < l->plan->operands;
}

static int add_step(lowering *l, tn_action action, tn_dtype dtype, tn_variation variation) {
    int value = l->plan->step_count++;
    *step_at(l, value) =
        (tn_step){.to = (uint16_t)value, .action = action, .variation = variation, .dtype = dtype};
    l->forms[value] = (forms){.last_read = (uint16_t)value};
    return value;
}

static void add_source(lowering *l, int value, int source) {
    tn_step *step = step_at(l, value);
    step->from[step->arity++] = (uint16_t)source;
    l->forms[source].last_read = (uint16_t)value;
}

static int add_unary(lowering *l, tn_action action, tn_dtype dtype, tn_variation variation,
                     int source) {
    int value = add_step(l, action, dtype, variation);
    add_source(l, value, source);
    return value;
}

static int add_copy(lowering *l, int value) {
    const tn_step *source = step_at(l, value);
    return add_unary(l, TN_STEP_MOVE, source->dtype, source->variation, value);
}

static tn_variation variation_of_operand(const tn_plan *plan, int operand) {
    if (plan->axes[0].strides[operand])
        return TN_PER_ELEMENT;
    for (int i = 1; i < plan->rank; i++)
        if (plan->axes[i].strides[operand])
            return TN_PER_ROW;
    return TN_UNIFORM;
}

bool tn_is_like_register(const tn_plan *plan, int operand, tn_variation variation) {
    if (variation == TN_UNIFORM)
        return true;
    int64_t stride = tn_itemsize(plan->steps[operand].dtype);
    for (int i = variation == TN_PER_ROW; i < plan->tile_rank; i++) {
        const tn_axis *axis = &plan->axes[i];
        bool cut_inside = i + 1 < plan->tile_rank && plan->extents[i] < axis->size;
        if (cut_inside || (axis->size > 1 && axis->strides[operand] != stride))
            return false;
        stride *= axis->size;
    }
    return true;
}

static bool has_long_rows(const tn_plan *plan, tn_dtype dtype) {
    return plan->tile_rank == 2 && plan->extents[0] >= LONG_ROW &&
           plan->extents[0] * tn_itemsize(dtype) >= LONG_ROW_BYTES;
}

/* Whether a step that goes by rows can take an operand where it lies. */
static bool lies_in_rows(const tn_plan *plan, int operand) {
    tn_dtype dtype = plan->steps[operand].dtype;
    return has_long_rows(plan, dtype) && plan->axes[0].strides[operand] == tn_itemsize(dtype) &&
           plan->axes[1].strides[operand];
}

/* Whether tiles that follow each other may see the same elements of an operand. */
static bool may_repeat(const tn_plan *plan, int operand) {
    for (int i = plan->tile_rank - 1; i <= plan->tile_rank && i < plan->rank; i++)
        if (plan->axes[i].strides[operand] == 0)
            return true;
    return false;
}

/* `value` as a dense vector with an element for each of `variation`. */
static int as_dense(lowering *l, int value, tn_variation variation) {
    const tn_step *source = step_at(l, value);
    bool operand = is_operand(l, value);
    if (source->variation == variation &&
        (!operand || tn_is_like_register(l->plan, value, variation)))
        return value;
    uint16_t *dense = &l->forms[value].dense[variation];
    if (*dense == NONE) {
        bool repeats = operand && source->variation != TN_UNIFORM && may_repeat(l->plan, value);
        tn_action action = repeats ? TN_STEP_RELOAD : TN_STEP_MOVE;
        *dense = (uint16_t)add_unary(l, action, source->dtype, variation, value);
    }
    return *dense;
}

/* The same, but its rows may lie apart. */
static int as_rows(lowering *l, int value, tn_variation variation) {
    return is_operand(l, value) && lies_in_rows(l->plan, value) ? value
                                                                : as_dense(l, value, variation);
}

static int as_dtype(lowering *l, int value, tn_dtype dtype) {
    const tn_step *source = step_at(l, value);
    if (source->dtype == dtype)
        return value;
    bool widens = dtype == tn_compute_dtype(source->dtype);
    if (widens && l->forms[value].wide != NONE)
        return l->forms[value].wide;
    int dense = as_rows(l, value, source->variation);
    int converted = add_unary(l, TN_STEP_CONVERT, dtype, source->variation, dense);
    if (widens)
        l->forms[value].wide = (uint16_t)converted;
    return converted;
}

/* `value` as a kernel reads it. Until then a 16-bit float keeps its bits, so copies are exact. */
static int as_argument(lowering *l, int value, tn_variation variation) {
    return as_rows(l, as_dtype(l, value, tn_compute_dtype(step_at(l, value)->dtype)), variation);
}

static int conjugated(lowering *l, int value) {
    const tn_step *source = step_at(l, value);
    if (!tn_isdtype(source->dtype, TN_KIND_COMPLEX))
        return value;
    int dense = as_rows(l, value, source->variation);
    int result = add_unary(l, TN_STEP_CONJUGATE, source->dtype, source->variation, dense);
    step_at(l, result)->conjugate = TN_SIMD_PICK(tn_cast_kernels)->conjugate[source->dtype];
    return result;
}

static int lower_load(lowering *l, const tn_instruction *load) {
    int operand = l->plan->outputs + load->args[0], value = operand;
    /* A value that many tiles read is saved before any of them writes over it. */
    if (l->plan->overwrites >> operand & 1 && step_at(l, operand)->variation != TN_PER_ELEMENT)
        value = add_copy(l, value);
    if (l->operands[operand]->conj)
        value = conjugated(l, value);
    return as_dtype(l, value, load->dtype);
}

/* Whether a value has one element for the whole of a call, where a step of `variation` has many. */
static bool is_scalar(const lowering *l, int value, tn_variation variation) {
    tn_variation own = step_at(l, value)->variation;
    return own < variation && (own == TN_UNIFORM || l->plan->tile_rank == 1 ||
                               has_long_rows(l->plan, tn_compute_dtype(step_at(l, value)->dtype)));
}

/* Whether the step that makes register `r` can become the first term of the step that reads it. */
static bool can_merge(const lowering *l, tn_register r, int value, tn_variation variation) {
    return l->forms[value].term && step_at(l, value)->variation == variation && l->reads[r] == 1 &&
           l->program->instructions[r].code < TN_ROW_COUNT;
}

static int lower_arithmetic(lowering *l, const tn_instruction *instruction, const int *values,
                            tn_variation variation) {
    const uint8_t *args = instruction->args;
    bool merges_first = can_merge(l, args[0], values[args[0]], variation);
    bool merges_second = can_merge(l, args[1], values[args[1]], variation);
    int side = !merges_first && (merges_second || is_scalar(l, values[args[0]], variation));
    int other = values[args[!side]];
    bool scalar = is_scalar(l, other, variation);
    int vector = as_argument(l, values[args[side]], variation);
    other = as_argument(l, other, scalar ? step_at(l, other)->variation : variation);

    tn_dtype dtype = tn_compute_dtype(instruction->dtype);
    tn_term term = tn_term_of(instruction->code, side, scalar);
    int value = add_step(l, TN_STEP_KERNEL, dtype, variation);
    if (merges_first || merges_second) {
        tn_step *merged = step_at(l, vector);
        add_source(l, value, merged->from[0]);
        add_source(l, value, merged->from[1]);
        *merged = (tn_step){.action = TN_STEP_NONE, .to = (uint16_t)vector};
        step_at(l, value)->kernel = tn_find_arithmetic(dtype, l->forms[vector].term, term);
    } else {
        add_source(l, value, vector);
        l->forms[value].term = term;
        step_at(l, value)->kernel = tn_find_arithmetic(dtype, term, TN_TERM_NONE);
    }
    add_source(l, value, other);
    return value;
}

/* The kernel that spares widening a row's operands and rounding its result, if there is one. */
static tn_pointwise_kernel *find_narrow(const lowering *l, const tn_instruction *row,
                                        const int *values) {
    tn_register r = (tn_register)(row - l->program->instructions);
    int last = tn_rows[row->code].arity - 1;
    bool may_round = row->code == TN_OP_relu_slope; /* 0 or 1, which its reader may take narrow */
    for (int i = 0; i < l->plan->outputs; i++)
        may_round |= l->program->outputs[i] == r && l->operands[i]->dtype == row->dtype;
    if (!may_round || l->reads[r] != 1)
        return NULL;
    return tn_find_narrow(row, step_at(l, values[row->args[0]])->dtype,
                          step_at(l, values[row->args[last > 0]])->dtype,
                          step_at(l, values[row->args[last]])->dtype);
}

/* NONE if there is no kernel, here and below. */
static int lower_row(lowering *l, const tn_instruction *instruction, const int *values) {
    int arity = tn_rows[instruction->code].arity, arguments[3];
    tn_variation variation = TN_UNIFORM;
    for (int k = 0; k < arity; k++)
        if (step_at(l, values[instruction->args[k]])->variation > variation)
            variation = step_at(l, values[instruction->args[k]])->variation;
    tn_pointwise_kernel *narrow = find_narrow(l, instruction, values);
    if (!narrow && tn_is_arithmetic(instruction->code, tn_compute_dtype(instruction->dtype)))
        return lower_arithmetic(l, instruction, values, variation);
    tn_dtype dtype = TN_BOOL;
    for (int k = 0; k < arity; k++) {
        arguments[k] = (narrow ? as_rows : as_argument)(l, values[instruction->args[k]], variation);
        dtype = step_at(l, arguments[k])->dtype;
    }
    int value =
        add_step(l, TN_STEP_KERNEL,
                 narrow ? instruction->dtype : tn_compute_dtype(instruction->dtype), variation);
    for (int k = 0; k < arity; k++)
        add_source(l, value, arguments[k]);
    step_at(l, value)->kernel = narrow ? narrow : tn_find_pointwise(instruction->code, dtype);
    return step_at(l, value)->kernel ? value : NONE;
}

static int lower_fold(lowering *l, tn_opcode code, int source) {
    const tn_row_folds *folds = TN_SIMD_PICK(tn_row_folds);
    int argument = as_dense(l, as_argument(l, source, TN_PER_ELEMENT), TN_PER_ELEMENT);
    tn_dtype dtype = step_at(l, argument)->dtype;
    tn_row_fold *fold = code == TN_ROW_SUM ? folds->sum[dtype] : folds->max[dtype];
    int value = add_unary(l, TN_STEP_FOLD, dtype, TN_PER_ROW, argument);
    step_at(l, value)->fold = fold;
    if (l->plan->in_passes) {
        value = add_unary(l, TN_STEP_FOLD_TILES, dtype, TN_PER_ROW, value);
        step_at(l, value)->fold = fold;
    }
    return fold ? value : NONE;
}

static int lower_instruction(lowering *l, const tn_instruction *instruction, const int *values) {
    switch (instruction->code) {
    case TN_LOAD:
        return lower_load(l, instruction);
    case TN_CONSTANT: {
        int value = add_step(l, TN_STEP_CONSTANT, tn_compute_dtype(instruction->dtype), TN_UNIFORM);
        step_at(l, value)->constant = instruction->constant;
        return value;
    }
    case TN_INDEX:
        return add_step(l, TN_STEP_INDEX, TN_I64, TN_PER_ELEMENT);
    case TN_CAST:
        return as_dtype(l, values[instruction->args[0]], instruction->dtype);
    case TN_CONJ:
        return conjugated(l, values[instruction->args[0]]);
    case TN_ROW_SUM:
    case TN_ROW_MAX:
        return lower_fold(l, instruction->code, values[instruction->args[0]]);
    default:
        return lower_row(l, instruction, values);
    }
}

static bool writes_over(const lowering *l, int output, int input) {
    const tn_tensor *a = l->operands[output], *b = l->operands[input];
    return tn_address(a) == tn_address(b);
}

/* Whether the step that makes `value` may write it straight into `output`. */
static bool can_write_directly(const lowering *l, int value, int output) {
    const tn_step *step = step_at(l, value);
    if (is_operand(l, value) || step->to != value || step->variation != TN_PER_ELEMENT ||
        step_at(l, output)->variation != TN_PER_ELEMENT)
        return false;
    if (step->action == TN_STEP_RELOAD) /* which is skipped while its register holds the tile */
        return false;
    bool by_rows = tn_can_go_by_rows(step) && l->forms[value].last_read == value &&
                   lies_in_rows(l->plan, output);
    if (!by_rows && !tn_is_like_register(l->plan, output, TN_PER_ELEMENT))
        return false;
    /* Only a pointwise kernel may read what it is writing. */
    int last_safe = step->action == TN_STEP_KERNEL ? value : value - 1;
    for (int input = l->plan->outputs; l->plan->overwrites >> input; input++)
        if (writes_over(l, output, input) &&
            (l->plan->in_passes || l->forms[input].last_read > last_safe))
            return false;
    return true;
}

/* Streaming gains nothing where the target has just been read. */
static bool should_stream(const lowering *l, int output) {
    return l->plan->streams && !(l->plan->overwrites >> output & 1) &&
           step_at(l, output)->variation == TN_PER_ELEMENT;
}

/* A transposing move writes a cache line of many rows at once. Where those share a set of the first
 * cache, it is faster to transpose into a register and copy whole rows from there. */
static bool would_crowd_cache(const lowering *l, int value, int output) {
    const tn_plan *plan = l->plan;
    int64_t size = tn_itemsize(step_at(l, value)->dtype);
    return is_operand(l, value) && lies_in_rows(plan, output) && plan->axes[0].strides[value] &&
           plan->axes[1].strides[value] == size &&
           plan->axes[1].strides[output] % CROWDING_BYTES == 0;
}

static void store(lowering *l, int value, int output) {
    if (would_crowd_cache(l, value, output))
        value = as_dense(l, value, TN_PER_ELEMENT);
    bool streams = should_stream(l, output);
    if (!streams && can_write_directly(l, value, output)) {
        step_at(l, value)->to = (uint16_t)output;
        return;
    }
    const tn_step *source = step_at(l, value), *target = step_at(l, output);
    tn_variation variation =
        source->variation > target->variation ? source->variation : target->variation;
    int move =
        add_unary(l, streams ? TN_STEP_STREAM : TN_STEP_MOVE, source->dtype, variation, value);
    step_at(l, move)->to = (uint16_t)output;
}

/* Every read of an input that is written over comes before the first store. */
static void lower_outputs(lowering *l, const tn_program *program, const int *values) {
    int stored[TN_MAX_PROGRAM_OUTPUTS], outputs = l->plan->outputs;
    for (int i = 0; i < outputs; i++) {
        int value = as_dtype(l, values[program->outputs[i]], l->operands[i]->dtype);
        if (l->operands[i]->conj)
            value = conjugated(l, value);
        stored[i] =
            is_operand(l, value) && l->plan->overwrites >> value & 1 ? add_copy(l, value) : value;
    }
    for (int i = 0; i < outputs; i++)
        store(l, stored[i], i);
}

static void count_reads(lowering *l) {
    const tn_program *program = l->program;
    for (int i = 0; i < program->count; i++) {
        const tn_instruction *instruction = &program->instructions[i];
        l->reads[i] = 0;
        for (int k = tn_instruction_arity(instruction); k > 0; k--)
            l->reads[instruction->args[k - 1]]++;
    }
    for (int i = 0; i < program->output_count; i++)
        l->reads[program->outputs[i]]++;
}

tn_status tn_lower_program(tn_plan *plan, const tn_launch *launch, tn_tensor *const *operands) {
    const tn_program *program = launch->params;
    lowering l;
    l.plan = plan;
    l.operands = operands;
    plan->overwrites = 0;
    l.program = program;
    count_reads(&l);
    plan->step_count = 0;
    for (int k = 0; k < plan->operands; k++) {
        add_step(&l, TN_STEP_NONE, operands[k]->dtype, variation_of_operand(plan, k));
        for (int output = 0; k >= plan->outputs && output < plan->outputs; output++)
            if (writes_over(&l, output, k))
                plan->overwrites |= 1U << k | 1U << output;
    }
    int values[TN_MAX_INSTRUCTIONS];
    for (int i = 0; i < program->count; i++) {
        values[i] = lower_instruction(&l, &program->instructions[i], values);
        if (values[i] == NONE) {
            tn_dtype dtype = step_at(&l, step_at(&l, plan->step_count - 1)->from[0])->dtype;
            return tn_fail(TN_ERROR_UNSUPPORTED_DTYPE, launch->op,
                           "instruction %d has no kernel for %s", i, tn_dtype_name(dtype));
        }
    }
    lower_outputs(&l, program, values);
    tn_schedule_steps(plan);
    return TN_OK;
}
