/* What a language binding needs of DLPack beyond the public API. */
#ifndef TN_IO_DLPACK_H
#define TN_IO_DLPACK_H

#include "io/dlpack_abi.h"

#include <tenon/device.h>
#include <tenon/dlpack.h>

/* Pinned memory counts as the CPU's, which is the one name for it that all consumers know. */
DLDevice tn_dlpack_device(tn_device space);

/* A consumer's CUDA stream, as the Array API numbers them; any other is a CUstream. */
enum { TN_DL_NO_ORDER = -1, TN_DL_ANY_STREAM, TN_DL_DEFAULT_STREAM };

/* tn_to_dlpack, or its legacy form. Only TN_DL_ANY_STREAM makes the host wait for a CUDA tensor. */
void *tn_export_dlpack(tn_tensor *t, tn_copy_policy copy, bool versioned, intptr_t stream);

#endif
