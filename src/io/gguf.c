/* The GGUF format: a magic, a version, two counts, typed metadata, a description of each tensor,
 * and then their aligned data. Either byte order is read. */
#include "io/reader.h"
#include "io/save.h"

#include <inttypes.h>
#include <string.h>

enum { TEXT_TYPE = 8, ARRAY_TYPE = 9, TYPE_COUNT = 13, DEFAULT_ALIGNMENT = 32 };
/* The fewest bytes that each can take, which bounds how many a file can have. */
enum { TEXT_BYTES = 8, ENTRY_BYTES = 13, DESCRIPTION_BYTES = 24 };

/* Of metadata, by their codes. */
static const tn_dtype number_types[TYPE_COUNT] = {
    TN_U8, TN_I8, TN_U16, TN_I16, TN_U32, TN_I32, TN_F32, TN_BOOL, [10] = TN_U64, TN_I64, TN_F64};

/* Of tensors. A code with neither a dtype here nor a format is not read. */
enum { TENSOR_CODES = 42 };
static const tn_dtype plain_types[TENSOR_CODES] = {TN_F32, TN_F16, [24] = TN_I8, TN_I16,
                                                   TN_I32, TN_I64, TN_F64,       [30] = TN_BF16};
static const tn_quant quantized_types[TENSOR_CODES] = {
    [2] = TN_Q4_0, TN_Q4_1, [6] = TN_Q5_0, TN_Q5_1, TN_Q8_0, [12] = TN_Q4_K, TN_Q5_K, TN_Q6_K};
/* clang-format off */
static const char *const other_types[TENSOR_CODES] = {
    [9] = "Q8_1", "Q2_K", "Q3_K", [15] = "Q8_K", "IQ2_XXS", "IQ2_XS", "IQ3_XXS", "IQ1_S", "IQ4_NL",
    "IQ3_S", "IQ2_S", "IQ4_XS", [29] = "IQ1_M", [34] = "TQ1_0", "TQ2_0", [39] = "MXFP4", "NVFP4", "Q1_0"};
/* clang-format on */

/* Metadata. These functions give values to the scope, or NULL after raising. */

static tn_value *take_text(tn_cursor *cursor, const char *what) {
    uint64_t length;
    const char *text =
        tn_take_unsigned(cursor, 8, what, &length) ? NULL : tn_take_bytes(cursor, length, what);
    return text ? tn_value_from_bytes(TN_VALUE_TEXT, text, length) : NULL;
}

static tn_value *take_name(tn_cursor *cursor) {
    tn_value *name = take_text(cursor, "a name");
    if (!name || tn_is_name(name))
        return name;
    TN_MALFORMED("the name \"%.200s\" goes on after a NUL", name->bytes);
    return NULL;
}

static tn_value *take_number(tn_cursor *cursor, tn_dtype dtype) {
    uint64_t bits;
    if (tn_take_unsigned(cursor, (int)tn_itemsize(dtype), "a number", &bits))
        return NULL;
    return dtype == TN_BOOL ? tn_value_from_bool(bits)
                            : tn_value_from_number(tn_load_number(&bits, dtype));
}

static tn_value *take_numbers(tn_cursor *cursor, tn_dtype dtype, uint64_t count) {
    if (tn_check_room(cursor, count, tn_itemsize(dtype), "an array"))
        return NULL;
    size_t bytes = count * (size_t)tn_itemsize(dtype);
    const char *data = tn_take_bytes(cursor, bytes, "an array");
    tn_tensor *t = data ? tn_from_data(data, bytes, TN_SHAPE((int64_t)count), dtype) : tn_failure();
    if (!t->error && cursor->big_endian)
        tn_swap_bytes(tn_address(t), t->count, dtype);
    return tn_value_from_tensor(t);
}

static tn_status take_type(tn_cursor *cursor, uint64_t *type) {
    TN_TRY(tn_take_unsigned(cursor, 4, "a type", type));
    return *type < TYPE_COUNT ? TN_OK : TN_MALFORMED("%" PRIu64 " is no type of metadata", *type);
}

static tn_value *take_value(tn_cursor *cursor, uint64_t type, int depth) {
    if (type != ARRAY_TYPE)
        return type == TEXT_TYPE ? take_text(cursor, "a text")
                                 : take_number(cursor, number_types[type]);
    uint64_t count;
    if (take_type(cursor, &type) || tn_take_unsigned(cursor, 8, "an array's length", &count))
        return NULL;
    if (type != TEXT_TYPE && type != ARRAY_TYPE)
        return take_numbers(cursor, number_types[type], count);
    if (depth == TN_MAX_NESTING) {
        TN_MALFORMED("values nest more than %d deep", TN_MAX_NESTING);
        return NULL;
    }
    tn_value *list =
        tn_check_room(cursor, count, TEXT_BYTES, "an array") ? NULL : tn_value_new(TN_VALUE_LIST);
    for (uint64_t i = 0; list && i < count; i++) {
        tn_value *item = take_value(cursor, type, depth + 1);
        if (!item || tn_value_append(list, item))
            return NULL;
    }
    return list;
}

static tn_status take_entry(tn_cursor *cursor, tn_value *metadata, tn_value *key) {
    if (tn_value_find(metadata, key->bytes))
        return TN_MALFORMED("is there twice");
    uint64_t type;
    TN_TRY(take_type(cursor, &type));
    tn_value *value = take_value(cursor, type, 1);
    return value ? tn_value_set_item(metadata, key, value) : tn_raised();
}

static tn_status take_metadata(tn_cursor *cursor, uint64_t count, tn_value *metadata) {
    TN_TRY(tn_check_room(cursor, count, ENTRY_BYTES, "the metadata"));
    while (count--) {
        tn_value *key = take_name(cursor);
        if (!key)
            return tn_raised();
        if (take_entry(cursor, metadata, key))
            return tn_add_context("the metadata \"%.200s\"", key->bytes);
    }
    return TN_OK;
}

/* Tensors */

/* The file lists the axes from the innermost. */
static tn_status take_shape(tn_cursor *cursor, tn_dims *shape) {
    uint64_t rank, size;
    TN_TRY(tn_take_unsigned(cursor, 4, "a rank", &rank));
    if (rank > TN_MAX_RANK)
        return TN_MALFORMED("claims %" PRIu64 " axes, and a tensor may have %d", rank, TN_MAX_RANK);
    shape->rank = (int)rank;
    while (rank--) {
        TN_TRY(tn_take_unsigned(cursor, 8, "a size", &size));
        if (size > INT64_MAX / 2)
            return TN_MALFORMED("claims a size of %" PRIu64, size);
        shape->sizes[rank] = (int64_t)size;
    }
    return TN_OK;
}

static tn_status count_in_bytes(tn_dims *shape, tn_quant quant) {
    int values = tn_quant_block_values(quant);
    if (!shape->rank || shape->sizes[shape->rank - 1] % values)
        return TN_MALFORMED("has the shape %s, whose rows are not whole %s blocks of %d",
                            tn_ints_text(tn_dims_ints(shape)).text, tn_quant_name(quant), values);
    shape->sizes[shape->rank - 1] =
        shape->sizes[shape->rank - 1] / values * tn_quant_block_bytes(quant);
    return TN_OK;
}

/* Writers disagree on whether a big-endian file's blocks are swapped, so those are not read. */
static tn_text unsupported_name(uint64_t code, bool big_endian) {
    tn_text name = {""};
    if (code < TENSOR_CODES && other_types[code])
        (void)snprintf(name.text, sizeof name.text, "%s", other_types[code]);
    else if (code >= TENSOR_CODES || (!plain_types[code] && !quantized_types[code]))
        (void)snprintf(name.text, sizeof name.text, "number %" PRIu64, code);
    else if (quantized_types[code] && big_endian)
        (void)snprintf(name.text, sizeof name.text, "big-endian %s",
                       tn_quant_name(quantized_types[code]));
    return name;
}

/* The region's offset is from the start of the data, which is not known yet. */
static tn_status take_description(tn_reader *reader, tn_cursor *cursor, const char *name,
                                  tn_region *region) {
    tn_dims shape = {0};
    uint64_t code, offset;
    TN_TRY(take_shape(cursor, &shape));
    TN_TRY(tn_take_unsigned(cursor, 4, "a type", &code));
    TN_TRY(tn_take_unsigned(cursor, 8, "an offset", &offset));
    tn_text unsupported = unsupported_name(code, cursor->big_endian);
    tn_stored stored = {0};
    if (!*unsupported.text)
        stored = (tn_stored){.region = region, .quant = quantized_types[code]};
    else if (!(stored.type = tn_keep_text(reader, unsupported.text)))
        return TN_ERROR_OUT_OF_MEMORY;
    if (stored.quant)
        TN_TRY(count_in_bytes(&shape, stored.quant));
    if (!(stored.layout =
              tn_layout_new(&shape, stored.type || stored.quant ? TN_U8 : plain_types[code])))
        return tn_raised();
    region->extent = (tn_extent){reader->source, offset > INT64_MAX ? INT64_MAX : (int64_t)offset,
                                 stored.region ? tn_bytes_of(stored.layout) : 0, 0};
    region->swapped = cursor->big_endian;
    return tn_reader_add(reader, name, stored);
}

static tn_status find_data(const tn_reader *reader, int64_t header_bytes, int64_t *start) {
    const tn_value *given = tn_value_find(reader->metadata, "general.alignment");
    bool is_integer =
        tn_value_kind_of(given) == TN_VALUE_NUMBER && given->number.kind == TN_NUMBER_INT;
    int64_t alignment = !given ? DEFAULT_ALIGNMENT : is_integer ? given->number.i : 0;
    if (alignment < 1 || alignment > UINT32_MAX)
        return TN_MALFORMED("general.alignment is not a positive u32");
    *start = (header_bytes + alignment - 1) / alignment * alignment;
    return TN_OK;
}

/* Together the tensors may claim no more than the file has. */
static tn_status place_regions(const tn_reader *reader, tn_region *regions, int64_t start) {
    int64_t data_bytes = reader->source->size - tn_least(start, reader->source->size),
            room = data_bytes;
    for (int i = 0; i < tn_dict_count(reader->layouts); i++) {
        tn_extent *extent = &regions[i].extent;
        const char *name = tn_dict_name(reader->layouts, i);
        if (extent->bytes > data_bytes - extent->offset)
            return TN_MALFORMED("is cut off: \"%.200s\" takes %" PRId64 " bytes from byte %" PRId64
                                " of the data, which has %" PRId64,
                                name, extent->bytes, extent->offset, data_bytes);
        if ((room -= extent->bytes) < 0)
            return TN_MALFORMED("the tensors up to \"%.200s\" overlap", name);
        extent->offset += start;
    }
    return TN_OK;
}

static tn_status take_tensors(tn_reader *reader, tn_cursor *cursor, uint64_t count) {
    TN_TRY(tn_check_room(cursor, count, DESCRIPTION_BYTES, "the list of tensors"));
    tn_region *regions = tn_arena_alloc(&reader->arena, count * sizeof *regions, NULL);
    for (uint64_t i = 0; regions && i < count; i++) {
        const tn_value *name = take_name(cursor);
        if (!name)
            return tn_raised();
        if (take_description(reader, cursor, name->bytes, &regions[i]))
            return tn_add_context("\"%.200s\"", name->bytes);
    }
    int64_t start = 0;
    TN_TRY(regions ? find_data(reader, cursor->position, &start) : TN_ERROR_OUT_OF_MEMORY);
    return place_regions(reader, regions, start);
}

tn_status tn_parse_gguf(tn_reader *reader) {
    tn_cursor *cursor = tn_cursor_new(tn_rest_of(reader->source, 0));
    if (!cursor)
        return TN_ERROR_OUT_OF_MEMORY;
    uint64_t magic, version, tensors, entries;
    TN_TRY(tn_take_unsigned(cursor, 4, "the magic", &magic));
    TN_TRY(tn_take_unsigned(cursor, 4, "the version", &version));
    if ((cursor->big_endian = (version & 0xffff) == 0))
        version = __builtin_bswap32((uint32_t)version);
    if (version != 2 && version != 3)
        return TN_MALFORMED("is GGUF version %" PRIu64 "; 2 and 3 are read", version);
    TN_TRY(tn_take_unsigned(cursor, 8, "the number of tensors", &tensors));
    TN_TRY(tn_take_unsigned(cursor, 8, "the number of entries", &entries));
    TN_TRY(take_metadata(cursor, entries, reader->metadata));
    return take_tensors(reader, cursor, tensors);
}
