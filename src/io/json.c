#include "io/json.h"

#include "core/memory.h"
#include "io/scan.h"
#include "io/source.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    tn_object object;
    json_t *json;
    char *text;
} holder;

static void free_holder(void *object) {
    json_decref(((holder *)object)->json);
    free(((holder *)object)->text);
}

static bool give(json_t *json, char *text) {
    holder *held = json || text ? tn_object_new(sizeof *held, free_holder) : NULL;
    if (!held) {
        free_holder(&(holder){.json = json, .text = text});
        return !tn_fail_no_memory();
    }
    held->json = json, held->text = text;
    return tn_give(held);
}

json_t *tn_json_give(json_t *json) {
    return give(json, NULL) ? json : NULL;
}

json_t *tn_json_parse(const char *text, size_t bytes, size_t flags, const char *what) {
    json_error_t error;
    json_t *json = json_loadb(text, bytes, flags | JSON_REJECT_DUPLICATES, &error);
    if (json || json_error_code(&error) == json_error_out_of_memory)
        return tn_json_give(json);
    TN_MALFORMED("%s is not a JSON object: %s, at line %d, column %d", what, error.text, error.line,
                 error.column);
    return NULL;
}

typedef struct {
    tn_scanner rest;
    const char *text, *what;
} parser;

static tn_status fail_syntax(const parser *p, const char *cause) {
    return TN_MALFORMED("%s is not a JSON object: %s, at byte %td", p->what, cause,
                        p->rest.at - p->text);
}

static tn_status scan_value(parser *p, json_t **json) {
    json_error_t error;
    *json = json_loadb(p->rest.at, (size_t)(p->rest.end - p->rest.at),
                       JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK | JSON_REJECT_DUPLICATES, &error);
    p->rest.at += error.position;
    if (*json)
        return TN_OK;
    /* Where memory runs out, Jansson may say nothing. */
    return !*error.text || json_error_code(&error) == json_error_out_of_memory
               ? tn_fail_no_memory()
               : fail_syntax(p, error.text);
}

static tn_status scan_member(parser *p, tn_member_fn *take, void *context) {
    json_t *key, *item = NULL;
    TN_TRY(scan_value(p, &key));
    tn_status status = json_is_string(key) && tn_accept(&p->rest, ":")
                           ? scan_value(p, &item)
                           : fail_syntax(p, "a name and ':' expected");
    if (!status)
        status = take(context, json_string_value(key), item);
    json_decref(key);
    json_decref(item);
    return status;
}

tn_status tn_json_parse_members(const char *text, size_t bytes, const char *what,
                                tn_member_fn *take, void *context) {
    parser *p = &(parser){{text, text + bytes}, text, what};
    if (!tn_accept(&p->rest, "{"))
        return fail_syntax(p, "'{' expected");
    for (bool is_first = true; !tn_accept(&p->rest, "}"); is_first = false) {
        if (!is_first && !tn_accept(&p->rest, ","))
            return fail_syntax(p, "',' or '}' expected");
        TN_TRY(scan_member(p, take, context));
    }
    tn_skip_spaces(&p->rest);
    return p->rest.at == p->rest.end ? TN_OK : fail_syntax(p, "more follows its end");
}

char *tn_json_print(const json_t *json, size_t flags, size_t *bytes) {
    char *text = json ? json_dumps(json, flags | JSON_ENCODE_ANY) : NULL;
    if (!give(NULL, text))
        return NULL;
    *bytes = strlen(text);
    if (*bytes <= TN_MAX_HEADER_BYTES)
        return text;
    tn_fail(TN_ERROR_OVERFLOW, "save", "the header has %zu bytes, and may have %d", *bytes,
            TN_MAX_HEADER_BYTES);
    return NULL;
}

/* Jansson does not say which of the two it was. */
static tn_status fail_text(const char *text) {
    return tn_fail(TN_ERROR_BAD_ARGUMENT, "save", "\"%.200s\" is not UTF-8, or memory ran out",
                   text);
}

json_t *tn_json_text(const char *text, size_t bytes) {
    json_t *json = json_stringn(text, bytes);
    if (!json)
        fail_text(text);
    return json;
}

tn_status tn_json_set(json_t *object, const char *key, json_t *item) {
    if (!item)
        return tn_fail_no_memory();
    return json_object_set_new(object, key, item) ? fail_text(key) : TN_OK;
}
