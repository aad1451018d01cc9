/* One mistake for each error code, made through the public interface. */
#include "io/dlpack_abi.h"
#include "support.h"

static tn_tensor *matrix(void) {
    return tn_ones(TN_SHAPE(2, 3), TN_F64);
}

static tn_tensor *meta(void) {
    return tn_to(matrix(), TN_META);
}

static tn_tensor *import_from_a_gpu(void) {
    static DLManagedTensorVersioned managed = {
        .version.major = 1,
        .dl_tensor = {.device.device_type = 8, .dtype = {.code = 2, .bits = 32, .lanes = 1}}};
    return tn_from_dlpack(&managed, TN_COPY_IF_NEEDED);
}

/* The code, a call that raises it, and part of the message. No CPU kernel can fail, so the back
 * end's failure is raised by hand. */
/* clang-format off */
#define MISTAKES(X)                                                                              \
    X(DTYPE_MISMATCH, tn_add(matrix(), tn_scalar(1, TN_F32)), "tn_astype")                       \
    X(UNEXPECTED_DTYPE, tn_take(matrix(), VECTOR(0), 0), "f64")                          \
    X(UNSUPPORTED_DTYPE, tn_bitwise_invert(matrix()), "bitwise_invert: dtype f64")               \
    X(OVERFLOW, tn_scalar(256, TN_U8), "256")                                                    \
    X(NULL_ARGUMENT, tn_exp(NULL), "exp")                                                        \
    X(AXIS_OUT_OF_RANGE, tn_sum(matrix(), TN_AXES(2), false), "axis 2")                          \
    X(REPEATED_AXIS, tn_flip(matrix(), TN_AXES(1, -1)), "flip")                                  \
    X(ONE_AXIS_ONLY, tn_argmax(matrix(), TN_AXES(0, 1), false), "[0, 1]")                        \
    X(WRONG_RANK, tn_iterate_rank(matrix(), 3), "[2, 3]")                                        \
    X(SHAPE_MISMATCH, tn_concat(TN_TENSORS(matrix(), VECTOR(1)), 0), "tensor 1")                 \
    X(BUFFER_SIZE, tn_from_data("abc", 3, TN_SHAPE(1), TN_F32), "from_data")                     \
    X(BAD_RESHAPE, tn_reshape(matrix(), TN_SHAPE(4)), "[2, 3] cannot become [4]")                \
    X(BROADCAST, tn_add(matrix(), VECTOR(1, 2)), "3 != 2")                                       \
    X(UNEVEN_SPLIT, tn_split(matrix(), 2, 1, (tn_tensor *[2]){0}), "size 3")                     \
    X(BAD_ARGUMENT, tn_narrow(matrix(), 0, 1, 5), "5 entries")                                   \
    X(INDEX_OUT_OF_RANGE, tn_index(matrix(), TN_AT(0, -4)), "index -4")                          \
    X(EMPTY_INPUT, tn_max(tn_ones(TN_SHAPE(0), TN_F32), TN_ALL_AXES, false), "max")              \
    X(TOO_FEW_TENSORS, tn_stack((tn_tensors){NULL, 0}, 0), "at least one")                       \
    X(NOT_A_SCALAR, tn_check_scalar(VECTOR(1)), "[1]")                                           \
    X(NOT_CONTIGUOUS, tn_data(tn_matrix_transpose(matrix())), "tn_contiguous")                   \
    X(META_TENSOR, tn_data(meta()), "no data")                                                   \
    X(NO_DERIVATIVE, tn_backward(tn_scalar(1, TN_F32)), "backward")                              \
    X(CANNOT_SET_VARIABLE, tn_set_value(tn_exp(variable(matrix())), matrix()), "result of exp")  \
    X(DEVICE_MISMATCH, tn_set_tangent(matrix(), meta()), "meta")                                 \
    X(NO_COMPATIBLE_DEVICE, import_from_a_gpu(), "type 8")                                       \
    X(BACKEND_MISSING, tn_device_named("metal", &(tn_device){0}), "Metal")                              \
    X(BACKEND_FAILURE, tn_fail(TN_ERROR_BACKEND_FAILURE, "run", "status %d", 7), "run: status 7")\
    X(BAD_MATRIX, tn_linalg_inv(tn_ones(TN_SHAPE(2, 2), TN_F32)), "inv: the matrix is singular")  \
    X(NAME_NOT_FOUND, tn_dict_get(tn_dict_new(), "weight"), "weight")                            \
    X(FILE_FORMAT, tn_load_idx("/proc/self/exe"), "/proc/self/exe")                              \
    X(IO, tn_load("no such folder/file"), "no such folder/file")                                 \
    X(OUT_OF_MEMORY, tn_empty(TN_SHAPE(INT64_C(1) << 60), TN_U8), "out of memory")               \
    X(USER, tn_error_tensor(TN_ERROR_USER, "mine", "%d is odd", 3), "mine: 3 is odd")            \
    X(FOREIGN, tn_fail_foreign("decode", "no luck", NULL, NULL), "decode: no luck")
/* clang-format on */

/* A code with no row does not compile. */
#pragma GCC diagnostic error "-Wswitch"

static void make_mistake(tn_status code) {
    switch (code) {
#define MAKE(name, call, text)                     \
    case TN_ERROR_##name:                          \
        assert_fails(call, TN_ERROR_##name, text); \
        break;
        MISTAKES(MAKE)
    case TN_OK:
        break;
    }
}

#define CODE(name, call, text) TN_ERROR_##name,
static const tn_status codes[] = {MISTAKES(CODE)};
enum { CODE_COUNT = sizeof codes / sizeof *codes };

TEST_CASE(every_code_is_raised) {
    for (int i = 0; i < CODE_COUNT; i++)
        make_mistake(codes[i]);
}

TEST_CASE(every_code_has_a_name_of_its_own) {
    for (int i = 0; i < CODE_COUNT; i++) {
        assert_string_not_equal(tn_status_name(codes[i]), "unknown");
        for (int j = 0; j < i; j++)
            assert_string_not_equal(tn_status_name(codes[i]), tn_status_name(codes[j]));
    }
    assert_string_equal(tn_status_name((tn_status)(CODE_COUNT + 1)), "unknown");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED_TEST(every_code_is_raised),
        SCOPED_TEST(every_code_has_a_name_of_its_own),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
