/* The fuzzers' seeds: each loads, and survives being cut at any byte and seeded changes. */
#include "../fuzz/target.h"
#include "support.h"

#include <glob.h>
#include <string.h>

enum { MAX_SEED = 1024, CHANGES = 200 };

typedef void seed_check(const char *format, uint8_t *data, size_t bytes);

static void for_each_seed(seed_check *check) {
    glob_t found;
    assert_int_equal(glob(SEEDS "/*/*", 0, NULL, &found), 0);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        uint8_t data[MAX_SEED];
        FILE *file = fopen(found.gl_pathv[i], "rb");
        size_t bytes = fread(data, 1, sizeof data, file);
        assert_true(feof(file) && fclose(file) == 0);
        *strrchr(found.gl_pathv[i], '/') = 0;
        check(strrchr(found.gl_pathv[i], '/') + 1, data, bytes);
    }
    globfree(&found);
}

/* One seed is a record array. What follows the last tensor that GGUF reads may be missing. */
static void cut_everywhere(const char *format, uint8_t *data, size_t bytes) {
    bool is_record = memmem(data, bytes, "'descr': [", 10);
    assert_int_equal(try_input(format, data, bytes),
                     is_record ? TN_ERROR_UNSUPPORTED_DTYPE : TN_OK);
    size_t unread = is_record || strcmp(format, "gguf") == 0 ? 8 : 0;
    for (size_t size = bytes; size--;) {
        tn_status status = try_input(format, data, size);
        if (size + 3 * unread < bytes)
            assert_int_equal(status, TN_ERROR_FILE_FORMAT);
    }
}

static void change_bytes(const char *format, uint8_t *data, size_t bytes) {
    uint64_t state = bytes;
    for (int i = 0; i < CHANGES; i++) {
        state = state * 6364136223846793005U + 1442695040888963407U;
        uint8_t *place = data + (state >> 40) % bytes, old = *place;
        *place = i % 4 ? (uint8_t)(state >> 32) : 0xff;
        assert_int_not_equal(try_input(format, data, bytes), TN_ERROR_OUT_OF_MEMORY);
        *place = old;
    }
}

static void fail_each_allocation(const char *format, uint8_t *data, size_t bytes) {
    tn_status usual = try_input(format, data, bytes);
    FAIL_EACH_ALLOCATION(.may_recover = true) {
        tn_status status = try_input(format, data, bytes);
        assert_true(status == usual || (pause_failures() && status == TN_ERROR_OUT_OF_MEMORY));
    }
}

TEST_CASE(a_seed_cut_at_any_byte_is_an_error) {
    for_each_seed(cut_everywhere);
}

TEST_CASE(a_changed_seed_claims_no_more_than_it_has) {
    for_each_seed(change_bytes);
}

TEST_CASE(a_seed_survives_the_failure_of_any_allocation) {
    for_each_seed(fail_each_allocation);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_seed_cut_at_any_byte_is_an_error),
        cmocka_unit_test(a_changed_seed_claims_no_more_than_it_has),
        cmocka_unit_test(a_seed_survives_the_failure_of_any_allocation),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
