/* Moves blocks of two axes. Every function is inlined for each element size. */
#include "backend/cpu/move.h"

#include "backend/cpu/simd/copy.h"
#include "backend/cpu/simd/zip.h"

#include <stdlib.h>

enum { LINE_BYTES = 64 };

static void copy_rows(char *to, const char *from, tn_span rows, int64_t bytes) {
    for (int64_t r = 0; r < rows.size; r++)
        copy_run(to + r * rows.to, from + r * rows.from, bytes);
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
#pragma GCC unroll 4
        for (int64_t i = 0; i < bytes - VECTOR_BYTES; i += VECTOR_BYTES)
            store_u8(row + i, value);
        store_u8(row + bytes - VECTOR_BYTES, value);
    }
}

/* The inner loop's fixed length has the compiler vectorize it. */
INLINE void reverse_run(char *restrict to, const char *restrict from, int64_t count, int size) {
    int64_t done = 0, block = LINE_BYTES / size;
    for (; done + block <= count; done += block)
        for (int64_t i = 0; i < block; i++)
            memcpy(to + (done + i) * size, from - (done + i) * size, (size_t)size);
    for (; done < count; done++)
        memcpy(to + done * size, from - done * size, (size_t)size);
}

/* Takes every second element, such as the real parts of complex ones. The last is moved by itself,
 * as the gap after it may not be readable. */
INLINE void alternate_run(char *to, const char *from, int64_t count, int size) {
    int64_t done = 0, lanes = VECTOR_BYTES / size;
    for (; done + lanes < count; done += lanes) {
        const char *pair = from + 2 * done * size;
        vbytes first = (vbytes)load_u8(pair), second = (vbytes)load_u8(pair + VECTOR_BYTES);
        store_u8(to + done * size, (vu8)even_items(first, second, size));
    }
    for (; done < count; done++)
        memcpy(to + done * size, from + 2 * done * size, (size_t)size);
}

INLINE void move_singly(char *to, const char *from, tn_span outer, tn_span inner, int size) {
    for (int64_t i = 0; i < outer.size; i++) {
        char *target = to + i * outer.to;
        const char *source = from + i * outer.from;
#pragma GCC unroll 4
        for (int64_t j = 0; j < inner.size; j++)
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

INLINE void move_block(char *to, const char *from, tn_span rows, tn_span columns, int size) {
    if (columns.to == -size) {
        to += (columns.size - 1) * columns.to;
        from += (columns.size - 1) * columns.from;
        columns = (tn_span){columns.size, size, -columns.from};
    }
    bool adjacent = columns.to == size;
    if (adjacent && columns.from == size) {
        copy_rows(to, from, rows, columns.size * size);
    } else if (adjacent && columns.from == 0) {
        fill_rows(to, from, rows, columns.size * size, size);
    } else if (adjacent && columns.from == -size) {
        for (int64_t r = 0; r < rows.size; r++)
            reverse_run(to + r * rows.to, from + r * rows.from, columns.size, size);
    } else if (adjacent && columns.from == 2 * size && columns.size * size > VECTOR_BYTES) {
        for (int64_t r = 0; r < rows.size; r++)
            alternate_run(to + r * rows.to, from + r * rows.from, columns.size, size);
    } else if (!adjacent || rows.from != size || !transpose(to, from, rows, columns, size)) {
        bool short_rows = columns.size < 8 && rows.size > columns.size;
        move_singly(to, from, short_rows ? columns : rows, short_rows ? rows : columns, size);
    }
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
