/* Every public function, with each allocation failing in turn: in the call itself, in the use and
 * the derivatives of its results, and under transforms. docs/testing.md has the settings. */
#include "api/api.h"
#include "api/heap.h"

#include "core/memory.h"

#include <stdlib.h>

enum { MOST_DRAWS = 3000, TRANSFORMED_DRAWS = 30 };

/* These need a GPU, or the LAPACK that a small build lacks. */
#ifdef TN_SMALL
#define NEVER_SUCCEED \
    "cuda_stream|run_kernel|add_library_folder|*device_*|linalg_*|nn_init_orthogonal"
#else
#define NEVER_SUCCEED "cuda_stream|run_kernel"
#endif

/* A second call of one of these may by chance do what the first did, and yet a third need not. */
#define CHANGE_THINGS "*_|*_lr|optimizer_*|scheduler_*|loader_*|last_error"

typedef struct {
    const api_function *function;
    long round;
    bool transformed;
} example;

static void begin_example(example e) {
    begin_story(e.function, e.round);
    tn_scope_begin();
    draw_call(e.function, false, e.transformed);
}

static void end_example(void) {
    assert_ok(tn_scope_end());
    end_story();
}

static outcome outcome_of(example e) {
    begin_example(e);
    outcome result = make_call();
    end_example();
    return result;
}

static bool agree(outcome a, outcome b) {
    return a.status == b.status &&
           (a.status || fabs(a.checksum - b.checksum) <= 1e-4 * (1 + fabs(b.checksum)));
}

/* Moves `e` on to a call that succeeds, with all that is done to its results if that can be. */
static bool find_example(example *e) {
    long first = -1;
    for (long start = e->round; e->round < start + MOST_DRAWS; e->round++) {
        outcome result = outcome_of(*e);
        if (result.called && !result.status)
            return true;
        first = first < 0 && result.called ? e->round : first;
        if ((first >= 0 || e->transformed) && e->round >= start + TRANSFORMED_DRAWS)
            break;
    }
    e->round = first;
    return first >= 0;
}

/* The library's own allocations, or the C heap's, which other libraries use too. */
typedef enum { ONE_OF_OURS, ONE_OF_ANY, ALL_FROM_THEN_ON, WAYS } way_to_fail;

static long failures_seen[WAYS];

static long plan_failure(way_to_fail way, long n) {
    return way == ONE_OF_OURS ? tn_fail_allocation(n) : fail_heap(n, way == ALL_FROM_THEN_ON);
}

static void fail_everywhere(example e, way_to_fail way) {
    begin_example(e);
    outcome usual = make_call();
    bool changes_nothing =
        agree(make_call(), usual) && !name_matches(CHANGE_THINGS, e.function->name);
    end_example();
    bool repeats = agree(outcome_of(e), usual) && !name_matches("*profile*|id", e.function->name);
    tn_empty_cache();
    size_t before = tn_memory_stats().live_bytes;
    long in_turn = test_setting("TENON_TEST_IN_TURN", 1200); /* the time grows as its square */
    for (long n = 1, left = 0; !left; n += n < in_turn ? 1 : 1 + n / 100) {
        begin_example(e);
        tell("\n  with allocation %ld failing in way %d", n, way);
        plan_failure(way, n);
        outcome result = make_call();
        left = plan_failure(way, 0);
        failures_seen[way] += result.status == TN_ERROR_OUT_OF_MEMORY;
        if (repeats && !agree(result, usual) && (left || result.status != TN_ERROR_OUT_OF_MEMORY))
            fail_msg("got %s and %g, not %s and %g",
                     result.status ? tn_last_error()->message : "ok", result.checksum,
                     tn_status_name(usual.status), usual.checksum);
        tell(", and then again");
        outcome again = make_call();
        assert_true(!repeats || !changes_nothing || agree(again, usual));
        end_example();
    }
    tn_empty_cache();
    if (tn_memory_stats().live_bytes > before)
        fail_msg("tn_%s leaves memory in use, in round %ld", e.function->name, e.round);
}

static void test_function(const api_function *f, long rounds) {
    for (long round = 0; round < 2 * rounds; round++) {
        example e = {f, round * MOST_DRAWS, .transformed = round % 2};
        if (find_example(&e))
            fail_everywhere(e, round == 0 ? ONE_OF_OURS : below(WAYS));
        else if (!e.transformed && !name_matches(NEVER_SUCCEED, f->name))
            fail_msg("tn_%s never succeeds: give its arguments hints in hints.c", f->name);
    }
}

TEST_CASE(any_allocation_of_any_call_may_fail) {
    assert_ok(tn_manual_seed(0));
    for (int i = 0; i < api_function_count; i++)
        if (is_chosen(&api_functions[i]))
            test_function(&api_functions[i], test_setting("TENON_TEST_ROUNDS", 1));
    /* A way that has stopped failing anything would pass all of the above. */
    for (int way = 0; way < WAYS && !getenv("TENON_TEST_ONLY"); way++)
        assert_true(failures_seen[way] > 100);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(any_allocation_of_any_call_may_fail)};
    return cmocka_run_group_tests(tests, begin_session, end_session);
}
