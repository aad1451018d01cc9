/* Serves a model from several threads, while another fine-tunes a clone and swaps it in.
 *
 * A model that is being served never changes, so requests take no lock while they compute. Each
 * holds a reference to the model that it began with, and the last of them frees it.
 */
#include <tenon/tenon.h>

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

enum { SERVERS = 3, VERSIONS = 5, STEPS = 200, FEATURES = 2, WIDTH = 32, BATCH = 64 };

/* What the model is to learn: the product of its two inputs. */
static tn_tensor *truth(tn_tensor *x) {
    return tn_prod(x, TN_AXES(1), true);
}

static tn_tensor *draw_inputs(int64_t count, tn_generator *generator) {
    return tn_uniform(TN_SHAPE(count, FEATURES), -1, 1, TN_F32, generator);
}

static bool report(tn_status status) {
    if (status)
        (void)fprintf(stderr, "serve: %s\n", tn_last_error()->message);
    return status != TN_OK;
}

/* Serving */

static struct {
    pthread_mutex_t lock; /* over the rest */
    tn_function *predict;
    int version;
    long requests[VERSIONS];
    double errors[VERSIONS];
} service = {.lock = PTHREAD_MUTEX_INITIALIZER, .version = -1};

static tn_list *predict(tn_tensors inputs, void *net) {
    tn_no_grad();
    return tn_list_of(TN_TENSORS(tn_forward(net, inputs.values[0])));
}

/* Makes `net` the model that new requests get. The compiled function keeps it alive. */
static void publish(tn_module *net) {
    tn_eval(net);
    tn_function *compiled = tn_compile(tn_function_new(predict, tn_retain(net), tn_release));
    if (tn_pending_error())
        return;
    pthread_mutex_lock(&service.lock);
    tn_function *old = service.predict;
    service.predict = tn_retain(compiled);
    service.version++;
    pthread_mutex_unlock(&service.lock);
    tn_release(old);
}

/* Answers one request, and gives the version that did. */
static int answer(tn_tensor *x) {
    pthread_mutex_lock(&service.lock);
    tn_function *model = tn_retain(service.predict);
    int version = service.version;
    pthread_mutex_unlock(&service.lock);

    tn_tensor *y = tn_invoke(model, TN_TENSORS(x));
    tn_release(model);

    double error = tn_item(tn_mse_loss(y, truth(x), TN_REDUCTION_MEAN));
    pthread_mutex_lock(&service.lock);
    service.requests[version]++;
    service.errors[version] += error;
    pthread_mutex_unlock(&service.lock);
    return version;
}

static atomic_bool failed;

/* Scopes and errors belong to their thread. It stops when the last version has answered it. */
static void *serve(void *generator) {
    for (int version = 0, request = 0; version < VERSIONS - 1 && !failed; request++) {
        tn_scope_begin();
        version = answer(draw_inputs(16 << request % 3, generator));
        if (report(tn_scope_end()))
            failed = true;
    }
    return NULL;
}

/* Fine-tuning */

typedef struct {
    tn_module *net;
    tn_optimizer *optimizer;
} student;

static tn_tensor *learn(tn_tensor *const *inputs, void *context) {
    const student *self = context;
    tn_tensor *x = inputs[0];
    tn_tensor *loss = tn_mse_loss(tn_forward(self->net, x), truth(x), TN_REDUCTION_MEAN);
    tn_optimizer_zero_grad(self->optimizer);
    tn_backward(loss);
    tn_optimizer_step(self->optimizer);
    return tn_detach(loss);
}

/* A better copy of `served`, which is only read. NULL after an error. */
static tn_module *fine_tune(tn_module *served, double rate) {
    tn_scope_begin();
    student s = {.net = tn_module_clone(served)};
    tn_train(s.net);
    s.optimizer = tn_adam(tn_parameters(s.net), TN_ADAM(.lr = rate));
    tn_function *step = tn_compile(tn_function_of(learn, &s));
    for (int i = 0; i < STEPS && !tn_pending_error(); i++) {
        tn_scope_begin();
        tn_invoke(step, TN_TENSORS(draw_inputs(BATCH, NULL)));
        tn_scope_end_with_all(NULL, 0); /* an error stays pending */
    }
    return tn_scope_end_with_all((void *[]){s.net}, 1) ? NULL : s.net;
}

/* Publishes ever better copies of `net`, and keeps none. */
static void improve(tn_module *net) {
    tn_retain(net);
    for (int version = 1; version < VERSIONS && !failed; version++) {
        tn_scope_begin();
        tn_module *better = fine_tune(net, 0.02 / version);
        publish(better);
        tn_release(net);
        net = tn_retain(better);
        if (report(tn_scope_end()))
            failed = true;
    }
    tn_release(net);
}

int main(void) {
    tn_scope_begin();
    tn_module *net = tn_nn_sequential(TN_MODULES(tn_nn_linear(FEATURES, WIDTH, NULL), tn_nn_gelu(),
                                                 tn_nn_linear(WIDTH, 1, NULL)));
    publish(net);
    pthread_t servers[SERVERS];
    int started = 0;
    while (started < SERVERS && !tn_pending_error() &&
           pthread_create(&servers[started], NULL, serve, tn_generator_new(started + 1)) == 0)
        started++;
    failed |= started < SERVERS;
    improve(net);
    for (int i = 0; i < started; i++)
        pthread_join(servers[i], NULL);
    tn_release(service.predict);
    if (report(tn_scope_end()) || failed)
        return 1;

    double error = 0;
    for (int version = 0; version < VERSIONS; version++)
        if (service.requests[version]) {
            error = service.errors[version] / (double)service.requests[version];
            printf("version %d answered %5ld requests, with a mean squared error of %.5f\n",
                   version, service.requests[version], error);
        }
    return error < 1e-3 ? 0 : 1;
}
