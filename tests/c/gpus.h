/* Running a group of tests on each GPU that is present. */
#ifndef TN_TESTS_GPUS_H
#define TN_TESTS_GPUS_H

#include "support.h"

#include "backend/gpu/state.h"

static tn_gpu *gpu;

/* Nothing of the GPU's memory may be left in use. */
static int close_gpu_scope(void **state) {
    return close_scope(state) || tn_device_memory_stats(gpu->device).live_bytes;
}

#define GPU_TEST(test) cmocka_unit_test_setup_teardown(test, open_scope, close_gpu_scope)

#define RUN_ON_EACH_GPU(tests) run_on_each_gpu(tests, sizeof(tests) / sizeof *(tests))

static int run_on_each_gpu(const struct CMUnitTest *tests, size_t count) {
    tn_devices devices = tn_list_devices();
    int failed = 0;
    for (int i = 1; i < devices.count; i++) {
        gpu = tn_gpu_open(devices.values[i]);
        printf("%s: %s\n", tn_device_name(devices.values[i]),
               gpu ? gpu->description : tn_last_error()->message);
        failed += !gpu || _cmocka_run_group_tests(gpu->description, tests, count, NULL, NULL);
    }
    return failed;
}

#endif
