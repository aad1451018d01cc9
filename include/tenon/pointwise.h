/* Functions of each element. Operands broadcast against each other and share one dtype, though a
 * real one may stand beside a complex one of its precision. Special values and branch cuts are
 * those of the Python Array API standard. Integer arithmetic wraps. */
#ifndef TENON_POINTWISE_H
#define TENON_POINTWISE_H

#include <tenon/tensor.h>

/** `+x`: a copy. */
TN_API tn_tensor *tn_positive(tn_tensor *x);
/** `-x`. */
TN_API tn_tensor *tn_negative(tn_tensor *x);
/** The absolute value; of a complex value, its real magnitude. */
TN_API tn_tensor *tn_abs(tn_tensor *x);
/** -1, 0 or 1, and NaN for NaN; of a complex value other than 0, `x / abs(x)`. */
TN_API tn_tensor *tn_sign(tn_tensor *x);
/** `x * x`. */
TN_API tn_tensor *tn_square(tn_tensor *x);
/** `1 / x`. */
TN_API tn_tensor *tn_reciprocal(tn_tensor *x);
/** `x1 + x2`; of bools, their or. */
TN_API tn_tensor *tn_add(tn_tensor *x1, tn_tensor *x2);
/** `x1 - x2`. */
TN_API tn_tensor *tn_subtract(tn_tensor *x1, tn_tensor *x2);
/** `x1 * x2`; of bools, their and. */
TN_API tn_tensor *tn_multiply(tn_tensor *x1, tn_tensor *x2);
/** The chain rule's product: `x1 * x2`, but 0 where either is 0, even beside an infinity or NaN. */
TN_API tn_tensor *tn_chain(tn_tensor *x1, tn_tensor *x2);
/** `x1 / x2`, of floating-point or complex values. */
TN_API tn_tensor *tn_divide(tn_tensor *x1, tn_tensor *x2);
/** The quotient rounded down. An integer divided by 0 gives 0. */
TN_API tn_tensor *tn_floor_divide(tn_tensor *x1, tn_tensor *x2);
/** What floor division leaves, with the sign of `x2`. An integer divided by 0 leaves 0. */
TN_API tn_tensor *tn_remainder(tn_tensor *x1, tn_tensor *x2);
/** The greater of the two, or NaN if either is. Equal values share the gradient. */
TN_API tn_tensor *tn_maximum(tn_tensor *x1, tn_tensor *x2);
/** The lesser of the two, or NaN if either is. Equal values share the gradient. */
TN_API tn_tensor *tn_minimum(tn_tensor *x1, tn_tensor *x2);
/** `x` held between two bounds, either of which may be NULL; NaN if any of the three is. Where
 * `min` is above `max`, `max` wins. At a bound the gradient goes to `x`. */
TN_API tn_tensor *tn_clip(tn_tensor *x, tn_tensor *min, tn_tensor *max);

/** The greatest whole number not above `x`. */
TN_API tn_tensor *tn_floor(tn_tensor *x);
/** The least whole number not below `x`. */
TN_API tn_tensor *tn_ceil(tn_tensor *x);
/** `x` rounded toward zero. */
TN_API tn_tensor *tn_trunc(tn_tensor *x);
/** The nearest whole number, with ties to even; of a complex value, each part rounded. */
TN_API tn_tensor *tn_round(tn_tensor *x);
/** The magnitude of `x1` with the sign bit of `x2`. */
TN_API tn_tensor *tn_copysign(tn_tensor *x1, tn_tensor *x2);
/** The neighbour of `x1` in its dtype, in the direction of `x2`; `x2` if they are equal. */
TN_API tn_tensor *tn_nextafter(tn_tensor *x1, tn_tensor *x2);

/** The square root. */
TN_API tn_tensor *tn_sqrt(tn_tensor *x);
/** `1 / sqrt(x)`. */
TN_API tn_tensor *tn_rsqrt(tn_tensor *x);
/** `sqrt(x1 * x1 + x2 * x2)`, without overflow or underflow on the way. */
TN_API tn_tensor *tn_hypot(tn_tensor *x1, tn_tensor *x2);
/** `x1` to the power `x2`. A negative power of an integer other than 1 or -1 is 0. */
TN_API tn_tensor *tn_pow(tn_tensor *x1, tn_tensor *x2);
/** e to the power `x`. */
TN_API tn_tensor *tn_exp(tn_tensor *x);
/** `exp(x) - 1`, accurate near 0. */
TN_API tn_tensor *tn_expm1(tn_tensor *x);
/** The natural logarithm. */
TN_API tn_tensor *tn_log(tn_tensor *x);
/** `log(1 + x)`, accurate near 0. */
TN_API tn_tensor *tn_log1p(tn_tensor *x);
/** The logarithm to base 2. */
TN_API tn_tensor *tn_log2(tn_tensor *x);
/** The logarithm to base 10. */
TN_API tn_tensor *tn_log10(tn_tensor *x);
/** `log(exp(x1) + exp(x2))`, without overflow or underflow on the way. */
TN_API tn_tensor *tn_logaddexp(tn_tensor *x1, tn_tensor *x2);

/** The sine of an angle in radians. */
TN_API tn_tensor *tn_sin(tn_tensor *x);
/** The cosine of an angle in radians. */
TN_API tn_tensor *tn_cos(tn_tensor *x);
/** The tangent of an angle in radians. */
TN_API tn_tensor *tn_tan(tn_tensor *x);
/** The inverse sine, in radians. */
TN_API tn_tensor *tn_asin(tn_tensor *x);
/** The inverse cosine, in radians. */
TN_API tn_tensor *tn_acos(tn_tensor *x);
/** The inverse tangent, in radians. */
TN_API tn_tensor *tn_atan(tn_tensor *x);
/** The angle from -pi to pi of the point whose ordinate is `x1` and whose abscissa is `x2`. */
TN_API tn_tensor *tn_atan2(tn_tensor *x1, tn_tensor *x2);
/** The hyperbolic sine. */
TN_API tn_tensor *tn_sinh(tn_tensor *x);
/** The hyperbolic cosine. */
TN_API tn_tensor *tn_cosh(tn_tensor *x);
/** The hyperbolic tangent. */
TN_API tn_tensor *tn_tanh(tn_tensor *x);
/** The inverse hyperbolic sine. */
TN_API tn_tensor *tn_asinh(tn_tensor *x);
/** The inverse hyperbolic cosine. */
TN_API tn_tensor *tn_acosh(tn_tensor *x);
/** The inverse hyperbolic tangent. */
TN_API tn_tensor *tn_atanh(tn_tensor *x);

/** The error function. */
TN_API tn_tensor *tn_erf(tn_tensor *x);
/** The logistic function, `1 / (1 + exp(-x))`. */
TN_API tn_tensor *tn_sigmoid(tn_tensor *x);
/** `maximum(x, 0)`, whose gradient at 0 is 0. */
TN_API tn_tensor *tn_relu(tn_tensor *x);
/** `log(1 + exp(x))`, without overflow on the way. */
TN_API tn_tensor *tn_softplus(tn_tensor *x);
/** `x * sigmoid(x)`. */
TN_API tn_tensor *tn_silu(tn_tensor *x);
/** `x` times the standard normal distribution function of `x`. */
TN_API tn_tensor *tn_gelu(tn_tensor *x);
/** GELU as GPT-2 approximates it: `x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3)))`. */
TN_API tn_tensor *tn_gelu_tanh(tn_tensor *x);

/** `~x`; of a bool, its opposite. */
TN_API tn_tensor *tn_bitwise_invert(tn_tensor *x);
/** `x1 & x2`, of integers or bools. */
TN_API tn_tensor *tn_bitwise_and(tn_tensor *x1, tn_tensor *x2);
/** `x1 | x2`, of integers or bools. */
TN_API tn_tensor *tn_bitwise_or(tn_tensor *x1, tn_tensor *x2);
/** `x1 ^ x2`, of integers or bools. */
TN_API tn_tensor *tn_bitwise_xor(tn_tensor *x1, tn_tensor *x2);
/** `x1 << x2`. A count that is negative or reaches the width shifts every bit out. */
TN_API tn_tensor *tn_bitwise_left_shift(tn_tensor *x1, tn_tensor *x2);
/** `x1 >> x2`, keeping the sign. A count that is negative or reaches the width shifts every bit
 * out. */
TN_API tn_tensor *tn_bitwise_right_shift(tn_tensor *x1, tn_tensor *x2);
/** Whether `x` is false or zero. */
TN_API tn_tensor *tn_logical_not(tn_tensor *x);
/** Whether both are true or nonzero. */
TN_API tn_tensor *tn_logical_and(tn_tensor *x1, tn_tensor *x2);
/** Whether either is true or nonzero. */
TN_API tn_tensor *tn_logical_or(tn_tensor *x1, tn_tensor *x2);
/** Whether exactly one is true or nonzero. */
TN_API tn_tensor *tn_logical_xor(tn_tensor *x1, tn_tensor *x2);

/** Whether `x`, or either of its parts, is NaN. */
TN_API tn_tensor *tn_isnan(tn_tensor *x);
/** Whether `x`, or either of its parts, is infinite. */
TN_API tn_tensor *tn_isinf(tn_tensor *x);
/** Whether `x` is neither infinite nor NaN. */
TN_API tn_tensor *tn_isfinite(tn_tensor *x);
/** Whether the sign bit is set, as it is in -0.0. */
TN_API tn_tensor *tn_signbit(tn_tensor *x);
/** `x1 == x2`, as bools. */
TN_API tn_tensor *tn_equal(tn_tensor *x1, tn_tensor *x2);
/** `x1 != x2`, as bools. */
TN_API tn_tensor *tn_not_equal(tn_tensor *x1, tn_tensor *x2);
/** `x1 < x2`, as bools. */
TN_API tn_tensor *tn_less(tn_tensor *x1, tn_tensor *x2);
/** `x1 <= x2`, as bools. */
TN_API tn_tensor *tn_less_equal(tn_tensor *x1, tn_tensor *x2);
/** `x1 > x2`, as bools. */
TN_API tn_tensor *tn_greater(tn_tensor *x1, tn_tensor *x2);
/** `x1 >= x2`, as bools. */
TN_API tn_tensor *tn_greater_equal(tn_tensor *x1, tn_tensor *x2);
/** `x1` where the bool `condition` is true, and `x2` elsewhere. */
TN_API tn_tensor *tn_where(tn_tensor *condition, tn_tensor *x1, tn_tensor *x2);

typedef struct {
    double rtol;    /**< the tolerance relative to `abs(x2)` */
    double atol;    /**< the absolute tolerance */
    bool equal_nan; /**< whether NaN is close to NaN */
} tn_isclose_options;
#define TN_ISCLOSE(...) TN_OPTIONS(tn_isclose_options, .rtol = 1e-5, .atol = 1e-8, __VA_ARGS__)

/** Whether `abs(x1 - x2) <= atol + rtol * abs(x2)`. An infinity is close only to itself. */
TN_API tn_tensor *tn_isclose(tn_tensor *x1, tn_tensor *x2, const tn_isclose_options *options);

/* Python's augmented assignments. Each writes its result into `x1`, whose shape and dtype it must
 * have, as tn_copy_from does. */

/** `x1 += x2`, in place. */
TN_API tn_status tn_add_(tn_tensor *x1, tn_tensor *x2);
/** `x1 -= x2`, in place. */
TN_API tn_status tn_subtract_(tn_tensor *x1, tn_tensor *x2);
/** `x1 *= x2`, in place. */
TN_API tn_status tn_multiply_(tn_tensor *x1, tn_tensor *x2);
/** `x1 /= x2`, in place. */
TN_API tn_status tn_divide_(tn_tensor *x1, tn_tensor *x2);
/** `x1 //= x2`, in place. */
TN_API tn_status tn_floor_divide_(tn_tensor *x1, tn_tensor *x2);
/** `x1 %= x2`, in place. */
TN_API tn_status tn_remainder_(tn_tensor *x1, tn_tensor *x2);
/** `x1 **= x2`, in place. */
TN_API tn_status tn_pow_(tn_tensor *x1, tn_tensor *x2);
/** `x1 &= x2`, in place. */
TN_API tn_status tn_bitwise_and_(tn_tensor *x1, tn_tensor *x2);
/** `x1 |= x2`, in place. */
TN_API tn_status tn_bitwise_or_(tn_tensor *x1, tn_tensor *x2);
/** `x1 ^= x2`, in place. */
TN_API tn_status tn_bitwise_xor_(tn_tensor *x1, tn_tensor *x2);
/** `x1 <<= x2`, in place. */
TN_API tn_status tn_bitwise_left_shift_(tn_tensor *x1, tn_tensor *x2);
/** `x1 >>= x2`, in place. */
TN_API tn_status tn_bitwise_right_shift_(tn_tensor *x1, tn_tensor *x2);

#endif
