/* The memory plan. All temporaries lie in one block: first those that the threads share, and then
 * each thread's own for the group that is running. Each other memory space has a block too. */
#include "compile/gpu/joint.h"

#include "core/memory.h"

enum { GPU_ALIGNMENT = 256, MOST_HOLES = 256 };

tn_status tn_find_private_buffers(tn_schedule *schedule) {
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
            tn_row_window window =
                tn_window_of(operand, command->group ? operand->split : -1, rows);
            shared[operand->buffer] |=
                buffer->kind != TN_BUFFER_TEMPORARY ||
                (buffer->group && buffer->group != command->group) || !window.pitch ||
                (size_t)(window.pitch * rows) != buffer->bytes || window.end > window.pitch;
            buffer->group = shared[operand->buffer] ? 0 : command->group;
        }
    }
    return TN_OK;
}

/* Whether a program's output may take the place of one of its inputs, which it reads last. */
static bool can_reuse(const tn_trace *trace, const tn_uses *uses, int index,
                      const tn_operand *input, const tn_operand *output) {
    const tn_command *command = &trace->commands[index];
    const tn_buffer *from = &trace->buffers[input->buffer], *to = &trace->buffers[output->buffer];
    if (from->kind != TN_BUFFER_TEMPORARY || uses[input->buffer].last != index ||
        uses[input->buffer].last_write == index || tn_is_lasting(to) ||
        uses[output->buffer].first != index || from->bytes != to->bytes ||
        from->space != to->space || !tn_covers(trace, output) || from->group != command->group ||
        to->group != command->group)
        return false;
    for (int k = 0; k < command->input_count; k++)
        if (command->operands[k].buffer == input->buffer &&
            !tn_same_layout(&command->operands[k], output))
            return false;
    return true;
}

/* Going backward, a dying input takes the name of the output that overwrites it. */
static tn_status write_in_place(tn_trace *trace) {
    const tn_uses *uses = tn_count_uses(trace);
    int *names = tn_scope_alloc((size_t)trace->buffer_count, sizeof(int));
    if (!uses || !names)
        return TN_ERROR_OUT_OF_MEMORY;
    for (int i = 0; i < trace->buffer_count; i++)
        names[i] = i;
    for (int i = trace->command_count - 1; i >= 0; i--) {
        const tn_command *command = &trace->commands[i];
        for (int out = 0; command->primitive == TN_PRIMITIVE_PROGRAM && out < command->output_count;
             out++)
            for (int k = 0; k < command->input_count; k++) {
                const tn_operand *input = &command->operands[k],
                                 *output = &tn_outputs_of(command)[out];
                if (names[input->buffer] == input->buffer &&
                    can_reuse(trace, uses, i, input, output)) {
                    names[input->buffer] = names[output->buffer];
                    break;
                }
            }
        for (int k = 0; k < tn_operand_count(command); k++)
            command->operands[k].buffer = names[command->operands[k].buffer];
    }
    return TN_OK;
}

typedef struct {
    int64_t start, bytes;
} hole;

/* The holes of a block that is being laid out, in the order they were made. So that searching stays
 * cheap, the smallest is given up when there are too many. */
typedef struct {
    hole holes[MOST_HOLES];
    size_t count;
    int64_t end;
} heap;

static void remove_hole(heap *h, size_t index) {
    for (h->count--; index < h->count; index++)
        h->holes[index] = h->holes[index + 1];
}

/* The tightest hole, and of those the latest, which is likeliest to be in cache. */
static int64_t take(heap *h, int64_t bytes) {
    hole *best = NULL, *top = NULL;
    for (size_t i = 0; i < h->count; i++) {
        hole *next = &h->holes[i];
        best = next->bytes >= bytes && (!best || next->bytes <= best->bytes) ? next : best;
        top = next->start + next->bytes == h->end ? next : top;
    }
    if (!best && !top)
        return (h->end += bytes) - bytes;
    if (!best) {
        h->end += bytes - top->bytes;
        (best = top)->bytes = bytes;
    }
    int64_t start = best->start;
    *best = (hole){start + bytes, best->bytes - bytes};
    if (best->bytes == 0)
        remove_hole(h, (size_t)(best - h->holes));
    return start;
}

static void give_back(heap *h, hole freed) {
    for (size_t i = h->count; i-- > 0;) {
        hole next = h->holes[i];
        if (next.start + next.bytes != freed.start && freed.start + freed.bytes != next.start)
            continue;
        freed =
            (hole){next.start < freed.start ? next.start : freed.start, next.bytes + freed.bytes};
        remove_hole(h, i);
    }
    h->holes[h->count++] = freed;
    if (h->count < MOST_HOLES)
        return;
    size_t smallest = 0;
    for (size_t i = 1; i < h->count; i++)
        smallest = h->holes[i].bytes < h->holes[smallest].bytes ? i : smallest;
    remove_hole(h, smallest);
}

int64_t tn_room_for(const tn_schedule *schedule, const tn_buffer *buffer) {
    int64_t bytes = (int64_t)buffer->bytes;
    if (buffer->group && !buffer->whole) {
        const tn_row_group *group = &schedule->groups[buffer->group - 1];
        bytes = bytes / group->rows * group->block_rows;
    }
    if (buffer->group && buffer->space != TN_CPU)
        return tn_ceiling(bytes, TN_ROOM_ALIGNMENT) * TN_ROOM_ALIGNMENT;
    int64_t alignment = buffer->space == TN_CPU ? TN_ALIGNMENT : GPU_ALIGNMENT;
    return (bytes / alignment + 1) * alignment;
}

typedef struct {
    tn_schedule *schedule;
    const tn_uses *uses;
    bool *held;
    tn_device space; /* that is being laid out */
} planner;

/* Takes, or gives back, the temporaries of `owner` that commands `first` to `last` use first, or
 * last. */
static void visit(planner *p, heap *h, int owner, int first, int last, bool taking) {
    const tn_trace *trace = &p->schedule->trace;
    for (int i = first; i <= last; i++)
        for (int k = 0; k < tn_operand_count(&trace->commands[i]); k++) {
            int index = trace->commands[i].operands[k].buffer;
            tn_buffer *buffer = &trace->buffers[index];
            if (buffer->kind != TN_BUFFER_TEMPORARY || buffer->group != owner ||
                buffer->space != p->space || p->held[index] == taking ||
                (!taking && p->uses[index].last > last))
                continue;
            p->held[index] = taking;
            if (taking)
                buffer->place = take(h, tn_room_for(p->schedule, buffer));
            else
                give_back(h, (hole){buffer->place, tn_room_for(p->schedule, buffer)});
        }
}

/* Whether two neighbours are one moment to the temporaries that no group has for itself. */
static bool run_together(const tn_command *a, const tn_command *b) {
    return (a->group && a->group == b->group) || (a->wave && a->wave == b->wave);
}

/* Lays out the temporaries of a group, or the shared ones, and gives their bytes. */
static int64_t lay_out(planner *p, int owner, int first, int end) {
    heap h = {0};
    for (int last; first < end; first = last + 1) {
        const tn_command *commands = p->schedule->trace.commands;
        for (last = first;
             !owner && last + 1 < end && run_together(&commands[last], &commands[last + 1]);)
            last++;
        visit(p, &h, owner, first, last, true);
        visit(p, &h, owner, first, last, false);
    }
    return h.end;
}

/* The group's own temporary that lives longest; NULL if it has only copies of weights. */
static tn_buffer *longest_lived(const planner *p, int number) {
    const tn_trace *trace = &p->schedule->trace;
    tn_buffer *found = NULL;
    const tn_row_group *group = &p->schedule->groups[number - 1];
    for (int i = group->first, longest = -1; i < group->first + group->count; i++)
        for (int k = 0; k < tn_operand_count(&trace->commands[i]); k++) {
            int index = trace->commands[i].operands[k].buffer;
            int life = p->uses[index].last - p->uses[index].first;
            tn_buffer *buffer = &trace->buffers[index];
            if (buffer->group == number && !buffer->whole &&
                (life > longest || (life == longest && buffer < found))) {
                longest = life;
                found = buffer;
            }
        }
    return found;
}

/* What does not fit a GPU's shared memory becomes an ordinary temporary. */
static void lay_out_group(planner *p, int number) {
    tn_row_group *group = &p->schedule->groups[number - 1];
    p->space = p->schedule->trace.commands[group->first].device;
    for (tn_buffer *spilled;; spilled->group = 0) {
        group->part_bytes = lay_out(p, number, group->first, group->first + group->count);
        if (p->space == TN_CPU || group->count == 0 ||
            group->part_bytes <= tn_room_bytes(p->schedule->joint_gpu) ||
            !(spilled = longest_lived(p, number)))
            return;
    }
}

static tn_status lay_out_other_spaces(planner *p) {
    tn_schedule *schedule = p->schedule;
    const tn_trace *trace = &schedule->trace;
    bool used[TN_DEVICE_LIMIT] = {false};
    for (int i = 0; i < trace->buffer_count; i++)
        used[trace->buffers[i].space] = true;
    for (p->space = TN_CPU + 1; p->space < TN_DEVICE_LIMIT; p->space++) {
        if (!used[p->space])
            continue;
        TN_TRY(tn_reserve(&schedule->works, &schedule->work_capacity,
                          (size_t)schedule->work_count + 1, sizeof(tn_work)));
        schedule->works[schedule->work_count++] =
            (tn_work){p->space, lay_out(p, 0, 0, trace->command_count)};
    }
    return TN_OK;
}

tn_status tn_plan_memory(tn_schedule *schedule) {
    tn_trace *trace = &schedule->trace;
    TN_TRY(write_in_place(trace));
    planner p = {schedule, tn_count_uses(trace), NULL, TN_CPU};
    if (!p.uses || !(p.held = tn_scope_alloc((size_t)trace->buffer_count, sizeof(bool))))
        return TN_ERROR_OUT_OF_MEMORY;
    schedule->work_bytes = schedule->shared_bytes = lay_out(&p, 0, 0, trace->command_count);
    for (int i = 0; i < schedule->group_count; i++) {
        tn_row_group *group = &schedule->groups[i];
        lay_out_group(&p, i + 1);
        int64_t needed = schedule->shared_bytes + group->parts * group->part_bytes;
        schedule->work_bytes = needed > schedule->work_bytes ? needed : schedule->work_bytes;
    }
    return lay_out_other_spaces(&p);
}
