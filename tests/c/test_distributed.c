/* The C interface to many ranks. It passes in a world of any size: ctest runs it alone and under
 * mpirun. tests/python/test_distributed.py goes further. */
#include "support.h"

TEST_CASE(collectives) {
    int rank = tn_dist_rank(), ranks = tn_dist_world_size();
    double total = ranks * (ranks + 1) / 2.0;
    tn_tensor *t = VECTOR(rank + 1, -rank);
    assert_ok(tn_dist_all_reduce(t, TN_DIST_SUM));
    assert_values(t, 0, total, ranks - total);

    tn_tensor *all = tn_dist_all_gather(tn_scalar(rank + 1, TN_F16));
    assert_shape(all, ranks);
    assert_values(tn_dist_reduce_scatter(all, TN_DIST_MEAN), 0, rank + 1);

    t = VECTOR(rank, 7);
    assert_ok(tn_dist_broadcast(tn_flip(t, TN_ALL_AXES), ranks - 1));
    assert_values(t, 0, ranks - 1, 7);
    assert_ok(tn_dist_barrier());
    assert_shape(tn_dist_all_gather(tn_empty_on(TN_META, TN_SHAPE(2, 3), TN_F32, TN_ROW_MAJOR)),
                 2L * ranks, 3);
}

TEST_CASE(mistakes) {
    tn_tensor *whole = tn_zeros(TN_SHAPE(2), TN_I32);
    assert_fails(tn_dist_all_reduce(NULL, TN_DIST_SUM), TN_ERROR_NULL_ARGUMENT, "all_reduce");
    assert_fails(tn_dist_all_reduce(whole, TN_DIST_MEAN), TN_ERROR_UNSUPPORTED_DTYPE, "i32");
    assert_fails(tn_dist_all_reduce(whole, 9), TN_ERROR_BAD_ARGUMENT, "9 is no tn_dist_op");
    assert_fails(tn_dist_broadcast(whole, -1), TN_ERROR_BAD_ARGUMENT, "no rank -1");
    assert_fails(tn_dist_all_reduce(variable(VECTOR(1)), TN_DIST_SUM), TN_ERROR_CANNOT_SET_VARIABLE,
                 "no_grad");
    assert_fails(tn_dist_init(TN_DIST(.timeout = 0)), TN_ERROR_BAD_ARGUMENT, "timeout");
    assert_fails(tn_dist_data_parallel(NULL, NULL), TN_ERROR_NULL_ARGUMENT, "module");
    assert_fails(tn_dist_replicas_of(tn_nn_relu()), TN_ERROR_BAD_ARGUMENT, "is not from");
}

typedef struct {
    tn_module *net;
    tn_optimizer *optimizer;
} trainer;

static tn_tensor *step(tn_tensor *const *batch, void *context) {
    const trainer *t = context;
    tn_optimizer_zero_grad(t->optimizer);
    tn_tensor *loss =
        tn_mean(tn_square(tn_subtract(tn_forward(t->net, batch[0]), batch[1])), TN_ALL_AXES, false);
    tn_backward(loss);
    tn_optimizer_step(t->optimizer);
    return tn_detach(loss);
}

TEST_CASE(training_matches_one_process) {
    tn_manual_seed((uint64_t)tn_dist_rank());
    tn_module *model = tn_nn_sequential(
        TN_MODULES(tn_nn_linear(3, 8, NULL), tn_nn_relu(), tn_nn_linear(8, 1, NULL)));
    trainer together = {.net = tn_dist_data_parallel(model, TN_REPLICAS(.bucket_bytes = 1))};
    trainer alone = {.net = tn_module_clone(model)};
    together.optimizer = tn_adamw(tn_parameters(together.net), NULL);
    alone.optimizer = tn_adamw(tn_parameters(alone.net), NULL);
    assert_ok(tn_dist_shard_optimizer(together.optimizer));
    tn_function *compiled = tn_compile(tn_function_of(step, &together));

    tn_tensors data =
        TN_TENSORS(noise(TN_F32, TN_SHAPE(16, 3), 1), noise(TN_F32, TN_SHAPE(16, 1), 2));
    tn_loader *shares = tn_loader_new(data, TN_LOADER(.batch_size = 5, .sharded = true));
    tn_loader *batches = tn_loader_new(data, TN_LOADER(.batch_size = 5));
    for (tn_tensor *share[2], *batch[2]; tn_loader_next(shares, share);) {
        assert_true(tn_loader_next(batches, batch));
        tn_tensor *loss = tn_invoke(compiled, (tn_tensors){share, 2});
        assert_close(tn_replicas_average(tn_dist_replicas_of(together.net), loss),
                     step(batch, &alone), 1e-6);
    }
    assert_close(tn_module_tensor(model, "0.weight"), tn_module_tensor(alone.net, "0.weight"),
                 1e-6);
}

TEST_CASE(a_compiled_step_leaves_an_unused_parameter_alone) {
    tn_module *model = tn_nn_linear(1, 1, NULL);
    assert_ok(tn_module_set_parameter(model, "idle", VECTOR(1, 2)));
    trainer t = {.net = tn_dist_data_parallel(model, NULL)};
    t.optimizer = tn_adamw(tn_parameters(t.net), NULL);
    tn_function *compiled = tn_compile(tn_function_of(step, &t));
    tn_tensor *x = tn_ones(TN_SHAPE(1, 1), TN_F32);
    for (int turn = 0; turn < 3; turn++)
        assert_shape(tn_unsqueeze(tn_invoke(compiled, TN_TENSORS(x, x)), 0), 1);
    assert_values(tn_module_tensor(model, "idle"), 0, 1, 2);

    assert_ok(tn_module_set_parameter(model, "late", VECTOR(1)));
    assert_fails(tn_forward(t.net, x), TN_ERROR_BAD_ARGUMENT, "\"late\" came after");
}

int main(void) {
    if (tn_dist_init(TN_DIST(.timeout = 30)))
        return 1;
    const struct CMUnitTest tests[] = {
        SCOPED_TEST(collectives), SCOPED_TEST(mistakes), SCOPED_TEST(training_matches_one_process),
        SCOPED_TEST(a_compiled_step_leaves_an_unused_parameter_alone)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
