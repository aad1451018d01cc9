/* One thread's attention on one head. */
#ifndef TN_BACKEND_CPU_ATTENTION_H
#define TN_BACKEND_CPU_ATTENTION_H

#include "backend/cpu/gemm.h"
#include "kernel/attention.h"

/* Scores are made a tile at a time: so many keys, by a block of queries that fills so many bytes.
 */
enum { TN_TILE_KEYS = 96, TN_QUERY_BLOCK_BYTES = 256 };

/* So few queries at a place in a cache go one at a time, with a key in each lane. */
enum { TN_FEW_QUERIES = 4 };

typedef struct {
    int64_t queries, keys, key_size, value_size;
    int64_t place; /* of the first query among the keys, for the causal rule */
    double scale, dropout_p;
    bool causal, bool_mask;
    tn_matrix operands[TN_ATTENTION_OPERANDS]; /* without data where the launch has none */
} tn_head;

/* `space` is aligned, and has as many bytes as `space_bytes` gives. */
typedef struct {
    int64_t (*space_bytes)(const tn_head *head, bool backward);
    void (*forward)(const tn_head *head, int64_t query_block, void *space);
    void (*backward)(const tn_head *head, void *space);
} tn_attention_kernels;

TN_SIMD_DECLARE(tn_attention_kernels, tn_attention_f32);
TN_SIMD_DECLARE(tn_attention_kernels, tn_attention_f64);

#endif
