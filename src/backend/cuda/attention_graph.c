/* Attention and its gradients, as the graphs that cuDNN has fused kernels for. */
#include "backend/cuda/attention_graph.h"

#define UNARY(op, a) tn_cudnn_apply(graph, TN_CUDNN_##op, a, NULL, NULL)
#define BINARY(op, a, b) tn_cudnn_apply(graph, TN_CUDNN_##op, a, b, NULL)

typedef tn_cudnn_value value;

static value *input(tn_cudnn_graph *graph, const tn_attention_key *key, int slot) {
    return tn_cudnn_input(graph, slot, slot == TN_SUMMARY ? TN_F32 : key->dtype,
                          key->layouts[slot]);
}

static value *transposed_input(tn_cudnn_graph *graph, const tn_attention_key *key, int slot) {
    return tn_cudnn_input(graph, slot, key->dtype, tn_cudnn_transposed(key->layouts[slot]));
}

static void store(const tn_attention_key *key, int slot, value *x) {
    x->slot = slot;
    x->layout = key->layouts[slot];
    x->dtype = slot == TN_SUMMARY ? TN_F32 : key->dtype;
}

/* Rounded, to be a factor of the tensor cores. */
static value *narrowed(const tn_attention_key *key, value *x) {
    x->dtype = key->dtype;
    return x;
}

static value *with_mask(tn_cudnn_graph *graph, const tn_attention_key *key, value *scores) {
    return key->masked ? BINARY(ADD, scores, input(graph, key, TN_ATTENTION_MASK)) : scores;
}

static value *with_causality(tn_cudnn_graph *graph, const tn_attention_key *key, value *scores) {
    if (!key->causal)
        return scores;
    value *row = UNARY(ROW_NUMBER, scores), *column = UNARY(COLUMN_NUMBER, scores);
    value *seen = BINARY(AT_LEAST, row, column);
    return tn_cudnn_apply(graph, TN_CUDNN_SELECT, scores,
                          tn_cudnn_number(graph, TN_SLOT_MINUS_INFINITY), seen);
}

static void write_forward(tn_cudnn_graph *graph, const tn_attention_key *key) {
    value *query = input(graph, key, TN_QUERY), *keys = transposed_input(graph, key, TN_KEY);
    value *scale = tn_cudnn_number(graph, TN_SLOT_SCALE);
    value *scores = with_mask(graph, key, BINARY(MUL, BINARY(MATMUL, query, keys), scale));
    scores = with_causality(graph, key, scores);
    value *largest = UNARY(ROW_MAX, scores), *powers = UNARY(EXP, BINARY(SUB, scores, largest));
    value *total = UNARY(ROW_SUM, powers);
    store(key, TN_SUMMARY, BINARY(ADD, largest, UNARY(LOG, total)));
    value *weights = narrowed(key, BINARY(DIV, powers, total));
    store(key, TN_MIXED, BINARY(MATMUL, weights, input(graph, key, TN_VALUE)));
}

static void write_backward(tn_cudnn_graph *graph, const tn_attention_key *key) {
    value *query = input(graph, key, TN_QUERY), *keys = transposed_input(graph, key, TN_KEY);
    value *seed = input(graph, key, TN_MIXED_GRAD), *scale = tn_cudnn_number(graph, TN_SLOT_SCALE);
    value *centers = UNARY(ROW_SUM, BINARY(MUL, seed, input(graph, key, TN_MIXED)));
    centers = BINARY(MUL, centers, tn_cudnn_number(graph, TN_SLOT_ONE)); /* dropout's place */
    centers->slot = TN_SLOT_CENTERS;

    value *scores = with_mask(graph, key, BINARY(MUL, BINARY(MATMUL, query, keys), scale));
    scores = BINARY(SUB, scores, input(graph, key, TN_SUMMARY));
    value *weights = UNARY(EXP, with_causality(graph, key, scores));
    store(key, TN_VALUE_GRAD, BINARY(MATMUL, narrowed(key, UNARY(TRANSPOSE, weights)), seed));

    value *slopes = BINARY(MATMUL, seed, transposed_input(graph, key, TN_VALUE));
    slopes = BINARY(MUL, BINARY(MUL, BINARY(SUB, slopes, centers), weights), scale);
    store(key, TN_KEY_GRAD, BINARY(MATMUL, narrowed(key, UNARY(TRANSPOSE, slopes)), query));
    value *sum = BINARY(MATMUL, slopes, UNARY(TRANSPOSE, keys));
    sum->slot = TN_SLOT_QUERY_SUM;
    store(key, TN_QUERY_GRAD, UNARY(COPY, sum));
}

static void *make_plan(tn_gpu *gpu, const void *key) {
    tn_cudnn_graph graph = {0};
    (((const tn_attention_key *)key)->backward ? write_backward : write_forward)(&graph, key);
    return tn_cudnn_make_plan(gpu, &graph);
}

const tn_gpu_planner tn_attention_planner = {make_plan, tn_cudnn_free_plan};
