/* Chooses a kernel for a box of a depthwise correlation. */
#include "backend/cpu/depthwise.h"

#include "core/integer.h"

#include <string.h>

enum { RUN_BYTES = 64, MOST_REPEATED_TAPS = 4096 };

static bool can_slide(const tn_window_axis *axes) {
    return axes[1].taps == 1 && axes[TN_HEIGHT].taps == 3 && axes[TN_HEIGHT].dilation == 1 &&
           axes[TN_WIDTH].taps == 3 && axes[TN_WIDTH].dilation == 1 && axes[TN_WIDTH].stride == 1;
}

/* How many windows of a row can be taken as the channels of one. */
static int64_t windows_in_run(const tn_correlation *job, const tn_box_task *task) {
    bool adjacent =
        job->windows.axes[TN_WIDTH].stride * task->source_strides[TN_WIDTH] == job->groups &&
        job->target.strides[TN_WIDTH] == job->groups && task->groups == job->groups;
    if (!adjacent || job->to_weights || tn_depth_of(job) > MOST_REPEATED_TAPS)
        return 1;
    return tn_least(RUN_BYTES / tn_itemsize(job->windows.dtype) / job->groups,
                    task->box.sizes[TN_WIDTH]);
}

static void repeat(char *to, const char *from, int64_t bytes, int64_t times) {
    for (int64_t i = 0; i < times; i++)
        memcpy(to + i * bytes, from, (size_t)bytes);
}

/* The last run of a row moves back to overlap the one before. */
static void multiply_runs(const tn_correlation *job, const tn_box_task *task,
                          const tn_depthwise_kernels *kernels, int64_t run) {
    int64_t itemsize = tn_itemsize(job->windows.dtype), bytes = job->groups * itemsize;
    int64_t width = task->box.sizes[TN_WIDTH], a_rows[TN_BOX_WINDOWS], c_rows[TN_BOX_WINDOWS];
    _Alignas(RUN_BYTES) char bias[RUN_BYTES];
    tn_gemm g = tn_box_product(job, task);
    for (int64_t tap = 0; tap < g.k; tap++)
        repeat(task->space + tap * RUN_BYTES, g.b.data + tap * bytes, bytes, run);
    g.b = (tn_matrix){task->space, RUN_BYTES / itemsize, 1};
    if (g.bias) {
        repeat(bias, g.bias, bytes, run);
        g.bias = bias;
    }
    g.m = 0, g.n = run * job->groups, g.a_rows = a_rows, g.c_rows = c_rows;
    for (int64_t row = 0; row < task->box.count; row += width) {
        for (int64_t i = 0; i < width; i += run, g.m++) {
            a_rows[g.m] = task->window_offsets[row + tn_least(i, width - run)];
            c_rows[g.m] = task->target_offsets[row + tn_least(i, width - run)];
        }
    }
    kernels->multiply(&g);
}

void tn_multiply_depthwise(void *context, const tn_box_task *task) {
    const tn_correlation *job = context;
    const tn_depthwise_kernels *kernels = job->windows.dtype == TN_F32
                                              ? TN_SIMD_PICK(tn_depthwise_f32)
                                              : TN_SIMD_PICK(tn_depthwise_f64);
    int64_t run = windows_in_run(job, task);
    if (run > 1) {
        multiply_runs(job, task, kernels, run);
    } else if (can_slide(job->windows.axes)) {
        kernels->slide(job, task);
    } else {
        tn_gemm g = tn_box_product(job, task);
        g.n = task->groups;
        kernels->multiply(&g);
    }
}
