/* The kernels under QUANTIZED_LINEAR. */
#ifndef TN_BACKEND_CPU_QUANTIZED_LINEAR_H
#define TN_BACKEND_CPU_QUANTIZED_LINEAR_H

#include "backend/cpu/isa.h"
#include "kernel/quantized.h"

enum {
    TN_THIN_ROWS = 2, /* so few rows of x go one at a time, and more go in tiles */
    TN_TILE_ROWS = 6,
    TN_PANEL_BYTES = 54 << 10
};

/* y = x weights^T + bias, for as many rows of weights as a kernel's `columns`. */
typedef struct {
    int64_t rows, slices;
    bool tiled;    /* x then is padded to whole tiles */
    const char *x; /* as `round` leaves it */
    const uint8_t *weights;
    int64_t row_bytes;
    const float *bias; /* or NULL */
    float *y;
    int64_t y_step;
} tn_panel_product;

typedef struct {
    /* Rounds one row of x. Its slices go `spacing` slices apart: the rows of a tile take turns. */
    void (*round)(const float *x, int64_t slices, char *rounded, int64_t spacing);
    /* `panel` is aligned, and has TN_PANEL_BYTES. */
    void (*multiply)(const tn_panel_product *product, void *panel);
} tn_format_kernels;

typedef struct {
    int64_t columns, slice_bytes;
    tn_format_kernels formats[TN_QUANT_LIMIT];
} tn_quantized_kernels;

/* The second set uses an instruction that sums four products of bytes, which not every CPU has. */
TN_SIMD_DECLARE(tn_quantized_kernels, tn_quantized_plain);
TN_SIMD_DECLARE(tn_quantized_kernels, tn_quantized_dots);

#endif
