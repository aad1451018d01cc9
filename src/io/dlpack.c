/* Export to DLPack and import from it. */
#include "core/memory.h"
#include "graph/op.h"
#include "io/dlpack_abi.h"
#include "io/loan.h"

#include <tenon/dlpack.h>
#include <tenon/view.h>

/* What an export allocates. The consumer gets one of the two structs. */
typedef struct {
    DLManagedTensorVersioned versioned;
    DLManagedTensor legacy;
    tn_loan loan;
} parcel;

static void delete_parcel(parcel *p) {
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
    tn_tensor *copy = tn_tensor_alloc("to_dlpack", tn_shape_of(t), t->dtype, NULL);
    if (!copy)
        return TN_ERROR_OUT_OF_MEMORY;
    tn_status status = tn_to_data(t, copy->storage->data, copy->storage->bytes);
    if (status == TN_OK)
        status = tn_loan_begin(loan, copy);
    tn_release(copy);
    return status;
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
    parcel *p = tn_malloc(sizeof *p);
    if (!p || lend(&p->loan, t, copy, must_be_writable)) {
        tn_free(p);
        return NULL;
    }
    tn_tensor *view = p->loan.view;
    DLTensor elements = {.data = view->count ? tn_address(view) : NULL,
                         .device = {TN_DL_CPU, 0},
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

DLManagedTensorVersioned *tn_to_dlpack(tn_tensor *t, tn_copy_policy copy) {
    parcel *p = pack(t, copy, false);
    return p ? &p->versioned : NULL;
}

DLManagedTensor *tn_to_dlpack_legacy(tn_tensor *t, tn_copy_policy copy) {
    parcel *p = pack(t, copy, true);
    return p ? &p->legacy : NULL;
}

static void release_versioned(void *context) {
    DLManagedTensorVersioned *managed = context;
    if (managed->deleter)
        managed->deleter(managed);
}

static void release_legacy(void *context) {
    DLManagedTensor *managed = context;
    if (managed->deleter)
        managed->deleter(managed);
}

static tn_status check_import(const DLTensor *elements, tn_dtype *dtype) {
    int device = elements->device.device_type;
    if (device != TN_DL_CPU && device != TN_DL_CUDA_HOST && device != TN_DL_ROCM_HOST)
        return tn_fail(TN_ERROR_NO_COMPATIBLE_DEVICE, "from_dlpack",
                       "the memory is on DLPack's device type %d; move it to the CPU first",
                       device);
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
    if ((uintptr_t)data % (uintptr_t)tn_itemsize(tn_real_dtype(dtype)) == 0)
        return tn_wrap(data, (tn_ints){elements->shape, elements->ndim}, dtype, &owner);
    if (copy != TN_COPY_NEVER)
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
