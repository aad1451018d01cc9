/* The CPU back end's table, and the copies that its primitives share. */
#include "backend/cpu/cpu.h"

#include "kernel/program.h"

#define ENTRY(ID, name) [TN_PRIMITIVE_##ID] = tn_cpu_##name,
const tn_backend tn_cpu_backend = {{TN_PRIMITIVES(ENTRY)}};

tn_status tn_cpu_copy(tn_tensor *target, tn_tensor *source) {
    if (target->count == 0)
        return TN_OK;
    tn_program program;
    tn_program_copy(&program, source->dtype, target->dtype);
    return tn_cpu_program(&(tn_launch){TN_PRIMITIVE_PROGRAM,
                                       "copy",
                                       &program,
                                       tn_program_size(&program),
                                       {&source, 1},
                                       {&target, 1}});
}

tn_tensor *tn_cpu_dense(tn_tensor *source, tn_dtype dtype, const int64_t *order) {
    int64_t strides[TN_MAX_RANK];
    tn_dense_strides(tn_shape_of(source), order, strides);
    bool ready = source->dtype == dtype && !source->conj;
    for (int i = 0; i < source->rank; i++)
        ready &= source->shape[i] == 1 || source->strides[i] == strides[i];
    if (ready)
        return tn_retain(source);
    tn_tensor *copy = tn_tensor_alloc("copy", tn_shape_of(source), dtype, order);
    if (copy && tn_cpu_copy(copy, source)) {
        tn_release(copy);
        return NULL;
    }
    return copy;
}
