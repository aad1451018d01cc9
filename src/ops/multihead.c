/* Multi-head attention: the projections and the masks around tn_scaled_dot_product_attention.
 * Inside, a sequence is [batch, tokens, features]. */
#include "ops/multihead.h"

#include "kernel/attention.h"
#include "ops/rules.h"
#include "ops/softmax.h"

static const char *const name = "multi_head_attention";

typedef struct {
    tn_multi_head_options o;
    const tn_attention_weights *weights;
    bool batched;
    int64_t heads[3]; /* of the query, the key and the value */
    int64_t size;     /* of a head */
} layer;

tn_status tn_check_heads(const char *op, int64_t width, int64_t heads, int64_t groups) {
    if (width > 0 && heads > 0 && groups > 0 && width % heads == 0 && heads % groups == 0)
        return TN_OK;
    return tn_fail(TN_ERROR_BAD_ARGUMENT, op,
                   "%lld features do not form %lld equal heads, in %lld equal groups",
                   (long long)width, (long long)heads, (long long)groups);
}

static tn_status check_layer(layer *l, tn_tensor *const *in) {
    TN_TRY(tn_check_tensors(name, (tn_tensors){in, 3}));
    TN_TRY(tn_check_pointer(name, "weights", l->weights));
    const tn_tensor *query = in[TN_QUERY];
    for (int i = TN_QUERY; i <= TN_VALUE; i++)
        if (in[i]->rank != query->rank || query->rank < 2 || query->rank > 3)
            return tn_fail(TN_ERROR_WRONG_RANK, name,
                           "shapes %s and %s must both have 3 axes, or 2 without a batch",
                           TN_SHAPE_TEXT(query), TN_SHAPE_TEXT(in[i]));
    int64_t width = query->shape[query->rank - 1], heads = l->heads[TN_QUERY];
    int64_t shared = l->o.num_kv_heads == TN_NONE ? heads : l->o.num_kv_heads;
    TN_TRY(tn_check_heads(name, width, heads, shared));
    if (l->o.cache && (l->o.attention_weights || l->o.dropout_p != 0))
        return tn_fail(TN_ERROR_BAD_ARGUMENT, name,
                       "with a cache there is no dropout, and the weights are not kept");
    l->heads[TN_KEY] = l->heads[TN_VALUE] = shared;
    l->size = width / heads;
    l->batched = query->rank == 3;
    return TN_OK;
}

/* Between the caller's order of axes and the one inside; it is its own inverse, given a batch. */
static tn_tensor *batch_first(const layer *l, tn_tensor *x) {
    return !l->batched ? tn_unsqueeze(x, 0) : l->o.batch_first ? x : tn_swapaxes(x, 0, 1);
}

/* Part `i` of an axis that holds the query's features, the key's and the value's. */
static tn_tensor *part_of(const layer *l, tn_tensor *packed, int axis, int i) {
    if (!packed || packed->error)
        return packed;
    int64_t start = i == TN_QUERY ? 0 : l->heads[TN_QUERY] + (i - TN_KEY) * l->heads[TN_KEY];
    int64_t total = (l->heads[TN_QUERY] + 2 * l->heads[TN_KEY]) * l->size;
    if (packed->rank == 0 || tn_size(packed, axis) != total)
        return tn_error_tensor(TN_ERROR_SHAPE_MISMATCH, name,
                               "the packed projection gives shape %s, but the heads need %lld",
                               TN_SHAPE_TEXT(packed), (long long)total);
    return tn_narrow(packed, axis, start * l->size, l->heads[i] * l->size);
}

/* Replaces each sequence by its projection, as [batch, heads, tokens, size]. */
static void project(const layer *l, tn_tensor **in) {
    const tn_attention_weights *w = l->weights;
    tn_tensor *separate[] = {w->q_proj_weight, w->k_proj_weight, w->v_proj_weight}, *all = NULL;
    if (w->in_proj_weight && in[TN_QUERY] == in[TN_KEY] && in[TN_KEY] == in[TN_VALUE])
        all = tn_linear(in[TN_QUERY], w->in_proj_weight, w->in_proj_bias);
    for (int i = TN_QUERY; i <= TN_VALUE; i++) {
        tn_tensor *x = part_of(l, all, -1, i);
        if (!x)
            x = tn_linear(in[i],
                          w->in_proj_weight ? part_of(l, w->in_proj_weight, 0, i) : separate[i],
                          part_of(l, w->in_proj_bias, 0, i));
        x = batch_first(l, x);
        if (!x->error)
            x = tn_reshape(x, TN_SHAPE(x->shape[0], x->shape[1], l->heads[i], l->size));
        in[i] = tn_swapaxes(x, 1, 2);
    }
}

/* A mask whose true entries hide keys, or that is added, as one that is added. */
static tn_tensor *additive(tn_tensor *mask, tn_dtype dtype) {
    if (tn_dtype_of(mask) == TN_BOOL)
        return tn_where(mask, tn_scalar(-INFINITY, dtype), tn_scalar(0, dtype));
    return tn_check_dtype(name, tn_dtype_of(mask), TN_KIND_FLOAT) ? tn_failure()
                                                                  : tn_astype(mask, dtype);
}

/* Both masks as one that is added to the scores; NULL if there is none. */
static tn_tensor *joined_masks(const layer *l, const tn_tensor *query, int64_t keys) {
    tn_tensor *mask = l->o.attn_mask, *padding = l->o.key_padding_mask;
    int64_t batch = query->shape[0], heads = query->shape[1], queries = query->shape[2];
    if (mask && !mask->error && !tn_ints_equal(tn_shape(mask), TN_SHAPE(queries, keys))) {
        tn_ints each = TN_SHAPE(batch * heads, queries, keys);
        if (!tn_ints_equal(tn_shape(mask), each))
            return tn_error_tensor(TN_ERROR_SHAPE_MISMATCH, name,
                                   "attn_mask has shape %s, not %s or the last two of those",
                                   TN_SHAPE_TEXT(mask), tn_ints_text(each).text);
        mask = tn_reshape(mask, TN_SHAPE(batch, heads, queries, keys));
    }
    mask = mask ? additive(mask, query->dtype) : NULL;
    if (!padding || padding->error)
        return padding ? padding : mask;
    tn_ints shape = l->batched ? TN_SHAPE(batch, keys) : TN_SHAPE(keys);
    if (!tn_ints_equal(tn_shape(padding), shape))
        return tn_error_tensor(TN_ERROR_SHAPE_MISMATCH, name,
                               "key_padding_mask has shape %s, not %s", TN_SHAPE_TEXT(padding),
                               tn_ints_text(shape).text);
    return tn_add_terms(mask,
                        additive(tn_reshape(padding, TN_SHAPE(batch, 1, 1, keys)), query->dtype));
}

/* Attention in plain ops, which keeps the weights. */
static tn_tensor *attend_and_keep(const layer *l, tn_tensor *const *in, tn_tensor *mask,
                                  tn_tensor **kept) {
    int64_t sharing = l->heads[TN_QUERY] / l->heads[TN_KEY];
    tn_tensor *query = in[TN_QUERY], *key = tn_repeat(in[TN_KEY], sharing, 1);
    query = tn_multiply(query, tn_scalar_like(query, 1 / sqrt((double)l->size)));
    tn_tensor *scores = tn_add_terms(tn_matmul(query, tn_matrix_transpose(key)), mask);
    if (l->o.is_causal) {
        tn_tensor *all = tn_ones(TN_SHAPE(in[TN_QUERY]->shape[2], in[TN_KEY]->shape[2]), TN_BOOL);
        scores = tn_masked_fill(scores, tn_triu(all, 1), -INFINITY);
    }
    tn_tensor *weights = tn_dropout(tn_masked_softmax(name, scores), l->o.dropout_p, true);
    *kept = l->o.average_attn_weights ? tn_mean(weights, TN_AXES(1), false) : weights;
    *kept = l->batched ? *kept : tn_squeeze(*kept, TN_AXES(0));
    return tn_matmul(weights, tn_repeat(in[TN_VALUE], sharing, 1));
}

static tn_tensor *attend(const layer *l, tn_tensor **in, tn_tensor **kept) {
    const tn_kv_cache *cache = l->o.cache;
    TN_REQUIRE(name, in[TN_QUERY], in[TN_KEY], in[TN_VALUE], cache ? cache->keys : in[TN_KEY]);
    tn_tensor *mask = joined_masks(l, in[TN_QUERY], tn_size(cache ? cache->keys : in[TN_KEY], -2));
    if (l->o.rope) {
        tn_tensor *positions = cache ? tn_cache_positions(cache, in[TN_QUERY]->shape[2]) : NULL;
        for (int i = TN_QUERY; i <= TN_KEY; i++)
            in[i] = tn_rope(in[i], positions, l->o.rope);
    }
    TN_REQUIRE(name, in[TN_QUERY], in[TN_KEY], mask ? mask : in[TN_KEY]);
    if (cache)
        return tn_cached_attention(in[TN_QUERY], in[TN_KEY], in[TN_VALUE], cache,
                                   TN_CACHED_ATTENTION(.attn_mask = mask));
    if (l->o.attention_weights)
        return attend_and_keep(l, in, mask, kept);
    return tn_scaled_dot_product_attention(
        in[TN_QUERY], in[TN_KEY], in[TN_VALUE],
        TN_ATTENTION(.attn_mask = mask, .dropout_p = l->o.dropout_p, .is_causal = l->o.is_causal,
                     .enable_gqa = true));
}

tn_tensor *tn_multi_head_attention(tn_tensor *query, tn_tensor *key, tn_tensor *value,
                                   int64_t num_heads, const tn_attention_weights *weights,
                                   const tn_multi_head_options *options) {
    layer l = {options ? *options : *TN_MULTI_HEAD(), weights, .heads = {num_heads}};
    tn_tensor *in[] = {query, key, value}, *results[2] = {NULL, NULL};
    if (!check_layer(&l, in)) {
        tn_scope_begin();
        tn_use_device(tn_device_of(query));
        project(&l, in);
        tn_tensor *mixed = tn_flatten(tn_swapaxes(attend(&l, in, &results[1]), 1, 2), 2, 3);
        mixed = l.batched ? batch_first(&l, mixed) : tn_squeeze(mixed, TN_AXES(0));
        results[0] = tn_linear(mixed, weights->out_proj_weight, weights->out_proj_bias);
        if (tn_scope_end_with_tensors(results, results[1] ? 2 : 1))
            results[0] = NULL;
    }
    if (l.o.attention_weights)
        *l.o.attention_weights = results[0] ? results[1] : tn_failure();
    return results[0] ? results[0] : tn_failure();
}
