/* Nested values written in JSON.
 *
 * None, bools, texts, lists, finite floats and i64 are themselves. Any other value is an object of
 * one entry: {"tensor": name}, {"dict": [key, item, ...]}, {"tuple": [...]}, {"float": "nan"},
 * {"complex": [real, imag]}, and {"bytes": hex} or {"int": hex}, which is little-endian. */
#ifndef TN_IO_VALUE_JSON_H
#define TN_IO_VALUE_JSON_H

#include "io/json.h"

/* `value` for the innermost scope, with the names that tn_dict_from_value gave in `tensors`. */
json_t *tn_value_to_json(const tn_value *value, const tn_dict *tensors);

/* The reverse, which must use as many tensors as there are. NULL after raising. */
tn_value *tn_value_from_json(const json_t *json, const tn_dict *tensors);

#endif
