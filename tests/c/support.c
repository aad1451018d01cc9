#include "support.h"

#include "core/memory.h"
#include "core/tensor.h"

#include <stdlib.h>
#include <string.h>

#define FAIL(...) (print_error(__VA_ARGS__), print_error("\n"), _fail(file, line))

static size_t bytes_before;

int open_scope(void **state) {
    (void)state;
    pause_failures(); /* an earlier test may have stopped in such a loop */
    bytes_before = tn_memory_stats().live_bytes;
    tn_scope_begin();
    return 0;
}

int close_scope(void **state) {
    (void)state;
    if (tn_scope_end()) {
        print_error("pending: %s\n", tn_last_error()->message);
        return -1;
    }
    tn_empty_cache();
    size_t bytes = tn_memory_stats().live_bytes;
    if (bytes > bytes_before)
        print_error("%zu bytes are still in use\n", bytes - bytes_before);
    return bytes > bytes_before ? -1 : 0;
}

static void set_element(tn_tensor *t, int64_t index, tn_number value) {
    char *element = tn_address(t) + index * tn_itemsize(t->dtype);
    assert_ok(tn_store_number("test", element, t->dtype, value));
}

tn_tensor *tensor_of(tn_dtype dtype, tn_ints shape, const double *values, size_t count) {
    tn_tensor *t = tn_empty(shape.count < 0 ? TN_SHAPE((int64_t)count) : shape, dtype);
    assert_int_equal(tn_count(t), count);
    for (int64_t i = 0; i < t->count; i++)
        set_element(t, i, tn_float(values[i]));
    return t;
}

long test_setting(const char *variable, long otherwise) {
    const char *text = getenv(variable);
    return text && *text ? strtol(text, NULL, 10) : otherwise;
}

/* SplitMix64. */
uint64_t next_random(uint64_t *state) {
    uint64_t z = *state += 0x9e3779b97f4a7c15U;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9U;
    z = (z ^ z >> 27) * 0x94d049bb133111ebU;
    return z ^ z >> 31;
}

static double next_noise(uint64_t *state) {
    return (double)(next_random(state) >> 11) * 0x1p-52 - 1;
}

tn_tensor *noise(tn_dtype dtype, tn_ints shape, uint64_t seed) {
    tn_tensor *t = tn_empty(shape, dtype);
    assert_ok(tn_status_of(t));
    for (int64_t i = 0; i < t->count; i++) {
        double real = next_noise(&seed);
        double imag = tn_isdtype(dtype, TN_KIND_COMPLEX) ? next_noise(&seed) : 0;
        set_element(t, i, tn_complex_number(real, imag));
    }
    return t;
}

tn_tensor *variable(tn_tensor *t) {
    assert_ok(tn_set_requires_grad(t, true));
    return t;
}

tn_number element_of(tn_tensor *t, int64_t index) {
    int64_t offset = 0;
    for (int axis = t->rank - 1; axis >= 0; axis--) {
        offset += index % t->shape[axis] * t->strides[axis];
        index /= t->shape[axis];
    }
    tn_number value = tn_load_number(tn_address(t) + offset * tn_itemsize(t->dtype), t->dtype);
    value.imag = t->conj ? -value.imag : value.imag;
    return value;
}

double value_of(tn_tensor *t, int64_t index) {
    return tn_number_to_double(element_of(t, index));
}

static void check_data(tn_tensor *t, const char *file, int line) {
    if (!t || t->error || !t->storage)
        FAIL("no values: %s", !t ? "NULL" : t->error ? t->error->message : "a meta tensor");
}

static void check_element(int64_t index, double actual, double expected, double tolerance,
                          const char *file, int line) {
    bool near = isfinite(expected) && fabs(actual - expected) <= tolerance * (1 + fabs(expected));
    if (!near && actual != expected && !(isnan(actual) && isnan(expected)))
        FAIL("element %lld is %.17g, not %.17g", (long long)index, actual, expected);
}

void check_values(tn_tensor *t, double tolerance, const double *values, size_t count,
                  const char *file, int line) {
    check_data(t, file, line);
    if ((size_t)t->count != count)
        FAIL("shape %s does not have %zu elements", TN_SHAPE_TEXT(t), count);
    for (size_t i = 0; i < count; i++)
        check_element((int64_t)i, value_of(t, (int64_t)i), values[i], tolerance, file, line);
}

void check_close(tn_tensor *actual, tn_tensor *expected, double tolerance, const char *file,
                 int line) {
    check_data(actual, file, line);
    check_data(expected, file, line);
    check_shape(actual, tn_shape(expected), file, line);
    for (int64_t i = 0; i < actual->count; i++) {
        tn_number a = element_of(actual, i), e = element_of(expected, i);
        check_element(i, tn_number_to_double(a), tn_number_to_double(e), tolerance, file, line);
        check_element(i, a.imag, e.imag, tolerance, file, line);
    }
}

void check_shape(tn_tensor *t, tn_ints shape, const char *file, int line) {
    if (tn_error_of(t))
        FAIL("%s", tn_error_of(t)->message);
    if (!tn_ints_equal(tn_shape(t), shape))
        FAIL("shape is %s, not %s", TN_SHAPE_TEXT(t), tn_ints_text(shape).text);
}

void check_ok(tn_status status, const char *file, int line) {
    if (status)
        FAIL("%s", tn_last_error() ? tn_last_error()->message : tn_status_name(status));
}

void check_failure(tn_status status, tn_status code, const char *text, const char *file, int line) {
    const char *message = status ? tn_last_error()->message : "no error";
    if (status != code || !strstr(message, text))
        FAIL("expected %s with \"%s\", got %s: %s", tn_status_name(code), text,
             tn_status_name(status), message);
    if (!tn_pending_error())
        tn_clear_error();
}

static long allocations_left; /* while they are not being counted */

bool pause_failures(void) {
    allocations_left += tn_fail_allocation(0);
    return allocations_left == 0;
}

void resume_failures(void) {
    tn_fail_allocation(allocations_left);
    allocations_left = 0;
}

bool next_failure(failure_loop *loop) {
    const char *file = loop->file;
    int line = loop->line;
    if (loop->number) {
        bool failed = pause_failures();
        tn_status status = tn_scope_end();
        if (status ? !failed || status != TN_ERROR_OUT_OF_MEMORY : failed && !loop->may_recover)
            FAIL("allocation %ld %s, and the result is: %s", loop->number,
                 failed ? "failed" : "never came", status ? tn_last_error()->message : "no error");
        if (!failed)
            return false;
    }
    loop->number += 1 + (loop->sparse ? loop->number / 100 : 0);
    tn_scope_begin();
    allocations_left = loop->number;
    resume_failures();
    return true;
}

/* The tests of running out of memory need malloc to fail, where a sanitizer would abort. */
__attribute__((visibility("default"))) const char *__asan_default_options(void) {
    return "allocator_may_return_null=1";
}

__attribute__((visibility("default"))) const char *__tsan_default_options(void) {
    return "allocator_may_return_null=1";
}

/* PoCL's compiler leaks through C++'s `new`, which Tenon never calls. The dynamic linker keeps
 * what it takes, which LeakSanitizer overlooks only if no malloc of a test stands between. */
__attribute__((visibility("default"))) const char *__lsan_default_suppressions(void) {
    return "leak:libstdc++\nleak:ld-linux";
}
