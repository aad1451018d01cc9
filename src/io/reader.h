/* What the parser of each format fills in: which tensors a file has, and where their bytes are.
 *
 * A parser runs inside a scope, which owns what it makes. It checks every size and offset against
 * the file, and allocates no tensor's data. The path is added to its errors afterwards. */
#ifndef TN_IO_READER_H
#define TN_IO_READER_H

#include "core/arena.h"
#include "io/cursor.h"
#include "io/encoding.h"
#include "io/value.h"

/* The elements of one storage, of the dtype of the tensors that view it. */
typedef struct {
    tn_extent extent;
    int64_t skip; /* the bytes before the elements */
    bool has_checksum;
    uint32_t checksum; /* CRC-32, of the whole extent */
    bool swapped, negated;
    const tn_float8 *narrow;
} tn_region;

typedef struct {
    tn_tensor *layout; /* a meta tensor that stays inside the region, with no negative stride */
    const tn_region *region; /* NULL if the dtype is not supported; the layout then has the shape */
    const char *type;        /* its name in the file, where that is not a dtype's or a quant's */
    tn_quant quant;
} tn_stored;

struct tn_reader {
    tn_object object;
    tn_source *source;
    const char *format;
    tn_dict *layouts; /* by name */
    tn_value *metadata;
    tn_value *outline; /* holds layouts; NULL for a plain dictionary */
    tn_stored *stored;
    size_t stored_count, stored_capacity;
    tn_table places; /* in `stored`, by the address of a layout */
    tn_reader **shards;
    size_t shard_count, shard_capacity;
    tn_tensor_info *infos; /* in the order of `layouts` */
    tn_arena arena;
};

/* A row-major meta tensor for the scope; NULL after raising. */
static inline tn_tensor *tn_layout_new(const tn_dims *shape, tn_dtype dtype) {
    return tn_give(tn_tensor_new("load", tn_dims_ints(shape), dtype, NULL));
}

/* Copies that last as long as the reader; NULL after raising. */
tn_region *tn_keep_region(tn_reader *reader, tn_region region);
const char *tn_keep_text(tn_reader *reader, const char *text);

/* Notes a tensor, and lists it under `name` unless that is NULL. Its region and type must last. */
tn_status tn_reader_add(tn_reader *reader, const char *name, tn_stored stored);

/* What was noted of a layout, until the next is added. */
const tn_stored *tn_stored_of(const tn_reader *reader, const tn_tensor *layout);

/* The same for one of the reader's infos. */
static inline const tn_stored *tn_stored_for(const tn_reader *reader, const tn_tensor_info *info) {
    return tn_stored_of(reader, tn_dict_values(reader->layouts).values[info - reader->infos]);
}

/* tn_reader_open for a shard, which may not be an index itself. */
tn_reader *tn_open_shard(const char *path);

typedef tn_status tn_parser(tn_reader *reader);
tn_parser tn_parse_npy, tn_parse_safetensors, tn_parse_index, tn_parse_gguf, tn_parse_old_pytorch;

/* Reads the tensors of `count` of the reader's infos, which are supported, for the innermost scope.
 * Those of one region share a storage, and only the part of it that they span is read. Errors name
 * the path and the tensor. */
tn_status tn_fetch(const tn_reader *reader, const tn_tensor_info *const *infos, int count, bool map,
                   tn_tensor **tensors);

#endif
