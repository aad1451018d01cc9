/* Running a schedule, and undoing what it wrote if it fails. */
#include "compile/execute.h"

#include "backend/cpu/cpu.h"
#include "backend/cpu/threads.h"
#include "backend/gpu/primitives.h"
#include "backend/mpi/world.h"
#include "compile/frame.h"
#include "compile/gpu/slices.h"
#include "core/blocks.h"
#include "core/memory.h"
#include "graph/place.h"
#include "graph/profile.h"

static tn_status launch_at(const tn_command *command, const tn_site *s, bool long_block) {
    if (!command->prepared[long_block]) {
        tn_frame f;
        return tn_cpu_backend.primitives[command->primitive](tn_make_launch(&f, command, s));
    }
    char *addresses[TN_MOST_OPERANDS];
    for (int k = 0; k < command->output_count; k++)
        addresses[k] = tn_address_at(s, &tn_outputs_of(command)[k]);
    for (int k = 0; k < command->input_count; k++)
        addresses[command->output_count + k] = tn_address_at(s, &command->operands[k]);
    return tn_cpu_backend.run_prepared(command->prepared[long_block], addresses);
}

static tn_status run_at(const tn_command *command, const tn_site *s, const tn_row_group *group) {
    int64_t start = tn_event_start();
    tn_status status = launch_at(command, s, group && s->length > group->rows / group->blocks);
    const tn_operand *output = tn_outputs_of(command);
    if (start)
        tn_event_end(start, command->op, command->primitive, (tn_ints){output->shape, output->rank},
                     group ? group->parts : 1);
    return status;
}

/* A GPU goes by a storage's id to tell lasting state, which a bad index must keep it from. It may
 * copy storages to the host, so each spans its operand, and the very same elements have one. */
static const tn_launch *make_placed_launch(tn_frame *f, const tn_trace *trace,
                                           const tn_command *command, char *const *buffers) {
    tn_make_launch(f, command, &(tn_site){.buffers = buffers});
    for (int k = 0; k < tn_operand_count(command); k++) {
        const tn_operand *operand = &command->operands[k];
        const tn_buffer *buffer = &trace->buffers[operand->buffer];
        int64_t begin, end, size = tn_itemsize(operand->dtype);
        tn_byte_range(operand, 0, &begin, &end);
        f->tensors[k].offset = operand->offset - begin / size;
        f->storages[k].data -= f->tensors[k].offset * size;
        f->storages[k].bytes = (size_t)(end - begin);
        f->storages[k].device = buffer->space;
        f->storages[k].id = tn_is_lasting(buffer) && !command->unguarded ? 0 : UINT64_MAX;
        for (int i = 0; i < k; i++)
            if (command->operands[i].buffer == operand->buffer &&
                tn_same_layout(&command->operands[i], operand))
                f->tensors[k].storage = f->tensors[i].storage;
    }
    return &f->launch;
}

tn_status tn_run_command(const tn_trace *trace, const tn_command *command, char *const *buffers) {
    tn_frame f;
    const tn_launch *launch = make_placed_launch(&f, trace, command, buffers);
    return command->sliced ? tn_launch_slices(tn_gpu_open(command->device), launch)
                           : tn_run_on(command->device, launch);
}

typedef struct {
    const tn_schedule *schedule;
    const tn_row_group *group;
    char *const *buffers;
    char *own;
    atomic_bool failed;
} group_run;

static tn_site site_of_block(const group_run *run, int64_t block, int part) {
    const tn_row_group *group = run->group;
    int64_t share = group->rows / group->blocks, extra = group->rows % group->blocks;
    int64_t first = block * share + block * extra / group->blocks,
            next = (block + 1) * share + (block + 1) * extra / group->blocks;
    return (tn_site){run->buffers,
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
    tn_hold_blocks(true);
    for (int64_t block = begin; block < end && !run->failed; block++) {
        tn_site s = site_of_block(run, block, part);
        for (int i = 0; i < group->count; i++)
            if (run_at(&commands[i], &s, group))
                run->failed = true;
    }
    tn_hold_blocks(false);
    tn_keep_to_one_thread(false);
}

void tn_place_temporaries(const tn_trace *trace, char **buffers, tn_device space, char *memory) {
    for (int i = 0; i < trace->buffer_count; i++)
        if (trace->buffers[i].kind == TN_BUFFER_TEMPORARY && trace->buffers[i].space == space)
            buffers[i] = memory + trace->buffers[i].place;
}

/* Copies of what undoable commands overwrote, the latest first. */
typedef struct tn_backup {
    struct tn_backup *earlier;
    const tn_command *command;
    const tn_operand *place;
    tn_tensor *values; /* of the scope's */
} backup;

static void acquire(pthread_mutex_t *lock) {
    if (lock)
        pthread_mutex_lock(lock);
}

static void release(pthread_mutex_t *lock) {
    if (lock)
        pthread_mutex_unlock(lock);
}

static tn_status copy_backup(const tn_schedule_run *run, const backup *saved, bool back) {
    tn_command only = {.input_count = 1, .operands = (tn_operand *)saved->place, .unguarded = true};
    tn_frame f;
    make_placed_launch(&f, &run->schedule->trace, &only, run->buffers);
    tn_tensor *ends[2] = {f.tensors, saved->values};
    tn_program program;
    tn_program_copy(&program, saved->place->dtype, saved->place->dtype);
    return tn_run_on(saved->command->device,
                     TN_PROGRAM_LAUNCH("copy", &program, (tn_tensors){ends + back, 1},
                                       (tn_tensors){ends + !back, 1}));
}

static tn_status back_up(tn_schedule_run *run, const tn_command *command) {
    const tn_trace *trace = &run->schedule->trace;
    for (int k = 0; k < command->output_count; k++) {
        const tn_operand *output = &tn_outputs_of(command)[k];
        if (!tn_is_lasting(&trace->buffers[output->buffer]))
            continue;
        backup *saved = tn_scope_alloc(1, sizeof *saved);
        if (!saved)
            return TN_ERROR_OUT_OF_MEMORY;
        *saved = (backup){
            run->saved, command, output,
            tn_empty_on(command->device, tn_operand_shape(output), output->dtype, TN_ROW_MAJOR)};
        TN_TRY(tn_status_of(saved->values));
        TN_TRY(copy_backup(run, saved, false));
        run->saved = saved;
    }
    return TN_OK;
}

static tn_status run_group(const tn_schedule_run *run, const tn_row_group *group) {
    group_run blocks = {run->schedule, group, run->buffers,
                        run->memory + run->schedule->shared_bytes, false};
    tn_parallel(group->parts, group->blocks, run_blocks, &blocks);
    return blocks.failed ? tn_fail_no_memory() : TN_OK;
}

static tn_status run_alone(tn_schedule_run *run, const tn_command *command) {
    acquire(command->lock);
    tn_status status = command->undoable ? back_up(run, command) : TN_OK;
    if (status == TN_OK)
        status = command->away ? tn_run_command(&run->schedule->trace, command, run->buffers)
                               : run_at(command, &(tn_site){.buffers = run->buffers}, NULL);
    release(command->lock);
    return status;
}

tn_status tn_run_steps(tn_schedule_run *run, int first, int end) {
    const tn_schedule *schedule = run->schedule;
    for (int i = first; i < end; i = tn_step_end(schedule, i)) {
        const tn_command *command = &schedule->trace.commands[i];
        TN_TRY(command->kernel
                   ? tn_launch_joint_kernel(schedule, &schedule->kernels[command->kernel - 1],
                                            run->buffers, run->gpu_work)
               : command->group ? run_group(run, &schedule->groups[command->group - 1])
                                : run_alone(run, command));
    }
    return TN_OK;
}

tn_status tn_run_schedule(const tn_schedule *schedule, char **buffers, tn_storage *const *results) {
    TN_TRY(tn_refresh_weights(schedule, buffers));
    tn_schedule_run run = {.schedule = schedule,
                           .results = results,
                           .buffers = buffers,
                           .memory = tn_block_alloc((size_t)schedule->work_bytes)};
    if (!run.memory)
        return TN_ERROR_OUT_OF_MEMORY;
    tn_place_temporaries(&schedule->trace, buffers, TN_CPU, run.memory);
    tn_status status = schedule->queueing ? tn_queue_steps(&run)
                                          : tn_run_steps(&run, 0, schedule->trace.command_count);
    if (status)
        tn_abandon_collectives();
    for (const backup *saved = run.saved; status && saved; saved = saved->earlier) {
        acquire(saved->command->lock);
        copy_backup(&run, saved, true);
        release(saved->command->lock);
    }
    tn_block_free(run.memory);
    return status;
}

/* Whether the host waits for a GPU, and so may learn of a bad index that it met. */
static bool waits(const tn_trace *trace, const tn_command *command) {
    if (command->device == TN_CPU)
        return command->away;
    if (command->primitive != TN_PRIMITIVE_TRANSFER)
        return !tn_gpu_has(command->primitive);
    tn_device from = tn_device_for(tn_space_of(trace, command->operands));
    return from != TN_CPU && from != tn_space_of(trace, tn_outputs_of(command));
}

void tn_mark_commands(tn_trace *trace) {
    bool check_follows = false, wait_follows = false, report_follows = false;
    for (int i = trace->command_count - 1; i >= 0; i--) {
        tn_command *command = &trace->commands[i];
        bool on_host = command->device == TN_CPU;
        command->away = !tn_runs_at_home(trace, command);
        command->undoable = (check_follows || (on_host ? wait_follows : report_follows)) &&
                            tn_needs_undoing(trace, command);
        check_follows |= on_host && tn_checks_indices(command);
        wait_follows |= waits(trace, command);
        report_follows |= wait_follows && tn_checks_indices(command);
        for (int k = 0; k < tn_operand_count(command); k++) {
            const tn_storage *storage = trace->buffers[command->operands[k].buffer].storage;
            command->lock = storage && storage->lock ? storage->lock : command->lock;
        }
    }
}
