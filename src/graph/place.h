/* Where a result is kept, and which device computes it. */
#ifndef TN_GRAPH_PLACE_H
#define TN_GRAPH_PLACE_H

#include "core/thread.h"
#include "kernel/backend.h"

/* Whether a tensor with storage is in main memory and has no preference. */
static inline bool tn_is_at_home(const tn_tensor *t) {
    return (t->storage->device | t->preference) == 0;
}

/* Whether a tensor is one value in main memory, perhaps broadcast. It goes with any device. */
bool tn_is_host_value(const tn_tensor *t);

typedef struct {
    tn_device space, device;
    uint8_t preference; /* as a tensor holds it */
} tn_place;

/* The place for an op's results, from operands that have storage. It raises unless one device
 * reaches them all. */
tn_status tn_find_place(const char *op, tn_tensors inputs, tn_tensors targets, tn_place *place);

/* Makes new tensors in a space that is known to exist, until the innermost scope ends. */
static inline void tn_use_space(tn_device space) {
    tn_this_thread.modes.device = (uint8_t)space;
}

/* tn_use_space for tensors that are to be used with `operands`, some of which may be NULL. */
void tn_use_space_of(tn_tensors operands);

/* Gives a dense meta tensor fresh storage in any space. */
tn_status tn_allocate_on(tn_tensor *t, tn_device space);

/* The device that runs a launch. That of a transfer is its GPU, the target's if there are two. */
tn_status tn_launch_device(const tn_launch *launch, tn_device *device);

/* Runs or queues a launch whose operands have data. */
tn_status tn_run_on(tn_device device, const tn_launch *launch);

/* The same for one whose operands are all in main memory. */
tn_status tn_run_at_home(const tn_launch *launch);

/* Waits until the host may touch the memory of `t`, which has data. It raises for a GPU's. */
tn_status tn_reach_from_host(const char *op, const tn_tensor *t);

/* Reads the element at `offset` in the storage of `t`, which has data, wherever that is. */
tn_status tn_read_element(const tn_tensor *t, int64_t offset, tn_number *value);

#endif
