/* Arithmetic in the dtype NUMBER, on elements of any dtype of its kind: an unsigned integer for
 * integers and bool, a float for floats, and complex for complex. */
#ifndef NUMBER_CL
#define NUMBER_CL

#include "generic.cl"

typedef NUMBER number;
#define NUMBER_DTYPE PASTE(DTYPE_, NUMBER)
#define ZERO CAST(NUMBER, f32, 0.0f)
#define LOAD_AS(T, at) CAST(NUMBER, T, LOAD(T, at))
#define STORE_AS(T, at, x) STORE(T, at, CAST(T, NUMBER, x))

#if NUMBER_DTYPE >= DTYPE_c64
#define NEGATIVE_ZERO PASTE(make_, NUMBER)(-0.0f, -0.0f)

INLINE number load_number(GLOBAL const char *at, int dtype) {
    WITH_F64(if (dtype == DTYPE_c128) return LOAD_AS(c128, at);)
    return LOAD_AS(c64, at);
}

INLINE void store_number(GLOBAL char *at, int dtype, number x) {
    WITH_F64(if (dtype == DTYPE_c128) STORE_AS(c128, at, x); else)
    STORE_AS(c64, at, x);
}

INLINE number plus(number a, number b) {
    return PASTE(make_, NUMBER)(a.re + b.re, a.im + b.im);
}

INLINE number times(number a, number b) {
    return PASTE(make_, NUMBER)(a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re);
}

INLINE number times_plus(number a, number b, number c) {
    return PASTE(make_, NUMBER)(fma(-a.im, b.im, fma(a.re, b.re, c.re)),
                                fma(a.im, b.re, fma(a.re, b.im, c.im)));
}
#else
#define NEGATIVE_ZERO (-ZERO)

INLINE number plus(number a, number b) {
    return a + b;
}

INLINE number times(number a, number b) {
    return a * b;
}

#if NUMBER_DTYPE >= DTYPE_f32
INLINE number load_number(GLOBAL const char *at, int dtype) {
#if NUMBER_DTYPE == DTYPE_f64
    if (dtype == DTYPE_f64)
        return LOAD(f64, at);
#endif
    return dtype == DTYPE_f32 ? LOAD(f32, at) : dtype == DTYPE_f16 ? LOAD(f16, at) : LOAD(bf16, at);
}

INLINE void store_number(GLOBAL char *at, int dtype, number x) {
    if (dtype == NUMBER_DTYPE)
        STORE(NUMBER, at, x);
    else if (dtype == DTYPE_f32)
        STORE_AS(f32, at, x);
    else if (dtype == DTYPE_f16)
        STORE_AS(f16, at, x);
    else
        STORE_AS(bf16, at, x);
}

INLINE number times_plus(number a, number b, number c) {
    return fma(a, b, c);
}
#else
INLINE number load_number(GLOBAL const char *at, int dtype) {
    return (number)load_integer(at, dtype);
}

INLINE void store_number(GLOBAL char *at, int dtype, number x) {
    store_bits(at, size_of(dtype), x);
}

INLINE number times_plus(number a, number b, number c) {
    return a * b + c;
}
#endif
#endif

#endif
