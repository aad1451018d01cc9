/* TN_PRIMITIVE_ATTENTION: softmax(scale query key^T + mask) value, or its gradients.
 *
 * Forward, the inputs are query [..., l, e], key [..., s, e] and value [..., s, v]. The outputs are
 * the result [..., l, v] and the summary [..., 2, l]: each query's largest score, and the
 * reciprocal of its sum of exp(score - largest). For a query that sees no key, that and its result
 * are 0. A back end may choose another pair, so long as each weight is
 * exp(score - first) times the second.
 *
 * Backward, the inputs are those five and the result's gradient, and the outputs are the gradients
 * of the first three.
 *
 * Either may have two more inputs: the mask [..., l, s], which is bool or is added, and then with
 * dropout a random u32 for each query, the draws [..., l, 1]. All operands have the same leading
 * sizes, no size is 0, and the dtype is f32 or f64. In a GPU's memory it may be a 16-bit float
 * too, and the summary then is f32. No output overlaps an input.
 *
 * A `positioned` launch is forward and causal, and has no dropout. Its last input is i64 [..., 1,
 * 1]: the place p of the first query, which is clamped to the range from 0 to s. Query i sees the
 * keys up to p + i, and later ones are never read. */
#ifndef TN_KERNEL_ATTENTION_H
#define TN_KERNEL_ATTENTION_H

#include "kernel/backend.h"

typedef struct {
    double scale, dropout_p;
    uint8_t backward, causal, masked, positioned;
    uint8_t unused[4]; /* zeros, so that equal parameters have equal bytes */
} tn_attention_params;

/* The operands, in the order in which inputs and then outputs are listed, but for the last three.
 */
enum {
    TN_QUERY,
    TN_KEY,
    TN_VALUE,
    TN_MIXED,
    TN_SUMMARY,
    TN_MIXED_GRAD,
    TN_QUERY_GRAD,
    TN_KEY_GRAD,
    TN_VALUE_GRAD,
    TN_ATTENTION_MASK,
    TN_ATTENTION_DRAWS,
    TN_ATTENTION_PLACE,
    TN_ATTENTION_OPERANDS
};

/* Sets all of those, to NULL where the launch has none. */
void tn_attention_operands(const tn_launch *launch, tn_tensor **operands);

/* Dropout keeps no mask. It hashes draw + key number * TN_KEY_STEP, with a round of x = (x ^ x >>
 * shift) * factor for each entry here, as MurmurHash3 ends. If that is at least the threshold, the
 * weight is multiplied by the gain, and else by 0. */
#define TN_KEY_STEP 0x9e3779b9U
#define TN_HASH_ROUNDS(X) X(16, 0x85ebca6bU) X(13, 0xc2b2ae35U)

static inline uint32_t tn_dropout_threshold(double p) {
    return p < 1 ? (uint32_t)(p * 0x1p32) : 0;
}

static inline double tn_dropout_gain(double p) {
    return p < 1 ? 1 / (1 - p) : 0;
}

#endif
