/* TN_POOL_PEAKS, and its kernel. */
#ifndef TN_BACKEND_CPU_PEAKS_H
#define TN_BACKEND_CPU_PEAKS_H

#include "backend/cpu/isa.h"
#include "kernel/backend.h"

typedef struct {
    int64_t start, end;
} tn_bounds;

/* The windows along the width, at one place of the other two axes. */
typedef struct {
    const void *image; /* [depth, height, width, channels], from the first channel to do */
    int64_t height, width, channels;
    int64_t wanted; /* of the channels */
    tn_bounds planes, rows;
    const tn_bounds *columns;
    int64_t count;
    int64_t *places; /* [count, channels], likewise */
} tn_peak_row;

typedef struct {
    void (*find)(const tn_peak_row *row);
} tn_peak_kernels;

TN_SIMD_DECLARE(tn_peak_kernels, tn_peaks_f32);
TN_SIMD_DECLARE(tn_peak_kernels, tn_peaks_f64);

tn_status tn_cpu_peaks(const tn_launch *launch);

#endif
