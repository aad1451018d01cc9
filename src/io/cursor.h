/* Reading the fields of a header, which has at most TN_MAX_HEADER_BYTES. */
#ifndef TN_IO_CURSOR_H
#define TN_IO_CURSOR_H

#include "io/source.h"

/* A counted object. */
typedef struct {
    tn_object object;
    int64_t position; /* in the extent */
    bool big_endian;
    char *buffer;
    size_t capacity, start, end;
    tn_stream stream;
} tn_cursor;

/* For the innermost scope; NULL after raising. */
tn_cursor *tn_cursor_new(tn_extent extent);

/* Raises unless `count` more things of `size` bytes can follow. `what` names them. */
tn_status tn_check_room(const tn_cursor *cursor, uint64_t count, int64_t size, const char *what);

/* The next bytes, lent until the next call; NULL after raising. */
const char *tn_take_bytes(tn_cursor *cursor, uint64_t bytes, const char *what);

/* The next unsigned integer of up to 8 bytes. */
tn_status tn_take_unsigned(tn_cursor *cursor, int bytes, const char *what, uint64_t *value);

#endif
