/* Interleaving two vectors, from which transposes and sums across lanes are built. A vector is a
 * row of 16-byte groups, since shuffles within a group are the cheap ones on x86. */
#ifndef TN_BACKEND_CPU_SIMD_ZIP_H
#define TN_BACKEND_CPU_SIMD_ZIP_H

#include "backend/cpu/simd/vector.h"

#include <stdbool.h>

#define GROUP_BYTES 16
#define GROUPS (VECTOR_BYTES / GROUP_BYTES)

#ifdef __x86_64__
typedef long long zip_operand __attribute__((vector_size(VECTOR_BYTES)));
#define ZIP(bits)                                                           \
    (vbytes)(high ? X86(unpackhi_epi##bits)((zip_operand)a, (zip_operand)b) \
                  : X86(unpacklo_epi##bits)((zip_operand)a, (zip_operand)b))
#else
#define ZIP(bits)                                            \
    (vbytes)(high ? vzip2q_u##bits((vu##bits)a, (vu##bits)b) \
                  : vzip1q_u##bits((vu##bits)a, (vu##bits)b))
#endif

INLINE vbytes zip_groups(vbytes a, vbytes b, bool high) {
#if VECTOR_BYTES == 64
    vi64 low_half = {0, 1, 8, 9, 2, 3, 10, 11};
    return (vbytes)_mm512_permutex2var_epi64((__m512i)a, (__m512i)(low_half + (high ? 4 : 0)),
                                             (__m512i)b);
#elif VECTOR_BYTES == 32
    return (vbytes)(high ? _mm256_permute2x128_si256((__m256i)a, (__m256i)b, 0x31)
                         : _mm256_permute2x128_si256((__m256i)a, (__m256i)b, 0x20));
#else
    return high ? b : a;
#endif
}

/* Items of `size` bytes from `a` and `b` in turn: those of the low or high half of each group, or
 * with GROUP_BYTES the groups of that half of the vector. */
INLINE vbytes zip(vbytes a, vbytes b, int size, bool high) {
    switch (size) {
    case 1:
        return ZIP(8);
    case 2:
        return ZIP(16);
    case 4:
        return ZIP(32);
    case 8:
        return ZIP(64);
    default:
        return zip_groups(a, b, high);
    }
}

#undef ZIP

/* The items of `size` bytes at even places in `a` and then `b`. A zip of two vectors of n items
 * is undone by log2(n) more, so groups are unzipped that way, and then the items within them. */
INLINE vbytes even_items(vbytes a, vbytes b, int size) {
    int rounds = __builtin_ctz(VECTOR_BYTES / size);
    UNROLLED for (int round = 0; round < rounds; round++) {
        int item = round < __builtin_ctz(GROUPS) ? GROUP_BYTES : size;
        vbytes low = zip(a, b, item, false);
        b = zip(a, b, item, true);
        a = low;
    }
    return a;
}

/* Transposes the `count` by `count` items of `size` bytes in v[0], v[step], v[2 * step]... */
INLINE void transpose_items(vbytes *v, int count, int step, int size) {
    int rounds = __builtin_ctz((unsigned)count);
    UNROLLED for (int round = 0; round < rounds; round++) {
        vbytes zipped[GROUP_BYTES];
        UNROLLED for (int i = 0; i < count; i++) {
            zipped[i] = zip(v[i / 2 * step], v[(i / 2 + count / 2) * step], size, i % 2);
        }
        UNROLLED for (int i = 0; i < count; i++) {
            v[i * step] = zipped[i];
        }
    }
}

/* Transposes a square of VECTOR_BYTES / size vectors, of elements of `size` bytes. */
INLINE void transpose_vectors(vbytes *v, int size) {
    int in_group = GROUP_BYTES / size;
    UNROLLED for (int group = 0; group < GROUPS; group++) {
        transpose_items(v + group * in_group, in_group, 1, size);
    }
    UNROLLED for (int i = 0; i < in_group; i++) {
        transpose_items(v + i, GROUPS, in_group, GROUP_BYTES);
    }
}

#endif
