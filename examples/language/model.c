/* What the architectures share. */
#include "model.h"

#include <string.h>

tn_status model_load(language_model *model, const checkpoint *files) {
    tn_scope_begin();
    *model = (language_model){.net = tn_module_new(NULL, NULL, NULL)};
    const json_t *type = json_object_get(files->config, "model_type");
    if (is_text(type, "gpt2"))
        gpt2_load(model, files);
    else if (is_text(type, "llama"))
        llama_load(model, files);
    else
        tn_fail(TN_ERROR_FILE_FORMAT, "model", "%s: the model's type is %s, not gpt2 or llama",
                files->path, json_is_string(type) ? json_string_value(type) : "missing");
    return tn_scope_end_with_all((void *[]){model->net}, 1);
}

tn_tensor *model_logits(const language_model *model, tn_tensor *features) {
    return call_layer(model, "lm_head", features);
}

layer_name name_in_block(const char *blocks, int block, const char *layer) {
    layer_name name;
    snprintf(name.text, sizeof name.text, "%s.%d.%s", blocks, block, layer);
    return name;
}

static tn_module *child_or_new(tn_module *parent, const char *name) {
    tn_scope_begin();
    tn_module *child = tn_module_child(parent, name);
    if (tn_scope_end() != TN_OK)
        tn_module_set_child(parent, name, child = tn_module_new(NULL, NULL, NULL));
    return child;
}

void add_layer(const language_model *model, const char *path, tn_module *layer) {
    if (tn_pending_error())
        return;
    tn_module *parent = model->net;
    for (const char *dot; (dot = strchr(path, '.')); path = dot + 1) {
        layer_name name;
        snprintf(name.text, sizeof name.text, "%.*s", (int)(dot - path), path);
        parent = child_or_new(parent, name.text);
    }
    tn_module_set_child(parent, path, layer);
}

void add_norm(const language_model *model, const checkpoint *files, const char *name) {
    add_layer(model, name, stored_layer(files, name, NULL));
}

tn_tensor *call_layer(const language_model *model, const char *path, tn_tensor *x) {
    return tn_forward(tn_module_child(model->net, path), x);
}

tn_tensor *split_heads(const language_model *model, tn_tensor *x) {
    return tn_swapaxes(tn_reshape(x, TN_SHAPE(tn_size(x, 0), tn_size(x, 1), -1, model->head_size)),
                       1, 2);
}

tn_tensor *positions_of(tn_tensor *tokens, const tn_kv_cache *caches) {
    int64_t count = tn_size(tokens, 1);
    return caches ? tn_cache_positions(caches, count)
                  : tn_reshape(tn_arange(0, count, 1, TN_I64), TN_SHAPE(1, 1, count));
}

tn_tensor *attend(const language_model *model, int block, tn_tensor *query, tn_tensor *key,
                  tn_tensor *value, const tn_kv_cache *caches) {
    bool is_last = block == model->layers - 1, shares = model->kv_heads != model->heads;
    tn_tensor *mixed =
        caches ? tn_cached_attention(query, key, value, &caches[block],
                                     TN_CACHED_ATTENTION(.advance = is_last))
               : tn_scaled_dot_product_attention(
                     query, key, value, TN_ATTENTION(.is_causal = true, .enable_gqa = shares));
    return tn_flatten(tn_swapaxes(mixed, 1, 2), 2, 3);
}
