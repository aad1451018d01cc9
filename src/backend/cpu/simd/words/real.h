/* The words for a floating-point T that are exact or rounded once, and hypot. */

/* clang-format off */
INLINE V OP(constant)(double value)  { return SPLAT(value); }
INLINE V OP(negative)(V x)           { return -x; }
INLINE V OP(abs)(V x)                { return (V)((MASK)x & ~(MASK)SPLAT(-0.0)); }
INLINE V OP(copysign)(V x, V z)      { return IF((MASK)SPLAT(-0.0), z, x); }
INLINE V OP(add)(V x, V z)           { return x + z; }
INLINE V OP(subtract)(V x, V z)      { return x - z; }
INLINE V OP(multiply)(V x, V z)      { return x * z; }
INLINE V OP(divide)(V x, V z)        { return x / z; }

INLINE MASK OP(equal)(V x, V z)      { return x == z; }
INLINE MASK OP(not_equal)(V x, V z)  { return x != z; }
INLINE MASK OP(less)(V x, V z)       { return x < z; }
INLINE MASK OP(less_equal)(V x, V z) { return x <= z; }
INLINE MASK OP(isinf)(V x)           { return OP(abs)(x) == SPLAT(INFINITY); }
INLINE MASK OP(finite)(V x)          { return OP(abs)(x) < SPLAT(INFINITY); }
INLINE MASK OP(signbit)(V x)         { return (MASK)x >> (8 * sizeof(T) - 1); }
INLINE V OP(where)(MASK c, V x, V z) { return IF(c, x, z); }
/* clang-format on */

INLINE V OP(sign)(V x) {
    return IF(OP(abs)(x) > 0, OP(copysign)(SPLAT(1), x), x + 0);
}

INLINE V OP(chain)(V x, V z) {
#if VECTOR_BYTES == 64
#define NONZERO(among, v) \
    BY_WIDTH(_mm512_mask_cmp_ps_mask, _mm512_mask_cmp_pd_mask)(among, v, SPLAT(0), _CMP_NEQ_UQ)
    return PACKED(maskz_mul)(NONZERO(NONZERO(BY_WIDTH(0xffff, 0xff), x), z), x, z);
#undef NONZERO
#else
    return (V)((MASK)(x * z) & (x != 0) & (z != 0));
#endif
}

/* maximum and minimum for a bound that is not NaN. */
INLINE V OP(at_least)(V x, V bound) {
#ifdef __x86_64__
    return PACKED(max)(bound, x);
#else
    return OP(vmaxq)(bound, x);
#endif
}

INLINE V OP(at_most)(V x, V bound) {
#ifdef __x86_64__
    return PACKED(min)(bound, x);
#else
    return OP(vminq)(bound, x);
#endif
}

INLINE V OP(maximum)(V x, V z) {
    return IF(z != z, z, OP(at_least)(x, z));
}

INLINE V OP(minimum)(V x, V z) {
    return IF(z != z, z, OP(at_most)(x, z));
}

INLINE V OP(sqrt)(V x) {
#ifdef __x86_64__
    return PACKED(sqrt)(x);
#else
    return OP(vsqrtq)(x);
#endif
}

/* clang-format off */
#if VECTOR_BYTES > 16
#if VECTOR_BYTES == 64
#define ROUNDED(x, mode) PACKED(roundscale)(x, _MM_FROUND_TO_##mode | _MM_FROUND_NO_EXC)
#else
#define ROUNDED(x, mode) PACKED(round)(x, _MM_FROUND_TO_##mode | _MM_FROUND_NO_EXC)
#endif
INLINE V OP(round)(V x) { return ROUNDED(x, NEAREST_INT); }
INLINE V OP(floor)(V x) { return ROUNDED(x, NEG_INF); }
INLINE V OP(ceil)(V x)  { return ROUNDED(x, POS_INF); }
INLINE V OP(trunc)(V x) { return ROUNDED(x, ZERO); }
#undef ROUNDED
#elif defined(__aarch64__)
INLINE V OP(round)(V x) { return OP(vrndnq)(x); }
INLINE V OP(floor)(V x) { return OP(vrndmq)(x); }
INLINE V OP(ceil)(V x)  { return OP(vrndpq)(x); }
INLINE V OP(trunc)(V x) { return OP(vrndq)(x); }
#else
INLINE V OP(round)(V x) {
    V size = OP(abs)(x), whole = SPLAT(1 / EPSILON); /* from here on, numbers have no fraction */
    return OP(copysign)(IF(size < whole, (size + whole) - whole, size), x);
}
INLINE V OP(floor)(V x) { return OP(round)(x) - IF(OP(round)(x) > x, SPLAT(1), SPLAT(0)); }
INLINE V OP(ceil)(V x)  { return -OP(floor)(-x); }
INLINE V OP(trunc)(V x) { return OP(copysign)(OP(floor)(OP(abs)(x)), x); }
#endif
/* clang-format on */

INLINE V OP(next_float)(V x, V z) {
    UNSIGNED inward = (UNSIGNED)((z < x) ^ OP(signbit)(x));
    V next = IF(x == 0, OP(copysign)(SPLAT(TRUE_MIN), z), (V)((UNSIGNED)x + (inward | 1)));
    return IF(x == z, z, IF((x != x) | (z != z), x + z, next));
}

/* 1 / `factor` where `size` is large, `factor` where it is small, and 1 elsewhere. */
INLINE V OP(rescaling)(V size, T factor) {
    return IF(size > LARGE, SPLAT(1 / factor), IF(size < 1 / LARGE, SPLAT(factor), SPLAT(1)));
}

INLINE V OP(larger_size)(V x, V z) {
    return OP(at_least)(OP(abs)(x), OP(abs)(z));
}

INLINE V OP(hypot)(V x, V z) {
    V size = OP(larger_size)(x, z), scale = OP(rescaling)(size, LARGE * LARGE);
    V a = x * scale, b = z * scale;
    V length = OP(sqrt)(FMA(a, a, b * b)) * OP(rescaling)(size, 1 / (LARGE * LARGE));
    return IF(OP(isinf)(x) | OP(isinf)(z), SPLAT(INFINITY), length);
}

/* The constant term comes first. */
INLINE V OP(polynomial)(V x, const T *terms, int count) {
    V sum = SPLAT(terms[count - 1]);
#pragma GCC unroll 32
    for (int i = count - 2; i >= 0; i--)
        sum = FMA(sum, x, SPLAT(terms[i]));
    return sum;
}

/* The same with its even and odd terms apart: each is rounded half as often. `count` is 4 or more.
 */
INLINE V OP(split_polynomial)(V x, const T *terms, int count) {
    V square = x * x, sums[2];
    sums[(count - 1) % 2] = SPLAT(terms[count - 1]);
    sums[count % 2] = SPLAT(terms[count - 2]);
#pragma GCC unroll 32
    for (int i = count - 3; i >= 0; i--)
        sums[i % 2] = FMA(sums[i % 2], square, SPLAT(terms[i]));
    return FMA(sums[1], x, sums[0]);
}
