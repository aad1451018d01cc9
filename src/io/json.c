#include "io/json.h"

#include "core/memory.h"
#include "io/source.h"

#include <errno.h>

typedef struct {
    tn_object object;
    json_t *json;
} holder;

static void free_holder(void *object) {
    json_decref(((holder *)object)->json);
}

json_t *tn_json_give(json_t *json) {
    holder *held = json ? tn_object_new(sizeof *held, free_holder) : NULL;
    if (!held) {
        json_decref(json);
        tn_fail_no_memory();
        return NULL;
    }
    held->json = json;
    return tn_give(held) ? json : NULL;
}

char *tn_json_print(const json_t *json, size_t flags, size_t *bytes) {
    /* Not json_dumps, which drops part of a key if memory runs out. */
    flags |= JSON_ENCODE_ANY;
    *bytes = json ? json_dumpb(json, NULL, 0, flags) : 0;
    char *text = *bytes ? tn_scope_alloc(*bytes + 1, 1) : NULL;
    if (!text || json_dumpb(json, text, *bytes, flags) != *bytes) {
        tn_fail_no_memory();
        return NULL;
    }
    if (*bytes <= TN_MAX_HEADER_BYTES)
        return text;
    tn_fail(TN_ERROR_OVERFLOW, "save", "the header has %zu bytes, and may have %d", *bytes,
            TN_MAX_HEADER_BYTES);
    return NULL;
}

/* Jansson does not say which of the two it was, but malloc does. */
static tn_status fail_text(const char *text) {
    if (errno == ENOMEM)
        return tn_fail_no_memory();
    return tn_fail(TN_ERROR_BAD_ARGUMENT, "save", "\"%.200s\" is not UTF-8", text);
}

json_t *tn_json_text(const char *text, size_t bytes) {
    errno = 0;
    json_t *json = json_stringn(text, bytes);
    if (!json)
        fail_text(text);
    return json;
}

tn_status tn_json_set(json_t *object, const char *key, json_t *item) {
    if (!item)
        return tn_fail_no_memory();
    errno = 0;
    return json_object_set_new(object, key, item) ? fail_text(key) : TN_OK;
}
