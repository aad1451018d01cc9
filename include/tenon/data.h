/* Data for training: batches, and the IDX files that MNIST and its relatives come in. */
#ifndef TENON_DATA_H
#define TENON_DATA_H

#include <tenon/io.h>
#include <tenon/random.h>

/** A counted handle that cuts tensors into batches along their first axis, an epoch at a time:
 *
 *     tn_tensor *batch[2];
 *     while (tn_loader_next(loader, batch))
 *         step(batch[0], batch[1]);
 */
typedef struct tn_loader tn_loader;

typedef struct {
    int64_t batch_size; /**< the samples in each batch; the last may have fewer */
    bool shuffle;       /**< draw a new order for each epoch */
    bool drop_last;     /**< leave out a last batch that would be short */
    /** What the orders are drawn from, which the loader retains; NULL for the default generator. */
    tn_generator *generator;
    int64_t first_epoch; /**< where tn_loader_epoch starts */
    /** Give each rank (distributed.h) its share of every batch, in the first rank's order. A share
     * of the last may be empty. The state is the same on every rank, and fits any number. */
    bool sharded;
} tn_loader_options;
#define TN_LOADER(...) TN_OPTIONS(tn_loader_options, .batch_size = 1, __VA_ARGS__)

/** A loader over tensors whose first axes have one size. It holds a reference to each. */
TN_API tn_loader *tn_loader_new(tn_tensors tensors, const tn_loader_options *options);
/** Stores the next batch of each tensor in `batch`, lent until the next call. Without shuffling
 * they are views. It returns false after an error, and once at the end of each epoch; the call
 * after that starts the next epoch. */
TN_API bool tn_loader_next(tn_loader *loader, tn_tensor **batch);
/** Abandons an epoch that is under way, so that the next batch starts a new one. */
TN_API void tn_loader_restart(tn_loader *loader);
/** The number of batches in an epoch. */
TN_API int64_t tn_loader_length(const tn_loader *loader);
/** The number of epochs that have run to their end. */
TN_API int64_t tn_loader_epoch(const tn_loader *loader);
/** A new dictionary of where a loader stands: its epoch, its place in that, that epoch's order, and
 * the state of its own generator. The default generator's is tn_get_rng_state's to give. */
TN_API tn_dict *tn_loader_state_dict(const tn_loader *loader);
/** Puts a loader with the same samples and options there, so that it gives the batches that
 * followed. After an error nothing has changed. */
TN_API tn_status tn_loader_load_state_dict(tn_loader *loader, const tn_dict *state);

/** The tensor in an IDX file, plain or gzipped: u8, i8, i16, i32, f32 or f64. */
TN_API tn_tensor *tn_load_idx(const char *path);

#endif
