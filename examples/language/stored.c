/* Layers made of a checkpoint's weights. */
#include "checkpoint.h"

enum { MOST_JOINED = 8 };

typedef struct {
    char text[256];
} full_name;

static full_name name_of(const char *layer, const char *part) {
    full_name name;
    snprintf(name.text, sizeof name.text, "%s.%s", layer, part);
    return name;
}

static bool has(const checkpoint *files, const char *layer, const char *part) {
    return tn_dict_find(files->weights, name_of(layer, part).text);
}

static tn_quant format_of(const checkpoint *files, const char *layer) {
    return tn_dict_quant(files->weights, name_of(layer, "weight").text);
}

/* A copy of that part of each layer, one above the other. */
static tn_tensor *copy_of(const checkpoint *files, const char *const *layers, const char *part,
                          bool widen) {
    tn_scope_begin();
    tn_tensor *parts[MOST_JOINED];
    int count = 0;
    for (; count < MOST_JOINED && layers[count]; count++) {
        full_name name = name_of(layers[count], part);
        tn_tensor *stored = tn_dict_get(files->weights, name.text);
        tn_quant format = tn_dict_quant(files->weights, name.text);
        parts[count] = !format ? tn_astype(stored, TN_F32)
                       : widen ? tn_dequantize(stored, format, TN_F32)
                               : stored;
    }
    tn_tensor *joined = count == 1 ? tn_copy(parts[0]) : tn_concat((tn_tensors){parts, count}, 0);
    return tn_scope_end_with(tn_to(joined, tn_current_device()));
}

static tn_tensor *bias_of(const checkpoint *files, const char *const *layers) {
    return has(files, layers[0], "bias") ? copy_of(files, layers, "bias", true) : NULL;
}

static tn_module *new_layer(tn_forward_fn *forward, tn_tensor *weight, tn_tensor *bias) {
    tn_module *layer = tn_module_new(forward, NULL, NULL);
    tn_module_set_parameter(layer, "weight", weight);
    if (bias)
        tn_module_set_parameter(layer, "bias", bias);
    return layer;
}

static tn_tensor *linear(tn_module *self, tn_tensor *x) {
    return tn_linear(x, tn_module_tensor(self, "weight"), NULL);
}

static tn_tensor *affine(tn_module *self, tn_tensor *x) {
    return tn_linear(x, tn_module_tensor(self, "weight"), tn_module_tensor(self, "bias"));
}

static tn_tensor *embed(tn_module *self, tn_tensor *tokens) {
    return tn_embedding(tokens, tn_module_tensor(self, "weight"));
}

static tn_tensor *side_by_side(tn_module *self, tn_tensor *x) {
    tn_tensor *first = tn_forward(tn_module_child(self, "first"), x);
    return tn_concat(TN_TENSORS(first, tn_forward(tn_module_child(self, "rest"), x)), -1);
}

static tn_module *new_linear(tn_tensor *weight, tn_quant format, tn_tensor *bias) {
    return format ? tn_nn_quantized_linear(weight, format, bias)
                  : new_layer(bias ? affine : linear, weight, bias);
}

tn_module *stored_layer(const checkpoint *files, const char *name, tn_forward_fn *forward) {
    const char *names[] = {name, NULL};
    return new_layer(forward, copy_of(files, names, "weight", true), bias_of(files, names));
}

tn_module *stored_embedding(const checkpoint *files, const char *name) {
    tn_tensor *weight = copy_of(files, (const char *[]){name, NULL}, "weight", false);
    tn_quant format = format_of(files, name);
    return format ? tn_nn_quantized_embedding(weight, format, TN_F32)
                  : new_layer(embed, weight, NULL);
}

tn_module *stored_linear(const checkpoint *files, const char *name) {
    return stored_linears(files, (const char *[]){name, NULL});
}

/* Weights of one kind make one product. */
tn_module *stored_linears(const checkpoint *files, const char *const *names) {
    tn_quant format = format_of(files, names[0]);
    const char *const *other = names + 1;
    while (*other && format_of(files, *other) == format &&
           has(files, *other, "bias") == has(files, names[0], "bias"))
        other++;
    if (!*other)
        return new_linear(copy_of(files, names, "weight", false), format, bias_of(files, names));
    tn_module *both = tn_module_new(side_by_side, NULL, NULL);
    tn_module_set_child(both, "first", stored_linear(files, names[0]));
    tn_module_set_child(both, "rest", stored_linears(files, names + 1));
    return both;
}

tn_module *stored_head(const checkpoint *files, const char *name, tn_module *embedding) {
    if (has(files, "lm_head", "weight") ||
        json_is_false(json_object_get(files->config, "tie_word_embeddings")))
        return stored_linear(files, "lm_head");
    return new_linear(tn_module_tensor(embedding, "weight"), format_of(files, name), NULL);
}
