/* The built-in layers. Each is a forward function, and the settings that it reads. */
#include "core/memory.h"
#include "nn/module.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <tenon/tenon.h>

/* A module whose context is a copy of `settings`. */
static tn_module *new_layer(tn_forward_fn *forward, const void *settings, size_t size) {
    void *copy = tn_malloc(size);
    return copy ? tn_module_new(forward, memcpy(copy, settings, size), tn_free) : NULL;
}

/* Weights */

static void draw_uniform(tn_tensor *t, double bound) {
    if (!tn_is_meta(t))
        tn_set_value(t, tn_uniform(tn_shape(t), -bound, bound, t->dtype, NULL));
}

tn_status tn_nn_init_default(tn_tensor *weight, tn_tensor *bias) {
    const char *op = "nn_init_default";
    TN_TRY(tn_check_tensors(op, TN_TENSORS(weight, bias ? bias : weight)));
    if (weight->rank < 2)
        return tn_fail(TN_ERROR_WRONG_RANK, op, "a weight of shape %s has no fan in",
                       TN_SHAPE_TEXT(weight));
    double fan_in = 1;
    for (int axis = 1; axis < weight->rank; axis++)
        fan_in *= (double)weight->shape[axis];
    double bound = fan_in > 0 ? 1 / sqrt(fan_in) : 0;
    tn_scope_begin();
    draw_uniform(weight, bound);
    if (bias)
        draw_uniform(bias, bound);
    return tn_scope_end_status();
}

/* Gives a layer a drawn weight of `shape`, and a bias for its first axis. */
static void add_weights(tn_module *layer, tn_ints shape, bool has_bias) {
    tn_tensor *weight = tn_empty(shape, tn_get_default_dtype());
    tn_tensor *bias = has_bias ? tn_empty(TN_SHAPE(shape.values[0]), tn_dtype_of(weight)) : NULL;
    tn_nn_init_default(weight, bias);
    tn_module_set_parameter(layer, "weight", weight);
    if (bias)
        tn_module_set_parameter(layer, "bias", bias);
}

static tn_status check_sizes(const char *op, int64_t inputs, int64_t outputs) {
    if (inputs >= 0 && outputs >= 0)
        return TN_OK;
    return tn_fail(TN_ERROR_BAD_ARGUMENT, op,
                   "%" PRId64 " inputs and %" PRId64 " outputs: neither may be negative", inputs,
                   outputs);
}

/* Sequential */

static tn_tensor *forward_sequential(tn_module *self, tn_tensor *x) {
    tn_retain(x);
    for (size_t i = 0; i < self->count; i++)
        if (self->members[i].kind == TN_MEMBER_CHILD) {
            tn_tensor *input = x;
            x = tn_claim(tn_forward(self->members[i].handle, input));
            tn_release(input); /* now, and not when the last layer is done */
        }
    return tn_result(x);
}

tn_module *tn_nn_sequential(tn_modules layers) {
    if (layers.count > 0 && tn_check_pointer("nn_sequential", "layers", layers.values))
        return NULL;
    tn_scope_begin();
    tn_module *sequential = tn_module_new(forward_sequential, NULL, NULL);
    for (int i = 0; i < layers.count; i++)
        tn_nn_append(sequential, layers.values[i]);
    return tn_scope_end_with_object(sequential);
}

/* Linear and convolution */

static tn_tensor *forward_linear(tn_module *self, tn_tensor *x) {
    return tn_linear(x, tn_member_handle(self, "weight"), tn_member_handle(self, "bias"));
}

tn_module *tn_nn_linear(int64_t in_features, int64_t out_features,
                        const tn_nn_linear_options *options) {
    if (check_sizes("nn_linear", in_features, out_features))
        return NULL;
    tn_scope_begin();
    tn_module *layer = tn_module_new(forward_linear, NULL, NULL);
    add_weights(layer, TN_SHAPE(out_features, in_features), !options || options->bias);
    return tn_scope_end_with_object(layer);
}

static tn_status read_kernel_size(const char *op, tn_ints size, int64_t pair[2]) {
    TN_TRY(tn_check_ints(op, size));
    if (size.count < 1 || size.count > 2 || size.values[0] < 1 || size.values[size.count - 1] < 1)
        return tn_fail(TN_ERROR_BAD_ARGUMENT, op, "kernel_size %s is not one or two positive sizes",
                       tn_ints_text(size).text);
    pair[0] = size.values[0];
    pair[1] = size.values[size.count - 1];
    return TN_OK;
}

static tn_status check_groups(int64_t in_channels, int64_t out_channels, int64_t groups) {
    TN_TRY(check_sizes("nn_conv2d", in_channels, out_channels));
    if (groups > 0 && in_channels % groups == 0 && out_channels % groups == 0)
        return TN_OK;
    return tn_fail(TN_ERROR_BAD_ARGUMENT, "nn_conv2d",
                   "%" PRId64 " input and %" PRId64 " output channels do not form %" PRId64
                   " equal groups",
                   in_channels, out_channels, groups);
}

static tn_tensor *forward_conv2d(tn_module *self, tn_tensor *x) {
    return tn_conv2d(x, tn_member_handle(self, "weight"), tn_member_handle(self, "bias"),
                     self->context);
}

tn_module *tn_nn_conv2d(int64_t in_channels, int64_t out_channels, tn_ints kernel_size,
                        const tn_nn_conv2d_options *options) {
    const tn_nn_conv2d_options given = options ? *options : *TN_NN_CONV2D();
    int64_t kernel[2] = {0};
    if (check_groups(in_channels, out_channels, given.groups) ||
        read_kernel_size("nn_conv2d", kernel_size, kernel))
        return NULL;
    const tn_conv2d_options settings = {.stride = {given.stride[0], given.stride[1]},
                                        .padding = {given.padding[0], given.padding[1]},
                                        .dilation = {given.dilation[0], given.dilation[1]},
                                        .groups = given.groups};
    tn_scope_begin();
    tn_module *layer = new_layer(forward_conv2d, &settings, sizeof settings);
    add_weights(layer, TN_SHAPE(out_channels, in_channels / given.groups, kernel[0], kernel[1]),
                given.bias);
    return tn_scope_end_with_object(layer);
}

/* Normalization and embedding */

typedef struct {
    tn_dims shape;
    tn_layer_norm_options options;
} normalization;

static tn_tensor *forward_layer_norm(tn_module *self, tn_tensor *x) {
    const normalization *settings = self->context;
    return tn_layer_norm(x, tn_dims_ints(&settings->shape), tn_member_handle(self, "weight"),
                         tn_member_handle(self, "bias"), &settings->options);
}

tn_module *tn_nn_layer_norm(tn_ints normalized_shape, const tn_nn_layer_norm_options *options) {
    const tn_nn_layer_norm_options given = options ? *options : *TN_NN_LAYER_NORM();
    tn_dtype dtype = tn_get_default_dtype();
    if (tn_check_shape("nn_layer_norm", normalized_shape, dtype, &(int64_t){0}))
        return NULL;
    normalization settings = {.options = {given.eps}};
    tn_dims_set(&settings.shape, normalized_shape);
    tn_scope_begin();
    tn_module *layer = new_layer(forward_layer_norm, &settings, sizeof settings);
    if (given.elementwise_affine)
        tn_module_set_parameter(layer, "weight", tn_ones(normalized_shape, dtype));
    if (given.elementwise_affine && given.bias)
        tn_module_set_parameter(layer, "bias", tn_zeros(normalized_shape, dtype));
    return tn_scope_end_with_object(layer);
}

static tn_tensor *forward_embedding(tn_module *self, tn_tensor *x) {
    return tn_embedding(x, tn_member_handle(self, "weight"));
}

tn_module *tn_nn_embedding(int64_t num_embeddings, int64_t embedding_dim) {
    if (check_sizes("nn_embedding", num_embeddings, embedding_dim))
        return NULL;
    tn_scope_begin();
    tn_module *layer = tn_module_new(forward_embedding, NULL, NULL);
    tn_module_set_parameter(
        layer, "weight",
        tn_randn(TN_SHAPE(num_embeddings, embedding_dim), tn_get_default_dtype(), NULL));
    return tn_scope_end_with_object(layer);
}

/* Pooling */

typedef struct {
    int64_t kernel[2];
    union {
        tn_max_pool2d_options max;
        tn_avg_pool2d_options average;
    };
} pooling;

static tn_tensor *forward_max_pool2d(tn_module *self, tn_tensor *x) {
    const pooling *settings = self->context;
    return tn_max_pool2d(x, (tn_ints){settings->kernel, 2}, &settings->max);
}

tn_module *tn_nn_max_pool2d(tn_ints kernel_size, const tn_max_pool2d_options *options) {
    pooling settings = {.max = options ? *options : *TN_MAX_POOL2D()};
    if (read_kernel_size("nn_max_pool2d", kernel_size, settings.kernel))
        return NULL;
    return new_layer(forward_max_pool2d, &settings, sizeof settings);
}

static tn_tensor *forward_avg_pool2d(tn_module *self, tn_tensor *x) {
    const pooling *settings = self->context;
    return tn_avg_pool2d(x, (tn_ints){settings->kernel, 2}, &settings->average);
}

tn_module *tn_nn_avg_pool2d(tn_ints kernel_size, const tn_avg_pool2d_options *options) {
    pooling settings = {.average = options ? *options : *TN_AVG_POOL2D()};
    if (read_kernel_size("nn_avg_pool2d", kernel_size, settings.kernel))
        return NULL;
    return new_layer(forward_avg_pool2d, &settings, sizeof settings);
}

/* Layers that only call a function */

static tn_tensor *forward_flatten(tn_module *self, tn_tensor *x) {
    const int *axes = self->context;
    return tn_flatten(x, axes[0], axes[1]);
}

tn_module *tn_nn_flatten(int start_axis, int end_axis) {
    const int axes[] = {start_axis, end_axis};
    return new_layer(forward_flatten, axes, sizeof axes);
}

static tn_tensor *forward_dropout(tn_module *self, tn_tensor *x) {
    const double *p = self->context;
    return tn_dropout(x, *p, self->training);
}

tn_module *tn_nn_dropout(double p) {
    if (p >= 0 && p <= 1)
        return new_layer(forward_dropout, &p, sizeof p);
    tn_fail(TN_ERROR_BAD_ARGUMENT, "nn_dropout", "the probability %g is not from 0 to 1", p);
    return NULL;
}

static tn_tensor *forward_activation(tn_module *self, tn_tensor *x) {
    tn_tensor *(*const *function)(tn_tensor *) = self->context;
    return (*function)(x);
}

tn_module *tn_nn_activation(tn_tensor *(*function)(tn_tensor *x)) {
    if (function)
        return new_layer(forward_activation, &function, sizeof function);
    tn_check_pointer("nn_activation", "function", NULL);
    return NULL;
}

tn_module *tn_nn_relu(void) {
    return tn_nn_activation(tn_relu);
}

tn_module *tn_nn_gelu(void) {
    return tn_nn_activation(tn_gelu);
}

tn_module *tn_nn_tanh(void) {
    return tn_nn_activation(tn_tanh);
}

tn_module *tn_nn_sigmoid(void) {
    return tn_nn_activation(tn_sigmoid);
}
