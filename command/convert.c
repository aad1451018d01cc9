/* `tenon convert`. Whatever the new file has no place for is named on standard error. */
#include "command.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

static bool ends_with(const char *path, const char *suffix) {
    return strlen(path) >= strlen(suffix) &&
           !strcasecmp(path + strlen(path) - strlen(suffix), suffix);
}

static double count_infinite(tn_tensor *t) {
    tn_scope_begin();
    double count = tn_item(tn_count_nonzero(tn_isinf(t), TN_ALL_AXES, false));
    tn_scope_end_with_all(NULL, 0);
    return count;
}

static tn_tensor *retyped_tensor(const char *name, tn_tensor *t, tn_dtype dtype) {
    tn_tensor *result = tn_astype(t, dtype);
    double overflows = count_infinite(result);
    if (overflows > 0 && (overflows -= count_infinite(t)) > 0) {
        (void)fputs("tenon: ", stderr);
        print_text(stderr, name);
        (void)fprintf(stderr, ": %.0f of its values are too large for %s, and became infinite\n",
                      overflows, tn_dtype_name(dtype));
    }
    return result;
}

/* The value with its floating-point tensors in `dtype`. */
static tn_value *retyped(const char *name, tn_value *value, tn_dtype dtype) {
    if (tn_value_kind_of(value) == TN_VALUE_TENSOR) {
        tn_tensor *t = tn_value_tensor(value);
        return tn_isdtype(tn_dtype_of(t), TN_KIND_FLOAT)
                   ? tn_value_from_tensor(retyped_tensor(name, t, dtype))
                   : value;
    }
    if (!tn_value_count(value))
        return value;
    tn_value *copy = tn_value_new(tn_value_kind_of(value));
    char inner[LONGEST_NAME];
    for (int i = 0; i < tn_value_count(value); i++) {
        tn_value *key = tn_value_key_at(value, i);
        tn_value *item = retyped(item_name(inner, name, value, i), tn_value_at(value, i), dtype);
        if (key ? tn_value_set_item(copy, key, item) : tn_value_append(copy, item))
            return NULL;
    }
    return copy;
}

static tn_value *read_named(const tn_reader *reader, const arguments *given,
                            const tn_load_options *options) {
    tn_dict *dict = tn_dict_new();
    for (int i = 2; i < given->count; i++) {
        const char *name = given->operands[i];
        tn_tensor *t = tn_read_tensor(reader, name, options);
        if (tn_status_of(t))
            return NULL;
        tn_dict_set_quantized(dict, name, t,
                              options->dequantize ? TN_NOT_QUANTIZED
                                                  : tn_reader_find(reader, name)->quant);
    }
    return tn_value_from_dict(dict);
}

static void note_loss(const char *what, const char *name) {
    (void)fprintf(stderr, "tenon: left out %s", what);
    print_text(stderr, name);
    (void)fputc('\n', stderr);
}

/* The entries of the metadata that are text or can be. */
static tn_dict *kept_metadata(const tn_value *metadata, bool has_place, bool reports) {
    tn_dict *kept = tn_dict_new();
    for (int i = 0; i < tn_value_count(metadata); i++) {
        const char *key = tn_value_bytes(tn_value_key_at(metadata, i), NULL);
        if (has_place && tn_value_kind_of(tn_value_at(metadata, i)) <= TN_VALUE_TEXT) {
            char *text = tn_value_to_string(tn_value_at(metadata, i));
            tn_dict_set_metadata(kept, key, text);
            free(text);
        } else if (reports) {
            note_loss("the metadata ", key);
        }
    }
    return kept;
}

int run_convert(const arguments *given) {
    const char *target = given->operands[1];
    const tn_reader *reader = tn_reader_open(given->operands[0]);
    if (!reader)
        return TROUBLE;
    bool has_dtype = given->dtype != TN_DTYPE_COUNT, is_npy = ends_with(target, ".npy");
    bool is_numpy = is_npy || ends_with(target, ".npz");
    const tn_load_options *options =
        TN_LOAD(.dequantize = given->dequantize, .dtype = has_dtype ? given->dtype : TN_F32);
    tn_value *value =
        given->count > 2 ? read_named(reader, given, options) : tn_read_value(reader, options);
    bool is_lone = tn_value_kind_of(value) == TN_VALUE_TENSOR;
    bool flattens = given->count == 2 && tn_reader_outline(reader) &&
                    (is_lone || is_numpy || ends_with(target, ".index.json"));
    if (value && flattens)
        value = tn_value_from_dict(tn_dict_from_value(value));
    if (is_npy && tn_value_count(value) != 1)
        tn_fail(TN_ERROR_USER, "convert",
                "an npy file holds one tensor, not %d; name it after the paths",
                tn_value_count(value));
    const tn_dict *metadata = kept_metadata(tn_reader_metadata(reader), !is_numpy, false);
    int64_t shard_bytes = given->shard_bytes < 0x1p62 ? (int64_t)given->shard_bytes : INT64_MAX;
    if (tn_save_value(
            target, has_dtype ? retyped("", value, given->dtype) : value,
            TN_SAVE(.metadata = metadata, .compress = given->compress, .shard_bytes = shard_bytes)))
        return TROUBLE;
    if (flattens && !is_lone)
        note_loss("the nesting, and the values that are not tensors", "");
    kept_metadata(tn_reader_metadata(reader), !is_numpy, true);
    return SUCCESS;
}
