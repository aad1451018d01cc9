/* A physics-informed network: it learns the motion of a damped spring from the equation alone,
 *
 *     u'' + 2 d u' + u = 0,    u(0) = 1,    u'(0) = 0,
 *
 * and is then compared with the known solution.
 *
 *     pinn [picture.png]
 */
#include "canvas.h"

#include <math.h>
#include <stdio.h>

enum { WIDTH = 32, POINTS = 128, STEPS = 10000 };
static const double damping = 0.15, duration = 12, first_rate = 1e-2, tolerance = 5e-3;

static tn_tensor *times(double factor, tn_tensor *x) {
    return tn_multiply(tn_scalar_like(x, factor), x);
}

static tn_tensor *plus(double term, tn_tensor *x) {
    return tn_add(tn_scalar_like(x, term), x);
}

/* u(t) = 1 + tanh(t)^2 net(t), which starts as it must whatever the weights are. */
static tn_tensor *position(tn_tensor *const *inputs, void *net) {
    tn_tensor *t = inputs[0];
    tn_tensor *centered = tn_reshape(plus(-3, times(6 / duration, t)), TN_SHAPE(1));
    return plus(1, tn_multiply(tn_square(tn_tanh(t)), tn_select(tn_forward(net, centered), 0, 0)));
}

typedef struct {
    tn_function *u, *velocity, *acceleration; /* each maps a vector of times */
    tn_optimizer *optimizer;
} spring;

static spring new_spring(void) {
    tn_module *net = tn_nn_sequential(TN_MODULES(tn_nn_linear(1, WIDTH, NULL), tn_nn_tanh(),
                                                 tn_nn_linear(WIDTH, WIDTH, NULL), tn_nn_tanh(),
                                                 tn_nn_linear(WIDTH, 1, NULL)));
    tn_function *u = tn_function_of(position, net);
    return (spring){.u = tn_func_vmap(u, NULL),
                    .velocity = tn_func_vmap(tn_func_grad(u, NULL), NULL),
                    .acceleration = tn_func_vmap(tn_func_grad(tn_func_grad(u, NULL), NULL), NULL),
                    .optimizer = tn_adamw(tn_parameters(net), TN_ADAMW(.weight_decay = 0))};
}

/* One step towards obeying the equation at the times `inputs[0]`. */
static tn_tensor *learn(tn_tensor *const *inputs, void *context) {
    const spring *self = context;
    tn_tensors t = {inputs, 1};
    tn_tensor *force =
        tn_add(tn_invoke(self->u, t), times(2 * damping, tn_invoke(self->velocity, t)));
    tn_tensor *residual = tn_add(tn_invoke(self->acceleration, t), force);
    tn_tensor *loss = tn_mean(tn_square(residual), TN_ALL_AXES, false);
    tn_optimizer_zero_grad(self->optimizer);
    tn_backward(loss);
    tn_optimizer_step(self->optimizer);
    return loss;
}

static void train(spring *self) {
    tn_function *step = tn_compile(tn_function_of(learn, self));
    tn_tensor *t = tn_linspace(0, duration, POINTS, true, TN_F32);
    for (int i = 0; i < STEPS && !tn_pending_error(); i++) {
        tn_optimizer_set_lr(self->optimizer, first_rate * (1 - (double)i / STEPS));
        tn_tensor *loss = tn_claim(tn_invoke(step, TN_TENSORS(t)));
        if ((i + 1) % (STEPS / 8) == 0)
            printf("step %5d   mean squared residual %.1e\n", i + 1, tn_item(loss));
        tn_release(loss);
    }
}

/* exp(-d t) (cos(w t) + d / w sin(w t)), where w^2 = 1 - d^2. */
static tn_tensor *known_solution(tn_tensor *t) {
    double w = sqrt(1 - damping * damping);
    tn_tensor *wave = tn_add(tn_cos(times(w, t)), times(damping / w, tn_sin(times(w, t))));
    return tn_multiply(tn_exp(times(-damping, t)), wave);
}

static void run(const char *path) {
    tn_manual_seed(1);
    spring self = new_spring();
    train(&self);

    tn_no_grad();
    tn_tensor *t = tn_linspace(0, duration, 1000, true, TN_F32);
    tn_tensor *learned = tn_invoke(self.u, TN_TENSORS(t)), *known = known_solution(t);
    double error = tn_item(tn_max(tn_abs(tn_subtract(learned, known)), TN_ALL_AXES, false));

    tn_tensor *plot = new_plot("A damped spring: u from -1 to 1, over t from 0 to 12",
                               "the network in red, on the known solution in gray");
    draw_curve(plot, known, 9, gray);
    draw_curve(plot, learned, 2, red);
    if (tn_save_png(path, plot))
        return;
    printf("largest error %.1e; the plot is in %s\n", error, path);
    if (!(error < tolerance))
        tn_fail(TN_ERROR_USER, "pinn", "the error should be under %g", tolerance);
}

int main(int argc, char **argv) {
    tn_scope_begin();
    run(argc > 1 ? argv[1] : "pinn.png");
    if (tn_scope_end() == TN_OK)
        return 0;
    fprintf(stderr, "%s\n", tn_last_error()->message);
    return 1;
}
