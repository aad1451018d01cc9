#include "io/cursor.h"

#include "core/memory.h"
#include "io/value.h"

#include <inttypes.h>
#include <string.h>

enum { READ_AHEAD = 4096 };

static void free_cursor(void *object) {
    tn_cursor *cursor = object;
    tn_stream_end(&cursor->stream);
    tn_free(cursor->buffer);
}

tn_cursor *tn_cursor_new(tn_extent extent) {
    tn_cursor *cursor = tn_give(tn_object_new(sizeof *cursor, free_cursor));
    if (cursor)
        tn_stream_begin(&cursor->stream, extent);
    return cursor;
}

tn_status tn_check_room(const tn_cursor *cursor, uint64_t count, int64_t size, const char *what) {
    int64_t left = cursor->stream.extent.bytes - cursor->position;
    uint64_t bytes;
    if (__builtin_mul_overflow(count, (uint64_t)size, &bytes))
        bytes = UINT64_MAX;
    if (bytes > TN_MAX_HEADER_BYTES - (uint64_t)cursor->position)
        return TN_MALFORMED("%s would take %" PRIu64 " bytes from byte %" PRId64
                            ", and a header may have %d",
                            what, bytes, cursor->position, TN_MAX_HEADER_BYTES);
    if (bytes > (uint64_t)left)
        return TN_MALFORMED("is cut off: %s needs %" PRIu64 " bytes from byte %" PRId64
                            ", and %" PRId64 " follow",
                            what, bytes, cursor->position, left);
    return TN_OK;
}

static tn_status refill(tn_cursor *cursor, size_t bytes) {
    size_t kept = cursor->end - cursor->start;
    size_t wanted = (size_t)tn_least(bytes < READ_AHEAD ? READ_AHEAD : (int64_t)bytes,
                                     cursor->stream.extent.bytes - cursor->position);
    TN_TRY(tn_reserve(&cursor->buffer, &cursor->capacity, wanted + 1, 1));
    memmove(cursor->buffer, cursor->buffer + cursor->start, kept);
    cursor->start = 0, cursor->end = wanted;
    return tn_check_fault(
        tn_stream_read(&cursor->stream, cursor->buffer + kept, (int64_t)(wanted - kept)));
}

const char *tn_take_bytes(tn_cursor *cursor, uint64_t bytes, const char *what) {
    if (tn_check_room(cursor, bytes, 1, what) ||
        ((!cursor->buffer || bytes > cursor->end - cursor->start) && refill(cursor, bytes)))
        return NULL;
    cursor->position += (int64_t)bytes;
    cursor->start += bytes;
    return cursor->buffer + cursor->start - bytes;
}

tn_status tn_take_unsigned(tn_cursor *cursor, int bytes, const char *what, uint64_t *value) {
    const uint8_t *data = (const uint8_t *)tn_take_bytes(cursor, (uint64_t)bytes, what);
    *value = 0;
    for (int i = 0; data && i < bytes; i++)
        *value = *value << 8 | data[cursor->big_endian ? i : bytes - 1 - i];
    return data ? TN_OK : tn_raised();
}
