/* Running a schedule. A command becomes a launch again, on tensors that live on the stack. */
#include "backend/cpu/cpu.h"
#include "backend/cpu/threads.h"
#include "compile/passes.h"
#include "compile/split.h"
#include "core/memory.h"
#include "graph/profile.h"

/* A lookup has a table, an index for each axis, values and an output. */
enum { MOST_OPERANDS = TN_MAX_RANK + 3, MOST_SPLIT_SIZES = TN_MAX_SPLIT_OPERANDS * TN_MAX_RANK };

/* Where the buffers are, and which rows of them to work on. */
typedef struct {
    char *const *buffers;
    const tn_buffer *kinds; /* NULL outside a group */
    char *own;              /* this thread's temporaries */
    int64_t rows, first, length, block;
} site;

static char *address_of(const site *s, const tn_operand *operand) {
    int64_t offset = operand->offset;
    char *start = s->buffers[operand->buffer];
    if (s->kinds && s->kinds[operand->buffer].group)
        start = s->own + s->kinds[operand->buffer].place;
    else if (s->kinds && operand->split >= 0)
        offset +=
            operand->shape[operand->split] / s->rows * s->first * operand->strides[operand->split];
    else
        offset += s->block * operand->block_stride;
    /* An input's address allows for its recorded offset, so only the sum need lie in its storage.
     */
    return (char *)((uintptr_t)start + (uintptr_t)(offset * tn_itemsize(operand->dtype)));
}

typedef struct {
    tn_launch launch;
    tn_tensor *pointers[MOST_OPERANDS];
    tn_tensor tensors[MOST_OPERANDS];
    tn_storage storages[MOST_OPERANDS];
    int64_t sizes[MOST_SPLIT_SIZES];
} frame;

/* The storages are marked foreign, so that overlaps are told by their addresses. */
static const tn_launch *make_launch(frame *f, const tn_command *command, const site *s) {
    int64_t *sizes = f->sizes;
    for (int k = 0; k < tn_operand_count(command); k++) {
        const tn_operand *operand = &command->operands[k];
        tn_tensor *t = f->pointers[k] = &f->tensors[k];
        f->storages[k] =
            (tn_storage){.references = 1, .data = address_of(s, operand), .foreign = true};
        *t = (tn_tensor){.object.references = 1,
                         .storage = &f->storages[k],
                         .shape = operand->shape,
                         .strides = operand->strides,
                         .count = tn_elements(operand),
                         .dtype = operand->dtype,
                         .rank = operand->rank,
                         .conj = operand->conj};
        if (!s->kinds || operand->split < 0)
            continue;
        for (int i = 0; i < t->rank; i++)
            sizes[i] = i == operand->split ? t->shape[i] / s->rows * s->length : t->shape[i];
        t->count = t->count / s->rows * s->length;
        t->shape = sizes;
        sizes += t->rank;
    }
    f->launch = (tn_launch){command->primitive,
                            command->op,
                            command->params,
                            command->params_size,
                            {f->pointers, command->input_count},
                            {f->pointers + command->input_count, command->output_count}};
    return &f->launch;
}

static tn_status launch_at(const tn_command *command, const site *s, bool long_block) {
    if (!command->prepared[long_block]) {
        frame f;
        return tn_cpu_backend.primitives[command->primitive](make_launch(&f, command, s));
    }
    char *addresses[MOST_OPERANDS];
    for (int k = 0; k < command->output_count; k++)
        addresses[k] = address_of(s, &tn_outputs_of(command)[k]);
    for (int k = 0; k < command->input_count; k++)
        addresses[command->output_count + k] = address_of(s, &command->operands[k]);
    return tn_cpu_backend.run_prepared(command->prepared[long_block], addresses);
}

static tn_status run_at(const tn_command *command, const site *s, const tn_row_group *group) {
    int64_t start = tn_event_start();
    tn_status status = launch_at(command, s, group && s->length > group->rows / group->blocks);
    const tn_operand *output = tn_outputs_of(command);
    if (start)
        tn_event_end(start, command->op, command->primitive, (tn_ints){output->shape, output->rank},
                     group ? group->parts : 1);
    return status;
}

tn_status tn_run_command(const tn_command *command, char *const *buffers) {
    return run_at(command, &(site){.buffers = buffers}, NULL);
}

typedef struct {
    const tn_schedule *schedule;
    const tn_row_group *group;
    char *const *buffers;
    char *own;
    atomic_bool failed;
} group_run;

static site site_of_block(const group_run *run, int64_t block, int part) {
    const tn_row_group *group = run->group;
    int64_t share = group->rows / group->blocks, extra = group->rows % group->blocks;
    int64_t first = block * share + block * extra / group->blocks,
            next = (block + 1) * share + (block + 1) * extra / group->blocks;
    return (site){run->buffers,
                  run->schedule->trace.buffers,
                  run->own + part * group->part_bytes,
                  group->rows,
                  first,
                  next - first,
                  block};
}

/* No command of a group checks indices, so only memory can run out. */
static void run_blocks(void *context, int64_t begin, int64_t end, int part) {
    group_run *run = context;
    const tn_row_group *group = run->group;
    const tn_command *commands = run->schedule->trace.commands + group->first;
    tn_keep_to_one_thread(true);
    for (int64_t block = begin; block < end && !run->failed; block++) {
        site s = site_of_block(run, block, part);
        for (int i = 0; i < group->count; i++)
            if (run_at(&commands[i], &s, group))
                run->failed = true;
    }
    tn_keep_to_one_thread(false);
}

static void place_temporaries(const tn_schedule *schedule, char **buffers, char *memory) {
    for (int i = 0; i < schedule->trace.buffer_count; i++)
        if (schedule->trace.buffers[i].kind == TN_BUFFER_TEMPORARY)
            buffers[i] = memory + schedule->trace.buffers[i].place;
}

/* Copies of what undoable commands overwrote, the latest first. */
typedef struct backup {
    struct backup *earlier;
    tn_tensor *place, *values; /* of the scope's */
    pthread_mutex_t *lock;
} backup;

static void acquire(pthread_mutex_t *lock) {
    if (lock)
        pthread_mutex_lock(lock);
}

static void release(pthread_mutex_t *lock) {
    if (lock)
        pthread_mutex_unlock(lock);
}

static tn_status back_up(const tn_trace *trace, const tn_command *command, char *const *buffers,
                         backup **latest) {
    for (int k = 0; k < command->output_count; k++) {
        const tn_operand *output = &tn_outputs_of(command)[k];
        if (!tn_is_lasting(&trace->buffers[output->buffer]))
            continue;
        tn_ints shape = {output->shape, output->rank};
        backup *saved = tn_scope_alloc(1, sizeof *saved);
        if (!saved)
            return TN_ERROR_OUT_OF_MEMORY;
        *saved = (backup){*latest,
                          tn_wrap(address_of(&(site){.buffers = buffers}, output), shape,
                                  output->dtype, TN_WRAP(.strides = output->strides)),
                          tn_empty(shape, output->dtype), command->lock};
        TN_TRY(tn_check_tensors(command->op, TN_TENSORS(saved->place, saved->values)));
        TN_TRY(tn_cpu_copy(saved->values, saved->place));
        *latest = saved;
    }
    return TN_OK;
}

static tn_status run_commands(const tn_schedule *schedule, char *const *buffers, char *memory,
                              backup **latest) {
    const tn_trace *trace = &schedule->trace;
    for (int i = 0; i < trace->command_count; i++) {
        const tn_command *command = &trace->commands[i];
        if (command->group) {
            group_run run = {schedule, &schedule->groups[command->group - 1], buffers,
                             memory + schedule->shared_bytes, false};
            tn_parallel(run.group->parts, run.group->blocks, run_blocks, &run);
            TN_TRY(run.failed ? tn_fail_no_memory() : TN_OK);
            i += run.group->count - 1;
            continue;
        }
        acquire(command->lock);
        tn_status status = command->undoable ? back_up(trace, command, buffers, latest) : TN_OK;
        status = status ? status : tn_run_command(command, buffers);
        release(command->lock);
        TN_TRY(status);
    }
    return TN_OK;
}

tn_status tn_run_schedule(const tn_schedule *schedule, char **buffers) {
    char *memory = tn_block_alloc((size_t)schedule->work_bytes);
    if (!memory)
        return TN_ERROR_OUT_OF_MEMORY;
    place_temporaries(schedule, buffers, memory);
    backup *saved = NULL;
    tn_status status = run_commands(schedule, buffers, memory, &saved);
    for (; status && saved; saved = saved->earlier) {
        acquire(saved->lock);
        tn_cpu_copy(saved->place, saved->values);
        release(saved->lock);
    }
    tn_block_free(memory);
    return status;
}

void tn_mark_lasting_writes(tn_trace *trace) {
    bool check_follows = false;
    for (int i = trace->command_count - 1; i >= 0; i--) {
        tn_command *command = &trace->commands[i];
        command->undoable = check_follows && tn_writes_lasting(trace, command);
        check_follows |= tn_checks_indices(command);
        for (int k = 0; k < tn_operand_count(command); k++) {
            const tn_storage *storage = trace->buffers[command->operands[k].buffer].storage;
            command->lock = storage && storage->lock ? storage->lock : command->lock;
        }
    }
}

/* The back end looks at addresses only to see which are equal, so any distinct ones will do. */
tn_status tn_prepare_commands(tn_schedule *schedule) {
    const tn_trace *trace = &schedule->trace;
    char **buffers = tn_scope_alloc((size_t)trace->buffer_count, sizeof(char *));
    if (!buffers)
        return TN_ERROR_OUT_OF_MEMORY;
    uintptr_t next = TN_ALIGNMENT;
    for (int i = 0; i < trace->buffer_count;
         next += (trace->buffers[i++].bytes / TN_ALIGNMENT + 1) * TN_ALIGNMENT)
        buffers[i] = (char *)next;
    for (int i = 0; i < trace->command_count; i++) {
        tn_command *command = &trace->commands[i];
        const tn_row_group *group = command->group ? &schedule->groups[command->group - 1] : NULL;
        for (int longer = 0; longer <= (group && group->rows % group->blocks); longer++) {
            site s = {.buffers = buffers};
            if (group)
                s = (site){buffers,
                           trace->buffers,
                           (char *)next,
                           group->rows,
                           0,
                           group->rows / group->blocks + longer,
                           0};
            frame f;
            tn_keep_to_one_thread(group != NULL);
            tn_status status =
                tn_cpu_backend.prepare(make_launch(&f, command, &s), &command->prepared[longer]);
            tn_keep_to_one_thread(false);
            TN_TRY(status);
        }
    }
    return TN_OK;
}
