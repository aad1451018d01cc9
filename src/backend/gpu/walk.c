/* Turns merged axes into a kernel's values. */
#include "backend/gpu/walk.h"

#include <stdlib.h>
#include <string.h>

tn_gpu_divisor tn_gpu_divisor_of(int64_t size) {
    uint64_t d = (uint64_t)size, shift = d > 1 ? 64 - (uint64_t)__builtin_clzll(d - 1) : 0;
    uint64_t excess = ((uint64_t)1 << shift) - d;
    return (tn_gpu_divisor){d, excess ? (uint64_t)(((__uint128_t)excess << 64) / d) : 0, shift};
}

int64_t *tn_gpu_walk(int64_t *words, const tn_axis *axes, int rank, int operands) {
    for (int i = 0; i < rank; i++, words += TN_GPU_WALK_WORDS(1, operands)) {
        tn_gpu_divisor divisor = tn_gpu_divisor_of(axes[i].size);
        memcpy(words, &divisor, sizeof divisor);
        memcpy(words + 3, axes[i].strides, (size_t)operands * sizeof *words);
    }
    return words;
}

bool tn_gpu_is_wide(const tn_axis *axes, int rank, int operands) {
    /* The margin is for the threads of a last group, which lie past the end. */
    const int64_t limit = INT32_MAX - (1 << 24);
    int64_t count = 1;
    for (int i = 0; i < rank; i++)
        count *= axes[i].size;
    for (int k = 0; k < operands && count <= limit; k++) {
        int64_t reach = 0;
        for (int i = 0; i < rank; i++)
            reach += (axes[i].size - 1) * llabs(axes[i].strides[k]);
        if (reach > limit)
            return true;
    }
    return count > limit;
}
