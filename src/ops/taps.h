/* Which old entries each new one of a resized axis is made from, and with what weights. */
#ifndef TN_OPS_TAPS_H
#define TN_OPS_TAPS_H

#include "core/tensor.h"

#include <tenon/tenon.h>

/* What happens to one axis. */
typedef struct {
    int64_t from, to; /* its sizes */
    double ratio;     /* the step from one new entry to the next, in old entries */
    tn_resize_mode mode;
    uint16_t align_corners, antialias;
} tn_resizing;

/* For each of `taps`, and then each of `length` new entries: an old entry, and its weight. */
typedef struct {
    int64_t taps, length;
    int64_t *indices;
    double *weights;
} tn_taps;

int64_t tn_count_taps(const tn_resizing *r);

/* In the innermost scope's memory. */
tn_status tn_make_taps(const char *op, const tn_resizing *r, tn_taps *t);

/* As tensors [taps, length] on the device of `x`, and in its compute dtype. They need a scope. */
tn_tensor *tn_tap_indices(const tn_taps *t, const tn_tensor *x);
tn_tensor *tn_tap_weights(const tn_taps *t, const tn_tensor *x);

#endif
