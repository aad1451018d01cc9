/* Sharing memory with other libraries through DLPack 1.x, or its older unversioned struct. The
 * structs are only named here, so this header can be included beside DLPack's own. */
#ifndef TENON_DLPACK_H
#define TENON_DLPACK_H

#include <tenon/tensor.h>

struct DLManagedTensorVersioned;
struct DLManagedTensor;

/** Whether an exchange copies. With TN_COPY_NEVER, one that needs a copy is an error. */
typedef enum { TN_COPY_IF_NEEDED, TN_COPY_NEVER, TN_COPY_ALWAYS } tn_copy_policy;

/** Lends the elements of `t` until the consumer calls the result's deleter; NULL after an error. A
 * reversed or conjugated view needs a copy. The loan is marked read-only if `t` cannot be written,
 * if autograd tracks it, or if a backward pass needs its values. While a writable loan lasts, ops
 * save copies for backward, so no write by the consumer makes a gradient wrong. It waits for the
 * work queued on a CUDA tensor. OpenCL's memory cannot be lent. */
TN_API struct DLManagedTensorVersioned *tn_to_dlpack(tn_tensor *t, tn_copy_policy copy);
/** tn_to_dlpack for an older consumer, who cannot be told that a loan is read-only: so that needs a
 * copy too. */
TN_API struct DLManagedTensor *tn_to_dlpack_legacy(tn_tensor *t, tn_copy_policy copy);

/** A tensor over the producer's memory, as from tn_wrap. It calls the deleter once, when the memory
 * is no longer needed or the call fails. Misaligned memory needs a copy. A loan from tn_to_dlpack
 * gives a view of the original storage, with no history. The producer of CUDA memory must have
 * finished with it, or have made the stream of tn_cuda_stream wait. */
TN_API tn_tensor *tn_from_dlpack(struct DLManagedTensorVersioned *managed, tn_copy_policy copy);
/** tn_from_dlpack for an older producer. */
TN_API tn_tensor *tn_from_dlpack_legacy(struct DLManagedTensor *managed, tn_copy_policy copy);

#endif
