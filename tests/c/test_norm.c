/* Layer normalization, against its formula in plain ops, and the layers of a transformer. */
#include "layouts.h"

static tn_tensor *by_formula(tn_tensor *const *in, void *context) {
    int parts = *(const int *)context;
    tn_tensor *variance = tn_add(tn_var(in[0], TN_AXES(-1), 0, true), tn_scalar(0.01, TN_F64));
    tn_tensor *y =
        tn_divide(tn_subtract(in[0], tn_mean(in[0], TN_AXES(-1), true)), tn_sqrt(variance));
    y = parts & 1 ? tn_multiply(y, in[1]) : y;
    return parts & 2 ? tn_add(y, in[2]) : y;
}

/* The bits of `context` say whether there is a weight and a bias; NULL means both. */
static tn_tensor *by_library(tn_tensor *const *in, void *context) {
    int parts = context ? *(const int *)context : 3;
    return tn_layer_norm(in[0], tn_shape(in[1]), parts & 1 ? in[1] : NULL, parts & 2 ? in[2] : NULL,
                         TN_LAYER_NORM(.eps = 0.01));
}

static tn_function *with_gradients(tn_tensor *(*body)(tn_tensor *const *, void *), int *parts) {
    return tn_function_new(result_and_gradients, tn_function_of(body, parts), NULL);
}

static void check_sizes(int64_t rows, int64_t length, tn_dtype dtype, int parts, int layout) {
    tn_scope_begin();
    tn_tensor *in[4], *wide[4];
    for (int i = 0; i < 4; i++) {
        in[i] = i % 3 ? noise(dtype, TN_SHAPE(length), (uint64_t)i)
                      : in_layout(noise(dtype, TN_SHAPE(2, rows, length), (uint64_t)i), layout);
        wide[i] = tn_astype(in[i], TN_F64);
    }
    tn_function *f = with_gradients(by_library, &parts);
    tn_tensor *expected = tn_invoke(with_gradients(by_formula, &parts), (tn_tensors){wide, 4});
    double tolerance = dtype == TN_F64 ? 1e-13 : dtype == TN_F32 ? 1e-5 : 1e-3;
    assert_close(tn_astype(tn_invoke(f, (tn_tensors){in, 4}), TN_F64), expected, tolerance);
    assert_close(tn_astype(tn_invoke(tn_compile(f), (tn_tensors){in, 4}), TN_F64), expected,
                 tolerance);
    assert_ok(tn_scope_end());
}

TEST_CASE(values_and_gradients_follow_the_formula) {
    static const int64_t sizes[][2] = {{0, 5},  {3, 1},     {19, 3},  {9, 16},
                                       {1, 83}, {150, 130}, {2, 4500}};
    static const tn_dtype dtypes[] = {TN_F32, TN_F64, TN_F16};
    int turn = 0;
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++)
        for (int parts = 0; parts < 4; parts++, turn++)
            check_sizes(sizes[i][0], sizes[i][1], dtypes[turn % 3], parts,
                        (turn + (int)i) % LAYOUTS);
}

TEST_CASE(a_large_mean_leaves_the_variance_alone) {
    tn_tensor *x = TENSOR(TN_F32, TN_SHAPE(2, 2), 1e6 - 2, 1e6 + 2, 1e6 + 2, 1e6 - 2);
    assert_values(tn_layer_norm(x, TN_SHAPE(2, 2), NULL, NULL, TN_LAYER_NORM(.eps = 0)), 0, -1, 1,
                  1, -1);
}

TEST_CASE(vmap_agrees_with_a_loop) {
    check_vmap(by_library,
               (tn_ints[]){TN_SHAPE(2, 3, 5), TN_SHAPE(2, 5), TN_SHAPE(2, 5), TN_SHAPE(2, 3, 5)},
               4);
}

TEST_CASE(mistakes_are_named) {
    tn_tensor *x = tn_ones(TN_SHAPE(3, 4), TN_F32);
    assert_fails(tn_layer_norm(NULL, TN_SHAPE(4), NULL, NULL, NULL), TN_ERROR_NULL_ARGUMENT,
                 "layer_norm");
    assert_fails(tn_layer_norm(x, TN_NO_AXES, NULL, NULL, NULL), TN_ERROR_BAD_ARGUMENT,
                 "at least one");
    assert_fails(tn_layer_norm(x, TN_SHAPE(3), NULL, NULL, NULL), TN_ERROR_SHAPE_MISMATCH,
                 "[3, 4] does not end with");
    assert_fails(tn_layer_norm(x, TN_SHAPE(4), NULL, x, NULL), TN_ERROR_SHAPE_MISMATCH,
                 "has shape [3, 4]");
    assert_fails(tn_layer_norm(x, TN_SHAPE(4), VECTOR(1, 2, 3, 4), NULL, NULL),
                 TN_ERROR_DTYPE_MISMATCH, "tn_astype");
    assert_fails(tn_nn_layer_norm(TN_SHAPE(-1), NULL), TN_ERROR_BAD_ARGUMENT, "nn_layer_norm");
}

TEST_CASE(the_layers_start_as_in_pytorch) {
    tn_module *net = tn_nn_sequential(
        TN_MODULES(tn_nn_embedding(50, 40), tn_nn_layer_norm(TN_SHAPE(40), NULL), tn_nn_gelu()));
    tn_tensor *table = tn_module_tensor(net, "0.weight"), *row = tn_select(table, 0, 7);
    assert_shape(table, 50, 40);
    assert_values(tn_var(table, TN_ALL_AXES, 0, false), 0.1, 1);
    assert_close(tn_forward(net, tn_scalar(7, TN_I64)),
                 tn_gelu(tn_layer_norm(row, TN_SHAPE(40), NULL, NULL, NULL)), 0);
    assert_int_equal(tn_parameters(net).count, 3);
    assert_int_equal(
        tn_parameters(tn_nn_layer_norm(TN_SHAPE(2), TN_NN_LAYER_NORM(.bias = false))).count, 1);
    assert_int_equal(
        tn_parameters(tn_nn_layer_norm(TN_SHAPE(2), TN_NN_LAYER_NORM(.elementwise_affine = false)))
            .count,
        0);
}

static void train_a_layer(void) {
    tn_tensor *y = tn_forward(tn_nn_layer_norm(TN_SHAPE(2, 3), NULL),
                              tn_broadcast_to(tn_scalar(1, TN_F32), TN_SHAPE(4, 2, 3)));
    tn_backward(tn_sum(y, TN_ALL_AXES, false));
}

TEST_CASE(running_out_of_memory_leaks_nothing) {
    FAIL_EACH_ALLOCATION()
        train_a_layer();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED_TEST(values_and_gradients_follow_the_formula),
        SCOPED_TEST(a_large_mean_leaves_the_variance_alone),
        SCOPED_TEST(vmap_agrees_with_a_loop),
        SCOPED_TEST(mistakes_are_named),
        SCOPED_TEST(the_layers_start_as_in_pytorch),
        SCOPED_TEST(running_out_of_memory_leaks_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
