/* The vocabulary of ops.def and of kernel programs. Each word names a row of the table. A reader
 * gives the words their meaning by defining WORD1, WORD2, WORD3, K and CONJ. */
#ifndef TN_KERNEL_WORDS_H
#define TN_KERNEL_WORDS_H

/* Sets of dtypes that rows need beyond those of <tenon/dtype.h>. */
#define TN_KIND_BITS (TN_KIND_BOOL | TN_KIND_INTEGER)
#define TN_KIND_ORDERED (TN_KIND_BOOL | TN_KIND_REAL)

#define TN_LN2 0.693147180559945309417
#define TN_LOG2_E 1.44269504088896340736
#define TN_LOG10_E 0.434294481903251827651
#define TN_NORMAL_PEAK 0.398942280401432677940 /* 1 / sqrt(2 pi) */
#define TN_GELU_CUBIC 0.044715

/* Primitive words: those that a back end implements. A row's value uses no others. */
#define NEG(a) WORD1(negative, a)
#define ABS(a) WORD1(abs, a)
#define SIGN(a) WORD1(sign, a)
#define ADD(a, b) WORD2(add, a, b)
#define SUB(a, b) WORD2(subtract, a, b)
#define MUL(a, b) WORD2(multiply, a, b)
/* The chain rule's product: 0 times an infinity or a NaN is 0. */
#define CHAIN(a, b) WORD2(chain, a, b)
#define DIV(a, b) WORD2(divide, a, b)
#define FLOOR_DIV(a, b) WORD2(floor_divide, a, b)
#define REMAINDER(a, b) WORD2(remainder, a, b)
#define POW(a, b) WORD2(pow, a, b)
#define MAX(a, b) WORD2(maximum, a, b)
#define MIN(a, b) WORD2(minimum, a, b)
#define FLOOR(a) WORD1(floor, a)
#define CEIL(a) WORD1(ceil, a)
#define TRUNC(a) WORD1(trunc, a)
#define ROUND(a) WORD1(round, a)
#define COPYSIGN(a, b) WORD2(copysign, a, b)
#define NEXT_FLOAT(a, b) WORD2(next_float, a, b)
#define SQRT(a) WORD1(sqrt, a)
#define HYPOT(a, b) WORD2(hypot, a, b)
#define EXP(a) WORD1(exp, a)
#define EXPM1(a) WORD1(expm1, a)
#define LOG(a) WORD1(log, a)
#define LOG1P(a) WORD1(log1p, a)
#define LOG2(a) WORD1(log2, a)
#define LOG10(a) WORD1(log10, a)
#define SIN(a) WORD1(sin, a)
#define COS(a) WORD1(cos, a)
#define TAN(a) WORD1(tan, a)
#define ASIN(a) WORD1(asin, a)
#define ACOS(a) WORD1(acos, a)
#define ATAN(a) WORD1(atan, a)
#define ATAN2(a, b) WORD2(atan2, a, b)
#define SINH(a) WORD1(sinh, a)
#define COSH(a) WORD1(cosh, a)
#define TANH(a) WORD1(tanh, a)
#define ASINH(a) WORD1(asinh, a)
#define ACOSH(a) WORD1(acosh, a)
#define ATANH(a) WORD1(atanh, a)
#define ERF(a) WORD1(erf, a)
#define SIGMOID(a) WORD1(sigmoid, a)
#define GELU(a) WORD1(gelu, a)
#define GELU_SLOPE(a) WORD1(gelu_slope, a)
#define GELU_TANH(a) WORD1(gelu_tanh, a)
#define GELU_TANH_SLOPE(a) WORD1(gelu_tanh_slope, a)
/* These four take integers, and the bools that tests give. */
#define NOT(a) WORD1(bitwise_invert, a)
#define AND(a, b) WORD2(bitwise_and, a, b)
#define OR(a, b) WORD2(bitwise_or, a, b)
#define XOR(a, b) WORD2(bitwise_xor, a, b)
#define SHIFT_LEFT(a, b) WORD2(bitwise_left_shift, a, b)
#define SHIFT_RIGHT(a, b) WORD2(bitwise_right_shift, a, b)
#define ISINF(a) WORD1(isinf, a)
#define SIGNBIT(a) WORD1(signbit, a)
#define EQ(a, b) WORD2(equal, a, b)
#define NE(a, b) WORD2(not_equal, a, b)
#define LT(a, b) WORD2(less, a, b)
#define LE(a, b) WORD2(less_equal, a, b)
#define WHERE(c, a, b) WORD3(where, c, a, b)

/* Words whose rows are written in those above: for partials and kernel programs. */
#define SQUARE(a) WORD1(square, a)
#define RECIPROCAL(a) WORD1(reciprocal, a)
#define RSQRT(a) WORD1(rsqrt, a)
#define RELU(a) WORD1(relu, a)
#define ISNAN(a) WORD1(isnan, a)
#define ISFINITE(a) WORD1(isfinite, a)
#define ONE_MINUS_SQUARE(a) WORD1(one_minus_square, a)
#define RELU_SLOPE(a) WORD1(relu_slope, a)
#define SILU_SLOPE(a) WORD1(silu_slope, a)
#define LEAKY_SLOPE(a, b) WORD2(leaky_slope, a, b)
#define HARD_SILU_SLOPE(a) WORD1(hard_silu_slope, a)
#define HARD_SIGMOID_SLOPE(a) WORD1(hard_sigmoid_slope, a)
#define HARD_TANH_SLOPE(a, b, c) WORD3(hard_tanh_slope, a, b, c)
#define EXP_LINEAR_SLOPE(a, b) WORD2(exp_linear_slope, a, b)
#define HUBER_SLOPE(a, b) WORD2(huber_slope, a, b)
#define LOGIT_ENTROPY_SLOPE(a, b) WORD2(logit_entropy_slope, a, b)
#define MAX_SHARE(a, b) WORD2(max_share, a, b)

#endif
