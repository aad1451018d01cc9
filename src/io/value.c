/* Making nested values, and looking into them. */
#include "io/value.h"

#include "core/memory.h"
#include "core/text.h"
#include "io/format.h"
#include "kernel/quantized.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

static int slots_per_item(const tn_value *container) {
    return container->kind == TN_VALUE_DICT ? 2 : 1;
}

static void finalize(void *object) {
    tn_value *value = object;
    if (value->kind == TN_VALUE_TENSOR)
        tn_release(value->tensor);
    if (!tn_is_container(value))
        return;
    for (int i = 0; i < value->count * slots_per_item(value); i++)
        tn_release(value->items[i]);
    tn_free(value->items);
    tn_names_free(&value->labels);
}

static void add_weight(tn_value *value, size_t weight) {
    value->weight = weight < UINT32_MAX - value->weight ? value->weight + weight : UINT32_MAX;
}

static tn_value *make(tn_value_kind kind, size_t bytes) {
    tn_value *value = tn_give(tn_object_new(sizeof *value + bytes, finalize));
    if (value) {
        value->kind = kind;
        value->depth = tn_is_container(value);
        add_weight(value, 1 + bytes / 16);
    }
    return value;
}

const char *tn_kind_phrase(const tn_value *value) {
    static const char *const phrases[] = {"None",    "a bool",         "a number", "text",
                                          "bytes",   "a long integer", "a tensor", "a list",
                                          "a tuple", "a dictionary"};
    return phrases[tn_value_kind_of(value)];
}

static tn_status fail_kind(const char *op, const tn_value *value, const char *expected) {
    return tn_fail(TN_ERROR_BAD_ARGUMENT, op, "the value is %s, not %s", tn_kind_phrase(value),
                   expected);
}

tn_value *tn_value_new(tn_value_kind kind) {
    if (kind == TN_VALUE_NONE || (kind >= TN_VALUE_LIST && kind <= TN_VALUE_DICT))
        return make(kind, 0);
    tn_fail(TN_ERROR_BAD_ARGUMENT, "value_new", "kind %d is neither None nor a container",
            (int)kind);
    return NULL;
}

static tn_value *holding(tn_value_kind kind, tn_number number) {
    tn_value *value = make(kind, 0);
    if (value)
        value->number = number;
    return value;
}

tn_value *tn_value_from_bool(bool truth) {
    return holding(TN_VALUE_BOOL, tn_int(truth));
}

/* An integer has one form, so that equal ones are one key. */
tn_value *tn_value_from_number(tn_number number) {
    if ((unsigned)number.kind > TN_NUMBER_COMPLEX) {
        tn_fail(TN_ERROR_BAD_ARGUMENT, "value_from_number", "there is no kind %d of number",
                (int)number.kind);
        return NULL;
    }
    bool fits = number.kind == TN_NUMBER_UINT && number.u <= INT64_MAX;
    return holding(TN_VALUE_NUMBER, fits ? tn_int(number.i) : number);
}

tn_value *tn_value_from_text(const char *text) {
    return tn_check_pointer("value_from_text", "text", text)
               ? NULL
               : tn_value_from_bytes(TN_VALUE_TEXT, text, strlen(text));
}

static bool fits_number(const uint8_t *data, size_t bytes, tn_number *number) {
    uint8_t sign = bytes && data[bytes - 1] >> 7 ? 0xff : 0;
    while (bytes && data[bytes - 1] == sign)
        bytes--;
    uint64_t bits = sign ? UINT64_MAX : 0;
    if (bytes && bytes <= sizeof bits)
        memcpy(&bits, data, bytes);
    *number = sign ? tn_int((int64_t)bits) : tn_uint(bits);
    return bytes <= sizeof bits && (!sign || number->i < 0);
}

tn_value *tn_value_from_bytes(tn_value_kind kind, const void *data, size_t bytes) {
    const char *op = "value_from_bytes";
    if (kind < TN_VALUE_TEXT || kind > TN_VALUE_LONG || bytes > PTRDIFF_MAX) {
        tn_fail(TN_ERROR_BAD_ARGUMENT, op, "kind %d is not made of %zu bytes", (int)kind, bytes);
        return NULL;
    }
    if (bytes && tn_check_pointer(op, "data", data))
        return NULL;
    tn_number number;
    if (kind == TN_VALUE_LONG && fits_number(data, bytes, &number))
        return tn_value_from_number(number);
    tn_value *value = make(kind, bytes + 1);
    if (value && (value->length = bytes))
        memcpy(value->bytes, data, bytes);
    return value;
}

tn_value *tn_value_from_quantized(tn_tensor *blocks, tn_quant format) {
    const char *op = "value_from_tensor";
    if (tn_check_tensors(op, TN_TENSORS(blocks)) || (format && tn_check_blocks(op, blocks, format)))
        return NULL;
    tn_value *value = make(TN_VALUE_TENSOR, 0);
    if (value) {
        value->tensor = tn_retain(blocks);
        value->quant = format;
    }
    return value;
}

tn_value *tn_value_from_tensor(tn_tensor *t) {
    return tn_value_from_quantized(t, TN_NOT_QUANTIZED);
}

/* Checks that `item` may go into `container`, and makes room for it. */
static tn_status prepare(const char *op, tn_value *container, const tn_value *item) {
    TN_TRY(tn_check_pointer(op, "item", item));
    if (container == item || container->sealed)
        return tn_fail(TN_ERROR_BAD_ARGUMENT, op,
                       "%s cannot hold itself, or change once it is inside another value",
                       tn_kind_phrase(container));
    if (item->depth >= TN_MAX_NESTING)
        return tn_fail(TN_ERROR_BAD_ARGUMENT, op, "values nest more than %d deep", TN_MAX_NESTING);
    if (container->count >= INT_MAX / 2)
        return tn_fail(TN_ERROR_OVERFLOW, op, "a container holds at most %d items", INT_MAX / 2);
    size_t slots = ((size_t)container->count + 1) * (size_t)slots_per_item(container);
    return tn_reserve(&container->items, &container->capacity, slots, sizeof(tn_value *));
}

static tn_value *adopt(tn_value *container, tn_value *item) {
    item->sealed = true;
    if (container->depth <= item->depth)
        container->depth = item->depth + 1;
    add_weight(container, item->weight);
    return tn_retain(item);
}

tn_status tn_value_append(tn_value *list, tn_value *item) {
    if (!tn_is_container(list) || list->kind == TN_VALUE_DICT)
        return fail_kind("value_append", list, "a list or a tuple");
    TN_TRY(prepare("value_append", list, item));
    list->items[list->count++] = adopt(list, item);
    return TN_OK;
}

bool tn_is_name(const tn_value *value) {
    return tn_value_kind_of(value) == TN_VALUE_TEXT && strlen(value->bytes) == value->length;
}

static tn_status set_labelled(tn_value *dict, const char *label, tn_value *key, tn_value *item) {
    int place = tn_names_find(&dict->labels, label);
    if (place < 0) {
        TN_TRY(tn_names_add(&dict->labels, label));
        place = dict->count++;
        dict->items[2 * place] = adopt(dict, key);
        dict->items[2 * place + 1] = NULL;
    }
    tn_value *old = dict->items[2 * place + 1];
    dict->items[2 * place + 1] = adopt(dict, item);
    tn_release(old);
    return TN_OK;
}

tn_status tn_value_set_item(tn_value *dict, tn_value *key, tn_value *item) {
    const char *op = "value_set";
    if (tn_value_kind_of(dict) != TN_VALUE_DICT)
        return fail_kind(op, dict, "a dictionary");
    TN_TRY(tn_check_pointer(op, "key", key));
    TN_TRY(prepare(op, dict, item));
    if (tn_is_name(key))
        return set_labelled(dict, key->bytes, key, item);
    if (key->kind > TN_VALUE_NUMBER)
        return tn_fail(TN_ERROR_BAD_ARGUMENT, op,
                       "a key is %s, but must be None, a bool, a number, or text with no NUL",
                       tn_kind_phrase(key));
    char *text = tn_value_to_string(key), label[128];
    if (!text)
        return TN_ERROR_OUT_OF_MEMORY;
    /* A space and a byte that UTF-8 lacks tell it from a name. */
    (void)snprintf(label, sizeof label, "%s \xff", text);
    free(text);
    return set_labelled(dict, label, key, item);
}

tn_status tn_value_set(tn_value *dict, const char *name, tn_value *item) {
    tn_scope_begin();
    tn_value_set_item(dict, tn_value_from_text(name), item);
    return tn_scope_end_status();
}

tn_value_kind tn_value_kind_of(const tn_value *value) {
    return value ? value->kind : TN_VALUE_NONE;
}

int tn_value_count(const tn_value *value) {
    return tn_is_container(value) ? value->count : 0;
}

tn_value *tn_value_at(const tn_value *value, int index) {
    if (index < 0 || index >= tn_value_count(value))
        return NULL;
    return value->items[(index + 1) * slots_per_item(value) - 1];
}

tn_value *tn_value_key_at(const tn_value *dict, int index) {
    return tn_value_at(dict, index) && dict->kind == TN_VALUE_DICT ? dict->items[2 * index] : NULL;
}

tn_value *tn_value_find(const tn_value *dict, const char *name) {
    bool valid = name && tn_value_kind_of(dict) == TN_VALUE_DICT;
    return valid ? tn_value_at(dict, tn_names_find(&dict->labels, name)) : NULL;
}

tn_value *tn_value_get(const tn_value *dict, const char *name) {
    tn_value *item = tn_value_find(dict, name);
    if (item || tn_check_pointer("value_get", "name", name))
        return item;
    if (tn_value_kind_of(dict) == TN_VALUE_DICT)
        tn_fail_unknown_name("value_get", "item", name, &dict->labels);
    else
        fail_kind("value_get", dict, "a dictionary");
    return NULL;
}

bool tn_is_flat(const tn_value *value) {
    for (int i = 0; i < tn_value_count(value); i++)
        if (!tn_is_name(tn_value_key_at(value, i)) ||
            tn_value_at(value, i)->kind != TN_VALUE_TENSOR)
            return false;
    return tn_value_kind_of(value) == TN_VALUE_DICT;
}

tn_number tn_value_number(const tn_value *value) {
    tn_value_kind kind = tn_value_kind_of(value);
    if (kind == TN_VALUE_BOOL || kind == TN_VALUE_NUMBER)
        return value->number;
    fail_kind("value_number", value, "a number");
    return tn_int(0);
}

const char *tn_value_bytes(const tn_value *value, size_t *bytes) {
    bool valid = tn_value_kind_of(value) >= TN_VALUE_TEXT && value->kind <= TN_VALUE_LONG;
    if (bytes)
        *bytes = valid ? value->length : 0;
    if (!valid)
        fail_kind("value_bytes", value, "text or bytes");
    return valid ? value->bytes : NULL;
}

tn_tensor *tn_value_tensor(const tn_value *value) {
    if (tn_value_kind_of(value) == TN_VALUE_TENSOR)
        return tn_result(tn_retain(value->tensor));
    fail_kind("value_tensor", value, "a tensor");
    return tn_failure();
}

tn_quant tn_value_quant(const tn_value *value) {
    return tn_value_kind_of(value) == TN_VALUE_TENSOR ? value->quant : TN_NOT_QUANTIZED;
}

tn_dtype tn_number_dtype(const tn_value *value) {
    static const tn_dtype dtypes[] = {TN_I64, TN_U64, TN_F64, TN_C128};
    return value->kind == TN_VALUE_BOOL ? TN_BOOL : dtypes[value->number.kind];
}

static void describe(FILE *stream, const void *context) {
    const tn_value *value = context;
    tn_value_kind kind = tn_value_kind_of(value);
    if (kind == TN_VALUE_BOOL || kind == TN_VALUE_NUMBER) {
        tn_word word;
        tn_format_shortest(&word, value->number, tn_number_dtype(value), true);
        (void)fputs(word.text, stream);
    } else if (kind == TN_VALUE_BYTES || kind == TN_VALUE_LONG) {
        (void)fprintf(stream, "%s%zu bytes", kind == TN_VALUE_LONG ? "an integer of " : "",
                      value->length);
    } else if (kind == TN_VALUE_TENSOR) {
        (void)fprintf(stream, "a tensor, %s %s", tn_dtype_name(value->tensor->dtype),
                      TN_SHAPE_TEXT(value->tensor));
    } else if (tn_is_container(value)) {
        (void)fprintf(stream, "%s of %d", tn_kind_phrase(value), value->count);
    } else {
        (void)fputs(kind == TN_VALUE_TEXT ? value->bytes : "None", stream);
    }
}

char *tn_value_to_string(const tn_value *value) {
    return tn_print_to_string(describe, value);
}
