/* The writer of each format, and what they share. */
#ifndef TN_IO_SAVE_H
#define TN_IO_SAVE_H

#include "io/file.h"
#include "io/scan.h"
#include "io/value.h"

typedef struct {
    const char *path;
    const tn_value *value;
    const tn_dict *tensors; /* those in the value, none of which is a meta tensor */
    tn_save_options options;
} tn_save_job;

/* Raises "save: path: text". */
#define TN_FAIL_SAVE(job, code, format, ...) \
    tn_fail(code, "save", "%s: " format, (job)->path, __VA_ARGS__)

/* Each of these is given a tn_save_job, and runs inside a scope. */
tn_file_fn tn_write_npy, tn_write_npz, tn_write_safetensors;

#define TN_INDEX_SUFFIX ".index.json"

/* Writes the shards, and then the index that the job's path names. */
tn_status tn_save_shards(const tn_save_job *job);

static inline int64_t tn_bytes_of(const tn_tensor *t) {
    return t->count * tn_itemsize(t->dtype);
}

/* The values of `t`, row-major in main memory, as a result. */
tn_tensor *tn_values_on_host(tn_tensor *t);

/* Writes those. */
tn_status tn_write_values(const tn_file *file, tn_tensor *t);

#endif
