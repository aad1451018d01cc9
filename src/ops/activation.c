/* Activations as fused formulas, and the small functions beside them in activation.h. */
#include "ops/autocast.h"
#include "ops/fused.h"
#include "ops/image.h"

enum { X, OTHER }; /* the registers of the inputs */

typedef tn_register formula(tn_program *program, double a, double b);

static tn_tensor *activate(const char *op, formula *emit, tn_tensors inputs, double a, double b) {
    if (tn_check_tensors(op, inputs) || tn_check_dtype(op, inputs.values[X]->dtype, TN_KIND_FLOAT))
        return tn_failure();
    tn_program room, *program = &room;
    tn_begin_formula(program, inputs);
    tn_emit_store(program, CAST(emit(program, a, b), inputs.values[X]->dtype));
    return tn_apply_fused(op, program, inputs);
}

#define FORMULA(name, value)                                           \
    static tn_register name(tn_program *program, double a, double b) { \
        (void)a, (void)b;                                              \
        return value;                                                  \
    }

FORMULA(leaky_relu, WORD2(leaky, X, K(a)))
FORMULA(prelu, WORD2(leaky, X, OTHER))
FORMULA(elu, WORD2(exp_linear, X, K(a)))
FORMULA(celu, WHERE(LT(K(0), X), X, MUL(EXPM1(DIV(X, K(a))), K(a))))
FORMULA(selu, MUL(WORD2(exp_linear, X, K(a)), K(b)))
FORMULA(hardtanh, WORD3(hard_tanh, X, K(a), K(b)))
FORMULA(hardsigmoid, WORD1(hard_sigmoid, X))
FORMULA(hardswish, WORD1(hard_silu, X))
FORMULA(mish, CHAIN(X, TANH(WORD1(softplus, X))))
FORMULA(logsigmoid, WORD1(log_sigmoid, X))
FORMULA(softsign, WHERE(ISINF(X), SIGN(X), DIV(X, ADD(K(1), ABS(X)))))
FORMULA(glu, MUL(X, SIGMOID(OTHER)))

tn_tensor *tn_leaky_relu(tn_tensor *x, double negative_slope) {
    return activate("leaky_relu", leaky_relu, TN_TENSORS(x), negative_slope, 0);
}

tn_tensor *tn_prelu(tn_tensor *x, tn_tensor *weight) {
    const char *op = "prelu";
    TN_REQUIRE(op, x, weight);
    if (!tn_autocast_mixes(TN_TENSORS(x, weight)) &&
        tn_check_same_dtype(op, x->dtype, weight->dtype))
        return tn_failure();
    int64_t channels = x->rank > 1 ? x->shape[1] : 1;
    if (weight->rank > 1 || (weight->count != 1 && weight->count != channels))
        return tn_error_tensor(TN_ERROR_SHAPE_MISMATCH, op,
                               "an input of shape %s needs 1 or %lld slopes, not shape %s",
                               TN_SHAPE_TEXT(x), (long long)channels, TN_SHAPE_TEXT(weight));
    tn_scope_begin();
    weight = x->rank > 1 ? tn_per_channel(weight, x->rank - 2) : tn_reshape(weight, TN_NO_AXES);
    return tn_scope_end_with(activate(op, prelu, TN_TENSORS(x, weight), 0, 0));
}

tn_tensor *tn_elu(tn_tensor *x, double alpha) {
    return activate("elu", elu, TN_TENSORS(x), alpha, 0);
}

tn_tensor *tn_celu(tn_tensor *x, double alpha) {
    if (alpha == 0)
        return tn_error_tensor(TN_ERROR_BAD_ARGUMENT, "celu", "alpha must not be 0");
    return activate("celu", celu, TN_TENSORS(x), alpha, 0);
}

tn_tensor *tn_selu(tn_tensor *x) {
    return activate("selu", selu, TN_TENSORS(x), 1.6732632423543772848, 1.0507009873554804934);
}

tn_tensor *tn_hardtanh(tn_tensor *x, double min_val, double max_val) {
    if (!(min_val <= max_val))
        return tn_error_tensor(TN_ERROR_BAD_ARGUMENT, "hardtanh", "min_val %g is above max_val %g",
                               min_val, max_val);
    return activate("hardtanh", hardtanh, TN_TENSORS(x), min_val, max_val);
}

tn_tensor *tn_relu6(tn_tensor *x) {
    return activate("relu6", hardtanh, TN_TENSORS(x), 0, 6);
}

tn_tensor *tn_hardsigmoid(tn_tensor *x) {
    return activate("hardsigmoid", hardsigmoid, TN_TENSORS(x), 0, 0);
}

tn_tensor *tn_hardswish(tn_tensor *x) {
    return activate("hardswish", hardswish, TN_TENSORS(x), 0, 0);
}

tn_tensor *tn_mish(tn_tensor *x) {
    return activate("mish", mish, TN_TENSORS(x), 0, 0);
}

tn_tensor *tn_logsigmoid(tn_tensor *x) {
    return activate("logsigmoid", logsigmoid, TN_TENSORS(x), 0, 0);
}

tn_tensor *tn_softsign(tn_tensor *x) {
    return activate("softsign", softsign, TN_TENSORS(x), 0, 0);
}

tn_tensor *tn_glu(tn_tensor *x, int axis) {
    const char *op = "glu";
    TN_REQUIRE(op, x);
    if (tn_check_axis(op, &axis, x->rank))
        return tn_failure();
    int64_t half = x->shape[axis] / 2;
    if (x->shape[axis] % 2)
        return tn_error_tensor(TN_ERROR_SHAPE_MISMATCH, op, "axis %d of shape %s has an odd size",
                               axis, TN_SHAPE_TEXT(x));
    tn_scope_begin();
    tn_tensor *values = tn_narrow(x, axis, 0, half), *gates = tn_narrow(x, axis, half, half);
    return tn_scope_end_with(activate(op, glu, TN_TENSORS(values, gates), 0, 0));
}

tn_tensor *tn_channel_dropout(tn_tensor *x, int spatial, double p, bool training) {
    const char *op = "channel_dropout";
    TN_REQUIRE(op, x);
    if (spatial < 0 || spatial > TN_MAX_RANK)
        return tn_error_tensor(TN_ERROR_BAD_ARGUMENT, op, "%d is not a count of axes", spatial);
    if (tn_check_image(op, x, spatial))
        return tn_failure();
    if (!training || p == 0)
        return tn_dropout(x, p, false);
    tn_dims shape;
    tn_dims_set(&shape, tn_shape_of(x));
    for (int axis = x->rank - spatial; axis < x->rank; axis++)
        shape.sizes[axis] = 1;
    tn_scope_begin();
    tn_use_device(tn_device_of(x));
    tn_tensor *factors = tn_dropout(tn_ones(tn_dims_ints(&shape), x->dtype), p, true);
    return tn_scope_end_with(tn_chain(x, factors));
}

tn_tensor *tn_nn_pad(tn_tensor *x, tn_ints widths, const tn_pad_options *options) {
    const char *op = "pad";
    TN_REQUIRE(op, x);
    if (widths.count > 0 && tn_check_pointer(op, "widths", widths.values))
        return tn_failure();
    if (widths.count < 0 || widths.count % 2 || widths.count / 2 > x->rank)
        return tn_error_tensor(TN_ERROR_BAD_ARGUMENT, op,
                               "%d widths are not a pair for each of the last axes of shape %s",
                               widths.count, TN_SHAPE_TEXT(x));
    int64_t added[TN_MAX_RANK][2] = {{0}};
    int rank = x->rank;
    tn_scope_begin();
    for (int i = 0; i < widths.count && !x->error; i++) {
        int axis = rank - 1 - i / 2, after = i % 2;
        int64_t width = widths.values[i], size = x->shape[axis];
        if (width >= 0)
            added[axis][after] = width;
        else if (width < -size)
            x = tn_error_tensor(TN_ERROR_BAD_ARGUMENT, op,
                                "a width of %lld cuts off more than the %lld entries of axis %d",
                                (long long)width, (long long)size, axis);
        else
            x = tn_narrow(x, axis, after ? 0 : -width, size + width);
    }
    return tn_scope_end_with(tn_pad(x, (tn_ints){*added, rank ? 2 * rank : 1}, options));
}

tn_tensor *tn_padded_embedding(tn_tensor *indices, tn_tensor *weight, int64_t padding_idx) {
    tn_scope_begin();
    tn_tensor *rows = tn_embedding(indices, weight);
    if (rows->error || padding_idx == TN_NONE)
        return tn_scope_end_with(rows);
    int64_t count = weight->shape[0];
    if (padding_idx < -count || padding_idx >= count)
        return tn_scope_end_with(tn_error_tensor(TN_ERROR_INDEX_OUT_OF_RANGE, "embedding",
                                                 "padding_idx %lld is not among %lld rows",
                                                 (long long)padding_idx, (long long)count));
    if (!tn_requires_grad(rows) && !rows->tangent && !rows->level)
        return tn_scope_end_with(rows);
    tn_tensor *places = tn_remainder(tn_astype(indices, TN_I64), tn_scalar(count, TN_I64));
    tn_tensor *padding = tn_equal(places, tn_scalar((padding_idx + count) % count, TN_I64));
    return tn_scope_end_with(tn_where(tn_unsqueeze(padding, -1), tn_detach(rows), rows));
}
