/* The primitives that run along axes: reductions and scans. */
#ifndef TN_KERNEL_REDUCE_H
#define TN_KERNEL_REDUCE_H

#include <stdint.h>

typedef enum {
    TN_REDUCE_SUM,
    TN_REDUCE_PROD,
    TN_REDUCE_MAX,    /* NaN wins; of no bools, false */
    TN_REDUCE_MIN,    /* NaN wins; of no bools, true */
    TN_REDUCE_SQUARES /* of real floats: the sum of their squared distances from their mean */
} tn_reduce_kind;

/* What the CPU may cast the values to before anything else: bool, or the real dtype of the output.
 */
typedef enum { TN_CAST_NOTHING, TN_CAST_TO_BOOL, TN_CAST_TO_OUTPUT } tn_reduce_cast_kind;

/* TN_PRIMITIVE_REDUCE has one input, whose values are converted to the compute dtype of the one
 * output and then reduced. The output has the input's other axes in their order, and with
 * `keepdims` the reduced ones with size 1. A complex output needs a complex input.
 *
 * TN_PRIMITIVE_ARG_REDUCE takes TN_REDUCE_MAX or TN_REDUCE_MIN and one axis, which is not empty.
 * Its output is i64: the first place of that value along the axis. The CPU also takes every axis of
 * a row-major input as one. */
typedef struct {
    uint64_t axes;  /* bit i is set if axis i is reduced */
    double divisor; /* of a floating-point or complex sum, before it is rounded to the output */
    tn_reduce_kind kind;
    uint16_t dtype; /* of the output */
    uint8_t keepdims;
    uint8_t cast; /* a tn_reduce_cast_kind */
} tn_reduce_params;

typedef enum {
    TN_SCAN_SUM,
    TN_SCAN_PROD,
    TN_SCAN_AFFINE /* of inputs x and z: y[0] = x[0], and y[i] = x[i] + z[i] * y[i - 1] */
} tn_scan_kind;

/* TN_PRIMITIVE_SCAN has inputs and one output of one shape, and accumulates in 64 bits. The output
 * is not conjugated. */
typedef struct {
    tn_scan_kind kind;
    int axis;
} tn_scan_params;

#endif
