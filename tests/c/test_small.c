/* A small build says what it leaves out, when it is asked for that. */
#include "support.h"

#include <stdlib.h>

TEST_CASE(has_no_gpus) {
    assert_int_equal(tn_list_devices().count, 1);
    assert_ok(tn_check_device(TN_CPU));
    assert_ok(tn_synchronize(TN_CPU));
    assert_string_equal(tn_device_description(TN_CPU), "cpu");
    assert_fails(tn_check_device(TN_DEVICE_LIMIT), TN_ERROR_BAD_ARGUMENT, "not a device");
    assert_fails(tn_cuda_stream(TN_CUDA), TN_ERROR_BACKEND_MISSING, "TENON_SMALL");

    const tn_device spaces[] = {TN_CUDA, TN_OPENCL + 1, TN_PINNED, TN_MANAGED};
    for (size_t i = 0; i < sizeof spaces / sizeof *spaces; i++) {
        assert_fails(tn_check_device(spaces[i]), TN_ERROR_BACKEND_MISSING, "leaves out the GPUs");
        assert_fails(tn_use_device(spaces[i]), TN_ERROR_BACKEND_MISSING, "TENON_SMALL");
        assert_fails(tn_to(VECTOR(1, 2), spaces[i]), TN_ERROR_BACKEND_MISSING, "TENON_SMALL");
        assert_fails(tn_set_device_cache_limit(spaces[i], 0), TN_ERROR_BACKEND_MISSING, "SMALL");
        assert_int_equal(tn_device_memory_stats(spaces[i]).live_bytes, 0);
    }
}

TEST_CASE(factors_only_small_matrices) {
    assert_values(tn_linalg_inv(TENSOR(TN_F64, TN_SHAPE(2, 2), 1, 2, 3, 4)), 1e-14, -2, 1, 1.5,
                  -0.5);
    assert_fails(tn_linalg_inv(tn_eye(100, 100, 0, TN_F64)), TN_ERROR_BACKEND_MISSING,
                 "needs LAPACK");
}

TEST_CASE(joins_no_ranks) {
    assert_false(tn_dist_is_available());
    setenv("OMPI_COMM_WORLD_SIZE", "2", 1);
    assert_fails(tn_dist_init(NULL), TN_ERROR_BACKEND_MISSING, "built without MPI");
    unsetenv("OMPI_COMM_WORLD_SIZE");
    assert_int_equal(tn_dist_world_size(), 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED_TEST(has_no_gpus),
        SCOPED_TEST(factors_only_small_matrices),
        SCOPED_TEST(joins_no_ranks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
