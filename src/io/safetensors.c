/* The safetensors format: the length of a header as a little-endian u64, that JSON header, and then
 * each tensor's row-major, little-endian values, with no gaps.
 *
 * What the format cannot say goes into its metadata, under keys that start with OURS: the version
 * of these notes, a nested value (value_json.h), and the dtypes of c128 tensors, which are stored
 * as pairs of F64, and of quantized ones, which are U8. */
#include "core/memory.h"
#include "io/json.h"
#include "io/reader.h"
#include "io/save.h"
#include "io/value_json.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define METADATA "__metadata__"
#define OURS "tenon."
#define VERSION_KEY OURS "format"
#define VERSION "1"
#define VALUE_KEY OURS "value"
#define DTYPE_PREFIX OURS "dtype."
enum { LENGTH_BYTES = 8, WIDEST = 16 };

static const char *const dtype_names[TN_DTYPE_COUNT] = {
    [TN_BOOL] = "BOOL", [TN_I8] = "I8",   [TN_I16] = "I16", [TN_I32] = "I32", [TN_I64] = "I64",
    [TN_U8] = "U8",     [TN_U16] = "U16", [TN_U32] = "U32", [TN_U64] = "U64", [TN_F16] = "F16",
    [TN_BF16] = "BF16", [TN_F32] = "F32", [TN_F64] = "F64", [TN_C64] = "C64", [TN_C128] = "F64"};

/* Until the innermost scope ends; NULL after raising. */
static const char *dtype_key(const char *name) {
    size_t bytes = sizeof DTYPE_PREFIX + strlen(name);
    char *key = tn_scope_alloc(bytes, 1);
    if (key)
        (void)snprintf(key, bytes, DTYPE_PREFIX "%s", name);
    return key;
}

/* Saving */

static tn_status set_text(json_t *metadata, const char *key, const char *text) {
    json_t *json = key && text ? tn_json_text(text, strlen(text)) : NULL;
    return json ? tn_json_set(metadata, key, json) : tn_raised();
}

static tn_status describe_metadata(const tn_save_job *job, json_t *metadata) {
    const char *key;
    for (int i = 0; (key = tn_dict_metadata_key(job->options.metadata, i)); i++) {
        if (tn_after(key, OURS))
            return tn_fail(
                TN_ERROR_BAD_ARGUMENT, "save",
                "the metadata key \"%.200s\" starts with \"" OURS "\", which is reserved", key);
        TN_TRY(set_text(metadata, key, tn_dict_metadata(job->options.metadata, key)));
    }
    size_t theirs = json_object_size(metadata), bytes;
    if (!tn_is_flat(job->value)) {
        const json_t *json = tn_value_to_json(job->value, job->tensors);
        TN_TRY(set_text(metadata, VALUE_KEY, tn_json_print(json, JSON_COMPACT, &bytes)));
    }
    for (int i = 0; i < tn_dict_count(job->tensors); i++) {
        const char *name = tn_dict_name(job->tensors, i);
        tn_quant quant = tn_dict_quant(job->tensors, name);
        if (quant || tn_dict_values(job->tensors).values[i]->dtype == TN_C128)
            TN_TRY(set_text(metadata, dtype_key(name), quant ? tn_quant_name(quant) : "c128"));
    }
    return json_object_size(metadata) > theirs ? set_text(metadata, VERSION_KEY, VERSION) : TN_OK;
}

static json_t *describe_tensor(const tn_tensor *t, int64_t begin) {
    json_t *shape = json_array();
    for (int i = 0; i < t->rank + (t->dtype == TN_C128); i++)
        if (json_array_append_new(shape, json_integer(i < t->rank ? t->shape[i] : 2))) {
            json_decref(shape);
            return NULL;
        }
    return json_pack("{s:s, s:o, s:[II]}", "dtype", dtype_names[t->dtype], "shape", shape,
                     "data_offsets", (json_int_t)begin, (json_int_t)begin + tn_bytes_of(t));
}

/* The header keeps the dictionary's order. The data has the widest elements first, which aligns
 * every tensor for readers that map the file. */
static tn_status describe_tensors(const tn_dict *dict, json_t *header) {
    tn_tensors tensors = tn_dict_values(dict);
    int64_t next[WIDEST + 1] = {0}; /* by element size */
    for (int i = 0; i < tensors.count; i++)
        for (int64_t size = 0; size < tn_itemsize(tensors.values[i]->dtype); size++)
            next[size] += tn_bytes_of(tensors.values[i]);
    for (int i = 0; i < tensors.count; i++) {
        const tn_tensor *t = tensors.values[i];
        const char *name = tn_dict_name(dict, i);
        if (strcmp(name, METADATA) == 0)
            return tn_fail(TN_ERROR_BAD_ARGUMENT, "save", "no tensor may be named \"%s\"", name);
        TN_TRY(tn_json_set(header, name, describe_tensor(t, next[tn_itemsize(t->dtype)])));
        next[tn_itemsize(t->dtype)] += tn_bytes_of(t);
    }
    return TN_OK;
}

static const char *print_header(const tn_save_job *job, size_t *bytes) {
    json_t *header = tn_json_give(json_object()), *metadata = tn_json_give(json_object());
    if (!header || !metadata || describe_metadata(job, metadata) ||
        (json_object_size(metadata) && tn_json_set(header, METADATA, json_incref(metadata))) ||
        describe_tensors(job->tensors, header))
        return NULL;
    return tn_json_print(header, JSON_COMPACT, bytes);
}

static tn_status write_header(const tn_file *file, const tn_save_job *job) {
    size_t bytes = 0;
    tn_scope_begin();
    const char *text = print_header(job, &bytes);
    uint64_t padded = (bytes + 7) / 8 * 8;
    if (text && !tn_file_write(file, &padded, LENGTH_BYTES) && !tn_file_write(file, text, bytes))
        tn_file_write(file, "       ", padded - bytes);
    bool described = text;
    tn_status status = tn_scope_end_status();
    return described ? status : tn_add_context("%s", file->path);
}

tn_status tn_write_safetensors(const tn_file *file, void *context) {
    const tn_save_job *job = context;
    TN_TRY(write_header(file, job));
    tn_tensors tensors = tn_dict_values(job->tensors);
    for (int64_t size = WIDEST; size; size /= 2)
        for (int i = 0; i < tensors.count; i++)
            if (tn_itemsize(tensors.values[i]->dtype) == size)
                TN_TRY(tn_write_values(file, tensors.values[i]));
    return TN_OK;
}

/* Loading */

/* One tensor of the header. */
typedef struct {
    const char *name, *type;
    tn_ints sizes;      /* with room for the last axis of pairs */
    int64_t begin, end; /* in the data */
} entry;

/* The metadata, which says how to take the entries, may follow them. */
typedef struct {
    tn_reader *reader;
    int64_t data_start;
    entry *entries;
    size_t count, capacity;
    tn_arena arena; /* for what the entries point to */
    json_t *metadata;
    const json_t *notes; /* the metadata, if it has ours */
} parser;

static tn_status fail_shape(void) {
    return TN_MALFORMED("the shape is not a list of at most %d sizes", TN_MAX_RANK);
}

static tn_status parse_sizes(parser *p, const json_t *list, tn_ints *sizes) {
    size_t count = json_array_size(list);
    if (!json_is_array(list) || count > TN_MAX_RANK + 1)
        return fail_shape();
    int64_t *values = tn_arena_alloc(&p->arena, count * sizeof *values, NULL);
    if (!values)
        return TN_ERROR_OUT_OF_MEMORY;
    for (size_t i = 0; i < count; i++) {
        const json_t *size = json_array_get(list, i);
        if (!json_is_integer(size) || (values[i] = json_integer_value(size)) < 0)
            return TN_MALFORMED("axis %zu has no whole size from 0 up", i);
    }
    *sizes = (tn_ints){.values = values, .count = (int)count};
    return TN_OK;
}

static tn_status shape_of(tn_ints sizes, bool is_pairs, tn_dims *shape) {
    shape->rank = sizes.count - is_pairs;
    if (shape->rank > TN_MAX_RANK)
        return fail_shape();
    if (is_pairs && (!sizes.count || sizes.values[shape->rank] != 2))
        return TN_MALFORMED("is noted as c128, but its shape does not end in 2");
    memcpy(shape->sizes, sizes.values, (size_t)shape->rank * sizeof *sizes.values);
    return TN_OK;
}

static bool takes_bytes(const tn_dims *shape, int64_t element_bytes, int64_t bytes) {
    int64_t needed = element_bytes;
    for (int i = 0; i < shape->rank; i++)
        if (__builtin_mul_overflow(needed, shape->sizes[i], &needed))
            return false;
    return needed == bytes;
}

static tn_dtype dtype_named(const char *name) {
    tn_dtype dtype = 0;
    while (dtype < TN_DTYPE_COUNT && strcmp(name, dtype_names[dtype]) != 0)
        dtype++;
    return dtype;
}

static tn_status apply_note(const parser *p, const entry *e, tn_dtype *dtype, tn_quant *quant) {
    const char *key = p->notes ? dtype_key(e->name) : "";
    if (!key)
        return TN_ERROR_OUT_OF_MEMORY;
    const char *note = json_string_value(json_object_get(p->notes, key));
    if (note && *dtype == TN_F64 && strcmp(note, "c128") == 0)
        *dtype = TN_C128;
    else if (note && !(*dtype == TN_U8 && (*quant = tn_quant_named(note))))
        return TN_MALFORMED("is %.200s, which does not fit its note \"%.200s\"", e->type, note);
    return TN_OK;
}

static tn_status add_tensor(const parser *p, const entry *e) {
    tn_region region = {{p->reader->source, 0, e->end - e->begin, 0},
                        .narrow = tn_float8_named(e->type)};
    tn_dtype dtype = region.narrow ? TN_BF16 : dtype_named(e->type);
    tn_stored stored = {0};
    tn_dims shape = {0};
    TN_TRY(apply_note(p, e, &dtype, &stored.quant));
    TN_TRY(shape_of(e->sizes, dtype == TN_C128, &shape));
    bool supported = dtype < TN_DTYPE_COUNT;
    if (supported &&
        !takes_bytes(&shape, region.narrow ? 1 : tn_itemsize(dtype), region.extent.bytes))
        return TN_MALFORMED("is %s %s, which does not fit bytes %" PRId64 " to %" PRId64, e->type,
                            tn_ints_text(tn_dims_ints(&shape)).text, e->begin, e->end);
    /* check_offsets refuses one that is past the end. */
    region.extent.offset = p->data_start + tn_least(e->begin, p->reader->source->size);
    if (!(stored.layout = tn_layout_new(&shape, supported ? dtype : TN_U8)) ||
        (supported && !(stored.region = tn_keep_region(p->reader, region))) ||
        ((!supported || region.narrow) && !(stored.type = tn_keep_text(p->reader, e->type))))
        return tn_raised();
    return tn_reader_add(p->reader, e->name, stored);
}

static tn_status parse_entry(parser *p, const char *name, const json_t *description, entry *e) {
    const json_t *offsets = json_object_get(description, "data_offsets");
    const json_t *begin = json_array_get(offsets, 0), *end = json_array_get(offsets, 1);
    e->type = json_string_value(json_object_get(description, "dtype"));
    if (!e->type || json_array_size(offsets) != 2 || !json_is_integer(begin) ||
        !json_is_integer(end))
        return TN_MALFORMED("needs a dtype, a shape and two data_offsets");
    e->begin = json_integer_value(begin), e->end = json_integer_value(end);
    if (e->begin < 0 || e->end < e->begin)
        return TN_MALFORMED("does not fit bytes %" PRId64 " to %" PRId64, e->begin, e->end);
    if (!(e->name = tn_arena_alloc(&p->arena, strlen(name) + 1, name)) ||
        !(e->type = tn_arena_alloc(&p->arena, strlen(e->type) + 1, e->type)))
        return TN_ERROR_OUT_OF_MEMORY;
    return parse_sizes(p, json_object_get(description, "shape"), &e->sizes);
}

static tn_status take_member(void *context, const char *name, json_t *item) {
    parser *p = context;
    if (strcmp(name, METADATA) == 0) {
        if (p->metadata)
            return TN_MALFORMED("the header has %s twice", METADATA);
        return (p->metadata = tn_json_give(json_incref(item))) ? TN_OK : tn_raised();
    }
    TN_TRY(tn_reserve(&p->entries, &p->capacity, p->count + 1, sizeof(entry)));
    return parse_entry(p, name, item, &p->entries[p->count++]) ? tn_add_context("\"%.200s\"", name)
                                                               : TN_OK;
}

static tn_status parse_metadata(parser *p, json_t *metadata) {
    if (metadata && !json_is_object(metadata) && !json_is_null(metadata))
        return TN_MALFORMED("%s is not a JSON object", METADATA);
    const char *key, *version = json_string_value(json_object_get(metadata, VERSION_KEY));
    if (version && strcmp(version, VERSION) != 0)
        return TN_MALFORMED("has version %.20s of Tenon's format, and this is version " VERSION
                            "; a newer Tenon wrote it",
                            version);
    p->notes = version ? metadata : NULL;
    json_t *value;
    json_object_foreach(metadata, key, value) {
        if (!json_is_string(value))
            return TN_MALFORMED("the metadata under \"%.200s\" is not text", key);
        if (!version || !tn_after(key, OURS))
            TN_TRY(tn_value_set(p->reader->metadata, key,
                                tn_value_from_text(json_string_value(value))));
    }
    return TN_OK;
}

static int by_offset(const void *left, const void *right) {
    const entry *a = left, *b = right;
    if (a->begin != b->begin)
        return a->begin < b->begin ? -1 : 1;
    return (a->end > b->end) - (a->end < b->end);
}

/* The entries must cover the data exactly, so a header can claim no more than the file has. */
static tn_status check_offsets(entry *entries, size_t count, int64_t data_bytes) {
    if (count)
        qsort(entries, count, sizeof *entries, by_offset);
    int64_t covered = 0;
    for (size_t i = 0; i < count; covered = entries[i++].end) {
        const entry *e = &entries[i];
        if (e->end > data_bytes)
            return TN_MALFORMED("is cut off: \"%.200s\" ends at byte %" PRId64
                                " of the data, which has %" PRId64,
                                e->name, e->end, data_bytes);
        if (e->begin != covered)
            return TN_MALFORMED("\"%.200s\" starts at byte %" PRId64
                                ", but the data before it ends at %" PRId64,
                                e->name, e->begin, covered);
    }
    if (covered != data_bytes)
        return TN_MALFORMED("has %" PRId64 " bytes after its last tensor", data_bytes - covered);
    return TN_OK;
}

static tn_status parse_outline(tn_reader *reader, const char *text) {
    const json_t *json = tn_json_parse(text, strlen(text), true, VALUE_KEY);
    reader->outline = json ? tn_retain(tn_value_from_json(json, reader->layouts)) : NULL;
    return reader->outline ? TN_OK : tn_raised();
}

static tn_status parse_header(parser *p, const char *text, size_t bytes) {
    TN_TRY(tn_json_parse_members(text, bytes, "the header", take_member, p));
    TN_TRY(parse_metadata(p, p->metadata));
    for (size_t i = 0; i < p->count; i++)
        if (add_tensor(p, &p->entries[i]))
            return tn_add_context("\"%.200s\"", p->entries[i].name);
    TN_TRY(check_offsets(p->entries, p->count, p->reader->source->size - p->data_start));
    const char *outline = json_string_value(json_object_get(p->notes, VALUE_KEY));
    return outline ? parse_outline(p->reader, outline) : TN_OK;
}

tn_status tn_parse_safetensors(tn_reader *reader) {
    tn_cursor *cursor = tn_cursor_new(tn_rest_of(reader->source, LENGTH_BYTES));
    uint64_t length;
    TN_TRY(tn_check_fault(tn_source_read(reader->source, 0, &length, LENGTH_BYTES)));
    const char *text = cursor ? tn_take_bytes(cursor, length, "the header") : NULL;
    if (!text)
        return tn_raised();
    parser p = {.reader = reader, .data_start = LENGTH_BYTES + (int64_t)length};
    tn_status status = parse_header(&p, text, length);
    tn_free(p.entries);
    tn_arena_free(&p.arena);
    return status;
}
