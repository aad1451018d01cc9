#include "target.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char folder[] = "/tmp/tenon-fuzz-XXXXXX";
static char paths[3][sizeof folder + 8];
static int input = -1;

static void require(bool condition, const char *what) {
    if (!condition) {
        (void)fprintf(stderr, "%s: %s\n", what, tn_last_error() ? tn_last_error()->message : "");
        abort();
    }
}

static void remove_folder(void) {
    for (int i = 0; i < 3; i++)
        unlink(paths[i]);
    rmdir(folder);
}

static void make_folder(void) {
    require(mkdtemp(folder) && !atexit(remove_folder), "no folder");
    const char *names[] = {"input", "a", "b"};
    tn_scope_begin();
    for (int i = 0; i < 3; i++) {
        (void)snprintf(paths[i], sizeof paths[i], "%s/%s", folder, names[i]);
        tn_dict *shard = tn_dict_new();
        tn_dict_set(shard, names[i], tn_scalar(i, TN_F32));
        tn_save(paths[i], shard);
    }
    require(!tn_scope_end() && (input = open(paths[0], O_WRONLY)) >= 0, "no shards");
}

/* The last element is the one most likely to lie outside a storage. */
static void touch(tn_tensor *t) {
    size_t bytes;
    const volatile char *data = tn_storage_data(t, &bytes);
    int64_t last = tn_offset(t);
    if (!data || tn_is_empty(t))
        return;
    for (int i = 0; i < tn_rank(t); i++)
        last += (tn_size(t, i) - 1) * tn_strides(t).values[i];
    size_t end = (size_t)(last + 1) * tn_dtype_size(tn_dtype_of(t));
    require(end <= bytes, "a tensor leaves its storage");
    (void)data[end - 1];
}

static void load(const char *path) {
    tn_reader *reader = tn_reader_open(path);
    if (!reader)
        return;
    tn_dict *copied = tn_read_dict(reader, TN_LOAD(.skip_unsupported = true));
    for (int i = 0; i < tn_dict_count(copied); i++) {
        touch(tn_dict_values(copied).values[i]);
        if (i < 8)
            touch(tn_read_tensor(reader, tn_dict_name(copied, i), TN_LOAD(.map = true)));
    }
    tn_read_value(reader, TN_LOAD(.dequantize = true, .skip_unsupported = true));
}

tn_status try_input(const char *format, const void *data, size_t bytes) {
    if (input < 0)
        make_folder();
    require(pwrite(input, data, bytes, 0) == (ssize_t)bytes && !ftruncate(input, (off_t)bytes),
            "no input");
    size_t before = tn_memory_stats().live_bytes;
    tn_scope_begin();
    if (strcmp(format, "idx") == 0)
        tn_load_idx(paths[0]);
    else
        load(paths[0]);
    tn_status status = tn_scope_end();
    require(!status || status == TN_ERROR_OUT_OF_MEMORY ||
                strstr(tn_last_error()->message, paths[0]),
            "an error lacks the path");
    require(tn_memory_stats().live_bytes == before, "memory is left in use");
    tn_clear_error();
    return status;
}
