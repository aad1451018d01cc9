/* Reads the op table as loops over vectors of one dtype, whose words have been defined. Included
 * once for each dtype, with:
 *   DTYPE    the element type
 *   T        the type of the lanes that hold it: DTYPE, unless that is complex or a 16-bit float
 *   FAMILY   IF_BOOL, IF_INTEGER, IF_FLOAT or IF_COMPLEX
 *   CHOOSE(row, kernel)  if some rows are to have another kernel than their own, or none
 * It defines the table TN_SIMD(tn_kernels_<DTYPE>). */
#ifndef TN_BACKEND_CPU_SIMD_ROWS_H
#define TN_BACKEND_CPU_SIMD_ROWS_H

#include "backend/cpu/pointwise.h"
#include "backend/cpu/simd/words/template.h"
#include "kernel/words.h"

/* Which families each set of dtypes holds. */
/* clang-format off */
/*                               bool  integer  float  complex */
#define TAKES_ANY        FAMILY(KEEP, KEEP,    KEEP,  KEEP)
#define TAKES_NUMERIC    FAMILY(DROP, KEEP,    KEEP,  KEEP)
#define TAKES_ORDERED    FAMILY(KEEP, KEEP,    KEEP,  DROP)
#define TAKES_REAL       FAMILY(DROP, KEEP,    KEEP,  DROP)
#define TAKES_INEXACT    FAMILY(DROP, DROP,    KEEP,  KEEP)
#define TAKES_BITS       FAMILY(KEEP, KEEP,    DROP,  DROP)
#define TAKES_INTEGER    FAMILY(DROP, KEEP,    DROP,  DROP)
#define TAKES_FLOAT      FAMILY(DROP, DROP,    KEEP,  DROP)
/* clang-format on */
#define IF_BOOL(a, b, c, d) a
#define IF_INTEGER(a, b, c, d) b
#define IF_FLOAT(a, b, c, d) c
#define IF_COMPLEX(a, b, c, d) d
#define KEEP(...) __VA_ARGS__
#define DROP(...)

#define WORD(name) TN_PASTE(name, DTYPE)
#define LANE_WORD(name) TN_PASTE(name, FAMILY(T, T, T, DTYPE))
#define WORD1(name, a) LANE_WORD(name)(a)
#define WORD2(name, a, b) LANE_WORD(name)(a, b)
#define WORD3(name, a, b, c) LANE_WORD(name)(a, b, c)
#define K(value) LANE_WORD(constant)(value)

/* C's own operators serve for these, on masks and integers alike. */
#undef NOT
#undef AND
#undef OR
#undef XOR
#define NOT(a) (~(a))
#define AND(a, b) ((a) & (b))
#define OR(a, b) ((a) | (b))
#define XOR(a, b) ((a) ^ (b))

/* Moving `n` elements from number `i` on. PUT stores the dtype, its parts, or bools. */
#define GET(from)                                          \
    (n == LANES(T) ? WORD(load)((const DTYPE *)(from) + i) \
                   : WORD(load_part)((const DTYPE *)(from) + i, n))
#define GET_BOOLS(from) (VECTOR_BOOLS) load_mask((const char *)(from) + i, n, sizeof(T))
#define PUT_AS(type, i, n, y)                                   \
    (n == LANES(T) ? TN_PASTE(store, type)((type *)ys + (i), y) \
                   : TN_PASTE(store_part, type)((type *)ys + (i), y, n))
#define PUT_SAME(i, n, y) PUT_AS(DTYPE, i, n, y)
#define PUT_PARTS(i, n, y) PUT_AS(FAMILY(DTYPE, DTYPE, DTYPE, T), i, n, y)
#define PUT_BOOLS(i, n, y) store_mask((char *)ys + (i), (vi8)(y), n, sizeof(T))
#define VECTOR_SAME JOIN(v, DTYPE)
#define VECTOR_PARTS V
#define VECTOR_BOOLS FAMILY(V, V, MASK, MASK)

#define OPERANDS_1 VECTOR_SAME x = GET(xs)
#define OPERANDS_2 OPERANDS_1, z __attribute__((unused)) = GET(zs) /* may be for a partial */
#define OPERANDS_3 OPERANDS_2, w = GET(ws)
#define OPERANDS_SELECT             \
    VECTOR_BOOLS x = GET_BOOLS(xs); \
    VECTOR_SAME z = GET(zs), w = GET(ws)
#define INPUTS \
    const void *xs, __attribute__((unused)) const void *zs, __attribute__((unused)) const void *ws

/* Vectors of floats go a few at a time, since a long formula on one leaves the processor waiting
 * for each step's result. Complex formulas are too large to copy, and have only the second loop. */
#define GROUP FAMILY(1, 1, 4, 1)
#define IN_GROUPS FAMILY(true, true, true, false)
#define EACH_OF_GROUP(k) _Pragma("GCC unroll 4") for (int k = 0; k < GROUP; k++)

/* On x86, GCC interleaves the formulas of a group only if asked. */
#ifdef __clang__
#define INTERLEAVED
#else
#define INTERLEAVED __attribute__((optimize("schedule-insns", "sched-pressure", "fp-contract=off")))
#endif

/* A row's value on one vector, and its loop. `operands` and `result` complete the names above. */
#define KERNEL(name, operands, result, value)                                                    \
    INLINE VECTOR_##result WORD(value_##name)(int64_t i, int64_t n, INPUTS) {                    \
        OPERANDS_##operands;                                                                     \
        return value;                                                                            \
    }                                                                                            \
    FAMILY(, , INTERLEAVED, ) static void WORD(kernel_##name)(int64_t count, void *ys, INPUTS) { \
        int64_t i = 0;                                                                           \
        for (; IN_GROUPS && i + GROUP * LANES(T) <= count; i += GROUP * LANES(T)) {              \
            VECTOR_##result y[GROUP];                                                            \
            EACH_OF_GROUP(k) y[k] = WORD(value_##name)(i + k * LANES(T), LANES(T), xs, zs, ws);  \
            EACH_OF_GROUP(k) PUT_##result(i + k * LANES(T), LANES(T), y[k]);                     \
        }                                                                                        \
        for (; i < count; i += LANES(T)) {                                                       \
            int64_t n = count - i < LANES(T) ? count - i : LANES(T);                             \
            VECTOR_##result y = WORD(value_##name)(i, n, xs, zs, ws);                            \
            PUT_##result(i, n, y);                                                               \
        }                                                                                        \
    }

#ifndef CHOOSE
#define CHOOSE(row, kernel) kernel
#endif
#define ENTRY(name, dtypes, ...) \
    TAKES_##dtypes([TN_OP_##name] = CHOOSE(TN_OP_##name, WORD(kernel_##name)), )

#endif

/* clang-format off */
#define UNARY(name, dtypes, value, ...)   TAKES_##dtypes(KERNEL(name, 1, SAME, value))
#define BINARY(name, dtypes, value, ...)  TAKES_##dtypes(KERNEL(name, 2, SAME, value))
#define TERNARY(name, dtypes, value, ...) TAKES_##dtypes(KERNEL(name, 3, SAME, value))
#define TEST(name, dtypes, value)         TAKES_##dtypes(KERNEL(name, 1, BOOLS, value))
#define COMPARE(name, dtypes, value)      TAKES_##dtypes(KERNEL(name, 2, BOOLS, value))
#define MEASURE(name, dtypes, value, ...) TAKES_##dtypes(KERNEL(name, 1, PARTS, value))
#define SELECT(name, dtypes, value, ...)  TAKES_##dtypes(KERNEL(name, SELECT, SAME, value))
/* clang-format on */
#include "kernel/ops.def"

tn_pointwise_kernel *const TN_SIMD(WORD(tn_kernels))[TN_ROW_COUNT] = {
#define UNARY ENTRY
#define BINARY ENTRY
#define TERNARY ENTRY
#define TEST ENTRY
#define COMPARE ENTRY
#define MEASURE ENTRY
#define SELECT ENTRY
#include "kernel/ops.def"
};
