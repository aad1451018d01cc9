/* Resizing one or two axes in one pass, as an op over the CPU's TN_POOL_BLEND. */
#ifndef TN_OPS_BLEND_H
#define TN_OPS_BLEND_H

#include "ops/taps.h"

/* Resizes `count` axes from `axis` on, of an f32 or f64 tensor on the CPU. Needs a scope. */
tn_tensor *tn_blend(const char *op, tn_tensor *x, int axis, const tn_resizing *axes, int count);

#endif
