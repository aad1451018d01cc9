/* Two containers for work that makes many small things: an arena, and a table of integers. A zeroed
 * one of either is empty. */
#ifndef TN_CORE_ARENA_H
#define TN_CORE_ARENA_H

#include <tenon/error.h>

/* Memory that is freed all at once. */
typedef struct {
    struct tn_chunk *chunks;
    size_t used, capacity; /* of the first */
} tn_arena;

/* Zeroed and aligned for any type; a copy of `source` if that is given. NULL after raising. */
void *tn_arena_alloc(tn_arena *arena, size_t bytes, const void *source);
void tn_arena_free(tn_arena *arena);

/* A hash table from keys other than 0, such as addresses, to numbers from 0. */
typedef struct {
    struct tn_table_entry *entries;
    size_t count, capacity;
} tn_table;

/* -1 if the key is not there. */
int tn_table_find(const tn_table *table, uintptr_t key);
tn_status tn_table_set(tn_table *table, uintptr_t key, int value);
void tn_table_free(tn_table *table);

#endif
