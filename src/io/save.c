/* Saving: the checks that every format shares, and the choice of one by the path. */
#include "io/save.h"

#include <tenon/autograd.h>
#include <tenon/view.h>

tn_tensor *tn_values_on_host(tn_tensor *t) {
    tn_scope_begin();
    tn_tensor *values = tn_contiguous(tn_to(tn_detach(t), TN_CPU));
    if (!values->error)
        tn_data(values); /* which waits for a device, and fails where values cannot be read */
    return tn_scope_end_with(values);
}

tn_status tn_write_values(const tn_file *file, tn_tensor *t) {
    tn_scope_begin();
    tn_tensor *values = tn_values_on_host(t);
    if (!values->error && t->count)
        tn_file_write(file, tn_address(values), (size_t)tn_bytes_of(t));
    return tn_scope_end_status();
}

/* Safetensors under one of these names would mislead whoever opens it. */
static tn_status check_extension(const tn_save_job *job) {
    static const char *const foreign[] = {".pt",   ".pth",  ".bin", ".gguf", ".h5",
                                          ".hdf5", ".onnx", ".pkl", ".json", ".csv",
                                          ".txt",  ".png",  ".zip", ".gz"};
    for (size_t i = 0; i < sizeof foreign / sizeof *foreign; i++)
        if (tn_ends_with(job->path, foreign[i]))
            return TN_FAIL_SAVE(
                job, TN_ERROR_BAD_ARGUMENT,
                "%s files are not written; end the name in .safetensors, .npz or .npy", foreign[i]);
    return TN_OK;
}

static tn_status check_tensors(const tn_save_job *job) {
    int64_t total = 0;
    for (int i = 0; i < tn_dict_count(job->tensors); i++) {
        const tn_tensor *t = tn_dict_values(job->tensors).values[i];
        if (tn_is_meta(t))
            return TN_FAIL_SAVE(job, TN_ERROR_META_TENSOR,
                                "\"%.200s\" is a meta tensor, with no data",
                                tn_dict_name(job->tensors, i));
        if (__builtin_add_overflow(total, tn_bytes_of(t), &total) || total > INT64_MAX / 2)
            return TN_FAIL_SAVE(job, TN_ERROR_OVERFLOW, "the tensors exceed 2^%d bytes", 62);
    }
    return TN_OK;
}

static tn_status save(tn_save_job *job) {
    if (!(job->tensors = tn_dict_from_value(job->value)))
        return tn_add_context("%s", job->path);
    TN_TRY(check_tensors(job));
    bool npy = tn_ends_with(job->path, ".npy"), npz = tn_ends_with(job->path, ".npz");
    const char *key = tn_dict_metadata_key(job->options.metadata, 0);
    if ((npy || npz) && key)
        return TN_FAIL_SAVE(job, TN_ERROR_BAD_ARGUMENT,
                            "NumPy's formats have no place for the metadata \"%.200s\"; save as "
                            ".safetensors",
                            key);
    if (job->options.compress && !npz)
        return TN_FAIL_SAVE(job, TN_ERROR_BAD_ARGUMENT, "only %s files can be compressed", ".npz");
    if (tn_ends_with(job->path, TN_INDEX_SUFFIX))
        return tn_save_shards(job);
    TN_TRY(check_extension(job));
    return tn_write_file("save", job->path,
                         npy   ? tn_write_npy
                         : npz ? tn_write_npz
                               : tn_write_safetensors,
                         job);
}

tn_status tn_save_value(const char *path, tn_value *value, const tn_save_options *options) {
    TN_TRY(tn_check_no_pending_error("save"));
    TN_TRY(tn_check_pointer("save", "path", path));
    TN_TRY(tn_check_pointer("save", "value", value));
    tn_scope_begin();
    save(&(tn_save_job){path, value, NULL, options ? *options : *TN_SAVE()});
    return tn_scope_end_status();
}

tn_status tn_save(const char *path, const tn_dict *tensors) {
    TN_TRY(tn_check_no_pending_error("save"));
    TN_TRY(tn_check_pointer("save", "tensors", tensors));
    tn_scope_begin();
    tn_save_value(path, tn_value_from_dict(tensors), TN_SAVE(.metadata = tensors));
    return tn_scope_end_status();
}

tn_status tn_save_tensor(const char *path, tn_tensor *t) {
    TN_TRY(tn_check_tensors("save", TN_TENSORS(t)));
    tn_scope_begin();
    tn_save_value(path, tn_value_from_tensor(t), NULL);
    return tn_scope_end_status();
}
