/* A file that is open for loading, and ways to read runs of its bytes. Errors here do not name the
 * path: the caller adds that. */
#ifndef TN_IO_SOURCE_H
#define TN_IO_SOURCE_H

#include "core/tensor.h"

#include <zlib.h>

/* Raises TN_ERROR_FILE_FORMAT. */
#define TN_MALFORMED(...) tn_fail(TN_ERROR_FILE_FORMAT, "load", __VA_ARGS__)

/* A counted object. */
typedef struct {
    tn_object object;
    int descriptor;
    int64_t size;
    _Atomic(struct tn_mapping *) mapping;
    char path[];
} tn_source;

/* A regular file, for the innermost scope; NULL after raising an error that does name the path. */
tn_source *tn_source_open(const char *path);

/* A read-only tensor of `count` elements over the mapped file, as a result. */
tn_tensor *tn_source_map(tn_source *source, int64_t offset, int64_t count, tn_dtype dtype);

/* A run of bytes that lies inside a file, as it is or deflated. */
typedef struct {
    tn_source *source;
    int64_t offset;
    int64_t bytes;
    int64_t deflated; /* the bytes that it takes in the file, or 0 */
} tn_extent;

/* The rest of a file, from `offset`. */
static inline tn_extent tn_rest_of(tn_source *source, int64_t offset) {
    return (tn_extent){source, offset, source->size - offset, 0};
}

/* Reads an extent in order. It never raises, so that any thread may use one. */
typedef struct {
    tn_extent extent;
    int64_t used; /* of the file's bytes */
    bool inflating;
    z_stream inflater;
    uint8_t input[8192];
} tn_stream;

/* A fault is 0, an `errno` value, or one of these. */
enum { TN_FAULT_SHORT = -1, TN_FAULT_DEFLATE = -2, TN_FAULT_CHECKSUM = -3 };

/* Raises a fault that is not 0. */
tn_status tn_check_fault(int fault);

int tn_source_read(const tn_source *source, int64_t offset, void *data, int64_t bytes);

void tn_stream_begin(tn_stream *stream, tn_extent extent);
/* Reads exactly `bytes` bytes, which are under 2^32 if the extent is deflated. */
int tn_stream_read(tn_stream *stream, void *data, int64_t bytes);
void tn_stream_end(tn_stream *stream);

#endif
