/* The layers whose weights stay quantized. */
#include "kernel/quantized.h"

#include "nn/module.h"

#include <tenon/tenon.h>

typedef struct {
    tn_quant format;
    tn_dtype dtype; /* of an embedding's result */
} settings;

static tn_module *new_layer(const char *op, tn_forward_fn *forward, settings chosen,
                            tn_tensor *blocks, tn_tensor *bias) {
    if (tn_check_tensors(op, TN_TENSORS(blocks)) ||
        tn_check_block_matrix(op, blocks, chosen.format) ||
        tn_check_dtype(op, chosen.dtype, TN_KIND_FLOAT))
        return NULL;
    tn_scope_begin();
    tn_module *layer = tn_new_layer(forward, &chosen, sizeof chosen);
    tn_module_set_buffer(layer, "weight", blocks);
    if (bias)
        tn_module_set_parameter(layer, "bias", bias);
    return tn_scope_end_with_object(layer);
}

static tn_tensor *forward_linear(tn_module *self, tn_tensor *x) {
    const settings *chosen = self->context;
    return tn_quantized_linear(x, tn_member_handle(self, "weight"), chosen->format,
                               tn_member_handle(self, "bias"));
}

tn_module *tn_nn_quantized_linear(tn_tensor *blocks, tn_quant format, tn_tensor *bias) {
    return new_layer("nn_quantized_linear", forward_linear, (settings){format, TN_F32}, blocks,
                     bias);
}

static tn_tensor *forward_embedding(tn_module *self, tn_tensor *x) {
    const settings *chosen = self->context;
    return tn_quantized_embedding(x, tn_member_handle(self, "weight"), chosen->format,
                                  chosen->dtype);
}

tn_module *tn_nn_quantized_embedding(tn_tensor *blocks, tn_quant format, tn_dtype dtype) {
    return new_layer("nn_quantized_embedding", forward_embedding, (settings){format, dtype}, blocks,
                     NULL);
}
