/* Tenon declares the GPU libraries' constants, structs and functions itself. This compares them
 * with the makers' headers, where those are installed. */
#include "support.h"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
#pragma GCC diagnostic ignored "-Wstrict-prototypes"
#if __has_include(<CL/cl.h>) && __has_include(<clblast_c.h>)
#define HAS_OPENCL 1
#define CL_TARGET_OPENCL_VERSION 120
#include <clblast_c.h>
#endif
#if __has_include(<cudaTypedefs.h>) && __has_include(<nvrtc.h>)
#define HAS_CUDA 1
#include <cudaTypedefs.h>
#include <nvrtc.h>
#endif
#if HAS_CUDA && __has_include(<cublasLt.h>) && __has_include(<cudnn.h>)
#define HAS_LIBRARIES 1
#include <cublasLt.h>
#include <cudnn.h>
#endif

#if HAS_CUDA && __has_include(<nccl.h>)
#define HAS_NCCL 1
#include <nccl.h>
#endif

#include "backend/cuda/cudnn_graph_api.h"
#include "backend/cuda/nccl_api.h"
#include "backend/opencl/api.h"

#define SAME_VALUE(name, value) _Static_assert((name) == (value), #name);
#define SAME_TYPE(result, name, parameters) \
    _Static_assert(__builtin_types_compatible_p(result parameters, __typeof__(name)), #name);
#define SAME_AT_VERSION(name, version, parameters)                                                \
    _Static_assert(__builtin_types_compatible_p(unsigned(*) parameters, PFN_##name##_v##version), \
                   #name);
#define SAME_FIELD(ours, field, theirs, their_field) \
    assert_int_equal(sizeof(ours), sizeof(theirs));  \
    assert_int_equal(offsetof(ours, field), offsetof(theirs, their_field))

TEST_CASE(opencl_and_clblast) {
#if HAS_OPENCL
    TN_OPENCL_CONSTANTS(SAME_VALUE)
    TN_OPENCL_FUNCTIONS(SAME_TYPE)
    TN_CLBLAST_CONSTANTS(SAME_VALUE)
    TN_CLBLAST_FUNCTIONS(SAME_TYPE)
#else
    skip();
#endif
}

TEST_CASE(cuda_and_nvrtc) {
#if HAS_CUDA
    TN_CUDA_CONSTANTS(SAME_VALUE)
    TN_CUDA_FUNCTIONS(SAME_AT_VERSION)
#if CUDA_VERSION >= 12040
    TN_CUDA_NEWER_FUNCTIONS(SAME_AT_VERSION)
#endif
    TN_NVRTC_FUNCTIONS(SAME_TYPE)
    SAME_FIELD(tn_cuda_launch_attribute, value, CUlaunchAttribute, value);
    SAME_FIELD(tn_cuda_launch_config, threads, CUlaunchConfig, blockDimX);
    SAME_FIELD(tn_cuda_launch_config, shared_bytes, CUlaunchConfig, sharedMemBytes);
    SAME_FIELD(tn_cuda_launch_config, stream, CUlaunchConfig, hStream);
    SAME_FIELD(tn_cuda_launch_config, attributes, CUlaunchConfig, attrs);
    SAME_FIELD(tn_cuda_launch_config, attribute_count, CUlaunchConfig, numAttrs);
    SAME_FIELD(tn_cuda_update_result, result, CUgraphExecUpdateResultInfo, result);
#else
    skip();
#endif
}

#define SAME_CHOICE(theirs)                               \
    SAME_FIELD(tn_cudnn_choice, algorithm, theirs, algo); \
    SAME_FIELD(tn_cudnn_choice, status, theirs, status);  \
    SAME_FIELD(tn_cudnn_choice, deterministic, theirs, determinism)

TEST_CASE(cublas_and_cudnn) {
#if HAS_LIBRARIES
    TN_CUBLAS_CONSTANTS(SAME_VALUE)
    TN_CUBLAS_FUNCTIONS(SAME_TYPE)
    SAME_FIELD(tn_cublas_choice, work_space, cublasLtMatmulHeuristicResult_t, workspaceSize);
    TN_CUDNN_CONSTANTS(SAME_VALUE)
    TN_CUDNN_FUNCTIONS(SAME_TYPE)
    TN_CUDNN_CONV_FUNCTIONS(SAME_TYPE)
    TN_CUDNN_GRAPH_CONSTANTS(SAME_VALUE)
    TN_CUDNN_GRAPH_FUNCTIONS(SAME_TYPE)
    SAME_CHOICE(cudnnConvolutionFwdAlgoPerf_t);
    SAME_CHOICE(cudnnConvolutionBwdDataAlgoPerf_t);
    SAME_CHOICE(cudnnConvolutionBwdFilterAlgoPerf_t);
#else
    skip();
#endif
}

TEST_CASE(nccl) {
#if HAS_NCCL
    TN_NCCL_CONSTANTS(SAME_VALUE)
    TN_NCCL_FUNCTIONS(SAME_TYPE)
    assert_int_equal(sizeof(tn_nccl_id), sizeof(ncclUniqueId));
#else
    skip();
#endif
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(opencl_and_clblast),
                                       cmocka_unit_test(cuda_and_nvrtc),
                                       cmocka_unit_test(cublas_and_cudnn), cmocka_unit_test(nccl)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
