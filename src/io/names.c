/* The hashed list of names: open addressing over the places of a plain array. */
#include "io/names.h"

#include "core/error.h"
#include "core/memory.h"

#include <stdio.h>
#include <string.h>

/* With the hash at hand, passing over a slot or moving it does not touch its name. */
typedef struct tn_name_slot {
    uint32_t hash;
    int place; /* plus 1, or 0 if the slot is free */
} slot;

/* FNV-1a, started from an address so that no fixed set of names always collides. */
static uint32_t hash_of(const char *name) {
    uint64_t hash = (uintptr_t)hash_of;
    for (const char *c = name; *c; c++)
        hash = (hash ^ (unsigned char)*c) * 0x100000001b3U;
    return (uint32_t)(hash ^ hash >> 32);
}

static void insert(tn_names *names, slot fresh) {
    size_t i = fresh.hash;
    while (names->slots[i &= names->slot_count - 1].place)
        i++;
    names->slots[i] = fresh;
}

static tn_status grow_slots(tn_names *names) {
    tn_names larger = *names;
    larger.slot_count = names->slot_count ? 2 * names->slot_count : 8;
    if (!(larger.slots = tn_calloc(larger.slot_count, sizeof(slot))))
        return TN_ERROR_OUT_OF_MEMORY;
    for (size_t i = 0; i < names->slot_count; i++)
        if (names->slots[i].place)
            insert(&larger, names->slots[i]);
    tn_free(names->slots);
    *names = larger;
    return TN_OK;
}

int tn_names_find(const tn_names *names, const char *name) {
    if (!names->count)
        return -1;
    uint32_t hash = hash_of(name);
    for (size_t i = hash;; i++) {
        slot s = names->slots[i & (names->slot_count - 1)];
        if (!s.place || (s.hash == hash && strcmp(names->list[s.place - 1], name) == 0))
            return s.place - 1;
    }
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
    insert(names, (slot){hash_of(name), names->count});
    return TN_OK;
}

enum { COMPARED_BYTES = 96, NEAREST = 3 };

/* The fewest edits between the ends of two names. A prefix, such as "module.", counts as one. */
static int distance(const char *a, const char *b) {
    size_t a_length = strlen(a), b_length = strlen(b);
    if (a_length < b_length)
        return distance(b, a);
    const char *tail = a + a_length - b_length;
    if (tail > a && tail[-1] == '.' && strcmp(tail, b) == 0)
        return 1;
    int rows = (int)tn_least((int64_t)a_length, COMPARED_BYTES);
    int columns = (int)tn_least((int64_t)b_length, COMPARED_BYTES), edits[COMPARED_BYTES + 1];
    a += a_length - (size_t)rows, b += b_length - (size_t)columns;
    for (int j = 0; j <= columns; j++)
        edits[j] = j;
    for (int i = 0; i < rows; i++)
        for (int j = 1, diagonal = edits[0]++; j <= columns; j++) {
            int replaced = diagonal + (a[i] != b[j - 1]);
            diagonal = edits[j];
            edits[j] = (int)tn_least(replaced, 1 + tn_least(edits[j], edits[j - 1]));
        }
    return edits[columns];
}

tn_status tn_fail_unknown_name(const char *op, const char *what, const char *name,
                               const tn_names *names) {
    struct candidate {
        int distance;
        const char *name;
    } best[NEAREST + 1] = {{0}};
    for (int i = 0; i < names->count; i++) {
        struct candidate next = {distance(name, names->list[i]), names->list[i]};
        int k = i < NEAREST ? i : NEAREST;
        for (; k > 0 && best[k - 1].distance > next.distance; k--)
            best[k] = best[k - 1];
        best[k] = next;
    }
    char list[NEAREST * 208] = "";
    for (int k = 0, used = 0; k < NEAREST && k < names->count; k++)
        used += snprintf(list + used, sizeof list - (size_t)used, "%s\"%.200s\"", k ? ", " : "",
                         best[k].name);
    return tn_fail(TN_ERROR_NAME_NOT_FOUND, op, "no %s is named \"%.200s\"; %s%s", what, name,
                   names->count ? "the nearest: " : "there are none", list);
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
