/* The CPU back end's table, and the copies that its primitives share. */
#include "backend/cpu/cpu.h"

#include "kernel/program.h"

#define ENTRY(ID, name) [TN_PRIMITIVE_##ID] = tn_cpu_##name,
const tn_backend tn_cpu_backend = {{TN_PRIMITIVES(ENTRY)}, tn_cpu_prepare, tn_cpu_run_prepared};

static tn_status run_program(const tn_program *program, tn_tensors inputs, tn_tensor *target) {
    if (target->count == 0)
        return TN_OK;
    return tn_cpu_program(TN_PROGRAM_LAUNCH("copy", program, inputs, (tn_tensors){&target, 1}));
}

tn_status tn_cpu_copy(tn_tensor *target, tn_tensor *source) {
    tn_program program;
    tn_program_copy(&program, source->dtype, target->dtype);
    return run_program(&program, (tn_tensors){&source, 1}, target);
}

tn_status tn_cpu_raw(const tn_launch *launch) {
    return tn_fail(TN_ERROR_NO_COMPATIBLE_DEVICE, launch->op,
                   "a CUDA or OpenCL kernel does not run on the CPU; move its inputs to a GPU");
}

tn_status tn_cpu_transfer(const tn_launch *launch) {
    return tn_cpu_copy(launch->outputs.values[0], launch->inputs.values[0]);
}

tn_status tn_cpu_zero(tn_tensor *target) {
    tn_program program;
    tn_program_begin(&program, target->dtype);
    tn_emit_store(&program, tn_emit_constant(&program, 0, target->dtype));
    return run_program(&program, (tn_tensors){NULL, 0}, target);
}

bool tn_cpu_is_dense_as(const tn_tensor *target, tn_dtype dtype, const int64_t *order) {
    int64_t strides[TN_MAX_RANK];
    tn_dense_strides(tn_shape_of(target), order, strides);
    bool ready = target->dtype == dtype && !target->conj;
    for (int i = 0; i < target->rank; i++)
        ready &= target->shape[i] == 1 || target->strides[i] == strides[i];
    return ready;
}

tn_tensor *tn_cpu_dense_target(tn_tensor *target, tn_dtype dtype, const int64_t *order) {
    return tn_cpu_is_dense_as(target, dtype, order)
               ? tn_retain(target)
               : tn_tensor_alloc("copy", tn_shape_of(target), dtype, order);
}

tn_tensor *tn_cpu_dense(tn_tensor *source, tn_dtype dtype, const int64_t *order) {
    tn_tensor *dense = tn_cpu_dense_target(source, dtype, order);
    if (dense && dense != source && tn_cpu_copy(dense, source)) {
        tn_release(dense);
        return NULL;
    }
    return dense;
}
