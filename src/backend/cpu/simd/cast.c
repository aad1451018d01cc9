/* The casts that take one step. Each is a formula for one element, without branches, in a loop of
 * fixed length, which the compiler vectorizes with the widening and packing that the two sizes
 * need.
 */
#include "backend/cpu/cast.h"

#include "backend/cpu/simd/doubles.h"
#include "backend/cpu/simd/half.h"
#include "backend/cpu/simd/lanes.h"
#include "backend/cpu/simd/math.h"

/* Each element's statement sees `x` and `y`, pointing to its parts in the source and the target.
 * The last block moves back to overlap the one before. */
#define LOOP(name, From, from_parts, To, to_parts, statement)                                \
    INLINE void name##_one(To *restrict y, const From *restrict x) {                         \
        statement;                                                                           \
    }                                                                                        \
    static void name(int64_t count, void *restrict to, const void *restrict from) {          \
        enum { BLOCK = 64 / (sizeof(From) < sizeof(To) ? sizeof(From) : sizeof(To)) };       \
        for (int64_t next = 0; count >= BLOCK && next < count; next += BLOCK) {              \
            To *y = (To *)to + tn_least(next, count - BLOCK) * to_parts;                     \
            const From *x = (const From *)from + tn_least(next, count - BLOCK) * from_parts; \
            for (int i = 0; i < BLOCK; i++)                                                  \
                name##_one(y + i * to_parts, x + i * from_parts);                            \
        }                                                                                    \
        SCALAR_LOOP for (int64_t i = 0; count < BLOCK && i < count; i++) {                   \
            name##_one((To *)to + i * to_parts, (const From *)from + i * from_parts);        \
        }                                                                                    \
    }
#ifdef __clang__
#define SCALAR_LOOP _Pragma("clang loop vectorize(disable) unroll(disable)")
#else
#define SCALAR_LOOP
#endif
#define MAP(name, From, To, value) LOOP(name, From, 1, To, 1, *y = (To)(value))

#define BIT_CASTS(F, U)              \
    INLINE U bits_of_##F(F x) {      \
        U bits;                      \
        memcpy(&bits, &x, sizeof x); \
        return bits;                 \
    }                                \
    INLINE F F##_of_bits(U bits) {   \
        F x;                         \
        memcpy(&x, &bits, sizeof x); \
        return x;                    \
    }
BIT_CASTS(f32, u32)
BIT_CASTS(f64, u64)

/* All ones if `condition` holds. */
#define ALL_IF(U, condition) ((U)0 - (U)(condition))

/* Integers and bool. A target's sign does not change its bits, so the unsigned kernel serves both.
 */

#define FROM_INTEGER(name, From, value)  \
    MAP(name##_to_u8, From, u8, value)   \
    MAP(name##_to_u16, From, u16, value) \
    MAP(name##_to_u32, From, u32, value) \
    MAP(name##_to_u64, From, u64, value) \
    MAP(name##_to_f32, From, f32, value) \
    MAP(name##_to_f64, From, f64, value) \
    MAP(name##_to_bool, From, u8, *x != 0)
FROM_INTEGER(bool, u8, (*x + 255) >> 8)
FROM_INTEGER(i8, i8, *x)
FROM_INTEGER(i16, i16, *x)
FROM_INTEGER(i32, i32, *x)
FROM_INTEGER(i64, i64, *x)
FROM_INTEGER(u8, u8, *x)
FROM_INTEGER(u16, u16, *x)
FROM_INTEGER(u32, u32, *x)
FROM_INTEGER(u64, u64, *x)

/* Floats and complex values. */

/* A value that is out of range, or NaN, is converted as 0, and the bound is merged in afterwards.
 */
#define SATURATE(F, U, To, least, most)                                                      \
    INLINE To saturate_##F##_##To(F x) {                                                     \
        F low = (F)(least), high = 2 * (F)(((most) >> 1) + 1);                               \
        To inside = (To)F##_of_bits(bits_of_##F(x) & ALL_IF(U, (x > low) & (x < high)));     \
        return inside | (ALL_IF(To, x <= low) & (least)) | (ALL_IF(To, x >= high) & (most)); \
    }                                                                                        \
    MAP(F##_to_##To, F, To, saturate_##F##_##To(*x))

/* NaN becomes 0. */
#define CLAMP_VECTOR(F)                                                         \
    INLINE v##F clamped_##F(v##F x, F least, F most) {                          \
        x = select_##F(x == x, x, splat_##F(0));                                \
        return at_most_##F(at_least_##F(x, splat_##F(least)), splat_##F(most)); \
    }
CLAMP_VECTOR(f32)
CLAMP_VECTOR(f64)

/* Where the float F, in which From is read, holds both bounds exactly, it is faster to bring a
 * block inside them first. */
#define CLAMP_AS(From, F, To, least, most)                                                         \
    static void From##_to_##To(int64_t count, void *restrict to, const void *restrict from) {      \
        enum { BLOCK = 64 / sizeof(To) };                                                          \
        _Alignas(VECTOR_BYTES) F block[BLOCK];                                                     \
        To *y = to;                                                                                \
        const From *x = from;                                                                      \
        for (; count >= BLOCK; count -= BLOCK, x += BLOCK, y += BLOCK) {                           \
            _Pragma("GCC unroll 8") for (int i = 0; i < BLOCK; i += LANES(F))                      \
                store_##F(block + i, clamped_##F(load_##From(x + i), least, most));                \
            for (int i = 0; i < BLOCK; i++)                                                        \
                y[i] = (To)(i32)block[i];                                                          \
        }                                                                                          \
        for (int64_t i = 0; i < count; i += LANES(F))                                              \
            store_##F(                                                                             \
                block + i,                                                                         \
                clamped_##F(load_part_##From(x + i, tn_least(count - i, LANES(F))), least, most)); \
        SCALAR_LOOP for (int64_t i = 0; i < count; i++) {                                          \
            y[i] = (To)(i32)block[i];                                                              \
        }                                                                                          \
    }
#define CLAMP(F, U, To, least, most) CLAMP_AS(F, F, To, least, most)

#define TO_SHORT_INTEGERS(From, F)               \
    CLAMP_AS(From, F, i8, INT8_MIN, INT8_MAX)    \
    CLAMP_AS(From, F, i16, INT16_MIN, INT16_MAX) \
    CLAMP_AS(From, F, u8, 0, UINT8_MAX)          \
    CLAMP_AS(From, F, u16, 0, UINT16_MAX)

#define FROM_FLOAT(F, U, C, Other, OtherC, TO_I32)                                             \
    TO_SHORT_INTEGERS(F, F)                                                                    \
    TO_I32(F, U, i32, INT32_MIN, INT32_MAX)                                                    \
    SATURATE(F, U, i64, INT64_MIN, INT64_MAX)                                                  \
    SATURATE(F, U, u32, 0, UINT32_MAX)                                                         \
    SATURATE(F, U, u64, 0, UINT64_MAX)                                                         \
    MAP(F##_to_bool, F, u8, *x != 0)                                                           \
    MAP(F##_to_##Other, F, Other, *x)                                                          \
    LOOP(F##_to_##C, F, 1, F, 2, (y[0] = *x, y[1] = 0))                                        \
    LOOP(C##_to_bool, F, 2, u8, 1, *y = (x[0] != 0) | (x[1] != 0))                             \
    LOOP(conjugate_##C, U, 2, U, 2, (y[0] = x[0], y[1] = x[1] ^ bits_of_##F((F)-0.0)))         \
    static void C##_to_##OtherC(int64_t count, void *restrict to, const void *restrict from) { \
        F##_to_##Other(2 * count, to, from);                                                   \
    }
FROM_FLOAT(f32, u32, c64, f64, c128, SATURATE)
FROM_FLOAT(f64, u64, c128, f32, c64, CLAMP)

/* 16-bit floats. */

TO_SHORT_INTEGERS(f16, f32)
TO_SHORT_INTEGERS(bf16, f32)

/* The bits under `low` become one sticky bit above them. A conversion is then exact, and rounding
 * its result to 16 bits gives what rounding the source would. */
#define STICKY(x, low) (((x) | (((x) & (low)) + (low))) & ~(low))

MAP(i32_to_odd, u32, f32, (i32)STICKY(*x, ALL_IF(u32, (*x + (1U << 24)) >> 25 != 0) & 255))
MAP(u32_to_odd, u32, f32, STICKY(*x, ALL_IF(u32, *x >> 24 != 0) & 255))
MAP(i64_to_odd, u64, f64, (i64)STICKY(*x, ALL_IF(u64, (*x + (1ULL << 53)) >> 54 != 0) & 2047))
MAP(u64_to_odd, u64, f64, STICKY(*x, ALL_IF(u64, *x >> 53 != 0) & 2047))

/* Thirteen bits are left, which an f32 holds even where a bf16 is subnormal. */
INLINE vf32 odd_singles(vu64 first, vu64 second) {
    const u64 low = (1ULL << 40) - 1;
    return from_doubles((vf64)STICKY(first, low), (vf64)STICKY(second, low));
}

/* An f64 that is read as an f32, on its way to 16 bits. */
typedef f64 odd;

INLINE vf32 load_odd(const f64 *from) {
    return odd_singles(load_u64(from), load_u64(from + LANES(f64)));
}

INLINE vf32 load_part_odd(const f64 *from, int64_t count) {
    int64_t first = tn_least(count, LANES(f64));
    return odd_singles(load_part_u64(from, first), load_part_u64(from + first, count - first));
}

#define BY_VECTORS(From, To)                                                                  \
    static void From##_to_##To(int64_t count, void *restrict to, const void *restrict from) { \
        To *y = to;                                                                           \
        const From *x = from;                                                                 \
        int64_t i = 0;                                                                        \
        for (; i + LANES(f32) <= count; i += LANES(f32))                                      \
            store_##To(y + i, load_##From(x + i));                                            \
        if (i < count)                                                                        \
            store_part_##To(y + i, load_part_##From(x + i, count - i), count - i);            \
    }
BY_VECTORS(f16, f32)
BY_VECTORS(bf16, f32)
BY_VECTORS(f32, f16)
BY_VECTORS(f32, bf16)
BY_VECTORS(odd, f16)
BY_VECTORS(odd, bf16)

static void count_from(int64_t first, int64_t count, int64_t *to) {
    for (int64_t i = 0; i < count; i += LANES(i64))
        store_some_i64(to + i, numbers_i64() + (first + i), count - i);
}

/* clang-format off */
#define INTEGER_ROW(T)                                                                       \
    {T##_to_bool, T##_to_u8, T##_to_u16, T##_to_u32, T##_to_u64, T##_to_u8, T##_to_u16,      \
     T##_to_u32, T##_to_u64, [TN_F32] = T##_to_f32, [TN_F64] = T##_to_f64}
#define HALF_ROW(H)                                                                          \
    {[TN_I8] = H##_to_i8, [TN_I16] = H##_to_i16, [TN_U8] = H##_to_u8, [TN_U16] = H##_to_u16, \
     [TN_F32] = H##_to_f32}
#define TO_INTEGERS(F)                                                                       \
    F##_to_bool, F##_to_i8, F##_to_i16, F##_to_i32, F##_to_i64, F##_to_u8, F##_to_u16,       \
    F##_to_u32, F##_to_u64

const tn_cast_kernels TN_SIMD(tn_cast_kernels) = {
    .direct = {
        [TN_BOOL] = INTEGER_ROW(bool),
        [TN_I8] = INTEGER_ROW(i8), INTEGER_ROW(i16), INTEGER_ROW(i32), INTEGER_ROW(i64),
        [TN_U8] = INTEGER_ROW(u8), INTEGER_ROW(u16), INTEGER_ROW(u32), INTEGER_ROW(u64),
        [TN_F16] = HALF_ROW(f16),
        [TN_BF16] = HALF_ROW(bf16),
        [TN_F32] = {TO_INTEGERS(f32), [TN_F16] = f32_to_f16, [TN_BF16] = f32_to_bf16,
                    [TN_F64] = f32_to_f64, [TN_C64] = f32_to_c64},
        [TN_F64] = {TO_INTEGERS(f64), [TN_F16] = odd_to_f16, [TN_BF16] = odd_to_bf16,
                    [TN_F32] = f64_to_f32, [TN_C128] = f64_to_c128},
        [TN_C64] = {[TN_BOOL] = c64_to_bool,  [TN_C128] = c64_to_c128},
        [TN_C128] = {[TN_BOOL] = c128_to_bool,  [TN_C64] = c128_to_c64},
    },
    .round_to_odd = {[TN_I32] = i32_to_odd, [TN_U32] = u32_to_odd, [TN_I64] = i64_to_odd,
                     [TN_U64] = u64_to_odd},
    .conjugate = {[TN_C64] = conjugate_c64, [TN_C128] = conjugate_c128},
    .count_from = count_from,
};
/* clang-format on */
