/* Attention, with PyTorch's arguments and defaults. */
#ifndef TENON_ATTENTION_H
#define TENON_ATTENTION_H

#include <math.h>
#include <tenon/view.h>

typedef struct {
    /** Broadcasts to [..., queries, keys]: bools that are true where a query may see a key, or
     * values in the query's dtype that are added to the scores. NULL for none. */
    tn_tensor *attn_mask;
    double dropout_p; /**< the probability of dropping each weight, in any mode */
    bool is_causal;   /**< query i sees only the keys up to i, and of those what the mask allows */
    double scale;     /**< multiplies the products; NAN for 1 / sqrt(the query's last size) */
    bool enable_gqa;  /**< consecutive heads of the query, along axis -3, share a key and value */
} tn_attention_options;
#define TN_ATTENTION(...) TN_OPTIONS(tn_attention_options, .scale = NAN, __VA_ARGS__)

/** softmax(scale query key^T + mask) value, for a query [..., L, E], a key [..., S, E] and a value
 * [..., S, V] whose leading axes broadcast. A query with every key masked gives zeros. The L by S
 * scores are stored only for a mask's gradient, forward mode, higher derivatives, and up to 8
 * queries. With more, a result [batch, heads, L, V] lies in memory as [batch, L, heads, V], so
 * joining the heads needs no copy. */
TN_API tn_tensor *tn_scaled_dot_product_attention(tn_tensor *query, tn_tensor *key,
                                                  tn_tensor *value,
                                                  const tn_attention_options *options);

typedef struct {
    double base;  /**< pair i of n turns by base^(-i / n) radians for each position */
    int64_t dims; /**< how many of the first features turn; TN_NONE for all */
    /** A pair is two neighbours, as in GPT-J and GGUF's Llama. Otherwise it is feature i and
     * feature n + i, as in GPT-NeoX and Hugging Face's Llama. */
    bool interleaved;
    tn_tensor *frequencies; /**< in place of `base` and `dims`: the radians of each pair */
} tn_rope_options;
#define TN_ROPE(...) TN_OPTIONS(tn_rope_options, .base = 10000, .dims = TN_NONE, __VA_ARGS__)

/** Rotary positions: turns pairs of the features of x [..., tokens, features] in proportion to each
 * token's position. `positions` holds integers or floats and broadcasts to [..., tokens]; without
 * it the tokens count from 0. */
TN_API tn_tensor *tn_rope(tn_tensor *x, tn_tensor *positions, const tn_rope_options *options);

/** The keys and values of the tokens so far, in tensors that the caller owns. */
typedef struct {
    /** [batch, heads, capacity, features], in f64 for f64 queries and else in f32. What lies at the
     * position or past it is never read. */
    tn_tensor *keys, *values;
    tn_tensor *position; /**< i64: how many tokens it holds, as one number or one for each sample */
} tn_kv_cache;

/** The positions of the next `tokens` in a cache, for tn_rope: i64, [1 or batch, 1, tokens]. */
TN_API tn_tensor *tn_cache_positions(const tn_kv_cache *cache, int64_t tokens);

typedef struct {
    tn_tensor *attn_mask; /**< hides keys or adds to scores, which are [..., tokens, capacity] */
    double scale;         /**< multiplies the products; NAN for 1 / sqrt(the query's last size) */
    bool advance; /**< add the tokens to the position; layers that share one leave it to the last */
} tn_cached_attention_options;
#define TN_CACHED_ATTENTION(...) \
    TN_OPTIONS(tn_cached_attention_options, .scale = NAN, .advance = true, __VA_ARGS__)

/** Writes the `key` and `value` of new tokens into a cache at its position, and gives the causal
 * attention of their `query` to all the tokens up to each. The three are [batch, heads, tokens,
 * features], and the query may have several heads for each of the others. Going past the capacity
 * is an error, which leaves the cache as it was. The time grows with the position, while no shape
 * does, so one compiled step serves every position. It has no derivatives. */
TN_API tn_tensor *tn_cached_attention(tn_tensor *query, tn_tensor *key, tn_tensor *value,
                                      const tn_kv_cache *cache,
                                      const tn_cached_attention_options *options);

/** The parameters of multi-head attention, under PyTorch's names. The biases may be NULL. */
typedef struct {
    tn_tensor *in_proj_weight; /**< the next three, one above the other; or NULL */
    tn_tensor *q_proj_weight, *k_proj_weight, *v_proj_weight;
    tn_tensor *in_proj_bias; /**< for those three, end to end */
    tn_tensor *out_proj_weight, *out_proj_bias;
} tn_attention_weights;

typedef struct {
    int64_t num_kv_heads; /**< heads of the key and value; TN_NONE for as many as the query's */
    bool batch_first; /**< a sequence is [batch, tokens, features], and not [tokens, batch, ...] */
    bool is_causal;   /**< query i sees only the keys up to i */
    double dropout_p; /**< the probability of dropping each weight */
    /** [queries, keys] or [batch * heads, queries, keys]: bools that are true where a query must
     * not see a key, or values that are added to the scores. */
    tn_tensor *attn_mask;
    tn_tensor *key_padding_mask; /**< likewise, but [batch, keys] */
    const tn_rope_options *rope; /**< turn the queries and keys so, unless it is NULL */
    const tn_kv_cache *cache;    /**< attend by tn_cached_attention, unless it is NULL */
    /** Unless it is NULL, receives the weights [batch, heads, queries, keys] as a result. */
    tn_tensor **attention_weights;
    bool average_attn_weights; /**< give their mean over the heads instead */
} tn_multi_head_options;
#define TN_MULTI_HEAD(...) TN_OPTIONS(tn_multi_head_options, .num_kv_heads = TN_NONE, __VA_ARGS__)

/** Projects three sequences, whose batch axis may be left out, into heads, attends in each, and
 * projects the joined results. */
TN_API tn_tensor *tn_multi_head_attention(tn_tensor *query, tn_tensor *key, tn_tensor *value,
                                          int64_t num_heads, const tn_attention_weights *weights,
                                          const tn_multi_head_options *options);

#endif
