/* Stochastic gradient descent. */
#include "optim/method.h"

enum { LR, MOMENTUM, DAMPENING, WEIGHT_DECAY, NESTEROV, MAXIMIZE, OPTION_COUNT };
enum { RATE, KEEP, GAIN, DECAY, SIGN_OF_GRADIENT, SCALAR_COUNT };

static int state_count(const double *values) {
    return values[MOMENTUM] != 0;
}

/* Maximizing turns the gradient g into -g. The update works on g + DECAY * p, which is the
 * gradient with weight decay times that sign, and the other scalars undo the sign. */
static tn_register prepare(tn_program *program, const tn_register *options, tn_register steps,
                           tn_register *scalars) {
    tn_register sign = SUB(K(1), MUL(K(2), options[MAXIMIZE]));
    scalars[RATE] = options[LR];
    scalars[KEEP] = options[MOMENTUM];
    /* The first gradient is the velocity, undamped. So only steps with momentum count. */
    scalars[GAIN] = MUL(sign, SUB(K(1), MUL(options[DAMPENING], SIGN(steps))));
    scalars[DECAY] = MUL(sign, options[WEIGHT_DECAY]);
    scalars[SIGN_OF_GRADIENT] = sign;
    return ADD(steps, SIGN(options[MOMENTUM]));
}

static void update(tn_program *program, const double *values, tn_update *u) {
    const tn_register *scalars = u->scalars;
    /* Unlike MUL, CHAIN lets an infinite parameter be when there is no decay. */
    tn_register gradient = ADD(u->gradient, CHAIN(scalars[DECAY], u->parameter));
    tn_register move;
    if (values[MOMENTUM] == 0) {
        move = MUL(gradient, MUL(scalars[SIGN_OF_GRADIENT], scalars[RATE]));
    } else {
        tn_register kept = tn_emit_decay(program, u->state[0], scalars[KEEP]);
        tn_register direction = u->state[0] = ADD(MUL(gradient, scalars[GAIN]), kept);
        if (values[NESTEROV] != 0)
            direction =
                ADD(MUL(gradient, scalars[SIGN_OF_GRADIENT]), MUL(direction, scalars[KEEP]));
        move = MUL(direction, scalars[RATE]);
    }
    u->parameter = SUB(u->parameter, move);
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
    .scalar_count = SCALAR_COUNT,
    .state_count = state_count,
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
