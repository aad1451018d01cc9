/* Zip archives, which npz files and PyTorch's checkpoints are. */
#ifndef TN_IO_ARCHIVE_H
#define TN_IO_ARCHIVE_H

#include "io/file.h"
#include "io/reader.h"

/* The files in an archive. A counted object. */
typedef struct {
    tn_object object;
    tn_names names;
    tn_region *members; /* in the same order, with their extents and checksums */
} tn_archive;

/* For the innermost scope; NULL after raising. */
tn_archive *tn_list_archive(tn_source *source);

tn_status tn_parse_npz(tn_reader *reader, const tn_archive *archive);

/* The place of the pickle if the archive is PyTorch's, else -1. */
int tn_find_pickle(const tn_archive *archive);
tn_status tn_parse_pytorch(tn_reader *reader, const tn_archive *archive);

/* A file to write: some bytes, and then a tensor's values in row-major order. */
typedef struct {
    const char *name;
    const char *header;
    size_t header_bytes;
    tn_tensor *tensor;
} tn_member;

tn_status tn_write_archive(const tn_file *file, const tn_member *members, int count, bool compress);

#endif
