/* TN_PRIMITIVE_ATTENTION: softmax(scale query key^T + mask) value, or its gradients.
 *
 * Forward, the inputs are query [..., l, e], key [..., s, e] and value [..., s, v]. The outputs are
 * the result [..., l, v] and the summary [..., 2, l]: each query's largest score, and the
 * reciprocal of its sum of exp(score - largest). For a query that sees no key, that and its result
 * are 0.
 *
 * Backward, the inputs are those five and the result's gradient, and the outputs are the gradients
 * of the first three.
 *
 * Either may have a last input, the mask [..., l, s], which is bool or is added. All operands have
 * the same leading sizes, no size is 0, and the dtype is f32 or f64. No output overlaps an input.
 */
#ifndef TN_KERNEL_ATTENTION_H
#define TN_KERNEL_ATTENTION_H

#include <stdint.h>

typedef struct {
    double scale;
    uint8_t backward, causal, masked;
    uint8_t unused[5]; /* zeros, so that equal parameters have equal bytes */
} tn_attention_params;

/* The operands, in the order in which inputs and then outputs are listed, but for the mask. */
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
    TN_ATTENTION_OPERANDS
};

#endif
