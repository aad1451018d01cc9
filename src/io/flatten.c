/* Named tensors from a nested value, and back. */
#include "core/memory.h"
#include "io/value.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define OP "dict_from_value"

tn_value *tn_value_from_dict(const tn_dict *dict) {
    if (tn_check_pointer("value_from_dict", "dict", dict))
        return NULL;
    tn_scope_begin();
    tn_value *value = tn_value_new(TN_VALUE_DICT);
    for (int i = 0; i < tn_dict_count(dict); i++) {
        const char *name = tn_dict_name(dict, i);
        tn_tensor *t = tn_dict_values(dict).values[i];
        if (tn_value_set(value, name, tn_value_from_quantized(t, tn_dict_quant(dict, name))))
            break;
    }
    return tn_scope_end_with_object(value);
}

typedef struct {
    tn_dict *dict;
    char *name; /* of the value that the walk is at */
    size_t length, capacity;
    size_t total; /* of the names so far */
} walk;

static tn_status extend(walk *w, const char *separator, const char *text) {
    size_t bytes = strlen(separator) + strlen(text);
    TN_TRY(tn_reserve(&w->name, &w->capacity, w->length + bytes + 1, 1));
    (void)stpcpy(stpcpy(w->name + w->length, separator), text);
    w->length += bytes;
    return TN_OK;
}

static tn_status extend_by_number(walk *w, const char *separator, int number) {
    char digits[16];
    (void)snprintf(digits, sizeof digits, "%d", number);
    return extend(w, separator, digits);
}

static tn_status extend_by_key(walk *w, const char *separator, const tn_value *key) {
    if (key->kind == TN_VALUE_TEXT)
        return extend(w, separator, key->bytes);
    char *text = tn_value_to_string(key);
    tn_status status = text ? extend(w, separator, text) : TN_ERROR_OUT_OF_MEMORY;
    free(text);
    return status;
}

static tn_status add_tensor(walk *w, const tn_value *leaf) {
    while (tn_dict_find(w->dict, w->name))
        TN_TRY(extend_by_number(w, "#", tn_dict_count(w->dict)));
    if ((w->total += w->length) > TN_MAX_HEADER_BYTES)
        return tn_fail(TN_ERROR_OVERFLOW, OP, "the tensors' names have over %d bytes",
                       TN_MAX_HEADER_BYTES);
    return tn_dict_set_quantized(w->dict, w->name, leaf->tensor, leaf->quant);
}

static tn_status add_items(walk *w, const tn_value *container, const char *separator) {
    size_t length = w->length;
    for (int i = 0; i < tn_value_count(container); i++, w->length = length) {
        const tn_value *key = tn_value_key_at(container, i), *item = tn_value_at(container, i);
        if (item->kind < TN_VALUE_TENSOR)
            continue;
        TN_TRY(key ? extend_by_key(w, separator, key) : extend_by_number(w, separator, i));
        TN_TRY(item->kind == TN_VALUE_TENSOR ? add_tensor(w, item) : add_items(w, item, "."));
    }
    return TN_OK;
}

tn_dict *tn_dict_from_value(const tn_value *value) {
    if (tn_check_pointer(OP, "value", value))
        return NULL;
    tn_scope_begin();
    walk w = {.dict = tn_dict_new()};
    if (value->kind == TN_VALUE_TENSOR)
        tn_dict_set_quantized(w.dict, TN_LONE_NAME, value->tensor, value->quant);
    else if (value->weight > TN_MAX_HEADER_BYTES)
        tn_fail(TN_ERROR_OVERFLOW, OP, "there are over %d values", TN_MAX_HEADER_BYTES);
    else if (w.dict)
        add_items(&w, value, "");
    tn_free(w.name);
    return tn_scope_end_with_object(w.dict);
}
