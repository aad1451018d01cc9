/* The hashed list of names: open addressing over the places of a plain array. */
#include "io/names.h"

#include "core/error.h"
#include "core/memory.h"

#include <stdio.h>
#include <string.h>

/* The slot that holds `name`, or the free one where it belongs. The hash is FNV-1a, started from
 * the table's address so that no fixed set of names always collides. */
static int *slot_of(const tn_names *names, const char *name) {
    uint64_t hash = (uintptr_t)names->slots;
    for (const char *c = name; *c; c++)
        hash = (hash ^ (unsigned char)*c) * 0x100000001b3U;
    for (hash ^= hash >> 32;; hash++) {
        int *slot = &names->slots[hash & (names->slot_count - 1)];
        if (!*slot || strcmp(names->list[*slot - 1], name) == 0)
            return slot;
    }
}

static tn_status grow_slots(tn_names *names) {
    size_t slot_count = names->slot_count ? 2 * names->slot_count : 8;
    int *slots = tn_calloc(slot_count, sizeof *slots);
    if (!slots)
        return TN_ERROR_OUT_OF_MEMORY;
    tn_free(names->slots);
    names->slots = slots;
    names->slot_count = slot_count;
    for (int i = 0; i < names->count; i++)
        *slot_of(names, names->list[i]) = i + 1;
    return TN_OK;
}

int tn_names_find(const tn_names *names, const char *name) {
    return names->count ? *slot_of(names, name) - 1 : -1;
}

tn_status tn_names_add(tn_names *names, const char *name) {
    size_t needed = (size_t)names->count + 1;
    TN_TRY(tn_reserve(&names->list, &names->capacity, needed, sizeof(char *)));
    if (2 * needed > names->slot_count)
        TN_TRY(grow_slots(names));
    char *copy = tn_strdup(name);
    if (!copy)
        return TN_ERROR_OUT_OF_MEMORY;
    names->list[names->count++] = copy;
    *slot_of(names, name) = names->count;
    return TN_OK;
}

void tn_names_free(tn_names *names) {
    for (int i = 0; i < names->count; i++)
        tn_free(names->list[i]);
    tn_free(names->list);
    tn_free(names->slots);
}

tn_text tn_id_text(const tn_tensor *t) {
    tn_text id;
    (void)snprintf(id.text, sizeof id.text, "%llx", (unsigned long long)t->id);
    return id;
}
