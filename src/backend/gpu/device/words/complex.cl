/* The words for complex numbers whose parts are T. The special cases are those of the Array API.
 * The formulas for tanh and the inverse functions are Kahan's, which keep the sign of a zero on a
 * branch cut. */

/* clang-format off */
INLINE C COP(negative)(C x)         { return COMPLEX(-x.re, -x.im); }
INLINE C COP(add)(C x, C z)         { return COMPLEX(x.re + z.re, x.im + z.im); }
INLINE C COP(subtract)(C x, C z)    { return COMPLEX(x.re - z.re, x.im - z.im); }
INLINE C COP(times_real)(C x, T z)  { return COMPLEX(x.re * z, x.im * z); }
INLINE C COP(times_i)(C x)          { return COMPLEX(-x.im, x.re); }
INLINE C COP(over_i)(C x)           { return COMPLEX(x.im, -x.re); }
INLINE C COP(round)(C x)            { return COMPLEX(rint(x.re), rint(x.im)); }
INLINE T COP(abs)(C x)              { return OP(hypot)(x.re, x.im); }
INLINE T COP(larger_part)(C x)      { return OP(greatest)(fabs(x.re), fabs(x.im)); }
INLINE u8 COP(equal)(C x, C z)      { return x.re == z.re && x.im == z.im; }
INLINE u8 COP(not_equal)(C x, C z)  { return !COP(equal)(x, z); }
INLINE u8 COP(is_zero)(C x)         { return x.re == 0 && x.im == 0; }
INLINE u8 COP(isinf)(C x)           { return OP(isinf)(x.re) || OP(isinf)(x.im); }
INLINE C COP(where)(u8 c, C x, C z) { return c ? x : z; }
/* clang-format on */

INLINE C COP(multiply)(C x, C z) {
    return COMPLEX(x.re * z.re - x.im * z.im, x.re * z.im + x.im * z.re);
}

INLINE C COP(chain)(C x, C z) {
    return COP(is_zero)(x) || COP(is_zero)(z) ? COMPLEX(0, 0) : COP(multiply)(x, z);
}

/* A factor that moves `x` away from overflow and the subnormals. */
INLINE T COP(rescaling)(C x) {
    T size = COP(larger_part)(x);
    return size > LARGE ? EPSILON / 4 : size < 1 / LARGE ? 4 / EPSILON : 1;
}

/* Smith's method. */
OUTLINE C COP(divide)(C x, C z) {
    T x_scale = COP(rescaling)(x), z_scale = COP(rescaling)(z);
    bool turn = fabs(z.re) < fabs(z.im);
    x = COP(times_real)(turn ? COP(over_i)(x) : x, x_scale);
    z = COP(times_real)(turn ? COP(over_i)(z) : z, z_scale);
    T slope = z.re == 0 ? z.im : z.im / z.re, below = fma(z.im, slope, z.re);
    C y = COMPLEX(fma(x.im, slope, x.re) / below, fma(-x.re, slope, x.im) / below);
    return COP(times_real)(y, z_scale / x_scale);
}

INLINE C COP(sign)(C x) {
    x = COP(times_real)(x, COP(rescaling)(x));
    T length = COP(abs)(x);
    return length == 0 ? COMPLEX(0, 0) : COMPLEX(x.re / length, x.im / length);
}

OUTLINE C COP(sqrt)(C x) {
    if (OP(isinf)(x.im))
        return COMPLEX(INFINITY, x.im);
    T size = COP(larger_part)(x), root = size > LARGE ? K(0.5) : size < 1 / LARGE ? LARGE : 1;
    C scaled = COP(times_real)(x, root * root);
    T major = sqrt((fabs(scaled.re) + COP(abs)(scaled)) * K(0.5)) / root;
    T minor = major == 0 ? major : fabs(x.im) / (major + major);
    return COMPLEX(x.re < 0 ? minor : major, copysign(x.re < 0 ? major : minor, x.im));
}

/* Up to this, exp is finite. */
#undef EXP_LIMIT
#define EXP_LIMIT BY_WIDTH(87, 708)

OUTLINE C COP(at_angle)(T angle) {
    return COMPLEX(OP(cos)(angle), OP(sin)(angle));
}

/* x exp(power), which may be finite where exp(power) is not. */
OUTLINE C COP(times_exp)(C x, T power) {
    for (int i = 0; i < 2 && power > EXP_LIMIT; i++, power -= EXP_LIMIT)
        x = COP(times_real)(x, exp((T)EXP_LIMIT));
    return COP(times_real)(x, exp(power));
}

OUTLINE C COP(exp)(C x) {
    if (OP(isinf)(x.re) && !OP(finite)(x.im))
        return x.re < 0 ? COMPLEX(0, copysign((T)0, x.im)) : COMPLEX(x.re, NAN);
    C y = COP(times_exp)(COP(at_angle)(x.im), x.re);
    return COMPLEX(y.re, x.im == 0 ? x.im : y.im);
}

OUTLINE C COP(expm1)(C x) {
    C y = COP(exp)(x);
    if (!(fabs(x.re) < EXP_LIMIT && OP(finite)(x.im)))
        return COMPLEX(y.re - 1, y.im);
    T half_sine = COP(at_angle)(x.im * K(0.5)).im;
    T re = OP(expm1)(x.re) * COP(at_angle)(x.im).re - 2 * half_sine * half_sine;
    return COMPLEX(re == 0 ? 0 : re, y.im);
}

/* The logarithm of `x`, given |x|^2 - 1, which the caller can find without cancellation. */
OUTLINE C COP(log_given)(C x, T excess) {
    T scale = COP(rescaling)(x), angle = OP(atan2)(x.im, x.re);
    if (fabs(excess) < K(0.5))
        return COMPLEX(OP(log1p)(excess) * K(0.5), angle);
    return COMPLEX(log(COP(abs)(COP(times_real)(x, scale))) - log(scale), angle);
}

INLINE C COP(log)(C x) {
    T major = COP(larger_part)(x), minor = fmin(fabs(x.re), fabs(x.im));
    return COP(log_given)(x, fma(major - 1, major + 1, minor * minor));
}

INLINE C COP(log1p)(C x) {
    return COP(log_given)(COMPLEX(1 + x.re, x.im), fma(x.re, 2 + x.re, x.im * x.im));
}

INLINE C COP(log2)(C x) {
    return COP(times_real)(COP(log)(x), K(1.44269504088896340736));
}

INLINE C COP(log10)(C x) {
    return COP(times_real)(COP(log)(x), K(0.434294481903251827651));
}

/* Small whole powers are products, which are exact where they can be. */
OUTLINE C COP(pow)(C x, C z) {
    if (!(z.im == 0 && z.re == rint(z.re) && fabs(z.re) <= 100))
        return COP(is_zero)(x) && z.re > 0 ? COMPLEX(0, 0)
                                           : COP(exp)(COP(multiply)(z, COP(log)(x)));
    C y = COMPLEX(1, 0), base = z.re < 0 ? COP(divide)(y, x) : x;
    for (int left = (int)fabs(z.re); left; left >>= 1, base = COP(multiply)(base, base))
        if (left & 1)
            y = COP(multiply)(y, base);
    return y;
}

/* cosh(re) times one part of `x`, and sinh(re) times the other. */
OUTLINE C COP(times_cosh_sinh)(C x, T re) {
    T within = fabs(re) > EXP_LIMIT ? copysign((T)EXP_LIMIT, re) : re;
    C y = COMPLEX(x.re * OP(cosh)(within), x.im * OP(sinh)(within));
    return fabs(re) > EXP_LIMIT ? COP(times_exp)(y, fabs(re) - EXP_LIMIT) : y;
}

OUTLINE C COP(sinh)(C x) {
    if (!OP(finite)(x.im) && (x.re == 0 || OP(isinf)(x.re)))
        return COMPLEX(x.re, NAN);
    C turn = COP(at_angle)(x.im), y = COP(times_cosh_sinh)(COMPLEX(turn.im, turn.re), x.re);
    return COMPLEX(y.im, x.im == 0 ? x.im : y.re);
}

OUTLINE C COP(cosh)(C x) {
    if (!OP(finite)(x.im) && (x.re == 0 || OP(isinf)(x.re)))
        return x.re == 0 ? COMPLEX(NAN, 0) : COMPLEX(INFINITY, NAN);
    C y = COP(times_cosh_sinh)(COP(at_angle)(x.im), x.re);
    return COMPLEX(y.re, x.im == 0 ? x.im * copysign((T)1, x.re) : y.im);
}

OUTLINE C COP(tanh)(C x) {
    if (OP(isinf)(x.re))
        return COMPLEX(copysign((T)1, x.re), copysign((T)0, x.im));
    if (x.re != x.re || !OP(finite)(x.im))
        return COMPLEX(x.re == 0 ? x.re : NAN, x.im == 0 ? x.im : NAN);
    T tangent = OP(tan)(x.im), sine = OP(sinh)(x.re), secant2 = fma(tangent, tangent, (T)1);
    T product = secant2 * sine, below = fma(product, sine, (T)1);
    if (!OP(finite)(below + below))
        return COMPLEX(copysign((T)1, x.re), 4 * tangent / secant2 * exp(-2 * fabs(x.re)));
    return COMPLEX(product * sqrt(fma(sine, sine, (T)1)) / below, tangent / below);
}

OUTLINE C COP(asinh)(C x) {
    if (!(COP(larger_part)(x) < LARGE)) {
        C y = COP(log)(COMPLEX(fabs(x.re), x.im));
        return COMPLEX(copysign(y.re + LN2, x.re), x.im == 0 ? x.im : y.im);
    }
    C a = COP(sqrt)(COMPLEX(1 - x.im, -x.re)), b = COP(sqrt)(COMPLEX(1 + x.im, x.re));
    return COMPLEX(OP(asinh)(a.re * b.im - a.im * b.re),
                   OP(atan2)(x.im, a.re * b.re - a.im * b.im));
}

OUTLINE C COP(acos)(C x) {
    if (!(COP(larger_part)(x) < LARGE)) {
        C y = COP(log)(x);
        return COMPLEX(x.re == 0 ? HALF_PI : fabs(y.im), -copysign(y.re + LN2, x.im));
    }
    C a = COP(sqrt)(COMPLEX(1 - x.re, -x.im)), b = COP(sqrt)(COMPLEX(1 + x.re, x.im));
    return COMPLEX(2 * OP(atan2)(a.re, b.re), OP(asinh)(b.re * a.im - b.im * a.re));
}

INLINE C COP(acosh)(C x) {
    C angle = COP(acos)(x);
    return COMPLEX(fabs(angle.im), copysign(angle.re, x.im));
}

OUTLINE C COP(atanh)(C x) {
    if (!(COP(larger_part)(x) < LARGE)) {
        T re = COP(isinf)(x) || x.re == 0 ? 0 : COP(divide)(COMPLEX(1, 0), x).re;
        return COMPLEX(copysign(re, x.re),
                       re != re || x.im != x.im ? NAN : copysign(HALF_PI, x.im));
    }
    T size = fabs(x.re), gap = 1 - size, square = x.im * x.im;
    T growth = gap == 0 && fabs(x.im) < 1 / LARGE ? 2 * (LN2 - log(fabs(x.im)))
                                                  : OP(log1p)(4 * size / fma(gap, gap, square));
    return COMPLEX(copysign(growth * K(0.25), x.re),
                   OP(atan2)(x.im + x.im, fma(gap, 1 + size, -square)) * K(0.5));
}

/* clang-format off */
INLINE C COP(sin)(C x)  { return COP(over_i)(COP(sinh)(COP(times_i)(x))); }
INLINE C COP(cos)(C x)  { return COP(cosh)(COP(times_i)(x)); }
INLINE C COP(tan)(C x)  { return COP(over_i)(COP(tanh)(COP(times_i)(x))); }
INLINE C COP(asin)(C x) { return COP(over_i)(COP(asinh)(COP(times_i)(x))); }
INLINE C COP(atan)(C x) { return COP(over_i)(COP(atanh)(COP(times_i)(x))); }
/* clang-format on */
