/* Taking draws from a generator. */
#ifndef TN_OPS_GENERATOR_H
#define TN_OPS_GENERATOR_H

#include <tenon/random.h>

/* The state for one draw, which the generator then moves past; batched over each running vmap that
 * asks for different draws. Needs a scope. */
tn_tensor *tn_next_state(const char *op, tn_generator *generator);

/* The state of a draw that no other rank makes, however alike their generators are. */
tn_tensor *tn_state_for_rank(tn_tensor *state, int rank);

/* Random u32 words of this rank's own, from the default generator. Needs a scope. */
tn_tensor *tn_dropout_words(const char *op, tn_ints shape);

#endif
