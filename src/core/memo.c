#include "core/memo.h"

#include "core/error.h"
#include "core/memory.h"

#include <pthread.h>

enum { MOST_ENTRIES = 512, MOST_BYTES = 256 << 20 };

typedef struct {
    tn_lru_entry head;
    tn_memo *memo;
} entry;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static tn_lru table;
static size_t total_bytes;

static void lock(void) {
    pthread_mutex_lock(&mutex);
}

static void unlock(void) {
    pthread_mutex_unlock(&mutex);
}

static void shrink(size_t count) {
    while (table.count > count || total_bytes > MOST_BYTES) {
        entry *oldest = tn_lru_take_oldest(&table, 0);
        total_bytes -= oldest->memo->bytes;
        tn_memo_release(oldest->memo);
        tn_free(oldest);
    }
}

static void empty(void) {
    lock();
    shrink(0);
    unlock();
}

__attribute__((constructor)) static void start(void) {
    static tn_cache cache = {.empty = empty};
    tn_register_cache(&cache);
    pthread_atfork(lock, unlock, unlock);
}

/* Another thread may have made the same value meanwhile. */
static bool keep(tn_memo *memo, uintptr_t kind, const void *key, size_t key_size) {
    if (memo->bytes > MOST_BYTES || tn_lru_find(&table, kind, key, key_size))
        return true;
    entry *added = tn_lru_add(&table, kind, key, key_size, sizeof *added);
    if (!added)
        return false;
    added->memo = memo;
    memo->users++;
    total_bytes += memo->bytes;
    shrink(MOST_ENTRIES);
    return true;
}

tn_memo *tn_memo_get(tn_memo_fn *make, const void *key, size_t key_size) {
    lock();
    const entry *found = tn_lru_find(&table, (uintptr_t)make, key, key_size);
    tn_memo *memo = found ? found->memo : NULL;
    if (memo)
        memo->users++;
    unlock();
    if (memo || !(memo = tn_calloc(1, sizeof *memo)))
        return memo;
    memo->users = 1;
    memo->bytes = key_size;
    memo->value = make(memo, key);
    lock();
    bool ready = memo->value && keep(memo, (uintptr_t)make, key, key_size);
    unlock();
    if (ready)
        return memo;
    tn_memo_release(memo);
    return NULL;
}

void tn_memo_release(tn_memo *memo) {
    if (--memo->users)
        return;
    for (void **block = memo->blocks, **next; block; block = next) {
        next = *block;
        tn_free(block);
    }
    tn_free(memo);
}

void *tn_memo_alloc(tn_memo *memo, int64_t count, size_t size) {
    if ((size_t)count > SIZE_MAX / 2 / size) {
        tn_fail_no_memory();
        return NULL;
    }
    size_t bytes = (size_t)count * size + TN_ALIGNMENT;
    void **block = tn_calloc(1, bytes);
    if (!block)
        return NULL;
    *block = memo->blocks;
    memo->blocks = block;
    memo->bytes += bytes;
    return (char *)block + TN_ALIGNMENT - (uintptr_t)block % TN_ALIGNMENT;
}
