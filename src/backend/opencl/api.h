/* The part of OpenCL 1.2 and CLBlast that Tenon calls, declared here so that building needs no
 * headers. tests/c/test_gpu_headers.c checks it against the makers' own. */
#ifndef TN_BACKEND_OPENCL_API_H
#define TN_BACKEND_OPENCL_API_H

#include <stddef.h>
#include <stdint.h>

typedef struct _cl_platform_id *cl_platform_id;
typedef struct _cl_device_id *cl_device_id;
typedef struct _cl_context *cl_context;
typedef struct _cl_command_queue *cl_command_queue;
typedef struct _cl_mem *cl_mem;
typedef struct _cl_program *cl_program;
typedef struct _cl_kernel *cl_kernel;
typedef struct _cl_event *cl_event;

#define TN_OPENCL_CONSTANTS(X)                  \
    X(CL_MEM_OBJECT_ALLOCATION_FAILURE, -4)     \
    X(CL_OUT_OF_RESOURCES, -5)                  \
    X(CL_OUT_OF_HOST_MEMORY, -6)                \
    X(CL_INVALID_BUFFER_SIZE, -61)              \
    X(CL_KERNEL_ARG_ADDRESS_QUALIFIER, 0x1196)  \
    X(CL_KERNEL_ARG_ADDRESS_PRIVATE, 0x119E)    \
    X(CL_KERNEL_NUM_ARGS, 0x1191)               \
    X(CL_COMPLETE, 0)                           \
    X(CL_DEVICE_TYPE_CPU, 2)                    \
    X(CL_DEVICE_TYPE_GPU, 4)                    \
    X(CL_DEVICE_TYPE_ACCELERATOR, 8)            \
    X(CL_DEVICE_TYPE, 0x1000)                   \
    X(CL_DEVICE_MAX_COMPUTE_UNITS, 0x1002)      \
    X(CL_DEVICE_MAX_WORK_GROUP_SIZE, 0x1004)    \
    X(CL_DEVICE_SINGLE_FP_CONFIG, 0x101B)       \
    X(CL_DEVICE_GLOBAL_MEM_SIZE, 0x101F)        \
    X(CL_DEVICE_LOCAL_MEM_SIZE, 0x1023)         \
    X(CL_DEVICE_NAME, 0x102B)                   \
    X(CL_DRIVER_VERSION, 0x102D)                \
    X(CL_DEVICE_VERSION, 0x102F)                \
    X(CL_DEVICE_DOUBLE_FP_CONFIG, 0x1032)       \
    X(CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT, 128) \
    X(CL_QUEUE_PROFILING_ENABLE, 2)             \
    X(CL_MEM_READ_WRITE, 1)                     \
    X(CL_PROGRAM_BINARY_SIZES, 0x1165)          \
    X(CL_PROGRAM_BINARIES, 0x1166)              \
    X(CL_PROGRAM_BUILD_LOG, 0x1183)             \
    X(CL_PROFILING_COMMAND_END, 0x1283)

/* The last arguments of all that is queued: the events to wait for, and its own. */
#define TN_CL_EVENTS uint32_t, const cl_event *, cl_event *

#define TN_OPENCL_FUNCTIONS(X)                                                                    \
    X(int, clGetPlatformIDs, (uint32_t, cl_platform_id *, uint32_t *))                            \
    X(int, clGetDeviceIDs, (cl_platform_id, uint64_t, uint32_t, cl_device_id *, uint32_t *))      \
    X(int, clGetDeviceInfo, (cl_device_id, uint32_t, size_t, void *, size_t *))                   \
    X(cl_context, clCreateContext,                                                                \
      (const intptr_t *, uint32_t, const cl_device_id *,                                          \
       void (*)(const char *, const void *, size_t, void *), void *, int *))                      \
    X(int, clReleaseContext, (cl_context))                                                        \
    X(cl_command_queue, clCreateCommandQueue, (cl_context, cl_device_id, uint64_t, int *))        \
    X(int, clReleaseCommandQueue, (cl_command_queue))                                             \
    X(int, clFlush, (cl_command_queue))                                                           \
    X(int, clFinish, (cl_command_queue))                                                          \
    X(cl_mem, clCreateBuffer, (cl_context, uint64_t, size_t, void *, int *))                      \
    X(int, clReleaseMemObject, (cl_mem))                                                          \
    X(int, clEnqueueWriteBuffer,                                                                  \
      (cl_command_queue, cl_mem, uint32_t, size_t, size_t, const void *, TN_CL_EVENTS))           \
    X(int, clEnqueueReadBuffer,                                                                   \
      (cl_command_queue, cl_mem, uint32_t, size_t, size_t, void *, TN_CL_EVENTS))                 \
    X(int, clEnqueueCopyBuffer,                                                                   \
      (cl_command_queue, cl_mem, cl_mem, size_t, size_t, size_t, TN_CL_EVENTS))                   \
    X(cl_program, clCreateProgramWithSource,                                                      \
      (cl_context, uint32_t, const char **, const size_t *, int *))                               \
    X(cl_program, clCreateProgramWithBinary,                                                      \
      (cl_context, uint32_t, const cl_device_id *, const size_t *, const unsigned char **, int *, \
       int *))                                                                                    \
    X(int, clBuildProgram,                                                                        \
      (cl_program, uint32_t, const cl_device_id *, const char *, void (*)(cl_program, void *),    \
       void *))                                                                                   \
    X(int, clGetProgramInfo, (cl_program, uint32_t, size_t, void *, size_t *))                    \
    X(int, clGetProgramBuildInfo, (cl_program, cl_device_id, uint32_t, size_t, void *, size_t *)) \
    X(int, clReleaseProgram, (cl_program))                                                        \
    X(cl_kernel, clCreateKernel, (cl_program, const char *, int *))                               \
    X(int, clGetKernelInfo, (cl_kernel, uint32_t, size_t, void *, size_t *))                      \
    X(int, clGetKernelArgInfo, (cl_kernel, uint32_t, uint32_t, size_t, void *, size_t *))         \
    X(int, clReleaseKernel, (cl_kernel))                                                          \
    X(int, clSetKernelArg, (cl_kernel, uint32_t, size_t, const void *))                           \
    X(int, clEnqueueNDRangeKernel,                                                                \
      (cl_command_queue, cl_kernel, uint32_t, const size_t *, const size_t *, const size_t *,     \
       TN_CL_EVENTS))                                                                             \
    X(int, clEnqueueMarkerWithWaitList, (cl_command_queue, TN_CL_EVENTS))                         \
    X(int, clSetEventCallback, (cl_event, int, void (*)(cl_event, int, void *), void *))          \
    X(int, clGetEventProfilingInfo, (cl_event, uint32_t, size_t, void *, size_t *))               \
    X(int, clReleaseEvent, (cl_event))

#ifndef CL_VERSION_1_0 /* Khronos's header gives these unions no tags */
typedef struct {
    _Alignas(8) float s[2];
} cl_float2;
typedef struct {
    _Alignas(16) double s[2];
} cl_double2;
#endif

#define TN_CLBLAST_CONSTANTS(X)   \
    X(CLBlastLayoutRowMajor, 101) \
    X(CLBlastTransposeNo, 111)    \
    X(CLBlastTransposeYes, 112)

/* A batch of matrices: its buffer, offset, row step and batch step. */
#define TN_CLBLAST_MATRIX cl_mem, size_t, size_t, size_t
#define TN_CLBLAST_GEMM(number)                                                       \
    (unsigned, unsigned, unsigned, size_t, size_t, size_t, number, TN_CLBLAST_MATRIX, \
     TN_CLBLAST_MATRIX, number, TN_CLBLAST_MATRIX, size_t, cl_command_queue *, cl_event *)

#define TN_CLBLAST_FUNCTIONS(X)                                    \
    X(int, CLBlastSgemmStridedBatched, TN_CLBLAST_GEMM(float))     \
    X(int, CLBlastDgemmStridedBatched, TN_CLBLAST_GEMM(double))    \
    X(int, CLBlastCgemmStridedBatched, TN_CLBLAST_GEMM(cl_float2)) \
    X(int, CLBlastZgemmStridedBatched, TN_CLBLAST_GEMM(cl_double2))

#endif
