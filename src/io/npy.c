/* NumPy's formats. An npy file is a magic, a version, the length of a header, that header as a
 * Python literal, and the elements. An npz file is a zip archive of those. */
#include "io/archive.h"
#include "io/save.h"

#include <inttypes.h>
#include <string.h>

#define MAGIC "\x93NUMPY"
enum { MAGIC_BYTES = 6, ALIGNMENT = 64, MAX_WRITTEN_HEADER = 128 + 21 * TN_MAX_RANK };

/* NumPy has no bf16. */
static const char *const type_codes[TN_DTYPE_COUNT] = {
    [TN_BOOL] = "b1", [TN_I8] = "i1",  [TN_I16] = "i2", [TN_I32] = "i4",  [TN_I64] = "i8",
    [TN_U8] = "u1",   [TN_U16] = "u2", [TN_U32] = "u4", [TN_U64] = "u8",  [TN_F16] = "f2",
    [TN_F32] = "f4",  [TN_F64] = "f8", [TN_C64] = "c8", [TN_C128] = "c16"};

/* Loading */

typedef struct {
    char type[32];
    bool is_record, has_order, fortran_order, has_shape;
    tn_dims shape;
} header;

static bool scan_text(tn_scanner *s, char text[32]) {
    if (!tn_accept(s, "'") && !tn_accept(s, "\""))
        return false;
    const char *close = memchr(s->at, s->at[-1], (size_t)tn_least(s->end - s->at, 32));
    if (!close)
        return false;
    memcpy(text, s->at, (size_t)(close - s->at));
    text[close - s->at] = 0;
    s->at = close + 1;
    return true;
}

static bool scan_size(tn_scanner *s, int64_t *size) {
    tn_skip_spaces(s);
    const char *start = s->at;
    for (*size = 0; s->at < s->end && *s->at >= '0' && *s->at <= '9'; s->at++)
        if (__builtin_mul_overflow(*size, 10, size) ||
            __builtin_add_overflow(*size, *s->at - '0', size))
            return false;
    bool found = s->at > start;
    tn_accept(s, "L"); /* as Python 2 wrote it */
    return found;
}

static bool scan_shape(tn_scanner *s, tn_dims *shape) {
    shape->rank = 0;
    if (!tn_accept(s, "("))
        return false;
    while (!tn_accept(s, ")")) {
        if (shape->rank == TN_MAX_RANK || !scan_size(s, &shape->sizes[shape->rank++]))
            return false;
        if (!tn_accept(s, ","))
            return tn_accept(s, ")");
    }
    return true;
}

/* Passes over a record's list of fields, whose names may hold brackets. */
static bool skip_fields(tn_scanner *s) {
    char quote = 0;
    for (int64_t depth = 1; depth && s->at < s->end; s->at++)
        if (quote && *s->at == '\\' && s->at + 1 < s->end)
            s->at++;
        else if (quote)
            quote = *s->at == quote ? 0 : quote;
        else if (*s->at == '\'' || *s->at == '"')
            quote = *s->at;
        else
            depth += (*s->at == '[') - (*s->at == ']');
    return s->at < s->end;
}

static bool scan_entry(tn_scanner *s, header *h) {
    char key[32];
    if (!scan_text(s, key) || !tn_accept(s, ":"))
        return false;
    if (strcmp(key, "descr") == 0)
        return (h->is_record = tn_accept(s, "[")) ? skip_fields(s) : scan_text(s, h->type);
    if (strcmp(key, "fortran_order") == 0)
        return (h->has_order = (h->fortran_order = tn_accept(s, "True")) || tn_accept(s, "False"));
    return strcmp(key, "shape") == 0 && (h->has_shape = scan_shape(s, &h->shape));
}

static bool scan_header(tn_scanner *s, header *h) {
    if (!tn_accept(s, "{"))
        return false;
    for (bool more = true; !tn_accept(s, "}"); more = tn_accept(s, ","))
        if (!more || !scan_entry(s, h))
            return false;
    tn_skip_spaces(s);
    return s->at == s->end && h->has_order && h->has_shape && (h->is_record || *h->type);
}

static tn_status read_header(tn_cursor *cursor, header *h) {
    const char *start = tn_take_bytes(cursor, MAGIC_BYTES + 2, "the start of an array");
    if (!start)
        return tn_raised();
    if (memcmp(start, MAGIC, MAGIC_BYTES) != 0)
        return TN_MALFORMED("is not an npy array");
    int major = (uint8_t)start[MAGIC_BYTES], minor = (uint8_t)start[MAGIC_BYTES + 1];
    if (major < 1 || major > 3 || minor)
        return TN_MALFORMED("is npy version %d.%d; 1.0, 2.0 and 3.0 are read", major, minor);
    uint64_t length;
    TN_TRY(tn_take_unsigned(cursor, major == 1 ? 2 : 4, "the header's length", &length));
    const char *text = tn_take_bytes(cursor, length, "the header");
    if (!text)
        return tn_raised();
    tn_scanner s = {text, text + length};
    if (!scan_header(&s, h))
        return TN_MALFORMED("the header is not a dictionary of descr, fortran_order and a shape of "
                            "at most %d sizes, at byte %td of it",
                            TN_MAX_RANK, s.at - text);
    return TN_OK;
}

static const char *without_order(const char *type) {
    return type + (*type && strchr("<>|=", *type));
}

static tn_dtype dtype_of(const header *h) {
    tn_dtype dtype = h->is_record ? TN_DTYPE_COUNT : 0;
    while (dtype < TN_DTYPE_COUNT &&
           !(type_codes[dtype] && strcmp(without_order(h->type), type_codes[dtype]) == 0))
        dtype++;
    return dtype;
}

static tn_text unsupported_name(const header *h) {
    static const char *const kinds[] = {
        "Oobject",   "Ustring",    "Sbytes",       "Vvoid",
        "Mdatetime", "mtimedelta", "flong double", "ccomplex long double"};
    tn_text name;
    (void)snprintf(name.text, sizeof name.text, "%s", h->is_record ? "record" : h->type);
    for (size_t i = 0; !h->is_record && i < sizeof kinds / sizeof *kinds; i++)
        if (*without_order(h->type) == *kinds[i])
            (void)snprintf(name.text, sizeof name.text, "%s (%s)", kinds[i] + 1, h->type);
    return name;
}

static tn_status add_unsupported(tn_reader *reader, const char *name, const tn_dims *shape,
                                 const char *type) {
    tn_stored stored = {tn_layout_new(shape, TN_U8), NULL, tn_keep_text(reader, type), 0};
    return stored.layout && stored.type ? tn_reader_add(reader, name, stored) : tn_raised();
}

/* NumPy reads the first of several arrays that were saved into one open file, so bytes may follow
 * the elements, unless a checksum covers them. */
static tn_status add_array(tn_reader *reader, const char *name, tn_region region) {
    tn_cursor *cursor = tn_cursor_new(region.extent);
    header h = {0};
    TN_TRY(cursor ? read_header(cursor, &h) : TN_ERROR_OUT_OF_MEMORY);
    tn_dtype dtype = dtype_of(&h);
    if (dtype == TN_DTYPE_COUNT)
        return add_unsupported(reader, name, &h.shape, unsupported_name(&h).text);
    int64_t reversed[TN_MAX_RANK];
    for (int i = 0; i < h.shape.rank; i++)
        reversed[i] = h.shape.rank - 1 - i;
    tn_tensor *layout = tn_give(
        tn_tensor_new("load", tn_dims_ints(&h.shape), dtype, h.fortran_order ? reversed : NULL));
    if (!layout)
        return tn_raised();
    region.skip = cursor->position;
    region.swapped = *h.type == '>';
    int64_t bytes = tn_bytes_of(layout), left = region.extent.bytes - region.skip;
    if (bytes > left || (region.has_checksum && bytes < left))
        return TN_MALFORMED("%s: %s %s takes %" PRId64 " bytes, and %" PRId64 " follow the header",
                            bytes > left ? "is cut off" : "is too long", tn_dtype_name(dtype),
                            TN_SHAPE_TEXT(layout), bytes, left);
    const tn_region *kept = tn_keep_region(reader, region);
    return kept ? tn_reader_add(reader, name, (tn_stored){layout, kept, NULL, 0}) : tn_raised();
}

tn_status tn_parse_npy(tn_reader *reader) {
    TN_TRY(add_array(reader, TN_LONE_NAME, (tn_region){.extent = tn_rest_of(reader->source, 0)}));
    reader->outline = tn_retain(tn_value_from_tensor(reader->stored->layout));
    return reader->outline ? TN_OK : tn_raised();
}

/* Folders, and what macOS adds when it packs one. */
static bool is_clutter(const char *name) {
    return tn_ends_with(name, "/") || tn_after(name, "__MACOSX/") ||
           tn_ends_with(name, ".DS_Store");
}

static tn_status add_member(tn_reader *reader, const char *file, tn_region region) {
    if (!tn_ends_with(file, ".npy"))
        return TN_MALFORMED(
            "is not an array, so the archive is neither npz nor a PyTorch checkpoint");
    tn_scope_begin();
    size_t bytes = strlen(file) - strlen(".npy") + 1;
    char *name = tn_scope_alloc(bytes, 1);
    if (name) {
        (void)snprintf(name, bytes, "%s", file);
        add_array(reader, name, region);
    }
    return tn_scope_end_status();
}

tn_status tn_parse_npz(tn_reader *reader, const tn_archive *archive) {
    for (int i = 0; i < archive->names.count; i++) {
        const char *file = archive->names.list[i];
        if (!is_clutter(file) && add_member(reader, file, archive->members[i]))
            return tn_add_context("\"%.200s\"", file);
    }
    return TN_OK;
}

/* Saving */

/* Gives the length of the header, which is padded so that the elements are aligned. */
static size_t print_header(char text[MAX_WRITTEN_HEADER], const tn_tensor *t) {
    enum { START = MAGIC_BYTES + 4 };
    size_t used = START;
#define PRINT(...) (used += (size_t)snprintf(text + used, MAX_WRITTEN_HEADER - used, __VA_ARGS__))
    PRINT("{'descr': '%c%s', 'fortran_order': False, 'shape': (",
          tn_itemsize(t->dtype) == 1 ? '|' : '<', type_codes[t->dtype]);
    for (int i = 0; i < t->rank; i++)
        PRINT("%s%" PRId64, i ? ", " : "", t->shape[i]);
    PRINT("%s), }", t->rank == 1 ? "," : "");
    PRINT("%*s", (int)(ALIGNMENT - used % ALIGNMENT), "\n");
#undef PRINT
    uint16_t length = (uint16_t)(used - START);
    memcpy(text, MAGIC "\1", MAGIC_BYTES + 2);
    memcpy(text + MAGIC_BYTES + 2, &length, sizeof length);
    return used;
}

/* The tensor in a value, or a 0-d one for a number. NULL after raising. */
static tn_tensor *array_of(const tn_save_job *job, const char *name, const tn_value *value) {
    if (value->kind == TN_VALUE_BOOL || value->kind == TN_VALUE_NUMBER) {
        tn_tensor *t = tn_from_number(value->number, tn_number_dtype(value));
        return t->error ? NULL : t;
    }
    if (value->kind != TN_VALUE_TENSOR)
        TN_FAIL_SAVE(
            job, TN_ERROR_BAD_ARGUMENT,
            "\"%.200s\" is %s, but npy holds a tensor and npz named ones; save as .safetensors",
            name, tn_kind_phrase(value));
    else if (value->quant || !type_codes[value->tensor->dtype])
        TN_FAIL_SAVE(
            job, TN_ERROR_UNSUPPORTED_DTYPE,
            "\"%.200s\" is %s, which NumPy lacks; convert it to f32, or save as .safetensors", name,
            value->quant ? tn_quant_name(value->quant) : tn_dtype_name(value->tensor->dtype));
    else
        return value->tensor;
    return NULL;
}

tn_status tn_write_npy(const tn_file *file, void *context) {
    const tn_save_job *job = context;
    bool is_lone = tn_is_flat(job->value) && job->value->count == 1;
    if (tn_is_flat(job->value) && !is_lone)
        return TN_FAIL_SAVE(job, TN_ERROR_BAD_ARGUMENT,
                            "npy holds one tensor, not %d; save as .npz or .safetensors",
                            tn_value_count(job->value));
    tn_tensor *t = array_of(job, TN_LONE_NAME, is_lone ? tn_value_at(job->value, 0) : job->value);
    if (!t)
        return tn_raised();
    char text[MAX_WRITTEN_HEADER];
    TN_TRY(tn_file_write(file, text, print_header(text, t)));
    return tn_write_values(file, t);
}

static tn_status describe_member(const tn_save_job *job, const char *name, const tn_value *value,
                                 tn_member *member) {
    if (!(member->tensor = array_of(job, name, value)))
        return tn_raised();
    char text[MAX_WRITTEN_HEADER];
    size_t bytes = member->header_bytes = print_header(text, member->tensor);
    size_t name_bytes = strlen(name) + sizeof ".npy";
    if (name_bytes > UINT16_MAX || tn_after(name, "__MACOSX/"))
        return TN_FAIL_SAVE(job, TN_ERROR_BAD_ARGUMENT, "\"%.200s\" cannot be a name in an archive",
                            name);
    char *kept = tn_scope_alloc(bytes + name_bytes, 1);
    if (!kept)
        return TN_ERROR_OUT_OF_MEMORY;
    member->header = memcpy(kept, text, bytes);
    member->name = kept + bytes;
    (void)snprintf(kept + bytes, name_bytes, "%s.npy", name);
    return TN_OK;
}

tn_status tn_write_npz(const tn_file *file, void *context) {
    const tn_save_job *job = context;
    bool named = job->value->kind == TN_VALUE_DICT;
    int count = named ? job->value->count : 1;
    tn_member *members = tn_scope_alloc((size_t)count, sizeof *members);
    if (!members)
        return TN_ERROR_OUT_OF_MEMORY;
    if (!named)
        TN_TRY(describe_member(job, TN_LONE_NAME, job->value, members));
    for (int i = 0; named && i < count; i++) {
        const tn_value *key = tn_value_key_at(job->value, i);
        if (key->kind != TN_VALUE_TEXT)
            return TN_FAIL_SAVE(job, TN_ERROR_BAD_ARGUMENT, "a key is %s, but npz has only names",
                                tn_kind_phrase(key));
        TN_TRY(describe_member(job, key->bytes, tn_value_at(job->value, i), &members[i]));
    }
    return tn_write_archive(file, members, count, job->options.compress);
}
