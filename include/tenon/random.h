/* Random draws, from the Philox4x32-10 generator. A seed fixes every draw, whatever the thread
 * count or layout. Uniform, integer and Bernoulli draws are also the same on every CPU; normal ones
 * agree to rounding. Each function takes a generator, or NULL for the default one, and several
 * threads may draw from one generator at once. A compiled function draws afresh at each call. */
#ifndef TENON_RANDOM_H
#define TENON_RANDOM_H

#include <tenon/tensor.h>

/** A counted handle to a stream of random draws. */
typedef struct tn_generator tn_generator;

/** A new generator; NULL, and an error, when out of memory. */
TN_API tn_generator *tn_generator_new(uint64_t seed);
/** Starts a generator's stream again from `seed`. */
TN_API tn_status tn_generator_seed(tn_generator *generator, uint64_t seed);
/** Seeds the default generator, whose seed is 0 at the start. */
TN_API tn_status tn_manual_seed(uint64_t seed);
/** A copy of a generator's state: a u64 vector of its seed and the number of draws made. */
TN_API tn_tensor *tn_get_rng_state(tn_generator *generator);
/** Puts a generator back in such a state, so that it repeats the draws that followed it. */
TN_API tn_status tn_set_rng_state(tn_generator *generator, tn_tensor *state);

/** Values uniform from 0 to below 1. Each part of a complex value is drawn so. */
TN_API tn_tensor *tn_rand(tn_ints shape, tn_dtype dtype, tn_generator *generator);
/** Values uniform from `low` to below `high`. Each part of a complex value is drawn so. */
TN_API tn_tensor *tn_uniform(tn_ints shape, double low, double high, tn_dtype dtype,
                             tn_generator *generator);
/** Normal values of mean 0 and variance 1. Each part of a complex value has half the variance. */
TN_API tn_tensor *tn_randn(tn_ints shape, tn_dtype dtype, tn_generator *generator);
/** Normal values of the given mean and standard deviation. */
TN_API tn_tensor *tn_normal(tn_ints shape, double mean, double std, tn_dtype dtype,
                            tn_generator *generator);
/** Integers from `low` to below `high`, each exactly as likely as any other. */
TN_API tn_tensor *tn_randint(tn_ints shape, int64_t low, int64_t high, tn_dtype dtype,
                             tn_generator *generator);
/** For each of the `probabilities`, 1 with that probability and else 0, in their dtype. */
TN_API tn_tensor *tn_bernoulli(tn_tensor *probabilities, tn_generator *generator);
/** `samples` i64 indices into the last axis of `weights` for each of its rows, drawn in proportion
 * to the weights. Those are finite and not negative, and enough of them are positive. */
TN_API tn_tensor *tn_multinomial(tn_tensor *weights, int64_t samples, bool replacement,
                                 tn_generator *generator);
/** The i64 values from 0 to below `count`, in random order. */
TN_API tn_tensor *tn_randperm(int64_t count, tn_generator *generator);

/** While `training`, sets each element to 0 with probability `p`, drawn from the default generator,
 * and divides the others by 1 - p. Otherwise it gives `x` itself. */
TN_API tn_tensor *tn_dropout(tn_tensor *x, double p, bool training);

#endif
