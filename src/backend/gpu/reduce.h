/* Reductions along any axes of any layout, as passes of device/reduce/reduce.cl. The order of the
 * terms depends only on the layout and the GPU, so a result repeats bit for bit. */
#ifndef TN_BACKEND_GPU_REDUCE_H
#define TN_BACKEND_GPU_REDUCE_H

#include "backend/gpu/primitives.h"
#include "kernel/norm.h"
#include "kernel/program.h"

/* NORM's other modes as a program on the same inputs. The moments are two outputs, of a column
 * each. */
void tn_gpu_write_norm(tn_program *program, const tn_norm_params *params, tn_dtype dtype,
                       int64_t row_length);

/* NORM's AFFINE_GRADIENT, which is two sums over the rows. */
tn_gpu_primitive tn_gpu_norm_gradients;

/* A view [..., 1] of the means (0) or the gains (1) among the moments. NULL after raising. */
tn_tensor *tn_gpu_moment(const tn_tensor *moments, int which);

#endif
