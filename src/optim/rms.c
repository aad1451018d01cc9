/* RMSprop and Adagrad, which divide the gradient by the root of its squares so far. */
#include "optim/method.h"

enum { LR, EPS, WEIGHT_DECAY, MAXIMIZE, SHARED_OPTIONS };
enum { ALPHA = SHARED_OPTIONS, MOMENTUM, CENTERED, RMSPROP_OPTIONS };
enum { LR_DECAY = SHARED_OPTIONS, INITIAL_SUM, ADAGRAD_OPTIONS };

/* As in SGD, the decay takes the sign of `maximize`, and the update turns their sum. */
static tn_register prepare_shared(tn_program *program, const tn_register *options,
                                  tn_register *scalars) {
    tn_register sign = tn_emit_sign(program, options[MAXIMIZE]);
    scalars[TN_RMS_DECAY] = MUL(sign, options[WEIGHT_DECAY]);
    scalars[TN_RMS_EPSILON] = options[EPS];
    return sign;
}

static tn_update update_rmsprop(const double *values) {
    if (values[CENTERED] != 0)
        return TN_UPDATE_RMSPROP_CENTERED;
    return values[MOMENTUM] != 0 ? TN_UPDATE_RMSPROP_MOMENTUM : TN_UPDATE_RMSPROP;
}

static tn_register prepare_rmsprop(tn_program *program, const tn_register *options,
                                   tn_register steps, tn_register *scalars) {
    scalars[TN_RMS_SIGN] = prepare_shared(program, options, scalars);
    scalars[TN_RMS_RATE] = options[LR];
    scalars[TN_RMS_KEEP] = options[ALPHA];
    scalars[TN_RMS_GAIN] = SUB(K(1), options[ALPHA]);
    scalars[TN_RMS_MOMENTUM] = options[MOMENTUM];
    return ADD(steps, K(1));
}

static const tn_method rmsprop = {
    .name = "rmsprop",
    .option_count = RMSPROP_OPTIONS,
    .options = {{"lr", TN_NOT_NEGATIVE},
                {"eps", TN_NOT_NEGATIVE},
                {"weight_decay", TN_NOT_NEGATIVE},
                {"maximize", TN_FLAG},
                {"alpha", TN_NOT_NEGATIVE},
                {"momentum", TN_NOT_NEGATIVE},
                {"centered", TN_FLAG}},
    .states = {"square_avg", "momentum_buffer", "grad_avg"},
    .scalar_count = TN_RMS_SCALARS,
    .prepare = prepare_rmsprop,
    .update = update_rmsprop,
};

tn_optimizer *tn_rmsprop(tn_tensors parameters, const tn_rmsprop_options *options) {
    const tn_rmsprop_options o = options ? *options : *TN_RMSPROP();
    const double values[] = {o.lr,    o.eps,      o.weight_decay, o.maximize,
                             o.alpha, o.momentum, o.centered};
    return tn_optimizer_new(&rmsprop, values, parameters);
}

static tn_update update_adagrad(const double *values) {
    (void)values;
    return TN_UPDATE_ADAGRAD;
}

static tn_register prepare_adagrad(tn_program *program, const tn_register *options,
                                   tn_register steps, tn_register *scalars) {
    tn_register rate = MUL(prepare_shared(program, options, scalars), options[LR]);
    scalars[TN_RMS_RATE] = DIV(rate, ADD(K(1), MUL(steps, options[LR_DECAY])));
    scalars[TN_RMS_KEEP] = MUL(options[INITIAL_SUM], SUB(K(1), SIGN(steps)));
    return ADD(steps, K(1));
}

static const tn_method adagrad = {
    .name = "adagrad",
    .option_count = ADAGRAD_OPTIONS,
    .options = {{"lr", TN_NOT_NEGATIVE},
                {"eps", TN_NOT_NEGATIVE},
                {"weight_decay", TN_NOT_NEGATIVE},
                {"maximize", TN_FLAG},
                {"lr_decay", TN_NOT_NEGATIVE},
                {"initial_accumulator_value", TN_NOT_NEGATIVE}},
    .states = {"sum"},
    .scalar_count = TN_ADAGRAD_SCALARS,
    .prepare = prepare_adagrad,
    .update = update_adagrad,
};

tn_optimizer *tn_adagrad(tn_tensors parameters, const tn_adagrad_options *options) {
    const tn_adagrad_options o = options ? *options : *TN_ADAGRAD();
    const double values[] = {o.lr,       o.eps,      o.weight_decay,
                             o.maximize, o.lr_decay, o.initial_accumulator_value};
    return tn_optimizer_new(&adagrad, values, parameters);
}
