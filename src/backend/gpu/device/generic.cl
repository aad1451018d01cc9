/* What generic kernels share: see generic.h. Settings and WALK need a `job` in scope. */
#ifndef GENERIC_CL
#define GENERIC_CL

#include "dtypes.cl"

#if FIXED
/* For a loop whose turns each wait for memory, so that they wait together. */
#define OVERLAPPED _Pragma("unroll 4")
/* A SHARED array, as a pointer for a function. */
#define SHARING(type, array) (array)
#else
/* PoCL's time to build grows steeply with the branches after a barrier, so those stay in calls,
 * which it inlines only if they use THREAD, GROUP_X or BARRIER. It copies all that follows a
 * barrier that may be skipped, so a loop with one is best a do-while. */
#undef INLINE
#undef UNROLL
#define INLINE OUTLINE
#define UNROLL ROLLED
#define OVERLAPPED ROLLED
/* PoCL gives a group its own array only where the kernel itself names it, so the compiler must not
 * see that the pointer is a constant, and move it into the function. */
#define SHARING(type, array) ((LOCAL type *)(array) + (job->settings[0] < 0))
#endif

#include "walk.cl"

#define JOB_TAIL i64 settings[JOB_NESTS + JOB_SETTINGS], walks[WALK_ROOM];
#include "jobs.cl"

#define GENERIC_KERNEL BOUNDED_KERNEL(GROUP_SIZE, 1)

/* Sets each operand's offset at a position in one of the launch's nests. */
#define AXES_BEFORE(nest) ((nest) ? (int)SETTING(GREATER(nest, 1) - 1) : 0)
#define WALK(nest, position, offsets)                             \
    walk_to(job->walks + WALK_WORDS(AXES_BEFORE(nest), OPERANDS), \
            (int)SETTING(nest) - AXES_BEFORE(nest), OPERANDS, (uindex)(position), offsets)

#define EACH(i, count) UNROLL for (int i = 0; i < (count); i++)

/* Elements as bits, for real and bool dtypes */

INLINE bool is_signed(int dtype) {
    return dtype >= DTYPE_i8 && dtype <= DTYPE_i64;
}

INLINE bool is_float(int dtype) {
    return dtype >= DTYPE_f16;
}

INLINE int size_of(int dtype) {
    if (is_float(dtype))
        return dtype == DTYPE_f64 ? 8 : dtype == DTYPE_f32 ? 4 : 2;
    return dtype == DTYPE_bool ? 1 : 1 << (dtype - (is_signed(dtype) ? DTYPE_i8 : DTYPE_u8));
}

INLINE u64 load_bits(GLOBAL const char *at, int size) {
    return size == 4   ? *(GLOBAL const u32 *)at
           : size == 8 ? *(GLOBAL const u64 *)at
           : size == 2 ? *(GLOBAL const u16 *)at
                       : *(GLOBAL const u8 *)at;
}

INLINE void store_bits(GLOBAL char *at, int size, u64 bits) {
    if (size == 4)
        *(GLOBAL u32 *)at = (u32)bits;
    else if (size == 8)
        *(GLOBAL u64 *)at = bits;
    else if (size == 2)
        *(GLOBAL u16 *)at = (u16)bits;
    else
        *(GLOBAL u8 *)at = (u8)bits;
}

INLINE u64 top_bit(int dtype) {
    return (u64)1 << (8 * size_of(dtype) - 1);
}

INLINE i64 load_integer(GLOBAL const char *at, int dtype) {
    u64 sign = is_signed(dtype) ? top_bit(dtype) : 0;
    return (i64)((load_bits(at, size_of(dtype)) ^ sign) - sign);
}

INLINE u64 infinity_bits(int dtype) {
    return dtype == DTYPE_f32    ? 0x7f800000
           : dtype == DTYPE_f64  ? 0x7ff0000000000000
           : dtype == DTYPE_bf16 ? 0x7f80
                                 : 0x7c00;
}

/* A number of the same width that rises with the value. NaN is highest, and -0 equals 0. */
INLINE u64 order_of(u64 bits, int dtype) {
    u64 top = top_bit(dtype), magnitude = bits & (top - 1);
    if (!is_float(dtype))
        return is_signed(dtype) ? bits ^ top : bits;
    return magnitude > infinity_bits(dtype) ? top + (top - 1)
           : bits & top                     ? top - magnitude
                                            : top + magnitude;
}

INLINE u64 load_order(GLOBAL const char *at, int dtype) {
    return order_of(load_bits(at, size_of(dtype)), dtype);
}

#endif
