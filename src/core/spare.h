/* Each thread's spare memory for headers and small data, which every op makes and frees. Using it
 * takes no lock and no atomic write. Any thread may free what another allocated. */
#ifndef TN_CORE_SPARE_H
#define TN_CORE_SPARE_H

#include "core/memory.h"
#include "core/thread.h"

#include <stdlib.h>

enum {
    TN_SPARE_STEP = 64,       /* between the sizes of the lists, in bytes */
    TN_SPARE_BYTES = 1 << 20, /* the most that one list keeps */
    TN_UNCOUNTED_BYTES = 16 << 10
};

/* AddressSanitizer is to see every allocation and its exact size. */
#ifdef __has_feature
#if __has_feature(address_sanitizer)
#define TN_SPARE_LISTS 0
#endif
#endif
#ifndef TN_SPARE_LISTS
#ifdef __SANITIZE_ADDRESS__
#define TN_SPARE_LISTS 0
#else
#define TN_SPARE_LISTS 16
#endif
#endif

typedef struct tn_spares {
    _Atomic ptrdiff_t uncounted; /* live bytes that tn_count_bytes has yet to hear of */
    struct tn_spares *next;      /* another thread's */
    struct tn_spare_list {
        void *first; /* each holds the address of the next */
        size_t bytes;
    } lists[];
} tn_spares;

/* The size that is allocated for `bytes`, which is not 0, and its list if it has one. */
static inline struct tn_spare_list *tn_spare_list_for(size_t *bytes) {
    const size_t largest = (size_t)TN_SPARE_LISTS * TN_SPARE_STEP;
    if (*bytes > largest)
        return NULL;
    size_t index = (*bytes - 1) / TN_SPARE_STEP;
    *bytes = (index + 1) * TN_SPARE_STEP;
    return tn_this_thread.spares ? &tn_this_thread.spares->lists[index] : NULL;
}

/* tn_malloc, which also gives this thread its lists. */
void *tn_spare_miss(size_t bytes);

/* Like tn_malloc and tn_free, but the caller remembers the size. */
static inline void *tn_spare_alloc(size_t bytes) {
    struct tn_spare_list *list = tn_spare_list_for(&bytes);
    if (!list || !list->first || tn_failure_is_planned())
        return tn_spare_miss(bytes);
    void **memory = list->first;
    list->first = *memory;
    list->bytes -= bytes;
    return memory;
}

static inline void tn_spare_free(void *memory, size_t bytes) {
    struct tn_spare_list *list = tn_spare_list_for(&bytes);
    if (!list || list->bytes + bytes > TN_SPARE_BYTES) {
        free(memory);
        return;
    }
    *(void **)memory = list->first;
    list->first = memory;
    list->bytes += bytes;
}

/* tn_count_bytes for small changes, which a thread sums before it passes them on. */
static inline void tn_count_few_bytes(ptrdiff_t change) {
    tn_spares *spares = tn_this_thread.spares;
    ptrdiff_t sum =
        spares ? atomic_load_explicit(&spares->uncounted, memory_order_relaxed) + change : 0;
    if (spares && labs(sum) < TN_UNCOUNTED_BYTES)
        atomic_store_explicit(&spares->uncounted, sum, memory_order_relaxed);
    else
        tn_count_bytes(change);
}

/* Frees this thread's lists, as it exits or empties the caches. */
void tn_drop_spares(void);

#endif
