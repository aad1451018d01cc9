/* The layers that slide a window over an image, or resize it. */
#include "nn/module.h"

#include <tenon/tenon.h>

static tn_status read_sizes(const char *op, const char *what, tn_ints sizes, int spatial,
                            int64_t *values) {
    TN_TRY(tn_check_ints(op, sizes));
    bool valid = sizes.count == 1 || sizes.count == spatial;
    for (int i = 0; valid && i < spatial; i++)
        valid = (values[i] = sizes.values[i % sizes.count]) > 0;
    if (valid)
        return TN_OK;
    return tn_fail(TN_ERROR_BAD_ARGUMENT, op, "%s %s is not %s", what, tn_ints_text(sizes).text,
                   spatial == 1   ? "one positive size"
                   : spatial == 2 ? "one or two positive sizes"
                                  : "one or three positive sizes");
}

/* Convolution */

typedef struct {
    tn_tensor *(*function)(tn_tensor *, tn_tensor *, tn_tensor *, const tn_conv_options *);
    tn_conv_options options;
} convolution;

static tn_tensor *forward_conv(tn_module *self, tn_tensor *x) {
    const convolution *settings = self->context;
    return settings->function(x, tn_member_handle(self, "weight"), tn_member_handle(self, "bias"),
                              &settings->options);
}

static tn_status check_groups(const char *op, int64_t in, int64_t out, int64_t groups) {
    TN_TRY(tn_check_features(op, in, out));
    if (groups > 0 && in % groups == 0 && out % groups == 0)
        return TN_OK;
    return tn_fail(TN_ERROR_BAD_ARGUMENT, op,
                   "%lld input and %lld output channels do not form %lld equal groups",
                   (long long)in, (long long)out, (long long)groups);
}

static tn_module *new_conv(const char *op, convolution settings, int spatial, bool transposed,
                           int64_t in, int64_t out, tn_ints kernel_size,
                           const tn_nn_conv_options *options) {
    const tn_nn_conv_options o = options ? *options : *TN_NN_CONV();
    int64_t shape[5] = {0};
    if (check_groups(op, in, out, o.groups) ||
        read_sizes(op, "kernel_size", kernel_size, spatial, shape + 2))
        return NULL;
    shape[0] = transposed ? in : out;
    shape[1] = (transposed ? out : in) / o.groups;
    settings.options = (tn_conv_options){.groups = o.groups, .padding_mode = o.padding_mode};
    for (int i = 0; i < spatial; i++) {
        settings.options.stride[i] = o.stride[i];
        settings.options.padding[i] = o.padding[i];
        settings.options.dilation[i] = o.dilation[i];
        settings.options.output_padding[i] = o.output_padding[i];
    }
    tn_scope_begin();
    tn_module *layer = tn_new_layer(forward_conv, &settings, sizeof settings);
    tn_add_weights(layer, (tn_ints){shape, 2 + spatial}, o.bias ? out : TN_NONE);
    return tn_scope_end_with_object(layer);
}

#define CONVOLUTION(name, spatial, transposed)                                                  \
    tn_module *tn_nn_##name(int64_t in_channels, int64_t out_channels, tn_ints kernel_size,     \
                            const tn_nn_conv_options *options) {                                \
        return new_conv("nn_" #name, (convolution){.function = tn_##name}, spatial, transposed, \
                        in_channels, out_channels, kernel_size, options);                       \
    }
CONVOLUTION(conv1d, 1, false)
CONVOLUTION(conv2d, 2, false)
CONVOLUTION(conv3d, 3, false)
CONVOLUTION(conv_transpose1d, 1, true)
CONVOLUTION(conv_transpose2d, 2, true)
CONVOLUTION(conv_transpose3d, 3, true)

/* Pooling. One of the three functions is set. */

typedef struct {
    tn_tensor *(*max)(tn_tensor *, tn_ints, const tn_max_pool_options *);
    tn_tensor *(*avg)(tn_tensor *, tn_ints, const tn_avg_pool_options *);
    tn_tensor *(*adaptive)(tn_tensor *, tn_ints);
    tn_max_pool_options max_options;
    tn_avg_pool_options avg_options;
    tn_dims sizes;
} pooling;

static tn_tensor *forward_pool(tn_module *self, tn_tensor *x) {
    const pooling *p = self->context;
    tn_ints sizes = tn_dims_ints(&p->sizes);
    return p->max   ? p->max(x, sizes, &p->max_options)
           : p->avg ? p->avg(x, sizes, &p->avg_options)
                    : p->adaptive(x, sizes);
}

static tn_module *new_pool(const char *op, pooling *p, tn_ints kernel_size) {
    if (read_sizes(op, "kernel_size", kernel_size, p->sizes.rank, p->sizes.sizes))
        return NULL;
    return tn_new_layer(forward_pool, p, sizeof *p);
}

#define POOL(kind, KIND, spatial)                                                         \
    tn_module *tn_nn_##kind##_pool##spatial##d(tn_ints kernel_size,                       \
                                               const tn_##kind##_pool_options *options) { \
        pooling p = {.kind = tn_##kind##_pool##spatial##d,                                \
                     .kind##_options = options ? *options : *TN_##KIND##_POOL(),          \
                     .sizes.rank = (spatial)};                                            \
        return new_pool("nn_" #kind "_pool" #spatial "d", &p, kernel_size);               \
    }
POOL(max, MAX, 1)
POOL(max, MAX, 2)
POOL(max, MAX, 3)
POOL(avg, AVG, 1)
POOL(avg, AVG, 2)
POOL(avg, AVG, 3)

tn_module *tn_nn_adaptive_pool(tn_tensor *(*pool)(tn_tensor *x, tn_ints output_size),
                               tn_ints output_size) {
    const char *op = "nn_adaptive_pool";
    if ((!pool && tn_check_pointer(op, "pool", NULL)) || tn_check_ints(op, output_size))
        return NULL;
    pooling p = {.adaptive = pool};
    tn_dims_set(&p.sizes, output_size);
    return tn_new_layer(forward_pool, &p, sizeof p);
}

/* Resizing */

typedef struct {
    tn_interpolate_options options;
    tn_dims size;
} resizing;

static tn_tensor *forward_upsample(tn_module *self, tn_tensor *x) {
    const resizing *settings = self->context;
    tn_interpolate_options options = settings->options;
    options.size = tn_dims_ints(&settings->size);
    return tn_interpolate(x, &options);
}

tn_module *tn_nn_upsample(const tn_interpolate_options *options) {
    const char *op = "nn_upsample";
    if (tn_check_pointer(op, "options", options) || tn_check_ints(op, options->size))
        return NULL;
    resizing settings = {.options = *options};
    tn_dims_set(&settings.size, options->size);
    return tn_new_layer(forward_upsample, &settings, sizeof settings);
}
