/* Reductions over the threads of a group.
 *
 * GROUP_REDUCE(name, type, combine) defines `type name(type x, int width, LOCAL type *scratch)`. It
 * gives every thread the combination of `x` over its team: the run of `width` threads that it is
 * in. `width` is a power of two that divides the group's size, and `scratch` is a SHARED array of
 * SCRATCH_FOR(that size). All the group's threads call it together. The order is fixed, and
 * combine(a, b) has the lower threads' value first. */
#ifndef GROUP_CL
#define GROUP_CL

#if CUDA
#define WARP 32
#define SCRATCH_FOR(threads) (((threads) + WARP - 1) / WARP)

/* The `x` of the thread whose lane differs from this one's by the bits of `mask`. */
template <typename type> INLINE type from_other_lane(type x, int mask) {
    u32 words[(sizeof x + 3) / 4] = {0};
    memcpy(words, &x, sizeof x);
    UNROLL for (int i = 0; i < (int)(sizeof words / 4); i++) {
        words[i] = __shfl_xor_sync(~0u, words[i], mask);
    }
    memcpy(&x, words, sizeof x);
    return x;
}

#define GROUP_REDUCE(name, type, combine)                               \
    INLINE type name##_in_warp(type x, int width) {                     \
        UNROLL for (int mask = 1; mask < WARP; mask *= 2) {             \
            if (mask < width) {                                         \
                type other = from_other_lane(x, mask);                  \
                type low = THREAD & mask ? other : x;                   \
                type high = THREAD & mask ? x : other;                  \
                x = combine(low, high);                                 \
            }                                                           \
        }                                                               \
        return x;                                                       \
    }                                                                   \
    INLINE type name(type x, int width, type *scratch) {                \
        x = name##_in_warp(x, width);                                   \
        if (width <= WARP)                                              \
            return x;                                                   \
        int warps = width / WARP;                                       \
        BARRIER();                                                      \
        if (THREAD % WARP == 0)                                         \
            scratch[THREAD / WARP] = x;                                 \
        BARRIER();                                                      \
        x = scratch[(THREAD / WARP & -warps) + (THREAD & (warps - 1))]; \
        return name##_in_warp(x, warps);                                \
    }
#else
#define SCRATCH_FOR(threads) (threads)

/* Runs of 16 first, and then those. No barrier is in a loop or a branch: compilers for CPUs take
 * far longer over those. */
#define GROUP_REDUCE(name, type, combine)                                     \
    OUTLINE void name##_tree(LOCAL type *values, int first_step, int count) { \
        for (int step = first_step; step < count; step *= 2)                  \
            for (int i = 0; i < count; i += 2 * step)                         \
                values[i] = combine(values[i], values[i + step]);             \
    }                                                                         \
    INLINE type name(type x, int width, LOCAL type *scratch) {                \
        const int run = LESSER(width, 16);                                    \
        scratch[THREAD] = x;                                                  \
        BARRIER();                                                            \
        name##_tree(scratch + THREAD, 1, THREAD & (run - 1) ? 0 : run);       \
        BARRIER();                                                            \
        name##_tree(scratch + THREAD, run, THREAD & (width - 1) ? 0 : width); \
        BARRIER();                                                            \
        x = scratch[THREAD & -width];                                         \
        BARRIER();                                                            \
        return x;                                                             \
    }
#endif

#endif
