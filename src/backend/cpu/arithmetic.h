/* Kernels for one or two sums, differences and products, whose later operands may be scalars. Such
 * steps cost only their loads and stores, which these save; they round as separate steps would. */
#ifndef TN_BACKEND_CPU_ARITHMETIC_H
#define TN_BACKEND_CPU_ARITHMETIC_H

#include "backend/cpu/pointwise.h"

/* What is done to a vector, with another vector. */
typedef enum {
    TN_TERM_NONE,
    TN_TERM_PLUS,
    TN_TERM_MINUS,
    TN_TERM_FROM, /* it is taken from the other */
    TN_TERM_TIMES,
    TN_TERM_SCALAR = TN_TERM_TIMES, /* add this if the other is a single element */
    TN_TERM_COUNT = 2 * TN_TERM_SCALAR + 1
} tn_term;

typedef struct {
    /* For f32 and f64, by the term that z makes of x, and then the one that w makes of that. */
    tn_pointwise_kernel *by_terms[2][TN_TERM_COUNT][TN_TERM_COUNT];
} tn_arithmetic_kernels;

TN_SIMD_DECLARE(tn_arithmetic_kernels, tn_arithmetic_kernels);

static inline bool tn_is_arithmetic(tn_opcode code, tn_dtype dtype) {
    return (code == TN_OP_add || code == TN_OP_subtract || code == TN_OP_multiply) &&
           (dtype == TN_F32 || dtype == TN_F64);
}

/* The term of an arithmetic row whose operand number `vector` is the one that it is done to. */
static inline tn_term tn_term_of(tn_opcode code, int vector, bool other_is_scalar) {
    tn_term term = code == TN_OP_add        ? TN_TERM_PLUS
                   : code == TN_OP_multiply ? TN_TERM_TIMES
                   : vector == 0            ? TN_TERM_MINUS
                                            : TN_TERM_FROM;
    return other_is_scalar ? term + TN_TERM_SCALAR : term;
}

static inline tn_pointwise_kernel *tn_find_arithmetic(tn_dtype dtype, tn_term first,
                                                      tn_term second) {
    return TN_SIMD_PICK(tn_arithmetic_kernels)->by_terms[dtype == TN_F64][first][second];
}

#endif
