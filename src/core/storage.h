/* Making and freeing the storage that tensors share. Constructors give NULL after raising. */
#ifndef TN_CORE_STORAGE_H
#define TN_CORE_STORAGE_H

#include "core/counter.h"
#include "core/tensor.h"

/* Fresh memory for the tensor with `id`. */
tn_storage *tn_storage_new(size_t bytes, uint64_t id);

/* A storage with no data, which the caller fills in. */
tn_storage *tn_storage_bare(size_t bytes, uint64_t id);

static inline tn_storage *tn_storage_retain(tn_storage *storage) {
    if (storage)
        tn_counter_add(&storage->references, 1);
    return storage;
}

void tn_storage_release(tn_storage *storage);

/* Adds one to `mine`, unless `theirs` is not 0. Of two threads that race, at most one succeeds. */
static inline bool tn_storage_claim(atomic_long *mine, atomic_long *theirs) {
    tn_counter_add(mine, 1);
    if (atomic_load(theirs) == 0)
        return true;
    tn_counter_add(mine, -1);
    return false;
}

/* Marks the values as changed. */
static inline void tn_storage_touch(tn_storage *storage) {
    if (storage)
        tn_counter_add(&storage->version, 1);
}

#endif
