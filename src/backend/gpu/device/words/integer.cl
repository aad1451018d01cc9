/* The words for an integer type T. Arithmetic is done in u64, where it wraps; compilers narrow it
 * again. */
#include "words/ordered.cl"

/* clang-format off */
INLINE u8 OP(signbit)(T x)         { return (T)-1 < (T)1 && (i64)x < 0; }
INLINE u8 OP(isinf)(T x)           { return 0; }
INLINE T OP(negative)(T x)         { return (T)-(u64)x; }
INLINE T OP(add)(T x, T z)         { return (T)((u64)x + (u64)z); }
INLINE T OP(subtract)(T x, T z)    { return (T)((u64)x - (u64)z); }
INLINE T OP(multiply)(T x, T z)    { return (T)((u64)x * (u64)z); }
INLINE T OP(abs)(T x)              { return OP(signbit)(x) ? OP(negative)(x) : x; }
INLINE T OP(sign)(T x)             { return OP(signbit)(x) ? (T)-1 : (T)(x != 0); }
INLINE T OP(floor)(T x)            { return x; }
INLINE T OP(ceil)(T x)             { return x; }
INLINE T OP(trunc)(T x)            { return x; }
INLINE T OP(round)(T x)            { return x; }
INLINE T OP(bitwise_invert)(T x)   { return (T)~x; }
INLINE T OP(bitwise_and)(T x, T z) { return x & z; }
INLINE T OP(bitwise_or)(T x, T z)  { return x | z; }
INLINE T OP(bitwise_xor)(T x, T z) { return x ^ z; }
/* clang-format on */

INLINE T OP(bitwise_left_shift)(T x, T count) {
    return (u64)count < 8 * sizeof(T) ? (T)((u64)x << count) : (T)0;
}

INLINE T OP(bitwise_right_shift)(T x, T count) {
    return (u64)count < 8 * sizeof(T) ? (T)(x >> count) : (T)(0 - OP(signbit)(x));
}

INLINE T OP(floor_divide)(T x, T z) {
    if (z == 0 || (OP(signbit)(z) && z == (T)-1))
        return OP(multiply)(x, z);
    T quotient = x / z;
    return quotient - (OP(signbit)(x ^ z) && OP(multiply)(quotient, z) != x);
}

INLINE T OP(remainder)(T x, T z) {
    return z == 0 ? z : OP(subtract)(x, OP(multiply)(OP(floor_divide)(x, z), z));
}

INLINE T OP(pow)(T x, T z) {
    if (OP(signbit)(z))
        return OP(abs)(x) != 1 ? (T)0 : z & 1 ? x : (T)1;
    T power = 1;
    for (; z; z >>= 1, x = OP(multiply)(x, x))
        if (z & 1)
            power = OP(multiply)(power, x);
    return power;
}
