/* The models of models.py on the C API. */
#include "workloads.h"

#include <stdio.h>

static tn_tensor *named(const model *m, const char *name) {
    tn_tensor *value = tn_dict_find(m->parameters, name);
    return m->bf16 ? tn_astype(value, TN_BF16) : value;
}

/* A layer's weight or bias. `block` is its GPT block, or NO_BLOCK. */
enum { NO_BLOCK = -1 };
static tn_tensor *parameter(const model *m, int block, const char *layer, const char *part) {
    char name[64];
    if (block == NO_BLOCK)
        snprintf(name, sizeof name, "%s.%s", layer, part);
    else
        snprintf(name, sizeof name, "%d.%s.%s", block, layer, part);
    return named(m, name);
}

static tn_tensor *dense_in(const model *m, int block, const char *name, tn_tensor *x) {
    return tn_linear(x, parameter(m, block, name, "weight"), parameter(m, block, name, "bias"));
}

static tn_tensor *dense(const model *m, const char *name, tn_tensor *x) {
    return dense_in(m, NO_BLOCK, name, x);
}

static tn_tensor *mean_square(tn_tensor *x) {
    return tn_mean(tn_multiply(x, x), TN_ALL_AXES, false);
}

tn_tensor *mlp_loss(const model *m, tn_tensor *const *in) {
    tn_tensor *x = tn_relu(dense(m, "0", in[0]));
    x = tn_relu(dense(m, "1", x));
    return tn_cross_entropy(dense(m, "2", x), in[1], NULL);
}

static tn_tensor *cnn_stage(const model *m, const char *name, tn_tensor *x) {
    tn_scope_begin();
    x = tn_conv2d(x, parameter(m, NO_BLOCK, name, "weight"), parameter(m, NO_BLOCK, name, "bias"),
                  TN_CONV2D(.padding = {1, 1}));
    return tn_scope_end_with(tn_max_pool2d(tn_relu(x), TN_INTS(2), NULL));
}

tn_tensor *cnn_loss(const model *m, tn_tensor *const *in) {
    tn_tensor *x = cnn_stage(m, "conv1", cnn_stage(m, "conv0", in[0]));
    x = tn_relu(dense(m, "0", tn_flatten(x, 1, -1)));
    return tn_cross_entropy(dense(m, "1", x), in[1], NULL);
}

static tn_tensor *norm(const model *m, int block, const char *name, tn_tensor *x) {
    return tn_layer_norm(x, TN_SHAPE(tn_size(x, -1)), parameter(m, block, name, "weight"),
                         parameter(m, block, name, "bias"), NULL);
}

tn_tensor *causal_attention(const model *m, tn_tensor *const *in) {
    (void)m;
    return tn_scaled_dot_product_attention(in[0], in[1], in[2], TN_ATTENTION(.is_causal = true));
}

static tn_tensor *gpt_block(const model *m, int block, tn_tensor *x) {
    tn_scope_begin();
    int64_t batch = tn_size(x, 0), tokens = tn_size(x, 1), width = tn_size(x, 2);
    tn_tensor *joined = dense_in(m, block, "qkv", norm(m, block, "norm0", x)), *qkv[3];
    for (int i = 0; i < 3; i++) {
        tn_tensor *part = tn_narrow(joined, 2, i * width, width);
        qkv[i] = tn_swapaxes(tn_reshape(part, TN_SHAPE(batch, tokens, m->heads, -1)), 1, 2);
    }
    tn_tensor *mixed = tn_swapaxes(causal_attention(m, qkv), 1, 2);
    x = tn_add(x, dense_in(m, block, "mix", tn_reshape(mixed, tn_shape(x))));
    tn_tensor *hidden = dense_in(m, block, "up", norm(m, block, "norm1", x));
    return tn_scope_end_with(tn_add(x, dense_in(m, block, "down", tn_gelu_tanh(hidden))));
}

tn_tensor *gpt_loss(const model *m, tn_tensor *const *in) {
    tn_tensor *table = named(m, "tokens"), *positions = named(m, "positions");
    tn_tensor *x =
        tn_add(tn_embedding(in[0], table), tn_narrow(positions, 0, 0, tn_size(in[0], 1)));
    for (int block = 0; block < m->layers; block++)
        x = gpt_block(m, block, x);
    tn_tensor *logits = tn_linear(norm(m, NO_BLOCK, "norm", x), table, NULL);
    if (m->bf16)
        logits = tn_astype(logits, TN_F32);
    return tn_cross_entropy(tn_flatten(logits, 0, 1), in[1], NULL);
}

tn_tensor *lstm_loss(const model *m, tn_tensor *const *in) {
    tn_tensor *x = in[0], *h = in[1], *c = in[2];
    int64_t n = tn_size(h, 1);
    for (int64_t step = 0; step < tn_size(x, 0); step++) {
        tn_tensor *gates = tn_add(dense(m, "input", tn_select(x, 0, step)), dense(m, "state", h));
        tn_tensor *admit = tn_sigmoid(tn_narrow(gates, 1, 0, n));
        tn_tensor *keep = tn_sigmoid(tn_narrow(gates, 1, n, n));
        c = tn_add(tn_multiply(keep, c),
                   tn_multiply(admit, tn_tanh(tn_narrow(gates, 1, 2 * n, n))));
        h = tn_multiply(tn_sigmoid(tn_narrow(gates, 1, 3 * n, n)), tn_tanh(c));
    }
    return mean_square(tn_subtract(dense(m, "output", h), in[3]));
}

/* The derivative of `y`, each of whose rows depends on that row of `x` alone. */
static tn_tensor *derivative(tn_tensor *y, tn_tensor *x) {
    tn_tensor *slope, *total = tn_sum(y, TN_ALL_AXES, false);
    if (tn_autograd_grad(TN_TENSORS(total), TN_TENSORS(x), &slope,
                         TN_BACKWARD(.create_graph = true)))
        return tn_failure();
    return slope;
}

tn_tensor *pinn_loss(const model *m, tn_tensor *const *in) {
    tn_tensor *x = tn_detach(in[0]);
    tn_set_requires_grad(x, true);
    tn_tensor *u = tn_tanh(dense(m, "0", x));
    u = tn_tanh(dense(m, "1", u));
    u = dense(m, "3", tn_tanh(dense(m, "2", u)));
    return mean_square(tn_subtract(derivative(derivative(u, x), x), in[1]));
}
