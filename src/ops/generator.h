/* Taking draws from a generator. */
#ifndef TN_OPS_GENERATOR_H
#define TN_OPS_GENERATOR_H

#include <tenon/random.h>

/* The state for one draw, which the generator then moves past; batched over each running vmap that
 * asks for different draws. Needs a scope. */
tn_tensor *tn_next_state(const char *op, tn_generator *generator);

#endif
