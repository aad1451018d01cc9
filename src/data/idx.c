/* The IDX format: two zero bytes, a byte for the element type and one for the rank, each size as a
 * u32, and then the values in row-major order. All is big-endian. zlib reads it, gzipped or not. */
#include "core/memory.h"
#include "core/tensor.h"

#include <errno.h>
#include <string.h>
#include <tenon/data.h>
#include <zlib.h>

#define OP "load_idx"
#define FAIL_FORMAT(file, format, ...) \
    tn_fail(TN_ERROR_FILE_FORMAT, OP, "%s: " format, (file)->path, __VA_ARGS__)

enum { CHUNK_BYTES = 1 << 20 };

typedef struct {
    const char *path;
    gzFile stream;
    tn_dims shape;
    tn_dtype dtype;
    size_t claimed_bytes; /* of values, by the header */
    uint8_t *values;      /* grows as they arrive, since the header may lie */
    size_t capacity;
    bool ends_early; /* the gzip stream does; zlib 1.3.2 forgets that at the next read */
} idx_file;

/* Reads up to `bytes` bytes: fewer only at the end of the file. */
static tn_status read_some(idx_file *file, void *data, size_t bytes, size_t *got) {
    int count = gzread(file->stream, data, (unsigned)bytes), system_code = errno, code;
    *got = count < 0 ? 0 : (size_t)count;
    const char *message = gzerror(file->stream, &code);
    if (code == Z_ERRNO)
        return tn_fail_system(OP, file->path, system_code);
    if (code == Z_MEM_ERROR)
        return tn_fail_no_memory();
    file->ends_early |= code == Z_BUF_ERROR;
    if (code == Z_OK || code == Z_BUF_ERROR) /* the caller knows what is missing */
        return TN_OK;
    const char *cause = strrchr(message, ':'); /* zlib's message starts with the path */
    return FAIL_FORMAT(file, "its gzip data is corrupt%s", cause ? cause : "");
}

static tn_status read_word(idx_file *file, uint32_t *word) {
    size_t got;
    TN_TRY(read_some(file, word, sizeof *word, &got));
    if (got < sizeof *word)
        return FAIL_FORMAT(file, "is cut off in its header, after %ld bytes",
                           (long)gztell(file->stream));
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
    if (file->ends_early)
        return FAIL_FORMAT(file, "is cut off before the gzip checksum of its %zu bytes", total);
    return TN_OK;
}

static void reverse_elements(uint8_t *data, size_t bytes, size_t size) {
    for (size_t start = 0; size > 1 && start < bytes; start += size)
        for (size_t low = start, high = start + size - 1; low < high; low++, high--) {
            uint8_t byte = data[low];
            data[low] = data[high];
            data[high] = byte;
        }
}

static tn_tensor *read_tensor(idx_file *file) {
    if (read_header(file) || read_values(file))
        return tn_failure();
    reverse_elements(file->values, file->claimed_bytes, tn_dtype_size(file->dtype));
    return tn_from_data(file->values, file->claimed_bytes, tn_dims_ints(&file->shape), file->dtype);
}

tn_tensor *tn_load_idx(const char *path) {
    if (tn_check_pointer(OP, "path", path))
        return tn_failure();
    errno = ENOMEM; /* zlib leaves it alone when it is out of memory */
    idx_file file = {.path = path, .stream = gzopen(path, "rbe")};
    if (!file.stream) {
        tn_fail_system(OP, path, errno);
        return tn_failure();
    }
    tn_tensor *t = read_tensor(&file);
    gzclose(file.stream);
    tn_free(file.values);
    return t;
}
