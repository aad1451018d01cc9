/* Steps are compared within stretches, whose first waits for all before it, and the rest for that.
 */
#include "compile/gpu/branches.h"

#include "compile/execute.h"

enum { STRETCH = 64 };

/* Whether two temporaries were given some of the same memory. */
static bool share_memory(const tn_buffer *a, const tn_buffer *b) {
    return a != b && a->kind == TN_BUFFER_TEMPORARY && b->kind == TN_BUFFER_TEMPORARY &&
           !a->group && !b->group && a->place < b->place + (int64_t)b->bytes &&
           b->place < a->place + (int64_t)a->bytes;
}

static bool clash(const tn_trace *trace, const tn_command *earlier, const tn_command *later) {
    for (int i = 0; i < tn_operand_count(earlier); i++)
        for (int k = later->input_count; k < tn_operand_count(later); k++)
            if (share_memory(&trace->buffers[earlier->operands[i].buffer],
                             &trace->buffers[later->operands[k].buffer]))
                return true;
    /* The first bad index is the one to report. */
    return tn_depends(trace, earlier, later) ||
           (tn_checks_indices(earlier) && tn_checks_indices(later));
}

static bool must_follow(const tn_trace *trace, const tn_branch_step *earlier,
                        const tn_branch_step *later) {
    for (int i = earlier->end - 1; i >= earlier->first; i--)
        for (int k = later->first; k < later->end; k++)
            if (clash(trace, &trace->commands[i], &trace->commands[k]))
                return true;
    return false;
}

tn_branch_step *tn_find_branches(tn_schedule *schedule, int first, int end, int *count) {
    tn_trace *trace = &schedule->trace;
    tn_branch_step *steps =
        tn_arena_alloc(&trace->arena, (size_t)(end - first) * sizeof *steps, NULL);
    uint64_t ancestors[STRETCH]; /* of each step of the stretch, with itself */
    for (*count = 0; steps && first < end; first = steps[(*count)++].end) {
        tn_branch_step *step = &steps[*count];
        *step = (tn_branch_step){.first = first, .end = tn_step_end(schedule, first)};
        int place = *count % STRETCH, after[STRETCH];
        int known = place || !*count ? place : STRETCH, start = *count - known;
        uint64_t covered = 0;
        for (int i = known - 1; i >= 0; i--)
            if (!(covered >> i & 1) &&
                (!place || (start && !i) || must_follow(trace, &steps[start + i], step))) {
                after[step->after_count++] = start + i;
                covered |= ancestors[i];
            }
        ancestors[place] = (place ? covered : 0) | (uint64_t)1 << place;
        if (!(step->after =
                  tn_arena_alloc(&trace->arena, (size_t)step->after_count * sizeof *after, after)))
            return NULL;
    }
    return steps;
}
