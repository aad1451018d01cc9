/* The kernels of TN_PRIMITIVE_POOL, which work on a vector of channels at a time. */
#ifndef TN_BACKEND_CPU_POOL_H
#define TN_BACKEND_CPU_POOL_H

#include "backend/cpu/isa.h"
#include "kernel/conv.h"

/* Windows side by side whose taps inside the image form the same rectangle. Channels are adjacent,
 * y and the taps are dense, and steps count elements. */
typedef struct {
    char *x, *y, *taps; /* of the first window; x at its first tap inside the image */
    int64_t windows, channels;
    int64_t rows, columns;                      /* of the rectangle, which may be empty */
    int64_t window_step, row_step, column_step; /* in x */
    int64_t first_tap, taps_across;             /* for numbering the taps */
    double divisor;
    bool wide_taps; /* they are i32 and not u8 */
    bool overlap;   /* add to x, since other windows reach it too */
} tn_pool_span;

typedef struct {
    void (*modes[TN_POOL_MODES])(const tn_pool_span *span); /* integers have TN_POOL_MAX alone */
} tn_pool_kernels;

TN_SIMD_DECLARE(tn_pool_kernels, tn_pool_f32);
TN_SIMD_DECLARE(tn_pool_kernels, tn_pool_f64);
TN_SIMD_DECLARE(tn_pool_kernels, tn_pool_i64);
TN_SIMD_DECLARE(tn_pool_kernels, tn_pool_u64);

#endif
