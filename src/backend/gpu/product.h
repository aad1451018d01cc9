/* A contraction: each element of the product is the sum, over the depth, of a * b, plus a bias.
 * Matrix products and each direction of a convolution are one.
 *
 * Every axis has a step for each operand of device/jobs.cl. An axis may also step coordinates in
 * `a`, which reads as 0 where one of those is out of range; then it does not step both `b` and the
 * product. */
#ifndef TN_BACKEND_GPU_PRODUCT_H
#define TN_BACKEND_GPU_PRODUCT_H

#include "backend/gpu/generic.h"

typedef struct {
    const char *op;
    tn_dtype dtype;
    char *addresses[COORDINATES]; /* the bias's may be NULL */
    unsigned conjugates;          /* a bit for each of those */
    int bounded_axes;             /* how many coordinates there are */
    int64_t origins[3], limits[3];
    int64_t origin_offset; /* in `a`, which may lie outside it */
    int rank;
    tn_axis axes[TN_MAX_RANK]; /* of the product, in any order */
    tn_gpu_nest depth;
} tn_gpu_contraction;

/* Starts with no axes. `operands` are a, b, the product and the bias or NULL. */
void tn_gpu_contraction_begin(tn_gpu_contraction *c, const char *op, tn_tensor *const *operands);

/* Adds an axis of the product, which is not empty. */
void tn_gpu_contraction_add(tn_gpu_contraction *c, const tn_axis *axis);

tn_status tn_gpu_contract(tn_gpu *gpu, const tn_gpu_contraction *c);

#endif
