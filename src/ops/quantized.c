/* Quantized weights: widening and making blocks, and the layers that read them. */
#include "kernel/quantized.h"
#include "ops/autocast.h"
#include "ops/rules.h"

typedef struct {
    tn_quant format; /* first, since it is the primitive's parameter */
    tn_dtype dtype;
} dequantize_attrs;

/* The output is input 0 with another last size. */
static tn_status make_output(const tn_call *call, int64_t last, tn_dtype dtype,
                             tn_tensor **output) {
    tn_dims shape;
    tn_dims_set(&shape, tn_shape_of(call->inputs.values[0]));
    shape.sizes[shape.rank - 1] = last;
    *output = tn_tensor_new(call->name, tn_dims_ints(&shape), dtype, NULL);
    return *output ? TN_OK : tn_raised();
}

static tn_status infer_values(const tn_call *call, tn_tensor **outputs) {
    const dequantize_attrs *attrs = call->attrs;
    const tn_tensor *blocks = call->inputs.values[0];
    TN_TRY(tn_check_blocks(call->name, blocks, attrs->format));
    TN_TRY(tn_check_dtype(call->name, attrs->dtype, TN_KIND_FLOAT));
    return make_output(call, tn_row_values(blocks, attrs->format), attrs->dtype, outputs);
}

static const tn_op dequantize_op = {
    .infer = infer_values,
    .primitive = TN_PRIMITIVE_DEQUANTIZE,
    .batch = tn_batch_broadcast,
};

tn_tensor *tn_dequantize(tn_tensor *blocks, tn_quant format, tn_dtype dtype) {
    dequantize_attrs attrs = {format, dtype};
    return tn_apply(TN_CALL(&dequantize_op, "dequantize", &attrs, blocks));
}

static tn_status infer_blocks(const tn_call *call, tn_tensor **outputs) {
    tn_quant format = *(const tn_quant *)call->attrs;
    const tn_tensor *x = call->inputs.values[0];
    if (format != TN_Q8_0 && format != TN_Q4_0)
        return tn_fail(TN_ERROR_BAD_ARGUMENT, call->name, "the format must be Q8_0 or Q4_0, not %s",
                       tn_quant_name(format) ? tn_quant_name(format) : "an unknown one");
    TN_TRY(tn_check_dtype(call->name, x->dtype, TN_KIND_FLOAT));
    int64_t values = tn_quant_block_values(format), bytes = tn_quant_block_bytes(format);
    if (x->rank == 0 || x->shape[x->rank - 1] % values)
        return tn_fail(TN_ERROR_SHAPE_MISMATCH, call->name,
                       "shape %s does not end in a multiple of %lld, the values of a block",
                       TN_SHAPE_TEXT(x), (long long)values);
    if (x->shape[x->rank - 1] / values > INT64_MAX / bytes)
        return tn_fail(TN_ERROR_OVERFLOW, call->name, "the bytes for shape %s overflow 64 bits",
                       TN_SHAPE_TEXT(x));
    return make_output(call, x->shape[x->rank - 1] / values * bytes, TN_U8, outputs);
}

static const tn_op quantize_op = {
    .infer = infer_blocks,
    .primitive = TN_PRIMITIVE_QUANTIZE,
    .batch = tn_batch_broadcast,
};

tn_tensor *tn_quantize(tn_tensor *x, tn_quant format) {
    return tn_apply(TN_CALL(&quantize_op, "quantize", &format, x));
}

/* Linear */

enum { X, BLOCKS, BIAS };

static tn_quant format_of(const tn_call *call) {
    return *(const tn_quant *)call->attrs;
}

static tn_tensor *bias_of(const tn_call *call) {
    return call->inputs.count > BIAS ? call->inputs.values[BIAS] : NULL;
}

static tn_status check_linear(const tn_call *call) {
    const char *op = call->name;
    const tn_tensor *x = call->inputs.values[X], *blocks = call->inputs.values[BLOCKS],
                    *bias = bias_of(call);
    TN_TRY(tn_check_dtype(op, x->dtype, TN_KIND_FLOAT));
    TN_TRY(tn_check_block_matrix(op, blocks, format_of(call)));
    long long out = blocks->shape[0], in = tn_row_values(blocks, format_of(call));
    if (x->rank == 0 || x->shape[x->rank - 1] != in)
        return tn_fail(TN_ERROR_SHAPE_MISMATCH, op,
                       "shape %s does not end in %lld, as a %s weight of [%lld, %lld] needs",
                       TN_SHAPE_TEXT(x), in, tn_quant_name(format_of(call)), out, in);
    if (bias && (bias->rank != 1 || bias->count != out))
        return tn_fail(TN_ERROR_SHAPE_MISMATCH, op,
                       "a weight of [%lld, %lld] needs a bias of shape [%lld], not %s", out, in,
                       out, TN_SHAPE_TEXT(bias));
    return bias ? tn_check_same_dtype(op, x->dtype, bias->dtype) : TN_OK;
}

static tn_status infer_linear(const tn_call *call, tn_tensor **outputs) {
    TN_TRY(check_linear(call));
    tn_tensor *const *in = call->inputs.values;
    return make_output(call, in[BLOCKS]->shape[0], in[X]->dtype, outputs);
}

static unsigned linear_saves(const tn_call *call, const bool *wanted) {
    (void)call;
    return wanted[X] ? TN_SAVE_INPUT(BLOCKS) : 0;
}

/* The weight, in the dtype that products with `x` are computed in. */
static tn_tensor *widened(const tn_rule *rule, tn_tensor *x) {
    return tn_dequantize(rule->inputs[BLOCKS], format_of(rule->call),
                         tn_compute_dtype(tn_dtype_of(x)));
}

static void linear_vjp(const tn_rule *rule, tn_tensor **grads) {
    tn_tensor *seed = rule->seeds[0];
    if (rule->wanted[X]) {
        tn_tensor *weight = widened(rule, seed);
        grads[X] = tn_matmul(tn_astype(seed, tn_dtype_of(weight)), weight);
    }
    if (bias_of(rule->call) && rule->wanted[BIAS])
        grads[BIAS] = seed;
}

static void linear_jvp(const tn_rule *rule, tn_tensor **tangents) {
    tn_tensor *term = rule->seeds[X], *bias = bias_of(rule->call) ? rule->seeds[BIAS] : NULL;
    if (term) {
        tn_tensor *weight = widened(rule, term);
        tn_tensor *wide = tn_linear(tn_astype(term, tn_dtype_of(weight)), weight, NULL);
        term = tn_astype(wide, tn_dtype_of(term));
    }
    tangents[0] = tn_add_terms(term, bias);
}

/* A batch of x alone is more rows. Other weights are a call each. */
static void linear_batch(const tn_call *call, const bool *batched, int64_t size,
                         tn_tensor **outputs) {
    tn_tensor *const *in = call->inputs.values;
    if (!batched[BLOCKS] && !(bias_of(call) && batched[BIAS])) {
        outputs[0] = tn_apply(call);
        return;
    }
    if (size == 0) {
        tn_dims shape;
        tn_dims_set(&shape, tn_shape(tn_with_batch(in[X], batched[X], size)));
        shape.sizes[shape.rank - 1] = tn_size(in[BLOCKS], -2);
        outputs[0] = tn_broadcast_zeros(tn_dims_ints(&shape), in[X]->dtype);
        return;
    }
    tn_tensor **results = tn_scope_alloc((size_t)size, sizeof(tn_tensor *)), *own[BIAS + 1];
    for (int64_t k = 0; results && k < size; k++) {
        for (int i = 0; i < call->inputs.count; i++)
            own[i] = batched[i] ? tn_select(in[i], 0, k) : in[i];
        tn_call one = tn_call_on(call, own);
        results[k] = tn_apply(&one);
    }
    outputs[0] = results ? tn_stack((tn_tensors){results, (int)size}, 0) : tn_failure();
}

static const tn_op linear_op = {
    .infer = infer_linear,
    .primitive = TN_PRIMITIVE_QUANTIZED_LINEAR,
    .saves = linear_saves,
    .vjp = linear_vjp,
    .jvp = linear_jvp,
    .batch = linear_batch,
};

tn_tensor *tn_quantized_linear(tn_tensor *x, tn_tensor *blocks, tn_quant format, tn_tensor *bias) {
    const char *name = "quantized_linear";
    TN_REQUIRE(name, x, blocks, bias ? bias : x);
    tn_scope_begin();
    tn_tensor *in[] = {x, blocks, bias};
    tn_autocast_product(in, BIAS + 1);
    const tn_call call = {&linear_op, name, {in, bias ? 3 : 2}, &format, sizeof format, 1};
    if (x->dtype != TN_F64 && x->count > 0)
        return tn_scope_end_with(tn_apply(&call));
    if (tn_check_tensors(name, call.inputs) || check_linear(&call))
        return tn_scope_end_with(tn_failure());
    return tn_scope_end_with(
        tn_linear(in[X], tn_dequantize(blocks, format, in[X]->dtype), in[BIAS]));
}

tn_tensor *tn_quantized_embedding(tn_tensor *indices, tn_tensor *blocks, tn_quant format,
                                  tn_dtype dtype) {
    const char *name = "quantized_embedding";
    TN_REQUIRE(name, indices, blocks);
    if (tn_check_block_matrix(name, blocks, format) || tn_check_dtype(name, dtype, TN_KIND_FLOAT))
        return tn_failure();
    tn_scope_begin();
    return tn_scope_end_with(tn_dequantize(tn_embedding(indices, blocks), format, dtype));
}
