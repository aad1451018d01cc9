/* Widening quantized blocks. */
#include "kernel/quantized.h"
#include "ops/rules.h"

typedef struct {
    tn_quant format; /* first, since it is the primitive's parameter */
    tn_dtype dtype;
} dequantize_attrs;

static tn_status infer(const tn_call *call, tn_tensor **outputs) {
    const dequantize_attrs *attrs = call->attrs;
    const tn_tensor *blocks = call->inputs.values[0];
    TN_TRY(tn_check_blocks(call->name, blocks, attrs->format));
    TN_TRY(tn_check_dtype(call->name, attrs->dtype, TN_KIND_FLOAT));
    tn_dims shape;
    tn_dims_set(&shape, tn_shape_of(blocks));
    int64_t *row = &shape.sizes[shape.rank - 1];
    *row = *row / tn_quant_block_bytes(attrs->format) * tn_quant_block_values(attrs->format);
    outputs[0] = tn_tensor_new(call->name, tn_dims_ints(&shape), attrs->dtype, NULL);
    return outputs[0] ? TN_OK : tn_last_error()->code;
}

static const tn_op dequantize_op = {
    .infer = infer,
    .primitive = TN_PRIMITIVE_DEQUANTIZE,
    .batch = tn_batch_broadcast,
};

tn_tensor *tn_dequantize(tn_tensor *blocks, tn_quant format, tn_dtype dtype) {
    dequantize_attrs attrs = {format, dtype};
    return tn_apply(TN_CALL(&dequantize_op, "dequantize", &attrs, blocks));
}
