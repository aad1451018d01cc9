/* All that belongs to one calling thread. */
#ifndef TN_CORE_THREAD_H
#define TN_CORE_THREAD_H

#include "core/object.h"

#include <limits.h> /* says which C library this is */

/* Settings that last until the scope they were made in ends. Zero is the default of each. */
typedef struct {
    bool no_grad;
    bool detect_nan;
    uint8_t device;   /* the tn_device where new tensors are made */
    uint8_t autocast; /* the tn_dtype that products are cast to, or 0 */
    int grad_floor;   /* levels of a lower depth do not record: they were under no_grad */
} tn_modes;

typedef struct {
    size_t first;     /* its first entry in `owned` */
    tn_tensor *error; /* its first uncleared error */
    tn_modes outer_modes;
} tn_scope;

/* How a thread changes counters: see counter.h. */
typedef enum { TN_HAS_NOT_COUNTED, TN_COUNTS_ALONE, TN_COUNTS_SHARED } tn_counting;

#define TN_INLINE_SCOPES 2

typedef struct {
    tn_modes modes;
    struct tn_level *level;           /* the innermost running transform */
    struct tn_checkpoint *checkpoint; /* the one whose function is running */
    struct tn_trace *trace;           /* the one being recorded */

    void **owned; /* by all open scopes, the innermost's last */
    size_t owned_count, owned_capacity;
    size_t depth;
    size_t lost_scopes; /* begun when there was no memory for them, and merged into the innermost */
    tn_scope scopes[TN_INLINE_SCOPES];
    tn_scope *more_scopes;
    size_t more_capacity;
    tn_tensor *last_error;

    struct tn_spares *spares;
    uint64_t last_id; /* in the run of ids that tn_new_id last set aside for it */

    tn_counting counting;

    tn_object *dead; /* objects waiting for their finalizer */
    bool finalizing;
    bool cleans_up; /* tn_clean_up_at_exit has run */
} tn_thread;

/* A shared library finds a thread's variable with a call, unless it takes room in the C library's
 * own block. glibc keeps about 1.5 KiB there for all that dlopen loads, so keep this small. */
#ifdef __GLIBC__
#define TN_THREAD_LOCAL _Thread_local __attribute__((tls_model("initial-exec")))
#else
#define TN_THREAD_LOCAL _Thread_local
#endif

extern TN_THREAD_LOCAL tn_thread tn_this_thread;

static inline tn_scope *tn_scope_at(tn_thread *thread, size_t index) {
    return index < TN_INLINE_SCOPES ? &thread->scopes[index]
                                    : &thread->more_scopes[index - TN_INLINE_SCOPES];
}

/* NULL if no scope is open. */
static inline tn_scope *tn_innermost_scope(tn_thread *thread) {
    return thread->depth ? tn_scope_at(thread, thread->depth - 1) : NULL;
}

/* Has what this thread holds freed when it exits. */
void tn_clean_up_at_exit(tn_thread *thread);

/* Makes an error tensor this thread's last error, and pending unless another is. */
TN_RARE tn_status tn_raise(tn_tensor *error);

#endif
