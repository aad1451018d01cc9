/* Joining, splitting, repeating and padding. A function with many results puts them in the caller's
 * array, and each is owned like any other result; after an error none is. */
#ifndef TENON_JOIN_H
#define TENON_JOIN_H

#include <tenon/tensor.h>

/** Tensors of one dtype, end to end along `axis`. Their other axes must agree. */
TN_API tn_tensor *tn_concat(tn_tensors tensors, int axis);
/** Tensors of one dtype and shape, side by side along a new `axis`. */
TN_API tn_tensor *tn_stack(tn_tensors tensors, int axis);

/** Sets `parts[i]` to a view of entry i of `axis`, for each of its entries. */
TN_API tn_status tn_unstack(tn_tensor *x, int axis, tn_tensor **parts);
/** Cuts `axis` into `sections` views of equal size. An uneven split is an error. */
TN_API tn_status tn_split(tn_tensor *x, int sections, int axis, tn_tensor **parts);
/** Cuts `axis` before each of `indices`, into one more view than there are indices. As in NumPy,
 * each view is the slice from one index to the next. */
TN_API tn_status tn_split_at(tn_tensor *x, tn_ints indices, int axis, tn_tensor **parts);
/** Cuts `axis` into views of the given `sizes`, which must add up to its size. */
TN_API tn_status tn_split_with_sizes(tn_tensor *x, tn_ints sizes, int axis, tn_tensor **parts);
/** Cuts `axis` into at most `chunks` views of one size, except that the last may be shorter, as
 * PyTorch does. `count` receives how many there are. */
TN_API tn_status tn_chunk(tn_tensor *x, int chunks, int axis, tn_tensor **parts, int *count);

/** Each entry of `axis`, `repeats` times in a row. */
TN_API tn_tensor *tn_repeat(tn_tensor *x, int64_t repeats, int axis);
/** Entry i of `axis`, `repeats[i]` times in a row. `repeats` is an integer vector, or one count. */
TN_API tn_tensor *tn_repeat_each(tn_tensor *x, tn_tensor *repeats, int axis);
/** The whole of `x`, `repetitions[i]` times along axis i. The shorter of its shape and that list
 * gets ones in front. */
TN_API tn_tensor *tn_tile(tn_tensor *x, tn_ints repetitions);
/** Moves the entries of each of `axes` forward by its shift, or by a single one, and those that
 * fall off the end to the start. TN_ALL_AXES rolls the elements in row-major order. */
TN_API tn_tensor *tn_roll(tn_tensor *x, tn_ints shifts, tn_ints axes);

/** What lies to the left of `a b c`. */
typedef enum {
    TN_PAD_CONSTANT,  /**< 0 0 | a b c */
    TN_PAD_EDGE,      /**< a a | a b c */
    TN_PAD_REFLECT,   /**< c b | a b c */
    TN_PAD_SYMMETRIC, /**< b a | a b c */
    TN_PAD_WRAP       /**< b c | a b c */
} tn_pad_mode;

typedef struct {
    tn_pad_mode mode;
    tn_number value; /**< for TN_PAD_CONSTANT */
} tn_pad_options;
#define TN_PAD(...) TN_OPTIONS(tn_pad_options, .mode = TN_PAD_CONSTANT, __VA_ARGS__)

/** `x` with new entries before and after each axis, as in NumPy. `widths` holds a (before, after)
 * pair for each axis from the first, one pair for all of them, or one width for every side. */
TN_API tn_tensor *tn_pad(tn_tensor *x, tn_ints widths, const tn_pad_options *options);

/** Sets `views[i]` to tensor i, broadcast to the shape that all of them broadcast to. */
TN_API tn_status tn_broadcast_arrays(tn_tensors tensors, tn_tensor **views);
/** The shape that `count` shapes broadcast to. `sizes` has room for the longest of them. */
TN_API tn_status tn_broadcast_shapes(const tn_ints *shapes, int count, int64_t *sizes, int *rank);

#endif
