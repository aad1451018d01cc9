/* Attention, with PyTorch's arguments and defaults. */
#ifndef TENON_ATTENTION_H
#define TENON_ATTENTION_H

#include <math.h>
#include <tenon/tensor.h>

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

#endif
