#include "ops/fused.h"

#include "ops/rules.h"

#include <string.h>

enum { ZERO = -1 }; /* in place of a register */

/* A derivative's program: the formula's own instructions, and then those that it appends. */
typedef struct {
    tn_program program;
    int count;       /* of the formula's instructions */
    int input_count; /* the formula's inputs, and then the seeds */
    tn_tensor *inputs[TN_MAX_PROGRAM_INPUTS + TN_MAX_PROGRAM_INPUTS];
    tn_register slopes[TN_MAX_INSTRUCTIONS]; /* each register's gradient or tangent */
} derivation;

static void begin(derivation *d, const tn_rule *rule) {
    memcpy(&d->program, rule->call->attrs, rule->call->attrs_size);
    d->program.output_count = 0;
    d->count = d->program.count;
    for (d->input_count = 0; d->input_count < rule->call->inputs.count; d->input_count++)
        d->inputs[d->input_count] = rule->inputs[d->input_count];
    for (int i = 0; i < d->count; i++)
        d->slopes[i] = ZERO;
}

static tn_register load_seed(derivation *d, tn_tensor *seed) {
    if (!seed)
        return ZERO;
    d->inputs[d->input_count] = seed;
    return tn_emit_load(&d->program, d->input_count++, tn_dtype_of(seed));
}

static void add_term(tn_program *program, tn_register *sum, tn_register term) {
    if (term != ZERO)
        *sum = *sum == ZERO ? term : ADD(*sum, term);
}

static bool is_float(const tn_instruction *instruction) {
    return tn_isdtype(instruction->dtype, TN_KIND_FLOAT);
}

/* `seed` times the partial of register `at` by its operand `k`. */
static tn_register chain(tn_program *program, tn_register at, int k, tn_register seed) {
    const tn_instruction step = program->instructions[at];
    if (seed == ZERO || step.code == TN_CAST)
        return seed;
    if (step.code == TN_OP_where)
        return k == 1 ? WHERE(step.args[0], seed, K(0)) : WHERE(step.args[0], K(0), seed);
    const tn_register operands[] = {step.args[0], step.args[1], step.args[2], at};
    tn_register partial = tn_emit_partial(program, step.code, k, operands);
    const tn_instruction *last = &program->instructions[partial];
    if (last->code == TN_CONSTANT && (last->constant == 0 || last->constant == 1))
        return last->constant == 0 ? ZERO : seed;
    return CHAIN(seed, partial);
}

/* Runs the program for those of `values` that are not ZERO, each in the dtype of its `like`. One
 * that is yet to be summed down to that shape is not rounded first. */
static void finish(derivation *d, const tn_rule *rule, const tn_register *values, tn_tensors like,
                   tn_tensor **results) {
    tn_program *program = &d->program;
    for (int i = 0; i < like.count; i++) {
        bool whole = like.values[i]->count == rule->outputs[0]->count;
        if (values[i] != ZERO)
            tn_emit_store(program, CAST(values[i], whole ? like.values[i]->dtype : program->dtype));
    }
    if (program->output_count == 0)
        return;
    if (!program->overflow)
        tn_program_prune(program);
    tn_tensor *outputs[TN_MAX_PROGRAM_OUTPUTS];
    tn_apply_program_all(rule->call->name, program, (tn_tensors){d->inputs, d->input_count},
                         outputs);
    for (int i = 0, made = 0; i < like.count && made < program->output_count; i++)
        if (values[i] != ZERO)
            results[i] = outputs[made++];
}

/* Marks the floats that depend on a wanted input. */
static void mark_active(const tn_program *formula, const bool *wanted, bool *active) {
    for (int i = 0; i < formula->count; i++) {
        const tn_instruction *step = &formula->instructions[i];
        active[i] = step->code == TN_LOAD && wanted[step->args[0]];
        for (int k = 0; is_float(step) && k < tn_instruction_arity(step); k++)
            active[i] |= active[step->args[k]];
    }
}

static void vjp(const tn_rule *rule, tn_tensor **grads) {
    const tn_program *formula = rule->call->attrs;
    derivation d;
    begin(&d, rule);
    bool active[TN_MAX_INSTRUCTIONS];
    mark_active(formula, rule->wanted, active);
    for (int i = 0; i < formula->output_count; i++)
        add_term(&d.program, &d.slopes[formula->outputs[i]], load_seed(&d, rule->seeds[i]));
    tn_register sums[TN_MAX_PROGRAM_INPUTS];
    for (int i = 0; i < TN_MAX_PROGRAM_INPUTS; i++)
        sums[i] = ZERO;
    for (int i = d.count - 1; i >= 0; i--) {
        const tn_instruction *step = &formula->instructions[i];
        if (active[i] && step->code == TN_LOAD)
            add_term(&d.program, &sums[step->args[0]], d.slopes[i]);
        for (int k = 0; active[i] && k < tn_instruction_arity(step); k++)
            if (active[step->args[k]])
                add_term(&d.program, &d.slopes[step->args[k]],
                         chain(&d.program, i, k, d.slopes[i]));
    }
    finish(&d, rule, sums, rule->call->inputs, grads);
}

static void jvp(const tn_rule *rule, tn_tensor **tangents) {
    const tn_program *formula = rule->call->attrs;
    derivation d;
    begin(&d, rule);
    tn_register seeds[TN_MAX_PROGRAM_INPUTS], results[TN_MAX_PROGRAM_OUTPUTS];
    for (int i = 0; i < rule->call->inputs.count; i++)
        seeds[i] = load_seed(&d, rule->seeds[i]);
    for (int i = 0; i < d.count; i++) {
        const tn_instruction *step = &formula->instructions[i];
        if (step->code == TN_LOAD)
            d.slopes[i] = seeds[step->args[0]];
        for (int k = 0; is_float(step) && k < tn_instruction_arity(step); k++)
            add_term(&d.program, &d.slopes[i], chain(&d.program, i, k, d.slopes[step->args[k]]));
    }
    for (int i = 0; i < formula->output_count; i++)
        results[i] = d.slopes[formula->outputs[i]];
    finish(&d, rule, results, (tn_tensors){rule->outputs, formula->output_count}, tangents);
}

static tn_status infer(const tn_call *call, tn_tensor **outputs) {
    return tn_infer_program(call->name, call->attrs, call->inputs, outputs);
}

static unsigned saves(const tn_call *call, const bool *wanted) {
    (void)wanted;
    return TN_SAVE_INPUT(call->inputs.count) - 1;
}

static const tn_op fused_op = {.infer = infer,
                               .primitive = TN_PRIMITIVE_PROGRAM,
                               .saves = saves,
                               .vjp = vjp,
                               .jvp = jvp,
                               .batch = tn_batch_broadcast};

tn_status tn_apply_fused_all(const char *name, const tn_program *program, tn_tensors inputs,
                             tn_tensor **outputs) {
    return tn_apply_all(&(tn_call){&fused_op, name, inputs, program, tn_program_size(program),
                                   program->output_count},
                        outputs);
}

tn_tensor *tn_apply_fused(const char *name, const tn_program *program, tn_tensors inputs) {
    tn_tensor *output;
    tn_apply_fused_all(name, program, inputs, &output);
    return output;
}

void tn_begin_formula(tn_program *program, tn_tensors inputs) {
    tn_dtype dtype = tn_compute_dtype(tn_dtype_of(inputs.values[0]));
    tn_program_begin(program, dtype);
    for (int i = 0; i < inputs.count; i++)
        tn_emit_load(program, i, tn_dtype_of(inputs.values[i]));
}
