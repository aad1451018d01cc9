/* A convolution's weight in the form that its kernel reads, for a weight that serves many times. */
#ifndef TN_BACKEND_CPU_PACKED_H
#define TN_BACKEND_CPU_PACKED_H

#include "backend/cpu/correlate.h"
#include "core/tensor.h"
#include "kernel/conv.h"

/* The job that makes y from x, as yet without weights. */
tn_correlation tn_forward_correlation(const tn_conv_params *params, tn_tensor *x, tn_tensor *y);

/* The form in which the job is fastest. */
tn_packing tn_best_packing(const tn_correlation *job);

/* A packed weight depends only on the job's channels and taps. */
size_t tn_packed_bytes(const tn_correlation *job, tn_packing packing);
tn_status tn_pack_weight(const tn_correlation *job, tn_packing packing, tn_tensor *weight,
                         char *packed);

/* The job is not `done` if it met an infinity or a NaN that needs the plain weight. */
tn_status tn_correlate_packed(const tn_correlation *job, tn_packing packing, char *packed,
                              bool *done);

#endif
