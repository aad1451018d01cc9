#include "core/lru.h"

#include "core/memory.h"

#include <string.h>

static inline uint64_t mix(uint64_t a, uint64_t b) {
    __uint128_t product = (__uint128_t)(a ^ 0x9e3779b97f4a7c15U) * (b ^ 0xd1b54a32d192ed03U);
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

static uint64_t hash_of(uintptr_t kind, const char *key, size_t size) {
    uint64_t hash = kind, words[2];
    for (; size >= sizeof words; key += sizeof words, size -= sizeof words) {
        memcpy(words, key, sizeof words);
        hash = mix(hash ^ words[0], words[1]);
    }
    words[0] = words[1] = 0;
    if (size)
        memcpy(words, key, size);
    return mix(hash ^ words[0], words[1]);
}

void *tn_lru_find(tn_lru *table, uintptr_t kind, const void *key, size_t key_size) {
    uint64_t hash = hash_of(kind, key, key_size);
    for (tn_lru_entry *entry = table->buckets[hash % TN_LRU_BUCKETS]; entry; entry = entry->next)
        if (entry->hash == hash && entry->kind == kind && entry->key_size == key_size &&
            (!key_size || memcmp(entry->key, key, key_size) == 0)) {
            tn_ring_remove(&entry->by_use);
            tn_ring_add(&table->by_use, &entry->by_use);
            return entry;
        }
    return NULL;
}

void *tn_lru_add(tn_lru *table, uintptr_t kind, const void *key, size_t key_size, size_t bytes) {
    size_t key_start =
        (bytes + sizeof(max_align_t) - 1) / sizeof(max_align_t) * sizeof(max_align_t);
    tn_lru_entry *entry = tn_calloc(1, key_start + key_size);
    if (!entry)
        return NULL;
    if (key_size)
        memcpy((char *)entry + key_start, key, key_size);
    uint64_t hash = hash_of(kind, key, key_size);
    tn_lru_entry **bucket = &table->buckets[hash % TN_LRU_BUCKETS];
    *entry = (tn_lru_entry){{0}, *bucket, hash, kind, (char *)entry + key_start, key_size};
    *bucket = entry;
    if (table->count++ == 0)
        table->by_use = (tn_link){&table->by_use, &table->by_use};
    tn_ring_add(&table->by_use, &entry->by_use);
    return entry;
}

void *tn_lru_take_oldest(tn_lru *table, size_t keep) {
    if (table->count <= keep)
        return NULL;
    tn_lru_entry *oldest = (tn_lru_entry *)table->by_use.newer;
    tn_lru_entry **place = &table->buckets[oldest->hash % TN_LRU_BUCKETS];
    while (*place != oldest)
        place = &(*place)->next;
    *place = oldest->next;
    tn_ring_remove(&oldest->by_use);
    table->count--;
    return oldest;
}
