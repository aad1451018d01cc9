/* The dialect that every kernel is written in, which is both CUDA C and OpenCL C 1.2.
 *
 * Write what C and C++ share. exp, sqrt, fma and the rest take f32 or f64. Nothing is contracted,
 * so write fma where it is meant. SHARED arrays are declared at the top of a KERNEL, and every
 * thread of a group must reach each BARRIER. */

#define PASTE_NOW(a, b) a##b
#define PASTE(a, b) PASTE_NOW(a, b)
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
#define ALIGNED(bytes) __attribute__((aligned(bytes)))

typedef signed char i8;
typedef short i16;
typedef int i32;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef float f32;

#ifdef __OPENCL_VERSION__
#pragma OPENCL FP_CONTRACT OFF
#pragma clang diagnostic ignored "-Wtautological-compare" /* x != x, in code for any type */
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#define HAS_F64 1
#else
#define HAS_F64 0
#endif
#define CUDA 0
typedef long i64;
typedef unsigned long u64;

#define KERNEL kernel void
#define BOUNDED_KERNEL(threads, groups_per_unit) kernel void
#define INLINE static inline __attribute__((always_inline))
#define OUTLINE static __attribute__((noinline))
#define GLOBAL global
#define LOCAL local
#define SHARED local

/* A kernel's parameters, and the GLOBAL char * of a buffer. */
#define BUFFER(name) global char *name##_base, long name##_offset
#define VALUES(type, name) const type name
#define ADDRESS(name) (name##_base + name##_offset)

#define THREAD ((int)get_local_id(0))
#define THREADS ((int)get_local_size(0))
#define GROUP_X ((u32)get_group_id(0))
#define GROUP_Y ((u32)get_group_id(1))
#define GROUP_Z ((u32)get_group_id(2))
#define GROUPS_X ((u32)get_num_groups(0))
#define GROUPS_Y ((u32)get_num_groups(1))
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)

#define bits_of_f32 as_uint
#define f32_of_bits as_float
#define bits_of_f64 as_ulong
#define f64_of_bits as_double
#define high_product_u32(a, b) mul_hi((u32)(a), (u32)(b))
#define high_product_u64(a, b) mul_hi((u64)(a), (u64)(b))
#define leading_zeros_u32(x) ((int)clz((u32)(x)))
#define count_ones_u32(x) ((int)popcount((u32)(x)))
#else
#define HAS_F64 1
#pragma nv_diag_suppress 177, 550 /* unused names */
#define CUDA 1
typedef long long i64;
typedef unsigned long long u64;

#define KERNEL extern "C" __global__ void
#define BOUNDED_KERNEL(threads, groups_per_unit) KERNEL __launch_bounds__(threads, groups_per_unit)
#define INLINE static __device__ __forceinline__
#define OUTLINE static __device__ __noinline__
#define GLOBAL
#define LOCAL
#define SHARED __shared__

#define BUFFER(name) char *name##_base
#if __CUDA_ARCH__ >= 700
#define VALUES(type, name) const __grid_constant__ type name
#else
#define VALUES(type, name) const type name
#endif
#define ADDRESS(name) (name##_base)

#define THREAD ((int)threadIdx.x)
#define THREADS ((int)blockDim.x)
#define GROUP_X blockIdx.x
#define GROUP_Y blockIdx.y
#define GROUP_Z blockIdx.z
#define GROUPS_X gridDim.x
#define GROUPS_Y gridDim.y
#define BARRIER() __syncthreads()

#define bits_of_f32 __float_as_uint
#define f32_of_bits __uint_as_float
#define bits_of_f64(x) ((u64)__double_as_longlong(x))
#define f64_of_bits(x) __longlong_as_double((i64)(x))
#define high_product_u32 __umulhi
#define high_product_u64 __umul64hi
#define leading_zeros_u32(x) __clz((int)(x))
#define count_ones_u32 __popc
#ifndef INFINITY
#define INFINITY f32_of_bits(0x7f800000u)
#define NAN f32_of_bits(0x7fc00000u)
#endif
#endif

/* The first statement of a kernel whose tn_gpu_call has `starts_early`. */
#if CUDA && __CUDA_ARCH__ >= 900
#define AWAIT_EARLIER_KERNELS() \
    asm volatile("griddepcontrol.launch_dependents; griddepcontrol.wait;" ::: "memory")
#else
#define AWAIT_EARLIER_KERNELS()
#endif

/* A thread's place among all those along x, and their number. */
#define GRID_THREAD ((i64)GROUP_X * THREADS + THREAD)
#define GRID_THREADS ((i64)GROUPS_X * THREADS)

#define LESSER(a, b) ((a) < (b) ? (a) : (b))
#define GREATER(a, b) ((a) < (b) ? (b) : (a))

#if HAS_F64
typedef double f64;
#endif
