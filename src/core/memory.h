/* Every allocation of the library. Each function raises TN_ERROR_OUT_OF_MEMORY on the calling
 * thread when it returns NULL, so allocate before a parallel region and not inside it. */
#ifndef TN_CORE_MEMORY_H
#define TN_CORE_MEMORY_H

#include <stdatomic.h>
#include <tenon/runtime.h>

#define TN_ALIGNMENT 64

/* Small bookkeeping, from the C heap. */
void *tn_malloc(size_t bytes);
void *tn_calloc(size_t count, size_t size);
char *tn_strdup(const char *text);
void tn_free(void *memory);

/* Makes room for `needed` items in the array at `*(void **)array`, which has `*capacity`. */
tn_status tn_reserve(void *array, size_t *capacity, size_t needed, size_t item_size);

/* Tensor data and work space: aligned to TN_ALIGNMENT, counted in the statistics, and cached. */
void *tn_block_alloc(size_t bytes);
void tn_block_free(void *data);

/* Counts data that lives inside another allocation. */
void tn_count_bytes(ptrdiff_t change);

/* Has tn_empty_cache call `empty` too. A cache registers once, when it is first used. */
typedef struct tn_cache {
    void (*empty)(void);
    struct tn_cache *next;
} tn_cache;
void tn_register_cache(tn_cache *other);

/* For tests: the `n`th allocation from now fails, or none if `n` is 0. Returns how many were left
 * of the previous count, which is 0 if that failure happened. */
long tn_fail_allocation(long n);

extern atomic_long tn_allocations_until_failure;

static inline bool tn_failure_is_planned(void) {
    return atomic_load_explicit(&tn_allocations_until_failure, memory_order_relaxed) > 0;
}

#endif
