/* Moves blocks of two axes. Every function is inlined for each element size. */
#include "backend/cpu/move.h"

#include "backend/cpu/simd/copy.h"
#include "backend/cpu/simd/lanes.h"
#include "backend/cpu/simd/pick.h"
#include "backend/cpu/simd/zip.h"

#include <stdlib.h>

enum { LINE_BYTES = 64, MANY_ROWS = 100 };

INLINE void copy_short_rows(char *to, const char *from, tn_span rows, int64_t bytes, size_t piece) {
#pragma GCC unroll 2
    for (int64_t r = 0; r < rows.size; r++)
        copy_ends(to + r * rows.to, from + r * rows.from, bytes, piece);
}

/* Fills adjacent rows with one, by copying ever more of those that are done. */
static void repeat_row(char *to, const char *from, int64_t total, int64_t bytes) {
    copy_run(to, from, bytes);
    for (int64_t done = bytes; done < total;) {
        int64_t more = tn_least(bytes, total - done);
        copy_run(to + done, to, more);
        done += more;
        bytes = bytes < MEMCPY_BYTES ? done : bytes;
    }
}

static void copy_rows(char *to, const char *from, tn_span rows, int64_t bytes) {
    if (rows.from == 0 && rows.to == bytes && bytes < LINE_BYTES && rows.size > MANY_ROWS)
        repeat_row(to, from, rows.size * bytes, bytes);
    else if (bytes < 2 || bytes > 64)
        for (int64_t r = 0; r < rows.size; r++)
            copy_run(to + r * rows.to, from + r * rows.from, bytes);
    else if (bytes > 32)
        copy_short_rows(to, from, rows, bytes, 32);
    else if (bytes > 16)
        copy_short_rows(to, from, rows, bytes, 16);
    else if (bytes > 8)
        copy_short_rows(to, from, rows, bytes, 8);
    else if (bytes > 4)
        copy_short_rows(to, from, rows, bytes, 4);
    else
        copy_short_rows(to, from, rows, bytes, 2);
}

INLINE vu8 splat_element(const char *element, int size) {
    union {
        u16 two;
        u32 four;
        u64 eight[2];
    } value;
    memcpy(&value, element, (size_t)size);
    switch (size) {
    case 1:
        return splat_u8((u8)*element);
    case 2:
        return (vu8)splat_u16(value.two);
    case 4:
        return (vu8)splat_u32(value.four);
    case 8:
        return (vu8)splat_u64(value.eight[0]);
    default:
        return (vu8)zip((vbytes)splat_u64(value.eight[0]), (vbytes)splat_u64(value.eight[1]), 8, 0);
    }
}

INLINE void fill_rows(char *to, const char *from, tn_span rows, int64_t bytes, int size) {
    int64_t r = 0;
    /* A short row may spill into the next ones, which are written later. */
    if (bytes < VECTOR_BYTES && rows.to == bytes)
        for (; (rows.size - r) * bytes >= VECTOR_BYTES; r++)
            store_u8(to + r * bytes, splat_element(from + r * rows.from, size));
    for (; r < rows.size; r++) {
        vu8 value = splat_element(from + r * rows.from, size);
        char *row = to + r * rows.to;
        if (bytes < VECTOR_BYTES) {
            store_part_u8(row, value, bytes);
            continue;
        }
        store_u8(row, value);
#pragma GCC unroll 4
        for (int64_t i = second_vector(row, size); i < bytes - VECTOR_BYTES; i += VECTOR_BYTES)
            store_u8(row + i, value);
        store_u8(row + bytes - VECTOR_BYTES, value);
    }
}

INLINE vu8 reversed(vu8 v, int size) {
    int words = size < 4 ? 1 : size / 4; /* that stay together */
    vu32 turned = (vu32)shuffle_i32((vi32)v, (vi32)v, numbers_i32() ^ (LANES(i32) - words));
    vu16 pairs = (vu16)(size < 4 ? turned << 16 | turned >> 16 : turned);
    return (vu8)(size < 2 ? pairs << 8 | pairs >> 8 : pairs);
}

/* For a run of at least a vector. The last vector moves back to overlap the one before. */
INLINE void reverse_run(char *to, const char *from, int64_t bytes, int size) {
    const char *first = from + size - VECTOR_BYTES;
    int64_t last = bytes - VECTOR_BYTES;
    store_u8(to, reversed(load_u8(first), size));
    for (int64_t i = second_vector(to, size); i < last; i += VECTOR_BYTES)
        store_u8(to + i, reversed(load_u8(first - i), size));
    store_u8(to + last, reversed(load_u8(first - last), size));
}

INLINE void take_alternate(char *to, const char *from, int size) {
    vbytes first = (vbytes)load_u8(from), second = (vbytes)load_u8(from + VECTOR_BYTES);
    store_u8(to, (vu8)even_items(first, second, size));
}

/* Takes every second element, such as the real parts of complex ones, of a run longer than a
 * vector. The last is moved by itself, as the gap after it may not be readable. */
INLINE void alternate_run(char *to, const char *from, int64_t bytes, int size) {
    int64_t end = bytes - size, last = end - VECTOR_BYTES;
    for (int64_t i = 0; i < last; i += VECTOR_BYTES)
        take_alternate(to + i, from + 2 * i, size);
    take_alternate(to + last, from + 2 * last, size);
    memcpy(to + end, from + 2 * end, (size_t)size);
}

INLINE void move_spaced(char *to, const char *from, tn_span outer, tn_span inner, int size) {
    int64_t picked = pick_runs(to, from, outer, inner, (tn_span){1, size, 0}, size);
    for (int64_t i = 0; i < outer.size; i++) {
        char *target = to + i * outer.to;
        const char *source = from + i * outer.from;
#pragma GCC unroll 4
        for (int64_t j = picked; j < inner.size; j++)
            memcpy(target + j * inner.to, source + j * inner.from, (size_t)size);
    }
}

/* A block that is narrower than a square reads its last column again in place of those it lacks. */
INLINE void transpose_square(char *to, const char *from, tn_span rows, tn_span columns, int size) {
    int side = VECTOR_BYTES / size;
    vbytes v[VECTOR_BYTES];
    UNROLLED for (int c = 0; c < side; c++) {
        v[c] = rows.size == side ? (vbytes)load_u8(from) : load_bytes(from, rows.size * size);
        from += c + 1 < columns.size ? columns.from : 0;
    }
    transpose_vectors(v, size);
    UNROLLED for (int r = 0; r < side; r++) {
        if (r >= rows.size)
            break;
        if (columns.size == side)
            store_u8(to + r * rows.to, (vu8)v[r]);
        else
            store_bytes(to + r * rows.to, v[r], columns.size * size);
    }
}

/* The last square along an axis moves back to overlap the one before. */
INLINE void transpose_block(char *to, const char *from, tn_span rows, tn_span columns,
                            int64_t height, int64_t width, int size) {
    for (int64_t next_c = 0; next_c < columns.size; next_c += width)
        for (int64_t next_r = 0; next_r < rows.size; next_r += height) {
            int64_t r = tn_least(next_r, rows.size - height),
                    c = tn_least(next_c, columns.size - width);
            transpose_square(to + r * rows.to + c * size, from + c * columns.from + r * size,
                             (tn_span){height, rows.to, size}, (tn_span){width, size, columns.from},
                             size);
        }
}

/* Returns false for a block too narrow to gain from vectors. */
INLINE bool transpose(char *to, const char *from, tn_span rows, tn_span columns, int size) {
    int64_t side = VECTOR_BYTES / size;
    int64_t height = tn_least(rows.size, side), width = tn_least(columns.size, side);
    if (height == side && width == side)
        transpose_block(to, from, rows, columns, side, side, size);
    else if (VECTOR_BYTES == 64 && size >= 2 && height * width >= 4 * side)
        transpose_block(to, from, rows, columns, height, width, size);
    else
        return false;
    return true;
}

/* Has a span go up through the target. */
INLINE void make_ascending(char **to, const char **from, tn_span *span) {
    if (span->to >= 0)
        return;
    *to += (span->size - 1) * span->to;
    *from += (span->size - 1) * span->from;
    *span = (tn_span){span->size, -span->to, -span->from};
}

INLINE void move_rows(char *to, const char *from, tn_span rows, tn_span columns, int size) {
    bool adjacent = columns.to == size;
    int64_t bytes = columns.size * size;
    if (adjacent && columns.from == size) {
        copy_rows(to, from, rows, bytes);
    } else if (adjacent && columns.from == 0) {
        fill_rows(to, from, rows, bytes, size);
    } else if (adjacent && columns.from == -size && bytes >= VECTOR_BYTES) {
        for (int64_t r = 0; r < rows.size; r++)
            reverse_run(to + r * rows.to, from + r * rows.from, bytes, size);
    } else if (adjacent && columns.from == 2 * size && bytes > VECTOR_BYTES) {
        for (int64_t r = 0; r < rows.size; r++)
            alternate_run(to + r * rows.to, from + r * rows.from, bytes, size);
    } else if (!adjacent || rows.from != size || !transpose(to, from, rows, columns, size)) {
        bool short_rows = columns.size < 8 && rows.size > columns.size;
        move_spaced(to, from, short_rows ? columns : rows, short_rows ? rows : columns, size);
    }
}

INLINE void move_block(char *to, const char *from, tn_span rows, tn_span columns, int size) {
    make_ascending(&to, &from, &rows);
    make_ascending(&to, &from, &columns);
    int64_t picked = rows.size < LEAST_STEPS * LEAST_RUNS
                         ? 0
                         : pick_runs(to, from, (tn_span){1, 0, 0}, rows, columns, size);
    rows.size -= picked;
    if (rows.size)
        move_rows(to + picked * rows.to, from + picked * rows.from, rows, columns, size);
}

#define MOVER(bytes)                                                          \
    static void move_##bytes(char *to, const char *from, const tn_span *rows, \
                             const tn_span *columns) {                        \
        if (rows->size && columns->size)                                      \
            move_block(to, from, *rows, *columns, bytes);                     \
    }
MOVER(1)
MOVER(2)
MOVER(4)
MOVER(8)
MOVER(16)

INLINE void stream_vector(char *to, vu8 v) {
#ifdef __x86_64__
    X86(stream_ps)((float *)to, (vf32)v);
#else
    store_u8(to, v);
#endif
}

/* Only whole cache lines gain from streaming. */
static void stream(char *to, const char *from, int64_t bytes) {
    int64_t begin = tn_least((int64_t)(-(uintptr_t)to % LINE_BYTES), bytes);
    int64_t end = begin + (bytes - begin) / LINE_BYTES * LINE_BYTES;
    copy_run(to, from, begin);
    for (int64_t i = begin; i < end; i += VECTOR_BYTES)
        stream_vector(to + i, load_u8(from + i));
    copy_run(to + end, from + end, bytes - end);
}

static void finish_streams(void) {
#ifdef __x86_64__
    _mm_sfence();
#endif
}

const tn_move_kernels TN_SIMD(tn_move_kernels) = {
    {move_1, move_2, move_4, move_8, move_16}, stream, finish_streams};
