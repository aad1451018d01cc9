/* The primitives that order real or bool values. NaN is above every number, and -0 equals 0. */
#ifndef TN_KERNEL_SORT_H
#define TN_KERNEL_SORT_H

#include <stdint.h>

/* TN_PRIMITIVE_SORT has one input, and one output whose other axes are the same. It sorts stably,
 * and gives the `count` entries from place `first` on. */
typedef struct {
    int64_t first, count;
    int32_t axis;
    uint16_t descending;
    uint16_t indices; /* give each entry's i64 index in place of its value */
} tn_sort_params;

/* TN_PRIMITIVE_SEARCH has two inputs of one dtype: rows that rise along their last axis, and values
 * whose first axes are those that count the rows. Its output is i64, row-major and shaped like the
 * values: how many entries of its row are below each, or with `right` not above it. */
typedef struct {
    int32_t right;
} tn_search_params;

#endif
