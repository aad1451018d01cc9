/* The parts of cuBLASLt and cuDNN that products and convolutions call, as in api.h. */
#ifndef TN_BACKEND_CUDA_LIBRARY_API_H
#define TN_BACKEND_CUDA_LIBRARY_API_H

#include "backend/cuda/api.h"

typedef struct cublasLtContext *cublasLtHandle_t;

#ifndef CUBLASAPI /* NVIDIA's header gives these structs no tags */
typedef struct tn_cublas_operation *cublasLtMatmulDesc_t;
typedef struct tn_cublas_layout *cublasLtMatrixLayout_t;
typedef struct tn_cublas_preference *cublasLtMatmulPreference_t;
typedef struct tn_cublas_choice cublasLtMatmulHeuristicResult_t;
typedef struct tn_cublas_algorithm cublasLtMatmulAlgo_t;
#endif

typedef struct tn_cublas_choice {
    struct tn_cublas_algorithm {
        uint64_t data[8];
    } algorithm;
    size_t work_space;
    unsigned status;
    float waves;
    int reserved[4];
} tn_cublas_choice;

#define TN_CUBLAS_CONSTANTS(X)                        \
    X(CUDA_R_32F, 0)                                  \
    X(CUDA_R_64F, 1)                                  \
    X(CUDA_R_16F, 2)                                  \
    X(CUDA_C_32F, 4)                                  \
    X(CUDA_C_64F, 5)                                  \
    X(CUDA_R_16BF, 14)                                \
    X(CUBLAS_STATUS_ALLOC_FAILED, 3)                  \
    X(CUBLAS_STATUS_NOT_SUPPORTED, 15)                \
    X(CUBLAS_COMPUTE_32F, 68)                         \
    X(CUBLAS_COMPUTE_64F, 70)                         \
    X(CUBLAS_COMPUTE_32F_FAST_TF32, 77)               \
    X(CUBLAS_OP_N, 0)                                 \
    X(CUBLAS_OP_T, 1)                                 \
    X(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 5)          \
    X(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, 6) \
    X(CUBLASLT_MATMUL_DESC_TRANSA, 3)                 \
    X(CUBLASLT_MATMUL_DESC_TRANSB, 4)                 \
    X(CUBLASLT_MATMUL_DESC_EPILOGUE, 7)               \
    X(CUBLASLT_MATMUL_DESC_BIAS_POINTER, 8)           \
    X(CUBLASLT_EPILOGUE_DEFAULT, 1)                   \
    X(CUBLASLT_EPILOGUE_BIAS, 4)                      \
    X(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, 1)    \
    X(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, 3)  \
    X(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, 5)  \
    X(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, 6)  \
    X(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, 7)  \
    X(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, 8)  \
    X(CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE, 2)

#define TN_CUBLAS_FUNCTIONS(X)                                                                     \
    X(unsigned, cublasLtCreate, (cublasLtHandle_t *))                                              \
    X(const char *, cublasLtGetStatusString, (unsigned))                                           \
    X(unsigned, cublasLtMatmulDescCreate, (cublasLtMatmulDesc_t *, unsigned, unsigned))            \
    X(unsigned, cublasLtMatmulDescSetAttribute,                                                    \
      (cublasLtMatmulDesc_t, unsigned, const void *, size_t))                                      \
    X(unsigned, cublasLtMatmulDescDestroy, (cublasLtMatmulDesc_t))                                 \
    X(unsigned, cublasLtMatrixLayoutCreate,                                                        \
      (cublasLtMatrixLayout_t *, unsigned, uint64_t, uint64_t, int64_t))                           \
    X(unsigned, cublasLtMatrixLayoutSetAttribute,                                                  \
      (cublasLtMatrixLayout_t, unsigned, const void *, size_t))                                    \
    X(unsigned, cublasLtMatrixLayoutDestroy, (cublasLtMatrixLayout_t))                             \
    X(unsigned, cublasLtMatmulPreferenceCreate, (cublasLtMatmulPreference_t *))                    \
    X(unsigned, cublasLtMatmulPreferenceSetAttribute,                                              \
      (cublasLtMatmulPreference_t, unsigned, const void *, size_t))                                \
    X(unsigned, cublasLtMatmulPreferenceDestroy, (cublasLtMatmulPreference_t))                     \
    X(unsigned, cublasLtMatmulAlgoGetHeuristic,                                                    \
      (cublasLtHandle_t, cublasLtMatmulDesc_t, cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,     \
       cublasLtMatrixLayout_t, cublasLtMatrixLayout_t, cublasLtMatmulPreference_t, int,            \
       cublasLtMatmulHeuristicResult_t *, int *))                                                  \
    X(unsigned, cublasLtMatmul,                                                                    \
      (cublasLtHandle_t, cublasLtMatmulDesc_t, const void *, const void *, cublasLtMatrixLayout_t, \
       const void *, cublasLtMatrixLayout_t, const void *, const void *, cublasLtMatrixLayout_t,   \
       void *, cublasLtMatrixLayout_t, const cublasLtMatmulAlgo_t *, void *, size_t, CUstream))

typedef struct cudnnContext *cudnnHandle_t;
typedef struct cudnnTensorStruct *cudnnTensorDescriptor_t;
typedef struct cudnnFilterStruct *cudnnFilterDescriptor_t;
typedef struct cudnnConvolutionStruct *cudnnConvolutionDescriptor_t;

/* An algorithm as cuDNN's heuristics rank it, in any of the three directions. */
typedef struct {
    unsigned algorithm, status;
    float time;
    size_t work_space;
    unsigned deterministic, math;
    int reserved[3];
} tn_cudnn_choice;

#define TN_CUDNN_CONSTANTS(X)                                 \
    X(CUDNN_STATUS_NOT_SUPPORTED, 3000)                       \
    X(CUDNN_DATA_FLOAT, 0)                                    \
    X(CUDNN_DATA_DOUBLE, 1)                                   \
    X(CUDNN_DATA_HALF, 2)                                     \
    X(CUDNN_DATA_BFLOAT16, 9)                                 \
    X(CUDNN_TENSOR_NCHW, 0)                                   \
    X(CUDNN_TENSOR_NHWC, 1)                                   \
    X(CUDNN_TENSOR_OP_MATH, 1)                                \
    X(CUDNN_FMA_MATH, 3)                                      \
    X(CUDNN_CROSS_CORRELATION, 1)                             \
    X(CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD_NONFUSED, 7)        \
    X(CUDNN_CONVOLUTION_BWD_DATA_ALGO_WINOGRAD_NONFUSED, 5)   \
    X(CUDNN_CONVOLUTION_BWD_FILTER_ALGO_WINOGRAD_NONFUSED, 5) \
    X(CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD, 6)                 \
    X(CUDNN_CONVOLUTION_BWD_DATA_ALGO_WINOGRAD, 4)            \
    X(CUDNN_CONVOLUTION_BWD_FILTER_ALGO_WINOGRAD, 4)          \
    X(CUDNN_CONVOLUTION_FWD_ALGO_FFT, 4)                      \
    X(CUDNN_CONVOLUTION_FWD_ALGO_FFT_TILING, 5)               \
    X(CUDNN_CONVOLUTION_BWD_DATA_ALGO_FFT, 2)                 \
    X(CUDNN_CONVOLUTION_BWD_DATA_ALGO_FFT_TILING, 3)          \
    X(CUDNN_CONVOLUTION_BWD_FILTER_ALGO_FFT, 2)               \
    X(CUDNN_CONVOLUTION_BWD_FILTER_ALGO_FFT_TILING, 6)

#define TN_CUDNN_FUNCTIONS(X)                              \
    X(unsigned, cudnnCreate, (cudnnHandle_t *))            \
    X(unsigned, cudnnSetStream, (cudnnHandle_t, CUstream)) \
    X(const char *, cudnnGetErrorString, (unsigned))

#define TN_CUDNN_CONV_FUNCTIONS(X)                                                         \
    X(unsigned, cudnnCreateTensorDescriptor, (cudnnTensorDescriptor_t *))                  \
    X(unsigned, cudnnSetTensorNdDescriptorEx,                                              \
      (cudnnTensorDescriptor_t, unsigned, unsigned, int, const int *))                     \
    X(unsigned, cudnnDestroyTensorDescriptor, (cudnnTensorDescriptor_t))                   \
    X(unsigned, cudnnCreateFilterDescriptor, (cudnnFilterDescriptor_t *))                  \
    X(unsigned, cudnnSetFilterNdDescriptor,                                                \
      (cudnnFilterDescriptor_t, unsigned, unsigned, int, const int *))                     \
    X(unsigned, cudnnDestroyFilterDescriptor, (cudnnFilterDescriptor_t))                   \
    X(unsigned, cudnnCreateConvolutionDescriptor, (cudnnConvolutionDescriptor_t *))        \
    X(unsigned, cudnnSetConvolutionNdDescriptor,                                           \
      (cudnnConvolutionDescriptor_t, int, const int *, const int *, const int *, unsigned, \
       unsigned))                                                                          \
    X(unsigned, cudnnSetConvolutionGroupCount, (cudnnConvolutionDescriptor_t, int))        \
    X(unsigned, cudnnSetConvolutionMathType, (cudnnConvolutionDescriptor_t, unsigned))     \
    X(unsigned, cudnnDestroyConvolutionDescriptor, (cudnnConvolutionDescriptor_t))

/* cuDNN has each of these for each direction. They differ only in the kinds of their descriptors,
 * which are those of the two inputs, the convolution and the output. */
typedef unsigned tn_cudnn_rank(cudnnHandle_t, void *, void *, cudnnConvolutionDescriptor_t, void *,
                               int wanted, int *count, tn_cudnn_choice *choices);
typedef unsigned tn_cudnn_measure(cudnnHandle_t, void *, void *, cudnnConvolutionDescriptor_t,
                                  void *, unsigned algorithm, size_t *work_space);
typedef unsigned tn_cudnn_convolve(cudnnHandle_t, const void *alpha, void *, const void *a, void *,
                                   const void *b, cudnnConvolutionDescriptor_t, unsigned algorithm,
                                   void *work_space, size_t bytes, const void *beta, void *,
                                   void *output);

#endif
