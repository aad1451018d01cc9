/* The IDX format: two zero bytes, a byte for the element type and one for the rank, each size as a
 * u32, and then the values in row-major order. All is big-endian. The file may be gzipped. */
#include "core/memory.h"
#include "core/tensor.h"
#include "io/encoding.h"

#include <errno.h>
#include <stdio.h>
#include <tenon/data.h>
#include <zlib.h>

#define OP "load_idx"
#define FAIL_FORMAT(file, format, ...) \
    tn_fail(TN_ERROR_FILE_FORMAT, OP, "%s: " format, (file)->path, __VA_ARGS__)

enum { CHUNK_BYTES = 1 << 20, INPUT_BYTES = 8192, GZIP_FIRST_BYTE = 0x1f, GZIP_ONLY = 16 };

typedef struct {
    const char *path;
    FILE *stream;
    bool gzipped, mid_stream;
    z_stream inflater;
    uint8_t input[INPUT_BYTES];
    size_t position; /* in the inflated data */
    tn_dims shape;
    tn_dtype dtype;
    size_t claimed_bytes; /* of values, by the header */
    uint8_t *values;      /* grows as they arrive, since the header may lie */
    size_t capacity;
} idx_file;

/* Not gzread, which can miss a cut-off checksum. Several gzip streams in a row count as one. */
static tn_status inflate_some(idx_file *file, void *data, size_t bytes, size_t *got) {
    z_stream *z = &file->inflater;
    z->next_out = data, z->avail_out = (unsigned)bytes;
    while (z->avail_out) {
        if (!z->avail_in) {
            z->next_in = file->input;
            z->avail_in = (unsigned)fread(file->input, 1, sizeof file->input, file->stream);
        }
        if (!z->avail_in)
            break;
        int code = inflate(z, Z_NO_FLUSH);
        if (code == Z_MEM_ERROR)
            return tn_fail_no_memory();
        if (code != Z_OK && code != Z_STREAM_END)
            return FAIL_FORMAT(file, "its gzip data is corrupt: %s",
                               z->msg ? z->msg : zError(code));
        file->mid_stream = code == Z_OK;
        if (!file->mid_stream)
            inflateReset(z);
    }
    *got = bytes - z->avail_out;
    return TN_OK;
}

/* Reads up to `bytes` bytes: fewer only at the end of the file. */
static tn_status read_some(idx_file *file, void *data, size_t bytes, size_t *got) {
    if (file->gzipped)
        TN_TRY(inflate_some(file, data, bytes, got));
    else
        *got = fread(data, 1, bytes, file->stream);
    file->position += *got;
    return ferror(file->stream) ? tn_fail_system(OP, file->path, errno) : TN_OK;
}

static tn_status read_word(idx_file *file, uint32_t *word) {
    size_t got = 0;
    TN_TRY(read_some(file, word, sizeof *word, &got));
    if (got < sizeof *word)
        return FAIL_FORMAT(file, "is cut off in its header, after %zu bytes", file->position);
    *word = __builtin_bswap32(*word);
    return TN_OK;
}

static tn_dtype dtype_of_code(uint32_t code) {
    switch (code) {
    case 0x08:
        return TN_U8;
    case 0x09:
        return TN_I8;
    case 0x0b:
        return TN_I16;
    case 0x0c:
        return TN_I32;
    case 0x0d:
        return TN_F32;
    case 0x0e:
        return TN_F64;
    default:
        return TN_DTYPE_COUNT;
    }
}

static tn_status read_header(idx_file *file) {
    uint32_t magic = 0;
    TN_TRY(read_word(file, &magic));
    file->dtype = dtype_of_code(magic >> 8);
    file->shape.rank = (int)(magic & 0xff);
    if (file->dtype == TN_DTYPE_COUNT)
        return FAIL_FORMAT(
            file, "is not an IDX file: it starts with 0x%08x, not the like of 0x00000803", magic);
    if (file->shape.rank > TN_MAX_RANK)
        return FAIL_FORMAT(file, "claims %d axes, and a tensor may have %d", file->shape.rank,
                           TN_MAX_RANK);
    int64_t bytes = tn_itemsize(file->dtype);
    bool overflow = false, empty = false;
    for (int i = 0; i < file->shape.rank; i++) {
        uint32_t size = 0;
        TN_TRY(read_word(file, &size));
        file->shape.sizes[i] = size;
        empty |= size == 0;
        overflow |= size && __builtin_mul_overflow(bytes, size, &bytes);
    }
    if (overflow)
        return FAIL_FORMAT(file, "claims the shape %s, which is over 2^63 bytes",
                           tn_ints_text(tn_dims_ints(&file->shape)).text);
    file->claimed_bytes = empty ? 0 : (size_t)bytes;
    return TN_OK;
}

/* Reads past the claimed end too, which finds extra bytes and has zlib verify its checksum. */
static tn_status read_values(idx_file *file) {
    size_t total = 0, got = CHUNK_BYTES;
    while (got == CHUNK_BYTES && total <= file->claimed_bytes) {
        TN_TRY(tn_reserve(&file->values, &file->capacity, total + CHUNK_BYTES, 1));
        TN_TRY(read_some(file, file->values + total, CHUNK_BYTES, &got));
        total += got;
    }
    if (total != file->claimed_bytes)
        return FAIL_FORMAT(file, "%s: %s %s takes %zu bytes, but %s %zu follow the header",
                           total < file->claimed_bytes ? "is cut off" : "is too long",
                           tn_dtype_name(file->dtype),
                           tn_ints_text(tn_dims_ints(&file->shape)).text, file->claimed_bytes,
                           total < file->claimed_bytes ? "only" : "at least", total);
    if (file->mid_stream)
        return FAIL_FORMAT(file, "is cut off before the gzip checksum of its %zu bytes", total);
    return TN_OK;
}

static tn_status detect_gzip(idx_file *file) {
    file->gzipped = ungetc(getc(file->stream), file->stream) == GZIP_FIRST_BYTE;
    bool ready = !file->gzipped || inflateInit2(&file->inflater, GZIP_ONLY + MAX_WBITS) == Z_OK;
    return ready ? TN_OK : tn_fail_no_memory();
}

static tn_tensor *read_tensor(idx_file *file) {
    if (detect_gzip(file) || read_header(file) || read_values(file))
        return tn_failure();
    tn_swap_bytes(file->values, (int64_t)file->claimed_bytes / tn_itemsize(file->dtype),
                  file->dtype);
    return tn_from_data(file->values, file->claimed_bytes, tn_dims_ints(&file->shape), file->dtype);
}

tn_tensor *tn_load_idx(const char *path) {
    if (tn_check_pointer(OP, "path", path))
        return tn_failure();
    idx_file file = {.path = path, .stream = fopen(path, "rbe")};
    if (!file.stream) {
        tn_fail_system(OP, path, errno);
        return tn_failure();
    }
    tn_tensor *t = read_tensor(&file);
    inflateEnd(&file.inflater);
    (void)fclose(file.stream);
    tn_free(file.values);
    return t;
}
