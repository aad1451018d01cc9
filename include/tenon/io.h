/* Named tensors, and the files that hold them. docs/files.md describes the formats and limits. */
#ifndef TENON_IO_H
#define TENON_IO_H

#include <tenon/tensor.h>

/** A counted handle: tensors under distinct names, in the order in which they were added, and text
 * metadata. It holds a reference to each tensor. Lookup is hashed. */
typedef struct tn_dict tn_dict;

/** A new dictionary with nothing in it. */
TN_API tn_dict *tn_dict_new(void);
/** Adds a tensor, or replaces the one that has the name, which keeps its place. */
TN_API tn_status tn_dict_set(tn_dict *dict, const char *name, tn_tensor *t);
/** The tensor that has the name, as a result; an error if there is none. */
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

/** Writes tensors of any layout, and their metadata, as a safetensors file. The save is atomic: a
 * kill or a full disk leaves the old file whole. It refuses while an error is pending. */
TN_API tn_status tn_save(const char *path, const tn_dict *tensors);
/** Reads a safetensors file into new tensors, with its metadata. */
TN_API tn_dict *tn_load(const char *path);

/** Writes a u8 image as a PNG file, as atomically as tn_save. Its shape is [height, width], or
 * [height, width, channels] with 1 to 4 channels: grey, grey and alpha, RGB or RGBA. */
TN_API tn_status tn_save_png(const char *path, tn_tensor *image);

#endif
