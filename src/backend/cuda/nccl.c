#include "backend/cuda/nccl.h"

#include "backend/cuda/cuda.h"
#include "backend/cuda/nccl_api.h"
#include "backend/mpi/carrier.h"
#include "core/memory.h"

#include <string.h>

enum { TN_NCCL_CONSTANTS(TN_AS_ENUMERATOR) };

static struct { TN_NCCL_FUNCTIONS(TN_AS_POINTER) } api;

static struct {
    bool tried, in_flight;
    tn_gpu *gpu; /* NULL unless the ranks are connected */
    ncclComm_t ranks;
    CUstream stream;
    CUevent done;
} nccl;

/* What each rank tells the others before they connect. */
typedef struct {
    bool ready;
    char uuid[16];
    ncclUniqueId id; /* the first rank's */
} offer;

static tn_status check(const char *op, unsigned code) {
    return code
               ? tn_fail(TN_ERROR_BACKEND_FAILURE, op, "NCCL failed: %s; NCCL_DEBUG=WARN says more",
                         api.ncclGetErrorString(code))
               : TN_OK;
}

static bool prepare(const tn_gpu *gpu, offer *mine) {
    void *library = tn_open_library("libnccl.so.2");
    bool found = library != NULL;
    TN_NCCL_FUNCTIONS(TN_FIND_IN_API)
    int device = 0;
    return found && !tn_cu.cuDeviceGet(&device, (int)(gpu->device - TN_CUDA)) &&
           !tn_cu.cuDeviceGetUuid((struct CUuuid_st *)mine->uuid, device) &&
           !tn_cu.cuStreamCreate(&nccl.stream, CU_STREAM_NON_BLOCKING) &&
           !tn_cu.cuEventCreate(&nccl.done, CU_EVENT_DISABLE_TIMING) &&
           (tn_the_world.rank || !api.ncclGetUniqueId(&mine->id));
}

static bool can_connect(const offer *all) {
    bool can = true;
    for (int i = 0; i < tn_the_world.size; i++) {
        can &= all[i].ready;
        for (int k = 0; k < i; k++)
            can &= memcmp(all[i].uuid, all[k].uuid, sizeof all->uuid) != 0;
    }
    return can;
}

static tn_status connect_ranks(const char *op, tn_gpu *gpu) {
    offer mine = {0}, *all = tn_calloc((size_t)tn_the_world.size, sizeof mine);
    if (!all)
        return TN_ERROR_OUT_OF_MEMORY;
    nccl.tried = true;
    mine.ready = prepare(gpu, &mine);
    tn_status status = tn_mpi_gather(op, &mine, all, sizeof mine, false);
    if (!status && can_connect(all)) {
        status = check(
            op, api.ncclCommInitRank(&nccl.ranks, tn_the_world.size, all->id, tn_the_world.rank));
        nccl.gpu = status ? NULL : gpu;
    }
    tn_free(all);
    return status;
}

/* NCCL's name for the numbers that a reduction works on; -1 if it has none, or may drop a NaN. */
static int number_type(tn_dtype dtype, tn_dist_op op) {
    if (tn_isdtype(dtype, TN_KIND_INEXACT))
        return op != TN_DIST_SUM ? -1 : tn_real_dtype(dtype) == TN_F32 ? ncclFloat32 : ncclFloat64;
    static const int types[] = {[TN_BOOL] = -1,       [TN_I8] = ncclInt8,    [TN_I16] = -1,
                                [TN_I32] = ncclInt32, [TN_I64] = ncclInt64,  [TN_U8] = ncclUint8,
                                [TN_U16] = -1,        [TN_U32] = ncclUint32, [TN_U64] = ncclUint64};
    return types[dtype];
}

static unsigned queue(const tn_collective *what, char *data, size_t bytes, tn_dtype dtype) {
    static const unsigned ops[] = {[TN_DIST_SUM] = ncclSum,
                                   [TN_DIST_PROD] = ncclProd,
                                   [TN_DIST_MAX] = ncclMax,
                                   [TN_DIST_MIN] = ncclMin};
    size_t share = bytes / (size_t)tn_the_world.size;
    size_t item = (size_t)tn_itemsize(tn_real_dtype(dtype));
    char *mine = data + share * (size_t)tn_the_world.rank;
    unsigned type = (unsigned)number_type(dtype, what->op);
    switch (what->kind) {
    case TN_COLLECTIVE_ALL_REDUCE:
        return api.ncclAllReduce(data, data, bytes / item, type, ops[what->op], nccl.ranks,
                                 nccl.stream);
    case TN_COLLECTIVE_REDUCE_SCATTER:
        return api.ncclReduceScatter(data, mine, share / item, type, ops[what->op], nccl.ranks,
                                     nccl.stream);
    case TN_COLLECTIVE_ALL_GATHER:
        return api.ncclAllGather(mine, data, share, ncclUint8, nccl.ranks, nccl.stream);
    default:
        return api.ncclBroadcast(data, data, bytes, ncclUint8, what->root, nccl.ranks, nccl.stream);
    }
}

tn_status tn_nccl_start(const char *op, const tn_collective *what, tn_device device, char *data,
                        int64_t count, tn_dtype dtype, bool *taken) {
    bool reduces =
        what->kind == TN_COLLECTIVE_ALL_REDUCE || what->kind == TN_COLLECTIVE_REDUCE_SCATTER;
    if (reduces && number_type(dtype, what->op) < 0)
        return TN_OK;
    tn_gpu *gpu = tn_gpu_open(device);
    TN_TRY(gpu ? tn_gpu_enter(gpu) : tn_raised());
    tn_status status = nccl.tried ? TN_OK : connect_ranks(op, gpu);
    *taken = nccl.gpu == gpu;
    if (*taken && !(status = tn_cuda_hand_over(gpu, nccl.stream))) {
        nccl.in_flight = true;
        status = check(op, queue(what, data, (size_t)(count * tn_itemsize(dtype)), dtype));
    }
    if (status)
        tn_mpi_break();
    return tn_gpu_leave(gpu, status);
}

tn_status tn_nccl_wait(void) {
    if (!nccl.in_flight)
        return TN_OK;
    nccl.in_flight = false;
    TN_TRY(tn_gpu_enter(nccl.gpu));
    unsigned code = tn_cu.cuEventRecord(nccl.done, nccl.stream);
    code = code ? code : tn_cu.cuStreamWaitEvent(tn_cuda_of(nccl.gpu)->queue, nccl.done, 0);
    return tn_gpu_leave(nccl.gpu, tn_cuda_check(nccl.gpu, "distributed", (int)code));
}
