/* Modules: layers and models that own named parameters, under PyTorch's names. A constructor
 * returns NULL after raising, and every function takes NULL as an error, so a nested construction
 * needs one check. Threads may call one module at once; changing it needs the caller's lock. */
#ifndef TENON_NN_H
#define TENON_NN_H

#include <tenon/conv.h>
#include <tenon/io.h>

/** A counted handle: a forward function, with named parameters, buffers and child modules. */
typedef struct tn_module tn_module;

/** A borrowed list of modules, passed by value. */
typedef struct {
    tn_module *const *values;
    int count;
} tn_modules;

/** A list written in place. GCC and Clang make its entries from left to right, so a seed gives the
 * same weights under both. */
#define TN_MODULES(...)                              \
    ((tn_modules){(tn_module *const[]){__VA_ARGS__}, \
                  (int)(sizeof((tn_module *[]){__VA_ARGS__}) / sizeof(tn_module *))})

/** The module's result for `x`. It runs in a scope of its own, which frees its temporaries. */
TN_API tn_tensor *tn_forward(tn_module *module, tn_tensor *x);
/** Puts a module and all below it in training mode, in which a new one starts. */
TN_API tn_status tn_train(tn_module *module);
/** Puts a module and all below it in evaluation mode, in which dropout does nothing. */
TN_API tn_status tn_eval(tn_module *module);
/** Whether the module is in training mode. */
TN_API bool tn_is_training(const tn_module *module);

/** The parameters of a module and all below it, with tied weights once. The list is lent for as
 * long as the module lives and its parameters stay the same tensors. */
TN_API tn_tensors tn_parameters(tn_module *module);
/** Those parameters in a new dictionary, under names such as "0.weight". */
TN_API tn_dict *tn_named_parameters(const tn_module *module);
/** A new dictionary of detached views of the parameters and buffers, for tn_save. A tied weight is
 * there under each of its names. */
TN_API tn_dict *tn_state_dict(const tn_module *module);
/** Copies values into the parameters and buffers, converting their dtype. The error lists the names
 * that are missing, unexpected or misshapen, and then nothing has changed. */
TN_API tn_status tn_load_state_dict(tn_module *module, const tn_dict *state);
/** tn_load_state_dict into any named tensors. Unless `strict`, names on one side alone are skipped.
 */
TN_API tn_status tn_load_state_into(const tn_dict *targets, const tn_dict *state, bool strict);

/* Layers. Their parameters are "weight" and "bias", in the default dtype. */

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

typedef struct {
    int64_t stride[2]; /**< these four are as in tn_conv2d_options */
    int64_t padding[2];
    int64_t dilation[2];
    int64_t groups;
    bool bias; /**< learn a value to add to each output channel */
} tn_nn_conv2d_options;
#define TN_NN_CONV2D(...)                                                               \
    TN_OPTIONS(tn_nn_conv2d_options, .stride = {1, 1}, .dilation = {1, 1}, .groups = 1, \
               .bias = true, __VA_ARGS__)

/** tn_conv2d. `kernel_size` is a height and a width, or one size for both. */
TN_API tn_module *tn_nn_conv2d(int64_t in_channels, int64_t out_channels, tn_ints kernel_size,
                               const tn_nn_conv2d_options *options);
/** tn_max_pool2d as a layer. */
TN_API tn_module *tn_nn_max_pool2d(tn_ints kernel_size, const tn_max_pool2d_options *options);
/** tn_avg_pool2d as a layer. */
TN_API tn_module *tn_nn_avg_pool2d(tn_ints kernel_size, const tn_avg_pool2d_options *options);

typedef struct {
    double eps;              /**< added to the variance */
    bool elementwise_affine; /**< learn a weight, which starts as ones */
    bool bias;               /**< and with it a bias, which starts as zeros */
} tn_nn_layer_norm_options;
#define TN_NN_LAYER_NORM(...)                                                                   \
    TN_OPTIONS(tn_nn_layer_norm_options, .eps = 1e-5, .elementwise_affine = true, .bias = true, \
               __VA_ARGS__)

/** tn_layer_norm as a layer. */
TN_API tn_module *tn_nn_layer_norm(tn_ints normalized_shape,
                                   const tn_nn_layer_norm_options *options);
/** tn_embedding, with a weight of shape [num_embeddings, embedding_dim] that starts as tn_randn. */
TN_API tn_module *tn_nn_embedding(int64_t num_embeddings, int64_t embedding_dim);
/** tn_flatten as a layer. The axes 1 and -1 keep the batch axis alone. */
TN_API tn_module *tn_nn_flatten(int start_axis, int end_axis);
/** In training mode, zeroes each value with probability `p` and scales the rest by 1 / (1 - p). */
TN_API tn_module *tn_nn_dropout(double p);
/** Any function of one tensor as a layer: `tn_nn_activation(tn_softplus)`. */
TN_API tn_module *tn_nn_activation(tn_tensor *(*function)(tn_tensor *x));
/** tn_relu as a layer. */
TN_API tn_module *tn_nn_relu(void);
/** tn_gelu as a layer. GPT-2 uses `tn_nn_activation(tn_gelu_tanh)`. */
TN_API tn_module *tn_nn_gelu(void);
/** tn_tanh as a layer. */
TN_API tn_module *tn_nn_tanh(void);
/** tn_sigmoid as a layer. */
TN_API tn_module *tn_nn_sigmoid(void);

/** Draws a linear or convolution layer's weight, and then its bias unless that is NULL, in place as
 * PyTorch does: uniformly within 1 / sqrt(fan in) of 0, from the default generator. The fan in is
 * the product of the weight's sizes after the first. */
TN_API tn_status tn_nn_init_default(tn_tensor *weight, tn_tensor *bias);

/* Modules of your own. */

/** What a module computes. It runs inside a scope, on an `x` that is neither NULL nor an error. */
typedef tn_tensor *tn_forward_fn(tn_module *self, tn_tensor *x);

/** A module with nothing in it yet. `forward` is NULL in one that only holds others. `release`, if
 * given, is called on `context` once: when the module is gone or this call fails. */
TN_API tn_module *tn_module_new(tn_forward_fn *forward, void *context, void (*release)(void *));
/** The context that the module was made with. */
TN_API void *tn_module_context(const tn_module *module);
/** Makes a leaf require a gradient, and adds it or replaces the parameter of that name. A name is
 * not empty and has no dot. Giving one tensor to two modules ties their weights. */
TN_API tn_status tn_module_set_parameter(tn_module *module, const char *name, tn_tensor *t);
/** Likewise for a buffer: a tensor that is saved with the module, but not trained. */
TN_API tn_status tn_module_set_buffer(tn_module *module, const char *name, tn_tensor *t);
/** Likewise for a child, which must not contain `module`. */
TN_API tn_status tn_module_set_child(tn_module *module, const char *name, tn_module *child);
/** The parameter or buffer at a path such as "weight" or "0.bias", lent until it is replaced. NULL,
 * and an error, if there is none. */
TN_API tn_tensor *tn_module_tensor(const tn_module *module, const char *path);
/** Likewise the module at a path such as "encoder" or "blocks.2". */
TN_API tn_module *tn_module_child(const tn_module *module, const char *path);

#endif
