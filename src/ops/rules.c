#include "ops/rules.h"

#include "ops/view.h"

tn_tensor *tn_broadcast_zeros(tn_ints shape, tn_dtype dtype) {
    tn_scope_begin();
    tn_tensor *zero =
        tn_current_device() == TN_CPU ? tn_scalar(0, dtype) : tn_zeros(TN_NO_AXES, dtype);
    return tn_scope_end_with(tn_broadcast_to(zero, shape));
}

tn_tensor *tn_add_terms(tn_tensor *a, tn_tensor *b) {
    return a && b ? tn_add(a, b) : a ? a : b;
}

tn_tensor *tn_sum_to(tn_tensor *x, tn_ints shape) {
    TN_REQUIRE("sum_to", x);
    if (tn_ints_equal(tn_shape_of(x), shape))
        return tn_result(tn_retain(x));
    if (!tn_broadcasts_to(shape, tn_shape_of(x)))
        return tn_error_tensor(TN_ERROR_SHAPE_MISMATCH, "sum_to", "shape %s is no broadcast of %s",
                               TN_SHAPE_TEXT(x), tn_ints_text(shape).text);
    int extra = x->rank - shape.count;
    tn_dims axes;
    axes.rank = 0;
    for (int i = 0; i < x->rank; i++)
        if (x->shape[i] != 1 && (i < extra || shape.values[i - extra] == 1))
            axes.sizes[axes.rank++] = i;
    tn_scope_begin();
    tn_tensor *sum = axes.rank ? tn_sum(x, tn_dims_ints(&axes), extra == 0) : x;
    return tn_scope_end_with(tn_ints_equal(tn_shape(sum), shape) ? sum : tn_reshape(sum, shape));
}

static tn_tensor **inputs_array(const tn_call *call) {
    return tn_scope_alloc((size_t)call->inputs.count, sizeof(tn_tensor *));
}

void tn_pass_seed(const tn_rule *rule, tn_tensor **results) {
    results[0] = rule->seeds[0];
}

void tn_jvp_linear(const tn_rule *rule, tn_tensor **tangents) {
    tn_tensor **inputs = inputs_array(rule->call);
    if (!inputs)
        return;
    for (int i = 0; i < rule->call->inputs.count; i++) {
        tn_tensor *input = rule->inputs[i];
        bool linear = tn_isdtype(input->dtype, TN_KIND_INEXACT);
        inputs[i] = rule->seeds[i] ? rule->seeds[i]
                    : linear       ? tn_broadcast_zeros(tn_shape(input), input->dtype)
                                   : input;
    }
    tn_call call = tn_call_on(rule->call, inputs);
    tn_apply_all(&call, tangents);
}

void tn_jvp_bilinear(const tn_rule *rule, tn_tensor **tangents) {
    tn_tensor *sum = rule->call->inputs.count > 2 ? rule->seeds[2] : NULL;
    for (int i = 0; i < 2; i++) {
        if (!rule->seeds[i])
            continue;
        tn_tensor *factors[2] = {rule->inputs[0], rule->inputs[1]};
        factors[i] = rule->seeds[i];
        tn_call call = *rule->call;
        call.inputs = (tn_tensors){factors, 2};
        sum = tn_add_terms(tn_apply(&call), sum);
    }
    tangents[0] = sum;
}

unsigned tn_saves_bilinear(const tn_call *call, const bool *wanted) {
    (void)call;
    return (wanted[0] ? TN_SAVE_INPUT(1) : 0) | (wanted[1] ? TN_SAVE_INPUT(0) : 0);
}

void tn_vjp_by_terms(const tn_rule *rule, tn_tensor **grads, tn_chain_term *term) {
    for (int i = 0; i < rule->call->inputs.count; i++)
        if (rule->wanted[i])
            grads[i] = term(rule, i, rule->seeds[0], true);
}

void tn_jvp_by_terms(const tn_rule *rule, tn_tensor **tangents, tn_chain_term *term) {
    for (int i = 0; i < rule->call->inputs.count; i++)
        if (rule->seeds[i])
            tangents[0] = tn_add_terms(tangents[0], term(rule, i, rule->seeds[i], false));
}

unsigned tn_saves_outputs(const tn_call *call, const bool *wanted) {
    (void)call;
    (void)wanted;
    return TN_SAVE_OUTPUTS;
}

tn_tensor *tn_with_batch(tn_tensor *x, bool batched, int64_t size) {
    if (batched || tn_status_of(x))
        return x;
    tn_map map;
    tn_map_begin(&map, tn_shape_of(x));
    tn_map_add(&map, -1, size, 0);
    for (int axis = 0; axis < x->rank; axis++)
        tn_map_keep(&map, axis);
    return tn_apply_map("vmap", x, &map);
}

tn_tensor *tn_pad_behind_batch(tn_tensor *x, int rank) {
    tn_map map;
    tn_map_begin(&map, tn_shape_of(x));
    tn_map_add(&map, 0, x->shape[0], 1);
    for (int i = x->rank; i < rank; i++)
        tn_map_add(&map, -1, 1, 0);
    for (int axis = 1; axis < x->rank; axis++)
        tn_map_keep(&map, axis);
    return tn_apply_map("vmap", x, &map);
}

void tn_batch_broadcast(const tn_call *call, const bool *batched, int64_t size,
                        tn_tensor **outputs) {
    (void)size;
    tn_tensor **inputs = inputs_array(call);
    if (!inputs)
        return;
    int rank = 0;
    for (int i = 0; i < call->inputs.count; i++) {
        inputs[i] = call->inputs.values[i];
        if (inputs[i]->rank + !batched[i] > rank)
            rank = inputs[i]->rank + !batched[i];
    }
    for (int i = 0; i < call->inputs.count; i++)
        if (batched[i] && inputs[i]->rank < rank)
            inputs[i] = tn_pad_behind_batch(inputs[i], rank);
    tn_call aligned = tn_call_on(call, inputs);
    tn_apply_all(&aligned, outputs);
}
