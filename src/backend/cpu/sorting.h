/* What the two ways of sorting share: a line at a time, and many short lines side by side. */
#ifndef TN_BACKEND_CPU_SORTING_H
#define TN_BACKEND_CPU_SORTING_H

#include "backend/cpu/lines.h"
#include "backend/cpu/sort.h"
#include "kernel/backend.h"

static inline const tn_key_kernels *tn_key_kernels_of(int64_t size) {
    return size == 4 ? &TN_SIMD_PICK(tn_sort_kernels)->narrow
                     : &TN_SIMD_PICK(tn_sort_kernels)->wide;
}

/* The dtype of the size of a key that holds every value of `dtype`; of 8 bytes if `wide`. */
tn_dtype tn_key_source(tn_dtype dtype, bool wide);

/* Zeros share a key, so this puts their signs back from `values`, in their first order. Both have
 * `count` floats of `size` bytes, `step` elements apart, and each line as many zeros in both. */
void tn_restore_zeros(char *sorted, const char *values, int64_t count, int64_t step, int64_t size);

/* Runs a SORT whose lines are short and many. Returns false for any other. */
bool tn_sort_side_by_side(const tn_launch *launch, const tn_lines *lines);

/* The stable order of keys that differ only in their low `bytes`, 1 or 2, which are a signed or
 * unsigned number. `spare` is as long as the other two. */
void tn_radix_order(int64_t *indices, const int64_t *keys, int64_t count, int bytes, bool is_signed,
                    int64_t *spare);

#endif
