/* Compiled steps on each GPU. tests/python/test_compile_devices.py has the rest. */
#include "gpus.h"

typedef struct {
    tn_tensor *weight, *calls, *rate;
} learner;

/* It has a write before an index check, a value on the host, products and a sum over rows. */
static tn_tensor *learn(tn_tensor *const *inputs, void *context) {
    const learner *l = context;
    tn_add_(l->calls, tn_scalar_like(l->calls, 1));
    tn_set_grad(l->weight, NULL);
    tn_tensor *loss = tn_cross_entropy(tn_linear(inputs[0], l->weight, NULL), inputs[1], NULL);
    tn_backward(loss);
    tn_no_grad();
    tn_subtract_(l->weight, tn_multiply(tn_grad(l->weight), l->rate));
    return tn_detach(loss);
}

static learner make_learner(tn_device device) {
    return (learner){variable(tn_to(noise(TN_F32, TN_SHAPE(3, 5), 1), device)),
                     tn_to(TENSOR(TN_F32, TN_SHAPE(1), 0), device), tn_scalar(0.5, TN_F32)};
}

/* The last of three losses, in main memory. */
static tn_tensor *train(tn_function *step, tn_device device) {
    tn_tensor *loss = NULL;
    for (uint64_t seed = 2; seed < 5; seed++) {
        tn_tensor *x =
            tn_add(TENSOR(TN_F32, TN_SHAPE(4, 1), 1, -1, 2, 0), noise(TN_F32, TN_SHAPE(5), seed));
        loss = tn_invoke(step, TN_TENSORS(tn_to(x, device),
                                          tn_to(TENSOR(TN_I64, TN_SHAPE(4), 0, 2, 1, 2), device)));
    }
    return tn_to(loss, TN_CPU);
}

TEST_CASE(any_allocation_may_fail) {
    learner reference = make_learner(TN_CPU);
    tn_tensor *expected = train(tn_function_of(learn, &reference), TN_CPU);
    tn_tensor *x = tn_to(noise(TN_F32, TN_SHAPE(4, 5), 2), gpu->device);
    tn_tensor *labels = tn_to(TENSOR(TN_I64, TN_SHAPE(4), 0, 2, 1, 2), gpu->device);
    FAIL_EACH_ALLOCATION(.may_recover = true, .sparse = true) {
        pause_failures();
        learner l = make_learner(gpu->device);
        resume_failures();
        tn_function *step = tn_compile(tn_function_of(learn, &l));
        for (int call = 0; call < 4; call++)
            tn_invoke(step, TN_TENSORS(x, labels));
    }
    learner l = make_learner(gpu->device);
    assert_close(train(tn_compile(tn_function_of(learn, &l)), gpu->device), expected, 1e-5);
    assert_close(tn_to(l.weight, TN_CPU), reference.weight, 1e-5);
    assert_values(tn_to(l.calls, TN_CPU), 0, 3);
}

int main(void) {
    const struct CMUnitTest tests[] = {GPU_TEST(any_allocation_may_fail)};
    return RUN_ON_EACH_GPU(tests);
}
