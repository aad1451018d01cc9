/* Attention. The primitive does the common cases and their first gradients; the same formulas in
 * tensor ops do the rest. */
#include "kernel/attention.h"

#include "ops/autocast.h"
#include "ops/generator.h"
#include "ops/rules.h"
#include "ops/softmax.h"

#include <inttypes.h>

static const char *const name = "scaled_dot_product_attention";

/* The primitive gives each query a lane. So where a few meet many keys, as in generating text, the
 * plain products are faster, and the scores are small. */
enum { FEW_QUERIES = 8, MANY_KEYS = 64 };

typedef struct {
    tn_attention_params params;
    int64_t head_axes; /* how many of the last leading axes lie within a row of the result */
} attention_attrs;

static const tn_attention_params *params_of(const tn_call *call) {
    return &((const attention_attrs *)call->attrs)->params;
}

/* How many inputs there are after those that every call has. */
static int extra_inputs(const tn_attention_params *params) {
    return params->masked + (params->dropout_p > 0);
}

static int mask_place(const tn_call *call) {
    return call->inputs.count - extra_inputs(params_of(call));
}

static tn_tensor *mask_of(const tn_call *call) {
    return params_of(call)->masked ? call->inputs.values[mask_place(call)] : NULL;
}

/* The formulas, in the compute dtype */

static tn_tensor *times(tn_tensor *weights, tn_tensor *x) {
    return tn_matmul(weights, tn_widened(x));
}

static tn_tensor *times_transpose(tn_tensor *a, tn_tensor *b) {
    return tn_matmul(tn_widened(a), tn_matrix_transpose(tn_widened(b)));
}

static tn_tensor *scaled(const tn_call *call, tn_tensor *x) {
    x = tn_widened(x);
    return tn_multiply(x, tn_scalar_like(x, params_of(call)->scale));
}

static tn_tensor *hidden_unless(tn_tensor *seen, tn_tensor *scores) {
    return tn_where(seen, scores, tn_scalar_like(scores, -INFINITY));
}

static tn_tensor *weights_of(const tn_call *call) {
    tn_tensor *query = call->inputs.values[TN_QUERY], *key = call->inputs.values[TN_KEY];
    tn_scope_begin();
    tn_tensor *scores = times_transpose(scaled(call, query), key), *mask = mask_of(call);
    if (mask)
        scores =
            mask->dtype == TN_BOOL ? hidden_unless(mask, scores) : tn_add(scores, tn_widened(mask));
    if (params_of(call)->causal) {
        tn_use_device(tn_device_of(query));
        tn_tensor *all = tn_ones(TN_SHAPE(tn_size(query, -2), tn_size(key, -2)), TN_BOOL);
        scores = hidden_unless(tn_tril(all, 0), scores);
    }
    return tn_scope_end_with(tn_masked_softmax(name, scores));
}

/* The Jacobian of the softmax, which is symmetric, times `seed`. */
static tn_tensor *through_softmax(tn_tensor *weights, tn_tensor *seed) {
    tn_tensor *center = tn_sum(tn_chain(weights, seed), TN_AXES(-1), true);
    return tn_chain(weights, tn_subtract(seed, center));
}

/* What dropout multiplies the weights by; NULL without it. */
static tn_tensor *dropout_factors(const tn_call *call) {
    double p = params_of(call)->dropout_p;
    if (p == 0)
        return NULL;
    tn_tensor *key = call->inputs.values[TN_KEY],
              *draws = call->inputs.values[call->inputs.count - 1];
    tn_scope_begin();
    tn_use_device(tn_device_of(key));
    tn_tensor *numbers = tn_astype(tn_arange(0, tn_size(key, -2), 1, TN_I64), TN_U32);
    tn_tensor *x = tn_add(draws, tn_multiply(numbers, tn_scalar(TN_KEY_STEP, TN_U32)));
#define HASH_ROUND(shift, factor)                                                           \
    x = tn_multiply(tn_bitwise_xor(x, tn_bitwise_right_shift(x, tn_scalar(shift, TN_U32))), \
                    tn_scalar(factor, TN_U32));
    TN_HASH_ROUNDS(HASH_ROUND)
#undef HASH_ROUND
    tn_tensor *kept = tn_greater_equal(x, tn_scalar(tn_dropout_threshold(p), TN_U32));
    tn_dtype dtype = tn_compute_dtype(key->dtype);
    return tn_scope_end_with(
        tn_where(kept, tn_scalar(tn_dropout_gain(p), dtype), tn_scalar(0, dtype)));
}

static tn_tensor *dropped(tn_tensor *x, tn_tensor *factors) {
    return factors ? tn_multiply(x, factors) : x;
}

/* Sets the gradients of the query, key and value, and returns that of the scores. */
static tn_tensor *pull_back(const tn_call *call, tn_tensor *seed, tn_tensor **grads) {
    tn_tensor *const *in = call->inputs.values;
    tn_tensor *weights = weights_of(call), *factors = dropout_factors(call);
    tn_tensor *slopes =
        through_softmax(weights, dropped(times_transpose(seed, in[TN_VALUE]), factors));
    grads[TN_QUERY] = scaled(call, times(slopes, in[TN_KEY]));
    grads[TN_KEY] = scaled(call, times(tn_matrix_transpose(slopes), in[TN_QUERY]));
    grads[TN_VALUE] = times(tn_matrix_transpose(dropped(weights, factors)), seed);
    return slopes;
}

static void jvp_attention(const tn_rule *rule, tn_tensor **tangents) {
    const tn_call *call = rule->call;
    tn_tensor *const *in = rule->inputs, *const *seeds = rule->seeds;
    tn_tensor *weights = weights_of(call), *factors = dropout_factors(call);
    tn_tensor *change = mask_of(call) ? seeds[mask_place(call)] : NULL, *sum = NULL;
    change = change ? tn_widened(change) : NULL;
    if (seeds[TN_QUERY])
        change = tn_add_terms(change, times_transpose(scaled(call, seeds[TN_QUERY]), in[TN_KEY]));
    if (seeds[TN_KEY])
        change = tn_add_terms(change, times_transpose(scaled(call, in[TN_QUERY]), seeds[TN_KEY]));
    if (change)
        sum = times(dropped(through_softmax(weights, change), factors), in[TN_VALUE]);
    if (seeds[TN_VALUE])
        sum = tn_add_terms(sum, times(dropped(weights, factors), seeds[TN_VALUE]));
    tangents[0] = sum;
}

/* The primitive, backward and forward */

static void batch_attention(const tn_call *call, const bool *batched, int64_t size,
                            tn_tensor **outputs) {
    tn_tensor *inputs[TN_ATTENTION_OPERANDS];
    for (int i = 0; i < call->inputs.count; i++)
        inputs[i] = tn_with_batch(call->inputs.values[i], batched[i], size);
    tn_call whole = tn_call_on(call, inputs);
    tn_apply_all(&whole, outputs);
}

static tn_status infer_gradients(const tn_call *call, tn_tensor **outputs) {
    for (int i = TN_QUERY; i <= TN_VALUE; i++) {
        const tn_tensor *input = call->inputs.values[i];
        int64_t order[TN_MAX_RANK];
        tn_stride_order(tn_shape_of(input), input->strides, order);
        if (!(outputs[i] = tn_tensor_new(name, tn_shape_of(input), input->dtype, order)))
            return tn_raised();
    }
    return TN_OK;
}

static void expand_gradients(const tn_call *call, tn_tensor **outputs) {
    pull_back(call, call->inputs.values[TN_MIXED_GRAD], outputs);
    for (int i = TN_QUERY; i <= TN_VALUE; i++)
        outputs[i] = tn_astype(outputs[i], call->inputs.values[i]->dtype);
}

static const tn_op gradients_op = {.infer = infer_gradients,
                                   .primitive = TN_PRIMITIVE_ATTENTION,
                                   .expand = expand_gradients,
                                   .batch = batch_attention};

static tn_status infer_attention(const tn_call *call, tn_tensor **outputs) {
    const tn_tensor *query = call->inputs.values[TN_QUERY];
    int rows = query->rank - 2,
        heads = rows - (int)((const attention_attrs *)call->attrs)->head_axes;
    int64_t order[TN_MAX_RANK];
    for (int i = 0; i < query->rank; i++)
        order[i] = i == heads ? rows : i > heads && i <= rows ? i - 1 : i;
    tn_dims shape;
    tn_dims_set(&shape, tn_shape_of(query));
    shape.sizes[rows + 1] = call->inputs.values[TN_VALUE]->shape[rows + 1];
    if (!(outputs[0] = tn_tensor_new(name, tn_dims_ints(&shape), query->dtype, order)))
        return tn_raised();
    shape.sizes[rows] = 2;
    shape.sizes[rows + 1] = query->shape[rows];
    outputs[1] = tn_tensor_new(name, tn_dims_ints(&shape), tn_compute_dtype(query->dtype), NULL);
    return outputs[1] ? TN_OK : tn_raised();
}

static unsigned saves_attention(const tn_call *call, const bool *wanted) {
    (void)wanted;
    return (TN_SAVE_INPUT(call->inputs.count) - 1) | TN_SAVE_OUTPUTS;
}

/* The summary never leaves this file, and no derivative passes through it. */
static void vjp_attention(const tn_rule *rule, tn_tensor **grads) {
    const tn_call *call = rule->call;
    if (mask_of(call) && rule->wanted[mask_place(call)]) {
        grads[mask_place(call)] = pull_back(call, rule->seeds[0], grads);
        return;
    }
    attention_attrs attrs = {.params = *params_of(call)};
    attrs.params.backward = true;
    tn_tensor *inputs[TN_ATTENTION_OPERANDS] = {
        [TN_MIXED] = rule->outputs[0], rule->outputs[1], rule->seeds[0]};
    int added = TN_QUERY_GRAD - TN_MIXED;
    for (int i = 0; i < call->inputs.count; i++)
        inputs[i < TN_MIXED ? i : i + added] = rule->inputs[i];
    tn_tensors list = {inputs, call->inputs.count + added};
    tn_apply_all(&(tn_call){&gradients_op, "attention_backward", list, &attrs, sizeof attrs, 3},
                 grads);
}

static const tn_op attention_op = {.infer = infer_attention,
                                   .primitive = TN_PRIMITIVE_ATTENTION,
                                   .saves = saves_attention,
                                   .vjp = vjp_attention,
                                   .jvp = jvp_attention,
                                   .batch = batch_attention};

/* The public function */

/* A matrix's shape under leading axes, of which there are at most TN_MAX_RANK - 2. */
static tn_ints under(tn_dims *leading, int64_t rows, int64_t columns) {
    leading->sizes[leading->rank] = rows;
    leading->sizes[leading->rank + 1] = columns;
    return (tn_ints){leading->sizes, leading->rank + 2};
}

/* Splits axis -3 into `groups` of consecutive heads. */
static tn_tensor *in_groups(tn_tensor *x, int64_t groups) {
    TN_REQUIRE(name, x);
    if (tn_check_rank(name, x->rank + 1))
        return tn_failure();
    tn_dims shape;
    tn_dims_set(&shape, (tn_ints){x->shape, x->rank - 2});
    shape.sizes[shape.rank - 1] = groups;
    shape.sizes[shape.rank++] = tn_size(x, -3) / groups;
    return tn_reshape(x, under(&shape, tn_size(x, -2), tn_size(x, -1)));
}

static tn_status check_operands(tn_tensor *const *in, bool grouped) {
    const tn_tensor *query = in[TN_QUERY];
    TN_TRY(tn_check_dtype(name, query->dtype, TN_KIND_FLOAT));
    for (int i = TN_QUERY; i <= TN_VALUE; i++) {
        TN_TRY(tn_check_same_dtype(name, query->dtype, in[i]->dtype));
        if (in[i]->rank < 2 + grouped)
            return tn_fail(TN_ERROR_WRONG_RANK, name, "shape %s is not [..., %stokens, features]",
                           TN_SHAPE_TEXT(in[i]), grouped ? "heads, " : "");
        int64_t heads = grouped ? tn_size(in[i], -3) : 0;
        if (grouped && (heads ? tn_size(in[TN_QUERY], -3) % heads : tn_size(in[TN_QUERY], -3)))
            return tn_fail(TN_ERROR_SHAPE_MISMATCH, name,
                           "%" PRId64 " query heads cannot share %" PRId64 " heads equally",
                           tn_size(in[TN_QUERY], -3), heads);
    }
    if (tn_size(in[TN_QUERY], -1) != tn_size(in[TN_KEY], -1) ||
        tn_size(in[TN_KEY], -2) != tn_size(in[TN_VALUE], -2))
        return tn_fail(
            TN_ERROR_SHAPE_MISMATCH, name,
            "query %s, key %s and value %s are not [..., L, E], [..., S, E] and [..., S, V]",
            TN_SHAPE_TEXT(in[TN_QUERY]), TN_SHAPE_TEXT(in[TN_KEY]), TN_SHAPE_TEXT(in[TN_VALUE]));
    return TN_OK;
}

static tn_status check_mask(tn_tensor *mask, tn_dtype dtype, tn_ints scores) {
    TN_TRY(tn_check_tensors(name, TN_TENSORS(mask)));
    if (mask->dtype != TN_BOOL)
        TN_TRY(tn_check_same_dtype(name, dtype, mask->dtype));
    if (tn_broadcasts_to(tn_shape_of(mask), scores))
        return TN_OK;
    return tn_fail(TN_ERROR_BROADCAST, name, "the mask %s does not broadcast to the scores %s",
                   TN_SHAPE_TEXT(mask), tn_ints_text(scores).text);
}

/* The leading axes of the result. With `grouped`, its heads are the query's. */
static tn_status find_leading(tn_tensor *const *in, bool grouped, tn_dims *leading) {
    leading->rank = 0;
    for (int i = TN_QUERY; i <= TN_VALUE; i++)
        TN_TRY(
            tn_broadcast_into(name, leading, (tn_ints){in[i]->shape, in[i]->rank - 2 - grouped}));
    if (grouped)
        leading->sizes[leading->rank++] = tn_size(in[TN_QUERY], -3);
    return TN_OK;
}

/* Gives the heads that share a key and value an axis of their own, along which those broadcast. */
static void group_heads(tn_tensor **in, int count) {
    int64_t heads = tn_size(in[TN_QUERY], -3);
    if (tn_size(in[TN_KEY], -3) != tn_size(in[TN_VALUE], -3))
        for (int i = TN_KEY; i <= TN_VALUE; i++)
            in[i] = tn_repeat(in[i], heads ? heads / tn_size(in[i], -3) : 0, -3);
    int64_t groups =
        tn_status_of(in[TN_KEY]) || tn_size(in[TN_KEY], -3) == 0 ? 1 : tn_size(in[TN_KEY], -3);
    for (int i = 0; i < count; i++)
        in[i] = in_groups(in[i], groups);
}

/* `in` has the query, key and value, perhaps a mask as large as the scores, and room for draws. */
static tn_tensor *attend(tn_tensor **in, const attention_attrs *attrs) {
    int count = TN_MIXED + attrs->params.masked;
    tn_dims leading;
    if (tn_check_tensors(name, (tn_tensors){in, count}) || find_leading(in, false, &leading))
        return tn_failure();
    tn_use_device(tn_device_of(in[TN_QUERY]));
    if (attrs->params.dropout_p > 0)
        in[count++] = tn_dropout_words(name, under(&leading, tn_size(in[TN_QUERY], -2), 1));
    tn_call call = {&attention_op, name, {in, count}, attrs, sizeof *attrs, 2};
    bool empty = !in[TN_QUERY]->count || !in[TN_KEY]->count || !in[TN_VALUE]->count;
    bool thin = tn_size(in[TN_QUERY], -2) <= FEW_QUERIES && tn_size(in[TN_KEY], -2) >= MANY_KEYS;
    if (empty || thin)
        return times(dropped(weights_of(&call), dropout_factors(&call)), in[TN_VALUE]);
    for (int i = TN_QUERY; i <= TN_VALUE; i++)
        in[i] = tn_in_shape(in[i], under(&leading, tn_size(in[i], -2), tn_size(in[i], -1)));
    tn_tensor *outputs[2];
    tn_apply_all(&call, outputs);
    return outputs[0];
}

tn_tensor *tn_scaled_dot_product_attention(tn_tensor *query, tn_tensor *key, tn_tensor *value,
                                           const tn_attention_options *options) {
    TN_REQUIRE(name, query, key, value);
    const tn_attention_options o = options ? *options : *TN_ATTENTION();
    tn_tensor *in[] = {query, key, value, o.attn_mask, NULL};
    if (tn_autocasts()) {
        tn_attention_options cast = o;
        tn_scope_begin();
        tn_autocast_product(in, 4);
        cast.attn_mask = in[3];
        return tn_scope_end_with(tn_scaled_dot_product_attention(in[0], in[1], in[2], &cast));
    }
    tn_dims leading;
    if (check_operands(in, o.enable_gqa) || find_leading(in, o.enable_gqa, &leading))
        return tn_failure();
    tn_ints scores = under(&leading, tn_size(query, -2), tn_size(key, -2));
    if (o.attn_mask && check_mask(o.attn_mask, query->dtype, scores))
        return tn_failure();
    if (!(o.dropout_p >= 0 && o.dropout_p <= 1))
        return tn_error_tensor(TN_ERROR_BAD_ARGUMENT, name, "dropout_p %g is not from 0 to 1",
                               o.dropout_p);

    bool grouped = o.enable_gqa && (tn_size(key, -3) != tn_size(query, -3) ||
                                    tn_size(value, -3) != tn_size(query, -3));
    attention_attrs attrs = {
        {.scale = isnan(o.scale) ? 1 / sqrt((double)tn_size(query, -1)) : o.scale,
         .dropout_p = o.dropout_p,
         .causal = o.is_causal,
         .masked = o.attn_mask != NULL},
        (leading.rank > 1) * (1 + grouped)};
    int count = TN_MIXED + attrs.params.masked;
    tn_scope_begin();
    for (int i = 0; i < count && !tn_is_gpu(tn_device_of(query)); i++)
        in[i] = tn_widened(in[i]);
    if (o.attn_mask)
        in[count - 1] = tn_in_shape(in[count - 1], scores);
    if (grouped && !tn_check_tensors(name, (tn_tensors){in, count}))
        group_heads(in, count);
    tn_tensor *mixed = attend(in, &attrs);
    return tn_scope_end_with(tn_astype(grouped ? tn_flatten(mixed, -4, -3) : mixed, query->dtype));
}
