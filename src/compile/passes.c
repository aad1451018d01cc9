/* Making a schedule of a trace, by running the passes in order. */
#include "compile/execute.h"
#include "core/memory.h"

/* Each is followed by tn_remove_dead where it leaves work that nothing needs. */
static tn_status (*const rewritings[])(tn_trace *) = {
    /* clang-format off */
    tn_rename_overwritten, tn_remove_dead,
    tn_lay_out_factors, tn_expand_outer_products, tn_simplify, tn_read_through_casts,
    tn_find_repeated_checks, tn_remove_dead,
    tn_attend_in_place, tn_pool_before_relu, tn_merge_sums, tn_remove_dead,
    tn_slice_products, tn_recompute, tn_remove_dead,
    tn_fuse, tn_remove_dead,
    tn_recompute, tn_remove_dead,
    tn_pad_rows
    /* clang-format on */
};

static tn_status (*const groupings[])(tn_schedule *) = {
    tn_form_groups, tn_form_waves, tn_find_private_buffers, tn_keep_factors_near};

tn_status tn_make_schedule(tn_schedule *schedule, bool keep_order) {
    for (size_t i = 0; !keep_order && i < sizeof rewritings / sizeof *rewritings; i++) {
        tn_scope_begin();
        rewritings[i](&schedule->trace);
        TN_TRY(tn_scope_end_status());
    }
    TN_TRY(keep_order ? TN_OK : tn_hoist_host_work(schedule));
    TN_TRY(tn_undo_on_gpus(&schedule->trace));
    tn_mark_commands(&schedule->trace);
    for (size_t i = 0; !keep_order && i < sizeof groupings / sizeof *groupings; i++)
        TN_TRY(groupings[i](schedule));
    TN_TRY(keep_order ? TN_OK : tn_pack_weights(schedule));
    TN_TRY(tn_plan_memory(schedule));
    TN_TRY(tn_write_joint_kernels(schedule));
    TN_TRY(keep_order ? TN_OK : tn_prepare_commands(schedule));
    return tn_prepare_queueing(schedule);
}

void tn_schedule_free(tn_schedule *schedule) {
    tn_queueing_free(schedule->queueing);
    tn_release_weights(schedule);
    tn_free_preparations(schedule);
    tn_trace_free(&schedule->trace);
    tn_free(schedule->groups);
    tn_free(schedule->works);
}

int tn_launch_count(const tn_schedule *schedule) {
    int count = schedule->trace.command_count;
    for (int i = 0; i < schedule->kernel_count; i++)
        count -= schedule->kernels[i].count - 1;
    return count;
}

int64_t tn_work_bytes(const tn_schedule *schedule) {
    int64_t bytes = schedule->work_bytes;
    for (int i = 0; i < schedule->work_count; i++)
        bytes += schedule->works[i].bytes;
    return bytes;
}
