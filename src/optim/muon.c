/* Muon: plain SGD, on the gradient's running mean with its singular values brought near 1. */
#include "ops/fused.h"
#include "optim/method.h"

#include <tenon/tenon.h>

enum { LR, WEIGHT_DECAY, MOMENTUM, NESTEROV, A, B, C, EPS, STEPS, MATCH_ADAMW, OPTION_COUNT };

static const char *const name = "muon";

static tn_update update(const double *values) {
    (void)values;
    return TN_UPDATE_SGD;
}

static tn_register prepare(tn_program *program, const tn_register *options, tn_register steps,
                           tn_register *scalars) {
    scalars[TN_SGD_RATE] = options[LR];
    scalars[TN_SGD_DECAY] = options[WEIGHT_DECAY];
    scalars[TN_SGD_KEEP] = scalars[TN_SGD_GAIN] = scalars[TN_SGD_SIGN] = K(1);
    return ADD(steps, K(1));
}

/* Updates the running mean, and gives the direction in bf16. */
static tn_tensor *direction_of(tn_tensor *grad, tn_tensor *mean, tn_tensor *momentum, bool ahead) {
    enum { MEAN, GRAD, KEEP };
    tn_tensors inputs = TN_TENSORS(mean, grad, momentum);
    tn_program room, *program = &room;
    tn_begin_formula(program, inputs);
    tn_register keep = CAST(KEEP, program->dtype);
    tn_register next = ADD(GRAD, MUL(SUB(MEAN, GRAD), keep));
    tn_emit_store(program, CAST(next, mean->dtype));
    tn_emit_store(program, CAST(ahead ? ADD(GRAD, MUL(SUB(next, GRAD), keep)) : next, TN_BF16));
    tn_tensor *direction = tn_give(tn_temporary(name, tn_shape_of(mean), TN_BF16));
    if (!direction ||
        tn_apply_program_into(name, program, inputs, TN_TENSORS(mean, direction).values))
        return tn_failure();
    return direction;
}

/* a x + b z in bf16, for options a and b. */
static tn_tensor *combine(tn_tensor *x, tn_tensor *a, tn_tensor *z, tn_tensor *b) {
    tn_tensors inputs = TN_TENSORS(x, a, z, b);
    tn_program room, *program = &room;
    tn_begin_formula(program, inputs);
    tn_emit_store(program, CAST(ADD(MUL(0, CAST(1, TN_F32)), MUL(2, CAST(3, TN_F32))), TN_BF16));
    return tn_apply_program(name, program, inputs);
}

static tn_tensor *normalized(tn_tensor *x, tn_tensor *eps) {
    tn_tensor *squares = tn_sum(tn_square(tn_astype(x, TN_F32)), TN_ALL_AXES, false);
    return tn_divide(x, tn_astype(tn_maximum(tn_sqrt(squares), tn_astype(eps, TN_F32)), TN_BF16));
}

/* The Gram matrix is taken along the shorter side. */
static tn_tensor *newton_schulz_step(tn_tensor *x, tn_tensor *const *options, bool tall) {
    tn_scope_begin();
    tn_tensor *gram = tall ? tn_matmul(tn_matrix_transpose(x), x) : tn_linear(x, x, NULL);
    tn_tensor *powers = combine(gram, options[B], tn_matmul(gram, gram), options[C]);
    tn_tensor *change = tall ? tn_matmul(x, powers) : tn_matmul(powers, x);
    return tn_scope_end_with(combine(x, options[A], change, tn_scalar(1, TN_F32)));
}

static tn_tensor *precondition(const double *values, tn_tensor *const *options, tn_tensor *grad,
                               tn_tensor *mean) {
    double rows = (double)mean->shape[0], columns = (double)mean->shape[1];
    tn_tensor *x = direction_of(grad, mean, options[MOMENTUM], values[NESTEROV] != 0);
    x = normalized(x, options[EPS]);
    for (int i = 0; i < (int)values[STEPS] && !x->error; i++)
        x = newton_schulz_step(x, options, rows > columns);
    double scale =
        values[MATCH_ADAMW] != 0 ? 0.2 * sqrt(fmax(rows, columns)) : sqrt(fmax(1, rows / columns));
    return tn_multiply(tn_astype(x, mean->dtype), tn_scalar_like(mean, scale));
}

static const tn_method muon = {
    .name = "muon",
    .option_count = OPTION_COUNT,
    .options = {{"lr", TN_NOT_NEGATIVE},
                {"weight_decay", TN_NOT_NEGATIVE},
                {"momentum", TN_NOT_NEGATIVE},
                {"nesterov", TN_FLAG},
                {"ns_a", TN_ANY_FINITE},
                {"ns_b", TN_ANY_FINITE},
                {"ns_c", TN_ANY_FINITE},
                {"eps", TN_NOT_NEGATIVE},
                {"ns_steps", TN_WHOLE},
                {"match_rms_adamw", TN_FLAG}},
    .states = {"momentum_buffer"},
    .scalar_count = TN_SGD_SCALARS,
    .prepare = prepare,
    .update = update,
    .precondition = precondition,
};

tn_optimizer *tn_muon(tn_tensors parameters, const tn_muon_options *options) {
    const tn_muon_options o = options ? *options : *TN_MUON();
    const double values[] = {o.lr,   o.weight_decay, o.momentum, o.nesterov, o.ns_a,
                             o.ns_b, o.ns_c,         o.eps,      o.ns_steps, o.match_rms_adamw};
    return tn_optimizer_new(&muon, values, parameters);
}
