/* A formula as an op: its terms become a kernel program for the dtype that it is called with. */
#include "ops/formula.h"

#include "graph/function.h"
#include "kernel/emit.h"
#include "ops/program.h"
#include "ops/rules.h"

#include <math.h>

static const char name[] = "formula";

static void mark_needed(const tn_formula *formula, int root, bool *needed) {
    for (int i = 0; i <= root; i++)
        needed[i] = i == root;
    for (int i = root; i >= 0; i--)
        for (int k = 0; needed[i] && k < formula->terms[i].arity; k++)
            needed[formula->terms[i].args[k]] = true;
}

/* A mask of the inputs that a term reads, and after them of the result. */
static unsigned reads_of(const tn_formula *formula, int root) {
    bool needed[TN_MAX_TERMS];
    mark_needed(formula, root, needed);
    unsigned reads = 0;
    for (int i = 0; i <= formula->input_count && i <= root; i++)
        reads |= (unsigned)needed[i] << i;
    return reads;
}

static bool is_bool(const tn_program *program, tn_register value) {
    return program->instructions[value].dtype == TN_BOOL;
}

/* A condition is whether a value is not 0, and in arithmetic a bool is 0 or 1. */
static tn_register emit_row(tn_program *program, tn_opcode code, tn_register *args) {
    const tn_row *row = &tn_rows[code];
    int first = row->form == TN_FORM_SELECT;
    bool stays_bool = row->kinds == TN_KIND_BITS || row->form == TN_FORM_TEST || first;
    if (first)
        args[0] = CAST(args[0], TN_BOOL);
    for (int k = first; k < row->arity; k++)
        stays_bool &= is_bool(program, args[k]);
    for (int k = first; k < row->arity && !stays_bool; k++)
        if (is_bool(program, args[k]))
            args[k] = CAST(args[k], program->dtype);
    return tn_emit(program, code, args[0], args[1], args[2]);
}

static tn_status check_constant(double value, tn_dtype dtype) {
    if (tn_isdtype(dtype, TN_KIND_INEXACT))
        return TN_OK;
    if (value != trunc(value) || value >= 0x1p53)
        return tn_fail(TN_ERROR_UNEXPECTED_DTYPE, name,
                       "the inputs are %s, but the number %g is not a whole one below 2^53",
                       tn_dtype_name(dtype), value);
    int64_t element;
    return tn_store_number(name, &element, dtype, tn_int((int64_t)value));
}

static tn_status check_row(const tn_program *program, tn_register value) {
    const tn_instruction *instruction = &program->instructions[value];
    const tn_row *row = &tn_rows[instruction->code];
    tn_dtype dtype = program->instructions[instruction->args[row->arity - 1]].dtype;
    if (tn_isdtype(dtype, row->kinds))
        return TN_OK;
    return tn_fail(TN_ERROR_UNSUPPORTED_DTYPE, name, "%s is not defined for %s; %s", row->name,
                   tn_dtype_name(dtype),
                   instruction->code == TN_OP_bitwise_xor ? "for a power, write **"
                   : row->kinds == TN_KIND_BITS           ? "put comparisons in parentheses"
                                                          : "convert the inputs with tn_astype");
}

/* Emits a term. `registers` has those of the inputs and the result that it reads. */
static tn_status emit_term(tn_program *program, const tn_formula *formula, int root,
                           tn_register *registers) {
    bool needed[TN_MAX_TERMS];
    mark_needed(formula, root, needed);
    for (int i = formula->input_count + 1; i <= root && !program->overflow; i++) {
        const tn_formula_term *term = &formula->terms[i];
        if (!needed[i])
            continue;
        tn_register args[3] = {0};
        for (int k = 0; k < term->arity; k++)
            args[k] = registers[term->args[k]];
        if (term->code == TN_CONSTANT)
            TN_TRY(check_constant(term->constant, program->dtype));
        registers[i] = term->code == TN_CONSTANT ? K(term->constant)
                       : term->code == TN_CONJ   ? CONJ(args[0])
                                                 : emit_row(program, term->code, args);
        if (term->code < TN_ROW_COUNT && !program->overflow)
            TN_TRY(check_row(program, registers[i]));
    }
    if (program->overflow)
        return tn_fail(TN_ERROR_OVERFLOW, name, "it takes more than %d steps; split it in two",
                       TN_MAX_INSTRUCTIONS);
    return TN_OK;
}

static tn_register load(tn_program *program, int place, const tn_tensor *t) {
    return CAST(tn_emit_load(program, place, t->dtype), tn_compute_dtype(t->dtype));
}

/* Rounds to `dtype` what was computed for it. */
static void store(tn_program *program, tn_register value, tn_dtype dtype) {
    bool computed = program->instructions[value].dtype == tn_compute_dtype(dtype);
    tn_emit_store(program, computed ? CAST(value, dtype) : value);
}

static tn_status write_value(tn_program *program, const tn_formula *formula, tn_tensors inputs) {
    tn_register registers[TN_MAX_TERMS] = {0};
    tn_dtype dtype = inputs.values[0]->dtype;
    unsigned reads = reads_of(formula, formula->value);
    tn_program_begin(program, tn_compute_dtype(dtype));
    for (int i = 0; i < inputs.count; i++) {
        TN_TRY(tn_check_same_dtype(name, dtype, inputs.values[i]->dtype));
        if (reads >> i & 1)
            registers[i] = load(program, i, inputs.values[i]);
    }
    TN_TRY(emit_term(program, formula, formula->value, registers));
    store(program, registers[formula->value], dtype);
    return TN_OK;
}

static const tn_formula *formula_of(const tn_call *call) {
    return *(tn_formula *const *)call->attrs;
}

static tn_status infer(const tn_call *call, tn_tensor **outputs) {
    tn_program program;
    TN_TRY(write_value(&program, formula_of(call), call->inputs));
    return tn_infer_program(name, &program, call->inputs, outputs);
}

static tn_status run(const tn_call *call, tn_tensor *const *outputs) {
    tn_program program;
    TN_TRY(write_value(&program, formula_of(call), call->inputs));
    return tn_run_program(name, &program, call->inputs, outputs);
}

static unsigned saves(const tn_call *call, const bool *wanted) {
    const tn_formula *formula = formula_of(call);
    unsigned reads = 0, result = 1U << formula->input_count;
    for (int i = 0; i < formula->input_count; i++)
        if (wanted[i] && formula->partials[i] != TN_NO_TERM)
            reads |= reads_of(formula, formula->partials[i]);
    return (reads & (result - 1)) | (reads & result ? TN_SAVE_OUTPUTS : 0);
}

/* A seed times the partial by one input, which is conjugated in reverse mode. */
static tn_tensor *chain(const tn_rule *rule, int input, tn_tensor *seed, bool reverse) {
    const tn_formula *formula = formula_of(rule->call);
    int root = formula->partials[input], count = 0;
    if (root == TN_NO_TERM)
        return tn_error_tensor(TN_ERROR_NO_DERIVATIVE, name,
                               "it has derivatives, but none by %s; add `d/d%s = ...`",
                               formula->input_names[input], formula->input_names[input]);
    tn_dtype dtype = rule->inputs[input]->dtype;
    tn_program room, *program = &room;
    tn_program_begin(program, tn_compute_dtype(dtype));
    tn_register registers[TN_MAX_TERMS] = {0};
    tn_tensor *operands[TN_MAX_PROGRAM_INPUTS];
    unsigned reads = reads_of(formula, root);
    for (int i = 0; i <= formula->input_count; i++) {
        if (!(reads >> i & 1))
            continue;
        operands[count] = i < formula->input_count ? rule->inputs[i] : rule->outputs[0];
        registers[i] = load(program, count, operands[count]);
        count++;
    }
    if (emit_term(program, formula, root, registers))
        return tn_failure();
    tn_register partial = CAST(registers[root], program->dtype);
    tn_register step = CAST(load(program, count, seed), program->dtype);
    operands[count++] = seed;
    store(program, CHAIN(step, reverse ? CONJ(partial) : partial), dtype);
    return tn_apply_program(name, program, (tn_tensors){operands, count});
}

static void vjp(const tn_rule *rule, tn_tensor **grads) {
    tn_vjp_by_terms(rule, grads, chain);
}

static void jvp(const tn_rule *rule, tn_tensor **tangents) {
    tn_jvp_by_terms(rule, tangents, chain);
}

static const tn_op with_partials = {.infer = infer,
                                    .run = run,
                                    .holds_handle = true,
                                    .saves = saves,
                                    .vjp = vjp,
                                    .jvp = jvp,
                                    .batch = tn_batch_broadcast};

tn_tensor *tn_formula_apply(tn_formula *formula, tn_tensors inputs) {
    if (tn_check_handle(name, "the formula", formula) || tn_check_tensors(name, inputs))
        return tn_failure();
    if (inputs.count != formula->input_count)
        return tn_error_tensor(TN_ERROR_BAD_ARGUMENT, name, "it takes %d input%s, not %d",
                               formula->input_count, formula->input_count == 1 ? "" : "s",
                               inputs.count);
    if (formula->has_partials)
        return tn_apply(
            &(tn_call){&with_partials, name, inputs, &formula, sizeof(tn_formula *), 1});
    tn_program program;
    return write_value(&program, formula, inputs) ? tn_failure()
                                                  : tn_apply_program(name, &program, inputs);
}
