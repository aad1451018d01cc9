/* NONZERO: a sum for the count, and a scan of the counts of short stretches for the positions. */
#include "backend/gpu/generic.h"
#include "kernel/reduce.h"

static tn_status count_true(tn_gpu *gpu, const tn_launch *launch) {
    int rank = launch->inputs.values[0]->rank;
    tn_reduce_params params = {rank ? UINT64_MAX >> (64 - rank) : 0, 1, TN_REDUCE_SUM, TN_I64,
                               .keepdims = false};
    return tn_gpu_run(gpu, &(tn_launch){TN_PRIMITIVE_REDUCE, launch->op, &params, sizeof params,
                                        launch->inputs, launch->outputs});
}

static tn_status find_true(tn_gpu *gpu, const tn_launch *launch, const tn_tensor *mask,
                           const tn_tensor *words, tn_tensor *counts) {
    const tn_tensor *positions = launch->outputs.values[0];
    tn_gpu_nest axes; /* every one of them, unmerged */
    axes.rank = mask->rank;
    for (int i = 0, axis = mask->rank - 1; axis >= 0; i++, axis--)
        axes.axes[i] = (tn_axis){mask->shape[axis], {axis * tn_gpu_step(positions, 0)}};
    nonzero_job job = {mask->count, words->count, positions->shape[1]};
    tn_gpu_generic kernel = {
        .name = "nonzero",
        .op = launch->op,
        .settings = {{"PACKS", true}, {"IS_ALIGNED", (uintptr_t)tn_address(mask) % 8 == 0}},
        .nests = {&axes},
        .operands = 1,
        .groups = {tn_gpu_groups_for(job.words, GROUP_SIZE)},
        TN_GPU_BUFFERS(tn_address(mask), tn_address(words), tn_address(counts),
                       tn_address(positions)),
        TN_GPU_JOB(job)};
    TN_TRY(tn_gpu_run_generic(gpu, &kernel));
    tn_scan_params params = {TN_SCAN_SUM, 0};
    TN_TRY(tn_gpu_scan(gpu, &(tn_launch){TN_PRIMITIVE_SCAN, launch->op, &params, sizeof params,
                                         TN_TENSORS(counts), TN_TENSORS(counts)}));
    kernel.settings[0].value = false;
    kernel.groups[0] = tn_gpu_groups_for(job.count, GROUP_SIZE);
    return tn_gpu_run_generic(gpu, &kernel);
}

tn_status tn_gpu_nonzero(tn_gpu *gpu, const tn_launch *launch) {
    if (launch->outputs.values[0]->rank == 0)
        return count_true(gpu, launch);
    tn_tensor *mask = tn_gpu_dense(gpu, launch->inputs.values[0], TN_BOOL, NULL);
    tn_ints shape = TN_SHAPE(tn_gpu_groups_for(launch->inputs.values[0]->count, MASK_WORD_BITS));
    tn_tensor *words = mask ? tn_gpu_tensor(gpu, shape, TN_U32, NULL) : NULL;
    tn_tensor *counts = words ? tn_gpu_tensor(gpu, shape, TN_I64, NULL) : NULL;
    tn_status status = counts ? find_true(gpu, launch, mask, words, counts) : tn_raised();
    tn_release(mask);
    tn_release(words);
    tn_release(counts);
    return status;
}
