/* Every public function, with random and wrong arguments and in any order, gives a result or an
 * error: never a crash, a hang or a leak. docs/testing.md has the settings. */
#include "api/api.h"

/* Functions lie in the table as in the headers, so neighbours take each other's results. */
static const api_function *some_function(int near) {
    int place = one_in(4) ? below(api_function_count) : near + below(25) - 12;
    return &api_functions[(place + api_function_count) % api_function_count];
}

static void call_once(const api_function *f) {
    tn_scope_begin();
    draw_call(f, true, one_in(3));
    make_call();
    drop_call();
    assert_ok(tn_scope_end());
}

static void tell_story(int function, long round) {
    begin_story(&api_functions[function], round);
    size_t before = tn_memory_stats().live_bytes;
    for (int calls = one_in(2) ? 0 : below(8); calls--;)
        call_once(one_in(3) ? &api_functions[function] : some_function(function));
    call_once(&api_functions[function]);
    forget_all();
    tn_clear_error();
    if (tn_memory_stats().live_bytes > before)
        tn_empty_cache();
    assert_true(tn_memory_stats().live_bytes <= before);
    end_story();
}

TEST_CASE(any_call_gives_a_result_or_an_error) {
    long rounds = test_setting("TENON_TEST_ROUNDS", 20);
    assert_ok(tn_manual_seed(0));
    for (int i = 0; i < api_function_count; i++)
        for (long round = 0; round < rounds && is_chosen(&api_functions[i]); round++)
            tell_story(i, round);
}

static tn_tensor *scale_in_place(tn_tensor *const *inputs, void *context) {
    (void)context;
    return tn_multiply_(inputs[0], inputs[1]) ? tn_failure() : inputs[0];
}

/* Whatever the seed. */
TEST_CASE(rare_draws_that_matter) {
    tn_tensor *x = noise(TN_F32, TN_SHAPE(1, 5), 1), *w = variable(noise(TN_F32, TN_SHAPE(5), 2));
    assert_close(tn_index(x, (tn_index_items){NULL, 0}), x, 0);
    assert_fails(tn_channel_dropout(x, INT32_MAX, 0.5, true), TN_ERROR_BAD_ARGUMENT, "axes");
    assert_fails(tn_adaptive_avg_pool1d(x, TN_SHAPE((int64_t)1 << 55)), TN_ERROR_OUT_OF_MEMORY, "");
    assert_shape(tn_diff(tn_empty(TN_SHAPE(0, 1L << 55), TN_F32), 1, (1L << 55) - 2, NULL, NULL), 0,
                 2);
    assert_fails(tn_run_kernel(TN_KERNEL(.name = "f", .values = TN_TENSORS(x)), TN_TENSORS(x),
                               TN_TENSORS(x), &(tn_tensor *){(tn_tensor *)64}),
                 TN_ERROR_BAD_ARGUMENT, "make it an input");
    assert_fails(tn_value_from_number((tn_number){.kind = 32}), TN_ERROR_BAD_ARGUMENT, "kind");
    assert_fails(tn_wrap((float[2]){0}, TN_SHAPE(2), TN_F32,
                         TN_WRAP(.strides = (int64_t[]){-((int64_t)1 << 59)})),
                 TN_ERROR_OVERFLOW, "below 0");
    tn_function *f = tn_func_checkpoint(tn_function_of(scale_in_place, NULL));
    assert_non_null(tn_func_jvp(f, TN_TENSORS(x, w), TN_TENSORS(tn_ones_like(x), NULL)));
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(any_call_gives_a_result_or_an_error),
                                       SCOPED_TEST(rare_draws_that_matter)};
    return cmocka_run_group_tests(tests, begin_session, end_session);
}
