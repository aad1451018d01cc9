/* The kernels under GATHER, SCATTER and NONZERO. */
#ifndef TN_BACKEND_CPU_LOOKUP_H
#define TN_BACKEND_CPU_LOOKUP_H

#include "backend/cpu/isa.h"
#include "core/dtype.h"

/* One loop of a lookup, with the step of each operand: in bytes, but in elements for the index. */
typedef struct {
    int64_t size, table, index, values;
} tn_lookup_loop;

/* The two innermost loops. Each turn moves one item of `width` bytes between `values` and `table`,
 * which is offset by `step` bytes times the index, once `wrap` is added to a negative one. */
typedef struct {
    char *table, *values;
    const int64_t *index;
    int64_t wrap, step, width;
    uint64_t last; /* the largest index that is in range */
    bool is_far;   /* the index ranges over more than the caches hold */
    tn_lookup_loop outer, inner;
} tn_lookup_block;

static inline tn_lookup_block tn_advance_lookup(tn_lookup_block block, tn_lookup_loop loop,
                                                int64_t turns) {
    block.table += turns * loop.table;
    block.index += turns * loop.index;
    block.values += turns * loop.values;
    return block;
}

/* Stops and gives false at an index that is out of range. */
typedef bool tn_lookup_kernel(const tn_lookup_block *block);

/* Moves those of `count` items of `size` bytes whose byte is not 0; at most `room` of them. */
typedef void tn_mask_kernel(const char *bytes, int64_t count, char *items, int64_t size,
                            char *packed, int64_t room);

typedef struct {
    tn_lookup_kernel *get, *set, *add[TN_DTYPE_COUNT], *max[TN_DTYPE_COUNT];
    tn_lookup_kernel *add_f32_to_f64; /* the width is that of the values */
    /* Whether every index is from `low`, which is not positive, to below `high`. */
    bool (*in_range)(const int64_t *index, int64_t count, int64_t low, int64_t high);
    /* How many of the bytes from `begin` to before `end` are not 0. */
    int64_t (*count_true)(const char *bytes, int64_t begin, int64_t end);
    /* Which bytes those are; at most `room` of them. */
    void (*find_true)(const char *bytes, int64_t begin, int64_t end, int64_t *found, int64_t room);
    tn_mask_kernel *select_true, *place_true; /* from `items` to `packed`, and back */
} tn_lookup_kernels;

TN_SIMD_DECLARE(tn_lookup_kernels, tn_lookup_kernels);

#endif
