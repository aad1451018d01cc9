/* COLLECTIVE works in place on one dense tensor, in any memory space, together with the other
 * ranks. That is its input and its second output; a barrier and a wait may have none. The host
 * runs it, wherever the tensor is.
 *
 * The first output is a token that every such launch is said to write, and that outlives any trace.
 * So a compiled step keeps them all, in their order. */
#ifndef TN_KERNEL_COLLECTIVE_H
#define TN_KERNEL_COLLECTIVE_H

#include "kernel/backend.h"

#include <tenon/distributed.h>

/* A rank's share is its run of the elements, when they are cut evenly in the order of memory. */
typedef enum {
    TN_COLLECTIVE_BARRIER,
    TN_COLLECTIVE_ALL_REDUCE,
    TN_COLLECTIVE_REDUCE_SCATTER, /* only this rank's share is reduced */
    TN_COLLECTIVE_ALL_GATHER,     /* only this rank's share is read */
    TN_COLLECTIVE_BROADCAST,
    TN_COLLECTIVE_WAIT /* for all that were started. Until then nothing else may use the tensor */
} tn_collective_kind;

/* What a rank is doing. The ranks compare these bytes before any data moves. */
typedef struct {
    char text[120];
    uint64_t digest; /* of what must agree and is not in the text */
} tn_errand;

typedef struct {
    tn_collective_kind kind;
    tn_dist_op op; /* never the mean, and never on 16-bit floats */
    int root;
    int only_starts;
    tn_errand errand;
} tn_collective;

static inline uint64_t tn_digest(uint64_t digest, int64_t value) {
    return (digest ^ (uint64_t)value) * 0x100000001b3U + 1;
}

static inline uint64_t tn_digest_ints(uint64_t digest, tn_ints values) {
    for (int i = 0; i < values.count; i++)
        digest = tn_digest(digest, values.values[i]);
    return tn_digest(digest, values.count);
}

#endif
