/* Running a schedule, a step at a time: a step is a joint kernel, a group, or one command. */
#ifndef TN_COMPILE_EXECUTE_H
#define TN_COMPILE_EXECUTE_H

#include "compile/gpu/joint.h"

/* Runs everything. `buffers` has the address of each but the temporaries, which this fills in.
 * `results` has the storage of each output buffer; this gives those outside main memory their data.
 */
tn_status tn_run_schedule(const tn_schedule *schedule, char **buffers, tn_storage *const *results);

/* Runs one command on whole buffers, given the address of each. */
tn_status tn_run_command(const tn_trace *trace, const tn_command *command, char *const *buffers);

typedef struct {
    const tn_schedule *schedule;
    char **buffers;
    tn_storage *const *results;
    char *memory, *gpu_work; /* the blocks in main memory, and on the schedule's GPU */
    struct tn_backup *saved; /* what to put back after an error */
} tn_schedule_run;

/* The command after the step that starts at `first`. */
static inline int tn_step_end(const tn_schedule *schedule, int first) {
    const tn_command *command = &schedule->trace.commands[first];
    if (command->kernel)
        return first + schedule->kernels[command->kernel - 1].count;
    return first + (command->group ? schedule->groups[command->group - 1].count : 1);
}

/* Runs the steps from the command `first` up to the command `end`. */
tn_status tn_run_steps(tn_schedule_run *run, int first, int end);

void tn_place_temporaries(const tn_trace *trace, char **buffers, tn_device space, char *memory);

/* Whether a command needs nothing but the schedule's GPU, which the host does not wait for. */
bool tn_stays_on_gpu(const tn_schedule *schedule, const tn_command *command);

/* Runs all the steps of a schedule that uses more than main memory. */
tn_status tn_queue_steps(tn_schedule_run *run);
void tn_queueing_free(struct tn_queueing *queueing);

/* Storage for a plan to keep, in any space. NULL after raising. */
tn_storage *tn_storage_in(tn_device space, size_t bytes);

/* Fills a storage outside main memory with zeros. */
tn_status tn_clear_storage(tn_storage *storage);

#endif
