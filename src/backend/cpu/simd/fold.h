/* Combining the lanes of a vector with one another. Many vectors are folded at once for little
 * more than one costs, which is what makes short rows fast. */
#ifndef TN_BACKEND_CPU_SIMD_FOLD_H
#define TN_BACKEND_CPU_SIMD_FOLD_H

#include "backend/cpu/simd/zip.h"
#include "kernel/reduce.h"

/* A folding and its combiner are constants wherever the functions below are inlined. */
typedef struct {
    int size; /* of an element */
    tn_reduce_kind kind;
} folding;
typedef vbytes combiner(folding f, vbytes a, vbytes b);

INLINE vbytes fold_pair(combiner *combine, folding f, vbytes a, vbytes b, int size) {
    return combine(f, zip(a, b, size, false), zip(a, b, size, true));
}

/* A transpose in which each round combines the two halves that it makes. */
INLINE vbytes fold_items(combiner *combine, folding f, vbytes *v, int count, int size) {
    int rounds = __builtin_ctz((unsigned)count);
    UNROLLED for (int round = 1; round <= rounds; round++) {
        int half = count >> round;
        UNROLLED for (int i = 0; i < half; i++) {
            v[i] = fold_pair(combine, f, v[i], v[i + half], size);
        }
    }
    return v[0];
}

/* Lane i of the result is the fold of the lanes of v[i]. It uses `v` up. */
INLINE vbytes fold_across(combiner *combine, folding f, vbytes *v) {
    int in_group = GROUP_BYTES / f.size;
    vbytes groups[GROUPS];
    UNROLLED for (int g = 0; g < GROUPS; g++) {
        groups[g] = fold_items(combine, f, v + g * in_group, in_group, f.size);
    }
    return fold_items(combine, f, groups, GROUPS, GROUP_BYTES);
}

/* The lanes of one vector, folded in the same order into every lane. */
INLINE vbytes fold_lanes(combiner *combine, folding f, vbytes v) {
    for (int count = GROUP_BYTES / f.size; count > 1; count /= 2)
        v = fold_pair(combine, f, v, v, f.size);
    for (int count = GROUPS; count > 1; count /= 2)
        v = fold_pair(combine, f, v, v, GROUP_BYTES);
    return v;
}

#endif
