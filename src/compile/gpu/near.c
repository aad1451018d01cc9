/* Has the products of a joint kernel read their factors from shared memory. A weight is copied
 * there when its group starts. A value that the group makes, and that is needed later too, is made
 * there and copied out. */
#include "compile/gpu/joint.h"

#include <stdlib.h>

typedef struct {
    tn_schedule *schedule;
    tn_trace *trace;
    const tn_row_group *group;
    tn_command *members;
    int64_t weight_bytes;
    /* The copies out, each with the member that it follows. */
    tn_command *copies;
    int *follows, copy_count;
} mover;

static tn_status new_member(const mover *m, tn_command *copy, const tn_operand *from,
                            const tn_operand *to) {
    TN_TRY(tn_copy_command(m->trace, copy, m->members->device, from, to));
    copy->group = m->members->group;
    copy->wave = m->members->wave;
    copy->kernel = m->members->kernel;
    return TN_OK;
}

static bool is_written(const mover *m, const tn_operand *x) {
    for (const tn_command *c = m->members; c < m->members + m->group->count; c++)
        for (int k = 0; k < c->output_count; k++)
            if (!tn_disjoint(&tn_outputs_of(c)[k], x))
                return true;
    return false;
}

/* A pitch at which neighbouring rows start in different banks, and stay aligned if they were. */
static int64_t padded(int64_t length) {
    return length % 4 ? length | 1 : length | 4;
}

/* Gives `near` to each product that reads the very elements of `far` whole. */
static void redirect_weight(const mover *m, tn_operand far, const tn_operand *near) {
    for (const tn_command *c = m->members; c < m->members + m->group->count; c++)
        for (int k = 1; c->primitive == TN_PRIMITIVE_MATMUL && k < c->input_count; k++) {
            tn_operand *x = &c->operands[k];
            if (x->buffer == far.buffer && x->split < 0 && tn_same_layout(x, &far))
                *x = *near;
        }
}

static tn_status copy_weight_in(mover *m, tn_operand far) {
    if (far.split >= 0 || far.rank == 0 || m->trace->buffers[far.buffer].group ||
        is_written(m, &far))
        return TN_OK;
    if (far.rank == 2 && llabs(far.strides[0]) < llabs(far.strides[1]))
        TN_TRY(tn_transpose_operand(m->trace, &far));
    int64_t length = far.shape[far.rank - 1], height = tn_elements(&far) / length;
    int64_t strides[2] = {height > 1 ? padded(length) : length, 1},
            bytes = height * strides[0] * tn_itemsize(far.dtype);
    if (m->weight_bytes + bytes + TN_ROOM_ALIGNMENT > tn_weight_room_bytes(m->schedule->joint_gpu))
        return TN_OK;
    m->weight_bytes += bytes + TN_ROOM_ALIGNMENT;
    tn_operand near = {.buffer = tn_trace_add_buffer(m->trace, TN_BUFFER_TEMPORARY,
                                                     m->members->device, (size_t)bytes),
                       .dtype = far.dtype};
    if (near.buffer < 0)
        return TN_ERROR_OUT_OF_MEMORY;
    m->trace->buffers[near.buffer].group = m->members->group;
    m->trace->buffers[near.buffer].whole = true;
    TN_TRY(tn_trace_layout(m->trace, &near, tn_operand_shape(&far), strides + 2 - far.rank));
    tn_command copy;
    TN_TRY(new_member(m, &copy, &far, &near));
    TN_TRY(tn_trace_append(m->trace, &copy));
    redirect_weight(m, far, &near);
    TN_TRY(tn_transpose_operand(m->trace, &far));
    TN_TRY(tn_transpose_operand(m->trace, &near));
    redirect_weight(m, far, &near);
    return TN_OK;
}

/* The last member to write a dense `x`, if members fill it before they read it, and every use keeps
 * within its rows; else -1. */
static int last_writer(const mover *m, const tn_operand *x) {
    tn_row_window rows = tn_window_of(x, x->split, m->group->rows);
    int64_t written = 0;
    const tn_operand *parts[TN_MAX_PROGRAM_OUTPUTS];
    int last = -1, part_count = 0;
    for (int i = 0; i < m->group->count; i++)
        for (int k = 0; k < tn_operand_count(&m->members[i]); k++) {
            const tn_operand *use = &m->members[i].operands[k];
            if (tn_disjoint(use, x))
                continue;
            tn_row_window window = tn_window_of(use, use->split, m->group->rows);
            bool writes = k >= m->members[i].input_count, fills = written < tn_footprint(x);
            if (window.pitch != rows.pitch || window.begin < rows.begin || window.end > rows.end ||
                use->dtype != x->dtype ||
                (fills && (!writes || part_count == TN_MAX_PROGRAM_OUTPUTS)))
                return -1;
            for (int part = 0; fills && part < part_count; part++)
                if (!tn_disjoint(parts[part], use))
                    return -1;
            if (fills)
                written += tn_footprint(parts[part_count++] = use);
            last = writes ? i : last;
        }
    return last;
}

static tn_status make_near(mover *m, tn_operand far) {
    const tn_buffer *buffer = &m->trace->buffers[far.buffer];
    tn_row_window rows = tn_window_of(&far, far.split, m->group->rows);
    bool is_dense = rows.pitch && rows.end - rows.begin == rows.pitch &&
                    rows.pitch * m->group->rows == tn_footprint(&far);
    int last = is_dense && !buffer->group && !tn_is_lasting(buffer) ? last_writer(m, &far) : -1;
    if (last < 0)
        return TN_OK;
    int near = tn_trace_add_buffer(m->trace, TN_BUFFER_TEMPORARY, m->members->device,
                                   (size_t)tn_footprint(&far));
    if (near < 0)
        return TN_ERROR_OUT_OF_MEMORY;
    m->trace->buffers[near].group = m->members->group;
    int64_t start = rows.begin / tn_itemsize(far.dtype);
    for (const tn_command *c = m->members; c < m->members + m->group->count; c++)
        for (tn_operand *use = c->operands; use < c->operands + tn_operand_count(c); use++)
            if (!tn_disjoint(use, &far)) {
                use->buffer = near;
                use->offset -= start;
            }
    TN_TRY(tn_trace_layout(m->trace, &far, TN_SHAPE(tn_footprint(&far) / tn_itemsize(far.dtype)),
                           (int64_t[]){1}));
    far.split = 0;
    far.offset = start;
    tn_operand from = far;
    from.buffer = near;
    from.offset = 0;
    m->follows[m->copy_count] = last;
    return new_member(m, &m->copies[m->copy_count++], &from, &far);
}

static tn_status append_group(mover *m) {
    m->weight_bytes = m->copy_count = 0;
    for (const tn_command *c = m->members; c < m->members + m->group->count; c++)
        for (int k = 0; c->primitive == TN_PRIMITIVE_MATMUL && k < c->input_count; k++) {
            TN_TRY(k > 0 ? copy_weight_in(m, c->operands[k]) : TN_OK);
            TN_TRY(k < 2 ? make_near(m, c->operands[k]) : TN_OK);
        }
    for (int i = 0; i < m->group->count; i++) {
        TN_TRY(tn_trace_append(m->trace, &m->members[i]));
        for (int k = 0; k < m->copy_count; k++)
            TN_TRY(m->follows[k] == i ? tn_trace_append(m->trace, &m->copies[k]) : TN_OK);
    }
    return TN_OK;
}

tn_status tn_keep_factors_near(tn_schedule *schedule) {
    tn_trace *trace = &schedule->trace;
    if (schedule->kernel_count == 0)
        return TN_OK;
    int count = trace->command_count;
    mover m = {.schedule = schedule, .trace = trace};
    m.copies = tn_scope_alloc(2 * (size_t)count, sizeof *m.copies);
    m.follows = tn_scope_alloc(2 * (size_t)count, sizeof *m.follows);
    tn_command *old = m.copies && m.follows ? tn_take_commands(trace) : NULL;
    if (!old)
        return TN_ERROR_OUT_OF_MEMORY;
    for (int i = 0; i < count; i += m.group ? m.group->count : 1) {
        m.members = &old[i];
        m.group = old[i].kernel ? &schedule->groups[old[i].group - 1] : NULL;
        TN_TRY(m.group ? append_group(&m) : tn_trace_append(trace, &old[i]));
    }
    tn_find_members(schedule);
    return TN_OK;
}
