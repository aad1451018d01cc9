/* Visiting a tensor's elements from C, in row-major order whatever the layout:
 *
 *     for (tn_iterator it = tn_iterate_rank(matrix, 2); tn_next(&it);)
 *         plot(it.coordinates[0], it.coordinates[1], tn_iterator_item(&it));
 */
#ifndef TENON_ITERATE_H
#define TENON_ITERATE_H

#include <tenon/tensor.h>

/** A place in a tensor, which it borrows. It owns nothing, so a loop may be left at any point. */
typedef struct {
    tn_tensor *tensor;
    tn_status status;                 /**< why there is nothing to visit, if that is an error */
    int64_t index;                    /**< the element's place in row-major order */
    int64_t storage_index;            /**< its place in tn_storage_data, in elements */
    int64_t coordinates[TN_MAX_RANK]; /**< its index along each axis */
} tn_iterator;

/** An iterator that stands before the first element. A meta tensor has places, but no values. */
TN_API tn_iterator tn_iterate(tn_tensor *t);
/** tn_iterate, but an error that visits nothing unless `t` has `rank` axes. */
TN_API tn_iterator tn_iterate_rank(tn_tensor *t, int rank);
/** Moves to the next element; false if there is none. */
TN_API bool tn_next(tn_iterator *it);
/** The value of the current element, exactly. */
TN_API tn_status tn_iterator_number(const tn_iterator *it, tn_number *value);
/** The value of the current element of a real tensor; NaN, and an error, if there is none. */
TN_API double tn_iterator_item(const tn_iterator *it);

#endif
