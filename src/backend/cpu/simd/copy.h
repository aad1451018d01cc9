/* Copying a run of bytes that may be too short to pay for a call to memcpy. */
#ifndef TN_BACKEND_CPU_SIMD_COPY_H
#define TN_BACKEND_CPU_SIMD_COPY_H

#include "backend/cpu/simd/vector.h"

enum { MEMCPY_BYTES = 4096 };

/* Copies from `piece` to twice that many bytes, as two pieces that may overlap. */
INLINE void copy_ends(char *to, const char *from, int64_t bytes, size_t piece) {
    memcpy(to, from, piece);
    memcpy(to + bytes - piece, from + bytes - piece, piece);
}

/* Where the second vector of a run begins, so that no later one but the last straddles two cache
 * lines. It is from 1 to a whole vector in, in whole elements. */
INLINE int64_t second_vector(const char *to, int size) {
    return VECTOR_BYTES - (int64_t)((uintptr_t)to % VECTOR_BYTES & -(uintptr_t)size);
}

INLINE void copy_run(char *to, const char *from, int64_t bytes) {
    if (bytes >= MEMCPY_BYTES) {
        memcpy(to, from, (size_t)bytes);
    } else if (bytes >= VECTOR_BYTES) {
        store_u8(to, load_u8(from));
        for (int64_t i = second_vector(to, 1); i < bytes - VECTOR_BYTES; i += VECTOR_BYTES)
            store_u8(to + i, load_u8(from + i));
        store_u8(to + bytes - VECTOR_BYTES, load_u8(from + bytes - VECTOR_BYTES));
    } else if (bytes >= 32) {
        copy_ends(to, from, bytes, 32);
    } else if (bytes >= 16) {
        copy_ends(to, from, bytes, 16);
    } else if (bytes >= 8) {
        copy_ends(to, from, bytes, 8);
    } else if (bytes >= 4) {
        copy_ends(to, from, bytes, 4);
    } else if (bytes >= 2) {
        copy_ends(to, from, bytes, 2);
    } else if (bytes) {
        *to = *from;
    }
}

#endif
