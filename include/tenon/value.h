/* Nested values, as checkpoints and the metadata of files hold them: dictionaries, lists and tuples
 * of tensors, numbers, texts and nothing. They nest at most TN_MAX_NESTING deep.
 *
 * A container cannot be changed once it is inside another, so there are no cycles. A function that
 * makes a value gives NULL after an error, and the accessors take NULL as nothing. */
#ifndef TENON_VALUE_H
#define TENON_VALUE_H

#include <tenon/quantized.h>

#define TN_MAX_NESTING 100

/** A counted handle. */
typedef struct tn_value tn_value;

typedef enum {
    TN_VALUE_NONE,
    TN_VALUE_BOOL,
    TN_VALUE_NUMBER,
    TN_VALUE_TEXT,
    TN_VALUE_BYTES,
    TN_VALUE_LONG, /**< an integer beyond 64 bits, as little-endian two's complement bytes */
    TN_VALUE_TENSOR,
    TN_VALUE_LIST,
    TN_VALUE_TUPLE,
    TN_VALUE_DICT
} tn_value_kind;

/** Nothing, or an empty list, tuple or dictionary. */
TN_API tn_value *tn_value_new(tn_value_kind kind);
/** True or false. */
TN_API tn_value *tn_value_from_bool(bool truth);
/** A number: `tn_value_from_number(tn_int(3))`. */
TN_API tn_value *tn_value_from_number(tn_number number);
/** A copy of a text. */
TN_API tn_value *tn_value_from_text(const char *text);
/** A copy of `bytes` bytes, as text, bytes or a long integer. An integer that fits 64 bits becomes
 * a number. */
TN_API tn_value *tn_value_from_bytes(tn_value_kind kind, const void *data, size_t bytes);
/** A reference to a tensor. */
TN_API tn_value *tn_value_from_tensor(tn_tensor *t);
/** A reference to blocks of a quantized format, or with TN_NOT_QUANTIZED to any tensor. */
TN_API tn_value *tn_value_from_quantized(tn_tensor *blocks, tn_quant format);

/** Adds an item at the end of a list or a tuple. */
TN_API tn_status tn_value_append(tn_value *list, tn_value *item);
/** Adds an item to a dictionary, or replaces the one that has the name, which keeps its place. */
TN_API tn_status tn_value_set(tn_value *dict, const char *name, tn_value *item);
/** tn_value_set under a key that is nothing, a bool, a number, or text with no NUL in it. */
TN_API tn_status tn_value_set_item(tn_value *dict, tn_value *key, tn_value *item);

/** What a value is. */
TN_API tn_value_kind tn_value_kind_of(const tn_value *value);
/** The items in a list, a tuple or a dictionary; 0 for any other value. */
TN_API int tn_value_count(const tn_value *value);
/** The item at a place in any of those, lent; NULL, and no error, if there is no such place. */
TN_API tn_value *tn_value_at(const tn_value *value, int index);
/** The key at a place in a dictionary, likewise. */
TN_API tn_value *tn_value_key_at(const tn_value *dict, int index);
/** The item that has a name in a dictionary, lent; NULL, and no error, if there is none. */
TN_API tn_value *tn_value_find(const tn_value *dict, const char *name);
/** The same, with an error that lists the nearest names if there is none. */
TN_API tn_value *tn_value_get(const tn_value *dict, const char *name);

/** A number, or a bool as 0 or 1. For any other value it is 0, and an error. */
TN_API tn_number tn_value_number(const tn_value *value);
/** Text, bytes or a long integer, lent and followed by a NUL. `bytes`, if given, receives the
 * length. For any other value it is NULL, and an error. */
TN_API const char *tn_value_bytes(const tn_value *value, size_t *bytes);
/** The tensor, or the quantized blocks, as a result. For any other value it is an error. */
TN_API tn_tensor *tn_value_tensor(const tn_value *value);
/** The format of quantized blocks; TN_NOT_QUANTIZED for any other value. */
TN_API tn_quant tn_value_quant(const tn_value *value);
/** Text as it is, a number in its shortest form, and other values in a few words, such as "a list
 * of 3". It is for the caller to `free`; NULL after an error. */
TN_API char *tn_value_to_string(const tn_value *value);

#endif
