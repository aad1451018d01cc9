/* What caches of freed blocks are made of: classes of sizes, and rings that keep an order of age.
 */
#ifndef TN_CORE_BLOCKS_H
#define TN_CORE_BLOCKS_H

#include <stdbool.h>
#include <stddef.h>

#define TN_SIZE_CLASSES (8 * 64)
#define TN_SMALLEST_BLOCK 256

/* Blocks come in eight sizes for each power of two. */
static inline int tn_size_class(size_t bytes, size_t *capacity) {
    size_t last = (bytes < TN_SMALLEST_BLOCK ? TN_SMALLEST_BLOCK : bytes) - 1;
    int shift = 60 - __builtin_clzl(last);
    *capacity = ((last >> shift) + 1) << shift;
    return shift * 8 + (int)(last >> shift & 7);
}

/* In the head of a ring, `older` is the newest item and `newer` the oldest. */
typedef struct tn_link {
    struct tn_link *newer, *older;
} tn_link;

static inline void tn_ring_add(tn_link *head, tn_link *item) {
    *item = (tn_link){head, head->older};
    head->older = head->older->newer = item;
}

static inline void tn_ring_remove(tn_link *item) {
    item->newer->older = item->older;
    item->older->newer = item->newer;
}

/* While this is on, the thread keeps a few of the blocks that it frees, for its own next requests.
 * Threads that each run many small kernels then share neither a lock nor their work space. */
void tn_hold_blocks(bool on);

#endif
