/* A user's own kernel. It is given plain pointers to row-major elements. */
#include "kernel/raw.h"

#include "backend/gpu/primitives.h"
#include "backend/gpu/state.h"

#include <string.h>

static const char *source_in(const char *text, bool is_cuda) {
    const char *cuda = text + strlen(text) + 1;
    return is_cuda ? cuda : cuda + strlen(cuda) + 1;
}

static void write_cuda(FILE *source, const void *key) {
    fputs(source_in(key, true), source);
}

static void write_opencl(FILE *source, const void *key) {
    fputs(source_in(key, false), source);
}

tn_status tn_gpu_fail_parameters(const tn_gpu_call *call) {
    int64_t sizes[TN_MAX_KERNEL_VALUES];
    int count = (int)(call->values_size / sizeof(uint64_t));
    for (int i = 0; i < count; i++)
        sizes[i] = call->raw_sizes[i];
    return tn_fail(TN_ERROR_BAD_ARGUMENT, "run_kernel",
                   "the parameters of %s are not %d pointers and then values of %s bytes",
                   call->name, call->buffer_count, tn_ints_text((tn_ints){sizes, count}).text);
}

static tn_status run(tn_gpu *gpu, const tn_launch *launch, tn_tensor **held) {
    const tn_raw_params *params = launch->params;
    int inputs = launch->inputs.count, count = inputs + launch->outputs.count;
    char *buffers[TN_MAX_KERNEL_INPUTS + TN_MAX_KERNEL_OUTPUTS];
    uintptr_t alignment = gpu->state->driver->raw_alignment;
    for (int i = 0; i < count; i++) {
        tn_tensor *t = i < inputs ? launch->inputs.values[i] : launch->outputs.values[i - inputs];
        held[i] = (i < inputs ? tn_gpu_aligned : tn_gpu_aligned_target)(gpu, t, NULL, alignment);
        if (!held[i])
            return tn_raised();
        if (i >= inputs && params->zeroed)
            TN_TRY(tn_gpu_zero(gpu, held[i]));
        buffers[i] = tn_address(held[i]);
    }
    TN_TRY(
        tn_gpu_launch(gpu, &(tn_gpu_call){
                               .name = params->text,
                               .write = tn_is_cuda(gpu->device) ? write_cuda : write_opencl,
                               .key = params->text,
                               .key_size = launch->params_size - offsetof(tn_raw_params, text),
                               .groups = {params->groups[0], params->groups[1], params->groups[2]},
                               .threads = params->threads,
                               .dynamic_shared = params->shared_bytes,
                               .buffers = buffers,
                               .buffer_count = count,
                               .values = params->values,
                               .values_size = params->value_count * sizeof *params->values,
                               .raw_sizes = params->value_sizes,
                           }));
    for (int i = inputs; i < count; i++)
        if (held[i] != launch->outputs.values[i - inputs])
            TN_TRY(tn_gpu_copy(gpu, launch->outputs.values[i - inputs], held[i]));
    return TN_OK;
}

tn_status tn_gpu_raw(tn_gpu *gpu, const tn_launch *launch) {
    const tn_raw_params *params = launch->params;
    bool is_cuda = tn_is_cuda(gpu->device);
    if (!*source_in(params->text, is_cuda))
        return tn_fail(TN_ERROR_NO_COMPATIBLE_DEVICE, launch->op,
                       "%s has no %s source, which %s needs", params->text,
                       is_cuda ? "CUDA" : "OpenCL", tn_device_name(gpu->device));
    if (params->threads > gpu->max_threads)
        return tn_fail(TN_ERROR_BAD_ARGUMENT, launch->op,
                       "a group on %s has at most %d threads, not %d", tn_device_name(gpu->device),
                       gpu->max_threads, params->threads);
    tn_tensor *held[TN_MAX_KERNEL_INPUTS + TN_MAX_KERNEL_OUTPUTS] = {0};
    tn_status status = run(gpu, launch, held);
    for (size_t i = 0; i < sizeof held / sizeof *held; i++)
        tn_release(held[i]);
    return status;
}
