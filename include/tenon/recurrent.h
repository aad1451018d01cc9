/* Recurrent layers, with PyTorch's formulas and order of gates and weights. */
#ifndef TENON_RECURRENT_H
#define TENON_RECURRENT_H

#include <tenon/tensor.h>

/** The cell of a recurrent layer. */
typedef enum { TN_RNN_TANH, TN_RNN_RELU, TN_LSTM, TN_GRU } tn_rnn_kind;

/** What one step hands to the next. NULL stands for zeros, and only an LSTM has a `cell`. */
typedef struct {
    tn_tensor *hidden, *cell;
} tn_rnn_state;

typedef struct {
    int64_t num_layers; /**< each after the first reads the results of the one before */
    bool bias;          /**< the weights include biases */
    bool batch_first;   /**< a sequence is [batch, steps, features], and not [steps, batch, ...] */
    double dropout;     /**< the probability of dropping each value between two layers */
    bool bidirectional; /**< each layer also runs backward, and joins both results */
    int64_t proj_size;  /**< an LSTM's hidden state is projected to this size, unless it is 0 */
} tn_rnn_options;
#define TN_RNN(...) TN_OPTIONS(tn_rnn_options, .num_layers = 1, .bias = true, __VA_ARGS__)

/** The last layer's hidden state at each step of `x`, whose batch axis may be left out. `weights`
 * has, for each layer and direction: weight_ih, weight_hh, then with `bias` bias_ih and bias_hh,
 * then with `proj_size` weight_hr. `state`, unless NULL, holds the first state as [layers *
 * directions, batch, size], and receives the last as results. */
TN_API tn_tensor *tn_rnn(tn_rnn_kind kind, tn_tensor *x, tn_tensors weights, tn_rnn_state *state,
                         const tn_rnn_options *options);

/** One step of one layer, on an `x` and a `state` that are [batch, size] or [size]. `weights` has
 * weight_ih, weight_hh and perhaps both biases. It gives the new hidden state. */
TN_API tn_tensor *tn_rnn_cell(tn_rnn_kind kind, tn_tensor *x, tn_tensors weights,
                              tn_rnn_state *state);

/** How many rows a cell's weights have for each hidden unit. */
static inline int tn_rnn_gates(tn_rnn_kind kind) {
    return kind == TN_LSTM ? 4 : kind == TN_GRU ? 3 : 1;
}

#endif
