/* Training across processes and machines. `mpirun` starts the same program several times, and each
 * copy is a rank. Every rank must make the same collective calls in the same order, from one thread
 * at a time. Ranks that disagree on a call, a shape or a dtype all get an error. */
#ifndef TENON_DISTRIBUTED_H
#define TENON_DISTRIBUTED_H

#include <tenon/module.h>
#include <tenon/optim.h>

typedef struct {
    double timeout; /**< the seconds that a collective waits for the other ranks */
    /** If all ranks are on one host, pass data through shared memory and not in messages. */
    bool shared_memory;
} tn_dist_options;
#define TN_DIST(...) \
    TN_OPTIONS(tn_dist_options, .timeout = 1800, .shared_memory = true, __VA_ARGS__)

/** Joins the other ranks, until the process exits. Without a launcher the world is this process
 * alone; under one, a build without MPI is an error. Ranks that share cores divide them, unless the
 * thread count has been set. The first use of anything below calls this with the defaults. A second
 * call only sets the timeout. */
TN_API tn_status tn_dist_init(const tn_dist_options *options);
/** Whether this build has MPI. */
TN_API bool tn_dist_is_available(void);
/** This process's number, from 0. */
TN_API int tn_dist_rank(void);
/** The number of ranks. */
TN_API int tn_dist_world_size(void);
/** This process's number among the ranks of its host, by which it can choose a GPU. */
TN_API int tn_dist_local_rank(void);
/** The bytes of tensors that this rank has sent through MPI so far. */
TN_API int64_t tn_dist_bytes_sent(void);

/* Collectives. They take any dtype, layout and device, and can be compiled. All have derivatives,
 * except for a product, a maximum or a minimum; the loss is then the sum of the ranks' losses. */

typedef enum { TN_DIST_SUM, TN_DIST_MEAN, TN_DIST_PROD, TN_DIST_MAX, TN_DIST_MIN } tn_dist_op;

/** Replaces `t` by the reduction of every rank's. All get the same bits. */
TN_API tn_status tn_dist_all_reduce(tn_tensor *t, tn_dist_op op);
/** Replaces `t` by that of the rank `src`. */
TN_API tn_status tn_dist_broadcast(tn_tensor *t, int src);
/** Every rank's `x`, joined along the first axis in the order of the ranks. A 0-d one is a row. */
TN_API tn_tensor *tn_dist_all_gather(tn_tensor *x);
/** This rank's part of the reduction of every rank's `x`, which is cut evenly along its first axis.
 */
TN_API tn_tensor *tn_dist_reduce_scatter(tn_tensor *x, tn_dist_op op);
/** Returns when every rank has called it. */
TN_API tn_status tn_dist_barrier(void);

/* Data-parallel training */

/** A counted handle to parameters that every rank has a copy of. While it lives, backward averages
 * their gradients, in buckets that travel while it goes on. */
typedef struct tn_replicas tn_replicas;

typedef struct {
    int64_t bucket_bytes; /**< a bucket leaves when it holds this much */
    /** Count each rank's gradient by its weight, so that batches may differ in size. Without this
     * all count alike, and a pass that does not synchronize exchanges nothing. */
    bool weighted;
} tn_replicas_options;
#define TN_REPLICAS(...) \
    TN_OPTIONS(tn_replicas_options, .bucket_bytes = 1 << 20, .weighted = true, __VA_ARGS__)

/** A module that does what `module` does, which is its child "module". Every rank gets the first
 * one's parameters and buffers. Each forward pass sets the weight to the first size of its input.
 */
TN_API tn_module *tn_dist_data_parallel(tn_module *module, const tn_replicas_options *options);
/** The replicas of a module from tn_dist_data_parallel, lent. */
TN_API tn_replicas *tn_dist_replicas_of(const tn_module *module);

/** The same for a model that is no module. Its weight is 1 until it is set. */
TN_API tn_replicas *tn_dist_replicate(tn_tensors parameters, tn_tensors buffers,
                                      const tn_replicas_options *options);
/** Sets how many samples or tokens this rank's loss is the mean of: a real tensor of one element.
 * A rank whose weight is 0 adds nothing, even if its loss is NaN. */
TN_API tn_status tn_replicas_set_weight(tn_replicas *replicas, tn_tensor *weight);
/** While this is off, gradients collect on each rank. The next pass with it on averages them all.
 */
TN_API tn_status tn_replicas_set_sync(tn_replicas *replicas, bool sync);
/** Whether that is on, as it is at first. */
TN_API bool tn_replicas_syncs(const tn_replicas *replicas);
/** The mean of every rank's `x` by those weights, with no history: the loss of the joint batch. */
TN_API tn_tensor *tn_replicas_average(tn_replicas *replicas, tn_tensor *x);

/** Has one rank alone keep each parameter's state, and update it for all. Steps and
 * tn_optimizer_state_dict become collectives. That gives every rank the whole state, which loads
 * into any number of ranks. */
TN_API tn_status tn_dist_shard_optimizer(tn_optimizer *optimizer);

#endif
