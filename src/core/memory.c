/* The C heap with errors, and the bounded cache of aligned blocks that holds tensor data. */
#include "core/memory.h"

#include "core/blocks.h"
#include "core/counter.h"
#include "core/error.h"
#include "core/spare.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, size) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(address, size) ((void)0)
#endif

atomic_long tn_allocations_until_failure;

long tn_fail_allocation(long n) {
    return atomic_exchange(&tn_allocations_until_failure, n);
}

static bool must_fail(void) {
    /* Threads that race must not count past 0. */
    long left = atomic_load_explicit(&tn_allocations_until_failure, memory_order_relaxed);
    while (left && !atomic_compare_exchange_weak(&tn_allocations_until_failure, &left, left - 1))
        continue;
    return left == 1;
}

static void *checked(void *memory) {
    if (!memory)
        tn_fail_no_memory();
    return memory;
}

void *tn_malloc(size_t bytes) {
    return checked(must_fail() || bytes > PTRDIFF_MAX ? NULL : malloc(bytes ? bytes : 1));
}

/* Not calloc, which in glibc passes by the thread's own cache. */
void *tn_calloc(size_t count, size_t size) {
    size_t bytes;
    void *memory = tn_malloc(__builtin_mul_overflow(count, size, &bytes) ? SIZE_MAX : bytes);
    return memory ? memset(memory, 0, bytes) : NULL;
}

char *tn_strdup(const char *text) {
    size_t bytes = strlen(text) + 1;
    char *copy = tn_malloc(bytes);
    return copy ? memcpy(copy, text, bytes) : NULL;
}

void tn_free(void *memory) {
    free(memory);
}

tn_status tn_reserve(void *array, size_t *capacity, size_t needed, size_t item_size) {
    if (needed <= *capacity)
        return TN_OK;
    size_t count = needed > 2 * *capacity + 16 ? needed : 2 * *capacity + 16;
    void *items;
    memcpy(&items, array, sizeof items);
    if (count > PTRDIFF_MAX / item_size || must_fail() ||
        !(items = realloc(items, count * item_size)))
        return tn_fail_no_memory();
    memcpy(array, &items, sizeof items);
    *capacity = count;
    return TN_OK;
}

/* Large blocks are mapped on huge pages, since faulting in small pages costs more than most kernels
 * do. */
#define SPARE_BLOCK 512 /* up to this, a block comes from its thread's spares */
#define MAPPED_FROM ((size_t)256 << 10)
#define HUGE_PAGE ((size_t)2 << 20)
#define MOST_HELD 8

/* It lies in the TN_ALIGNMENT bytes before the data. */
typedef struct {
    tn_link by_age; /* among all cached blocks */
    tn_link by_size;
    size_t capacity;
    size_t bytes; /* as asked for */
    void *spare;  /* the allocation around a small block */
} block_header;

/* Signed, since one thread may report freeing what another has not yet counted. */
static atomic_long live_bytes, peak_bytes;

static struct {
    pthread_mutex_t lock;
    tn_link all, classes[TN_SIZE_CLASSES];
    size_t bytes, limit;
    uint64_t hits, misses;
    tn_cache *others;
    tn_spares *spares; /* of every thread */
} cache = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void lock_cache(void) {
    tn_join_counting();
    pthread_mutex_lock(&cache.lock);
}

static void unlock_cache(void) {
    pthread_mutex_unlock(&cache.lock);
}

/* The same for work that changes no counter: a thread that counts alone needs no mutex for it. */
static bool enter_cache(void) {
    bool alone = tn_begin_alone();
    if (!alone)
        lock_cache();
    return alone;
}

static void leave_cache(bool alone) {
    if (alone)
        tn_end_alone();
    else
        unlock_cache();
}

__attribute__((constructor(101))) static void start_cache(void) {
    cache.all = (tn_link){&cache.all, &cache.all};
    for (int i = 0; i < TN_SIZE_CLASSES; i++)
        cache.classes[i] = (tn_link){&cache.classes[i], &cache.classes[i]};
    size_t eighth = (size_t)sysconf(_SC_PHYS_PAGES) / 8 * (size_t)sysconf(_SC_PAGESIZE);
    cache.limit = eighth < (size_t)1 << 30 ? eighth : (size_t)1 << 30;
    pthread_atfork(lock_cache, unlock_cache, unlock_cache);
}

static size_t mapped_size(size_t capacity) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    return (capacity + TN_ALIGNMENT + page - 1) / page * page;
}

static block_header *system_alloc(size_t capacity) {
    if (capacity < MAPPED_FROM) {
        void *memory;
        return posix_memalign(&memory, TN_ALIGNMENT, capacity + TN_ALIGNMENT) ? NULL : memory;
    }
    size_t size = mapped_size(capacity), slack = capacity >= HUGE_PAGE ? HUGE_PAGE : 0;
    char *start =
        mmap(NULL, size + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED)
        return NULL;
    if (slack) {
        size_t before = -(uintptr_t)start % HUGE_PAGE;
        if (before)
            munmap(start, before);
        start += before;
        munmap(start + size, slack - before);
        madvise(start, size, MADV_HUGEPAGE);
    }
    return (block_header *)start;
}

static void system_free(block_header *block) {
    ASAN_UNPOISON_MEMORY_REGION((char *)block + TN_ALIGNMENT, block->capacity);
    if (block->capacity < MAPPED_FROM)
        free(block);
    else
        munmap(block, mapped_size(block->capacity));
}

static void uncache(block_header *block) {
    tn_ring_remove(&block->by_age);
    tn_ring_remove(&block->by_size);
    cache.bytes -= block->capacity;
}

/* Frees the oldest blocks. The caller holds the lock. */
static void shrink_cache(size_t bytes) {
    while (cache.bytes > bytes) {
        block_header *oldest = (block_header *)cache.all.newer;
        uncache(oldest);
        system_free(oldest);
    }
}

static void free_cached_blocks(void) {
    lock_cache();
    shrink_cache(0);
    unlock_cache();
}

static block_header *find_block(size_t bytes) {
    size_t capacity;
    tn_link *ring = &cache.classes[tn_size_class(bytes, &capacity)];
    block_header *block = NULL;
    bool alone = enter_cache();
    if (ring->older != ring) {
        block = (block_header *)((char *)ring->older - offsetof(block_header, by_size));
        uncache(block);
    }
    ++*(block ? &cache.hits : &cache.misses);
    leave_cache(alone);
    if (!block && !(block = system_alloc(capacity))) {
        free_cached_blocks();
        block = system_alloc(capacity);
    }
    if (block)
        block->capacity = capacity;
    return block;
}

static void *alloc_small_block(size_t bytes) {
    char *spare = tn_spare_alloc(bytes + 2 * TN_ALIGNMENT);
    if (!spare)
        return NULL;
    char *start = spare + -(uintptr_t)spare % TN_ALIGNMENT;
    ((block_header *)start)->bytes = bytes;
    ((block_header *)start)->spare = spare;
    tn_count_few_bytes((ptrdiff_t)bytes);
    return start + TN_ALIGNMENT;
}

static bool is_small_block(size_t bytes) {
    return TN_SPARE_LISTS && bytes <= SPARE_BLOCK;
}

/* The blocks that this thread has freed but holds on to. They still count as in use. */
static _Thread_local struct {
    bool on;
    int count;
    block_header *blocks[MOST_HELD];
} held;

static void *open_block(block_header *block, size_t bytes) {
    (void)bytes;
    char *data = (char *)block + TN_ALIGNMENT;
    ASAN_POISON_MEMORY_REGION(data, block->capacity);
    ASAN_UNPOISON_MEMORY_REGION(data, bytes);
    return data;
}

static block_header *take_held_block(size_t bytes) {
    for (int i = held.count - 1; i >= 0; i--) {
        block_header *block = held.blocks[i];
        if (block->bytes >= bytes) {
            held.blocks[i] = held.blocks[--held.count];
            return block;
        }
    }
    return NULL;
}

void tn_hold_blocks(bool on) {
    held.on = on;
    while (!on && held.count)
        tn_block_free((char *)held.blocks[--held.count] + TN_ALIGNMENT);
}

void *tn_block_alloc(size_t bytes) {
    if (is_small_block(bytes))
        return alloc_small_block(bytes);
    block_header *block = take_held_block(bytes);
    if (block)
        return open_block(block, bytes);
    block = bytes > PTRDIFF_MAX / 2 || must_fail() ? NULL : find_block(bytes);
    if (!block) {
        tn_fail(TN_ERROR_OUT_OF_MEMORY, "allocate",
                "out of memory: %zu bytes asked for, with %zu in use", bytes,
                tn_memory_stats().live_bytes);
        return NULL;
    }
    block->bytes = bytes;
    tn_count_bytes((ptrdiff_t)bytes);
    return open_block(block, bytes);
}

void tn_block_free(void *data) {
    if (!data)
        return;
    block_header *block = (block_header *)((char *)data - TN_ALIGNMENT);
    if (is_small_block(block->bytes)) {
        tn_count_few_bytes(-(ptrdiff_t)block->bytes);
        tn_spare_free(block->spare, block->bytes + 2 * TN_ALIGNMENT);
        return;
    }
    ASAN_POISON_MEMORY_REGION(data, block->capacity);
    if (held.on && held.count < MOST_HELD) {
        held.blocks[held.count++] = block;
        return;
    }
    tn_count_bytes(-(ptrdiff_t)block->bytes);
    size_t capacity;
    tn_link *ring = &cache.classes[tn_size_class(block->capacity, &capacity)];
    bool alone = enter_cache(), fits = capacity <= cache.limit;
    if (fits) {
        shrink_cache(cache.limit - capacity);
        tn_ring_add(&cache.all, &block->by_age);
        tn_ring_add(ring, &block->by_size);
        cache.bytes += capacity;
    }
    leave_cache(alone);
    if (!fits)
        system_free(block);
}

void *tn_spare_miss(size_t bytes) {
    tn_thread *thread = &tn_this_thread;
    tn_clean_up_at_exit(thread);
    if (!thread->spares && thread->cleans_up &&
        (thread->spares =
             calloc(1, sizeof(tn_spares) + TN_SPARE_LISTS * sizeof(struct tn_spare_list)))) {
        lock_cache();
        thread->spares->next = cache.spares;
        cache.spares = thread->spares;
        unlock_cache();
    }
    return tn_malloc(bytes);
}

void tn_drop_spares(void) {
    tn_spares *spares = tn_this_thread.spares, **place = &cache.spares;
    if (!spares)
        return;
    lock_cache();
    tn_count_bytes(0);
    while (*place != spares)
        place = &(*place)->next;
    *place = spares->next;
    unlock_cache();
    for (int i = 0; i < TN_SPARE_LISTS; i++)
        for (void **memory; (memory = spares->lists[i].first); free(memory))
            spares->lists[i].first = *memory;
    free(spares);
    tn_this_thread.spares = NULL;
}

static void note_peak(ptrdiff_t live) {
    ptrdiff_t peak = atomic_load_explicit(&peak_bytes, memory_order_relaxed);
    while (live > peak && !atomic_compare_exchange_weak(&peak_bytes, &peak, live))
        continue;
}

void tn_count_bytes(ptrdiff_t change) {
    tn_spares *spares = tn_this_thread.spares;
    if (spares) {
        change += atomic_load_explicit(&spares->uncounted, memory_order_relaxed);
        atomic_store_explicit(&spares->uncounted, 0, memory_order_relaxed);
    }
    note_peak(tn_counter_add(&live_bytes, change) + change);
}

tn_memory_info tn_memory_stats(void) {
    lock_cache();
    ptrdiff_t live = live_bytes;
    for (const tn_spares *spares = cache.spares; spares; spares = spares->next)
        live += spares->uncounted;
    note_peak(live);
    tn_memory_info info = {live > 0 ? (size_t)live : 0,
                           (size_t)peak_bytes,
                           cache.bytes,
                           cache.limit,
                           cache.hits,
                           cache.misses};
    unlock_cache();
    return info;
}

void tn_reset_peak_memory(void) {
    peak_bytes = (ptrdiff_t)tn_memory_stats().live_bytes;
}

void tn_set_cache_limit(size_t bytes) {
    lock_cache();
    cache.limit = bytes;
    shrink_cache(bytes);
    unlock_cache();
}

void tn_register_cache(tn_cache *other) {
    lock_cache();
    other->next = cache.others;
    cache.others = other;
    unlock_cache();
}

void tn_empty_cache(void) {
    lock_cache();
    tn_cache *other = cache.others;
    unlock_cache();
    for (; other; other = other->next)
        other->empty();
    tn_drop_spares();
    free_cached_blocks();
}

const char *tn_version(void) {
    return TN_VERSION;
}
