/* Elements of every dtype, which a macro names as tn_dtype_name does: bool, i8, bf16, c64.
 *
 *     STORED(T), VALUE(T)    its type in memory, and in arithmetic: f32 for the 16-bit floats
 *     WIDEN(T, x)            from the first to the second; NARROW(T, x) goes back, and rounds
 *     LOAD(T, address)       a VALUE(T) from a GLOBAL pointer; STORE(T, address, x)
 *     CAST(TO, FROM, x)      a VALUE(FROM) as a VALUE(TO), as tn_astype converts it
 *     CONJUGATE(T, x)        x itself unless T is complex */
#ifndef DTYPES_CL
#define DTYPES_CL

#define STORED(T) PASTE(stored_, T)
#define VALUE(T) PASTE(value_, T)
#define SIZE(T) ((int)sizeof(STORED(T)))
#define WIDEN(T, x) PASTE(widen_, T)(x)
#define NARROW(T, x) PASTE(narrow_, T)(x)
#define LOAD(T, address) WIDEN(T, *(GLOBAL const STORED(T) *)(address))
#define STORE(T, address, x) (*(GLOBAL STORED(T) *)(address) = NARROW(T, x))
#define CAST(TO, FROM, x) PASTE(PASTE(TO, _from_), PASTE(SOURCE_, FROM))(x)
#define CONJUGATE(T, x) PASTE(conjugate_, T)(x)

/* The type of `count` elements that move as one, from an address aligned to PACK_BYTES. */
#define PACK_BYTES(T, count) LESSER(SIZE(T) * (count), 16)
#define PACK(T, count)                     \
    struct ALIGNED(PACK_BYTES(T, count)) { \
        STORED(T) at[count];               \
    }

/* The type that holds every value of a dtype, and that casts start from. */
#define SOURCE_bool u64
#define SOURCE_i8 i64
#define SOURCE_i16 i64
#define SOURCE_i32 i64
#define SOURCE_i64 i64
#define SOURCE_u8 u64
#define SOURCE_u16 u64
#define SOURCE_u32 u64
#define SOURCE_u64 u64
#define SOURCE_f16 f32
#define SOURCE_bf16 f32
#define SOURCE_f32 f32
#define SOURCE_f64 f64
#define SOURCE_c64 c64
#define SOURCE_c128 c128

#if HAS_F64
#define WITH_F64(code) code
#else
#define WITH_F64(code)
#endif

/* clang-format off */
typedef struct { f32 re, im; } c64;
INLINE c64 make_c64(f32 re, f32 im) { c64 y = {re, im}; return y; }
#if HAS_F64
typedef struct { f64 re, im; } c128;
INLINE c128 make_c128(f64 re, f64 im) { c128 y = {re, im}; return y; }
#endif

#if CUDA
INLINE f32 widen_f16(u16 x) { f32 y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x)); return y; }
INLINE u16 narrow_f16(f32 x) { u16 y; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y; }
#else
INLINE f32 widen_f16(u16 x) { return vload_half(0, (const half *)&x); }
INLINE u16 narrow_f16(f32 x) { u16 y; vstore_half_rte(x, 0, (half *)&y); return y; }
#endif
INLINE f32 widen_bf16(u16 x) { return f32_of_bits((u32)x << 16); }
/* clang-format on */

INLINE u16 narrow_bf16(f32 x) {
#if CUDA && __CUDA_ARCH__ >= 800
    u32 pair; /* The instruction for one value runs on a slower unit. */
    asm("cvt.rn.bf16x2.f32 %0, %1, %1;" : "=r"(pair) : "f"(x));
    return (u16)pair;
#else
    u32 bits = bits_of_f32(x);
    return (u16)(x != x ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
#endif
}

/* A wider value as an f32 whose last bit is set if any were lost, so that rounding it again to 16
 * bits gives what rounding once would. */
INLINE f32 odd_from_u64(u64 x) {
    int lost = GREATER(40 - (x >> 32 ? leading_zeros_u32(x >> 32) : 32 + leading_zeros_u32(x)), 0);
    return (f32)((x >> lost | (x >> lost << lost != x)) << lost);
}

INLINE f32 odd_from_i64(i64 x) {
    return x < 0 ? -odd_from_u64(-(u64)x) : odd_from_u64(x);
}

#if HAS_F64
INLINE f32 odd_from_f64(f64 x) {
    f32 y = (f32)x;
    return y == x || x != x ? y : f32_of_bits((bits_of_f32(y) - (fabs((f64)y) > fabs(x))) | 1);
}
#endif

/* clang-format off */
#define HELD_AS_STORED(T, type)                  \
    typedef type stored_##T;                     \
    typedef type value_##T;                      \
    INLINE type widen_##T(type x) { return x; }  \
    INLINE type narrow_##T(type x) { return x; }

#define REAL_DTYPE(T)                                                              \
    INLINE value_##T conjugate_##T(value_##T x) { return x; }                      \
    INLINE value_##T T##_from_c64(c64 x) { return T##_from_f32(x.re); }            \
    WITH_F64(INLINE value_##T T##_from_c128(c128 x) { return T##_from_f64(x.re); })

#define SATURATED(T, F, x, least, most) \
    (x != x ? (T)0 : x <= (F)(least) ? (T)(least) : x >= (F)(most) ? (T)(most) : (T)x)
#define INTEGER_DTYPE(T, least, most)                                               \
    HELD_AS_STORED(T, T)                                                            \
    INLINE T T##_from_i64(i64 x) { return (T)x; }                                   \
    INLINE T T##_from_u64(u64 x) { return (T)x; }                                   \
    INLINE T T##_from_f32(f32 x) { return SATURATED(T, f32, x, least, most); }      \
    WITH_F64(INLINE T T##_from_f64(f64 x) { return SATURATED(T, f64, x, least, most); }) \
    REAL_DTYPE(T)

#define HALF_DTYPE(T)                                                                 \
    typedef u16 stored_##T;                                                           \
    typedef f32 value_##T;                                                            \
    INLINE f32 T##_from_f32(f32 x) { return widen_##T(narrow_##T(x)); }               \
    INLINE f32 T##_from_i64(i64 x) { return T##_from_f32(odd_from_i64(x)); }          \
    INLINE f32 T##_from_u64(u64 x) { return T##_from_f32(odd_from_u64(x)); }          \
    WITH_F64(INLINE f32 T##_from_f64(f64 x) { return T##_from_f32(odd_from_f64(x)); }) \
    REAL_DTYPE(T)

#define FLOAT_DTYPES(T, C)                                                        \
    HELD_AS_STORED(T, T)                                                          \
    INLINE T T##_from_i64(i64 x) { return (T)x; }                                 \
    INLINE T T##_from_u64(u64 x) { return (T)x; }                                 \
    INLINE T T##_from_f32(f32 x) { return (T)x; }                                 \
    WITH_F64(INLINE T T##_from_f64(f64 x) { return (T)x; })                       \
    REAL_DTYPE(T)                                                                 \
    HELD_AS_STORED(C, C)                                                          \
    INLINE C conjugate_##C(C x) { return make_##C(x.re, -x.im); }                 \
    INLINE C C##_from_i64(i64 x) { return make_##C((T)x, 0); }                    \
    INLINE C C##_from_u64(u64 x) { return make_##C((T)x, 0); }                    \
    INLINE C C##_from_f32(f32 x) { return make_##C((T)x, 0); }                    \
    INLINE C C##_from_c64(c64 x) { return make_##C((T)x.re, (T)x.im); }           \
    WITH_F64(INLINE C C##_from_f64(f64 x) { return make_##C((T)x, 0); }           \
             INLINE C C##_from_c128(c128 x) { return make_##C((T)x.re, (T)x.im); })

typedef u8 stored_bool;
typedef u8 value_bool;
INLINE u8 widen_bool(u8 x)     { return x != 0; }
INLINE u8 narrow_bool(u8 x)    { return x; }
INLINE u8 conjugate_bool(u8 x) { return x; }
INLINE u8 bool_from_i64(i64 x) { return x != 0; }
INLINE u8 bool_from_u64(u64 x) { return x != 0; }
INLINE u8 bool_from_f32(f32 x) { return x != 0; }
INLINE u8 bool_from_c64(c64 x) { return x.re != 0 || x.im != 0; }
#if HAS_F64
INLINE u8 bool_from_f64(f64 x)   { return x != 0; }
INLINE u8 bool_from_c128(c128 x) { return x.re != 0 || x.im != 0; }
#endif

INTEGER_DTYPE(i8, -0x80, 0x7f)
INTEGER_DTYPE(i16, -0x8000, 0x7fff)
INTEGER_DTYPE(i32, -0x7fffffff - 1, 0x7fffffff)
INTEGER_DTYPE(i64, -0x7fffffffffffffff - 1, 0x7fffffffffffffff)
INTEGER_DTYPE(u8, 0, 0xff)
INTEGER_DTYPE(u16, 0, 0xffff)
INTEGER_DTYPE(u32, 0, 0xffffffffu)
INTEGER_DTYPE(u64, 0, 0xffffffffffffffffu)
HALF_DTYPE(f16)
HALF_DTYPE(bf16)
FLOAT_DTYPES(f32, c64)
WITH_F64(FLOAT_DTYPES(f64, c128))
/* clang-format on */

#endif
