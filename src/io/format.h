/* One element of a tensor as text. The thread's locale must be "C" during these calls. */
#ifndef TN_IO_FORMAT_H
#define TN_IO_FORMAT_H

#include <tenon/dtype.h>

/* It has room for a complex number whose parts have 309 digits and the most decimals. */
typedef struct {
    char text[896];
    int length;
} tn_word;

/* What the values of a tensor, or their real or imaginary parts, share so that they line up. */
typedef struct {
    double least, most; /* finite magnitudes that are not 0 */
    bool scientific;
    int whole, places, exponent; /* the widths of the three parts of a number */
    int special;                 /* the width of "nan" or "-inf", if there is one */
} tn_column;

/* NumPy's way to write the elements of an array. Start it zeroed but for the first two fields, and
 * show it every value with tn_aligned_note_range, and then with tn_aligned_note_width. */
typedef struct {
    tn_dtype dtype;
    int precision;
    tn_column real, imag;
} tn_aligned;

void tn_aligned_note_range(tn_aligned *format, tn_number value);
void tn_aligned_note_width(tn_aligned *format, tn_number value);

/* Each of these replaces the text of `word`. */
void tn_format_aligned(tn_word *word, const tn_aligned *format, tn_number value);

/* The fewest digits that tell the value from the others of its dtype: "1", "true", "1+2j". NumPy's
 * spelling of those is "1.0", "True" and "(1+2j)". */
void tn_format_shortest(tn_word *word, tn_number value, tn_dtype dtype, bool like_numpy);

/* tn_format_shortest, but floats have exactly `precision` decimals. */
void tn_format_fixed(tn_word *word, tn_number value, tn_dtype dtype, int precision);

#endif
