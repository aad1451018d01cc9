/* Replacing files atomically, with errors that name the op and the path. */
#ifndef TN_IO_FILE_H
#define TN_IO_FILE_H

#include <stdio.h>
#include <tenon/error.h>

typedef struct {
    const char *op;
    const char *path;
    FILE *stream;
} tn_file;

/* Writes the whole of an open file. */
typedef tn_status tn_file_fn(const tn_file *file, void *context);

/* Has `writer` fill a new file beside `path`, which takes its place and its permissions once it is
 * whole and on the disk. It follows links, and writes straight into a pipe or a device. It refuses
 * while an error is pending. */
tn_status tn_write_file(const char *op, const char *path, tn_file_fn *writer, void *context);

/* Writes exactly `bytes` bytes, or raises. */
tn_status tn_file_write(const tn_file *file, const void *data, size_t bytes);

#endif
