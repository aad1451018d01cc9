/* The safetensors format: the length of a header as a little-endian u64, that JSON header, and then
 * each tensor's row-major, little-endian values, with no gaps. */
#include "core/memory.h"
#include "core/tensor.h"
#include "io/file.h"

#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <tenon/autograd.h>
#include <tenon/io.h>
#include <tenon/view.h>

#define METADATA "__metadata__"
enum { LENGTH_BYTES = 8, MAX_HEADER_BYTES = 100000000 };

/* The format has no c128. */
static const char *const dtype_names[TN_DTYPE_COUNT] = {
    [TN_BOOL] = "BOOL", [TN_I8] = "I8",   [TN_I16] = "I16", [TN_I32] = "I32", [TN_I64] = "I64",
    [TN_U8] = "U8",     [TN_U16] = "U16", [TN_U32] = "U32", [TN_U64] = "U64", [TN_F16] = "F16",
    [TN_BF16] = "BF16", [TN_F32] = "F32", [TN_F64] = "F64", [TN_C64] = "C64"};

/* Saving */

static json_t *describe_tensor(const tn_tensor *t, int64_t begin, int64_t end) {
    json_t *shape = json_array();
    for (int i = 0; i < t->rank; i++)
        if (json_array_append_new(shape, json_integer(t->shape[i]))) {
            json_decref(shape);
            return NULL;
        }
    return json_pack("{s:s, s:o, s:[II]}", "dtype", dtype_names[t->dtype], "shape", shape,
                     "data_offsets", (json_int_t)begin, (json_int_t)end);
}

static tn_status check_savable(const tn_file *file, const char *name, const tn_tensor *t) {
    if (strcmp(name, METADATA) == 0)
        return tn_fail(TN_ERROR_BAD_ARGUMENT, file->op, "%s: no tensor may be named \"%s\"",
                       file->path, name);
    if (tn_is_meta(t))
        return tn_fail(TN_ERROR_META_TENSOR, file->op, "%s: \"%s\" is a meta tensor, with no data",
                       file->path, name);
    if (!dtype_names[t->dtype])
        return tn_fail(TN_ERROR_UNSUPPORTED_DTYPE, file->op,
                       "%s: \"%s\" is %s, which safetensors lacks; save its tn_view_as_real",
                       file->path, name, tn_dtype_name(t->dtype));
    return TN_OK;
}

/* Jansson does not say which of the two it was. */
static tn_status fail_text(const tn_file *file, const char *what, int place) {
    return tn_fail(TN_ERROR_BAD_ARGUMENT, file->op, "%s: %s %d is not UTF-8, or memory ran out",
                   file->path, what, place);
}

static tn_status describe_metadata(const tn_file *file, const tn_dict *dict, json_t *header) {
    if (!tn_dict_metadata_key(dict, 0))
        return TN_OK;
    json_t *metadata = json_object();
    if (json_object_set_new(header, METADATA, metadata))
        return tn_fail_no_memory();
    const char *key;
    for (int i = 0; (key = tn_dict_metadata_key(dict, i)); i++)
        if (json_object_set_new(metadata, key, json_string(tn_dict_metadata(dict, key))))
            return fail_text(file, "metadata entry", i);
    return TN_OK;
}

/* The header keeps the dictionary's order. The data has the widest elements first, which aligns
 * every tensor for readers that map the file. */
static tn_status describe_tensors(const tn_file *file, const tn_dict *dict, json_t *header) {
    tn_tensors tensors = tn_dict_values(dict);
    int64_t next[sizeof(int64_t) + 1] = {0}; /* by element size */
    for (int i = 0; i < tensors.count; i++) {
        const tn_tensor *t = tensors.values[i];
        TN_TRY(check_savable(file, tn_dict_name(dict, i), t));
        for (int64_t size = 0; size < tn_itemsize(t->dtype); size++)
            if (__builtin_add_overflow(next[size], t->count * tn_itemsize(t->dtype), &next[size]))
                return tn_fail(TN_ERROR_OVERFLOW, file->op, "%s: the tensors exceed 2^63 bytes",
                               file->path);
    }
    for (int i = 0; i < tensors.count; i++) {
        const tn_tensor *t = tensors.values[i];
        int64_t size = tn_itemsize(t->dtype), begin = next[size];
        next[size] += t->count * size;
        if (json_object_set_new(header, tn_dict_name(dict, i),
                                describe_tensor(t, begin, next[size])))
            return fail_text(file, "the name of tensor", i);
    }
    return TN_OK;
}

static tn_status write_header(const tn_file *file, const json_t *header) {
    size_t length = json_dumpb(header, NULL, 0, JSON_COMPACT);
    uint64_t padded = (length + 7) / 8 * 8;
    if (padded > MAX_HEADER_BYTES)
        return tn_fail(TN_ERROR_OVERFLOW, file->op, "%s: the header has %zu bytes, and may have %d",
                       file->path, length, MAX_HEADER_BYTES);
    char *text = tn_malloc(LENGTH_BYTES + padded);
    if (!text)
        return TN_ERROR_OUT_OF_MEMORY;
    memcpy(text, &padded, LENGTH_BYTES);
    memset(text + LENGTH_BYTES, ' ', padded);
    bool whole = length && json_dumpb(header, text + LENGTH_BYTES, length, JSON_COMPACT) == length;
    tn_status status =
        whole ? tn_file_write(file, text, LENGTH_BYTES + padded) : tn_fail_no_memory();
    tn_free(text);
    return status;
}

static tn_status write_values(const tn_file *file, tn_tensor *t) {
    tn_scope_begin();
    const void *data = t->count ? tn_data(tn_contiguous(tn_detach(t))) : NULL;
    if (data)
        tn_file_write(file, data, (size_t)(t->count * tn_itemsize(t->dtype)));
    return tn_scope_end_status();
}

static tn_status write_safetensors(const tn_file *file, void *context) {
    const tn_dict *dict = context;
    json_t *header = json_object();
    tn_status status = header ? describe_metadata(file, dict, header) : tn_fail_no_memory();
    if (!status)
        status = describe_tensors(file, dict, header);
    if (!status)
        status = write_header(file, header);
    json_decref(header);
    tn_tensors tensors = tn_dict_values(dict);
    for (int64_t size = sizeof(int64_t); size; size /= 2)
        for (int i = 0; i < tensors.count && !status; i++)
            if (tn_itemsize(tensors.values[i]->dtype) == size)
                status = write_values(file, tensors.values[i]);
    return status;
}

tn_status tn_save(const char *path, const tn_dict *tensors) {
    TN_TRY(tn_check_pointer("save", "tensors", tensors));
    return tn_write_file("save", path, write_safetensors, (void *)tensors);
}

/* Loading */

/* An 8-bit float. Each is widened to bf16, which holds all their values. */
typedef struct {
    const char *name;
    int fraction_bits; /* with none there is no sign and no zero either */
    int bias;
    enum { LIKE_IEEE, LAST_IS_NAN, MINUS_ZERO_IS_NAN } specials;
} float8;

static const float8 float8s[] = {{"F8_E5M2", 2, 15, LIKE_IEEE},
                                 {"F8_E4M3", 3, 7, LAST_IS_NAN},
                                 {"F8_E5M2FNUZ", 2, 16, MINUS_ZERO_IS_NAN},
                                 {"F8_E4M3FNUZ", 3, 8, MINUS_ZERO_IS_NAN},
                                 {"F8_E8M0", 0, 127, LAST_IS_NAN}};

static float float8_value(const float8 *type, int byte) {
    if (!type->fraction_bits)
        return byte == 0xff ? NAN : ldexpf(1, byte - type->bias);
    int one = 1 << type->fraction_bits, magnitude = byte & 0x7f;
    int exponent = magnitude / one, fraction = magnitude % one;
    float sign = byte & 0x80 ? -1.0F : 1.0F;
    if (type->specials == LIKE_IEEE && exponent == 0x7f / one)
        return fraction ? NAN : sign * INFINITY;
    if (type->specials == MINUS_ZERO_IS_NAN ? byte == 0x80 : magnitude == 0x7f)
        return NAN;
    int significand = exponent ? one + fraction : 2 * fraction;
    return sign * ldexpf((float)significand, exponent - type->bias - type->fraction_bits);
}

/* Widens the bytes at the start of `data` in place, and so from the last. */
static void widen_float8(const float8 *type, void *data, int64_t count) {
    uint16_t table[256];
    for (int byte = 0; byte < 256; byte++) {
        float value = float8_value(type, byte);
        uint32_t bits;
        memcpy(&bits, &value, sizeof bits);
        table[byte] = (uint16_t)(bits >> 16);
    }
    for (int64_t i = count - 1; i >= 0; i--)
        ((uint16_t *)data)[i] = table[((const uint8_t *)data)[i]];
}

/* One tensor of the header. */
typedef struct {
    const char *name;
    tn_tensor *tensor; /* without storage until the whole header has been checked */
    const float8 *narrow;
    int64_t begin, end;
} entry;

static tn_status parse_dtype(const tn_file *file, const char *name, entry *e, tn_dtype *dtype) {
    for (*dtype = 0; *dtype < TN_DTYPE_COUNT; (*dtype)++)
        if (dtype_names[*dtype] && strcmp(name, dtype_names[*dtype]) == 0)
            return TN_OK;
    *dtype = TN_BF16;
    for (size_t i = 0; i < sizeof float8s / sizeof *float8s; i++)
        if (strcmp(name, float8s[i].name) == 0) {
            e->narrow = &float8s[i];
            return TN_OK;
        }
    return tn_fail(TN_ERROR_UNSUPPORTED_DTYPE, file->op,
                   "%s: \"%s\" has the dtype %s, which Tenon cannot read", file->path, e->name,
                   name);
}

static tn_status parse_shape(const tn_file *file, const json_t *list, const entry *e,
                             tn_dims *shape) {
    if (!json_is_array(list) || json_array_size(list) > TN_MAX_RANK)
        return TN_FAIL_FORMAT(file, "the shape of \"%s\" is not a list of at most %d sizes",
                              e->name, TN_MAX_RANK);
    shape->rank = (int)json_array_size(list);
    for (int i = 0; i < shape->rank; i++) {
        const json_t *size = json_array_get(list, (size_t)i);
        if (!json_is_integer(size) || json_integer_value(size) < 0)
            return TN_FAIL_FORMAT(file, "axis %d of \"%s\" has no whole size from 0 up", i,
                                  e->name);
        shape->sizes[i] = json_integer_value(size);
    }
    return TN_OK;
}

static bool takes_bytes(const tn_dims *shape, int64_t element_bytes, int64_t bytes) {
    int64_t needed = element_bytes;
    for (int i = 0; i < shape->rank; i++)
        if (__builtin_mul_overflow(needed, shape->sizes[i], &needed))
            return false;
    return needed == bytes;
}

static tn_status parse_entry(const tn_file *file, json_t *description, entry *e) {
    const char *dtype_name;
    json_t *sizes;
    json_int_t begin, end;
    json_error_t error;
    if (json_unpack_ex(description, &error, 0, "{s:s, s:o, s:[II!]}", "dtype", &dtype_name, "shape",
                       &sizes, "data_offsets", &begin, &end))
        return TN_FAIL_FORMAT(file, "\"%s\" needs a dtype, a shape and two data_offsets: %s",
                              e->name, error.text);
    tn_dtype dtype;
    tn_dims shape = {0};
    TN_TRY(parse_dtype(file, dtype_name, e, &dtype));
    TN_TRY(parse_shape(file, sizes, e, &shape));
    if (begin < 0 || end < begin ||
        !takes_bytes(&shape, e->narrow ? 1 : tn_itemsize(dtype), end - begin))
        return TN_FAIL_FORMAT(file, "\"%s\" is %s %s, which does not fit bytes %lld to %lld",
                              e->name, dtype_name, tn_ints_text(tn_dims_ints(&shape)).text, begin,
                              end);
    e->begin = begin;
    e->end = end;
    e->tensor = tn_give(tn_tensor_new(file->op, tn_dims_ints(&shape), dtype, NULL));
    return e->tensor ? TN_OK : tn_add_context("%s: \"%s\"", file->path, e->name);
}

static tn_status parse_metadata(const tn_file *file, json_t *metadata, tn_dict *dict) {
    if (!json_is_object(metadata) && !json_is_null(metadata))
        return TN_FAIL_FORMAT(file, "%s is not a JSON object", METADATA);
    const char *key;
    json_t *value;
    json_object_foreach(metadata, key, value) {
        if (!json_is_string(value))
            return TN_FAIL_FORMAT(file, "the metadata under \"%s\" is not text", key);
        TN_TRY(tn_dict_set_metadata(dict, key, json_string_value(value)));
    }
    return TN_OK;
}

static int by_offset(const void *left, const void *right) {
    const entry *a = left, *b = right;
    if (a->begin != b->begin)
        return a->begin < b->begin ? -1 : 1;
    return (a->end > b->end) - (a->end < b->end);
}

/* Sorted entries must cover the data exactly, so a header can claim no more than the file has. */
static tn_status check_offsets(const tn_file *file, const entry *entries, int count,
                               int64_t data_bytes) {
    int64_t covered = 0;
    for (const entry *e = entries; e < entries + count; covered = e++->end) {
        if (e->end > data_bytes)
            return TN_FAIL_FORMAT(
                file, "is cut off: \"%s\" ends at byte %" PRId64 " of the data, which has %" PRId64,
                e->name, e->end, data_bytes);
        if (e->begin != covered)
            return TN_FAIL_FORMAT(
                file, "\"%s\" starts at byte %" PRId64 ", but the data before it ends at %" PRId64,
                e->name, e->begin, covered);
    }
    if (covered != data_bytes)
        return TN_FAIL_FORMAT(file, "has %" PRId64 " bytes after its last tensor",
                              data_bytes - covered);
    return TN_OK;
}

static tn_status read_values(const tn_file *file, const entry *e) {
    tn_tensor *t = e->tensor;
    TN_TRY(tn_tensor_allocate(t, TN_CPU));
    uint8_t *data = (uint8_t *)t->storage->data;
    TN_TRY(tn_file_read(file, data, (size_t)(e->end - e->begin)));
    if (e->narrow)
        widen_float8(e->narrow, data, t->count);
    if (t->dtype == TN_BOOL)
        for (int64_t i = 0, count = t->count; i < count; i++)
            data[i] = data[i] != 0;
    return TN_OK;
}

static tn_status read_tensors(const tn_file *file, json_t *header, int64_t data_bytes,
                              entry *entries, tn_dict *dict) {
    int count = 0;
    const char *name;
    json_t *description;
    json_object_foreach(header, name, description) {
        if (strcmp(name, METADATA) == 0) {
            TN_TRY(parse_metadata(file, description, dict));
            continue;
        }
        entry *e = &entries[count++];
        e->name = name;
        TN_TRY(parse_entry(file, description, e));
        TN_TRY(tn_dict_set(dict, name, e->tensor));
    }
    qsort(entries, (size_t)count, sizeof *entries, by_offset);
    TN_TRY(check_offsets(file, entries, count, data_bytes));
    for (int i = 0; i < count; i++)
        TN_TRY(read_values(file, &entries[i]));
    return TN_OK;
}

/* Any other kind of file shows as an absurd length. These are the usual ones. */
static const char *other_format(const char start[LENGTH_BYTES]) {
    static const char *const formats[][2] = {{"version ", "a Git LFS pointer"},
                                             {"<", "an HTML or XML page"},
                                             {"PK\3\4", "a zip archive, as .pt and .npz files are"},
                                             {"\x93NUMPY", "a .npy file"},
                                             {"GGUF", "a GGUF file"}};
    for (size_t i = 0; i < sizeof formats / sizeof *formats; i++)
        if (strncmp(start, formats[i][0], strlen(formats[i][0])) == 0)
            return formats[i][1];
    return NULL;
}

static tn_status read_header_length(const tn_file *file, uint64_t *length) {
    TN_TRY(tn_file_read(file, length, LENGTH_BYTES));
    if (*length > MAX_HEADER_BYTES) {
        const char *format = other_format((const char *)length);
        if (format)
            return TN_FAIL_FORMAT(file, "is not safetensors: it starts like %s", format);
        return TN_FAIL_FORMAT(
            file, "is not safetensors: its header would have %" PRIu64 " bytes, and may have %d",
            *length, MAX_HEADER_BYTES);
    }
    if ((int64_t)*length > file->size - LENGTH_BYTES)
        return TN_FAIL_FORMAT(
            file, "is cut off: its header has %" PRIu64 " bytes, but the file has %" PRId64,
            *length, file->size);
    return TN_OK;
}

static tn_status parse_header(const tn_file *file, const char *text, size_t length,
                              json_t **header) {
    json_error_t error;
    *header = json_loadb(text, length, JSON_REJECT_DUPLICATES, &error);
    if (json_is_object(*header))
        return TN_OK;
    if (!*header && json_error_code(&error) == json_error_out_of_memory)
        return tn_fail_no_memory();
    return TN_FAIL_FORMAT(file, "the header is not a JSON object: %s, at byte %d of it",
                          *header ? "a list" : error.text, *header ? 0 : error.position);
}

static tn_status read_header(const tn_file *file, size_t length, json_t **header) {
    char *text = tn_malloc(length + 1);
    tn_status status = text ? tn_file_read(file, text, length) : TN_ERROR_OUT_OF_MEMORY;
    if (!status)
        status = parse_header(file, text, length, header);
    tn_free(text);
    return status;
}

static tn_status read_safetensors(const tn_file *file, void *dict) {
    uint64_t length;
    TN_TRY(read_header_length(file, &length));
    json_t *header = NULL;
    tn_status status = read_header(file, length, &header);
    if (!status) {
        int64_t data_bytes = file->size - LENGTH_BYTES - (int64_t)length;
        entry *entries = tn_calloc(json_object_size(header) + 1, sizeof *entries);
        status = entries ? read_tensors(file, header, data_bytes, entries, dict)
                         : TN_ERROR_OUT_OF_MEMORY;
        tn_free(entries);
    }
    json_decref(header);
    return status;
}

tn_dict *tn_load(const char *path) {
    tn_scope_begin();
    tn_dict *dict = tn_dict_new();
    if (dict)
        tn_read_file("load", path, read_safetensors, dict);
    return tn_scope_end_with_object(dict);
}
