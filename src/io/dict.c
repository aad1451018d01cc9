/* The ordered dictionary of named tensors, with its metadata. */
#include "core/error.h"
#include "core/memory.h"
#include "core/tensor.h"
#include "io/names.h"
#include "kernel/quantized.h"

#include <stdio.h>
#include <string.h>
#include <tenon/io.h>

struct tn_dict {
    tn_object object;
    tn_names names;
    tn_tensor **tensors;
    size_t tensor_capacity;
    tn_quant *formats;
    size_t format_capacity;
    tn_names keys; /* of the metadata */
    char **texts;
    size_t text_capacity;
};

static void finalize(void *object) {
    tn_dict *dict = object;
    for (int i = 0; i < dict->names.count; i++)
        tn_release(dict->tensors[i]);
    for (int i = 0; i < dict->keys.count; i++)
        tn_free(dict->texts[i]);
    tn_free(dict->tensors);
    tn_free(dict->formats);
    tn_free(dict->texts);
    tn_names_free(&dict->names);
    tn_names_free(&dict->keys);
}

static tn_status check_lookup(const char *op, const tn_dict *dict, const char *name) {
    TN_TRY(tn_check_pointer(op, "dict", dict));
    return tn_check_pointer(op, "name", name);
}

tn_dict *tn_dict_new(void) {
    return tn_give(tn_object_new(sizeof(tn_dict), finalize));
}

tn_status tn_dict_set_quantized(tn_dict *dict, const char *name, tn_tensor *blocks,
                                tn_quant format) {
    TN_TRY(tn_check_tensors("dict_set", TN_TENSORS(blocks)));
    if (format)
        TN_TRY(tn_check_blocks("dict_set", blocks, format));
    TN_TRY(check_lookup("dict_set", dict, name));
    int place = tn_names_find(&dict->names, name);
    if (place < 0) {
        place = dict->names.count;
        TN_TRY(tn_reserve(&dict->tensors, &dict->tensor_capacity, (size_t)place + 1,
                          sizeof(tn_tensor *)));
        TN_TRY(
            tn_reserve(&dict->formats, &dict->format_capacity, (size_t)place + 1, sizeof format));
        TN_TRY(tn_names_add(&dict->names, name));
        dict->tensors[place] = NULL;
    }
    tn_assign(&dict->tensors[place], blocks);
    dict->formats[place] = format;
    return TN_OK;
}

tn_status tn_dict_set(tn_dict *dict, const char *name, tn_tensor *t) {
    return tn_dict_set_quantized(dict, name, t, TN_NOT_QUANTIZED);
}

tn_quant tn_dict_quant(const tn_dict *dict, const char *name) {
    int place = dict && name ? tn_names_find(&dict->names, name) : -1;
    return place < 0 ? TN_NOT_QUANTIZED : dict->formats[place];
}

tn_tensor *tn_dict_find(const tn_dict *dict, const char *name) {
    int place = dict && name ? tn_names_find(&dict->names, name) : -1;
    return place < 0 ? NULL : dict->tensors[place];
}

tn_tensor *tn_dict_get(const tn_dict *dict, const char *name) {
    if (check_lookup("dict_get", dict, name))
        return tn_failure();
    tn_tensor *t = tn_dict_find(dict, name);
    if (t)
        return tn_result(tn_retain(t));
    tn_fail_unknown_name("dict_get", "tensor", name, &dict->names);
    return tn_failure();
}

int tn_dict_count(const tn_dict *dict) {
    return dict ? dict->names.count : 0;
}

const tn_names *tn_dict_names(const tn_dict *dict) {
    return &dict->names;
}

const char *tn_dict_name(const tn_dict *dict, int index) {
    return index >= 0 && index < tn_dict_count(dict) ? dict->names.list[index] : NULL;
}

tn_tensors tn_dict_values(const tn_dict *dict) {
    return (tn_tensors){dict ? dict->tensors : NULL, tn_dict_count(dict)};
}

static tn_status set_prefixed(tn_dict *dict, const char *prefix, const char *name, tn_tensor *t,
                              tn_quant format) {
    size_t size = strlen(prefix) + strlen(name) + 1;
    char *whole = tn_malloc(size);
    if (!whole)
        return TN_ERROR_OUT_OF_MEMORY;
    (void)snprintf(whole, size, "%s%s", prefix, name);
    tn_status status = tn_dict_set_quantized(dict, whole, t, format);
    tn_free(whole);
    return status;
}

tn_status tn_dict_update(tn_dict *dict, const char *prefix, const tn_dict *other) {
    TN_TRY(tn_check_pointer("dict_update", "other", other));
    TN_TRY(check_lookup("dict_update", dict, prefix));
    int count = other->names.count; /* fixed now, since `other` may be `dict` */
    for (int i = 0; i < count; i++)
        TN_TRY(
            set_prefixed(dict, prefix, other->names.list[i], other->tensors[i], other->formats[i]));
    return TN_OK;
}

tn_dict *tn_dict_under(const tn_dict *dict, const char *prefix) {
    if (check_lookup("dict_under", dict, prefix))
        return NULL;
    tn_scope_begin();
    tn_dict *part = tn_dict_new();
    size_t length = strlen(prefix);
    for (int i = 0; i < dict->names.count; i++)
        if (strncmp(dict->names.list[i], prefix, length) == 0)
            tn_dict_set_quantized(part, dict->names.list[i] + length, dict->tensors[i],
                                  dict->formats[i]);
    return tn_scope_end_with_object(part);
}

static tn_status add_key(tn_dict *dict, const char *key) {
    int place = dict->keys.count;
    TN_TRY(tn_reserve(&dict->texts, &dict->text_capacity, (size_t)place + 1, sizeof(char *)));
    dict->texts[place] = NULL;
    return tn_names_add(&dict->keys, key);
}

tn_status tn_dict_set_metadata(tn_dict *dict, const char *key, const char *value) {
    TN_TRY(check_lookup("dict_set_metadata", dict, key));
    TN_TRY(tn_check_pointer("dict_set_metadata", "value", value));
    char *copy = tn_strdup(value);
    if (!copy || (tn_names_find(&dict->keys, key) < 0 && add_key(dict, key))) {
        tn_free(copy);
        return TN_ERROR_OUT_OF_MEMORY;
    }
    char **text = &dict->texts[tn_names_find(&dict->keys, key)];
    tn_free(*text);
    *text = copy;
    return TN_OK;
}

const char *tn_dict_metadata(const tn_dict *dict, const char *key) {
    int place = dict && key ? tn_names_find(&dict->keys, key) : -1;
    return place < 0 ? NULL : dict->texts[place];
}

const char *tn_dict_metadata_key(const tn_dict *dict, int index) {
    return dict && index >= 0 && index < dict->keys.count ? dict->keys.list[index] : NULL;
}
