/* Complex vectors whose parts are T, and their arithmetic. */

typedef struct {
    T re, im;
} DTYPE;

typedef struct {
    V re, im;
} CV;

INLINE CV COP(from_pairs)(V low, V high) {
    return (CV){SHUFFLE(low, high, EVEN), SHUFFLE(low, high, ODD)};
}

INLINE CV COP(load)(const void *from) {
    return COP(from_pairs)(OP(load)(from), OP(load)((const T *)from + LANES(T)));
}

INLINE void COP(store)(void *to, CV x) {
    OP(store)(to, SHUFFLE(x.re, x.im, LOW_PAIRS));
    OP(store)((T *)to + LANES(T), SHUFFLE(x.re, x.im, HIGH_PAIRS));
}

INLINE CV COP(load_part)(const void *from, int64_t count) {
    int64_t low = 2 * count < LANES(T) ? 2 * count : LANES(T);
    return COP(from_pairs)(OP(load_part)(from, low),
                           OP(load_part)((const T *)from + low, 2 * count - low));
}

INLINE void COP(store_part)(void *to, CV x, int64_t count) {
    int64_t low = 2 * count < LANES(T) ? 2 * count : LANES(T);
    OP(store_part)(to, SHUFFLE(x.re, x.im, LOW_PAIRS), low);
    OP(store_part)((T *)to + low, SHUFFLE(x.re, x.im, HIGH_PAIRS), 2 * count - low);
}

/* clang-format off */
INLINE CV COP(constant)(double value)    { return (CV){SPLAT(value), SPLAT(0)}; }
INLINE CV COP(negative)(CV x)            { return (CV){-x.re, -x.im}; }
INLINE CV COP(add)(CV x, CV z)           { return (CV){x.re + z.re, x.im + z.im}; }
INLINE CV COP(subtract)(CV x, CV z)      { return (CV){x.re - z.re, x.im - z.im}; }
INLINE CV COP(times_real)(CV x, V z)     { return (CV){x.re * z, x.im * z}; }
INLINE CV COP(times_i)(CV x)             { return (CV){-x.im, x.re}; }
INLINE CV COP(over_i)(CV x)              { return (CV){x.im, -x.re}; }
INLINE CV COP(round)(CV x)               { return (CV){OP(round)(x.re), OP(round)(x.im)}; }
INLINE V COP(abs)(CV x)                  { return OP(hypot)(x.re, x.im); }
INLINE V COP(larger_part)(CV x)          { return OP(larger_size)(x.re, x.im); }

INLINE MASK COP(equal)(CV x, CV z)       { return (x.re == z.re) & (x.im == z.im); }
INLINE MASK COP(not_equal)(CV x, CV z)   { return ~COP(equal)(x, z); }
INLINE MASK COP(is_zero)(CV x)           { return COP(equal)(x, COP(constant)(0)); }
INLINE MASK COP(isinf)(CV x)             { return OP(isinf)(x.re) | OP(isinf)(x.im); }
INLINE CV COP(where)(MASK c, CV x, CV z) { return (CV){IF(c, x.re, z.re), IF(c, x.im, z.im)}; }
/* clang-format on */

/* Without FMA, so that it commutes and a number times its conjugate is real. */
INLINE CV COP(multiply)(CV x, CV z) {
    return (CV){x.re * z.re - x.im * z.im, x.re * z.im + x.im * z.re};
}

INLINE CV COP(chain)(CV x, CV z) {
    return COP(where)(COP(is_zero)(x) | COP(is_zero)(z), COP(constant)(0), COP(multiply)(x, z));
}

/* Smith's method, on operands moved away from overflow and the subnormals. */
INLINE CV COP(divide)(CV x, CV z) {
    V x_scale = OP(rescaling)(COP(larger_part)(x), 4 / EPSILON);
    V z_scale = OP(rescaling)(COP(larger_part)(z), 4 / EPSILON);
    MASK turn = OP(abs)(z.re) < OP(abs)(z.im);
    x = COP(times_real)(COP(where)(turn, COP(over_i)(x), x), x_scale);
    z = COP(times_real)(COP(where)(turn, COP(over_i)(z), z), z_scale);
    V slope = IF(z.re == 0, z.im, z.im / z.re), divisor = FMA(z.im, slope, z.re);
    CV y = {FMA(x.im, slope, x.re) / divisor, FMA(-x.re, slope, x.im) / divisor};
    return COP(times_real)(y, z_scale / x_scale);
}

INLINE CV COP(sign)(CV x) {
    x = COP(times_real)(x, OP(rescaling)(COP(larger_part)(x), 4 / EPSILON));
    V length = COP(abs)(x);
    return COP(where)(length == 0, COP(constant)(0), (CV){x.re / length, x.im / length});
}
