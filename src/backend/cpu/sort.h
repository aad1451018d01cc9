/* The kernels that sort signed integer keys, and turn values into keys and back. */
#ifndef TN_BACKEND_CPU_SORT_H
#define TN_BACKEND_CPU_SORT_H

#include "backend/cpu/isa.h"

#include <tenon/dtype.h>

/* Up to this many of the lowest keys of a column are found by insertion. */
enum { TN_MOST_INSERTED = 16 };

/* Two arrays of one length, between which keys move as they are partitioned. The places from
 * `first` to before `end` get their final keys, in buffers[0]; the others get the rest, on the
 * right side of those and in any order. */
typedef struct {
    void *buffers[2];
    int64_t first, end;
} tn_sort_space;

/* The keys that belong at the places from `begin` on, still in any order. */
typedef struct {
    int64_t begin, count;
    int64_t lowest, highest; /* bounds on the keys */
    int buffer;              /* that they are in */
    int samples_left;        /* after this many splits, pivots halve the bounds instead */
} tn_key_range;

typedef struct {
    /* Partitions a range, which keeps the lower keys. Returns the higher ones. */
    tn_key_range (*split)(const tn_sort_space *space, tn_key_range *range);
    void (*sort)(const tn_sort_space *space, tn_key_range range);

    /* Between values of `dtype`, which has the size of a key, and keys in the same order or the
     * reverse; in place or not. NaNs share one key, and so do zeros. Returns whether it met a -0.
     */
    bool (*encode)(void *keys, const void *values, int64_t count, tn_dtype dtype, bool descending);
    void (*decode)(void *values, const void *keys, int64_t count, tn_dtype dtype, bool descending);

    /* Lists the keys up to the one at `limit`, in the high bits of an i64, and their places.
     * Returns how many there are. Both lists need room for `count`. */
    int64_t (*collect)(int64_t *found, int64_t *places, const void *keys, int64_t count,
                       const void *limit);

    /* Sorts each column of a dense tile, whose width is a multiple of `lanes`. `places` is NULL, or
     * a second tile of the same type that gets the rows where the first `wanted` keys were. */
    void (*sort_columns)(void *keys, void *places, int64_t length, int64_t width, int64_t wanted);
    int64_t lanes;
} tn_key_kernels;

typedef struct {
    tn_key_kernels narrow, wide; /* for i32 and i64 keys */

    /* Sets packed[i] to as much of keys[i] as fits, above an index: i, or else `indices[i]`.
     * `packed` may be either of those. Returns whether what fits tells all different keys apart. */
    bool (*pack)(int64_t *packed, const int64_t *keys, const int64_t *indices, int64_t count,
                 int index_bits);
} tn_sort_kernels;

TN_SIMD_DECLARE(tn_sort_kernels, tn_sort_kernels);

#endif
