/* The vocabulary of ops.def and of kernel programs. Each word names a row of the table. A reader
 * gives the words their meaning by defining WORD1, WORD2, WORD3, K and CONJ. */
#ifndef TN_KERNEL_WORDS_H
#define TN_KERNEL_WORDS_H

#define NEG(a) WORD1(negative, a)
#define EXP(a) WORD1(exp, a)
#define LOG(a) WORD1(log, a)
#define SQRT(a) WORD1(sqrt, a)
#define ABS(a) WORD1(abs, a)
#define SIGN(a) WORD1(sign, a)
#define ADD(a, b) WORD2(add, a, b)
#define SUB(a, b) WORD2(subtract, a, b)
#define MUL(a, b) WORD2(multiply, a, b)
/* The chain rule's product: 0 times an infinity or a NaN is 0. */
#define CHAIN(a, b) WORD2(chain, a, b)
#define DIV(a, b) WORD2(divide, a, b)
#define MAX(a, b) WORD2(maximum, a, b)
#define EQ(a, b) WORD2(equal, a, b)
#define NE(a, b) WORD2(not_equal, a, b)
#define LT(a, b) WORD2(less, a, b)
#define LE(a, b) WORD2(less_equal, a, b)
#define WHERE(c, a, b) WORD3(where, c, a, b)

#endif
