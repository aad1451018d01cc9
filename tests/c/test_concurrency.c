/* Threads that use the library at once, on the same tensors, modules and functions. Each result is
 * compared with that of one thread alone, and `make test-threads` adds ThreadSanitizer. */
#include "support.h"

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

enum { THREADS = 4, ROUNDS = 12 };

/* It runs in a scope. Its result must depend on the round alone. */
typedef tn_tensor *job_fn(int round);

static struct {
    job_fn *job;
    pthread_barrier_t start;
    tn_tensor *x, *w;
    tn_module *net;
    tn_function *f;
    void *other;
} shared;

static void *work(void *results) {
    for (int round = 0; round < ROUNDS; round++) {
        if (round % 4 == 0)
            pthread_barrier_wait(&shared.start);
        tn_scope_begin();
        ((tn_tensor **)results)[round] = tn_scope_end_with(shared.job(round));
    }
    return NULL;
}

static void run_threads(job_fn *job, tn_tensor *results[THREADS][ROUNDS]) {
    pthread_t threads[THREADS];
    shared.job = job;
    pthread_barrier_init(&shared.start, NULL, THREADS);
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, work, results[i]), 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    pthread_barrier_destroy(&shared.start);
}

/* The threads go first, so that they meet in whatever is made on first use. */
static void check_threads(job_fn *job) {
    tn_tensor *results[THREADS][ROUNDS];
    run_threads(job, results);
    for (int round = 0; round < ROUNDS; round++) {
        tn_tensor *expected = job(round);
        for (int i = 0; i < THREADS; i++) {
            assert_close(results[i][round], expected, 1e-4);
            tn_release(results[i][round]);
        }
    }
}

static tn_tensor *total(tn_tensor *x) {
    return tn_sum(tn_astype(tn_abs(x), TN_F32), TN_ALL_AXES, false);
}

static tn_tensor *totals(tn_tensors tensors) {
    tn_tensor *sums[32];
    for (int i = 0; i < tensors.count; i++)
        sums[i] = total(tensors.values[i]);
    return tn_stack((tn_tensors){sums, tensors.count}, 0);
}

/* Large enough, in every third round, for the pool to share the work. */
static tn_tensor *compute(int round) {
    tn_tensor *x = tn_narrow(shared.x, 0, 0, round % 3 ? 8 + round : 256);
    tn_tensor *square = tn_narrow(tn_narrow(x, 0, 0, 8), 1, round, 8);
    tn_tensor *image = tn_reshape(x, TN_SHAPE(1, 4, -1, 16));
    if (round == 5)
        tn_empty_cache();
    return totals(TN_TENSORS(
        tn_exp(x), tn_matmul(x, tn_matrix_transpose(x)), tn_softmax(x, 0), tn_sort(x, 1, false),
        tn_cumulative_sum(x, 0, false), tn_fft_rfft(x, TN_FFT(.axis = 0)),
        tn_linalg_svdvals(square), tn_einsum("ij,jk,kl->il", TN_TENSORS(square, square, square)),
        tn_conv2d(image, tn_reshape(square, TN_SHAPE(4, 4, 2, 2)), NULL, NULL),
        tn_scaled_dot_product_attention(square, square, square, NULL),
        tn_formula_apply(shared.other, TN_TENSORS(x)), tn_take(x, tn_argmax(x, TN_AXES(0), 0), 0)));
}

TEST_CASE(ops_read_the_same_tensors) {
    needs_lapack();
    shared.x = noise(TN_F32, TN_SHAPE(256, 256), 1);
    shared.other = tn_formula_new("x: x * tanh(softplus(x))");
    check_threads(compute);
}

static tn_tensor *energy(tn_tensor *const *inputs, void *context) {
    (void)context;
    return total(tn_sin(tn_matmul(inputs[0], shared.w)));
}

static tn_tensor *differentiate(int round) {
    tn_tensor *x = tn_select(shared.x, 0, round), *grad = NULL;
    tn_set_grad_enabled(round % 4 != 3);
    if (tn_is_grad_enabled())
        tn_autograd_grad(TN_TENSORS(energy(&x, NULL)), TN_TENSORS(shared.w), &grad, NULL);
    tn_tensor *product = tn_list_at(tn_func_hvp(shared.f, TN_TENSORS(x), TN_TENSORS(x)), 0);
    tn_tensor *result =
        totals(TN_TENSORS(grad ? grad : x, product, tn_invoke(shared.other, TN_TENSORS(shared.x))));
    tn_set_grad_enabled(true);
    return result;
}

TEST_CASE(transforms_and_gradients_share_a_weight_and_functions) {
    shared.x = noise(TN_F32, TN_SHAPE(ROUNDS, 5), 1);
    shared.w = variable(noise(TN_F32, TN_SHAPE(5, 3), 2));
    shared.f = tn_function_of(energy, NULL);
    shared.other = tn_func_vmap(tn_func_hessian(shared.f, NULL), NULL);
    check_threads(differentiate);
}

static tn_module *make_network(void) {
    tn_module *net = tn_nn_sequential(TN_MODULES(
        tn_nn_conv2d(16, 16, TN_INTS(3), TN_NN_CONV(.padding = {1, 1})), tn_nn_batch_norm(16, NULL),
        tn_nn_relu(), tn_nn_max_pool2d(TN_INTS(2), NULL), tn_nn_flatten(2, 3),
        tn_nn_multihead_attention(4, 2, NULL), tn_nn_rnn(TN_LSTM, 4, 3, NULL),
        tn_nn_layer_norm(TN_SHAPE(3), NULL), tn_nn_dropout(0.5), tn_nn_linear(3, 2, NULL)));
    assert_ok(tn_eval(net));
    return net;
}

static tn_tensor *images(int round) {
    return tn_narrow(shared.x, 0, round % 2, 1 + round % 3);
}

static tn_tensor *add_gradients(int round) {
    tn_tensor *loss = total(tn_forward(shared.net, images(round)));
    return tn_backward(loss) ? tn_failure() : tn_detach(loss);
}

TEST_CASE(backward_passes_through_one_module_add_up) {
    shared.x = noise(TN_F32, TN_SHAPE(4, 16, 4, 4), 1);
    shared.net = make_network();
    tn_module *twin = tn_module_clone(shared.net);
    for (int round = 0; round < ROUNDS; round++)
        tn_backward(total(tn_forward(twin, images(round))));
    check_threads(add_gradients);
    tn_tensors parameters = tn_parameters(shared.net);
    for (int i = 0; i < parameters.count; i++)
        assert_close(tn_divide(tn_grad(parameters.values[i]), tn_scalar(THREADS + 1, TN_F32)),
                     tn_grad(tn_parameters(twin).values[i]), 1e-3);
}

static tn_tensor *predict(tn_tensor *const *inputs, void *net) {
    tn_no_grad();
    return tn_forward(net, inputs[0]);
}

static tn_tensor *replay(int round) {
    if (round == 7)
        free(tn_module_summary(tn_module_clone(shared.net)));
    tn_compile_stats(shared.f, &(tn_compile_info){0});
    return tn_subtract(tn_invoke(shared.f, TN_TENSORS(images(round))),
                       tn_detach(tn_forward(shared.net, images(round + 6))));
}

TEST_CASE(one_compiled_module_serves_several_shapes) {
    shared.x = noise(TN_F32, TN_SHAPE(4, 16, 4, 4), 1);
    shared.net = make_network();
    shared.f = tn_compile(tn_function_of(predict, shared.net));
    check_threads(replay);
    assert_close(replay(0), tn_zeros(TN_SHAPE(1, 16, 2), TN_F32), 1e-4);
    tn_compile_info info;
    assert_ok(tn_compile_stats(shared.f, &info));
    assert_true(info.replays > info.recordings && info.eager_calls == 0);
}

/* More shapes than plans are kept, so that one is dropped while another thread runs it. */
static tn_tensor *replay_gradients(int round) {
    tn_tensor *results[3];
    for (int i = 0; i < 3; i++)
        results[i] = tn_invoke(shared.f, TN_TENSORS(tn_narrow(shared.x, 0, 0, 1 + 3 * round + i)));
    free(tn_compile_dump(shared.f, TN_DUMP_TEXT));
    return totals((tn_tensors){results, 3});
}

TEST_CASE(a_compiled_gradient_outgrows_its_plans) {
    shared.x = noise(TN_F32, TN_SHAPE(3 * ROUNDS, 5), 1);
    shared.w = noise(TN_F32, TN_SHAPE(5, 3), 2);
    shared.f = tn_compile(tn_func_grad(tn_function_of(energy, NULL), NULL));
    tn_profile *profile = tn_profile_begin();
    check_threads(replay_gradients);
    assert_ok(tn_profile_end(profile));
}

static tn_tensor *forward(tn_tensor *const *inputs, void *net) {
    return tn_forward(net, inputs[0]);
}

/* Of the result of `shared.f` and its gradients, which no leaf collects. */
static tn_tensor *differentiate_from_outside(int round) {
    tn_tensor *x = tn_narrow(shared.x, 0, 0, 4 + round % 2), *results[8];
    tn_tensors parameters = tn_parameters(shared.net);
    results[0] = total(tn_invoke(shared.f, TN_TENSORS(x)));
    if (tn_autograd_grad(TN_TENSORS(results[0]), parameters, results + 1, NULL))
        return tn_failure();
    return tn_detach(totals((tn_tensors){results, 1 + parameters.count}));
}

TEST_CASE(a_compiled_module_is_differentiated_from_outside) {
    shared.x = noise(TN_F32, TN_SHAPE(5, 100, 64), 1);
    shared.net = tn_nn_sequential(
        TN_MODULES(tn_nn_linear(64, 96, NULL), tn_nn_gelu(), tn_nn_linear(96, 8, NULL)));
    shared.f = tn_compile(tn_function_of(forward, shared.net));
    check_threads(differentiate_from_outside);
}

/* The pool's workers each take a band of so large a batch, and allocate as they go. */
TEST_CASE(an_lstm_is_shared_between_callers_and_workers) {
    shared.x = noise(TN_F32, TN_SHAPE(5, 192, 4), 1);
    shared.net = tn_nn_rnn(TN_LSTM, 4, 48, NULL);
    shared.f = tn_function_of(forward, shared.net);
    check_threads(differentiate_from_outside);
    FAIL_EACH_ALLOCATION(.may_recover = true, .sparse = true)
        differentiate_from_outside(0);
}

static tn_tensor *learn(tn_tensor *const *inputs, void *context) {
    tn_module *net = ((void **)context)[0];
    tn_optimizer *optimizer = ((void **)context)[1];
    tn_tensor *loss = total(tn_forward(net, inputs[0]));
    tn_optimizer_zero_grad(optimizer);
    tn_backward(loss);
    tn_optimizer_step(optimizer);
    return tn_detach(loss);
}

static tn_tensor *train_a_clone(int round) {
    tn_module *net = tn_module_clone(shared.net);
    void *context[] = {net, tn_adamw(tn_parameters(net), NULL)};
    tn_function *step = tn_function_of(learn, context);
    step = round % 2 ? tn_compile(step) : step;
    tn_invoke(step, TN_TENSORS(shared.x));
    return tn_invoke(step, TN_TENSORS(shared.x));
}

TEST_CASE(clones_of_one_module_train_side_by_side) {
    shared.x = noise(TN_F32, TN_SHAPE(8, 5), 1);
    shared.net = tn_nn_sequential(
        TN_MODULES(tn_nn_linear(5, 7, NULL), tn_nn_batch_norm(7, NULL), tn_nn_gelu()));
    check_threads(train_a_clone);
}

static tn_tensor *roll(tn_tensor *const *inputs, void *context) {
    (void)inputs, (void)context;
    return tn_randint(TN_SHAPE(1), 0, INT64_MAX, TN_I64, NULL);
}

static tn_tensor *draw(int round) {
    return round % 2 ? tn_invoke(shared.f, (tn_tensors){0}) : roll(NULL, NULL);
}

TEST_CASE(one_generator_gives_each_draw_once) {
    tn_tensor *results[THREADS][ROUNDS], *expected[THREADS * ROUNDS];
    shared.f = tn_compile(tn_function_of(roll, NULL));
    assert_ok(tn_manual_seed(1));
    for (int i = 0; i < THREADS * ROUNDS; i++)
        expected[i] = roll(NULL, NULL);
    assert_ok(tn_manual_seed(1));
    run_threads(draw, results);
    tn_tensor **drawn = (tn_tensor **)results;
    assert_true(
        tn_array_equal(tn_unique_values(tn_concat((tn_tensors){drawn, THREADS * ROUNDS}, 0)),
                       tn_sort(tn_concat((tn_tensors){expected, THREADS * ROUNDS}, 0), 0, false)));
    for (int i = 0; i < THREADS * ROUNDS; i++)
        tn_release(drawn[i]);
}

static tn_tensor *read_and_fail(int round) {
    tn_scope_begin();
    tn_read_tensor(shared.other, round % 2 ? "absent" : "x", NULL);
    tn_tensor *status = tn_scalar((int)tn_scope_end(), TN_F32);
    return tn_add(status, tn_read_tensor(shared.other, "x", TN_LOAD(.map = round % 3 == 0)));
}

TEST_CASE(a_reader_is_shared_and_its_errors_are_not) {
    char paths[][40] = {"/tmp/tenon-shared-XXXXXX.npz", "/tmp/tenon-shared-XXXXXX.one"};
    tn_dict *dict = tn_dict_new();
    tn_dict_set(dict, "x", noise(TN_F32, TN_SHAPE(300), 1));
    for (int i = 0; i < 2; i++) {
        assert_int_equal(close(mkstemps(paths[i], 4)), 0);
        assert_ok(tn_save(paths[i], dict));
        shared.other = tn_reader_open(paths[i]);
        check_threads(read_and_fail);
        assert_int_equal(unlink(paths[i]), 0);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED_TEST(ops_read_the_same_tensors),
        SCOPED_TEST(transforms_and_gradients_share_a_weight_and_functions),
        SCOPED_TEST(backward_passes_through_one_module_add_up),
        SCOPED_TEST(one_compiled_module_serves_several_shapes),
        SCOPED_TEST(a_compiled_gradient_outgrows_its_plans),
        SCOPED_TEST(a_compiled_module_is_differentiated_from_outside),
        SCOPED_TEST(an_lstm_is_shared_between_callers_and_workers),
        SCOPED_TEST(clones_of_one_module_train_side_by_side),
        SCOPED_TEST(one_generator_gives_each_draw_once),
        SCOPED_TEST(a_reader_is_shared_and_its_errors_are_not),
    };
    return tn_set_num_threads(3) ? 1 : cmocka_run_group_tests(tests, NULL, NULL);
}
