/* What the ops that are built on sorting share. */
#ifndef TN_OPS_SORT_H
#define TN_OPS_SORT_H

#include <tenon/sort.h>

/* The `count` values from place `first` on of each row of `x` in rising order. They must exist. */
tn_tensor *tn_sorted_window(const char *op, tn_tensor *x, int64_t first, int64_t count);

/* tn_searchsorted in each of some rows, on checked arguments. The first axes of `values` are those
 * that count the rows. */
tn_tensor *tn_search_rows(const char *op, tn_tensor *rows, tn_tensor *values, tn_side side);

/* Ends a scope, and hands each result outward through its place, unless that place is NULL. */
tn_status tn_end_with_results(tn_tensor **results, tn_tensor **const *places, int count);

#endif
