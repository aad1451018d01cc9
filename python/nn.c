/* The rows of bindings.def for layers and schedules that take more than one expression. */
#include "adapters.h"

tn_module *tn_py_conv_layer(int spatial, bool transposed, int64_t in_channels, int64_t out_channels,
                            tn_ints kernel_size, const tn_nn_conv_options *options) {
    static tn_module *(*const constructors[2][3])(int64_t, int64_t, tn_ints,
                                                  const tn_nn_conv_options *) = {
        {tn_nn_conv1d, tn_nn_conv2d, tn_nn_conv3d},
        {tn_nn_conv_transpose1d, tn_nn_conv_transpose2d, tn_nn_conv_transpose3d}};
    return constructors[transposed][Py_MAX(Py_MIN(spatial, 3), 1) - 1](in_channels, out_channels,
                                                                       kernel_size, options);
}

static tn_status give_state(tn_rnn_state state, tn_tensor **out) {
    out[0] = state.hidden;
    if (state.cell)
        out[1] = state.cell;
    return TN_OK;
}

tn_status tn_py_rnn(tn_rnn_kind kind, tn_tensor *x, tn_tensors weights, tn_rnn_state state,
                    const tn_rnn_options *options, tn_tensor **out) {
    TN_TRY(tn_status_of(out[0] = tn_rnn(kind, x, weights, &state, options)));
    return give_state(state, out + 1);
}

tn_status tn_py_rnn_cell(tn_rnn_kind kind, tn_tensor *x, tn_tensors weights, tn_rnn_state state,
                         tn_tensor **out) {
    TN_TRY(tn_status_of(tn_rnn_cell(kind, x, weights, &state)));
    return give_state(state, out);
}

tn_status tn_py_kv_cache(tn_module *module, tn_tensor **out) {
    TN_TRY(module ? TN_OK : tn_last_error()->code);
    tn_kv_cache cache = tn_nn_cache_of(module);
    out[0] = tn_detach(cache.keys);
    out[1] = tn_detach(cache.values);
    out[2] = tn_detach(cache.position);
    return TN_OK;
}

tn_status tn_py_multi_head(tn_tensors inputs, tn_tensors weights, tn_tensors cache, int64_t heads,
                           const tn_multi_head_options *options, tn_tensor **out) {
    if (inputs.count != 5 || weights.count != 7 || (cache.count && cache.count != 3))
        return tn_fail(TN_ERROR_BAD_ARGUMENT, "multi_head_attention",
                       "a list has the wrong length");
    tn_tensor *const *in = inputs.values, *const *w = weights.values;
    tn_multi_head_options o = *options;
    tn_kv_cache tensors;
    if (cache.count) {
        tensors = (tn_kv_cache){cache.values[0], cache.values[1], cache.values[2]};
        o.cache = &tensors;
    }
    o.attn_mask = in[3];
    o.key_padding_mask = in[4];
    const tn_attention_weights named = {w[0], w[1], w[2], w[3], w[4], w[5], w[6]};
    return tn_status_of(out[0] = tn_multi_head_attention(in[0], in[1], in[2], heads, &named, &o));
}

static double call_factor(int64_t step, int group, void *function) {
    return tn_item(
        tn_invoke(function, TN_TENSORS(tn_scalar(step, TN_I64), tn_scalar(group, TN_I64))));
}

tn_scheduler *tn_py_lambda_lr(tn_optimizer *optimizer, tn_function *factor) {
    return tn_lambda_lr(optimizer, call_factor, tn_retain(factor), tn_release);
}
