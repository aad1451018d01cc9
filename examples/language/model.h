/* A language model: GPT-2 or Llama. Errors are left pending in the caller's scope. */
#ifndef MODEL_H
#define MODEL_H

#include "checkpoint.h"

typedef struct language_model language_model;

struct language_model {
    /* The layers, which the scope that loaded them owns. Each is called through tn_forward, so one
     * can be replaced, as by LoRA. GPT-2's have the names and shapes that its files do. */
    tn_module *net;
    int layers, heads, kv_heads, head_size;
    int context; /* the most tokens that it can see */
    double eps;

    /* The last hidden states [batch, tokens, width] of i64 `tokens` [batch, tokens]. With `caches`,
     * one for each layer and all with one position, they follow the tokens in those. With NULL they
     * start the text, and can be differentiated. */
    tn_tensor *(*features)(const language_model *model, tn_tensor *tokens,
                           const tn_kv_cache *caches);
};

tn_status model_load(language_model *model, const checkpoint *files);
/* The logits of the token that follows each of the `features`. */
tn_tensor *model_logits(const language_model *model, tn_tensor *features);

/* For the architectures */

void gpt2_load(language_model *model, const checkpoint *files);
void llama_load(language_model *model, const checkpoint *files);

typedef struct {
    char text[64];
} layer_name;

/* Such as "h.3.ln_1". */
layer_name name_in_block(const char *blocks, int block, const char *layer);
/* Adds a layer at a path with dots, and whatever modules lead there. */
void add_layer(const language_model *model, const char *path, tn_module *layer);
/* Adds a layer that only holds a norm's weights, under the name that the files give it. */
void add_norm(const language_model *model, const checkpoint *files, const char *name);
tn_tensor *call_layer(const language_model *model, const char *path, tn_tensor *x);

/* [batch, tokens, heads * head_size] as [batch, heads, tokens, head_size]. */
tn_tensor *split_heads(const language_model *model, tn_tensor *x);
/* Of the `tokens` that `features` was given: [1, 1, tokens]. */
tn_tensor *positions_of(tn_tensor *tokens, const tn_kv_cache *caches);
/* Causal attention in one block, with the heads joined again. */
tn_tensor *attend(const language_model *model, int block, tn_tensor *query, tn_tensor *key,
                  tn_tensor *value, const tn_kv_cache *caches);

#endif
