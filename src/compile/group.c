/* Grouping: runs of commands that a thread can take a block of rows through, with no waiting for
 * other threads and with the block still in its cache. This is what fuses pointwise work into the
 * start and end of products and convolutions.
 *
 * A group grows from one command. Each later one joins it if it can; else it goes before the group
 * if it does not depend on it, or stays after. A sum over the rows joins too: each block writes a
 * partial sum, and a command after the group adds those up.
 *
 * On a GPU a block goes to a thread group, and gpu/blocks.h says what is worth joining. */
#include "backend/cpu/cores.h"
#include "backend/cpu/threads.h"
#include "compile/gpu/blocks.h"
#include "core/memory.h"
#include "kernel/collective.h"

enum {
    PATIENCE = 64,       /* commands in a row that do not join, after which a group is closed */
    MOST_USES = 512,     /* of one buffer that a newcomer is compared with */
    FEWEST_FOR_JOINT = 6 /* of a GPU's commands, for kernels that are built for one plan */
};

typedef enum { BEFORE, MEMBER, AFTER } role;

/* A command that has no place yet. */
typedef struct {
    tn_command command;
    bool starts_nothing; /* it was in a group too small to cut, as any that it started would be */
} waiting;

typedef struct {
    tn_command command;
    bool starts_nothing;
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
    bool written_after;
    int64_t read_begin, read_end; /* the bytes that are read after the group */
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
    tn_gpu_load load;            /* in place of `needs`, on a GPU */
    bool has_check, check_stays; /* an index check is in or after the group; is after it */
    waiting *pending;            /* a stack: the next is on top */
    size_t pending_count, pending_capacity;
} grouper;

static buffer_state *state_of(const grouper *g, const tn_operand *operand) {
    buffer_state *state = &g->buffers[operand->buffer];
    if (state->round != g->round)
        *state = (buffer_state){.round = g->round};
    return state;
}

/* Whether no row of one operand meets another row of the other. */
static bool keep_to_rows(tn_row_window a, tn_row_window b) {
    return a.pitch && a.pitch == b.pitch &&
           (a.end > b.end ? a.end : b.end) - (a.begin < b.begin ? a.begin : b.begin) <= a.pitch;
}

static bool fits_members(const grouper *g, const tn_command *command, const tn_split *split,
                         int64_t rows) {
    for (int k = 0; rows > 1 && k < tn_operand_count(command); k++) {
        const tn_operand *operand = &command->operands[k];
        const buffer_state *state = state_of(g, operand);
        bool writes = k >= command->input_count;
        if (!writes && !state->written)
            continue;
        if (state->use_count > MOST_USES)
            return false;
        tn_row_window window = tn_window_of(operand, split->axes[k], rows);
        for (int i = state->last_use; i; i = g->uses[i - 1].previous) {
            const candidate *member = &g->candidates[g->uses[i - 1].candidate];
            int place = g->uses[i - 1].operand;
            const tn_operand *other = &member->command.operands[place];
            if ((writes || place >= member->command.input_count) &&
                !keep_to_rows(window, tn_window_of(other, member->split.axes[place], rows)) &&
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

/* The rows that the group would have with a split; 0 if it cannot have that. */
static int64_t rows_with(const grouper *g, const tn_split *split) {
    int64_t rows = g->rows && g->rows < split->size ? g->rows : split->size;
    return split->size % rows == 0 && g->rows % rows == 0 ? rows : 0;
}

/* Adds what a member would bring that the group does not use yet. */
static void count_new_buffers(const grouper *g, const tn_command *command, const tn_split *split,
                              tn_gpu_load *load) {
    load->arguments += tn_checks_indices(command);
    for (int k = 0; k < tn_operand_count(command); k++) {
        const tn_operand *operand = &command->operands[k];
        if (state_of(g, operand)->use_count)
            continue;
        load->arguments += g->trace->buffers[operand->buffer].kind != TN_BUFFER_TEMPORARY;
        if (command->primitive == TN_PRIMITIVE_MATMUL && k == 1 && split->axes[k] < 0)
            load->weight_bytes += tn_weight_bytes(operand);
    }
}

/* A sum that could go before the group must not join it, or what reads it would have to stay after.
 */
static bool try_to_join_on_gpu(grouper *g, candidate *c, bool may_sum) {
    tn_split splits[TN_MAX_SPLITS];
    tn_gpu_load best = g->load, load;
    double most = 0;
    for (int i = 0, count = tn_find_gpu_splits(g->trace, &g->load, &c->command, splits); i < count;
         i++) {
        int64_t rows =
            may_sum || !tn_split_sums(&c->command, &splits[i]) ? rows_with(g, &splits[i]) : 0;
        double saving = rows ? tn_gpu_saving(&g->load, &c->command, &splits[i], rows, &load) : 0;
        if (saving <= most || !fits_members(g, &c->command, &splits[i], rows))
            continue;
        count_new_buffers(g, &c->command, &splits[i], &load);
        if (load.weight_bytes <= tn_weight_room_bytes(load.gpu)) {
            most = saving;
            best = load;
            c->split = splits[i];
        }
    }
    g->load = best;
    g->rows = best.rows;
    return most > 0;
}

static bool try_to_join(grouper *g, candidate *c) {
    tn_split splits[TN_MAX_SPLITS];
    int count = tn_find_splits(&c->command, splits);
    for (int i = 0; i < count; i++) {
        int64_t rows = rows_with(g, &splits[i]);
        if (rows && shares_evenly(rows, g->threads) &&
            fits_members(g, &c->command, &splits[i], rows) &&
            combine_needs(g, needs_of(&c->command, &splits[i]))) {
            c->split = splits[i];
            g->rows = rows;
            return true;
        }
    }
    return false;
}

/* A product over the group's very rows is likely to meet it soon, as in a recurrent cell. On a GPU
 * so is one partial sum beside another. */
static bool is_companion(const grouper *g, const tn_command *command) {
    bool kindred = command->primitive == TN_PRIMITIVE_MATMUL ||
                   (g->load.gpu && command->op == tn_sum_blocks_op &&
                    g->candidates->command.op == command->op && tn_outputs_of(command)->rank == 1);
    return kindred && tn_outputs_of(command)->shape[0] == g->rows;
}

static bool is_read_after(const buffer_state *state, const tn_operand *operand) {
    int64_t begin, end;
    tn_byte_range(operand, 0, &begin, &end);
    return state->read_begin < state->read_end && begin < state->read_end &&
           state->read_begin < end;
}

static void note_read_after(buffer_state *state, const tn_operand *operand) {
    int64_t begin, end;
    tn_byte_range(operand, 0, &begin, &end);
    bool is_first = state->read_begin == state->read_end;
    state->read_begin = is_first || begin < state->read_begin ? begin : state->read_begin;
    state->read_end = is_first || end > state->read_end ? end : state->read_end;
}

static role choose_role(grouper *g, candidate *c) {
    const tn_command *command = &c->command;
    bool related = g->member_count == 0 || is_companion(g, command), depends = false;
    if (g->has_check && tn_writes_lasting(g->trace, command))
        return AFTER;
    for (int k = 0; k < tn_operand_count(command); k++) {
        const buffer_state *state = state_of(g, &command->operands[k]);
        bool writes = k >= command->input_count;
        if (state->written_after || (writes && is_read_after(state, &command->operands[k])))
            return AFTER;
        related |= state->use_count > 0 && tn_footprint(&command->operands[k]) > 16;
        depends |= state->written || (writes && state->use_count > 0);
    }
    /* The first bad index is the one to report, so checks keep their order. */
    bool must_wait = g->check_stays && tn_checks_indices(command);
    if ((related || depends) && !must_wait &&
        (g->load.gpu ? try_to_join_on_gpu(g, c, depends || !g->member_count) : try_to_join(g, c)))
        return MEMBER;
    /* A check that moved up could pass a write that relies on being undone, or on coming first.
     * One that repeats another could pass that. */
    return depends || tn_checks_indices(command) || command->checked ? AFTER : BEFORE;
}

static tn_status note_role(grouper *g, int index) {
    const candidate *c = &g->candidates[index];
    const tn_command *command = &c->command;
    g->member_count += c->role == MEMBER;
    g->has_check |= tn_checks_indices(command);
    g->check_stays |= c->role == AFTER && tn_checks_indices(command);
    for (int k = 0; c->role != BEFORE && k < tn_operand_count(command); k++) {
        buffer_state *state = state_of(g, &command->operands[k]);
        bool writes = k >= command->input_count;
        if (c->role == AFTER || (writes && tn_split_sums(command, &c->split))) {
            state->written_after |= writes;
            if (!writes)
                note_read_after(state, &command->operands[k]);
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

static tn_status push(grouper *g, const tn_command *command, bool starts_nothing) {
    TN_TRY(tn_reserve(&g->pending, &g->pending_capacity, g->pending_count + 1, sizeof(waiting)));
    g->pending[g->pending_count++] = (waiting){*command, starts_nothing};
    return TN_OK;
}

static tn_status put_back(grouper *g, const candidate *c) {
    return push(g, &c->command, c->starts_nothing);
}

static const waiting *next_of(const grouper *g) {
    return &g->pending[g->pending_count - 1];
}

/* Nothing may pass a collective that is to travel while later work goes on. */
static bool is_departure(const tn_command *command) {
    return command->primitive == TN_PRIMITIVE_COLLECTIVE &&
           ((const tn_collective *)command->params)->only_starts;
}

static bool has_candidate(const grouper *g) {
    const tn_command *next = g->pending_count ? &next_of(g)->command : NULL;
    return next && !next->group && next->device == g->device &&
           !(g->candidate_count && is_departure(next));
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
    g->has_check = g->check_stays = false;
    g->device = next_of(g)->command.device;
    g->load = (tn_gpu_load){.gpu = g->device == g->schedule->gpu ? g->schedule->joint_gpu : NULL};
    for (int waited = 0; waited < PATIENCE && has_candidate(g);) {
        TN_TRY(tn_reserve(&g->candidates, &g->candidate_capacity, (size_t)g->candidate_count + 1,
                          sizeof(candidate)));
        candidate *c = &g->candidates[g->candidate_count];
        c->command = next_of(g)->command;
        c->starts_nothing = g->pending[--g->pending_count].starts_nothing;
        c->role = choose_role(g, c);
        TN_TRY(note_role(g, g->candidate_count++));
        waited = c->role == MEMBER ? 0 : g->member_count ? waited + 1 : PATIENCE;
    }
    return TN_OK;
}

/* The most that the temporaries which members pass to each other hold at once. */
static int64_t live_bytes(const grouper *g) {
    int64_t live = 0, most = 0;
    for (int i = 0; i < g->use_count; i++) {
        const tn_command *command = &g->candidates[g->uses[i].candidate].command;
        const tn_operand *operand = &command->operands[g->uses[i].operand];
        const buffer_state *state = state_of(g, operand);
        const tn_buffer *buffer = &g->trace->buffers[operand->buffer];
        if (buffer->kind != TN_BUFFER_TEMPORARY || !state->written || state->use_count < 2 ||
            (int64_t)buffer->bytes > g->load.widest * (int64_t)sizeof(double))
            continue;
        live += (int64_t)buffer->bytes * (!g->uses[i].previous - (state->last_use == i + 1));
        most = live > most ? live : most;
    }
    return most;
}

static tn_row_group choose_blocks(const grouper *g) {
    if (g->load.gpu)
        return tn_choose_gpu_blocks(&g->load, live_bytes(g));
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
    tn_command total;
    TN_TRY(tn_sum_command(g->trace, &total, &partials, output));
    total.away = member->away;
    *output = (tn_operand){.buffer = partials.buffer,
                           .dtype = partials.dtype,
                           .rank = output->rank,
                           .split = -1,
                           .block_stride = partials.strides[0],
                           .shape = partials.shape + 1,
                           .strides = partials.strides + 1};
    TN_TRY(g->load.gpu ? tn_flatten_sum(g->trace, &total) : TN_OK);
    return push(g, &total, false);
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
            TN_TRY(put_back(g, c));
        if (c->role != MEMBER)
            continue;
        c->command.group = schedule->group_count;
        for (int k = 0; k < tn_operand_count(&c->command); k++)
            c->command.operands[k].split = c->split.axes[k];
        if (tn_split_sums(&c->command, &c->split) && group.blocks > 1)
            TN_TRY(add_partial_sums(g, &c->command, group.blocks));
    }
    for (int wanted = MEMBER; wanted >= BEFORE; wanted--)
        for (int i = g->candidate_count - 1; i >= 0; i--)
            if (g->candidates[i].role == (role)wanted)
                TN_TRY(put_back(g, &g->candidates[i]));
    return TN_OK;
}

static tn_status place_next(grouper *g) {
    if (!next_of(g)->command.group && !next_of(g)->starts_nothing) {
        TN_TRY(gather_candidates(g));
        /* On a GPU one command is a group too, which may share a kernel. It moves no others. */
        for (; g->load.members == 1 && g->candidate_count > 1; g->candidate_count--)
            TN_TRY(put_back(g, &g->candidates[g->candidate_count - 1]));
        tn_row_group group =
            g->member_count > 1 || g->load.members ? choose_blocks(g) : (tn_row_group){0};
        if (group.blocks > 1 || g->load.members)
            return close_group(g, group);
        for (int i = g->candidate_count - 1; i >= 0; i--) {
            g->candidates[i].starts_nothing |= g->candidates[i].role == MEMBER;
            TN_TRY(put_back(g, &g->candidates[i]));
        }
    }
    return tn_trace_append(g->trace, &g->pending[--g->pending_count].command);
}

void tn_find_members(tn_schedule *schedule) {
    for (int i = 0; i < schedule->group_count; i++)
        schedule->groups[i].count = 0;
    for (int i = schedule->trace.command_count - 1; i >= 0; i--) {
        int number = schedule->trace.commands[i].group;
        if (number) {
            schedule->groups[number - 1].first = i;
            schedule->groups[number - 1].count++;
        }
    }
}

/* Decides whether the GPU is to have joint kernels. */
static tn_status prepare_gpu(tn_schedule *schedule) {
    tn_trace *trace = &schedule->trace;
    int count = 0;
    for (int i = 0; i < trace->command_count; i++)
        count += trace->commands[i].device == schedule->gpu;
    if (schedule->gpu == TN_CPU || count < FEWEST_FOR_JOINT || trace->unrepeatable)
        return TN_OK;
    if (!(schedule->joint_gpu = tn_gpu_open(schedule->gpu)))
        return tn_raised();
    for (int i = 0; i < trace->command_count; i++)
        TN_TRY(trace->commands[i].device == schedule->gpu
                   ? tn_flatten_sum(trace, &trace->commands[i])
                   : TN_OK);
    return TN_OK;
}

tn_status tn_form_groups(tn_schedule *schedule) {
    tn_trace *trace = &schedule->trace;
    TN_TRY(prepare_gpu(schedule));
    grouper g = {.schedule = schedule,
                 .trace = trace,
                 .threads = tn_get_num_threads(),
                 .block_bytes = tn_core_cache_bytes() * 2 / 5};
    tn_status status = TN_OK;
    while (!status && trace->command_count)
        status = push(&g, &trace->commands[--trace->command_count], false);
    while (!status && g.pending_count)
        status = place_next(&g);
    tn_free(g.buffers);
    tn_free(g.candidates);
    tn_free(g.uses);
    tn_free(g.pending);
    tn_find_members(schedule);
    return status;
}
