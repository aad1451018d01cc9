/* What the C tests share. */
#ifndef TN_TESTS_SUPPORT_H
#define TN_TESTS_SUPPORT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <math.h>
#include <tenon/tenon.h>

/* A test that runs inside a scope. It fails if it leaves an error pending, or memory in use. */
#define SCOPED_TEST(test) cmocka_unit_test_setup_teardown(test, open_scope, close_scope)
#define TEST_CASE(name) static void name(__attribute__((unused)) void **unused_state)
int open_scope(void **state);
int close_scope(void **state);

/* Begins a test that a small build cannot run. */
#ifdef TN_SMALL
#define needs_lapack() skip()
#else
#define needs_lapack() (void)0
#endif

/* A tensor from values in row-major order: `TENSOR(TN_F32, TN_SHAPE(2), 1.5, 2)`. VECTOR is 1-d
 * f64. */
#define DOUBLES(...) (const double[]){__VA_ARGS__}, sizeof((double[]){__VA_ARGS__}) / sizeof(double)
#define TENSOR(dtype, shape, ...) tensor_of(dtype, shape, DOUBLES(__VA_ARGS__))
#define VECTOR(...) tensor_of(TN_F64, TN_ALL_AXES, DOUBLES(__VA_ARGS__))
tn_tensor *tensor_of(tn_dtype dtype, tn_ints shape, const double *values, size_t count);

/* The number in an environment variable, for the tests that can run longer or with other seeds. */
long test_setting(const char *variable, long otherwise);

/* The next of a stream of random bits. Any `state` starts one. */
uint64_t next_random(uint64_t *state);

/* Values from -1 to 1 that depend on `seed` alone, made without any kernel of the library. */
tn_tensor *noise(tn_dtype dtype, tn_ints shape, uint64_t seed);

/* `t`, now requiring a gradient. */
tn_tensor *variable(tn_tensor *t);

/* Element `index` in row-major order, read without any kernel of the library. */
tn_number element_of(tn_tensor *t, int64_t index);
double value_of(tn_tensor *t, int64_t index);

/* Each passes if |actual - expected| <= tolerance * (1 + |expected|), or both are NaN. */
#define assert_values(t, tolerance, ...) \
    check_values(t, tolerance, DOUBLES(__VA_ARGS__), __FILE__, __LINE__)
#define assert_close(actual, expected, tolerance) \
    check_close(actual, expected, tolerance, __FILE__, __LINE__)
#define assert_shape(t, ...) check_shape(t, TN_SHAPE(__VA_ARGS__), __FILE__, __LINE__)
#define assert_ok(status) check_ok(status, __FILE__, __LINE__)

/* Evaluates `call` in a scope of its own, and expects an error whose message contains `text`. */
#define assert_fails(call, code, text) \
    (tn_scope_begin(), (void)(call), check_failure(tn_scope_end(), code, text, __FILE__, __LINE__))

/* Runs the statement that follows once for each allocation that it makes, with that one failing,
 * and once more with none. Each run has a scope, which must end out of memory just if an allocation
 * failed. SCOPED_TEST and LeakSanitizer look for what is left. It takes the options below. */
#define FAIL_EACH_ALLOCATION(...)                                                   \
    for (failure_loop failures = {.file = __FILE__, .line = __LINE__, __VA_ARGS__}; \
         next_failure(&failures);)

typedef struct {
    bool may_recover; /* a run may also succeed without the memory */
    bool sparse;      /* past the 100th, skip more and more of the allocations */
    long number;      /* of the allocation that fails in this run */
    const char *file;
    int line;
} failure_loop;
bool next_failure(failure_loop *loop);

/* In such a run, the allocations between these two are not counted. The first may stand alone, and
 * tells whether one has failed. */
bool pause_failures(void);
void resume_failures(void);

void check_values(tn_tensor *t, double tolerance, const double *values, size_t count,
                  const char *file, int line);
void check_close(tn_tensor *actual, tn_tensor *expected, double tolerance, const char *file,
                 int line);
void check_shape(tn_tensor *t, tn_ints shape, const char *file, int line);
void check_ok(tn_status status, const char *file, int line);
void check_failure(tn_status status, tn_status code, const char *text, const char *file, int line);

#endif
