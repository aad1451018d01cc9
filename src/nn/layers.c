/* The built-in layers, but for those of image.c and sequence.c. Each is a forward function, and the
 * settings that it reads. */
#include "core/memory.h"
#include "nn/module.h"

#include <inttypes.h>
#include <string.h>
#include <tenon/tenon.h>

tn_module *tn_new_layer(tn_forward_fn *forward, const void *settings, size_t size) {
    void *copy = tn_malloc(size);
    return copy ? tn_module_new(forward, memcpy(copy, settings, size), tn_free) : NULL;
}

void tn_add_weights(tn_module *layer, tn_ints shape, int64_t bias_size) {
    tn_tensor *weight = tn_empty(shape, tn_get_default_dtype());
    tn_tensor *bias =
        bias_size == TN_NONE ? NULL : tn_empty(TN_SHAPE(bias_size), tn_dtype_of(weight));
    tn_nn_init_default(weight, bias);
    tn_module_set_parameter(layer, "weight", weight);
    if (bias)
        tn_module_set_parameter(layer, "bias", bias);
}

tn_status tn_check_probability(const char *op, double p) {
    if (p >= 0 && p <= 1)
        return TN_OK;
    return tn_fail(TN_ERROR_BAD_ARGUMENT, op, "the probability %g is not from 0 to 1", p);
}

tn_status tn_check_features(const char *op, int64_t inputs, int64_t outputs) {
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

/* Linear and embedding */

static tn_tensor *forward_linear(tn_module *self, tn_tensor *x) {
    return tn_linear(x, tn_member_handle(self, "weight"), tn_member_handle(self, "bias"));
}

tn_module *tn_nn_linear(int64_t in_features, int64_t out_features,
                        const tn_nn_linear_options *options) {
    if (tn_check_features("nn_linear", in_features, out_features))
        return NULL;
    tn_scope_begin();
    tn_module *layer = tn_module_new(forward_linear, NULL, NULL);
    tn_add_weights(layer, TN_SHAPE(out_features, in_features),
                   !options || options->bias ? out_features : TN_NONE);
    return tn_scope_end_with_object(layer);
}

static tn_tensor *forward_embedding(tn_module *self, tn_tensor *x) {
    const int64_t *padding_idx = self->context;
    return tn_padded_embedding(x, tn_member_handle(self, "weight"), *padding_idx);
}

tn_module *tn_nn_padded_embedding(int64_t num_embeddings, int64_t embedding_dim,
                                  int64_t padding_idx) {
    if (tn_check_features("nn_embedding", num_embeddings, embedding_dim))
        return NULL;
    tn_scope_begin();
    tn_module *layer = tn_new_layer(forward_embedding, &padding_idx, sizeof padding_idx);
    tn_tensor *weight =
        tn_randn(TN_SHAPE(num_embeddings, embedding_dim), tn_get_default_dtype(), NULL);
    if (padding_idx != TN_NONE && (padding_idx < -num_embeddings || padding_idx >= num_embeddings))
        tn_fail(TN_ERROR_INDEX_OUT_OF_RANGE, "nn_embedding",
                "padding_idx %" PRId64 " is not among %" PRId64 " rows", padding_idx,
                num_embeddings);
    else if (padding_idx != TN_NONE)
        tn_fill_(tn_select(weight, 0, padding_idx), 0);
    tn_module_set_parameter(layer, "weight", weight);
    return tn_scope_end_with_object(layer);
}

tn_module *tn_nn_embedding(int64_t num_embeddings, int64_t embedding_dim) {
    return tn_nn_padded_embedding(num_embeddings, embedding_dim, TN_NONE);
}

/* Normalization */

typedef struct {
    tn_dims shape; /* of the weight and the bias */
    double eps, momentum;
    int64_t groups;
} normalization;

/* Needs a scope. */
static tn_module *new_norm(const char *op, tn_forward_fn *forward, normalization settings,
                           tn_ints shape, bool weight, bool bias) {
    tn_dtype dtype = tn_get_default_dtype();
    if (tn_check_shape(op, shape, dtype, &(int64_t){0}))
        return NULL;
    tn_dims_set(&settings.shape, shape);
    tn_module *layer = tn_new_layer(forward, &settings, sizeof settings);
    if (weight)
        tn_module_set_parameter(layer, "weight", tn_ones(shape, dtype));
    if (weight && bias)
        tn_module_set_parameter(layer, "bias", tn_zeros(shape, dtype));
    return layer;
}

static tn_tensor *forward_layer_norm(tn_module *self, tn_tensor *x) {
    const normalization *settings = self->context;
    return tn_layer_norm(x, tn_dims_ints(&settings->shape), tn_member_handle(self, "weight"),
                         tn_member_handle(self, "bias"), TN_LAYER_NORM(.eps = settings->eps));
}

tn_module *tn_nn_layer_norm(tn_ints normalized_shape, const tn_nn_layer_norm_options *options) {
    const tn_nn_layer_norm_options o = options ? *options : *TN_NN_LAYER_NORM();
    tn_scope_begin();
    return tn_scope_end_with_object(new_norm("nn_layer_norm", forward_layer_norm,
                                             (normalization){.eps = o.eps}, normalized_shape,
                                             o.elementwise_affine, o.bias));
}

static tn_tensor *forward_rms_norm(tn_module *self, tn_tensor *x) {
    const normalization *settings = self->context;
    return tn_rms_norm(x, tn_dims_ints(&settings->shape), tn_member_handle(self, "weight"),
                       TN_RMS_NORM(.eps = settings->eps));
}

tn_module *tn_nn_rms_norm(tn_ints normalized_shape, const tn_nn_rms_norm_options *options) {
    const tn_nn_rms_norm_options o = options ? *options : *TN_NN_RMS_NORM();
    tn_scope_begin();
    return tn_scope_end_with_object(new_norm("nn_rms_norm", forward_rms_norm,
                                             (normalization){.eps = o.eps}, normalized_shape,
                                             o.elementwise_affine, false));
}

static tn_tensor *forward_group_norm(tn_module *self, tn_tensor *x) {
    const normalization *settings = self->context;
    return tn_group_norm(x, settings->groups, tn_member_handle(self, "weight"),
                         tn_member_handle(self, "bias"), TN_LAYER_NORM(.eps = settings->eps));
}

tn_module *tn_nn_group_norm(int64_t num_groups, int64_t num_channels,
                            const tn_nn_layer_norm_options *options) {
    const char *op = "nn_group_norm";
    const tn_nn_layer_norm_options o = options ? *options : *TN_NN_LAYER_NORM();
    if (num_groups < 1 || num_channels % num_groups) {
        tn_fail(TN_ERROR_BAD_ARGUMENT, op,
                "%" PRId64 " channels do not form %" PRId64 " equal groups", num_channels,
                num_groups);
        return NULL;
    }
    tn_scope_begin();
    return tn_scope_end_with_object(new_norm(op, forward_group_norm,
                                             (normalization){.eps = o.eps, .groups = num_groups},
                                             TN_SHAPE(num_channels), o.elementwise_affine, o.bias));
}

static tn_tensor *forward_batch_norm(tn_module *self, tn_tensor *x) {
    const normalization *settings = self->context;
    tn_tensor *mean = tn_member_handle(self, "running_mean");
    return tn_batch_norm(
        x, mean, tn_member_handle(self, "running_var"), tn_member_handle(self, "weight"),
        tn_member_handle(self, "bias"),
        TN_BATCH_NORM(.training = self->training || !mean, .momentum = settings->momentum,
                      .eps = settings->eps,
                      .num_batches_tracked = tn_member_handle(self, "num_batches_tracked")));
}

tn_module *tn_nn_batch_norm(int64_t num_features, const tn_nn_batch_norm_options *options) {
    const tn_nn_batch_norm_options o = options ? *options : *TN_NN_BATCH_NORM();
    tn_ints shape = TN_SHAPE(num_features);
    tn_scope_begin();
    tn_module *layer =
        new_norm("nn_batch_norm", forward_batch_norm,
                 (normalization){.eps = o.eps, .momentum = o.momentum}, shape, o.affine, true);
    if (o.track_running_stats) {
        tn_module_set_buffer(layer, "running_mean", tn_zeros(shape, tn_get_default_dtype()));
        tn_module_set_buffer(layer, "running_var", tn_ones(shape, tn_get_default_dtype()));
        tn_module_set_buffer(layer, "num_batches_tracked", tn_zeros(TN_NO_AXES, TN_I64));
    }
    return tn_scope_end_with_object(layer);
}

/* Layers that only call a function */

static tn_tensor *forward_flatten(tn_module *self, tn_tensor *x) {
    const int *axes = self->context;
    return tn_flatten(x, axes[0], axes[1]);
}

tn_module *tn_nn_flatten(int start_axis, int end_axis) {
    const int axes[] = {start_axis, end_axis};
    return tn_new_layer(forward_flatten, axes, sizeof axes);
}

static tn_tensor *forward_dropout(tn_module *self, tn_tensor *x) {
    const double *p = self->context;
    return tn_dropout(x, *p, self->training);
}

tn_module *tn_nn_dropout(double p) {
    return tn_check_probability("nn_dropout", p) ? NULL
                                                 : tn_new_layer(forward_dropout, &p, sizeof p);
}

typedef struct {
    int spatial;
    double p;
} channel_dropout;

static tn_tensor *forward_channel_dropout(tn_module *self, tn_tensor *x) {
    const channel_dropout *settings = self->context;
    return tn_channel_dropout(x, settings->spatial, settings->p, self->training);
}

tn_module *tn_nn_channel_dropout(int spatial, double p) {
    if (tn_check_probability("nn_channel_dropout", p))
        return NULL;
    return tn_new_layer(forward_channel_dropout, &(channel_dropout){spatial, p},
                        sizeof(channel_dropout));
}

static tn_tensor *forward_activation(tn_module *self, tn_tensor *x) {
    tn_tensor *(*const *function)(tn_tensor *) = self->context;
    return (*function)(x);
}

tn_module *tn_nn_activation(tn_tensor *(*function)(tn_tensor *x)) {
    if (function)
        return tn_new_layer(forward_activation, &function, sizeof function);
    tn_check_pointer("nn_activation", "function", NULL);
    return NULL;
}

typedef struct {
    tn_tensor *(*function)(tn_tensor *x, double setting);
    double setting;
} activation;

static tn_tensor *forward_activation_with(tn_module *self, tn_tensor *x) {
    const activation *settings = self->context;
    return settings->function(x, settings->setting);
}

tn_module *tn_nn_activation_with(tn_tensor *(*function)(tn_tensor *x, double setting),
                                 double setting) {
    if (function)
        return tn_new_layer(forward_activation_with, &(activation){function, setting},
                            sizeof(activation));
    tn_check_pointer("nn_activation_with", "function", NULL);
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

static tn_tensor *forward_prelu(tn_module *self, tn_tensor *x) {
    return tn_prelu(x, tn_member_handle(self, "weight"));
}

tn_module *tn_nn_prelu(int64_t num_parameters, double init) {
    tn_scope_begin();
    tn_module *layer = tn_module_new(forward_prelu, NULL, NULL);
    tn_module_set_parameter(layer, "weight",
                            tn_full(TN_SHAPE(num_parameters), init, tn_get_default_dtype()));
    return tn_scope_end_with_object(layer);
}
