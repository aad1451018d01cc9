/* The words for an integer type T. U is the unsigned type of its size, in which arithmetic wraps.
 * Tests give their masks the type V, so that the bitwise words take either. */
#define VU JOIN(v, U)
#define BITS_IN_T (8 * (int)sizeof(T))

/* clang-format off */
INLINE V OP(constant)(double value) { return SPLAT(value); }
INLINE V OP(equal)(V x, V z)        { return (V)(x == z); }
INLINE V OP(not_equal)(V x, V z)    { return (V)(x != z); }
INLINE V OP(less)(V x, V z)         { return (V)(x < z); }
INLINE V OP(less_equal)(V x, V z)   { return (V)(x <= z); }
INLINE V OP(signbit)(V x)           { return OP(less)(x, SPLAT(0)); }
INLINE V OP(isinf)(V x)             { return x & 0; }
INLINE V OP(where)(V c, V x, V z)   { return (c & x) | (~c & z); }

INLINE V OP(negative)(V x)          { return (V)-(VU)x; }
INLINE V OP(add)(V x, V z)          { return (V)((VU)x + (VU)z); }
INLINE V OP(subtract)(V x, V z)     { return (V)((VU)x - (VU)z); }
INLINE V OP(multiply)(V x, V z)     { return (V)((VU)x * (VU)z); }
INLINE V OP(abs)(V x)               { return OP(subtract)(x ^ OP(signbit)(x), OP(signbit)(x)); }
INLINE V OP(sign)(V x)              { return OP(signbit)(x) | ((V)(x != 0) & 1); }
INLINE V OP(maximum)(V x, V z)      { return IF(x < z, z, x); }
INLINE V OP(minimum)(V x, V z)      { return IF(x < z, x, z); }
INLINE V OP(floor)(V x)             { return x; }
INLINE V OP(ceil)(V x)              { return x; }
INLINE V OP(trunc)(V x)             { return x; }
INLINE V OP(round)(V x)             { return x; }
/* clang-format on */

INLINE V OP(bitwise_left_shift)(V x, V count) {
    return (V)((VU)x << ((VU)count & (BITS_IN_T - 1))) & (V)((VU)count < BITS_IN_T);
}

INLINE V OP(bitwise_right_shift)(V x, V count) {
    return IF((VU)count < BITS_IN_T, x >> (count & (BITS_IN_T - 1)), OP(signbit)(x));
}

/* x / z rounded toward zero, where that cannot trap. No instruction set divides vectors of
 * integers, but a floating-point quotient is exact enough where the integers are narrow. */
INLINE V OP(quotient)(V x, V z) {
#if VECTOR_BYTES == 64
    if (sizeof(T) == 8 && !ANY_LANE((vu64)(OP(abs)(x) | OP(abs)(z)) >> 52)) {
        vf64 ratio =
            __builtin_convertvector((vi64)x, vf64) / __builtin_convertvector((vi64)z, vf64);
        return (V) __builtin_convertvector(ratio, vi64);
    }
#endif
    T dividends[LANES(T)], divisors[LANES(T)];
    OP(store)(dividends, x);
    OP(store)(divisors, z);
    for (int i = 0; i < LANES(T); i++)
        dividends[i] = sizeof(T) <= 2   ? (T)((float)dividends[i] / (float)divisors[i])
                       : sizeof(T) == 4 ? (T)((double)dividends[i] / (double)divisors[i])
                                        : (T)(dividends[i] / divisors[i]);
    return OP(load)(dividends);
}

INLINE V OP(floor_divide)(V x, V z) {
    V by_zero = OP(equal)(z, SPLAT(0));
    V by_minus_one = OP(signbit)(z) & OP(equal)(z, SPLAT(-1));
    V divisor = OP(where)(by_zero | by_minus_one, SPLAT(1), z);
    V quotient = OP(quotient)(x, divisor);
    V rounded_up = OP(signbit)(x ^ divisor) & OP(not_equal)(OP(multiply)(quotient, divisor), x);
    return OP(where)(by_minus_one, OP(negative)(x), OP(add)(quotient, rounded_up)) & ~by_zero;
}

INLINE V OP(remainder)(V x, V z) {
    return OP(subtract)(x, OP(multiply)(OP(floor_divide)(x, z), z)) & (V)(z != 0);
}

INLINE V OP(pow)(V x, V z) {
    V negative = OP(signbit)(z);
    V vanishes = negative & OP(not_equal)(OP(abs)(x), SPLAT(1));
    V power = SPLAT(1);
    for (VU bits = (VU)OP(where)(negative, z & 1, z); ANY_LANE(bits != 0); bits >>= 1) {
        power = IF((bits & 1) != 0, OP(multiply)(power, x), power);
        x = OP(multiply)(x, x);
    }
    return power & ~vanishes;
}

#undef VU
#undef BITS_IN_T
