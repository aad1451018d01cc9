/* Llama, and the models that are built like it, such as SmolLM. */
#include "model.h"

#define IN_BLOCK(layer) name_in_block("layers", block, layer).text

static tn_tensor *normalize(const language_model *model, const char *path, tn_tensor *x) {
    tn_tensor *weight = tn_module_tensor(tn_module_child(model->net, path), "weight");
    return tn_rms_norm(x, tn_shape(weight), weight, TN_RMS_NORM(.eps = model->eps));
}

static tn_tensor *self_attention(const language_model *model, int block, tn_tensor *x,
                                 tn_tensor *positions, const tn_kv_cache *caches) {
    int heads = model->heads, kv_heads = model->kv_heads;
    tn_tensor *qk_v[2] = {0}, *q_k[2] = {0};
    tn_split_with_sizes(split_heads(model, call_layer(model, IN_BLOCK("self_attn.qkv_proj"), x)),
                        TN_INTS(heads + kv_heads, kv_heads), 1, qk_v);
    const tn_rope_options *rope =
        TN_ROPE(.frequencies = tn_module_tensor(model->net, "frequencies"));
    tn_split_with_sizes(tn_rope(qk_v[0], positions, rope), TN_INTS(heads, kv_heads), 1, q_k);
    tn_tensor *mixed = attend(model, block, q_k[0], q_k[1], qk_v[1], caches);
    return call_layer(model, IN_BLOCK("self_attn.o_proj"), mixed);
}

static tn_tensor *feed_forward(const language_model *model, int block, tn_tensor *x) {
    tn_tensor *gate_up[2] = {0};
    tn_split(call_layer(model, IN_BLOCK("mlp.gate_up_proj"), x), 2, -1, gate_up);
    return call_layer(model, IN_BLOCK("mlp.down_proj"),
                      tn_multiply(tn_silu(gate_up[0]), gate_up[1]));
}

static tn_tensor *features(const language_model *model, tn_tensor *tokens,
                           const tn_kv_cache *caches) {
    tn_scope_begin();
    tn_tensor *positions = positions_of(tokens, caches), *x = NULL;
    tn_assign(&x, call_layer(model, "embed_tokens", tokens));
    for (int block = 0; block < model->layers; block++) {
        tn_scope_begin();
        tn_tensor *h = normalize(model, IN_BLOCK("input_layernorm"), x);
        tn_assign(&x, tn_add(x, self_attention(model, block, h, positions, caches)));
        h = normalize(model, IN_BLOCK("post_attention_layernorm"), x);
        tn_assign(&x, tn_add(x, feed_forward(model, block, h)));
        tn_scope_end_with_all(NULL, 0);
    }
    tn_tensor *result = normalize(model, "norm", x);
    tn_release(x);
    return tn_scope_end_with(result);
}

/* Llama 3 slows the pairs that turn few times in its first context, and blends in those between. */
static tn_tensor *llama_3_gains(const checkpoint *files, const json_t *scaling,
                                tn_tensor *frequencies) {
    double low = positive_setting(files, scaling, "low_freq_factor", 0),
           high = positive_setting(files, scaling, "high_freq_factor", 0),
           context = positive_setting(files, scaling, "original_max_position_embeddings", 0),
           slowest = 1 / positive_setting(files, scaling, "factor", 0);
    tn_tensor *turns = tn_multiply(frequencies, tn_scalar(context / (2 * M_PI), TN_F64));
    tn_tensor *blend =
        tn_divide(tn_subtract(turns, tn_scalar(low, TN_F64)), tn_scalar(high - low, TN_F64));
    blend = tn_minimum(tn_maximum(blend, tn_scalar(0, TN_F64)), tn_scalar(1, TN_F64));
    return tn_add(tn_multiply(blend, tn_scalar(1 - slowest, TN_F64)), tn_scalar(slowest, TN_F64));
}

static tn_tensor *rotary_frequencies(const language_model *model, const checkpoint *files) {
    const json_t *scaling = json_object_get(files->config, "rope_parameters");
    scaling = json_is_object(scaling) ? scaling : json_object_get(files->config, "rope_scaling");
    const json_t *type =
        json_object_get(scaling, json_object_get(scaling, "type") ? "type" : "rope_type");
    double base = positive_setting(files, scaling, "rope_theta",
                                   positive_setting(files, files->config, "rope_theta", 10000));
    int pairs = model->head_size / 2;
    if (count_setting(files, "rotary_dim", model->head_size) != model->head_size)
        tn_fail(TN_ERROR_FILE_FORMAT, "model", "%s: rotating part of a head is not supported",
                files->path);
    tn_tensor *frequencies =
        tn_pow(tn_scalar(base, TN_F64), tn_linspace(0, -1, pairs, false, TN_F64));
    tn_tensor *divisors = tn_dict_find(files->weights, "rope_freqs.weight");
    if (divisors)
        frequencies =
            tn_divide(frequencies, tn_to(tn_astype(divisors, TN_F64), tn_current_device()));
    if (is_text(type, "linear"))
        return tn_divide(frequencies,
                         tn_scalar(positive_setting(files, scaling, "factor", 0), TN_F64));
    if (is_text(type, "llama3"))
        return tn_multiply(frequencies, llama_3_gains(files, scaling, frequencies));
    if (json_is_string(type) && !is_text(type, "default") && !is_text(type, "none"))
        tn_fail(TN_ERROR_FILE_FORMAT, "model",
                "%s: the rope type is %s, not default, linear or llama3", files->path,
                json_string_value(type));
    return frequencies;
}

static void add_block(const language_model *model, const checkpoint *files, int block) {
    add_norm(model, files, IN_BLOCK("input_layernorm"));
    add_layer(model, IN_BLOCK("self_attn.qkv_proj"),
              stored_linears(files, (const char *[]){IN_BLOCK("self_attn.q_proj"),
                                                     IN_BLOCK("self_attn.k_proj"),
                                                     IN_BLOCK("self_attn.v_proj"), NULL}));
    add_layer(model, IN_BLOCK("self_attn.o_proj"),
              stored_linear(files, IN_BLOCK("self_attn.o_proj")));
    add_norm(model, files, IN_BLOCK("post_attention_layernorm"));
    add_layer(model, IN_BLOCK("mlp.gate_up_proj"),
              stored_linears(files, (const char *[]){IN_BLOCK("mlp.gate_proj"),
                                                     IN_BLOCK("mlp.up_proj"), NULL}));
    add_layer(model, IN_BLOCK("mlp.down_proj"), stored_linear(files, IN_BLOCK("mlp.down_proj")));
}

void llama_load(language_model *model, const checkpoint *files) {
    expect_setting(files, "hidden_act", "\"silu\"");
    model->features = features;
    model->layers = count_setting(files, "num_hidden_layers", 0);
    model->heads = count_setting(files, "num_attention_heads", 0);
    model->kv_heads = count_setting(files, "num_key_value_heads", model->heads);
    model->head_size =
        count_setting(files, "head_dim", count_setting(files, "hidden_size", 0) / model->heads);
    model->context = count_setting(files, "max_position_embeddings", 2048);
    model->eps = positive_setting(files, files->config, "rms_norm_eps", 1e-6);
    tn_module_set_unsaved_buffer(model->net, "frequencies",
                                 tn_astype(rotary_frequencies(model, files), TN_F32));

    tn_module *embedding = stored_embedding(files, "embed_tokens");
    add_layer(model, "embed_tokens", embedding);
    for (int block = 0; block < model->layers && !tn_pending_error(); block++)
        add_block(model, files, block);
    add_norm(model, files, "norm");
    add_layer(model, "lm_head", stored_head(files, "embed_tokens", embedding));
}
