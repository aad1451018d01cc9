/* The words and then the kernels of the complex type whose parts are PART. */
#include "backend/cpu/simd/sleef_math.h"

#include <complex.h>

#define T PART
#define FAMILY IF_COMPLEX
#define DTYPE BY_WIDTH(c64, c128)

/* The complex vector, and a function's name for it. */
#define CV JOIN(v, DTYPE)
#define COP(name) TN_PASTE(name, DTYPE)

/* A vector whose lane i is lane pick(i) of `a` and `b` laid end to end. */
#ifdef __clang__
#define SHUFFLE(a, b, pick) __builtin_shufflevector(a, b, EACH_LANE(pick, 0))
#else
#define SHUFFLE(a, b, pick) __builtin_shuffle(a, b, (MASK){EACH_LANE(pick, 0)})
#endif
#define EACH_2(pick, i) pick(i), pick(i + 1)
#define EACH_4(pick, i) EACH_2(pick, i), EACH_2(pick, i + 2)
#define EACH_8(pick, i) EACH_4(pick, i), EACH_4(pick, i + 4)
#define EACH_16(pick, i) EACH_8(pick, i), EACH_8(pick, i + 8)
#if VECTOR_BYTES == 64
#define EACH_LANE BY_WIDTH(EACH_16, EACH_8)
#elif VECTOR_BYTES == 32
#define EACH_LANE BY_WIDTH(EACH_8, EACH_4)
#else
#define EACH_LANE BY_WIDTH(EACH_4, EACH_2)
#endif
#define EVEN(i) (2 * (i))
#define ODD(i) (2 * (i) + 1)
#define LOW_PAIRS(i) ((i) / 2 + (i) % 2 * LANES(T))
#define HIGH_PAIRS(i) (LOW_PAIRS(i) + LANES(T) / 2)

/* CMPLX, which glibc keeps from older versions of Clang. */
static double complex complex_of(double re, double im) {
    double complex value;
    memcpy(&value, (double[]){re, im}, sizeof value);
    return value;
}

static double complex cexp_minus_one(double complex x) {
    return cexp(x) - 1;
}

#include "backend/cpu/simd/words/complex.h"
#include "backend/cpu/simd/words/complex_math.h"

#include "backend/cpu/simd/rows.h"
