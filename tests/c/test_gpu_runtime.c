/* The GPU runtime, on every GPU that is present. */
#include "gpus.h"

#include "backend/gpu/primitives.h"

#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static atomic_int sources_written;

/* Adds the key's number and a value to each of 64 integers. */
static void write_add(FILE *source, const void *key) {
    sources_written++;
    fprintf(source,
            "typedef struct { int value; } values;\n"
            "#ifdef __CUDACC__\n"
            "extern \"C\" __global__ void add(int *x, values v) {\n"
            "#if __CUDA_ARCH__ >= 900\n"
            "    asm volatile(\"griddepcontrol.wait;\" ::: \"memory\");\n"
            "#endif\n"
            "    x += threadIdx.x;\n"
            "#else\n"
            "kernel void add(global char *base, long offset, values v) {\n"
            "    global int *x = (global int *)(base + offset) + get_local_id(0);\n"
            "#endif\n"
            "    *x += v.value + %d;\n"
            "}\n",
            *(const int *)key);
}

static tn_status add(char *x, int key, int value) {
    return tn_gpu_launch(gpu, &(tn_gpu_call){.name = "add",
                                             .write = write_add,
                                             .key = &key,
                                             .key_size = sizeof key,
                                             .threads = 64,
                                             .starts_early = true,
                                             .buffers = &x,
                                             .buffer_count = 1,
                                             .values = &value,
                                             .values_size = sizeof value});
}

TEST_CASE(a_kernel_runs_at_an_offset) {
    int values[128] = {[64] = 5};
    char *x = tn_gpu_alloc(gpu, sizeof values);
    assert_ok(tn_gpu_upload(gpu, x, values, sizeof values));
    values[64] = -1;
    assert_ok(add(x + 64 * sizeof(int), 0, 2));
    assert_ok(tn_gpu_download(gpu, values, x, sizeof values));
    assert_int_equal(values[63], 0);
    assert_int_equal(values[64], 7);
    assert_int_equal(values[127], 2);
    tn_gpu_free(gpu, x);
}

/* 64 integers on the GPU, all 0. */
static tn_tensor *counters(void) {
    return tn_to(tn_zeros(TN_SHAPE(64), TN_I32), gpu->device);
}

static int first_of(const char *x) {
    int value = -1;
    assert_ok(tn_gpu_download(gpu, &value, x, sizeof value));
    return value;
}

TEST_CASE(a_kernel_is_built_once_until_the_cache_is_emptied) {
    char *x = tn_address(counters());
    assert_ok(add(x, 0, 1));
    int written = sources_written;
    assert_ok(add(x, 0, 2));
    assert_int_equal(sources_written, written);
    tn_empty_cache();
    assert_ok(add(x, 0, 4));
    assert_int_equal(sources_written, written + 1);
    assert_int_equal(first_of(x), 7);
}

TEST_CASE(large_copies_arrive_whole_between_all_spaces) {
    const size_t count = (20 << 20) / sizeof(int) + 3;
    tn_tensor *host = tn_empty(TN_SHAPE(2, (int64_t)count), TN_I32);
    int *sent = (int *)tn_address(host), *back = sent + count;
    for (size_t i = 0; i < count; i++)
        sent[i] = (int)i;
    tn_device spaces[TN_DEVICE_LIMIT] = {gpu->device, gpu->device}, last = TN_CPU;
    int space_count = 2;
    tn_devices others = tn_list_devices();
    for (int i = 1; i < others.count; i++)
        spaces[space_count++] = others.values[i];
    if (tn_is_cuda(gpu->device)) {
        spaces[space_count++] = TN_PINNED;
        spaces[space_count++] = TN_MANAGED;
    }
    const char *from = (char *)sent;
    for (int i = 0; i < space_count; last = spaces[i++]) {
        char *to =
            tn_address(tn_empty_on(spaces[i], TN_SHAPE((int64_t)count), TN_I32, TN_ROW_MAJOR));
        assert_ok(tn_gpu_transfer(spaces[i], to, last, from, count * sizeof(int)));
        from = to;
    }
    assert_ok(tn_gpu_transfer(TN_CPU, (char *)back, last, from, count * sizeof(int)));
    assert_true(memcmp(sent, back, count * sizeof(int)) == 0);
}

TEST_CASE(freed_memory_is_reused_up_to_a_bound) {
    tn_empty_cache();
    assert_ok(tn_reset_device_peak_memory(gpu->device));
    tn_memory_info before = tn_device_memory_stats(gpu->device);
    char *first = tn_gpu_alloc(gpu, 4000), *other = tn_gpu_alloc(gpu, 8192);
    tn_gpu_free(gpu, first);
    assert_ptr_equal(tn_gpu_alloc(gpu, 4096), first);
    tn_gpu_free(gpu, other);
    tn_gpu_free(gpu, first);
    tn_memory_info after = tn_device_memory_stats(gpu->device);
    assert_int_equal(after.peak_bytes, 4096 + 8192);
    assert_int_equal(after.cached_bytes, 4096 + 8192);
    assert_int_equal(after.cache_hits - before.cache_hits, 1);
    assert_int_equal(after.cache_misses - before.cache_misses, 2);
    assert_ok(tn_set_device_cache_limit(gpu->device, 9000));
    assert_int_equal(tn_device_memory_stats(gpu->device).cached_bytes, 4096);
    assert_ok(tn_set_device_cache_limit(gpu->device, before.cache_limit));
}

TEST_CASE(running_out_of_memory_empties_the_cache_and_is_an_error) {
    tn_gpu_free(gpu, tn_gpu_alloc(gpu, 1000));
    assert_fails(tn_gpu_alloc(gpu, 2 * gpu->state->memory_bytes), TN_ERROR_OUT_OF_MEMORY,
                 tn_device_name(gpu->device));
    assert_int_equal(tn_device_memory_stats(gpu->device).cached_bytes, 0);
    assert_fails(tn_gpu_alloc(gpu, SIZE_MAX), TN_ERROR_OUT_OF_MEMORY, "out of memory");
    assert_int_equal(first_of(tn_address(counters())), 0);
}

TEST_CASE(any_allocation_may_fail) {
    FAIL_EACH_ALLOCATION(.may_recover = true) {
        tn_empty_cache();
        tn_tensor *x = counters();
        tn_status status = tn_status_of(x) ? tn_status_of(x) : add(tn_address(x), 0, 1);
        assert_int_equal(tn_pending_error(), status);
    }
}

/* Does what a kernel does when it meets index -9 on axis 1 of size 5. */
static tn_status meet_bad_index(void *context) {
    (void)context;
    tn_gpu_fault fault = {.taken = 1, .index = -9, .size = 5, .axis = 1};
    tn_gpu_begin_check(gpu, "take", &fault.stamp, &fault.check);
    return tn_gpu_upload(gpu, gpu->fault, &fault, sizeof fault);
}

TEST_CASE(a_bad_index_guards_older_tensors_and_is_reported_once) {
    tn_tensor *older = counters();
    assert_true(tn_gpu_guard(gpu, older) == UINT64_MAX);
    assert_ok(meet_bad_index(NULL));
    assert_true(tn_gpu_guard(gpu, older) == older->storage->id);
    assert_true(tn_gpu_guard(gpu, counters()) == UINT64_MAX);
    assert_fails(tn_synchronize(gpu->device), TN_ERROR_INDEX_OUT_OF_RANGE,
                 "take: index -9 is out of range for axis 1 of size 5; ");
    assert_true(tn_gpu_guard(gpu, older) == UINT64_MAX);
    assert_ok(tn_synchronize(gpu->device));
}

static void *count_to_100(void *x) {
    for (int i = 0; i < 100; i++) {
        char *scratch = tn_gpu_alloc(gpu, 256);
        if (scratch && !add(scratch, 0, 1) && !(i % 10 ? TN_OK : tn_gpu_wait(gpu)))
            add(x, 0, 1);
        tn_gpu_free(gpu, scratch);
    }
    return NULL;
}

TEST_CASE(any_thread_may_call) {
    char *x = tn_address(counters());
    pthread_t threads[3];
    for (int i = 0; i < 3; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, count_to_100, x), 0);
    for (int i = 0; i < 3; i++)
        pthread_join(threads[i], NULL);
    assert_int_equal(first_of(x), 300);
}

TEST_CASE(a_forked_child_gets_an_error) {
    tn_tensor *x = tn_retain(counters());
    pid_t child = fork();
    if (child == 0) {
        alarm(10);
        bool refused = tn_synchronize(gpu->device) && add(tn_address(x), 0, 1) &&
                       strstr(tn_last_error()->message, "forked") && tn_list_devices().count == 1;
        tn_release(x);
        tn_release(x);
        tn_empty_cache();
        _exit(!refused);
    }
    int outcome = -1;
    waitpid(child, &outcome, 0);
    assert_int_equal(outcome, 0);
    tn_release(x);
}

TEST_CASE(an_absent_device_says_what_is_missing) {
    tn_device last = (tn_is_cuda(gpu->device) ? TN_CUDA : TN_OPENCL) + TN_MAX_GPUS - 1;
    assert_fails(tn_check_device(last), TN_ERROR_BACKEND_MISSING, "there is no such card");
    assert_fails(tn_check_device(TN_DEVICE_LIMIT), TN_ERROR_BAD_ARGUMENT, "is not a device");
}

static tn_status add_with_two_kernels(void *x) {
    TN_TRY(add(x, 0, 1));
    return add(x, 10, 0);
}

TEST_CASE(building_ahead_runs_nothing) {
    char *x = tn_address(counters());
    tn_empty_cache();
    assert_ok(tn_gpu_build_ahead(gpu, add_with_two_kernels, x));
    assert_int_equal(first_of(x), 0);
    assert_ok(add_with_two_kernels(x));
    assert_int_equal(first_of(x), 11);
}

/* Two branches and a join, which leave 1 + 10 + 100 in the second half of x, and a loose end. */
static tn_status diamond(void *context) {
    char *x = context, *scratch = tn_gpu_alloc(gpu, 256);
    const int ones[64] = {1};
    TN_TRY(tn_gpu_begin_step(gpu, NULL, 0));
    TN_TRY(tn_gpu_upload(gpu, scratch, ones, sizeof ones));
    TN_TRY(add(scratch, 10, 0));
    TN_TRY(tn_gpu_begin_step(gpu, NULL, 0));
    TN_TRY(add(x, 0, 1));
    TN_TRY(tn_gpu_begin_step(gpu, (const int[]){0}, 1)); /* it queues nothing */
    TN_TRY(tn_gpu_begin_step(gpu, (const int[]){0, 1, 2}, 3));
    TN_TRY(add(scratch, 0, 100));
    TN_TRY(tn_gpu_transfer(gpu->device, x + 256, gpu->device, scratch, 256));
    TN_TRY(tn_gpu_begin_step(gpu, (const int[]){1}, 1));
    tn_gpu_free(gpu, scratch);
    return add(x, 0, 1);
}

static tn_status wait_inside(void *context) {
    (void)context;
    return tn_gpu_wait(gpu);
}

TEST_CASE(a_graph_runs_its_steps_and_takes_new_addresses) {
    if (!tn_gpu_has_graphs(gpu))
        skip();
    tn_gpu_graph *graph = NULL;
    for (int round = 0; round < 2; round++) {
        char *x = tn_address(tn_to(tn_zeros(TN_SHAPE(128), TN_I32), gpu->device));
        if (round == 0)
            tn_empty_cache();
        assert_ok(tn_gpu_capture(gpu, diamond, x, &graph));
        tn_empty_cache();
        assert_int_equal(first_of(x), 0);
        for (int i = 0; i < 3; i++)
            assert_ok(tn_gpu_graph_launch(graph));
        assert_int_equal(first_of(x), 6);
        assert_int_equal(first_of(x + 256), 111);
    }
    assert_ok(tn_gpu_capture(gpu, meet_bad_index, NULL, &graph));
    assert_ok(tn_gpu_wait(gpu));
    assert_ok(tn_gpu_graph_launch(graph));
    assert_fails(tn_gpu_wait(gpu), TN_ERROR_INDEX_OUT_OF_RANGE, "index -9");
    assert_fails(tn_gpu_capture(gpu, wait_inside, NULL, &graph), TN_ERROR_BAD_ARGUMENT, "captured");
    assert_null(graph);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        GPU_TEST(a_kernel_runs_at_an_offset),
        GPU_TEST(a_kernel_is_built_once_until_the_cache_is_emptied),
        GPU_TEST(large_copies_arrive_whole_between_all_spaces),
        GPU_TEST(freed_memory_is_reused_up_to_a_bound),
        GPU_TEST(running_out_of_memory_empties_the_cache_and_is_an_error),
        GPU_TEST(any_allocation_may_fail),
        GPU_TEST(a_bad_index_guards_older_tensors_and_is_reported_once),
        GPU_TEST(any_thread_may_call),
        GPU_TEST(a_forked_child_gets_an_error),
        GPU_TEST(an_absent_device_says_what_is_missing),
        GPU_TEST(building_ahead_runs_nothing),
        GPU_TEST(a_graph_runs_its_steps_and_takes_new_addresses),
    };
    return RUN_ON_EACH_GPU(tests);
}
