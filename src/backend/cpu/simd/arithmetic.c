/* One loop, inlined for each pair of terms in f32 and f64. */
#include "backend/cpu/arithmetic.h"

#include "backend/cpu/simd/vector.h"

typedef struct {
    tn_term term;
    const char *elements;
    vbytes scalar;
} operand;

INLINE operand operand_at(const char *elements, tn_term term, int size) {
    operand o = {term, elements, {0}};
    if (term > TN_TERM_SCALAR)
        o.scalar = size == 4 ? (vbytes)splat_f32(*(const f32 *)elements)
                             : (vbytes)splat_f64(*(const f64 *)elements);
    return o;
}

INLINE vbytes load(const char *from, int64_t bytes, bool whole) {
    return whole ? (vbytes)load_u8(from) : load_bytes(from, bytes);
}

#define OPERATE(a, op, b) (size == 4 ? (vbytes)((vf32)a op(vf32) b) : (vbytes)((vf64)a op(vf64) b))

INLINE vbytes apply(vbytes v, operand o, int64_t at, int64_t bytes, bool whole, int size) {
    if (o.term == TN_TERM_NONE)
        return v;
    bool is_scalar = o.term > TN_TERM_SCALAR;
    vbytes other = is_scalar ? o.scalar : load(o.elements + at, bytes, whole);
    switch (is_scalar ? o.term - TN_TERM_SCALAR : o.term) {
    case TN_TERM_PLUS:
        return OPERATE(v, +, other);
    case TN_TERM_MINUS:
        return OPERATE(v, -, other);
    case TN_TERM_FROM:
        return OPERATE(other, -, v);
    default:
        return OPERATE(v, *, other);
    }
}

INLINE vbytes evaluate(const char *x, operand z, operand w, int64_t at, int64_t bytes, bool whole,
                       int size) {
    vbytes first = apply(load(x + at, bytes, whole), z, at, bytes, whole, size);
    return apply(first, w, at, bytes, whole, size);
}

INLINE void run(int64_t bytes, char *y, const char *x, operand z, operand w, int size) {
    int64_t at = 0;
#pragma GCC unroll 4
    for (; at < (bytes & -VECTOR_BYTES); at += VECTOR_BYTES)
        store_u8(y + at, (vu8)evaluate(x, z, w, at, VECTOR_BYTES, true, size));
    if (at < bytes)
        store_bytes(y + at, evaluate(x, z, w, at, bytes - at, false, size), bytes - at);
}

#define KERNEL(size, first, second)                                                            \
    static void kernel_##size##_##first##_##second(int64_t count, void *y, const void *x,      \
                                                   const void *z, const void *w) {             \
        run(count *size, y, x, operand_at(z, first, size), operand_at(w, second, size), size); \
    }
#define ENTRY(size, first, second) [size == 8][first][second] = kernel_##size##_##first##_##second,

/* clang-format off */
#define SECOND_TERMS(X, size, first)                                                           \
    X(size, first, 0) X(size, first, 1) X(size, first, 2) X(size, first, 3) X(size, first, 4) \
    X(size, first, 5) X(size, first, 6) X(size, first, 7) X(size, first, 8)
/* The first term is never TN_TERM_FROM with a vector: that is a difference in the other order. */
#define TERMS(X, size)                                                                         \
    SECOND_TERMS(X, size, 1) SECOND_TERMS(X, size, 2) SECOND_TERMS(X, size, 4)                 \
    SECOND_TERMS(X, size, 5) SECOND_TERMS(X, size, 6) SECOND_TERMS(X, size, 7)                 \
    SECOND_TERMS(X, size, 8)
_Static_assert(TN_TERM_FROM == 3 && TN_TERM_COUNT == 9, "the lists above name the terms by number");

TERMS(KERNEL, 4)
TERMS(KERNEL, 8)

const tn_arithmetic_kernels TN_SIMD(tn_arithmetic_kernels) = {{TERMS(ENTRY, 4) TERMS(ENTRY, 8)}};
/* clang-format on */
