/* The words for a floating-point T. TAIL_NUMERATOR and the like come from the CPU's polynomials.h,
 * and NORMAL_PEAK and GELU_CUBIC from kernel/words.h. */
#include "words/ordered.cl"

/* clang-format off */
INLINE u8 OP(isinf)(T x)        { return fabs(x) == INFINITY; }
INLINE u8 OP(finite)(T x)       { return fabs(x) < INFINITY; }
INLINE u8 OP(signbit)(T x)      { return (u8)(OP(bits_of)(x) >> BY_WIDTH(31, 63)); }
INLINE T OP(negative)(T x)      { return -x; }
INLINE T OP(abs)(T x)           { return fabs(x); }
INLINE T OP(copysign)(T x, T z) { return copysign(x, z); }
INLINE T OP(sign)(T x)          { return x > 0 ? 1 : x < 0 ? -1 : x == 0 ? 0 : x; }
INLINE T OP(add)(T x, T z)      { return x + z; }
INLINE T OP(subtract)(T x, T z) { return x - z; }
INLINE T OP(multiply)(T x, T z) { return x * z; }
INLINE T OP(chain)(T x, T z)    { return x != 0 && z != 0 ? x * z : 0; }
INLINE T OP(divide)(T x, T z)   { return x / z; }
INLINE T OP(floor)(T x)         { return floor(x); }
INLINE T OP(ceil)(T x)          { return ceil(x); }
INLINE T OP(trunc)(T x)         { return trunc(x); }
INLINE T OP(round)(T x)         { return rint(x); }
INLINE T OP(sqrt)(T x)          { return sqrt(x); }
INLINE T OP(exp)(T x)           { return exp(x); }
INLINE T OP(expm1)(T x)         { return expm1(x); }
INLINE T OP(log)(T x)           { return log(x); }
INLINE T OP(log1p)(T x)         { return log1p(x); }
INLINE T OP(log2)(T x)          { return log2(x); }
INLINE T OP(log10)(T x)         { return log10(x); }
INLINE T OP(sin)(T x)           { return sin(x); }
INLINE T OP(cos)(T x)           { return cos(x); }
INLINE T OP(tan)(T x)           { return tan(x); }
INLINE T OP(asin)(T x)          { return asin(x); }
INLINE T OP(acos)(T x)          { return acos(x); }
INLINE T OP(atan)(T x)          { return atan(x); }
INLINE T OP(atan2)(T x, T z)    { return atan2(x, z); }
INLINE T OP(sinh)(T x)          { return sinh(x); }
INLINE T OP(cosh)(T x)          { return cosh(x); }
INLINE T OP(tanh)(T x)          { return tanh(x); }
INLINE T OP(asinh)(T x)         { return asinh(x); }
INLINE T OP(acosh)(T x)         { return acosh(x); }
INLINE T OP(atanh)(T x)         { return atanh(x); }
INLINE T OP(erf)(T x)           { return erf(x); }
/* clang-format on */

/* CUDA's own overflows where the larger is the greatest number. */
INLINE T OP(hypot)(T x, T z) {
    T a = fabs(x), b = fabs(z);
    return b < a * EPSILON ? a : a < b * EPSILON ? b : hypot(a, b);
}

INLINE T OP(next_float)(T x, T z) {
    if (x == z || x != x || z != z)
        return x == z ? z : x + z;
    if (x == 0)
        return copysign(BY_WIDTH(f32_of_bits(1u), f64_of_bits((u64)1)), z);
    return PASTE(T, _of_bits)(OP(bits_of)(x) + ((z < x) != (x < 0) ? -1 : 1));
}

/* The powers that programs mostly ask for are products, and cost far less. */
INLINE T OP(pow)(T x, T z) {
    return z == 2 ? x * x : z == 3 ? x * x * x : z == 1 ? x : z == 0 ? 1 : pow(x, z);
}

/* Whether dividing toward zero by `z`, which left `rest`, rounded up. */
INLINE bool OP(rounded_up)(T rest, T z) {
    return rest != 0 && (rest < 0) != (z < 0);
}

INLINE T OP(remainder)(T x, T z) {
    T rest = fmod(x, z);
    return copysign(OP(rounded_up)(rest, z) ? rest + z : rest, z);
}

INLINE T OP(floor_divide)(T x, T z) {
    T rest = fmod(x, z), quotient = x / z;
    T whole = rint((x - rest) / z) - (OP(rounded_up)(rest, z) ? 1 : 0);
    return OP(finite)(quotient) && OP(finite)(z) ? copysign(whole, quotient) : quotient;
}

/* x / z for a `z` of moderate size, without the slow path of a division. */
INLINE T OP(over_moderate)(T x, T z) {
    T reciprocal = OP(rough_reciprocal)(z), y = x * reciprocal;
    return fma(fma(-y, z, x), reciprocal, y);
}

INLINE T OP(sigmoid)(T x) {
    T decay = exp(-fabs(x));
    return OP(over_moderate)(x < 0 ? decay : 1, 1 + decay);
}

/* GELU and its relatives are worked out at -|x|, where they are small. This is |x|, or NaN. */
INLINE T OP(size_up_to)(T x, T limit) {
    return -OP(greatest)(-fabs(x), -limit);
}

/* x exp(-a^2 / 2), with what rounding a^2 lost put back. */
INLINE T OP(times_gaussian)(T x, T a) {
    T half_a = K(-0.5) * a, power = half_a * a;
    return fma(x, fma(half_a, a, -power), x) * exp(power);
}

/* The normal tail beyond a over exp(-a^2 / 2), or a times that. */
INLINE T OP(tail_ratio)(T a, bool times_a) {
    T q = OP(TAIL_DENOMINATOR)(a), both = fma(q, a * a, a);
    T below = fma(OP(TAIL_RISE), both, a * OP(TAIL_NUMERATOR)(a)) + 2;
    return OP(over_moderate)(times_a ? both : fma(q, a, (T)1), below);
}

INLINE T OP(gelu)(T x) {
    T a = OP(size_up_to)(x, OP(TAIL_LIMIT));
    return copysign(fmax(x, (T)0) - OP(times_gaussian)(OP(tail_ratio)(a, true), a), x);
}

INLINE T OP(gelu_slope)(T x) {
    T a = OP(size_up_to)(x, OP(TAIL_LIMIT));
    T slope = OP(times_gaussian)(fma(a, -OP(NORMAL_PEAK), OP(tail_ratio)(a, false)), a);
    return x < 0 ? slope : 1 - slope;
}

/* The gate is the sigmoid of a times this for k = 1; for k = 3 this is that product's slope. */
INLINE T OP(gate_rate)(T a, int k) {
    return fma(a * a, 4 * k * OP(NORMAL_PEAK) * OP(GELU_CUBIC), 4 * OP(NORMAL_PEAK));
}

INLINE T OP(gelu_tanh)(T x) {
    T a = OP(size_up_to)(x, BY_WIDTH(11.2f, 21.8)), decay = exp(-a * OP(gate_rate)(a, 1));
    return copysign(fma(-a * decay, OP(rough_reciprocal)(1 + decay), fmax(x, (T)0)), x);
}

INLINE T OP(gelu_tanh_slope)(T x) {
    T a = OP(size_up_to)(x, BY_WIDTH(11.2f, 21.8)), decay = exp(-a * OP(gate_rate)(a, 1));
    T gate = OP(rough_reciprocal)(1 + decay);
    T slope = decay * gate * fma(-a * OP(gate_rate)(a, 3), gate, (T)1);
    return x < 0 ? slope : 1 - slope;
}
