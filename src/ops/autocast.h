/* What ops do under tn_set_autocast. Derivative rules run with it off. */
#ifndef TN_OPS_AUTOCAST_H
#define TN_OPS_AUTOCAST_H

#include "core/thread.h"
#include "graph/op.h"

static inline bool tn_autocasts(void) {
    return tn_this_thread.modes.autocast != 0;
}

/* For a product, inside its scope: casts the operands, of which some may be NULL, and turns
 * autocast off for the rest of that scope. */
void tn_autocast_product(tn_tensor **operands, int count);

/* Whether autocast is on, and has let floats of f32 and of 16 bits meet among `operands`. */
bool tn_autocast_mixes(tn_tensors operands);

/* tn_apply, with each such float in f32. */
tn_tensor *tn_apply_widened(const tn_call *call);

#endif
