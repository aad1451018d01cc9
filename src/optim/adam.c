/* Adam, whose weight decay joins the gradient, and AdamW, whose weight decay does not. */
#include "optim/method.h"

enum { LR, BETA1, BETA2, EPS, WEIGHT_DECAY, AMSGRAD, MAXIMIZE, OPTION_COUNT };

static tn_update update_adam(const double *values) {
    return values[AMSGRAD] != 0 ? TN_UPDATE_ADAM_AMSGRAD : TN_UPDATE_ADAM;
}

static tn_update update_adamw(const double *values) {
    return values[AMSGRAD] != 0 ? TN_UPDATE_AMSGRAD : TN_UPDATE_ADAMW;
}

/* With the bias corrections c1 and c2, the move is lr * (m / c1) / (sqrt(v / c2) + eps). Scaling
 * that fraction by sqrt(c2) above and below leaves one division for each element. */
static tn_register prepare_adamw(tn_program *program, const tn_register *options, tn_register steps,
                                 tn_register *scalars) {
    tn_register step = ADD(steps, K(1));
    tn_register c1 = SUB(K(1), POW(options[BETA1], step));
    tn_register root_c2 = SQRT(SUB(K(1), POW(options[BETA2], step)));
    tn_register sign = tn_emit_sign(program, options[MAXIMIZE]);
    scalars[TN_ADAM_SHRINK] = SUB(K(1), MUL(options[LR], options[WEIGHT_DECAY]));
    scalars[TN_ADAM_KEEP1] = options[BETA1];
    scalars[TN_ADAM_GAIN1] = MUL(sign, SUB(K(1), options[BETA1]));
    scalars[TN_ADAM_KEEP2] = options[BETA2];
    scalars[TN_ADAM_GAIN2] = SUB(K(1), options[BETA2]);
    scalars[TN_ADAM_RATE] = DIV(MUL(options[LR], root_c2), c1);
    scalars[TN_ADAM_EPSILON] = MUL(options[EPS], root_c2);
    return step;
}

static tn_register prepare_adam(tn_program *program, const tn_register *options, tn_register steps,
                                tn_register *scalars) {
    tn_register step = prepare_adamw(program, options, steps, scalars);
    scalars[TN_ADAM_SHRINK] = MUL(tn_emit_sign(program, options[MAXIMIZE]), options[WEIGHT_DECAY]);
    return step;
}

#define METHOD(id)                                             \
    static const tn_method id = {                              \
        .name = #id,                                           \
        .option_count = OPTION_COUNT,                          \
        .options = {{"lr", TN_NOT_NEGATIVE},                   \
                    {"beta1", TN_BELOW_ONE},                   \
                    {"beta2", TN_BELOW_ONE},                   \
                    {"eps", TN_NOT_NEGATIVE},                  \
                    {"weight_decay", TN_NOT_NEGATIVE},         \
                    {"amsgrad", TN_FLAG},                      \
                    {"maximize", TN_FLAG}},                    \
        .states = {"exp_avg", "exp_avg_sq", "max_exp_avg_sq"}, \
        .scalar_count = TN_ADAM_SCALARS,                       \
        .prepare = prepare_##id,                               \
        .update = update_##id,                                 \
    };
METHOD(adam)
METHOD(adamw)

static tn_optimizer *make(const tn_method *method, tn_tensors parameters, tn_adam_options o) {
    const double values[] = {o.lr, o.beta1, o.beta2, o.eps, o.weight_decay, o.amsgrad, o.maximize};
    return tn_optimizer_new(method, values, parameters);
}

tn_optimizer *tn_adam(tn_tensors parameters, const tn_adam_options *options) {
    return make(&adam, parameters, options ? *options : *TN_ADAM());
}

tn_optimizer *tn_adamw(tn_tensors parameters, const tn_adamw_options *options) {
    return make(&adamw, parameters, options ? *options : *TN_ADAMW());
}
