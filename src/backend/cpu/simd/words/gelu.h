/* GELU, its approximation by tanh, and their slopes, for a floating-point T. Each is worked out at
 * -|x|, where it is small: gelu(x) = x + gelu(-x), and the slopes at x and -x add up to 1. */

/* reduce(-a^2 / 2, n), without the rounding of a^2, which exp would magnify. */
INLINE V OP(reduce_square)(V a, V n) {
#if defined(__FMA__) || defined(__aarch64__)
    return FMA(n, -LN2_REST, FMA(a * SPLAT(-0.5), a, n * -LN2_HEAD));
#else
    V head = (V)((UNSIGNED)a >> (FRACTION_BITS / 2 + 1) << (FRACTION_BITS / 2 + 1));
    return OP(reduce)(head * head * SPLAT(-0.5), n) + (head - a) * (head + a) * SPLAT(0.5);
#endif
}

/* x exp(-a^2 / 2). */
INLINE V OP(times_gaussian)(V x, V a) {
    V n = OP(octave)(a * SPLAT(-0.5) * a);
    return OP(scale)(FMA(x, OP(expm1_reduced)(OP(reduce_square)(a, n)), x), n);
}

/* The normal tail beyond a over exp(-a^2 / 2), or a times that. The two sides of the quotient share
 * a term, so most of its rounding cancels. */
INLINE V OP(tail_ratio)(V a, bool times_a) {
    V q = POLYNOMIAL(a, OP(tail_denominator)), shared = FMA(q, a * a, a);
    V below = FMA(SPLAT(OP(TAIL_RISE)), shared, a * POLYNOMIAL(a, OP(tail_numerator))) + 2;
    return (times_a ? shared : FMA(q, a, SPLAT(1))) / below;
}

/* relu(x) - dip, which has the sign of x even where it is 0. */
INLINE V OP(below_relu)(V x, V dip) {
    return OP(copysign)(OP(at_least)(x, SPLAT(0)) - dip, x);
}

INLINE V OP(gelu)(V x) {
    V a = OP(at_most)(OP(abs)(x), SPLAT(OP(TAIL_LIMIT)));
    return OP(below_relu)(x, OP(times_gaussian)(OP(tail_ratio)(a, true), a));
}

INLINE V OP(gelu_slope)(V x) {
    V a = OP(at_most)(OP(abs)(x), SPLAT(OP(TAIL_LIMIT)));
    V slope = OP(times_gaussian)(FMA(a, SPLAT(-TN_NORMAL_PEAK), OP(tail_ratio)(a, false)), a);
    return IF(x < 0, slope, 1 - slope);
}

/* Past this, the approximation's gate is 0 or 1. */
#define GATE_LIMIT SPLAT(BY_WIDTH(11.2, 21.8))

/* The gate is the sigmoid of a times this for k = 1; for k = 3 this is that product's slope. */
INLINE V OP(gate_rate)(V a, int k) {
    return FMA(a * a, SPLAT(4 * TN_NORMAL_PEAK * TN_GELU_CUBIC * k), SPLAT(4 * TN_NORMAL_PEAK));
}

INLINE V OP(gelu_tanh)(V x) {
    V a = OP(at_most)(OP(abs)(x), GATE_LIMIT), decay = OP(exp_of_bounded)(-a * OP(gate_rate)(a, 1));
    return OP(below_relu)(x, a * decay / (1 + decay));
}

INLINE V OP(gelu_tanh_slope)(V x) {
    V a = OP(at_most)(OP(abs)(x), GATE_LIMIT), decay = OP(exp_of_bounded)(-a * OP(gate_rate)(a, 1));
    V gate = 1 / (1 + decay), slope = decay * gate * FMA(-a * OP(gate_rate)(a, 3), gate, SPLAT(1));
    return IF(x < 0, slope, 1 - slope);
}
