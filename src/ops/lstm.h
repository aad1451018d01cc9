/* An LSTM's whole sequence as one op. */
#ifndef TN_OPS_LSTM_H
#define TN_OPS_LSTM_H

#include "graph/op.h"

#include <tenon/recurrent.h>

/* `gates` [steps, batch, 4 * units] is the input's part of them, and `weight` the hidden state's.
 * The op is for eager f32 and f64 on the CPU, outside transforms: a compiled loop of single steps
 * gets the same savings from the passes. */
bool tn_suits_lstm_op(tn_tensor *gates, tn_tensor *weight, const tn_rnn_state *state);

/* The hidden state at each step, which backward reads. It replaces `state` by the last. */
tn_tensor *tn_lstm_op(tn_tensor *gates, tn_tensor *weight, tn_rnn_state *state);

#endif
