/* Bad indices: the device's side of tn_gpu_fault. `fault` is the ADDRESS of the GPU's. */
#ifndef FAULT_CL
#define FAULT_CL

typedef struct {
    u64 stamp;
    i32 taken, check;
    i64 index, size;
    i32 axis, index_is_unsigned;
} fault_record;

/* `stamp` and `check` come from tn_gpu_begin_check. */
INLINE void report_fault(GLOBAL char *fault, u64 stamp, i32 check, i64 index, i64 size, i32 axis,
                         bool index_is_unsigned) {
    GLOBAL fault_record *record = (GLOBAL fault_record *)fault;
#if CUDA
    if (atomicCAS(&record->taken, 0, 1))
#else
    if (atomic_cmpxchg(&record->taken, 0, 1))
#endif
        return;
    record->check = check;
    record->index = index;
    record->size = size;
    record->axis = axis;
    record->index_is_unsigned = index_is_unsigned;
    record->stamp = stamp;
}

/* `guard` comes from tn_gpu_guard. */
INLINE bool may_write(GLOBAL const char *fault, u64 guard) {
    return guard == ~(u64)0 || ((GLOBAL const fault_record *)fault)->stamp <= guard;
}

#endif
