/* Creation for callers that choose a device. */
#ifndef TN_OPS_CREATE_H
#define TN_OPS_CREATE_H

#include <tenon/create.h>

/* tn_arange_numbers on `device`. A meta range needs no memory, whatever its length. */
tn_tensor *tn_arange_on(tn_device device, tn_number start, tn_number stop, tn_number step,
                        tn_dtype dtype);

#endif
