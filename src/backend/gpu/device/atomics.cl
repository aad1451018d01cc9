/* Atomic updates of GLOBAL memory. Each returns the old value. On OpenCL the 64-bit ones need
 * cl_khr_int64_base_atomics. */
#ifndef ATOMICS_CL
#define ATOMICS_CL

/* clang-format off */
#if CUDA
INLINE u32 atomic_swap_if_u32(u32 *at, u32 old, u32 x) { return atomicCAS(at, old, x); }
INLINE u64 atomic_swap_if_u64(u64 *at, u64 old, u64 x) { return atomicCAS(at, old, x); }
INLINE u32 atomic_add_u32(u32 *at, u32 x)              { return atomicAdd(at, x); }
INLINE u64 atomic_add_u64(u64 *at, u64 x)              { return atomicAdd(at, x); }
INLINE u32 atomic_max_u32(u32 *at, u32 x)              { return atomicMax(at, x); }
INLINE u32 atomic_add_local_u32(u32 *at, u32 x)        { return atomicAdd(at, x); }
/* This one flushes subnormals to zero. */
INLINE f32 atomic_add_f32(f32 *at, f32 x)              { return atomicAdd(at, x); }
INLINE f64 atomic_add_f64(f64 *at, f64 x)              { return atomicAdd(at, x); }
#else
INLINE u32 atomic_swap_if_u32(GLOBAL u32 *at, u32 old, u32 x) { return atomic_cmpxchg(at, old, x); }
INLINE u32 atomic_add_u32(GLOBAL u32 *at, u32 x)              { return atomic_add(at, x); }
INLINE u32 atomic_max_u32(GLOBAL u32 *at, u32 x)              { return atomic_max(at, x); }
INLINE u32 atomic_add_local_u32(LOCAL u32 *at, u32 x)         { return atomic_add(at, x); }

#define ADD_BY_SWAPPING(T, U)                                                                  \
    INLINE T atomic_add_##T(GLOBAL T *at, T x) {                                               \
        U seen = *(volatile GLOBAL U *)at, old;                                                \
        do {                                                                                   \
            old = seen;                                                                        \
            seen = atomic_swap_if_##U((GLOBAL U *)at, old, bits_of_##T(T##_of_bits(old) + x)); \
        } while (seen != old);                                                                 \
        return T##_of_bits(old);                                                               \
    }
ADD_BY_SWAPPING(f32, u32)

#ifdef cl_khr_int64_base_atomics
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
INLINE u64 atomic_swap_if_u64(GLOBAL u64 *at, u64 old, u64 x) { return atom_cmpxchg(at, old, x); }
INLINE u64 atomic_add_u64(GLOBAL u64 *at, u64 x)              { return atom_add(at, x); }
#if HAS_F64
ADD_BY_SWAPPING(f64, u64)
#endif
#endif
#endif
/* clang-format on */

#endif
