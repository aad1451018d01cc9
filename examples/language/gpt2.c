/* GPT-2, without its dropout. */
#include "model.h"

#define IN_BLOCK(layer) name_in_block("h", block, layer).text

static tn_tensor *normalize(const language_model *model, const char *path, tn_tensor *x) {
    tn_module *norm = tn_module_child(model->net, path);
    return tn_layer_norm(x, TN_SHAPE(model->heads * model->head_size),
                         tn_module_tensor(norm, "weight"), tn_module_tensor(norm, "bias"),
                         TN_LAYER_NORM(.eps = model->eps));
}

static tn_tensor *run_block(const language_model *model, int block, tn_tensor *x,
                            const tn_kv_cache *caches) {
    tn_scope_begin();
    tn_tensor *h =
        call_layer(model, IN_BLOCK("attn.c_attn"), normalize(model, IN_BLOCK("ln_1"), x));
    tn_tensor *qkv[3] = {0};
    tn_split(split_heads(model, h), 3, 1, qkv);
    h = attend(model, block, qkv[0], qkv[1], qkv[2], caches);
    x = tn_add(x, call_layer(model, IN_BLOCK("attn.c_proj"), h));
    h = call_layer(model, IN_BLOCK("mlp.c_fc"), normalize(model, IN_BLOCK("ln_2"), x));
    return tn_scope_end_with(tn_add(x, call_layer(model, IN_BLOCK("mlp.c_proj"), tn_gelu_tanh(h))));
}

static tn_tensor *features(const language_model *model, tn_tensor *tokens,
                           const tn_kv_cache *caches) {
    tn_scope_begin();
    tn_tensor *places = call_layer(model, "wpe", tn_select(positions_of(tokens, caches), 1, 0));
    tn_tensor *x = tn_add(call_layer(model, "wte", tokens), places);
    for (int block = 0; block < model->layers; block++)
        x = run_block(model, block, x, caches);
    return tn_scope_end_with(normalize(model, "ln_f", x));
}

/* A folder has these weights as [in, out]. */
static tn_tensor *project(tn_module *self, tn_tensor *x) {
    return tn_linear(x, tn_matrix_transpose(tn_module_tensor(self, "weight")),
                     tn_module_tensor(self, "bias"));
}

static void add_linear(const language_model *model, const checkpoint *files, const char *name) {
    add_layer(model, name,
              files->from_gguf ? stored_linear(files, name) : stored_layer(files, name, project));
}

void gpt2_load(language_model *model, const checkpoint *files) {
    expect_setting(files, "activation_function", "\"gelu_new\"");
    expect_setting(files, "scale_attn_weights", "true");
    expect_setting(files, "scale_attn_by_inverse_layer_idx", "false");
    model->features = features;
    model->layers = count_setting(files, "n_layer", 0);
    model->heads = model->kv_heads = count_setting(files, "n_head", 0);
    model->head_size = count_setting(files, "n_embd", 0) / model->heads;
    model->context = count_setting(files, "n_positions", 0);
    model->eps = positive_setting(files, files->config, "layer_norm_epsilon", 1e-5);

    tn_module *embedding = stored_embedding(files, "wte");
    add_layer(model, "wte", embedding);
    add_layer(model, "wpe", stored_embedding(files, "wpe"));
    for (int block = 0; block < model->layers && !tn_pending_error(); block++) {
        add_norm(model, files, IN_BLOCK("ln_1"));
        add_linear(model, files, IN_BLOCK("attn.c_attn"));
        add_linear(model, files, IN_BLOCK("attn.c_proj"));
        add_norm(model, files, IN_BLOCK("ln_2"));
        add_linear(model, files, IN_BLOCK("mlp.c_fc"));
        add_linear(model, files, IN_BLOCK("mlp.c_proj"));
    }
    add_norm(model, files, "ln_f");
    add_layer(model, "lm_head", stored_head(files, "wte", embedding));
}
