/* Export to DLPack and import from it. */
#include "io/dlpack.h"

#include "backend/gpu/state.h"
#include "core/memory.h"
#include "core/thread.h"
#include "graph/op.h"
#include "io/loan.h"

#include <tenon/tenon.h>

/* What an export allocates. The consumer gets one of the two structs. */
typedef struct {
    DLManagedTensorVersioned versioned;
    DLManagedTensor legacy;
    tn_loan loan;
    tn_gpu *shared_with; /* where a stream that ours does not follow may be using the memory */
} parcel;

DLDevice tn_dlpack_device(tn_device space) {
    return tn_is_cuda(space)     ? (DLDevice){TN_DL_CUDA, (int32_t)(space - TN_CUDA)}
           : tn_is_gpu(space)    ? (DLDevice){TN_DL_OPENCL, (int32_t)(space - TN_OPENCL)}
           : space == TN_MANAGED ? (DLDevice){TN_DL_CUDA_MANAGED, 0}
                                 : (DLDevice){TN_DL_CPU, 0};
}

static void delete_parcel(parcel *p) {
    if (p->shared_with)
        tn_cuda_drain(p->shared_with, true);
    tn_loan_end(&p->loan);
    tn_free(p);
}

static void delete_versioned(DLManagedTensorVersioned *managed) {
    delete_parcel(managed->manager_ctx);
}

static void delete_legacy(DLManagedTensor *managed) {
    delete_parcel(managed->manager_ctx);
}

static uint8_t type_code(tn_dtype dtype) {
    return dtype == TN_BOOL                      ? TN_DL_BOOL
           : dtype == TN_BF16                    ? TN_DL_BFLOAT
           : tn_isdtype(dtype, TN_KIND_SIGNED)   ? TN_DL_INT
           : tn_isdtype(dtype, TN_KIND_UNSIGNED) ? TN_DL_UINT
           : tn_isdtype(dtype, TN_KIND_FLOAT)    ? TN_DL_FLOAT
                                                 : TN_DL_COMPLEX;
}

/* DLPack allows negative strides, but PyTorch aborts on them. */
static bool is_reversed(const tn_tensor *t) {
    for (int i = 0; i < t->rank; i++)
        if (t->strides[i] < 0)
            return true;
    return false;
}

static tn_status lend_copy(tn_loan *loan, tn_tensor *t) {
    struct tn_trace *trace = tn_this_thread.trace;
    tn_this_thread.trace = NULL; /* the consumer needs the values now */
    tn_scope_begin();
    tn_tensor *copy = tn_copy_in_order(tn_result(tn_tensor_alias(t)), TN_ROW_MAJOR);
    tn_this_thread.trace = trace;
    if (!copy->error)
        tn_loan_begin(loan, copy);
    return tn_scope_end_status();
}

static tn_status lend(tn_loan *loan, tn_tensor *t, tn_copy_policy copy, bool must_be_writable) {
    const char *obstacle = t->conj ? "conjugated" : is_reversed(t) ? "reversed" : NULL;
    if (!obstacle && copy != TN_COPY_ALWAYS) {
        TN_TRY(tn_loan_begin(loan, t));
        if (loan->writable || !must_be_writable)
            return TN_OK;
        tn_loan_end(loan);
        obstacle = "read-only";
    }
    if (copy == TN_COPY_NEVER)
        return tn_fail(TN_ERROR_BAD_ARGUMENT, "to_dlpack",
                       "a %s view cannot be exported without a copy", obstacle);
    return lend_copy(loan, t);
}

static parcel *pack(tn_tensor *t, tn_copy_policy copy, bool must_be_writable) {
    if (tn_check_tensors("to_dlpack", TN_TENSORS(t)) || tn_check_readable("to_dlpack", t))
        return NULL;
    if (tn_device_of(t) >= TN_OPENCL) {
        tn_fail(TN_ERROR_NO_COMPATIBLE_DEVICE, "to_dlpack",
                "no other library can use the memory of %s; move the tensor to the CPU first",
                tn_device_name(tn_device_of(t)));
        return NULL;
    }
    parcel *p = tn_calloc(1, sizeof *p);
    if (!p || lend(&p->loan, t, copy, must_be_writable)) {
        tn_free(p);
        return NULL;
    }
    tn_tensor *view = p->loan.view;
    DLTensor elements = {.data = view->count ? tn_address(view) : NULL,
                         .device = tn_dlpack_device(tn_device_of(view)),
                         .ndim = view->rank,
                         .dtype = {type_code(t->dtype), (uint8_t)(8 * tn_itemsize(t->dtype)), 1},
                         .shape = view->shape,
                         .strides = view->strides};
    uint64_t flags = (p->loan.writable ? 0 : TN_DL_READ_ONLY) |
                     (view->storage == t->storage ? 0 : TN_DL_IS_COPIED);
    p->versioned = (DLManagedTensorVersioned){
        {TN_DL_MAJOR, TN_DL_MINOR}, p, delete_versioned, flags, elements};
    p->legacy = (DLManagedTensor){elements, p, delete_legacy};
    return p;
}

static tn_status hand_over(parcel *p, intptr_t stream) {
    tn_device space = tn_device_of(p->loan.view);
    if (!tn_is_cuda(space))
        return tn_synchronize(space);
    tn_gpu *gpu = tn_gpu_open(space);
    if (!gpu)
        return tn_raised();
    if (stream == TN_DL_DEFAULT_STREAM || stream == TN_DL_NO_ORDER)
        return TN_OK;
    p->shared_with = gpu;
    return stream == TN_DL_ANY_STREAM ? tn_gpu_wait(gpu) : tn_cuda_hand_over(gpu, (void *)stream);
}

void *tn_export_dlpack(tn_tensor *t, tn_copy_policy copy, bool versioned, intptr_t stream) {
    parcel *p = pack(t, copy, !versioned);
    if (!p)
        return NULL;
    if (hand_over(p, stream) == TN_OK)
        return versioned ? (void *)&p->versioned : &p->legacy;
    delete_parcel(p);
    return NULL;
}

DLManagedTensorVersioned *tn_to_dlpack(tn_tensor *t, tn_copy_policy copy) {
    return tn_export_dlpack(t, copy, true, TN_DL_ANY_STREAM);
}

DLManagedTensor *tn_to_dlpack_legacy(tn_tensor *t, tn_copy_policy copy) {
    return tn_export_dlpack(t, copy, false, TN_DL_ANY_STREAM);
}

/* TN_META for memory that Tenon cannot use. */
static tn_device space_of(DLDevice device) {
    switch (device.device_type) {
    case TN_DL_CPU:
    case TN_DL_CUDA_HOST:
    case TN_DL_ROCM_HOST:
        return TN_CPU;
    case TN_DL_CUDA:
        return (uint32_t)device.device_id < TN_MAX_GPUS ? TN_CUDA + device.device_id : TN_META;
    case TN_DL_CUDA_MANAGED:
        return TN_MANAGED;
    default:
        return TN_META;
    }
}

/* The producer may reuse the memory at once, on a stream of its own. */
static void finish_with(const DLTensor *elements) {
    tn_gpu *gpu = tn_gpu_if_open(tn_device_for(space_of(elements->device)));
    if (gpu)
        tn_cuda_drain(gpu, false);
}

static void release_versioned(void *context) {
    DLManagedTensorVersioned *managed = context;
    if (managed->version.major == TN_DL_MAJOR && managed->deleter != delete_versioned)
        finish_with(&managed->dl_tensor);
    if (managed->deleter)
        managed->deleter(managed);
}

static void release_legacy(void *context) {
    DLManagedTensor *managed = context;
    if (managed->deleter != delete_legacy)
        finish_with(&managed->dl_tensor);
    if (managed->deleter)
        managed->deleter(managed);
}

static tn_status check_import(const DLTensor *elements, tn_dtype *dtype) {
    if (space_of(elements->device) == TN_META)
        return tn_fail(TN_ERROR_NO_COMPATIBLE_DEVICE, "from_dlpack",
                       "the memory is on DLPack's device type %d; move it to the CPU first",
                       elements->device.device_type);
    TN_TRY(tn_check_device(space_of(elements->device)));
    for (*dtype = 0; *dtype < TN_DTYPE_COUNT; ++*dtype)
        if (elements->dtype.code == type_code(*dtype) &&
            elements->dtype.bits == 8 * tn_itemsize(*dtype) && elements->dtype.lanes == 1)
            break;
    if (*dtype == TN_DTYPE_COUNT)
        return tn_fail(TN_ERROR_UNSUPPORTED_DTYPE, "from_dlpack",
                       "no dtype has DLPack's type code %d with %d bits and %d lanes",
                       elements->dtype.code, elements->dtype.bits, elements->dtype.lanes);
    int64_t count;
    TN_TRY(
        tn_check_shape("from_dlpack", (tn_ints){elements->shape, elements->ndim}, *dtype, &count));
    return count ? tn_check_pointer("from_dlpack", "data", elements->data) : TN_OK;
}

static tn_tensor *copy_misaligned(const DLTensor *elements, const char *data, tn_dtype dtype) {
    int64_t strides[TN_MAX_RANK];
    for (int i = 0; elements->strides && i < elements->ndim; i++)
        if (__builtin_mul_overflow(elements->strides[i], tn_itemsize(dtype), &strides[i]))
            return tn_error_tensor(TN_ERROR_OVERFLOW, "from_dlpack",
                                   "the stride of axis %d overflows 64 bits", i);
    return tn_copy_foreign("from_dlpack", data, (tn_ints){elements->shape, elements->ndim},
                           elements->strides ? strides : NULL, dtype, false);
}

/* Ends the producer's loan, of which `result` needs nothing. */
static tn_tensor *released(const tn_wrap_options *owner, tn_tensor *result) {
    owner->release(owner->context);
    return result;
}

static tn_tensor *wrap(const DLTensor *elements, tn_wrap_options owner, tn_copy_policy copy) {
    tn_dtype dtype = TN_BOOL;
    if (check_import(elements, &dtype))
        return released(&owner, tn_failure());
    char *data = elements->data ? (char *)elements->data + elements->byte_offset : NULL;
    owner.strides = elements->strides;
    tn_device space = space_of(elements->device);
    if ((uintptr_t)data % (uintptr_t)tn_itemsize(tn_real_dtype(dtype)) == 0) {
        tn_tensor *t = tn_wrap(data, (tn_ints){elements->shape, elements->ndim}, dtype, &owner);
        if (!t->error)
            t->storage->device = space;
        return t;
    }
    if (copy != TN_COPY_NEVER && space == TN_CPU)
        return released(&owner, copy_misaligned(elements, data, dtype));
    return released(&owner, tn_error_tensor(TN_ERROR_BAD_ARGUMENT, "from_dlpack",
                                            "address %p is not aligned for %s, which needs a copy",
                                            (void *)data, tn_dtype_name(dtype)));
}

/* `ours` is the parcel that `elements` came in, if Tenon exported them. */
static tn_tensor *unpack(const DLTensor *elements, const parcel *ours, tn_wrap_options owner,
                         tn_copy_policy copy) {
    tn_scope_begin();
    tn_tensor *t = ours ? released(&owner, tn_result(tn_tensor_alias(ours->loan.view)))
                        : wrap(elements, owner, copy);
    return tn_scope_end_with(copy == TN_COPY_ALWAYS ? tn_copy(t) : t);
}

tn_tensor *tn_from_dlpack(DLManagedTensorVersioned *managed, tn_copy_policy copy) {
    if (tn_check_pointer("from_dlpack", "managed", managed))
        return tn_failure();
    tn_wrap_options owner = {.release = release_versioned, .context = managed};
    if (managed->version.major != TN_DL_MAJOR)
        return released(&owner, tn_error_tensor(TN_ERROR_BAD_ARGUMENT, "from_dlpack",
                                                "the tensor is of DLPack %u, not %d",
                                                managed->version.major, TN_DL_MAJOR));
    owner.read_only = managed->flags & TN_DL_READ_ONLY;
    bool ours = managed->deleter == delete_versioned;
    return unpack(&managed->dl_tensor, ours ? managed->manager_ctx : NULL, owner, copy);
}

tn_tensor *tn_from_dlpack_legacy(DLManagedTensor *managed, tn_copy_policy copy) {
    if (tn_check_pointer("from_dlpack", "managed", managed))
        return tn_failure();
    tn_wrap_options owner = {.release = release_legacy, .context = managed};
    bool ours = managed->deleter == delete_legacy;
    return unpack(&managed->dl_tensor, ours ? managed->manager_ctx : NULL, owner, copy);
}
