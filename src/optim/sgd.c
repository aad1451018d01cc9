/* Stochastic gradient descent. */
#include "optim/method.h"

enum { LR, MOMENTUM, DAMPENING, WEIGHT_DECAY, NESTEROV, MAXIMIZE, OPTION_COUNT };

static tn_update update(const double *values) {
    if (values[MOMENTUM] == 0)
        return TN_UPDATE_SGD;
    return values[NESTEROV] != 0 ? TN_UPDATE_NESTEROV : TN_UPDATE_MOMENTUM;
}

/* Maximizing turns the gradient g into -g. The update works on g + DECAY * p, which is the
 * gradient with weight decay times that sign, and the other scalars undo the sign. */
static tn_register prepare(tn_program *program, const tn_register *options, tn_register steps,
                           tn_register *scalars) {
    tn_register sign = tn_emit_sign(program, options[MAXIMIZE]);
    scalars[TN_SGD_RATE] = options[LR];
    scalars[TN_SGD_KEEP] = options[MOMENTUM];
    /* The first gradient is the velocity, undamped. So only steps with momentum count. */
    scalars[TN_SGD_GAIN] = MUL(sign, SUB(K(1), MUL(options[DAMPENING], SIGN(steps))));
    scalars[TN_SGD_DECAY] = MUL(sign, options[WEIGHT_DECAY]);
    scalars[TN_SGD_SIGN] = sign;
    return ADD(steps, SIGN(options[MOMENTUM]));
}

static const tn_method sgd = {
    .name = "sgd",
    .option_count = OPTION_COUNT,
    .options = {{"lr", TN_NOT_NEGATIVE},
                {"momentum", TN_NOT_NEGATIVE},
                {"dampening", TN_ANY_FINITE},
                {"weight_decay", TN_NOT_NEGATIVE},
                {"nesterov", TN_FLAG},
                {"maximize", TN_FLAG}},
    .states = {"momentum_buffer"},
    .scalar_count = TN_SGD_SCALARS,
    .prepare = prepare,
    .update = update,
};

tn_optimizer *tn_sgd(tn_tensors parameters, const tn_sgd_options *options) {
    const tn_sgd_options o = options ? *options : *TN_SGD();
    if (o.nesterov && (o.momentum == 0 || o.dampening != 0)) {
        tn_fail(TN_ERROR_BAD_ARGUMENT, sgd.name,
                "nesterov needs momentum and no dampening, but they are %g and %g", o.momentum,
                o.dampening);
        return NULL;
    }
    const double values[] = {o.lr, o.momentum, o.dampening, o.weight_decay, o.nesterov, o.maximize};
    return tn_optimizer_new(&sgd, values, parameters);
}
