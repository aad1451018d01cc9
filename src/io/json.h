/* JSON, through Jansson, with its objects owned by scopes. */
#ifndef TN_IO_JSON_H
#define TN_IO_JSON_H

#include "io/value.h"

#include <jansson.h>

/* Has the innermost scope free `json`, and returns it. NULL, which raises, is for lack of memory.
 */
json_t *tn_json_give(json_t *json);

/* Parses any value for the innermost scope; NULL after raising an error about `what`. */
json_t *tn_json_parse(const char *text, size_t bytes, bool allow_nul, const char *what);

/* Takes one member of an object, which is lent for the call. */
typedef tn_status tn_member_fn(void *context, const char *key, json_t *item);

/* Parses an object a member at a time, since the tree of a large one takes many times the memory of
 * its text. A key may come twice. */
tn_status tn_json_parse_members(const char *text, size_t bytes, const char *what,
                                tn_member_fn *take, void *context);

/* The text of `json`, until the innermost scope ends; NULL after raising. */
char *tn_json_print(const json_t *json, size_t flags, size_t *bytes);

/* A new string; NULL after raising, which it does unless the text is UTF-8. */
json_t *tn_json_text(const char *text, size_t bytes);

/* Sets an entry to `item`, which it consumes. A NULL item has raised, or else stands for lack of
 * memory. */
tn_status tn_json_set(json_t *object, const char *key, json_t *item);

#endif
