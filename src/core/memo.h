/* The one cache of plans: values that depend only on a key, and take time to make. It keeps the
 * 512 that were used last, up to 256 MiB in all, until tn_empty_cache. */
#ifndef TN_CORE_MEMO_H
#define TN_CORE_MEMO_H

#include "core/lru.h"

#include <stdatomic.h>

typedef struct {
    atomic_long users;
    const void *value; /* never changes, so threads share it */
    void *blocks;
    size_t bytes;
} tn_memo;

/* Makes the value for a key in memory from tn_memo_alloc. NULL after raising. */
typedef const void *tn_memo_fn(tn_memo *memo, const void *key);

/* What `make` gives for the key, held until tn_memo_release. NULL after raising. */
tn_memo *tn_memo_get(tn_memo_fn *make, const void *key, size_t key_size);
void tn_memo_release(tn_memo *memo);

/* Zeroed items that last as long as the value, aligned for vectors. NULL after raising. */
void *tn_memo_alloc(tn_memo *memo, int64_t count, size_t size);

#endif
