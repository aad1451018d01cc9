/* Reading and writing the elements that indices choose. Index tensors have any integer dtype. Every
 * index is checked before anything is written, and a negative one counts from the end. */
#ifndef TENON_INDEX_H
#define TENON_INDEX_H

#include <tenon/view.h>

typedef enum {
    TN_ITEM_INTEGER,  /**< `start` picks one entry, and the axis goes */
    TN_ITEM_SLICE,    /**< `start:stop:step`; a bound may be TN_NONE */
    TN_ITEM_NEW_AXIS, /**< a new axis of size 1 */
    TN_ITEM_ELLIPSIS, /**< all the axes that no other item takes */
    TN_ITEM_BOOL,     /**< a mask with no axes, which is true if `start` is not 0 */
    TN_ITEM_TENSOR    /**< `tensor` holds integers for one axis, or is a mask over several */
} tn_item_kind;

/** What stands between two commas in Python's `x[a, b, c]`. */
typedef struct {
    tn_item_kind kind;
    int64_t start, stop, step;
    tn_tensor *tensor;
} tn_index_item;

/** A borrowed list of index items, passed by value. */
typedef struct {
    const tn_index_item *values;
    int count;
} tn_index_items;

/** Up to 16 items written in place: integers, bools, tensors and the four macros below. Python's
 * `x[0, 1:, None, rows]` is `tn_index(x, TN_AT(0, TN_SLICE(1, TN_NONE), TN_NEW_AXIS, rows))`. In
 * C11 a bare `true` is the integer 1; `(bool)true` is a mask. */
#define TN_AT(...) \
    ((tn_index_items){(const tn_index_item[]){TN_EACH_ITEM(__VA_ARGS__)}, TN_HOW_MANY(__VA_ARGS__)})
/** `TN_SLICE(start, stop)` or `TN_SLICE(start, stop, step)`. */
#define TN_SLICE(...) TN_SLICE_OF(__VA_ARGS__, 1, 0)
/** A whole axis: Python's `:`. */
#define TN_ALL TN_SLICE(TN_NONE, TN_NONE)
#define TN_NEW_AXIS ((tn_index_item){TN_ITEM_NEW_AXIS, 0, 0, 0, NULL})
#define TN_ELLIPSIS ((tn_index_item){TN_ITEM_ELLIPSIS, 0, 0, 0, NULL})

/** NumPy's `x[at]`: a view, unless an item is a tensor or a bool. Those items broadcast together,
 * and their axes replace the ones that they index if they are adjacent, else come first. */
TN_API tn_tensor *tn_index(tn_tensor *x, tn_index_items at);
/** NumPy's `x[at] = values`, which have the dtype of `x` and are broadcast. Of several writes to
 * one element the last wins. The write is differentiated, as tn_copy_from's is. */
TN_API tn_status tn_index_put_(tn_tensor *x, tn_index_items at, tn_tensor *values);
/** `x[at] = value`, for a plain number. */
TN_API tn_status tn_index_fill_number_(tn_tensor *x, tn_index_items at, tn_number value);

/** Reads the element at `position`, which has an index for each axis. */
TN_API tn_status tn_get_element(tn_tensor *x, tn_ints position, tn_number *value);
/** Writes the element at `position`, which has an index for each axis. */
TN_API tn_status tn_set_element_number(tn_tensor *x, tn_ints position, tn_number value);

/** The entries of one axis at `indices`, whose axes replace it: the Array API standard's `take`. */
TN_API tn_tensor *tn_take(tn_tensor *x, tn_tensor *indices, int axis);
/** The rows of the matrix `weight` at `indices`, along a new last axis. */
TN_API tn_tensor *tn_embedding(tn_tensor *indices, tn_tensor *weight);
/** A copy of `x` with the entries of `source` added at `indices` of one axis. `source` has the
 * shape that taking those indices gives. Entries are added in order: for f32, in f64 if there are
 * over 1,024 indices and at least 8 for each place on the axis. */
TN_API tn_tensor *tn_index_add(tn_tensor *x, int axis, tn_tensor *indices, tn_tensor *source);

/** For axis 1, `result[i, j] = x[i, indices[i, j]]`. The two have one rank, and their other axes
 * broadcast. */
TN_API tn_tensor *tn_take_along_axis(tn_tensor *x, tn_tensor *indices, int axis);
/** tn_take_along_axis as PyTorch has it: the result has the shape of `indices`, whose other axes
 * are at most as long as those of `x`. */
TN_API tn_tensor *tn_gather(tn_tensor *x, int axis, tn_tensor *indices);
/** A copy of `x` in which, for axis 1, `result[i, indices[i, j]] = source[i, j]`. No axis of
 * `indices` is longer than that of `source`, unless `source` is 0-d. Of several writes to one
 * element the last wins, and it alone gets the gradient. */
TN_API tn_tensor *tn_scatter(tn_tensor *x, int axis, tn_tensor *indices, tn_tensor *source);
/** tn_scatter that adds to each element, in the order and precision of tn_index_add. */
TN_API tn_tensor *tn_scatter_add(tn_tensor *x, int axis, tn_tensor *indices, tn_tensor *source);
/** tn_scatter that keeps the largest of an element and all that is sent to it. NaN spreads, and
 * ties share the gradient equally. */
TN_API tn_tensor *tn_scatter_max(tn_tensor *x, int axis, tn_tensor *indices, tn_tensor *source);

/** The elements of `x` where `mask` is true, as a vector in row-major order. The two broadcast. */
TN_API tn_tensor *tn_masked_select(tn_tensor *x, tn_tensor *mask);
/** A copy of `x` with `value` where `mask`, broadcast to its shape, is true. */
TN_API tn_tensor *tn_masked_fill_number(tn_tensor *x, tn_tensor *mask, tn_number value);
/** An i64 matrix with a row for each element that is not zero, in row-major order: its position. */
TN_API tn_tensor *tn_argwhere(tn_tensor *x);
/** Sets `indices[i]`, for each axis of `x`, to an i64 vector: the index along axis i of each
 * element that is not zero, in row-major order. `x` must have an axis. */
TN_API tn_status tn_nonzero(tn_tensor *x, tn_tensor **indices);

/* The same functions on any C number or tn_number: `tn_index_fill_(x, TN_AT(TN_ALL, 0), 1.5)`. */
#define tn_index_fill_(x, at, value) tn_index_fill_number_(x, at, TN_NUMBER(value))
#define tn_set_element(x, position, value) tn_set_element_number(x, position, TN_NUMBER(value))
#define tn_masked_fill(x, mask, value) tn_masked_fill_number(x, mask, TN_NUMBER(value))

/* What TN_AT is made of. */
static inline tn_index_item tn_integer_item(int64_t index) {
    tn_index_item item = {TN_ITEM_INTEGER, index, 0, 0, NULL};
    return item;
}
static inline tn_index_item tn_bool_item(bool truth) {
    tn_index_item item = {TN_ITEM_BOOL, truth, 0, 0, NULL};
    return item;
}
static inline tn_index_item tn_tensor_item(tn_tensor *tensor) {
    tn_index_item item = {TN_ITEM_TENSOR, 0, 0, 0, tensor};
    return item;
}
static inline tn_index_item tn_same_item(tn_index_item item) {
    return item;
}

/* clang-format off */
#define TN_SLICE_OF(start, stop, step, ...) ((tn_index_item){TN_ITEM_SLICE, start, stop, step, NULL})
#define TN_ITEM(a)                                                          \
    _Generic((a), tn_index_item: tn_same_item, tn_tensor *: tn_tensor_item, \
             bool: tn_bool_item, default: tn_integer_item)(a)
#define TN_17TH(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, ...) q
#define TN_HOW_MANY(...) TN_17TH(__VA_ARGS__, 16, 15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0)
#define TN_EACH_ITEM(...) TN_ITEMS_COUNTED(TN_HOW_MANY(__VA_ARGS__), __VA_ARGS__)
#define TN_ITEMS_COUNTED(count, ...) TN_ITEMS_PASTED(count, __VA_ARGS__)
#define TN_ITEMS_PASTED(count, ...) TN_ITEMS_##count(__VA_ARGS__)
#define TN_ITEMS_1(a) TN_ITEM(a)
#define TN_ITEMS_2(a, ...) TN_ITEM(a), TN_ITEMS_1(__VA_ARGS__)
#define TN_ITEMS_3(a, ...) TN_ITEM(a), TN_ITEMS_2(__VA_ARGS__)
#define TN_ITEMS_4(a, ...) TN_ITEM(a), TN_ITEMS_3(__VA_ARGS__)
#define TN_ITEMS_5(a, ...) TN_ITEM(a), TN_ITEMS_4(__VA_ARGS__)
#define TN_ITEMS_6(a, ...) TN_ITEM(a), TN_ITEMS_5(__VA_ARGS__)
#define TN_ITEMS_7(a, ...) TN_ITEM(a), TN_ITEMS_6(__VA_ARGS__)
#define TN_ITEMS_8(a, ...) TN_ITEM(a), TN_ITEMS_7(__VA_ARGS__)
#define TN_ITEMS_9(a, ...) TN_ITEM(a), TN_ITEMS_8(__VA_ARGS__)
#define TN_ITEMS_10(a, ...) TN_ITEM(a), TN_ITEMS_9(__VA_ARGS__)
#define TN_ITEMS_11(a, ...) TN_ITEM(a), TN_ITEMS_10(__VA_ARGS__)
#define TN_ITEMS_12(a, ...) TN_ITEM(a), TN_ITEMS_11(__VA_ARGS__)
#define TN_ITEMS_13(a, ...) TN_ITEM(a), TN_ITEMS_12(__VA_ARGS__)
#define TN_ITEMS_14(a, ...) TN_ITEM(a), TN_ITEMS_13(__VA_ARGS__)
#define TN_ITEMS_15(a, ...) TN_ITEM(a), TN_ITEMS_14(__VA_ARGS__)
#define TN_ITEMS_16(a, ...) TN_ITEM(a), TN_ITEMS_15(__VA_ARGS__)
/* clang-format on */

#endif
