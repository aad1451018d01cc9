/* Recurrent layers. The input's part of every step is one product; each step is then one more
 * product and one fused formula. */
#include "ops/autocast.h"
#include "ops/fused.h"
#include "ops/lstm.h"
#include "ops/rules.h"

static const char *const names[] = {"rnn", "rnn", "lstm", "gru"};

/* One layer, in one direction. */
typedef struct {
    tn_rnn_kind kind;
    tn_tensor *input_weight, *hidden_weight, *input_bias, *hidden_bias, *projection;
} cell;

static int64_t units_of(const cell *c) {
    return c->hidden_weight->shape[0] / tn_rnn_gates(c->kind);
}

/* Steps */

static void step_lstm(tn_tensor *gates, tn_rnn_state *state) {
    enum { INPUT, FORGET, CANDIDATE, OUTPUT, CELL, COUNT };
    tn_tensor *inputs[COUNT] = {[CELL] = state->cell}, *outputs[2] = {gates, gates};
    if (tn_split(gates, CELL, -1, inputs) == TN_OK) {
        tn_program room, *program = &room;
        tn_begin_formula(program, (tn_tensors){inputs, COUNT});
        tn_register kept = MUL(SIGMOID(FORGET), CELL);
        tn_register memory = ADD(kept, MUL(SIGMOID(INPUT), TANH(CANDIDATE)));
        tn_emit_store(program, CAST(MUL(SIGMOID(OUTPUT), TANH(memory)), gates->dtype));
        tn_emit_store(program, CAST(memory, tn_dtype_of(state->cell)));
        tn_apply_fused_all("lstm", program, (tn_tensors){inputs, COUNT}, outputs);
    } else {
        outputs[0] = outputs[1] = tn_failure();
    }
    *state = (tn_rnn_state){outputs[0], outputs[1]};
}

static tn_tensor *step_gru(tn_tensor *from_input, tn_tensor *from_hidden, tn_tensor *hidden) {
    enum { RESET, UPDATE, NEW, GATES, HIDDEN = 2 * GATES, COUNT };
    tn_tensor *inputs[COUNT] = {[HIDDEN] = hidden};
    if (tn_split(from_input, GATES, -1, inputs) || tn_split(from_hidden, GATES, -1, inputs + GATES))
        return tn_failure();
    tn_program room, *program = &room;
    tn_begin_formula(program, (tn_tensors){inputs, COUNT});
    tn_register reset = SIGMOID(ADD(RESET, GATES + RESET));
    tn_register update = SIGMOID(ADD(UPDATE, GATES + UPDATE));
    tn_register fresh = TANH(ADD(NEW, MUL(reset, GATES + NEW)));
    tn_emit_store(program, CAST(ADD(fresh, MUL(update, SUB(HIDDEN, fresh))), tn_dtype_of(hidden)));
    return tn_apply_fused("gru", program, (tn_tensors){inputs, COUNT});
}

/* The input's part of the gates. It takes both biases, unless a gate comes between them. */
static tn_tensor *from_input(const cell *c, tn_tensor *x) {
    tn_tensor *bias = c->input_bias;
    return tn_linear(x, c->input_weight,
                     bias && c->kind != TN_GRU ? tn_add(bias, c->hidden_bias) : bias);
}

static tn_status step(const cell *c, tn_tensor *input, tn_rnn_state *state) {
    tn_scope_begin();
    tn_tensor *recurring =
        tn_linear(state->hidden, c->hidden_weight, c->kind == TN_GRU ? c->hidden_bias : NULL);
    if (c->kind == TN_GRU)
        state->hidden = step_gru(input, recurring, state->hidden);
    else if (c->kind == TN_LSTM)
        step_lstm(tn_add(input, recurring), state);
    else
        state->hidden = (c->kind == TN_RNN_TANH ? tn_tanh : tn_relu)(tn_add(input, recurring));
    if (c->projection)
        state->hidden = tn_linear(state->hidden, c->projection, NULL);
    return tn_scope_end_with_all((void *[]){state->hidden, state->cell}, 2);
}

/* The hidden state at each step of x [steps, batch, features]. */
static tn_tensor *run_cell(const cell *c, tn_tensor *x, bool backward, tn_rnn_state *state) {
    TN_REQUIRE(names[c->kind], x);
    int64_t steps = x->shape[0];
    tn_tensor **each = tn_scope_alloc((size_t)steps, sizeof(tn_tensor *));
    tn_tensor *gates = from_input(c, x);
    if (c->kind == TN_LSTM && !c->projection && tn_suits_lstm_op(gates, c->hidden_weight, state)) {
        tn_tensor *y =
            tn_lstm_op(backward ? tn_flip(gates, TN_AXES(0)) : gates, c->hidden_weight, state);
        return tn_copy_in_order(backward ? tn_flip(y, TN_AXES(0)) : y,
                                TN_ROW_MAJOR); /* the caller may change it */
    }
    if (!each || tn_unstack(gates, 0, each))
        return tn_failure();
    for (int64_t i = 0; i < steps; i++) {
        int64_t t = backward ? steps - 1 - i : i;
        if (step(c, each[t], state))
            return tn_failure();
        each[t] = state->hidden;
    }
    return tn_stack((tn_tensors){each, (int)steps}, 0);
}

/* Checking */

static tn_status check_shape(const char *op, const char *what, tn_tensor *t, tn_ints shape,
                             tn_tensor *x) {
    TN_TRY(tn_check_tensors(op, TN_TENSORS(t)));
    if (!tn_autocast_mixes(TN_TENSORS(x, t)))
        TN_TRY(tn_check_same_dtype(op, x->dtype, t->dtype));
    if (tn_ints_equal(tn_shape_of(t), shape))
        return TN_OK;
    return tn_fail(TN_ERROR_SHAPE_MISMATCH, op, "%s has shape %s, but the input %s needs %s", what,
                   TN_SHAPE_TEXT(t), TN_SHAPE_TEXT(x), tn_ints_text(shape).text);
}

/* Takes a cell's weights from the front of `*weights`, which has enough. */
static tn_status take_cell(cell *c, tn_tensor *const **weights, const tn_rnn_options *o,
                           tn_tensor *x, int64_t features, int64_t units) {
    const char *op = names[c->kind];
    int64_t rows = units * tn_rnn_gates(c->kind), size = o->proj_size ? o->proj_size : units;
    TN_TRY(
        check_shape(op, "weight_ih", c->input_weight = *(*weights)++, TN_SHAPE(rows, features), x));
    TN_TRY(check_shape(op, "weight_hh", c->hidden_weight = *(*weights)++, TN_SHAPE(rows, size), x));
    if (o->bias) {
        TN_TRY(check_shape(op, "bias_ih", c->input_bias = *(*weights)++, TN_SHAPE(rows), x));
        TN_TRY(check_shape(op, "bias_hh", c->hidden_bias = *(*weights)++, TN_SHAPE(rows), x));
    }
    if (o->proj_size)
        TN_TRY(
            check_shape(op, "weight_hr", c->projection = *(*weights)++, TN_SHAPE(size, units), x));
    return TN_OK;
}

/* `x` has `rank` axes, or one fewer. Gives the number of hidden units. */
static tn_status check_call(tn_rnn_kind kind, tn_tensor *x, int rank, tn_tensors weights,
                            const tn_rnn_options *o, int64_t *units) {
    if ((unsigned)kind > TN_GRU)
        return tn_fail(TN_ERROR_BAD_ARGUMENT, "rnn", "%d is not a tn_rnn_kind", (int)kind);
    const char *op = names[kind];
    TN_TRY(tn_check_tensors(op, TN_TENSORS(x)));
    TN_TRY(tn_check_tensors(op, weights));
    TN_TRY(tn_check_dtype(op, x->dtype, TN_KIND_FLOAT));
    if (x->rank != rank && x->rank != rank - 1)
        return tn_fail(TN_ERROR_WRONG_RANK, op,
                       "the input must have %d axes, or %d without a batch, but has shape %s", rank,
                       rank - 1, TN_SHAPE_TEXT(x));
    if (o->proj_size < 0 || (o->proj_size && kind != TN_LSTM))
        return tn_fail(TN_ERROR_BAD_ARGUMENT, op,
                       "proj_size is %lld, but is a size, and for an LSTM",
                       (long long)o->proj_size);
    int each = (2 + 2 * o->bias + (o->proj_size > 0)) * (1 + o->bidirectional);
    if (o->num_layers < 1 || weights.count % each || weights.count / each != o->num_layers)
        return tn_fail(TN_ERROR_BAD_ARGUMENT, op, "%d weights are not %d for each of %lld layers",
                       weights.count, each, (long long)o->num_layers);
    *units = tn_size_from_end(tn_shape(weights.values[0]), 2) / tn_rnn_gates(kind);
    return TN_OK;
}

/* A given state of the shape [leading..., size], or else zeros. */
static tn_tensor *starting(const char *op, const char *what, tn_tensor *given, tn_dims leading,
                           int64_t size, tn_tensor *x) {
    leading.sizes[leading.rank++] = size;
    if (!given)
        return tn_zeros(tn_dims_ints(&leading), x->dtype);
    return check_shape(op, what, given, tn_dims_ints(&leading), x) ? tn_failure() : given;
}

static tn_rnn_state first_state(const cell *c, const tn_rnn_state *given, const tn_dims *leading,
                                tn_tensor *x) {
    const char *op = names[c->kind];
    tn_rnn_state state = {.hidden = starting(op, "the hidden state", given ? given->hidden : NULL,
                                             *leading, c->hidden_weight->shape[1], x)};
    if (c->kind == TN_LSTM)
        state.cell =
            starting(op, "the cell state", given ? given->cell : NULL, *leading, units_of(c), x);
    return state;
}

/* Ends the scope with `y`, and with the `last` state if the caller wants that. */
static tn_tensor *end_with(tn_tensor *y, tn_rnn_state last, tn_rnn_state *state) {
    bool own = state && last.hidden != y;
    void *results[] = {y, own ? last.hidden : NULL, state ? last.cell : NULL};
    if (tn_scope_end_with_all(results, 3))
        last.hidden = last.cell = y = tn_failure();
    if (state)
        *state = last;
    return y;
}

/* The public functions */

tn_tensor *tn_rnn_cell(tn_rnn_kind kind, tn_tensor *x, tn_tensors weights, tn_rnn_state *state) {
    const tn_rnn_options *o = TN_RNN(.bias = weights.count > 2);
    cell c = {.kind = kind};
    int64_t units = 0;
    tn_rnn_state now = {NULL, NULL};
    tn_scope_begin();
    if (check_call(kind, x, 2, weights, o, &units) ||
        take_cell(&c, &weights.values, o, x, x->shape[x->rank - 1], units))
        return end_with(NULL, now, state);
    tn_use_device(tn_device_of(x));
    now = first_state(&c, state, &(tn_dims){x->rank - 1, {x->shape[0]}}, x);
    return step(&c, from_input(&c, x), &now) ? end_with(NULL, (tn_rnn_state){NULL, NULL}, state)
                                             : end_with(now.hidden, now, state);
}

static tn_tensor *entry_of(tn_tensor *states, int index, bool batched) {
    if (!states)
        return NULL;
    return batched ? tn_select(states, 0, index) : tn_narrow(states, 0, index, 1);
}

/* Runs every cell on `x` [steps, batch, features], and replaces `state` by the last. */
static tn_tensor *run_cells(const cell *cells, int count, const tn_rnn_options *o, tn_tensor *x,
                            bool batched, tn_rnn_state *state) {
    tn_tensor **last = tn_scope_alloc(2 * (size_t)count, sizeof(tn_tensor *));
    if (!last)
        return tn_failure();
    int directions = 1 + o->bidirectional;
    for (int first = 0; first < count; first += directions) {
        tn_tensor *results[2];
        x = first ? tn_dropout(x, o->dropout, true) : x;
        for (int i = first; i < first + directions; i++) {
            tn_rnn_state now = {entry_of(state->hidden, i, batched),
                                entry_of(state->cell, i, batched)};
            if (tn_status_of(results[i - first] = run_cell(&cells[i], x, i > first, &now)))
                return tn_failure();
            last[i] = now.hidden;
            last[count + i] = now.cell;
        }
        x = directions == 2 ? tn_concat((tn_tensors){results, 2}, -1) : results[0];
    }
    tn_tensor *(*join)(tn_tensors, int) = batched ? tn_stack : tn_concat;
    state->hidden = join((tn_tensors){last, count}, 0);
    state->cell = state->cell ? join((tn_tensors){last + count, count}, 0) : NULL;
    return x;
}

static tn_tensor *run_layers(tn_rnn_kind kind, tn_tensor *x, tn_tensors weights,
                             const tn_rnn_options *o, const tn_rnn_state *given,
                             tn_rnn_state *state) {
    int64_t units = 0;
    if (check_call(kind, x, 3, weights, o, &units))
        return tn_failure();
    bool batched = x->rank == 3, swapped = batched && o->batch_first;
    if (x->shape[swapped] < 1 || x->shape[swapped] > INT32_MAX)
        return tn_error_tensor(TN_ERROR_BAD_ARGUMENT, names[kind],
                               "a sequence of shape %s must have from 1 to 2^31 steps",
                               TN_SHAPE_TEXT(x));
    int directions = 1 + o->bidirectional, count = (int)o->num_layers * directions;
    cell *cells = tn_scope_alloc((size_t)count, sizeof(cell));
    if (!cells)
        return tn_failure();
    for (int i = 0; i < count; i++) {
        cells[i] = (cell){.kind = kind};
        int64_t features =
            i < directions ? x->shape[x->rank - 1] : directions * cells->hidden_weight->shape[1];
        if (take_cell(&cells[i], &weights.values, o, x, features, units))
            return tn_failure();
    }
    tn_use_device(tn_device_of(x));
    *state = first_state(cells, given, &(tn_dims){1 + batched, {count, x->shape[!swapped]}}, x);
    x = !batched ? tn_unsqueeze(x, 1) : swapped ? tn_swapaxes(x, 0, 1) : x;
    x = run_cells(cells, count, o, x, batched, state);
    return !batched ? tn_squeeze(x, TN_AXES(1)) : swapped ? tn_swapaxes(x, 0, 1) : x;
}

tn_tensor *tn_rnn(tn_rnn_kind kind, tn_tensor *x, tn_tensors weights, tn_rnn_state *state,
                  const tn_rnn_options *options) {
    tn_rnn_state last = {NULL, NULL};
    tn_scope_begin();
    tn_tensor *y = run_layers(kind, x, weights, options ? options : TN_RNN(), state, &last);
    return end_with(y, last, state);
}
