/* exp, log and the words made from them, for a floating-point T. None branches or calls. */

#define FRACTION_BITS BY_WIDTH(23, 52)
#define EXPONENT_BIAS BY_WIDTH(127, 1023)
/* Adding this leaves a small whole number in the low bits. */
#define SHIFTER SPLAT(1.5 / EPSILON)

/* 2^n, for a whole n that is the exponent of a normal number. */
INLINE V OP(power_of_two)(V n) {
    return (V)((UNSIGNED)(n + (SHIFTER + EXPONENT_BIAS)) << FRACTION_BITS);
}

/* x 2^n, for a whole n up to twice as large, rounded only if the result is not normal. */
INLINE V OP(scale)(V x, V n) {
#if VECTOR_BYTES == 64
    return PACKED(scalef)(x, n);
#else
    V half = FMA(n, SPLAT(0.5), SHIFTER) - SHIFTER;
    return x * OP(power_of_two)(half) * OP(power_of_two)(n - half);
#endif
}

/* The whole number of times log 2 that is nearest to x. */
INLINE V OP(octave)(V x) {
    return FMA(x, SPLAT(TN_LOG2_E), SHIFTER) - SHIFTER;
}

/* log 2 in two parts, the first so short that its product with an octave is exact. */
#define LN2_HEAD SPLAT(BY_WIDTH(0x1.62e4p-1, 0x1.62e42feep-1))
#define LN2_REST SPLAT(BY_WIDTH(0x1.7f7d1cp-20, 0x1.a39ef35793c76p-33))

/* x - n log 2. */
INLINE V OP(reduce)(V x, V n) {
    return FMA(n, -LN2_REST, FMA(n, -LN2_HEAD, x));
}

INLINE V OP(exp_reduced)(V r) {
    return FMA(FMA(POLYNOMIAL(r, OP(exp_terms)), r, SPLAT(1)), r, SPLAT(1));
}

INLINE V OP(expm1_reduced)(V r) {
    return FMA(POLYNOMIAL(r, OP(exp_terms)), r * r, r);
}

/* Past this on either side, exp is 0 or infinite. */
#define EXP_LIMIT SPLAT(BY_WIDTH(128, 800))

INLINE V OP(exp_of_bounded)(V x) {
    V n = OP(octave)(x);
    return OP(scale)(OP(exp_reduced)(OP(reduce)(x, n)), n);
}

INLINE V OP(exp)(V x) {
    return OP(exp_of_bounded)(OP(at_most)(OP(at_least)(x, -EXP_LIMIT), EXP_LIMIT));
}

/* Past this, 1 and exp(-x) are lost beside exp(x). */
#define EXPM1_LIMIT SPLAT(BY_WIDTH(20, 40))

/* expm1 for |x| <= EXPM1_LIMIT, but for the sign of -0. */
INLINE V OP(expm1_of_bounded)(V x) {
    V n = OP(octave)(x), power = OP(power_of_two)(n);
    return FMA(power, OP(expm1_reduced)(OP(reduce)(x, n)), power - 1);
}

INLINE V OP(expm1)(V x) {
    V bounded = OP(at_most)(OP(at_least)(x, -EXPM1_LIMIT), EXP_LIMIT);
    V n = OP(octave)(bounded), excess = OP(expm1_reduced)(OP(reduce)(bounded, n));
    V one = OP(power_of_two)(OP(at_least)(-n, SPLAT(-64))); /* in units of 2^n */
    return OP(copysign)(OP(scale)(excess + (1 - one), n), x);
}

INLINE V OP(sigmoid)(V x) {
    V decay = OP(exp_of_bounded)(OP(at_least)(-OP(abs)(x), -EXP_LIMIT));
    return IF(x < 0, decay, SPLAT(1)) / (1 + decay);
}

INLINE V OP(tanh)(V x) {
    V rise = OP(expm1_of_bounded)(OP(at_most)(OP(abs)(x + x), EXPM1_LIMIT));
    return OP(copysign)(rise / (rise + 2), x);
}

INLINE V OP(cosh)(V x) {
    V size = OP(at_most)(OP(abs)(x), EXP_LIMIT), n = OP(octave)(size);
    V half = OP(scale)(OP(exp_reduced)(OP(reduce)(size, n)), n - 1);
    return half + SPLAT(0.25) / half;
}

INLINE V OP(sinh)(V x) {
    V size = OP(abs)(x), rise = OP(expm1_of_bounded)(OP(at_most)(size, EXPM1_LIMIT));
    V moderate = (rise + rise / (rise + 1)) * SPLAT(0.5);
    return OP(copysign)(IF(size < EXPM1_LIMIT, moderate, OP(cosh)(x)), x);
}

/* Splits x into 2^exponent times a mantissa from 3/4 to 3/2. Where log(x) is infinite or NaN, so is
 * the exponent. */
INLINE V OP(split)(V x, V *exponent) {
#if VECTOR_BYTES == 64
    /* The last argument drops the sign of -0, and makes NaN of a negative number. */
    V mantissa = PACKED(getmant)(x, _MM_MANT_NORM_p75_1p5, _MM_MANT_SIGN_zero | _MM_MANT_SIGN_nan);
    *exponent = PACKED(getexp)(x) - PACKED(getexp)(mantissa);
    return mantissa;
#else
    MASK small = x < 1 / LARGE;
    UNSIGNED bits = (UNSIGNED)IF(small, x * SPLAT(0x1p64), x);
    UNSIGNED biased = (bits + ((UNSIGNED)SPLAT(1) - (UNSIGNED)SPLAT(0.75))) >> FRACTION_BITS;
    V found = (V)(biased | (UNSIGNED)SHIFTER) - (SHIFTER + EXPONENT_BIAS);
    found = IF(x < SPLAT(INFINITY), found - IF(small, SPLAT(64), SPLAT(0)), x);
    *exponent = IF(x > 0, found, IF(x == 0, SPLAT(-INFINITY), SPLAT(NAN)));
    return (V)(bits + (UNSIGNED)SPLAT(1) - (biased << FRACTION_BITS));
#endif
}

INLINE V OP(log)(V x) {
    V exponent, mantissa = OP(split)(x, &exponent);
    return FMA(exponent, SPLAT(TN_LN2), OP(log1p_reduced)(mantissa - 1));
}

INLINE V OP(log2)(V x) {
    V exponent, mantissa = OP(split)(x, &exponent);
    return FMA(OP(log1p_reduced)(mantissa - 1), SPLAT(TN_LOG2_E), exponent);
}

INLINE V OP(log1p)(V x) {
    V sum = 1 + x, lost = x - (sum - 1);
    V correction = IF(OP(abs)(lost) > 0, lost / sum, SPLAT(0));
    return OP(copysign)(OP(log)(sum) + correction, x);
}

/* Past LARGE, asinh and acosh are log(2x), and x^2 would overflow. */
INLINE V OP(asinh)(V x) {
    V size = OP(abs)(x), square = x * x;
    V excess = size + square / (1 + OP(sqrt)(1 + square));
    V y = OP(log1p)(IF(size > LARGE, size, excess)) + IF(size > LARGE, SPLAT(TN_LN2), SPLAT(0));
    return OP(copysign)(y, x);
}

INLINE V OP(acosh)(V x) {
    V above = IF(x < 1, SPLAT(NAN), x - 1);
    V excess = above + OP(sqrt)(FMA(above, above, above + above));
    return OP(log1p)(IF(x > LARGE, x, excess)) + IF(x > LARGE, SPLAT(TN_LN2), SPLAT(0));
}

INLINE V OP(atanh)(V x) {
    V size = OP(abs)(x);
    return OP(copysign)(SPLAT(0.5) * OP(log1p)((size + size) / (1 - size)), x);
}

INLINE V OP(erf)(V x) {
    V a = OP(at_most)(OP(abs)(x), SPLAT(OP(ERF_LIMIT)));
    return OP(copysign)(OP(expm1_of_bounded)(-FMA(SPLIT_POLYNOMIAL(a, OP(erf_terms)), a, a)), x);
}
