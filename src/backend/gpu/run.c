/* Sending a launch to its kernel, its library or the host, and the copies that primitives share. */
#include "backend/cpu/cpu.h"
#include "backend/gpu/primitives.h"
#include "backend/gpu/state.h"
#include "backend/gpu/timing.h"
#include "core/memory.h"
#include "core/storage.h"
#include "kernel/program.h"

static tn_gpu_primitive *const kernels[TN_PRIMITIVE_COUNT] = {
    [TN_PRIMITIVE_RAW] = tn_gpu_raw,         [TN_PRIMITIVE_PROGRAM] = tn_gpu_program,
    [TN_PRIMITIVE_REDUCE] = tn_gpu_reduce,   [TN_PRIMITIVE_ARG_REDUCE] = tn_gpu_arg_reduce,
    [TN_PRIMITIVE_RANDOM] = tn_gpu_random,   [TN_PRIMITIVE_NORM] = tn_gpu_norm,
    [TN_PRIMITIVE_SCAN] = tn_gpu_scan,       [TN_PRIMITIVE_SORT] = tn_gpu_sort,
    [TN_PRIMITIVE_SEARCH] = tn_gpu_search,   [TN_PRIMITIVE_GATHER] = tn_gpu_gather,
    [TN_PRIMITIVE_SCATTER] = tn_gpu_scatter, [TN_PRIMITIVE_NONZERO] = tn_gpu_nonzero,
    [TN_PRIMITIVE_POOL] = tn_gpu_pool,       [TN_PRIMITIVE_MATMUL] = tn_gpu_matmul,
    [TN_PRIMITIVE_CONV] = tn_gpu_conv,       [TN_PRIMITIVE_ATTENTION] = tn_gpu_attention,
};

bool tn_gpu_has(tn_primitive primitive) {
    return kernels[primitive] != NULL;
}

tn_tensor *tn_gpu_tensor(tn_gpu *gpu, tn_ints shape, tn_dtype dtype, const int64_t *order) {
    tn_tensor *t = tn_tensor_new("copy", shape, dtype, order);
    if (t && (t->storage = tn_storage_bare((size_t)(t->count * tn_itemsize(dtype)), UINT64_MAX)) &&
        tn_gpu_allocate(t->storage, gpu->device) == TN_OK)
        return t;
    tn_release(t);
    return NULL;
}

static tn_status run_program(tn_gpu *gpu, const tn_program *program, tn_tensors inputs,
                             tn_tensor *target) {
    if (target->count == 0)
        return TN_OK;
    return tn_gpu_run(gpu, TN_PROGRAM_LAUNCH("copy", program, inputs, (tn_tensors){&target, 1}));
}

tn_status tn_gpu_copy(tn_gpu *gpu, tn_tensor *target, tn_tensor *source) {
    tn_program program;
    tn_program_copy(&program, source->dtype, target->dtype);
    return run_program(gpu, &program, (tn_tensors){&source, 1}, target);
}

tn_status tn_gpu_zero(tn_gpu *gpu, tn_tensor *target) {
    tn_program program;
    tn_program_begin(&program, target->dtype);
    tn_emit_store(&program, tn_emit_constant(&program, 0, target->dtype));
    return run_program(gpu, &program, (tn_tensors){NULL, 0}, target);
}

static tn_tensor *dense_target(tn_gpu *gpu, tn_tensor *target, tn_dtype dtype,
                               const int64_t *order) {
    return target->storage->device != TN_CPU && tn_cpu_is_dense_as(target, dtype, order)
               ? tn_retain(target)
               : tn_gpu_tensor(gpu, tn_shape_of(target), dtype, order);
}

tn_tensor *tn_gpu_aligned_target(tn_gpu *gpu, tn_tensor *target, const int64_t *order,
                                 uintptr_t alignment) {
    return (uintptr_t)tn_address(target) % alignment
               ? tn_gpu_tensor(gpu, tn_shape_of(target), target->dtype, order)
               : dense_target(gpu, target, target->dtype, order);
}

/* Consumes `target`, which may be `source` itself or NULL. */
static tn_tensor *filled(tn_gpu *gpu, tn_tensor *target, tn_tensor *source) {
    if (!target || target == source || tn_gpu_copy(gpu, target, source) == TN_OK)
        return target;
    tn_release(target);
    return NULL;
}

tn_tensor *tn_gpu_dense(tn_gpu *gpu, tn_tensor *source, tn_dtype dtype, const int64_t *order) {
    return filled(gpu, dense_target(gpu, source, dtype, order), source);
}

tn_tensor *tn_gpu_aligned(tn_gpu *gpu, tn_tensor *source, const int64_t *order,
                          uintptr_t alignment) {
    return filled(gpu, tn_gpu_aligned_target(gpu, source, order, alignment), source);
}

static bool needs_upload(const tn_launch *launch, const tn_tensor *input) {
    return input->storage->device == TN_CPU && launch->primitive != TN_PRIMITIVE_RANDOM &&
           !(launch->primitive == TN_PRIMITIVE_PROGRAM && tn_holds_one_value(input));
}

static bool needs_stand_in(const tn_gpu *gpu, const tn_launch *launch, const tn_tensor *output) {
    return launch->primitive != TN_PRIMITIVE_PROGRAM && launch->primitive != TN_PRIMITIVE_SCATTER &&
           tn_gpu_guard(gpu, output) != UINT64_MAX;
}

/* A row-major copy on the GPU. One value stays one, and is broadcast. */
static tn_tensor *upload(tn_gpu *gpu, tn_tensor *input) {
    static const int64_t no_strides[TN_MAX_RANK];
    bool single = input->count > 1 && tn_holds_one_value(input);
    tn_tensor *values =
        single ? tn_tensor_view(input, (tn_ints){0}, NULL, input->offset) : tn_retain(input);
    tn_tensor *dense = values ? tn_cpu_dense(values, input->dtype, NULL) : NULL;
    tn_tensor *copy = dense ? tn_gpu_tensor(gpu, tn_shape_of(dense), input->dtype, NULL) : NULL;
    tn_tensor *result = NULL;
    if (copy && !tn_gpu_upload(gpu, tn_address(copy), tn_address(dense), copy->storage->bytes))
        result = single ? tn_tensor_view(copy, tn_shape_of(input), no_strides, 0) : tn_retain(copy);
    tn_release(values);
    tn_release(dense);
    tn_release(copy);
    return result;
}

static tn_tensor *stand_in(tn_gpu *gpu, const tn_tensor *output) {
    int64_t order[TN_MAX_RANK];
    tn_stride_order(tn_shape_of(output), output->strides, order);
    return tn_gpu_tensor(gpu, tn_shape_of(output), output->dtype, order);
}

static tn_status run_kernel(tn_gpu *gpu, const tn_launch *launch) {
    const tn_gpu_driver *driver = gpu->state->driver;
    tn_gpu_library *library = launch->primitive == TN_PRIMITIVE_MATMUL      ? driver->matmul
                              : launch->primitive == TN_PRIMITIVE_CONV      ? driver->conv
                              : launch->primitive == TN_PRIMITIVE_ATTENTION ? driver->attention
                                                                            : NULL;
    bool done = false;
    if (library)
        TN_TRY(library(gpu, launch, &done));
    return done ? TN_OK : kernels[launch->primitive](gpu, launch);
}

/* `operands` is for the inputs and then the outputs that the kernel is given. */
static tn_status run_on_substitutes(tn_gpu *gpu, const tn_launch *launch, tn_tensor **operands) {
    tn_tensor **outputs = operands + launch->inputs.count;
    for (int i = 0; i < launch->inputs.count; i++) {
        tn_tensor *input = launch->inputs.values[i];
        if (!(operands[i] = needs_upload(launch, input) ? upload(gpu, input) : tn_retain(input)))
            return tn_raised();
    }
    for (int i = 0; i < launch->outputs.count; i++) {
        tn_tensor *output = launch->outputs.values[i];
        outputs[i] =
            needs_stand_in(gpu, launch, output) ? stand_in(gpu, output) : tn_retain(output);
        if (!outputs[i])
            return tn_raised();
    }
    tn_launch changed = *launch;
    changed.inputs.values = operands;
    changed.outputs.values = outputs;
    TN_TRY(run_kernel(gpu, &changed));
    for (int i = 0; i < launch->outputs.count; i++)
        if (outputs[i] != launch->outputs.values[i])
            TN_TRY(tn_gpu_copy(gpu, launch->outputs.values[i], outputs[i]));
    return TN_OK;
}

static tn_status run_on_device(tn_gpu *gpu, const tn_launch *launch) {
    bool ready = true;
    for (int i = 0; i < launch->inputs.count; i++)
        ready &= !needs_upload(launch, launch->inputs.values[i]);
    for (int i = 0; i < launch->outputs.count; i++)
        ready &= !needs_stand_in(gpu, launch, launch->outputs.values[i]);
    if (ready)
        return run_kernel(gpu, launch);
    int count = launch->inputs.count + launch->outputs.count;
    tn_tensor **operands = tn_calloc((size_t)count, sizeof *operands);
    if (!operands)
        return TN_ERROR_OUT_OF_MEMORY;
    tn_status status = run_on_substitutes(gpu, launch, operands);
    for (int i = 0; i < count; i++)
        tn_release(operands[i]);
    tn_free(operands);
    return status;
}

static tn_status run_timed(tn_gpu *gpu, const tn_launch *launch) {
    TN_TRY(tn_gpu_enter(gpu));
    bool has_kernel = tn_gpu_has(launch->primitive);
    const char *kind = has_kernel ? tn_primitive_name(launch->primitive) : "host";
    bool timed = tn_gpu_begin_span(gpu, launch->op, kind, tn_shape_of(launch->outputs.values[0]));
    tn_status status = has_kernel ? run_on_device(gpu, launch) : tn_gpu_visit_host(gpu, launch);
    if (timed)
        tn_gpu_end_span(gpu);
    return tn_gpu_leave(gpu, status);
}

static bool any_shared(tn_tensors tensors) {
    for (int i = 0; i < tensors.count; i++)
        if (tn_is_shared_space(tensors.values[i]->storage->device))
            return true;
    return false;
}

tn_status tn_gpu_run(tn_gpu *gpu, const tn_launch *launch) {
    if (gpu->device == TN_CUDA || !(any_shared(launch->inputs) || any_shared(launch->outputs)))
        return run_timed(gpu, launch);
    /* The first CUDA device's queue orders all use of pinned and managed memory. */
    tn_gpu *first = tn_gpu_if_open(TN_CUDA);
    TN_TRY(tn_cuda_follow(gpu, first));
    TN_TRY(run_timed(gpu, launch));
    return tn_cuda_follow(first, gpu);
}
