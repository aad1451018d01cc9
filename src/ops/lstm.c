/* Each step is one product and one program, which write into the results for the whole sequence.
 * The weight is laid out once, and its gradient is one product over all the steps. */
#include "ops/lstm.h"

#include "core/thread.h"
#include "kernel/matmul.h"
#include "ops/autocast.h"
#include "ops/fused.h"
#include "ops/rules.h"

enum { FROM_INPUT, WEIGHT, FIRST_HIDDEN, FIRST_CELL, INPUT_COUNT };
/* The gates, once activated, are [steps, GATES, batch, units], and made only for backward. */
enum { HIDDENS, CELLS, ACTIVATED, OUTPUT_COUNT };
enum { INPUT, FORGET, CANDIDATE, OUTPUT, GATES };
enum { CACHED_LINES = 8192 }; /* of a weight that stays in a core's cache */

static tn_status infer(const tn_call *call, tn_tensor **outputs) {
    const tn_tensor *gates = call->inputs.values[FROM_INPUT];
    int64_t steps = gates->shape[0], batch = gates->shape[1], units = gates->shape[2] / GATES;
    for (int i = 0; i < call->output_count; i++) {
        tn_ints shape =
            i == ACTIVATED ? TN_SHAPE(steps, GATES, batch, units) : TN_SHAPE(steps, batch, units);
        if (!(outputs[i] = tn_tensor_new(call->name, shape, gates->dtype, NULL)))
            return tn_last_error()->code;
    }
    return TN_OK;
}

/* Forward */

/* A view for launches alone, with no history: the last two axes of `t`, from an offset. */
static tn_tensor *matrix_at(const tn_tensor *t, int64_t offset, int64_t columns) {
    return tn_result(tn_tensor_view(t, TN_SHAPE(t->shape[t->rank - 2], columns),
                                    t->strides + t->rank - 2, t->offset + offset));
}

/* The columns of a matrix as [count, rows, width], likewise. */
static tn_tensor *in_panels(const tn_tensor *t, bool transposed, int64_t count) {
    int64_t width = t->shape[!transposed] / count, step = t->strides[!transposed];
    return tn_result(tn_tensor_view(t, TN_SHAPE(count, t->shape[transposed], width),
                                    (int64_t[]){width * step, t->strides[transposed], step},
                                    t->offset));
}

/* A copy of the weight that the products read in place. A large one is cut into dense panels, which
 * stream from memory. A small one has its rows an odd number of cache lines apart. */
static tn_tensor *laid_out(const char *op, tn_tensor *weight, bool transposed) {
    int64_t line = 64 / tn_itemsize(weight->dtype), columns = weight->shape[!transposed];
    bool cut = weight->count / line > CACHED_LINES && columns % (4 * line) == 0;
    int64_t count = cut ? columns / (4 * line) : 1;
    int64_t pitch = cut ? 4 * line : ((columns + line - 1) / line | 1) * line;
    tn_tensor *source = in_panels(weight, transposed, count);
    tn_tensor *room = tn_result(
        tn_temporary(op, TN_SHAPE(count, weight->shape[transposed], pitch), weight->dtype));
    TN_REQUIRE(op, source, room);
    tn_tensor *copy = tn_result(tn_tensor_view(room, tn_shape_of(source), room->strides, 0));
    return copy->error || tn_run_copy(op, copy, source) ? tn_failure() : copy;
}

/* `x` times such a weight, with no history. */
static tn_tensor *multiply(const char *op, tn_tensor *x, tn_tensor *weight) {
    static const tn_matmul_params plain = {{false, false}};
    TN_REQUIRE(op, x, weight);
    tn_tensor *y = tn_result(
        tn_temporary(op, TN_SHAPE(x->shape[0], weight->shape[0] * weight->shape[2]), x->dtype));
    tn_tensor *panels = y->error ? y : in_panels(y, false, weight->shape[0]);
    tn_launch launch = {TN_PRIMITIVE_MATMUL,   op,          &plain, sizeof plain,
                        TN_TENSORS(x, weight), {&panels, 1}};
    return panels->error || tn_run(&launch) ? tn_failure() : y;
}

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
    const tn_call *call;
    tn_tensor *const *outputs;
    tn_tensor *weight;
    tn_program program;
} sequence;

static void run_step(const sequence *s, int64_t t) {
    const char *op = s->call->name;
    tn_tensor *const *in = s->call->inputs.values, *from_input = in[FROM_INPUT];
    int64_t units = in[FIRST_CELL]->shape[1], size = in[FIRST_CELL]->count;
    tn_tensor *before[2], *inputs[2 * GATES + 1], *results[2 + GATES];
    for (int i = HIDDENS; i <= CELLS; i++) {
        before[i] = t ? matrix_at(s->outputs[i], (t - 1) * size, units) : in[FIRST_HIDDEN + i];
        results[i] = matrix_at(s->outputs[i], t * size, units);
    }
    tn_tensor *recurring = multiply(op, before[HIDDENS], s->weight);
    if (recurring->error)
        return;
    for (int g = 0; g < GATES; g++) {
        inputs[g] = matrix_at(
            from_input, t * from_input->strides[0] + g * units * from_input->strides[2], units);
        inputs[GATES + g] = matrix_at(recurring, g * units, units);
        if (s->call->output_count > ACTIVATED)
            results[2 + g] = matrix_at(s->outputs[ACTIVATED], (t * GATES + g) * size, units);
    }
    inputs[2 * GATES] = before[CELLS];
    tn_tensors all = {inputs, 2 * GATES + 1};
    if (!tn_check_tensors(op, all) &&
        !tn_check_tensors(op, (tn_tensors){results, s->program.output_count}))
        tn_run_program(op, &s->program, all, results);
}

static tn_status run(const tn_call *call, tn_tensor *const *outputs) {
    const tn_tensor *gates = call->inputs.values[FROM_INPUT];
    sequence s = {.call = call, .outputs = outputs};
    write_step(&s.program, gates->dtype, call->output_count > ACTIVATED);
    tn_scope_begin();
    s.weight = laid_out(call->name, call->inputs.values[WEIGHT], true);
    tn_status status = tn_status_of(s.weight);
    for (int64_t t = 0; !status && t < gates->shape[0]; t++) {
        tn_scope_begin();
        run_step(&s, t);
        status = tn_scope_end_status();
    }
    return tn_scope_end_status();
}

/* Backward */

/* A program, and the tensors that it has loaded so far. */
typedef struct {
    tn_program program;
    tn_tensor *inputs[TN_MAX_PROGRAM_INPUTS];
    int count;
} formula;

static tn_register load(formula *f, tn_tensor *t) {
    f->inputs[f->count] = t;
    return tn_emit_load(&f->program, f->count++, f->program.dtype);
}

/* `value` plus step `t` of `seed`, which may be NULL. */
static tn_register plus_seed(formula *f, tn_register value, tn_tensor *seed, int64_t t) {
    tn_program *program = &f->program;
    return seed ? ADD(value, load(f, tn_select(seed, 0, t))) : value;
}

/* From the gradient of the state after step `t`, to those of its gates before their activations,
 * and of the cell state before it. */
static void write_step_back(formula *f, const tn_rule *rule, int64_t t, tn_rnn_state after) {
    tn_program *program = &f->program;
    tn_program_begin(program, rule->outputs[CELLS]->dtype);
    f->count = 0;
    tn_tensor *cells = rule->outputs[CELLS], *activated = tn_select(rule->outputs[ACTIVATED], 0, t);
    tn_register gates[GATES];
    for (int g = 0; g < GATES; g++)
        gates[g] = load(f, tn_select(activated, 0, g));
    tn_register before = load(f, t ? tn_select(cells, 0, t - 1) : rule->inputs[FIRST_CELL]);
    tn_register shown = TANH(load(f, tn_select(cells, 0, t)));
    tn_register hidden = plus_seed(f, load(f, after.hidden), rule->seeds[HIDDENS], t);
    tn_register cell = plus_seed(f, load(f, after.cell), rule->seeds[CELLS], t);
    cell = ADD(cell, CHAIN(hidden, MUL(gates[OUTPUT], ONE_MINUS_SQUARE(shown))));
    const tn_register partners[] = {gates[CANDIDATE], before, gates[INPUT], shown};
    for (int g = 0; g < GATES; g++) {
        tn_tensor *seed = rule->seeds[ACTIVATED] ? tn_select(rule->seeds[ACTIVATED], 1, g) : NULL;
        tn_register total = plus_seed(f, CHAIN(g == OUTPUT ? hidden : cell, partners[g]), seed, t);
        tn_register slope =
            g == CANDIDATE ? ONE_MINUS_SQUARE(gates[g]) : MUL(gates[g], SUB(K(1), gates[g]));
        tn_emit_store(program, CHAIN(total, slope));
    }
    tn_emit_store(program, CHAIN(cell, gates[FORGET]));
}

/* Takes the state's gradient back over step `t`, and gives that of the gates. It is written `into`
 * a tensor if one is given. */
static tn_tensor *step_back(const tn_rule *rule, tn_tensor *weight, int64_t t, tn_rnn_state *state,
                            tn_tensor *into) {
    formula f;
    tn_tensor *results[GATES + 1];
    tn_scope_begin();
    write_step_back(&f, rule, t, *state);
    tn_tensors inputs = {f.inputs, f.count};
    if (into) {
        tn_split(into, GATES, 1, results);
        results[GATES] = tn_empty(tn_shape_of(rule->inputs[FIRST_CELL]), into->dtype);
        if (!tn_pending_error())
            tn_apply_program_into("lstm", &f.program, inputs, results);
    } else {
        tn_apply_program_all("lstm", &f.program, inputs, results);
    }
    tn_tensor *gates = into ? into : tn_concat((tn_tensors){results, GATES}, 1);
    *state = (tn_rnn_state){into ? multiply("lstm", gates, weight) : tn_matmul(gates, weight),
                            results[GATES]};
    void *kept[] = {state->hidden, state->cell, into ? NULL : gates};
    return tn_scope_end_with_all(kept, 3) ? tn_failure() : gates;
}

static bool is_plain(tn_tensor *t) {
    return !t || (!t->level && !tn_has_tangent(t));
}

static void vjp(const tn_rule *rule, tn_tensor **grads) {
    tn_tensor *hiddens = rule->outputs[HIDDENS], *weight = rule->inputs[WEIGHT], *gates = NULL;
    int64_t steps = hiddens->shape[0];
    bool in_place = !tn_is_grad_enabled() && !tn_this_thread.trace;
    for (int i = 0; i < OUTPUT_COUNT; i++)
        in_place &= is_plain(rule->seeds[i]);
    if (in_place) {
        gates = tn_empty(tn_shape_of(rule->inputs[FROM_INPUT]), hiddens->dtype);
        weight = laid_out("lstm", weight, false);
    }
    tn_tensor **each = tn_scope_alloc((size_t)steps, sizeof(tn_tensor *));
    tn_tensor *zero = tn_scalar_like(hiddens, 0);
    tn_rnn_state state = {zero, zero};
    if (!each)
        return;
    for (int64_t t = steps - 1; t >= 0; t--) {
        each[t] = step_back(rule, weight, t, &state, gates ? tn_select(gates, 0, t) : NULL);
        if (each[t]->error)
            return;
    }
    grads[FROM_INPUT] = gates = gates ? gates : tn_stack((tn_tensors){each, (int)steps}, 0);
    grads[FIRST_HIDDEN] = rule->wanted[FIRST_HIDDEN] ? state.hidden : NULL;
    grads[FIRST_CELL] = rule->wanted[FIRST_CELL] ? state.cell : NULL;
    if (!rule->wanted[WEIGHT])
        return;
    tn_tensor *earlier = tn_concat(TN_TENSORS(tn_unsqueeze(rule->inputs[FIRST_HIDDEN], 0),
                                              tn_narrow(hiddens, 0, 0, steps - 1)),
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
                tn_device_of(inputs[i]) == TN_CPU && !inputs[i]->preference &&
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
