/* Translates a GGUF file's metadata and names into those of a Hugging Face folder. */
#include "checkpoint.h"

#include <stdlib.h>
#include <string.h>

/* What GGUF calls something, and what GPT-2 and Llama do. */
typedef struct {
    const char *gguf, *names[2];
} translation;

static const translation settings[] = {
    {"block_count", {"n_layer", "num_hidden_layers"}},
    {"context_length", {"n_positions", "max_position_embeddings"}},
    {"embedding_length", {"n_embd", "hidden_size"}},
    {"attention.head_count", {"n_head", "num_attention_heads"}},
    {"attention.head_count_kv", {NULL, "num_key_value_heads"}},
    {"attention.key_length", {NULL, "head_dim"}},
    {"attention.layer_norm_epsilon", {"layer_norm_epsilon"}},
    {"attention.layer_norm_rms_epsilon", {NULL, "rms_norm_eps"}},
    {"rope.freq_base", {NULL, "rope_theta"}},
    {"rope.dimension_count", {NULL, "rotary_dim"}},
    {0}};

static const translation layers[] = {{"token_embd", {"wte", "embed_tokens"}},
                                     {"position_embd", {"wpe"}},
                                     {"blk", {"h", "layers"}},
                                     {"attn_norm", {"ln_1", "input_layernorm"}},
                                     {"attn_qkv", {"attn.c_attn"}},
                                     {"attn_q", {NULL, "self_attn.q_proj"}},
                                     {"attn_k", {NULL, "self_attn.k_proj"}},
                                     {"attn_v", {NULL, "self_attn.v_proj"}},
                                     {"attn_output", {"attn.c_proj", "self_attn.o_proj"}},
                                     {"ffn_norm", {"ln_2", "post_attention_layernorm"}},
                                     {"ffn_gate", {NULL, "mlp.gate_proj"}},
                                     {"ffn_up", {"mlp.c_fc", "mlp.up_proj"}},
                                     {"ffn_down", {"mlp.c_proj", "mlp.down_proj"}},
                                     {"output_norm", {"ln_f", "norm"}},
                                     {"output", {"lm_head", "lm_head"}},
                                     {0}};

static json_t *as_json(const tn_value *value) {
    size_t size = 0;
    if (tn_value_kind_of(value) == TN_VALUE_TEXT) {
        const char *text = tn_value_bytes(value, &size);
        return json_stringn(text, size);
    }
    if (tn_value_kind_of(value) != TN_VALUE_NUMBER && tn_value_kind_of(value) != TN_VALUE_BOOL)
        return NULL;
    tn_number number = tn_value_number(value);
    return number.kind == TN_NUMBER_FLOAT ? json_real(number.real) : json_integer(number.i);
}

static json_t *entry(const tn_value *metadata, const char *section, const char *key) {
    char name[128];
    snprintf(name, sizeof name, "%s.%s", section, key);
    return as_json(tn_value_find(metadata, name));
}

static json_t *translate_config(const tn_value *metadata, const char *architecture, int column) {
    json_t *config = json_pack("{ss so*}", "model_type", architecture, "bos_token_id",
                               entry(metadata, "tokenizer.ggml", "bos_token_id"));
    for (const translation *t = settings; t->gguf; t++)
        if (t->names[column])
            json_object_set_new(config, t->names[column], entry(metadata, architecture, t->gguf));
    json_object_set_new(config, "rope_scaling",
                        json_pack("{so* so*}", "rope_type",
                                  entry(metadata, architecture, "rope.scaling.type"), "factor",
                                  entry(metadata, architecture, "rope.scaling.factor")));
    return config;
}

/* Each part of a name, between dots, is translated by itself. */
static void translate_name(char *to, size_t room, const char *name, int column) {
    for (size_t used = 0, size = 0; used < room; name += size + 1) {
        size = strcspn(name, ".");
        const char *part = NULL;
        for (const translation *t = layers; t->gguf; t++)
            if (strlen(t->gguf) == size && strncmp(name, t->gguf, size) == 0)
                part = t->names[column];
        used +=
            (size_t)snprintf(to + used, room - used, "%.*s%.1s", (int)(part ? strlen(part) : size),
                             part ? part : name, name + size);
        if (!name[size])
            return;
    }
}

/* GGUF has the rows of a head that rotate together as neighbours, and a folder half a head apart.
 */
static tn_tensor *in_halves(tn_tensor *rows, int heads) {
    tn_tensor *pairs = tn_reshape(rows, TN_SHAPE(heads, tn_size(rows, 0) / heads / 2, 2, -1));
    return tn_reshape(tn_swapaxes(pairs, 1, 2), tn_shape(rows));
}

static tn_dict *translate_weights(const checkpoint *files, const tn_dict *stored, int column) {
    tn_dict *weights = tn_dict_new();
    for (int i = 0; i < tn_dict_count(stored); i++) {
        const char *name = tn_dict_name(stored, i);
        char translated[256];
        translate_name(translated, sizeof translated, name, column);
        tn_tensor *weight = tn_dict_find(stored, name);
        if (strstr(name, ".attn_q.") || strstr(name, ".attn_k.")) {
            int heads = count_setting(files, "num_attention_heads", 0);
            weight = in_halves(weight, strstr(name, "_q.")
                                           ? heads
                                           : count_setting(files, "num_key_value_heads", heads));
        }
        tn_dict_set_quantized(weights, translated, weight, tn_dict_quant(stored, name));
    }
    return weights;
}

/* GGUF does not say how text is split into words, but names a model that does it the same way. */
static json_t *pre_tokenizer(const char *name) {
    static const char llama_3[] =
        "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}{1,3}|"
        " ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+";
    bool is_gpt2 = strcmp(name, "gpt-2") == 0, is_llama = strcmp(name, "llama-bpe") == 0;
    if (!is_gpt2 && !is_llama && strcmp(name, "smollm") != 0)
        return json_pack("{ss}", "type", name);
    json_t *first = is_gpt2 ? NULL
                            : json_pack("{ss ss s{ss}}", "type", "Split", "behavior", "Isolated",
                                        "pattern", "Regex", is_llama ? llama_3 : "\\p{N}");
    return json_pack("{s[o* {ss sb}]}", "pretokenizers", first, "type", "ByteLevel", "use_regex",
                     !is_llama);
}

static const char *text_of(const tn_value *metadata, const char *key, const char *fallback) {
    const tn_value *value = tn_value_find(metadata, key);
    return tn_value_kind_of(value) == TN_VALUE_TEXT ? tn_value_bytes(value, NULL) : fallback;
}

static json_t *translate_tokenizer(const tn_value *metadata, const json_t *config) {
    enum { CONTROL = 3, USER_DEFINED = 4 };
    const char *kind = text_of(metadata, "tokenizer.ggml.model", "none");
    if (strcmp(kind, "gpt2") != 0)
        return json_pack("{s{ss}}", "model", "type", kind);
    const tn_value *tokens = tn_value_get(metadata, "tokenizer.ggml.tokens"),
                   *pairs = tn_value_get(metadata, "tokenizer.ggml.merges");
    tn_tensor *typed = tn_value_tensor(tn_value_get(metadata, "tokenizer.ggml.token_type"));
    const int32_t *types =
        tn_data(tn_reshape(tn_astype(typed, TN_I32), TN_SHAPE(tn_value_count(tokens))));
    json_t *vocabulary = json_object(), *merges = json_array(), *added = json_array();
    for (int id = 0; types && id < tn_value_count(tokens); id++) {
        const char *text = tn_value_bytes(tn_value_at(tokens, id), NULL);
        if (types[id] == CONTROL || types[id] == USER_DEFINED)
            json_array_append_new(added, json_pack("{si ss}", "id", id, "content", text));
        json_object_set_new(vocabulary, text, json_integer(id));
    }
    for (int i = 0; i < tn_value_count(pairs); i++)
        json_array_append_new(merges, as_json(tn_value_at(pairs, i)));

    const char *splitting = text_of(metadata, "tokenizer.ggml.pre", "gpt-2");
    bool is_llama = strcmp(splitting, "llama-bpe") == 0;
    const tn_value *starts = tn_value_find(metadata, "tokenizer.ggml.add_bos_token");
    json_t *start =
        (starts ? tn_value_number(starts).i != 0 : is_llama)
            ? json_pack("{s[{s{ss}}] s{s{s[O]}}}", "single", "SpecialToken", "id", "bos",
                        "special_tokens", "bos", "ids", json_object_get(config, "bos_token_id"))
            : NULL;
    return json_pack("{s{so so sb} so so so*}", "model", "vocab", vocabulary, "merges", merges,
                     "ignore_merges", is_llama, "added_tokens", added, "pre_tokenizer",
                     pre_tokenizer(splitting), "post_processor", start);
}

tn_status checkpoint_read_gguf(checkpoint *files) {
    const tn_reader *file = tn_reader_open(files->path);
    if (!file)
        return tn_pending_error();
    if (strcmp(tn_reader_format(file), "gguf") != 0)
        return tn_fail(TN_ERROR_FILE_FORMAT, "model", "%s is not a GGUF file; name its folder",
                       files->path);
    const tn_value *metadata = tn_reader_metadata(file);
    const char *architecture = text_of(metadata, "general.architecture", "");
    int column = strcmp(architecture, "gpt2") != 0;
    files->from_gguf = true;
    files->config = translate_config(metadata, architecture, column);
    files->tokenizer = translate_tokenizer(metadata, files->config);
    files->stops = json_pack("[o* o*]", entry(metadata, "tokenizer.ggml", "eos_token_id"),
                             entry(metadata, "tokenizer.ggml", "eot_token_id"));
    files->chat_template = entry(metadata, "tokenizer", "chat_template");
    files->weights =
        tn_retain(translate_weights(files, tn_read_dict(file, TN_LOAD(.map = true)), column));
    return tn_pending_error();
}
