/* Tensors as text, whatever the locale. Meta and error tensors print too. */
#ifndef TENON_PRINT_H
#define TENON_PRINT_H

#include <stdio.h>
#include <tenon/tensor.h>

typedef enum {
    /** Aligned rows, with an ellipsis in large tensors, as NumPy prints an array. */
    TN_PRINT_ROWS,
    /** Every value, in nested lists: `[[1.00000000, 2.00000000], [3.00000000, 4.00000000]]`. A 0-d
     * value has its shortest form, and bools are `true` and `false`. */
    TN_PRINT_LINE,
    /** `Tensor(shape=[1], device=cpu, dtype=f32, data=[1.00000000], requires_grad=true, grad=None)`
     */
    TN_PRINT_DEBUG
} tn_print_style;

typedef struct {
    tn_print_style style;
    int precision; /**< decimals, from 0 to 100: at most so many in rows, else exactly */
    /* The rest are for TN_PRINT_ROWS, and mean what they do in NumPy's array2string. */
    int64_t threshold;     /**< a tensor of more elements gets an ellipsis */
    int edge_items;        /**< the entries kept at each end of an axis with an ellipsis */
    int line_width;        /**< rows wrap at this column */
    int indent;            /**< the width of what the caller puts before the first line */
    const char *separator; /**< between values */
} tn_print_options;
#define TN_PRINT(...)                                                                \
    TN_OPTIONS(tn_print_options, .precision = 8, .threshold = 1000, .edge_items = 3, \
               .line_width = 75, .separator = " ", __VA_ARGS__)

/** Writes `t` in rows, and a newline, to standard output. */
TN_API tn_status tn_print(tn_tensor *t);
/** Writes `t`, and a newline, to a stream. */
TN_API tn_status tn_fprint(FILE *stream, tn_tensor *t, const tn_print_options *options);
/** `t` as a string with no last newline, for the caller to `free`. NULL after an error. */
TN_API char *tn_to_string(tn_tensor *t, const tn_print_options *options);

#endif
