/* Reads the op table as loops over vectors of one dtype, whose words have been defined. Included
 * once for each dtype, with:
 *   DTYPE    the element type, and the suffix of its words
 *   T        the type of its parts: DTYPE, unless that is complex
 *   FAMILY   BOOL, INTEGER, FLOAT or COMPLEX, after IF_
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
#define WORD1(name, a) WORD(name)(a)
#define WORD2(name, a, b) WORD(name)(a, b)
#define WORD3(name, a, b, c) WORD(name)(a, b, c)
#define K(value) WORD(constant)(value)

/* C's own operators serve for these, on masks and integers alike. */
#undef NOT
#undef AND
#undef OR
#undef XOR
#define NOT(a) (~(a))
#define AND(a, b) ((a) & (b))
#define OR(a, b) ((a) | (b))
#define XOR(a, b) ((a) ^ (b))

/* Moving `n` elements from number `i` on: of the dtype, of its parts, or bools. */
#define GET(from)                                          \
    (n == LANES(T) ? WORD(load)((const DTYPE *)(from) + i) \
                   : WORD(load_part)((const DTYPE *)(from) + i, n))
#define GET_BOOLS(from) (FAMILY(V, V, MASK, MASK)) load_mask((const char *)(from) + i, n, sizeof(T))
#define PUT_AS(type, to, y)                                     \
    (n == LANES(T) ? TN_PASTE(store, type)((type *)(to) + i, y) \
                   : TN_PASTE(store_part, type)((type *)(to) + i, y, n))
#define PUT(to, y) PUT_AS(DTYPE, to, y)
#define PUT_PARTS(to, y) PUT_AS(T, to, y)
#define PUT_BOOLS(to, y) store_mask((char *)(to) + i, (vi8)(y), n, sizeof(T))

#define OPERAND(name, get) __auto_type name = get(name##s);
#define OPERANDS_1 OPERAND(x, GET)
#define OPERANDS_2 OPERANDS_1 OPERAND(z, GET)
#define OPERANDS_3 OPERANDS_2 OPERAND(w, GET)
#define OPERANDS_SELECT OPERAND(x, GET_BOOLS) OPERAND(z, GET) OPERAND(w, GET)
#define POINTERS                                                      \
    void *ys, const void *xs, __attribute__((unused)) const void *zs, \
        __attribute__((unused)) const void *ws

#define KERNEL(name, operands, put, value)                                \
    INLINE void WORD(step_##name)(int64_t i, int64_t n, POINTERS) {       \
        operands __auto_type y = value;                                   \
        put(ys, y);                                                       \
    }                                                                     \
    static void WORD(kernel_##name)(int64_t count, POINTERS) {            \
        int64_t i = 0;                                                    \
        for (; i + LANES(T) <= count; i += LANES(T))                      \
            WORD(step_##name)(i, LANES(T), ys, xs, zs, ws);               \
        if (i < count)                                                    \
            WORD(step_##name)(i, count & (LANES(T) - 1), ys, xs, zs, ws); \
    }

#define ENTRY(name, dtypes, ...) TAKES_##dtypes([TN_OP_##name] = WORD(kernel_##name), )

#endif

/* clang-format off */
#define UNARY(name, dtypes, value, ...)   TAKES_##dtypes(KERNEL(name, OPERANDS_1, PUT, value))
#define BINARY(name, dtypes, value, ...)  TAKES_##dtypes(KERNEL(name, OPERANDS_2, PUT, value))
#define TERNARY(name, dtypes, value, ...) TAKES_##dtypes(KERNEL(name, OPERANDS_3, PUT, value))
#define TEST(name, dtypes, value)         TAKES_##dtypes(KERNEL(name, OPERANDS_1, PUT_BOOLS, value))
#define COMPARE(name, dtypes, value)      TAKES_##dtypes(KERNEL(name, OPERANDS_2, PUT_BOOLS, value))
#define MEASURE(name, dtypes, value, ...) TAKES_##dtypes(KERNEL(name, OPERANDS_1, PUT_PARTS, value))
#define SELECT(name, dtypes, value, ...)  TAKES_##dtypes(KERNEL(name, OPERANDS_SELECT, PUT, value))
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
