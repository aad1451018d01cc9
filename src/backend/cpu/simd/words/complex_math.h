/* Functions of complex vectors whose parts are T. Each has a formula for ordinary values, and
 * leaves zeros, infinities, NaN and extreme sizes to libm, whose special cases are those of the
 * Array API. The formulas for tanh and the inverse functions are Kahan's, which keep the sign of a
 * zero on a branch cut. */

/* clang-format off */
OUTLINE V OP(call_exp)(V x)   { return OP(exp)(x); }
OUTLINE V OP(call_log)(V x)   { return OP(log)(x); }
OUTLINE V OP(call_log1p)(V x) { return OP(log1p)(x); }
OUTLINE V OP(call_sinh)(V x)  { return OP(sinh)(x); }
OUTLINE V OP(call_cosh)(V x)  { return OP(cosh)(x); }
OUTLINE V OP(call_asinh)(V x) { return OP(asinh)(x); }
OUTLINE V OP(call_atan2)(V x, V z) { return OP(atan2)(x, z); }
/* clang-format on */

OUTLINE CV COP(mend_lanes)(CV y, MASK ordinary, double complex (*exact)(double complex), CV x) {
    for (int i = 0; i < LANES(T); i++) {
        if (ordinary[i])
            continue;
        double complex value = exact(complex_of(x.re[i], x.im[i]));
        y.re[i] = (T)creal(value);
        y.im[i] = (T)cimag(value);
    }
    return y;
}

/* `y` in the ordinary lanes, and `exact` of `x` in the others. */
INLINE CV COP(mend)(CV y, MASK ordinary, double complex (*exact)(double complex), CV x) {
    return ANY_LANE(~ordinary) ? COP(mend_lanes)(y, ordinary, exact, x) : y;
}

INLINE MASK COP(not_large)(CV x) {
    return (OP(abs)(x.re) < LARGE) & (OP(abs)(x.im) < LARGE);
}

INLINE MASK COP(moderate)(CV x) {
    return COP(not_large)(x) & (COP(larger_part)(x) > 1 / LARGE);
}

/* Whether the exponential of the real part, and that of its negative, are normal numbers. */
INLINE MASK COP(exp_is_normal)(CV x) {
    return (OP(abs)(x.re) < SPLAT(BY_WIDTH(87, 708))) & OP(finite)(x.im);
}

/* exp(i angle). */
INLINE CV COP(turn)(V angle) {
    __auto_type both = SLEEF_NAME(sincos, u35)(angle);
    return (CV){both.y, both.x};
}

INLINE CV COP(sqrt)(CV x) {
    V major = OP(sqrt)((OP(abs)(x.re) + COP(abs)(x)) * SPLAT(0.5));
    V minor = IF(major == 0, major, OP(abs)(x.im) / (major + major));
    CV y = {IF(x.re < 0, minor, major), OP(copysign)(IF(x.re < 0, major, minor), x.im)};
    return COP(mend)(y, COP(moderate)(x) | COP(is_zero)(x), csqrt, x);
}

INLINE CV COP(exp)(CV x) {
    CV y = COP(times_real)(COP(turn)(x.im), OP(call_exp)(x.re));
    return COP(mend)(y, COP(exp_is_normal)(x), cexp, x);
}

INLINE CV COP(expm1)(CV x) {
    V half_sine = OP(sin)(x.im * SPLAT(0.5));
    CV unit = COP(turn)(x.im);
    CV y = {OP(expm1)(x.re) * unit.re - 2 * half_sine * half_sine + 0,
            OP(call_exp)(x.re) * unit.im};
    return COP(mend)(y, COP(exp_is_normal)(x), cexp_minus_one, x);
}

/* The logarithm of `x`, given |x|^2 - 1, which the caller can find without cancellation. */
INLINE CV COP(log_given)(CV x, V excess) {
    V log_square = IF(OP(abs)(excess) < SPLAT(0.5), OP(call_log1p)(excess),
                      OP(call_log)(FMA(x.re, x.re, x.im * x.im)));
    CV y = {log_square * SPLAT(0.5), OP(call_atan2)(x.im, x.re)};
    return COP(mend)(y, COP(moderate)(x) | COP(is_zero)(x), clog, x);
}

INLINE CV COP(log)(CV x) {
    V major = COP(larger_part)(x), minor = OP(at_most)(OP(abs)(x.re), OP(abs)(x.im));
    return COP(log_given)(x, FMA(major - 1, major + 1, minor * minor));
}

INLINE CV COP(log1p)(CV x) {
    return COP(log_given)((CV){1 + x.re, x.im}, FMA(x.re, 2 + x.re, x.im * x.im));
}

INLINE CV COP(log2)(CV x) {
    return COP(times_real)(COP(log)(x), SPLAT(TN_LOG2_E));
}

INLINE CV COP(log10)(CV x) {
    return COP(times_real)(COP(log)(x), SPLAT(TN_LOG10_E));
}

/* Small whole powers are products, which are exact where they can be. */
OUTLINE CV COP(general_pow)(CV x, CV z) {
    MASK whole = (z.im == 0) & (z.re == OP(round)(z.re)) & (OP(abs)(z.re) <= 100);
    CV base = ANY_LANE(z.re < 0) ? COP(where)(z.re < 0, COP(divide)(COP(constant)(1), x), x) : x;
    CV y = COP(constant)(1);
    for (V left = IF(whole, OP(abs)(z.re), SPLAT(0)), half; ANY_LANE(left > 0); left = half) {
        half = OP(floor)(left * SPLAT(0.5));
        y = COP(where)(left > half + half, COP(multiply)(y, base), y);
        base = COP(multiply)(base, base);
    }
    if (!ANY_LANE(~whole))
        return y;
    y = COP(where)(whole, y, COP(exp)(COP(multiply)(z, COP(log)(x))));
    return COP(where)(~whole & COP(is_zero)(x) & (z.re > 0), COP(constant)(0), y);
}

INLINE CV COP(pow)(CV x, CV z) {
    MASK squared = COP(equal)(z, COP(constant)(2));
    CV square = COP(multiply)(x, x);
    return ANY_LANE(~squared) ? COP(where)(squared, square, COP(general_pow)(x, z)) : square;
}

INLINE CV COP(sinh)(CV x) {
    CV unit = COP(turn)(x.im), y = {OP(call_sinh)(x.re) * unit.re, OP(call_cosh)(x.re) * unit.im};
    return COP(mend)(y, COP(exp_is_normal)(x), csinh, x);
}

INLINE CV COP(cosh)(CV x) {
    CV unit = COP(turn)(x.im), y = {OP(call_cosh)(x.re) * unit.re, OP(call_sinh)(x.re) * unit.im};
    return COP(mend)(y, COP(exp_is_normal)(x), ccosh, x);
}

INLINE CV COP(tanh)(CV x) {
    V tangent = OP(tan)(x.im), sine = OP(call_sinh)(x.re);
    V product = FMA(tangent, tangent, SPLAT(1)) * sine, divisor = FMA(product, sine, SPLAT(1));
    CV y = {product * OP(sqrt)(FMA(sine, sine, SPLAT(1))) / divisor, tangent / divisor};
    y = COP(mend)(y, OP(finite)(divisor + divisor), ctanh, x);
    /* C gives this zero the sign of sin(2 im); the Array API gives it that of im. */
    y.im = IF(OP(isinf)(x.re) & OP(finite)(x.im), OP(copysign)(SPLAT(0), x.im), y.im);
    return y;
}

INLINE CV COP(asinh)(CV x) {
    CV a = COP(sqrt)((CV){1 - x.im, -x.re}), b = COP(sqrt)((CV){1 + x.im, x.re});
    CV y = {OP(call_asinh)(a.re * b.im - a.im * b.re),
            OP(call_atan2)(x.im, a.re * b.re - a.im * b.im)};
    return COP(mend)(y, COP(not_large)(x), casinh, x);
}

INLINE CV COP(acos)(CV x) {
    CV a = COP(sqrt)((CV){1 - x.re, -x.im}), b = COP(sqrt)((CV){1 + x.re, x.im});
    CV y = {2 * OP(call_atan2)(a.re, b.re), OP(call_asinh)(b.re * a.im - b.im * a.re)};
    return COP(mend)(y, COP(not_large)(x), cacos, x);
}

INLINE CV COP(acosh)(CV x) {
    CV angle = COP(acos)(x);
    return (CV){OP(abs)(angle.im), OP(copysign)(angle.re, x.im)};
}

INLINE CV COP(atanh)(CV x) {
    V size = OP(abs)(x.re), gap = 1 - size, square = x.im * x.im;
    V growth = OP(call_log1p)(4 * size / FMA(gap, gap, square));
    CV y = {OP(copysign)(growth * SPLAT(0.25), x.re),
            OP(call_atan2)(x.im + x.im, FMA(gap, 1 + size, -square)) * SPLAT(0.5)};
    return COP(mend)(y, COP(moderate)((CV){gap, x.im}), catanh, x);
}

/* clang-format off */
INLINE CV COP(sin)(CV x)  { return COP(over_i)(COP(sinh)(COP(times_i)(x))); }
INLINE CV COP(cos)(CV x)  { return COP(cosh)(COP(times_i)(x)); }
INLINE CV COP(tan)(CV x)  { return COP(over_i)(COP(tanh)(COP(times_i)(x))); }
INLINE CV COP(asin)(CV x) { return COP(over_i)(COP(asinh)(COP(times_i)(x))); }
INLINE CV COP(atan)(CV x) { return COP(over_i)(COP(atanh)(COP(times_i)(x))); }
/* clang-format on */
