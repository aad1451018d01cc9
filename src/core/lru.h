/* A hash table of entries that are found by the bytes of a key, and ordered by their last use. */
#ifndef TN_CORE_LRU_H
#define TN_CORE_LRU_H

#include "core/blocks.h"

#include <stdint.h>

#define TN_LRU_BUCKETS 4096

/* The first member of an entry. Its key follows the whole entry. */
typedef struct tn_lru_entry {
    tn_link by_use;
    struct tn_lru_entry *next;
    uint64_t hash;
    uintptr_t kind;
    const void *key;
    size_t key_size;
} tn_lru_entry;

/* Zeroed, it is empty. */
typedef struct {
    tn_link by_use;
    size_t count;
    tn_lru_entry *buckets[TN_LRU_BUCKETS];
} tn_lru;

/* The entry of this kind and key, which becomes the newest; or NULL. */
void *tn_lru_find(tn_lru *table, uintptr_t kind, const void *key, size_t key_size);

/* Adds a zeroed entry of `bytes` bytes, with a copy of the key. NULL after raising. */
void *tn_lru_add(tn_lru *table, uintptr_t kind, const void *key, size_t key_size, size_t bytes);

/* Takes out the entry that was used longest ago, for tn_free, if there are more than `keep`. */
void *tn_lru_take_oldest(tn_lru *table, size_t keep);

#endif
