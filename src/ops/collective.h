/* Launching collectives, for the ops and for data-parallel training. */
#ifndef TN_OPS_COLLECTIVE_H
#define TN_OPS_COLLECTIVE_H

#include "kernel/collective.h"

/* One launch on a dense tensor with no history, or on NULL. While a trace is recorded, that must be
 * a temporary. The world has been joined. */
tn_status tn_launch_collective(const char *op, const tn_collective *what, tn_tensor *t);

#endif
