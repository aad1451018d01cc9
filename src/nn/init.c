/* The initializers. */
#include "kernel/emit.h"
#include "ops/program.h"

#include <string.h>
#include <tenon/tenon.h>

/* Opens the scope that `end_with` ends, in which tensors are made beside `t`. */
static void begin(const tn_tensor *t) {
    tn_scope_begin();
    tn_use_device(tn_device_of(t));
    tn_set_autocast(TN_F32);
}

static tn_status end_with(tn_tensor *t, tn_tensor *values) {
    tn_copy_from(tn_detach(t), tn_astype(values, tn_dtype_of(t)));
    return tn_scope_end_status();
}

static tn_status check_weight(const char *op, tn_tensor *t, int least_rank, int most_rank) {
    TN_TRY(tn_check_tensors(op, TN_TENSORS(t)));
    if (t->rank < least_rank)
        return tn_fail(TN_ERROR_WRONG_RANK, op, "a weight of shape %s has no fan in%s",
                       TN_SHAPE_TEXT(t), least_rank > 2 ? " with taps" : "");
    if (t->rank > most_rank)
        return tn_fail(TN_ERROR_WRONG_RANK, op, "shape %s is not a matrix's", TN_SHAPE_TEXT(t));
    return TN_OK;
}

static double fan_of(const tn_tensor *t, tn_fan fan) {
    double count = (double)t->shape[fan == TN_FAN_IN];
    for (int axis = 2; axis < t->rank; axis++)
        count *= (double)t->shape[axis];
    return count;
}

tn_status tn_nn_init_constant(tn_tensor *t, double value) {
    TN_TRY(tn_check_tensors("nn_init_constant", TN_TENSORS(t)));
    begin(t);
    return end_with(t, tn_scalar_like(t, value));
}

tn_status tn_nn_init_uniform(tn_tensor *t, double low, double high, tn_generator *generator) {
    TN_TRY(tn_check_tensors("nn_init_uniform", TN_TENSORS(t)));
    begin(t);
    return end_with(t, tn_uniform(tn_shape(t), low, high, t->dtype, generator));
}

tn_status tn_nn_init_normal(tn_tensor *t, double mean, double std, tn_generator *generator) {
    TN_TRY(tn_check_tensors("nn_init_normal", TN_TENSORS(t)));
    begin(t);
    return end_with(t, tn_normal(tn_shape(t), mean, std, t->dtype, generator));
}

/* The inverse of erf: Winitzki's estimate, and then steps of Halley's method. */
static tn_register emit_erfinv(tn_program *program, tn_register y) {
    const double a = 0.147;
    tn_register logarithm = LOG(ONE_MINUS_SQUARE(y));
    tn_register middle = ADD(K(2 / (M_PI * a)), MUL(logarithm, K(0.5)));
    tn_register x = COPYSIGN(SQRT(SUB(SQRT(SUB(SQUARE(middle), DIV(logarithm, K(a)))), middle)), y);
    for (int i = 0; i < 2; i++) {
        tn_register newton = MUL(MUL(SUB(ERF(x), y), EXP(SQUARE(x))), K(1 / M_2_SQRTPI));
        x = SUB(x, DIV(newton, ADD(K(1), MUL(x, newton))));
    }
    return x;
}

tn_status tn_nn_init_trunc_normal(tn_tensor *t, double mean, double std, double low, double high,
                                  tn_generator *generator) {
    const char *op = "nn_init_trunc_normal";
    TN_TRY(tn_check_tensors(op, TN_TENSORS(t)));
    TN_TRY(tn_check_dtype(op, t->dtype, TN_KIND_FLOAT));
    double scale = std * M_SQRT2, inside = nextafter(1, 0);
    double least = fmax(erf((low - mean) / scale), -inside);
    double most = fmin(erf((high - mean) / scale), inside);
    if (!(std > 0 && low < high && least < most))
        return tn_fail(TN_ERROR_BAD_ARGUMENT, op,
                       "a mean of %g and a deviation of %g give no values from %g to %g", mean, std,
                       low, high);
    tn_program room, *program = &room;
    tn_program_begin(program, TN_F64);
    tn_register x =
        ADD(MUL(emit_erfinv(program, tn_emit_load(program, 0, TN_F64)), K(scale)), K(mean));
    tn_emit_store(program, MIN(MAX(x, K(low)), K(high)));
    begin(t);
    tn_tensor *draws = tn_uniform(tn_shape(t), least, most, TN_F64, generator);
    return end_with(t, tn_apply_program(op, program, TN_TENSORS(draws)));
}

double tn_nn_calculate_gain(const char *nonlinearity, double negative_slope) {
    const char *op = "nn_calculate_gain";
    const struct {
        const char *name;
        double gain;
    } gains[] = {{"linear", 1},           {"conv1d", 1},
                 {"conv2d", 1},           {"conv3d", 1},
                 {"conv_transpose1d", 1}, {"conv_transpose2d", 1},
                 {"conv_transpose3d", 1}, {"sigmoid", 1},
                 {"tanh", 5.0 / 3},       {"relu", M_SQRT2},
                 {"selu", 0.75},          {"leaky_relu", M_SQRT2 / hypot(1, negative_slope)}};
    if (tn_check_pointer(op, "nonlinearity", nonlinearity))
        return NAN;
    for (size_t i = 0; i < sizeof gains / sizeof *gains; i++)
        if (strcmp(gains[i].name, nonlinearity) == 0)
            return gains[i].gain;
    tn_fail(TN_ERROR_BAD_ARGUMENT, op, "no gain is known for \"%s\"", nonlinearity);
    return NAN;
}

/* With a deviation of gain / sqrt(fan), where the fan in has that share in the fan. */
static tn_status draw_by_fan(const char *op, tn_tensor *t, double gain, double share, bool uniform,
                             tn_generator *generator) {
    TN_TRY(check_weight(op, t, 2, TN_MAX_RANK));
    if (t->count == 0)
        return TN_OK;
    double std = gain / sqrt(share * fan_of(t, TN_FAN_IN) + (1 - share) * fan_of(t, TN_FAN_OUT));
    return uniform ? tn_nn_init_uniform(t, -sqrt(3) * std, sqrt(3) * std, generator)
                   : tn_nn_init_normal(t, 0, std, generator);
}

tn_status tn_nn_init_xavier_uniform(tn_tensor *t, double gain, tn_generator *generator) {
    return draw_by_fan("nn_init_xavier_uniform", t, gain, 0.5, true, generator);
}

tn_status tn_nn_init_xavier_normal(tn_tensor *t, double gain, tn_generator *generator) {
    return draw_by_fan("nn_init_xavier_normal", t, gain, 0.5, false, generator);
}

tn_status tn_nn_init_kaiming_uniform(tn_tensor *t, double gain, tn_fan fan,
                                     tn_generator *generator) {
    return draw_by_fan("nn_init_kaiming_uniform", t, gain, fan == TN_FAN_IN, true, generator);
}

tn_status tn_nn_init_kaiming_normal(tn_tensor *t, double gain, tn_fan fan,
                                    tn_generator *generator) {
    return draw_by_fan("nn_init_kaiming_normal", t, gain, fan == TN_FAN_IN, false, generator);
}

tn_status tn_nn_init_default(tn_tensor *weight, tn_tensor *bias) {
    const char *op = "nn_init_default";
    TN_TRY(check_weight(op, weight, 2, TN_MAX_RANK));
    TN_TRY(tn_check_tensors(op, TN_TENSORS(bias ? bias : weight)));
    double fan_in = fan_of(weight, TN_FAN_IN), bound = fan_in > 0 ? 1 / sqrt(fan_in) : 0;
    TN_TRY(tn_nn_init_uniform(weight, -bound, bound, NULL));
    return bias ? tn_nn_init_uniform(bias, -bound, bound, NULL) : TN_OK;
}

tn_status tn_nn_init_orthogonal(tn_tensor *t, double gain, tn_generator *generator) {
    const char *op = "nn_init_orthogonal";
    TN_TRY(check_weight(op, t, 2, TN_MAX_RANK));
    TN_TRY(tn_check_dtype(op, t->dtype, TN_KIND_FLOAT));
    if (t->count == 0 || tn_is_meta(t))
        return TN_OK;
    int64_t rows = t->shape[0], columns = t->count / rows;
    begin(t);
    tn_ints tall = rows < columns ? TN_SHAPE(columns, rows) : TN_SHAPE(rows, columns);
    tn_tensor *q, *r;
    if (tn_linalg_qr(tn_randn(tall, tn_compute_dtype(t->dtype), generator), TN_FACTORS_REDUCED, &q,
                     &r))
        return tn_scope_end_status();
    /* With a positive diagonal in R, every such matrix is as likely as any other. */
    q = tn_multiply(q, tn_copysign(tn_scalar_like(r, 1), tn_diagonal(r, 0, 0, 1)));
    q = tn_reshape(rows < columns ? tn_matrix_transpose(q) : q, tn_shape(t));
    return end_with(t, tn_multiply(q, tn_scalar_like(q, gain)));
}

tn_status tn_nn_init_sparse(tn_tensor *t, double sparsity, double std, tn_generator *generator) {
    const char *op = "nn_init_sparse";
    TN_TRY(check_weight(op, t, 2, 2));
    if (!(sparsity >= 0 && sparsity <= 1))
        return tn_fail(TN_ERROR_BAD_ARGUMENT, op, "the sparsity %g is not from 0 to 1", sparsity);
    begin(t);
    tn_tensor *values = tn_normal(tn_shape(t), 0, std, t->dtype, generator);
    tn_tensor *ranks = tn_argsort(tn_rand(tn_shape(t), TN_F32, generator), 0, false);
    tn_tensor *zeros = tn_scalar((int64_t)ceil(sparsity * (double)t->shape[0]), TN_I64);
    return end_with(t, tn_masked_fill(values, tn_less(ranks, zeros), 0));
}

tn_status tn_nn_init_eye(tn_tensor *t) {
    TN_TRY(check_weight("nn_init_eye", t, 2, 2));
    begin(t);
    return end_with(t, tn_eye(t->shape[0], t->shape[1], 0, t->dtype));
}

tn_status tn_nn_init_dirac(tn_tensor *t, int64_t groups) {
    const char *op = "nn_init_dirac";
    TN_TRY(check_weight(op, t, 3, TN_MAX_RANK));
    if (groups < 1 || t->shape[0] % groups)
        return tn_fail(TN_ERROR_BAD_ARGUMENT, op, "%lld outputs do not form %lld equal groups",
                       (long long)t->shape[0], (long long)groups);
    if (t->count == 0)
        return TN_OK;
    begin(t);
    tn_tensor *values = tn_zeros(tn_shape(t), t->dtype), *middle = values;
    for (int axis = t->rank - 1; axis >= 2; axis--)
        middle = tn_select(middle, axis, t->shape[axis] / 2);
    tn_tensor *one_group = tn_eye(t->shape[0] / groups, t->shape[1], 0, t->dtype);
    tn_copy_from(middle, tn_tile(one_group, TN_SHAPE(groups, 1)));
    return end_with(t, values);
}
