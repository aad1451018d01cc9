/* The transforms of Winograd's F(4 x 4, 3 x 3): 36 products make 16 outputs of a 3 x 3 kernel.
 * The small ones are for F(2 x 2, 3 x 3), whose weights are less than half the size. */
#ifndef TN_BACKEND_CPU_WINOGRAD_H
#define TN_BACKEND_CPU_WINOGRAD_H

#include "backend/cpu/isa.h"

#include <stdbool.h>
#include <stdint.h>

/* Each takes a square to or from the 6 x 6 points at which the products are made. */
typedef enum {
    TN_FROM_INPUT,   /* 6 x 6 */
    TN_FROM_WEIGHTS, /* 3 x 3 */
    TN_TO_OUTPUT,    /* 4 x 4 */
    TN_FROM_OUTPUT,  /* the transposes of those two, for the weights' gradient */
    TN_TO_WEIGHTS,
    TN_SMALL_FROM_INPUT, /* like the first three, with 4 x 4 points and 2 x 2 outputs */
    TN_SMALL_FROM_WEIGHTS,
    TN_SMALL_TO_OUTPUT,
    TN_TRANSFORM_COUNT
} tn_transform;

/* A square of runs of adjacent channels. */
typedef struct {
    float *data;
    int64_t row_step, column_step;
} tn_square;

typedef struct {
    tn_square to, from;
    int64_t channels;
    int64_t rows, columns; /* how much of an output's square is inside the image */
    const float *bias;     /* for an output; may be NULL */
} tn_transform_args;

typedef struct {
    /* Those to an output or to weights return whether what they wrote is finite. */
    bool (*transforms[TN_TRANSFORM_COUNT])(const tn_transform_args *args);
} tn_winograd_kernels;

TN_SIMD_DECLARE(tn_winograd_kernels, tn_winograd_kernels);

#endif
