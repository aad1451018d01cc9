/* Ownership, errors, memory and the host's access to values. */
#include "core/memory.h"
#include "support.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

static size_t live_bytes(void) {
    return tn_memory_stats().live_bytes;
}

TEST_CASE(a_scope_frees_all_but_what_is_retained) {
    size_t before = live_bytes();
    tn_scope_begin();
    tn_tensor *kept = tn_retain(tn_empty(TN_SHAPE(1000), TN_F32));
    tn_tensor *taken = tn_claim(tn_empty(TN_SHAPE(10), TN_F32));
    tn_empty(TN_SHAPE(5000), TN_F64);
    assert_ok(tn_scope_end());
    assert_int_equal(live_bytes() - before, 4040);
    tn_assign(&kept, taken);
    assert_int_equal(live_bytes() - before, 40);
    tn_release(kept);
    tn_release(taken);
    assert_int_equal(live_bytes(), before);
}

TEST_CASE(scopes_nest_deeply_and_hand_results_outward) {
    tn_tensor *x = VECTOR(1);
    for (int i = 0; i < 100; i++)
        tn_scope_begin();
    for (int i = 0; i < 100; i++)
        x = tn_scope_end_with(tn_add(x, VECTOR(1)));
    assert_values(x, 0, 101);
}

TEST_CASE(the_first_error_passes_through_later_ops) {
    tn_scope_begin();
    tn_tensor *first = tn_add(VECTOR(1, 2), VECTOR(1, 2, 3));
    tn_tensor *second = tn_reshape(VECTOR(1), TN_SHAPE(2));
    assert_ptr_equal(tn_exp(tn_multiply(first, second)), first);
    assert_ptr_equal(tn_multiply(second, first), second);
    assert_string_equal(tn_error_of(first)->op, "add");
    assert_int_equal(tn_pending_error(), TN_ERROR_BROADCAST);
    assert_int_equal(tn_scope_end(), TN_ERROR_BROADCAST);
    assert_string_equal(tn_last_error()->message,
                        "add: shapes [2] and [3] do not broadcast: 2 != 3");
    assert_int_equal(tn_pending_error(), TN_OK);
}

TEST_CASE(a_pending_error_replaces_a_scopes_result) {
    tn_scope_begin();
    tn_copy_from(VECTOR(1), VECTOR(1, 2));
    assert_int_equal(tn_status_of(tn_scope_end_with(VECTOR(1))), TN_ERROR_SHAPE_MISMATCH);
    assert_int_equal(tn_pending_error(), TN_ERROR_SHAPE_MISMATCH);
    tn_clear_error();
    assert_null(tn_last_error());
}

static void count_call(void *counter) {
    ++*(int *)counter;
}

TEST_CASE(errors_take_context_and_wrap_foreign_ones) {
    assert_fails((tn_fail(TN_ERROR_USER, "read", "bad %s", "%s"), tn_add_context("line %d", 3)),
                 TN_ERROR_USER, "read: line 3: bad %s");
    int released = 0;
    tn_fail_foreign("decode", "no luck", &released, count_call);
    tn_add_context("a.png");
    assert_ptr_equal(tn_last_error()->foreign, &released);
    assert_string_equal(tn_last_error()->message, "decode: a.png: no luck");
    tn_clear_error();
    assert_int_equal(released, 1);
}

TEST_CASE(an_error_has_a_backtrace_on_request) {
    setenv("TENON_BACKTRACE", "1", 1);
    tn_exp(NULL);
    unsetenv("TENON_BACKTRACE");
    assert_non_null(strstr(tn_last_error()->backtrace, "test_core"));
    tn_exp(NULL);
    assert_null(tn_last_error()->backtrace);
    tn_clear_error();
}

TEST_CASE(bad_shapes_and_buffers_are_errors) {
    float data[3] = {0};
    assert_fails(tn_empty(TN_SHAPE(2, -1), TN_F32), TN_ERROR_BAD_ARGUMENT, "[2, -1]");
    assert_fails(tn_empty(TN_SHAPE(1LL << 40, 1LL << 40, 0), TN_U8), TN_ERROR_OVERFLOW, "64 bits");
    assert_fails(tn_empty(TN_SHAPE(1LL << 60), TN_U8), TN_ERROR_OUT_OF_MEMORY,
                 "1152921504606846976");
    assert_fails(tn_empty(TN_SHAPE(1), (tn_dtype)99), TN_ERROR_UNSUPPORTED_DTYPE, "unknown");
    assert_fails(tn_from_data(data, sizeof data, TN_SHAPE(2), TN_F32), TN_ERROR_BUFFER_SIZE,
                 "has 12");
    assert_fails(tn_to_data(VECTOR(1), data, sizeof data), TN_ERROR_BUFFER_SIZE, "8 bytes");
    assert_fails(tn_item(VECTOR(1, 2)), TN_ERROR_NOT_A_SCALAR, "[2]");
    assert_fails(tn_check_scalar(VECTOR(1)), TN_ERROR_NOT_A_SCALAR, "[1]");
    assert_fails(tn_size(VECTOR(1), 1), TN_ERROR_AXIS_OUT_OF_RANGE, "axis 1");
    assert_fails(tn_item(tn_to(VECTOR(1), TN_META)), TN_ERROR_META_TENSOR, "no data");
    assert_fails(tn_to(VECTOR(1), (tn_device)99), TN_ERROR_BAD_ARGUMENT, "99 is not a device");
    assert_fails(tn_data(tn_flip(VECTOR(1, 2), TN_ALL_AXES)), TN_ERROR_NOT_CONTIGUOUS, "[-1]");
    assert_fails(tn_add(VECTOR(1), tn_scalar(1, TN_F32)), TN_ERROR_DTYPE_MISMATCH, "tn_astype");
}

TEST_CASE(numbers_keep_their_value_or_are_refused) {
    tn_number value;
    assert_ok(tn_item_number(tn_scalar(INT64_MAX - 1, TN_I64), &value));
    assert_true(value.i == INT64_MAX - 1);
    assert_ok(tn_item_number(tn_scalar(UINT64_MAX, TN_U64), &value));
    assert_true(value.u == UINT64_MAX);
    assert_values(tn_scalar(-128, TN_I8), 0, -128);
    assert_values(tn_scalar(2049, TN_F16), 0, 2048);
    assert_values(tn_scalar(65520, TN_F16), 0, INFINITY);
    assert_values(tn_scalar(0x1.8p-24, TN_F16), 0, 0x1p-23);
    assert_values(tn_scalar(0x1.0100001p0, TN_BF16), 0, 0x1.02p0);
    assert_fails(tn_scalar(256, TN_U8), TN_ERROR_OVERFLOW, "u8 cannot hold 256");
    assert_fails(tn_scalar(-1, TN_U64), TN_ERROR_OVERFLOW, "-1");
    assert_fails(tn_scalar(0.5, TN_I32), TN_ERROR_OVERFLOW, "0.5");
    assert_fails(tn_scalar(tn_complex_number(1, 2), TN_F32), TN_ERROR_UNEXPECTED_DTYPE, "1+2i");
}

TEST_CASE(a_wrapped_buffer_is_shared_and_released_once) {
    double data[6] = {0, 1, 2, 3, 4, 5};
    int released = 0;
    tn_scope_begin();
    tn_tensor *x =
        tn_wrap(data + 4, TN_SHAPE(3), TN_F64,
                TN_WRAP(.strides = (int64_t[]){-2}, .release = count_call, .context = &released));
    assert_values(x, 0, 4, 2, 0);
    assert_ok(tn_copy_from(tn_wrap(data, TN_SHAPE(3), TN_F64, NULL), x));
    assert_memory_equal(data, ((double[]){4, 2, 0, 3, 4, 5}), sizeof data);
    assert_ok(tn_scope_end());
    assert_int_equal(released, 1);
    x = tn_wrap(data, TN_SHAPE(1), TN_F64, TN_WRAP(.read_only = true));
    assert_fails(tn_add_(x, x), TN_ERROR_CANNOT_SET_VARIABLE, "read-only");
    assert_fails(tn_wrap((char *)data + 1, TN_SHAPE(1), TN_F64,
                         TN_WRAP(.release = count_call, .context = &released)),
                 TN_ERROR_BAD_ARGUMENT, "aligned");
    assert_int_equal(released, 2);
}

TEST_CASE(the_cache_reuses_blocks_within_its_bound) {
    size_t limit = tn_memory_stats().cache_limit;
    tn_empty_cache();
    tn_set_cache_limit(3 << 20);
    void *blocks[4];
    for (int i = 0; i < 4; i++)
        blocks[i] = tn_block_alloc(1 << 20);
    assert_true(tn_memory_stats().peak_bytes >= 4 << 20);
    for (int i = 0; i < 4; i++)
        tn_block_free(blocks[i]);
    assert_int_equal(tn_memory_stats().cached_bytes, 3 << 20);
    void *again = tn_block_alloc((1 << 20) - 100);
    assert_ptr_equal(again, blocks[3]);
    tn_block_free(again);
    tn_empty_cache();
    assert_int_equal(tn_memory_stats().cached_bytes, 0);
    tn_set_cache_limit(limit);
}

static void *fail_and_leave_a_scope_open(void *status) {
    tn_scope_begin();
    tn_no_grad();
    *(tn_status *)status = tn_status_of(tn_add(tn_empty(TN_SHAPE(1000), TN_F32), NULL));
    return NULL;
}

TEST_CASE(scopes_errors_and_modes_belong_to_a_thread) {
    pthread_t thread;
    tn_status status;
    assert_int_equal(pthread_create(&thread, NULL, fail_and_leave_a_scope_open, &status), 0);
    pthread_join(thread, NULL);
    assert_int_equal(status, TN_ERROR_NULL_ARGUMENT);
    assert_int_equal(tn_pending_error(), TN_OK);
    assert_true(tn_is_grad_enabled());
}

enum { MANY = 3000 };

static void *make_many(void *tensors) {
    for (int i = 0; i < MANY; i++)
        ((tn_tensor **)tensors)[i] = tn_empty(TN_SHAPE(i % 200), TN_F32);
    return NULL;
}

static int compare_ids(const void *a, const void *b) {
    uint64_t x = tn_id(*(tn_tensor *const *)a), y = tn_id(*(tn_tensor *const *)b);
    return (x > y) - (x < y);
}

TEST_CASE(small_tensors_outlive_their_threads) {
    static tn_tensor *tensors[2 * MANY];
    size_t before = live_bytes(), each = MANY / 200 * (199 * 200 / 2) * sizeof(float);
    pthread_t threads[2];
    for (int k = 0; k < 2; k++)
        assert_int_equal(pthread_create(&threads[k], NULL, make_many, tensors + k * MANY), 0);
    for (int k = 0; k < 2; k++)
        pthread_join(threads[k], NULL);
    assert_int_equal(live_bytes(), before + 2 * each);
    qsort(tensors, 2 * MANY, sizeof(tn_tensor *), compare_ids);
    for (int i = 1; i < 2 * MANY; i++)
        assert_true(tn_id(tensors[i - 1]) < tn_id(tensors[i]));
    for (int i = 0; i < 2 * MANY; i++)
        tn_release(tensors[i]);
    assert_int_equal(live_bytes(), before);
}

TEST_CASE(to_data_takes_any_buffer) {
    const float values[] = {1, 2, 3, 4, 5, 6}, transposed[] = {1, 4, 2, 5, 3, 6};
    float own[6], apart[7];
    memcpy(own, values, sizeof own);
    tn_tensor *t = tn_matrix_transpose(tn_wrap(own, TN_SHAPE(2, 3), TN_F32, NULL));
    void *buffers[] = {apart, (char *)apart + 1, own};
    for (int i = 0; i < 3; i++) {
        assert_ok(tn_to_data(t, buffers[i], sizeof own));
        assert_memory_equal(buffers[i], transposed, sizeof own);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED_TEST(a_scope_frees_all_but_what_is_retained),
        SCOPED_TEST(scopes_nest_deeply_and_hand_results_outward),
        SCOPED_TEST(the_first_error_passes_through_later_ops),
        SCOPED_TEST(a_pending_error_replaces_a_scopes_result),
        SCOPED_TEST(errors_take_context_and_wrap_foreign_ones),
        SCOPED_TEST(an_error_has_a_backtrace_on_request),
        SCOPED_TEST(bad_shapes_and_buffers_are_errors),
        SCOPED_TEST(numbers_keep_their_value_or_are_refused),
        SCOPED_TEST(a_wrapped_buffer_is_shared_and_released_once),
        SCOPED_TEST(small_tensors_outlive_their_threads),
        SCOPED_TEST(to_data_takes_any_buffer),
        SCOPED_TEST(the_cache_reuses_blocks_within_its_bound),
        SCOPED_TEST(scopes_errors_and_modes_belong_to_a_thread),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
