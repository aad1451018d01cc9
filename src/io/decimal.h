/* Floats as decimal text. The thread's locale must be "C" during these calls. */
#ifndef TN_IO_DECIMAL_H
#define TN_IO_DECIMAL_H

#include <tenon/dtype.h>

#define TN_MAX_PRECISION 100

/* A finite magnitude: d.ddd times 10 to the `exponent`. No digit but the first is a trailing 0. */
typedef struct {
    char digits[TN_MAX_PRECISION + 24];
    int count;
    int exponent;
} tn_decimal;

/* The decimal digits that a value of a floating-point dtype always keeps. */
int tn_decimal_digits(tn_dtype dtype);

/* The fewest digits that read back as |value| in its dtype. */
tn_decimal tn_shortest_decimal(double value, tn_dtype dtype);

/* |value| rounded to `decimals` places, in scientific or in positional notation. In the latter it
 * must be under 1e16. */
tn_decimal tn_rounded_decimal(double value, int decimals, bool scientific);

/* How many digits follow the point. */
int tn_decimal_places(const tn_decimal *decimal, bool scientific);

/* `value` rounded to a floating-point dtype. */
double tn_round_to_dtype(double value, tn_dtype dtype);

#endif
