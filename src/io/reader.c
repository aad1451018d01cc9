/* Opening a file: telling its format, and keeping what its parser finds. */
#include "io/reader.h"

#include "core/memory.h"
#include "io/archive.h"
#include "io/scan.h"

#include <string.h>

enum { START_BYTES = 1024 };

static void finalize(void *object) {
    tn_reader *reader = object;
    void *held[] = {reader->source, reader->layouts, reader->metadata, reader->outline};
    for (size_t i = 0; i < sizeof held / sizeof *held; i++)
        tn_release(held[i]);
    for (size_t i = 0; i < reader->stored_count; i++)
        tn_release(reader->stored[i].layout);
    for (size_t i = 0; i < reader->shard_count; i++)
        tn_release(reader->shards[i]);
    tn_free(reader->stored);
    tn_free(reader->shards);
    tn_table_free(&reader->places);
    tn_arena_free(&reader->arena);
}

tn_region *tn_keep_region(tn_reader *reader, tn_region region) {
    return tn_arena_alloc(&reader->arena, sizeof region, &region);
}

const char *tn_keep_text(tn_reader *reader, const char *text) {
    return tn_arena_alloc(&reader->arena, strlen(text) + 1, text);
}

tn_status tn_reader_add(tn_reader *reader, const char *name, tn_stored stored) {
    if (name && tn_dict_find(reader->layouts, name))
        return TN_MALFORMED("two tensors have this name");
    size_t place = reader->stored_count;
    TN_TRY(tn_reserve(&reader->stored, &reader->stored_capacity, place + 1, sizeof stored));
    TN_TRY(tn_table_set(&reader->places, (uintptr_t)stored.layout, (int)place));
    tn_retain(stored.layout);
    reader->stored[reader->stored_count++] = stored;
    return name ? tn_dict_set_quantized(reader->layouts, name, stored.layout, stored.quant) : TN_OK;
}

const tn_stored *tn_stored_of(const tn_reader *reader, const tn_tensor *layout) {
    return &reader->stored[tn_table_find(&reader->places, (uintptr_t)layout)];
}

static tn_status parse_zip(tn_reader *reader) {
    const tn_archive *archive = tn_list_archive(reader->source);
    if (!archive)
        return tn_raised();
    bool is_pytorch = tn_find_pickle(archive) >= 0;
    reader->format = is_pytorch ? "pytorch" : "npz";
    return is_pytorch ? tn_parse_pytorch(reader, archive) : tn_parse_npz(reader, archive);
}

/* Names what people often have in place of weights. `text` is past a byte order mark and spaces. */
static tn_status refuse(const char *start, const char *text, int64_t size) {
    static const char *const known[][2] = {
        {"version https://git-lfs", "a Git LFS pointer, in place of the file; run `git lfs pull`"},
        {"<", "an HTML or XML page, in place of the file; download it again by its direct link"},
        {"\xff\xfe", "UTF-16 text; an index must be saved as UTF-8"},
        {"\xfe\xff", "UTF-16 text; an index must be saved as UTF-8"},
        {"\x1f\x8b", "compressed with gzip; unpack it first"},
        {"\x89HDF", "an HDF5 file, which Tenon does not read"},
        {"\x80", "a plain pickle, not a checkpoint of PyTorch's; Tenon runs no pickled code"}};
    for (size_t i = 0; size >= 8 && i < sizeof known / sizeof *known; i++)
        if (tn_after(text, known[i][0]))
            return TN_MALFORMED("is %s", known[i][1]);
    if (size < 8)
        return TN_MALFORMED("is cut off: it has %d bytes", (int)size);
    char shown[33] = "";
    for (int i = 0; i < size && i < 32; i++)
        shown[i] = start[i] >= ' ' && start[i] <= '~' ? start[i] : '.';
    return TN_MALFORMED(
        "is not npy, npz, safetensors, GGUF, PyTorch's or a JSON index: it starts \"%s\"", shown);
}

/* It has no magic: only a length, which is small unless it is damaged, and then JSON. A pickle
 * starts with 0x80, and may have a small length too. */
static bool is_safetensors(const char *start) {
    return memcmp(start + 7, "\0{\"", 3) == 0 ||
           (memcmp(start + 4, "\0\0\0", 4) == 0 && (start[0] != '\x80' || start[2] != '\x95'));
}

static tn_status parse_as(tn_reader *reader, const char *format, tn_parser *parser) {
    reader->format = format;
    return parser(reader);
}

static tn_status parse(tn_reader *reader, bool is_shard) {
    char start[START_BYTES + 1] = "";
    int64_t size = reader->source->size;
    TN_TRY(tn_check_fault(tn_source_read(reader->source, 0, start, tn_least(size, START_BYTES))));
    if (tn_after(start, "PK\3\4") || tn_after(start, "PK\5\6"))
        return parse_zip(reader);
    if (tn_after(start, "\x93NUMPY"))
        return parse_as(reader, "npy", tn_parse_npy);
    if (tn_after(start, "GGUF"))
        return parse_as(reader, "gguf", tn_parse_gguf);
    if (start[0] == '\x80' && memmem(start, 24, "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19", 10))
        return parse_as(reader, "pytorch", tn_parse_old_pytorch);
    if (size >= 64 && !start[0] && memcmp(start, start + 1, 63) == 0)
        return TN_MALFORMED("starts with zeros, as a download does that has not finished");
    if (size >= 8 && is_safetensors(start))
        return parse_as(reader, "safetensors", tn_parse_safetensors);
    const char *text = start + (tn_after(start, "\xef\xbb\xbf") ? 3 : 0);
    text += strspn(text, " \t\r\n");
    if (*text != '{')
        return refuse(start, text, size);
    return is_shard ? TN_MALFORMED("is JSON, not a shard")
                    : parse_as(reader, "index", tn_parse_index);
}

static tn_status describe(tn_reader *reader, const char *name, tn_tensor_info *info) {
    const tn_stored *stored = tn_stored_for(reader, info);
    const tn_tensor *t = stored->layout;
    const char *type = stored->quant ? tn_quant_name(stored->quant) : tn_dtype_name(t->dtype);
    *info = (tn_tensor_info){
        name,     tn_shape_of(t), stored->type ? stored->type : type, stored->region != NULL,
        t->dtype, stored->quant};
    if (stored->quant) {
        int64_t *sizes = tn_arena_alloc(&reader->arena, (size_t)t->rank * sizeof *sizes, t->shape);
        if (!sizes)
            return TN_ERROR_OUT_OF_MEMORY;
        sizes[t->rank - 1] /= tn_quant_block_bytes(stored->quant);
        sizes[t->rank - 1] *= tn_quant_block_values(stored->quant);
        info->shape.values = sizes;
    }
    return TN_OK;
}

static tn_status fill(tn_reader *reader, bool is_shard) {
    reader->layouts = tn_retain(tn_dict_new());
    reader->metadata = tn_retain(tn_value_new(TN_VALUE_DICT));
    if (!reader->layouts || !reader->metadata)
        return TN_ERROR_OUT_OF_MEMORY;
    TN_TRY(parse(reader, is_shard));
    int count = tn_dict_count(reader->layouts);
    reader->infos = tn_arena_alloc(&reader->arena, (size_t)count * sizeof *reader->infos, NULL);
    for (int i = 0; reader->infos && i < count; i++)
        TN_TRY(describe(reader, tn_dict_name(reader->layouts, i), &reader->infos[i]));
    return TN_OK;
}

static tn_reader *open_reader(const char *path, bool is_shard) {
    tn_scope_begin();
    tn_source *source = tn_source_open(path);
    tn_reader *reader = source ? tn_give(tn_object_new(sizeof *reader, finalize)) : NULL;
    if (reader) {
        reader->source = tn_retain(source);
        fill(reader, is_shard);
    }
    bool opened = source;
    reader = tn_scope_end_with_object(reader);
    if (opened && !reader)
        tn_add_context("%s", path);
    return reader;
}

tn_reader *tn_open_shard(const char *path) {
    return open_reader(path, true);
}

tn_reader *tn_reader_open(const char *path) {
    return tn_check_pointer("load", "path", path) ? NULL : open_reader(path, false);
}

const char *tn_reader_format(const tn_reader *reader) {
    return reader ? reader->format : NULL;
}

int tn_reader_count(const tn_reader *reader) {
    return reader ? tn_dict_count(reader->layouts) : 0;
}

const tn_tensor_info *tn_reader_at(const tn_reader *reader, int index) {
    return index >= 0 && index < tn_reader_count(reader) ? &reader->infos[index] : NULL;
}

const tn_tensor_info *tn_reader_find(const tn_reader *reader, const char *name) {
    return reader && name
               ? tn_reader_at(reader, tn_names_find(tn_dict_names(reader->layouts), name))
               : NULL;
}

const tn_value *tn_reader_metadata(const tn_reader *reader) {
    return reader ? reader->metadata : NULL;
}

const tn_value *tn_reader_outline(const tn_reader *reader) {
    return reader ? reader->outline : NULL;
}
