/* What the layer shares with the function. */
#ifndef TN_OPS_MULTIHEAD_H
#define TN_OPS_MULTIHEAD_H

#include <tenon/error.h>

/* Raises unless `width` features form `heads` equal heads, and those `groups` equal groups. */
tn_status tn_check_heads(const char *op, int64_t width, int64_t heads, int64_t groups);

#endif
