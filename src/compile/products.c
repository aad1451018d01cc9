/* Passes for the small products of an unrolled loop. Each turn multiplies by the same weight, and
 * adds a product of its own to that weight's gradient. */
#include "compile/passes.h"
#include "kernel/matmul.h"
#include "kernel/program.h"
#include "kernel/reduce.h"

enum { SMALL_FACTOR_BYTES = 256 << 10, FEWEST_TERMS = 3, GPU_ROWS_PER_COLUMN = 32 };

/* Whether a factor of a product runs along the summed axis with its first axis, of two. */
static bool sums_first_axis(const tn_command *command, int input) {
    return command->primitive != TN_PRIMITIVE_MATMUL ||
           ((const tn_matmul_params *)command->params)->transposed[input] == (input == 0);
}

/* The CPU's kernel reads the second factor in place if its rows, across the summed axis, are
 * adjacent. Otherwise it copies it for each product, and for each block of a group. */
static bool needs_layout(const tn_command *command, const tn_uses *uses) {
    if (command->primitive != TN_PRIMITIVE_MATMUL || command->device != TN_CPU)
        return false;
    const tn_operand *b = &command->operands[1];
    int across = sums_first_axis(command, 1);
    if (b->rank != 2 || b->strides[across] == 1 || b->shape[across] < 2 ||
        tn_footprint(b) > SMALL_FACTOR_BYTES)
        return false;
    return uses[b->buffer].reads > 4 || tn_elements(&command->operands[0]) >= 4 * tn_elements(b);
}

/* Whether the axes before the last step through memory as one. */
static bool rows_are_even(const tn_operand *x) {
    for (int i = 0; i + 2 < x->rank; i++)
        if (x->strides[i] != x->strides[i + 1] * x->shape[i + 1])
            return false;
    return true;
}

/* A batch of matrices times one matrix is one product, which can be cut at any row. */
static tn_status flatten_batch(tn_trace *trace, const tn_command *command) {
    tn_operand *a = &command->operands[0], *c = tn_outputs_of(command);
    if (command->primitive != TN_PRIMITIVE_MATMUL || a->rank < 3 ||
        command->operands[1].rank != 2 || sums_first_axis(command, 0) ||
        (command->input_count > 2 && command->operands[2].rank > 1) || !rows_are_even(a) ||
        !rows_are_even(c) ||
        !tn_ints_equal((tn_ints){a->shape, a->rank - 1}, (tn_ints){c->shape, c->rank - 1}))
        return TN_OK;
    int64_t rows = tn_elements(c) / c->shape[c->rank - 1];
    TN_TRY(
        tn_trace_layout(trace, a, TN_SHAPE(rows, a->shape[a->rank - 1]), a->strides + a->rank - 2));
    return tn_trace_layout(trace, c, TN_SHAPE(rows, c->shape[c->rank - 1]),
                           c->strides + c->rank - 2);
}

/* tn_simplify then finds that the copies of one weight are the same. */
tn_status tn_lay_out_factors(tn_trace *trace) {
    const tn_uses *uses = tn_count_uses(trace);
    int count = trace->command_count;
    tn_command *old = uses ? tn_take_commands(trace) : NULL;
    if (!old)
        return TN_ERROR_OUT_OF_MEMORY;
    for (int i = 0; i < count; i++) {
        TN_TRY(flatten_batch(trace, &old[i]));
        if (needs_layout(&old[i], uses)) {
            tn_operand *b = &old[i].operands[1], laid_out;
            tn_command copy;
            TN_TRY(tn_new_temporary(trace, &laid_out, TN_CPU, (tn_ints){b->shape, 2}, b->dtype,
                                    sums_first_axis(&old[i], 1) ? NULL : (int64_t[]){1, 0}));
            TN_TRY(tn_copy_command(trace, &copy, TN_CPU, b, &laid_out));
            TN_TRY(tn_trace_append(trace, &copy));
            *b = laid_out;
        }
        TN_TRY(tn_trace_append(trace, &old[i]));
    }
    return TN_OK;
}

/* A command whose result is a sum of terms that are alike. A term is a product or a column sum. */
typedef struct {
    int terms;             /* 0 if it is no such thing */
    int first, last, next; /* terms; `next` links a term to the one before it, or is -1 */
    bool absorbed;         /* into a larger sum */
    tn_operand stacks[2];  /* if it is merged: each input of all its terms */
} sum;

/* Where a temporary has been moved to: into a stack of such. */
typedef struct {
    int buffer; /* plus 1; 0 if it has not moved */
    int64_t bytes;
} home;

typedef struct {
    tn_trace *trace;
    const tn_uses *uses;
    int buffer_count; /* that `uses` and `homes` know of */
    sum *sums;
    home *homes;
} merger;

/* An input of a term as a matrix whose first axis is the summed one. */
typedef struct {
    int64_t rows, columns, row_stride, column_stride;
} slab;

static slab slab_of(const tn_command *term, int input) {
    const tn_operand *x = &term->operands[input];
    int summed = !sums_first_axis(term, input);
    return (slab){x->shape[summed], x->shape[!summed], x->strides[summed], x->strides[!summed]};
}

static bool is_value(const merger *m, const tn_operand *operand) {
    const tn_uses *use = &m->uses[operand->buffer];
    return use->writes == 1 && tn_covers(m->trace, operand) &&
           !tn_is_lasting(&m->trace->buffers[operand->buffer]);
}

/* Merging pays where the summed axis is short beside the result. */
static bool is_term(const merger *m, int index) {
    const tn_command *command = &m->trace->commands[index];
    const tn_reduce_params *params = command->params;
    bool product = command->primitive == TN_PRIMITIVE_MATMUL && command->input_count == 2 &&
                   tn_outputs_of(command)->rank == 2;
    bool column_sum = command->primitive == TN_PRIMITIVE_REDUCE && params->kind == TN_REDUCE_SUM &&
                      params->axes == 1 && params->divisor == 1;
    if ((!product && !column_sum) || !is_value(m, tn_outputs_of(command)) ||
        tn_outputs_of(command)->conj)
        return false;
    int64_t widest = 0;
    for (int k = 0; k < command->input_count; k++) {
        const tn_operand *input = &command->operands[k];
        if (input->rank != 2 || input->conj || tn_elements(input) == 0 ||
            m->uses[input->buffer].last_write > index ||
            !tn_isdtype(input->dtype, 1 << TN_F32 | 1 << TN_F64))
            return false;
        widest = slab_of(command, k).columns > widest ? slab_of(command, k).columns : widest;
    }
    /* A GPU has so many blocks that each would have few rows to sum. */
    bool spreads =
        command->device != TN_CPU && tn_footprint(tn_outputs_of(command)) <= SMALL_FACTOR_BYTES;
    return slab_of(command, 0).rows <= widest * (spreads ? GPU_ROWS_PER_COLUMN : 1);
}

static bool alike(const tn_command *a, const tn_command *b) {
    bool same = a->primitive == b->primitive && a->device == b->device &&
                tn_same_layout(tn_outputs_of(a), tn_outputs_of(b));
    for (int k = 0; same && k < a->input_count; k++)
        same = a->operands[k].dtype == b->operands[k].dtype &&
               sums_first_axis(a, k) == sums_first_axis(b, k);
    return same;
}

/* The sum that an addition's input is, if nothing else reads it. */
static sum *addend(const merger *m, const tn_command *add, int input) {
    const tn_operand *operand = &add->operands[input];
    const tn_uses *use = &m->uses[operand->buffer];
    bool whole = use->reads == 1 &&
                 m->trace->buffers[operand->buffer].kind == TN_BUFFER_TEMPORARY &&
                 is_value(m, operand) && tn_same_layout(operand, tn_outputs_of(add));
    return whole && m->sums[use->last_write].terms ? &m->sums[use->last_write] : NULL;
}

static void find_sum(merger *m, int index) {
    const tn_command *command = &m->trace->commands[index];
    const tn_program *program = command->params;
    if (is_term(m, index)) {
        m->sums[index] = (sum){.terms = 1, .first = index, .last = index, .next = -1};
        return;
    }
    if (command->primitive != TN_PRIMITIVE_PROGRAM || command->input_count != 2 ||
        command->output_count != 1 || program->count != 3 ||
        program->instructions[2].code != TN_OP_add)
        return;
    sum *total = addend(m, command, 0), *term = addend(m, command, 1);
    if (!total || !term || term->terms != 1 || !tn_covers(m->trace, tn_outputs_of(command)) ||
        !alike(&m->trace->commands[total->first], &m->trace->commands[term->first]))
        return;
    total->absorbed = term->absorbed = true;
    term->next = total->last;
    m->sums[index] = (sum){.terms = total->terms + 1, .first = total->first, .last = term->first};
}

static void resolve(const merger *m, tn_operand *operand) {
    const home *moved = operand->buffer < m->buffer_count ? &m->homes[operand->buffer] : NULL;
    if (moved && moved->buffer) {
        operand->buffer = moved->buffer - 1;
        operand->offset += moved->bytes / tn_itemsize(operand->dtype);
    }
}

/* Whether one input of every term lies in one buffer, each slab's rows after the last one's. */
static bool is_stacked(const merger *m, const sum *root, int input, tn_operand *start) {
    slab first = slab_of(&m->trace->commands[root->last], input);
    int64_t rows = 0;
    for (int i = root->last; i >= 0; i = m->sums[i].next) {
        tn_operand x = m->trace->commands[i].operands[input];
        slab s = slab_of(&m->trace->commands[i], input);
        resolve(m, &x);
        *start = i == root->last ? x : *start;
        if (x.buffer != start->buffer || x.offset != start->offset + rows * first.row_stride ||
            s.row_stride != first.row_stride || s.column_stride != first.column_stride)
            return false;
        rows += s.rows;
    }
    return true;
}

/* Moves a term's input to its place in a stack, if it is a whole temporary that can go there.
 * One that is complex elsewhere cannot: its place may be no whole number of complex elements. */
static void move_into_stack(merger *m, const tn_command *term, int input, const tn_operand *place) {
    const tn_operand *x = &term->operands[input];
    slab s = slab_of(term, input);
    if (m->trace->buffers[x->buffer].kind == TN_BUFFER_TEMPORARY && !m->homes[x->buffer].buffer &&
        tn_space_of(m->trace, x) == term->device && !m->uses[x->buffer].as_complex &&
        tn_covers(m->trace, x) && s.row_stride == s.columns && s.column_stride == 1)
        m->homes[x->buffer] = (home){place->buffer + 1, place->offset * tn_itemsize(x->dtype)};
}

/* Finds or makes the one matrix that holds one input of all the terms. */
static tn_status stack_input(merger *m, sum *root, int input) {
    const tn_command *latest = &m->trace->commands[root->last];
    tn_operand *stack = &root->stacks[input];
    int summed = !sums_first_axis(latest, input);
    int64_t shape[2] = {latest->operands[input].shape[0], latest->operands[input].shape[1]};
    for (int i = m->sums[root->last].next; i >= 0; i = m->sums[i].next)
        shape[summed] += slab_of(&m->trace->commands[i], input).rows;
    if (is_stacked(m, root, input, stack))
        return tn_trace_layout(m->trace, stack, (tn_ints){shape, 2}, stack->strides);
    TN_TRY(tn_new_temporary(m->trace, stack, latest->device, (tn_ints){shape, 2},
                            latest->operands[input].dtype, (int64_t[]){summed, !summed}));
    tn_operand place = *stack;
    for (int i = root->last; i >= 0; i = m->sums[i].next) {
        move_into_stack(m, &m->trace->commands[i], input, &place);
        place.offset += tn_elements(&m->trace->commands[i].operands[input]);
    }
    return TN_OK;
}

/* Appends a copy for each term whose input does not lie in the stack. */
static tn_status fill_stack(merger *m, const sum *root, int input) {
    tn_operand place = root->stacks[input];
    int summed = !sums_first_axis(&m->trace->commands[root->last], input);
    for (int i = root->last; i >= 0; i = m->sums[i].next) {
        tn_operand x = m->trace->commands[i].operands[input];
        resolve(m, &x);
        place.shape = x.shape;
        if (x.buffer != place.buffer || !tn_same_layout(&x, &place)) {
            tn_command copy;
            TN_TRY(tn_copy_command(m->trace, &copy, m->trace->commands[i].device, &x, &place));
            TN_TRY(tn_trace_append(m->trace, &copy));
        }
        place.offset += x.shape[summed] * place.strides[summed];
    }
    return TN_OK;
}

/* Appends the commands that stand for the sum at `index`. */
static tn_status merge(merger *m, int index) {
    const sum *root = &m->sums[index];
    tn_command latest = m->trace->commands[root->last], merged;
    TN_TRY(tn_command_new(m->trace, &merged, latest.device, latest.primitive, latest.op,
                          latest.params, latest.params_size, latest.input_count, 1));
    for (int k = 0; k < latest.input_count; k++) {
        TN_TRY(fill_stack(m, root, k));
        merged.operands[k] = root->stacks[k];
    }
    *tn_outputs_of(&merged) = *tn_outputs_of(&latest);
    tn_outputs_of(&merged)->buffer = tn_outputs_of(&m->trace->commands[index])->buffer;
    return tn_trace_append(m->trace, &merged);
}

static bool is_root(const sum *s) {
    return s->terms >= FEWEST_TERMS && !s->absorbed;
}

/* Products choose first. A column sum then often finds its terms in one of their stacks. */
static tn_status make_stacks(merger *m, int count) {
    for (int inputs = 2; inputs > 0; inputs--)
        for (sum *s = m->sums; s < m->sums + count; s++)
            for (int k = 0;
                 is_root(s) && m->trace->commands[s->last].input_count == inputs && k < inputs; k++)
                TN_TRY(stack_input(m, s, k));
    return TN_OK;
}

/* The new order is built behind the old commands. The terms and additions that a merged sum no
 * longer reads are left for tn_remove_dead. */
tn_status tn_merge_sums(tn_trace *trace) {
    int count = trace->command_count;
    merger m = {trace, tn_count_uses(trace), trace->buffer_count,
                tn_scope_alloc((size_t)count, sizeof(sum)), NULL};
    if (!m.uses || !m.sums || !(m.homes = tn_scope_alloc((size_t)m.buffer_count, sizeof(home))))
        return TN_ERROR_OUT_OF_MEMORY;
    for (int i = 0; i < count; i++)
        find_sum(&m, i);
    TN_TRY(make_stacks(&m, count));
    for (int i = 0; i < count; i++) {
        tn_command command = trace->commands[i];
        TN_TRY(is_root(&m.sums[i]) ? merge(&m, i) : tn_trace_append(trace, &command));
    }
    for (int i = 0; i < trace->command_count; i++) {
        if (i < count)
            tn_remove(&trace->commands[i]);
        for (int k = 0; k < tn_operand_count(&trace->commands[i]); k++)
            resolve(&m, &trace->commands[i].operands[k]);
    }
    tn_compact(trace);
    return TN_OK;
}
