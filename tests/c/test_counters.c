/* Counters lose no addition, as threads come to share them. Only forked children start a thread of
 * their own, so each test begins with one thread counting. */
#include "support.h"

#include "backend/cpu/threads.h"
#include "core/counter.h"
#include "core/memory.h"

#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

enum { ADDITIONS = 100000 };

static atomic_long total;
static atomic_bool others_are_done;

static void add_with_blocks(long count) {
    for (long i = 0; i < count; i++) {
        tn_counter_add(&total, 1);
        if (i % 64 == 0)
            tn_block_free(tn_block_alloc(4096));
    }
}

static void *add_many(void *unused) {
    add_with_blocks(ADDITIONS);
    return unused;
}

static void *add_with_another(void *unused) {
    pthread_t third;
    if (pthread_create(&third, NULL, add_many, NULL) == 0) {
        add_many(NULL);
        pthread_join(third, NULL);
    }
    others_are_done = true;
    return unused;
}

/* The first thread is adding while two more arrive. */
static bool newcomers_lose_nothing(void) {
    size_t live = tn_memory_stats().live_bytes;
    pthread_t second;
    long own = 0;
    total = 0;
    if (pthread_create(&second, NULL, add_with_another, NULL))
        return false;
    for (; !others_are_done; own += 64)
        add_with_blocks(64);
    pthread_join(second, NULL);
    return total == own + 2L * ADDITIONS && tn_counting_state.phase == TN_MANY_COUNT &&
           tn_memory_stats().live_bytes == live;
}

TEST_CASE(other_threads_may_arrive_at_any_moment) {
    tn_counter_add(&total, 1);
    for (int round = 0; round < 5; round++) {
        pid_t child = fork();
        if (child == 0)
            _exit(!newcomers_lose_nothing());
        int status;
        assert_int_equal(waitpid(child, &status, 0), child);
        assert_int_equal(status, 0);
    }
}

static void add_part(void *context, int64_t begin, int64_t end, int part) {
    (void)context;
    (void)part;
    add_with_blocks(end - begin);
}

TEST_CASE(the_pool_shares_counters_only_while_it_works) {
    total = 0;
    tn_counter_add(&total, 0);
    tn_counting_phase phase = tn_counting_state.phase;
    tn_counting counting = tn_this_thread.counting;
    assert_ok(tn_set_num_threads(3));
    for (int round = 0; round < 10; round++) {
        tn_parallel(3, ADDITIONS, add_part, NULL);
        add_with_blocks(100);
    }
    assert_int_equal(total, 10 * (ADDITIONS + 100));
    assert_int_equal(tn_counting_state.phase, phase);
    assert_int_equal(tn_this_thread.counting, counting);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED_TEST(other_threads_may_arrive_at_any_moment),
        SCOPED_TEST(the_pool_shares_counters_only_while_it_works),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
