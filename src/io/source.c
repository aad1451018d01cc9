#include "io/source.h"

#include "core/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* It outlives its source for as long as tensors view it. */
typedef struct tn_mapping {
    tn_object object;
    char *data;
    size_t bytes;
} mapping;

static void close_source(void *object) {
    tn_source *source = object;
    tn_release(source->mapping);
    if (source->descriptor >= 0)
        close(source->descriptor);
}

tn_source *tn_source_open(const char *path) {
    size_t bytes = strlen(path) + 1;
    tn_source *source = tn_object_new(sizeof *source + bytes, close_source);
    if (!source)
        return NULL;
    memcpy(source->path, path, bytes);
    /* Without O_NONBLOCK, opening a pipe would wait for its writer. */
    source->descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct stat info;
    bool failed = source->descriptor < 0 || fstat(source->descriptor, &info);
    if (failed || !S_ISREG(info.st_mode)) {
        tn_fail_system("load", path, failed ? errno : S_ISDIR(info.st_mode) ? EISDIR : ESPIPE);
        tn_release(source);
        return NULL;
    }
    source->size = info.st_size;
    return tn_give(source);
}

static void unmap(void *object) {
    mapping *map = object;
    if (map->data != MAP_FAILED)
        munmap(map->data, map->bytes);
}

static tn_status map_once(tn_source *source) {
    if (source->mapping)
        return TN_OK;
    mapping *map = tn_object_new(sizeof *map, unmap), *none = NULL;
    if (!map)
        return TN_ERROR_OUT_OF_MEMORY;
    map->bytes = (size_t)source->size;
    map->data = mmap(NULL, map->bytes, PROT_READ, MAP_PRIVATE, source->descriptor, 0);
    tn_status status = map->data == MAP_FAILED ? tn_fail_system("load", "mapping", errno) : TN_OK;
    if (status || !atomic_compare_exchange_strong(&source->mapping, &none, map))
        tn_release(map);
    return status;
}

tn_tensor *tn_source_map(tn_source *source, int64_t offset, int64_t count, tn_dtype dtype) {
    if (map_once(source))
        return tn_failure();
    mapping *map = tn_retain(source->mapping);
    return tn_wrap(map->data + offset, TN_SHAPE(count), dtype,
                   TN_WRAP(.read_only = true, .release = tn_release, .context = map));
}

tn_status tn_check_fault(int fault) {
    switch (fault) {
    case 0:
        return TN_OK;
    case ENOMEM:
        return tn_fail_no_memory();
    case TN_FAULT_SHORT:
        return TN_MALFORMED("is cut off: the data ends early");
    case TN_FAULT_DEFLATE:
        return TN_MALFORMED("is corrupt: the compressed data does not inflate");
    case TN_FAULT_CHECKSUM:
        return TN_MALFORMED("is corrupt: the data does not match its checksum");
    default:
        return tn_fail_system("load", "reading", fault);
    }
}

int tn_source_read(const tn_source *source, int64_t offset, void *data, int64_t bytes) {
    for (int64_t done = 0; done < bytes;) {
        ssize_t got =
            pread(source->descriptor, (char *)data + done, (size_t)(bytes - done), offset + done);
        if (got > 0)
            done += got;
        else if (got == 0 || errno != EINTR)
            return got ? errno : TN_FAULT_SHORT;
    }
    return 0;
}

void tn_stream_begin(tn_stream *stream, tn_extent extent) {
    stream->extent = extent;
    stream->used = 0;
    stream->inflating = false;
}

static int read_stored(tn_stream *stream, void *data, int64_t bytes) {
    stream->used += bytes;
    return tn_source_read(stream->extent.source, stream->extent.offset + stream->used - bytes, data,
                          bytes);
}

int tn_stream_read(tn_stream *stream, void *data, int64_t bytes) {
    if (!stream->extent.deflated)
        return read_stored(stream, data, bytes);
    z_stream *z = &stream->inflater;
    if (!stream->inflating) {
        *z = (z_stream){0};
        if (!(stream->inflating = inflateInit2(z, -MAX_WBITS) == Z_OK))
            return ENOMEM;
    }
    z->next_out = data, z->avail_out = (unsigned)bytes;
    while (z->avail_out) {
        if (!z->avail_in) {
            int64_t size = tn_least(stream->extent.deflated - stream->used, sizeof stream->input);
            int fault = read_stored(stream, stream->input, size);
            if (fault)
                return fault;
            z->next_in = stream->input, z->avail_in = (unsigned)size;
        }
        int code = inflate(z, Z_NO_FLUSH);
        if (code != Z_OK && (code != Z_STREAM_END || z->avail_out))
            return code == Z_MEM_ERROR ? ENOMEM : TN_FAULT_DEFLATE;
    }
    return 0;
}

void tn_stream_end(tn_stream *stream) {
    if (stream->inflating)
        inflateEnd(&stream->inflater);
}
