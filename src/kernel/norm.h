/* TN_PRIMITIVE_NORM: layer normalization of the rows of x [..., n], or one of its gradients.
 *
 *   mode             inputs                 outputs
 *   NORMALIZE        x, weight?, bias?      the result, like x
 *   INPUT_GRADIENT   x, seed, weight?       the gradient of x, and the moments [..., 2]
 *   AFFINE_GRADIENT  x, seed, moments       [2, n]: the gradients of the weight and of the bias
 *
 * The seed is the result's gradient, and the weight and bias are [n]. A row's moments are its mean
 * and 1 / sqrt(variance + eps). They and the last output have the compute dtype of the others,
 * which are floating-point. x is not empty, and no output overlaps an input.
 *
 * The CPU also has softmax, for rows that lie side by side in memory; other rows are programs.
 *
 *   SOFTMAX           x                     the result, or with `logarithm` its logarithm
 *   SOFTMAX_GRADIENT  that result, seed     the gradient of x
 *
 * These operands have one shape and dtype. */
#ifndef TN_KERNEL_NORM_H
#define TN_KERNEL_NORM_H

#include <stdint.h>

typedef enum {
    TN_NORMALIZE,
    TN_NORM_INPUT_GRADIENT,
    TN_NORM_AFFINE_GRADIENT,
    TN_SOFTMAX,
    TN_SOFTMAX_GRADIENT
} tn_norm_mode;

typedef struct {
    double eps;
    int8_t mode;          /* a tn_norm_mode */
    int8_t rms;           /* RMS normalization: the mean is taken as 0, whatever x is */
    int16_t weight, bias; /* their places among the inputs, or 0 */
    int16_t logarithm;
} tn_norm_params;

#endif
