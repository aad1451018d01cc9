/* Adam with decoupled weight decay. */
#include "optim/method.h"

enum { LR, BETA1, BETA2, EPS, WEIGHT_DECAY, AMSGRAD, MAXIMIZE, OPTION_COUNT };

static tn_update update(const double *values) {
    return values[AMSGRAD] != 0 ? TN_UPDATE_AMSGRAD : TN_UPDATE_ADAMW;
}

/* With the bias corrections c1 and c2, the move is lr * (m / c1) / (sqrt(v / c2) + eps). Scaling
 * that fraction by sqrt(c2) above and below leaves one division for each element. */
static tn_register prepare(tn_program *program, const tn_register *options, tn_register steps,
                           tn_register *scalars) {
    tn_register step = ADD(steps, K(1));
    tn_register c1 = SUB(K(1), POW(options[BETA1], step));
    tn_register root_c2 = SQRT(SUB(K(1), POW(options[BETA2], step)));
    tn_register sign = SUB(K(1), MUL(K(2), options[MAXIMIZE]));
    scalars[TN_ADAM_SHRINK] = SUB(K(1), MUL(options[LR], options[WEIGHT_DECAY]));
    scalars[TN_ADAM_KEEP1] = options[BETA1];
    scalars[TN_ADAM_GAIN1] = MUL(sign, SUB(K(1), options[BETA1]));
    scalars[TN_ADAM_KEEP2] = options[BETA2];
    scalars[TN_ADAM_GAIN2] = SUB(K(1), options[BETA2]);
    scalars[TN_ADAM_RATE] = DIV(MUL(options[LR], root_c2), c1);
    scalars[TN_ADAM_EPSILON] = MUL(options[EPS], root_c2);
    return step;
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
    .scalar_count = TN_ADAM_SCALARS,
    .prepare = prepare,
    .update = update,
};

tn_optimizer *tn_adamw(tn_tensors parameters, const tn_adamw_options *options) {
    const tn_adamw_options o = options ? *options : *TN_ADAMW();
    const double values[] = {o.lr, o.beta1, o.beta2, o.eps, o.weight_decay, o.amsgrad, o.maximize};
    return tn_optimizer_new(&adamw, values, parameters);
}
