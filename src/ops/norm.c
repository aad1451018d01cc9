/* Layer normalization: a kernel program over rows, with programs for its derivatives too. Those
 * work the mean and variance out again, so they can be differentiated in their turn. */
#include "kernel/emit.h"
#include "ops/program.h"
#include "ops/rules.h"

/* The inputs are x, and then the weight and the bias if it has them. */
typedef struct {
    double eps;
    int32_t weight, bias; /* their places, or 0 */
} norm_attrs;

/* The registers that every program here starts with. */
typedef struct {
    tn_register length;     /* of a row */
    tn_register gain;       /* 1 / sqrt(variance + eps) */
    tn_register normalized; /* (x - mean) gain */
} moments;

static moments begin(tn_program *program, const tn_call *call) {
    tn_tensor *input = call->inputs.values[0];
    tn_program_begin(program, tn_compute_dtype(input->dtype));
    tn_register length = K((double)tn_size(input, -1)), x = tn_emit_load(program, 0, input->dtype);
    tn_register centered = SUB(x, DIV(ROW_SUM(x), length));
    tn_register variance = DIV(ROW_SUM(MUL(centered, centered)), length);
    tn_register gain = RSQRT(ADD(variance, K(((const norm_attrs *)call->attrs)->eps)));
    return (moments){length, gain, MUL(centered, gain)};
}

static tn_status infer_norm(const tn_call *call, tn_tensor **outputs) {
    outputs[0] = tn_infer_broadcast(call->name, call->inputs, call->inputs.values[0]->dtype);
    return outputs[0] ? TN_OK : tn_last_error()->code;
}

static tn_status run_norm(const tn_call *call, tn_tensor *const *outputs) {
    const norm_attrs *attrs = call->attrs;
    tn_dtype dtype = outputs[0]->dtype;
    tn_program room, *program = &room;
    tn_register y = begin(program, call).normalized;
    if (attrs->weight)
        y = MUL(y, tn_emit_load(program, attrs->weight, dtype));
    if (attrs->bias)
        y = ADD(y, tn_emit_load(program, attrs->bias, dtype));
    tn_emit_store(program, CAST(y, dtype));
    return tn_run_program(call->name, program, call->inputs, outputs);
}

/* The Jacobian of the normalized values, which is symmetric, times `seed`. */
static tn_register emit_derivative(tn_program *program, moments m, tn_register seed) {
    tn_register mean = DIV(ROW_SUM(seed), m.length);
    tn_register along = DIV(ROW_SUM(MUL(seed, m.normalized)), m.length);
    return MUL(SUB(SUB(seed, MUL(m.normalized, along)), mean), m.gain);
}

static unsigned saves_norm(const tn_call *call, const bool *wanted) {
    (void)wanted;
    return TN_SAVE_INPUT(0) | TN_SAVE_INPUT(((const norm_attrs *)call->attrs)->weight);
}

static void vjp_norm(const tn_rule *rule, tn_tensor **grads) {
    const norm_attrs *attrs = rule->call->attrs;
    tn_dtype dtype = rule->inputs[0]->dtype;
    tn_tensor *inputs[] = {rule->inputs[0], rule->seeds[0], rule->inputs[attrs->weight]},
              *outputs[2];
    bool weighs = attrs->weight && rule->wanted[attrs->weight];
    if (attrs->bias)
        grads[attrs->bias] = rule->seeds[0];
    if (!rule->wanted[0] && !weighs)
        return;
    tn_program room, *program = &room;
    moments m = begin(program, rule->call);
    tn_register seed = tn_emit_load(program, 1, dtype);
    tn_register weighted = attrs->weight ? MUL(seed, tn_emit_load(program, 2, dtype)) : seed;
    if (weighs)
        tn_emit_store(program, MUL(seed, m.normalized));
    tn_emit_store(program, CAST(emit_derivative(program, m, weighted), dtype));
    tn_apply_program_all("layer_norm_backward", program,
                         (tn_tensors){inputs, attrs->weight ? 3 : 2}, outputs);
    grads[0] = outputs[weighs];
    if (weighs)
        grads[attrs->weight] = outputs[0];
}

static void jvp_norm(const tn_rule *rule, tn_tensor **tangents) {
    const norm_attrs *attrs = rule->call->attrs;
    tn_tensor *x = rule->inputs[0], *inputs[] = {x, rule->seeds[0] ? rule->seeds[0] : x},
              *outputs[2];
    tn_program room, *program = &room;
    moments m = begin(program, rule->call);
    tn_emit_store(program, CAST(m.normalized, x->dtype));
    if (rule->seeds[0])
        tn_emit_store(program, CAST(emit_derivative(program, m, tn_emit_load(program, 1, x->dtype)),
                                    x->dtype));
    tn_apply_program_all(rule->call->name, program, (tn_tensors){inputs, program->output_count},
                         outputs);
    tn_tensor *sum = attrs->bias ? rule->seeds[attrs->bias] : NULL;
    if (attrs->weight && rule->seeds[attrs->weight])
        sum = tn_add_terms(tn_multiply(outputs[0], rule->seeds[attrs->weight]), sum);
    if (rule->seeds[0])
        sum = tn_add_terms(
            attrs->weight ? tn_multiply(outputs[1], rule->inputs[attrs->weight]) : outputs[1], sum);
    tangents[0] = sum;
}

static const tn_op norm_op = {
    .infer = infer_norm,
    .run = run_norm,
    .saves = saves_norm,
    .vjp = vjp_norm,
    .jvp = jvp_norm,
    .batch = tn_batch_broadcast,
};

static tn_status check_shapes(const char *op, tn_ints shape, tn_tensors inputs) {
    const tn_tensor *x = inputs.values[0];
    TN_TRY(tn_check_tensors(op, inputs));
    TN_TRY(tn_check_dtype(op, x->dtype, TN_KIND_FLOAT));
    TN_TRY(tn_check_ints(op, shape));
    if (shape.count == 0)
        return tn_fail(TN_ERROR_BAD_ARGUMENT, op, "normalized_shape needs at least one size");
    if (shape.count > x->rank ||
        !tn_ints_equal(shape, (tn_ints){x->shape + x->rank - shape.count, shape.count}))
        return tn_fail(TN_ERROR_SHAPE_MISMATCH, op,
                       "shape %s does not end with normalized_shape %s",
                       tn_ints_text(tn_shape_of(x)).text, tn_ints_text(shape).text);
    for (int i = 1; i < inputs.count; i++) {
        TN_TRY(tn_check_same_dtype(op, x->dtype, inputs.values[i]->dtype));
        if (!tn_ints_equal(shape, tn_shape_of(inputs.values[i])))
            return tn_fail(TN_ERROR_SHAPE_MISMATCH, op,
                           "a weight or bias has shape %s, but normalized_shape is %s",
                           TN_SHAPE_TEXT(inputs.values[i]), tn_ints_text(shape).text);
    }
    return TN_OK;
}

tn_tensor *tn_layer_norm(tn_tensor *x, tn_ints normalized_shape, tn_tensor *weight, tn_tensor *bias,
                         const tn_layer_norm_options *options) {
    const char *op = "layer_norm";
    norm_attrs attrs = {(options ? options : TN_LAYER_NORM())->eps, weight ? 1 : 0,
                        bias ? 1 + !!weight : 0};
    tn_tensor *inputs[] = {x, weight ? weight : bias, bias};
    tn_call call = {&norm_op, op, {inputs, 1 + !!weight + !!bias}, &attrs, sizeof attrs, 1};
    if (check_shapes(op, normalized_shape, call.inputs))
        return tn_failure();
    if (normalized_shape.count == 1)
        return tn_apply(&call);
    tn_scope_begin();
    for (int i = 0; i < call.inputs.count; i++)
        inputs[i] = tn_flatten(inputs[i], -normalized_shape.count, -1);
    return tn_scope_end_with(tn_reshape(tn_apply(&call), tn_shape_of(x)));
}
