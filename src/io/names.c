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
