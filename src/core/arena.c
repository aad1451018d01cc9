#include "core/arena.h"

#include "core/memory.h"

#include <string.h>

#define CHUNK_BYTES ((size_t)32 << 10)

struct tn_chunk {
    struct tn_chunk *next;
    max_align_t data[];
};

void *tn_arena_alloc(tn_arena *arena, size_t bytes, const void *source) {
    size_t rounded = (bytes + _Alignof(max_align_t) - 1) & -_Alignof(max_align_t);
    if (!arena->chunks || rounded > arena->capacity - arena->used) {
        size_t capacity = rounded > CHUNK_BYTES ? rounded : CHUNK_BYTES;
        struct tn_chunk *chunk = tn_malloc(sizeof *chunk + capacity);
        if (!chunk)
            return NULL;
        chunk->next = arena->chunks;
        *arena = (tn_arena){chunk, 0, capacity};
    }
    char *memory = (char *)arena->chunks->data + arena->used;
    arena->used += rounded;
    return source ? memcpy(memory, source, bytes) : memset(memory, 0, bytes);
}

void tn_arena_free(tn_arena *arena) {
    for (struct tn_chunk *chunk = arena->chunks, *next; chunk; chunk = next) {
        next = chunk->next;
        tn_free(chunk);
    }
    *arena = (tn_arena){0};
}

struct tn_table_entry {
    uintptr_t key;
    int value;
};

static struct tn_table_entry *slot_for(const tn_table *table, uintptr_t key) {
    size_t i = (size_t)(key * 0x9e3779b97f4a7c15U >> 32) & (table->capacity - 1);
    while (table->entries[i].key && table->entries[i].key != key)
        i = (i + 1) & (table->capacity - 1);
    return &table->entries[i];
}

int tn_table_find(const tn_table *table, uintptr_t key) {
    const struct tn_table_entry *entry = table->capacity ? slot_for(table, key) : NULL;
    return entry && entry->key ? entry->value : -1;
}

tn_status tn_table_set(tn_table *table, uintptr_t key, int value) {
    if (2 * table->count >= table->capacity) {
        tn_table larger = {NULL, table->count, table->capacity ? 2 * table->capacity : 16};
        if (!(larger.entries = tn_calloc(larger.capacity, sizeof *larger.entries)))
            return TN_ERROR_OUT_OF_MEMORY;
        for (size_t i = 0; i < table->capacity; i++)
            if (table->entries[i].key)
                *slot_for(&larger, table->entries[i].key) = table->entries[i];
        tn_free(table->entries);
        *table = larger;
    }
    struct tn_table_entry *entry = slot_for(table, key);
    table->count += !entry->key;
    *entry = (struct tn_table_entry){key, value};
    return TN_OK;
}

void tn_table_free(tn_table *table) {
    tn_free(table->entries);
    *table = (tn_table){0};
}
