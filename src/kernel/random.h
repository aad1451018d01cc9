/* RANDOM fills a tensor from the counter-based generator Philox4x32-10.
 *
 * Input: u64 states of shape [..., 2], each a key and the number of a draw. Output: row-major, of
 * which the states fill equal shares in turn. A state is only read: another launch advances it, so
 * that a recorded step draws afresh when it is replayed.
 *
 * Block b of a draw is Philox of the counter (b, the draw's number) under the key, low words first.
 * The blocks form a stream, of which element i takes word i. The output's dtype says how:
 *
 *     u32, u64   the word itself
 *     f32, f64   the top 24 of 32 bits, or 53 of 64, as a fraction from 0 to below 1
 *     bool       whether a 32-bit word is at least `bound`
 *     i64        `low` + the top half of the product of a 64-bit word and `bound`. A word that
 * would bias that (Lemire's test) gives way to word i under the key + n * TN_RETRY_STEP, for the
 * first n that does not. */
#ifndef TN_KERNEL_RANDOM_H
#define TN_KERNEL_RANDOM_H

#include "kernel/backend.h"

/* 2^64 over the golden ratio, whose multiples stay far from the keys that people choose. */
#define TN_RETRY_STEP 0x9e3779b97f4a7c15U

typedef struct {
    uint64_t bound;
    int64_t low;
} tn_random_params;

#endif
