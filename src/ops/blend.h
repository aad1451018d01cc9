/* Resizing an image in one pass, as an op over the CPU's TN_POOL_BLEND. */
#ifndef TN_OPS_BLEND_H
#define TN_OPS_BLEND_H

#include "graph/op.h"

/* For each of `taps`, and then each of `length` new entries: an old entry, and its weight. */
typedef struct {
    int64_t taps, length;
    int64_t *indices;
    double *weights;
} tn_tap_table;

/* Applies a table to the height, and one to the width, of an f32 or f64 image [batch, channels,
 * height, width] on the CPU. The result has its channels last. Needs a scope. */
tn_tensor *tn_blend(const char *op, tn_tensor *x, const tn_tap_table tables[2]);

#endif
