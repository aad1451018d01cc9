/* A pretrained language model's files: a Hugging Face folder, or a GGUF file, which is translated
 * to the same settings and names. Errors are left pending in the caller's scope. */
#ifndef CHECKPOINT_H
#define CHECKPOINT_H

#include <jansson.h>
#include <tenon/tenon.h>

typedef struct {
    const char *path;
    json_t *config;        /* config.json */
    json_t *tokenizer;     /* tokenizer.json */
    json_t *stops;         /* a list of the tokens that end a text */
    json_t *chat_template; /* text, or NULL */
    tn_dict *weights; /* views of the file, without "model." or "transformer." in their names */
    bool from_gguf;
} checkpoint;

/* Close it whether or not this succeeds. */
tn_status checkpoint_open(checkpoint *files, const char *path);
void checkpoint_close(checkpoint *files);
tn_status checkpoint_read_gguf(checkpoint *files);

/* Whether `value` is that text. */
bool is_text(const json_t *value, const char *text);

/* A positive number in `settings`, which is the config or a part of it. If it is missing or null it
 * is `fallback`, or an error if that is 0. After an error it is 1. */
double positive_setting(const checkpoint *files, const json_t *settings, const char *key,
                        double fallback);
/* Likewise a whole number in the config. */
int count_setting(const checkpoint *files, const char *key, int fallback);
/* An error if the config has the key with any value but `supported`, which is JSON. */
void expect_setting(const checkpoint *files, const char *key, const char *supported);

/* Layers with copies of the weights under a name such as "h.0.ln_1", on the current device. Floats
 * become f32 parameters, and quantized weights stay as they are. */
tn_module *stored_layer(const checkpoint *files, const char *name, tn_forward_fn *forward);
tn_module *stored_embedding(const checkpoint *files, const char *name);
tn_module *stored_linear(const checkpoint *files, const char *name);
/* One layer that gives the results of several linear ones side by side. `names` ends with NULL. */
tn_module *stored_linears(const checkpoint *files, const char *const *names);
/* "lm_head", or if there is none, a linear layer that shares the weight of an embedding. */
tn_module *stored_head(const checkpoint *files, const char *name, tn_module *embedding);

#endif
