/* The words for a floating-point T that rest on SLEEF. */

/* clang-format off */
INLINE V OP(sin)(V x)        { return SLEEF(sin)(x); }
INLINE V OP(cos)(V x)        { return SLEEF(cos)(x); }
INLINE V OP(tan)(V x)        { return SLEEF(tan)(x); }
INLINE V OP(asin)(V x)       { return SLEEF(asin)(x); }
INLINE V OP(acos)(V x)       { return SLEEF(acos)(x); }
INLINE V OP(log10)(V x)      { return SLEEF_NAME(log10, u10)(x); }
/* clang-format on */

/* `y`, with libm's answer in the lanes that are outside SLEEF's domain. */
INLINE V OP(mend)(V y, MASK outside, double (*exact)(double, double), V x, V z) {
    if (ANY_LANE(outside))
        for (int i = 0; i < LANES(T); i++)
            if (outside[i])
                y[i] = (T)exact(x[i], z[i]);
    return y;
}

/* What division toward zero leaves. SLEEF's is undefined where the quotient nears overflow. */
OUTLINE V OP(general_fmod)(V x, V z) {
    return OP(mend)(SLEEF_NAME(fmod, )(x, z), OP(abs)(x / z) > LARGE, fmod, x, z);
}

/* A quotient that has bits to spare is right or one too large, and a fused product with it exact.
 */
INLINE V OP(fmod)(V x, V z) {
#if defined(__FMA__) || defined(__aarch64__)
    V a = OP(abs)(x), b = OP(abs)(z), times = OP(trunc)(a / b), rest = FMA(-times, b, a);
    if (!ANY_LANE(((times >= 1 / EPSILON) & (b > 0) & OP(finite)(a)) | OP(isinf)(b)))
        return OP(copysign)(IF(rest < 0, rest + b, rest), x);
#endif
    return OP(general_fmod)(x, z);
}

/* Whether dividing toward zero by `z`, which left `rest`, rounded up. */
INLINE MASK OP(rounded_up)(V rest, V z) {
    return (rest != 0) & ((rest < 0) ^ (z < 0));
}

INLINE V OP(remainder)(V x, V z) {
    V rest = OP(fmod)(x, z);
    return OP(copysign)(IF(OP(rounded_up)(rest, z), rest + z, rest), z);
}

/* The floor of the exact quotient, to agree with remainder: 1 // 0.1 is 9. */
INLINE V OP(floor_divide)(V x, V z) {
    V quotient = x / z;
    MASK fractional = (OP(abs)(quotient) < 4 / EPSILON) & OP(finite)(z);
    V rest = OP(fmod)(IF(fractional, x, SPLAT(0)), z);
    V whole = OP(round)((x - rest) / z) - IF(OP(rounded_up)(rest, z), SPLAT(1), SPLAT(0));
    return IF(fractional, OP(copysign)(whole, quotient), quotient);
}
