#include "io/value_json.h"

#include "core/memory.h"
#include "io/source.h"

#include <math.h>
#include <string.h>

/* Values to JSON. These functions give new references, or NULL. */

typedef struct {
    const tn_dict *tensors;
    int used;
} naming;

static json_t *tagged(const char *tag, json_t *content) {
    return json_pack("{s:o}", tag, content);
}

static json_t *encode_bytes(const char *tag, const void *data, size_t bytes) {
    char *hex = tn_malloc(2 * bytes);
    for (size_t i = 0; hex && i < 2 * bytes; i++)
        hex[i] = "0123456789abcdef"[((const uint8_t *)data)[i / 2] >> (i % 2 ? 0 : 4) & 15];
    json_t *json = hex ? tagged(tag, json_stringn(hex, 2 * bytes)) : NULL;
    tn_free(hex);
    return json;
}

static json_t *encode_float(double real) {
    if (isfinite(real))
        return json_real(real);
    return tagged("float", json_string(isnan(real) ? "nan" : real < 0 ? "-inf" : "inf"));
}

static json_t *encode_number(tn_number number) {
    switch (number.kind) {
    case TN_NUMBER_INT:
        return json_integer(number.i);
    case TN_NUMBER_UINT:
        return encode_bytes("int", (const uint64_t[]){number.u, 0}, sizeof number.u + 1);
    case TN_NUMBER_FLOAT:
        return encode_float(number.real);
    default:
        return tagged("complex",
                      json_pack("[oo]", encode_float(number.real), encode_float(number.imag)));
    }
}

static json_t *encode(const tn_value *value, naming *names);

static json_t *encode_items(const tn_value *container, naming *names) {
    json_t *list = json_array();
    for (int i = 0; list && i < container->count; i++) {
        const tn_value *key = tn_value_key_at(container, i);
        if ((key && json_array_append_new(list, encode(key, names))) ||
            json_array_append_new(list, encode(tn_value_at(container, i), names))) {
            json_decref(list);
            return NULL;
        }
    }
    return list;
}

static json_t *encode(const tn_value *value, naming *names) {
    const char *name = tn_dict_name(names->tensors, names->used);
    switch (value->kind) {
    case TN_VALUE_NONE:
        return json_null();
    case TN_VALUE_BOOL:
        return json_boolean(value->number.i);
    case TN_VALUE_NUMBER:
        return encode_number(value->number);
    case TN_VALUE_TEXT:
        return tn_json_text(value->bytes, value->length);
    case TN_VALUE_BYTES:
    case TN_VALUE_LONG:
        return encode_bytes(value->kind == TN_VALUE_LONG ? "int" : "bytes", value->bytes,
                            value->length);
    case TN_VALUE_TENSOR:
        names->used++;
        return tagged("tensor", tn_json_text(name, strlen(name)));
    case TN_VALUE_LIST:
        return encode_items(value, names);
    default:
        return tagged(value->kind == TN_VALUE_DICT ? "dict" : "tuple", encode_items(value, names));
    }
}

json_t *tn_value_to_json(const tn_value *value, const tn_dict *tensors) {
    return tn_json_give(encode(value, &(naming){tensors, 0}));
}

/* JSON to values. These functions give values to the scope, or NULL after raising. */

static tn_value *malformed(const char *tag) {
    TN_MALFORMED("the nested value has a malformed \"%.200s\"", tag);
    return NULL;
}

static int hex_digit(char c) {
    return c >= '0' && c <= '9' ? c - '0' : c >= 'a' && c <= 'f' ? c - 'a' + 10 : -1;
}

static tn_value *decode_bytes(const char *tag, tn_value_kind kind, const json_t *json) {
    const char *hex = json_string_value(json);
    size_t digits = json_string_length(json);
    if (!hex || digits % 2)
        return malformed(tag);
    uint8_t *data = tn_scope_alloc(digits / 2, 1);
    for (size_t i = 0; data && i < digits; i++) {
        if (hex_digit(hex[i]) < 0)
            return malformed(tag);
        data[i / 2] = (uint8_t)(data[i / 2] << 4 | hex_digit(hex[i]));
    }
    return data ? tn_value_from_bytes(kind, data, digits / 2) : NULL;
}

static bool decode_float(const json_t *json, double *real) {
    const char *word = json_string_value(json_object_get(json, "float"));
    if (!word) {
        *real = json_number_value(json);
        return json_is_number(json);
    }
    *real = strcmp(word, "inf") == 0 ? INFINITY : strcmp(word, "-inf") == 0 ? -INFINITY : NAN;
    return !isnan(*real) || strcmp(word, "nan") == 0;
}

static tn_value *decode(const json_t *json, naming *names, int depth);

static tn_value *decode_items(tn_value_kind kind, const json_t *list, naming *names, int depth) {
    size_t step = kind == TN_VALUE_DICT ? 2 : 1;
    if (!json_is_array(list) || json_array_size(list) % step)
        return malformed(step == 2 ? "dict" : "tuple");
    if (depth == TN_MAX_NESTING) {
        TN_MALFORMED("values nest more than %d deep", TN_MAX_NESTING);
        return NULL;
    }
    tn_value *container = tn_value_new(kind);
    for (size_t i = 0; container && i < json_array_size(list); i += step) {
        tn_value *first = decode(json_array_get(list, i), names, depth + 1);
        tn_value *item =
            first && step == 2 ? decode(json_array_get(list, i + 1), names, depth + 1) : first;
        if (!item || (step == 2 ? tn_value_set_item(container, first, item)
                                : tn_value_append(container, item)))
            return NULL;
    }
    return container;
}

static tn_value *decode_tagged(const json_t *json, naming *names, int depth) {
    if (json_object_size(json) != 1)
        return malformed("object");
    void *entry = json_object_iter((json_t *)json);
    const char *tag = json_object_iter_key(entry);
    const json_t *content = json_object_iter_value(entry);
    const char *name = json_string_value(content);
    double real, imag;
    if (strcmp(tag, "dict") == 0 || strcmp(tag, "tuple") == 0)
        return decode_items(*tag == 'd' ? TN_VALUE_DICT : TN_VALUE_TUPLE, content, names, depth);
    if (strcmp(tag, "bytes") == 0 || strcmp(tag, "int") == 0)
        return decode_bytes(tag, *tag == 'b' ? TN_VALUE_BYTES : TN_VALUE_LONG, content);
    if (decode_float(json, &real))
        return tn_value_from_number(tn_float(real));
    if (strcmp(tag, "complex") == 0 && json_array_size(content) == 2 &&
        decode_float(json_array_get(content, 0), &real) &&
        decode_float(json_array_get(content, 1), &imag))
        return tn_value_from_number(tn_complex_number(real, imag));
    if (strcmp(tag, "tensor") != 0 || !name)
        return malformed(tag);
    names->used++;
    return tn_value_from_quantized(tn_dict_get(names->tensors, name),
                                   tn_dict_quant(names->tensors, name));
}

static tn_value *decode(const json_t *json, naming *names, int depth) {
    switch (json_typeof(json)) {
    case JSON_NULL:
        return tn_value_new(TN_VALUE_NONE);
    case JSON_TRUE:
    case JSON_FALSE:
        return tn_value_from_bool(json_is_true(json));
    case JSON_INTEGER:
        return tn_value_from_number(tn_int(json_integer_value(json)));
    case JSON_REAL:
        return tn_value_from_number(tn_float(json_real_value(json)));
    case JSON_STRING:
        return tn_value_from_bytes(TN_VALUE_TEXT, json_string_value(json),
                                   json_string_length(json));
    case JSON_ARRAY:
        return decode_items(TN_VALUE_LIST, json, names, depth);
    default:
        return decode_tagged(json, names, depth);
    }
}

tn_value *tn_value_from_json(const json_t *json, const tn_dict *tensors) {
    naming names = {tensors, 0};
    tn_value *value = decode(json, &names, 0);
    if (!value || names.used == tn_dict_count(tensors))
        return value;
    TN_MALFORMED("the nested value has %d tensors, and the file %d", names.used,
                 tn_dict_count(tensors));
    return NULL;
}
