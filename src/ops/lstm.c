/* Each step is one product and one program, which write into the results for the whole sequence.
 * The weight is laid out once, and its gradient is one product over all the steps. */
#include "ops/lstm.h"

#include "backend/cpu/threads.h"
#include "core/thread.h"
#include "graph/checkpoint.h"
#include "graph/place.h"
#include "kernel/matmul.h"
#include "ops/autocast.h"
#include "ops/bands.h"
#include "ops/fused.h"
#include "ops/rules.h"

enum { FROM_INPUT, WEIGHT, FIRST_HIDDEN, FIRST_CELL, INPUT_COUNT };
/* The gates, once activated, are [steps, GATES, batch, units], and made only for backward. */
enum { HIDDENS, CELLS, ACTIVATED, OUTPUT_COUNT };
enum { INPUT, FORGET, CANDIDATE, OUTPUT, GATES };
enum { CACHED_BYTES = 512 << 10 }; /* of a weight that stays in a core's cache */
enum {
    CACHED_BAND = 4,
    STREAMED_BAND = 32
}; /* the fewest samples worth a core's reading a weight */

static tn_status infer(const tn_call *call, tn_tensor **outputs) {
    const tn_tensor *gates = call->inputs.values[FROM_INPUT];
    int64_t steps = gates->shape[0], batch = gates->shape[1], units = gates->shape[2] / GATES;
    for (int i = 0; i < call->output_count; i++) {
        tn_ints shape =
            i == ACTIVATED ? TN_SHAPE(steps, GATES, batch, units) : TN_SHAPE(steps, batch, units);
        if (!(outputs[i] = tn_tensor_new(call->name, shape, gates->dtype, NULL)))
            return tn_raised();
    }
    return TN_OK;
}

/* What both directions share */

/* The columns of a matrix as [count, rows, width], with no history. */
static tn_tensor *in_panels(const tn_tensor *t, bool transposed, int64_t count) {
    int64_t width = t->shape[!transposed] / count, step = t->strides[!transposed];
    return tn_result(tn_tensor_view(t, TN_SHAPE(count, t->shape[transposed], width),
                                    (int64_t[]){width * step, t->strides[transposed], step},
                                    t->offset));
}

static bool stays_cached(const tn_tensor *weight) {
    return weight->count * tn_itemsize(weight->dtype) <= CACHED_BYTES;
}

/* A copy of the weight that the products read in place. A large one is cut into dense panels, which
 * stream from memory. A small one has its rows an odd number of cache lines apart. */
static tn_tensor *laid_out(const char *op, tn_tensor *weight, bool transposed) {
    int64_t line = 64 / tn_itemsize(weight->dtype), columns = weight->shape[!transposed];
    bool cut = !stays_cached(weight) && columns % (4 * line) == 0;
    int64_t count = cut ? columns / (4 * line) : 1;
    int64_t pitch = cut ? 4 * line : ((columns + line - 1) / line | 1) * line;
    tn_tensor *source = in_panels(weight, transposed, count);
    tn_tensor *room = tn_result(
        tn_temporary(op, TN_SHAPE(count, weight->shape[transposed], pitch), weight->dtype));
    TN_REQUIRE(op, source, room);
    tn_tensor *copy = tn_result(tn_tensor_view(room, tn_shape_of(source), room->strides, 0));
    return copy->error || tn_run_copy(op, copy, source) ? tn_failure() : copy;
}

/* The samples of a batch do not meet, so each band of them can go through all the steps alone. */
static tn_status run_bands(const tn_tensor *states, const tn_tensor *weight, tn_band_fn *run,
                           const void *context) {
    int64_t steps = states->shape[0], batch = states->shape[1];
    int64_t bands = batch / (stays_cached(weight) ? CACHED_BAND : STREAMED_BAND);
    double nanoseconds = (double)steps * (double)batch * (double)weight->count / 100;
    /* Bands that leave cores idle lose to products that are shared. */
    int parts = tn_parts(batch, nanoseconds);
    return tn_run_bands(bands >= parts ? parts : 1, batch, run, context);
}

/* Sets a band of the matrix `y` to `x` times a weight from `laid_out`. */
static tn_status multiply(const tn_tensor *y, tn_band band, tn_tensor *x, tn_tensor *weight) {
    static const tn_matmul_params plain = {{false, false}};
    tn_band_view view;
    tn_view_band(&view, y, band, 0, y->shape[1]);
    tn_tensor *panels = tn_cut_into_panels(&view, weight->shape[0]);
    return tn_run_at_home(&(tn_launch){
        TN_PRIMITIVE_MATMUL, "lstm", &plain, sizeof plain, TN_TENSORS(x, weight), {&panels, 1}});
}

static tn_status run_program(const tn_program *program, tn_tensors inputs, tn_tensor **results) {
    return tn_run_at_home(
        TN_PROGRAM_LAUNCH("lstm", program, inputs, (tn_tensors){results, program->output_count}));
}

/* Forward */

/* From the two parts of each gate and the cell state, to the two states and perhaps the gates. */
static void write_step(tn_program *program, tn_dtype dtype, bool keeps_gates) {
    tn_program_begin(program, dtype);
    tn_register gates[GATES];
    for (int g = 0; g < GATES; g++) {
        tn_register first = tn_emit_load(program, g, dtype);
        tn_register sum = ADD(first, tn_emit_load(program, GATES + g, dtype));
        gates[g] = g == CANDIDATE ? TANH(sum) : SIGMOID(sum);
    }
    tn_register kept = MUL(gates[FORGET], tn_emit_load(program, 2 * GATES, dtype));
    tn_register cell = ADD(kept, MUL(gates[INPUT], gates[CANDIDATE]));
    tn_emit_store(program, MUL(gates[OUTPUT], TANH(cell)));
    tn_emit_store(program, cell);
    for (int g = 0; keeps_gates && g < GATES; g++)
        tn_emit_store(program, gates[g]);
}

typedef struct {
    tn_tensor *const *inputs, *const *outputs;
    tn_tensor *weight;
    tn_tensor *recurring; /* room for the hidden state's part of a step's gates */
    tn_program program;
} sequence;

static tn_status run_step(const sequence *s, tn_band band, int64_t t) {
    const tn_tensor *from_input = s->inputs[FROM_INPUT];
    int64_t units = s->inputs[FIRST_CELL]->shape[1], size = s->inputs[FIRST_CELL]->count;
    tn_band_view views[4 + 3 * GATES], *view = views;
    tn_tensor *before[2], *inputs[2 * GATES + 1], *results[2 + GATES];
    for (int i = HIDDENS; i <= CELLS; i++) {
        before[i] = t ? tn_view_band(view++, s->outputs[i], band, (t - 1) * size, units)
                      : tn_view_band(view++, s->inputs[FIRST_HIDDEN + i], band, 0, units);
        results[i] = tn_view_band(view++, s->outputs[i], band, t * size, units);
    }
    for (int g = 0; g < GATES; g++) {
        int64_t offset = t * from_input->strides[0] + g * units * from_input->strides[2];
        inputs[g] = tn_view_band(view++, from_input, band, offset, units);
        inputs[GATES + g] = tn_view_band(view++, s->recurring, band, g * units, units);
        if (s->program.output_count > 2)
            results[2 + g] =
                tn_view_band(view++, s->outputs[ACTIVATED], band, (t * GATES + g) * size, units);
    }
    inputs[2 * GATES] = before[CELLS];
    TN_TRY(multiply(s->recurring, band, before[HIDDENS], s->weight));
    return run_program(&s->program, (tn_tensors){inputs, 2 * GATES + 1}, results);
}

static tn_status run_steps(const void *context, tn_band band) {
    const sequence *s = context;
    for (int64_t t = 0; t < s->outputs[HIDDENS]->shape[0]; t++)
        TN_TRY(run_step(s, band, t));
    return TN_OK;
}

static tn_status run(const tn_call *call, tn_tensor *const *outputs) {
    tn_tensor *gates = call->inputs.values[FROM_INPUT], *weight = call->inputs.values[WEIGHT];
    if (tn_this_thread.checkpoint)
        TN_TRY(tn_checkpoint_note(&(tn_launch){
            .op = call->name, .inputs = call->inputs, .outputs = {outputs, call->output_count}}));
    sequence s = {.inputs = call->inputs.values, .outputs = outputs};
    write_step(&s.program, gates->dtype, call->output_count > ACTIVATED);
    tn_scope_begin();
    s.weight = laid_out(call->name, weight, true);
    s.recurring = tn_result(tn_temporary(call->name, (tn_ints){gates->shape + 1, 2}, gates->dtype));
    if (!s.weight->error && !s.recurring->error)
        run_bands(outputs[HIDDENS], weight, run_steps, &s);
    return tn_scope_end_status();
}

/* Backward */

enum { NONE = -1 };

/* A matrix [batch, units]: the tensor itself, or one step of it, or one gate of that. */
typedef struct {
    tn_tensor *tensor;
    int64_t step, gate;
} slice;

/* A program, and what it has loaded so far. */
typedef struct {
    tn_program program;
    slice inputs[TN_MAX_PROGRAM_INPUTS];
    int count;
} formula;

static tn_register load(formula *f, slice input) {
    f->inputs[f->count] = input;
    return tn_emit_load(&f->program, f->count++, f->program.dtype);
}

/* The seed's tensor may be NULL. */
static tn_register plus_seed(formula *f, tn_register value, slice seed) {
    tn_program *program = &f->program;
    return seed.tensor ? ADD(value, load(f, seed)) : value;
}

/* From the gradient of the state after step `t`, to those of its gates before their activations,
 * and of the cell state before it. */
static void write_step_back(formula *f, const tn_rule *rule, int64_t t, tn_rnn_state after) {
    tn_program *program = &f->program;
    tn_tensor *cells = rule->outputs[CELLS], *const *seeds = rule->seeds;
    tn_program_begin(program, cells->dtype);
    f->count = 0;
    tn_register gates[GATES];
    for (int g = 0; g < GATES; g++)
        gates[g] = load(f, (slice){rule->outputs[ACTIVATED], t, g});
    tn_register before =
        load(f, t ? (slice){cells, t - 1, NONE} : (slice){rule->inputs[FIRST_CELL], NONE, NONE});
    tn_register shown = TANH(load(f, (slice){cells, t, NONE}));
    tn_register hidden = load(f, (slice){after.hidden, NONE, NONE});
    tn_register cell = load(f, (slice){after.cell, NONE, NONE});
    hidden = plus_seed(f, hidden, (slice){seeds[HIDDENS], t, NONE});
    cell = plus_seed(f, cell, (slice){seeds[CELLS], t, NONE});
    cell = ADD(cell, CHAIN(hidden, MUL(gates[OUTPUT], ONE_MINUS_SQUARE(shown))));
    const tn_register partners[] = {gates[CANDIDATE], before, gates[INPUT], shown};
    for (int g = 0; g < GATES; g++) {
        tn_register total = plus_seed(f, CHAIN(g == OUTPUT ? hidden : cell, partners[g]),
                                      (slice){seeds[ACTIVATED], t, g});
        tn_register slope =
            g == CANDIDATE ? ONE_MINUS_SQUARE(gates[g]) : MUL(gates[g], SUB(K(1), gates[g]));
        tn_emit_store(program, CHAIN(total, slope));
    }
    tn_emit_store(program, CHAIN(cell, gates[FORGET]));
}

/* Takes the state's gradient back over step `t` with ops, and gives that of the gates. */
static tn_tensor *step_back_by_ops(const tn_rule *rule, int64_t t, tn_rnn_state *state) {
    formula f;
    tn_tensor *inputs[TN_MAX_PROGRAM_INPUTS], *results[GATES + 1];
    write_step_back(&f, rule, t, *state);
    tn_scope_begin();
    for (int i = 0; i < f.count; i++) {
        const slice *s = &f.inputs[i];
        inputs[i] = s->step == NONE ? s->tensor : tn_select(s->tensor, 0, s->step);
        inputs[i] = s->gate == NONE ? inputs[i] : tn_select(inputs[i], 0, s->gate);
    }
    tn_apply_program_all("lstm", &f.program, (tn_tensors){inputs, f.count}, results);
    tn_tensor *gates = tn_concat((tn_tensors){results, GATES}, 1);
    *state = (tn_rnn_state){tn_matmul(gates, rule->inputs[WEIGHT]), results[GATES]};
    void *kept[] = {state->hidden, state->cell, gates};
    return tn_scope_end_with_all(kept, 3) ? tn_failure() : gates;
}

/* These two give the gradient of all the gates, and set `state` to that of the first state. */
static tn_tensor *back_by_ops(const tn_rule *rule, tn_rnn_state *state) {
    int64_t steps = rule->outputs[HIDDENS]->shape[0];
    tn_tensor **each = tn_scope_alloc((size_t)steps, sizeof(tn_tensor *));
    if (!each)
        return tn_failure();
    state->hidden = state->cell = tn_scalar_like(rule->outputs[HIDDENS], 0);
    for (int64_t t = steps - 1; t >= 0; t--)
        if (tn_status_of(each[t] = step_back_by_ops(rule, t, state)))
            return each[t];
    return tn_stack((tn_tensors){each, (int)steps}, 0);
}

typedef struct {
    const tn_rule *rule;
    tn_tensor *weight, *gates;
    tn_rnn_state state; /* its gradient, which each step overwrites */
} way_back;

static tn_status step_back_in_place(const way_back *w, tn_band band, int64_t t) {
    formula f;
    write_step_back(&f, w->rule, t, w->state);
    int64_t units = w->state.cell->shape[1], first = t * w->gates->strides[0];
    tn_band_view views[TN_MAX_PROGRAM_INPUTS + GATES + 2], *view = views;
    tn_tensor *inputs[TN_MAX_PROGRAM_INPUTS], *results[GATES + 1];
    for (int i = 0; i < f.count; i++) {
        const slice *s = &f.inputs[i];
        int64_t offset = (s->step == NONE ? 0 : s->step * s->tensor->strides[0]) +
                         (s->gate == NONE ? 0 : s->gate * s->tensor->strides[1]);
        inputs[i] = tn_view_band(view++, s->tensor, band, offset, units);
    }
    for (int g = 0; g < GATES; g++)
        results[g] = tn_view_band(view++, w->gates, band, first + g * units, units);
    results[GATES] = tn_view_band(view++, w->state.cell, band, 0, units);
    TN_TRY(run_program(&f.program, (tn_tensors){inputs, f.count}, results));
    return multiply(w->state.hidden, band, tn_view_band(view, w->gates, band, first, GATES * units),
                    w->weight);
}

static tn_status steps_back_in_place(const void *context, tn_band band) {
    const way_back *w = context;
    for (int64_t t = w->gates->shape[0] - 1; t >= 0; t--)
        TN_TRY(step_back_in_place(w, band, t));
    return TN_OK;
}

static tn_tensor *back_in_place(const tn_rule *rule, tn_rnn_state *state) {
    tn_tensor *hiddens = rule->outputs[HIDDENS], *weight = rule->inputs[WEIGHT];
    tn_use_device(TN_CPU);
    state->hidden = tn_zeros(tn_shape_of(rule->inputs[FIRST_CELL]), hiddens->dtype);
    state->cell = tn_copy(state->hidden);
    way_back w = {.rule = rule, .weight = laid_out("lstm", weight, false), .state = *state};
    w.gates = tn_empty(tn_shape_of(rule->inputs[FROM_INPUT]), hiddens->dtype);
    TN_REQUIRE("lstm", state->cell, w.weight, w.gates);
    return run_bands(hiddens, weight, steps_back_in_place, &w) ? tn_failure() : w.gates;
}

static bool is_plain(tn_tensor *t) {
    return !t->level && !tn_has_tangent(t) && t->storage && t->storage->data && tn_is_at_home(t);
}

static void vjp(const tn_rule *rule, tn_tensor **grads) {
    tn_tensor *hiddens = rule->outputs[HIDDENS];
    bool in_place = !tn_is_grad_enabled() && !tn_this_thread.trace && !tn_this_thread.checkpoint;
    for (int i = 0; i < OUTPUT_COUNT; i++)
        in_place &= !rule->seeds[i] || is_plain(rule->seeds[i]);
    tn_rnn_state state;
    tn_tensor *gates = in_place ? back_in_place(rule, &state) : back_by_ops(rule, &state);
    if (gates->error)
        return;
    grads[FROM_INPUT] = gates;
    grads[FIRST_HIDDEN] = rule->wanted[FIRST_HIDDEN] ? state.hidden : NULL;
    grads[FIRST_CELL] = rule->wanted[FIRST_CELL] ? state.cell : NULL;
    if (!rule->wanted[WEIGHT])
        return;
    tn_tensor *earlier = tn_concat(TN_TENSORS(tn_unsqueeze(rule->inputs[FIRST_HIDDEN], 0),
                                              tn_narrow(hiddens, 0, 0, hiddens->shape[0] - 1)),
                                   0);
    grads[WEIGHT] =
        tn_matmul(tn_matrix_transpose(tn_flatten(gates, 0, 1)), tn_flatten(earlier, 0, 1));
}

static unsigned saves(const tn_call *call, const bool *wanted) {
    (void)call, (void)wanted;
    return (TN_SAVE_INPUT(INPUT_COUNT) - TN_SAVE_INPUT(WEIGHT)) | TN_SAVE_OUTPUTS;
}

static const tn_op lstm_op = {.infer = infer, .run = run, .saves = saves, .vjp = vjp};

bool tn_suits_lstm_op(tn_tensor *gates, tn_tensor *weight, const tn_rnn_state *state) {
    tn_tensor *inputs[] = {gates, weight, state->hidden, state->cell};
    bool suits = !tn_this_thread.trace && !tn_autocasts();
    for (int i = 0; suits && i < INPUT_COUNT; i++)
        suits = !inputs[i]->error && inputs[i]->count > 0 && is_plain(inputs[i]) &&
                tn_itemsize(inputs[i]->dtype) >= 4;
    return suits && gates->shape[0] > 2; /* else laying the weight out does not pay */
}

tn_tensor *tn_lstm_op(tn_tensor *gates, tn_tensor *weight, tn_rnn_state *state) {
    tn_tensor *inputs[] = {gates, weight, state->hidden, state->cell}, *outputs[OUTPUT_COUNT];
    bool tracked = false;
    for (int i = 0; i < INPUT_COUNT; i++)
        tracked |= tn_is_grad_enabled() && tn_requires_grad(inputs[i]);
    tn_apply_all(&(tn_call){&lstm_op,
                            "lstm",
                            {inputs, INPUT_COUNT},
                            .output_count = tracked ? OUTPUT_COUNT : ACTIVATED},
                 outputs);
    *state = (tn_rnn_state){tn_select(outputs[HIDDENS], 0, -1), tn_select(outputs[CELLS], 0, -1)};
    return outputs[HIDDENS];
}
