/* The primitives that move elements by index.
 *
 * A lookup pairs each element of a *selection* with one element of a *table*. Along some axes of
 * the table the place is read from an index tensor, one for each such axis; these have any integer
 * dtypes and broadcast together. An axis of the selection runs along another axis of the table,
 * along an axis of the indices, or along both at once, which then broadcast:
 *
 *     selection[i, j] = table[index[i], j]        rows
 *     selection[i, j] = table[i, index[i, j]]     along an axis
 *
 * GATHER   inputs: the table, the indices. Output: the selection.
 * SCATTER  inputs: the table, the indices, and values that broadcast to the selection. Output: the
 *          very elements of the table, with each value combined into its element, in the
 *          selection's row-major order. Adding and maximum take no 16-bit floats, but for the
 *          rows of backend/cpu/add_rows.h.
 * Both take a tn_lookup, and check every index; a negative one counts from the end. A scatter does
 * so before it writes, unless its table is `fresh`.
 *
 * NONZERO  takes no parameters. Input: a bool tensor. Output, i64 and row-major: if it is 0-d, how
 *          many elements are true; else their positions, with the shape [rank, that many]. */
#ifndef TN_KERNEL_INDEX_H
#define TN_KERNEL_INDEX_H

#include "kernel/backend.h"

typedef enum { TN_COMBINE_SET, TN_COMBINE_ADD, TN_COMBINE_MAX } tn_combine;

/* Axes are counted from the end, as broadcasting does: 1 is the last, and 0 stands for none. */
typedef struct {
    uint8_t combine; /* a tn_combine */
    bool distinct;   /* no element of the table is selected twice */
    bool from_start; /* a negative index is out of range, as a label is */
    bool fresh;      /* the table is a new result, which an error discards */
    bool vacant;  /* what a scatter overwrites is of no use, so a failed step need not restore it */
    uint8_t rank; /* of the selection */
    uint8_t index_count;
    struct {
        uint8_t table, index;
    } along[TN_MAX_RANK]; /* for each axis of the selection, from the first */
    struct {
        uint8_t table;
        uint8_t named;      /* the axis as the caller knows it, from the start: for errors */
    } indexed[TN_MAX_RANK]; /* for each index tensor */
} tn_lookup;

/* The selection's shape, from the table and then the indices; raises if they do not broadcast. */
tn_status tn_selection_shape(const char *op, const tn_lookup *lookup, tn_tensor *const *operands,
                             tn_dims *shape);

/* Raises the error for an index that is out of range. `more` ends the message. */
tn_status tn_fail_index(const char *op, int64_t index, bool is_signed, int axis, int64_t size,
                        const char *more);

#endif
