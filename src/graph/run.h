/* The bottom of the op path, under every level. */
#ifndef TN_GRAPH_RUN_H
#define TN_GRAPH_RUN_H

#include "graph/op.h"

/* `infer`. The outputs are the caller's references. */
tn_status tn_infer_owned(const tn_call *call, tn_tensor **outputs);

/* `infer`, giving the outputs to the innermost scope. */
tn_status tn_infer(const tn_call *call, tn_tensor **outputs);

/* Makes and fills the outputs of a call, ignoring histories. They are the caller's references. */
tn_status tn_compute(const tn_call *call, tn_tensor **outputs);

/* Fills outputs that have storage from inputs that have. */
tn_status tn_fill_outputs(const tn_call *call, tn_tensor *const *outputs);

/* Returns `status`, having released `count` references if it is a failure. */
static inline tn_status tn_release_on_failure(tn_status status, tn_tensor *const *owned,
                                              int count) {
    for (int i = 0; status && i < count; i++)
        tn_release(owned[i]);
    return status;
}

/* Makes `count` references results; on failure it releases those not yet given. */
tn_status tn_give_all(tn_tensor *const *owned, int count);

#endif
