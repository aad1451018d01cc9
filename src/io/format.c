/* Elements as text: aligned as NumPy aligns them, in their shortest form, or to fixed decimals. */
#include "io/format.h"

#include "core/dtype.h"
#include "io/decimal.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

TN_PRINTF(2, 3) static void append(tn_word *word, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    word->length += vsnprintf(word->text + word->length, sizeof word->text - (size_t)word->length,
                              format, arguments);
    va_end(arguments);
}

static void append_spaces(tn_word *word, int count) {
    for (; count > 0; count--)
        word->text[word->length++] = ' ';
}

static void append_integer(tn_word *word, tn_number value, int width) {
    if (value.kind == TN_NUMBER_UINT)
        append(word, "%*" PRIu64, width, value.u);
    else
        append(word, "%*" PRId64, width, value.i);
}

/* An imaginary part always has a sign. */
static const char *sign_of(double value, bool imaginary) {
    return signbit(value) && !isnan(value) ? "-" : imaginary ? "+" : "";
}

static const char *special_name(double value) {
    return isnan(value) ? "nan" : "inf";
}

static int whole_digits(const tn_decimal *decimal, bool scientific) {
    return scientific || decimal->exponent < 0 ? 1 : decimal->exponent + 1;
}

/* The digits, with a point after the whole ones and then `places` more. */
static void append_digits(tn_word *word, const tn_decimal *decimal, bool scientific, int places) {
    int units = scientific ? 0 : decimal->exponent; /* the index of the digit before the point */
    for (int i = units + 1 - whole_digits(decimal, scientific); i <= units + places; i++) {
        word->text[word->length++] =
            (char)(i >= 0 && i < decimal->count ? decimal->digits[i] : '0');
        if (i == units)
            word->text[word->length++] = '.';
    }
}

/* Aligned */

static void widen(int *width, int needed) {
    if (*width < needed)
        *width = needed;
}

static void note_magnitude(tn_column *column, double value, tn_dtype dtype) {
    if (!isfinite(value) || value == 0)
        return;
    double magnitude = fabs(value);
    column->least = column->least == 0 ? magnitude : fmin(column->least, magnitude);
    column->most = fmax(column->most, magnitude);
    column->scientific = column->most >= fmin(1e8, pow(10, tn_decimal_digits(dtype))) ||
                         column->least < tn_round_to_dtype(1e-4, dtype) ||
                         tn_round_to_dtype(column->most / column->least, dtype) > 1000;
}

void tn_aligned_note_range(tn_aligned *format, tn_number value) {
    if (tn_isdtype(format->dtype, TN_KIND_INEXACT))
        note_magnitude(&format->real, value.real, tn_real_dtype(format->dtype));
    if (value.kind == TN_NUMBER_COMPLEX)
        note_magnitude(&format->imag, value.imag, tn_real_dtype(format->dtype));
}

/* The shortest digits, or if those need more than `most` places or fewer than `least`, the value
 * rounded to `most`. */
static tn_decimal digits_within(double value, tn_dtype dtype, bool scientific, int least,
                                int most) {
    tn_decimal decimal = tn_shortest_decimal(value, tn_real_dtype(dtype));
    int places = tn_decimal_places(&decimal, scientific);
    return places < least || places > most ? tn_rounded_decimal(value, most, scientific) : decimal;
}

static void note_float(const tn_aligned *format, tn_column *column, double value) {
    int sign = (int)strlen(sign_of(value, column == &format->imag));
    if (!isfinite(value)) {
        widen(&column->special, sign + 3);
        return;
    }
    bool scientific = column->scientific;
    tn_decimal decimal = digits_within(value, format->dtype, scientific, 0, format->precision);
    widen(&column->whole, sign + whole_digits(&decimal, scientific));
    widen(&column->places, tn_decimal_places(&decimal, scientific));
    if (scientific)
        widen(&column->exponent, abs(decimal.exponent) < 100 ? 4 : 5); /* "e+00" */
}

void tn_aligned_note_width(tn_aligned *format, tn_number value) {
    if (tn_isdtype(format->dtype, TN_KIND_INEXACT)) {
        note_float(format, &format->real, value.real);
    } else {
        tn_word word;
        tn_format_shortest(&word, value, format->dtype, true);
        widen(&format->real.whole, word.length);
    }
    if (value.kind == TN_NUMBER_COMPLEX)
        note_float(format, &format->imag, value.imag);
}

static void append_aligned(tn_word *word, const tn_aligned *format, const tn_column *column,
                           double value) {
    bool imaginary = column == &format->imag, scientific = column->scientific;
    const char *sign = sign_of(value, imaginary);
    int after_whole = 1 + column->places + column->exponent, width = column->whole + after_whole;
    widen(&width, column->special);
    int end = word->length + width + imaginary;
    if (isfinite(value)) {
        tn_decimal decimal =
            scientific ? digits_within(value, format->dtype, true, column->places, column->places)
                       : digits_within(value, format->dtype, false, 0, format->precision);
        append(word, "%*s", width - after_whole - whole_digits(&decimal, scientific), sign);
        append_digits(word, &decimal, scientific,
                      scientific ? column->places : tn_decimal_places(&decimal, false));
        if (scientific)
            append(word, "e%+0*d", column->exponent - 1, decimal.exponent);
    } else {
        append(word, "%*s%s", width - 3, sign, special_name(value));
    }
    if (imaginary)
        append(word, "j");
    append_spaces(word, end - word->length);
}

void tn_format_aligned(tn_word *word, const tn_aligned *format, tn_number value) {
    word->length = 0;
    if (format->dtype == TN_BOOL)
        append(word, value.i ? " True" : "False");
    else if (tn_isdtype(format->dtype, TN_KIND_INTEGER))
        append_integer(word, value, format->real.whole);
    else
        append_aligned(word, format, &format->real, value.real);
    if (value.kind == TN_NUMBER_COMPLEX)
        append_aligned(word, format, &format->imag, value.imag);
}

/* Shortest and fixed */

/* Returns whether it wrote a whole number, with no point and no exponent. */
static bool append_shortest(tn_word *word, double value, tn_dtype dtype, bool imaginary) {
    append(word, "%s", sign_of(value, imaginary));
    if (!isfinite(value)) {
        append(word, "%s", special_name(value));
        return false;
    }
    double limit = dtype == TN_F64 ? 1e16 : dtype == TN_F32 ? 1e6 : 1e3;
    bool scientific = value != 0 && (fabs(value) < 1e-4 || fabs(value) >= limit);
    tn_decimal decimal = tn_shortest_decimal(value, dtype);
    int places = tn_decimal_places(&decimal, scientific);
    append_digits(word, &decimal, scientific, places);
    if (!places)
        word->length--; /* the point */
    if (scientific)
        append(word, "e%+03d", decimal.exponent);
    return !places && !scientific;
}

static void append_shortest_complex(tn_word *word, tn_number value, tn_dtype part,
                                    bool like_numpy) {
    bool has_real = !like_numpy || value.real != 0 || signbit(value.real);
    if (has_real) {
        append(word, "%s", like_numpy ? "(" : "");
        append_shortest(word, value.real, part, false);
    }
    append_shortest(word, value.imag, part, has_real);
    append(word, has_real && like_numpy ? "j)" : "j");
}

void tn_format_shortest(tn_word *word, tn_number value, tn_dtype dtype, bool like_numpy) {
    static const char *const bools[2][2] = {{"false", "true"}, {"False", "True"}};
    word->length = 0;
    if (dtype == TN_BOOL)
        append(word, "%s", bools[like_numpy][value.i != 0]);
    else if (tn_isdtype(dtype, TN_KIND_INTEGER))
        append_integer(word, value, 0);
    else if (value.kind == TN_NUMBER_COMPLEX)
        append_shortest_complex(word, value, tn_real_dtype(dtype), like_numpy);
    else if (append_shortest(word, value.real, dtype, false) && like_numpy)
        append(word, ".0");
}

void tn_format_fixed(tn_word *word, tn_number value, tn_dtype dtype, int precision) {
    if (!tn_isdtype(dtype, TN_KIND_INEXACT)) {
        tn_format_shortest(word, value, dtype, false);
        return;
    }
    word->length = 0;
    append(word, "%s%.*f", sign_of(value.real, false), precision, fabs(value.real));
    if (value.kind == TN_NUMBER_COMPLEX)
        append(word, "%s%.*fj", sign_of(value.imag, true), precision, fabs(value.imag));
}
