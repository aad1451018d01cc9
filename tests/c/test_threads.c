/* The thread pool, and the count of usable cores. */
#include "support.h"

#include "backend/cpu/cores.h"
#include "backend/cpu/threads.h"

#include <fenv.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#ifndef __has_feature
#define __has_feature(feature) 0
#endif

enum { ITEMS = 101, MAX_PARTS = 6 };

typedef struct {
    int visits[ITEMS], parts[ITEMS];
} tally;

static void visit(void *context, int64_t begin, int64_t end, int part) {
    tally *t = context;
    for (int64_t i = begin; i < end; i++) {
        t->visits[i]++;
        t->parts[i] = part;
    }
}

/* Whether each item was done once, in even and consecutive runs. */
static bool covers_items(int parts) {
    tally t = {0};
    tn_parallel(parts, ITEMS, visit, &t);
    int sizes[MAX_PARTS] = {0};
    for (int i = 0; i < ITEMS; i++) {
        if (t.visits[i] != 1 || (i && t.parts[i] < t.parts[i - 1]))
            return false;
        sizes[t.parts[i]]++;
    }
    for (int part = 0; part < parts; part++)
        if (sizes[part] != ITEMS / parts && sizes[part] != ITEMS / parts + 1)
            return false;
    return true;
}

typedef struct {
    atomic_int arrived;
    int blocked[2];
    float third[2];
} meeting;

/* Neither part goes on until both have begun, so the second must be on a worker. */
static void meet(void *context, int64_t begin, int64_t end, int part) {
    (void)begin, (void)end;
    meeting *m = context;
    for (m->arrived++; m->arrived < 2;)
        usleep(50);
    volatile float one = 1, three = 3;
    m->third[part] = one / three;
    sigset_t mask;
    pthread_sigmask(SIG_BLOCK, NULL, &mask);
    m->blocked[part] = sigismember(&mask, SIGINT);
}

TEST_CASE(parts_cover_the_items_whatever_the_thread_count) {
    for (int threads = 1; threads <= 4; threads++) {
        assert_ok(tn_set_num_threads(threads));
        for (int parts = 1; parts <= MAX_PARTS; parts++)
            assert_true(covers_items(parts));
    }
}

TEST_CASE(the_number_of_parts_follows_the_work) {
    assert_ok(tn_set_num_threads(4));
    assert_int_equal(tn_parts(1000, 100), 1);
    assert_int_equal(tn_parts(1000, 1e30), 4);
    assert_int_equal(tn_parts(3, 1e9), 3);
    assert_int_equal(tn_parts(0, 1e9), 1);
    assert_fails(tn_set_num_threads(0), TN_ERROR_BAD_ARGUMENT, "not 0");
    assert_int_equal(tn_get_num_threads(), 4);
}

TEST_CASE(workers_wake_and_take_the_callers_rounding_but_no_signals) {
    assert_ok(tn_set_num_threads(2));
    meeting down = {0}, nearest = {0};
    fesetround(FE_DOWNWARD);
    tn_parallel(2, 2, meet, &down);
    fesetround(FE_TONEAREST);
    usleep(20000);
    tn_parallel(2, 2, meet, &nearest);
    assert_true(down.third[1] == 0x1.555554p-2f && nearest.third[1] == 0x1.555556p-2f);
    assert_true(!nearest.blocked[0] && nearest.blocked[1]);
}

static void nest(void *context, int64_t begin, int64_t end, int part) {
    (void)part;
    for (int64_t i = begin; i < end; i++)
        *(atomic_int *)context += covers_items(3);
}

static void *call_often(void *passed) {
    for (int i = 0; i < 500; i++)
        tn_parallel(3, 4, nest, passed);
    return NULL;
}

TEST_CASE(callers_may_be_many_and_nested) {
    assert_ok(tn_set_num_threads(3));
    atomic_int passed = 0;
    pthread_t callers[4];
    for (int i = 0; i < 4; i++)
        assert_int_equal(pthread_create(&callers[i], NULL, call_often, &passed), 0);
    for (int i = 0; i < 4; i++)
        pthread_join(callers[i], NULL);
    assert_int_equal(passed, 4 * 500 * 4);
}

static void *fork_and_share_work(void *status) {
    pid_t child = fork();
    if (child == 0) {
        alarm(20);
        tn_parallel(2, 2, meet, &(meeting){0});
        _exit(!covers_items(2));
    }
    waitpid(child, status, 0);
    return NULL;
}

/* The youngest thread forks, since qemu-user 7.2 aborts if a child's new thread gets the number of
 * one of the parent's. */
TEST_CASE(a_forked_child_gets_new_workers) {
#if defined(__SANITIZE_THREAD__) || __has_feature(thread_sanitizer)
    skip(); /* ThreadSanitizer cannot follow threads that start after a fork */
#endif
    assert_ok(tn_set_num_threads(2));
    tn_parallel(2, 2, meet, &(meeting){0});
    int status = -1;
    pthread_t youngest;
    assert_int_equal(pthread_create(&youngest, NULL, fork_and_share_work, &status), 0);
    pthread_join(youngest, NULL);
    assert_int_equal(status, 0);
    assert_true(covers_items(2));
}

static void write_text(const char *path, const char *text) {
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    fputs(text, file);
    fclose(file);
}

static int quota_for(const char *membership) {
    write_text("groups", membership);
    return tn_quota_cores("groups", ".");
}

TEST_CASE(quotas_are_inherited_and_rounded_up) {
    static const char *const entries[][2] = {{"a", NULL},
                                             {"a/b", NULL},
                                             {"cpu", NULL},
                                             {"a/cpu.max", "250000 100000\n"},
                                             {"a/b/cpu.max", "max 100000\n"},
                                             {"cpu/cpu.cfs_quota_us", "50000\n"},
                                             {"cpu/cpu.cfs_period_us", "100000\n"},
                                             {"groups", ""}};
    int count = sizeof entries / sizeof *entries;
    char folder[] = "/tmp/tenon-groups-XXXXXX", before[PATH_MAX];
    assert_true(getcwd(before, sizeof before) && mkdtemp(folder) && chdir(folder) == 0);
    for (int i = 0; i < count; i++)
        if (entries[i][1])
            write_text(entries[i][0], entries[i][1]);
        else
            assert_int_equal(mkdir(entries[i][0], 0700), 0);
    assert_int_equal(quota_for("0::/a/b\n"), 3);
    assert_int_equal(quota_for("0::/\n"), INT_MAX);
    assert_int_equal(quota_for("3:cpuset:/\nnonsense\n"), INT_MAX);
    assert_int_equal(quota_for("2:cpu,cpuacct:/not/mounted/here\n"), 1);
    while (count--)
        assert_int_equal(remove(entries[count][0]), 0);
    assert_true(chdir(before) == 0 && remove(folder) == 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED_TEST(parts_cover_the_items_whatever_the_thread_count),
        SCOPED_TEST(the_number_of_parts_follows_the_work),
        SCOPED_TEST(workers_wake_and_take_the_callers_rounding_but_no_signals),
        SCOPED_TEST(callers_may_be_many_and_nested),
        SCOPED_TEST(a_forked_child_gets_new_workers),
        SCOPED_TEST(quotas_are_inherited_and_rounded_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
