/* Sorts a GPU's steps into waves, whose members are independent and can run at the same time, and
 * makes the groups of each wave one joint kernel. Steps move only within a window, which bounds
 * both the search and the memory that running early may hold. */
#include "compile/execute.h"
#include "compile/gpu/joint.h"

enum { WINDOW_COMMANDS = 1024, WINDOW_BYTES = 64 << 20, FEW_BLOCKS = 4 };

typedef struct {
    const tn_command *commands;
    int count, level;
    int arguments, blocks;
    bool has_product; /* so it may take much shared memory */
    bool is_placed;
} step;

typedef struct {
    tn_schedule *schedule;
    tn_trace *trace;
    const tn_uses *uses;
    int *counted; /* by buffer: the last step that took it as an argument, plus 1 */
    step *steps;  /* of the window */
    int step_count, waves;
} sorter;

static bool step_depends(const tn_trace *trace, const step *earlier, const step *later) {
    for (int i = earlier->count - 1; i >= 0; i--)
        for (int k = 0; k < later->count; k++)
            if (tn_depends(trace, &earlier->commands[i], &later->commands[k]) ||
                (tn_checks_indices(&earlier->commands[i]) &&
                 tn_checks_indices(&later->commands[k])))
                return true;
    return false;
}

/* Adds the step at `first` to the window, and gives the bytes of the temporaries that it starts. */
static int64_t add_step(sorter *s, const tn_command *commands, int first) {
    const tn_row_group *group =
        commands[first].group ? &s->schedule->groups[commands[first].group - 1] : NULL;
    step *added = &s->steps[s->step_count++];
    *added = (step){.commands = commands + first,
                    .count = group ? group->count : 1,
                    .blocks = group ? group->blocks : 0};
    int64_t bytes = 0;
    for (int i = first; i < first + added->count; i++) {
        added->has_product |= commands[i].primitive == TN_PRIMITIVE_MATMUL;
        added->arguments += tn_checks_indices(&commands[i]);
        for (int k = 0; k < tn_operand_count(&commands[i]); k++) {
            int index = commands[i].operands[k].buffer;
            const tn_buffer *buffer = &s->trace->buffers[index];
            if (buffer->kind != TN_BUFFER_TEMPORARY)
                added->arguments += s->counted[index] != first + 1;
            else if (s->uses[index].first == i && s->uses[index].last >= first + added->count)
                bytes += (int64_t)buffer->bytes;
            s->counted[index] = first + 1;
        }
    }
    for (const step *other = added; other-- > s->steps;)
        if (other->level >= added->level && step_depends(s->trace, other, added))
            added->level = other->level + 1;
    return bytes;
}

static tn_status append_step(sorter *s, step *next, int kernel) {
    next->is_placed = true;
    for (int i = 0; i < next->count; i++) {
        tn_command command = next->commands[i];
        command.wave = s->waves;
        command.kernel = kernel;
        command.group = kernel ? command.group : 0;
        TN_TRY(tn_trace_append(s->trace, &command));
    }
    return TN_OK;
}

/* Every block of a kernel has the shared memory of the largest, so few may go beside a product's.
 */
static bool can_join(const sorter *s, const step *kernel, const step *next) {
    const step *light = kernel->has_product ? next : kernel;
    return !next->is_placed && next->blocks && next->level == kernel->level &&
           kernel->arguments + next->arguments <= tn_most_arguments(s->schedule->joint_gpu) &&
           (kernel->has_product == next->has_product || light->blocks <= FEW_BLOCKS);
}

/* A command that has a kernel to itself needs no joint one, unless it leaves partial sums. */
static tn_status append_kernel(sorter *s, step *first) {
    step kernel = *first;
    bool is_joint = first->count > 1 || tn_outputs_of(first->commands)->block_stride;
    for (const step *next = first + 1; first->blocks && next < s->steps + s->step_count; next++)
        is_joint |= can_join(s, &kernel, next);
    TN_TRY(append_step(s, first, is_joint ? ++s->schedule->kernel_count : 0));
    for (step *next = first + 1; is_joint && next < s->steps + s->step_count; next++) {
        if (!can_join(s, &kernel, next))
            continue;
        kernel.arguments += next->arguments;
        kernel.blocks += next->blocks;
        kernel.has_product |= next->has_product;
        TN_TRY(append_step(s, next, s->schedule->kernel_count));
    }
    return TN_OK;
}

static tn_status close_window(sorter *s) {
    for (int level = 0, found = s->step_count; found; level++) {
        found = 0;
        s->waves++;
        for (step *next = s->steps; next < s->steps + s->step_count; next++) {
            found += next->level == level;
            TN_TRY(next->level == level && !next->is_placed ? append_kernel(s, next) : TN_OK);
        }
    }
    s->step_count = 0;
    return TN_OK;
}

static bool can_move(const sorter *s, const tn_command *command) {
    return command->group ? command->device == s->schedule->gpu
                          : tn_stays_on_gpu(s->schedule, command);
}

tn_status tn_form_waves(tn_schedule *schedule) {
    tn_trace *trace = &schedule->trace;
    if (schedule->gpu == TN_CPU)
        return TN_OK;
    int count = trace->command_count;
    sorter s = {.schedule = schedule, .trace = trace, .uses = tn_count_uses(trace)};
    s.counted = tn_scope_alloc((size_t)trace->buffer_count, sizeof(int));
    s.steps = tn_scope_alloc(WINDOW_COMMANDS, sizeof(step));
    const tn_command *old = s.uses && s.counted && s.steps ? tn_take_commands(trace) : NULL;
    if (!old)
        return TN_ERROR_OUT_OF_MEMORY;
    for (int next = 0; next < count;) {
        int first = next;
        for (int64_t bytes = 0; next < count && next - first < WINDOW_COMMANDS &&
                                bytes < WINDOW_BYTES && can_move(&s, &old[next]);
             next += s.steps[s.step_count - 1].count)
            bytes += add_step(&s, old, next);
        TN_TRY(next > first ? close_window(&s) : tn_trace_append(trace, &old[next++]));
    }
    tn_find_members(schedule);
    return TN_OK;
}
