/* Listing and writing zip archives, through libzip. */
#include "io/archive.h"

#include "core/memory.h"
#include "io/save.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <zip.h>

/* Deflate spends at least two bits on a run of 258 bytes. */
enum { MAX_EXPANSION = 1032 };

static zip_t *open_archive(zip_source_callback serve, void *context, int flags,
                           zip_error_t *error) {
    zip_source_t *source = zip_source_function_create(serve, context, error);
    zip_t *zip = source ? zip_open_from_source(source, flags, error) : NULL;
    if (!zip)
        zip_source_free(source);
    return zip;
}

static zip_int64_t report_size(void *data, int64_t size) {
    zip_stat_t *info = data;
    zip_stat_init(info);
    info->valid = ZIP_STAT_SIZE;
    info->size = (zip_uint64_t)size;
    return sizeof *info;
}

/* Listing */

typedef struct {
    tn_source *source;
    int64_t position, last_read;
    int fault;
    zip_error_t error;
} input;

static zip_int64_t serve_input(void *context, void *data, zip_uint64_t bytes,
                               zip_source_cmd_t cmd) {
    input *in = context;
    int64_t size = in->source->size, result;
    switch (cmd) {
    case ZIP_SOURCE_READ:
        result = tn_least((int64_t)bytes, size - in->position);
        in->last_read = in->position;
        in->position += result;
        return (in->fault = tn_source_read(in->source, in->last_read, data, result)) ? -1 : result;
    case ZIP_SOURCE_SEEK:
        result = zip_source_seek_compute_offset((zip_uint64_t)in->position, (zip_uint64_t)size,
                                                data, bytes, &in->error);
        in->position = result < 0 ? in->position : result;
        return result < 0 ? -1 : 0;
    case ZIP_SOURCE_TELL:
        return in->position;
    case ZIP_SOURCE_STAT:
        return report_size(data, size);
    case ZIP_SOURCE_ERROR:
        return zip_error_to_data(&in->error, data, bytes);
    case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_SEEKABLE;
    default:
        return 0;
    }
}

static tn_status fail_input(const input *in, zip_error_t *error) {
    if (in->fault || zip_error_code_zip(error) == ZIP_ER_MEMORY)
        return tn_check_fault(in->fault ? in->fault : ENOMEM);
    return TN_MALFORMED("is cut off or corrupt, as a zip archive: %s", zip_error_strerror(error));
}

/* libzip does not say where a member's data is, so this has it fetch the first byte. Knowing the
 * place lets several threads read the data, or map it. */
static tn_status locate(input *in, zip_t *zip, zip_uint64_t index, int64_t *offset) {
    zip_file_t *file = zip_fopen_index(zip, index, ZIP_FL_COMPRESSED);
    if (!file)
        return fail_input(in, zip_get_error(zip));
    char first;
    tn_status status =
        zip_fread(file, &first, 1) == 1 ? TN_OK : fail_input(in, zip_file_get_error(file));
    *offset = in->last_read;
    zip_fclose(file);
    return status;
}

/* `room` is the part of the file that no member has claimed, which keeps a bomb from using the same
 * bytes many times. */
static tn_status check_member(const zip_stat_t *info, uint64_t *room) {
    if (info->encryption_method != ZIP_EM_NONE)
        return TN_MALFORMED("is encrypted");
    if (info->comp_method != ZIP_CM_STORE && info->comp_method != ZIP_CM_DEFLATE)
        return TN_MALFORMED("has compression method %d; only stored and deflated data is read",
                            info->comp_method);
    if (info->comp_size > *room)
        return TN_MALFORMED("claims %" PRIu64 " bytes, and the archive has %" PRIu64 " left",
                            info->comp_size, *room);
    *room -= info->comp_size;
    if (info->comp_method == ZIP_CM_STORE ? info->size != info->comp_size
                                          : info->size > info->comp_size * MAX_EXPANSION)
        return TN_MALFORMED("claims %" PRIu64 " bytes, which %" PRIu64 " cannot expand to",
                            info->size, info->comp_size);
    return TN_OK;
}

static tn_status add_member(tn_archive *archive, input *in, zip_t *zip, const zip_stat_t *info,
                            uint64_t *room) {
    TN_TRY(check_member(info, room));
    if (tn_names_find(&archive->names, info->name) >= 0)
        return TN_MALFORMED("is in the archive twice");
    tn_extent extent = {in->source, 0, (int64_t)info->size,
                        info->comp_method == ZIP_CM_STORE ? 0 : (int64_t)info->comp_size};
    if (info->size)
        TN_TRY(locate(in, zip, info->index, &extent.offset));
    if ((int64_t)info->comp_size > in->source->size - extent.offset)
        return tn_check_fault(TN_FAULT_SHORT);
    archive->members[archive->names.count] =
        (tn_region){.extent = extent, .has_checksum = true, .checksum = info->crc};
    return tn_names_add(&archive->names, info->name);
}

static tn_status list_members(tn_archive *archive, input *in, zip_t *zip) {
    zip_uint64_t count = (zip_uint64_t)zip_get_num_entries(zip, 0),
                 room = (uint64_t)in->source->size;
    if (!(archive->members = tn_calloc(count, sizeof *archive->members)))
        return TN_ERROR_OUT_OF_MEMORY;
    for (zip_uint64_t i = 0; i < count; i++) {
        zip_stat_t info;
        if (zip_stat_index(zip, i, 0, &info))
            return fail_input(in, zip_get_error(zip));
        if (add_member(archive, in, zip, &info, &room))
            return tn_add_context("\"%.200s\"", info.name);
    }
    return TN_OK;
}

static void free_archive(void *object) {
    tn_archive *archive = object;
    tn_names_free(&archive->names);
    tn_free(archive->members);
}

tn_archive *tn_list_archive(tn_source *source) {
    tn_archive *archive = tn_give(tn_object_new(sizeof *archive, free_archive));
    if (!archive)
        return NULL;
    input in = {.source = source};
    zip_error_t error = {0};
    zip_t *zip = open_archive(serve_input, &in, ZIP_RDONLY, &error);
    tn_status status = zip ? list_members(archive, &in, zip) : fail_input(&in, &error);
    zip_discard(zip);
    zip_error_fini(&error);
    return status ? NULL : archive;
}

/* Writing. A callback that fails raises the error itself, which the scope keeps as its first. */

static zip_int64_t fail_output(const tn_file *file) {
    tn_fail_system(file->op, file->path, errno);
    return -1;
}

static zip_int64_t serve_output(void *context, void *data, zip_uint64_t bytes,
                                zip_source_cmd_t cmd) {
    const tn_file *file = context;
    const zip_source_args_seek_t *seek = data;
    switch (cmd) {
    case ZIP_SOURCE_WRITE:
        return tn_file_write(file, data, bytes) ? -1 : (zip_int64_t)bytes;
    case ZIP_SOURCE_SEEK_WRITE:
        return fseeko(file->stream, seek->offset, seek->whence) ? fail_output(file) : 0;
    case ZIP_SOURCE_TELL_WRITE:
        return ftello(file->stream) < 0 ? fail_output(file) : ftello(file->stream);
    case ZIP_SOURCE_REMOVE: /* which libzip asks for in place of writing an empty archive */
        return tn_file_write(file, (const char[22]){"PK\5\6"}, 22) ? -1 : 0;
    case ZIP_SOURCE_STAT:
        return report_size(data, 0);
    case ZIP_SOURCE_ERROR:
        return zip_error_to_data(&(zip_error_t){.zip_err = ZIP_ER_WRITE}, data, bytes);
    case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_WRITABLE;
    default:
        return 0;
    }
}

/* The values are in main memory only while libzip reads them. */
typedef struct {
    const tn_member *member;
    tn_tensor *values;
    int64_t position;
} feed;

static zip_int64_t serve_member(void *context, void *data, zip_uint64_t bytes,
                                zip_source_cmd_t cmd) {
    feed *f = context;
    const tn_member *member = f->member;
    int64_t header = (int64_t)member->header_bytes, size = header + tn_bytes_of(member->tensor);
    int64_t count = tn_least((int64_t)bytes, (f->position < header ? header : size) - f->position);
    switch (cmd) {
    case ZIP_SOURCE_OPEN:
        f->values = tn_claim(tn_values_on_host(member->tensor));
        return f->values->error ? -1 : 0;
    case ZIP_SOURCE_READ:
        if (count)
            memcpy(data,
                   f->position < header ? member->header + f->position
                                        : tn_address(f->values) + (f->position - header),
                   (size_t)count);
        f->position += count;
        return count;
    case ZIP_SOURCE_CLOSE:
    case ZIP_SOURCE_FREE:
        tn_assign(&f->values, NULL);
        return 0;
    case ZIP_SOURCE_STAT:
        return report_size(data, size);
    case ZIP_SOURCE_ERROR:
        return zip_error_to_data(&(zip_error_t){.zip_err = ZIP_ER_READ}, data, bytes);
    case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_READABLE;
    default:
        return 0;
    }
}

static bool queue_member(zip_t *zip, feed *f, bool compress) {
    enum { NUMPY_LEVEL = 6, NEW_YEAR_1980 = 315619200 /* a fixed time, so that saves repeat */ };
    zip_source_t *source = zip_source_function(zip, serve_member, f);
    zip_int64_t index = source ? zip_file_add(zip, f->member->name, source, ZIP_FL_ENC_UTF_8) : -1;
    if (index < 0)
        zip_source_free(source);
    return index >= 0 && !zip_file_set_mtime(zip, (zip_uint64_t)index, NEW_YEAR_1980, 0) &&
           !zip_set_file_compression(zip, (zip_uint64_t)index,
                                     compress ? ZIP_CM_DEFLATE : ZIP_CM_STORE, NUMPY_LEVEL);
}

tn_status tn_write_archive(const tn_file *file, const tn_member *members, int count,
                           bool compress) {
    tn_scope_begin();
    feed *feeds = tn_scope_alloc((size_t)count, sizeof *feeds);
    zip_error_t error = {0};
    zip_t *zip = open_archive(serve_output, (void *)file, ZIP_CREATE | ZIP_TRUNCATE, &error);
    bool whole = feeds && zip;
    for (int i = 0; whole && i < count; i++) {
        feeds[i].member = &members[i];
        whole = queue_member(zip, &feeds[i], compress);
    }
    if (!whole || zip_close(zip)) {
        tn_fail(TN_ERROR_BACKEND_FAILURE, file->op, "%s: libzip: %s", file->path,
                zip_error_strerror(zip ? zip_get_error(zip) : &error));
        zip_discard(zip);
    }
    zip_error_fini(&error);
    return tn_scope_end_status();
}
