/* The parts of NCCL that Tenon calls, as in api.h. */
#ifndef TN_BACKEND_CUDA_NCCL_API_H
#define TN_BACKEND_CUDA_NCCL_API_H

#include "backend/cuda/api.h"

typedef struct ncclComm *ncclComm_t;

typedef struct {
    char bytes[128];
} tn_nccl_id;

#ifndef NCCL_UNIQUE_ID_BYTES /* NVIDIA's header gives this struct no tag */
typedef tn_nccl_id ncclUniqueId;
#endif

#define TN_NCCL_CONSTANTS(X) \
    X(ncclSum, 0)            \
    X(ncclProd, 1)           \
    X(ncclMax, 2)            \
    X(ncclMin, 3)            \
    X(ncclInt8, 0)           \
    X(ncclUint8, 1)          \
    X(ncclInt32, 2)          \
    X(ncclUint32, 3)         \
    X(ncclInt64, 4)          \
    X(ncclUint64, 5)         \
    X(ncclFloat32, 7)        \
    X(ncclFloat64, 8)

#define TN_NCCL_FUNCTIONS(X)                                                                   \
    X(const char *, ncclGetErrorString, (unsigned))                                            \
    X(unsigned, ncclGetUniqueId, (ncclUniqueId *))                                             \
    X(unsigned, ncclCommInitRank, (ncclComm_t *, int, ncclUniqueId, int))                      \
    X(unsigned, ncclAllReduce,                                                                 \
      (const void *, void *, size_t, unsigned, unsigned, ncclComm_t, CUstream))                \
    X(unsigned, ncclReduceScatter,                                                             \
      (const void *, void *, size_t, unsigned, unsigned, ncclComm_t, CUstream))                \
    X(unsigned, ncclAllGather, (const void *, void *, size_t, unsigned, ncclComm_t, CUstream)) \
    X(unsigned, ncclBroadcast, (const void *, void *, size_t, unsigned, int, ncclComm_t, CUstream))

#endif
