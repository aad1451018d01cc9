/* What the ops' descriptors and rules share. */
#ifndef TN_OPS_RULES_H
#define TN_OPS_RULES_H

#include "graph/op.h"

#include <tenon/tenon.h>

/* `jvp` for an op that is linear in all its floating-point inputs together, such as a gather or a
 * concat: the same call on their tangents, with zeros for those that have none. */
void tn_jvp_linear(const tn_rule *rule, tn_tensor **tangents);

/* `jvp` for an op that is linear in input 0 and in input 1, such as a product. If there is an input
 * 2, it is a bias that is broadcast and added to the result. */
void tn_jvp_bilinear(const tn_rule *rule, tn_tensor **tangents);

/* `saves` for such an op: each of the two factors if the other is wanted. */
unsigned tn_saves_bilinear(const tn_call *call, const bool *wanted);

/* Both rules of a pointwise op, from a seed's product with the partial derivative by one input. */
typedef tn_tensor *tn_chain_term(const tn_rule *rule, int input, tn_tensor *seed, bool reverse);
void tn_vjp_by_terms(const tn_rule *rule, tn_tensor **grads, tn_chain_term *term);
void tn_jvp_by_terms(const tn_rule *rule, tn_tensor **tangents, tn_chain_term *term);

/* `saves` for an op whose rule reads its outputs alone. */
unsigned tn_saves_outputs(const tn_call *call, const bool *wanted);

/* `batch` for an op whose inputs broadcast against each other, and whose attrs count axes from the
 * end if at all: it lines the inputs up under the batch axis and makes the same call. */
void tn_batch_broadcast(const tn_call *call, const bool *batched, int64_t size,
                        tn_tensor **outputs);

/* `x` if it is batched, else `x` broadcast along a new first axis of `size`. */
tn_tensor *tn_with_batch(tn_tensor *x, bool batched, int64_t size);

/* A batched tensor with axes of size 1 behind its first, to make `rank`. */
tn_tensor *tn_pad_behind_batch(tn_tensor *x, int rank);

/* Zeros in `shape`, as a broadcast of one element. */
tn_tensor *tn_broadcast_zeros(tn_ints shape, tn_dtype dtype);

/* Undoes a broadcast: sums `x` down to `shape`. */
tn_tensor *tn_sum_to(tn_tensor *x, tn_ints shape);

/* a + b, where NULL is zero. */
tn_tensor *tn_add_terms(tn_tensor *a, tn_tensor *b);

/* Either derivative of an op that only copies. The path casts and moves the seed. */
void tn_pass_seed(const tn_rule *rule, tn_tensor **results);

/* `x` where an op can use it beside `to`: itself, lent, if it need not move. */
tn_tensor *tn_bring(tn_tensor *x, const tn_tensor *to);

/* `x` in the dtype that it is computed in, which for 16-bit floats is f32. */
static inline tn_tensor *tn_widened(tn_tensor *x) {
    return tn_astype(x, tn_compute_dtype(tn_dtype_of(x)));
}

/* `x` broadcast to `shape`, or itself if it has that. */
static inline tn_tensor *tn_in_shape(tn_tensor *x, tn_ints shape) {
    return tn_ints_equal(tn_shape(x), shape) ? x : tn_broadcast_to(x, shape);
}

#endif
