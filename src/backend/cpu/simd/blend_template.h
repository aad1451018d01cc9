/* The kernel of blend.h for one element type: see element.h. */
#ifndef TN_BACKEND_CPU_SIMD_BLEND_TEMPLATE_H
#define TN_BACKEND_CPU_SIMD_BLEND_TEMPLATE_H

#include "backend/cpu/blend.h"
#include "backend/cpu/simd/element.h"

enum { MOST_VECTORS = 4 };

/* So many vectors of one run, of which each has `lanes`. */
INLINE void blend_vectors(int vectors, int64_t lanes, T *to, const T *from, int64_t length,
                          const double *pair, const double *end) {
    V sums[MOST_VECTORS] = {{0}};
    for (; pair < end && pair[1] != 0; pair += 2) {
        const T *run = from + (int64_t)pair[0] * length;
        UNROLLED for (int v = 0; v < vectors; v++) {
            sums[v] = multiply_add(splat((T)pair[1]), load_first(run + v * W, lanes), sums[v]);
        }
    }
    UNROLLED for (int v = 0; v < vectors; v++) {
        store_first(to + v * W, sums[v], lanes);
    }
}

static void blend(void *runs, const void *source, int64_t count, int64_t length,
                  const double *table, int64_t taps) {
    const T *from = source;
    for (T *to = runs; count > 0; count--, to += length, table += 2 * taps) {
        const double *end = table + 2 * taps;
        int64_t i = 0;
        for (; i + MOST_VECTORS * W <= length; i += MOST_VECTORS * W)
            blend_vectors(MOST_VECTORS, W, to + i, from + i, length, table, end);
        for (; i + 2 * W <= length; i += 2 * W)
            blend_vectors(2, W, to + i, from + i, length, table, end);
        for (; i < length; i += W)
            blend_vectors(1, tn_least(length - i, W), to + i, from + i, length, table, end);
    }
}

const tn_blend_kernels TN_SIMD(OF_T(tn_blend)) = {blend};

#endif
