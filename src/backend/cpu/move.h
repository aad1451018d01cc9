/* Moving elements between layouts, bit for bit, on the calling thread. */
#ifndef TN_BACKEND_CPU_MOVE_H
#define TN_BACKEND_CPU_MOVE_H

#include "backend/cpu/isa.h"

#include <stdint.h>

/* One axis of a move: its size, and the strides in bytes of the target and the source. */
typedef struct {
    int64_t size, to, from;
} tn_span;

/* Moves a block of two axes. Any strides will do; it is vectorized where the target's columns are
 * adjacent and the source's are adjacent, reversed or broadcast, or its rows are adjacent, and
 * where several rows or elements lie within a vector or two. */
typedef void tn_block_mover(char *to, const char *from, const tn_span *rows,
                            const tn_span *columns);

typedef struct {
    tn_block_mover *by_log_size[5];
    /* Copies around the caches. Other threads may read the target only after `finish_streams`. */
    void (*stream)(char *to, const char *from, int64_t bytes);
    void (*finish_streams)(void);
} tn_move_kernels;

TN_SIMD_DECLARE(tn_move_kernels, tn_move_kernels);

static inline tn_block_mover *tn_find_mover(int64_t itemsize) {
    return TN_SIMD_PICK(tn_move_kernels)->by_log_size[__builtin_ctzll((uint64_t)itemsize)];
}

/* Moves a box of `rank` axes, and uses `spans` up. The two sides must not overlap. */
void tn_move(void *to, const void *from, int64_t itemsize, tn_span *spans, int rank);

/* The same for a target too large to be worth caching; see `finish_streams`. */
void tn_move_streaming(void *to, const void *from, int64_t itemsize, tn_span *spans, int rank);

/* tn_move from `far` to `near`, as the spans say, or else `back`. */
static inline void tn_move_either_way(void *near, void *far, int64_t itemsize, tn_span *spans,
                                      int rank, bool back) {
    for (int i = 0; back && i < rank; i++)
        spans[i] = (tn_span){spans[i].size, spans[i].from, spans[i].to};
    tn_move(back ? far : near, back ? near : far, itemsize, spans, rank);
}

/* Sets `count` adjacent elements to the one at `value`. */
static inline void tn_fill_elements(void *to, const void *value, int64_t itemsize, int64_t count) {
    tn_find_mover(itemsize)(to, value, &(tn_span){1, 0, 0}, &(tn_span){count, itemsize, 0});
}

#endif
