/* Named tensors, and the files that hold them. docs/files.md describes the formats and limits. */
#ifndef TENON_IO_H
#define TENON_IO_H

#include <tenon/value.h>

/** A counted handle: tensors under distinct names, in the order in which they were added, and text
 * metadata. It holds a reference to each tensor. Lookup is hashed. */
typedef struct tn_dict tn_dict;

/** A new dictionary with nothing in it. */
TN_API tn_dict *tn_dict_new(void);
/** Adds a tensor, or replaces the one that has the name, which keeps its place. */
TN_API tn_status tn_dict_set(tn_dict *dict, const char *name, tn_tensor *t);
/** tn_dict_set for blocks of a quantized format, which goes with them into other dictionaries and
 * files. */
TN_API tn_status tn_dict_set_quantized(tn_dict *dict, const char *name, tn_tensor *blocks,
                                       tn_quant format);
/** The format of the blocks that have the name; TN_NOT_QUANTIZED for any other name. */
TN_API tn_quant tn_dict_quant(const tn_dict *dict, const char *name);
/** The tensor that has the name, as a result; if there is none, an error that lists the nearest. */
TN_API tn_tensor *tn_dict_get(const tn_dict *dict, const char *name);
/** The tensor that has the name, lent until it is replaced; NULL, and no error, if there is none.
 */
TN_API tn_tensor *tn_dict_find(const tn_dict *dict, const char *name);
/** The number of tensors. */
TN_API int tn_dict_count(const tn_dict *dict);
/** The name at a place, lent for as long as `dict` lives; NULL if there is no such place. */
TN_API const char *tn_dict_name(const tn_dict *dict, int index);
/** The tensors in their order, lent until `dict` changes. */
TN_API tn_tensors tn_dict_values(const tn_dict *dict);
/** Sets each tensor of `other` in `dict`, under `prefix` followed by its name. */
TN_API tn_status tn_dict_update(tn_dict *dict, const char *prefix, const tn_dict *other);
/** A new dictionary of the tensors whose names start with `prefix`, under the rest of the name. */
TN_API tn_dict *tn_dict_under(const tn_dict *dict, const char *prefix);

/** Adds or replaces one entry of the metadata. Both texts are copied. */
TN_API tn_status tn_dict_set_metadata(tn_dict *dict, const char *key, const char *value);
/** The metadata under a key, lent until it is replaced; NULL, and no error, if there is none. */
TN_API const char *tn_dict_metadata(const tn_dict *dict, const char *key);
/** The key at a place in the metadata, lent for as long as `dict` lives; NULL past the last. */
TN_API const char *tn_dict_metadata_key(const tn_dict *dict, int index);

/** A dictionary's tensors as a nested value, without its metadata. */
TN_API tn_value *tn_value_from_dict(const tn_dict *dict);
/** A new dictionary of the tensors anywhere in a value, under their keys and places joined by dots:
 * "model.layers.0.weight". A name that is taken gets "#" and a number, and a lone tensor is
 * "arr_0". */
TN_API tn_dict *tn_dict_from_value(const tn_value *value);

typedef struct {
    const tn_dict *metadata; /**< whose metadata goes into a safetensors file; may be NULL */
    bool compress;           /**< deflate the arrays of an npz file */
    int64_t shard_bytes;     /**< the most data in a shard that has several tensors */
} tn_save_options;
#define TN_SAVE(...) TN_OPTIONS(tn_save_options, .shard_bytes = 5000000000, __VA_ARGS__)

/** Writes a value, with tensors of any layout and device, in the format that the path ends in:
 * ".npy", ".npz", ".index.json" for safetensors shards, and otherwise safetensors, which holds any
 * value. The save is atomic: a kill or a full disk leaves the old file whole. It refuses while an
 * error is pending. */
TN_API tn_status tn_save_value(const char *path, tn_value *value, const tn_save_options *options);
/** tn_save_value for named tensors and their metadata. */
TN_API tn_status tn_save(const char *path, const tn_dict *tensors);
/** tn_save_value for one tensor. */
TN_API tn_status tn_save_tensor(const char *path, tn_tensor *t);

typedef struct {
    /** Give read-only views of the mapped file, where its bytes can be used as they are. If the
     * file is then changed in place they change, and if it is cut short the program crashes. */
    bool map;
    bool dequantize; /**< widen quantized tensors, to `dtype` */
    tn_dtype dtype;
    bool skip_unsupported; /**< leave out tensors of dtypes that Tenon lacks, in place of failing */
} tn_load_options;
#define TN_LOAD(...) TN_OPTIONS(tn_load_options, .dtype = TN_F32, __VA_ARGS__)

/** Copies the tensors of an npy, npz, safetensors, GGUF or PyTorch file, or of the shards that an
 * index lists, into main memory. The contents tell the format. Nested tensors are named as by
 * tn_dict_from_value, and the metadata has those entries that are not lists or tensors, as text. */
TN_API tn_dict *tn_load(const char *path);
/** A file's whole value: a tensor for npy, a nested value where that was saved, and otherwise a
 * dictionary of tensors. */
TN_API tn_value *tn_load_value(const char *path, const tn_load_options *options);
/** One tensor of a file, without reading the rest. `name` may be NULL if there is only one. */
TN_API tn_tensor *tn_load_tensor(const char *path, const char *name);

/** A counted handle to an open file whose header has been read and checked. Threads may share it.
 */
typedef struct tn_reader tn_reader;

/** What a header says of one tensor. */
typedef struct {
    const char *name;
    tn_ints shape;      /**< of the values, even if they are quantized */
    const char *stored; /**< the dtype in the file: "f32", "F8_E4M3", "Q4_K" */
    bool supported;     /**< whether Tenon can read that; if so, */
    tn_dtype dtype;     /**< the dtype that it loads as, which is u8 for blocks */
    tn_quant quant;     /**< and the format of those */
} tn_tensor_info;

/** Opens any file that tn_load reads, and reads none of its tensors. */
TN_API tn_reader *tn_reader_open(const char *path);
/** "npy", "npz", "safetensors", "gguf", "pytorch" or "index". */
TN_API const char *tn_reader_format(const tn_reader *reader);
/** The number of tensors. */
TN_API int tn_reader_count(const tn_reader *reader);
/** The tensor at a place, lent for as long as `reader` lives; NULL if there is no such place. */
TN_API const tn_tensor_info *tn_reader_at(const tn_reader *reader, int index);
/** The tensor that has the name, likewise; NULL, and no error, if there is none. */
TN_API const tn_tensor_info *tn_reader_find(const tn_reader *reader, const char *name);
/** The metadata as a dictionary, lent. In GGUF it has numbers, bools and texts, tensors for arrays
 * of numbers, and lists for other arrays. */
TN_API const tn_value *tn_reader_metadata(const tn_reader *reader);
/** The file's value with meta tensors, lent; NULL if that is a plain dictionary of its tensors. */
TN_API const tn_value *tn_reader_outline(const tn_reader *reader);
/** Reads one tensor. */
TN_API tn_tensor *tn_read_tensor(const tn_reader *reader, const char *name,
                                 const tn_load_options *options);
/** Reads what tn_load gives. */
TN_API tn_dict *tn_read_dict(const tn_reader *reader, const tn_load_options *options);
/** Reads what tn_load_value gives. */
TN_API tn_value *tn_read_value(const tn_reader *reader, const tn_load_options *options);

/** Writes a u8 image as a PNG file, as atomically as tn_save. Its shape is [height, width], or
 * [height, width, channels] with 1 to 4 channels: grey, grey and alpha, RGB or RGBA. */
TN_API tn_status tn_save_png(const char *path, tn_tensor *image);

#endif
