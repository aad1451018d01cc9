/* A program's own malloc stands before every library's. This one hands on to a sanitizer's, or to
 * glibc's, and so goes with their `free`. */
#include "heap.h"

#include <errno.h>
#include <stddef.h>

/* The sanitizers allocate before they are ready. */
#define PLAIN __attribute__((no_sanitize("address", "thread", "undefined")))
#define EXPORTED __attribute__((visibility("default"))) PLAIN
#define WEAK __attribute__((weak))

void *__interceptor_malloc(size_t bytes) WEAK, *__libc_malloc(size_t bytes);
void *__interceptor_calloc(size_t count, size_t size) WEAK,
    *__libc_calloc(size_t count, size_t size);
void *__interceptor_realloc(void *old, size_t bytes) WEAK, *__libc_realloc(void *old, size_t bytes);

static _Thread_local long left;
static _Thread_local bool lasts;

long fail_heap(long n, bool lasting) {
    long before = left;
    left = n;
    lasts = n && lasting;
    return before;
}

PLAIN static bool must_fail(void) {
    bool fails = left ? --left == 0 : lasts;
    if (fails)
        errno = ENOMEM;
    return fails;
}

EXPORTED void *malloc(size_t bytes) {
    if (must_fail())
        return NULL;
    return __interceptor_malloc ? __interceptor_malloc(bytes) : __libc_malloc(bytes);
}

EXPORTED void *calloc(size_t count, size_t size) {
    if (must_fail())
        return NULL;
    return __interceptor_calloc ? __interceptor_calloc(count, size) : __libc_calloc(count, size);
}

EXPORTED void *realloc(void *old, size_t bytes) {
    if (must_fail())
        return NULL;
    return __interceptor_realloc ? __interceptor_realloc(old, bytes) : __libc_realloc(old, bytes);
}
