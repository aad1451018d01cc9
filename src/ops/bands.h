/* Running a sequence of launches on bands of rows, each on a core of its own. The rows then stay in
 * that core's cache from launch to launch, and no thread waits for another in between. It is for
 * eager `run` functions and rules, on tensors that are at home. */
#ifndef TN_OPS_BANDS_H
#define TN_OPS_BANDS_H

#include "core/tensor.h"

typedef struct {
    int64_t first, count;
} tn_band;

/* A view that is not counted and has no history, for tn_run_at_home. It must not be copied. */
typedef struct {
    tn_tensor tensor;
    int64_t shape[3], strides[3];
} tn_band_view;

/* The band's rows of the matrix in the last two axes of `t` that starts `offset` elements on, cut
 * off after `columns`. */
tn_tensor *tn_view_band(tn_band_view *view, const tn_tensor *t, tn_band band, int64_t offset,
                        int64_t columns);

/* Cuts the columns of such a view into `count` panels, along a new first axis. */
tn_tensor *tn_cut_into_panels(tn_band_view *view, int64_t count);

/* It may fail only for want of memory. */
typedef tn_status tn_band_fn(const void *context, tn_band band);

/* Cuts `rows` into `parts` bands. With one band, each launch may use every thread. */
tn_status tn_run_bands(int parts, int64_t rows, tn_band_fn *run, const void *context);

#endif
