/* Attention over a key-value cache. */
#include "graph/level.h"
#include "graph/write.h"
#include "kernel/attention.h"
#include "ops/lookup.h"
#include "ops/rules.h"

static const char *const name = "cached_attention";

enum { BATCH, HEADS, TOKENS, FEATURES, RANK };

/* The query is [batch, groups, heads in a group, tokens, features]. The result has its tokens
 * before its heads in memory. */
static tn_status infer(const tn_call *call, tn_tensor **outputs) {
    const tn_tensor *query = call->inputs.values[TN_QUERY], *value = call->inputs.values[TN_VALUE];
    const int64_t *sizes = query->shape;
    outputs[0] =
        tn_tensor_new(name, TN_SHAPE(sizes[0], sizes[1], sizes[2], sizes[3], value->shape[4]),
                      query->dtype, (int64_t[]){0, 3, 1, 2, 4});
    outputs[1] = tn_tensor_new(name, TN_SHAPE(sizes[0], sizes[1], sizes[2], 2, sizes[3]),
                               query->dtype, NULL);
    return TN_OK;
}

static const tn_op positioned_op = {.infer = infer, .primitive = TN_PRIMITIVE_ATTENTION};

static bool fits(const tn_tensor *t, int64_t batch, int64_t heads, int64_t tokens, int64_t size) {
    return tn_ints_equal(tn_shape_of(t), TN_SHAPE(batch, heads, tokens, size));
}

static tn_status check_shapes(tn_tensor *const *in, const tn_kv_cache *cache) {
    const tn_tensor *query = in[TN_QUERY], *keys = cache->keys, *values = cache->values;
    if (query->rank == RANK && keys->rank == RANK && values->rank == RANK) {
        int64_t batch = keys->shape[BATCH], heads = keys->shape[HEADS],
                size = keys->shape[FEATURES];
        int64_t tokens = query->shape[TOKENS], value_size = values->shape[FEATURES];
        if (keys->count && values->count && query->shape[HEADS] % heads == 0 &&
            fits(query, batch, query->shape[HEADS], tokens, size) &&
            fits(in[TN_KEY], batch, heads, tokens, size) &&
            fits(in[TN_VALUE], batch, heads, tokens, value_size) &&
            fits(values, batch, heads, keys->shape[TOKENS], value_size))
            return TN_OK;
    }
    return tn_fail(TN_ERROR_SHAPE_MISMATCH, name,
                   "query %s, key %s and value %s do not fit a cache of keys %s and values %s; "
                   "each is [batch, heads, tokens, features]",
                   TN_SHAPE_TEXT(query), TN_SHAPE_TEXT(in[TN_KEY]), TN_SHAPE_TEXT(in[TN_VALUE]),
                   TN_SHAPE_TEXT(keys), TN_SHAPE_TEXT(values));
}

static tn_status check_cache(tn_tensor *const *in, const tn_kv_cache *cache) {
    TN_TRY(tn_check_pointer(name, "cache", cache));
    tn_tensor *position = cache->position;
    TN_TRY(tn_check_tensors(name, TN_TENSORS(cache->keys, cache->values, position)));
    TN_TRY(tn_check_tensors(name, (tn_tensors){in, TN_MIXED}));
    TN_TRY(tn_check_dtype(name, in[TN_QUERY]->dtype, TN_KIND_FLOAT));
    tn_dtype dtype = tn_compute_dtype(in[TN_QUERY]->dtype);
    if (cache->keys->dtype != dtype || cache->values->dtype != dtype || position->dtype != TN_I64)
        return tn_fail(TN_ERROR_DTYPE_MISMATCH, name,
                       "%s queries need a cache of %s, %s and an i64 position, not %s, %s and %s",
                       tn_dtype_name(in[TN_QUERY]->dtype), tn_dtype_name(dtype),
                       tn_dtype_name(dtype), tn_dtype_name(cache->keys->dtype),
                       tn_dtype_name(cache->values->dtype), tn_dtype_name(position->dtype));
    for (int i = TN_QUERY; i <= TN_VALUE; i++) {
        if (tn_compute_dtype(in[i]->dtype) != dtype)
            return tn_check_same_dtype(name, in[TN_QUERY]->dtype, in[i]->dtype);
        tn_tensor *current = tn_current(name, in[i]);
        if (!current || tn_write_is_tracked(current))
            return tn_fail(TN_ERROR_NO_DERIVATIVE, name,
                           "a cache keeps no derivatives; use no_grad, outside any transform");
    }
    TN_TRY(check_shapes(in, cache));
    if (position->rank > 1 || (position->rank && position->count != cache->keys->shape[BATCH]))
        return tn_fail(TN_ERROR_SHAPE_MISMATCH, name, "the position has shape %s, not [] or [%lld]",
                       TN_SHAPE_TEXT(position), (long long)cache->keys->shape[BATCH]);
    return TN_OK;
}

static tn_status check_mask(tn_tensor *mask, tn_dtype dtype, tn_ints scores) {
    TN_TRY(tn_check_tensors(name, TN_TENSORS(mask)));
    if (mask->dtype != TN_BOOL && tn_compute_dtype(mask->dtype) != tn_compute_dtype(dtype))
        return tn_check_same_dtype(name, dtype, mask->dtype);
    if (tn_broadcasts_to(tn_shape_of(mask), scores))
        return TN_OK;
    return tn_fail(TN_ERROR_BROADCAST, name, "the mask %s does not broadcast to the scores %s",
                   TN_SHAPE_TEXT(mask), tn_ints_text(scores).text);
}

tn_tensor *tn_cache_positions(const tn_kv_cache *cache, int64_t tokens) {
    if (tn_check_pointer("cache_positions", "cache", cache))
        return tn_failure();
    TN_REQUIRE("cache_positions", cache->keys, cache->position);
    tn_scope_begin();
    tn_use_device(tn_device_of(cache->keys));
    tn_tensor *first = tn_reshape(cache->position, TN_SHAPE(-1, 1, 1));
    return tn_scope_end_with(tn_add(first, tn_arange(0, tokens, 1, TN_I64)));
}

/* This is where a place past the capacity is an error. */
static tn_status store(tn_tensor *table, tn_tensor *places, tn_tensor *values) {
    tn_lookup lookup;
    tn_lookup_along(&lookup, RANK, TOKENS);
    lookup.distinct = lookup.from_start = lookup.vacant = true;
    tn_tensors operands = TN_TENSORS(table, places, tn_astype(values, table->dtype));
    TN_TRY(tn_check_tensors(name, operands));
    if (tn_apply_scatter_into(name, &lookup, TN_COMBINE_SET, operands.values) == TN_OK)
        return TN_OK;
    return tn_add_context("a cache for %lld tokens", (long long)table->shape[TOKENS]);
}

/* [batch, heads, rows, columns] with the heads that share a key and value on an axis of their own.
 */
static tn_tensor *grouped(tn_tensor *x, const tn_tensor *query, int64_t groups) {
    TN_REQUIRE(name, x);
    int64_t batch = query->shape[BATCH], heads = query->shape[HEADS];
    tn_ints shape = TN_SHAPE(batch, groups, heads / groups, x->shape[TOKENS], x->shape[FEATURES]);
    return x->shape[HEADS] == heads && x->shape[BATCH] == batch
               ? tn_reshape(x, shape)
               : tn_broadcast_to(tn_unsqueeze(x, TOKENS), shape);
}

tn_tensor *tn_cached_attention(tn_tensor *query, tn_tensor *key, tn_tensor *value,
                               const tn_kv_cache *cache,
                               const tn_cached_attention_options *options) {
    const tn_cached_attention_options o = options ? *options : *TN_CACHED_ATTENTION();
    if (check_cache(TN_TENSORS(query, key, value).values, cache))
        return tn_failure();
    const int64_t *sizes = query->shape, groups = key->shape[HEADS];
    tn_ints scores =
        TN_SHAPE(sizes[BATCH], sizes[HEADS], sizes[TOKENS], cache->keys->shape[TOKENS]);
    if (o.attn_mask && check_mask(o.attn_mask, query->dtype, scores))
        return tn_failure();
    tn_dtype dtype = cache->keys->dtype;
    tn_scope_begin();
    tn_tensor *places = tn_unsqueeze(tn_cache_positions(cache, sizes[TOKENS]), -1);
    if (store(cache->keys, places, key) || store(cache->values, places, value))
        return tn_scope_end_with(tn_failure());

    tn_tensor *in[] = {tn_astype(query, dtype), cache->keys, cache->values, NULL, NULL},
              *results[2];
    int count = TN_MIXED;
    if (o.attn_mask)
        in[count++] = tn_broadcast_to(
            o.attn_mask->dtype == TN_BOOL ? o.attn_mask : tn_astype(o.attn_mask, dtype), scores);
    in[count++] = tn_slice(places, TOKENS, 0, 1, 1);
    for (int i = 0; i < count; i++)
        in[i] = grouped(in[i], query, groups);
    const tn_attention_params params = {.scale = isnan(o.scale) ? 1 / sqrt((double)sizes[FEATURES])
                                                                : o.scale,
                                        .causal = true,
                                        .masked = o.attn_mask != NULL,
                                        .positioned = true};
    tn_call call = {&positioned_op, name, {in, count}, &params, sizeof params, 2};
    if (tn_apply_all(&call, results) == TN_OK && o.advance)
        tn_add_(cache->position, tn_scalar(sizes[TOKENS], TN_I64));
    return tn_scope_end_with(tn_astype(tn_flatten(results[0], 1, 2), query->dtype));
}
