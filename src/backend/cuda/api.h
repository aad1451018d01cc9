/* The parts of CUDA's driver and of NVRTC that Tenon calls, declared here so that building needs no
 * toolkit. tests/c/test_gpu_headers.c checks them against NVIDIA's headers. */
#ifndef TN_BACKEND_CUDA_API_H
#define TN_BACKEND_CUDA_API_H

#include <stddef.h>
#include <stdint.h>

typedef unsigned long long CUdeviceptr;
typedef struct CUctx_st *CUcontext;
typedef struct CUstream_st *CUstream;
typedef struct CUevent_st *CUevent;
typedef struct CUmod_st *CUmodule;
typedef struct CUfunc_st *CUfunction;
typedef struct CUgraph_st *CUgraph;
typedef struct CUgraphNode_st *CUgraphNode;
typedef struct CUgraphExec_st *CUgraphExec;
typedef struct _nvrtcProgram *nvrtcProgram;
struct CUlaunchConfig_st;
struct CUuuid_st;
struct CUgraphExecUpdateResultInfo_st;

typedef struct {
    unsigned id;
    _Alignas(8) int value[16];
} tn_cuda_launch_attribute;

typedef struct {
    unsigned groups[3], threads[3], shared_bytes;
    CUstream stream;
    tn_cuda_launch_attribute *attributes;
    unsigned attribute_count;
} tn_cuda_launch_config;

typedef struct {
    unsigned result;
    CUgraphNode nodes[2];
} tn_cuda_update_result;

#define TN_CUDA_CONSTANTS(X)                                     \
    X(CUDA_ERROR_OUT_OF_MEMORY, 2)                               \
    X(CUDA_ERROR_NOT_FOUND, 500)                                 \
    X(CUDA_ERROR_NO_DEVICE, 100)                                 \
    X(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1)              \
    X(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, 8)        \
    X(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 97) \
    X(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16)              \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)          \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)          \
    X(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8)        \
    X(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 6)  \
    X(CU_MEMHOSTALLOC_PORTABLE, 1)                               \
    X(CU_MEM_ATTACH_GLOBAL, 1)                                   \
    X(CU_EVENT_DISABLE_TIMING, 2)                                \
    X(CU_STREAM_NON_BLOCKING, 1)                                 \
    X(CU_STREAM_CAPTURE_MODE_RELAXED, 2)                         \
    X(CU_STREAM_SET_CAPTURE_DEPENDENCIES, 1)

/* Each is asked for at the version of its PFN_name_vNNNN type, since later ones take other
 * arguments. All return a CUresult, and enumerations are unsigned. */
#define TN_CUDA_FUNCTIONS(X)                                                                     \
    X(cuInit, 2000, (unsigned))                                                                  \
    X(cuDriverGetVersion, 2020, (int *))                                                         \
    X(cuGetErrorString, 6000, (unsigned, const char **))                                         \
    X(cuDeviceGetCount, 2000, (int *))                                                           \
    X(cuDeviceGet, 2000, (int *, int))                                                           \
    X(cuDeviceGetName, 2000, (char *, int, int))                                                 \
    X(cuDeviceGetAttribute, 2000, (int *, unsigned, int))                                        \
    X(cuDeviceTotalMem, 3020, (size_t *, int))                                                   \
    X(cuDevicePrimaryCtxRetain, 7000, (CUcontext *, int))                                        \
    X(cuDevicePrimaryCtxRelease, 11000, (int))                                                   \
    X(cuCtxGetCurrent, 4000, (CUcontext *))                                                      \
    X(cuCtxSynchronize, 2000, (void))                                                            \
    X(cuCtxPushCurrent, 4000, (CUcontext))                                                       \
    X(cuCtxPopCurrent, 4000, (CUcontext *))                                                      \
    X(cuMemGetInfo, 3020, (size_t *, size_t *))                                                  \
    X(cuMemAlloc, 3020, (CUdeviceptr *, size_t))                                                 \
    X(cuMemAllocManaged, 6000, (CUdeviceptr *, size_t, unsigned))                                \
    X(cuMemFree, 3020, (CUdeviceptr))                                                            \
    X(cuMemHostAlloc, 2020, (void **, size_t, unsigned))                                         \
    X(cuMemFreeHost, 2000, (void *))                                                             \
    X(cuMemcpyAsync, 4000, (CUdeviceptr, CUdeviceptr, size_t, CUstream))                         \
    X(cuDeviceGetUuid, 9020, (struct CUuuid_st *, int))                                          \
    X(cuStreamCreate, 2000, (CUstream *, unsigned))                                              \
    X(cuStreamDestroy, 4000, (CUstream))                                                         \
    X(cuStreamSynchronize, 2000, (CUstream))                                                     \
    X(cuStreamWaitEvent, 3020, (CUstream, CUevent, unsigned))                                    \
    X(cuEventCreate, 2000, (CUevent *, unsigned))                                                \
    X(cuEventRecord, 2000, (CUevent, CUstream))                                                  \
    X(cuEventSynchronize, 2000, (CUevent))                                                       \
    X(cuEventElapsedTime, 2000, (float *, CUevent, CUevent))                                     \
    X(cuEventDestroy, 4000, (CUevent))                                                           \
    X(cuModuleLoadData, 2000, (CUmodule *, const void *))                                        \
    X(cuModuleGetFunction, 2000, (CUfunction *, CUmodule, const char *))                         \
    X(cuModuleUnload, 2000, (CUmodule))                                                          \
    X(cuFuncSetAttribute, 9000, (CUfunction, unsigned, int))                                     \
    X(cuLaunchKernelEx, 11060, (const struct CUlaunchConfig_st *, CUfunction, void **, void **)) \
    X(cuStreamBeginCapture, 10010, (CUstream, unsigned))                                         \
    X(cuStreamEndCapture, 10000, (CUstream, CUgraph *))                                          \
    X(cuStreamGetCaptureInfo, 11030,                                                             \
      (CUstream, unsigned *, uint64_t *, CUgraph *, const CUgraphNode **, size_t *))             \
    X(cuStreamUpdateCaptureDependencies, 11030, (CUstream, CUgraphNode *, size_t, unsigned))     \
    X(cuGraphInstantiateWithFlags, 11040, (CUgraphExec *, CUgraph, unsigned long long))          \
    X(cuGraphExecUpdate, 12000, (CUgraphExec, CUgraph, struct CUgraphExecUpdateResultInfo_st *)) \
    X(cuGraphLaunch, 10000, (CUgraphExec, CUstream))                                             \
    X(cuGraphExecDestroy, 10000, (CUgraphExec))                                                  \
    X(cuGraphDestroy, 10000, (CUgraph))

/* Those that the oldest drivers lack. */
#define TN_CUDA_NEWER_FUNCTIONS(X) \
    X(cuFuncGetParamInfo, 12040, (CUfunction, size_t, size_t *, size_t *))

#define TN_NVRTC_FUNCTIONS(X)                                                                      \
    X(unsigned, nvrtcVersion, (int *, int *))                                                      \
    X(unsigned, nvrtcCreateProgram,                                                                \
      (nvrtcProgram *, const char *, const char *, int, const char *const *, const char *const *)) \
    X(unsigned, nvrtcCompileProgram, (nvrtcProgram, int, const char *const *))                     \
    X(unsigned, nvrtcGetProgramLogSize, (nvrtcProgram, size_t *))                                  \
    X(unsigned, nvrtcGetProgramLog, (nvrtcProgram, char *))                                        \
    X(unsigned, nvrtcGetCUBINSize, (nvrtcProgram, size_t *))                                       \
    X(unsigned, nvrtcGetCUBIN, (nvrtcProgram, char *))                                             \
    X(unsigned, nvrtcDestroyProgram, (nvrtcProgram *))

#endif
