/* Who counts alone, and how that ends. */
#include "core/counter.h"

#include "core/clock.h"

#include <linux/membarrier.h>
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

struct tn_counting_state tn_counting_state;

static long membarrier(int command) {
    return syscall(SYS_membarrier, command, 0, 0);
}

static bool can_fence_others(void) {
    long commands = membarrier(MEMBARRIER_CMD_QUERY);
    return commands > 0 && (commands & MEMBARRIER_CMD_PRIVATE_EXPEDITED);
}

/* Has every running thread of the process pass a full fence. If the process has since entered a
 * sandbox that forbids that, it waits many timer ticks, each of which is a fence. */
static void fence_others(void) {
    if (membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED) == 0 &&
        membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED) == 0)
        return;
    for (int64_t end = tn_clock() + 100000000; tn_clock() < end;)
        sched_yield();
}

/* After the fence, the lone thread either sees the new phase or is seen to be busy. */
static TN_RARE tn_counting start_counting(void) {
    struct tn_counting_state *state = &tn_counting_state;
    tn_counting_phase phase = TN_NOBODY_COUNTS;
    if (state->phase == TN_NOBODY_COUNTS && can_fence_others() &&
        atomic_compare_exchange_strong(&state->phase, &phase, TN_ONE_COUNTS))
        return TN_COUNTS_ALONE;
    phase = TN_NOBODY_COUNTS;
    if (atomic_compare_exchange_strong(&state->phase, &phase, TN_MANY_COUNT) ||
        phase == TN_MANY_COUNT)
        return TN_COUNTS_SHARED;
    state->phase = TN_ANOTHER_WAITS;
    fence_others();
    while (state->busy)
        sched_yield();
    state->phase = TN_MANY_COUNT;
    return TN_COUNTS_SHARED;
}

void tn_join_counting(void) {
    if (tn_this_thread.counting == TN_HAS_NOT_COUNTED)
        tn_this_thread.counting = start_counting();
}

long tn_counter_add_atomically(atomic_long *counter, long change) {
    tn_join_counting();
    return atomic_fetch_add(counter, change);
}

tn_counting tn_share_counters(void) {
    tn_join_counting();
    tn_counting before = tn_this_thread.counting;
    tn_this_thread.counting = TN_COUNTS_SHARED;
    return before;
}

/* A child has no other thread to wait for. */
static void forget_busy_thread(void) {
    tn_counting_state.busy = false;
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, forget_busy_thread);
}
