/* Decimal digits from the C library, whose printf and strtod round correctly. */
#include "io/decimal.h"

#include "core/dtype.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int tn_decimal_digits(tn_dtype dtype) {
    return dtype == TN_F64 ? DBL_DIG : dtype == TN_F32 ? FLT_DIG : dtype == TN_F16 ? 3 : 2;
}

double tn_round_to_dtype(double value, tn_dtype dtype) {
    double element;
    tn_store_number("print", &element, dtype, tn_float(value));
    return tn_load_number(&element, dtype).real;
}

/* Reads what %e or %f wrote for a magnitude. */
static tn_decimal parse(const char *text) {
    tn_decimal decimal = {.exponent = (int)strcspn(text, ".e") - 1};
    for (; *text && *text != 'e'; text++) {
        if (*text == '0' && !decimal.count)
            decimal.exponent--;
        else if (*text != '.')
            decimal.digits[decimal.count++] = *text;
    }
    if (!decimal.count)
        return (tn_decimal){.digits = "0", .count = 1};
    if (*text)
        decimal.exponent += (int)strtol(text + 1, NULL, 10);
    while (decimal.digits[decimal.count - 1] == '0')
        decimal.count--;
    return decimal;
}

tn_decimal tn_rounded_decimal(double value, int decimals, bool scientific) {
    char text[TN_MAX_PRECISION + 24];
    (void)snprintf(text, sizeof text, scientific ? "%.*e" : "%.*f", decimals, fabs(value));
    return parse(text);
}

static bool reads_back(const char *text, double value, tn_dtype dtype) {
    return (dtype == TN_F32 ? strtof(text, NULL) : tn_round_to_dtype(strtod(text, NULL), dtype)) ==
           value;
}

tn_decimal tn_shortest_decimal(double value, tn_dtype dtype) {
    value = fabs(value);
    double least_normal = dtype == TN_F64 ? DBL_MIN : dtype == TN_F16 ? 0x1p-14 : FLT_MIN;
    int exponent;
    bool power_of_two = frexp(value, &exponent) == 0.5;
    /* If a normal value needs fewer digits than its dtype keeps, the rest come out as zeros. */
    for (int digits = value < least_normal ? 1 : tn_decimal_digits(dtype);; digits++) {
        char text[32];
        (void)snprintf(text, sizeof text, "%.*e", digits - 1, value);
        if (digits == DBL_DECIMAL_DIG || reads_back(text, value, dtype))
            return parse(text);
        /* Floats lie further apart above a power of two, so the next decimal up may still do. */
        char *last = strchr(text, 'e') - 1;
        if (power_of_two && (*last)++ != '9' && reads_back(text, value, dtype))
            return parse(text);
    }
}

int tn_decimal_places(const tn_decimal *decimal, bool scientific) {
    int places = decimal->count - 1 - (scientific ? 0 : decimal->exponent);
    return places > 0 ? places : 0;
}
