/* The layers that run over a sequence: recurrent ones, and attention with its cache. */
#include "nn/module.h"
#include "ops/multihead.h"

#include <stdio.h>
#include <tenon/tenon.h>

static tn_status check_kind(const char *op, const tn_module *module, tn_forward_fn *forward,
                            const char *constructor) {
    TN_TRY(tn_check_pointer(op, "module", module));
    if (module->forward == forward)
        return TN_OK;
    return tn_fail(TN_ERROR_BAD_ARGUMENT, op, "the module is not from %s", constructor);
}

/* Recurrent layers */

typedef struct {
    tn_rnn_kind kind;
    tn_rnn_options options;
} recurrence;

static tn_tensor *forward_rnn(tn_module *self, tn_tensor *x) {
    return tn_nn_rnn_forward(self, x, NULL);
}

tn_tensor *tn_nn_rnn_forward(tn_module *rnn, tn_tensor *x, tn_rnn_state *state) {
    if (check_kind("nn_rnn_forward", rnn, forward_rnn, "tn_nn_rnn"))
        return tn_failure();
    recurrence settings = *(const recurrence *)rnn->context;
    if (!tn_is_training(rnn))
        settings.options.dropout = 0;
    return tn_rnn(settings.kind, x, tn_parameters(rnn), state, &settings.options);
}

/* The parameters of one layer in one direction, in the order that tn_rnn takes them. */
static tn_status add_cell(tn_module *rnn, const recurrence *r, int64_t features, int64_t units,
                          int64_t layer, bool reverse) {
    const tn_rnn_options *o = &r->options;
    int64_t rows = units * tn_rnn_gates(r->kind), size = o->proj_size ? o->proj_size : units;
    const struct {
        const char *name;
        tn_ints shape;
        bool present;
    } weights[] = {{"weight_ih", TN_SHAPE(rows, features), true},
                   {"weight_hh", TN_SHAPE(rows, size), true},
                   {"bias_ih", TN_SHAPE(rows), o->bias},
                   {"bias_hh", TN_SHAPE(rows), o->bias},
                   {"weight_hr", TN_SHAPE(size, units), o->proj_size > 0}};
    double bound = 1 / sqrt((double)units);
    for (size_t i = 0; i < sizeof weights / sizeof *weights; i++) {
        if (!weights[i].present)
            continue;
        char name[48];
        (void)snprintf(name, sizeof name, "%s_l%lld%s", weights[i].name, (long long)layer,
                       reverse ? "_reverse" : "");
        tn_tensor *t = tn_uniform(weights[i].shape, -bound, bound, tn_get_default_dtype(), NULL);
        TN_TRY(tn_module_set_parameter(rnn, name, t));
    }
    return TN_OK;
}

static tn_status check_recurrence(const recurrence *r, int64_t features, int64_t units) {
    const char *op = "nn_rnn";
    const tn_rnn_options *o = &r->options;
    if ((unsigned)r->kind > TN_GRU)
        return tn_fail(TN_ERROR_BAD_ARGUMENT, op, "%d is not a tn_rnn_kind", (int)r->kind);
    if (features < 1 || units < 1 || units > INT64_MAX / 4 || o->num_layers < 1)
        return tn_fail(TN_ERROR_BAD_ARGUMENT, op,
                       "%lld inputs, %lld hidden units and %lld layers must each be positive",
                       (long long)features, (long long)units, (long long)o->num_layers);
    if (o->proj_size < 0 || o->proj_size >= units || (o->proj_size && r->kind != TN_LSTM))
        return tn_fail(TN_ERROR_BAD_ARGUMENT, op,
                       "proj_size is %lld, but is for an LSTM, and below its %lld hidden units",
                       (long long)o->proj_size, (long long)units);
    return tn_check_probability(op, o->dropout);
}

tn_module *tn_nn_rnn(tn_rnn_kind kind, int64_t input_size, int64_t hidden_size,
                     const tn_rnn_options *options) {
    const recurrence r = {kind, options ? *options : *TN_RNN()};
    if (check_recurrence(&r, input_size, hidden_size))
        return NULL;
    int directions = 1 + r.options.bidirectional;
    int64_t outputs = directions * (r.options.proj_size ? r.options.proj_size : hidden_size);
    tn_scope_begin();
    tn_module *rnn = tn_new_layer(forward_rnn, &r, sizeof r);
    tn_status status = TN_OK;
    for (int64_t layer = 0; !status && layer < r.options.num_layers; layer++)
        for (int reverse = 0; !status && reverse < directions; reverse++)
            status = add_cell(rnn, &r, layer ? outputs : input_size, hidden_size, layer, reverse);
    return tn_scope_end_with_object(rnn);
}

/* The key-value cache */

tn_module *tn_nn_kv_cache(int64_t batch, int64_t heads, int64_t capacity, int64_t features) {
    tn_ints shape = TN_SHAPE(batch, heads, capacity, features);
    tn_dtype dtype = tn_compute_dtype(tn_get_default_dtype());
    tn_scope_begin();
    tn_module *cache = tn_module_new(NULL, NULL, NULL);
    tn_module_set_unsaved_buffer(cache, "keys", tn_zeros(shape, dtype));
    tn_module_set_unsaved_buffer(cache, "values", tn_zeros(shape, dtype));
    tn_module_set_unsaved_buffer(cache, "position", tn_zeros(TN_NO_AXES, TN_I64));
    for (size_t i = 0; cache && i < cache->count; i++)
        cache->members[i].wide = true;
    return tn_scope_end_with_object(cache);
}

tn_kv_cache tn_nn_cache_of(const tn_module *cache) {
    tn_kv_cache tensors = {.keys = tn_module_tensor(cache, "keys")};
    if (tensors.keys && (tensors.values = tn_module_tensor(cache, "values")) &&
        (tensors.position = tn_module_tensor(cache, "position")))
        return tensors;
    return (tn_kv_cache){NULL, NULL, NULL};
}

/* Attention */

typedef struct {
    int64_t heads;
    tn_multi_head_options options;
    bool turns;
    tn_rope_options rope; /* but for its frequencies, which are a buffer */
} attention;

static tn_tensor *forward_attention(tn_module *self, tn_tensor *x) {
    return tn_nn_attend(self, x, x, x, NULL, NULL);
}

tn_tensor *tn_nn_attend(tn_module *layer, tn_tensor *query, tn_tensor *key, tn_tensor *value,
                        tn_tensor *attn_mask, tn_tensor *key_padding_mask) {
    if (check_kind("nn_attend", layer, forward_attention, "tn_nn_multihead_attention"))
        return tn_failure();
    attention a = *(const attention *)layer->context;
    const tn_module *out = tn_member_handle(layer, "out_proj"),
                    *cache = tn_member_handle(layer, "cache");
    const tn_attention_weights weights = {tn_member_handle(layer, "in_proj_weight"),
                                          tn_member_handle(layer, "q_proj_weight"),
                                          tn_member_handle(layer, "k_proj_weight"),
                                          tn_member_handle(layer, "v_proj_weight"),
                                          tn_member_handle(layer, "in_proj_bias"),
                                          tn_member_handle(out, "weight"),
                                          tn_member_handle(out, "bias")};
    const tn_kv_cache tensors = cache ? tn_nn_cache_of(cache) : (tn_kv_cache){NULL, NULL, NULL};
    a.rope.frequencies = tn_member_handle(layer, "frequencies");
    a.options.rope = a.turns ? &a.rope : NULL;
    a.options.cache = cache ? &tensors : NULL;
    a.options.attn_mask = attn_mask;
    a.options.key_padding_mask = key_padding_mask;
    a.options.dropout_p = tn_is_training(layer) ? a.options.dropout_p : 0;
    return tn_multi_head_attention(query, key, value, a.heads, &weights, &a.options);
}

static void add_projection(tn_module *layer, const char *name, int64_t outputs, int64_t inputs) {
    tn_tensor *weight = tn_empty(TN_SHAPE(outputs, inputs), tn_get_default_dtype());
    tn_nn_init_xavier_uniform(weight, 1, NULL);
    tn_module_set_parameter(layer, name, weight);
}

static void add_projections(tn_module *layer, int64_t width, int64_t shared_width,
                            const tn_nn_attention_options *o) {
    int64_t kdim = o->kdim == TN_NONE ? width : o->kdim,
            vdim = o->vdim == TN_NONE ? width : o->vdim;
    int64_t total = width + 2 * shared_width;
    if (kdim == width && vdim == width) {
        add_projection(layer, "in_proj_weight", total, width);
    } else {
        add_projection(layer, "q_proj_weight", width, width);
        add_projection(layer, "k_proj_weight", shared_width, kdim);
        add_projection(layer, "v_proj_weight", shared_width, vdim);
    }
    tn_module *out = tn_nn_linear(width, width, TN_NN_LINEAR(.bias = o->bias));
    tn_module_set_child(layer, "out_proj", out);
    if (!o->bias)
        return;
    tn_module_set_parameter(layer, "in_proj_bias",
                            tn_zeros(TN_SHAPE(total), tn_get_default_dtype()));
    tn_nn_init_constant(tn_module_tensor(out, "bias"), 0);
}

tn_module *tn_nn_multihead_attention(int64_t embed_dim, int64_t num_heads,
                                     const tn_nn_attention_options *options) {
    const char *op = "nn_multihead_attention";
    const tn_nn_attention_options o = options ? *options : *TN_NN_ATTENTION();
    int64_t shared = o.num_kv_heads == TN_NONE ? num_heads : o.num_kv_heads;
    if (tn_check_shape(op, TN_SHAPE(3, embed_dim), TN_F32, &(int64_t){0}) ||
        tn_check_heads(op, embed_dim, num_heads, shared) || tn_check_probability(op, o.dropout))
        return NULL;
    const attention a = {num_heads,
                         *TN_MULTI_HEAD(.num_kv_heads = shared, .batch_first = o.batch_first,
                                        .is_causal = o.is_causal, .dropout_p = o.dropout),
                         o.rope != NULL, o.rope ? *o.rope : *TN_ROPE()};
    tn_scope_begin();
    tn_module *layer = tn_new_layer(forward_attention, &a, sizeof a);
    add_projections(layer, embed_dim, embed_dim / num_heads * shared, &o);
    if (a.rope.frequencies &&
        !tn_module_set_unsaved_buffer(layer, "frequencies", tn_copy(a.rope.frequencies)))
        layer->members[layer->count - 1].wide = true;
    return tn_scope_end_with_object(layer);
}
