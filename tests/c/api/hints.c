/* What arguments must be like for a call to succeed, where chance alone seldom finds that.
 *
 * A row names functions and parameters by shell patterns, and the first that fits counts. Its hint
 * has alternatives between bars, of which a call takes the same one in each row. Sizes are products
 * such as `3`, `n` or `2hk`, in the theme's letters. `*` is the theme's shape, `~` its second half,
 * and `_` stands for NULL or TN_NONE. Commas part the tensors of a list. */
#include "api.h"

#include <ctype.h>
#include <fnmatch.h>
#include <string.h>

#define OPTIMIZERS "sgd|adam*|rmsprop|adagrad|muon|lbfgs|optimizer_*|*grad_norm|clip_*|dist_repl*"
#define SAVED "saved.npy|saved.npz|saved.safetensors|saved.index.json"

typedef struct {
    const char *functions, *parameters, *hint;
} row;

/* clang-format off */
static const row rows[] = {
    /* Convolution and pooling */
    {"*conv*1d|*pool1d",      "x|input",        "b gc 5|gc 4w"},
    {"*conv*3d|*pool3d",      "x|input",        "b gc 3 4 3|gc 3 3 4"},
    {"*conv*2d|*pool*|*interpolate|nn_upsample|*channel_dropout", "x|input", "b gc 3h 5|2 gc 4 3w"},
    {"conv1d",                "weight",         "go c 2"},
    {"conv2d",                "weight",         "go c 3 3|go c 1 1|go c 2 3"},
    {"conv3d",                "weight",         "go c 2 1 2"},
    {"conv_transpose1d",      "weight",         "gc o 2"},
    {"conv_transpose2d",      "weight",         "gc o 3 3|gc o 1 2"},
    {"conv_transpose3d",      "weight",         "gc o 2 1 2"},
    {"conv*",                 "bias",           "go|_"},
    {"*conv*",                "groups",         "g"},
    {"*conv*",                "in_channels",    "gc"},
    {"*conv*",                "out_channels",   "go"},
    {"*",                     "kernel_size|output_size", "2|3|1"},
    {"interpolate|nn_upsample", "size",         "k|k 2|"},
    {"interpolate|nn_upsample", "scale_factor", "0|0|1.5"},
    {"*channel_dropout",      "spatial",        "2"},

    /* Attention and recurrence */
    {"scaled_dot*",           "query",          "b h 3l e|b h l e"},
    {"cached_attention",      "query",          "b gh l e"},
    {"scaled_dot*|cached_attention", "key|value", "b h l e"},
    {"scaled_dot*",           "attn_mask",      "mask: 3l l|l|_"},
    {"*cache*",               "keys|values",    "b h 3l e"},
    {"*cache*|multi_head*",   "position",       "index:"},
    {"multi_head*|nn_attend|nn_multihead*", "query|key|value|input", "l l 2he"},
    {"multi_head*",           "in_proj_weight", "6he 2he|_"},
    {"multi_head*",           "?_proj_weight",  "_|2he 2he"},
    {"multi_head*",           "in_proj_bias",   "6he"},
    {"multi_head*",           "out_proj_weight", "2he 2he"},
    {"multi_head*",           "out_proj_bias",  "2he"},
    {"multi_head*",           "keys|values",    "l h 3l 2e"},
    {"multi_head*|nn_attend", "*_mask",         "mask: l l|_|l l"},
    {"*",                     "num_heads",      "h"},
    {"*",                     "embed_dim",      "2he"},
    {"rope",                  "x",              "b l 2e"},
    {"rope",                  "positions",      "index: l|l|_"},
    {"*",                     "frequencies",    "_|_|e"},
    {"rnn*|nn_rnn",           "kind",           "0|1|2|3"},
    {"rnn|nn_rnn*",           "x|input",        "t t i"},
    {"rnn_cell",              "x",              "t i"},
    {"rnn*",                  "weights",        "h i,h h,h,h|h i,h h,h,h|4h i,4h h,4h,4h|"
                                                "3h i,3h h,3h,3h"},
    {"rnn|nn_rnn_forward",    "hidden",         "1 t h|_|1 t h"},
    {"rnn_cell",              "hidden",         "t h|_|t h"},
    {"rnn",                   "cell",           "_|_|1 t h|_"},
    {"*",                     "cell",           "_"},
    {"nn_rnn",                "input_size",     "i"},

    /* Layers, norms and losses */
    {"*quantized*|dequantize", "blocks",        "bytes:o 34|bytes:o 18|bytes:o 144|bytes:o 210"},
    {"*quant*",               "format",         "5|1|6|8"},
    {"quantize|*quantized_linear", "x|input",   "b 32|32|b 256|b 256"},
    {"*linear",               "weight",         "o z"},
    {"*linear",               "bias",           "o|_"},
    {"nn_*",                  "in_features|num_features|num_parameters", "z"},
    {"*embedding",            "indices|input",  "index: *"},
    {"*embedding",            "weight",         "2n d"},
    {"*batch_norm|*group_norm|prelu", "x|input", "2b z h|3b z"},
    {"*norm|prelu",           "weight|bias|running_*", "z|z|z|_"},
    {"*norm",                 "normalized_shape|num_channels", "z"},
    {"*group_norm",           "num_groups",     "1|z"},
    {"batch_norm",            "num_batches_tracked", "index:"},
    {"nll_loss|cross_entropy", "log_probs|logits", "b 2c|b 2c h|b 2c"},
    {"nll_loss|cross_entropy", "labels|targets", "index: b|index: b h|positive: b 2c"},
    {"nll_loss|cross_entropy", "weight",        "positive: 2c|_"},
    {"binary*|kl_div|bernoulli|multinomial", "probabilities|target|weights", "positive: *"},
    {"glu|complex_from_pairs", "x",             "~ 2"},
    {"nn_init_dirac|nn_init_default", "t|weight", "o c 3"},
    {"nn_init_default",       "bias",           "o"},
    {"nn_calculate_gain",     "nonlinearity",   "relu|leaky_relu|tanh|conv2d"},
    {"*",                     "low",            "0"},

    /* Products and linear algebra */
    {"matmul",                "a",              "~ m k|k"},
    {"matmul",                "b",              "~ k n|k n|k"},
    {"outer",                 "a|b",            "m"},
    {"tensordot",             "*_axes",         "-1|0|"},
    {"einsum",                "subscripts",     "ij,jk->ik|ii->i|...i,...i|ij,jk,kl|ab,cb,ca->"},
    {"einsum",                "operands",       "m k,k n|n n|* k,k|m k,k n,n m|m k,n k,n m"},
    {"einsum_labels",         "result",         "0|0 1|"},
    {"linalg_cross",          "a|b",            "~ 3"},
    {"linalg_cross",          "axis",           "-1"},
    {"linalg_*",              "b",              "~ n k|n"},
    {"linalg_*rank|linalg_pinv|linalg_lstsq", "rtol", "_|positive:"},
    {"linalg_*",              "x|a",            "definite: ~ n n|definite: n n|~ n m"},

    /* Indices */
    {"take|index_add|repeat_each", "indices|repeats", "index: z"},
    {"bincount|searchsorted", "x|sorter",       "index: z"},
    {"bincount|searchsorted", "weights|sorted", "z"},
    {"take_along_axis|gather|scatter*", "indices", "index: *"},
    {"one_hot",               "labels",         "index: *"},
    {"*",                     "mask|condition", "mask: *"},
    {"?et_element*",          "position",       "0|-1 0|0 0 0"},
    {"split_with_sizes",      "sizes",          "z 0|1 1"},
    {"meshgrid",              "vectors",        "m,n|m,n,k"},
    {"diff",                  "prepend|append", "_|*"},
    {"fft_*",                 "s",              "|3|-1 4"},

    /* Derivatives and training */
    {"backward|replicas_set_weight", "loss|weight", "leaf:"},
    {"autograd_*",            "outputs|inputs", "leaf:|leaf: 1,leaf:"},
    {"autograd_*",            "seeds",          "_|1,"},
    {"func_*",                "argnums",        "0|0 1"},
    {"func_vmap",             "*_axes",         "0|-1"},
    {"func_*|invoke*|gradcheck|function_*|compile", "primals|tangents|inputs|input", "2 m,2 m"},
    {"set_grad|grad|register_hook|retain_grad|module_set_parameter", "t", "leaf: *"},
    {OPTIMIZERS,              "parameters",     "leaf: m n,leaf: n k|leaf: m n,leaf: k"},
    {"optimizer_*",           "name",           "lr|eps|weight_decay|maximize|momentum"},
    {"optimizer_*",           "group",          "0"},
    {"set_rng_state",         "state",          "words: 2"},
    {"formula_new",           "text",           "x: x * tanh(softplus(x))|x: round(x); d/dx = 1|"
                                                "x: y = clip(x, 0, 1) ** 2\nwhere(x < y, y, -x)"},
    {"formula_*",             "inputs|input",   "*"},

    /* Names and files */
    {"module_child",          "path",           "0|1|2"},
    {"module_tensor",         "path",           "0.weight|weight|1.running_mean"},
    {"load_idx",              "path",           "images.idx"},
    {"save_png",              "image",          "bytes: h w 3|bytes: h w"},
    {"*save*",                "path",           SAVED},
    {"*",                     "path",           "old.npy|old.npz|old.safetensors|old.index.json"},
    {"device_named",          "name",           "cpu|cuda:1|opencl|meta"},
    {"quant_named",           "name",           "Q4_K|Q8_0"},
    {"compute_devices",       "kind",           "program|matmul|sort"},
    {"*",                     "prefix",         "w|0.|"},
    {"*",                     "input",          "b z"},
};

/* Each of these says how much work to do, or how many results to give. */
static const row bounded[] = {
    {"*", "num_layers|ns_steps|max_iter|max_eval|sections|chunks|indent|input|count_of_*", NULL},
    {"unstack|*rnn*|*string|*print", "x|t", NULL},
};
/* clang-format on */

bool name_matches(const char *pattern, const char *name) {
    for (size_t length; *pattern; pattern += length + (pattern[length] == '|')) {
        char one[64];
        for (length = 0; pattern[length] && pattern[length] != '|' && length < sizeof one - 1;
             length++)
            one[length] = pattern[length];
        one[length] = 0;
        if ((*one == *name || !isalnum(*one)) && fnmatch(one, name, 0) == 0)
            return true;
    }
    return false;
}

const char *hint_for(const char *name) {
    enum { ROWS = sizeof rows / sizeof *rows };
    static const char *function;
    static bool applies[ROWS];
    if (function != theme.function)
        for (int i = 0; i < ROWS; i++)
            applies[i] = name_matches(rows[i].functions, function = theme.function);
    for (int i = 0; i < ROWS; i++) {
        if (!applies[i] || !name_matches(rows[i].parameters, name))
            continue;
        const char *hint = rows[i].hint;
        int count = 1;
        for (const char *c = hint; *c; c++)
            count += *c == '|';
        for (int skipped = theme.variant % count; skipped--;)
            hint = strchr(hint, '|') + 1;
        return hint;
    }
    return NULL;
}

bool is_bounded(const char *name) {
    for (size_t i = 0; i < sizeof bounded / sizeof *bounded; i++)
        if (name_matches(bounded[i].functions, theme.function) &&
            name_matches(bounded[i].parameters, name))
            return true;
    return false;
}
