/* Layer and RMS normalization. The primitive does them and their first gradients; the same formulas
 * in tensor ops serve forward mode, vmap and higher derivatives. */
#include "kernel/norm.h"

#include "ops/autocast.h"
#include "ops/program.h"
#include "ops/rules.h"

#include <float.h>

static const tn_norm_params *params_of(const tn_call *call) {
    return call->attrs;
}

/* The formulas, in the compute dtype */

typedef struct {
    tn_tensor *gain;       /* 1 / sqrt(variance + eps) */
    tn_tensor *normalized; /* (x - mean) gain */
    bool rms;
} moments;

static tn_tensor *row_mean(tn_tensor *x) {
    return tn_mean(x, TN_AXES(-1), true);
}

static moments moments_of(const tn_call *call) {
    bool rms = params_of(call)->rms;
    tn_tensor *x = tn_widened(call->inputs.values[0]),
              *centered = rms ? x : tn_subtract(x, row_mean(x));
    tn_tensor *gain =
        tn_rsqrt(tn_add(row_mean(tn_square(centered)), tn_scalar_like(x, params_of(call)->eps)));
    return (moments){gain, tn_multiply(centered, gain), rms};
}

/* The Jacobian of the normalized values, which is symmetric, times `seed`. */
static tn_tensor *through_norm(moments m, tn_tensor *seed) {
    tn_tensor *along = tn_multiply(m.normalized, row_mean(tn_multiply(seed, m.normalized)));
    tn_tensor *centered = m.rms ? seed : tn_subtract(seed, row_mean(seed));
    return tn_multiply(tn_subtract(centered, along), m.gain);
}

static tn_tensor *weighted(const tn_call *call, tn_tensor *x) {
    int weight = params_of(call)->weight;
    return weight ? tn_multiply(x, tn_widened(call->inputs.values[weight])) : x;
}

static void jvp_norm(const tn_rule *rule, tn_tensor **tangents) {
    const tn_norm_params *params = params_of(rule->call);
    tn_tensor *const *seeds = rule->seeds;
    moments m = moments_of(rule->call);
    tn_tensor *sum = params->bias && seeds[params->bias] ? tn_widened(seeds[params->bias]) : NULL;
    if (params->weight && seeds[params->weight])
        sum = tn_add_terms(tn_multiply(m.normalized, tn_widened(seeds[params->weight])), sum);
    if (seeds[0])
        sum = tn_add_terms(weighted(rule->call, through_norm(m, tn_widened(seeds[0]))), sum);
    tangents[0] = sum;
}

/* The gradients. The inputs are x, the seed and perhaps the weight; the outputs are the gradient of
 * x and perhaps, stacked, those of the weight and the bias. */

/* The sums keep the first `batch_rank` axes. */
static void pull_back(const tn_call *call, int batch_rank, tn_tensor **outputs) {
    tn_tensor *x = call->inputs.values[0], *seed = tn_widened(call->inputs.values[1]);
    moments m = moments_of(call);
    outputs[0] = tn_astype(through_norm(m, weighted(call, seed)), tn_dtype_of(x));
    tn_dims rows = {.rank = 0};
    for (int axis = batch_rank; axis < tn_rank(x) - 1; axis++)
        rows.sizes[rows.rank++] = axis;
    if (call->output_count == 2)
        outputs[1] =
            tn_stack(TN_TENSORS(tn_sum(tn_multiply(seed, m.normalized), tn_dims_ints(&rows), false),
                                tn_sum(seed, tn_dims_ints(&rows), false)),
                     -2);
}

static void expand_gradients(const tn_call *call, tn_tensor **outputs) {
    pull_back(call, 0, outputs);
}

static tn_status infer_norm(const tn_call *call, tn_tensor **outputs) {
    tn_tensor *x = call->inputs.values[0];
    outputs[0] = tn_tensor_new(call->name, tn_shape_of(x), x->dtype, NULL);
    if (call->output_count == 2)
        outputs[1] = tn_tensor_new(call->name, TN_SHAPE(2, tn_size(x, -1)),
                                   tn_compute_dtype(x->dtype), NULL);
    return TN_OK;
}

static tn_status run_gradients(const tn_call *call, tn_tensor *const *outputs) {
    tn_tensor *x = call->inputs.values[0], *seed = call->inputs.values[1];
    if (x->count == 0)
        return tn_run_zero(call->name, outputs[1]);
    tn_dims shape;
    tn_dims_set(&shape, tn_shape_of(x));
    shape.sizes[shape.rank - 1] = 2;
    tn_tensor *kept =
        tn_tensor_new(call->name, tn_dims_ints(&shape), tn_compute_dtype(x->dtype), NULL);
    tn_status status = kept ? tn_allocate_result(kept) : tn_raised();
    if (!status)
        status = tn_run(&(tn_launch){TN_PRIMITIVE_NORM, call->name, call->attrs, call->attrs_size,
                                     call->inputs, TN_TENSORS(outputs[0], kept)});
    const tn_norm_params sums = {.mode = TN_NORM_AFFINE_GRADIENT, .rms = params_of(call)->rms};
    if (!status && call->output_count == 2)
        status = tn_run(&(tn_launch){TN_PRIMITIVE_NORM, call->name, &sums, sizeof sums,
                                     TN_TENSORS(x, seed, kept), TN_TENSORS(outputs[1])});
    tn_release(kept);
    return status;
}

/* Input `i` of a batch of calls, lined up with a batched x of `rank`. */
static tn_tensor *lined_up(const tn_call *call, const bool *batched, int i, int rank) {
    tn_tensor *input = call->inputs.values[i];
    return batched[i] ? tn_pad_behind_batch(input, rank) : input;
}

static void batch_gradients(const tn_call *call, const bool *batched, int64_t size,
                            tn_tensor **outputs) {
    tn_tensor *x = tn_with_batch(call->inputs.values[0], batched[0], size), *inputs[3] = {x};
    int rank = call->inputs.values[0]->rank + !batched[0];
    inputs[1] = tn_with_batch(call->inputs.values[1], batched[1], size);
    if (call->inputs.count == 3)
        inputs[2] = lined_up(call, batched, 2, rank);
    tn_call whole = tn_call_on(call, inputs);
    pull_back(&whole, 1, outputs);
}

static const tn_op gradients_op = {.infer = infer_norm,
                                   .run = run_gradients,
                                   .expand = expand_gradients,
                                   .batch = batch_gradients};

/* The normalization */

static unsigned saves_norm(const tn_call *call, const bool *wanted) {
    (void)wanted;
    return TN_SAVE_INPUT(0) | TN_SAVE_INPUT(params_of(call)->weight);
}

static void vjp_norm(const tn_rule *rule, tn_tensor **grads) {
    const tn_norm_params *forward = params_of(rule->call);
    const tn_norm_params params = {forward->eps, TN_NORM_INPUT_GRADIENT, forward->rms,
                                   .weight = forward->weight ? 2 : 0};
    tn_tensor *inputs[] = {rule->inputs[0], rule->seeds[0], rule->inputs[forward->weight]},
              *outputs[2];
    bool affine = false;
    for (int i = 1; i < rule->call->inputs.count; i++)
        affine |= rule->wanted[i];
    tn_apply_all(&(tn_call){&gradients_op,
                            params.rms ? "rms_norm_backward" : "layer_norm_backward",
                            {inputs, params.weight ? 3 : 2},
                            &params,
                            sizeof params,
                            1 + affine},
                 outputs);
    grads[0] = outputs[0];
    for (int i = 1; i < rule->call->inputs.count; i++)
        if (rule->wanted[i])
            grads[i] = tn_select(outputs[1], 0, i == forward->bias);
}

static void batch_rows(const tn_call *call, const bool *batched, int64_t size,
                       tn_tensor **outputs) {
    (void)size;
    const tn_norm_params *params = params_of(call);
    tn_tensor *x = call->inputs.values[0];
    bool shared = true;
    for (int i = 1; i < call->inputs.count; i++)
        shared &= !batched[i];
    if (shared) {
        tn_apply_all(call, outputs);
        return;
    }
    int rank = x->rank + !batched[0];
    const tn_norm_params plain = {.eps = params->eps, .mode = TN_NORMALIZE, .rms = params->rms};
    x = tn_apply(TN_CALL(call->op, call->name, &plain, x));
    x = params->weight ? tn_multiply(x, lined_up(call, batched, params->weight, rank)) : x;
    outputs[0] = params->bias ? tn_add(x, lined_up(call, batched, params->bias, rank)) : x;
}

static const tn_op norm_op = {.infer = infer_norm,
                              .primitive = TN_PRIMITIVE_NORM,
                              .saves = saves_norm,
                              .vjp = vjp_norm,
                              .jvp = jvp_norm,
                              .batch = batch_rows};

static tn_status check_shapes(const char *name, tn_ints shape, tn_tensors inputs) {
    const tn_tensor *x = inputs.values[0];
    TN_TRY(tn_check_tensors(name, inputs));
    TN_TRY(tn_check_dtype(name, x->dtype, TN_KIND_FLOAT));
    TN_TRY(tn_check_ints(name, shape));
    if (shape.count == 0)
        return tn_fail(TN_ERROR_BAD_ARGUMENT, name, "normalized_shape needs at least one size");
    if (shape.count > x->rank ||
        !tn_ints_equal(shape, (tn_ints){x->shape + x->rank - shape.count, shape.count}))
        return tn_fail(TN_ERROR_SHAPE_MISMATCH, name,
                       "shape %s does not end with normalized_shape %s",
                       tn_ints_text(tn_shape_of(x)).text, tn_ints_text(shape).text);
    for (int i = 1; i < inputs.count; i++) {
        TN_TRY(tn_check_same_dtype(name, x->dtype, inputs.values[i]->dtype));
        if (!tn_ints_equal(shape, tn_shape_of(inputs.values[i])))
            return tn_fail(TN_ERROR_SHAPE_MISMATCH, name,
                           "a weight or bias has shape %s, but normalized_shape is %s",
                           TN_SHAPE_TEXT(inputs.values[i]), tn_ints_text(shape).text);
    }
    return TN_OK;
}

static tn_tensor *normalize(const char *name, tn_norm_params params, tn_tensor *x, tn_ints shape,
                            tn_tensor *weight, tn_tensor *bias) {
    tn_tensor *inputs[3] = {x};
    int16_t count = 1;
    if (weight)
        inputs[params.weight = count++] = weight;
    if (bias)
        inputs[params.bias = count++] = bias;
    tn_call call = {&norm_op, name, {inputs, count}, &params, sizeof params, 1};
    tn_scope_begin();
    for (int i = 1; i < count; i++)
        if (tn_autocast_mixes(TN_TENSORS(x, inputs[i])))
            inputs[i] = tn_astype(inputs[i], x->dtype);
    if (check_shapes(name, shape, call.inputs))
        return tn_scope_end_with(tn_failure());
    if (shape.count == 1)
        return tn_scope_end_with(tn_apply(&call));
    for (int i = 0; i < count; i++)
        inputs[i] = tn_flatten(inputs[i], -shape.count, -1);
    return tn_scope_end_with(tn_reshape(tn_apply(&call), tn_shape_of(x)));
}

tn_tensor *tn_layer_norm(tn_tensor *x, tn_ints normalized_shape, tn_tensor *weight, tn_tensor *bias,
                         const tn_layer_norm_options *options) {
    tn_norm_params params = {.eps = (options ? options : TN_LAYER_NORM())->eps,
                             .mode = TN_NORMALIZE};
    return normalize("layer_norm", params, x, normalized_shape, weight, bias);
}

tn_tensor *tn_rms_norm(tn_tensor *x, tn_ints normalized_shape, tn_tensor *weight,
                       const tn_rms_norm_options *options) {
    double eps = (options ? options : TN_RMS_NORM())->eps;
    if (isnan(eps))
        eps = tn_dtype_of(x) == TN_F64 ? DBL_EPSILON : FLT_EPSILON;
    tn_norm_params params = {.eps = eps, .mode = TN_NORMALIZE, .rms = true};
    return normalize("rms_norm", params, x, normalized_shape, weight, NULL);
}
