/* Grouping: runs of commands that a thread can take a block of rows through, with no waiting for
 * other threads and with the block still in its cache. This is what fuses pointwise work into the
 * start and end of products and convolutions.
 *
 * A group grows from one command. Each later one joins it if it can; else it goes before the group
 * if it does not depend on it, or stays after. A sum over the rows joins too: each block writes a
 * partial sum, and a command after the group adds those up. */
#include "backend/cpu/cores.h"
#include "backend/cpu/threads.h"
#include "compile/passes.h"
#include "compile/split.h"
#include "core/memory.h"
#include "kernel/reduce.h"

enum {
    PATIENCE = 64,  /* commands in a row that do not join, after which a group is closed */
    MOST_USES = 512 /* of one buffer that a newcomer is compared with */
};

typedef enum { BEFORE, MEMBER, AFTER } role;

typedef struct {
    tn_command command;
    role role;
    tn_split split;
} candidate;

/* What decides the number of blocks. */
typedef struct {
    int64_t bytes;       /* the most that one command touches, over all rows */
    int64_t most_blocks; /* past which some command would slow down */
} block_needs;

/* An operand of a member. */
typedef struct {
    int candidate, operand;
    int previous; /* the use of the same buffer before it, plus 1 */
} use;

/* What the group in the making does with a buffer. It holds while `round` is the current one. */
typedef struct {
    int round;
    int last_use, use_count; /* by members; the first is plus 1 */
    bool written;            /* by a member */
    bool read_after, written_after;
} buffer_state;

typedef struct {
    tn_schedule *schedule;
    tn_trace *trace;
    tn_device device;
    int threads, round;
    int64_t block_bytes; /* what one command should touch in one block */
    buffer_state *buffers;
    candidate *candidates;
    use *uses;
    size_t buffer_capacity, buffer_count, candidate_capacity, use_capacity;
    int candidate_count, use_count, member_count;
    int64_t rows;
    block_needs needs;
    bool check_after;    /* an index check stays after the group */
    tn_command *pending; /* a stack: the next is on top */
    size_t pending_count, pending_capacity;
} grouper;

static buffer_state *state_of(const grouper *g, const tn_operand *operand) {
    buffer_state *state = &g->buffers[operand->buffer];
    if (state->round != g->round)
        *state = (buffer_state){.round = g->round};
    return state;
}

/* The bytes of an operand's first row among `rows`, and the distance to the next. */
typedef struct {
    int64_t begin, end, pitch;
} row_window;

static row_window window_of(const tn_operand *operand, int axis, int64_t rows) {
    row_window window = {0};
    if (axis < 0 || operand->strides[axis] <= 0)
        return window;
    int64_t step = operand->strides[axis] * tn_itemsize(operand->dtype),
            entries = operand->shape[axis] / rows;
    tn_byte_range(operand, (uint64_t)1 << axis, &window.begin, &window.end);
    window.end += (entries - 1) * step;
    window.pitch = entries * step;
    return window;
}

/* Whether no row of one operand meets another row of the other. */
static bool keep_to_rows(row_window a, row_window b) {
    return a.pitch && a.pitch == b.pitch &&
           (a.end > b.end ? a.end : b.end) - (a.begin < b.begin ? a.begin : b.begin) <= a.pitch;
}

static bool fits_members(const grouper *g, const tn_command *command, const tn_split *split,
                         int64_t rows) {
    for (int k = 0; k < tn_operand_count(command); k++) {
        const tn_operand *operand = &command->operands[k];
        const buffer_state *state = state_of(g, operand);
        bool writes = k >= command->input_count;
        if (!writes && !state->written)
            continue;
        if (state->use_count > MOST_USES)
            return false;
        row_window window = window_of(operand, split->axes[k], rows);
        for (int i = state->last_use; i; i = g->uses[i - 1].previous) {
            const candidate *member = &g->candidates[g->uses[i - 1].candidate];
            int place = g->uses[i - 1].operand;
            const tn_operand *other = &member->command.operands[place];
            if ((writes || place >= member->command.input_count) &&
                !keep_to_rows(window, window_of(other, member->split.axes[place], rows)) &&
                !tn_disjoint(operand, other))
                return false;
        }
    }
    return true;
}

/* Whether the threads get nearly equal shares. */
static bool shares_evenly(int64_t rows, int threads) {
    return rows >= threads && (rows + threads - 1) / threads * threads * 20 <= rows * 21;
}

static block_needs needs_of(const tn_command *command, const tn_split *split) {
    block_needs needs = {0, split->size / split->least};
    for (int k = 0; k < tn_operand_count(command); k++)
        needs.bytes += split->axes[k] < 0 ? 0 : tn_footprint(&command->operands[k]);
    int64_t worth_summing = needs.bytes / (4 * tn_footprint(tn_outputs_of(command)));
    if (tn_split_sums(command, split) && worth_summing < needs.most_blocks)
        needs.most_blocks = worth_summing;
    return needs;
}

/* What one command touches in a block, if the blocks are as small as they may be. */
static int64_t least_block_bytes(block_needs needs, int threads) {
    return needs.bytes / (needs.most_blocks > threads ? needs.most_blocks : threads);
}

/* False if together they would push blocks out of the cache that apart stay in it. */
static bool combine_needs(grouper *g, block_needs added) {
    block_needs *group = &g->needs;
    int threads = g->threads;
    block_needs both = {added.bytes > group->bytes ? added.bytes : group->bytes,
                        added.most_blocks < group->most_blocks ? added.most_blocks
                                                               : group->most_blocks};
    int64_t bytes = least_block_bytes(both, threads);
    if (bytes > 2 * g->block_bytes && bytes > least_block_bytes(*group, threads) &&
        bytes > least_block_bytes(added, threads))
        return false;
    *group = both;
    return true;
}

static bool try_to_join(grouper *g, candidate *c) {
    tn_split splits[TN_MAX_SPLITS];
    int count = tn_find_splits(&c->command, splits);
    for (int i = 0; i < count; i++) {
        int64_t size = splits[i].size, rows = g->rows && g->rows < size ? g->rows : size;
        if (size % rows == 0 && g->rows % rows == 0 && shares_evenly(rows, g->threads) &&
            fits_members(g, &c->command, &splits[i], rows) &&
            combine_needs(g, needs_of(&c->command, &splits[i]))) {
            c->split = splits[i];
            g->rows = rows;
            return true;
        }
    }
    return false;
}

/* A product over the group's very rows is likely to meet it soon, as in a recurrent cell. */
static bool is_companion(const grouper *g, const tn_command *command) {
    return command->primitive == TN_PRIMITIVE_MATMUL && tn_outputs_of(command)->shape[0] == g->rows;
}

static role choose_role(grouper *g, candidate *c) {
    const tn_command *command = &c->command;
    bool related = g->member_count == 0 || is_companion(g, command), depends = false;
    if (g->check_after && tn_writes_lasting(g->trace, command))
        return AFTER;
    for (int k = 0; k < tn_operand_count(command); k++) {
        const buffer_state *state = state_of(g, &command->operands[k]);
        bool writes = k >= command->input_count;
        if (state->written_after || (writes && state->read_after))
            return AFTER;
        related |= state->use_count > 0 && tn_footprint(&command->operands[k]) > 16;
        depends |= state->written || (writes && state->use_count > 0);
    }
    if ((related || depends) && try_to_join(g, c))
        return MEMBER;
    /* A check that moved up could pass a write that relies on being undone, or on coming first. */
    return depends || tn_checks_indices(command) ? AFTER : BEFORE;
}

static tn_status note_role(grouper *g, int index) {
    const candidate *c = &g->candidates[index];
    const tn_command *command = &c->command;
    g->member_count += c->role == MEMBER;
    g->check_after |= c->role == AFTER && tn_checks_indices(command);
    for (int k = 0; c->role != BEFORE && k < tn_operand_count(command); k++) {
        buffer_state *state = state_of(g, &command->operands[k]);
        bool writes = k >= command->input_count;
        if (c->role == AFTER || (writes && tn_split_sums(command, &c->split))) {
            *(writes ? &state->written_after : &state->read_after) = true;
            continue;
        }
        TN_TRY(tn_reserve(&g->uses, &g->use_capacity, (size_t)g->use_count + 1, sizeof(use)));
        g->uses[g->use_count++] = (use){index, k, state->last_use};
        state->last_use = g->use_count;
        state->use_count++;
        state->written |= writes;
    }
    return TN_OK;
}

static tn_status push(grouper *g, const tn_command *command) {
    TN_TRY(tn_reserve(&g->pending, &g->pending_capacity, g->pending_count + 1, sizeof *command));
    g->pending[g->pending_count++] = *command;
    return TN_OK;
}

static bool has_candidate(const grouper *g) {
    const tn_command *next = g->pending_count ? &g->pending[g->pending_count - 1] : NULL;
    return next && !next->group && next->device == g->device;
}

/* Takes commands off the stack, up to a finished group or another device's, and gives each a role.
 */
static tn_status gather_candidates(grouper *g) {
    TN_TRY(tn_reserve(&g->buffers, &g->buffer_capacity, (size_t)g->trace->buffer_count,
                      sizeof(buffer_state)));
    for (; g->buffer_count < (size_t)g->trace->buffer_count; g->buffer_count++)
        g->buffers[g->buffer_count].round = 0;
    g->round++;
    g->candidate_count = g->use_count = g->member_count = 0;
    g->rows = 0;
    g->needs = (block_needs){0, INT64_MAX};
    g->check_after = false;
    g->device = g->pending[g->pending_count - 1].device;
    for (int waited = 0; waited < PATIENCE && has_candidate(g);) {
        TN_TRY(tn_reserve(&g->candidates, &g->candidate_capacity, (size_t)g->candidate_count + 1,
                          sizeof(candidate)));
        candidate *c = &g->candidates[g->candidate_count];
        c->command = g->pending[--g->pending_count];
        c->role = choose_role(g, c);
        TN_TRY(note_role(g, g->candidate_count++));
        waited = c->role == MEMBER ? 0 : g->member_count ? waited + 1 : PATIENCE;
    }
    return TN_OK;
}

static tn_row_group choose_blocks(const grouper *g) {
    double cost = 0;
    for (int i = 0; i < g->candidate_count; i++)
        cost += g->candidates[i].role == MEMBER ? tn_command_cost(&g->candidates[i].command) : 0;
    int64_t most_blocks = g->needs.most_blocks < g->rows ? g->needs.most_blocks : g->rows;
    int parts = tn_parts(g->rows, cost);
    int64_t each = (g->needs.bytes / g->block_bytes + parts) / parts;
    each = each < most_blocks / parts ? each : most_blocks / parts;
    each = each < 1 ? 1 : each < INT32_MAX / parts ? each : INT32_MAX / parts;
    return (tn_row_group){.count = g->member_count,
                          .rows = g->rows,
                          .block_rows = (g->rows + each * parts - 1) / (each * parts),
                          .blocks = (int)each * parts,
                          .parts = parts};
}

/* Has each block of a member write a sum of its own, and pushes the command that adds those. */
static tn_status add_partial_sums(grouper *g, tn_command *member, int blocks) {
    tn_operand *output = tn_outputs_of(member), partials;
    int64_t shape[TN_MAX_RANK] = {blocks}, order[TN_MAX_RANK + 1] = {0};
    tn_stride_order((tn_ints){output->shape, output->rank}, output->strides, order + 1);
    for (int i = 0; i < output->rank; i++) {
        shape[i + 1] = output->shape[i];
        order[i + 1]++;
    }
    TN_TRY(tn_new_temporary(g->trace, &partials, member->device, (tn_ints){shape, output->rank + 1},
                            output->dtype, order));
    tn_reduce_params params = {
        .axes = 1, .divisor = 1, .kind = TN_REDUCE_SUM, .dtype = output->dtype};
    tn_command total;
    TN_TRY(tn_command_new(g->trace, &total, member->device, TN_PRIMITIVE_REDUCE, "sum_blocks",
                          &params, sizeof params, 1, 1));
    total.operands[0] = partials;
    total.operands[1] = *output;
    *output = (tn_operand){.buffer = partials.buffer,
                           .dtype = partials.dtype,
                           .rank = output->rank,
                           .split = -1,
                           .block_stride = partials.strides[0],
                           .shape = partials.shape + 1,
                           .strides = partials.strides + 1};
    return push(g, &total);
}

/* Puts the candidates back on the stack in their new order, with the members marked. */
static tn_status close_group(grouper *g, tn_row_group group) {
    tn_schedule *schedule = g->schedule;
    TN_TRY(tn_reserve(&schedule->groups, &schedule->group_capacity,
                      (size_t)schedule->group_count + 1, sizeof group));
    schedule->groups[schedule->group_count++] = group;
    for (int i = g->candidate_count - 1; i >= 0; i--) {
        candidate *c = &g->candidates[i];
        if (c->role == AFTER)
            TN_TRY(push(g, &c->command));
        if (c->role != MEMBER)
            continue;
        c->command.group = schedule->group_count;
        for (int k = 0; k < tn_operand_count(&c->command); k++)
            c->command.operands[k].split = c->split.axes[k];
        if (tn_split_sums(&c->command, &c->split))
            TN_TRY(add_partial_sums(g, &c->command, group.blocks));
    }
    for (int wanted = MEMBER; wanted >= BEFORE; wanted--)
        for (int i = g->candidate_count - 1; i >= 0; i--)
            if (g->candidates[i].role == (role)wanted)
                TN_TRY(push(g, &g->candidates[i].command));
    return TN_OK;
}

static tn_status place_next(grouper *g) {
    if (!g->pending[g->pending_count - 1].group) {
        TN_TRY(gather_candidates(g));
        tn_row_group group = g->member_count > 1 ? choose_blocks(g) : (tn_row_group){0};
        if (group.blocks > 1)
            return close_group(g, group);
        for (int i = g->candidate_count - 1; i >= 0; i--)
            TN_TRY(push(g, &g->candidates[i].command));
    }
    const tn_command *next = &g->pending[--g->pending_count];
    int count = g->trace->command_count;
    if (next->group && (count == 0 || g->trace->commands[count - 1].group != next->group))
        g->schedule->groups[next->group - 1].first = count;
    return tn_trace_append(g->trace, next);
}

/* A temporary that one group alone uses, row by row, needs room for one block only. */
static tn_status find_private_buffers(const tn_schedule *schedule) {
    const tn_trace *trace = &schedule->trace;
    bool *shared = tn_scope_alloc((size_t)trace->buffer_count, sizeof(bool));
    if (!shared)
        return TN_ERROR_OUT_OF_MEMORY;
    for (int i = 0; i < trace->command_count; i++) {
        const tn_command *command = &trace->commands[i];
        int64_t rows = command->group ? schedule->groups[command->group - 1].rows : 1;
        for (int k = 0; k < tn_operand_count(command); k++) {
            const tn_operand *operand = &command->operands[k];
            tn_buffer *buffer = &trace->buffers[operand->buffer];
            row_window window = window_of(operand, command->group ? operand->split : -1, rows);
            shared[operand->buffer] |=
                buffer->kind != TN_BUFFER_TEMPORARY ||
                (buffer->group && buffer->group != command->group) || !window.pitch ||
                (size_t)(window.pitch * rows) != buffer->bytes || window.end > window.pitch;
            buffer->group = shared[operand->buffer] ? 0 : command->group;
        }
    }
    return TN_OK;
}

tn_status tn_form_groups(tn_schedule *schedule) {
    tn_trace *trace = &schedule->trace;
    grouper g = {.schedule = schedule,
                 .trace = trace,
                 .threads = tn_get_num_threads(),
                 .block_bytes = tn_core_cache_bytes() * 2 / 5};
    tn_status status = TN_OK;
    while (!status && trace->command_count)
        status = push(&g, &trace->commands[--trace->command_count]);
    while (!status && g.pending_count)
        status = place_next(&g);
    tn_free(g.buffers);
    tn_free(g.candidates);
    tn_free(g.uses);
    tn_free(g.pending);
    return status ? status : find_private_buffers(schedule);
}
