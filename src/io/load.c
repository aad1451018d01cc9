/* Loading: one tensor, named tensors or a nested value, from an open file or a path. */
#include "io/reader.h"

#include <stdlib.h>

static tn_status check_supported(const tn_reader *reader, const tn_tensor_info *info) {
    if (info->supported)
        return TN_OK;
    return tn_fail(TN_ERROR_UNSUPPORTED_DTYPE, "load",
                   "%s: \"%.200s\" has the dtype %.200s, which Tenon cannot read%s",
                   reader->source->path, info->name, info->stored,
                   tn_reader_count(reader) > 1 ? "; the other tensors can be read by name" : "");
}

/* Tensors that have been read, and what the header says of each. The scope owns them. */
typedef struct {
    const tn_tensor_info **infos;
    tn_tensor **tensors;
    int count;
    bool widened;
} batch;

static tn_quant quant_at(const batch *b, int i) {
    return b->widened ? TN_NOT_QUANTIZED : b->infos[i]->quant;
}

static tn_status read_batch(const tn_reader *reader, const tn_tensor_info *infos, int count,
                            tn_load_options options, batch *b) {
    *b = (batch){.widened = options.dequantize};
    if (!(b->infos = tn_scope_alloc((size_t)count, sizeof *b->infos)) ||
        !(b->tensors = tn_scope_alloc((size_t)count, sizeof *b->tensors)))
        return TN_ERROR_OUT_OF_MEMORY;
    if (options.dequantize)
        TN_TRY(tn_check_dtype("load", options.dtype, TN_KIND_FLOAT));
    for (int i = 0; i < count; i++)
        if (infos[i].supported || !options.skip_unsupported) {
            TN_TRY(check_supported(reader, &infos[i]));
            b->infos[b->count++] = &infos[i];
        }
    TN_TRY(tn_fetch(reader, b->infos, b->count, options.map, b->tensors));
    for (int i = 0; b->widened && i < b->count; i++) {
        if (b->infos[i]->quant)
            b->tensors[i] = tn_dequantize(b->tensors[i], b->infos[i]->quant, options.dtype);
        if (b->tensors[i]->error)
            return tn_add_context("%s: \"%.200s\"", reader->source->path, b->infos[i]->name);
    }
    return TN_OK;
}

static tn_load_options settings(const tn_load_options *options) {
    return options ? *options : *TN_LOAD();
}

static const tn_tensor_info *choose(const tn_reader *reader, const char *name) {
    if (!name && tn_reader_count(reader) == 1)
        return reader->infos;
    const tn_tensor_info *info = tn_reader_find(reader, name);
    if (info)
        return info;
    if (name)
        tn_fail_unknown_name("load", "tensor", name, tn_dict_names(reader->layouts));
    else
        tn_fail(TN_ERROR_BAD_ARGUMENT, "load", "has %d tensors; name one", tn_reader_count(reader));
    tn_add_context("%s", reader->source->path);
    return NULL;
}

tn_tensor *tn_read_tensor(const tn_reader *reader, const char *name,
                          const tn_load_options *options) {
    const tn_tensor_info *info =
        tn_check_pointer("load", "reader", reader) ? NULL : choose(reader, name);
    if (!info || check_supported(reader, info))
        return tn_failure();
    tn_scope_begin();
    batch b;
    tn_status status = read_batch(reader, info, 1, settings(options), &b);
    return tn_scope_end_with(status ? tn_failure() : b.tensors[0]);
}

static tn_status copy_metadata(tn_dict *dict, const tn_value *metadata) {
    for (int i = 0; i < metadata->count; i++) {
        if (tn_value_at(metadata, i)->kind > TN_VALUE_TEXT)
            continue;
        char *text = tn_value_to_string(tn_value_at(metadata, i));
        tn_status status = tn_dict_set_metadata(dict, tn_value_key_at(metadata, i)->bytes, text);
        free(text);
        TN_TRY(status);
    }
    return TN_OK;
}

static tn_status read_into(tn_dict *dict, const tn_reader *reader, tn_load_options options) {
    batch b;
    TN_TRY(read_batch(reader, reader->infos, tn_reader_count(reader), options, &b));
    for (int i = 0; i < b.count; i++)
        TN_TRY(tn_dict_set_quantized(dict, b.infos[i]->name, b.tensors[i], quant_at(&b, i)));
    return copy_metadata(dict, reader->metadata);
}

tn_dict *tn_read_dict(const tn_reader *reader, const tn_load_options *options) {
    if (tn_check_pointer("load", "reader", reader))
        return NULL;
    tn_scope_begin();
    tn_dict *dict = tn_dict_new();
    if (dict)
        read_into(dict, reader, settings(options));
    return tn_scope_end_with_object(dict);
}

/* The outline with what was read in place of its layouts. `tensors` is by place in `stored`. */
static tn_value *fill_outline(const tn_reader *reader, tn_value *outline,
                              tn_value *const *tensors) {
    if (outline->kind == TN_VALUE_TENSOR)
        return tensors[tn_stored_of(reader, outline->tensor) - reader->stored];
    if (!tn_is_container(outline))
        return outline;
    tn_value *copy = tn_value_new(outline->kind);
    for (int i = 0; copy && i < outline->count; i++) {
        tn_value *key = tn_value_key_at(outline, i);
        tn_value *item = fill_outline(reader, tn_value_at(outline, i), tensors);
        if (key ? tn_value_set_item(copy, key, item) : tn_value_append(copy, item))
            return NULL;
    }
    return copy;
}

static tn_value *value_at(const batch *b, int i) {
    return tn_value_from_quantized(b->tensors[i], quant_at(b, i));
}

static tn_value *flat_value(const batch *b) {
    tn_value *flat = tn_value_new(TN_VALUE_DICT);
    for (int i = 0; flat && i < b->count; i++)
        if (tn_value_set(flat, b->infos[i]->name, value_at(b, i)))
            return NULL;
    return flat;
}

static tn_value *nested_value(const tn_reader *reader, const batch *b) {
    tn_value **tensors = tn_scope_alloc(reader->stored_count, sizeof *tensors);
    for (int i = 0; tensors && i < b->count; i++)
        if (!(tensors[tn_stored_for(reader, b->infos[i]) - reader->stored] = value_at(b, i)))
            return NULL;
    return tensors ? fill_outline(reader, reader->outline, tensors) : NULL;
}

static tn_value *read_value(const tn_reader *reader, tn_load_options options) {
    options.skip_unsupported &= !reader->outline;
    batch b;
    if (read_batch(reader, reader->infos, tn_reader_count(reader), options, &b))
        return NULL;
    return reader->outline ? nested_value(reader, &b) : flat_value(&b);
}

tn_value *tn_read_value(const tn_reader *reader, const tn_load_options *options) {
    if (tn_check_pointer("load", "reader", reader))
        return NULL;
    tn_scope_begin();
    return tn_scope_end_with_object(read_value(reader, settings(options)));
}

tn_dict *tn_load(const char *path) {
    tn_scope_begin();
    return tn_scope_end_with_object(tn_read_dict(tn_reader_open(path), NULL));
}

tn_value *tn_load_value(const char *path, const tn_load_options *options) {
    tn_scope_begin();
    return tn_scope_end_with_object(tn_read_value(tn_reader_open(path), options));
}

tn_tensor *tn_load_tensor(const char *path, const char *name) {
    tn_scope_begin();
    return tn_scope_end_with(tn_read_tensor(tn_reader_open(path), name, NULL));
}
