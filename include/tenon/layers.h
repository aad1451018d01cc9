/* The built-in layers, with PyTorch's arguments, names and first values. Their parameters are made
 * in the default dtype on the current device, and are "weight" and "bias" unless it says otherwise.
 */
#ifndef TENON_LAYERS_H
#define TENON_LAYERS_H

#include <tenon/attention.h>
#include <tenon/conv.h>
#include <tenon/module.h>
#include <tenon/norm.h>
#include <tenon/recurrent.h>

/** A module that calls its children in turn. They are named "0", "1" and so on. */
TN_API tn_module *tn_nn_sequential(tn_modules layers);
/** Adds a last child to a module, named by its place. */
TN_API tn_status tn_nn_append(tn_module *sequential, tn_module *layer);

typedef struct {
    bool bias; /**< learn a value to add to each output */
} tn_nn_linear_options;
#define TN_NN_LINEAR(...) TN_OPTIONS(tn_nn_linear_options, .bias = true, __VA_ARGS__)

/** tn_linear, with a weight of shape [out_features, in_features]. */
TN_API tn_module *tn_nn_linear(int64_t in_features, int64_t out_features,
                               const tn_nn_linear_options *options);
/** tn_embedding, with a weight of shape [num_embeddings, embedding_dim] that starts as tn_randn. */
TN_API tn_module *tn_nn_embedding(int64_t num_embeddings, int64_t embedding_dim);
/** tn_padded_embedding likewise. The row `padding_idx` starts as zeros. */
TN_API tn_module *tn_nn_padded_embedding(int64_t num_embeddings, int64_t embedding_dim,
                                         int64_t padding_idx);
/** tn_quantized_linear, with `blocks` itself as the buffer "weight". The `bias`, unless it is NULL,
 * becomes a parameter. */
TN_API tn_module *tn_nn_quantized_linear(tn_tensor *blocks, tn_quant format, tn_tensor *bias);
/** tn_quantized_embedding likewise, which gives `dtype`. */
TN_API tn_module *tn_nn_quantized_embedding(tn_tensor *blocks, tn_quant format, tn_dtype dtype);

/* Convolution and pooling. A `kernel_size` has a size for each axis, or one for all. */

typedef struct {
    int64_t stride[3]; /**< all but the last are as in tn_conv_options */
    int64_t padding[3];
    int64_t dilation[3];
    int64_t groups;
    tn_pad_mode padding_mode;
    int64_t output_padding[3];
    bool bias; /**< learn a value to add to each output channel */
} tn_nn_conv_options;
#define TN_NN_CONV(...)                                                                  \
    TN_OPTIONS(tn_nn_conv_options, TN_EACH_AXIS(.stride, 1), TN_EACH_AXIS(.dilation, 1), \
               .groups = 1, .bias = true, __VA_ARGS__)

/** tn_conv1d as a layer. */
TN_API tn_module *tn_nn_conv1d(int64_t in_channels, int64_t out_channels, tn_ints kernel_size,
                               const tn_nn_conv_options *options);
/** tn_conv2d as a layer. */
TN_API tn_module *tn_nn_conv2d(int64_t in_channels, int64_t out_channels, tn_ints kernel_size,
                               const tn_nn_conv_options *options);
/** tn_conv3d as a layer. */
TN_API tn_module *tn_nn_conv3d(int64_t in_channels, int64_t out_channels, tn_ints kernel_size,
                               const tn_nn_conv_options *options);
/** tn_conv_transpose1d as a layer. */
TN_API tn_module *tn_nn_conv_transpose1d(int64_t in_channels, int64_t out_channels,
                                         tn_ints kernel_size, const tn_nn_conv_options *options);
/** tn_conv_transpose2d as a layer. */
TN_API tn_module *tn_nn_conv_transpose2d(int64_t in_channels, int64_t out_channels,
                                         tn_ints kernel_size, const tn_nn_conv_options *options);
/** tn_conv_transpose3d as a layer. */
TN_API tn_module *tn_nn_conv_transpose3d(int64_t in_channels, int64_t out_channels,
                                         tn_ints kernel_size, const tn_nn_conv_options *options);

/** tn_max_pool1d as a layer. */
TN_API tn_module *tn_nn_max_pool1d(tn_ints kernel_size, const tn_max_pool_options *options);
/** tn_max_pool2d as a layer. */
TN_API tn_module *tn_nn_max_pool2d(tn_ints kernel_size, const tn_max_pool_options *options);
/** tn_max_pool3d as a layer. */
TN_API tn_module *tn_nn_max_pool3d(tn_ints kernel_size, const tn_max_pool_options *options);
/** tn_avg_pool1d as a layer. */
TN_API tn_module *tn_nn_avg_pool1d(tn_ints kernel_size, const tn_avg_pool_options *options);
/** tn_avg_pool2d as a layer. */
TN_API tn_module *tn_nn_avg_pool2d(tn_ints kernel_size, const tn_avg_pool_options *options);
/** tn_avg_pool3d as a layer. */
TN_API tn_module *tn_nn_avg_pool3d(tn_ints kernel_size, const tn_avg_pool_options *options);
/** Any adaptive pooling as a layer: `tn_nn_adaptive_pool(tn_adaptive_avg_pool2d, TN_SHAPE(1))`. */
TN_API tn_module *tn_nn_adaptive_pool(tn_tensor *(*pool)(tn_tensor *x, tn_ints output_size),
                                      tn_ints output_size);
/** tn_interpolate as a layer. */
TN_API tn_module *tn_nn_upsample(const tn_interpolate_options *options);

/* Normalization. A weight starts as ones, and a bias as zeros. */

typedef struct {
    double eps;              /**< added to the variance */
    bool elementwise_affine; /**< learn a weight */
    bool bias;               /**< and with it a bias */
} tn_nn_layer_norm_options;
#define TN_NN_LAYER_NORM(...)                                                                   \
    TN_OPTIONS(tn_nn_layer_norm_options, .eps = 1e-5, .elementwise_affine = true, .bias = true, \
               __VA_ARGS__)

/** tn_layer_norm as a layer. */
TN_API tn_module *tn_nn_layer_norm(tn_ints normalized_shape,
                                   const tn_nn_layer_norm_options *options);
/** tn_group_norm as a layer, with the options of a layer norm. */
TN_API tn_module *tn_nn_group_norm(int64_t num_groups, int64_t num_channels,
                                   const tn_nn_layer_norm_options *options);

typedef struct {
    double eps;              /**< as in tn_rms_norm_options */
    bool elementwise_affine; /**< learn a weight */
} tn_nn_rms_norm_options;
#define TN_NN_RMS_NORM(...) \
    TN_OPTIONS(tn_nn_rms_norm_options, .eps = NAN, .elementwise_affine = true, __VA_ARGS__)

/** tn_rms_norm as a layer. */
TN_API tn_module *tn_nn_rms_norm(tn_ints normalized_shape, const tn_nn_rms_norm_options *options);

typedef struct {
    double eps; /**< these two are as in tn_batch_norm_options */
    double momentum;
    bool affine;              /**< learn a weight and a bias */
    bool track_running_stats; /**< else evaluation uses the batch's own statistics too */
} tn_nn_batch_norm_options;
#define TN_NN_BATCH_NORM(...)                                                          \
    TN_OPTIONS(tn_nn_batch_norm_options, .eps = 1e-5, .momentum = 0.1, .affine = true, \
               .track_running_stats = true, __VA_ARGS__)

/** tn_batch_norm as a layer, for any number of spatial axes. Its buffers are "running_mean",
 * "running_var" and "num_batches_tracked". */
TN_API tn_module *tn_nn_batch_norm(int64_t num_features, const tn_nn_batch_norm_options *options);

/* Sequences */

/** tn_rnn as a layer, from a state of zeros. Its parameters are "weight_ih_l0",
 * "bias_hh_l1_reverse" and so on. It drops values in training mode alone. */
TN_API tn_module *tn_nn_rnn(tn_rnn_kind kind, int64_t input_size, int64_t hidden_size,
                            const tn_rnn_options *options);
/** tn_forward of such a layer, from a state and to the next, as in tn_rnn. */
TN_API tn_tensor *tn_nn_rnn_forward(tn_module *rnn, tn_tensor *x, tn_rnn_state *state);

typedef struct {
    int64_t num_kv_heads; /**< these four are as in tn_multi_head_options */
    bool batch_first;
    bool is_causal;
    const tn_rope_options *rope; /**< it is copied */
    double dropout;              /**< the probability of dropping each weight, in training mode */
    bool bias;                   /**< learn a bias for each projection */
    int64_t kdim, vdim;          /**< the features of a key and a value; TN_NONE for embed_dim */
} tn_nn_attention_options;
#define TN_NN_ATTENTION(...)                                                                    \
    TN_OPTIONS(tn_nn_attention_options, .num_kv_heads = TN_NONE, .bias = true, .kdim = TN_NONE, \
               .vdim = TN_NONE, __VA_ARGS__)

/** tn_multi_head_attention of a sequence to itself, as a layer. Its parameters are those of
 * tn_attention_weights, with the last two in a child "out_proj". Given a child "cache" from
 * tn_nn_kv_cache, it attends to the earlier calls' tokens too. */
TN_API tn_module *tn_nn_multihead_attention(int64_t embed_dim, int64_t num_heads,
                                            const tn_nn_attention_options *options);
/** tn_forward of such a layer, on three sequences and with masks that may be NULL. */
TN_API tn_tensor *tn_nn_attend(tn_module *attention, tn_tensor *query, tn_tensor *key,
                               tn_tensor *value, tn_tensor *attn_mask, tn_tensor *key_padding_mask);

/** A module that owns an empty tn_kv_cache, as the buffers "keys", "values" and "position". They
 * are not in its state dictionary. Setting the position to 0 empties it again. */
TN_API tn_module *tn_nn_kv_cache(int64_t batch, int64_t heads, int64_t capacity, int64_t features);
/** The tensors of such a module, lent until they are replaced; NULLs after an error. */
TN_API tn_kv_cache tn_nn_cache_of(const tn_module *cache);

/* Layers that only call a function */

/** tn_flatten as a layer. The axes 1 and -1 keep the batch axis alone. */
TN_API tn_module *tn_nn_flatten(int start_axis, int end_axis);
/** In training mode, zeroes each value with probability `p` and scales the rest by 1 / (1 - p). */
TN_API tn_module *tn_nn_dropout(double p);
/** tn_channel_dropout likewise. */
TN_API tn_module *tn_nn_channel_dropout(int spatial, double p);
/** Any function of one tensor as a layer: `tn_nn_activation(tn_softplus)`. */
TN_API tn_module *tn_nn_activation(tn_tensor *(*function)(tn_tensor *x));
/** Likewise one that takes a number too: `tn_nn_activation_with(tn_leaky_relu, 0.2)`. */
TN_API tn_module *tn_nn_activation_with(tn_tensor *(*function)(tn_tensor *x, double setting),
                                        double setting);
/** tn_relu as a layer. */
TN_API tn_module *tn_nn_relu(void);
/** tn_gelu as a layer. GPT-2 uses `tn_nn_activation(tn_gelu_tanh)`. */
TN_API tn_module *tn_nn_gelu(void);
/** tn_tanh as a layer. */
TN_API tn_module *tn_nn_tanh(void);
/** tn_sigmoid as a layer. */
TN_API tn_module *tn_nn_sigmoid(void);
/** tn_prelu as a layer, with `num_parameters` slopes that start as `init`. */
TN_API tn_module *tn_nn_prelu(int64_t num_parameters, double init);

#endif
