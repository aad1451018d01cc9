/* Reads ops.def as ops: one descriptor serves every row, and takes its derivatives from the row. */
#include "kernel/emit.h"
#include "ops/autocast.h"
#include "ops/program.h"
#include "ops/rules.h"

#include <stdlib.h>
#include <string.h>

static tn_opcode code_of(const tn_call *call) {
    return *(const tn_opcode *)call->attrs;
}

static tn_dtype operand_dtype(const tn_call *call) {
    return call->inputs.values[call->inputs.count - 1]->dtype;
}

static tn_status infer(const tn_call *call, tn_tensor **outputs) {
    const tn_row *row = &tn_rows[code_of(call)];
    tn_tensor *const *inputs = call->inputs.values;
    tn_dtype dtype = operand_dtype(call);
    int first = row->form == TN_FORM_SELECT;
    if (first && inputs[0]->dtype != TN_BOOL)
        return tn_fail(TN_ERROR_UNEXPECTED_DTYPE, call->name, "the condition must be bool, not %s",
                       tn_dtype_name(inputs[0]->dtype));
    for (int i = first; i < row->arity - 1; i++)
        if (inputs[i]->dtype != dtype)
            return tn_check_same_dtype(call->name, inputs[i]->dtype, dtype);
    if (!tn_isdtype(dtype, row->kinds))
        return tn_check_dtype(call->name, dtype, row->kinds);
    outputs[0] = tn_infer_broadcast(call->name, call->inputs, tn_row_dtype(code_of(call), dtype));
    return TN_OK;
}

/* Whether the row asks of an integer or a bool what only a float can be. */
static bool is_foregone(const tn_call *call) {
    tn_opcode code = code_of(call);
    return (code == TN_OP_isnan || code == TN_OP_isinf || code == TN_OP_isfinite) &&
           !tn_isdtype(operand_dtype(call), TN_KIND_INEXACT);
}

static tn_status run(const tn_call *call, tn_tensor *const *outputs) {
    tn_program program;
    tn_program_begin(&program, outputs[0]->dtype);
    if (is_foregone(call)) {
        tn_emit_store(&program,
                      tn_emit_constant(&program, code_of(call) == TN_OP_isfinite, TN_BOOL));
        return tn_run_program(call->name, &program, (tn_tensors){NULL, 0}, outputs);
    }
    tn_instruction instruction = {code_of(call), outputs[0]->dtype, {0}, 0};
    for (int i = 0; i < call->inputs.count; i++)
        instruction.args[i] = (uint8_t)tn_emit_load(&program, i, call->inputs.values[i]->dtype);
    tn_emit_store(&program, tn_emit_instruction(&program, instruction));
    return tn_run_program(call->name, &program, call->inputs, outputs);
}

/* A partial's program loads the row's inputs, then its result, then the seed. */
enum { RESULT = 3, SEED };

/* The one complex row that no partial can describe: sign turns with the part of a step that is
 * across x, at the rate 1 / |x|, and ignores the part along it. */
static bool is_complex_sign(const tn_call *call) {
    return code_of(call) == TN_OP_sign && tn_isdtype(operand_dtype(call), TN_KIND_COMPLEX);
}

static tn_register emit_across(tn_program *program, tn_register step, tn_register x) {
    return MUL(K(0.5), SUB(step, CHAIN(SQUARE(SIGN(x)), CONJ(step))));
}

static tn_register emit_partial(tn_program *program, const tn_call *call, int input) {
    tn_dtype dtype = operand_dtype(call);
    tn_register operands[4] = {0};
    tn_program_begin(program, dtype);
    for (int i = 0; i < call->inputs.count; i++)
        operands[i] = tn_emit_load(program, i, call->inputs.values[i]->dtype);
    operands[RESULT] = tn_emit_load(program, RESULT, tn_row_dtype(code_of(call), dtype));
    if (is_complex_sign(call))
        return WHERE(EQ(operands[0], K(0)), K(0), CAST(RECIPROCAL(ABS(operands[0])), dtype));
    return tn_emit_partial(program, code_of(call), input, operands);
}

/* A seed times the partial by one input, which is conjugated in reverse mode. */
typedef struct {
    enum { ZERO, SEED_ITSELF, PROGRAM } form;
    unsigned
        reads; /* a bit for each input, the result and the seed, which it loads in that order */
    tn_program program;
} derivative;

static void derive(derivative *d, const tn_call *call, int input, bool reverse) {
    tn_program *program = &d->program;
    tn_register partial = emit_partial(program, call, input);
    const tn_instruction *last = &program->instructions[partial];
    d->form = last->code != TN_CONSTANT ? PROGRAM
              : last->constant == 0     ? ZERO
              : last->constant == 1     ? SEED_ITSELF
                                        : PROGRAM;
    tn_dtype dtype = operand_dtype(call);
    tn_register seed =
        tn_emit_load(program, SEED, reverse ? tn_row_dtype(code_of(call), dtype) : dtype);
    if (is_complex_sign(call))
        seed = emit_across(program, seed, 0);
    bool negates = last->code == TN_CONSTANT && last->constant == -1;
    tn_emit_store(program, negates ? NEG(seed) : CHAIN(seed, reverse ? CONJ(partial) : partial));
    d->reads = tn_program_prune(program);
    /* It is given only what it reads, since the rest is not saved. */
    for (int i = 0, count = 0; i < program->count; i++)
        if (program->instructions[i].code == TN_LOAD)
            program->instructions[i].args[0] = (uint8_t)count++;
}

/* Each is derived once, in `room`, and kept for good if there is memory. */
static const derivative *derivative_of(const tn_call *call, int input, bool reverse,
                                       derivative *room) {
    static _Atomic(derivative *) known[TN_ROW_COUNT][TN_DTYPE_COUNT][3][2];
    _Atomic(derivative *) *place = &known[code_of(call)][operand_dtype(call)][input][reverse];
    derivative *d = *place;
    if (d)
        return d;
    derive(room, call, input, reverse);
    derivative *copy = malloc(sizeof *copy);
    if (copy && !atomic_compare_exchange_strong(place, &d, memcpy(copy, room, sizeof *copy)))
        free(copy);
    return room;
}

static unsigned saves(const tn_call *call, const bool *wanted) {
    derivative room;
    unsigned read = 0;
    for (int i = 0; i < call->inputs.count; i++)
        if (wanted[i])
            read |= derivative_of(call, i, true, &room)->reads;
    return (read & ((1U << RESULT) - 1)) | (read >> RESULT & 1 ? TN_SAVE_OUTPUTS : 0);
}

/* NULL stands for zero. */
static tn_tensor *chain(const tn_rule *rule, int input, tn_tensor *seed, bool reverse) {
    derivative room;
    const derivative *d = derivative_of(rule->call, input, reverse, &room);
    if (d->form != PROGRAM)
        return d->form == ZERO ? NULL : seed;
    tn_tensor *operands[SEED + 1];
    int count = 0;
    for (int k = 0; k <= SEED; k++)
        if (d->reads >> k & 1)
            operands[count++] = k == SEED ? seed : k == RESULT ? rule->outputs[0] : rule->inputs[k];
    return tn_apply_program(rule->call->name, &d->program, (tn_tensors){operands, count});
}

static void vjp(const tn_rule *rule, tn_tensor **grads) {
    tn_vjp_by_terms(rule, grads, chain);
}

static void jvp(const tn_rule *rule, tn_tensor **tangents) {
    tn_jvp_by_terms(rule, tangents, chain);
}

static const tn_op row_op = {.infer = infer,
                             .run = run,
                             .in_place = ~0U,
                             .saves = saves,
                             .vjp = vjp,
                             .jvp = jvp,
                             .batch = tn_batch_broadcast};

static tn_call row_call(const tn_opcode *code, tn_tensor *const *operands) {
    return (tn_call){&row_op, tn_rows[*code].name, {operands, tn_rows[*code].arity},
                     code,    sizeof *code,        1};
}

/* The place of a real operand beside a complex one of the same precision; -1 if there is none. */
static int real_beside_complex(const tn_call *call) {
    int count = call->inputs.count;
    tn_tensor *const *pair = call->inputs.values + count - (count > 1 ? 2 : 1);
    if (count < 2 || !pair[0] || !pair[1] || pair[0]->dtype == pair[1]->dtype ||
        tn_real_dtype(pair[0]->dtype) != tn_real_dtype(pair[1]->dtype))
        return -1;
    return count - 2 + tn_isdtype(pair[0]->dtype, TN_KIND_COMPLEX);
}

/* `operands` with the one at `place` made complex. Needs a scope. */
static void complexify(tn_call *call, int place, tn_tensor **operands) {
    for (int i = 0; i < call->inputs.count; i++) {
        tn_tensor *x = call->inputs.values[i];
        operands[i] = i == place ? tn_astype(x, tn_complex_dtype(x->dtype)) : x;
    }
    call->inputs.values = operands;
}

/* A row of two operands, which makes the real one at `place` complex as it goes. */
static tn_tensor *apply_mixed(const tn_call *call, int place) {
    tn_dtype dtype = call->inputs.values[!place]->dtype;
    tn_program code, *program = &code;
    tn_program_begin(program, dtype);
    tn_register args[2];
    for (int i = 0; i < 2; i++)
        args[i] = tn_emit_load(program, i, call->inputs.values[i]->dtype);
    tn_emit_store(program, tn_emit(program, code_of(call), args[0], args[1], 0));
    return tn_apply_program(call->name, program, call->inputs);
}

tn_tensor *tn_apply_row(tn_opcode code, tn_tensor *const *operands) {
    tn_call call = row_call(&code, operands);
    if (tn_autocasts() && tn_autocast_mixes(call.inputs))
        return tn_apply_widened(&call);
    int real = real_beside_complex(&call);
    if (real < 0)
        return tn_apply(&call);
    if (call.inputs.count == 2 && tn_rows[code].kinds & TN_KIND_COMPLEX)
        return apply_mixed(&call, real);
    tn_tensor *converted[3];
    tn_scope_begin();
    complexify(&call, real, converted);
    return tn_scope_end_with(tn_apply(&call));
}

tn_status tn_apply_row_in_place(tn_opcode code, tn_tensor *const *operands) {
    tn_call call = row_call(&code, operands);
    if (tn_autocasts() && call.inputs.count == 2 && tn_autocast_mixes(call.inputs)) {
        tn_scope_begin();
        tn_apply_row_in_place(
            code, TN_TENSORS(*operands, tn_astype(operands[1], (*operands)->dtype)).values);
        return tn_scope_end_status();
    }
    int real = real_beside_complex(&call);
    if (real < 0)
        return tn_apply_into(&call, operands);
    tn_tensor *converted[3];
    tn_scope_begin();
    complexify(&call, real, converted);
    tn_apply_into(&call, operands);
    return tn_scope_end_status();
}

#define UNARY(name, ...)                       \
    tn_tensor *tn_##name(tn_tensor *x) {       \
        return tn_apply_row(TN_OP_##name, &x); \
    }
#define BINARY(name, ...)                                         \
    tn_tensor *tn_##name(tn_tensor *x, tn_tensor *z) {            \
        return tn_apply_row(TN_OP_##name, (tn_tensor *[]){x, z}); \
    }
#define TERNARY(name, ...)                                           \
    tn_tensor *tn_##name(tn_tensor *x, tn_tensor *z, tn_tensor *w) { \
        return tn_apply_row(TN_OP_##name, (tn_tensor *[]){x, z, w}); \
    }
#define TEST UNARY
#define MEASURE UNARY
#define COMPARE BINARY
#define SELECT TERNARY
#include "kernel/ops.def"
