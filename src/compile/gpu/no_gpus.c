/* What a small build has in place of the passes and steps that serve only a GPU. Every command and
 * buffer of its traces is the CPU's, so those passes would change nothing. */
#include "compile/execute.h"
#include "compile/gpu/blocks.h"
#include "compile/gpu/slices.h"
#include "core/storage.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

#define IDLE_PASS(name, type)      \
    tn_status name(type *unused) { \
        return TN_OK;              \
    }

IDLE_PASS(tn_expand_outer_products, tn_trace)
IDLE_PASS(tn_read_through_casts, tn_trace)
IDLE_PASS(tn_attend_in_place, tn_trace)
IDLE_PASS(tn_slice_products, tn_trace)
IDLE_PASS(tn_pad_rows, tn_trace)
IDLE_PASS(tn_undo_on_gpus, tn_trace)
IDLE_PASS(tn_hoist_host_work, tn_schedule)
IDLE_PASS(tn_form_waves, tn_schedule)
IDLE_PASS(tn_keep_factors_near, tn_schedule)
IDLE_PASS(tn_write_joint_kernels, tn_schedule)
IDLE_PASS(tn_prepare_queueing, tn_schedule)

void tn_queueing_free(struct tn_queueing *queueing) {}

tn_storage *tn_storage_in(tn_device space, size_t bytes) {
    return tn_check_device(space) ? NULL : tn_storage_new(bytes, 0);
}

/* The rest is called only for a GPU's commands. */

tn_status tn_clear_storage(tn_storage *storage) {
    return tn_check_device(storage->device);
}

tn_status tn_queue_steps(tn_schedule_run *run) {
    return tn_check_device(run->schedule->gpu);
}

tn_status tn_launch_joint_kernel(const tn_schedule *schedule, const tn_joint_kernel *kernel,
                                 char *const *buffers, char *work) {
    return tn_check_device(schedule->gpu);
}

tn_status tn_launch_slices(tn_gpu *gpu, const tn_launch *launch) {
    return tn_check_device(gpu->device);
}

tn_status tn_flatten_sum(tn_trace *trace, tn_command *command) {
    return TN_OK;
}

int tn_find_gpu_splits(const tn_trace *trace, const tn_gpu_load *load, const tn_command *command,
                       tn_split splits[TN_MAX_SPLITS]) {
    return 0;
}

double tn_gpu_saving(const tn_gpu_load *load, const tn_command *command, const tn_split *split,
                     int64_t rows, tn_gpu_load *after) {
    return 0;
}

tn_row_group tn_choose_gpu_blocks(const tn_gpu_load *load, int64_t live_bytes) {
    return (tn_row_group){0};
}
