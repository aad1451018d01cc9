/* Counters that threads share: references, versions and sums of bytes.
 *
 * An op changes several, and an atomic addition takes 20 to 40 cycles. So the first thread to
 * change one counts alone, with a plain load and store. The second ends that for good before its
 * own first change, and from then on all additions are atomic. */
#ifndef TN_CORE_COUNTER_H
#define TN_CORE_COUNTER_H

#include "core/thread.h"

typedef enum { TN_NOBODY_COUNTS, TN_ONE_COUNTS, TN_ANOTHER_WAITS, TN_MANY_COUNT } tn_counting_phase;

extern struct tn_counting_state {
    _Alignas(64) _Atomic tn_counting_phase phase;
    atomic_bool busy; /* the one thread is between tn_begin_alone and tn_end_alone */
} tn_counting_state;

/* Whether this thread counts alone. If so, no other thread gets past tn_join_counting until it
 * calls tn_end_alone. These do not nest. */
static inline bool tn_begin_alone(void) {
    if (tn_this_thread.counting != TN_COUNTS_ALONE)
        return false;
    atomic_store_explicit(&tn_counting_state.busy, true, memory_order_relaxed);
    atomic_signal_fence(memory_order_seq_cst); /* the second thread supplies the real fence */
    if (atomic_load_explicit(&tn_counting_state.phase, memory_order_relaxed) == TN_ONE_COUNTS)
        return true;
    atomic_store_explicit(&tn_counting_state.busy, false, memory_order_release);
    tn_this_thread.counting = TN_COUNTS_SHARED;
    return false;
}

static inline void tn_end_alone(void) {
    atomic_store_explicit(&tn_counting_state.busy, false, memory_order_release);
}

/* Comes before any other access to what is changed between those two. */
void tn_join_counting(void);

long tn_counter_add_atomically(atomic_long *counter, long change);

/* Returns the old value. It orders other accesses as a sequentially consistent addition does. */
static inline long tn_counter_add(atomic_long *counter, long change) {
    if (!tn_begin_alone())
        return tn_counter_add_atomically(counter, change);
    long old = atomic_load_explicit(counter, memory_order_relaxed);
    atomic_store_explicit(counter, old + change, memory_order_release);
    tn_end_alone();
    return old;
}

/* Whether the caller held the last reference. A sole owner need not write. */
static inline bool tn_drop_reference(atomic_long *references) {
    return atomic_load_explicit(references, memory_order_acquire) == 1 ||
           tn_counter_add(references, -1) == 1;
}

/* Has this thread count atomically while it is helped by threads that start as TN_COUNTS_SHARED,
 * and count only then. Returns what to put back in its `counting` when they are done. */
tn_counting tn_share_counters(void);

#endif
