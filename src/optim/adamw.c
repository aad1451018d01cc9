/* Adam with decoupled weight decay. */
#include "optim/method.h"

enum { LR, BETA1, BETA2, EPS, WEIGHT_DECAY, AMSGRAD, MAXIMIZE, OPTION_COUNT };
enum { MEAN, MEAN_SQUARE, MAX_MEAN_SQUARE };
enum { SHRINK, KEEP1, GAIN1, KEEP2, GAIN2, RATE, EPSILON, SCALAR_COUNT };

static int state_count(const double *values) {
    return values[AMSGRAD] != 0 ? 3 : 2;
}

/* With the bias corrections c1 and c2, the move is lr * (m / c1) / (sqrt(v / c2) + eps). Scaling
 * that fraction by sqrt(c2) above and below leaves one division for each element. */
static tn_register prepare(tn_program *program, const tn_register *options, tn_register steps,
                           tn_register *scalars) {
    tn_register step = ADD(steps, K(1));
    tn_register c1 = SUB(K(1), POW(options[BETA1], step));
    tn_register root_c2 = SQRT(SUB(K(1), POW(options[BETA2], step)));
    tn_register sign = SUB(K(1), MUL(K(2), options[MAXIMIZE]));
    scalars[SHRINK] = SUB(K(1), MUL(options[LR], options[WEIGHT_DECAY]));
    scalars[KEEP1] = options[BETA1];
    scalars[GAIN1] = MUL(sign, SUB(K(1), options[BETA1]));
    scalars[KEEP2] = options[BETA2];
    scalars[GAIN2] = SUB(K(1), options[BETA2]);
    scalars[RATE] = DIV(MUL(options[LR], root_c2), c1);
    scalars[EPSILON] = MUL(options[EPS], root_c2);
    return step;
}

static void update(tn_program *program, const double *values, tn_update *u) {
    const tn_register *scalars = u->scalars;
    tn_register g = u->gradient;
    tn_register m = tn_emit_decay(program, u->state[MEAN], scalars[KEEP1]);
    m = u->state[MEAN] = ADD(MUL(g, scalars[GAIN1]), m);
    /* Here a floor keeps subnormals out for one instruction less, and it moves no parameter. */
    tn_register least = K(2 * tn_least_normal(program));
    tn_register v = ADD(MUL(u->state[MEAN_SQUARE], scalars[KEEP2]), least);
    v = u->state[MEAN_SQUARE] = ADD(MUL(MUL(g, scalars[GAIN2]), g), v);
    if (values[AMSGRAD] != 0)
        v = u->state[MAX_MEAN_SQUARE] = MAX(u->state[MAX_MEAN_SQUARE], v);
    tn_register move = MUL(DIV(m, ADD(SQRT(v), scalars[EPSILON])), scalars[RATE]);
    u->parameter = SUB(MUL(u->parameter, scalars[SHRINK]), move);
}

static const tn_method adamw = {
    .name = "adamw",
    .option_count = OPTION_COUNT,
    .options = {{"lr", TN_NOT_NEGATIVE},
                {"beta1", TN_BELOW_ONE},
                {"beta2", TN_BELOW_ONE},
                {"eps", TN_NOT_NEGATIVE},
                {"weight_decay", TN_NOT_NEGATIVE},
                {"amsgrad", TN_FLAG},
                {"maximize", TN_FLAG}},
    .states = {"exp_avg", "exp_avg_sq", "max_exp_avg_sq"},
    .scalar_count = SCALAR_COUNT,
    .state_count = state_count,
    .prepare = prepare,
    .update = update,
};

tn_optimizer *tn_adamw(tn_tensors parameters, const tn_adamw_options *options) {
    const tn_adamw_options o = options ? *options : *TN_ADAMW();
    const double values[] = {o.lr, o.beta1, o.beta2, o.eps, o.weight_decay, o.amsgrad, o.maximize};
    return tn_optimizer_new(&adamw, values, parameters);
}
