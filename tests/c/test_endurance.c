/* Memory stays flat over 100,000 training steps, or TENON_TEST_STEPS. */
#include "support.h"

#include <malloc.h>
#include <unistd.h>

/* Four batch sizes take turns, and give way to others, so that plans are made and dropped. */
enum { CYCLE = 1000, SIZES = 20, FEATURES = 6, CLASSES = 3 };

typedef struct {
    tn_module *net;
    tn_optimizer *optimizer;
} learner;

static tn_tensor *learn(tn_tensor *const *inputs, void *context) {
    const learner *self = context;
    tn_tensor *loss = tn_cross_entropy(tn_forward(self->net, inputs[0]), inputs[1], NULL);
    tn_optimizer_zero_grad(self->optimizer);
    tn_backward(loss);
    tn_clip_grad_norm(tn_parameters(self->net), 1, 2);
    tn_optimizer_step(self->optimizer);
    return tn_detach(loss);
}

typedef struct {
    tn_memory_info library;
    size_t heap, resident;
} usage;

static usage measure(void) {
    FILE *file = fopen("/proc/self/statm", "r");
    size_t pages = 0;
    assert_true(file && fscanf(file, "%*u %zu", &pages) == 1 && fclose(file) == 0);
    return (usage){tn_memory_stats(), mallinfo2().uordblks, pages * (size_t)getpagesize()};
}

/* The mean loss of a cycle. A sample's class is the place of its largest first feature. */
static double run_cycle(tn_function *step, tn_scheduler *schedule, bool shapes_change) {
    double loss = 0;
    for (int i = 0; i < CYCLE; i++) {
        tn_scope_begin();
        int64_t batch = shapes_change ? 4 + (i * SIZES / CYCLE + i % 4) % SIZES : 16;
        tn_tensor *x = tn_randn(TN_SHAPE(batch, FEATURES), TN_F32, NULL);
        tn_tensor *labels = tn_argmax(tn_narrow(x, 1, 0, CLASSES), TN_AXES(1), false);
        loss += tn_item(tn_invoke(step, TN_TENSORS(x, labels))) / CYCLE;
        tn_scheduler_step(schedule);
        assert_ok(tn_scope_end());
    }
    return loss;
}

static void train(bool compiled, bool shapes_change) {
    learner l = {.net = tn_nn_sequential(TN_MODULES(
                     tn_nn_linear(FEATURES, 16, NULL), tn_nn_batch_norm(16, NULL), tn_nn_relu(),
                     tn_nn_dropout(0.1), tn_nn_linear(16, CLASSES, NULL)))};
    l.optimizer = tn_adamw(tn_parameters(l.net), TN_ADAMW(.lr = 1e-2));
    tn_scheduler *schedule = tn_cosine_restarts_lr(l.optimizer, CYCLE, 1, 0);
    tn_function *step = tn_function_of(learn, &l);
    step = compiled ? tn_compile(step) : step;
    long cycles = test_setting("TENON_TEST_STEPS", 100000) / CYCLE;
    run_cycle(step, schedule, shapes_change);
    double loss = run_cycle(step, schedule, shapes_change);
    usage early = measure();
    for (long i = 2; i < cycles; i++) {
        loss = run_cycle(step, schedule, shapes_change);
        assert_int_equal(tn_memory_stats().live_bytes, early.library.live_bytes);
    }
    usage late = measure();
    print_message("heap %zu to %zu, resident %zu to %zu, loss %.3f\n", early.heap, late.heap,
                  early.resident, late.resident, loss);
    assert_true(loss < log(CLASSES) / 2);
    assert_int_equal(late.library.cached_bytes, early.library.cached_bytes);
    /* A sanitizer has a heap of its own, and holds on to what is freed. */
    if (early.heap) {
        assert_in_range(late.heap, 0, early.heap + (64 << 10));
        assert_in_range(late.resident, 0, early.resident + (1 << 20));
    }
}

TEST_CASE(eager_steps) {
    train(false, false);
}

TEST_CASE(eager_steps_of_changing_shapes) {
    train(false, true);
}

TEST_CASE(compiled_steps) {
    train(true, false);
}

TEST_CASE(compiled_steps_of_changing_shapes) {
    train(true, true);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED_TEST(eager_steps),
        SCOPED_TEST(eager_steps_of_changing_shapes),
        SCOPED_TEST(compiled_steps),
        SCOPED_TEST(compiled_steps_of_changing_shapes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
